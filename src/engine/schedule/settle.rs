//! What follows from a batch: each resource's new state, its timers, and who must be looked at next.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::pace::back_off;
use super::{Claim, Schedule};
use crate::compile::Ix;
use crate::engine::batch::{Verdict, Work};
use crate::engine::loaded::Loaded;
use crate::engine::records::Good;
use crate::model::{Digest, Id, LATENCY_BUCKETS, State, Subject, Trouble, What};
use crate::resource::Role;

const LONGEST_QUICK_RETRY: Duration = Duration::from_secs(30);
const LONGEST_SLOW_RETRY: Duration = Duration::from_secs(300);
/// Races in a row after which a resource has failed.
const MOST_RACES: u32 = 10;

impl Schedule {
    /// Ends a claim, and gives the resources that its results woke.
    pub fn settle(&mut self, claim: &Claim, works: &mut [Work], now: Instant) -> Vec<Ix> {
        self.jobs[claim.lane as usize] -= 1;
        self.elders -= usize::from(claim.elder);
        let mut woken = Vec::new();
        for work in works {
            self.release(&claim.loaded, work);
            self.count(work, now);
            self.pass_on(&claim.loaded, work, &mut woken);
            self.try_out(&claim.loaded, work, &mut woken);
            self.conclude(&claim.loaded, work, now, &mut woken);
        }
        woken.retain(|ix| !self.slots[*ix].looping);
        woken.iter().for_each(|ix| self.wake(*ix));
        woken
    }

