//! One batch of one kind, from rendering to the record of what was done.
//!
//! Plans, transactions and repairs all go through here. Each step works on the resources that have no verdict yet.

mod act;
mod record;
mod survey;
mod verdict;

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow};

pub use self::verdict::{Verdict, explain};
use super::Engine;
use super::cache::Seen;
use super::keeper::Stash;
use super::loaded::Loaded;
use super::reads::Frozen;
use super::records::{Good, Owned};
use crate::compile::{Ix, Node, Rendered};
use crate::host::fs::Fingerprint;
use crate::model::{Change, Description, Digest, Subject, UndoData, What};
use crate::resource::{AnyKind, Applied, Cx, Item, Opaque, Unavailable};

/// What the schedule knows of a resource when it hands it out.
#[derive(Debug, Default)]
pub struct Task {
    pub ix: Ix,
    /// What follows from the resources before it.
    pub blocked: Option<Verdict>,
    /// Why it may not be changed.
    pub held: Option<&'static str>,
    /// Why it had failed.
    pub failing: Option<String>,
    /// It belongs to the open transaction.
    pub member: bool,
    pub owed: Option<u64>,
    pub judging: bool,
    pub depth: u32,
    pub noticed: Option<Instant>,
    pub bad: Option<Box<(Digest, String)>>,
    /// A rendering that had failed gets another hearing.
    pub retry: bool,
    /// The event that this repair is one more of.
    pub fold: Option<u64>,
    pub on_the_brink: bool,
}

/// One resource on its way through a batch.
#[derive(Default)]
pub struct Work {
    pub task: Task,
    pub verdict: Option<Verdict>,
    /// With its digest keyed, if it is sensitive.
    pub rendered: Option<Rendered>,
    pub renders: u64,
    pub reads: Option<BTreeSet<Subject>>,
    /// Why its last good rendering stands in for the current one.
    pub fell_back: Option<String>,
    /// A rendering that is not known to be good yet.
    pub trial: Option<Good>,
    /// A rendering that failed validation, while there is a good one to go back to.
    pub refuted: Option<Digest>,
    pub cached: bool,
    pub observed: bool,
    /// The object that its cache entry is about.
    pub object: Option<Fingerprint>,
    /// It waits for something that gives no event when it comes.
    pub unreachable: bool,
    /// Its failure is the store's.
    pub unrecorded: bool,
    pub change: Option<Change>,
    /// What its kind had to say about the object when it was last observed.
    pub warnings: Vec<String>,
    /// `apply` was called, so the host may have changed whatever the verdict.
    pub attempted: bool,
    /// The change is on the host, and verified.
    pub landed: Option<What>,
    /// Of the notifications that it sent.
    pub token: u64,
    /// The event that later repeats are folded into.
    pub fold: Option<u64>,
    has_good: bool,
    /// The record of its last good rendering, if that is to say something else about a bad one.
    amended: Option<Box<Good>>,
    /// The object may still hold what was written to it as sensitive, whatever is declared now.
    was_sensitive: bool,
    seen: Option<Seen>,
    entry: Option<Digest>,
    live: Option<Box<Opaque>>,
    found: Option<Description>,
    after: Option<Description>,
    undo: Option<UndoData>,
    owned_before: Option<Owned>,
    owned: Option<Owned>,
    applied: Applied,
}

impl Work {
    /// Its notification, if it had one, has done its job.
    pub fn delivered(&self) -> bool {
        self.verdict == Some(Verdict::Converged)
    }

    pub fn is_sensitive(&self) -> bool {
        self.was_sensitive || self.rendered.as_ref().is_some_and(|rendered| rendered.sensitive)
    }

    /// The last sensitive content is gone, and what took its place is not sensitive.
    fn shed_its_secret(&self) -> bool {
        let replaced = self.landed.is_some() && self.change.as_ref().is_some_and(|change| change.before.is_some());
        self.was_sensitive && replaced && self.rendered.as_ref().is_some_and(|rendered| !rendered.sensitive)
    }
}

/// In the order of the store's keys, so that its small cache reads each page once.
fn by_key<W: Borrow<Work>>(loaded: &Loaded, works: impl IntoIterator<Item = W>) -> Vec<W> {
    let mut works: Vec<W> = works.into_iter().collect();
    works.sort_by_key(|work| &loaded.nodes[work.borrow().task.ix].id);
    works
}

