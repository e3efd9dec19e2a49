//! The schedule's state, and how graphs, events, pauses and timers change it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::burst::Burst;
use super::job::{Lane, Origin};
use super::pauses::Pauses;
use super::slot::{Activity, Failure, Slot, Wake};
use super::states::States;
use super::trials::Trials;
use crate::compile::{Ix, Rendered};
use crate::engine::loaded::Loaded;
use crate::engine::records::{LastGood, Owed};
use crate::model::{Counters, Id, Pause, State, Subject, Trouble};

#[derive(Default)]
pub struct Schedule {
    pub loaded: Option<Arc<Loaded>>,
    pub states: States,
    pub pauses: Pauses,
    pub counters: Counters,
    /// Somebody waits for the repairs to end, as before the graph is replaced.
    pub draining: bool,
    /// Writing a key waits on the network.
    shared_world: bool,
    in_transaction: bool,
    /// The ids of the resources that were running when the agent last died.
    pub(super) suspects: HashSet<String>,
    pub(super) slots: Vec<Slot>,
    /// The resources that are stale, and neither running nor part of a transaction.
    pub(super) dirty: BTreeSet<Ix>,
    pub(super) burst: Option<Burst>,
    timers: BTreeSet<(Instant, Ix)>,
    pub(super) readers: HashMap<Subject, BTreeSet<Ix>>,
    pub(super) trials: Trials,
    /// The locks that running jobs hold.
    pub(super) locks: HashSet<String>,
    /// One suspect runs at a time, so that a death is not blamed on the wrong one.
    pub(super) is_suspect_running: bool,
    /// How many jobs are running in each [`Lane`].
    pub(super) jobs: [usize; 3],
    /// How many of those have `delays_drain`.
    pub(super) jobs_delaying_drain: usize,
}

/// What the schedule has to publish.
pub struct Summary {
    pub loaded: Option<Arc<Loaded>>,
    pub states: States,
    /// The renderings that have passed their trials since the last summary.
    pub passed: Vec<(Id, LastGood)>,
    /// The store has refused the records of some resource.
    pub has_unrecorded: bool,
}

impl Schedule {
    pub fn new(shared_world: bool, stored_troubles: HashMap<Id, Trouble>, suspects: HashSet<String>) -> Self {
        Self { shared_world, suspects, states: States::new(stored_troubles), ..Self::default() }
    }

    /// Makes `loaded` the graph that is enforced. What is known of unchanged resources carries over, and the rest are
    /// pending. A transaction gives its `members`. No job may be running.
    pub fn install(&mut self, loaded: Arc<Loaded>, members: Option<&[bool]>, owed: &HashMap<Id, Owed>) {
        let earlier = loaded.positions_in(self.loaded.as_deref());
        let mut old_slots = std::mem::replace(&mut self.slots, Vec::with_capacity(earlier.len()));
        (self.dirty, self.timers, self.readers) = Default::default();
        for (ix, node) in loaded.nodes.iter().enumerate() {
            let mut slot = match earlier[ix] {
                Some(at) => std::mem::take(&mut old_slots[at]),
                None => Slot { lane: self.lane_for(&loaded, ix, node.fixed.as_ref()), ..Slot::default() },
            };
            slot.in_transaction = members.is_some_and(|members| members[ix]);
            slot.owed = owed.get(&node.id).map(|owed| owed.token);
            self.timers.extend(slot.wake.due().map(|due| (due, ix)));
            for subject in &slot.reads {
                self.readers.entry(subject.clone()).or_default().insert(ix);
            }
            self.slots.push(slot);
            self.set_activity(ix, self.slots[ix].activity);
        }
        self.states.install(&loaded, &earlier);
        self.trials.install(&earlier);
        self.in_transaction = members.is_some();
        self.loaded = Some(loaded);
    }

    /// Goes back to enforcing nothing. No job may be running.
    pub fn uninstall(&mut self) {
        self.loaded = None;
        self.in_transaction = false;
        self.states.clear();
        (self.slots, self.dirty, self.timers, self.readers, self.trials) = Default::default();
    }

    pub fn end_transaction(&mut self) {
        self.in_transaction = false;
        for ix in 0..self.slots.len() {
            if std::mem::take(&mut self.slots[ix].in_transaction) {
                self.set_activity(ix, self.slots[ix].activity);
            }
        }
    }

