//! `apply --confirm`: a revision that is rolled back unless an operator confirms it in time.
//!
//! Its transaction stays open in [`Following`]. Until it ends, the node loop only waits for the deadline.

use std::time::{Duration, Instant};

use anyhow::Result;
use humantime::format_duration;
use jiff::Timestamp;

use super::node::{Following, Node, Unconfirmed};
use super::types::Error;
use crate::engine::{self, Uncommitted, Waiting};
use crate::model::{Line, LineState, Outcome, Report, RevisionNo, RevisionState, WaitCause, time_with_zone};

pub const NOT_CONFIRMED: &str = "the agent stopped, or the node rebooted, before it was confirmed";
pub const WITHDRAWN: &str = "it was rolled back by hand before it was confirmed";

impl Following {
    pub(super) fn await_confirmation(&mut self, mut open: Uncommitted, limit: Duration) -> Report {
        let (deadline, until) =
            (Instant::now() + limit, Timestamp::now().saturating_add(limit).unwrap_or(Timestamp::MAX));
        let mut report = Report { confirm_by: Some(until), ..open.report().clone() };
        if report.outcome == Outcome::Applied {
            report.outcome = Outcome::Waiting;
        }
        let (revision, time) = (report.revision, time_with_zone(until));
        open.wait(Waiting {
            cause: WaitCause::Confirmation,
            until,
            message: format!("revision {revision} is rolled back at {time} unless it is confirmed"),
            remedy: Some("holdfast confirm".to_owned()),
            fails_if_cut: NOT_CONFIRMED,
            retry_after_outage: None,
        });
        self.unconfirmed = Some(Unconfirmed { open, limit, deadline });
        report
    }

    /// How long the revision that awaits confirmation has left.
    pub(super) fn time_to_confirm(&self) -> Option<Duration> {
        self.unconfirmed.as_ref().map(|it| it.deadline.saturating_duration_since(Instant::now()))
    }

    pub(super) fn roll_back_if_expired(&mut self) -> Result<()> {
        let Some(expired) = self.unconfirmed.take_if(|it| it.deadline <= Instant::now()) else { return Ok(()) };
        expired.open.roll_back(&format!("it was not confirmed within {}", format_duration(expired.limit))).map(drop)
    }

    /// What `apply` answers while a revision awaits confirmation. It loads nothing, so it cannot delay the rollback.
    pub(super) fn blocked_report(&self) -> Option<Report> {
        let revision = self.unconfirmed.as_ref()?.open.report().revision;
        let reason = format!(
            "nothing is applied while revision {revision} awaits confirmation; run `holdfast confirm` or \
             `holdfast rollback` first"
        );
        Some(Report { reason: Some(reason), ..engine::empty_report(revision, Outcome::Waiting) })
    }

    /// `rollback` while a revision awaits confirmation. As with any rollback by hand, the report is about the revision
    /// that is back in force, and that is 0 if there is none.
    pub(super) fn withdraw(&mut self, to: Option<RevisionNo>) -> Result<Option<Report>, Error> {
        self.refuse_another_target(to)?;
        let Some(unconfirmed) = self.unconfirmed.take() else { return Ok(None) };
        let report = unconfirmed.open.roll_back(WITHDRAWN)?;
        if report.outcome != Outcome::RolledBack {
            return Ok(Some(report));
        }
        let revision = report.rolled_back_to.unwrap_or(RevisionNo(0));
        Ok(Some(Report { revision, outcome: Outcome::Applied, reason: None, rolled_back_to: None, ..report }))
    }

    /// What [`Self::withdraw`] would take back.
    pub(super) fn plan_withdrawal(
        &self,
        to: Option<RevisionNo>,
        in_force: Option<RevisionNo>,
    ) -> Result<Option<Report>, Error> {
        self.refuse_another_target(to)?;
        let Some(unconfirmed) = &self.unconfirmed else { return Ok(None) };
        let mut plan = engine::empty_report(in_force.unwrap_or(RevisionNo(0)), Outcome::Planned);
        for line in unconfirmed.open.report().resources.iter().rev().filter(|line| line.state == LineState::Changed) {
            let summary = line.summary.as_ref().map(|summary| format!("will take back: {summary}"));
            plan.resources.push(Line { summary, diff: None, dropped: false, ..line.clone() });
        }
        plan.summary.changed = unconfirmed.open.report().summary.changed;
        Ok(Some(plan))
    }

    fn refuse_another_target(&self, to: Option<RevisionNo>) -> Result<(), Error> {
        let Some(unconfirmed) = self.unconfirmed.as_ref().filter(|_| to.is_some()) else { return Ok(()) };
        let revision = unconfirmed.open.report().revision;
        Err(Error::Refused(format!(
            "revision {revision} awaits confirmation; `holdfast rollback` with no number takes it back"
        )))
    }
}

impl Node {
    /// Commits the revision that awaits confirmation, if it is `wanted` or none is named.
    pub(super) fn confirm(&self, following: &mut Following, wanted: Option<RevisionNo>) -> Result<Report, Error> {
        let awaited = following.unconfirmed.as_ref().map(|it| it.open.report().revision);
        let Some(Unconfirmed { open, .. }) = following.unconfirmed.take_if(|_| wanted.is_none() || wanted == awaited)
        else {
            return self.nothing_to_confirm(wanted, awaited);
        };
        let candidate = open.candidate().clone();
        let mut report = open.commit()?;
        if self.engine.revisions.head()?.revision == Some(report.revision) {
            report.follows = self.follow_what_was_applied(following, &candidate);
        }
        Ok(report)
    }

    /// Naming the revision in force succeeds, so that a confirmation whose answer was lost can be repeated.
    fn nothing_to_confirm(&self, wanted: Option<RevisionNo>, awaited: Option<RevisionNo>) -> Result<Report, Error> {
        let revisions = &self.engine.revisions;
        if let (Some(wanted), Some(awaited)) = (wanted, awaited) {
            return Err(Error::Refused(format!("revision {awaited} awaits confirmation, and not revision {wanted}")));
        }
        let revision = match wanted {
            Some(number) => revisions.get(number)?,
            None => revisions.list(None, 1)?.pop(),
        };
        let in_force = revisions.head()?.revision;
        let standing = match revision {
            None => String::new(),
            Some(revision) if Some(revision.number) == in_force && wanted.is_some() => {
                let has_failed = revision.state == RevisionState::Failed;
                let outcome = if has_failed { Outcome::Failed } else { Outcome::Applied };
                let reason = revision.reason.filter(|_| has_failed);
                return Ok(Report { reason, ..engine::empty_report(revision.number, outcome) });
            }
            Some(revision) => {
                let how = match (revision.state, revision.reason) {
                    _ if Some(revision.number) == in_force => "is in force".to_owned(),
                    _ if Some(revision.number) == self.engine.board()?.applying => {
                        "was interrupted, and the agent undoes it when it starts".to_owned()
                    }
                    (RevisionState::RolledBack, Some(reason)) => format!("was rolled back: {reason}"),
                    (RevisionState::Failed, Some(reason)) => format!("failed: {reason}"),
                    _ => "is not in force".to_owned(),
                };
                format!("; revision {} {how}", revision.number)
            }
        };
        Err(Error::Refused(format!("no revision awaits confirmation{standing}")))
    }
}
