//! Undoing a transaction, and tidying up after work that was cut short.
//!
//! Every step may itself be cut and run again: a journal record goes only in the commit that records its revert.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use super::cache::{self, SEEN};
use super::crashes::End;
use super::options::PassOptions;
use super::parts::Engine;
use super::recorder::{about_revision, append, mirror_batch};
use super::records::{
    Cut, Declared, HEAD, Head, JournalBatch, JournalEntry, ONLY, OUTPUTS, OWED, OWNED, OpenTransaction, OutageRetry,
    REVISIONS, Rejected, key, owe,
};
use super::revert::{Reverted, Reverter, is_process};
use super::revisions::{revision_key, set_state};
use crate::inventory;
use crate::mirror::Observation;
use crate::model::{Event, Id, Revision, RevisionNo, RevisionState, Trigger, TriggerKind, What};
use crate::resource::{Declarations, Purpose, Resource, TransactionStage};
use crate::store::{View, Writer, is_full};

const ROOM_FOR_A_RETRY: u64 = 16 << 20;
const CUT_TWICE: &str =
    "it was interrupted twice, by a crash, a restart or a loss of power, which it may itself have caused";

/// How an undo went.
#[derive(Default)]
pub struct Undone {
    /// What was taken back, and what that did if it did anything.
    pub reverted: HashMap<Id, Option<String>>,
    /// What could not be taken back, and why.
    pub left: HashMap<Id, String>,
    /// The first revert that failed.
    pub failure: Option<String>,
}

/// The revision that an undo goes back to, known by its outline alone, so that undoing needs no site to load.
#[derive(Default)]
struct Remaining(HashSet<Id>);

impl Remaining {
    fn of(engine: &Engine) -> Result<Self> {
        Ok(Self(engine.revisions.outline()?.into_iter().map(|declared| declared.id).collect()))
    }
}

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

fn reverter<'a>(
    engine: &'a Engine,
    revision: RevisionNo,
    site: &'a Remaining,
    options: &'a PassOptions,
) -> Reverter<'a> {
    Reverter {
        engine,
        purpose: Purpose::Rollback,
        revision,
        pass: fastrand::u64(..),
        site,
        in_transaction: false,
        options,
    }
}

/// Leaves no half-done work on the host. An interrupted revision is undone, and noted in the head.
pub fn recover(engine: &Engine) -> Result<()> {
    if !engine.journal.needs_recovery() {
        return Ok(());
    }
    let open = engine.journal.transaction()?;
    if open.is_some() {
        engine.store.release_reserve();
    }
    engine.scheduler.drained(|| {
        let mut tidy_up = || cache::keep_within_boot(&engine.store).and_then(|()| close_cut_repairs(engine));
        let Some(mut transaction) = open else { return tidy_up() };
        engine.scheduler.uninstall();
        // A death that other work is known to have caused does not count against the revision.
        let is_excused = transaction.excused || engine.crashes.take_last_end() == End::KilledBySuspect;
        transaction.interruptions += u32::from(!is_excused);
        transaction.failure = transaction.failure.or(transaction.fails_if_cut.clone());
        if transaction.interruptions > 1 {
            transaction.failure.get_or_insert_with(|| CUT_TWICE.to_owned());
        }
        making_room(engine, &transaction, &mut tidy_up)?;
        undo(engine, &transaction, &PassOptions::default()).map(drop)
    })?;
    engine.journal.mark_recovered();
    engine.reload_owed()
}