    fn release(&mut self, loaded: &Loaded, work: &mut Work) {
        let ix = work.task.ix;
        for lock in &loaded.nodes[ix].locks {
            self.locks.remove(lock);
        }
        let slot = &mut self.slots[ix];
        (slot.busy, slot.unrecorded) = (false, work.unrecorded);
        if let Some(rendered) = &work.rendered {
            slot.slow = super::is_slow(&loaded.nodes[ix], rendered, self.shared_world);
        }
        if work.delivered() && slot.owed == work.task.owed {
            slot.owed = None;
        }
        if slot.stale && !slot.locked {
            self.dirty.insert(ix);
        }
        let Some(reads) = work.reads.take() else { return };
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

    fn count(&mut self, work: &Work, now: Instant) {
        let counters = &mut self.board.counters;
        counters.cache_hits += u64::from(work.cached);
        counters.observations += u64::from(work.observed);
        counters.renders += work.renders;
        counters.failures += u64::from(matches!(work.verdict, Some(Verdict::Failed(_))));
        match work.landed {
            Some(What::Repaired) => counters.repairs += 1,
            Some(_) => counters.changes += 1,
            None => {}
        }
        if let (Some(What::Repaired), Some(noticed)) = (work.landed, work.task.noticed) {
            let seconds = now.duration_since(noticed).as_secs_f64();
            counters.repair_latency[LATENCY_BUCKETS.partition_point(|bound| *bound < seconds)] += 1;
            counters.repair_seconds += seconds;
        }
    }

    /// A change notifies its receivers and wakes its readers.
    fn pass_on(&mut self, loaded: &Loaded, work: &Work, woken: &mut Vec<Ix>) {
        let (Some(_), node) = (work.landed, &loaded.nodes[work.task.ix]) else { return };
        let first = woken.len();
        for receiver in &node.notifies {
            self.slots[*receiver].owed = Some(work.token);
            woken.push(*receiver);
        }
        if !self.readers.is_empty() {
            for subject in node.watches.iter().chain([&Subject::Output(node.id.clone())]) {
                woken.extend(self.readers.get(subject).into_iter().flatten());
            }
        }
        for ix in &woken[first..] {
            self.slots[*ix].depth = self.slots[*ix].depth.max(work.task.depth + 1);
        }
    }

    /// Puts a new rendering on trial, and condemns those that this result speaks against.
    fn try_out(&mut self, loaded: &Loaded, work: &mut Work, woken: &mut Vec<Ix>) {
        let ix = work.task.ix;
        let accusing = std::mem::take(&mut self.slots[ix].accusing);
        if let Some(rendered) = work.rendered.as_ref().filter(|_| work.delivered())
            && self.trials.get(&ix).is_some_and(|trial| trial.rendered != rendered.digest)
        {
            // It was withdrawn before it was judged, and the next verdict says nothing about it.
            self.trials.remove(&ix);
        }
        if let Some(Verdict::Failed(reason)) = &work.verdict {
            if let Some(digest) = work.refuted {
                self.condemn(ix, digest, reason.clone(), woken);
            }
            let judge = loaded.nodes[ix].kind.role() == Role::Judge && (work.task.failing.is_none() || accusing);
            // A rendering landed while it ran, so it is to run again, and only that run is about all that are on trial.
            let overtaken = self.slots[ix].judging;
            self.slots[ix].accusing = judge && (overtaken || work.task.judging && accusing);
            let speaks_against = |trial: &Ix| (judge && !overtaken) || loaded.nodes[*trial].notifies.contains(&ix);
            let refuted: Vec<_> = self.trials.extract_if(.., |trial, _| speaks_against(trial)).collect();
            let doubtful = refuted.len() > 1;
            for (trial, good) in refuted {
                self.slots[trial].doubtful = doubtful;
                let reason = format!("{} failed with the new value: {reason}", loaded.nodes[ix].id);
                self.condemn(trial, good.rendered, reason, woken);
                (self.slots[ix].judging, self.slots[ix].accusing) = (judge, judge);
                woken.push(ix);
            }
        } else if let Some(good) = work.trial.take().filter(|good| self.trials.get(&ix) != Some(good)) {
            self.trials.insert(ix, good);
            for judge in &loaded.judges {
                self.slots[*judge].judging = true;
                woken.push(*judge);
            }
        }
    }

    fn condemn(&mut self, ix: Ix, digest: Digest, reason: String, woken: &mut Vec<Ix>) {
        self.slots[ix].bad = Some(Box::new((digest, reason)));
        woken.push(ix);
    }

    /// The renderings that every receiver has taken and every check has let pass.
    pub fn passed_trials(&mut self) -> Vec<(Id, Good)> {
        let Some(loaded) = &self.loaded else { return Vec::new() };
        if self.trials.is_empty()
            || loaded.judges.iter().any(|judge| self.slots[*judge].judging || self.slots[*judge].busy)
        {
            return Vec::new();
        }
        let delivered = |ix: &Ix| loaded.nodes[*ix].notifies.iter().all(|to| self.slots[*to].owed.is_none());
        let passed = self.trials.extract_if(.., |ix, _| delivered(ix));
        passed.map(|(ix, good)| (loaded.nodes[ix].id.clone(), good)).collect()
    }

    fn conclude(&mut self, loaded: &Loaded, work: &mut Work, now: Instant, woken: &mut Vec<Ix>) {
        let ix = work.task.ix;
        if work.verdict == Some(Verdict::Raced) {
            let pace = self.slots[ix].pace.get_or_insert_default();
            pace.races += 1;
            if pace.races < MOST_RACES {
                self.slots[ix].noticed = work.task.noticed;
                return woken.push(ix);
            }
            work.verdict =
                Some(Verdict::Failed("something else changes it whenever it is about to be replaced".into()));
        }
        let mut trouble = work.verdict.clone().and_then(Verdict::into_trouble);
        let contested = self.pace(loaded, work, now);
        let in_order = trouble.is_none();
        if in_order && contested {
            let reason = "something else keeps changing it, so repairs back off".to_owned();
            trouble = Some((State::Contested, Some(reason), Vec::new()));
        }
        if in_order && let Some(reason) = &work.fell_back {
            trouble = Some((State::Failed, Some(reason.clone()), Vec::new()));
        }

        let since = |state| self.last_trouble(ix).filter(|last| last.state == state).map(|last| last.since);
        let trouble = trouble.map(|(state, reason, waits_for)| {
            Box::new(Trouble { state, reason, waits_for, since: since(state).unwrap_or_else(Timestamp::now) })
        });
        let tolerated = in_order && work.fell_back.is_some();
        if trouble.as_deref() != self.trouble(ix) || tolerated != self.slots[ix].tolerated {
            let held_up = |after: &Ix| matches!(self.state(*after), State::Waiting | State::Skipped);
            woken.extend(loaded.nodes[ix].before.iter().copied().filter(held_up));
        }
        self.slots[ix].tolerated = tolerated;
        self.set_trouble(ix, trouble);
    }

    /// Sets the resource's timer, and tells whether it is contested.
    fn pace(&mut self, loaded: &Loaded, work: &Work, now: Instant) -> bool {
        let (ix, slot) = (work.task.ix, &mut self.slots[work.task.ix]);
        let spec = work.rendered.as_ref().map(|rendered| rendered.resource.opaque());
        let poll = spec.and_then(|spec| loaded.nodes[ix].kind.poll(spec)).and_then(|every| now.checked_add(every));
        let (mut due, mut resting, mut contested) = (poll, false, false);
        if slot.looping {
            due = None;
        } else if slot.doubtful {
            due = Some(now + Duration::from_millis(fastrand::u64(1_000..5_000)));
        } else if matches!(work.verdict, Some(Verdict::Failed(_))) || work.unreachable {
            let pace = slot.pace.get_or_insert_default();
            (pace.failures, pace.races) = (pace.failures + 1, 0);
            let retry = now + back_off(pace.failures, if slot.slow { LONGEST_SLOW_RETRY } else { LONGEST_QUICK_RETRY });
            // An attempt that failed may itself cause events, which must not start the next one.
            (due, resting) = (Some(poll.map_or(retry, |poll| poll.min(retry))), work.attempted);
        } else if work.landed == Some(What::Repaired) {
            let pace = slot.pace.get_or_insert_default();
            (pace.failures, pace.races, pace.fold) = (0, 0, work.fold.or(pace.fold));
            if let Some(rest) = pace.repaired(now) {
                (due, resting, contested) = (Some(now + rest), true, true);
            }
        } else if let Some(pace) = &mut slot.pace {
            (pace.failures, pace.races) = (0, 0);
            if let Some(ends) = pace.found_in_order(now) {
                (due, contested) = (Some(ends), true);
            }
        }
        if resting
            && !work.task.member
            && !slot.judging
            && slot.owed == work.task.owed
            && (contested || slot.reads.is_empty())
        {
            slot.stale = false;
            self.dirty.remove(&ix);
        }
        self.set_timer(ix, due, resting);
        contested
    }
}
