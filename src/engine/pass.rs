//! One walk over the whole graph, in order, until nothing that it changed has woken anything more.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::batch::{self, Batch, BatchOptions, MOST_AHEAD, Work};
use super::loaded::Loaded;
use super::options::{Interrupted, PassOptions};
use super::parts::Engine;
use super::report::{ReportBuilder, ShownChange};
use super::schedule::{Effect, Outcome, Value};
use super::verdict::Verdict;
use super::{cache, no_op};
use crate::compile::Ix;
use crate::host::fs::Fingerprint;
use crate::model::{Digest, Report, State, Subject};

/// How often readers are rendered again because a command may have changed what they read.
const MOST_SECOND_LOOKS: usize = 100;

pub struct Pass<'a> {
    engine: &'a Arc<Engine>,
    loaded: &'a Arc<Loaded>,
    options: &'a PassOptions,
    /// Ties the pass's batches together in the mirror.
    pub number: u64,
    pub batches: BatchOptions,
    todo: BTreeSet<Ix>,
    shown: HashMap<Ix, ShownChange>,
    warnings: HashMap<Ix, Vec<String>>,
    cached: Vec<bool>,
    /// The object that each resource was verified against, and the digest of the accounts before that.
    objects: Vec<Option<Fingerprint>>,
    accounts: Digest,
    /// What a transaction has changed, and the resources that read any of it. A bad value from elsewhere is not the
    /// transaction's fault.
    changed: HashSet<Subject>,
    read_a_change: HashSet<Ix>,
    ran_commands: bool,
    second_looks: usize,
}

impl<'a> Pass<'a> {
    /// `loaded` is installed.
    pub fn new(engine: &'a Arc<Engine>, loaded: &'a Arc<Loaded>, options: &'a PassOptions) -> Self {
        engine.scheduler.start_pass(options.explicit);
        let number = fastrand::u64(..);
        let PassOptions { diffs, explicit, .. } = *options;
        Self {
            engine,
            loaded,
            options,
            number,
            batches: BatchOptions { pass: Some(number), diffs, retry_rejected: explicit, ..BatchOptions::default() },
            todo: (0..loaded.nodes.len()).collect(),
            shown: HashMap::new(),
            warnings: HashMap::new(),
            cached: vec![false; loaded.nodes.len()],
            objects: vec![None; loaded.nodes.len()],
            accounts: cache::accounts(),
            changed: HashSet::new(),
            read_a_change: HashSet::new(),
            ran_commands: false,
            second_looks: 0,
        }
    }

    /// Goes on until it is done, or until a resource fails that `is_fatal` picks; then it gives that failure, and can
    /// be run on from there.
    pub fn run(&mut self, is_fatal: &dyn Fn(Ix) -> bool) -> Result<Option<String>> {
        let nodes = &self.loaded.nodes;
        loop {
            ensure!(!self.engine.cancel.is_cancelled(), Interrupted);
            self.look_again_after_commands();
            if self.todo.is_empty() {
                return Ok(None);
            }
            let done = nodes.len().saturating_sub(self.todo.len());
            let job = self.engine.scheduler.next_in_order(&mut self.todo, &self.engine.cancel)?;
            self.options.show_progress(done, nodes.len(), nodes[job.tasks[0].ix].id.as_str());
            let done = batch::run(self.engine, job, &self.batches.clone(), |batch| {
                batch.works.iter().for_each(|work| self.note(batch, work));
                self.look_ahead(batch);
            });
            self.todo.extend(done.woken);
            done.unrecorded.map_or(Ok(()), Err)?;
            let mut fatal = done.outcomes.iter().filter(|outcome| is_fatal(outcome.task.ix));
            let failure = fatal.find_map(|it| Some(format!("{}: {}", nodes[it.task.ix].id, self.failure_of(it)?)));
            if failure.is_some() && !self.engine.cancel.is_cancelled() {
                return Ok(failure);
            }
        }
    }

    /// A command that had nothing to do is a sign that the next ones have nothing either, so their guards are asked at once.
    fn look_ahead(&self, batch: &Batch) {
        let nodes = &self.loaded.nodes;
        let done = &nodes[batch.works[0].task.ix];
        if batch.works.iter().any(|work| work.effect.attempted()) {
            self.batches.ahead.forget();
        } else if done.kind.slow_to_observe() && batch.works.iter().all(Work::is_converged) {
            let next = self.todo.iter().copied().take_while(|ix| nodes[*ix].id.kind() == done.id.kind());
            batch.observe_ahead(&next.take(MOST_AHEAD).collect::<Vec<_>>());
        }
    }

