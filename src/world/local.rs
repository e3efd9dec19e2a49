//! The world in this node's own database.
//!
//! One thread writes. Whatever queues up while it waits for the disk goes into its next commit, so a lone write waits
//! for nobody and concurrent writes share one sync.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::JoinHandle;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::{broadcast, oneshot};

use super::subscribers::Subscribers;
use super::tables::LOCAL;
use super::{Answer, Entry, Expect, Key, Link, Update, World, WorldError, Write, Written, refuse};
use crate::store::{Store, Table, View, Writer};

/// The last version issued, under the empty key.
const VERSION: Table<u64> = Table::new("world.version");

const QUEUED_WRITES: usize = 4096;
/// Under a subscriber's queue, so that one commit cannot overrun a subscriber that keeps up.
const WRITES_PER_COMMIT: usize = 512;

pub struct Local {
    store: Arc<Store>,
    subscribers: Arc<Subscribers>,
    /// Started by the first write.
    writer: Mutex<Option<(SyncSender<Job>, JoinHandle<()>)>>,
}

struct Job {
    write: Write,
    own: bool,
    reply: oneshot::Sender<Result<Written, WorldError>>,
}

impl Local {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, subscribers: Arc::default(), writer: Mutex::default() }
    }

    fn enqueue(&self, write: Write, own: bool) -> Result<Answer, WorldError> {
        write.check()?;
        let mut writer = self.writer.lock();
        let (queue, _) = match &mut *writer {
            Some(writer) => writer,
            None => writer.insert(self.start().map_err(WorldError::database)?),
        };
        let (reply, answer) = oneshot::channel();
        let busy = |_| WorldError::Unavailable(format!("{QUEUED_WRITES} writes are waiting already; try again"));
        queue.try_send(Job { write, own, reply }).map_err(busy)?;
        Ok(answer)
    }

    fn start(&self) -> Result<(SyncSender<Job>, JoinHandle<()>)> {
        let (queue, jobs) = mpsc::sync_channel(QUEUED_WRITES);
        let (store, floor, subscribers) = (self.store.clone(), self.store.version_floor()?, self.subscribers.clone());
        let thread = std::thread::Builder::new().name("world".into());
        Ok((queue, thread.spawn(move || serve(&store, floor, &subscribers, &jobs))?))
    }
}

/// The thread must have let go of the database before its owner closes it.
impl Drop for Local {
    fn drop(&mut self) {
        if let Some((queue, thread)) = self.writer.get_mut().take() {
            drop(queue);
            let _ = thread.join();
        }
    }
}

/// A key's new entry, or its deletion, and the version of that.
type Changed = (Key, Option<Entry>, u64);

/// Versions up to `floor` may have been issued before a restore.
fn serve(store: &Store, floor: u64, subscribers: &Subscribers, jobs: &Receiver<Job>) {
    while let Ok(first) = jobs.recv() {
        let (mut batch, mut changes) = (vec![first], Vec::new());
        let committed = store.write(|writer| {
            // Gathered here, so as to take in what came while another transaction held the database.
            batch.extend(jobs.try_iter().take(WRITES_PER_COMMIT - 1));
            batch.retain(|job| !job.reply.is_closed());
            let mut version = writer.get(&VERSION, &[])?.unwrap_or(0).max(floor);
            let results = batch.iter_mut().map(|job| perform(writer, job, &mut version, &mut changes));
            let results = results.collect::<Result<Vec<_>>>()?;
            writer.put(&VERSION, &[], &version)?;
            Ok(results)
        });
        let results = committed.unwrap_or_else(|error| {
            changes.clear();
            vec![Err(WorldError::database(error)); batch.len()]
        });
        for (key, entry, version) in changes {
            subscribers.changed(key, entry, version);
        }
        for (job, result) in batch.into_iter().zip(results) {
            let _ = job.reply.send(result);
        }
    }
}

/// The inner error is this write's alone; the outer one fails the whole commit.
fn perform(
    writer: &mut Writer,
    job: &mut Job,
    version: &mut u64,
    changes: &mut Vec<Changed>,
) -> Result<Result<Written, WorldError>> {
    let Write { key, value, expect } = &mut job.write;
    let current = LOCAL.version(writer, key)?;
    let as_expected = match *expect {
        Expect::Any => true,
        Expect::Absent => current.is_none(),
        Expect::Present => current.is_some(),
        Expect::Version(version) => current == Some(version),
    };
    if !as_expected {
        return Ok(Err(WorldError::Conflict { current }));
    }
    if value.is_some() || current.is_some() {
        *version += 1;
        let entry = value.take().map(|value| Entry { value, version: *version });
        LOCAL.set(writer, key, entry.as_ref())?;
        if job.own {
            LOCAL.mark_own(writer, key, entry.as_ref().map(|entry| entry.version))?;
        }
        changes.push((key.clone(), entry, *version));
    }
    Ok(Ok(Written { version: *version, existed: current.is_some() }))
}

impl World for Local {
    fn get(&self, key: &Key) -> Result<Option<Entry>, WorldError> {
        LOCAL.get(&self.store, key)
    }

    fn list(
        &self,
        mapped: bool,
        prefix: &str,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<(Key, Entry)>, WorldError> {
        LOCAL.list(&self.store, mapped, prefix, after, limit)
    }

    fn mapped(&self, name: &str) -> Result<Vec<(String, Entry)>, WorldError> {
        LOCAL.mapped(&self.store, name)
    }

    fn submit(&self, write: Write) -> Answer {
        self.enqueue(write, false).unwrap_or_else(refuse)
    }

    fn submit_own(&self, write: Write) -> Answer {
        self.enqueue(write, true).unwrap_or_else(refuse)
    }

    fn is_own(&self, key: &Key) -> Result<bool, WorldError> {
        LOCAL.is_own(&self.store, key)
    }

    fn subscribe(&self) -> broadcast::Receiver<Update> {
        self.subscribers.subscribe()
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn link(&self) -> Option<Link> {
        None
    }
}
