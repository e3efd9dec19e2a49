//! The history and the status as server-sent events.
//!
//! News only wakes a stream, which then reads the history from its own cursor. So a slow client misses nothing that
//! is still kept, and nothing queues up for it.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::Query;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc::Sender;
use tokio_stream::StreamExt;
use utoipa::IntoParams;

use crate::api::{Error, Result};
use crate::model::News;
use crate::web::stream::feed;
use crate::web::viewer::Viewer;

const BATCH: usize = 256;
/// A stream looks again no sooner than this, however busy the node is.
const PACE: Duration = Duration::from_millis(200);
/// A comment this often keeps proxies from closing a quiet stream.
const HEARTBEAT: Duration = Duration::from_secs(25);

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// Start just after the event with this number. By default, only what is new is sent.
    after: Option<u64>,
}

/// What happens, as it happens
///
/// A `history` event holds an `EventView` and has its `seq` as id. A `status` event holds a `Status`, and comes at the
/// start and whenever that changes.
#[utoipa::path(
    get, path = "/v1/events",
    params(EventsQuery, ("Last-Event-ID" = Option<u64>, Header, description = "As `after`, over which it wins")),
    responses((status = 200, description = "Server-sent events", body = String, content_type = "text/event-stream")),
)]
pub async fn events(viewer: Viewer, headers: HeaderMap, Query(query): Query<EventsQuery>) -> Result<Response> {
    let resumed = headers.get("last-event-id").map(|id| {
        let id = id.to_str().ok().and_then(|id| id.trim().parse().ok());
        id.ok_or_else(|| Error::bad_request("Last-Event-ID takes the id of an event, which is a number"))
    });
    let after = resumed.transpose()?.or(query.after);
    let news = viewer.api().subscribe();
    let newest = viewer.ask(|api, _| api.newest_event()).await?;
    // After a restore, a client may have seen further than the history now goes.
    let cursor = after.map_or(newest, |after| newest.min(after));
    let follower = viewer.clone();
    let events = feed(&viewer, move |events| follow(follower, news, cursor, events))?;
    Ok(Sse::new(events.map(Ok::<_, Infallible>)).keep_alive(KeepAlive::new().interval(HEARTBEAT)).into_response())
}

async fn follow(viewer: Viewer, mut news: Receiver<News>, mut cursor: u64, to: Sender<Event>) -> Option<()> {
    let mut told = String::new();
    loop {
        let events = viewer.ask(move |api, access| api.events_since(access, cursor, BATCH)).await.ok()?;
        for event in &events {
            cursor = event.seq;
            to.send(Event::default().event("history").id(cursor.to_string()).json_data(event).ok()?).await.ok()?;
        }
        if events.len() == BATCH {
            continue;
        }
        let status = serde_json::to_string(&viewer.ask(|api, access| api.status(access)).await.ok()?).ok()?;
        if status != told {
            // With an id here too, a client that has seen no history yet still resumes from the right place.
            to.send(Event::default().event("status").id(cursor.to_string()).data(&status)).await.ok()?;
            told = status;
        }
        tokio::time::sleep(PACE).await;
        if let Err(RecvError::Closed) = news.recv().await {
            return None;
        }
        news = news.resubscribe();
    }
}
