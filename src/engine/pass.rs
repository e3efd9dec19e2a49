//! One walk over the whole graph, in order, until nothing that it changed has woken anything more.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, bail};

use super::batch::{Manner, Verdict, Work};
use super::loaded::Loaded;
use super::report::{Made, Tally};
use super::schedule::Claim;
use super::{Ask, Engine, Interrupted};
use crate::compile::Ix;
use crate::host::fs::Fingerprint;
use crate::model::{Report, State, Subject};
use crate::resource::Role;

/// How often readers are rendered again because a command may have changed what they read.
const MOST_SECOND_LOOKS: usize = 100;

pub struct Pass<'a> {
    engine: &'a Arc<Engine>,
    loaded: &'a Arc<Loaded>,
    ask: &'a Ask,
    pub manner: Manner,
    todo: BTreeSet<Ix>,
    made: HashMap<Ix, Made>,
    warnings: HashMap<Ix, Vec<String>>,
    cached: Vec<bool>,
    /// What each resource was verified as.
    pub objects: Vec<Option<Fingerprint>>,
    /// What a transaction has changed, and who has read any of it. A bad value from elsewhere is not its fault.
    changed: HashSet<Subject>,
    provoked: HashSet<Ix>,
    ran_commands: bool,
    second_looks: usize,
}

impl<'a> Pass<'a> {
    /// `loaded` is installed.
    pub fn new(engine: &'a Arc<Engine>, loaded: &'a Arc<Loaded>, ask: &'a Ask) -> Self {
        engine.schedule.lock().start_afresh(ask.explicit);
        let count = loaded.nodes.len();
        Self {
            engine,
            loaded,
            ask,
            manner: Manner {
                pass: Some(fastrand::u64(..)),
                diffs: ask.diffs,
                afresh: ask.explicit,
                ..Manner::default()
            },
            todo: (0..count).collect(),
            made: HashMap::new(),
            warnings: HashMap::new(),
            cached: vec![false; count],
            objects: vec![None; count],
            changed: HashSet::new(),
            provoked: HashSet::new(),
            ran_commands: false,
            second_looks: 0,
        }
    }

    /// Goes on until it is done, or until a resource fails that `is_fatal` picks; then it gives that failure, and can
    /// be run on from there.
    pub fn run(&mut self, is_fatal: &dyn Fn(Ix) -> bool) -> Result<Option<String>> {
        while let Some(claim) = self.next()? {
            let (engine, loaded, total) = (self.engine, self.loaded, self.loaded.nodes.len());
            let doing = loaded.nodes[claim.tasks[0].ix].id.as_str();
            self.ask.tell(total.saturating_sub(self.todo.len() + claim.tasks.len()), total, doing);
            let done = engine.work(claim, &self.manner.clone(), |works| works.iter().for_each(|work| self.tally(work)));
            self.todo.extend(done.woken);
            if let Some(error) = done.unrecorded {
                return Err(error);
            }
            for work in &done.works {
                let failure = match &work.verdict {
                    Some(Verdict::Failed(reason))
                        if work.refuted.is_none() || self.provoked.contains(&work.task.ix) =>
                    {
                        Some(reason)
                    }
                    Some(Verdict::Converged) if self.provoked.contains(&work.task.ix) => work.fell_back.as_ref(),
                    _ => None,
                };
                if let Some(reason) = failure.filter(|_| is_fatal(work.task.ix) && !engine.cancel.is_cancelled()) {
                    return Ok(Some(format!("{}: {reason}", loaded.nodes[work.task.ix].id)));
                }
            }
        }
        Ok(None)
    }

    fn next(&mut self) -> Result<Option<Claim>> {
        let mut schedule = self.engine.schedule.lock();
        let only_judges_left = self.todo.first().is_none_or(|ix| self.loaded.nodes[*ix].kind.role() == Role::Judge);
        if only_judges_left && std::mem::take(&mut self.ran_commands) && self.second_looks < MOST_SECOND_LOOKS {
            self.second_looks += 1;
            self.todo.extend(schedule.blind_readers());
            // Once only, or a command that overwrites the file that notifies it would run again and again.
            let verified = (0..self.objects.len()).filter(|ix| self.second_looks == 1 && self.objects[*ix].is_some());
            self.todo.extend(verified);
            if let Some(frozen) = &self.manner.frozen {
                frozen.lock().thaw_the_unseen();
            }
        }
        loop {
            if self.engine.cancel.is_cancelled() {
                bail!(Interrupted);
            }
            if self.todo.is_empty() {
                return Ok(None);
            }
            match schedule.claim_in_order(&mut self.todo, Instant::now()) {
                Some(claim) => return Ok(Some(claim)),
                None => self.engine.stirred.wait(&mut schedule),
            }
        }
    }

    fn tally(&mut self, work: &Work) {
        let (ix, node) = (work.task.ix, &self.loaded.nodes[work.task.ix]);
        self.cached[ix] = work.cached && (self.cached[ix] || self.objects[ix].is_none());
        self.objects[ix] = work.object.filter(|_| work.delivered() && work.task.held.is_none());
        if !work.warnings.is_empty() {
            self.warnings.insert(ix, work.warnings.clone());
        }
        if work.change.is_some() && work.verdict != Some(Verdict::Raced) || work.landed.is_some() {
            let made = Made::of(self.engine, &*self.engine.store, &node.id, work, self.ask);
            // A later look that changes nothing does not hide the change that landed.
            if made.landed || self.made.get(&ix).is_none_or(|earlier| !earlier.landed) {
                self.made.insert(ix, made);
            }
        }
        if let (Some(_), Some(rendered)) = (work.landed, &work.rendered) {
            self.manner.judging = true;
            self.ran_commands |= node.kind.slow(rendered.resource.opaque());
            if let Some(frozen) = self.manner.frozen.as_ref().filter(|_| self.loaded.dynamic > 0) {
                node.watches.iter().for_each(|subject| frozen.lock().thaw(subject));
                let subjects = node.watches.iter().cloned().chain([Subject::Output(node.id.clone())]);
                self.changed.extend(subjects.filter(|_| work.task.member));
            }
        }
        if work.reads.iter().flatten().any(|subject| self.changed.contains(subject)) {
            self.provoked.insert(ix);
        }
    }

    /// How every resource stands now. Those that the pass did not reach count as skipped.
    pub fn report(mut self) -> Report {
        let schedule = self.engine.schedule.lock();
        let mut tally = Tally::new(self.loaded.revision, self.ask.all);
        for (ix, node) in self.loaded.nodes.iter().enumerate() {
            let made = self.made.remove(&ix);
            let failed = schedule.state(ix) == State::Failed;
            if self.todo.contains(&ix) && !failed && made.is_none() {
                tally.unreached(node);
            } else {
                tally.add(node, schedule.trouble(ix), made, self.cached[ix]);
                tally.warn(&node.id, self.warnings.get(&ix).map_or(&[], Vec::as_slice));
            }
        }
        tally.finish()
    }
}
