//! The loop of a resident agent: recover, follow the site, enforce, and sleep until there is a reason to wake.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::{Condvar, Mutex};

use super::follow::Following;
use super::{Node, Resident, identity};
use crate::engine::{self, Candidate, Interrupted, PassOptions, back_off};
use crate::host::boot::REBOOT_REQUIRED;
use crate::host::own_unit;
use crate::model::{Subject, Topic};
use crate::watch::{Signal, Watcher};

/// An editor's save is several events; the site is read once they have stopped for this long.
const SETTLE: Duration = Duration::from_millis(50);
const LONGEST_SETTLE: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ring {
    /// Look at the source now.
    Look,
    /// A file of the site was touched.
    Edited,
}

#[derive(Default)]
pub struct Bell {
    rung: Mutex<Option<Ring>>,
    heard: Condvar,
}

impl Bell {
    pub fn ring(&self, ring: Ring) {
        let mut rung = self.rung.lock();
        *rung = (*rung).max(Some(ring));
        self.heard.notify_all();
    }

    fn wait(&self, until: Instant) -> Option<Ring> {
        let mut rung = self.rung.lock();
        self.heard.wait_while_until(&mut rung, |rung| rung.is_none(), until);
        rung.take()
    }
}

impl Node {
    pub(super) fn reside(self: &Arc<Self>, resident: Resident) -> Result<JoinHandle<()>> {
        identity::remember(&self.engine.store, &self.engine.node)
            .unwrap_or_else(|error| self.engine.status.store_failed(&error));
        engine::start_repairs(&self.engine)?;
        *self.lane.lock() =
            Following::new(resident.site.clone().or(self.engine.revisions.head()?.site).as_deref(), resident.replace);
        let (node, watcher) = (self.clone(), self.watch_own_files()?);
        Ok(thread::Builder::new().name("node".into()).spawn(move || node.run(&resident, &watcher))?)
    }

    /// Watches the site, the node's key and the system's request for a reboot.
    fn watch_own_files(self: &Arc<Self>) -> Result<Watcher> {
        let (node, [key, reboot]) = (Arc::downgrade(self), self.own_files());
        let watcher = Watcher::start(Arc::new(move |signal| {
            let Some(node) = node.upgrade() else { return };
            let Signal::Changed(subjects) = signal else { return node.bell.ring(Ring::Edited) };
            for subject in subjects {
                if subject == key {
                    node.engine.scheduler.touch(&[Subject::NodeKey]);
                } else if subject == reboot {
                    node.note_reboot_required();
                } else {
                    node.bell.ring(Ring::Edited);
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
        let later = |wait: Duration| Instant::now() + wait.min(Duration::from_secs(365 * 24 * 3600));
        let (mut next_look, mut next_resync, mut failures) = (Instant::now(), later(resident.resync), 0);
        self.engine.recorder.mirror.kick();
        while !self.engine.cancel.is_cancelled() {
            let (look, resync) = (Instant::now() >= next_look, Instant::now() >= next_resync);
            match self.turn(resident, watcher, look, resync) {
                Ok(wait) => (next_look, failures) = (wait.map_or(next_look, later), 0),
                Err(error) if error.is::<Interrupted>() => return,
                Err(error) => {
                    self.engine.status.store_failed(&error);
                    failures += 1;
                    next_look = later(back_off(failures, LONGEST_RETRY));
                }
            }
            if resync {
                next_resync = later(resident.resync);
            }
            crate::host::memory::release();
            let Some(mut ring) = self.bell.wait(next_look.min(next_resync)) else { continue };
            let patience = later(LONGEST_SETTLE);
            while ring == Ring::Edited && Instant::now() < patience {
                ring = self.bell.wait(later(SETTLE)).unwrap_or(Ring::Look);
            }
            next_look = Instant::now();
        }
    }

    /// After a look at the source, gives the time until the next.
    fn turn(&self, resident: &Resident, watcher: &Watcher, look: bool, resync: bool) -> Result<Option<Duration>> {
        let (mut lane, ask) = (self.lane.lock(), PassOptions::default());
        engine::recover(&self.engine)?;
        if let Some(cut) = self
            .engine
            .revisions
            .head()?
            .interrupted
            .filter(|_| self.engine.scheduler.pauses().last_end(std::time::Instant::now(), |_| false).is_none())
        {
            let again = self.engine.revisions.load(cut.revision, None)?;
            engine::apply(&self.engine, &Candidate { by_hand: cut.by_hand, ..again }, &ask)?;
        }
        // A remote may take long to answer or to time out, and the host is not left unguarded meanwhile.
        if lane.is_remote() && !engine::is_enforcing(&self.engine) {
            self.enforce(false)?;
        }
        let wait = look.then(|| self.follow(&mut lane, watcher, resident.poll)).transpose()?;
        if resync || !engine::is_enforcing(&self.engine) {
            self.enforce(resync)?;
            self.engine.recorder.mirror.kick();
        }
        engine::publish(&self.engine);
        let wait = wait.map(|wait| self.until_reboot().map(|until| wait.min(until.unwrap_or(wait)))).transpose()?;
        self.reboot_if_due()?;
        own_unit::restart_if_owed().unwrap_or_else(|error| tracing::warn!("cannot restart the agent: {error:#}"));
        Ok(wait)
    }

    fn enforce(&self, resync: bool) -> Result<()> {
        match engine::enforce_stored(&self.engine, &PassOptions::default(), resync) {
            Err(error) if error.is::<crate::engine::Unloadable>() => {
                self.engine.status.notice(Topic::Failed, format!("{error:#}"), Some("apply a site that loads".into()));
                Ok(())
            }
            enforced => enforced.map(|_| self.engine.status.clear(Topic::Failed)),
        }
    }
}
