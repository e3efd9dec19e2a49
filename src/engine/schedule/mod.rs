//! Who needs looking at, who is being worked on, and how each resource stands.
//!
//! This is all the state that threads share. It is held under one lock, and nothing here does I/O: time is passed in.
//! A resource is worked on by one batch at a time, which `claim` starts and `settle` ends.

mod burst;
mod claim;
pub mod pace;
mod settle;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::burst::Burst;
pub use self::claim::Claim;
use self::pace::Pace;
use super::loaded::Loaded;
use super::records::{Good, Owed};
use crate::compile::{Ix, Node, Rendered};
use crate::model::{Board, Digest, Id, Row, State, Subject, Trouble};

#[derive(Default)]
pub struct Schedule {
    pub board: Board,
    pub loaded: Option<Arc<Loaded>>,
    /// Troubles as the store has them.
    pub saved: HashMap<Id, Trouble>,
    /// When each of the board's pauses ends.
    pub pause_ends: Vec<Instant>,
    /// No new repair starts, so that the graph can be replaced.
    pub draining: bool,
    /// Writing a key waits on the network.
    pub shared_world: bool,
    slots: Vec<Slot>,
    /// Stale, and neither busy nor locked.
    dirty: BTreeSet<Ix>,
    burst: Option<Burst>,
    timers: BTreeSet<(Instant, Ix)>,
    troubled: BTreeSet<Ix>,
    pending: usize,
    readers: HashMap<Subject, BTreeSet<Ix>>,
    /// Renderings that have landed and that receivers and checks have yet to judge.
    trials: BTreeMap<Ix, Good>,
    locks: HashSet<String>,
    /// Running batches, by [`claim::Lane`].
    jobs: [usize; 3],
    /// Slow batches that were started with no drain under way.
    elders: usize,
}

fn is_slow(node: &Node, rendered: &Rendered, shared_world: bool) -> bool {
    let is_key = |subject: &Subject| matches!(subject, Subject::Key(_) | Subject::MappedKey(_));
    node.kind.slow(rendered.resource.opaque()) || (shared_world && node.watches.iter().any(is_key))
}

#[derive(Default)]
struct Slot {
    /// Something may have changed since it was last looked at.
    stale: bool,
    busy: bool,
    /// It belongs to the open transaction.
    locked: bool,
    slow: bool,
    /// A check that is to judge a new rendering.
    judging: bool,
    /// A check whose failure was pinned on a rendering, so it still counts as one that passes.
    accusing: bool,
    /// Events do not wake it before its timer does.
    resting: bool,
    /// It is part of a feedback loop, and only a full pass takes it up again.
    looping: bool,
    /// How many of Holdfast's own changes in a row led to its being stale.
    depth: u32,
    owed: Option<u64>,
    due: Option<Instant>,
    /// When an event first said that it is stale.
    noticed: Option<Instant>,
    reads: Vec<Subject>,
    pace: Option<Box<Pace>>,
    /// A rendering that failed, and why. The last good one is enforced in its place.
    bad: Option<Box<(Digest, String)>>,
    /// It was condemned along with others, so it may be innocent. It gets another hearing, alone, when its timer fires.
    doubtful: bool,
    retry: bool,
    /// It has failed, but its last good rendering is in place, so its dependents go on.
    tolerated: bool,
    /// It has failed because the store would not take its records.
    unrecorded: bool,
}

