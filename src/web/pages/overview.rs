//! The first page: the account of the node, then the facts.

use std::collections::BTreeMap;

use askama::Template;
use axum::response::Response;

use super::chart::Chart;
use super::visit::{Frame, Visit};
use super::words;
use crate::api::{Api, Cause, EventView, HistoryQuery, Level, Resources, ResourcesQuery, Result, Status};
use crate::model::State;

const PROBLEMS: usize = 8;
const EVENTS: usize = 8;
const MODULES: usize = 100;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    status: Status,
    problems: Vec<Cause>,
    /// Not all of them are listed.
    more_problems: bool,
    /// The states that some resource is in, worst first.
    states: Vec<(&'static str, usize)>,
    modules: Vec<Module>,
    chart: Chart,
    events: Vec<EventView>,
}

impl Overview {
    fn make(api: &Api, frame: Frame) -> Result<Self> {
        let status = api.status(frame.access)?;
        let mut problems = status.account.causes.clone();
        let (all, mut listed) = (problems.len(), 0);
        problems.retain(|problem| {
            listed += usize::from(problem.id.is_some());
            problem.id.is_none() || listed <= PROBLEMS
        });
        let states = State::ALL.map(|state| (state.as_str(), status.counts.of(state)));
        // A node that cannot read its history must still say how it stands.
        let recent = api.history(frame.access, &HistoryQuery { limit: Some(EVENTS), ..HistoryQuery::default() });
        let one_row = ResourcesQuery { limit: Some(1), ..ResourcesQuery::default() };
        Ok(Self {
            more_problems: problems.len() < all + status.account.more,
            problems,
            states: states.into_iter().filter(|(_, count)| *count > 0).collect(),
            modules: modules(&status, api.resources(frame.access, &one_row)?),
            chart: Chart::of(&api.activity(frame.access).unwrap_or_default()),
            events: recent.map(|history| history.events).unwrap_or_default(),
            status,
            frame,
        })
    }

    fn is_paused(&self) -> bool {
        self.status.pauses.iter().any(|pause| pause.id.is_none())
    }
}

struct Module {
    name: String,
    /// The module that it is an instance of, if that has another name.
    of: Option<String>,
    resources: usize,
    external: bool,
    /// `None` when so many resources are in trouble that the status does not list them all.
    state: Option<String>,
}

/// Every module with its worst state, those in trouble first. The status itself lists only provisioned ones.
fn modules(status: &Status, Resources { modules: mut sizes, instances, .. }: Resources) -> Vec<Module> {
    let reports: BTreeMap<_, _> = status.modules.iter().map(|report| (&report.module, report)).collect();
    for report in status.modules.iter().filter(|report| report.status != "removed") {
        sizes.entry(report.module.clone()).or_default();
    }
    let counts = status.counts;
    let all_listed = status.troubled.len() + counts.converged + counts.suspended == counts.total;
    let module = |(name, resources): (String, usize)| {
        let external = reports.get(&name).filter(|report| report.external);
        let worst = status.worst_trouble_in(&name).map(|it| it.state.as_str());
        let state = worst.or(external.map(|report| report.status.as_str())).or(all_listed.then_some("converged"));
        let of = instances.get(&name).map(|instance| instance.of.clone()).filter(|of| *of != name);
        Module { of, resources, external: external.is_some(), state: state.map(str::to_owned), name }
    };
    let mut modules: Vec<_> = sizes.into_iter().map(module).collect();
    modules.sort_by_key(|module| module.state.as_ref().is_none_or(|state| words::tone(state) == "good"));
    modules.truncate(MODULES);
    modules
}

pub async fn page(visit: Visit) -> Response {
    visit.show(Overview::make).await
}
