//! Routes for the world's keys. A write takes no thread: it waits on the world's own commit.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, Query};
use axum::http::{HeaderMap, HeaderValue, header};
use axum::response::{IntoResponse, Response};

use crate::api::{Access, Error, KeyEvent, KeyQuery, KeyWritten, Keys, KeysQuery, LAST_KNOWN, Result};
use crate::web::stream::{feed, lines};
use crate::web::viewer::Viewer;
use crate::world::Expect;

fn etag(version: u64) -> [(header::HeaderName, String); 1] {
    [(header::ETAG, format!("\"{version}\""))]
}

/// A version, with or without its quotes. A proxy that compresses marks it as weak, which changes nothing here.
fn version_in(tag: &HeaderValue) -> Option<u64> {
    tag.to_str().ok()?.trim().trim_start_matches("W/").trim_matches('"').parse().ok()
}

fn expectation(headers: &HeaderMap) -> Result<Expect> {
    match (headers.get(header::IF_MATCH), headers.get(header::IF_NONE_MATCH)) {
        (None, None) => Ok(Expect::Any),
        (Some(tag), None) if tag == "*" => Ok(Expect::Present),
        (Some(tag), None) => match version_in(tag) {
            Some(0) => Ok(Expect::Absent),
            Some(version) => Ok(Expect::Version(version)),
            None => Err(Error::bad_request("If-Match takes one version, as ETag gave it, or *")),
        },
        (None, Some(tag)) if tag == "*" => Ok(Expect::Absent),
        (None, Some(_)) => Err(Error::bad_request("a write's If-None-Match takes only *")),
        (Some(_), Some(_)) => Err(Error::bad_request("send If-Match or If-None-Match, not both")),
    }
}

/// List keys, or watch them
#[utoipa::path(
    get, path = "/v1/kv", params(KeysQuery), security(("token" = ["read-only"])),
    responses((
        status = 200, description = "One page, or with `watch` a line for each change",
        content((Keys = "application/json"), (KeyEvent = "application/x-ndjson")),
    )),
)]
pub async fn list_keys(viewer: Viewer, Query(query): Query<KeysQuery>) -> Result<Response> {
    viewer.access.require(Access::ReadOnly)?;
    if !query.watch {
        return Ok(Json(viewer.ask(move |api, access| api.keys(access, &query)).await?).into_response());
    }
    let mut watch = viewer.api().watch_keys(viewer.access, query)?;
    let events = feed(&viewer, |events| async move {
        loop {
            events.send(watch.next().await?).await.ok()?;
        }
    });
    Ok(lines(events?))
}

/// A key's value
#[utoipa::path(
    get, path = "/v1/kv/{key}", params(("key" = String, Path, description = "It may hold slashes"), KeyQuery),
    security(("token" = ["read-only"])),
    responses((status = 200, description = "The value", body = String, headers(
        ("ETag" = String, description = "Its version"),
        ("Holdfast-Last-Known" = bool, description = "Only while etcd cannot be reached: the value may be out of date"),
    ))),
)]
pub async fn get_key(viewer: Viewer, Path(key): Path<String>, Query(query): Query<KeyQuery>) -> Result<Response> {
    let (entry, is_last_known) = viewer.ask(|api, access| Ok((api.key(access, key, query)?, api.is_cut_off()))).await?;
    Ok((etag(entry.version), is_last_known.then_some([(LAST_KNOWN, "true")]), entry.value).into_response())
}

/// Set a key to the body
#[utoipa::path(
    put, path = "/v1/kv/{key}", request_body(content = String, content_type = "text/plain"),
    params(
        ("key" = String, Path, description = "It may hold slashes"), KeyQuery,
        ("If-Match" = Option<String>, Header, description = "Only if the key is at this version; with `*`, at any"),
        ("If-None-Match" = Option<String>, Header, description = "`*`: only if the key is not set"),
    ),
    security(("token" = ["full"])),
    responses((status = 200, description = "It is durable", body = KeyWritten, headers(("ETag" = String, description = "The new version")))),
)]
pub async fn set_key(
    viewer: Viewer,
    Path(key): Path<String>,
    Query(query): Query<KeyQuery>,
    headers: HeaderMap,
    value: Bytes,
) -> Result<Response> {
    let value = String::from_utf8(value.into())
        .map_err(|_| Error::bad_request("a value must be UTF-8 text; encode other bytes, as with base64"))?;
    let written = viewer.api().write_key(viewer.access, key, query, Some(value), expectation(&headers)?).await?;
    Ok((etag(written.version), Json(written)).into_response())
}

/// Delete a key
#[utoipa::path(
    delete, path = "/v1/kv/{key}",
    params(
        ("key" = String, Path, description = "It may hold slashes"), KeyQuery,
        ("If-Match" = Option<String>, Header, description = "Only if the key is at this version; with `*`, at any"),
    ),
    security(("token" = ["full"])), responses((status = 200, description = "It is durable", body = KeyWritten)),
)]
pub async fn delete_key(
    viewer: Viewer,
    Path(key): Path<String>,
    Query(query): Query<KeyQuery>,
    headers: HeaderMap,
) -> Result<Json<KeyWritten>> {
    viewer.api().write_key(viewer.access, key, query, None, expectation(&headers)?).await.map(Json)
}