/// How a batch is to be run.
#[derive(Clone, Default)]
pub struct Manner {
    /// Numbers the pass for the mirror. A batch with none is a pass of its own.
    pub pass: Option<u64>,
    pub ignore_cache: bool,
    pub judging: bool,
    pub planning: bool,
    /// Renderings that had failed are tried again.
    pub afresh: bool,
    /// Somebody wants to see what differs, even where it is left so.
    pub diffs: bool,
    pub frozen: Option<Frozen>,
}

pub struct Batch<'a> {
    engine: &'a Arc<Engine>,
    loaded: &'a Arc<Loaded>,
    kind: &'static dyn AnyKind,
    manner: &'a Manner,
    stash: &'a Stash<'a>,
    pub works: Vec<Work>,
    /// The key of its journal record, once it has one.
    journalled: Option<u64>,
    /// The store refused it, so what it did may not be recorded.
    pub unrecorded: Option<anyhow::Error>,
}

impl<'a> Batch<'a> {
    /// `tasks` is not empty.
    pub fn new(
        engine: &'a Arc<Engine>,
        loaded: &'a Arc<Loaded>,
        manner: &'a Manner,
        stash: &'a Stash<'a>,
        tasks: Vec<Task>,
    ) -> Self {
        let kind = loaded.nodes[tasks[0].ix].kind;
        let works = tasks.into_iter().map(|mut task| Work { verdict: task.blocked.take(), task, ..Work::default() });
        Self { engine, loaded, kind, manner, stash, works: works.collect(), journalled: None, unrecorded: None }
    }

    /// Works out each change, and makes none.
    pub fn plan(&mut self) -> Result<()> {
        self.survey()?;
        self.capture()?;
        for at in self.open() {
            self.works[at].verdict = Some(Verdict::Converged);
        }
        Ok(())
    }

    pub fn converge(&mut self) {
        // A fault in one kind must not leave its resources claimed for ever.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.try_converge()));
        let Err(error) = outcome.unwrap_or_else(|_| Err(anyhow!("Holdfast met an internal error; see its log"))) else {
            return;
        };
        let reason = explain(self.engine.store.vault(), &error, false);
        for work in self.works.iter_mut().filter(|work| work.verdict.is_none() || work.attempted) {
            (work.verdict, work.unrecorded) = (Some(Verdict::Failed(reason.clone())), true);
        }
        self.unrecorded = Some(error);
    }

    fn try_converge(&mut self) -> Result<()> {
        self.survey()?;
        self.capture()?;
        self.vet();
        if !self.open().is_empty() {
            self.journal()?;
            self.apply();
            self.verify();
        }
        self.record()
    }

    /// The positions in `works` of those with no verdict.
    fn open(&self) -> Vec<usize> {
        (0..self.works.len()).filter(|at| self.works[*at].verdict.is_none()).collect()
    }

    fn node(&self, at: usize) -> &'a Node {
        &self.loaded.nodes[self.works[at].task.ix]
    }

    fn cx(&self) -> Cx<'a> {
        self.engine.cx(self.stash, &*self.loaded.graph, self.manner.planning)
    }

    fn item(&self, at: usize) -> Item<'_, Opaque> {
        let (node, work) = (self.node(at), &self.works[at]);
        let rendered = work.rendered.as_ref().expect("a resource with no verdict is rendered");
        Item {
            name: node.id.name(),
            spec: rendered.resource.opaque(),
            notified: work.task.owed.is_some() && !work.attempted,
            sensitive: work.is_sensitive(),
            timeout: node.options.timeout,
            judging: self.manner.judging || work.task.judging,
        }
    }

    fn live(&self, at: usize) -> &Opaque {
        self.works[at].live.as_deref().expect("a resource with no verdict is observed")
    }

    fn fail(&mut self, at: usize, error: &anyhow::Error) {
        let work = &mut self.works[at];
        work.verdict = Some(Verdict::of_error(self.engine.store.vault(), error, work.is_sensitive()));
        work.unreachable = error.is::<Unavailable>() || error.is::<crate::store::NoKey>();
    }
}
