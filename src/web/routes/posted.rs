//! Reading the JSON body of a request.

use axum::body::Bytes;
use axum::extract::{FromRequest, Request};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;

use crate::api::Error;

/// A JSON body under any `Content-Type`, as `curl -d` sends one. No body stands for `{}`.
pub struct Posted<T>(pub T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Posted<T> {
    type Rejection = Response;

    async fn from_request(request: Request, state: &S) -> Result<Self, Response> {
        let body = Bytes::from_request(request, state).await.map_err(IntoResponse::into_response)?;
        let json = match body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&body).trim_ascii() {
            [] => b"{}",
            json => json,
        };
        let refused = |why| Error::bad_request(format!("the body is not as expected: {why}")).into_response();
        let mut parser = serde_json::Deserializer::from_slice(json);
        let value = serde_path_to_error::deserialize(&mut parser).map_err(|error| refused(error.to_string()))?;
        parser.end().map_err(|error| refused(error.to_string()))?;
        Ok(Self(value))
    }
}
