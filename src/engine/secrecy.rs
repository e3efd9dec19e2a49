//! A secret belongs to a path, not only to the resource that put it there.
//!
//! Every resource that manages a sensitive path hides what it finds there. When a path becomes sensitive, what the
//! history and the originals hold of it in clear is sealed. The path stays sensitive, even with no resource for it, until
//! its content is replaced or removed.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::ops::Bound::{Excluded, Included};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::records::{OWNED, Owned, SENSITIVE_PATHS, SensitivePath, key, seal, unseal};
use super::revisions::Revisions;
use super::scheduler::Scheduler;
use crate::compile::{Graph, Managed, Vertex};
use crate::model::Id;
use crate::store::{Sealer, Secret, Store, Table, View, Writer};

/// Under `ID\0PATH`: each file that a resource has edited a part of. An event names only the resource.
const EDITS: Table<()> = Table::new("edits");

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The path as it is declared, and with its links resolved.
fn spellings(path: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let resolved = path.canonicalize().ok().filter(|resolved| resolved != path);
    resolved.into_iter().chain([path.to_owned()])
}

/// Whether some resource of `graph`, or an earlier one, has put a secret in the file that this one manages.
pub fn shares_a_secret(view: &impl View, graph: &Graph, node: &Vertex) -> Result<bool> {
    let declared = |path: &Path| graph.sensitive_paths.with_file_name_of(path);
    let edited = match node.managed() {
        None => return Ok(false),
        Some(Managed::Whole(path)) => return Ok(declared(path).any(|other| other == path)),
        Some(Managed::Part(path)) => path,
    };
    if graph.sensitive_paths.is_empty() && view.count(&SENSITIVE_PATHS)? == 0 {
        return Ok(false);
    }
    for path in spellings(edited) {
        let stored = view.get(&SENSITIVE_PATHS, bytes(&path))?;
        if stored.is_some_and(|stored| stored.whole || !graph.sensitive_paths.is_empty())
            || declared(&path).flat_map(spellings).any(|other| other == path)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a resource that is new finds a file that an earlier, sensitive resource left at its path.
pub fn inherits_a_secret(view: &impl View, node: &Vertex) -> Result<bool> {
    let path = match node.managed() {
        Some(Managed::Whole(path)) => path,
        // The resource that held a secret in this file may have its turn after this one.
        Some(Managed::Part(path)) if view.count(&SENSITIVE_PATHS)? > 0 => {
            return spellings(path)
                .try_fold(false, |found, it| Ok(found || view.get(&SENSITIVE_PATHS, bytes(&it))?.is_some()));
        }
        _ => return Ok(false),
    };
    let was_sensitive = view.get(&SENSITIVE_PATHS, bytes(path))?.is_some_and(|stored| stored.whole);
    Ok(was_sensitive && path.symlink_metadata().is_ok_and(|found| found.is_file()))
}

/// Whether a resource of any revision is sensitive as things stand, or has ever managed a path that is.
pub fn is_sensitive_now(store: &Store, id: &Id) -> Result<bool> {
    store.read(|view| {
        let mut paths = vec![PathBuf::from(id.name())];
        let (start, end) = ([key(id), &[0]].concat(), [key(id), &[1]].concat());
        view.scan(&EDITS, (Included(&start), Excluded(&end)), false, |key, ()| {
            paths.extend(spellings(OsStr::from_bytes(&key[start.len()..]).as_ref()));
            Ok(true)
        })?;
        let is_owned_so = view.get(&OWNED, key(id))?.is_some_and(|owned| owned.sensitive);
        paths
            .iter()
            .try_fold(is_owned_so, |found, path| Ok(found || view.get(&SENSITIVE_PATHS, bytes(path))?.is_some()))
    })
}

/// To be called before a revision changes anything, since its events outlast it.
pub fn note_edits(writer: &mut Writer, graph: &Graph) -> Result<()> {
    for node in &graph.nodes {
        let Some(Managed::Part(path)) = node.managed() else { continue };
        let key = [key(&node.id), bytes(path)].join(&0);
        if writer.get(&EDITS, &key)?.is_none() {
            writer.put(&EDITS, &key, &())?;
        }
    }
    Ok(())
}

/// Seals the past of each path that has become sensitive in `graph`, which is in force. No transaction may be open.
pub fn seal_earlier_changes(store: &Store, revisions: &Revisions, scheduler: &Scheduler, graph: &Graph) -> Result<()> {
    let stored = store.read(stored_paths)?;
    let wanted = store.read(|view| sensitive_paths(view, graph, &stored))?;
    let new: HashSet<&Path> = wanted.keys().filter(|path| !stored.contains_key(*path)).map(AsRef::as_ref).collect();
    if !new.is_empty() {
        let secret = store.read(|view| NewSecret::of(view, graph, new))?;
        let events = store.events_that_show(&secret)?;
        let mut has_clear_originals = false;
        for id in &secret.resources {
            has_clear_originals |= store.read(|view| view.get(&OWNED, key(id)))?.is_some_and(|it| is_in_clear(&it));
        }
        if has_clear_originals || !events.is_empty() {
            scheduler.drained(|| {
                let _no_clean_up = revisions.cleaning.lock();
                let mut sealer = Sealer::new(store);
                sealer.seal_events(&events, &secret)?;
                secret.resources.iter().try_for_each(|id| seal_original(store, &mut sealer, id))
            })?;
        }
    }
    if wanted != stored {
        store.write(|writer| {
            writer.clear(&SENSITIVE_PATHS)?;
            wanted.iter().try_for_each(|(path, entry)| writer.put(&SENSITIVE_PATHS, bytes(path), entry))
        })?;
    }
    if store.has_erasures()? {
        scheduler.drained(|| {
            let _no_clean_up = revisions.cleaning.lock();
            store.erase(&revisions.live_blobs()?)
        })?;
    }
    Ok(())
}

type Paths = BTreeMap<PathBuf, SensitivePath>;

fn stored_paths(view: &impl View) -> Result<Paths> {
    let mut paths = Paths::new();
    view.each(&SENSITIVE_PATHS, |path, entry| {
        paths.insert(OsStr::from_bytes(path).into(), entry);
        Ok(())
    })?;
    Ok(paths)
}

/// The paths that are sensitive now: by what is declared, by what was last written, or since an earlier revision.
fn sensitive_paths(view: &impl View, graph: &Graph, stored: &Paths) -> Result<Paths> {
    let mut left_behind: Paths = stored.clone();
    left_behind.retain(|path, entry| entry.whole && path.symlink_metadata().is_ok_and(|found| found.is_file()));
    let mut managed: Vec<Managed> = graph.sensitive_paths.iter().collect();
    for node in &graph.nodes {
        let Some(Managed::Whole(path)) = node.managed() else { continue };
        // A resource that reads the world may have read a secret.
        if node.fixed.is_none() || left_behind.contains_key(path) {
            match view.get(&OWNED, key(&node.id))? {
                Some(owned) if owned.sensitive => managed.push(Managed::Whole(path)),
                Some(_) if left_behind.contains_key(path) => {
                    spellings(path).for_each(|path| _ = left_behind.remove(&path))
                }
                _ => {}
            }
        }
    }
    let mut paths = left_behind;
    for managed in managed {
        for path in spellings(managed.path()) {
            paths.entry(path).or_default().whole |= matches!(managed, Managed::Whole(_));
        }
    }
    Ok(paths)
}

/// Paths that have just become sensitive, and the resources that manage them or have edited them.
struct NewSecret<'a> {
    paths: HashSet<&'a Path>,
    resources: HashSet<Id>,
}

impl<'a> NewSecret<'a> {
    fn of(view: &impl View, graph: &Graph, paths: HashSet<&'a Path>) -> Result<Self> {
        let leads_there = |path: &Path| spellings(path).any(|path| paths.contains(&*path));
        let manages_it = |node: &&Vertex| match node.managed() {
            Some(Managed::Whole(path)) => paths.contains(path),
            Some(Managed::Part(path)) => leads_there(path),
            None => false,
        };
        let mut resources: HashSet<Id> = graph.nodes.iter().filter(manages_it).map(|node| node.id.clone()).collect();
        view.each(&EDITS, |key, ()| {
            if let Some((id, path)) = str::from_utf8(key)?.split_once('\0')
                && leads_there(path.as_ref())
            {
                resources.insert(id.parse()?);
            }
            Ok(())
        })?;
        Ok(Self { paths, resources })
    }
}

impl Secret for NewSecret<'_> {
    fn is_resource(&self, id: &Id) -> bool {
        self.resources.contains(id) || self.is_path(id.name())
    }

    fn is_path(&self, path: &str) -> bool {
        self.paths.contains(Path::new(path))
    }
}

