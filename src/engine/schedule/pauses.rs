//! The pauses that are in force, and what else keeps a resource from being changed.

use std::time::Instant;

use crate::compile::Ix;
use crate::engine::loaded::Loaded;
use crate::model::{Id, Pause};

/// Each pause with its end on the monotonic clock.
#[derive(Clone, Debug, Default)]
pub struct Pauses(pub(super) Vec<(Pause, Instant)>);

impl Pauses {
    pub fn list(&self) -> Vec<Pause> {
        self.0.iter().map(|(pause, _)| pause.clone()).collect()
    }

    /// `whole` is the composite resource that `id` is a part of.
    pub fn covers(&self, id: &Id, whole: Option<&Id>) -> bool {
        self.0.iter().any(|(pause, _)| pause.id.as_ref().is_none_or(|paused| paused == id || Some(paused) == whole))
    }

    /// When the last pause ends that covers the whole node, or a resource that `matters` picks.
    pub fn last_end(&self, now: Instant, matters: impl Fn(&Id) -> bool) -> Option<Instant> {
        let relevant = self.0.iter().filter(|(pause, end)| *end > now && pause.id.as_ref().is_none_or(&matters));
        relevant.map(|(_, end)| *end).max()
    }

    /// Why a resource may not be changed now. A transaction that has begun is not paused half way, or the rest of it
    /// would land later with nothing to judge it.
    pub fn holds(&self, loaded: &Loaded, ix: Ix, in_transaction: bool) -> Option<&'static str> {
        let node = &loaded.nodes[ix];
        if !loaded.settings.changes_allowed {
            Some("changes are not allowed on this node")
        } else if !node.options.enforce {
            Some("it is not enforced")
        } else if !in_transaction && self.covers(&node.id, node.part_of.as_ref()) {
            Some("it is paused")
        } else {
            None
        }
    }
}
