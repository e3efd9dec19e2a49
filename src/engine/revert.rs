//! The one revert, which dropping, rollback and crash recovery all use.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};

use super::cache::SEEN;
use super::crashes::{Noted, SetAside};
use super::kept::KeptBlobs;
use super::loaded::Loaded;
use super::options::{Interrupted, PassOptions};
use super::panics::{contain, contain_all, inject};
use super::parts::Engine;
use super::recorder::{append, describe_change, headline, mirror_batch};
use super::records::{JournalBatch, JournalEntry, key, owe, seal, unseal};
use super::report::ShownChange;
use super::room::reserve_for_undo;
use super::verdict::explain;
use super::withheld;
use crate::mirror::{Mirrored, Observation};
use crate::model::{Change, Content, Digest, Event, RevisionNo, UndoData, What};
use crate::resource::{AnyKind, Cx, Declarations, Purpose, Role, Undoing, kind_named};
use crate::store::{View, Writer};

/// What is the same for a run of reverts.
pub struct Reverter<'a> {
    pub engine: &'a Engine,
    pub purpose: Purpose,
    pub revision: RevisionNo,
    pub pass: u64,
    /// The revision that stays.
    pub site: &'a dyn Declarations,
    /// The reverts are part of the open transaction, and are taken back with their notifications if that is undone.
    pub in_transaction: bool,
    pub options: &'a PassOptions,
}

/// What reverting one entry is to do, with its undo data in clear. There is no change if nothing needs doing.
pub struct Planned {
    undo: UndoData,
    pub change: Option<Change>,
}

/// The change that reverting one entry made, if any, or why it failed.
pub type Reverted = Result<Option<ShownChange>, String>;

pub fn kind_of(entry: &JournalEntry) -> Result<&'static dyn AnyKind> {
    kind_named(entry.id.kind()).with_context(|| format!("{} is of a kind that this version does not know", entry.id))
}

pub fn is_process(entry: &JournalEntry) -> bool {
    kind_of(entry).is_ok_and(|kind| kind.role() == Role::Process)
}

/// The bytes that a planned revert destroys.
fn destroyed(plan: &Result<Planned>) -> impl Iterator<Item = Content> {
    let change = plan.as_ref().ok().and_then(|plan| plan.change.as_ref());
    change.into_iter().flat_map(|change| change.before.into_iter().chain(change.removed.iter().map(|(_, it)| *it)))
}

impl<'a> Reverter<'a> {
    pub fn for_drops(engine: &'a Engine, loaded: &'a Loaded, pass: u64, options: &'a PassOptions) -> Self {
        let site = &*loaded.graph;
        Self { engine, purpose: Purpose::Drop, revision: loaded.revision, pass, site, in_transaction: false, options }
    }

