//! Which edits of a batch are taken back as one, so that their file is parsed and written once.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::record::{Key, Records};
use super::undo::{Edited, Undo};
use crate::host::fs::Walk;
use crate::resource::by_file::real_path;
use crate::resource::{Purpose, Undoing};

/// Fewer edits of one file than this are made and taken back one by one, each with the positions of its own changes.
pub const MANY: usize = 8;

/// The keys that a revert takes back from its first file, by the stages in which they were changed.
pub fn stages<'a>(undoing: &'a Undoing<Undo>) -> &'a [Records] {
    let edited = &undoing.undo.files[0];
    match undoing.purpose {
        Purpose::Drop => std::slice::from_ref(&edited.held),
        Purpose::Rollback => &edited.changes,
    }
}

/// The keys that a revert takes back, if that is all that it has to do.
fn plain_records<'a>(undoing: &'a Undoing<Undo>) -> Option<(&'a Edited, &'a Records)> {
    let [edited] = &undoing.undo.files[..] else { return None };
    let [records] = stages(undoing) else { return None };
    (edited.steps.is_empty() && edited.removed.is_none()).then_some((edited, records))
}

/// What a group takes back, as if one edit had done it all.
pub fn files_of<'a>(undoings: &'a [Undoing<Undo>], group: &[usize]) -> Cow<'a, [Edited]> {
    let first = &undoings[group[0]].undo.files;
    if group.len() == 1 {
        return Cow::Borrowed(first);
    }
    let mut all = first[0].clone();
    for edited in group.iter().map(|at| &undoings[*at].undo.files[0]) {
        all.created |= edited.created;
        all.parents = all.parents.max(edited.parents);
    }
    all.changes = Records::merge(group.iter().map(|at| stages(&undoings[*at]))).into();
    all.held = all.changes[1].clone();
    Cow::Owned(vec![all])
}

/// The positions in the batch, in groups, and those in the order in which they are to be taken back.
pub fn groups(undoings: &[Undoing<Undo>]) -> Vec<Vec<usize>> {
    let mut groups: Vec<Vec<usize>> = Vec::new();
    let paths: HashSet<&Path> = undoings.iter().flat_map(|it| &it.undo.files).map(|edited| &*edited.path).collect();
    let mut walk = Walk::default();
    let real: HashMap<&Path, PathBuf> = paths.into_iter().map(|path| (path, real_path(&mut walk, path))).collect();
    // By real path, so that no edit is taken back ahead of a later one that reached its file by another path.
    let mut open: HashMap<&PathBuf, (usize, HashSet<&Key>)> = HashMap::new();
    // An edit that has the steps of many is taken back together with the others, which come next.
    let shared_by = |group: &[usize]| undoings[group[0]].undo.files.first().map_or(0, |edited| edited.shared_by);
    let mut sharing: HashMap<&PathBuf, usize> = HashMap::new();
    for (at, undoing) in undoings.iter().enumerate() {
        if let [edited] = &undoing.undo.files[..] {
            let file = &real[&*edited.path];
            if edited.shared_by > 0 {
                sharing.insert(file, groups.len());
            } else if let Some(group) = sharing.get(file).map(|group| &mut groups[*group])
                && group.len() < shared_by(group)
            {
                group.push(at);
                continue;
            }
        }
        let Some((edited, records)) = plain_records(undoing) else {
            for edited in &undoing.undo.files {
                open.remove(&real[&*edited.path]);
            }
            groups.push(vec![at]);
            continue;
        };
        let own_keys = records.0.iter().filter(|(_, record)| !record.is_map()).map(|(key, _)| key);
        // One edit keeps the way back for its whole group, so a sensitive one must not be among others.
        let fits = |(group, keys): &&mut (usize, HashSet<&Key>)| {
            let first = &undoings[groups[*group][0]];
            first.sensitive == undoing.sensitive
                && first.undo.files[0].is_of(&edited.path, edited.format)
                && !own_keys.clone().any(|key| keys.contains(key))
        };
        if let Some((group, keys)) = open.get_mut(&real[&*edited.path]).filter(fits) {
            groups[*group].push(at);
            keys.extend(own_keys);
        } else {
            open.insert(&real[&*edited.path], (groups.len(), own_keys.collect()));
            groups.push(vec![at]);
        }
    }
    let (mut groups, small): (Vec<_>, Vec<_>) =
        groups.into_iter().partition(|group| group.len() >= MANY || shared_by(group) > 0);
    groups.extend(small.into_iter().flatten().map(|at| vec![at]));
    groups.sort_unstable();
    groups
}
