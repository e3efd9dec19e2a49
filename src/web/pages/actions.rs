//! What a signed-in operator can do. A link leads to a confirmation, and only its form changes anything.

use std::sync::Arc;

use askama::Template;
use axum::body::Bytes;
use axum::extract::Path;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::visit::{Fields, Frame, ROWS, Visit};
use super::words;
use crate::api::{
    Access, Api, ApplyRequest, Code, Error, MAX_PAGE, PauseRequest, Result, ResumeRequest, RevisionView,
    RevisionsQuery, RollbackRequest,
};
use crate::model::{Outcome, Report, RevisionNo, RevisionState};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Apply,
    Pause,
    Resume,
    Rollback,
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct Confirm {
    frame: Frame,
    action: Action,
    /// The revision to go back to. The form names it, so that sending it twice does not go back twice.
    target: Option<RevisionView>,
}

pub async fn confirm(visit: Visit, Path(action): Path<Action>) -> Response {
    let make = move |api: &Api, frame: Frame| {
        frame.access.require(Access::Full)?;
        let target = (action == Action::Rollback).then(|| target(api, &frame)).transpose()?;
        Ok(Confirm { frame, action, target })
    };
    visit.show(make).await
}

fn target(api: &Api, frame: &Frame) -> Result<RevisionView> {
    let page = |before, limit| api.revisions(frame.access, &RevisionsQuery { before, limit: Some(limit) });
    if let Some(number) = frame.query.number::<u64>("revision")? {
        let found = page(Some(number.saturating_add(1)), 1)?.revisions.into_iter().find(|it| it.revision.0 == number);
        return found.ok_or_else(|| Error::not_found(format!("there is no revision {number}")));
    }
    let earlier = page(api.status(frame.access)?.revision.map(|in_force| in_force.0), MAX_PAGE)?.revisions;
    let applied = earlier.into_iter().find(|it| it.state == RevisionState::Applied);
    applied.ok_or_else(|| Error::new(Code::Refused, "there is no earlier revision to go back to"))
}

#[derive(Template)]
#[template(path = "report.html")]
struct Done {
    frame: Frame,
    action: Action,
    report: Report,
}

impl Done {
    fn headline(&self) -> String {
        let revision = self.report.revision;
        match self.report.outcome {
            Outcome::Failed => format!("Revision {revision} failed"),
            Outcome::RolledBack => format!("Revision {revision} failed and was rolled back"),
            Outcome::Waiting => format!("Revision {revision} has not converged"),
            _ if self.action == Action::Rollback => format!("Rolled back to revision {revision}"),
            _ => format!("Revision {revision} is applied"),
        }
    }
}

pub async fn perform(visit: Visit, Path(action): Path<Action>, form: Bytes) -> Response {
    if let Err(error) = visit.frame.access.require(Access::Full) {
        return visit.fail(error);
    }
    let form = Fields::parse(&form);
    match action {
        Action::Apply | Action::Rollback => {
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
    let unwatched = Arc::new(|_| {});
    let report = if action == Action::Rollback {
        api.rollback(frame.access, RollbackRequest { revision: form.number("revision")?.map(RevisionNo) }, unwatched)?
    } else {
        let report = api.apply(frame.access, ApplyRequest { diffs: false, ..ApplyRequest::default() }, unwatched)?;
        api.fetch(frame.access)?;
        report
    };
    Ok(Done { frame, action, report })
}

fn pause(api: &Api, access: Access, action: Action, form: &Fields) -> Result<()> {
    let id = form.owned("id");
    match action {
        Action::Pause => api.pause(access, PauseRequest { id, duration: form.text("for").to_owned() }).map(drop),
        _ => api.resume(access, ResumeRequest { id }).map(drop),
    }
}