    /// Calls the entries' kind once for all whose plan has not failed, and gives each of those with its result.
    fn call<'p, T>(
        &self,
        kept: &KeptBlobs,
        entries: &[JournalEntry],
        plans: &'p mut [Result<Planned>],
        call: impl FnOnce(&dyn AnyKind, &Cx, &[Undoing<&UndoData>], &[Option<&Change>]) -> Vec<Result<T>>,
    ) -> impl Iterator<Item = (usize, &'p mut Result<Planned>, Result<T>)> {
        let planned = entries.iter().zip(&*plans).filter_map(|(entry, plan)| Some((entry, plan.as_ref().ok()?)));
        let (undoings, changes): (Vec<_>, Vec<_>) = planned
            .map(|(entry, Planned { undo, change })| {
                (
                    Undoing { name: entry.id.name(), undo, purpose: self.purpose, sensitive: entry.sensitive },
                    change.as_ref(),
                )
            })
            .unzip();
        let kind = entries.first().and_then(|entry| kind_of(entry).ok()).filter(|_| !undoings.is_empty());
        let call = |kind: &dyn AnyKind| {
            // A newer revision may cancel an `undo` command, but not the putting back of anything else.
            let revision = kind.alone().then(|| self.engine.revisions.get(self.revision).ok().flatten()).flatten();
            let ticket = self.engine.running.start(revision.map(|revision| revision.digest));
            let cx = self.engine.cx(kept, self.site, &ticket.cancel);
            let results = contain_all(undoings.len(), || call(kind, &cx, &undoings, &changes));
            results.into_iter().map(|result| result.map_err(|error| ticket.explain(error))).collect::<Vec<_>>()
        };
        let results = kind.map(call).unwrap_or_default();
        let planned = plans.iter_mut().enumerate().filter(|(_, plan)| plan.is_ok());
        planned.zip(results).map(|((at, plan), result)| (at, plan, result))
    }

    /// Changes nothing. The entries are of one kind.
    pub fn plan(&self, kept: &KeptBlobs, entries: &[JournalEntry]) -> Vec<Result<Planned>> {
        let open =
            |entry: &JournalEntry| kind_of(entry).and_then(|_| unseal(self.engine.store.vault(), entry.undo.clone()));
        let mut plans: Vec<_> =
            entries.iter().map(|entry| open(entry).map(|undo| Planned { undo, change: None })).collect();
        for (_, plan, change) in
            self.call(kept, entries, &mut plans, |kind, cx, undoings, _| kind.plan_reverts(cx, undoings))
        {
            match (plan.as_mut(), change) {
                (Ok(planned), Ok(change)) => planned.change = change,
                (_, Err(error)) => *plan = Err(error),
                _ => {}
            }
        }
        plans
    }

    pub fn show(&self, kept: &KeptBlobs, entry: &JournalEntry, plan: &Result<Planned>) -> Reverted {
        let vault = self.engine.store.vault();
        let plan = plan.as_ref().map_err(|error| explain(vault, error, entry.sensitive))?;
        let blobs = self.options.diffs.then_some(kept);
        Ok(plan.change.as_ref().map(|change| ShownChange::new(vault, blobs, &entry.id, change, entry.sensitive)))
    }

    /// Reverts entries of one kind, in the order given. `finish` writes into the commit that records them.
    pub fn revert(
        &self,
        entries: &[JournalEntry],
        finish: impl FnOnce(&mut Writer, &[Reverted]) -> Result<()>,
    ) -> Result<Vec<Reverted>> {
        // A rollback that destroys only what the transaction wrote keeps nothing, and so needs no room to start.
        let own: HashSet<Content> = entries.iter().filter_map(|entry| entry.after).collect();
        let mut kept = KeptBlobs::only_names(&self.engine.store);
        let mut plans = if own.is_empty() { Vec::new() } else { self.plan(&kept, entries) };
        let mut journalled = None;
        if own.is_empty() || plans.iter().flat_map(destroyed).any(|content| !own.contains(&content)) {
            kept = KeptBlobs::new(&self.engine.store, None);
            plans = self.plan(&kept, entries);
            kept.discard(&own);
            journalled = self.journal(&kept, entries, &mut plans)?;
        }
        self.carry_out(&kept, entries, &mut plans)?;
        let reverted: Vec<_> = entries.iter().zip(&plans).map(|(entry, plan)| self.show(&kept, entry, plan)).collect();
        let newest = self.engine.store.write(|writer| {
            journalled.map_or(Ok(()), |number| self.engine.journal.remove(writer, number))?;
            let newest = self.record(writer, entries, &plans)?;
            finish(writer, &reverted).map(|()| newest)
        })?;
        self.engine.recorder.committed(newest, false);
        Ok(reverted)
    }

    /// Reverts those entries that destroy only what they wrote, and stores nothing. They are reverted again, with
    /// nothing left to do, when there is room to record that.
    pub fn revert_unrecorded(&self, entries: &[JournalEntry]) -> Result<()> {
        let kept = KeptBlobs::only_names(&self.engine.store);
        let mut plans = self.plan(&kept, entries);
        for (entry, plan) in entries.iter().zip(&mut plans) {
            if destroyed(plan).any(|content| Some(content) != entry.after) {
                *plan = Err(anyhow::anyhow!("what it would destroy cannot be kept"));
            }
        }
        self.carry_out(&kept, entries, &mut plans)
    }

    fn carry_out(&self, kept: &KeptBlobs, entries: &[JournalEntry], plans: &mut [Result<Planned>]) -> Result<()> {
        let _noted = self.note(entries, plans);
        let revert = |kind: &dyn AnyKind, cx: &Cx, undoings: &[Undoing<&UndoData>], _: &[Option<&Change>]| {
            inject("revert", undoings.iter().map(|undoing| undoing.name));
            kind.revert(cx, undoings)
        };
        for (_, plan, result) in self.call(kept, entries, plans, revert) {
            result.unwrap_or_else(|error| *plan = Err(error));
        }
        ensure!(!self.engine.cancel.is_cancelled(), Interrupted);
        Ok(())
    }

    /// Notes the reverts in case they kill the agent, and fails those that have. A command's is noted by itself.
    fn note(&self, entries: &[JournalEntry], plans: &mut [Result<Planned>]) -> Vec<Noted<'a>> {
        let is_alone = entries.first().is_some_and(|entry| kind_of(entry).is_ok_and(AnyKind::alone));
        let size = if is_alone { 1 } else { entries.len().max(1) };
        let mut noted = Vec::new();
        for (entries, plans) in entries.chunks(size).zip(plans.chunks_mut(size)) {
            // Other objects get a new try with each revision, since the deaths may have had another cause.
            let revision = if is_alone { 0 } else { self.revision.0 }.to_be_bytes();
            let inputs = || Digest::of_parts(entries.iter().map(|it| &it.undo.bytes[..]).chain([&revision[..]]));
            match self.engine.crashes.attempt(&format!("undoing {}", entries[0].id), inputs) {
                Ok(note) => noted.push(note),
                Err(SetAside) => plans.iter_mut().for_each(|plan| *plan = Err(SetAside.into())),
            }
        }
        noted
    }

    /// Has a service load what was put back. It is in no revision, so nothing can be owed to it, and it gets one try.
    pub fn notify_undeclared(&self, entry: &JournalEntry) {
        let what = "it could not be made to load what was put back";
        self.attempt(entry, what, |kind, cx, undo| kind.notify_undeclared(cx, entry.id.name(), undo));
    }

    /// Clears what a change that was cut may have left beside its object.
    pub fn sweep(&self, entry: &JournalEntry) {
        let what = "cannot tidy up after an interrupted change";
        self.attempt(entry, what, |kind, cx, undo| kind.sweep(cx, entry.id.name(), undo));
    }

    /// Calls the kind with an entry's undo data. A failure is only logged.
    fn attempt(&self, entry: &JournalEntry, what: &str, call: impl FnOnce(&dyn AnyKind, &Cx, &UndoData) -> Result<()>) {
        let kept = KeptBlobs::new(&self.engine.store, None);
        let cx = self.engine.cx(&kept, self.site, &self.engine.cancel);
        let vault = self.engine.store.vault();
        if let Err(error) =
            unseal(vault, entry.undo.clone()).and_then(|undo| contain(|| call(kind_of(entry)?, &cx, &undo)))
        {
            tracing::warn!(id = entry.id.as_str(), "{what}: {}", explain(vault, &error, entry.sensitive));
        }
    }

    /// A revert destroys bytes and leaves temporary files like any change, so it is journalled like a repair.
    fn journal(
        &self,
        kept: &KeptBlobs,
        entries: &[JournalEntry],
        plans: &mut [Result<Planned>],
    ) -> Result<Option<u64>> {
        let mut reverts = JournalBatch::default();
        for (entry, plan) in entries.iter().zip(&*plans) {
            let Ok(Planned { change: Some(change), .. }) = plan else { continue };
            reverts.entries.push(JournalEntry {
                after: None,
                before: change.before,
                removed: change.removed.clone(),
                ..entry.clone()
            });
        }
        let mut undrops = JournalBatch::of_transaction();
        if self.in_transaction {
            let captured = self
                .call(kept, entries, plans, |kind, cx, undoings, changes| kind.capture_drops(cx, undoings, changes));
            // Where a drop cannot be captured, a rollback still enforces the previous revision.
            for (entry, back) in captured.filter_map(|(at, _, back)| Some((&entries[at], back.ok()??))) {
                let undo = seal(self.engine.store.vault(), back, entry.sensitive)?;
                undrops.entries.push(JournalEntry { undo, after: None, ..entry.clone() });
            }
        }
        let write = |writer: &mut Writer| {
            kept.commit(writer)?;
            self.engine.journal.append(writer, &undrops)?;
            self.engine.journal.append(writer, &reverts)
        };
        let journalled = (!reverts.entries.is_empty()).then(|| self.engine.store.write(write)).transpose()?;
        if journalled.is_some() {
            reserve_for_undo(&self.engine.store, &undrops.entries);
        }
        Ok(journalled)
    }

    fn record(&self, writer: &mut Writer, entries: &[JournalEntry], plans: &[Result<Planned>]) -> Result<Option<u64>> {
        let vault = self.engine.store.vault();
        let what = if self.purpose == Purpose::Drop { What::Dropped } else { What::Reverted };
        let mut told = mirror_batch(Some(self.pass), Some(self.revision));
        let mut ids: Vec<_> = entries.iter().map(|entry| &entry.id).collect();
        ids.sort_unstable();
        ids.into_iter().try_for_each(|id| writer.delete(&SEEN, key(id)))?;
        // Each with what the mirror is to be told of it.
        let mut events = Vec::new();
        for (entry, plan) in entries.iter().zip(plans) {
            let state = self.site.declares(&entry.id).then(|| entry.found.clone());
            let after = Observation { id: entry.id.clone(), module: entry.module.clone(), state };
            let about = |what, summary: &str| Event {
                id: Some(entry.id.clone()),
                module: Some(entry.module.clone()),
                ..Event::new(what, Some(self.revision), summary)
            };
            match plan.as_ref().map(|plan| &plan.change) {
                Ok(None) => told.found.push(after),
                Ok(Some(change)) => {
                    let mut event = Event { detail: change.irreversible.clone(), ..about(what, &change.summary) };
                    describe_change(&mut event, change, entry.sensitive, vault);
                    if !event.before.map_or(Ok(true), |before| writer.has_blob(&before))? {
                        (event.before, event.after) = Default::default();
                    }
                    events.push((event, Some(after)));
                    entry.notifies.iter().try_for_each(|to| owe(writer, to, fastrand::u64(..), self.in_transaction))?;
                }
                Err(error) => {
                    let reason = explain(vault, error, entry.sensitive);
                    let summary = format!("could not be {}: {}", what.as_str(), headline(&reason));
                    let cause = Some(about(what, "").trigger());
                    let output = withheld::of_error(error).filter(|_| entry.sensitive);
                    let withheld = output.and_then(|output| withheld::seal(vault, &output));
                    events
                        .push((Event { detail: Some(reason), cause, withheld, ..about(What::Failed, &summary) }, None));
                }
            }
        }
        let newest = append(writer, events.iter_mut().map(|(event, _)| event))?;
        for (Event { summary, seq, at, .. }, after) in events {
            told.changes.extend(after.map(|after| Mirrored { after, what, summary, seq, at }));
        }
        self.engine.recorder.tell_mirror(writer, &told)?;
        Ok(newest)
    }
}
