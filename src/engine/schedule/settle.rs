//! What follows from a job: each resource's new state, its timer, and who must be looked at next.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::job::{Effect, Job, Lane, Origin, Outcome};
use super::pace::back_off;
use super::slot::{Activity, Failure, Wake};
use super::state::Schedule;
use crate::compile::Ix;
use crate::engine::loaded::Loaded;
use crate::engine::verdict::Verdict;
use crate::model::{LATENCY_BUCKETS, State, Subject, Trouble, What};

const LONGEST_QUICK_RETRY: Duration = Duration::from_secs(30);
const LONGEST_SLOW_RETRY: Duration = Duration::from_secs(300);

impl Schedule {
    /// Ends a job, and gives the resources that its outcomes woke.
    pub fn settle(&mut self, job: &Job, outcomes: &mut [Outcome], now: Instant) -> Vec<Ix> {
        self.jobs[job.lane as usize] -= 1;
        self.jobs_delaying_drain -= usize::from(job.delays_drain);
        let mut woken = Vec::new();
        for outcome in outcomes {
            self.release(&job.loaded, outcome, now);
            self.count(outcome, now);
            self.pass_on(&job.loaded, outcome, &mut woken);
            self.trials.settle(&job.loaded, outcome, &mut woken);
            self.conclude(job, outcome, now, &mut woken);
        }
        woken.retain(|ix| self.slots[*ix].wake != Wake::Never);
        woken.iter().for_each(|ix| self.wake(*ix));
        woken
    }

    fn release(&mut self, loaded: &Loaded, outcome: &Outcome, now: Instant) {
        let ix = outcome.task.ix;
        for lock in &loaded.nodes[ix].locks {
            self.locks.remove(lock);
        }
        if outcome.task.is_suspect {
            self.is_suspect_running = false;
            if outcome.verdict == Verdict::Converged && outcome.value.fell_back().is_none() {
                self.suspects.remove(loaded.nodes[ix].id.as_str());
            }
        }
        for sender in loaded.nodes[ix].after.iter().filter(|_| outcome.task.owed.is_some()) {
            self.note_running_receivers(loaded, *sender, now);
        }
        self.set_activity(ix, if self.slots[ix].activity.is_stale() { Activity::Stale } else { Activity::Idle });
        if outcome.rendered.is_some() {
            self.slots[ix].lane = self.lane_for(loaded, ix, outcome.rendered.as_ref());
        }
        let slot = &mut self.slots[ix];
        slot.owed.take_if(|token| outcome.verdict == Verdict::Converged && Some(*token) == outcome.task.owed);
        let Some(reads) = &outcome.reads else { return };
        for subject in std::mem::replace(&mut slot.reads, reads.iter().cloned().collect()) {
            if !reads.contains(&subject)
                && let Some(readers) = self.readers.get_mut(&subject)
                && readers.remove(&ix)
                && readers.is_empty()
            {
                self.readers.remove(&subject);
            }
        }
    }

    fn count(&mut self, outcome: &Outcome, now: Instant) {
        let counters = &mut self.counters;
        counters.cache_hits += u64::from(outcome.effect == Effect::Cached);
        counters.observations += u64::from(outcome.effect.observed());
        counters.renders += outcome.renders;
        counters.failures += u64::from(outcome.verdict.failure().is_some());
        match outcome.effect {
            Effect::Landed(What::Repaired) => counters.repairs += 1,
            Effect::Landed(_) => counters.changes += 1,
            _ => {}
        }
        if let Some(noticed) = outcome.task.noticed.filter(|_| outcome.is_repaired()) {
            let seconds = now.duration_since(noticed).as_secs_f64();
            counters.repair_latency[LATENCY_BUCKETS.partition_point(|bound| *bound < seconds)] += 1;
            counters.repair_seconds += seconds;
        }
    }

    /// A change notifies its receivers and wakes its readers.
    fn pass_on(&mut self, loaded: &Loaded, outcome: &Outcome, woken: &mut Vec<Ix>) {
        if outcome.effect.landed().is_none() {
            return;
        }
        let node = &loaded.nodes[outcome.task.ix];
        let first = woken.len();
        for receiver in &node.notifies {
            self.slots[*receiver].owed = Some(outcome.token);
            woken.push(*receiver);
        }
        if !self.readers.is_empty() {
            for subject in node.watches.iter().chain([&Subject::Output(node.id.clone())]) {
                woken.extend(self.readers.get(subject).into_iter().flatten());
            }
        }
        for ix in &woken[first..] {
            self.slots[*ix].depth = self.slots[*ix].depth.max(outcome.task.depth + 1);
        }
    }

