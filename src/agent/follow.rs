//! Following the site: what the agent takes by itself, and what it leaves for an operator, saying why.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::load::{facts_hold, refused};
use super::requests::{BY_HAND, some_of};
use super::{Error, Node};
use crate::engine::{self, Candidate, Interrupted, Offer, PassOptions, back_off};
use crate::model::{Event, Facts, Outcome, Subject, Topic, What};
use crate::source::fleet::{self, Gate};
use crate::source::{GitSource, Location, Stamps, Unsigned};
use crate::watch::Watcher;

/// A site in a directory is taken only if it is still the same this long after it was read.
const SECOND_READ: Duration = Duration::from_millis(100);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(15 * 60);

#[derive(Default)]
pub struct Following {
    site: Option<Location>,
    /// `run --replace` lets the first revision that it takes drop anything.
    replace: bool,
    stamps: Option<Stamps>,
    /// The commit or the stamps have been dealt with, for as long as these facts hold.
    settled: Option<(Option<String>, Facts)>,
    /// A commit that waits at a gate, so that it is not loaded again at every poll.
    waiting: Option<Candidate>,
    failures: u32,
}

impl Following {
    pub fn new(site: Option<&str>, replace: bool) -> Self {
        Self { site: site.map(Location::parse), replace, ..Self::default() }
    }

    pub fn turn_to(&mut self, site: &str) {
        let stamps = self.stamps.take().filter(|_| self.site == Some(Location::parse(site)));
        *self = Self { stamps, ..Self::new(Some(site), false) };
    }

    pub fn is_remote(&self) -> bool {
        matches!(self.site, Some(Location::Git(_)))
    }

    fn is_settled(&self, commit: Option<&String>) -> bool {
        self.settled.as_ref().is_some_and(|(settled, facts)| settled.as_ref() == commit && facts_hold(facts))
    }
}

/// When to look at the source again.
enum Next {
    /// This state of the site is dealt with.
    Settled,
    /// At the next poll, or after this long if that is sooner.
    Again(Option<Duration>),
    BackOff,
}

impl Node {
    /// Looks at the source once, and gives the time until the next look.
    pub(super) fn follow(&self, lane: &mut Following, watcher: &Watcher, poll: Duration) -> Result<Duration> {
        let next = match lane.site.clone() {
            None => Next::Settled,
            Some(Location::Local(path)) => self.follow_local(lane, &path, watcher)?,
            Some(Location::Git(location)) => match self.git_source(&location, &self.config.state_dir.join("git")) {
                Ok(source) => self.follow_git(lane, &source)?,
                Err(error) => self.not_loaded(error, None)?,
            },
        };
        lane.failures = if matches!(next, Next::BackOff) { lane.failures + 1 } else { 0 };
        let wait = match next {
            Next::Settled | Next::Again(None) => poll,
            Next::Again(Some(wait)) => return Ok(wait.min(poll)),
            Next::BackOff => back_off(lane.failures, poll.saturating_mul(8).min(LONGEST_BACK_OFF)),
        };
        // A fleet that was switched on together does not stay in step.
        Ok(wait.min(Duration::from_secs(u32::MAX.into())).mul_f64(0.9 + fastrand::f64() / 5.0))
    }

