//! Resources that have left the site go back to what they were, before anything else is applied and in reverse order.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::cache::SEEN;
use super::kept::{AfterDrops, KeptBlobs};
use super::loaded::{Loaded, object_of};
use super::parts::Engine;
use super::recorder::mirror_batch;
use super::records::{Declared, JournalBatch, JournalEntry, LAST_GOOD, OUTPUTS, OWED, OWNED, key, owe};
use super::report::{ReportBuilder, ShownChange};
use super::revert::{Planned, Reverted, Reverter, is_process};
use crate::compile::{Graph, Ix};
use crate::mirror::Observation;
use crate::model::{Id, LineState};
use crate::resource::dangers;
use crate::source::Tree;
use crate::store::{View, Writer};

const LARGEST_BATCH: usize = 5_000;
const NOT_ALLOWED: &str = "it has left the site, but changes are not allowed or it is paused";

/// Those of `earlier` that `graph` leaves out. A resource that now manages another object is among them, and is then
/// applied as a new one.
pub fn dropped<'a>(earlier: impl Iterator<Item = &'a Declared>, graph: &Graph) -> Vec<Declared> {
    let moved =
        |old: &Declared, ix: Ix| old.object.zip(object_of(&graph.nodes[ix])).is_some_and(|(old, new)| old != new);
    earlier.filter(|old| graph.find(&old.id).is_none_or(|ix| moved(old, ix))).cloned().collect()
}

/// The resources in force that taking `graph` would take away.
pub fn would_drop(engine: &Engine, graph: &Graph) -> Result<Vec<Id>> {
    let outline = engine.revisions.outline()?.into_iter().rev();
    Ok(outline.filter(|old| !old.keep && graph.find(&old.id).is_none()).map(|old| old.id).collect())
}

/// How a revision's drops went, or would go.
pub struct Drops {
    pub report: ReportBuilder,
    /// Those that are reverted, or need nothing done.
    pub gone: Vec<Declared>,
    pub left: Vec<Declared>,
    pub failures: Vec<(Id, String)>,
    /// The receivers of the drops that changed something.
    pub notified: HashSet<Id>,
    /// In a plan, the paths that the drops free for other resources.
    pub vacated: HashSet<PathBuf>,
    /// In a plan, what else the other resources will find changed.
    pub after: AfterDrops,
}

/// Changes nothing. `tree` is the site that is being planned.
pub fn plan(reverter: &Reverter, dropped: &[Declared], loaded: &Loaded, tree: &dyn Tree) -> Result<Drops> {
    let pauses = reverter.engine.scheduler.pauses();
    let mut drops = Drops::new(reverter);
    let mut consequences = Vec::new();
    for run in runs(dropped) {
        let (due, entries) = drops.originals(reverter.engine, run, loaded, |_| true)?;
        let kept = KeptBlobs::new(&reverter.engine.store, Some(tree));
        for ((old, entry), plan) in due.into_iter().zip(&entries).zip(reverter.plan(&kept, &entries)) {
            if let Ok(Planned { change: Some(change), .. }) = &plan {
                consequences.push((old.id.clone(), change.consequences.clone()));
            }
            match reverter.show(&kept, entry, &plan) {
                Ok(Some(shown)) if !loaded.settings.changes_allowed || pauses.covers(&old.id, old.part_of.as_ref()) => {
                    drops.hold(old, Some(shown))
                }
                reverted => {
                    if let Ok(Planned { change: Some(change), .. }) = plan {
                        drops.vacated.extend(change.vacated.iter().map(PathBuf::from).chain([old.id.name().into()]));
                        change.consequences.into_iter().for_each(|it| drops.after.add(it));
                    }
                    drops.add(old, reverted);
                }
            }
        }
    }
    let kept = KeptBlobs::new(&reverter.engine.store, Some(tree));
    let cx = reverter.engine.cx(&kept, reverter.site, &reverter.engine.cancel);
    for (id, danger, warning) in dangers(&cx, &consequences) {
        drops.report.warn_of_danger(&id, danger, warning);
    }
    Ok(drops)
}

/// Reverts `dropped`. Their ownership stays until [`Drops::forget`], so that a rollback can take them back.
pub fn carry_out(reverter: &Reverter, dropped: &[Declared], loaded: &Loaded) -> Result<Drops> {
    let engine = reverter.engine;
    let mut drops = Drops::new(reverter);
    drops.revert(reverter, dropped, loaded)?;
    for old in drops.gone.iter().filter(|old| drops.notified.contains(&old.id)) {
        let Some(entry) = original_of(engine, old, loaded)?.filter(is_process) else { continue };
        // A commit forgets this notification. After a rollback, it makes the service load what was put back.
        engine.store.write(|writer| owe(writer, &old.id, fastrand::u64(..), false))?;
        reverter.notify_undeclared(&entry);
    }
    drops.left.retain(|old| loaded.find(&old.id).is_none());
    let moved: Vec<_> = drops.gone.extract_if(.., |old| loaded.find(&old.id).is_some()).collect();
    if !moved.is_empty() {
        engine.store.write(|writer| disown(engine, writer, moved))?;
    }
    Ok(drops)
}

