//! The parts of the engine that own state.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::crashes::Crashes;
use super::journal::Journal;
use super::kept::KeptBlobs;
use super::loaded::Loaded;
use super::panics::contain;
use super::recorder::Recorder;
use super::records::{OWED, TROUBLES, by_id};
use super::revisions::{Revisions, Unloadable};
use super::running::Running;
use super::schedule::Schedule;
use super::scheduler::Scheduler;
use super::status::Status;
use super::upgrade_state::UpgradeState;
use crate::mirror::Mirror;
use crate::model::{Board, Cancel, Digest};
use crate::resource::{Cx, Declarations, KINDS, TransactionStage};
use crate::store::Store;
use crate::store::history::Retention;
use crate::world::World;

pub struct Engine {
    pub node: String,
    pub store: Arc<Store>,
    pub world: Arc<dyn World>,
    /// Set at shutdown.
    pub cancel: Cancel,
    pub revisions: Revisions,
    pub status: Status,
    pub recorder: Recorder,
    pub scheduler: Scheduler,
    pub running: Running,
    pub crashes: Crashes,
    pub upgrade: UpgradeState,
    pub(super) journal: Journal,
    /// The revision that was loaded from the store and is not installed yet. It is locked during the load, so that
    /// callers who come meanwhile share one.
    awaiting_install: Mutex<Option<Arc<Loaded>>>,
}

impl Engine {
    /// Writes nothing to the database.
    pub fn new(
        node: String,
        store: Arc<Store>,
        world: Arc<dyn World>,
        mirror: Mirror,
        retention: Retention,
        resident: bool,
    ) -> Result<Arc<Self>> {
        let cancel = Cancel::default();
        let crashes = Crashes::open(store.clone(), resident);
        let schedule = Schedule::new(world.is_shared(), by_id(&store, &TROUBLES)?, crashes.suspects());
        let status = Status::new(resident);
        let engine = Self {
            revisions: Revisions::new(store.clone(), node.clone(), retention),
            recorder: Recorder::new(store.clone(), mirror, status.news.clone(), resident),
            journal: Journal::open(store.clone())?,
            scheduler: Scheduler::new(schedule),
            running: Running::new(cancel.clone()),
            upgrade: UpgradeState::new(store.state_dir()),
            awaiting_install: Mutex::default(),
            cancel,
            crashes,
            status,
            node,
            store,
            world,
        };
        engine.show_head()?;
        Ok(Arc::new(engine))
    }

    /// Cancels what is running, and returns when no repair is.
    pub fn stop(&self) {
        self.running.shut_down();
        self.scheduler.wait_until_idle();
    }

    /// A snapshot of how the node stands. While no graph is installed, its rows come from the stored outline.
    pub fn board(&self) -> Result<Board> {
        let mut board = self.status.snapshot();
        self.scheduler.fill_in(&mut board, || self.revisions.outline())?;
        Ok(board)
    }

    /// The revision in force. It is loaded from the store unless it is the one that is installed.
    pub fn load_in_force(&self) -> Result<Option<Arc<Loaded>>> {
        let Some(number) = self.revisions.head()?.revision else { return Ok(None) };
        let is_in_force = |loaded: &Arc<Loaded>| loaded.revision == number;
        if let Some(loaded) = self.scheduler.installed().filter(is_in_force) {
            return Ok(Some(loaded));
        }
        let mut awaiting = self.awaiting_install.lock();
        if let Some(loaded) = awaiting.clone().filter(is_in_force) {
            return Ok(Some(loaded));
        }
        let noted = self.crashes.attempt("the stored revision", || Digest::of(&number.0.to_be_bytes()));
        let _noted = noted.map_err(|set_aside| Unloadable(number, set_aside.to_string()))?;
        *awaiting = Some(Loaded::new(number, self.revisions.load(number, None)?.graph));
        Ok(awaiting.clone())
    }

    pub(super) fn show_head(&self) -> Result<()> {
        self.status.show_head(&self.revisions, self.journal.transaction()?.map(|open| open.revision))
    }

    /// Makes `loaded` the graph that is enforced. A transaction gives its `members`, which repairs then leave alone.
    pub(super) fn install(&self, loaded: &Arc<Loaded>, members: Option<&[bool]>) -> Result<()> {
        self.scheduler.install(loaded, members, || by_id(&self.store, &OWED))?;
        // A newer revision must not wait for a load of the stored one, which may never end.
        drop(self.awaiting_install.try_lock().and_then(|mut awaiting| awaiting.take()));
        Ok(())
    }

    /// Tells the schedule of notifications that something other than a batch has stored.
    pub(super) fn reload_owed(&self) -> Result<()> {
        self.scheduler.owe(&by_id(&self.store, &OWED)?);
        Ok(())
    }

    /// The kinds only tidy up here, so a failure is logged and the transaction goes on.
    pub(super) fn tell_kinds(&self, site: &dyn Declarations, stage: TransactionStage) {
        let kept = KeptBlobs::new(&self.store, None);
        for kind in KINDS {
            if let Err(error) = contain(|| kind.on_transaction(&self.cx(&kept, site, &self.cancel), stage)) {
                tracing::warn!("cannot tidy up what was kept for a rollback: {error:#}");
            }
        }
    }

    pub(super) fn cx<'a>(&'a self, kept: &'a KeptBlobs<'a>, site: &'a dyn Declarations, cancel: &'a Cancel) -> Cx<'a> {
        Cx {
            node: &self.node,
            state_dir: self.store.state_dir(),
            blobs: kept,
            keeper: kept,
            world: &*self.world,
            site,
            cancel,
            planning: false,
        }
    }
}