    fn follow_local(&self, lane: &mut Following, path: &Path, watcher: &Watcher) -> Result<Next> {
        if lane.is_settled(None) && lane.stamps.as_ref().is_some_and(Stamps::hold) {
            return Ok(Next::Settled);
        }
        let (loaded, stamps) = self.load_local(path, lane.stamps.take());
        let subjects = stamps.as_ref().map_or_else(|| vec![Subject::path(path)], Stamps::subjects);
        watcher.add(&subjects);
        let wanted: HashSet<Subject> = subjects.into_iter().chain(self.own_files()).collect();
        watcher.retain(&|subject| wanted.contains(subject));
        (lane.stamps, lane.settled) = (stamps, None);

        let in_force = self.engine.revisions.in_force()?.map(|revision| revision.digest);
        let is_new = loaded.as_ref().ok().map(|candidate| candidate.graph.digest) != in_force;
        anyhow::ensure!(self.engine.cancel.sleep(if is_new { SECOND_READ } else { Duration::ZERO }), Interrupted);
        if lane.stamps.as_ref().is_some_and(|stamps| !stamps.hold()) {
            return Ok(Next::Again(Some(SECOND_READ)));
        }
        let facts = loaded.as_ref().map(|candidate| candidate.inputs.facts.clone()).ok();
        let next = match loaded {
            Ok(candidate) => self.consider(lane, candidate, None)?,
            Err(error) => self.not_loaded(error, None)?,
        };
        lane.settled = facts.filter(|_| matches!(next, Next::Settled)).map(|facts| (None, facts));
        Ok(next)
    }

    fn follow_git(&self, lane: &mut Following, source: &GitSource) -> Result<Next> {
        let fetched = match source.fetch(&self.engine.cancel) {
            Ok(fetched) => fetched,
            Err(error) => {
                let unsigned = error.downcast_ref::<Unsigned>().map(|unsigned| unsigned.commit.clone());
                lane.settled.take_if(|_| unsigned.is_some());
                return self.not_loaded(if unsigned.is_some() { refused(error) } else { error.into() }, unsigned);
            }
        };
        self.engine.status.amend(|board| board.last_fetch = Some(Timestamp::now()));
        self.engine.status.clear(Topic::Fetch);
        let commit = Some(fetched.commit.clone());
        if lane.is_settled(commit.as_ref()) {
            return Ok(Next::Settled);
        }
        let waiting = lane.waiting.take().filter(|it| it.commit == commit && facts_hold(&it.inputs.facts));
        let loaded = waiting.map_or_else(|| self.load_fetched(source, fetched), Ok);
        let facts = loaded.as_ref().map(|candidate| candidate.inputs.facts.clone()).ok();
        let next = match loaded {
            Ok(candidate) => self.consider(lane, candidate, Some(source))?,
            Err(error) => self.not_loaded(error, commit.clone())?,
        };
        lane.settled = facts.filter(|_| matches!(next, Next::Settled)).map(|facts| (commit, facts));
        Ok(next)
    }

    /// Reports a site that could not be fetched, or is refused. The stored revision stays in force.
    fn not_loaded(&self, error: Error, commit: Option<String>) -> Result<Next> {
        anyhow::ensure!(!self.engine.cancel.is_cancelled(), Interrupted);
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
        self.engine.status.clear(Topic::Holding);
        engine::offer(&self.engine, commit.map(|commit| Offer::Refused { commit, reason: reason.clone() }));
        if self.engine.status.notice(
            Topic::Site,
            reason.clone(),
            Some("mend the site; the stored revision stays in force".into()),
        ) {
            let (headline, revision) =
                (reason.lines().next().unwrap_or_default(), self.engine.revisions.head()?.revision);
            self.engine.recorder.event(|_| {
                Ok(Event { detail: Some(reason.clone()), ..Event::new(What::Refused, revision, headline) })
            })?;
        }
        Ok(Next::Settled)
    }

