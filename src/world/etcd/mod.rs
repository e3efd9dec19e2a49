//! The world in etcd, with its last known values in this node's database.
//!
//! One thread follows etcd into the database, and every read is answered from there, so a node that is cut off goes on
//! enforcing. A write is answered once the follower has brought it back. A key's version is its `mod_revision`.

mod follow;
mod gateway;
mod shared;
mod wire;
mod write;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread::JoinHandle;
use std::time::Instant;

use anyhow::Result;
use tokio::runtime::Handle;
use tokio::sync::{broadcast, oneshot, watch};

use self::shared::{HAS_VALUES, Shared, State};
use super::subscribers::Subscribers;
use super::tables::LAST_KNOWN;
use super::{Answer, Entry, EtcdConfig, Key, Link, TIMEOUT, Update, World, WorldError, Write, refuse, wait};
use crate::model::Cancel;
use crate::store::{Store, View, Writer};

/// Drops the last known values, which are of another world.
pub fn forget(writer: &mut Writer) -> Result<()> {
    LAST_KNOWN.clear(writer).and_then(|()| writer.clear(&HAS_VALUES))
}

pub struct Etcd {
    shared: Arc<Shared>,
    runtime: Handle,
    /// Dropping the sender stops the thread.
    thread: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Etcd {
    pub fn start(store: Arc<Store>, config: EtcdConfig) -> Result<Self> {
        let shared = Arc::new(Shared {
            heard: store.read(|view| view.get(&HAS_VALUES, &[]))?.is_some().into(),
            store,
            root: config.root(),
            config,
            subscribers: Subscribers::default(),
            state: watch::Sender::new(State::Connecting),
            first_contact_deadline: Instant::now() + TIMEOUT,
            read: false.into(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (handle, follower, (stop, stopped)) = (runtime.handle().clone(), shared.clone(), oneshot::channel());
        let thread = std::thread::Builder::new().name("etcd".into()).spawn(move || {
            runtime.spawn(follow::forever(follower));
            let _ = runtime.block_on(stopped);
            // A name lookup cannot be interrupted, and must not hold up the exit.
            runtime.shutdown_background();
        })?;
        Ok(Self { shared, runtime: handle, thread: Some((stop, thread)) })
    }

    /// Makes a one-shot command's reads fresh when etcd can be reached.
    fn await_first_contact(&self) {
        if !self.shared.read.load(Ordering::SeqCst) {
            let mut state = self.shared.state.subscribe();
            drop(wait::block_on(
                state.wait_for(State::is_settled),
                self.shared.first_contact_deadline,
                &Cancel::default(),
            ));
            self.shared.read.store(true, Ordering::SeqCst);
        }
    }

    /// A node that has never heard from etcd knows nothing, which is not the same as knowing that a key is absent.
    fn last_known(&self) -> Result<&Store, WorldError> {
        self.await_first_contact();
        if self.shared.heard.load(Ordering::SeqCst) {
            return Ok(&self.shared.store);
        }
        let reason = self.link().and_then(|link| link.reason).unwrap_or_default();
        Err(WorldError::Unavailable(format!("this node has no values from etcd yet: {reason}")))
    }

    fn start_write(&self, write: Write, own: bool) -> Result<Answer, WorldError> {
        write.check()?;
        let ((reply, answer), shared) = (oneshot::channel(), self.shared.clone());
        self.runtime.spawn(async move {
            let _ = reply.send(write::perform(&shared, &write, own).await);
        });
        Ok(answer)
    }
}

/// The thread must have let go of the database before its owner closes it.
impl Drop for Etcd {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.thread.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

impl World for Etcd {
    fn get(&self, key: &Key) -> Result<Option<Entry>, WorldError> {
        LAST_KNOWN.get(self.last_known()?, key)
    }

    fn list(
        &self,
        mapped: bool,
        prefix: &str,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<(Key, Entry)>, WorldError> {
        LAST_KNOWN.list(self.last_known()?, mapped, prefix, after, limit)
    }

    fn mapped(&self, name: &str) -> Result<Vec<(String, Entry)>, WorldError> {
        LAST_KNOWN.mapped(self.last_known()?, name)
    }

    fn submit(&self, write: Write) -> Answer {
        self.start_write(write, false).unwrap_or_else(refuse)
    }

    fn submit_own(&self, write: Write) -> Answer {
        self.start_write(write, true).unwrap_or_else(refuse)
    }

    fn is_own(&self, key: &Key) -> Result<bool, WorldError> {
        LAST_KNOWN.is_own(self.last_known()?, key)
    }

    /// Does not wait for etcd: what the first connection finds is not announced, unless something has read before it.
    fn subscribe(&self) -> broadcast::Receiver<Update> {
        self.shared.subscribers.subscribe()
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn link(&self) -> Option<Link> {
        self.await_first_contact();
        let reason = match &*self.shared.state.borrow() {
            State::Following { .. } => None,
            State::Connecting => Some("still connecting to etcd".to_owned()),
            State::Down(reason) => Some(reason.clone()),
        };
        Some(Link { urls: self.shared.config.urls.clone(), connected: reason.is_none(), reason })
    }
}
