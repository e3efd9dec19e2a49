//! The record of what was done: the history and the mirror's outbox, and word of both to subscribers.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::broadcast;

use crate::mirror::{self, Mirror};
use crate::model::{Change, Delta, Event, Id, News, RevisionNo, What};
use crate::store::{Store, Vault, Writer, history};

pub struct Recorder {
    pub mirror: Mirror,
    store: Arc<Store>,
    news: broadcast::Sender<News>,
    /// Only a resident agent's mirror works in the background.
    resident: bool,
    newest_event: AtomicU64,
    /// The pass of which the mirror has batches, but not yet the end.
    unfinished_pass: Mutex<Option<u64>>,
}

impl Recorder {
    pub(super) fn new(store: Arc<Store>, mirror: Mirror, news: broadcast::Sender<News>, resident: bool) -> Self {
        Self { mirror, store, news, resident, newest_event: 0.into(), unfinished_pass: Mutex::default() }
    }

    /// Makes one durable commit, with the event that `write` gives.
    pub fn event(&self, write: impl FnOnce(&mut Writer) -> Result<Event>) -> Result<()> {
        let newest = self.store.write(|writer| {
            let mut event = write(writer)?;
            append(writer, [&mut event])
        })?;
        self.committed(newest, false);
        Ok(())
    }

    /// To be called after a commit, with the number of its last event.
    pub(super) fn committed(&self, newest: Option<u64>, wake_mirror: bool) {
        if let Some(newest) = newest {
            self.newest_event.fetch_max(newest, Relaxed);
            let _ = self.news.send(News::History);
        }
        if wake_mirror && self.resident {
            self.mirror.kick();
        }
    }

    /// The number of the last event that this process has recorded.
    pub(super) fn newest_event(&self) -> u64 {
        self.newest_event.load(Relaxed)
    }

    pub(super) fn tell_mirror(&self, writer: &mut Writer, batch: &mirror::Batch) -> Result<()> {
        if batch.found.is_empty() && batch.changes.is_empty() {
            return Ok(());
        }
        let earlier = if batch.ends_pass { None } else { self.unfinished_pass.lock().replace(batch.pass) };
        if let Some(pass) = earlier.filter(|pass| *pass != batch.pass) {
            mirror::enqueue(writer, &mirror::Batch { pass, ends_pass: true, ..Default::default() })?;
        }
        mirror::enqueue(writer, batch)
    }

    pub(super) fn take_unfinished_pass(&self) -> Option<u64> {
        self.unfinished_pass.lock().take()
    }
}

/// An empty batch for the mirror. With no `pass`, it is a pass of its own.
pub fn mirror_batch(pass: Option<u64>, revision: Option<RevisionNo>) -> mirror::Batch {
    let ends_pass = pass.is_none();
    mirror::Batch { pass: pass.unwrap_or_else(|| fastrand::u64(..)), ends_pass, revision, ..Default::default() }
}

/// Appends events to the history and logs them. Gives the number of the last.
pub fn append<'a>(writer: &mut Writer, events: impl IntoIterator<Item = &'a mut Event>) -> Result<Option<u64>> {
    let mut events: Vec<&mut Event> = events.into_iter().collect();
    history::append_all(writer, events.iter_mut().map(|event| &mut **event))?;
    for event in &events {
        let what = event.what.as_str();
        let id = event.id.as_ref().map(Id::as_str);
        match event.what {
            What::Failed | What::Contested | What::RolledBack | What::Refused => {
                tracing::warn!(id, "{what}: {}", event.detail.as_ref().unwrap_or(&event.summary));
            }
            _ => tracing::info!(id, "{what}: {}", event.summary),
        }
    }
    Ok(events.last().map(|event| event.seq))
}

/// The first line of an error, which anyone may see.
pub fn headline(reason: &str) -> &str {
    reason.lines().next().unwrap_or_default()
}

pub fn about_revision(what: What, number: RevisionNo, how: &str, reason: Option<&str>) -> Event {
    let cause = reason.map(|reason| format!(": {}", headline(reason))).unwrap_or_default();
    let summary = format!("revision {number} {how}{cause}");
    Event { detail: reason.map(str::to_owned), ..Event::new(what, Some(number), summary) }
}

/// Copies into an event as much of a change as may be stored in clear.
pub fn describe_change(event: &mut Event, change: &Change, sensitive: bool, vault: &Vault) {
    let shown = |value: &Option<String>| value.as_deref().filter(|_| !sensitive).map(|value| vault.redact(value));
    let delta = |delta: &Delta| Delta { field: delta.field.clone(), from: shown(&delta.from), to: shown(&delta.to) };
    event.deltas = change.deltas.iter().map(delta).collect();
    event.before = change.before;
    event.after = change.after.as_ref().filter(|_| !sensitive).map(|body| body.content);
    event.removed = change.removed.clone();
    event.excerpt = change.excerpt.clone().or(event.excerpt.take());
    event.removes = change.removes;
    event.sensitive = sensitive;
}