    /// A bad value counts as a failure of the pass only if the pass itself set it.
    fn failure_of<'o>(&self, outcome: &'o Outcome) -> Option<&'o String> {
        let is_own_value = self.read_a_change.contains(&outcome.task.ix);
        match (&outcome.verdict, &outcome.value) {
            (Verdict::Failed(_), Value::Refused(_)) if !is_own_value => None,
            (Verdict::Failed(reason), _) => Some(reason),
            (Verdict::Converged, Value::FellBack(reason)) if is_own_value => Some(reason),
            _ => None,
        }
    }

    /// A command may have changed what others read or manage, so those get a second look before the checks run.
    fn look_again_after_commands(&mut self) {
        let only_checks_left = self.todo.first().is_none_or(|ix| self.loaded.is_check(*ix));
        if only_checks_left && std::mem::take(&mut self.ran_commands) && self.second_looks < MOST_SECOND_LOOKS {
            self.second_looks += 1;
            self.todo.extend(self.engine.scheduler.readers_of_the_unwatched());
            // Once only, or a command that overwrites the file that notifies it would run again and again.
            let verified = (0..self.objects.len()).filter(|ix| self.second_looks == 1 && self.objects[*ix].is_some());
            self.todo.extend(verified);
            if let Some(frozen) = &self.batches.frozen {
                frozen.lock().thaw_after_command();
            }
        }
    }

    fn note(&mut self, batch: &Batch, work: &Work) {
        let ix = work.task.ix;
        let node = &self.loaded.nodes[ix];
        let landed = work.effect.landed().is_some();
        self.cached[ix] = work.effect == Effect::Cached && (self.cached[ix] || self.objects[ix].is_none());
        let object = work.cache_entry.map(|(_, object)| object);
        self.objects[ix] = object.filter(|_| work.is_converged() && work.task.held.is_none());
        self.warnings.extend((!work.warnings.is_empty()).then(|| (ix, work.warnings.clone())));
        // A later look that changes nothing does not hide the change that landed.
        let hides_nothing = || self.shown.get(&ix).is_none_or(|earlier| !earlier.landed);
        if landed || (work.verdict != Some(Verdict::Raced) && work.change.is_some() && hides_nothing()) {
            self.shown.extend(batch.show(work).map(|shown| (ix, shown)));
        }
        if let (true, Some(rendered)) = (landed, &work.rendered) {
            self.batches.judging = true;
            self.ran_commands |= node.kind.slow(rendered.resource.opaque());
            if let Some(frozen) = self.batches.frozen.as_ref().filter(|_| self.loaded.dynamic > 0) {
                node.watches.iter().for_each(|subject| frozen.lock().thaw(subject));
                let subjects = node.watches.iter().cloned().chain([Subject::Output(node.id.clone())]);
                self.changed.extend(subjects.filter(|_| work.task.in_transaction));
            }
        }
        if work.reads.iter().flatten().any(|subject| self.changed.contains(subject)) {
            self.read_a_change.insert(ix);
        }
    }

    pub fn has_changed(&self, ix: Ix) -> bool {
        self.shown.get(&ix).is_some_and(|shown| shown.landed)
    }

    /// Has the next [`Self::run`] take up these resources once more.
    pub fn look_again_at(&mut self, resources: Vec<Ix>) {
        self.todo.extend(resources);
    }

    /// Lets the next one-shot run skip its pass, if this one has left nothing to do.
    pub fn remember_no_op(&self) -> Result<()> {
        no_op::remember(self.engine, self.loaded, &self.objects, self.accounts)
    }

    /// How every resource stands now. Those that the pass did not reach count as skipped.
    pub fn report(&mut self) -> Report {
        let states = self.engine.scheduler.states();
        let mut report = ReportBuilder::new(self.loaded.revision, self.options.all);
        for (ix, node) in self.loaded.nodes.iter().enumerate() {
            let shown = self.shown.remove(&ix);
            if self.todo.contains(&ix) && states.of(ix) != State::Failed && shown.is_none() {
                report.unreached(node);
            } else {
                report.add(node, states.trouble(ix), shown, self.cached[ix]);
                report.warn(&node.id, self.warnings.get(&ix).map_or(&[], Vec::as_slice));
            }
        }
        report.finish()
    }
}
