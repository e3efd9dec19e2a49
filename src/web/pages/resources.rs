//! The list of resources, and the page of one.

use askama::Template;
use axum::response::Response;

use super::visit::{Frame, ROWS, Visit};
use super::words;
use crate::api::{
    Api, Cause, EventView, HistoryQuery, InstanceView, ResourceDetail, Resources, ResourcesQuery, Result,
};
use crate::model::{Id, State};

/// A directory can have an edge to each of 100,000 files.
const EDGES: usize = 30;
/// How many parts a row of the list has beneath it.
const PARTS: usize = 8;

#[derive(Template)]
#[template(path = "resources.html")]
struct List {
    frame: Frame,
    found: Resources,
    offset: usize,
    /// The states to filter by: those that some resource is in, and the one that was asked for.
    states: Vec<(&'static str, usize)>,
    failed_jobs: Vec<Cause>,
}

impl List {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        let fields = &frame.query;
        let (state, offset) = (fields.choice("state")?, fields.number("offset")?);
        let [q, kind, module] = ["q", "kind", "module"].map(|name| fields.owned(name));
        let found =
            api.resources(frame.access, &ResourcesQuery { q, state, kind, module, offset, limit: Some(ROWS) })?;
        let shown = State::ALL.into_iter().filter(|it| found.counts.of(*it) > 0 || Some(*it) == state);
        let states = shown.map(|it| (it.as_str(), found.counts.of(it))).collect();
        let failed_jobs = api.failed_jobs_of(frame.access, &found.resources);
        Ok(Self { frame, found, offset: offset.unwrap_or(0), states, failed_jobs })
    }

    /// The instance that the list is narrowed to.
    fn instance(&self) -> Option<(&String, &InstanceView)> {
        self.found.instances.get_key_value(self.frame.query.get("module")?)
    }

    fn has_failed_job(&self, id: &Id) -> bool {
        self.failed_jobs.iter().any(|cause| cause.job.as_ref() == Some(id))
    }

    fn has_parts(&self) -> bool {
        self.found.resources.iter().any(|resource| !resource.parts.is_empty())
    }

    fn previous(&self) -> Option<usize> {
        (self.offset > 0).then(|| self.offset.min(self.found.total).saturating_sub(ROWS))
    }
}

pub async fn list(visit: Visit) -> Response {
    visit.show(List::make).await
}

#[derive(Template)]
#[template(path = "resource.html")]
struct One {
    frame: Frame,
    id: String,
    /// `None` for a resource that is only in the history.
    detail: Option<ResourceDetail>,
    problem: Option<Cause>,
    events: Vec<EventView>,
}

impl One {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        let id = frame.query.text("id").to_owned();
        match api.resource(frame.access, &id) {
            Ok(mut detail) => {
                let resource = &detail.resource;
                let problem = Cause::of_resource(resource).or(detail.failed_job.take());
                let (id, events) = (resource.id.to_string(), std::mem::take(&mut detail.history));
                Ok(Self { frame, id, detail: Some(detail), problem, events })
            }
            Err(error) => {
                let query = HistoryQuery { id: Some(id.clone()), limit: Some(ROWS), ..HistoryQuery::default() };
                let events = api.history(frame.access, &query)?.events;
                if events.is_empty() { Err(error) } else { Ok(Self { frame, id, detail: None, problem: None, events }) }
            }
        }
    }

    /// Each kind of edge that it has: its name, the first ids, and how many more there are.
    fn edges(&self) -> Vec<(&'static str, &[Id], usize)> {
        let all = self.detail.iter().flat_map(|it| {
            [
                ("Comes after", &it.after),
                ("Comes before", &it.before),
                ("Notifies", &it.notifies),
                ("Notified by", &it.notified_by),
            ]
        });
        let present = all.filter(|(_, ids)| !ids.is_empty());
        present.map(|(name, ids)| (name, &ids[..ids.len().min(EDGES)], ids.len().saturating_sub(EDGES))).collect()
    }
}

pub async fn one(visit: Visit) -> Response {
    if visit.frame.query.get("id").is_some() { visit.show(One::make).await } else { list(visit).await }
}
