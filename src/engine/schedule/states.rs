//! How each resource stands. A clone is a snapshot: it shares everything until the schedule next changes a state.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use crate::compile::Ix;
use crate::engine::loaded::Loaded;
use crate::engine::records::Declared;
use crate::model::{Id, Row, State, Trouble};

#[derive(Clone, Default)]
pub struct States {
    /// One for each resource of the installed graph, in its order.
    pub rows: Arc<Vec<Row>>,
    /// Those that are neither converged nor pending.
    troubled: Arc<BTreeSet<Ix>>,
    pending: usize,
    /// The troubles as the store has them.
    stored: Arc<HashMap<Id, Trouble>>,
}

impl States {
    pub(super) fn new(stored: HashMap<Id, Trouble>) -> Self {
        Self { stored: Arc::new(stored), ..Self::default() }
    }

    pub(super) fn clear(&mut self) {
        *self = Self { stored: self.stored.clone(), ..Self::default() };
    }

    /// Makes rows for `loaded`. `earlier` gives the present position of each resource that keeps its state.
    pub(super) fn install(&mut self, loaded: &Loaded, earlier: &[Option<Ix>]) {
        let old = self.rows.clone();
        let pending = Some(Box::new(Trouble::pending()));
        self.clear();
        let rows = loaded.nodes.iter().map(|node| Row {
            id: node.id.clone(),
            module: node.module.clone(),
            origin: node.origin.clone(),
            trouble: None,
        });
        self.rows = Arc::new(rows.collect());
        for (ix, at) in earlier.iter().enumerate() {
            self.set(ix, at.map_or(&pending, |at| &old[at].trouble).clone());
        }
    }

    /// Makes rows for a revision that is not loaded, as `pending` or with their stored troubles.
    pub fn show_outline(&mut self, outline: Vec<Declared>, pending: bool) {
        let pending = pending.then(Trouble::pending);
        let row = |declared: Declared| {
            let trouble = pending.as_ref().or(self.stored.get(&declared.id)).cloned().map(Box::new);
            Row { id: declared.id, module: declared.module, origin: declared.origin, trouble }
        };
        self.rows = Arc::new(outline.into_iter().map(row).collect());
    }

    pub(super) fn set(&mut self, ix: Ix, trouble: Option<Box<Trouble>>) {
        if self.rows[ix].trouble == trouble {
            return;
        }
        self.pending -= usize::from(self.of(ix) == State::Pending);
        Arc::make_mut(&mut self.rows)[ix].trouble = trouble;
        let state = self.of(ix);
        self.pending += usize::from(state == State::Pending);
        match state {
            State::Converged | State::Pending => Arc::make_mut(&mut self.troubled).remove(&ix),
            _ => Arc::make_mut(&mut self.troubled).insert(ix),
        };
    }

    pub fn of(&self, ix: Ix) -> State {
        self.rows[ix].state()
    }

    pub fn trouble(&self, ix: Ix) -> Option<&Trouble> {
        self.rows[ix].trouble.as_deref()
    }

    /// The last that was known of a resource, in this process or an earlier one.
    pub(super) fn last_trouble(&self, ix: Ix) -> Option<&Trouble> {
        if self.of(ix) == State::Pending { self.stored.get(&self.rows[ix].id) } else { self.trouble(ix) }
    }

    pub fn troubled(&self) -> impl Iterator<Item = (Ix, &Trouble)> {
        self.troubled.iter().filter_map(|ix| Some((*ix, self.trouble(*ix)?)))
    }

    pub(super) fn any_pending(&self) -> bool {
        self.pending > 0
    }

    pub fn is_stored_as_failed(&self, id: &Id) -> bool {
        self.stored.get(id).is_some_and(|trouble| trouble.state == State::Failed)
    }

    pub fn any_stored(&self) -> bool {
        !self.stored.is_empty()
    }

    /// The troubles that the store does not have yet, and `None` for each stored one that is over.
    pub fn unstored(&self) -> Vec<(Id, Option<Trouble>)> {
        let current = || self.troubled().map(|(ix, trouble)| (&self.rows[ix].id, trouble));
        let ids: HashSet<&Id> = current().map(|(id, _)| id).collect();
        let over = self.stored.keys().filter(|id| !ids.contains(id)).map(|id| (id.clone(), None));
        let new = current().filter(|(id, trouble)| self.stored.get(*id) != Some(*trouble));
        over.chain(new.map(|(id, trouble)| (id.clone(), Some(trouble.clone())))).collect()
    }

    pub fn mark_stored(&mut self, troubles: Vec<(Id, Option<Trouble>)>) {
        for (id, trouble) in troubles {
            match trouble {
                Some(trouble) => Arc::make_mut(&mut self.stored).insert(id, trouble),
                None => Arc::make_mut(&mut self.stored).remove(&id),
            };
        }
    }
}
