//! What the mirror has yet to commit, kept in the store in the order that it happened.
//!
//! The outbox is capped by size. Past the cap only the latest state of each resource is kept, so a mirror that cannot
//! be written for months loses commits and never state.

use std::ops::Bound::Unbounded;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::report::NodeState;
use crate::model::{Description, Id, ModuleName, RevisionNo, What};
use crate::store::{Store, Table, View, Writer};

const OUTBOX: &str = "mirror.outbox";
const ENTRIES: Table<Entry> = Table::new(OUTBOX);
const QUEUE: Table<Queue> = Table::new("mirror.queue");
const OVERFLOW: Table<Observation> = Table::new("mirror.overflow");
const NODE: Table<Latest> = Table::new("mirror.node");

const CAP: u64 = 64 << 20;

/// What one store transaction has to tell the mirror.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// Batches of one pass carry the same number. Passes may interleave.
    pub pass: u64,
    /// This batch is the last of its pass. A crash may leave a pass with no last batch.
    pub ends_pass: bool,
    pub revision: Option<RevisionNo>,
    /// As found, before any change. Most of it may be what the mirror has already.
    pub found: Vec<Observation>,
    pub changes: Vec<Mirrored>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    pub id: Id,
    pub module: ModuleName,
    /// `None` takes the resource out of the mirror.
    pub state: Option<Description>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirrored {
    pub after: Observation,
    pub what: What,
    pub summary: String,
    pub seq: u64,
    pub at: Timestamp,
}

/// The type parameter lets a batch be written without being copied.
#[derive(Debug, Serialize, Deserialize)]
pub struct Entry<B = Batch> {
    pub batch: B,
    pub at: Timestamp,
    pub bytes: u64,
    /// The batch stands for this many changes that did not fit.
    pub folded: Option<u64>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    next: u64,
    bytes: u64,
    pub changes: u64,
    /// Passes that have entries here and are not over.
    pub open: Vec<u64>,
    /// The number of changes in the overflow, while there is one.
    folded: Option<u64>,
}

impl Batch {
    fn observations(&self) -> impl Iterator<Item = &Observation> {
        self.found.iter().chain(self.changes.iter().map(|change| &change.after))
    }

    /// An estimate of its size in the store.
    fn bytes(&self) -> u64 {
        let fields = |seen: &Observation| -> usize {
            seen.state.iter().flatten().map(|(key, value)| 4 + key.len() + value.len()).sum()
        };
        let observations =
            self.observations().map(|seen| 24 + seen.id.as_str().len() + seen.module.len() + fields(seen));
        let changes = self.changes.iter().map(|change| 72 + change.summary.len());
        128 + observations.chain(changes).sum::<usize>() as u64
    }
}

/// Puts a batch in the outbox, as part of the caller's transaction.
pub fn enqueue(writer: &mut Writer, batch: &Batch) -> Result<()> {
    enqueue_capped(writer, batch, CAP)
}

pub fn enqueue_capped(writer: &mut Writer, batch: &Batch, cap: u64) -> Result<()> {
    let mut queue = queue(writer)?;
    let was_open = queue.open.contains(&batch.pass);
    if batch.observations().next().is_none() && !(was_open && batch.ends_pass) {
        return Ok(());
    }
    queue.open.retain(|pass| *pass != batch.pass);
    queue.changes += batch.changes.len() as u64;
    if queue.folded.is_some() || queue.bytes >= cap {
        *queue.folded.get_or_insert(0) += batch.changes.len() as u64;
        for seen in batch.observations() {
            writer.put(&OVERFLOW, seen.id.as_str().as_bytes(), seen)?;
        }
    } else {
        queue.open.extend((!batch.ends_pass).then_some(batch.pass));
        append(writer, &mut queue, batch, None)?;
    }
    writer.put(&QUEUE, b"", &queue)
}

fn append(writer: &mut Writer, queue: &mut Queue, batch: &Batch, folded: Option<u64>) -> Result<()> {
    let entry = Entry { batch, at: Timestamp::now(), bytes: batch.bytes(), folded };
    writer.put(&Table::new(OUTBOX), &queue.next.to_be_bytes(), &entry)?;
    queue.next += 1;
    queue.bytes += entry.bytes;
    Ok(())
}

/// Records what `node.yaml` is to say, as part of the caller's transaction. Writes nothing if that is unchanged.
pub fn enqueue_node(writer: &mut Writer, state: &NodeState) -> Result<()> {
    let (mut state, last) = (state.public(), node(writer)?);
    state.facts = match state.facts {
        Some(facts) => Some(facts).filter(|facts| !facts.is_empty()),
        None => last.as_ref().and_then(|last| last.state.facts.clone()),
    };
    let since = match last {
        Some(last) if last.state == state => return Ok(()),
        Some(last) if last.state.stage() == state.stage() => last.since,
        _ => Timestamp::now(),
    };
    writer.put(&NODE, b"", &Latest { state, since })
}

/// The newest state of the node, and since when it has been at that stage.
#[derive(Serialize, Deserialize)]
pub struct Latest {
    pub state: NodeState,
    pub since: Timestamp,
}

pub fn node(view: &impl View) -> Result<Option<Latest>> {
    view.get(&NODE, b"")
}

pub fn queue(view: &impl View) -> Result<Queue> {
    Ok(view.get(&QUEUE, b"")?.unwrap_or_default())
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.bytes == 0 && self.folded.is_none()
    }
}

/// The oldest entries, and the keys to [`remove`] them by.
#[derive(Default)]
pub struct Chunk {
    pub entries: Vec<Entry>,
    keys: Vec<Vec<u8>>,
    /// The outbox holds no later entry.
    pub is_last: bool,
}

/// Reads entries until `wants_more` has had enough.
pub fn oldest(view: &impl View, mut wants_more: impl FnMut(&Entry) -> bool) -> Result<Chunk> {
    let mut chunk = Chunk::default();
    view.scan(&ENTRIES, (Unbounded, Unbounded), false, |key, entry| {
        let more = wants_more(&entry);
        chunk.keys.push(key.to_owned());
        chunk.entries.push(entry);
        Ok(more)
    })?;
    let queue = queue(view)?;
    chunk.is_last = queue.folded.is_none() && queue.bytes == chunk.entries.iter().map(|entry| entry.bytes).sum::<u64>();
    Ok(chunk)
}

pub fn remove(writer: &mut Writer, chunk: &Chunk) -> Result<()> {
    let mut queue = queue(writer)?;
    for (key, entry) in chunk.keys.iter().zip(&chunk.entries) {
        writer.delete(&ENTRIES, key)?;
        queue.bytes = queue.bytes.saturating_sub(entry.bytes);
        queue.changes = queue.changes.saturating_sub(entry.folded.unwrap_or(entry.batch.changes.len() as u64));
    }
    if queue.bytes == 0 {
        queue.open.clear();
    }
    writer.put(&QUEUE, b"", &queue)
}

/// Makes an entry of the overflow once all that came before it is committed.
pub fn admit_overflow(store: &Store) -> Result<()> {
    if !store.read(queue).map(|queue| queue.bytes == 0 && queue.folded.is_some())? {
        return Ok(());
    }
    store.write_lazily(|writer| {
        let mut queue = queue(writer)?;
        let mut batch = Batch { ends_pass: true, ..Batch::default() };
        writer.each(&OVERFLOW, |_, seen| {
            batch.found.push(seen);
            Ok(())
        })?;
        writer.clear(&OVERFLOW)?;
        let folded = queue.folded.take();
        append(writer, &mut queue, &batch, folded)?;
        writer.put(&QUEUE, b"", &queue)
    })
}
