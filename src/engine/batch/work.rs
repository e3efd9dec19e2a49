//! A batch, and each resource on its way through it.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;

use super::ahead::Ahead;
use crate::compile::{Ix, Rendered, Vertex};
use crate::engine::cache::Seen;
use crate::engine::kept::KeptBlobs;
use crate::engine::loaded::Loaded;
use crate::engine::panics::contain;
use crate::engine::parts::Engine;
use crate::engine::reads::Frozen;
use crate::engine::records::{LastGood, Owned};
use crate::engine::report::ShownChange;
use crate::engine::running::Ticket;
use crate::engine::schedule::{Effect, Task, Value};
use crate::engine::verdict::Verdict;
use crate::engine::withheld;
use crate::host::fs::Fingerprint;
use crate::model::{Change, Description, Digest, Subject, UndoData, What};
use crate::resource::{AnyKind, Applied, Cx, Item, Opaque, UndoKeeping};

#[derive(Default)]
pub struct Work {
    pub task: Task,
    /// `None` while there are steps left to take.
    pub verdict: Option<Verdict>,
    pub effect: Effect,
    pub value: Value,
    /// With its digest keyed, if it is sensitive.
    pub rendered: Option<Rendered>,
    pub renders: u64,
    pub reads: Option<BTreeSet<Subject>>,
    /// What it read differently than for its last good rendering.
    pub(super) changed_reads: BTreeSet<Subject>,
    pub change: Option<Change>,
    /// What its kind had to say about the object when it was last observed.
    pub warnings: Vec<String>,
    /// The cache entry that it gets if it is found converged, and the object that the entry is about.
    pub cache_entry: Option<(Digest, Fingerprint)>,
    pub(super) stored: Stored,
    pub(super) observed: Observed,
    pub(super) to_store: ToStore,
}

/// What the store had about the resource before the batch.
#[derive(Default)]
pub(super) struct Stored {
    pub seen: Option<Seen>,
    pub owned: Option<Owned>,
    /// The object may still hold what was written to it as sensitive, whatever is declared now.
    pub sensitive: bool,
    /// Another resource keeps a secret in the same file.
    pub shares_a_secret: bool,
}

#[derive(Default)]
pub(super) struct Observed {
    pub live: Option<Box<Opaque>>,
    pub before: Option<Description>,
    pub after: Option<Description>,
}

#[derive(Default)]
pub(super) struct ToStore {
    pub undo: Option<UndoData>,
    pub owned: Option<Owned>,
    /// What takes the place of `owned` if the change lands.
    pub owned_once_landed: Option<Box<Owned>>,
    pub last_good: Option<Box<LastGood>>,
    pub applied: Applied,
    /// The whole text of its failure, if that is sensitive.
    pub withheld: Option<Vec<u8>>,
    /// The event that is to count its later repairs, once that is stored.
    pub fold: Option<u64>,
}

impl Work {
    pub fn is_converged(&self) -> bool {
        self.verdict == Some(Verdict::Converged)
    }

    pub fn is_sensitive(&self) -> bool {
        self.stored.sensitive || self.stored.shares_a_secret || self.is_declared_sensitive()
    }

    pub(super) fn is_declared_sensitive(&self) -> bool {
        self.rendered.as_ref().is_some_and(|rendered| rendered.sensitive)
    }

    /// Whether the rendering is the one that was last applied.
    pub(super) fn is_as_owned(&self) -> bool {
        self.stored.owned.as_ref().map(|owned| owned.digest) == self.rendered.as_ref().map(|rendered| rendered.digest)
    }
}

/// In the order of the store's keys, so that its small cache reads each page once.
pub(super) fn by_key<W: Borrow<Work>>(loaded: &Loaded, works: impl IntoIterator<Item = W>) -> Vec<W> {
    let mut works: Vec<W> = works.into_iter().collect();
    works.sort_by_key(|work| &loaded.nodes[work.borrow().task.ix].id);
    works
}

#[derive(Clone, Default)]
pub struct BatchOptions {
    /// Numbers the pass for the mirror. A batch with none is a pass of its own.
    pub pass: Option<u64>,
    pub ignore_cache: bool,
    /// Checks judge a change, so they keep trying for their whole `within`.
    pub judging: bool,
    pub planning: bool,
    /// Values that had been rejected are tried again.
    pub retry_rejected: bool,
    /// Somebody wants to see what differs, even where it is left so.
    pub diffs: bool,
    pub frozen: Option<Frozen>,
    pub ahead: Arc<Ahead>,
}

impl BatchOptions {
    /// The pass is that of a transaction, which alone freezes what it reads. Not all of its resources are members.
    pub(super) fn is_of_transaction(&self) -> bool {
        self.frozen.is_some()
    }
}

