//! Order, check, journal, apply, undo and schedule. It knows no particular kind.
//!
//! Work reaches the host in two ways. A *pass* walks the whole graph in order on its caller's thread; callers run one
//! at a time, and a new revision's pass is a transaction. *Repairs* are started by events and timers, on threads of
//! their own, beside a pass. Both take batches from the one schedule, which keeps them off each other's resources.

mod batch;
mod cache;
mod diff;
mod drops;
mod enforce;
mod keeper;
mod loaded;
mod notes;
mod pass;
mod pauses;
mod plan;
mod publish;
mod quiet;
mod reads;
mod records;
mod recovery;
mod repairs;
mod report;
mod revert;
mod revisions;
mod schedule;
mod transaction;
mod upkeep;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Result;
use parking_lot::{Condvar, Mutex};
use tokio::sync::broadcast;

pub use self::batch::explain;
pub use self::diff::of_event as diff_of_event;
use self::keeper::Stash;
use self::loaded::Loaded;
pub use self::publish::Offer;
use self::records::{JOURNAL, OWED, TROUBLES, by_id, select};
pub use self::revisions::{Candidate, Unloadable, way_back};
use self::schedule::Schedule;
pub use self::schedule::pace::back_off;
use crate::mirror::Mirror;
use crate::model::{Cancel, News, Progress, Subject};
use crate::resource::{Cx, Declarations};
use crate::store::Store;
use crate::store::history::Retention;
use crate::watch::Watcher;
use crate::world::World;

pub struct Engine {
    pub node: String,
    pub store: Arc<Store>,
    pub world: Arc<dyn World>,
    pub mirror: Mirror,
    pub cancel: Cancel,
    pub news: broadcast::Sender<News>,
    retention: Retention,
    schedule: Mutex<Schedule>,
    /// Signalled whenever the schedule may have work for somebody who waits on it.
    stirred: Condvar,
    /// Only a resident agent watches and repairs.
    watcher: OnceLock<Watcher>,
    published: Mutex<publish::Published>,
    /// Held while blobs are collected, and while a revision comes to rely on those that are there.
    collecting: Mutex<()>,
    newest_event: AtomicU64,
    /// The newest event when retention was last applied.
    trimmed_at: AtomicU64,
    journal_key: AtomicU64,
    /// The journal may hold work that was cut short.
    unrecovered: AtomicBool,
    /// This process left the open transaction on purpose.
    excused: AtomicBool,
    /// The mirror has batches of a pass that it has not been told the end of.
    mirrored_pass: Mutex<Option<u64>>,
}

/// What a caller wants to hear of a pass.
#[derive(Clone, Default)]
pub struct Ask {
    /// List unchanged resources too.
    pub all: bool,
    pub diffs: bool,
    /// An operator asked, rather than the node loop.
    pub explicit: bool,
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl Ask {
    pub fn tell(&self, done: usize, total: usize, doing: &str) {
        if let Some(progress) = &self.progress {
            progress(Progress { done, total, doing: doing.to_owned() });
        }
    }
}

/// A shutdown cut the work short.
#[derive(Debug, thiserror::Error)]
#[error("interrupted; the next `holdfast apply` or agent start undoes what was half done, and tries again")]
pub struct Interrupted;

impl Engine {
    /// Reads the store and writes nothing.
    pub fn new(
        node: String,
        store: Arc<Store>,
        world: Arc<dyn World>,
        mirror: Mirror,
        retention: Retention,
    ) -> Result<Arc<Self>> {
        let mut schedule = Schedule::default();
        schedule.shared_world = world.is_shared();
        schedule.saved = by_id(&store, &TROUBLES)?;
        let newest = store.read(|view| select(view, &JOURNAL, |_| true))?.pop();
        let journal_key = newest.map_or(Ok(0), |(key, _)| key[..].try_into().map(|key| u64::from_be_bytes(key) + 1))?;
        let engine = Arc::new(Self {
            node,
            store,
            world,
            mirror,
            retention,
            cancel: Cancel::default(),
            news: broadcast::channel(64).0,
            schedule: Mutex::new(schedule),
            stirred: Condvar::new(),
            watcher: OnceLock::new(),
            published: Mutex::default(),
            collecting: Mutex::default(),
            newest_event: AtomicU64::new(0),
            trimmed_at: AtomicU64::new(0),
            journal_key: AtomicU64::new(journal_key),
            unrecovered: AtomicBool::new(true),
            excused: AtomicBool::new(false),
            mirrored_pass: Mutex::default(),
        });
        engine.load_pauses()?;
        engine.show_head()?;
        Ok(engine)
    }

    /// Cancels what is running, and returns when no repair is.
    pub fn stop(&self) {
        self.cancel.cancel();
        self.drained(|| ());
    }

    pub fn is_responsive(&self, within: Duration) -> bool {
        self.schedule.try_lock_for(within).is_some()
    }

    fn next_journal_key(&self) -> u64 {
        self.journal_key.fetch_add(1, Ordering::Relaxed)
    }

    fn cx<'a>(&'a self, stash: &'a Stash<'a>, site: &'a dyn Declarations, planning: bool) -> Cx<'a> {
        Cx {
            node: &self.node,
            state_dir: None,
            blobs: stash,
            keeper: stash,
            world: &*self.world,
            site,
            cancel: &self.cancel,
            planning,
        }
    }

    fn watch(&self, subjects: &[Subject]) {
        if let Some(watcher) = self.watcher.get() {
            watcher.add(subjects);
        }
    }

    /// Runs `work` at a moment when no repair is running, and starts none until it is done.
    fn drained<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut schedule = self.schedule.lock();
        schedule.draining = true;
        self.stirred.notify_all();
        self.stirred.wait_while(&mut schedule, |schedule| !schedule.is_idle());
        drop(schedule);
        let result = work();
        self.schedule.lock().draining = false;
        self.stirred.notify_all();
        result
    }

    /// Makes `loaded` the graph that is enforced, with `members` kept from repairs.
    fn install(&self, loaded: &Arc<Loaded>, members: &[bool]) -> Result<()> {
        if self.watcher.get().is_some() {
            self.watch(&loaded.nodes.iter().flat_map(|node| node.watches.iter().cloned()).collect::<Vec<_>>());
        }
        self.drained(|| {
            let owed = by_id(&self.store, &OWED)?;
            let mut schedule = self.schedule.lock();
            schedule.install(loaded.clone(), &owed);
            schedule.lock((0..members.len()).filter(|ix| members[*ix]));
            Ok(())
        })
    }

    fn loaded(&self) -> Option<Arc<Loaded>> {
        self.schedule.lock().loaded.clone()
    }
}
