//! Upgrades from one archive or commit to the next.
//!
//! Other resources are dropped before anything is applied. The files of an old release stay until the new one has
//! passed its checks, since the program that is still running needs them.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;
use std::path::Path;

use anyhow::Result;

use super::loaded::Loaded;
use super::records::{Declared, INPUTS};
use super::revisions::Revisions;
use crate::compile::{Ix, Vertex};
use crate::model::{Id, Listing, Naming, Subject};
use crate::resource::{Declarations, Occupant};
use crate::store::View;

impl Revisions {
    /// The entries of an archive or a commit, if a stored revision has it.
    pub fn unpacked(&self, key: &str) -> Result<Option<Listing>> {
        let mut found = None;
        self.store.read(|view| {
            view.scan(&INPUTS, (Bound::Unbounded, Bound::Unbounded), true, |_, mut inputs| {
                found = inputs.manifest.unpacked.remove(key);
                Ok(found.is_none())
            })
        })?;
        Ok(found)
    }
}

/// What a revision drops only once it has passed its checks. While this lives, no purge removes any of it.
pub struct OldRelease<'a> {
    loaded: &'a Loaded,
    pub resources: Vec<Declared>,
    /// Some of it is in a directory that the new release has too.
    is_in_place: bool,
}

fn path_of(old: &Declared) -> Option<&Path> {
    old.id.name().starts_with('/').then(|| Path::new(old.id.name()))
}

impl<'a> OldRelease<'a> {
    /// Takes it out of `leaving`. `changed` says which of the revision's resources are new or differ.
    pub fn split_off(leaving: &mut Vec<Declared>, loaded: &'a Loaded, changed: &[bool]) -> Self {
        let mut old_release = Self { loaded, resources: Vec::new(), is_in_place: false };
        // With no new release, a package or a command may be about to put its own files in the old one's place.
        if !loaded.nodes.iter().zip(changed).any(|(node, changed)| node.is_unpacked && *changed) {
            return old_release;
        }
        let unpacked: HashSet<_> =
            leaving.iter().filter(|old| old.is_unpacked).filter_map(path_of).map(Path::to_owned).collect();
        let paths = loaded.nodes.iter().filter(|node| node.kind.schema().capabilities.naming == Naming::Path);
        let declared: HashMap<&Path, &Vertex> = paths.map(|node| (Path::new(node.id.name()), node)).collect();
        let can_stay = |path: &Path| {
            let mut above = path.ancestors().filter_map(|dir| declared.get(dir));
            let is_in_the_way =
                loaded.provides_at_or_under(path) || above.any(|it| it.occupant != Some(Occupant::Directory));
            path.ancestors().any(|dir| unpacked.contains(dir)) && !is_in_the_way
        };
        old_release.resources = leaving.extract_if(.., |old| path_of(old).is_some_and(can_stay)).collect();
        let staying = old_release.resources.iter().filter_map(path_of).flat_map(Path::ancestors);
        let staying: HashSet<&Path> = staying.collect();
        old_release.is_in_place = staying.iter().any(|dir| declared.get(dir).is_some_and(|node| node.is_unpacked));
        *loaded.outgoing.write() =
            staying.into_iter().filter(|path| !loaded.provides_at_or_under(path)).map(Path::to_owned).collect();
        old_release
    }

    /// Readies it for its drop, and gives the resources to look at again after that. A receiver that the new release
    /// has notified is not notified a second time.
    pub fn let_go(&mut self, has_changed: impl Fn(Ix) -> bool) -> Vec<Ix> {
        let loaded = self.loaded;
        loaded.outgoing.write().clear();
        let senders = loaded.nodes.iter().enumerate().filter(|(ix, node)| node.is_unpacked && has_changed(*ix));
        let notified: HashSet<&Id> =
            senders.flat_map(|(_, node)| &node.notifies).map(|ix| &loaded.nodes[*ix].id).collect();
        self.resources.iter_mut().for_each(|old| old.notifies.retain(|id| !notified.contains(id)));
        let receivers = self.resources.iter().flat_map(|old| &old.notifies).filter_map(|id| loaded.find(id));
        let purges = |ix: &Ix| loaded.nodes[*ix].watches.iter().any(|subject| matches!(subject, Subject::Entries(_)));
        // The new release may have passed only thanks to a file of the old one.
        let checks = loaded.checks.iter().copied().filter(|_| self.is_in_place);
        receivers.chain((0..loaded.nodes.len()).filter(purges)).chain(checks).collect()
    }
}

impl Drop for OldRelease<'_> {
    fn drop(&mut self) {
        self.loaded.outgoing.write().clear();
    }
}
