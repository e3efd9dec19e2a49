//! Routes for the database file and the contents in it.

use axum::Json;
use axum::extract::{Path, Query};
use axum::http::{HeaderName, Method, header};
use axum::response::{IntoResponse, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::sync::oneshot;

use crate::api::{Access, Api, Code, Compacted, ContentQuery, Error, Result, Verified};
use crate::web::stream::{self, DownloadSender};
use crate::web::viewer::Viewer;

const NEEDS_KEY: HeaderName = HeaderName::from_static("holdfast-needs-key");

/// What is known of a download before its first byte.
struct Head {
    bytes: u64,
    name: String,
    needs_key: Option<bool>,
}

/// A name that a header cannot hold as it is comes in the form of RFC 6266, after a plain one for simple clients.
fn attachment(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric() && !"._-".contains(c), "_");
    if plain == name {
        return format!("attachment; filename=\"{name}\"");
    }
    format!("attachment; filename=\"{plain}\"; filename*=UTF-8''{}", utf8_percent_encode(name, NON_ALPHANUMERIC))
}

/// The answer starts when `work` sends its head. If it fails before that, the answer is its error.
async fn download(
    viewer: Viewer,
    work: impl FnOnce(&Api, Access, oneshot::Sender<Head>, DownloadSender) -> Result<()> + Send + 'static,
) -> Result<Response> {
    viewer.access.require(Access::ReadOnly)?;
    let ((begin, head), (pump, body)) = (oneshot::channel(), stream::download());
    let working = viewer.start(|api, access| work(api, access, begin, pump))?;
    let Ok(Head { bytes, name, needs_key }) = head.await else {
        return Err(working.await.err().unwrap_or_else(|| Error::new(Code::Failed, "there was nothing to send")));
    };
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".to_owned()),
        (header::CONTENT_LENGTH, bytes.to_string()),
        (header::CONTENT_DISPOSITION, attachment(&name)),
    ];
    Ok((headers, needs_key.map(|needs| [(NEEDS_KEY, needs.to_string())]), body).into_response())
}

/// The bytes that a change overwrote, removed or wrote
///
/// Those of a sensitive file are given only on the control socket.
#[utoipa::path(
    get, path = "/v1/history/{seq}/content", params(("seq" = u64, Path, description = "The change's number"), ContentQuery),
    security(("token" = ["read-only"])),
    responses((status = 200, description = "The bytes", content_type = "application/octet-stream")),
)]
pub async fn content(viewer: Viewer, Path(seq): Path<u64>, Query(query): Query<ContentQuery>) -> Result<Response> {
    download(viewer, move |api, access, begin, pump| {
        let (bytes, content) = api.content(access, seq, &query)?;
        if begin.send(Head { bytes, name: api.content_name(seq, &query)?, needs_key: None }).is_ok() {
            pump.send(content, || {});
        }
        Ok(())
    })
    .await
}

/// A consistent copy of the database
#[utoipa::path(
    get, path = "/v1/backup", security(("token" = ["read-only"])),
    responses((
        status = 200, description = "A database file", content_type = "application/octet-stream",
        headers(("Holdfast-Needs-Key" = bool, description = "A rebuild from it needs the node's `node.key` too")),
    )),
)]
pub async fn backup(viewer: Viewer, method: Method) -> Result<Response> {
    download(viewer, move |api, access, begin, pump| {
        let snapshot = api.snapshot(access)?;
        let node = api.node().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        let name = format!("{node}-{}.redb", snapshot.backup.at.strftime("%Y%m%dT%H%M%SZ"));
        let head = Head { bytes: snapshot.backup.bytes, name, needs_key: Some(snapshot.backup.needs_key) };
        if begin.send(head).is_ok() && method != Method::HEAD {
            pump.send(snapshot.file, || api.backed_up(&snapshot.backup));
        }
        Ok(())
    })
    .await
}

/// Look for damage in the database
///
/// Damage is an error, which names the way out.
#[utoipa::path(
    post, path = "/v1/verify", security(("token" = ["full"])),
    responses((status = 200, description = "It is sound", body = Verified)),
)]
pub async fn verify(viewer: Viewer) -> Result<Json<Verified>> {
    viewer.start(|api, access| api.verify(access))?.await.map(Json)
}

/// Return the database's free space to the file system
#[utoipa::path(
    post, path = "/v1/compact", security(("token" = ["full"])),
    responses((status = 200, description = "The file's size before and after", body = Compacted)),
)]
pub async fn compact(viewer: Viewer) -> Result<Json<Compacted>> {
    viewer.start(|api, access| api.compact(access))?.await.map(Json)
}
