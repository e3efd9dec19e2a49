//! Errors as HTTP answers, all in one shape.

use axum::body::to_bytes;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::limits;
use crate::api::{Code, Error, Failure};

pub fn status_of(code: Code) -> StatusCode {
    match code {
        Code::BadRequest => StatusCode::BAD_REQUEST,
        Code::InvalidSite => StatusCode::UNPROCESSABLE_ENTITY,
        Code::Refused | Code::NoAgent => StatusCode::CONFLICT,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::VersionMismatch => StatusCode::PRECONDITION_FAILED,
        Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::Failed => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let code = self.code;
        // The error goes along, so that the guard can make a page of it for a browser.
        let mut response = (status_of(code), Extension(self.clone()), Json(Failure { error: self })).into_response();
        if code == Code::Unauthorized {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// The router and the extractors refuse in plain text, or with no body. This gives such an answer the one shape.
pub(super) async fn reshape(response: Response) -> Response {
    let is_plain = |kind: &HeaderValue| kind.as_bytes().starts_with(b"text/plain");
    if !response.status().is_client_error() || !response.headers().get(header::CONTENT_TYPE).is_none_or(is_plain) {
        return response;
    }
    let (parts, body) = response.into_parts();
    let error = match parts.status {
        StatusCode::NOT_FOUND => Error::not_found("there is no such page or route; /openapi.json lists the routes"),
        StatusCode::METHOD_NOT_ALLOWED => Error::new(Code::MethodNotAllowed, "this route does not take this method"),
        StatusCode::PAYLOAD_TOO_LARGE => Error::new(Code::TooLarge, "the request's body is too large"),
        _ => Error::bad_request(String::from_utf8_lossy(&to_bytes(body, limits::HEAD_BYTES).await.unwrap_or_default())),
    };
    let mut response = error.into_response();
    response.headers_mut().extend(parts.headers.get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone())));
    response
}
