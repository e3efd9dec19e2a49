//! The order of a batch's steps.

use std::sync::Arc;

use anyhow::Result;

use super::work::{Batch, BatchOptions, Work};
use crate::compile::Ix;
use crate::engine::crashes::{End, Noted};
use crate::engine::kept::KeptBlobs;
use crate::engine::panics::contain;
use crate::engine::parts::Engine;
use crate::engine::schedule::{Job, Outcome, Task};
use crate::engine::verdict::{Verdict, explain};

/// What came of one job.
pub struct Done {
    pub outcomes: Vec<Outcome>,
    pub woken: Vec<Ix>,
    /// The store refused the batch, so what it did may not be recorded.
    pub unrecorded: Option<anyhow::Error>,
}

/// Converges a job and settles it. `look` sees the batch while the blobs that it kept are still at hand.
pub fn run(engine: &Arc<Engine>, mut job: Job, options: &BatchOptions, look: impl FnOnce(&Batch)) -> Done {
    let kept = KeptBlobs::new(&engine.store, None);
    let noted = note(engine, &job, options);
    let mut batch = Batch::new(engine, &job.loaded, options, &kept, std::mem::take(&mut job.tasks));
    // Each step contains the panics of the kind. This keeps any other from leaving the resources claimed for ever.
    let unrecorded = contain(|| batch.converge()).err();
    drop(noted);
    if let Some(error) = &unrecorded {
        let reason = explain(engine.store.vault(), error, false);
        for work in batch.works.iter_mut().filter(|work| work.verdict.is_none() || work.effect.attempted()) {
            work.verdict = Some(Verdict::Unrecorded(reason.clone()));
        }
        engine.journal.mark_for_recovery();
        engine.status.store_failed(error);
    }
    let _ = contain(|| {
        look(&batch);
        Ok(())
    });
    let outcome = |Work { task, verdict, effect, value, rendered, reads, renders, to_store, .. }| {
        let verdict = verdict.unwrap_or_else(|| Verdict::Failed("its kind gave no result for it".into()));
        Outcome { task, verdict, effect, value, rendered, reads, renders, token: batch.token, fold: to_store.fold }
    };
    let mut outcomes: Vec<Outcome> = batch.works.into_iter().map(outcome).collect();
    let woken = engine.scheduler.settle(&job, &mut outcomes);
    Done { outcomes, woken, unrecorded }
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
