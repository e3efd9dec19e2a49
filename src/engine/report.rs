//! Building the report of a plan or a pass.

use std::collections::HashSet;

use super::diff;
use super::kept::KeptBlobs;
use super::records::Declared;
use crate::compile::{Graph, Vertex};
use crate::model::{Change, Danger, Id, Line, LineState, Outcome, Report, RevisionNo, State, Summary, Trouble};
use crate::store::Vault;

/// One change as a report shows it.
pub struct ShownChange {
    /// It is on the host, or in a plan would be.
    pub landed: bool,
    pub summary: String,
    diff: Option<String>,
    pub irreversible: Option<String>,
    warnings: Vec<String>,
}

impl ShownChange {
    /// The diff is worked out only if `blobs` are given.
    pub fn new(vault: &Vault, blobs: Option<&KeptBlobs>, id: &Id, change: &Change, sensitive: bool) -> Self {
        let diff = blobs.and_then(|blobs| diff::of_change(blobs, id, change, sensitive));
        Self {
            landed: true,
            summary: change.summary.clone(),
            diff: diff.map(|diff| vault.redact(&diff)),
            irreversible: change.irreversible.clone(),
            warnings: change.warnings.clone(),
        }
    }
}

fn line(id: &Id, module: &str, state: LineState, shown: Option<ShownChange>, warnings: &mut Vec<String>) -> Line {
    let (summary, diff, irreversible) = match shown {
        Some(shown) => {
            warnings.extend(shown.warnings.iter().map(|warning| format!("{id}: {warning}")));
            (Some(shown.summary), shown.diff, shown.irreversible)
        }
        None => (None, None, None),
    };
    Line {
        id: id.clone(),
        module: module.to_owned(),
        state,
        summary,
        diff,
        irreversible,
        reason: None,
        waits_for: Vec::new(),
        waits_for_keys: Vec::new(),
        part_of: None,
        drifted: false,
        dropped: false,
        endangers: None,
        reverted: false,
        revert: None,
    }
}

pub fn empty(revision: RevisionNo, outcome: Outcome) -> Report {
    let summary = Summary::default();
    Report {
        revision,
        outcome,
        summary,
        resources: Vec::new(),
        reason: None,
        rolled_back_to: None,
        warnings: Vec::new(),
        confirm_by: None,
        follows: None,
    }
}

pub struct ReportBuilder {
    report: Report,
    all: bool,
}

impl ReportBuilder {
    pub fn new(revision: RevisionNo, all: bool) -> Self {
        Self { report: empty(revision, Outcome::Applied), all }
    }

    /// Puts these drops before the resources of `rest`. One that `graph` declares for another object counts once.
    pub fn followed_by(mut self, mut rest: Report, graph: &Graph) -> Report {
        let made = self.report.resources.iter().filter(|line| line.state == LineState::Changed);
        let mut moved: HashSet<&Id> = made.map(|line| &line.id).filter(|id| graph.find(id).is_some()).collect();
        rest.summary.changed += self.report.summary.changed;
        for line in rest.resources.iter().filter(|line| line.state != LineState::Unchanged) {
            rest.summary.changed -= usize::from(moved.remove(&line.id) && line.state == LineState::Changed);
        }
        rest.summary.unchanged = rest.summary.unchanged.saturating_sub(moved.len());
        rest.summary.failed += self.report.summary.failed;
        rest.summary.waiting += self.report.summary.waiting;
        self.report.resources.append(&mut rest.resources);
        self.report.warnings.append(&mut rest.warnings);
        self.report.summary = rest.summary;
        self.finish()
    }

    pub fn add(&mut self, node: &Vertex, trouble: Option<&Trouble>, shown: Option<ShownChange>, cached: bool) {
        let state = match trouble.map(|trouble| trouble.state) {
            Some(State::Failed) => LineState::Failed,
            Some(State::Skipped) => LineState::Skipped,
            Some(State::Waiting | State::Drifted | State::Pending) => LineState::Waiting,
            _ if shown.as_ref().is_some_and(|shown| shown.landed) => LineState::Changed,
            _ => LineState::Unchanged,
        };
        self.report.summary.cached += usize::from(cached && state == LineState::Unchanged);
        if self.count(state) {
            let mut line = line(&node.id, &node.module, state, shown, &mut self.report.warnings);
            line.part_of = node.part_of.clone();
            if let Some(trouble) = trouble {
                line.drifted = trouble.state == State::Drifted;
                line.reason = trouble.reason.clone();
                line.waits_for = trouble.waits_for.clone();
                line.waits_for_keys = trouble.waits_for_keys.clone();
            }
            self.report.resources.push(line);
        }
    }

    pub fn warn(&mut self, id: &Id, warnings: &[String]) {
        self.report.warnings.extend(warnings.iter().map(|warning| format!("{id}: {warning}")));
    }

    pub fn unreached(&mut self, node: &Vertex) {
        self.count(LineState::Skipped);
        let line = line(&node.id, &node.module, LineState::Skipped, None, &mut self.report.warnings);
        self.report.resources.push(Line { reason: Some("the revision had failed before its turn".to_owned()), ..line });
    }

    pub fn add_drop(&mut self, old: &Declared, state: LineState, shown: Option<ShownChange>, reason: Option<String>) {
        if (state != LineState::Unchanged && self.count(state)) || self.all {
            let line = line(&old.id, &old.module, state, shown, &mut self.report.warnings);
            self.report.resources.push(Line { reason, dropped: true, part_of: old.part_of.clone(), ..line });
        }
    }

    /// For a drop that has been added.
    pub fn warn_of_danger(&mut self, id: &Id, danger: Danger, warning: String) {
        self.warn(id, &[warning]);
        self.report.resources.iter_mut().filter(|line| line.id == *id).for_each(|line| line.endangers = Some(danger));
    }

    /// Tells whether the resource is to be listed.
    fn count(&mut self, state: LineState) -> bool {
        let summary = &mut self.report.summary;
        *match state {
            LineState::Changed => &mut summary.changed,
            LineState::Unchanged => &mut summary.unchanged,
            LineState::Waiting => &mut summary.waiting,
            LineState::Failed => &mut summary.failed,
            LineState::Skipped => &mut summary.skipped,
        } += 1;
        self.all || state != LineState::Unchanged
    }

    pub fn finish(mut self) -> Report {
        self.report.summary.drifted = self.report.resources.iter().filter(|line| line.drifted).count();
        let first_failure = self.report.resources.iter().find(|line| line.state == LineState::Failed);
        self.report.reason =
            first_failure.map(|line| format!("{}: {}", line.id, line.reason.as_deref().unwrap_or("failed")));
        self.report.outcome = match self.report.summary {
            Summary { failed: 1.., .. } | Summary { skipped: 1.., .. } => Outcome::Failed,
            Summary { waiting: 1.., .. } => Outcome::Waiting,
            _ => Outcome::Applied,
        };
        self.report
    }
}
