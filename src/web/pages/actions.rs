//! What a signed-in operator can do. A link leads to a confirmation, and only its form changes anything.

use std::collections::HashMap;
use std::sync::Arc;

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use jiff::Timestamp;
use serde::Deserialize;

use super::diff::Diff;
use super::visit::{Fields, Frame, ROWS, Visit};
use super::words;
use crate::api::{
    Access, Aftermath, Api, Code, ConfirmRequest, Error, PauseRequest, Result, ResumeRequest, RevisionView,
    RollbackRequest,
};
use crate::model::{Id, Line, LineState, Pause, Report, RevisionNo, WaitCause};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Apply,
    Confirm,
    Pause,
    Resume,
    Rollback,
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Question {
    frame: Frame,
    action: Action,
    /// The revision to go back to, and the plan of that. The form names the revision, so that sending it twice does not
    /// go back twice.
    target: Option<(RevisionView, Report)>,
    /// The pauses in force that the action would replace or end.
    pauses: Vec<Pause>,
    /// The revision to confirm, and when it is rolled back. The form names it, so that it never confirms another.
    unconfirmed: Option<(RevisionNo, Timestamp)>,
}

impl Question {
    /// The steps of the plan, with those of one resource together.
    fn planned(&self) -> Vec<Vec<&Line>> {
        let mut places = HashMap::new();
        let mut resources = Vec::<Vec<&Line>>::new();
        for line in self.target.iter().flat_map(|(_, plan)| &plan.resources) {
            let place = *places.entry(&line.id).or_insert(resources.len());
            resources.resize_with(places.len(), Vec::new);
            resources[place].push(line);
        }
        resources
    }
}

pub async fn confirm(visit: Visit, Path(action): Path<Action>) -> Response {
    let make = move |api: &Api, frame: Frame| {
        frame.access.require(Access::Full)?;
        let target = (action == Action::Rollback).then(|| target(api, &frame)).transpose()?;
        let unconfirmed = (action == Action::Confirm).then(|| unconfirmed(api, &frame)).transpose()?;
        Ok(Question { pauses: pauses_at_stake(api, &frame, action)?, frame, action, target, unconfirmed })
    };
    visit.show_slow(make).await
}

fn unconfirmed(api: &Api, frame: &Frame) -> Result<(RevisionNo, Timestamp)> {
    let wanted = frame.query.number("revision")?.map(RevisionNo);
    let wait = api.status(frame.access)?.waits.into_iter().find(|wait| wait.cause == WaitCause::Confirmation);
    let wait = wait.filter(|wait| wanted.is_none() || wanted == wait.revision);
    wait.and_then(|wait| Some((wait.revision?, wait.until))).ok_or_else(|| {
        Error::new(Code::Refused, "that revision does not await confirmation now; the overview tells what became of it")
    })
}

fn pauses_at_stake(api: &Api, frame: &Frame, action: Action) -> Result<Vec<Pause>> {
    let (mut pauses, id) = (api.status(frame.access)?.pauses, frame.query.get("id"));
    pauses.retain(|pause| pause.id.as_ref().map(Id::as_str) == id || (action == Action::Resume && id.is_none()));
    Ok(pauses)
}

fn target(api: &Api, frame: &Frame) -> Result<(RevisionView, Report)> {
    let plan = api.plan_rollback(frame.access, rollback(&frame.query)?, Arc::new(drop))?;
    Ok((api.revision(frame.access, plan.revision)?, plan))
}

fn rollback(fields: &Fields) -> Result<RollbackRequest> {
    Ok(RollbackRequest { revision: fields.number("revision")?.map(RevisionNo) })
}

#[derive(Template)]
#[template(path = "report.html")]
struct Done {
    frame: Frame,
    action: Action,
    done: Aftermath,
}

impl Done {
    /// What the report is of.
    fn subject(&self) -> String {
        match self.action {
            Action::Rollback => "The rollback".to_owned(),
            Action::Confirm => format!("Revision {}", self.done.report.revision),
            _ => format!("The stored revision {}", self.done.report.revision),
        }
    }

    fn counts(&self) -> String {
        let summary = self.done.report.summary;
        let counts = [
            (summary.changed, "changed"),
            (summary.unchanged, "unchanged"),
            (summary.drifted, "drifted"),
            (summary.only_waiting(), "waiting"),
            (summary.failed, "failed"),
            (summary.skipped, "skipped"),
        ];
        let present = counts.into_iter().filter(|(count, _)| *count > 0);
        present.map(|(count, state)| format!("{} {state}", words::number(count))).collect::<Vec<_>>().join(", ")
    }
}

pub async fn perform(visit: Visit, Path(action): Path<Action>, form: Bytes) -> Response {
    if let Err(error) = visit.frame.access.require(Access::Full) {
        return visit.fail(error);
    }
    let form = Fields::parse(&form);
    match action {
        Action::Apply | Action::Confirm | Action::Rollback => {
            visit.show_slow(move |api, frame| converge(api, frame, action, &form)).await
        }
        Action::Pause | Action::Resume => {
            let back = form.get("id").map_or("/".to_owned(), |id| words::href("/resource", "id", id));
            let done = async { visit.viewer.start(move |api, access| pause(api, access, action, &form))?.await };
            done.await.map_or_else(|error| visit.fail(error), |()| Redirect::to(&back).into_response())
        }
    }
}

fn converge(api: &Api, frame: Frame, action: Action, form: &Fields) -> Result<Done> {
    let done = match action {
        Action::Rollback => api.roll_back_and_look(frame.access, rollback(form)?)?,
        Action::Confirm => {
            api.confirm_and_look(frame.access, ConfirmRequest { revision: form.number("revision")?.map(RevisionNo) })?
        }
        _ => api.apply_and_look(frame.access)?,
    };
    Ok(Done { frame, action, done })
}

fn pause(api: &Api, access: Access, action: Action, form: &Fields) -> Result<()> {
    let id = form.owned("id");
    match action {
        Action::Pause => {
            api.pause(access, PauseRequest { id, duration: form.text("for").to_owned(), shorten: false }).map(drop)
        }
        _ => api.resume(access, ResumeRequest { id }).map(drop),
    }
}