/// Nobody knows whether a repair or a revert that was cut has landed. So its notifications are owed, and the history
/// keeps whatever it may have destroyed.
fn close_cut_repairs(engine: &Engine) -> Result<()> {
    let (site, options) = Default::default();
    let reverter = reverter(engine, RevisionNo(0), &site, &options);
    while let Some((number, batch)) = engine.journal.newest(false)? {
        batch.entries.iter().for_each(|entry| reverter.sweep(entry));
        engine.store.write(|writer| {
            let revision = Head::read(writer)?.revision;
            for JournalEntry { id, module, notifies, before, removed, sensitive, .. } in batch.entries {
                notifies.iter().try_for_each(|to| owe(writer, to, fastrand::u64(..), false))?;
                writer.delete(&SEEN, key(&id))?;
                let event = Event::new(What::Repaired, revision, "was being changed when Holdfast was interrupted");
                let event = Event { cause: Some(Trigger::of(TriggerKind::Recovery)), ..event };
                append(
                    writer,
                    [&mut Event { id: Some(id), module: Some(module), before, removed, sensitive, ..event }],
                )?;
            }
            engine.journal.remove(writer, number)
        })?;
    }
    Ok(())
}

/// Runs a step of an undo. If the disk is too full to record it, the files that the transaction wrote are put back
/// ahead of their turn, with no record, and the step runs again.
fn making_room<T>(engine: &Engine, transaction: &OpenTransaction, step: &mut dyn FnMut() -> Result<T>) -> Result<T> {
    match step() {
        Err(error) if is_full(&error) => {}
        other => return other,
    }
    let site = Remaining::of(engine)?;
    let options = PassOptions::default();
    for key in engine.journal.transaction_keys()?.into_iter().rev() {
        let mut entries = engine.journal.get(key)?.entries;
        entries.retain(|entry| entry.after.is_some());
        entries.reverse();
        reverter(engine, transaction.revision, &site, &options).revert_unrecorded(&entries)?;
    }
    step()
}

/// Reverts the open transaction's changes, newest first, and closes it.
pub fn undo(engine: &Engine, transaction: &OpenTransaction, options: &PassOptions) -> Result<Undone> {
    let site = Remaining::of(engine)?;
    let reverter = reverter(engine, transaction.revision, &site, options);
    let mut undone = Undone::default();
    let mut undeclared = Vec::new();
    while let Some((number, mut batch)) = engine.journal.newest(true)? {
        options.show_progress(0, 0, "rolling back");
        batch.entries.reverse();
        for entry in &mut batch.entries {
            // Commands and keys are not notified of a rollback. Services are, by having been part of it.
            entry.notifies.clear();
            reverter.sweep(entry);
        }
        let reverted = making_room(engine, transaction, &mut || {
            reverter.revert(&batch.entries, |writer, reverted| {
                restore_records(&reverter, writer, &batch, reverted)?;
                engine.journal.remove(writer, number)
            })
        })?;
        batch.entries.iter().zip(reverted).for_each(|(entry, reverted)| undone.add(&entry.id, reverted));
        undeclared.extend(batch.entries.into_iter().filter(|entry| !site.declares(&entry.id) && is_process(entry)));
    }
    undeclared.iter().rev().for_each(|entry| reverter.notify_undeclared(entry));
    engine.recorder.event(|writer| close(engine, writer, transaction, &undone))?;
    engine.tell_kinds(&site, TransactionStage::Undone);
    engine.show_head()?;
    Ok(undone)
}

impl Undone {
    fn add(&mut self, id: &Id, reverted: Reverted) {
        if let Err(reason) = &reverted {
            self.failure.get_or_insert_with(|| format!("{id} could not be reverted: {reason}"));
        }
        let how = reverted.iter().flatten().next().map(|shown| shown.summary.clone());
        match reverted.map_or_else(Some, |shown| shown?.irreversible) {
            Some(why) => drop(self.left.insert(id.clone(), why)),
            None => drop(self.reverted.insert(id.clone(), how)),
        }
    }
}

