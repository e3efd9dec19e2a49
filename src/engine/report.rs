//! Counting up a plan or a pass for whoever asked for it.

use super::batch::Work;
use super::{Ask, Engine, diff};
use crate::compile::Node;
use crate::model::{Blobs, Change, Id, Line, LineState, Outcome, Report, RevisionNo, State, Summary, Trouble};

/// What is told of one change.
#[derive(Default)]
pub struct Made {
    /// It is on the host, or in a plan would be.
    pub landed: bool,
    summary: String,
    diff: Option<String>,
    pub irreversible: Option<String>,
    warnings: Vec<String>,
}

impl Made {
    pub fn of(engine: &Engine, blobs: &dyn Blobs, id: &Id, work: &Work, ask: &Ask) -> Self {
        let Some(change) = &work.change else { return Self::default() };
        Self { landed: work.landed.is_some(), ..Self::of_change(engine, blobs, id, change, work.is_sensitive(), ask) }
    }

    pub fn of_change(engine: &Engine, blobs: &dyn Blobs, id: &Id, change: &Change, sensitive: bool, ask: &Ask) -> Self {
        let diff = ask.diffs.then(|| diff::of_change(blobs, id, change, sensitive)).flatten();
        Self {
            landed: true,
            summary: change.summary.clone(),
            diff: diff.map(|diff| engine.store.vault().redact(&diff)),
            irreversible: change.irreversible.clone(),
            warnings: change.warnings.clone(),
        }
    }
}

fn line(id: &Id, module: &str, state: LineState, made: Option<Made>, warnings: &mut Vec<String>) -> Line {
    let (summary, diff, irreversible) = match made {
        Some(made) => {
            warnings.extend(made.warnings.iter().map(|warning| format!("{id}: {warning}")));
            (Some(made.summary), made.diff, made.irreversible)
        }
        None => (None, None, None),
    };
    let (id, module) = (id.clone(), module.to_owned());
    Line {
        id,
        module,
        state,
        summary,
        diff,
        irreversible,
        reason: None,
        waits_for: Vec::new(),
        dropped: false,
        reverted: false,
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
    }
}

pub struct Tally {
    report: Report,
    all: bool,
}

impl Tally {
    pub fn new(revision: RevisionNo, all: bool) -> Self {
        Self { report: empty(revision, Outcome::Applied), all }
    }

    /// Puts these drops before the resources of `rest`.
    pub fn followed_by(mut self, mut rest: Report) -> Report {
        let (mine, theirs) = (&self.report.summary, &mut rest.summary);
        (theirs.changed, theirs.failed) = (theirs.changed + mine.changed, theirs.failed + mine.failed);
        theirs.waiting += mine.waiting;
        self.report.resources.append(&mut rest.resources);
        self.report.warnings.append(&mut rest.warnings);
        self.report.summary = rest.summary;
        self.finish()
    }

    pub fn add(&mut self, node: &Node, trouble: Option<&Trouble>, made: Option<Made>, cached: bool) {
        let state = match trouble.map(|trouble| trouble.state) {
            Some(State::Failed) => LineState::Failed,
            Some(State::Skipped) => LineState::Skipped,
            Some(State::Waiting | State::Drifted | State::Pending) => LineState::Waiting,
            _ if made.as_ref().is_some_and(|made| made.landed) => LineState::Changed,
            _ => LineState::Unchanged,
        };
        self.report.summary.cached += usize::from(cached && state == LineState::Unchanged);
        if self.count(state) {
            let mut line = line(&node.id, &node.module, state, made, &mut self.report.warnings);
            if let Some(trouble) = trouble {
                (line.reason, line.waits_for) = (trouble.reason.clone(), trouble.waits_for.clone());
            }
            self.report.resources.push(line);
        }
    }

    pub fn warn(&mut self, id: &Id, warnings: &[String]) {
        self.report.warnings.extend(warnings.iter().map(|warning| format!("{id}: {warning}")));
    }

    /// The names of those that change.
    pub fn changed(&self) -> impl Iterator<Item = &str> {
        self.report.resources.iter().filter(|line| line.state == LineState::Changed).map(|line| line.id.name())
    }

    pub fn unreached(&mut self, node: &Node) {
        self.count(LineState::Skipped);
        let line = line(&node.id, &node.module, LineState::Skipped, None, &mut self.report.warnings);
        self.report.resources.push(Line { reason: Some("the revision had failed before its turn".to_owned()), ..line });
    }

    pub fn add_drop(&mut self, id: &Id, module: &str, state: LineState, made: Option<Made>, reason: Option<String>) {
        if (state != LineState::Unchanged && self.count(state)) || self.all {
            let line = line(id, module, state, made, &mut self.report.warnings);
            self.report.resources.push(Line { reason, dropped: true, ..line });
        }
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
