//! The schedule's lock, the waiting on it, and the watches that feed it. No other file takes that lock, and nothing
//! here calls out of the schedule while it is held.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::{Condvar, Mutex};

use super::loaded::Loaded;
use super::options::Interrupted;
use super::records::{Declared, Owed};
use super::schedule::{Job, Outcome, Pauses, Schedule, States, Summary};
use crate::compile::Ix;
use crate::model::{Board, Cancel, Id, Pause, Subject, Trouble};
use crate::watch::Watcher;

pub struct Scheduler {
    schedule: Mutex<Schedule>,
    /// Signalled whenever the schedule may have work for somebody who waits on it.
    changed: Condvar,
    /// Only a resident agent watches and repairs.
    watcher: OnceLock<Watcher>,
}

/// What a thread that makes repairs is to do next.
pub enum Next {
    Repair(Job),
    EndPauses(Vec<Pause>),
    Stop,
}

impl Scheduler {
    pub(super) fn new(schedule: Schedule) -> Self {
        Self { schedule: Mutex::new(schedule), changed: Condvar::new(), watcher: OnceLock::new() }
    }

    /// Changes the schedule, and wakes whoever waits on it.
    fn update<T>(&self, update: impl FnOnce(&mut Schedule) -> T) -> T {
        let result = update(&mut self.schedule.lock());
        self.changed.notify_all();
        result
    }

    pub fn is_responsive(&self, within: Duration) -> bool {
        self.schedule.try_lock_for(within).is_some()
    }

    pub fn installed(&self) -> Option<Arc<Loaded>> {
        self.schedule.lock().loaded.clone()
    }

    /// The installed graph, once every resource of it has been looked at and no transaction is open.
    pub(super) fn enforced(&self) -> Option<Arc<Loaded>> {
        let schedule = self.schedule.lock();
        schedule.loaded.clone().filter(|_| schedule.is_settled())
    }

    pub(super) fn wait_until_idle(&self) {
        self.update(|_| ());
        self.changed.wait_while(&mut self.schedule.lock(), |schedule| !schedule.is_idle());
    }

    /// Runs `work` at a moment when no repair is running, and starts none until it is done.
    pub(super) fn drained<T>(&self, work: impl FnOnce() -> T) -> T {
        self.update(|schedule| schedule.draining = true);
        self.wait_until_idle();
        let result = work();
        self.update(|schedule| schedule.draining = false);
        result
    }

    /// `owed` is asked when no repair can change its answer any more.
    pub(super) fn install(
        &self,
        loaded: &Arc<Loaded>,
        members: Option<&[bool]>,
        owed: impl FnOnce() -> Result<HashMap<Id, Owed>>,
    ) -> Result<()> {
        if let Some(watcher) = self.watcher.get() {
            watcher.add(&loaded.nodes.iter().flat_map(|node| node.watches.iter().cloned()).collect::<Vec<_>>());
        }
        self.drained(|| owed().map(|owed| self.update(|schedule| schedule.install(loaded.clone(), members, &owed))))
    }

    /// No repair may be running.
    pub(super) fn uninstall(&self) {
        self.update(Schedule::uninstall);
    }

    pub(super) fn end_transaction(&self) {
        self.update(Schedule::end_transaction);
    }

    pub(super) fn owe(&self, owed: &HashMap<Id, Owed>) {
        self.update(|schedule| schedule.owe(owed));
    }

    pub(super) fn look_at_quick_resources(&self) {
        self.update(Schedule::look_at_quick_resources);
    }

    pub(super) fn start_pass(&self, explicit: bool) {
        self.update(|schedule| schedule.start_pass(explicit));
    }

    /// The next job of a pass, once no repair is in its way. `todo` is not empty.
    pub(super) fn next_in_order(&self, todo: &mut BTreeSet<Ix>, cancel: &Cancel) -> Result<Job> {
        let mut schedule = self.schedule.lock();
        loop {
            ensure!(!cancel.is_cancelled(), Interrupted);
            match schedule.claim_in_order(todo, Instant::now()) {
                Some(job) => return Ok(job),
                None => self.changed.wait(&mut schedule),
            }
        }
    }

