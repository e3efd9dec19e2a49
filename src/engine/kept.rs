//! Keeping a copy of the bytes that a change is about to destroy.

use std::collections::{HashMap, HashSet};
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use parking_lot::Mutex;

use super::content_diff::{LARGEST_DIFFED, is_binary};
use super::records::{OWNED, SENSITIVE_PATHS, key, unseal};
use crate::model::{Blobs, Body, Consequence, Content, Digest, Id};
use crate::resource::{Identity, Keeper, Original};
use crate::source::Tree;
use crate::store::{Store, Table, Vault, View, Writer};

/// By path: what Holdfast made for a dropped resource, and is to remove once nothing is in it.
const LEFTOVERS: Table<Identity> = Table::new("machine.leftovers");

/// Up to this much waits in memory for the batch's next commit; the rest is streamed into the store.
const MOST_HELD: usize = 8 << 20;
/// A larger content is always streamed.
const LARGEST_HELD: u64 = 1 << 20;
/// A plan shows no diff for what comes after this much.
const MOST_HELD_FOR_A_PLAN: usize = 256 << 20;

/// What the drops of a plan will have done by the time that its other resources have their turn.
#[derive(Default)]
pub struct AfterDrops {
    /// The files that they edit, as they leave them.
    files: HashMap<PathBuf, Arc<[u8]>>,
    calling_guards: HashSet<Digest>,
}

impl AfterDrops {
    pub fn add(&mut self, consequence: Consequence) {
        match consequence {
            Consequence::Content { path, left: Some(Body { bytes: Some(bytes), .. }) } => {
                self.files.insert(path, bytes);
            }
            Consequence::GuardCalls(guard) => _ = self.calling_guards.insert(guard),
            _ => {}
        }
    }
}

#[derive(Default)]
struct Held {
    blobs: HashMap<Content, Arc<[u8]>>,
    bytes: usize,
    /// Those that were streamed into the store, in commits that are not durable yet.
    imported: Vec<Content>,
}

/// A batch's blobs: those in the store, and those that are on their way there.
pub struct KeptBlobs<'a> {
    store: &'a Store,
    /// The site that is being planned. Its files are not stored, and nothing that is kept will be.
    planned: Option<&'a dyn Tree>,
    after_drops: Option<&'a AfterDrops>,
    /// Bytes are given the name that they would be kept under, and then discarded.
    only_names: bool,
    held: Mutex<Held>,
}

impl<'a> KeptBlobs<'a> {
    pub fn new(store: &'a Store, planned: Option<&'a dyn Tree>) -> Self {
        Self { store, planned, after_drops: None, only_names: false, held: Mutex::default() }
    }

    /// For the resources of a plan, which come after its drops.
    pub fn for_plan(store: &'a Store, planned: &'a dyn Tree, after_drops: &'a AfterDrops) -> Self {
        Self { after_drops: Some(after_drops), ..Self::new(store, Some(planned)) }
    }

    /// Finds out what a change would destroy without taking any room for it.
    pub fn only_names(store: &'a Store) -> Self {
        Self { only_names: true, ..Self::new(store, None) }
    }

    /// Lets go of copies that are not wanted after all.
    pub fn discard(&self, unwanted: &HashSet<Content>) {
        self.held.lock().blobs.retain(|content, _| !unwanted.contains(content));
    }

    pub fn is_empty(&self) -> bool {
        self.held.lock().blobs.is_empty()
    }

    pub fn commit(&self, writer: &mut Writer) -> Result<()> {
        let held = std::mem::take(&mut *self.held.lock());
        for content in &held.imported {
            let lost = "another write to the database failed and took the copy of a file with it; try again";
            ensure!(writer.has_blob(content)?, lost);
        }
        held.blobs.iter().try_for_each(|(content, bytes)| writer.put_blob(content, bytes))
    }
}

fn digest_of(bytes: &mut dyn Read) -> Result<Content> {
    let mut hasher = blake3::Hasher::new();
    let len = io::copy(bytes, &mut hasher)?;
    Ok(Content { digest: Digest::from(hasher.finalize()), len, sealed: false })
}

/// The name under which these bytes are kept. A sensitive content is never named by its plain digest.
pub fn name(vault: &Vault, content: Content, sensitive: bool) -> Result<Content> {
    if sensitive && !content.sealed {
        return Ok(Content { digest: vault.keyed(&content.digest)?, sealed: true, ..content });
    }
    Ok(content)
}

