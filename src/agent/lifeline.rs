//! `lifeline`: a revision from a remote git source commits only when the node has reached that source again.
//!
//! If the source stays away after the rollback too, the revision may not have been the cause. It then gets one more
//! try when the source returns.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use humantime::format_duration;
use jiff::Timestamp;

use super::admission::Next;
use super::node::{Following, Node};
use crate::engine::{self, Candidate, Follow, Interrupted, OutageRetry, Uncommitted, Waiting};
use crate::model::{Cancel, Topic, WaitCause, time_with_zone};
use crate::source::{GitLocation, GitSource};

/// A network service may return from its restart before it has changed the link, so a try at once would prove nothing.
const SETTLE: Duration = Duration::from_secs(3);
/// A source that answers this soon causes no wait that is stored or shown.
const FIRST_TRY: Duration = Duration::from_secs(3);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);
/// Between two looks at a source while its absence is being timed.
const BETWEEN_LOOKS: Duration = Duration::from_secs(5);
const CUT: &str = "the agent stopped, or the node rebooted, before it had reached its source again (`lifeline`)";
const SUGGESTION: &str = "set `lifeline: 2m` in the site, so that a commit that cuts this node off from its source is \
                          rolled back";

pub struct Lifeline {
    source: GitSource,
    limit: Duration,
}

impl Lifeline {
    /// Waits for the source, and gives the reason for a rollback if it does not answer in time.
    pub fn failure(&self, open: &mut Uncommitted, may_retry: bool, cancel: &Cancel) -> Result<Option<String>> {
        let deadline = Instant::now() + self.limit;
        let until = Timestamp::now().saturating_add(self.limit).unwrap_or(Timestamp::MAX);
        let left = || deadline.saturating_duration_since(Instant::now());
        if open.report().summary.changed > 0 {
            ensure!(cancel.sleep(SETTLE.min(self.limit / 10)), Interrupted);
        }
        let Err(mut error) = self.source.reach(cancel, FIRST_TRY.min(left())) else { return Ok(None) };
        ensure!(!cancel.is_cancelled(), Interrupted);
        let (revision, time) = (open.report().revision, time_with_zone(until));
        open.wait(Waiting {
            cause: WaitCause::Lifeline,
            until,
            message: format!("revision {revision} is rolled back at {time} unless the node reaches its source again"),
            remedy: None,
            fails_if_cut: CUT,
            retry_after_outage: may_retry.then_some(self.limit),
        });
        while cancel.sleep(BETWEEN_TRIES.min(self.limit / 10).min(left())) && !left().is_zero() {
            match self.source.reach(cancel, left()) {
                Ok(()) => return Ok(None),
                // The try that the deadline cuts short says less than the one before it.
                Err(_) if left().is_zero() => {}
                Err(newer) => error = newer,
            }
        }
        ensure!(!cancel.is_cancelled(), Interrupted);
        let limit = format_duration(self.limit);
        Ok(Some(format!("the node could not reach its source again within {limit} (`lifeline`): {error:#}")))
    }
}

/// What follows from a failed look at a source that went away with a revision and is not back after the rollback.
#[derive(Debug, PartialEq)]
enum Absence {
    LookAgainIn(Duration),
    /// The revision may be innocent.
    Long,
}

/// Only a look that began after the period has passed shows that the source stayed away for all of it.
fn absence(period: Duration, away_since: Instant, look_began: Instant, now: Instant) -> Absence {
    if look_began >= away_since + period {
        Absence::Long
    } else {
        Absence::LookAgainIn((away_since + period).saturating_duration_since(now).min(BETWEEN_LOOKS))
    }
}

fn remote(site: &str) -> Option<GitLocation> {
    GitLocation::parse(site).filter(GitLocation::is_remote)
}

impl Node {
    /// The lifeline of a new revision, if it has one and its source can be reached before it begins.
    pub(super) fn lifeline_of(&self, candidate: &Candidate) -> Option<Lifeline> {
        let limit = candidate.graph.settings.lifeline.filter(|limit| !limit.is_zero() && !candidate.by_hand)?;
        let source = self.git_source(&remote(&candidate.site)?, &self.git_cache()).ok()?;
        let was_just_fetched = candidate.stored.is_none() && candidate.follow != Follow::Unchanged;
        (was_just_fetched || source.reach(&self.engine.cancel, limit).is_ok()).then_some(Lifeline { source, limit })
    }

    /// The period for which the followed source's absence is being timed, if it is.
    fn timed_absence(&self) -> Result<Option<Duration>> {
        let revisions = &self.engine.revisions;
        let Some(rejected) = revisions.head()?.rejected else { return Ok(None) };
        let Some(OutageRetry::IfAwayFor(period)) = rejected.retry_after_outage else { return Ok(None) };
        let followed = self.site.lock().as_ref().map(ToString::to_string);
        Ok(revisions.get(rejected.revision)?.filter(|it| Some(&it.site) == followed.as_ref()).map(|_| period))
    }

    /// A source that is back soon after the rollback shows that the revision was the cause.
    pub(super) fn note_source_reached(&self, following: &mut Following) {
        following.away_since = None;
        let forget = |timed: Option<_>| timed.map_or(Ok(()), |_| engine::set_outage_retry(&self.engine, None));
        // A full disk must not keep the node from taking a fix.
        self.timed_absence().and_then(forget).unwrap_or_else(|error| self.engine.status.store_failed(&error));
    }

    /// Gives the time of the next look, if the source's absence is being timed.
    pub(super) fn note_source_away(&self, following: &mut Following, look_began: Instant) -> Result<Option<Next>> {
        let Some(period) = self.timed_absence()? else { return Ok(None) };
        let now = Instant::now();
        if let Absence::LookAgainIn(wait) = absence(period, *following.away_since.get_or_insert(now), look_began, now) {
            return Ok(Some(Next::Again(Some(wait))));
        }
        engine::set_outage_retry(&self.engine, Some(OutageRetry::Due))?;
        (following.away_since, following.settled) = (None, None);
        let message =
            "the source has stayed away since the rollback, so the revision is tried once more when it returns";
        self.engine.status.notice(Topic::Holding, message.to_owned(), None);
        Ok(None)
    }

    /// Advice for a node that follows a remote source with no word on `lifeline`.
    pub(super) fn lifeline_suggestion(&self) -> Result<Option<String>> {
        let in_force = self.engine.revisions.in_force()?;
        let lacks_one = in_force.is_some_and(|it| it.settings.lifeline.is_none() && remote(&it.site).is_some());
        Ok(lacks_one.then(|| SUGGESTION.to_owned()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_absence_is_long_only_when_a_look_that_began_after_the_period_fails() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let look = |began, ended| absence(seconds(60), start, start + seconds(began), start + seconds(ended));
        assert_eq!(look(0, 0), Absence::LookAgainIn(BETWEEN_LOOKS));
        assert_eq!(look(57, 58), Absence::LookAgainIn(seconds(2)));
        assert_eq!(look(50, 80), Absence::LookAgainIn(Duration::ZERO));
        assert_eq!(look(60, 60), Absence::Long);
    }
}