    /// A resource that has not been rendered yet counts as slow.
    pub(super) fn lane_for(&self, loaded: &Loaded, ix: Ix, rendered: Option<&Rendered>) -> Lane {
        let node = &loaded.nodes[ix];
        let is_key = |subject: &Subject| matches!(subject, Subject::Key(_) | Subject::MappedKey(_));
        let is_slow = rendered.is_none_or(|rendered| node.kind.slow(rendered.resource.opaque()))
            || (self.shared_world && node.watches.iter().any(is_key));
        match is_slow {
            false => Lane::Quick,
            true if loaded.is_check(ix) => Lane::Checks,
            true => Lane::Slow,
        }
    }

    /// Every resource has been looked at, and no transaction is open.
    pub fn is_settled(&self) -> bool {
        !self.states.any_pending() && !self.in_transaction
    }

    pub fn is_idle(&self) -> bool {
        self.jobs == [0; 3]
    }

    pub fn has_work(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn lacks_rows(&self) -> bool {
        self.loaded.is_none() && self.states.rows.is_empty()
    }

    pub(super) fn is_running(&self, ix: Ix) -> bool {
        self.slots[ix].activity.is_running()
    }

    /// A transaction counts its own deaths, so its resources are no suspects.
    pub(super) fn is_suspect(&self, loaded: &Loaded, ix: Ix) -> bool {
        !self.suspects.is_empty()
            && !self.slots[ix].in_transaction
            && self.suspects.contains(loaded.nodes[ix].id.as_str())
    }

    /// Notes, for a resource that has been repaired, that one of its receivers is running now.
    pub(super) fn note_running_receivers(&mut self, loaded: &Loaded, ix: Ix, now: Instant) {
        let any_running = loaded.nodes[ix].notifies.iter().any(|receiver| self.is_running(*receiver));
        if let Some(pace) = self.slots[ix].pace.as_mut().filter(|_| any_running) {
            pace.receiver_ran = Some(now);
        }
    }

    /// `None` until the schedule [is settled](Self::is_settled).
    pub fn summary(&mut self) -> Option<Summary> {
        if !self.is_settled() {
            return None;
        }
        let mut passed = Vec::new();
        if let Some(loaded) = self.loaded.as_ref().filter(|it| !it.checks.iter().any(|check| self.is_running(*check))) {
            let is_delivered = |ix: Ix| loaded.nodes[ix].notifies.iter().all(|to| self.slots[*to].owed.is_none());
            let trials = self.trials.take_passed(is_delivered);
            passed.extend(trials.into_iter().map(|(ix, good)| (loaded.nodes[ix].id.clone(), good)));
        }
        let has_unrecorded = self.states.troubled().any(|(ix, _)| self.slots[ix].failure == Failure::Unrecorded);
        Some(Summary { loaded: self.loaded.clone(), states: self.states.clone(), passed, has_unrecorded })
    }

    /// Notes that a resource is about to read `subject`, and tells whether it did not already.
    pub fn will_read(&mut self, ix: Ix, subject: &Subject) -> bool {
        let is_new = self.readers.entry(subject.clone()).or_default().insert(ix);
        self.slots[ix].reads.extend(is_new.then(|| subject.clone()));
        is_new
    }

    pub fn reads_of(&self, id: &Id) -> Vec<Subject> {
        let ix = self.loaded.as_ref().and_then(|loaded| loaded.find(id));
        ix.map(|ix| self.slots[ix].reads.clone()).unwrap_or_default()
    }

    pub fn subjects_read(&self) -> HashSet<Subject> {
        self.readers.keys().cloned().collect()
    }

    /// The resources that read a file or wait for a value. A command may change or bring what they read, and no event
    /// tells a one-shot run of that.
    pub fn readers_of_the_unwatched(&self) -> Vec<Ix> {
        let all = self.readers.iter().flat_map(|(subject, readers)| readers.iter().map(move |ix| (subject, *ix)));
        let affected =
            all.filter(|(subject, ix)| matches!(subject, Subject::Path(_)) || self.states.of(*ix) == State::Waiting);
        affected.map(|(_, ix)| ix).collect()
    }

    pub fn owe(&mut self, owed: &HashMap<Id, Owed>) {
        let Some(loaded) = self.loaded.clone() else { return };
        for (ix, token) in owed.iter().filter_map(|(id, owed)| Some((loaded.find(id)?, owed.token))) {
            if !self.is_running(ix) && self.slots[ix].owed.replace(token) != Some(token) {
                self.wake(ix);
            }
        }
    }

    /// The only writer of `activity`, so that `dirty` always agrees with it.
    pub(super) fn set_activity(&mut self, ix: Ix, activity: Activity) {
        self.slots[ix].activity = activity;
        if activity == Activity::Stale && !self.slots[ix].in_transaction {
            self.dirty.insert(ix);
        } else {
            self.dirty.remove(&ix);
        }
    }

    pub(super) fn mark_stale(&mut self, ix: Ix) {
        self.set_activity(ix, if self.is_running(ix) { Activity::RunningAndStale } else { Activity::Stale });
    }

    /// One of its inputs changed, so even a resource that had failed is tried again at once.
    pub(super) fn wake(&mut self, ix: Ix) {
        match self.slots[ix].wake {
            Wake::Never => {}
            Wake::OnlyAt(_) if self.states.of(ix) == State::Contested => {}
            _ => self.mark_stale(ix),
        }
    }

    /// An event said that this subject may have changed.
    pub fn touch(&mut self, subject: &Subject, now: Instant) {
        let Some(loaded) = self.loaded.clone() else { return };
        let were_dirty = self.dirty.len();
        for ix in loaded.watchers(subject).iter().copied() {
            if matches!(self.slots[ix].wake, Wake::OnEvents | Wake::OnTimer | Wake::OnEventsOrAt(_)) {
                self.slots[ix].noticed.get_or_insert(now);
                self.mark_stale(ix);
            }
        }
        if self.dirty.len() > were_dirty {
            self.burst = Some(Burst::grow(self.burst.take(), self.dirty.len() - were_dirty, now));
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

    /// Has repairs take up the resources that run no program and read no value, ahead of the first pass.
    pub fn look_at_quick_resources(&mut self) {
        for ix in 0..self.slots.len() {
            if self.slots[ix].lane == Lane::Quick && self.states.of(ix) == State::Pending {
                self.mark_stale(ix);
            }
        }
    }

    /// Replaces the pauses, and takes up again whatever the old ones had left drifted.
    pub fn set_pauses(&mut self, pauses: Vec<(Pause, Instant)>) {
        self.pauses = Pauses(pauses);
        let drifted = self.states.troubled().filter(|(_, trouble)| trouble.state == State::Drifted);
        for ix in drifted.map(|(ix, _)| ix).collect::<Vec<_>>() {
            self.wake(ix);
        }
    }

    /// Ends the pauses whose time is up, and gives them.
    pub fn end_pauses(&mut self, now: Instant) -> Vec<Pause> {
        let ended: Vec<Pause> = self.pauses.0.extract_if(.., |(_, end)| *end <= now).map(|(pause, _)| pause).collect();
        if !ended.is_empty() {
            self.set_pauses(self.pauses.0.clone());
        }
        ended
    }

    /// A full pass takes up feedback loops again. One that an operator asked for also retries rejected values.
    pub fn start_pass(&mut self, explicit: bool) {
        for slot in &mut self.slots {
            (slot.depth, slot.races[Origin::Pass as usize]) = (0, 0);
            if slot.wake == Wake::Never {
                slot.wake = Wake::OnEvents;
            }
        }
        if explicit {
            self.trials.forget_rejections();
        }
    }

    pub(super) fn set_wake(&mut self, ix: Ix, wake: Wake) {
        if let Some(old) = std::mem::replace(&mut self.slots[ix].wake, wake).due() {
            self.timers.remove(&(old, ix));
        }
        self.timers.extend(wake.due().map(|due| (due, ix)));
    }

    /// Marks what is due as stale, and gives the next time at which a timer, a burst or a pause ends.
    pub fn fire_timers(&mut self, now: Instant) -> Option<Instant> {
        while let Some((_, ix)) = self.timers.first().copied().filter(|(due, _)| *due <= now) {
            if self.trials.timer_fired(ix) {
                self.set_wake(ix, Wake::OnTimer);
                self.mark_stale(ix);
            } else {
                self.set_wake(ix, Wake::OnEventsOrAt(now + Duration::from_secs(1)));
            }
        }
        let burst = self.burst.as_ref().and_then(|burst| burst.holds_until(now));
        let pauses = self.pauses.0.iter().map(|(_, end)| *end);
        self.timers.first().map(|(due, _)| *due).into_iter().chain(burst).chain(pauses).min()
    }
}