    /// Sleeps until a repair can start or a pause is over.
    pub(super) fn next_repair(&self, cancel: &Cancel) -> Next {
        let mut schedule = self.schedule.lock();
        while !cancel.is_cancelled() {
            let now = Instant::now();
            let ended = schedule.end_pauses(now);
            if !ended.is_empty() {
                return Next::EndPauses(ended);
            }
            let due = schedule.fire_timers(now);
            match (schedule.claim_repairs(now), due) {
                (Some(job), _) => return Next::Repair(job),
                (None, Some(due)) => drop(self.changed.wait_until(&mut schedule, due)),
                (None, None) => self.changed.wait(&mut schedule),
            }
        }
        Next::Stop
    }

    /// Ends a job, and gives the resources that its outcomes woke.
    pub(super) fn settle(&self, job: &Job, outcomes: &mut [Outcome]) -> Vec<Ix> {
        self.update(|schedule| schedule.settle(job, outcomes, Instant::now()))
    }

    pub(super) fn start_watching(&self, watcher: Watcher) {
        let _ = self.watcher.set(watcher);
    }

    pub(super) fn is_watching(&self) -> bool {
        self.watcher.get().is_some()
    }

    /// Events said that these may have changed.
    pub fn touch(&self, subjects: &[Subject]) {
        let mut schedule = self.schedule.lock();
        let now = Instant::now();
        subjects.iter().for_each(|subject| schedule.touch(subject, now));
        if schedule.has_work() {
            self.changed.notify_all();
        }
    }

    /// Events were lost for every subject that `lost` picks.
    pub(super) fn touch_all(&self, lost: fn(&Subject) -> bool) {
        self.update(|schedule| schedule.touch_all(lost));
    }

    /// A resource is about to read `subject`, and is woken by any change to it from now on.
    pub(super) fn will_read(&self, ix: Ix, subject: &Subject) {
        let is_new = self.schedule.lock().will_read(ix, subject);
        if let Some(watcher) = self.watcher.get().filter(|_| is_new) {
            watcher.add(std::slice::from_ref(subject));
        }
    }

    /// What a resource read when it was last rendered.
    pub fn reads_of(&self, id: &Id) -> Vec<Subject> {
        self.schedule.lock().reads_of(id)
    }

    pub(super) fn readers_of_the_unwatched(&self) -> Vec<Ix> {
        self.schedule.lock().readers_of_the_unwatched()
    }

    /// Lets go of the watches that no resource needs any more.
    pub(super) fn prune_watches(&self) {
        let Some(watcher) = self.watcher.get() else { return };
        self.drained(|| {
            let read = self.schedule.lock().subjects_read();
            let loaded = self.installed();
            let is_held = |subject: &Subject| loaded.iter().any(|loaded| !loaded.watchers(subject).is_empty());
            watcher.retain(&|subject| read.contains(subject) || is_held(subject));
        });
    }

    pub fn pauses(&self) -> Pauses {
        self.schedule.lock().pauses.clone()
    }

    pub(super) fn set_pauses(&self, pauses: Vec<(Pause, Instant)>) {
        self.update(|schedule| schedule.set_pauses(pauses));
    }

    /// A snapshot of how each resource stands.
    pub(super) fn states(&self) -> States {
        self.schedule.lock().states.clone()
    }

    /// What there is to publish, unless a transaction is open or some resource has not been looked at.
    pub(super) fn summary(&self) -> Option<Summary> {
        self.schedule.lock().summary()
    }

    pub(super) fn mark_stored(&self, troubles: Vec<(Id, Option<Trouble>)>) {
        self.schedule.lock().states.mark_stored(troubles);
    }

    /// Gives a board its rows, pauses and counters. `outline` is asked only while no graph is installed.
    pub(super) fn fill_in(&self, board: &mut Board, outline: impl FnOnce() -> Result<Vec<Declared>>) -> Result<()> {
        let lacks_rows = self.schedule.lock().lacks_rows();
        let outline = if lacks_rows { outline()? } else { Vec::new() };
        let mut schedule = self.schedule.lock();
        if schedule.lacks_rows() {
            // An agent that has only just started has not looked at anything yet.
            schedule.states.show_outline(outline, self.is_watching());
        }
        board.rows = schedule.states.rows.clone();
        board.pauses = schedule.pauses.list();
        board.counters = schedule.counters.clone();
        board.changes_allowed =
            schedule.loaded.as_ref().map_or(board.changes_allowed, |it| it.settings.changes_allowed);
        Ok(())
    }
}
