//! What `plan`, `apply` and `rollback` answer.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::tense::foretold;
use super::{AwaitedKey, Danger, Id, RevisionNo};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Report {
    /// The revision that was applied, or that would be.
    pub revision: RevisionNo,
    pub outcome: Outcome,
    pub summary: Summary,
    pub resources: Vec<Line>,
    /// The headline of a failure: the first error, not what followed from it.
    pub reason: Option<String>,
    /// The revision in force after a rollback.
    pub rolled_back_to: Option<RevisionNo>,
    pub warnings: Vec<String>,
    /// The revision is on the host, and is rolled back at this time unless it is confirmed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub confirm_by: Option<Timestamp>,
    /// The running agent follows this directory from now on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Planned,
    Applied,
    Waiting,
    Failed,
    RolledBack,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Summary {
    /// Drops included.
    pub changed: usize,
    pub unchanged: usize,
    /// Those of `unchanged` that the cache answered.
    pub cached: usize,
    pub waiting: usize,
    /// Those of `waiting` that wait for no value: they differ from the site, and are left so.
    #[serde(default)]
    pub drifted: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl Summary {
    pub fn only_waiting(&self) -> usize {
        self.waiting.saturating_sub(self.drifted)
    }
}

/// One resource in a [`Report`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Line {
    pub id: Id,
    pub module: String,
    pub state: LineState,
    /// What changed, in a few words.
    pub summary: Option<String>,
    /// Changed attributes, then a unified diff.
    pub diff: Option<String>,
    pub reason: Option<String>,
    pub waits_for: Vec<String>,
    /// Those of `waits_for` that are keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits_for_keys: Vec<AwaitedKey>,
    /// The composite resource, such as a timer, that it is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<Id>,
    /// It is `waiting` only in that it differs, and a pause, `enforce: false` or `changes_allowed: false` leaves it so.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drifted: bool,
    /// It left the site.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dropped: bool,
    /// In a plan: what its drop puts in danger. `warnings` says how.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub endangers: Option<Danger>,
    /// The change was taken back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub reverted: bool,
    /// What taking it back did, in a few words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revert: Option<String>,
    /// Why the change cannot be undone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub irreversible: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum LineState {
    Changed,
    Unchanged,
    Waiting,
    Failed,
    Skipped,
}

impl Line {
    pub fn state_name(&self) -> &'static str {
        match self.state {
            LineState::Changed if self.reverted => "reverted",
            LineState::Changed => "changed",
            LineState::Unchanged => "unchanged",
            LineState::Waiting if self.drifted => "drifted",
            LineState::Waiting => "waiting",
            LineState::Failed => "failed",
            LineState::Skipped => "skipped",
        }
    }

    /// The change and its revert, if it had one, in the order in which they happened.
    pub fn what_happened(&self) -> Option<String> {
        let revert = self.reverted.then(|| self.revert.as_deref().unwrap_or("put back as it was"));
        let summary = self.summary.as_ref()?;
        Some(revert.map_or_else(|| summary.clone(), |revert| format!("{summary}, then {revert}")))
    }

    /// In a plan: what will be done to it, or why nothing can be.
    pub fn foretold(&self) -> Option<String> {
        self.reason.clone().or_else(|| self.summary.as_deref().map(foretold))
    }
}

/// How far long work has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub done: usize,
    pub total: usize,
    /// "loading the site", or a resource's id.
    pub doing: String,
}
