//! What the schedule hands out, and what it gets back.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use crate::compile::{Ix, Rendered};
use crate::engine::loaded::Loaded;
use crate::engine::records::LastGood;
use crate::engine::verdict::Verdict;
use crate::model::{Digest, Subject, What};

/// Work in one lane never waits for room in another, so checks that hang hold up no repair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    #[default]
    Quick,
    /// It runs a program or waits on the network.
    Slow,
    Checks,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    /// An `apply`, a transaction or a resync waits for the result.
    Pass,
    Repair,
}

/// Resources of one kind, with no edge among them, that are now one caller's to work on.
pub struct Job {
    pub loaded: Arc<Loaded>,
    pub tasks: Vec<Task>,
    pub(super) lane: Lane,
    /// It is not quick, and it began while nobody was waiting for the repairs to end.
    pub(super) delays_drain: bool,
    pub(super) origin: Origin,
}

impl Job {
    pub fn is_quick(&self) -> bool {
        self.lane == Lane::Quick
    }
}

/// What the schedule knows of a resource when it hands it out.
#[derive(Debug, Default)]
pub struct Task {
    pub ix: Ix,
    /// The verdict that follows from its prerequisites.
    pub blocked: Option<Verdict>,
    /// Why it may not be changed.
    pub held: Option<&'static str>,
    /// Why it had failed.
    pub failing: Option<String>,
    pub in_transaction: bool,
    /// It was running when the agent last died, and is alone in its job.
    pub is_suspect: bool,
    /// Only its timer asked for this look.
    pub is_poll: bool,
    /// The token of the notification that it is owed.
    pub owed: Option<u64>,
    /// It is a check that runs because a new value is on trial.
    pub judges_a_value: bool,
    /// How many of Holdfast's own changes in a row led to this task.
    pub depth: u32,
    /// When an event first told of its drift.
    pub noticed: Option<Instant>,
    /// The digest of a rendering that has just failed its trial, and why.
    pub rejected: Option<Box<(Digest, String)>>,
    /// The rendering that had failed is to be tried again.
    pub retry: bool,
    /// The event that counts the repairs of this contested resource.
    pub fold: Option<u64>,
    /// One more repair makes it contested.
    pub nearly_contested: bool,
    /// It has changed under so many jobs in a row that it is not tried again at once.
    pub is_last_try: bool,
}

/// How far the work on a resource got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effect {
    #[default]
    None,
    /// The cache answered for it.
    Cached,
    Observed,
    /// `apply` was called, so the host may have changed whatever the verdict.
    Attempted,
    /// The change is on the host, and was seen there.
    Landed(What),
}

impl Effect {
    pub fn landed(self) -> Option<What> {
        if let Self::Landed(what) = self { Some(what) } else { None }
    }

    pub fn attempted(self) -> bool {
        matches!(self, Self::Attempted | Self::Landed(_))
    }

    pub fn observed(self) -> bool {
        !matches!(self, Self::None | Self::Cached)
    }
}

/// How the rendering of a resource that reads the world compares with its last good one.
#[derive(Debug, Default)]
pub enum Value {
    /// It is the last good one, or the resource reads nothing.
    #[default]
    Known,
    /// It is not known to be good yet. `has_fallback` tells whether an earlier one is.
    New { trial: Box<LastGood>, has_fallback: bool },
    /// It failed its validation, and there is a good one to go back to.
    Refused(Digest),
    /// The last good one stands in for it, for this reason.
    FellBack(String),
}

impl Value {
    pub fn fell_back(&self) -> Option<&String> {
        if let Self::FellBack(reason) = self { Some(reason) } else { None }
    }
}

/// What came of one task.
pub struct Outcome {
    pub task: Task,
    pub verdict: Verdict,
    pub effect: Effect,
    pub value: Value,
    pub rendered: Option<Rendered>,
    /// What it read, if it was rendered.
    pub reads: Option<BTreeSet<Subject>>,
    pub renders: u64,
    /// The token of the notifications that it sent.
    pub token: u64,
    /// The event that is to count its later repairs.
    pub fold: Option<u64>,
}

impl Outcome {
    pub fn is_repaired(&self) -> bool {
        self.effect == Effect::Landed(What::Repaired)
    }
}
