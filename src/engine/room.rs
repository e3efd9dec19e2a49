//! Whether a revision can fit, and how much room it would take to undo it.

use std::path::Path;

use anyhow::Result;
use foldhash::HashMap;
use indicatif::HumanBytes;

use super::parts::Engine;
use super::records::{Declared, JournalEntry};
use super::revisions::Candidate;
use crate::compile::Graph;
use crate::host::space;
use crate::store::Store;

/// About what the database needs in order to record that one change was undone.
const BYTES_PER_UNDO: u64 = 1024;
const WORTH_COMPACTING: u64 = 4 << 20;

/// Why a revision plainly cannot fit, if that is so. What it needs is underestimated, so that none is refused that
/// would have fitted.
pub fn shortage(engine: &Engine, candidate: &Candidate) -> Result<Option<String>> {
    let graph = &candidate.graph;
    if engine.revisions.in_force()?.is_some_and(|revision| revision.digest == graph.digest) {
        return Ok(None);
    }
    let state = engine.store.state_dir().and_then(|dir| Some((space::device(dir)?, dir)));
    let mut disks: HashMap<u64, Disk> = HashMap::default();
    let mut devices = HashMap::default();
    let outline = engine.revisions.outline()?;
    for (path, len) in files_to_write(graph, &outline) {
        let directory = path.parent().unwrap_or(path);
        if let Some(device) = *devices.entry(directory).or_insert_with(|| space::device(directory)) {
            disks.entry(device).or_insert_with(|| Disk::at(directory)).files.push((path, len));
        }
    }
    if let Some((device, directory)) = state {
        disks.entry(device).or_insert_with(|| Disk::at(directory)).has_database = true;
    }
    for (device, disk) in disks {
        let Some(mut room) = space::free(disk.place) else { continue };
        let mut needed: u64 = disk.files.iter().map(|(_, len)| len).sum();
        // The costly corrections are made only when the plain sum does not fit.
        let inputs = candidate.inputs.blobs().map(|content| content.len).filter(|_| disk.has_database);
        if needed + inputs.sum::<u64>() <= room {
            continue;
        }
        if disk.has_database {
            let unstored: u64 = engine.revisions.unstored(candidate)?.iter().map(|content| content.len).sum();
            needed += unstored.saturating_sub(engine.store.reusable_space()?);
            room += engine.store.reserved();
        }
        let dropped = outline.iter().filter(|old| graph.find(&old.id).is_none()).map(|old| Path::new(old.id.name()));
        let dropped = dropped.filter(|path| path.is_absolute() && space::device(path) == Some(device));
        let needed =
            needed.saturating_sub(disk.files.iter().map(|(path, _)| *path).chain(dropped).map(space::used).sum());
        if needed > room {
            let (needed, place) = (HumanBytes(needed), disk.place.display());
            return Ok(Some(format!(
                "there is no space for the revision: it needs {needed} on the disk that holds {place}"
            )));
        }
    }
    Ok(None)
}

struct Disk<'a> {
    /// Some directory on it.
    place: &'a Path,
    files: Vec<(&'a Path, u64)>,
    has_database: bool,
}

impl<'a> Disk<'a> {
    fn at(place: &'a Path) -> Self {
        Self { place, files: Vec::new(), has_database: false }
    }
}

/// Leaves out what comes after a program, which may mount a disk or free some space. Also leaves out what is declared
/// as in `in_force`, so that a file that cannot be repaired does not keep out the revision that makes room for it.
fn files_to_write<'a>(graph: &'a Graph, in_force: &[Declared]) -> Vec<(&'a Path, u64)> {
    let earlier: HashMap<_, _> = in_force.iter().map(|old| (&old.id, old.digest)).collect();
    let mut is_unknown = Vec::with_capacity(graph.nodes.len());
    let mut files = Vec::new();
    for node in &graph.nodes {
        let spec = node.fixed.as_ref().map(|fixed| fixed.resource.opaque());
        let footprint = spec.and_then(|spec| node.kind.footprint(node.id.name(), spec));
        let follows_program = node.after.iter().any(|before| is_unknown[*before]);
        is_unknown.push(follows_program || (footprint.is_none() && spec.is_none_or(|spec| node.kind.slow(spec))));
        let is_changed = earlier.get(&node.id) != Some(&node.declared);
        let is_written = is_changed && node.options.enforce && graph.settings.changes_allowed;
        files.extend(footprint.filter(|_| is_written && !follows_program));
    }
    files
}

/// Sets aside the room that undoing these entries would take on the database's disk.
pub fn reserve_for_undo(store: &Store, entries: &[JournalEntry]) {
    let device = store.state_dir().and_then(space::device);
    let mut largest = 0;
    let mut growth = 0;
    for entry in entries.iter().filter(|entry| !entry.undo.blobs.is_empty()) {
        let path = Path::new(entry.id.name());
        if !path.is_absolute() || space::device(path) == device {
            let restored: u64 = entry.undo.blobs.iter().map(|content| content.len).sum();
            // A file is written beside the one that it replaces, which then frees its own room.
            largest = largest.max(restored);
            growth += restored.saturating_sub(entry.after.map_or(0, |content| content.len));
        }
    }
    store.grow_reserve(largest + growth + entries.len() as u64 * BYTES_PER_UNDO);
}

/// After a write to the database has filled the disk, returns to the file system whatever that write took in vain.
pub fn give_space_back(engine: &Engine, error: &anyhow::Error) {
    let store = &engine.store;
    if crate::store::is_full(error) {
        store.release_reserve();
        let is_worth_it = store.reusable_space().is_ok_and(|bytes| bytes > WORTH_COMPACTING);
        if let Some(Err(error)) = is_worth_it.then(|| store.compact()) {
            tracing::debug!("cannot compact the database: {error:#}");
        }
        store.renew_reserve();
    }
}