pub struct Batch<'a> {
    pub works: Vec<Work>,
    pub(super) engine: &'a Arc<Engine>,
    pub(super) loaded: &'a Arc<Loaded>,
    pub(super) kind: &'static dyn AnyKind,
    pub(super) options: &'a BatchOptions,
    pub(super) kept: &'a KeptBlobs<'a>,
    ticket: Ticket<'a>,
    /// The key of its journal record, once it has one.
    pub(super) journalled: Option<u64>,
    /// The token of the notifications that it sends, which is the same for all the batches of a job.
    pub(super) token: u64,
}

impl<'a> Batch<'a> {
    /// `tasks` is not empty.
    pub fn new(
        engine: &'a Arc<Engine>,
        loaded: &'a Arc<Loaded>,
        options: &'a BatchOptions,
        kept: &'a KeptBlobs<'a>,
        tasks: Vec<Task>,
        token: u64,
    ) -> Self {
        let kind = loaded.nodes[tasks[0].ix].kind;
        let works = tasks.into_iter().map(|mut task| Work { verdict: task.blocked.take(), task, ..Work::default() });
        Self {
            works: works.collect(),
            engine,
            loaded,
            kind,
            options,
            kept,
            ticket: engine.running.start(Some(loaded.digest).filter(|_| !options.planning)),
            journalled: None,
            token,
        }
    }

    /// The change of one of its resources, as a report shows it.
    pub fn show(&self, work: &Work) -> Option<ShownChange> {
        let id = &self.loaded.nodes[work.task.ix].id;
        let blobs = self.options.diffs.then_some(self.kept);
        let mut shown =
            ShownChange::new(self.engine.store.vault(), blobs, id, work.change.as_ref()?, work.is_sensitive());
        shown.landed = if self.options.planning { work.is_converged() } else { work.effect.landed().is_some() };
        Some(shown)
    }

    /// Observes resources whose turn is yet to come. They share its locks, so no repair of their kind runs meanwhile.
    pub fn observe_ahead(&self, next: &[Ix]) {
        self.options.ahead.observe(self.engine, self.loaded, self.kept, next, self.options.planning);
    }

    /// The positions in `works` of those with no verdict.
    pub(super) fn open(&self) -> Vec<usize> {
        (0..self.works.len()).filter(|at| self.works[*at].verdict.is_none()).collect()
    }

    /// Takes one step for one resource. An error or a panic is that resource's verdict.
    pub(super) fn step(&mut self, at: usize, step: impl FnOnce(&mut Self) -> Result<()>) {
        if let Err(error) = contain(|| step(self)) {
            let error = self.ticket.explain(error);
            let work = &mut self.works[at];
            work.to_store.withheld = withheld::of_error(&error).filter(|_| work.is_sensitive());
            // A repair that landed is a round of a fight, from which the schedule backs off.
            let backs_off = self.options.pass.is_none() && work.effect == Effect::Landed(What::Repaired);
            work.verdict = Some(match Verdict::of_error(self.engine.store.vault(), &error, work.is_sensitive()) {
                Verdict::Raced if work.task.is_last_try && !backs_off => {
                    Verdict::Failed("something else changes it whenever it is about to be replaced".into())
                }
                verdict => verdict,
            });
        }
    }

    pub(super) fn node(&self, at: usize) -> &'a Vertex {
        &self.loaded.nodes[self.works[at].task.ix]
    }

    pub(super) fn cx(&self) -> Cx<'_> {
        Cx { planning: self.options.planning, ..self.engine.cx(self.kept, &**self.loaded, &self.ticket.cancel) }
    }

    pub(super) fn item(&self, at: usize) -> Item<'_, Opaque> {
        let work = &self.works[at];
        Item {
            name: self.node(at).id.name(),
            spec: work.rendered.as_ref().expect("a resource with no verdict is rendered").resource.opaque(),
            notified: work.task.owed.is_some() && !work.effect.attempted(),
            sensitive: work.is_sensitive(),
            timeout: self.node(at).options.timeout,
            judging: self.options.judging || work.task.judges_a_value,
            undo_keeping: UndoKeeping { sealed: work.is_sensitive(), in_transaction: work.task.in_transaction },
        }
    }

    /// For a resource that is suspected of killing the agent, a digest of all but the values that it reads.
    pub(super) fn suspect_inputs(&self, at: usize) -> Option<Digest> {
        let task = &self.works[at].task;
        let parts = [&self.loaded.digest.0[..], &task.owed.unwrap_or_default().to_be_bytes()];
        task.is_suspect.then(|| Digest::of_parts(parts))
    }

    pub(super) fn live(&self, at: usize) -> &Opaque {
        self.works[at].observed.live.as_deref().expect("a resource with no verdict is observed")
    }
}
