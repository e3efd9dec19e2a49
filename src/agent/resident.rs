//! The loop of a resident agent: recover, read the source, enforce, and sleep until there is a reason to wake.
//!
//! The way to a fix is always open. Each turn reads the source before it runs any program of a stored revision, and
//! takes every step even if an earlier one has failed or panicked.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::identity;
use super::node::{Following, Node};
use super::types::Resident;
use super::wakeup::Cause;
use crate::engine::{self, Candidate, PassOptions, Unloadable, back_off};
use crate::host::boot::REBOOT_REQUIRED;
use crate::host::own_unit;
use crate::model::{Subject, Topic};
use crate::source::Location;
use crate::watch::{Signal, Watcher};

/// An editor's save is several events; the site is read once they have stopped for this long.
const SETTLE: Duration = Duration::from_millis(50);
const LONGEST_SETTLE: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

fn later(wait: Duration) -> Instant {
    Instant::now() + wait.min(Duration::from_secs(365 * 24 * 3600))
}

impl Node {
    pub(super) fn start_loop(self: &Arc<Self>, resident: Resident) -> Result<JoinHandle<()>> {
        let engine = &self.engine;
        identity::remember(&engine.store, &engine.node).unwrap_or_else(|error| engine.status.store_failed(&error));
        engine::start_repairs(engine)?;
        *self.site.lock() = self.first_source(resident.site.as_deref())?;
        self.following.lock().replace = resident.replace;
        let watcher = self.watch_own_files()?;
        let node = self.clone();
        let run = move || {
            thread::scope(|scope| {
                let hangs = thread::Builder::new().name("hangs".into());
                if let Err(error) = hangs.spawn_scoped(scope, || node.watch_for_hangs(&resident)) {
                    tracing::warn!("a newer revision cannot cancel work that hangs: {error}");
                }
                node.run(&resident, &watcher);
            });
        };
        Ok(thread::Builder::new().name("node".into()).spawn(run)?)
    }

    /// Watches the site, the node's key and the system's request for a reboot.
    fn watch_own_files(self: &Arc<Self>) -> Result<Watcher> {
        let node = Arc::downgrade(self);
        let [key, reboot] = self.own_files();
        let watcher = Watcher::start(Arc::new(move |signal| {
            let Some(node) = node.upgrade() else { return };
            let Signal::Changed(subjects) = signal else { return node.wakeup.wake(Cause::Edited) };
            for subject in subjects {
                if subject == key {
                    node.engine.scheduler.touch(&[Subject::NodeKey]);
                } else if subject == reboot {
                    node.note_reboot_required();
                } else {
                    node.wakeup.wake(Cause::Edited);
                }
            }
        }))?;
        watcher.add(&self.own_files());
        Ok(watcher)
    }

    pub(super) fn own_files(&self) -> [Subject; 2] {
        let key = self.config.state_dir.join("node.key");
        [Subject::path(std::path::absolute(&key).unwrap_or(key)), Subject::path(REBOOT_REQUIRED)]
    }

    fn run(&self, resident: &Resident, watcher: &Watcher) {
        self.stand_trial();
        let mut next_resync = later(resident.resync);
        let mut failures = 0;
        self.engine.recorder.mirror.kick();
        while !self.engine.cancel.is_cancelled() {
            let resync = Instant::now() >= next_resync;
            let (wait, failed) = self.wakeup.turn(|| self.turn(resident, watcher, resync));
            failures = if failed { failures + 1 } else { 0 };
            let next_look = later(if failed { wait.min(back_off(failures, LONGEST_RETRY)) } else { wait });
            if resync {
                next_resync = later(resident.resync);
            }
            crate::host::memory::release();
            let mut cause = self.wakeup.wait(next_look.min(next_resync));
            let deadline = later(LONGEST_SETTLE);
            while cause == Some(Cause::Edited) && Instant::now() < deadline {
                cause = self.wakeup.wait(later(SETTLE));
            }
        }
    }

    /// Gives the time until the next turn, and whether any step failed.
    fn turn(&self, resident: &Resident, watcher: &Watcher, resync: bool) -> (Duration, bool) {
        let engine = &self.engine;
        let following = &mut *self.following.lock();
        if let Some(left) = following.time_to_confirm().filter(|left| !left.is_zero()) {
            return (left, false);
        }
        let mut wait = LONGEST_RETRY;
        let mut failure = None;
        let mut step = |step: &mut dyn FnMut() -> Result<()>| {
            if !engine.cancel.is_cancelled()
                && let Err(error) = engine::contain(step)
            {
                failure.get_or_insert(error);
            }
        };
        step(&mut || following.roll_back_if_expired());
        step(&mut || self.prepare(following));
        step(&mut || self.follow(following, watcher, resident.poll).map(|next| wait = next));
        step(&mut || self.finish_rollback_by_hand());
        step(&mut || self.enforce(resync));
        step(&mut || {
            engine::publish(engine);
            engine.store.renew_reserve();
            wait = self.until_reboot()?.map_or(wait, |until| wait.min(until));
            self.reboot_if_due()?;
            own_unit::restart_if_owed().unwrap_or_else(|error| tracing::warn!("cannot restart the agent: {error:#}"));
            Ok(())
        });
        if let Some(error) = failure.as_ref().filter(|_| !engine.cancel.is_cancelled()) {
            engine.status.store_failed(error);
        }
        (wait, failure.is_some())
    }

    /// Undoes what was cut. Whether that is tried again is up to the source.
    fn prepare(&self, following: &mut Following) -> Result<()> {
        engine::recover(&self.engine)?;
        if self.engine.revisions.head()?.interrupted.is_some() {
            following.settled = None;
        }
        // A remote may take long to answer or to time out, and files are not left unguarded meanwhile.
        if matches!(*self.site.lock(), Some(Location::Git(_))) {
            engine::start_quick_repairs(&self.engine).or_else(|error| self.show_unloadable(error))?;
        }
        Ok(())
    }

    /// No source asks for a rollback by hand, so one that was cut goes on unless a newer revision has replaced it.
    fn finish_rollback_by_hand(&self) -> Result<()> {
        let cut = self.engine.revisions.head()?.interrupted.filter(|cut| cut.by_hand && !self.is_paused());
        let Some(cut) = cut else { return Ok(()) };
        match self.engine.revisions.load(cut.revision, None) {
            Ok(again) => {
                let again = Candidate { by_hand: true, ..again };
                self.serve_request(|| engine::apply(&self.engine, &again, &PassOptions::default())).map(drop)
            }
            Err(error) => self.show_unloadable(error),
        }
    }

    fn enforce(&self, resync: bool) -> Result<()> {
        if resync || !engine::is_enforcing(&self.engine) {
            let enforced = engine::enforce_stored(&self.engine, &PassOptions::default(), resync);
            self.engine.recorder.mirror.kick();
            if let Err(error) = enforced {
                return self.show_unloadable(error);
            }
        }
        self.engine.status.clear(Topic::Failed);
        Ok(())
    }

    /// A stored revision that does not load is reported, and any other error is passed on.
    fn show_unloadable(&self, error: anyhow::Error) -> Result<()> {
        let error: Unloadable = error.downcast()?;
        self.engine.status.notice(Topic::Failed, error.to_string(), Some("apply a site that loads".into()));
        Ok(())
    }
}
