//! The archives and commits that a site names. Compiling only asks for them, and takes their entries once it has them.

use std::time::Duration;

use super::drafts::{Draft, Drafts};
use crate::model::{Id, PackedTree};
use crate::source::Place;

/// A tree that has to be unpacked before the site is compiled again.
#[derive(Clone, Debug)]
pub struct MissingTree {
    pub id: Id,
    pub tree: PackedTree,
    pub place: Place,
    pub timeout: Option<Duration>,
}

pub(super) fn tree_of(draft: &Draft) -> Option<PackedTree> {
    draft.schema().capabilities.packed_tree?(draft.fields()?)
}

pub(super) fn missing(drafts: &Drafts) -> Vec<MissingTree> {
    let missing = |draft: &Draft| {
        let tree = tree_of(draft)?;
        let place = draft.first.place_of(Some(tree.field()));
        Some(MissingTree { id: draft.first.id.clone(), tree, place, timeout: draft.first.options.timeout })
    };
    drafts.lacking_trees.iter().filter_map(|index| missing(&drafts.all[*index])).collect()
}

/// Whether `id` may turn out to be an entry of a tree that is missing.
pub(super) fn may_be_missing_entry(drafts: &Drafts, id: &Id) -> bool {
    let directories = drafts.lacking_trees.iter().map(|index| drafts.all[*index].first.id.name());
    directories.into_iter().any(|directory| std::path::Path::new(id.name()).starts_with(directory))
}
