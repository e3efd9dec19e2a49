//! The one revert, which dropping, rollback and crash recovery all use.

use anyhow::{Context, Result};

use super::cache::SEEN;
use super::keeper::Stash;
use super::notes::{describe_change, headline, note, owe};
use super::records::{JOURNAL, JournalBatch, JournalEntry, key, seal, unseal};
use super::report::Made;
use super::{Ask, Engine, Interrupted, explain};
use crate::mirror::{Mirrored, Observation};
use crate::model::{Change, Event, RevisionNo, UndoData, What};
use crate::resource::{AnyKind, Declarations, KINDS, Purpose, TransactionStage, Undoing, kind_named};
use crate::store::Writer;

/// What is the same for a run of reverts.
pub struct Reverting<'a> {
    pub purpose: Purpose,
    pub revision: RevisionNo,
    pub pass: u64,
    /// The revision that stays.
    pub site: &'a dyn Declarations,
    /// It is part of the open transaction, and is taken back with its notifications if that is undone.
    pub provisional: bool,
    pub ask: &'a Ask,
}

pub struct Reverted {
    pub made: Option<Made>,
    pub failure: Option<String>,
}

pub fn kind_of(entry: &JournalEntry) -> Result<&'static dyn AnyKind> {
    kind_named(entry.id.kind()).with_context(|| format!("{} is of a kind that this version does not know", entry.id))
}

impl Engine {
    /// What reverting one entry would do, with its undo data in clear.
    pub(super) fn plan_revert(
        &self,
        how: &Reverting,
        stash: &Stash,
        entry: &JournalEntry,
    ) -> Result<(UndoData, Option<Change>)> {
        let undo = unseal(self.store.vault(), entry.undo.clone())?;
        let change = kind_of(entry)?.plan_revert(&self.cx(stash, how.site, false), &undoing(how, entry, &undo))?;
        Ok((undo, change))
    }

    /// Reverts entries of one kind, in the order given. `finish` writes into the commit that records them.
    pub(super) fn revert(
        &self,
        how: &Reverting,
        entries: &[JournalEntry],
        finish: impl FnOnce(&mut Writer, &[Reverted]) -> Result<()>,
    ) -> Result<Vec<Reverted>> {
        let (stash, vault) = (Stash::new(&self.store, None), self.store.vault());
        let mut plans: Vec<_> = entries.iter().map(|entry| self.plan_revert(how, &stash, entry)).collect();
        let number = self.journal_reverts(how, &stash, entries, &plans)?;

        let planned =
            entries.iter().zip(&plans).filter_map(|(entry, plan)| Some(undoing(how, entry, &plan.as_ref().ok()?.0)));
        let planned: Vec<_> = planned.collect();
        let kind = entries.first().and_then(|entry| kind_of(entry).ok()).filter(|_| !planned.is_empty());
        let results = kind.map(|kind| kind.revert(&self.cx(&stash, how.site, false), &planned)).unwrap_or_default();
        anyhow::ensure!(!self.cancel.is_cancelled(), Interrupted);
        for (plan, result) in plans.iter_mut().filter(|plan| plan.is_ok()).zip(results) {
            if let Err(error) = result {
                *plan = Err(error);
            }
        }

        let reverted = entries.iter().zip(&plans).map(|(entry, plan)| match plan {
            Ok((_, change)) => {
                let made =
                    change.as_ref().map(|it| Made::of_change(self, &stash, &entry.id, it, entry.sensitive, how.ask));
                Reverted { made, failure: None }
            }
            Err(error) => Reverted { made: None, failure: Some(explain(vault, error, entry.sensitive)) },
        });
        let reverted: Vec<_> = reverted.collect();
        let newest = self.store.write(|writer| {
            writer.delete(&JOURNAL, &number.to_be_bytes())?;
            let changes = plans.iter().map(|plan| plan.as_ref().ok().and_then(|plan| plan.1.as_ref()));
            let newest = self.record_reverts(writer, how, entries.iter().zip(changes).zip(&reverted))?;
            finish(writer, &reverted)?;
            Ok(newest)
        })?;
        self.recorded(newest, false);
        Ok(reverted)
    }

    /// A process that is in no revision has no notification to be owed, so it gets one try.
    pub(super) fn notify_undeclared(&self, how: &Reverting, entry: &JournalEntry) {
        let stash = Stash::new(&self.store, None);
        let notified = unseal(self.store.vault(), entry.undo.clone()).and_then(|undo| {
            kind_of(entry)?.notify_undeclared(&self.cx(&stash, how.site, false), entry.id.name(), &undo)
        });
        if let Err(error) = notified {
            let reason = explain(self.store.vault(), &error, entry.sensitive);
            tracing::warn!(id = entry.id.as_str(), "it could not be made to load what was put back: {reason}");
        }
    }