    /// Sets the resource's state, and wakes the dependents that its old state held up.
    fn conclude(&mut self, job: &Job, outcome: &mut Outcome, now: Instant, woken: &mut Vec<Ix>) {
        let (ix, loaded) = (outcome.task.ix, &job.loaded);
        self.note_running_receivers(loaded, ix, now);
        let rest = self.count_round(outcome, now);
        let is_raced = outcome.verdict == Verdict::Raced;
        let slot = &mut self.slots[ix];
        let races = &mut slot.races[job.origin as usize];
        // A pass tries until the object is right or has failed. Repairs leave a contested one to its timer.
        if is_raced && (job.origin == Origin::Pass || rest.is_none()) {
            *races = races.saturating_add(1);
            slot.noticed = outcome.task.noticed;
            return woken.push(ix);
        }
        *races = 0;
        if is_raced {
            outcome.verdict = Verdict::Converged;
        }
        let is_contested = self.set_next_look(loaded, outcome, rest, now);
        if let Some(pace) = self.slots[ix].pace.as_mut().filter(|_| is_raced) {
            pace.unrecovered = outcome.task.failing.take();
        }
        let (trouble, failure) = match (&outcome.verdict, outcome.value.fell_back()) {
            (Verdict::Converged, Some(reason)) => (Some(Trouble::new(State::Failed, reason)), Failure::FellBack),
            (Verdict::Converged, None) if is_contested => {
                let reason = "something else keeps changing it, so repairs back off";
                (Some(Trouble::new(State::Contested, reason)), Failure::Ordinary)
            }
            (verdict @ Verdict::Unrecorded(_), _) => (verdict.trouble(), Failure::Unrecorded),
            (verdict, _) => (verdict.trouble(), Failure::Ordinary),
        };
        let since = |state| self.states.last_trouble(ix).filter(|last| last.state == state).map(|last| last.since);
        let trouble =
            trouble.map(|it| Box::new(Trouble { since: since(it.state).unwrap_or_else(Timestamp::now), ..it }));
        if trouble.as_deref() != self.states.trouble(ix) || failure != self.slots[ix].failure {
            // A dependent that is running may have been handed the old state as its verdict.
            let is_held_up =
                |ix: &Ix| self.is_running(*ix) || matches!(self.states.of(*ix), State::Waiting | State::Skipped);
            woken.extend(loaded.nodes[ix].before.iter().copied().filter(is_held_up));
        }
        self.slots[ix].failure = failure;
        self.states.set(ix, trouble);
    }

    /// Counts a round of a fight: a repair, even one that was undone at once, or a race for what is contested already.
    /// For a contested resource, gives the time to leave it alone for.
    fn count_round(&mut self, outcome: &Outcome, now: Instant) -> Option<Duration> {
        let pace = &mut self.slots[outcome.task.ix].pace;
        let is_contested = pace.as_ref().is_some_and(|pace| pace.is_contested());
        let counts = outcome.is_repaired() || (outcome.verdict == Verdict::Raced && is_contested);
        counts.then(|| pace.get_or_insert_default().repaired(outcome.fold, now))?
    }

    /// Sets the resource's timer, and tells whether it is contested.
    fn set_next_look(&mut self, loaded: &Loaded, outcome: &Outcome, rest: Option<Duration>, now: Instant) -> bool {
        let ix = outcome.task.ix;
        let slot = &mut self.slots[ix];
        let spec = outcome.rendered.as_ref().map(|rendered| rendered.resource.opaque());
        let poll = spec.and_then(|spec| loaded.nodes[ix].kind.poll(spec)).and_then(|every| now.checked_add(every));
        let mut contest = None;
        let wake = if slot.wake == Wake::Never {
            Wake::Never
        } else if self.trials.awaits_retry(ix) {
            Wake::OnEventsOrAt(now + Duration::from_millis(fastrand::u64(1_000..5_000)))
        } else if outcome.verdict.failure().is_some() || matches!(outcome.verdict, Verdict::Unreachable(_)) {
            let longest = if slot.lane == Lane::Quick { LONGEST_QUICK_RETRY } else { LONGEST_SLOW_RETRY };
            let retry = now + back_off(slot.pace.get_or_insert_default().failed(), longest);
            let due = poll.map_or(retry, |poll| poll.min(retry));
            // An attempt that failed may itself cause events, which must not start the next one.
            if outcome.effect.attempted() { Wake::OnlyAt(due) } else { Wake::OnEventsOrAt(due) }
        } else {
            if let Some(pace) = &mut slot.pace {
                pace.succeeded();
                contest = match rest {
                    Some(rest) => Some(Wake::OnlyAt(now + rest)),
                    None => pace.found_in_order(now).map(Wake::OnEventsOrAt),
                };
            }
            contest.or(poll.map(Wake::OnEventsOrAt)).unwrap_or_default()
        };
        // Events that came during the job are covered by the timer, unless they brought something new to do.
        let has_news = slot.owed != outcome.task.owed || self.trials.is_check_due(ix) || outcome.task.in_transaction;
        if matches!(wake, Wake::OnlyAt(_)) && !has_news && (contest.is_some() || slot.reads.is_empty()) {
            self.set_activity(ix, Activity::Idle);
        }
        self.set_wake(ix, wake);
        contest.is_some()
    }
}