impl Schedule {
    /// Makes `loaded` the graph that is enforced. What is known of resources that did not change carries over, and the
    /// rest are pending. No batch may be running.
    pub fn install(&mut self, loaded: Arc<Loaded>, owed: &HashMap<Id, Owed>) {
        let old = self.loaded.replace(loaded.clone());
        let (mut slots, mut rows) = (std::mem::take(&mut self.slots), std::mem::take(&mut self.board.rows));
        let (trials, pending) = (std::mem::take(&mut self.trials), Trouble::pending());
        (self.dirty, self.timers, self.troubled, self.readers, self.pending) = Default::default();
        self.slots.reserve_exact(loaded.nodes.len());
        self.board.rows.reserve_exact(loaded.nodes.len());
        for (ix, node) in loaded.nodes.iter().enumerate() {
            let same =
                old.as_ref().and_then(|old| old.find(&node.id).filter(|at| old.nodes[*at].declared == node.declared));
            let (mut slot, trouble) = match same {
                Some(at) => (std::mem::take(&mut slots[at]), rows[at].trouble.take()),
                None => {
                    let slow = node.fixed.as_ref().is_none_or(|fixed| is_slow(node, fixed, self.shared_world));
                    (Slot { slow, ..Slot::default() }, Some(Box::new(pending.clone())))
                }
            };
            (slot.locked, slot.owed) = (false, owed.get(&node.id).map(|owed| owed.token));
            self.dirty.extend(slot.stale.then_some(ix));
            self.timers.extend(slot.due.map(|due| (due, ix)));
            self.trials.extend(same.and_then(|at| trials.get(&at)).map(|good| (ix, good.clone())));
            for subject in &slot.reads {
                self.readers.entry(subject.clone()).or_default().insert(ix);
            }
            self.slots.push(slot);
            let (id, module, origin) = (node.id.clone(), node.module.clone(), node.origin.clone());
            self.board.rows.push(Row { id, module, origin, trouble: None });
            self.set_trouble(ix, trouble);
        }
        self.board.changes_allowed = loaded.settings.changes_allowed;
    }

    /// Goes back to enforcing nothing. No batch may be running.
    pub fn uninstall(&mut self) {
        let Self { mut board, saved, pause_ends, draining, .. } = std::mem::take(self);
        board.rows = Vec::new();
        *self = Self { board, saved, pause_ends, draining, ..Self::default() };
    }

    fn set_trouble(&mut self, ix: Ix, trouble: Option<Box<Trouble>>) {
        self.pending -= usize::from(self.state(ix) == State::Pending);
        self.board.rows[ix].trouble = trouble;
        let state = self.state(ix);
        self.pending += usize::from(state == State::Pending);
        if matches!(state, State::Converged | State::Pending) {
            self.troubled.remove(&ix);
        } else {
            self.troubled.insert(ix);
        }
    }

    pub fn state(&self, ix: Ix) -> State {
        self.board.rows[ix].state()
    }

    pub fn trouble(&self, ix: Ix) -> Option<&Trouble> {
        self.board.rows[ix].trouble.as_deref()
    }

    /// The last that was known of it, in this process or an earlier one.
    pub fn last_trouble(&self, ix: Ix) -> Option<&Trouble> {
        match self.state(ix) {
            State::Pending => self.saved.get(&self.board.rows[ix].id),
            _ => self.trouble(ix),
        }
    }

    pub fn troubled(&self) -> impl Iterator<Item = (Ix, &Trouble)> {
        self.troubled.iter().filter_map(|ix| Some((*ix, self.trouble(*ix)?)))
    }

    /// Every resource has been looked at, and no revision is under way.
    pub fn is_known(&self) -> bool {
        self.pending == 0 && self.board.applying.is_none()
    }

    pub fn is_idle(&self) -> bool {
        self.jobs == [0; 3]
    }

    pub fn reads(&self, ix: Ix) -> &[Subject] {
        &self.slots[ix].reads
    }

    /// Those whose inputs a command may have changed or brought, with no event to tell a one-shot run.
    pub fn blind_readers(&self) -> impl Iterator<Item = Ix> {
        self.readers.iter().flat_map(|(subject, readers)| {
            readers
                .iter()
                .copied()
                .filter(|ix| matches!(subject, Subject::Path(_)) || self.state(*ix) == State::Waiting)
        })
    }

    pub fn subjects_read(&self) -> HashSet<Subject> {
        self.readers.keys().cloned().collect()
    }

    pub fn has_unrecorded(&self) -> bool {
        self.troubled.iter().any(|ix| self.slots[*ix].unrecorded)
    }

    /// When quick repairs may start, if a burst of drift is being waited out.
    pub fn held_until(&self, now: Instant) -> Option<Instant> {
        self.burst.as_ref()?.holds_until(now)
    }

    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Notes that a resource is about to read this, so that a change from now on wakes it. Tells whether that is news.
    pub fn will_read(&mut self, ix: Ix, subject: &Subject) -> bool {
        let new = self.readers.entry(subject.clone()).or_default().insert(ix);
        self.slots[ix].reads.extend(new.then(|| subject.clone()));
        new
    }