    /// The kinds only tidy up here, so a failure is logged and the transaction goes on.
    pub(super) fn tell_kinds(&self, site: &dyn Declarations, stage: TransactionStage) {
        let stash = Stash::new(&self.store, None);
        for kind in KINDS {
            if let Err(error) = kind.on_transaction(&self.cx(&stash, site, false), stage) {
                tracing::warn!("cannot tidy up what was kept for a rollback: {error:#}");
            }
        }
    }

    /// A revert destroys bytes and leaves temporary files like any change, so it is journalled like a repair.
    fn journal_reverts(
        &self,
        how: &Reverting,
        stash: &Stash,
        entries: &[JournalEntry],
        plans: &[Result<(UndoData, Option<Change>)>],
    ) -> Result<u64> {
        let changing = entries.iter().zip(plans).filter_map(|(entry, plan)| {
            let change = plan.as_ref().ok()?.1.as_ref()?;
            Some(JournalEntry { before: change.before, removed: change.removed.clone(), ..entry.clone() })
        });
        let (batch, number) =
            (JournalBatch { entries: changing.collect(), ..JournalBatch::default() }, self.next_journal_key());
        let mut undrops = JournalBatch { transaction: true, ..JournalBatch::default() };
        for (entry, plan) in entries.iter().zip(plans).filter(|_| how.provisional) {
            let Ok((undo, Some(change))) = plan else { continue };
            let back =
                kind_of(entry)?.capture_drop(&self.cx(stash, how.site, false), &undoing(how, entry, undo), change);
            // Without this, the rollback still enforces the previous revision.
            let Ok(Some(back)) = back else { continue };
            undrops
                .entries
                .push(JournalEntry { undo: seal(self.store.vault(), back, entry.sensitive)?, ..entry.clone() });
        }
        if !batch.entries.is_empty() {
            self.store.write(|writer| {
                stash.commit(writer)?;
                if !undrops.entries.is_empty() {
                    writer.put(&JOURNAL, &self.next_journal_key().to_be_bytes(), &undrops)?;
                }
                writer.put(&JOURNAL, &number.to_be_bytes(), &batch)
            })?;
        }
        Ok(number)
    }

    fn record_reverts<'a>(
        &self,
        writer: &mut Writer,
        how: &Reverting,
        reverts: impl Iterator<Item = ((&'a JournalEntry, Option<&'a Change>), &'a Reverted)>,
    ) -> Result<Option<u64>> {
        let (mut told, mut newest) = (self.mirror_batch(Some(how.pass), Some(how.revision)), None);
        for ((entry, change), reverted) in reverts {
            writer.delete(&SEEN, key(&entry.id))?;
            let state = how.site.declares(&entry.id).then(|| entry.found.clone());
            let after = Observation { id: entry.id.clone(), module: entry.module.clone(), state };
            let what = if how.purpose == Purpose::Drop { What::Dropped } else { What::Reverted };
            let mut event = match (&reverted.failure, change) {
                (Some(reason), _) => {
                    let summary = format!("could not be {}: {}", what.as_str(), headline(reason));
                    Event { detail: Some(reason.clone()), ..Event::new(What::Failed, Some(how.revision), summary) }
                }
                (None, Some(change)) => {
                    let mut event = Event::new(what, Some(how.revision), &change.summary);
                    event.detail = change.irreversible.clone();
                    describe_change(&mut event, change, entry.sensitive, self.store.vault());
                    event
                }
                (None, None) => {
                    told.found.push(after);
                    continue;
                }
            };
            (event.id, event.module) = (Some(entry.id.clone()), Some(entry.module.clone()));
            newest = note(writer, [&mut event])?;
            if event.what == what {
                told.changes.push(Mirrored { after, what, summary: event.summary, seq: event.seq, at: event.at });
                entry.notifies.iter().try_for_each(|to| owe(writer, to, fastrand::u64(..), how.provisional))?;
            }
        }
        self.tell_mirror(writer, &told)?;
        Ok(newest)
    }
}

fn undoing<'a>(how: &Reverting, entry: &'a JournalEntry, undo: &'a UndoData) -> Undoing<'a, &'a UndoData> {
    Undoing { name: entry.id.name(), undo, purpose: how.purpose, sensitive: entry.sensitive }
}