    fn consider(&self, lane: &mut Following, candidate: Candidate, git: Option<&GitSource>) -> Result<Next> {
        let (head, commit) = (self.engine.revisions.head()?, candidate.commit.clone());
        if let Some(objection) = self.objection(&candidate)?.filter(|_| !lane.replace) {
            return self.not_loaded(Error::Refused(objection), commit);
        }
        self.engine.status.clear(Topic::Site);
        self.engine.status.clear(Topic::Fetch);
        if let Some(rejected) = head.rejected.filter(|rejected| rejected.digest == candidate.graph.digest) {
            self.engine.status.clear(Topic::Holding);
            engine::offer(
                &self.engine,
                commit.map(|commit| match rejected.reason {
                    Some(reason) => Offer::Refused { commit, reason },
                    None => Offer::Held { commit, reason: BY_HAND.to_owned() },
                }),
            );
            return Ok(Next::Settled);
        }
        if let Some((reason, remedy, next)) = self.hold(lane, &candidate, git)? {
            self.engine.status.notice(Topic::Holding, reason.clone(), remedy);
            engine::offer(&self.engine, commit.map(|commit| Offer::Held { commit, reason }));
            lane.waiting = Some(candidate).filter(|_| git.is_some());
            return Ok(next);
        }
        self.engine.status.clear(Topic::Holding);
        if engine::refresh(&self.engine, &candidate)? {
            engine::offer(&self.engine, None);
            lane.replace = false;
            return Ok(Next::Settled);
        }
        self.warnings(&candidate).iter().for_each(|warning| tracing::warn!("{warning}"));
        let report = engine::apply(&self.engine, &candidate, &PassOptions::default())?;
        engine::offer(&self.engine, None);
        lane.replace = false;
        let head = self.engine.revisions.head()?;
        let concluded =
            head.revision == Some(report.revision) || head.rejected.is_some_and(|it| it.revision == report.revision);
        Ok(if concluded || report.outcome != Outcome::Failed { Next::Settled } else { Next::BackOff })
    }

    /// Why a valid site is not taken now, what to do about it, and when to ask again.
    fn hold(
        &self,
        lane: &Following,
        candidate: &Candidate,
        git: Option<&GitSource>,
    ) -> Result<Option<(String, Option<String>, Next)>> {
        let in_force = self.engine.revisions.in_force()?;
        let apply = || {
            Some(format!(
                "if that is meant, run `holdfast apply {}`",
                shlex::try_quote(&candidate.site).unwrap_or_default()
            ))
        };
        let is_new = in_force.as_ref().is_none_or(|revision| revision.digest != candidate.graph.digest);
        if let Some(end) = engine::paused_for(&self.engine, candidate)? {
            let next = Next::Again(Some(end.saturating_duration_since(Instant::now())));
            return Ok(Some((
                "the site has changed, and what it changes is paused".into(),
                Some("holdfast resume".into()),
                next,
            )));
        }
        let (Some(source), Some(commit)) = (git, &candidate.commit) else {
            let dropped =
                if is_new && !lane.replace { engine::would_drop(&self.engine, &candidate.graph)? } else { Vec::new() };
            let reason = format!("the site would drop {}, so it waits for an explicit apply", some_of(&dropped));
            return Ok((!dropped.is_empty()).then(|| (reason, apply(), Next::Settled)));
        };
        let current = in_force.and_then(|revision| revision.commit);
        if current.as_ref() == Some(commit) {
            return Ok(None);
        }
        if let Some(current) =
            current.filter(|current| self.config.allowed_signers.is_some() && !source.descends(commit, current))
        {
            let reason = format!(
                "commit {commit:.12} does not descend from {current:.12}, which is in force, so it waits for an explicit apply"
            );
            return Ok(Some((reason, apply(), Next::Settled)));
        }
        let Some(rollout) = &candidate.graph.settings.rollout else { return Ok(None) };
        let (engine, reports) = (&self.engine, self.config.push.clone().unwrap_or_else(|| source.location().url()));
        Ok(match fleet::gate(source, &reports, &engine.store, &engine.node, commit, rollout, &engine.cancel) {
            Ok(Gate::Go) => None,
            Ok(Gate::Hold { reason, recheck_in }) => Some((reason, None, Next::Again(recheck_in))),
            Err(error) => Some((format!("the earlier waves' reports cannot be read: {error:#}"), None, Next::BackOff)),
        })
    }

    pub(super) fn clear_site_notices(&self) {
        for topic in [Topic::Site, Topic::Fetch, Topic::Holding] {
            self.engine.status.clear(topic);
        }
        engine::offer(&self.engine, None);
    }
}
