//! What every request passes on its way in, and every answer on its way out.
//!
//! A route cannot opt out: a write under `/v1/` needs a full token, and a write with a cookie needs its CSRF token,
//! whatever the handler goes on to check. Only signing in needs none, since it draws nothing from the cookie.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{DefaultBodyLimit, Request};
use axum::http::header::{self, HeaderName};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::{IntoResponse, Response};
use tower_http::timeout::DeadlineBody;

use super::hosts::Hosts;
use super::shared::Shared;
use super::viewer::{Proof, Viewer, unknown_token};
use super::{limits, pages, trial};
use crate::api::{Access, Code, Error, Result};
use crate::model::Digest;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Set on every answer that has not set its own.
const HEADERS: [(HeaderName, &str); 5] = [
    (header::CONTENT_SECURITY_POLICY, POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    // Under `no-referrer`, a browser sends the node's own forms with `Origin: null`.
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// The listener that a request came through.
#[derive(Clone)]
pub enum Via {
    Control,
    Network { loopback: bool, tls: bool, hosts: Arc<Hosts> },
}

pub async fn answer(shared: Arc<Shared>, via: Via, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let navigation = is_navigation(&parts.headers).then(|| Box::new(parts.clone()));
    let viewer = identify(&shared, &via, &parts.headers);
    let mut response = match async { admit(viewer.clone()?, Request::from_parts(parts, body)).await }.await {
        Ok(request) => trial::route(&shared, request).await,
        Err(error) => error.shown_to(Access::None).into_response(),
    };
    if let Some((parts, error)) = navigation.zip(response.extensions_mut().remove::<Error>()) {
        let stranger = Viewer { access: Access::None, proof: Proof::None, secure: false, shared };
        // Boxed, or every request would carry this future's room around.
        response = Box::pin(pages::Visit::new(viewer.unwrap_or(stranger), &parts)).await.fail(error);
    }
    for (name, value) in HEADERS {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Whether a browser is going to show the answer. Some HTTP libraries ask for `text/html` too, and must get JSON.
fn is_navigation(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).and_then(|accept| accept.to_str().ok()).is_some_and(|it| it.contains("xhtml+xml"))
}

async fn admit(viewer: Viewer, mut request: Request) -> Result<Request> {
    let (writes, is_api) = (!request.method().is_safe(), request.uri().path().starts_with("/v1/"));
    if is_api {
        viewer.access.require(if writes { Access::Full } else { Access::Public })?;
    }
    if writes {
        request = request.map(|body| Body::new(DeadlineBody::new(limits::STALL, body)));
        if let Some(csrf) = viewer.csrf().filter(|_| request.uri().path() != "/sign-in") {
            request = Box::pin(check_csrf(csrf, request)).await?;
        }
        DefaultBodyLimit::max(if is_api { limits::BODY_BYTES } else { limits::FORM_BYTES }).apply(&mut request);
    }
    request.extensions_mut().insert(viewer);
    Ok(request)
}

fn identify(shared: &Arc<Shared>, via: &Via, headers: &HeaderMap) -> Result<Viewer> {
    let Via::Network { loopback, tls, hosts } = via else {
        return Ok(Viewer { access: Access::Control, proof: Proof::None, secure: false, shared: shared.clone() });
    };
    hosts.check(headers)?;
    let (access, proof) = if let Some(authorization) = headers.get(header::AUTHORIZATION) {
        let token = bearer(authorization)?;
        (shared.api.authenticate(&token)?.ok_or_else(unknown_token)?, Proof::Token(token))
    } else if let Some(session) = shared.sessions.of(headers)
        && let Some(access) = shared.api.authenticate(&session.token)?
    {
        (access, Proof::Session(session))
    } else {
        (if *loopback { Access::Public } else { Access::None }, Proof::None)
    };
    let secure = *tls || headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Ok(Viewer { access, proof, secure, shared: shared.clone() })
}

fn bearer(authorization: &HeaderValue) -> Result<Digest> {
    match authorization.to_str().ok().and_then(|text| text.split_once(' ')) {
        Some((scheme, token)) if scheme.eq_ignore_ascii_case("bearer") => Ok(Digest::of(token.trim().as_bytes())),
        _ => Err(Error::new(Code::Unauthorized, "send the token as `Authorization: Bearer TOKEN`")),
    }
}

async fn check_csrf(expected: &str, request: Request) -> Result<Request> {
    // Hashes compare in constant time.
    let is_expected = |given: &[u8]| blake3::hash(given) == blake3::hash(expected.as_bytes());
    if request.headers().get("x-csrf-token").is_some_and(|given| is_expected(given.as_bytes())) {
        return Ok(request);
    }
    let (parts, body) = request.into_parts();
    let form = to_bytes(body, limits::FORM_BYTES).await.unwrap_or_default();
    if form.split(|byte| *byte == b'&').filter_map(|field| field.strip_prefix(b"csrf=")).any(is_expected) {
        return Ok(Request::from_parts(parts, form.into()));
    }
    Err(Error::new(Code::Forbidden, "the form is from an earlier session or another site, so nothing was done"))
}
