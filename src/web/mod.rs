//! HTTP in, JSON or HTML out: the same routes on the control socket and on TCP.
//!
//! | Route | Takes | Gives |
//! |---|---|---|
//! | `GET /v1/status` | | `Status` |
//! | `GET /v1/resources` | `ResourcesQuery` | `Resources` |
//! | `GET /v1/resources/ID` | | `ResourceDetail` |
//! | `GET /v1/why` | `WhyQuery` | `Why` |
//! | `GET /v1/history` | `HistoryQuery` | `History` |
//! | `GET /v1/history/SEQ` | | `ChangeView` |
//! | `GET /v1/history/SEQ/content` | `ContentQuery` | bytes |
//! | `GET /v1/revisions` | `RevisionsQuery` | `Revisions` |
//! | `POST /v1/plan`, `/v1/apply` | `ApplyRequest` | `Report`; lines of `Step` with `Accept: application/x-ndjson` |
//! | `POST /v1/rollback` | `RollbackRequest` | the same |
//! | `POST /v1/pause`, `/v1/resume` | `PauseRequest`, `ResumeRequest` | `Pause`, `Resumed` |
//! | `POST /v1/fetch` | | 202 |
//! | `GET /v1/kv/KEY` | `KeyQuery` | the value, and `ETag: "VERSION"` |
//! | `PUT`, `DELETE /v1/kv/KEY` | `KeyQuery`, `If-Match`, `If-None-Match: *` | `KeyWritten`; 404 deleting no key |
//! | `GET /v1/kv` | `KeysQuery` | `Keys`; lines of `KeyEvent` with `watch=true` |
//! | `GET /v1/backup` | | bytes, with `Content-Length` |
//! | `POST /v1/verify`, `/v1/compact` | | `Verified`, `Compacted` |
//! | `GET`, `POST /v1/tokens`, `DELETE /v1/tokens/NAME` | `TokenRequest` | `Tokens`, `NewToken`, `TokenView` |
//! | `GET /v1/key` | | `NodeKey` |
//! | `GET /v1/fleet`, `DELETE /v1/fleet/NODE` | | what `source::fleet` gives; 204 |
//!
//! Every error is a `Failure`. Percent-encode KEY and ID whole; slashes may stay.
#![allow(unused_variables)]

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use crate::api::Api;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The path of the control socket. The caller holds the database, so whatever is there is stale.
    pub socket: PathBuf,
    /// `HOST:PORT`. With none, only the control socket is served.
    pub listen: Option<String>,
    pub tls: Option<Tls>,
    /// Names that the listener answers to, beside addresses, `localhost`, the node's and the certificate's.
    pub hosts: Vec<String>,
    /// The URL that is told of failures, rollbacks and recoveries.
    pub webhook: Option<String>,
}

/// PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
}

pub struct Server;

impl Server {
    /// Returns once it listens. It warns in the log of a listener that other machines reach without TLS.
    pub fn start(api: Arc<Api>, options: Options) -> anyhow::Result<Self> {
        todo!()
    }
    pub fn address(&self) -> Option<SocketAddr> {
        todo!()
    }
    /// `http://127.0.0.1:7470/`.
    pub fn url(&self) -> Option<String> {
        todo!()
    }
    /// Removes the socket, ends the streams, and waits for requests in flight. A one-shot command calls it before
    /// `Agent::stop`, so that other commands' work finishes; on a signal, call `Agent::stop` first to cancel it.
    pub fn stop(self) {
        todo!()
    }
}

/// A path to a socket that fits in a socket address, however long the path of its directory is.
pub struct ShortPath;

impl ShortPath {
    pub fn to(socket: &std::path::Path) -> std::io::Result<Self> {
        todo!()
    }
    /// Good for as long as `self` lives.
    pub fn path(&self) -> &std::path::Path {
        todo!()
    }
}
