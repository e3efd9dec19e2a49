//! Signing a browser in with a token, and out again.

use axum::body::Bytes;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};

use super::visit::{Fields, SignIn, Visit, respond, unauthorized};
use super::words::own_page;
use crate::api::Code;

pub async fn form(visit: Visit) -> Response {
    let next = own_page(visit.frame.query.text("next")).to_owned();
    respond(StatusCode::OK, &SignIn { frame: visit.frame, next, wrong: false })
}

pub async fn submit(visit: Visit, form: Bytes) -> Response {
    let form = Fields::parse(&form);
    let next = own_page(form.text("next"));
    match visit.viewer.sign_in(form.text("token")) {
        Ok(cookie) => ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response(),
        Err(error) if error.code == Code::Unauthorized => {
            unauthorized(&SignIn { frame: visit.frame, next: next.to_owned(), wrong: true })
        }
        Err(error) => visit.fail(error.shown_to(visit.frame.access)),
    }
}

pub async fn sign_out(visit: Visit) -> Response {
    ([(header::SET_COOKIE, visit.viewer.sign_out())], Redirect::to("/")).into_response()
}
