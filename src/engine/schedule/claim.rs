//! Choosing the next job: in order for a pass, and whatever is ready for repairs.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::job::{Job, Lane, Origin, Task};
use super::slot::{Activity, Failure, Wake};
use super::state::Schedule;
use crate::compile::Ix;
use crate::engine::loaded::Loaded;
use crate::engine::verdict::Verdict;
use crate::model::{State, Subject};

/// Bounds a job's memory, and how long a repair may have to wait for it.
const LARGEST_JOB: usize = 20_000;
/// Changes in a row, beyond one per resource that reads the world, after which they are a feedback loop.
const MOST_ROUNDS: usize = 100;
/// The last of this many races in a row makes a resource contested if a repair landed in it, and else fails it.
const MOST_RACES: u8 = 10;
/// How many repairs each [`Lane`] runs at once.
const MOST_JOBS: [usize; 3] = [3, 4, 4];

impl Schedule {
    /// The first of `todo` with those of its kind that can go with it, or `None` while a repair is in the way.
    pub fn claim_in_order(&mut self, todo: &mut BTreeSet<Ix>, now: Instant) -> Option<Job> {
        let loaded = self.loaded.clone()?;
        let first = *todo.first().filter(|first| self.is_free(&loaded, **first))?;
        let mut chosen = Vec::new();
        let mut passed_over = 0;
        for ix in todo.iter().copied().take_while(|ix| same_kind(&loaded, *ix, first)) {
            if ix != first && loaded.nodes[ix].alone {
                break;
            }
            let fits = ix == first || !self.is_suspect(&loaded, ix);
            if fits && self.is_free(&loaded, ix) && !loaded.nodes[ix].after.iter().any(|before| todo.contains(before)) {
                chosen.push(ix);
            } else {
                passed_over += 1;
            }
            // Looking past a long chain of edges for every link in it would take quadratic time.
            if self.runs_alone(&loaded, first) || chosen.len() == LARGEST_JOB || passed_over > 64 + 8 * chosen.len() {
                break;
            }
        }
        for ix in &chosen {
            todo.remove(ix);
        }
        Some(self.claim(loaded, chosen, Origin::Pass, now))
    }

    /// A job of stale resources that nothing stands in the way of.
    pub fn claim_repairs(&mut self, now: Instant) -> Option<Job> {
        let loaded = self.loaded.clone()?;
        // During a drain, repairs go on for as long as an earlier slow job has to be waited for anyway.
        if self.draining && self.jobs_delaying_drain == 0 {
            return None;
        }
        let in_burst = self.burst.as_ref().is_some_and(|burst| burst.holds_until(now).is_some());
        let is_pending = |ix: Ix| self.states.of(ix) == State::Pending;
        let mut chosen = Vec::<Ix>::new();
        let mut pending_prerequisites = HashSet::<Ix>::new();
        for ix in self.dirty.iter().copied() {
            let lane = self.slots[ix].lane;
            let fits = match chosen.first() {
                Some(first) => {
                    same_kind(&loaded, ix, *first) && lane == self.slots[*first].lane && !self.runs_alone(&loaded, ix)
                }
                None => self.jobs[lane as usize] < MOST_JOBS[lane as usize] && (lane != Lane::Quick || !in_burst),
            };
            if !fits || (lane != Lane::Quick && is_pending(ix)) || !self.is_free(&loaded, ix) {
                continue;
            }
            let after = &loaded.nodes[ix].after;
            pending_prerequisites.extend(after.iter().filter(|before| is_pending(**before)));
            let waits = after.iter().any(|before| self.dirty.contains(before) || is_pending(*before));
            if !waits && !self.awaits_others(&loaded, ix) {
                chosen.push(ix);
                if self.runs_alone(&loaded, ix) || chosen.len() == LARGEST_JOB {
                    break;
                }
            }
        }
        if !chosen.is_empty() {
            return Some(self.claim(loaded, chosen, Origin::Repair, now));
        }
        // The repair of a file need not wait for the first pass to get as far as its directory.
        pending_prerequisites
            .retain(|ix| self.slots[*ix].activity == Activity::Idle && self.slots[*ix].lane == Lane::Quick);
        pending_prerequisites.iter().for_each(|ix| self.mark_stale(*ix));
        if pending_prerequisites.is_empty() { None } else { self.claim_repairs(now) }
    }

    fn runs_alone(&self, loaded: &Loaded, ix: Ix) -> bool {
        loaded.nodes[ix].alone || self.is_suspect(loaded, ix)
    }

