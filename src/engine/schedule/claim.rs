//! Choosing the next batch: in order for a pass, and whatever is ready for repairs.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Instant;

use super::Schedule;
use crate::compile::Ix;
use crate::engine::batch::{Task, Verdict};
use crate::engine::loaded::Loaded;
use crate::model::{State, Subject};
use crate::resource::Role;

/// Bounds a batch's memory and its journal record.
const LARGEST_BATCH: usize = 5_000;
/// Changes in a row, beyond one per resource that reads the world, after which they are a feedback loop.
const MOST_ROUNDS: usize = 100;
/// How many repairs each [`Lane`] runs at once.
const MOST_JOBS: [usize; 3] = [3, 4, 4];

/// Work in one lane never waits for room in another, so checks that hang hold up no repair.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    Quick,
    Slow,
    Checks,
}

/// Resources of one kind, with no edge among them, that are now one caller's to work on.
pub struct Claim {
    pub loaded: Arc<Loaded>,
    pub tasks: Vec<Task>,
    pub(super) lane: Lane,
    pub(super) elder: bool,
}

impl Schedule {
    /// The first of `todo` with those of its kind that can go with it, or `None` while a repair is in the way.
    pub fn claim_in_order(&mut self, todo: &mut BTreeSet<Ix>, now: Instant) -> Option<Claim> {
        let loaded = self.loaded.clone()?;
        let first = *todo.first()?;
        if !self.is_free(&loaded, first) {
            return None;
        }
        let (mut batch, mut passed_over) = (Vec::new(), 0);
        for ix in todo.iter().copied().take_while(|ix| same_kind(&loaded, *ix, first)) {
            if self.is_free(&loaded, ix) && !loaded.nodes[ix].after.iter().any(|before| todo.contains(before)) {
                batch.push(ix);
            } else {
                passed_over += 1;
            }
            // Looking past a long chain of edges for every link in it would take quadratic time.
            if loaded.nodes[first].kind.alone() || batch.len() == LARGEST_BATCH || passed_over > 64 + 8 * batch.len() {
                break;
            }
        }
        for ix in &batch {
            todo.remove(ix);
        }
        Some(self.claim(loaded, batch, now))
    }

    /// A batch of stale resources that nothing stands in the way of.
    pub fn claim_repairs(&mut self, now: Instant) -> Option<Claim> {
        let loaded = self.loaded.clone()?;
        // During a drain, repairs go on for as long as an earlier slow one has to be waited for anyway.
        if self.draining && self.elders == 0 {
            return None;
        }
        let (mut batch, mut unseen) = (Vec::<Ix>::new(), HashSet::new());
        let held = self.held_until(now).is_some();
        for ix in self.dirty.iter().copied() {
            let (slow, lane) = (self.slots[ix].slow, self.lane(&loaded, ix) as usize);
            let fits = match batch.first() {
                Some(first) => same_kind(&loaded, ix, *first) && slow == self.slots[*first].slow,
                None => self.jobs[lane] < MOST_JOBS[lane] && (slow || !held),
            };
            if !fits || (slow && self.state(ix) == State::Pending) || !self.is_free(&loaded, ix) {
                continue;
            }
            let after = &loaded.nodes[ix].after;
            unseen.extend(after.iter().filter(|before| self.state(**before) == State::Pending));
            if after.iter().any(|before| self.dirty.contains(before) || self.state(*before) == State::Pending) {
                continue;
            }
            if !self.awaits_others(&loaded, ix) {
                batch.push(ix);
                if loaded.nodes[ix].kind.alone() || batch.len() == LARGEST_BATCH {
                    break;
                }
            }
        }
        if !batch.is_empty() {
            return Some(self.claim(loaded, batch, now));
        }
        // A repair need not wait for the first pass to get as far as its directory.
        unseen.retain(|ix: &Ix| !self.slots[*ix].stale && !self.slots[*ix].busy && !self.slots[*ix].slow);
        unseen.iter().for_each(|ix| self.mark(*ix));
        if unseen.is_empty() { None } else { self.claim_repairs(now) }
    }

    fn lane(&self, loaded: &Loaded, ix: Ix) -> Lane {
        match self.slots[ix].slow {
            false => Lane::Quick,
            true if loaded.nodes[ix].kind.role() == Role::Judge => Lane::Checks,
            true => Lane::Slow,
        }
    }

