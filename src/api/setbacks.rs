//! What the stored revisions say of the node: which are not in force, why not, and where a rollback would go.

use anyhow::Result;

use super::headline::Past;
use super::{Access, Api, Cause, Situation, Status};
use crate::agent::WITHDRAWN;
use crate::engine::Rejected;
use crate::model::{Notice, Revision, RevisionNo, RevisionState, SENT, Topic, shell_word};

impl Api {
    pub(super) fn past(&self, status: &Status, access: Access) -> Result<Past> {
        let newest = self.newest_failure(status)?;
        let failed = newest.as_ref().and_then(|cause| cause.revision);
        let mut setbacks = Vec::from_iter(newest);
        if let Some(rejected) = self.agent.rejected()? {
            setbacks.extend(
                self.not_taken_again(rejected, status)?
                    .into_iter()
                    .filter(|it| it.revision != failed || failed.is_none()),
            );
        }
        for cause in &mut setbacks {
            cause.message = access.reason(Some(&cause.message)).unwrap_or_default();
        }
        let in_force = status.revision.map(|number| self.agent.revision(number)).transpose()?.flatten();
        let is_unconfirmed = status.unconfirmed().is_some();
        let way_back = |from| if is_unconfirmed { Ok(Some(from)) } else { self.agent.way_back(from) };
        Ok(Past {
            setbacks,
            was_kept: in_force.is_some_and(|revision| revision.state == RevisionState::Failed),
            way_back: status.revision.map_or(Ok(None), way_back)?,
        })
    }

    /// The newest send, from whichever site it came, if it failed and its revision is not in force.
    fn newest_failure(&self, status: &Status) -> Result<Option<Cause>> {
        let delivery = &status.delivery;
        let sent = delivery.revision.filter(|sent| delivery.state == "failed" && Some(*sent) != status.revision);
        let Some(revision) = sent.map(|sent| self.agent.revision(sent)).transpose()?.flatten() else { return Ok(None) };
        let number = revision.number;
        let (situation, label, what) = match revision.state {
            RevisionState::RolledBack => (Situation::RolledBack, "rolled back", "was rolled back"),
            RevisionState::Failed => (Situation::RevisionFailed, "failed", "failed, and is not in force"),
            RevisionState::Applying | RevisionState::Applied => return Ok(None),
        };
        let site = (!self.has_site_changed_since(&revision, status)?).then_some(&*revision.site);
        let reason = revision.reason.as_deref().unwrap_or_default();
        if reason == WITHDRAWN {
            return Ok(Some(Cause { since: delivery.at, ..withdrawn(number, site) }));
        }
        // A site's revision gets the next number, so only a rollback by hand sends an earlier one.
        let (message, advice) = if Some(number) < status.revision {
            (format!("the rollback to revision {number} failed: {reason}"), None)
        } else {
            (format!("revision {number} {what}: {reason}"), site.map(mend_or_retry))
        };
        Ok(Some(Cause { revision: Some(number), since: delivery.at, advice, ..Cause::new(situation, label, message) }))
    }

    /// Why the agent leaves its site alone: an operator rolled back, or the site's revision failed, or both.
    fn not_taken_again(&self, rejected: Rejected, status: &Status) -> Result<Vec<Cause>> {
        let number = rejected.revision;
        let stored = self.agent.revision(number)?;
        let has_changed = stored.as_ref().map_or(Ok(false), |stored| self.has_site_changed_since(stored, status))?;
        let site = (!has_changed).then(|| stored.as_ref().map_or("SITE", |revision| &revision.site));
        let was_by_hand = rejected.left_by_hand.is_some() || rejected.reason.is_none();
        // Earlier versions forgot the reason at a rollback by hand, and did not note which revision it left.
        let undone = stored.as_ref().filter(|revision| revision.state == RevisionState::RolledBack);
        let failure = rejected.reason.or_else(|| undone?.reason.clone());
        let left = rejected.left_by_hand.or(failure.is_none().then_some(number));
        let by_hand = was_by_hand.then(|| Cause {
            revision: left,
            since: status.delivery.sent.filter(|_| status.delivery.revision == status.revision),
            advice: site.filter(|_| failure.is_none()).map(take_again),
            ..Cause::new(
                Situation::RolledBackByHand,
                "rolled back",
                rolled_back_by_hand(left, site.map(|_| number), status),
            )
        });
        let failed = failure.zip(site).map(|(reason, site)| match &*reason {
            WITHDRAWN => withdrawn(number, Some(site)),
            _ => Cause {
                revision: Some(number),
                advice: Some(mend_or_retry(site)),
                ..Cause::new(Situation::Rejected, "rolled back", format!("revision {number} failed earlier: {reason}"))
            },
        });
        Ok(by_hand.into_iter().chain(failed).collect())
    }

    /// Whether the site that a rejected revision came from is known to declare something else by now.
    fn has_site_changed_since(&self, rejected: &Revision, status: &Status) -> Result<bool> {
        // The agent neither holds nor refuses a site that is still the rejected revision. It only leaves it alone.
        let is_turned_down = status.notices.iter().any(|notice| matches!(notice.topic, Topic::Site | Topic::Holding));
        let is_successor = |newest: &Revision| {
            newest.number > rejected.number
                && newest.site == rejected.site
                && matches!(newest.state, RevisionState::Applying | RevisionState::Failed)
        };
        Ok((is_turned_down && status.follows.as_ref() == Some(&rejected.site))
            || self.agent.revisions(None, 1)?.first().is_some_and(is_successor))
    }
}

fn mend_or_retry(site: &str) -> String {
    match site {
        SENT => "mend the site, and send it again".to_owned(),
        _ => format!("mend the site, or try again with `holdfast apply {}`", shell_word(site)),
    }
}

fn take_again(site: &str) -> String {
    match site {
        SENT => "to take it again, send it again".to_owned(),
        _ => format!("to take it again, run `holdfast apply {}`", shell_word(site)),
    }
}

/// It is recorded as a failure, but an operator chose it. `site` is where it can still be had.
fn withdrawn(number: RevisionNo, site: Option<&str>) -> Cause {
    let message = format!("revision {number} was rolled back by hand before it was confirmed");
    let cause = Cause::new(Situation::RolledBackByHand, "rolled back", message);
    Cause { revision: Some(number), advice: site.map(take_again), ..cause }
}

/// `rejected` is the revision that the site held, unless the site has changed since.
fn rolled_back_by_hand(left: Option<RevisionNo>, rejected: Option<RevisionNo>, status: &Status) -> String {
    let what = match left {
        Some(left) if Some(left) == rejected => {
            return format!("revision {left} was rolled back by hand, and is not taken again until the site changes");
        }
        Some(left) if Some(left) > status.revision => format!("revision {left} was rolled back by hand"),
        _ => "the revision in force was put back by hand".to_owned(),
    };
    let Some(rejected) = rejected else { return what };
    format!("{what}, and revision {rejected} is not taken again until the site changes")
}

/// A setback as one of the status's `notices`, which scripts read.
pub(super) fn notice(setback: &Cause, status: &Status) -> Notice {
    Notice {
        topic: if setback.situation == Situation::RevisionFailed { Topic::Failed } else { Topic::RolledBack },
        job: None,
        message: setback.message.clone(),
        remedy: setback.advice.clone(),
        since: setback.since.or(status.delivery.sent).unwrap_or_default(),
    }
}
