//! Events in, repairs out: what a resident agent does between passes and beside them.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Instant;

use anyhow::Result;
use parking_lot::MutexGuard;
use tokio::sync::broadcast::error::RecvError;

use super::Engine;
use super::batch::{Batch, Manner, Work};
use super::keeper::Stash;
use super::schedule::Claim;
use crate::compile::Ix;
use crate::model::{Subject, Topic};
use crate::watch::{Signal, Watcher};
use crate::world::Update;

/// What came of one claim.
pub struct Done {
    pub works: Vec<Work>,
    pub woken: Vec<Ix>,
    pub unrecorded: Option<anyhow::Error>,
}

impl Engine {
    /// Starts watching and repairing, until [`Engine::stop`].
    pub fn reside(self: &Arc<Self>) -> Result<()> {
        let weak = Arc::downgrade(self);
        let watcher = Watcher::start(Arc::new(move |signal| {
            if let Some(engine) = weak.upgrade() {
                engine.hear(signal);
            }
        }))?;
        let _ = self.watcher.set(watcher);
        let (weak, updates) = (Arc::downgrade(self), self.world.subscribe());
        thread::Builder::new().name("keys".into()).spawn(move || follow_keys(&weak, updates))?;
        let engine = self.clone();
        thread::Builder::new().name("repairs".into()).spawn(move || engine.dispatch())?;
        Ok(())
    }

    pub fn hear(&self, signal: Signal) {
        match signal {
            Signal::Changed(subjects) => {
                let (mut schedule, now) = (self.schedule.lock(), Instant::now());
                subjects.iter().for_each(|subject| schedule.touch(subject, now));
                if !schedule.has_work() {
                    return;
                }
            }
            Signal::Overflow(why) => {
                tracing::warn!("{why}");
                self.schedule.lock().touch_all(|_| true);
            }
            Signal::Degraded(why) => _ = self.notice(Topic::Watch, why.map(|why| (why, None))),
        }
        self.stirred.notify_all();
    }

    fn dispatch(self: Arc<Self>) {
        let mut schedule = self.schedule.lock();
        while !self.cancel.is_cancelled() {
            let now = Instant::now();
            if schedule.pause_ends.iter().any(|end| *end <= now) {
                MutexGuard::unlocked(&mut schedule, || self.end_expired_pauses());
            }
            let due = schedule.fire_timers(now).into_iter().chain(schedule.held_until(now));
            let next = due.chain(schedule.pause_ends.iter().copied()).min();
            if let Some(claim) = schedule.claim_repairs(now) {
                MutexGuard::unlocked(&mut schedule, || self.start_repair(claim));
            } else if let Some(next) = next {
                self.stirred.wait_until(&mut schedule, next);
            } else {
                self.stirred.wait(&mut schedule);
            }
        }
    }

    fn start_repair(self: &Arc<Self>, claim: Claim) {
        let (sender, receiver) = std::sync::mpsc::sync_channel(1);
        let engine = self.clone();
        match thread::Builder::new()
            .name("repair".into())
            .spawn(move || receiver.recv().map(|claim| engine.repair(claim)))
        {
            Ok(_) => drop(sender.send(claim)),
            // A host that is out of threads is still repaired, one batch at a time.
            Err(_) => self.repair(claim),
        }
    }

    fn repair(self: &Arc<Self>, claim: Claim) {
        self.work(claim, &Manner::default(), |_| ());
        if !self.cancel.is_cancelled() {
            self.publish();
            self.upkeep_if_due();
        }
    }

    /// Converges a claim and settles it. `look` sees the results while the blobs that they kept are at hand.
    pub(super) fn work(self: &Arc<Self>, mut claim: Claim, manner: &Manner, look: impl FnOnce(&[Work])) -> Done {
        let (stash, tasks) = (Stash::new(&self.store, None), std::mem::take(&mut claim.tasks));
        let mut batch = Batch::new(self, &claim.loaded, manner, &stash, tasks);
        batch.converge();
        let Batch { mut works, unrecorded, .. } = batch;
        look(&works);
        if let Some(error) = &unrecorded {
            self.unrecovered.store(true, Ordering::Relaxed);
            self.store_failed(error);
        }
        let woken = self.schedule.lock().settle(&claim, &mut works, Instant::now());
        self.stirred.notify_all();
        Done { works, woken, unrecorded }
    }

    /// Lets go of the watches that no resource needs any more.
    pub(super) fn unwatch_the_rest(&self) {
        let Some(watcher) = self.watcher.get() else { return };
        self.drained(|| {
            let (loaded, read) = {
                let schedule = self.schedule.lock();
                (schedule.loaded.clone(), schedule.subjects_read())
            };
            watcher
                .retain(&|subject| read.contains(subject) || loaded.iter().any(|it| !it.watchers(subject).is_empty()));
        });
    }
}

fn follow_keys(engine: &Weak<Engine>, mut updates: tokio::sync::broadcast::Receiver<Update>) {
    loop {
        let (update, Some(engine)) = (updates.blocking_recv(), engine.upgrade()) else { return };
        match update {
            Ok(Update::Key { key, .. }) => {
                let subject = if key.node.is_some() { Subject::MappedKey } else { Subject::Key };
                engine.hear(Signal::Changed(vec![subject(key.name.into())]));
            }
            Ok(Update::Missed) | Err(RecvError::Lagged(_)) => {
                engine.schedule.lock().touch_all(|subject| matches!(subject, Subject::Key(_) | Subject::MappedKey(_)));
                engine.stirred.notify_all();
            }
            Err(RecvError::Closed) => return,
        }
    }
}
