//! The order of a batch's steps.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::work::{Batch, BatchOptions, Work};
use crate::compile::Ix;
use crate::engine::kept::KeptBlobs;
use crate::engine::parts::Engine;
use crate::engine::schedule::{Job, Outcome};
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
    let mut batch = Batch::new(engine, &job.loaded, options, &kept, std::mem::take(&mut job.tasks));
    // A fault in one kind must not leave its resources claimed for ever.
    let converged = catch_unwind(AssertUnwindSafe(|| batch.converge()));
    let unrecorded = converged.unwrap_or_else(|_| Err(anyhow!("Holdfast met an internal error; see its log"))).err();
    if let Some(error) = &unrecorded {
        let reason = explain(engine.store.vault(), error, false);
        for work in batch.works.iter_mut().filter(|work| work.verdict.is_none() || work.effect.attempted()) {
            work.verdict = Some(Verdict::Unrecorded(reason.clone()));
        }
        engine.journal.mark_for_recovery();
        engine.status.store_failed(error);
    }
    look(&batch);
    let outcome = |Work { task, verdict, effect, value, rendered, reads, renders, to_store, .. }| {
        let verdict = verdict.unwrap_or_else(|| Verdict::Failed("its kind gave no result for it".into()));
        Outcome { task, verdict, effect, value, rendered, reads, renders, token: batch.token, fold: to_store.fold }
    };
    let mut outcomes: Vec<Outcome> = batch.works.into_iter().map(outcome).collect();
    let woken = engine.scheduler.settle(&job, &mut outcomes);
    Done { outcomes, woken, unrecorded }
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
