//! Resources that have left the site go back to what they were, before anything else is applied and in reverse order.

use std::collections::HashSet;

use anyhow::Result;

use super::cache::SEEN;
use super::keeper::Stash;
use super::loaded::{Loaded, object_of};
use super::records::{
    Declared, GOOD, Head, JOURNAL, JournalBatch, JournalEntry, ONLY, OUTLINE, OUTPUTS, OWED, OWNED, key,
};
use super::report::{Made, Tally};
use super::revert::Reverting;
use super::{Ask, Candidate, Engine, explain};
use crate::compile::{Graph, Ix};
use crate::mirror::Observation;
use crate::model::{Id, LineState};
use crate::resource::Purpose;
use crate::store::{View, Writer};

const LARGEST_BATCH: usize = 5_000;
const NOT_ALLOWED: &str = "it has left the site, but changes are not allowed or it is paused";

/// What `graph` leaves out of the revision in force, and of earlier ones whose drops are still due. A resource
/// that now manages another object is among them, and is then applied as a new one.
pub fn dropped(outline: &[Declared], head: &Head, graph: &Graph) -> Vec<Declared> {
    let moved =
        |old: &Declared, ix: Ix| old.object.zip(object_of(&graph.nodes[ix])).is_some_and(|(old, new)| old != new);
    let gone = |old: &&Declared| graph.find(&old.id).is_none_or(|ix| moved(old, ix));
    outline.iter().rev().chain(&head.undropped).filter(gone).cloned().collect()
}

/// How a revision's drops went.
pub struct Drops {
    pub tally: Tally,
    /// Those that are reverted, or need nothing done.
    pub gone: Vec<Declared>,
    pub left: Vec<Declared>,
    pub failures: Vec<(Id, String)>,
}

impl Engine {
    pub(super) fn outline(&self) -> Result<Vec<Declared>> {
        Ok(self.store.read(|view| view.get(&OUTLINE, ONLY))?.unwrap_or_default())
    }

    /// The resources in force that taking `graph` would take away.
    pub fn would_drop(&self, graph: &Graph) -> Result<Vec<Id>> {
        let dropped = dropped(&self.outline()?, &Head::default(), graph);
        Ok(dropped.into_iter().filter(|old| !old.keep && graph.find(&old.id).is_none()).map(|old| old.id).collect())
    }

    /// What to revert for a dropped resource, unless it is to be left as it is.
    fn original_of(&self, old: &Declared, loaded: &Loaded) -> Result<Option<JournalEntry>> {
        let owned = self.store.read(|view| view.get(&OWNED, key(&old.id)))?.filter(|_| !old.keep);
        let Some((sensitive, Some(undo))) = owned.map(|owned| (owned.sensitive, owned.original(self.store.vault())))
        else {
            return Ok(None);
        };
        let notifies = old.notifies.iter().filter(|id| loaded.find(id).is_some()).cloned().collect();
        let (id, module) = (old.id.clone(), old.module.clone());
        Ok(Some(JournalEntry {
            id,
            module,
            undo,
            sensitive,
            notifies,
            before: None,
            removed: Vec::new(),
            found: Vec::new(),
        }))
    }

    fn may_drop(&self, old: &Declared, loaded: &Loaded) -> bool {
        loaded.settings.changes_allowed && !self.schedule.lock().is_paused(&old.id)
    }

    pub(super) fn plan_drops(
        &self,
        candidate: &Candidate,
        loaded: &Loaded,
        head: &Head,
        ask: &Ask,
        notified: &mut HashSet<Ix>,
    ) -> Result<Tally> {
        let (mut tally, site) = (Tally::new(loaded.revision, ask.all), &*loaded.graph);
        let how =
            Reverting { purpose: Purpose::Drop, revision: loaded.revision, pass: 0, site, provisional: false, ask };
        for old in dropped(&self.outline()?, head, loaded) {
            let stash = Stash::new(&self.store, Some(&*candidate.tree));
            let entry = self.original_of(&old, loaded)?;
            let planned = entry.as_ref().map(|entry| (entry, self.plan_revert(&how, &stash, entry)));
            let (state, made, reason) = match planned {
                Some((entry, Ok((_, Some(change))))) => {
                    let made = Some(Made::of_change(self, &stash, &old.id, &change, entry.sensitive, ask));
                    if self.may_drop(&old, loaded) {
                        notified.extend(entry.notifies.iter().filter_map(|id| loaded.find(id)));
                        (LineState::Changed, made, None)
                    } else {
                        (LineState::Waiting, made, Some(NOT_ALLOWED.to_owned()))
                    }
                }
                Some((entry, Err(error))) => {
                    (LineState::Failed, None, Some(explain(self.store.vault(), &error, entry.sensitive)))
                }
                _ => (LineState::Unchanged, None, None),
            };
            tally.add_drop(&old.id, &old.module, state, made, reason);
        }
        Ok(tally)
    }

