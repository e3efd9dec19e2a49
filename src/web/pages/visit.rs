//! One request for a page: its parameters, the frame around the answer, and errors as pages.

use std::str::FromStr;

use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use serde::de::{DeserializeOwned, IntoDeserializer};

use super::{assets, words};
use crate::api::{Access, Api, Code, Error, Result};
use crate::web::failure::status_of;
use crate::web::viewer::Viewer;

/// Rows on one page of a list.
pub const ROWS: usize = 50;

/// The fields of a query string or a form. An empty field, as a form sends for "any", counts as not given.
#[derive(Clone, Default)]
pub struct Fields(Vec<(String, String)>);

impl Fields {
    pub fn parse(encoded: &[u8]) -> Self {
        let mut fields: Vec<(String, String)> = serde_urlencoded::from_bytes(encoded).unwrap_or_default();
        fields.retain(|(_, value)| !value.is_empty());
        Self(fields)
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(field, _)| field == name).map(|(_, value)| value.as_str())
    }

    pub fn owned(&self, name: &str) -> Option<String> {
        self.get(name).map(str::to_owned)
    }

    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn is(&self, name: &str, value: impl AsRef<str>) -> bool {
        self.text(name) == value.as_ref()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let parse =
            |text: &str| text.trim().parse().map_err(|_| Error::bad_request(format!("{name} must be a number")));
        self.get(name).map(parse).transpose()
    }

    pub fn choice<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let refused = |error: serde::de::value::Error| Error::bad_request(format!("{name}: {error}"));
        self.get(name).map(|text| T::deserialize(text.into_deserializer()).map_err(refused)).transpose()
    }
}

/// What every page has around its content.
#[derive(Clone)]
pub struct Frame {
    /// Empty for a viewer who may not know it.
    pub node: String,
    pub access: Access,
    pub csrf: Option<String>,
    pub query: Fields,
    path: String,
    is_post: bool,
    /// The page that led here.
    referrer: Option<String>,
    has_fleet: bool,
}

pub struct Tab {
    pub name: &'static str,
    pub path: &'static str,
    pub current: bool,
}

impl Frame {
    pub fn tabs(&self) -> impl Iterator<Item = Tab> {
        let tabs = [
            ("Overview", "/", self.path == "/"),
            ("Resources", "/resources", self.path.starts_with("/resource")),
            ("History", "/history", self.path.starts_with("/history")),
            ("Revisions", "/revisions", self.path.starts_with("/revisions")),
            ("Keys", "/keys", self.path == "/keys"),
            ("Fleet", "/fleet", self.path == "/fleet"),
        ];
        let shown = tabs.into_iter().filter(|(_, path, _)| self.is_admitted() && (self.has_fleet || *path != "/fleet"));
        shown.map(|(name, path, current)| Tab { name, path, current })
    }

    pub fn is_admitted(&self) -> bool {
        self.access >= Access::Public
    }

    /// Whether to offer actions: one who is not signed in is led through signing in.
    pub fn may_act(&self) -> bool {
        self.access != Access::ReadOnly
    }

    pub fn asset(&self, name: &str) -> String {
        format!("/static/{name}?v={}", assets::version())
    }

    pub fn here(&self) -> String {
        words::link(&self.path, &self.query.0)
    }

    /// The first page of this list, with one parameter set, or cleared by an empty value.
    pub fn with(&self, name: &str, value: impl ToString) -> String {
        let stays = |(field, _): &&(String, String)| ![name, "offset", "before", "after"].contains(&field.as_str());
        let given = Some((name.to_owned(), value.to_string())).filter(|(_, value)| !value.is_empty());
        words::link(&self.path, &self.query.0.iter().filter(stays).cloned().chain(given).collect::<Vec<_>>())
    }

    pub fn sign_in_link(&self) -> String {
        if self.path == "/sign-in" { self.here() } else { words::link("/sign-in", &[("next", self.way_back())]) }
    }

    /// Whether the request was meant to change something.
    pub fn sent_a_form(&self) -> bool {
        self.is_post && self.path != "/sign-in"
    }

