//! Following the site: one look at the source, and what the agent does with what it finds.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::admission::{BY_HAND, Hold, Next};
use super::load::{Loader, facts_hold, refused};
use super::node::{Following, Node};
use super::types::Error;
use crate::engine::{self, Candidate, Interrupted, Offer, OutageRetry, PassOptions, back_off};
use crate::model::{Event, Outcome, Subject, Topic, Wait, WaitCause, What};
use crate::source::{GitSource, Location, NotStored, Stamps, Unsigned};
use crate::watch::Watcher;

/// A site in a directory is taken only if it is still the same this long after it was read.
const SECOND_READ: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15 * 60);
const MEND: &str = "mend the site; the stored revision stays in force";
const MAKE_ROOM: &str = "free some space, or make the site smaller; the agent goes on by itself";

impl Following {
    fn is_settled(&self, commit: Option<&String>) -> bool {
        self.settled.as_ref().is_some_and(|(settled, facts)| settled.as_ref() == commit && facts_hold(facts))
    }
}

impl Node {
    /// Looks at the source once, and gives the time until the next look.
    pub(super) fn follow(&self, following: &mut Following, watcher: &Watcher, poll: Duration) -> Result<Duration> {
        let site = self.site.lock().clone();
        let next = match site {
            None => Next::Settled,
            Some(Location::Local(path)) => self.follow_local(following, &path, watcher)?,
            Some(Location::Git(location)) => match self.git_source(&location, &self.git_cache()) {
                Ok(source) => self.follow_git(following, &source)?,
                Err(error) => self.not_loaded(error, None)?,
            },
        };
        following.failures = if matches!(next, Next::BackOff) { following.failures + 1 } else { 0 };
        let wait = match next {
            Next::Settled | Next::Again(None) => poll,
            Next::Again(Some(wait)) => return Ok(wait.min(poll)),
            Next::BackOff => back_off(following.failures, poll.saturating_mul(8).min(LONGEST_BACK_OFF)),
        };
        // The jitter keeps a fleet that was switched on together from staying in step.
        Ok(wait.min(Duration::from_secs(u32::MAX.into())).mul_f64(0.9 + fastrand::f64() / 5.0))
    }

    fn follow_local(&self, following: &mut Following, path: &Path, watcher: &Watcher) -> Result<Next> {
        if following.is_settled(None) && following.stamps.as_ref().is_some_and(Stamps::hold) {
            return Ok(Next::Settled);
        }
        let (loaded, stamps) = self.load_local(path, following.stamps.take(), Loader::Loop);
        let subjects = stamps.as_ref().map_or_else(|| vec![Subject::path(path)], Stamps::subjects);
        watcher.add(&subjects);
        let wanted: HashSet<Subject> = subjects.into_iter().chain(self.own_files()).collect();
        watcher.retain(&|subject| wanted.contains(subject));
        following.stamps = stamps;
        following.settled = None;

        let in_force = self.engine.revisions.in_force()?.map(|revision| revision.digest);
        let is_new = loaded.as_ref().ok().map(|candidate| candidate.graph.digest) != in_force;
        ensure!(self.engine.cancel.sleep(if is_new { SECOND_READ } else { Duration::ZERO }), Interrupted);
        if following.stamps.as_ref().is_some_and(|stamps| !stamps.hold()) {
            return Ok(Next::Again(Some(SECOND_READ)));
        }
        loaded.map_or_else(|error| self.not_loaded(error, None), |candidate| self.consider(following, candidate, None))
    }

    fn follow_git(&self, following: &mut Following, source: &GitSource) -> Result<Next> {
        let engine = &self.engine;
        let began = Instant::now();
        let mut fetched = source.fetch(&engine.cancel);
        let is_unstored = fetched.as_ref().is_err_and(|error| error.is::<NotStored>());
        if is_unstored && engine.store.is_nearly_full() && engine.store.release_reserve() {
            fetched = source.fetch(&engine.cancel);
        }
        let fetched = match fetched {
            Ok(fetched) => fetched,
            Err(error) => {
                let Some(unsigned) = error.downcast_ref::<Unsigned>().map(|unsigned| unsigned.commit.clone()) else {
                    let next = self.not_loaded(error.into(), None)?;
                    return Ok(self.note_source_away(following, began)?.unwrap_or(next));
                };
                following.settled = None;
                self.note_source_reached(following);
                return self.not_loaded(refused(error), Some(unsigned));
            }
        };
        self.note_source_reached(following);
        engine.status.amend(|board| board.last_fetch = Some(Timestamp::now()));
        engine.status.clear(Topic::Fetch);
        let commit = Some(fetched.commit.clone());
        if following.is_settled(commit.as_ref()) {
            return Ok(Next::Settled);
        }
        following.settled = None;
        let waiting = following.waiting.take().filter(|it| it.commit == commit && facts_hold(&it.inputs.facts));
        match waiting.map_or_else(|| self.load_fetched(source, fetched, Loader::Loop), Ok) {
            Ok(candidate) => self.consider(following, candidate, Some(source)),
            Err(error) => self.not_loaded(error, commit),
        }
    }

