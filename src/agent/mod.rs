//! The node loop.
#![allow(unused_variables)]

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::broadcast;

use crate::model::{Board, Event, Id, News, Pause, Progress, Report, Revision, RevisionNo};
use crate::store::{Store, history::Retention};
use crate::world::{EtcdConfig, World};

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub state_dir: PathBuf,
    /// With none, the remembered name, or else the host's.
    pub node: Option<String>,
    pub etcd: Option<EtcdConfig>,
    pub git: crate::source::GitAccess,
    pub allowed_signers: Option<PathBuf>,
    pub push: Option<String>,
    pub retention: Retention,
    /// Set for `run`. Without it the node does only what it is asked.
    pub resident: Option<Resident>,
}

#[derive(Clone, Debug)]
pub struct Resident {
    /// With none, the site that was last applied.
    pub site: Option<String>,
    pub replace: bool,
    pub poll: Duration,
    pub resync: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// An absolute path or a URL. With none, the stored revision.
    pub site: Option<String>,
    pub replace: bool,
    /// List unchanged resources too.
    pub all: bool,
    pub diffs: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The site has errors. Nothing was touched.
    #[error("{0}")]
    Invalid(crate::site::Diagnostics),
    /// The request cannot be met as it stands. Nothing was touched.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// How a resource is tied to others.
#[derive(Clone, Debug, Default)]
pub struct Edges {
    pub after: Vec<Id>,
    pub before: Vec<Id>,
    pub notifies: Vec<Id>,
    pub notified_by: Vec<Id>,
    pub reads: Vec<String>,
}

/// The node, for as long as this process holds its database. Its methods block.
pub struct Agent;

impl Agent {
    pub fn start(store: Arc<Store>, config: Config) -> Result<Self> {
        todo!()
    }
    pub fn node(&self) -> &str {
        todo!()
    }
    pub fn config(&self) -> &Config {
        todo!()
    }
    pub fn store(&self) -> &Arc<Store> {
        todo!()
    }
    pub fn world(&self) -> &Arc<dyn World> {
        todo!()
    }
    pub fn plan(&self, request: Request, progress: OnProgress) -> Result<Report, Error> {
        todo!()
    }
    pub fn apply(&self, request: Request, progress: OnProgress) -> Result<Report, Error> {
        todo!()
    }
    pub fn rollback(&self, to: Option<RevisionNo>, progress: OnProgress) -> Result<Report, Error> {
        todo!()
    }
    pub fn pause(&self, id: Option<Id>, duration: Duration) -> Result<Pause, Error> {
        todo!()
    }
    /// Ends one pause, or all, and gives those that it ended.
    pub fn resume(&self, id: Option<Id>) -> Result<Vec<Pause>, Error> {
        todo!()
    }
    /// Looks at the source now instead of at the next poll.
    pub fn fetch(&self) {
        todo!()
    }
    /// To be called after a report from outside was stored, so that subscribers and the mirror hear of it.
    pub fn delivery_changed(&self) {
        todo!()
    }
    pub fn board<T>(&self, read: impl FnOnce(&Board) -> T) -> Result<T> {
        todo!()
    }
    pub fn edges(&self, id: &Id) -> Result<Option<Edges>> {
        todo!()
    }
    /// Newest first.
    pub fn revisions(&self, before: Option<RevisionNo>, limit: usize) -> Result<Vec<Revision>> {
        todo!()
    }
    /// The text of an event's change: attributes, then a unified diff.
    pub fn diff(&self, event: &Event) -> Option<String> {
        todo!()
    }
    /// The graph in force, for what the board does not hold.
    pub fn graph(&self) -> Result<Option<Arc<crate::engine::graph::Graph>>> {
        todo!()
    }
    pub fn mirror(&self) -> &crate::mirror::Mirror {
        todo!()
    }
    pub fn subscribe(&self) -> broadcast::Receiver<News> {
        todo!()
    }
    /// Whether the node loop answers within this time, for a watchdog.
    pub fn is_alive(&self, within: Duration) -> bool {
        todo!()
    }
    /// Cancels what is running, and returns when everything is recorded.
    pub fn stop(&self) {
        todo!()
    }
}