impl Keeper for KeptBlobs<'_> {
    fn keep(&self, bytes: &mut dyn Read, sensitive: bool) -> Result<Content> {
        if self.only_names {
            return name(self.store.vault(), digest_of(bytes)?, sensitive);
        }
        let mut start = Vec::new();
        bytes.take(LARGEST_HELD + 1).read_to_end(&mut start)?;
        // A plan stores nothing, so it holds any text that it may have to show the diff of.
        let largest = if self.planned.is_some() && !is_binary(&start) { LARGEST_DIFFED } else { LARGEST_HELD };
        bytes.take(largest + 1 - start.len() as u64).read_to_end(&mut start)?;
        let room = if self.planned.is_some() { MOST_HELD_FOR_A_PLAN } else { MOST_HELD };
        if start.len() as u64 > largest || self.held.lock().bytes > room {
            let mut whole = start.as_slice().chain(bytes);
            if self.planned.is_none() {
                return self.store.import(&mut whole, sensitive).inspect(|it| self.held.lock().imported.push(*it));
            }
            return digest_of(&mut whole);
        }
        let sealed = sensitive && self.planned.is_none();
        let content = if sealed { self.store.vault().content(&start)? } else { Content::of(&start) };
        let mut held = self.held.lock();
        held.bytes += start.len();
        held.blobs.insert(content, start.into());
        Ok(content)
    }

    fn was_sensitive(&self, path: &Path) -> Result<bool> {
        self.store.read(|view| Ok(view.get(&SENSITIVE_PATHS, path.as_os_str().as_encoded_bytes())?.is_some()))
    }

    fn after_drops(&self, path: &Path) -> Option<&[u8]> {
        self.after_drops?.files.get(path).map(|bytes| &bytes[..])
    }

    fn guard_calls_after_drops(&self, guard: &Digest) -> bool {
        self.after_drops.is_some_and(|after| after.calling_guards.contains(guard))
    }

    fn leftover(&self, path: &Path) -> Result<Option<Identity>> {
        self.store.read(|view| view.get(&LEFTOVERS, path.as_os_str().as_encoded_bytes()))
    }

    fn original(&self, id: &Id) -> Result<Option<Original>> {
        let vault = self.store.vault();
        let Some(owned) = self.store.read(|view| view.get(&OWNED, key(id)))? else { return Ok(None) };
        let undo = owned.original(vault).map(|undo| unseal(vault, undo)).transpose()?;
        Ok(undo.map(|undo| Original { bytes: undo.bytes, sensitive: owned.sensitive }))
    }

    fn note_leftovers(&self, leftovers: &[(&Path, Option<Identity>)]) -> Result<()> {
        self.store.write_lazily(|writer| {
            leftovers.iter().try_for_each(|(path, identity)| {
                let key = path.as_os_str().as_encoded_bytes();
                match identity {
                    Some(identity) => writer.put(&LEFTOVERS, key, identity),
                    None => writer.delete(&LEFTOVERS, key),
                }
            })
        })
    }
}

impl Blobs for KeptBlobs<'_> {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        if let Some(bytes) = self.held.lock().blobs.get(content) {
            return Ok(Box::new(Cursor::new(bytes.clone())));
        }
        match self.planned.map(|tree| tree.open(content)) {
            Some(Ok(file)) => Ok(file),
            _ => Blobs::open(self.store, content),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_copy_that_another_failed_write_has_lost_keeps_the_journal_from_being_written() {
        let dir = tempfile::tempdir().unwrap();
        let is_full = Arc::new(AtomicBool::new(false));
        let theirs = is_full.clone();
        let disk = move || if theirs.load(SeqCst) { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) };
        let store = Store::open_with_faults(&dir.path().join("state"), disk).unwrap();
        for fails in [false, true] {
            let kept = KeptBlobs::new(&store, None);
            kept.keep(&mut io::repeat(fails.into()).take(LARGEST_HELD + 1), false).unwrap();
            is_full.store(fails, SeqCst);
            assert_eq!(store.write(|writer| writer.put(&LEFTOVERS, b"", &Identity::default())).is_err(), fails);
            is_full.store(false, SeqCst);
            let error = store.write(|writer| kept.commit(writer)).err().map(|error| error.to_string());
            assert_eq!(error.is_some_and(|error| error.contains("took the copy")), fails);
        }
    }
}