    pub fn owe(&mut self, owed: &HashMap<Id, Owed>) {
        let Some(loaded) = self.loaded.clone() else { return };
        for (ix, token) in owed.iter().filter_map(|(id, owed)| Some((loaded.find(id)?, owed.token))) {
            if !self.slots[ix].busy && self.slots[ix].owed.replace(token) != Some(token) {
                self.wake(ix);
            }
        }
    }

    pub fn is_paused(&self, id: &Id) -> bool {
        self.board.pauses.iter().any(|pause| pause.id.as_ref().is_none_or(|paused| paused == id))
    }

    /// Keeps repairs away from the transaction's resources.
    pub fn lock(&mut self, members: impl Iterator<Item = Ix>) {
        for ix in members {
            self.slots[ix].locked = true;
            self.dirty.remove(&ix);
        }
    }

    pub fn unlock(&mut self) {
        for (ix, slot) in self.slots.iter_mut().enumerate() {
            if std::mem::take(&mut slot.locked) && slot.stale && !slot.busy {
                self.dirty.insert(ix);
            }
        }
    }

    fn mark(&mut self, ix: Ix) {
        let slot = &mut self.slots[ix];
        slot.stale = true;
        if !slot.busy && !slot.locked {
            self.dirty.insert(ix);
        }
    }

    /// One of its inputs changed, so a failure is worth trying again at once.
    fn wake(&mut self, ix: Ix) {
        let backing_off = self.slots[ix].resting && self.state(ix) == State::Contested;
        if !self.slots[ix].looping && !backing_off {
            self.mark(ix);
        }
    }

    fn nudge(&mut self, ix: Ix, now: Instant) {
        let slot = &mut self.slots[ix];
        if !slot.resting && !slot.looping {
            slot.noticed.get_or_insert(now);
            self.mark(ix);
        }
    }

    /// An event said that this subject may have changed.
    pub fn touch(&mut self, subject: &Subject, now: Instant) {
        let Some(loaded) = self.loaded.clone() else { return };
        let dirty = self.dirty.len();
        for ix in loaded.watchers(subject) {
            self.nudge(*ix, now);
        }
        if self.dirty.len() > dirty {
            self.burst = Some(Burst::grow(self.burst.take(), self.dirty.len() - dirty, now));
        }
        for ix in self.readers.get(subject).cloned().unwrap_or_default() {
            self.wake(ix);
        }
    }

    /// Events were lost for every subject that `lost` picks.
    pub fn touch_all(&mut self, lost: impl Fn(&Subject) -> bool) {
        let Some(loaded) = self.loaded.clone() else { return };
        for (ix, node) in loaded.nodes.iter().enumerate() {
            if node.watches.iter().chain(&self.slots[ix].reads).any(&lost) {
                self.wake(ix);
            }
        }
    }

    /// Takes up again what a pause had left alone.
    pub fn wake_drifted(&mut self) {
        let drifted: Vec<Ix> = self.troubled.iter().copied().filter(|ix| self.state(*ix) == State::Drifted).collect();
        drifted.into_iter().for_each(|ix| self.wake(ix));
    }

    /// A full pass starts. One that an operator asked for also tries again the renderings that had failed.
    pub fn start_afresh(&mut self, asked: bool) {
        for slot in &mut self.slots {
            (slot.looping, slot.depth) = (false, 0);
            slot.bad.take_if(|_| asked);
        }
    }

    fn set_timer(&mut self, ix: Ix, due: Option<Instant>, resting: bool) {
        let slot = &mut self.slots[ix];
        if let Some(old) = std::mem::replace(&mut slot.due, due) {
            self.timers.remove(&(old, ix));
        }
        self.timers.extend(due.map(|due| (due, ix)));
        slot.resting = resting;
    }

    /// Marks what is due, and gives the time of the next timer.
    pub fn fire_timers(&mut self, now: Instant) -> Option<Instant> {
        while let Some((due, ix)) = self.timers.first().copied() {
            if due > now {
                return Some(due);
            }
            self.set_timer(ix, None, false);
            if self.slots[ix].doubtful && !self.trials.is_empty() {
                self.set_timer(ix, Some(now + Duration::from_secs(1)), false);
                continue;
            }
            self.slots[ix].retry = std::mem::take(&mut self.slots[ix].doubtful);
            self.mark(ix);
        }
        None
    }
}
