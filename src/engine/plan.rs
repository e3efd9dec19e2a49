//! What applying a site would do. It runs the same steps as a pass as far as they change nothing, and writes nothing.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::batch::{Batch, Manner, Task, Verdict};
use super::keeper::Stash;
use super::loaded::Loaded;
use super::records::{Head, OWED, by_id};
use super::report::{Made, Tally};
use super::{Ask, Candidate, Engine, Interrupted, cache};
use crate::compile::Ix;
use crate::model::{Change, Outcome, Report, Subject, Trouble};

const LARGEST_BATCH: usize = 1_000;

impl Engine {
    pub fn plan(self: &Arc<Self>, candidate: &Candidate, ask: &Ask) -> Result<Report> {
        let head = self.head()?;
        let loaded = Loaded::new(self.number_for(candidate, &head)?, candidate.graph.clone());
        let mut notified: HashSet<Ix> = by_id(&self.store, &OWED)?.keys().filter_map(|id| loaded.find(id)).collect();
        let drops = self.plan_drops(candidate, &loaded, &head, ask, &mut notified)?;
        // Observing meets what those drops will have taken out of the way.
        let vacated: HashSet<String> =
            drops.changed().filter(|name| name.starts_with('/')).map(str::to_owned).collect();

        let manner = Manner {
            planning: true,
            diffs: true,
            ignore_cache: !cache::is_of_this_boot(&self.store)?,
            ..Manner::default()
        };
        let (mut changing, mut readers) = (HashSet::new(), Vec::new());
        let mut tally = Tally::new(loaded.revision, ask.all);
        let mut troubles: Vec<Option<Trouble>> = Vec::with_capacity(loaded.nodes.len());
        while troubles.len() < loaded.nodes.len() {
            if self.cancel.is_cancelled() {
                bail!(Interrupted);
            }
            ask.tell(troubles.len(), loaded.nodes.len(), loaded.nodes[troubles.len()].id.as_str());
            let stash = Stash::new(&self.store, Some(&*candidate.tree));
            let mut batch = Batch::new(self, &loaded, &manner, &stash, self.next_tasks(&loaded, &troubles, &notified));
            batch.plan()?;
            for mut work in batch.works {
                let node = &loaded.nodes[work.task.ix];
                let in_the_way = |path: &Path| path.to_str().is_some_and(|name| vacated.contains(name));
                if matches!(work.verdict, Some(Verdict::Failed(_)))
                    && Path::new(node.id.name()).ancestors().any(in_the_way)
                {
                    (work.verdict, work.change) = (Some(Verdict::Converged), Some(Change::new("created")));
                }
                let mut made = work.change.is_some().then(|| Made::of(self, &stash, &node.id, &work, ask));
                if let Some(made) = made.as_mut().filter(|_| work.delivered()) {
                    made.landed = true;
                    notified.extend(&node.notifies);
                    let subjects = node.watches.iter().cloned().chain([Subject::Output(node.id.clone())]);
                    changing.extend(subjects.filter(|_| loaded.dynamic > 0));
                }
                readers.extend(work.reads.take().filter(|_| work.rendered.is_some()).map(|reads| (&node.id, reads)));
                let trouble = work.verdict.and_then(Verdict::into_trouble);
                troubles.push(trouble.map(|(state, reason, waits_for)| Trouble {
                    state,
                    reason,
                    waits_for,
                    since: Timestamp::now(),
                }));
                tally.add(node, troubles[work.task.ix].as_ref(), made, work.cached);
                tally.warn(&node.id, &work.warnings);
            }
        }
        let mut report = drops.followed_by(tally.finish());
        for (id, reads) in readers {
            let read = reads.iter().find(|subject| changing.contains(*subject));
            let warning =
                |read| format!("{id} is planned with the present value of {read}, which this revision changes");
            report.warnings.extend(read.map(|read| self.store.vault().redact(&warning(read))));
        }
        if report.outcome != Outcome::Failed {
            report.outcome = Outcome::Planned;
        }
        Ok(report)
    }

    /// The next run of resources of one kind that depend only on those that are planned already.
    fn next_tasks(&self, loaded: &Loaded, troubles: &[Option<Trouble>], notified: &HashSet<Ix>) -> Vec<Task> {
        let (first, schedule) = (troubles.len(), self.schedule.lock());
        let joins = |ix: &Ix| {
            let node = &loaded.nodes[*ix];
            node.id.kind() == loaded.nodes[first].id.kind() && node.after.iter().all(|before| *before < first)
        };
        let task = |ix: Ix| {
            let before = loaded.nodes[ix].after.iter();
            let before = before.filter_map(|before| Some((&loaded.nodes[*before].id, troubles[*before].as_ref()?)));
            // A check judges what a revision has done, so before that it has nothing to say.
            let judge = loaded.judges.binary_search(&ix).is_ok().then_some(Verdict::Converged);
            let blocked = Verdict::following(before).or(judge);
            Task {
                ix,
                blocked,
                held: schedule.held(loaded, ix, false),
                owed: notified.contains(&ix).then_some(0),
                ..Task::default()
            }
        };
        (first..loaded.nodes.len()).take(LARGEST_BATCH).take_while(joins).map(task).collect()
    }

    pub fn head(&self) -> Result<Head> {
        self.store.read(Head::read)
    }
}