    /// Reverts `dropped`. Their ownership stays until [`Engine::forget`], so that a rollback can take them back.
    pub(super) fn drop_all(&self, dropped: Vec<Declared>, loaded: &Loaded, how: &Reverting) -> Result<Drops> {
        let tally = Tally::new(loaded.revision, how.ask.all);
        let mut drops = Drops { tally, gone: Vec::new(), left: Vec::new(), failures: Vec::new() };
        let mut notified = HashSet::new();
        let runs = dropped.chunk_by(|one, next| one.id.kind() == next.id.kind());
        for run in runs.flat_map(|run| run.chunks(LARGEST_BATCH)) {
            how.ask.tell(drops.gone.len(), dropped.len(), run[0].id.as_str());
            let (mut due, mut entries) = (Vec::new(), Vec::new());
            for old in run {
                match self.original_of(old, loaded)? {
                    Some(entry) if self.may_drop(old, loaded) => {
                        due.push(old);
                        entries.push(entry);
                    }
                    Some(_) => drops.add(old, LineState::Waiting, None, Some(NOT_ALLOWED.to_owned())),
                    None => drops.add(old, LineState::Unchanged, None, None),
                }
            }
            if entries.is_empty() {
                continue;
            }
            for (old, reverted) in due.into_iter().zip(self.revert(how, &entries, |_, _| Ok(()))?) {
                let state = match (&reverted.failure, &reverted.made) {
                    (Some(_), _) => LineState::Failed,
                    (None, Some(_)) => LineState::Changed,
                    (None, None) => LineState::Unchanged,
                };
                notified.extend(old.notifies.iter().filter(|_| state == LineState::Changed));
                drops.add(old, state, reverted.made, reverted.failure);
            }
            self.reload_owed()?;
        }
        for old in drops.gone.iter().filter(|old| notified.contains(&old.id)) {
            self.original_of(old, loaded)?.inspect(|entry| self.notify_undeclared(how, entry));
        }
        drops.left.retain(|old| loaded.find(&old.id).is_none());
        let moved: Vec<_> = drops.gone.extract_if(.., |old| loaded.find(&old.id).is_some()).collect();
        if !moved.is_empty() {
            self.store.write(|writer| self.disown(writer, moved))?;
        }
        Ok(drops)
    }

    /// Lets the open transaction take charge of these afresh.
    fn disown(&self, writer: &mut Writer, moved: Vec<Declared>) -> Result<()> {
        let mut batch = JournalBatch { transaction: true, ..JournalBatch::default() };
        for Declared { id, module, .. } in moved {
            let owned = writer.get(&OWNED, key(&id))?;
            writer.delete(&OWNED, key(&id))?;
            batch.owned.push((id, module, owned));
        }
        writer.put(&JOURNAL, &self.next_journal_key().to_be_bytes(), &batch)
    }

    /// Deletes all that is kept about resources that are no longer Holdfast's.
    pub(super) fn forget(&self, writer: &mut Writer, gone: &[Declared], pass: u64) -> Result<()> {
        let mut told = self.mirror_batch(Some(pass), None);
        for Declared { id, module, .. } in gone {
            writer.delete(&OWNED, key(id))?;
            writer.delete(&OWED, key(id))?;
            writer.delete(&SEEN, key(id))?;
            writer.delete(&GOOD, key(id))?;
            writer.delete(&OUTPUTS, key(id))?;
            told.found.push(Observation { id: id.clone(), module: module.clone(), state: None });
        }
        self.tell_mirror(writer, &told)
    }
}

impl Drops {
    fn add(&mut self, old: &Declared, state: LineState, made: Option<Made>, reason: Option<String>) {
        if let (LineState::Failed, Some(reason)) = (state, &reason) {
            self.failures.push((old.id.clone(), format!("dropping {}: {reason}", old.id)));
        }
        let done = matches!(state, LineState::Changed | LineState::Unchanged);
        (if done { &mut self.gone } else { &mut self.left }).push(old.clone());
        self.tally.add_drop(&old.id, &old.module, state, made, reason);
    }
}
