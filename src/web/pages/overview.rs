//! The first page: the verdict, then what is wrong, then the facts.

use askama::Template;
use axum::response::Response;

use super::chart::Chart;
use super::verdict::{self, Problem, Verdict};
use super::visit::{Frame, Visit};
use super::words;
use crate::api::{Api, EventView, HistoryQuery, Result, Status};
use crate::model::State;

const PROBLEMS: usize = 8;
const EVENTS: usize = 8;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    status: Status,
    verdict: Verdict,
    problems: Vec<Problem>,
    /// Not all of them are listed.
    more_problems: bool,
    /// The states that some resource is in, worst first.
    states: Vec<(&'static str, usize)>,
    chart: Chart,
    events: Vec<EventView>,
}

impl Overview {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        let status = api.status(frame.access)?;
        let mut problems = verdict::problems(&status);
        let (all, mut listed) = (problems.len(), 0);
        problems.retain(|problem| {
            listed += usize::from(problem.id.is_some());
            problem.id.is_none() || listed <= PROBLEMS
        });
        let states = State::ALL.map(|state| (state.as_str(), status.counts.of(state)));
        // A node that cannot read its history must still say how it stands.
        let recent = api.history(frame.access, &HistoryQuery { limit: Some(EVENTS), ..HistoryQuery::default() });
        Ok(Self {
            verdict: Verdict::of(&status),
            more_problems: problems.len() < all,
            problems,
            states: states.into_iter().filter(|(_, count)| *count > 0).collect(),
            chart: Chart::of(&api.activity(frame.access).unwrap_or_default()),
            events: recent.map(|history| history.events).unwrap_or_default(),
            status,
            frame,
        })
    }
}

pub async fn page(visit: Visit) -> Response {
    visit.show(Overview::make).await
}
