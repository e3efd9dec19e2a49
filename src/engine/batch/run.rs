//! A job's batches, and the order of a batch's steps.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;

use super::work::{Batch, BatchOptions, Work};
use crate::compile::{Ix, Vertex};
use crate::engine::crashes::{End, Noted};
use crate::engine::kept::KeptBlobs;
use crate::engine::options::Interrupted;
use crate::engine::panics::contain;
use crate::engine::parts::Engine;
use crate::engine::schedule::{Job, Outcome, Task};
use crate::engine::verdict::{Verdict, explain};
use crate::host::cores::two_at_a_time;

const SMALLEST_SPLIT_JOB: usize = 2_000;
const BATCHES_PER_JOB: usize = 4;

/// What came of one job.
pub struct Done {
    pub outcomes: Vec<Outcome>,
    pub woken: Vec<Ix>,
    /// The store refused the batch, so what it did may not be recorded.
    pub unrecorded: Option<anyhow::Error>,
}

/// Converges a job and settles it. `look` sees each batch while the blobs that it kept are still at hand.
pub fn run(engine: &Arc<Engine>, mut job: Job, options: &BatchOptions, look: impl FnMut(&Batch) + Send) -> Done {
    let noted = note(engine, &job, options);
    let batches = split(&mut job);
    let look = Mutex::new(look);
    let token = fastrand::u64(..);
    let unrecorded = OnceLock::new();
    let converge = |tasks| {
        let kept = KeptBlobs::new(&engine.store, None);
        let mut batch = Batch::new(engine, &job.loaded, options, &kept, tasks, token);
        if let Some(error) = unrecorded.get() {
            batch.leave_unrecorded(error);
        } else if engine.cancel.is_cancelled() {
            batch.leave_unrecorded(&Interrupted.into());
        } else if let Err(error) = contain(|| batch.converge()) {
            // It may be a panic from outside the kind, which must not leave the resources claimed for ever.
            batch.leave_unrecorded(&error);
            engine.journal.mark_for_recovery();
            engine.status.store_failed(&error);
            let _ = unrecorded.set(error);
        }
        let _ = contain(|| {
            look.lock()(&batch);
            Ok(())
        });
        batch.into_outcomes()
    };
    let outcomes = two_at_a_time(batches, converge);
    drop(noted);
    let mut outcomes: Vec<Outcome> = outcomes.into_iter().flatten().collect();
    let woken = engine.scheduler.settle(&job, &mut outcomes);
    Done { outcomes, woken, unrecorded: unrecorded.into_inner() }
}

/// Takes a job's tasks, as batches. A large job is split, so that one batch works while another waits for the disk.
/// That is not done if a resource has a lock or reads the world, since another batch might be changing that very thing.
fn split(job: &mut Job) -> Vec<Vec<Task>> {
    let tasks = std::mem::take(&mut job.tasks);
    let mut nodes = tasks.iter().map(|task| &job.loaded.nodes[task.ix]);
    let stands_apart = |node: &Vertex| node.locks.is_empty() && node.fixed.is_some();
    if tasks.len() < SMALLEST_SPLIT_JOB || !job.is_quick() || !nodes.all(stands_apart) {
        return vec![tasks];
    }
    let size = tasks.len().div_ceil(BATCHES_PER_JOB);
    let mut tasks = tasks.into_iter().peekable();
    std::iter::from_fn(|| tasks.peek().is_some().then(|| tasks.by_ref().take(size).collect())).collect()
}

/// Notes a job in case it kills the agent. A transaction counts its own deaths, and an idle agent writes nothing, so a
/// look that only a timer asks for is noted only once the agent has died.
fn note<'a>(engine: &'a Engine, job: &Job, options: &BatchOptions) -> Noted<'a> {
    let skips_polls = options.pass.is_none() && engine.crashes.last_end() == End::Stopped;
    let is_noted = |task: &&Task| task.is_suspect || !(task.in_transaction || (task.is_poll && skips_polls));
    engine.crashes.note(job.tasks.iter().filter(is_noted).map(|task| job.loaded.nodes[task.ix].id.as_str()))
}

impl Batch<'_> {
    /// Works out each change, and makes none.
    pub fn plan(&mut self) -> Result<()> {
        self.survey()?;
        self.capture();
        for work in &mut self.works {
            work.verdict.get_or_insert(Verdict::Converged);
        }
        Ok(())
    }

    fn leave_unrecorded(&mut self, error: &anyhow::Error) {
        let reason = explain(self.engine.store.vault(), error, false);
        for work in self.works.iter_mut().filter(|work| work.verdict.is_none() || work.effect.attempted()) {
            work.verdict = Some(Verdict::Unrecorded(reason.clone()));
        }
    }

    fn into_outcomes(self) -> Vec<Outcome> {
        let outcome = |Work { task, verdict, effect, value, rendered, reads, renders, to_store, .. }| {
            let verdict = verdict.unwrap_or_else(|| Verdict::Failed("its kind gave no result for it".into()));
            Outcome { task, verdict, effect, value, rendered, reads, renders, token: self.token, fold: to_store.fold }
        };
        self.works.into_iter().map(outcome).collect()
    }

    fn converge(&mut self) -> Result<()> {
        self.survey()?;
        self.capture();
        self.vet();
        if !self.open().is_empty() {
            self.journal()?;
            self.apply();
            self.verify();
        }
        self.record()
    }
}