/// Puts the store's records back as they were before one batch.
fn restore_records(
    reverter: &Reverter,
    writer: &mut Writer,
    batch: &JournalBatch,
    reverted: &[Reverted],
) -> Result<()> {
    let mut stuck = HashSet::new();
    let mut undropped = Vec::new();
    for (entry, reverted) in batch.entries.iter().zip(reverted) {
        let remains = reverter.site.declares(&entry.id);
        if remains && is_process(entry) {
            owe(writer, &entry.id, fastrand::u64(..), false)?;
        }
        // What could not be reverted stays Holdfast's, and is dropped when that works.
        if reverted.is_err() && stuck.insert(&entry.id) && !remains {
            undropped.push(Declared::named(entry.id.clone(), entry.module.clone()));
        }
    }
    if !undropped.is_empty() {
        let mut head = Head::read(writer)?;
        head.undropped.retain(|old| !stuck.contains(&old.id));
        head.undropped.append(&mut undropped);
        writer.put(&HEAD, ONLY, &head)?;
    }
    batch.outputs.iter().try_for_each(|(id, output)| writer.put(&OUTPUTS, key(id), output))?;
    batch.first_outputs.iter().try_for_each(|id| writer.delete(&OUTPUTS, key(id)))?;
    let mut told = mirror_batch(Some(reverter.pass), Some(reverter.revision));
    for (id, module, owned) in batch.owned.iter().filter(|(id, ..)| !stuck.contains(id)) {
        writer.delete(&SEEN, key(id))?;
        match owned {
            Some(owned) => writer.put(&OWNED, key(id), owned)?,
            None => writer.delete(&OWNED, key(id))?,
        }
        if !reverter.site.declares(id) {
            writer.delete(&OUTPUTS, key(id))?;
            writer.delete(&OWED, key(id))?;
            told.found.push(Observation { id: id.clone(), module: module.clone(), state: None });
        }
    }
    reverter.engine.recorder.tell_mirror(writer, &told)
}

/// Ends a transaction that is undone. Its revision is rejected if it had failed, and noted as cut otherwise.
fn close(engine: &Engine, writer: &mut Writer, transaction: &OpenTransaction, undone: &Undone) -> Result<Event> {
    let OpenTransaction { revision, interruptions: times, by_hand, by_agent, .. } = *transaction;
    let mut head = Head::read(writer)?;
    engine.journal.close_transaction(writer, false)?;
    let Some(reason) = &transaction.failure else {
        writer.put(&HEAD, ONLY, &Head { interrupted: Some(Cut { revision, times, by_hand }), ..head })?;
        return Ok(about_revision(What::Reverted, revision, "was interrupted, and is undone", None));
    };
    let (state, what, how, reason) = match &undone.failure {
        None => (RevisionState::RolledBack, What::RolledBack, "was rolled back", reason.clone()),
        Some(undo) => {
            (RevisionState::Failed, What::Failed, "failed, and is only partly undone", format!("{reason}\n{undo}"))
        }
    };
    let Revision { digest, site, .. } = set_state(writer, revision, state, Some(&reason))?;
    inventory::fail(writer, &engine.node, revision, &reason, Timestamp::now())?;
    head.interrupted = None;
    // The failure of another site must not make the agent forget what it is to leave alone in its own. What
    // the agent took by itself is from its own, even if no revision of that site has committed yet.
    let earlier = head.rejected.as_ref().map(|rejected| writer.get(&REVISIONS, &revision_key(rejected.revision)));
    let is_from_own_site = earlier.transpose()?.flatten().is_some_and(|earlier| Some(earlier.site) == head.site);
    if !by_hand && (!is_from_own_site || by_agent || head.site == Some(site)) {
        // Something else may have filled the disk. Each retry needs twice the room, so there are few of them.
        let may_retry = transaction.disk_was_full && undone.left.is_empty();
        let retry_with_free_space =
            may_retry.then(|| engine.store.free_space().saturating_mul(2).max(ROOM_FOR_A_RETRY));
        let was_the_retry =
            head.rejected.is_some_and(|it| it.digest == digest && it.retry_after_outage == Some(OutageRetry::Due));
        let retry_after_outage = transaction.retry_after_outage.filter(|_| !was_the_retry && undone.failure.is_none());
        let retry_after_outage = retry_after_outage.map(OutageRetry::IfAwayFor);
        let reason = Some(reason.clone());
        head.rejected =
            Some(Rejected { revision, digest, reason, retry_with_free_space, retry_after_outage, left_by_hand: None });
    }
    writer.put(&HEAD, ONLY, &head)?;
    Ok(about_revision(what, revision, how, Some(&reason)))
}
