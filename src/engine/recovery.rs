//! Undoing a transaction, and tidying up after work that was cut short.
//!
//! Every step may itself be cut and run again: a journal record goes only in the commit that records its revert.

use std::collections::{HashMap, HashSet};
use std::ops::Bound;
use std::path::Path;
use std::sync::atomic::Ordering;

use anyhow::Result;
use jiff::Timestamp;

use super::cache::{self, SEEN};
use super::keeper::Stash;
use super::notes::{note, owe};
use super::records::{
    Declared, HEAD, Head, Interrupted, JOURNAL, JournalBatch, JournalEntry, ONLY, OUTPUTS, OWED, OWNED, Rejected,
    TRANSACTION, Transaction, key, select, unseal,
};
use super::revert::{Reverted, Reverting, kind_of};
use super::revisions::set_state;
use super::transaction::{about_revision, close};
use super::{Ask, Engine};
use crate::inventory;
use crate::mirror::Observation;
use crate::model::{Digest, Event, Id, Origin, Revision, RevisionState, What};
use crate::resource::{Declarations, Purpose, Resource, Role, TransactionStage};
use crate::store::{View, Writer};

const CUT_TWICE: &str = "it was interrupted twice, by a crash or a loss of power, which it may itself have caused";

/// What an undo could not take back.
#[derive(Default)]
pub struct Undone {
    pub left: HashMap<Id, String>,
    /// What it did take back.
    pub reverted: HashSet<Id>,
    /// The first revert that failed.
    pub failure: Option<String>,
}

/// The revision that an undo goes back to, known by its outline alone, so that undoing needs no site to load.
struct Remaining(HashSet<Id>);

impl Declarations for Remaining {
    fn declares(&self, id: &Id) -> bool {
        self.0.contains(id)
    }

    fn provides_at_or_under(&self, path: &Path) -> bool {
        self.0.iter().any(|id| Path::new(id.name()).starts_with(path))
    }

    fn of_kind(&self, kind: &str) -> Vec<(&str, Option<&Resource>)> {
        self.0.iter().filter(|id| id.kind() == kind).map(|id| (id.name(), None)).collect()
    }
}

impl Engine {
    pub fn needs_recovery(&self) -> bool {
        self.unrecovered.load(Ordering::Relaxed)
    }

    /// Leaves no half-done work on the host. An interrupted revision is noted in the head, to be tried again.
    pub fn recover(&self) -> Result<()> {
        if !self.needs_recovery() {
            return Ok(());
        }
        cache::keep_within_boot(&self.store)?;
        self.drained(|| {
            self.sweep()?;
            if let Some(mut transaction) = self.store.read(|view| view.get(&TRANSACTION, ONLY))? {
                self.schedule.lock().uninstall();
                transaction.excused |= self.excused.load(Ordering::Relaxed);
                transaction.interruptions += u32::from(!transaction.excused);
                if transaction.interruptions > 1 {
                    transaction.failure.get_or_insert_with(|| CUT_TWICE.to_owned());
                }
                self.undo(&transaction, &Ask::default())?;
            }
            self.unrecovered.store(false, Ordering::Relaxed);
            self.excused.store(false, Ordering::Relaxed);
            self.reload_owed()
        })
    }

    /// Closes the repairs and reverts that were cut. Whether they landed is not known, so their notifications are owed.
    fn sweep(&self) -> Result<()> {
        for (number, batch) in self.store.read(|view| select(view, &JOURNAL, |batch| !batch.transaction))? {
            self.sweep_host(&batch.entries);
            self.store.write(|writer| {
                for entry in &batch.entries {
                    entry.notifies.iter().try_for_each(|to| owe(writer, to, fastrand::u64(..), false))?;
                    writer.delete(&SEEN, key(&entry.id))?;
                    note_destroyed(writer, entry)?;
                }
                writer.delete(&JOURNAL, &number)
            })?;
        }
        Ok(())
    }

    fn sweep_host(&self, entries: &[JournalEntry]) {
        let (stash, site) = (Stash::new(&self.store, None), Remaining(HashSet::new()));
        for entry in entries {
            let undo = unseal(self.store.vault(), entry.undo.clone());
            let swept =
                undo.and_then(|undo| kind_of(entry)?.sweep(&self.cx(&stash, &site, false), entry.id.name(), &undo));
            if let Err(error) = swept {
                tracing::warn!(id = entry.id.as_str(), "cannot tidy up after an interrupted change: {error:#}");
            }
        }
    }

