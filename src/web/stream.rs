//! Streamed answers. Each is fed through a short queue, so a slow client stalls only its own feeder.

use std::io::{self, Read};

use axum::body::{Body, Bytes};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_stream::{Stream, StreamExt};

use super::viewer::Viewer;
use crate::api::Result;

pub const NDJSON: &str = "application/x-ndjson";
const QUEUE: usize = 4;
const CHUNK: u64 = 128 << 10;

/// Runs `feeder` until it ends, the client leaves, its token is revoked or the server stops.
pub fn feed<T, F, S>(viewer: &Viewer, feeder: S) -> Result<impl Stream<Item = T> + use<T, F, S>>
where
    T: Send + 'static,
    F: Future<Output = Option<()>> + Send + 'static,
    S: FnOnce(mpsc::Sender<T>) -> F,
{
    let place = viewer.stream_place()?;
    let (sender, receiver) = mpsc::channel(QUEUE);
    let (feeding, stopping) = (feeder(sender.clone()), viewer.shared.stopping.clone());
    tokio::spawn(async move {
        tokio::select! {
            _ = feeding => {}
            () = sender.closed() => {}
            () = stopping.cancelled() => {}
        }
        drop(place);
    });
    let viewer = viewer.clone();
    Ok(ReceiverStream::new(receiver).take_while(move |_| viewer.is_current()))
}

/// One JSON object to a line.
pub fn lines<T: Serialize>(items: impl Stream<Item = T> + Send + 'static) -> Response {
    let lines = items.map(|item| serde_json::to_string(&item).map(|json| json + "\n"));
    ([(header::CONTENT_TYPE, NDJSON)], Body::from_stream(lines)).into_response()
}

/// The blocking end of a download.
pub struct DownloadSender(mpsc::Sender<io::Result<Bytes>>);

pub fn download() -> (DownloadSender, Body) {
    let (sender, receiver) = mpsc::channel(QUEUE);
    (DownloadSender(sender), Body::from_stream(ReceiverStream::new(receiver)))
}

impl DownloadSender {
    /// Each chunk is held back until the next read succeeds. So an error, even one found only at the end, breaks the
    /// connection short of the promised length, and `done` has run by the time that the client has it all.
    pub fn send(self, mut bytes: impl Read, done: impl FnOnce()) {
        let mut held = Bytes::new();
        loop {
            let mut chunk = Vec::with_capacity(CHUNK as usize);
            match bytes.by_ref().take(CHUNK).read_to_end(&mut chunk) {
                Ok(0) => break,
                Ok(_) if self.0.blocking_send(Ok(std::mem::replace(&mut held, chunk.into()))).is_ok() => {}
                Ok(_) => return,
                Err(error) => {
                    tracing::warn!("a download was cut short: {error}");
                    return drop(self.0.blocking_send(Err(error)));
                }
            }
        }
        if !self.0.is_closed() {
            done();
            let _ = self.0.blocking_send(Ok(held));
        }
    }
}
