//! Encrypting what was stored in clear before it was known to be a secret, and erasing the clear copies.
//!
//! Whoever replaces a reference to a clear blob schedules that blob for erasure in the same commit, so a crash at any
//! point leaves the rest of the work on record.

use std::collections::{HashMap, HashSet};
use std::io;

use anyhow::Result;

use super::blob_tables::HEADS;
use super::{Store, Table, View, Writer, history};
use crate::model::{Blobs, Content, Digest, Event, Id};

/// The digests of clear blobs to delete. The empty key stays until the file has been written afresh.
const ERASURES: Table<()> = Table::new("store.erasures");
const EVENTS_PER_COMMIT: usize = 256;

/// Which part of the history is about a secret.
pub trait Secret {
    fn is_resource(&self, id: &Id) -> bool;
    /// Asked of each file that a change removed beside its own object, as a purge does.
    fn is_path(&self, path: &str) -> bool;
}

/// Makes sealed copies of clear blobs, each once.
pub struct Sealer<'a> {
    store: &'a Store,
    sealed: HashMap<Digest, Content>,
    unscheduled: Vec<Digest>,
}

impl<'a> Sealer<'a> {
    pub fn new(store: &'a Store) -> Self {
        Self { store, sealed: HashMap::new(), unscheduled: Vec::new() }
    }

    /// Not for use inside a transaction. Content that is no longer kept gets a name that says nothing of it.
    pub fn seal(&mut self, clear: Content) -> Result<Content> {
        if clear.sealed {
            return Ok(clear);
        }
        if let Some(sealed) = self.sealed.get(&clear.digest) {
            return Ok(*sealed);
        }
        let sealed = match Blobs::open(self.store, &clear) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                Content { digest: self.store.vault().keyed(&clear.digest)?, sealed: true, ..clear }
            }
            opened => self.store.import(&mut opened?, true)?,
        };
        self.sealed.insert(clear.digest, sealed);
        self.unscheduled.push(clear.digest);
        Ok(sealed)
    }

    /// To be called in each commit that replaces something clear.
    pub fn schedule_erasure(&mut self, writer: &mut Writer) -> Result<()> {
        writer.put(&ERASURES, b"", &())?;
        self.unscheduled.drain(..).try_for_each(|digest| writer.put(&ERASURES, &digest.0, &()))
    }

    /// Makes these events what they would be had they been sensitive when they were recorded.
    pub fn seal_events(&mut self, seqs: &[u64], secret: &impl Secret) -> Result<()> {
        for seqs in seqs.chunks(EVENTS_PER_COMMIT) {
            let mut sealed = Vec::new();
            for seq in seqs {
                let Some(event) = self.store.read(|view| history::get(view, *seq))? else { continue };
                sealed.push(self.sealed_event(event, secret)?);
            }
            let store = self.store;
            store.write(|writer| {
                sealed.iter().try_for_each(|event| history::replace(writer, event))?;
                self.schedule_erasure(writer)
            })?;
        }
        Ok(())
    }

    fn sealed_event(&mut self, mut event: Event, secret: &impl Secret) -> Result<Event> {
        for (_, content) in event.removed.iter_mut().filter(|(path, _)| secret.is_path(path)) {
            *content = self.seal(*content)?;
        }
        if event.id.as_ref().is_some_and(|id| secret.is_resource(id)) {
            event.before = event.before.map(|before| self.seal(before)).transpose()?;
            self.unscheduled.extend(event.after.take().map(|after| after.digest));
            event.deltas.iter_mut().for_each(|delta| (delta.from, delta.to) = (None, None));
            event.detail = None;
            event.sensitive = true;
        }
        Ok(event)
    }
}

impl Store {
    /// The events that show something of a secret. It reads the whole history.
    pub fn events_that_show(&self, secret: &impl Secret) -> Result<Vec<u64>> {
        let shows = |event: &Event| {
            let has_clear_content = event.before.iter().chain(&event.after).any(|content| !content.sealed);
            let has_clear_text = !event.sensitive && (event.detail.is_some() || !event.deltas.is_empty());
            let is_about_it = event.id.as_ref().is_some_and(|id| secret.is_resource(id));
            (is_about_it && (has_clear_content || has_clear_text))
                || event.removed.iter().any(|(path, content)| !content.sealed && secret.is_path(path))
        };
        self.read(|view| history::find(view, shows))
    }

    pub fn has_erasures(&self) -> Result<bool> {
        self.read(|view| Ok(view.count(&ERASURES)? > 0))
    }

    /// Deletes the scheduled blobs that neither `live` nor the history needs, and leaves no trace of them in the file.
    /// No other thread may be about to refer to a blob.
    pub fn erase(&self, live: &HashSet<Digest>) -> Result<()> {
        self.write(|writer| {
            let mut scheduled = Vec::new();
            writer.each(&ERASURES, |key, ()| {
                scheduled.extend(key.try_into().ok().map(Digest));
                Ok(())
            })?;
            for digest in scheduled {
                writer.delete(&ERASURES, &digest.0)?;
                if !live.contains(&digest) && !history::refers_to(writer, &digest)? {
                    writer.delete(&HEADS, &digest.0)?;
                }
            }
            Ok(())
        })?;
        self.delete_headless_chunks()?;
        self.rewrite()?;
        self.write(|writer| writer.clear(&ERASURES))
    }
}