    /// Reverts the open transaction's changes, newest first, and closes it.
    pub(super) fn undo(&self, transaction: &Transaction, ask: &Ask) -> Result<Undone> {
        let site = Remaining(self.outline()?.into_iter().map(|declared| declared.id).collect());
        let (revision, pass, mut undone) = (transaction.revision, fastrand::u64(..), Undone::default());
        let how = Reverting { purpose: Purpose::Rollback, revision, pass, site: &site, provisional: false, ask };
        let mut undeclared = Vec::new();
        while let Some((number, mut batch)) = self.newest_batch()? {
            batch.entries.reverse();
            // Commands and keys are not notified of a rollback. Services are, by having been part of it.
            batch.entries.iter_mut().for_each(|entry| entry.notifies.clear());
            ask.tell(0, 0, "rolling back");
            self.sweep_host(&batch.entries);
            let reverted = self.revert(&how, &batch.entries, |writer, reverted| {
                self.unwind(writer, &how, &batch, reverted)?;
                writer.delete(&JOURNAL, &number)
            })?;
            for (entry, reverted) in batch.entries.iter().zip(reverted) {
                if !site.declares(&entry.id) && kind_of(entry).is_ok_and(|kind| kind.role() == Role::Process) {
                    undeclared.push(entry.clone());
                }
                if let Some(reason) = reverted.failure {
                    undone.failure.get_or_insert_with(|| format!("{} could not be reverted: {reason}", entry.id));
                    undone.left.insert(entry.id.clone(), reason);
                } else if let Some(why) = reverted.made.and_then(|made| made.irreversible) {
                    undone.left.insert(entry.id.clone(), why);
                } else {
                    undone.reverted.insert(entry.id.clone());
                }
            }
        }
        undeclared.iter().rev().for_each(|entry| self.notify_undeclared(&how, entry));
        self.record_event(|writer| self.abandon(writer, transaction, &undone))?;
        self.tell_kinds(&site, TransactionStage::Undone);
        self.show_head()?;
        Ok(undone)
    }

    fn newest_batch(&self) -> Result<Option<(Vec<u8>, JournalBatch)>> {
        let mut newest = None;
        self.store.read(|view| {
            view.scan(&JOURNAL, (Bound::Unbounded, Bound::Unbounded), true, |key, batch| {
                newest = batch.transaction.then(|| (key.to_vec(), batch));
                Ok(newest.is_none())
            })
        })?;
        Ok(newest)
    }

    /// Puts the store's records back as they were before one batch.
    fn unwind(&self, writer: &mut Writer, how: &Reverting, batch: &JournalBatch, reverted: &[Reverted]) -> Result<()> {
        let mut stuck = HashSet::new();
        for (entry, reverted) in batch.entries.iter().zip(reverted) {
            let remains = how.site.declares(&entry.id);
            if remains && kind_of(entry).is_ok_and(|kind| kind.role() == Role::Process) {
                owe(writer, &entry.id, fastrand::u64(..), false)?;
            }
            // What could not be reverted stays Holdfast's, and is dropped when that works.
            if reverted.failure.is_some() && stuck.insert(&entry.id) && !remains {
                let mut head = Head::read(writer)?;
                let (id, module) = (entry.id.clone(), entry.module.clone());
                head.undropped.retain(|old| old.id != id);
                head.undropped.push(Declared {
                    id,
                    module,
                    origin: Origin::default(),
                    digest: Digest::default(),
                    object: None,
                    keep: false,
                    notifies: Vec::new(),
                });
                writer.put(&HEAD, ONLY, &head)?;
            }
        }
        batch.outputs.iter().try_for_each(|(id, output)| writer.put(&OUTPUTS, key(id), output))?;
        let mut told = self.mirror_batch(Some(how.pass), Some(how.revision));
        for (id, module, owned) in batch.owned.iter().filter(|(id, ..)| !stuck.contains(id)) {
            owned.as_ref().map_or(Ok(()), |owned| writer.put(&OWNED, key(id), owned))?;
            writer.delete(&SEEN, key(id))?;
            if owned.is_none() {
                writer.delete(&OWNED, key(id))?;
            }
            if !how.site.declares(id) {
                writer.delete(&OUTPUTS, key(id))?;
                writer.delete(&OWED, key(id))?;
                told.found.push(Observation { id: id.clone(), module: module.clone(), state: None });
            }
        }
        self.tell_mirror(writer, &told)
    }

    fn abandon(&self, writer: &mut Writer, transaction: &Transaction, undone: &Undone) -> Result<Event> {
        let (mut head, number) = (Head::read(writer)?, transaction.revision);
        close(writer, false)?;
        let Some(reason) = &transaction.failure else {
            head.interrupted =
                Some(Interrupted { revision: number, times: transaction.interruptions, by_hand: transaction.by_hand });
            writer.put(&HEAD, ONLY, &head)?;
            return Ok(about_revision(
                What::Reverted,
                number,
                "was interrupted, and is undone to be tried again",
                None,
            ));
        };
        let (state, what, how, reason) = match &undone.failure {
            None => (RevisionState::RolledBack, What::RolledBack, "was rolled back", reason.clone()),
            Some(undo) => {
                (RevisionState::Failed, What::Failed, "failed, and is only partly undone", format!("{reason}\n{undo}"))
            }
        };
        let Revision { digest, site, .. } = set_state(writer, number, state, Some(&reason))?;
        inventory::fail(writer, &self.node, number, &reason, Timestamp::now())?;
        head.interrupted = None;
        // The failure of another site must not make the agent forget what it is to leave alone in its own.
        if !transaction.by_hand && (head.rejected.is_none() || head.site == Some(site)) {
            head.rejected = Some(Rejected { revision: number, digest, reason: Some(reason.clone()) });
        }
        writer.put(&HEAD, ONLY, &head)?;
        Ok(about_revision(what, number, how, Some(&reason)))
    }
}

/// Keeps in the history whatever a change that was cut may have destroyed.
fn note_destroyed(writer: &mut Writer, entry: &JournalEntry) -> Result<()> {
    let mut event = Event {
        id: Some(entry.id.clone()),
        module: Some(entry.module.clone()),
        before: entry.before,
        removed: entry.removed.clone(),
        sensitive: entry.sensitive,
        ..Event::new(What::Repaired, Head::read(writer)?.revision, "was being changed when Holdfast was interrupted")
    };
    note(writer, [&mut event]).map(drop)
}
