//! The history, and one change with its diff.

use askama::Template;
use axum::extract::Path;
use axum::response::Response;

use super::diff::Diff;
use super::visit::{Frame, ROWS, Visit};
use super::words;
use crate::api::{Api, ChangeView, Error, EventView, HistoryQuery, Result};
use crate::model::What;

const FILTERS: [What; 13] = [
    What::Changed,
    What::Repaired,
    What::Failed,
    What::Recovered,
    What::Contested,
    What::Dropped,
    What::Reverted,
    What::Applied,
    What::RolledBack,
    What::Refused,
    What::Paused,
    What::Resumed,
    What::Rebooted,
];

#[derive(Template)]
#[template(path = "history.html")]
struct List {
    frame: Frame,
    events: Vec<EventView>,
    next: Option<u64>,
}

impl List {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        let fields = &frame.query;
        let query = HistoryQuery {
            id: fields.get("id").map(|id| id.trim().to_owned()),
            what: fields.choice("what")?,
            cause: fields.choice("cause")?,
            counted: fields.choice("counted")?,
            revision: fields.number("revision")?,
            before: fields.number("before")?,
            limit: Some(ROWS),
        };
        let history = api.history(frame.access, &query)?;
        Ok(Self { frame, events: history.events, next: history.next })
    }
}

pub async fn list(visit: Visit) -> Response {
    visit.show(List::make).await
}

#[derive(Template)]
#[template(path = "change.html")]
struct Change {
    frame: Frame,
    change: ChangeView,
    diff: Option<Diff>,
}

pub async fn change(visit: Visit, Path(seq): Path<String>) -> Response {
    let make = move |api: &Api, frame: Frame| {
        let seq = seq.parse().map_err(|_| Error::not_found("a change is named by its number"))?;
        let change = api.change(frame.access, seq)?;
        let diff = change.diff.as_deref().map(Diff::parse).filter(|diff| !diff.rows.is_empty());
        Ok(Change { frame, change, diff })
    };
    visit.show(make).await
}
