//! Waiting for the verdict on an upgrade of Holdfast itself.

use std::path::Path;
use std::time::Duration;

use serde::Deserialize;

use super::client::Client;
use super::config::Config;
use super::failure::{Failure, Result};
use super::output;
use super::transport::Call;
use crate::engine::upgrade::ON_TRIAL;
use crate::host::upgrade::{Stage, TrialDir};
use crate::model::{LineState, Outcome, Report, RevisionNo};

const LOOK_AGAIN: Duration = Duration::from_millis(100);

/// As little as will do of the list of revisions, because a later version may be the one that answers.
#[derive(Deserialize)]
struct Revisions {
    revisions: Vec<Revision>,
}

#[derive(Deserialize)]
struct Revision {
    revision: RevisionNo,
    state: String,
    reason: Option<String>,
}

#[derive(Deserialize)]
struct Status {
    revision: Option<RevisionNo>,
}

/// Keeps an agent that is starting away from the database while the judge may have to undo something in it.
pub fn wait_for_judge(state_dir: &Path) {
    let dir = TrialDir::of(state_dir);
    let mut goes_on = dir.follow();
    while dir.has_trial() && goes_on() && !dir.trial().is_ok_and(|it| it.is_some_and(|it| it.stage == Stage::Trying)) {
        std::thread::sleep(LOOK_AGAIN);
    }
}

/// If the report's revision is on trial, waits for the verdict, and gives the report as it stands then.
pub fn with_verdict(config: &Config, mut report: Report) -> Result<Report> {
    if report.warnings.extract_if(.., |warning| warning == ON_TRIAL).count() == 0 {
        return Ok(report);
    }
    output::warn(format!("{ON_TRIAL}; waiting for the verdict"));
    let dir = TrialDir::of(&config.state_dir()?);
    let mut goes_on = dir.follow();
    while goes_on() {
        std::thread::sleep(LOOK_AGAIN);
    }
    let mut client = Client::reading(config)?;
    let in_force = client.ask::<Status>(&Call::get("/v1/status"))?.revision;
    let list = Call::get(format!("/v1/revisions?before={}&limit=1", report.revision.0 + 1));
    let revision = client.ask::<Revisions>(&list)?.revisions.pop().filter(|it| it.revision == report.revision);
    let revision = revision.ok_or_else(|| Failure::failed("the verdict is not known; `holdfast status` tells"))?;
    // The new agent may have taken the next commit already. The state alone may be that of an earlier time in force.
    if in_force == Some(report.revision) || (in_force > Some(report.revision) && revision.state == "applied") {
        if report.reason.take_if(|reason| reason == ON_TRIAL).is_some() {
            report.outcome = Outcome::Applied;
        }
        return Ok(report);
    }
    let is_whole = revision.state != "failed";
    for line in report.resources.iter_mut().filter(|line| line.state == LineState::Changed) {
        line.reverted = is_whole && line.irreversible.is_none();
    }
    let reason =
        revision.reason.unwrap_or_else(|| "the upgrade was taken back; `holdfast history` tells why".to_owned());
    let outcome = if is_whole { Outcome::RolledBack } else { Outcome::Failed };
    Ok(Report { outcome, reason: Some(reason), rolled_back_to: in_force, follows: Default::default(), ..report })
}
