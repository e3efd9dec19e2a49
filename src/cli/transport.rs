//! One HTTP request on the control socket, and whether it is safe to send again.

use std::io::{self, ErrorKind};
use std::path::Path;

use axum::body::{Body, Bytes};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HOST, HeaderName};
use hyper::{Method, Request, Response};
use hyper_util::rt::TokioIo;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use tokio::net::UnixStream;

use super::failure::{Failure, Result};
use crate::web::ShortPath;

pub struct Call {
    method: Method,
    target: String,
    headers: Vec<(HeaderName, String)>,
    body: Bytes,
    /// Doing it twice is the same as doing it once.
    pub repeatable: bool,
    /// The answer may rightly take any length of time.
    pub slow: bool,
}

impl Call {
    pub fn new(method: Method, path: impl Into<String>) -> Self {
        let reads = method == Method::GET;
        Self { method, target: path.into(), headers: Vec::new(), body: Bytes::new(), repeatable: reads, slow: !reads }
    }

    pub fn get(path: impl Into<String>) -> Self {
        Self::new(Method::GET, path)
    }

    pub fn post(path: &str, body: &impl Serialize) -> Result<Self> {
        Ok(Self::new(Method::POST, path).header(CONTENT_TYPE, "application/json").body(serde_json::to_vec(body)?))
    }

    pub fn query(mut self, query: &impl Serialize) -> Result<Self> {
        self.target = format!("{}?{}", self.target, serde_urlencoded::to_string(query).map_err(Failure::failed)?);
        Ok(self)
    }

    pub fn header(mut self, name: HeaderName, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn body(self, body: Vec<u8>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub fn slow(self) -> Self {
        Self { slow: true, ..self }
    }

    pub fn request(&self) -> Result<Request<Body>> {
        let request = Request::builder().method(&self.method).uri(&self.target).header(HOST, "localhost");
        let request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        request.body(self.body.clone().into()).map_err(|error| Failure::usage(format!("cannot ask that: {error}")))
    }
}

/// A user's text as one segment of a path.
pub fn segment(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub enum Unanswered {
    /// Nobody read the request, so nothing was done.
    Unread,
    /// The server went away after it read the request.
    Cut,
    Unreachable(io::Error),
}

pub async fn connect(socket: &Path) -> Result<UnixStream, Unanswered> {
    let connected = async { UnixStream::connect(ShortPath::to(socket)?.path()).await };
    connected.await.map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::ConnectionRefused | ErrorKind::ConnectionReset | ErrorKind::WouldBlock => {
            Unanswered::Unread
        }
        _ => Unanswered::Unreachable(error),
    })
}

pub async fn exchange(stream: UnixStream, request: Request<Body>) -> Result<Response<Incoming>, Unanswered> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(|_| Unanswered::Unread)?;
    tokio::spawn(connection);
    sender.try_send_request(request).await.map_err(|mut failed| {
        // A Unix socket is reset, instead of ended, exactly when its peer closes it with bytes unread.
        let cause = std::error::Error::source(failed.error()).and_then(|cause| cause.downcast_ref::<io::Error>());
        let reset =
            cause.is_some_and(|cause| matches!(cause.kind(), ErrorKind::ConnectionReset | ErrorKind::BrokenPipe));
        if reset || failed.take_message().is_some() { Unanswered::Unread } else { Unanswered::Cut }
    })
}
