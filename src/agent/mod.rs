//! The node loop. One-shot commands run the same passes, with no watching and no loop around them.
//!
//! Turns of the loop and requests that change the host run one at a time. Repairs, plans and everything that only reads
//! go on beside them.

mod admission;
mod commit;
mod confirm;
mod difference;
mod follow;
mod hangs;
mod identity;
mod lifeline;
mod load;
mod node;
mod pin;
mod reboot;
mod requests;
mod resident;
mod rollback;
mod stops;
#[cfg(test)]
mod tests;
mod types;
mod unpack;
mod upgrade;
mod wakeup;
mod window;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::broadcast;

pub use self::admission::NEEDS_REPLACE;
pub use self::confirm::WITHDRAWN;
use self::hangs::Wanted;
use self::node::Node;
pub use self::types::*;
use self::wakeup::Cause;
use crate::compile::Graph;
use crate::engine::{self, Engine, Rejected};
use crate::mirror::Mirror;
use crate::model::{Board, Event, Id, News, Pause, Report, Revision, RevisionNo, Subject};
use crate::preview::Difference;
use crate::store::Store;
use crate::world::{self, World};

/// The node, for as long as this process holds its database. Its methods block.
pub struct Agent {
    node: Arc<Node>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Agent {
    pub fn start(store: Arc<Store>, mut config: Config) -> Result<Self> {
        config.allowed_signers = identity::signers(&store, &config)?;
        let name = identity::name(&store, config.node.as_deref())?;
        let world = world::open(store.clone(), config.etcd.as_ref())?;
        let mirror = Mirror::start(store.clone(), &config.state_dir, &name, config.push.as_deref(), config.git.clone());
        let engine = Engine::new(name, store, world, mirror, config.retention, config.resident.is_some())?;
        engine::load_pauses(&engine)?;
        let node = Arc::new(Node::new(engine, config));
        node.note_reboot_required();
        node.prepare_for_upgrades();
        let thread = node.config.resident.clone().map(|resident| node.start_loop(resident)).transpose()?;
        Ok(Self { node, thread: Mutex::new(thread) })
    }

    pub fn node(&self) -> &str {
        &self.node.engine.node
    }

    pub fn config(&self) -> &Config {
        &self.node.config
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.node.engine.store
    }

    pub fn world(&self) -> &Arc<dyn World> {
        &self.node.engine.world
    }

    pub fn mirror(&self) -> &Mirror {
        &self.node.engine.recorder.mirror
    }

    pub fn plan(&self, request: Request, progress: OnProgress) -> Result<Report, Error> {
        self.node.plan(&request, progress)
    }

    pub fn apply(&self, request: Request, progress: OnProgress) -> Result<Report, Error> {
        let wanted = request.site.as_deref().map_or(Wanted::Stored, Wanted::Site);
        self.node.on_request(wanted, |following| self.node.apply(following, &request, progress))
    }

    pub fn rollback(&self, to: Option<RevisionNo>, progress: OnProgress) -> Result<Report, Error> {
        self.node.on_request(Wanted::Rollback, |following| self.node.roll_back(following, to, progress))
    }

    /// Commits the revision that awaits confirmation. With `revision`, only if it is that one.
    pub fn confirm(&self, revision: Option<RevisionNo>) -> Result<Report, Error> {
        self.node.on_request(Wanted::Stored, |following| self.node.confirm(following, revision))
    }

    /// The site that the node loop follows.
    pub fn follows(&self) -> Option<String> {
        self.node.site.lock().as_ref().filter(|_| self.config().resident.is_some()).map(ToString::to_string)
    }

    /// The site of the revision in force, if that was applied without being followed.
    pub fn pinned_site(&self) -> Result<Option<String>> {
        let revisions = &self.node.engine.revisions;
        let in_force = revisions.head()?.pin.map(|_| revisions.in_force()).transpose()?.flatten();
        Ok(in_force.map(|revision| revision.site))
    }

    /// If the revision in force has a window, whether that is closed.
    pub fn window(&self) -> Result<Option<Option<window::Closed>>> {
        let in_force = self.node.engine.revisions.in_force()?.filter(|revision| revision.settings.window.is_some());
        Ok(in_force.map(|revision| window::closed(&revision.settings, Some(&revision))))
    }

    /// What would make the node safer. None of it is a fault.
    pub fn suggestions(&self) -> Result<Vec<String>> {
        Ok(self.node.lifeline_suggestion()?.into_iter().collect())
    }

    pub fn plan_rollback(&self, to: Option<RevisionNo>, progress: OnProgress) -> Result<Report, Error> {
        self.node.plan_rollback(to, progress)
    }

    /// The revision that a rollback from this one would return to.
    pub fn way_back(&self, from: RevisionNo) -> Result<Option<RevisionNo>> {
        self.node.engine.revisions.way_back(from)
    }

    /// The revision that the agent does not take again by itself.
    pub fn rejected(&self) -> Result<Option<Rejected>> {
        Ok(self.node.engine.revisions.head()?.rejected)
    }

    pub fn pause(&self, id: Option<Id>, duration: Duration) -> Result<Pause, Error> {
        if duration > LONGEST_PAUSE {
            return Err(Error::Refused("a pause lasts at most 30 days; for longer, set `enforce: false`".into()));
        }
        let pause = engine::pause(&self.node.engine, id, duration)?;
        // The node loop may be waiting for the end of a pause that this one replaces.
        self.fetch();
        Ok(pause)
    }

    pub fn longer_pause(&self, id: Option<&Id>, duration: Duration) -> Result<Option<Pause>> {
        engine::longer_pause(&self.node.engine, id, duration)
    }

    /// Ends one pause, or all, and gives those that it ended.
    pub fn resume(&self, id: Option<Id>) -> Result<Vec<Pause>, Error> {
        let ended = engine::resume(&self.node.engine, id.as_ref())?;
        self.fetch();
        Ok(ended)
    }

    /// Looks at the source now instead of at the next poll.
    pub fn fetch(&self) {
        self.node.wakeup.wake(Cause::Asked);
    }

    /// As [`Self::fetch`], and tells whether the node loop has dealt with what it found within this time.
    pub fn look_at_source(&self, within: Duration) -> bool {
        self.node.config.resident.is_none() || self.node.wakeup.wait_for_turn(within, &self.node.engine.cancel)
    }

    /// To be called after a report from outside was stored, so that subscribers and the mirror hear of it.
    pub fn delivery_changed(&self) {
        engine::publish(&self.node.engine);
        self.node.engine.status.announce();
    }

    pub fn board<T>(&self, read: impl FnOnce(&Board) -> T) -> Result<T> {
        self.node.engine.board().map(|board| read(&board))
    }

    /// The graph in force, for what the board does not hold.
    pub fn graph(&self) -> Result<Option<Arc<Graph>>> {
        let engine = &self.node.engine;
        let loaded = engine.scheduler.installed().map_or_else(|| engine.load_in_force(), |loaded| Ok(Some(loaded)))?;
        Ok(loaded.map(|loaded| loaded.graph.clone()))
    }

    /// Whether [`Self::graph`] has one at hand, and so need not load it.
    pub fn has_graph(&self) -> bool {
        self.node.engine.scheduler.installed().is_some()
    }

    pub fn edges(&self, id: &Id) -> Result<Option<Edges>> {
        let Some(graph) = self.graph()? else { return Ok(None) };
        let Some(ix) = graph.find(id) else { return Ok(None) };
        let node = &graph.nodes[ix];
        let id_of = |other: &usize| graph.nodes[*other].id.clone();
        let shown = |read: &Subject| self.store().vault().redact(&read.to_string());
        Ok(Some(Edges {
            after: node.after.iter().map(id_of).collect(),
            before: node.before.iter().map(id_of).collect(),
            notifies: node.notifies.iter().map(id_of).collect(),
            notified_by: node
                .after
                .iter()
                .filter(|sender| graph.nodes[**sender].notifies.contains(&ix))
                .map(id_of)
                .collect(),
            reads: self.node.engine.scheduler.reads_of(id).iter().map(shown).collect(),
        }))
    }

    pub fn revision(&self, number: RevisionNo) -> Result<Option<Revision>> {
        self.node.engine.revisions.get(number)
    }

    /// Newest first.
    pub fn revisions(&self, before: Option<RevisionNo>, limit: usize) -> Result<Vec<Revision>> {
        self.node.engine.revisions.list(before, limit)
    }

    /// What `to` declares differently from `from`. With no `from`, all of it is new.
    pub fn difference(&self, from: Option<RevisionNo>, to: RevisionNo) -> Result<Difference> {
        self.node.difference(from, to)
    }

    /// The text of an event's change: attributes, then a unified diff.
    pub fn diff(&self, event: &Event) -> Option<String> {
        engine::diff_of_event(&**self.store(), event)
    }

    pub fn subscribe(&self) -> broadcast::Receiver<News> {
        self.node.engine.status.news.subscribe()
    }

    /// Whether a new version of Holdfast is on trial. What is written meanwhile would be lost if it fails.
    pub fn is_on_trial(&self) -> bool {
        self.node.engine.upgrade.is_on_trial()
    }

    /// Undoes the revision that was to upgrade Holdfast.
    pub fn take_upgrade_back(&self, fault: Option<&crate::host::upgrade::Fault>) -> Result<()> {
        engine::upgrade::take_back(&self.node.engine, fault)
    }

    /// Whether the node loop answers within this time, for a watchdog.
    pub fn is_alive(&self, within: Duration) -> bool {
        self.thread.lock().as_ref().is_none_or(|thread| !thread.is_finished())
            && self.node.engine.scheduler.is_responsive(within)
    }

    /// Cancels what is running, and returns when everything is recorded.
    pub fn stop(&self) {
        self.node.engine.stop();
        self.fetch();
        let thread = self.thread.lock().take();
        drop(thread.map(JoinHandle::join));
        // A revision that is still unconfirmed is left for the next start to undo.
        drop(self.node.following.lock().unconfirmed.take());
        self.node.hand_over().unwrap_or_else(|error| tracing::warn!("{error:#}"));
        self.node.engine.crashes.stop_cleanly();
        self.mirror().stop();
    }
}

const LONGEST_PAUSE: Duration = Duration::from_secs(30 * 24 * 3600);
