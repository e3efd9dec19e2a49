//! A rollback by hand: where it goes, what it would change, and carrying it out.

use std::time::Duration;

use super::admission::BY_HAND;
use super::load::refused;
use super::node::{Following, Node};
use super::requests::NOTHING_STORED;
use super::types::{Error, OnProgress, Request};
use crate::engine::{self, Candidate, Offer};
use crate::model::{Event, Report, Revision, RevisionNo, WaitCause, What};
use crate::store::history;

const EVENTS_SEARCHED: usize = 10_000;
/// While a revision awaits confirmation, the node loop is busy only when that wait is ending.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const BUSY: &str = "the revision that awaited confirmation is being committed or rolled back; try again";

/// A rollback that nothing stands in the way of.
struct Rollback {
    left: Revision,
    to: Candidate,
    warnings: Vec<String>,
}

impl Node {
    pub(super) fn plan_rollback(&self, to: Option<RevisionNo>, progress: OnProgress) -> Result<Report, Error> {
        if self.engine.board()?.waits.iter().any(|wait| wait.cause == WaitCause::Confirmation) {
            let in_force = self.engine.revisions.head()?.revision;
            let following = self.following.try_lock_for(LONGEST_WAIT).ok_or_else(|| Error::Refused(BUSY.to_owned()))?;
            if let Some(plan) = following.plan_withdrawal(self.unless_in_force(to)?, in_force)? {
                return Ok(plan);
            }
        }
        let Rollback { to, warnings, .. } = self.rollback_to(to)?;
        let mut report = engine::plan(&self.engine, &to, &with_diffs().options(progress))?;
        // A drop may have brought back an original that was kept sealed, and the plan would show it as what goes.
        for line in report.resources.iter_mut().filter(|line| line.diff.is_some()) {
            let last = self.engine.store.read(|view| history::page(view, Some(&line.id), None, 1))?.pop();
            if last.is_some_and(|event| event.sensitive || event.after.is_some_and(|content| content.sealed)) {
                line.diff = Some("content: (sensitive)\n".to_owned());
            }
        }
        report.warnings.extend(engine::shortage(&self.engine, &to)?);
        report.warnings.extend(warnings);
        Ok(report)
    }

    pub(super) fn roll_back(
        &self,
        following: &mut Following,
        to: Option<RevisionNo>,
        progress: OnProgress,
    ) -> Result<Report, Error> {
        if let Some(report) = following.withdraw(self.unless_in_force(to)?)? {
            return Ok(report);
        }
        engine::recover(&self.engine)?;
        let Rollback { left, to, warnings } = self.rollback_to(to)?;
        let mut report = self.take(following, &to, &with_diffs().options(progress), None)?;
        report.warnings.extend(warnings);
        let is_left = self.engine.revisions.head()?.rejected.is_some_and(|rejected| rejected.revision == left.number);
        if let Some(commit) = left.commit.filter(|_| is_left) {
            engine::offer(&self.engine, Some(Offer::Held { commit, reason: BY_HAND.to_owned(), opens: None }));
        }
        Ok(report)
    }

    /// Taking back a revision that awaits confirmation returns to the one in force, which may be named, or 0 for none.
    fn unless_in_force(&self, to: Option<RevisionNo>) -> Result<Option<RevisionNo>, Error> {
        let in_force = self.engine.revisions.head()?.revision.unwrap_or(RevisionNo(0));
        Ok(to.filter(|to| *to != in_force))
    }

    fn rollback_to(&self, to: Option<RevisionNo>) -> Result<Rollback, Error> {
        let revisions = &self.engine.revisions;
        let left = revisions.in_force()?.ok_or_else(|| Error::Refused(NOTHING_STORED.to_owned()))?;
        let from = left.number;
        let no_way_back = || {
            Error::Refused(format!(
                "there is no earlier revision to return to: none before {from} was applied and is kept"
            ))
        };
        let number = to.or(revisions.way_back(from)?).ok_or_else(no_way_back)?;
        if number == from {
            return Err(Error::Refused(format!("revision {number} is in force already")));
        }
        let to = Candidate { by_hand: true, ..revisions.load(number, None).map_err(refused)? };
        // No source asks for a rollback again once the pause is over, so it cannot wait as a new revision does.
        if engine::paused_for(&self.engine, &to)?.is_some() {
            return Err(Error::Refused(format!(
                "what a rollback to revision {number} changes is paused, so it is not made, now or later; \
                 end the pause with `holdfast resume`, then roll back"
            )));
        }
        Ok(Rollback { left, to, warnings: self.removals_since(number)? })
    }

    /// A rollback by hand drops what later revisions declared, and a drop brings back nothing that was to be absent.
    fn removals_since(&self, revision: RevisionNo) -> anyhow::Result<Vec<String>> {
        let events = self.engine.store.read(|view| history::page(view, None, None, EVENTS_SEARCHED))?;
        let later = events.into_iter().filter(|event| event.revision > Some(revision) && event.what == What::Changed);
        let removals = later.filter(|event| !event.removed.is_empty() || event.removes);
        let warning =
            |Event { id, seq, .. }| Some(format!("what {} removed may stay away; `holdfast show {seq}` has it", id?));
        Ok(removals.filter_map(warning).take(20).collect())
    }
}

fn with_diffs() -> Request {
    Request { diffs: true, ..Request::default() }
}