    /// Reports a site that could not be fetched, or is refused. The stored revision stays in force.
    fn not_loaded(&self, error: Error, commit: Option<String>) -> Result<Next> {
        ensure!(!self.engine.cancel.is_cancelled(), Interrupted);
        let reason = match error {
            Error::Failed(error) => {
                self.engine.status.notice(Topic::Fetch, format!("the site cannot be fetched: {error:#}"), None);
                return Ok(Next::BackOff);
            }
            Error::Invalid(errors) => {
                let first = errors.0.first().map(|first| format!(", the first at {}:{}", first.file, first.line));
                format!("the site has {} error(s){}\n{errors}", errors.0.len(), first.unwrap_or_default())
            }
            Error::Refused(reason) => reason,
        };
        self.refuse(reason, MEND, commit).map(|()| Next::Settled)
    }

    fn refuse(&self, reason: String, remedy: &str, commit: Option<String>) -> Result<()> {
        let engine = &self.engine;
        engine.status.clear(Topic::Holding);
        engine::offer(engine, commit.map(|commit| Offer::Refused { commit, reason: reason.clone() }));
        if !engine.status.notice(Topic::Site, reason.clone(), Some(remedy.into())) {
            return Ok(());
        }
        let event =
            Event::new(What::Refused, engine.revisions.head()?.revision, reason.lines().next().unwrap_or_default());
        engine.recorder.event(|_| Ok(Event { detail: Some(reason), ..event }))
    }

    fn consider(&self, following: &mut Following, candidate: Candidate, git: Option<&GitSource>) -> Result<Next> {
        let next = self.take_if_allowed(following, &candidate, git)?;
        match next {
            Next::Settled => following.settled = Some((candidate.commit.clone(), candidate.inputs.facts.clone())),
            _ => following.waiting = git.map(|_| candidate),
        }
        Ok(next)
    }

    fn take_if_allowed(
        &self,
        following: &mut Following,
        candidate: &Candidate,
        git: Option<&GitSource>,
    ) -> Result<Next> {
        let engine = &self.engine;
        let commit = candidate.commit.clone();
        engine.status.clear(Topic::Fetch);
        if let Some(objection) = self.objection(candidate)?.filter(|_| !following.replace) {
            return self.refuse(objection, MEND, commit).map(|()| Next::Settled);
        }
        let rejected = engine.revisions.head()?.rejected.filter(|rejected| rejected.digest == candidate.graph.digest);
        let rejected = rejected.filter(|rejected| rejected.retry_after_outage != Some(OutageRetry::Due));
        let has_room_now = |needed: u64| engine.store.free_space() >= needed;
        if let Some(rejected) = rejected.filter(|rejected| !rejected.retry_with_free_space.is_some_and(has_room_now)) {
            engine.status.clear(Topic::Site);
            engine.status.clear(Topic::Holding);
            let offer = |commit| match rejected.reason {
                Some(reason) => Offer::Refused { commit, reason },
                None => Offer::Held { commit, reason: BY_HAND.to_owned(), opens: None },
            };
            engine::offer(engine, commit.map(offer));
            return Ok(if rejected.retry_with_free_space.is_some() { Next::Again(None) } else { Next::Settled });
        }
        let hold = match self.hold(candidate, git, following.replace)? {
            None => self.held_after_stops(following, candidate)?,
            hold => hold,
        };
        if let Some(Hold { reason, remedy, next, opens }) = hold {
            engine.status.clear(Topic::Site);
            match opens.map(|until| Wait { cause: WaitCause::Window, revision: None, commit: commit.clone(), until }) {
                Some(wait) => engine.status.show_wait(wait, reason.clone(), remedy),
                None => _ = engine.status.notice(Topic::Holding, reason.clone(), remedy),
            }
            engine::offer(engine, commit.map(|commit| Offer::Held { commit, reason, opens }));
            return Ok(next);
        }
        if let Some(shortage) = engine::shortage(engine, candidate)? {
            return self.refuse(shortage, MAKE_ROOM, commit).map(|()| Next::BackOff);
        }
        engine.status.clear(Topic::Site);
        engine.status.clear(Topic::Holding);
        let mut next = Next::Settled;
        if !engine::refresh(engine, candidate)? {
            self.warnings(candidate).iter().for_each(|warning| tracing::warn!("{warning}"));
            // A first revision may take long, and a fleet waits only for the nodes that have a report.
            if self.config.push.is_some() && engine.revisions.head()?.revision.is_none() {
                engine::publish(engine);
            }
            let taken = self.take_revision(following, candidate, &PassOptions::default(), None);
            if taken.is_err() && engine.cancel.is_cancelled() {
                self.count_stop(candidate)?;
            }
            let report = taken?;
            let head = engine.revisions.head()?;
            next = match head.rejected.filter(|rejected| rejected.revision == report.revision) {
                Some(rejected) if rejected.retry_with_free_space.is_some() => Next::Again(None),
                // The one retry could not even begin, so it is still to come.
                Some(rejected) if rejected.retry_after_outage == Some(OutageRetry::Due) => Next::BackOff,
                // Whether the source is back after the rollback is to be seen at once.
                Some(rejected) if rejected.retry_after_outage.is_some() => Next::Again(Some(Duration::ZERO)),
                None if head.revision != Some(report.revision) && report.outcome == Outcome::Failed => Next::BackOff,
                _ => Next::Settled,
            };
        }
        self.forget_stops().unwrap_or_else(|error| engine.status.store_failed(&error));
        engine::offer(engine, None);
        following.replace = false;
        Ok(next)
    }
}