fn runs(dropped: &[Declared]) -> impl Iterator<Item = &[Declared]> {
    dropped.chunk_by(|one, next| one.id.kind() == next.id.kind()).flat_map(|run| run.chunks(LARGEST_BATCH))
}

/// What to revert for a dropped resource, unless it is to be left as it is.
fn original_of(engine: &Engine, old: &Declared, loaded: &Loaded) -> Result<Option<JournalEntry>> {
    let Some(owned) = engine.store.read(|view| view.get(&OWNED, key(&old.id)))?.filter(|_| !old.keep) else {
        return Ok(None);
    };
    let notifies = old.notifies.iter().filter(|id| loaded.find(id).is_some()).cloned().collect();
    let entry = |undo| JournalEntry { notifies, ..JournalEntry::new(&old.id, &old.module, undo, owned.sensitive) };
    Ok(owned.original(engine.store.vault()).map(entry))
}

/// Lets the open transaction take charge of these afresh.
fn disown(engine: &Engine, writer: &mut Writer, moved: Vec<Declared>) -> Result<()> {
    let mut batch = JournalBatch::of_transaction();
    for Declared { id, module, .. } in moved {
        let owned = writer.get(&OWNED, key(&id))?;
        writer.delete(&OWNED, key(&id))?;
        batch.owned.push((id, module, owned));
    }
    engine.journal.append(writer, &batch).map(drop)
}

impl Drops {
    fn new(reverter: &Reverter) -> Self {
        let (gone, left, failures, notified, vacated, after) = Default::default();
        Self {
            report: ReportBuilder::new(reverter.revision, reverter.options.all),
            gone,
            left,
            failures,
            notified,
            vacated,
            after,
        }
    }

    /// Reverts `dropped`, and adds how that went.
    pub fn revert(&mut self, reverter: &Reverter, dropped: &[Declared], loaded: &Loaded) -> Result<()> {
        let engine = reverter.engine;
        let pauses = engine.scheduler.pauses();
        for run in runs(dropped) {
            reverter.options.show_progress(self.gone.len(), dropped.len(), run[0].id.as_str());
            let (due, entries) = self.originals(engine, run, loaded, |old| {
                loaded.settings.changes_allowed && !pauses.covers(&old.id, old.part_of.as_ref())
            })?;
            if !entries.is_empty() {
                let reverted = reverter.revert(&entries, |_, _| Ok(()))?;
                due.into_iter().zip(reverted).for_each(|(old, reverted)| self.add(old, reverted));
                engine.reload_owed()?;
            }
        }
        Ok(())
    }

    /// Those of `run` that are to be reverted now, with the entry for each. The others are added as done or as held.
    fn originals<'r>(
        &mut self,
        engine: &Engine,
        run: &'r [Declared],
        loaded: &Loaded,
        may_drop: impl Fn(&Declared) -> bool,
    ) -> Result<(Vec<&'r Declared>, Vec<JournalEntry>)> {
        let mut due = Vec::new();
        for old in run {
            match original_of(engine, old, loaded)? {
                Some(entry) if may_drop(old) => due.push((old, entry)),
                Some(_) => self.hold(old, None),
                None => self.add(old, Ok(None)),
            }
        }
        Ok(due.into_iter().unzip())
    }

    fn hold(&mut self, old: &Declared, shown: Option<ShownChange>) {
        self.left.push(old.clone());
        self.report.add_drop(old, LineState::Waiting, shown, Some(NOT_ALLOWED.to_owned()));
    }

    fn add(&mut self, old: &Declared, reverted: Reverted) {
        match reverted {
            Ok(shown) => {
                self.gone.push(old.clone());
                self.notified.extend(old.notifies.iter().filter(|_| shown.is_some()).cloned());
                let state = if shown.is_some() { LineState::Changed } else { LineState::Unchanged };
                self.report.add_drop(old, state, shown, None);
            }
            Err(reason) => {
                self.left.push(old.clone());
                self.failures.push((old.id.clone(), format!("dropping {}: {reason}", old.id)));
                self.report.add_drop(old, LineState::Failed, None, Some(reason));
            }
        }
    }

    /// Deletes all that is kept about the resources that are gone.
    pub fn forget(&self, engine: &Engine, writer: &mut Writer, pass: u64) -> Result<()> {
        let mut told = mirror_batch(Some(pass), None);
        for Declared { id, module, .. } in &self.gone {
            writer.delete(&OWNED, key(id))?;
            writer.delete(&OWED, key(id))?;
            writer.delete(&SEEN, key(id))?;
            writer.delete(&LAST_GOOD, key(id))?;
            writer.delete(&OUTPUTS, key(id))?;
            told.found.push(Observation { id: id.clone(), module: module.clone(), state: None });
        }
        engine.recorder.tell_mirror(writer, &told)
    }
}
