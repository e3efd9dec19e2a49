//! A job's batches, and the order of a batch's steps.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;

use super::work::{Batch, BatchOptions, Work};
use crate::compile::Ix;
use crate::engine::crashes::{End, Noted};
use crate::engine::kept::KeptBlobs;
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
    let converge = |tasks| {
        let kept = KeptBlobs::new(&engine.store, None);
        let mut batch = Batch::new(engine, &job.loaded, options, &kept, tasks);
        batch.token = token;
        let unrecorded = batch.converge_or_fail();
        let _ = contain(|| {
            look.lock()(&batch);
            Ok(())
        });
        (batch.into_outcomes(), unrecorded)
    };
    let (outcomes, unrecorded): (Vec<_>, Vec<_>) = two_at_a_time(batches, converge).into_iter().unzip();
    drop(noted);
    let mut outcomes: Vec<Outcome> = outcomes.into_iter().flatten().collect();
    let woken = engine.scheduler.settle(&job, &mut outcomes);
    Done { outcomes, woken, unrecorded: unrecorded.into_iter().flatten().next() }
}

/// Takes a job's tasks, as batches. A large job is split, so that one batch works while another waits for the disk.
/// Resources with locks stay together, since they may share an object.
fn split(job: &mut Job) -> Vec<Vec<Task>> {
    let tasks = std::mem::take(&mut job.tasks);
    let has_locks = |task: &Task| !job.loaded.nodes[task.ix].locks.is_empty();
    if !job.is_quick() || tasks.len() < SMALLEST_SPLIT_JOB || tasks.iter().any(has_locks) {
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

    /// Gives the error that kept the batch from being recorded, if there is one.
    fn converge_or_fail(&mut self) -> Option<anyhow::Error> {
        // Each step contains the panics of the kind. This keeps any other from leaving the resources claimed for ever.
        let error = contain(|| self.converge()).err()?;
        let reason = explain(self.engine.store.vault(), &error, false);
        for work in self.works.iter_mut().filter(|work| work.verdict.is_none() || work.effect.attempted()) {
            work.verdict = Some(Verdict::Unrecorded(reason.clone()));
        }
        self.engine.journal.mark_for_recovery();
        self.engine.status.store_failed(&error);
        Some(error)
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
