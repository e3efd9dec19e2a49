//! A revision whose changes are on the host while its transaction stays open, until its caller commits or undoes it.
//!
//! Meanwhile no other pass may run. Repairs go on, and leave the transaction's resources alone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::enforce::finish_pass;
use super::options::PassOptions;
use super::parts::Engine;
use super::publish::publish_wait;
use super::records::{HEAD, Head, ONLY, OutageRetry};
use super::revisions::Candidate;
use super::transaction::{Commit, Landed, Transaction, converge};
use crate::inventory;
use crate::model::{Report, Topic, Wait, WaitCause};

pub enum Taken {
    /// It was in force already, or failed and was rolled back.
    Ended(Report),
    Open(Uncommitted),
}

/// If it is dropped, the next recovery undoes it.
pub struct Uncommitted {
    transaction: Box<Transaction>,
    /// `None` once the transaction has ended.
    landed: Option<Box<Landed>>,
    report: Report,
}

/// What an open transaction waits for.
pub struct Waiting<'a> {
    pub cause: WaitCause,
    pub until: Timestamp,
    pub message: String,
    pub remedy: Option<String>,
    /// Why the revision has failed if this process ends during the wait.
    pub fails_if_cut: &'a str,
    /// If it is rolled back, it gets one more try should its source then stay away for this long.
    pub retry_after_outage: Option<Duration>,
}

/// As [`super::apply`], but stops short of the commit. With `fails_if_cut`, a revision that is cut is not tried again.
pub fn apply_uncommitted(
    engine: &Arc<Engine>,
    candidate: &Candidate,
    options: &PassOptions,
    fails_if_cut: Option<&str>,
) -> Result<Taken> {
    Ok(match converge(engine, candidate, options, Commit::Later { fails_if_cut })? {
        (report, None) => Taken::Ended(report),
        (report, Some((transaction, landed))) => {
            Taken::Open(Uncommitted { transaction: Box::new(transaction), landed: Some(Box::new(landed)), report })
        }
    })
}

impl Uncommitted {
    /// The report as it will be if the revision commits.
    pub fn report(&self) -> &Report {
        &self.report
    }

    pub fn candidate(&self) -> &Candidate {
        &self.transaction.candidate
    }

    /// Stores and shows the wait. A full disk does not keep a revision from being judged, so this cannot fail.
    pub fn wait(&mut self, waiting: Waiting) {
        let Transaction { engine, candidate, record, .. } = &mut *self.transaction;
        record.fails_if_cut = Some(waiting.fails_if_cut.to_owned());
        record.retry_after_outage = waiting.retry_after_outage;
        let stored = engine.store.write(|writer| {
            engine.journal.put_transaction(writer, record)?;
            inventory::wait(writer, &engine.node, record.revision, &waiting.message, Timestamp::now())
        });
        stored.and_then(|()| publish_wait(engine)).unwrap_or_else(|error| engine.status.store_failed(&error));
        let (revision, commit) = (Some(record.revision), candidate.commit.clone());
        let wait = Wait { cause: waiting.cause, revision, commit, until: waiting.until };
        engine.status.show_wait(wait, waiting.message, waiting.remedy);
    }

    pub fn commit(self) -> Result<Report> {
        self.end(|transaction, landed, report| transaction.keep(landed, report))
    }

    pub fn roll_back(self, reason: &str) -> Result<Report> {
        self.end(|transaction, landed, mut report| {
            report.warnings.retain(|warning| Some(warning) != landed.in_force_warning.as_ref());
            transaction.roll_back(reason, landed.previous, report)
        })
    }

    fn end(mut self, end: impl FnOnce(&Transaction, Landed, Report) -> Result<Report>) -> Result<Report> {
        let (transaction, engine) = (&self.transaction, &self.transaction.engine);
        let landed = *self.landed.take().expect("only this function takes it, and it consumes `self`");
        engine.status.clear(Topic::Uncommitted);
        let report = transaction.guarded(|| end(transaction, landed, self.report.clone()), |report| report);
        engine.store.renew_reserve();
        finish_pass(engine);
        report
    }
}

impl Drop for Uncommitted {
    fn drop(&mut self) {
        if self.landed.is_some() {
            self.transaction.engine.status.clear(Topic::Uncommitted);
            // Even a clean stop counts, or a revision that ends with a reboot would be undone and retried for ever.
            self.transaction.abandon(false);
        }
    }
}

/// Decides whether the revision that lost its source gets another try.
pub fn set_outage_retry(engine: &Engine, retry: Option<OutageRetry>) -> Result<()> {
    engine.store.write(|writer| {
        let mut head = Head::read(writer)?;
        head.rejected.iter_mut().for_each(|rejected| rejected.retry_after_outage = retry);
        writer.put(&HEAD, ONLY, &head)
    })
}