fn is_in_clear(owned: &Owned) -> bool {
    !owned.sensitive || owned.original.iter().any(|undo| !undo.sealed || undo.blobs.iter().any(|blob| !blob.sealed))
}

/// Also marks the resource as sensitive, so that its drop shows nothing.
fn seal_original(store: &Store, sealer: &mut Sealer, id: &Id) -> Result<()> {
    let Some(owned) = store.read(|view| view.get(&OWNED, key(id)))?.filter(is_in_clear) else { return Ok(()) };
    let mut original = None;
    if let Some(undo) = owned.original(store.vault()) {
        let mut undo = unseal(store.vault(), undo)?;
        for blob in &mut undo.blobs {
            let sealed = sealer.seal(*blob)?;
            // A kind's undo data is MessagePack, in which a value has the same bytes wherever it stands, and in which
            // no enclosing value records its length in bytes.
            undo.bytes = replace_all(&undo.bytes, &rmp_serde::to_vec_named(blob)?, &rmp_serde::to_vec_named(&sealed)?);
            *blob = sealed;
        }
        original = Some(seal(store.vault(), undo, true)?);
    }
    store.write(|writer| {
        writer.put(&OWNED, key(id), &Owned { original, sensitive: true, ..owned })?;
        sealer.schedule_erasure(writer)
    })
}

fn replace_all(mut bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(bytes.len());
    while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
        replaced.extend([&bytes[..at], new].concat());
        bytes = &bytes[at + old.len()..];
    }
    replaced.extend(bytes);
    replaced
}