    /// The page from which to try this request again. A download is no page, and neither is signing out.
    pub fn way_back(&self) -> String {
        let page = match &self.referrer {
            Some(referrer) if self.path.starts_with("/v1/") || self.path == "/sign-out" => referrer.clone(),
            None if self.path == "/sign-out" => "/".to_owned(),
            _ => self.here(),
        };
        words::own_page(&page).to_owned()
    }
}

/// The form that is shown in place of a page that needs a token.
#[derive(Template)]
#[template(path = "sign_in.html")]
pub struct SignIn {
    pub frame: Frame,
    /// The page to go on to.
    pub next: String,
    pub wrong: bool,
}

/// An extractor.
pub struct Visit {
    pub viewer: Viewer,
    pub frame: Frame,
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        Ok(Self::new(Viewer::from_request_parts(parts, state).await?, parts).await)
    }
}

impl Visit {
    pub async fn new(viewer: Viewer, request: &Parts) -> Self {
        let admitted = viewer.access >= Access::Public;
        let referrer = request.headers.get(header::REFERER).and_then(|url| Uri::try_from(url.as_bytes()).ok());
        let frame = Frame {
            node: if admitted { viewer.api().node().to_owned() } else { String::new() },
            access: viewer.access,
            csrf: viewer.csrf().map(str::to_owned),
            query: Fields::parse(request.uri.query().unwrap_or_default().as_bytes()),
            path: request.uri.path().to_owned(),
            is_post: !request.method.is_safe(),
            referrer: referrer.and_then(|url| url.path_and_query().map(ToString::to_string)),
            has_fleet: admitted && viewer.ask(|api, _| api.has_fleet()).await.unwrap_or(false),
        };
        Self { viewer, frame }
    }

    /// Makes and renders a page off the server's thread.
    pub async fn show<T: Template>(self, make: impl FnOnce(&Api, Frame) -> Result<T> + Send + 'static) -> Response {
        let frame = self.frame.clone();
        let html =
            self.viewer.ask(|api, access| access.require(Access::Public).and_then(|()| render(&make(api, frame)?)));
        html.await.map_or_else(|error| self.fail(error), IntoResponse::into_response)
    }

    /// As [`Visit::show`], for what waits on the host or the network.
    pub async fn show_slow<T: Template>(
        self,
        make: impl FnOnce(&Api, Frame) -> Result<T> + Send + 'static,
    ) -> Response {
        let frame = self.frame.clone();
        let html = async {
            self.frame.access.require(Access::Public)?;
            self.viewer.start(|api, _| render(&make(api, frame)?))?.await
        };
        html.await.map_or_else(|error| self.fail(error), IntoResponse::into_response)
    }

    pub fn fail(&self, error: Error) -> Response {
        if error.code == Code::Unauthorized {
            return unauthorized(&SignIn { frame: self.frame.clone(), next: self.frame.way_back(), wrong: false });
        }
        let title = match error.code {
            Code::NotFound | Code::MethodNotAllowed => "Not found",
            Code::BadRequest | Code::TooLarge => "That request makes no sense",
            Code::Forbidden => "Not allowed",
            Code::Refused | Code::InvalidSite => "Nothing was done",
            Code::Unavailable => "Not available now",
            _ => "Something went wrong",
        };
        let may_pass = self.frame.is_post || matches!(error.code, Code::Unavailable | Code::Failed);
        respond(status_of(error.code), &Failure { frame: self.frame.clone(), title, message: error.message, may_pass })
    }
}

#[derive(Template)]
#[template(path = "failure.html")]
struct Failure {
    frame: Frame,
    title: &'static str,
    message: String,
    /// Another try may work.
    may_pass: bool,
}

fn render(page: &impl Template) -> Result<Html<String>> {
    Ok(Html(page.render().map_err(anyhow::Error::from)?))
}

pub fn respond(status: StatusCode, page: &impl Template) -> Response {
    render(page).map(|html| (status, html)).into_response()
}

pub fn unauthorized(page: &impl Template) -> Response {
    let challenge = [(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))];
    (challenge, respond(StatusCode::UNAUTHORIZED, page)).into_response()
}