    fn is_free(&self, loaded: &Loaded, ix: Ix) -> bool {
        let node = &loaded.nodes[ix];
        let waits_for_suspect = self.is_suspect_running && self.is_suspect(loaded, ix);
        !self.is_running(ix)
            && !waits_for_suspect
            && !node.after.iter().any(|before| self.is_running(*before))
            && !node.locks.iter().any(|lock| self.locks.contains(lock))
    }

    /// Whether a result would be blamed on the wrong cause if this resource were worked on now.
    fn awaits_others(&self, loaded: &Loaded, ix: Ix) -> bool {
        let running = |other: &Ix| self.is_running(*other);
        let input_is_changing = self.slots[ix].reads.iter().any(|subject| loaded.watchers(subject).iter().any(running));
        let is_being_checked = self.trials.is_running(ix) && loaded.checks.iter().any(running);
        let is_busy = |receiver: &Ix| *receiver < ix && self.slots[*receiver].activity != Activity::Idle;
        let is_undelivered = |trial: Ix| running(&trial) || loaded.nodes[trial].notifies.iter().any(is_busy);
        input_is_changing
            || is_being_checked
            || (self.trials.is_check_due(ix) && self.trials.running().any(is_undelivered))
    }

    fn claim(&mut self, loaded: Arc<Loaded>, chosen: Vec<Ix>, origin: Origin, now: Instant) -> Job {
        let lane = chosen.iter().map(|ix| self.slots[*ix].lane).max().unwrap_or_default();
        let delays_drain = lane != Lane::Quick && !self.draining;
        self.jobs[lane as usize] += 1;
        self.jobs_delaying_drain += usize::from(delays_drain);
        let tasks = chosen.into_iter().map(|ix| self.task(&loaded, ix, origin, now)).collect();
        Job { loaded, tasks, lane, delays_drain, origin }
    }

    fn task(&mut self, loaded: &Loaded, ix: Ix, origin: Origin, now: Instant) -> Task {
        self.set_activity(ix, Activity::Running);
        self.locks.extend(loaded.nodes[ix].locks.iter().cloned());
        let blocked = self.feedback_loop(loaded, ix).or_else(|| self.blocked(loaded, ix));
        let is_suspect = self.is_suspect(loaded, ix);
        self.is_suspect_running |= is_suspect;
        self.note_running_receivers(loaded, ix, now);
        let failing = self.states.last_trouble(ix).filter(|trouble| trouble.state == State::Failed);
        let failing = failing.map(|trouble| trouble.reason.clone().unwrap_or_default());
        let slot = &mut self.slots[ix];
        let mut task = Task {
            ix,
            blocked,
            held: self.pauses.holds(loaded, ix, slot.in_transaction),
            failing: failing.or_else(|| slot.pace.as_ref()?.unrecovered.clone()),
            in_transaction: slot.in_transaction,
            is_suspect,
            is_poll: slot.wake == Wake::OnTimer && slot.noticed.is_none() && slot.owed.is_none(),
            owed: slot.owed,
            depth: std::mem::take(&mut slot.depth),
            noticed: slot.noticed.take(),
            fold: slot.pace.as_ref().and_then(|pace| pace.fold),
            nearly_contested: slot.pace.as_ref().is_some_and(|pace| pace.is_nearly_contested(now)),
            is_last_try: slot.races[origin as usize] >= MOST_RACES - 1,
            ..Task::default()
        };
        self.trials.hand_out(&mut task);
        task
    }

    fn feedback_loop(&mut self, loaded: &Loaded, ix: Ix) -> Option<Verdict> {
        let slot = &self.slots[ix];
        let is_too_deep = slot.depth as usize > MOST_ROUNDS + loaded.dynamic && !slot.reads.is_empty();
        if !is_too_deep && slot.wake != Wake::Never {
            return None;
        }
        let reads = slot.reads.iter().map(Subject::to_string).collect::<Vec<_>>().join(", ");
        self.set_wake(ix, Wake::Never);
        Some(Verdict::Failed(format!(
            "it is in a feedback loop through {reads}: over {MOST_ROUNDS} changes in a row each caused the next; \
             break the loop, then run `holdfast apply`"
        )))
    }

    /// The verdict that follows for a resource from its prerequisites.
    fn blocked(&self, loaded: &Loaded, ix: Ix) -> Option<Verdict> {
        let before = loaded.nodes[ix].after.iter().filter(|before| self.slots[**before].failure != Failure::FellBack);
        Verdict::following(before.filter_map(|before| Some((&loaded.nodes[*before].id, self.states.trouble(*before)?))))
    }
}

fn same_kind(loaded: &Loaded, one: Ix, other: Ix) -> bool {
    loaded.nodes[one].kind.schema().kind == loaded.nodes[other].kind.schema().kind
}
