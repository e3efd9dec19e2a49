//! What an apply or a rollback came to for the node as a whole, of which its report tells only a part.

use std::sync::Arc;
use std::time::Duration;

use super::{
    Access, Account, Api, ApplyRequest, Cause, ConfirmRequest, EventView, HistoryQuery, Level, Result, RollbackRequest,
    Situation,
};
use crate::model::{Id, LineState, Outcome, Report};

/// How long the answer waits for the agent's look at its source.
const LONGEST_LOOK: Duration = Duration::from_secs(30);

pub struct Aftermath {
    pub level: Level,
    pub headline: String,
    /// How the node stands now, as in [`Account`].
    pub detail: String,
    /// The node's causes, less those about a resource whose trouble is in the report.
    pub causes: Vec<Cause>,
    /// After an apply it is of the stored revision, whatever became of a newer site.
    pub report: Report,
    /// The last events of the newer revisions that the agent tried meanwhile, newest first.
    pub newer: Vec<EventView>,
}

impl Aftermath {
    /// `success` is the headline when there is nothing else to say. Without it, the node's own is given.
    fn of(report: Report, was_taken: bool, success: Option<(Level, String)>, mut account: Account) -> Self {
        let revision = report.revision;
        let (level, headline) = match report.outcome {
            Outcome::RolledBack if account.situation == Situation::RolledBack => (account.level, account.headline),
            Outcome::RolledBack => (Level::Bad, format!("Revision {revision} was rolled back")),
            _ if account.situation == Situation::AwaitsConfirmation => (account.level, account.headline),
            Outcome::Waiting if !was_taken => (Level::Warning, format!("Revision {revision} was not applied")),
            _ if !was_taken => (Level::Bad, format!("Revision {revision} was not applied")),
            _ => success.unwrap_or((account.level, account.headline)),
        };
        let is_in_report =
            |id: &Id| report.resources.iter().any(|line| line.id == *id && line.state != LineState::Changed);
        account.causes.retain(|cause| !cause.id.as_ref().is_some_and(is_in_report));
        Self { level, headline, detail: account.detail, causes: account.causes, report, newer: Vec::new() }
    }
}

/// A revision is in force although some of its resources wait for a value or are left drifted.
fn level_of_success(report: &Report) -> Option<Level> {
    match report.outcome {
        Outcome::Applied => Some(Level::Good),
        Outcome::Waiting => Some(Level::Warning),
        _ => None,
    }
}

impl Api {
    /// Enforces the stored revision, then has the agent look at its source, and waits to see what came of that.
    pub fn apply_and_look(&self, access: Access) -> Result<Aftermath> {
        let request = ApplyRequest { diffs: false, ..ApplyRequest::default() }.permitted(access)?;
        let (last_event, stored) = (self.newest_event()?, self.agent.board(|board| board.revision)?);
        let report = self.agent.apply(request, Arc::new(drop))?;
        let was_taken = self.agent.board(|board| board.revision >= Some(report.revision))?;
        let has_looked = self.agent.look_at_source(LONGEST_LOOK);
        let status = self.status(access)?;
        let success =
            status.revision.filter(|_| status.account.level == Level::Good).map(|revision| match has_looked {
                true => (Level::Good, format!("Revision {revision} is applied")),
                false => (Level::Busy, "Still looking for a newer site".to_owned()),
            });
        let mut newer = self.history(access, &HistoryQuery::default())?.events;
        newer.retain(|event| event.seq > last_event && event.revision > stored);
        Ok(Aftermath { newer, ..Aftermath::of(report, was_taken, success, status.account) })
    }

    pub fn confirm_and_look(&self, access: Access, request: ConfirmRequest) -> Result<Aftermath> {
        let report = self.confirm(access, request)?;
        let status = self.status(access)?;
        let was_taken = status.revision == Some(report.revision);
        let success =
            level_of_success(&report).map(|level| (level, format!("Revision {} is confirmed", report.revision)));
        Ok(Aftermath::of(report, was_taken, success, status.account))
    }

    pub fn roll_back_and_look(&self, access: Access, request: RollbackRequest) -> Result<Aftermath> {
        let report = self.rollback(access, request, Arc::new(drop))?;
        let status = self.status(access)?;
        let was_taken = status.revision == Some(report.revision);
        let success =
            level_of_success(&report).map(|level| (level, format!("Rolled back to revision {}", report.revision)));
        Ok(Aftermath::of(report, was_taken, success, status.account))
    }
}
