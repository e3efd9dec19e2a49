//! What applying a site would do. It runs the same steps as a pass as far as they change nothing, and writes nothing.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::batch::{Batch, BatchOptions};
use super::cache;
use super::drops::{self, dropped};
use super::kept::KeptBlobs;
use super::loaded::Loaded;
use super::options::{Interrupted, PassOptions};
use super::parts::Engine;
use super::records::{OWED, by_id};
use super::report::ReportBuilder;
use super::revert::Reverter;
use super::revisions::Candidate;
use super::schedule::{Effect, Pauses, Task};
use super::verdict::Verdict;
use crate::compile::Ix;
use crate::model::{Change, Outcome, Report, Subject, Trouble};

const LARGEST_BATCH: usize = 1_000;

pub fn plan(engine: &Arc<Engine>, candidate: &Candidate, options: &PassOptions) -> Result<Report> {
    let loaded = Loaded::new(engine.revisions.number_for(candidate)?, candidate.graph.clone());
    let leaving = dropped(engine.revisions.outline()?.iter().rev().chain(&engine.revisions.head()?.undropped), &loaded);
    let drops = drops::plan(&Reverter::for_drops(engine, &loaded, 0, options), &leaving, &loaded, &*candidate.tree)?;
    let owed = by_id(&engine.store, &OWED)?;
    let mut notified: HashSet<Ix> = owed.keys().chain(&drops.notified).filter_map(|id| loaded.find(id)).collect();

    let ignore_cache = !cache::is_of_this_boot(&engine.store)?;
    let batches = BatchOptions { planning: true, diffs: options.diffs, ignore_cache, ..BatchOptions::default() };
    let pauses = engine.scheduler.pauses();
    let mut changing = HashSet::new();
    let mut readers = Vec::new();
    let mut report = ReportBuilder::new(loaded.revision, options.all);
    let mut troubles: Vec<Option<Trouble>> = Vec::with_capacity(loaded.nodes.len());
    while let Some(next) = loaded.nodes.get(troubles.len()) {
        ensure!(!engine.cancel.is_cancelled(), Interrupted);
        options.show_progress(troubles.len(), loaded.nodes.len(), next.id.as_str());
        let kept = KeptBlobs::for_plan(&engine.store, &*candidate.tree, &drops.after);
        let tasks = next_tasks(&loaded, &pauses, &troubles, &notified);
        let mut batch = Batch::new(engine, &loaded, &batches, &kept, tasks, 0);
        batch.plan()?;
        for mut work in std::mem::take(&mut batch.works) {
            let node = &loaded.nodes[work.task.ix];
            let has_failed = matches!(work.verdict, Some(Verdict::Failed(_)));
            // Observing still meets what the drops will have taken out of the way.
            let mut paths =
                node.watches.iter().filter_map(|it| if let Subject::Path(path) = it { Some(path) } else { None });
            if has_failed && paths.any(|path| path.ancestors().any(|path| drops.vacated.contains(path))) {
                work.verdict = Some(Verdict::Converged);
                work.change = Some(Change::new("created"));
            }
            let shown = batch.show(&work);
            if shown.as_ref().is_some_and(|shown| shown.landed) {
                notified.extend(&node.notifies);
                let subjects = node.watches.iter().cloned().chain([Subject::Output(node.id.clone())]);
                changing.extend(subjects.filter(|_| loaded.dynamic > 0));
            }
            readers.extend(work.reads.take().filter(|_| work.rendered.is_some()).map(|reads| (&node.id, reads)));
            troubles.push(work.verdict.as_ref().and_then(Verdict::trouble));
            report.add(node, troubles[work.task.ix].as_ref(), shown, work.effect == Effect::Cached);
            report.warn(&node.id, &work.warnings);
        }
    }
    let mut report = drops.report.followed_by(report.finish(), &loaded);
    for (id, reads) in readers {
        if let Some(read) = reads.iter().find(|subject| changing.contains(*subject)) {
            let warning = format!("{id} is planned with the present value of {read}, which this revision changes");
            report.warnings.push(engine.store.vault().redact(&warning));
        }
    }
    if report.outcome != Outcome::Failed {
        report.outcome = Outcome::Planned;
    }
    Ok(report)
}

/// The next run of resources of one kind that depend only on those that are planned already.
fn next_tasks(loaded: &Loaded, pauses: &Pauses, troubles: &[Option<Trouble>], notified: &HashSet<Ix>) -> Vec<Task> {
    let first = troubles.len();
    let joins = |ix: &Ix| {
        let node = &loaded.nodes[*ix];
        node.id.kind() == loaded.nodes[first].id.kind() && node.after.iter().all(|before| *before < first)
    };
    let task = |ix: Ix| {
        let before = loaded.nodes[ix].after.iter();
        let before = before.filter_map(|before| Some((&loaded.nodes[*before].id, troubles[*before].as_ref()?)));
        // A check judges what a revision has done, so before that it has nothing to say.
        let blocked = Verdict::following(before).or(loaded.is_check(ix).then_some(Verdict::Converged));
        let owed = notified.contains(&ix).then_some(0);
        Task { ix, blocked, held: pauses.holds(loaded, ix, false), owed, ..Task::default() }
    };
    (first..loaded.nodes.len()).take(LARGEST_BATCH).take_while(joins).map(task).collect()
}