    fn is_free(&self, loaded: &Loaded, ix: Ix) -> bool {
        let node = &loaded.nodes[ix];
        !self.slots[ix].busy
            && !node.after.iter().any(|before| self.slots[*before].busy)
            && !node.locks.iter().any(|lock| self.locks.contains(lock))
    }

    /// Whether a result would be pinned on the wrong cause if it were worked on now.
    fn awaits_others(&self, loaded: &Loaded, ix: Ix) -> bool {
        let slot = &self.slots[ix];
        let busy = |other: &Ix| self.slots[*other].busy;
        let written_now = slot.reads.iter().any(|subject| loaded.watchers(subject).iter().any(busy));
        let judged_now = self.trials.contains_key(&ix) && loaded.judges.iter().any(busy);
        let undelivered = |trial: &Ix| {
            busy(trial)
                || loaded.nodes[*trial].notifies.iter().any(|to| *to < ix && (busy(to) || self.slots[*to].stale))
        };
        written_now || judged_now || (slot.judging && self.trials.keys().any(undelivered))
    }

    fn claim(&mut self, loaded: Arc<Loaded>, batch: Vec<Ix>, now: Instant) -> Claim {
        let lane = batch.iter().map(|ix| self.lane(&loaded, *ix)).max().unwrap_or(Lane::Quick);
        let elder = lane != Lane::Quick && !self.draining;
        self.jobs[lane as usize] += 1;
        self.elders += usize::from(elder);
        let tasks = batch.into_iter().map(|ix| self.task(&loaded, ix, now)).collect();
        Claim { loaded, tasks, lane, elder }
    }

    fn task(&mut self, loaded: &Loaded, ix: Ix, now: Instant) -> Task {
        self.dirty.remove(&ix);
        for lock in &loaded.nodes[ix].locks {
            self.locks.insert(lock.clone());
        }
        let (blocked, held) = (
            self.looped(loaded, ix).or_else(|| self.blocked(loaded, ix)),
            self.held(loaded, ix, self.slots[ix].locked),
        );
        let failing = self.last_trouble(ix).filter(|trouble| trouble.state == State::Failed);
        let failing = failing.map(|trouble| trouble.reason.clone().unwrap_or_default());
        let slot = &mut self.slots[ix];
        (slot.busy, slot.stale) = (true, false);
        Task {
            ix,
            blocked,
            held,
            failing,
            member: slot.locked,
            owed: slot.owed,
            judging: std::mem::take(&mut slot.judging),
            depth: std::mem::take(&mut slot.depth),
            noticed: slot.noticed.take(),
            // From here on the store has it.
            bad: slot.bad.take(),
            retry: std::mem::take(&mut slot.retry),
            fold: slot.pace.as_ref().and_then(|pace| pace.fold),
            on_the_brink: slot.pace.as_ref().is_some_and(|pace| pace.on_the_brink(now)),
        }
    }

    fn looped(&mut self, loaded: &Loaded, ix: Ix) -> Option<Verdict> {
        let slot = &mut self.slots[ix];
        slot.looping |= slot.depth as usize > MOST_ROUNDS + loaded.dynamic && !slot.reads.is_empty();
        let reads = || slot.reads.iter().map(Subject::to_string).collect::<Vec<_>>().join(", ");
        slot.looping.then(|| {
            Verdict::Failed(format!(
                "it is in a feedback loop through {}: over {MOST_ROUNDS} changes in a row each caused the next; \
                 break the loop, then run `holdfast apply`",
                reads()
            ))
        })
    }

    /// What follows for a resource from those before it.
    fn blocked(&self, loaded: &Loaded, ix: Ix) -> Option<Verdict> {
        let before = loaded.nodes[ix].after.iter().filter(|before| !self.slots[**before].tolerated);
        Verdict::following(before.filter_map(|before| Some((&loaded.nodes[*before].id, self.trouble(*before)?))))
    }

    /// Why a resource may not be changed now. A transaction that has begun is not paused half way, or the rest of it
    /// would land later with nothing to judge it.
    pub fn held(&self, loaded: &Loaded, ix: Ix, in_transaction: bool) -> Option<&'static str> {
        let node = &loaded.nodes[ix];
        if !loaded.settings.changes_allowed {
            Some("changes are not allowed on this node")
        } else if !node.options.enforce {
            Some("it is not enforced")
        } else if !in_transaction && self.is_paused(&node.id) {
            Some("it is paused")
        } else {
            None
        }
    }
}

fn same_kind(loaded: &Loaded, one: Ix, other: Ix) -> bool {
    loaded.nodes[one].kind.schema().kind == loaded.nodes[other].kind.schema().kind
}
