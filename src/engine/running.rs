//! The work that is under way, each piece with a cancellation of its own.
//!
//! A shutdown cancels all of it. A newer revision cancels only what has run for too long.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::model::{Cancel, Digest};

/// What work that was cancelled, but not by a shutdown, fails with.
pub const REPLACED: &str = "it was cancelled, because it had run for too long while a newer revision was waiting";

struct Entry {
    /// The digest of the revision that the work is for, unless only a shutdown may cancel it.
    revision: Option<Digest>,
    since: Instant,
    cancel: Cancel,
}

pub struct Running {
    shutdown: Cancel,
    entries: Mutex<BTreeMap<u64, Entry>>,
}

/// One piece of work, for as long as this value lives.
pub struct Ticket<'a> {
    pub cancel: Cancel,
    running: &'a Running,
    key: u64,
}

impl Running {
    pub(super) fn new(shutdown: Cancel) -> Self {
        Self { shutdown, entries: Mutex::default() }
    }

    pub fn start(&self, revision: Option<Digest>) -> Ticket<'_> {
        let mut entries = self.entries.lock();
        let key = entries.last_key_value().map_or(0, |(key, _)| key + 1);
        let cancel = Cancel::default();
        if self.shutdown.is_cancelled() {
            cancel.cancel();
        }
        entries.insert(key, Entry { revision, since: Instant::now(), cancel: cancel.clone() });
        Ticket { cancel, running: self, key }
    }

    pub(super) fn shut_down(&self) {
        self.shutdown.cancel();
        self.entries.lock().values().for_each(|entry| entry.cancel.cancel());
    }

    pub fn any_overdue(&self, limit: Duration) -> bool {
        self.entries.lock().values().any(|entry| entry.revision.is_some() && entry.since.elapsed() >= limit)
    }

    /// Cancels what has run for `limit` on behalf of a revision whose digest `is_replaced` picks.
    pub fn cancel_overdue(&self, limit: Duration, is_replaced: impl Fn(Digest) -> bool) {
        let entries = self.entries.lock();
        let overdue = entries.values().filter(|entry| entry.since.elapsed() >= limit);
        overdue.filter(|entry| entry.revision.is_some_and(&is_replaced)).for_each(|entry| entry.cancel.cancel());
    }
}

impl Ticket<'_> {
    /// Gives the true cause for an error of work that a newer revision has cancelled.
    pub fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let was_replaced = self.cancel.is_cancelled() && !self.running.shutdown.is_cancelled();
        if was_replaced { anyhow::anyhow!(REPLACED) } else { error }
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        self.running.entries.lock().remove(&self.key);
    }
}
