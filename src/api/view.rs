//! What operations answer. These are the JSON that scripts depend on: a field may be added, but never renamed.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Account, Cause, Error};
use crate::compile::External;
use crate::model::{
    AwaitedKey, Delta, Id, Notice, Origin, Pause, Progress, Report, RevisionNo, RevisionState, State, Trigger, Wait,
    What,
};
pub use crate::store::{Compacted, Verified};
use crate::world::Link;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub node: String,
    /// What all the rest comes to.
    #[serde(default)]
    pub account: Account,
    /// The revision in force.
    pub revision: Option<RevisionNo>,
    pub commit: Option<String>,
    /// Everything is converged.
    pub ready: bool,
    pub delivery: DeliveryView,
    pub modules: Vec<ModuleView>,
    /// The path or URL of the site in force.
    pub site: Option<String>,
    /// A revision that is being applied or rolled back.
    pub applying: Option<RevisionNo>,
    /// An agent is running, so drift is being repaired.
    pub agent: bool,
    pub changes_allowed: bool,
    /// Of Holdfast.
    pub version: String,
    pub counts: Counts,
    /// Resources that are not converged, worst first; at most 100. `counts` says how many there are.
    pub troubled: Vec<ResourceView>,
    /// At most 100.
    pub checks: Vec<ResourceView>,
    pub notices: Vec<Notice>,
    pub pauses: Vec<Pause>,
    /// What waits for a confirmation, for the source or for the window. Each has a notice too.
    #[serde(default)]
    pub waits: Vec<Wait>,
    /// `null` unless the revision in force sets a `window`.
    #[serde(default)]
    pub window: Option<WindowView>,
    /// The path or URL that the running agent follows.
    #[serde(default)]
    pub follows: Option<String>,
    /// What would make the node safer. None of it is a fault.
    #[serde(default)]
    pub suggestions: Vec<String>,
    #[schema(value_type = Option<String>)]
    pub last_fetch: Option<Timestamp>,
    #[schema(value_type = Option<String>)]
    pub last_backup: Option<Timestamp>,
    pub mirror: MirrorView,
    /// `null` unless the world is shared through etcd.
    pub etcd: Option<Link>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct WindowView {
    /// `null` while it is open.
    #[schema(value_type = Option<String>)]
    pub opens: Option<Timestamp>,
}

/// The verdict on the newest send.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryView {
    /// `pending`, `waiting`, `applied`, `failed` or `silent`.
    pub state: String,
    /// Since when it has been in this state.
    #[schema(value_type = Option<String>)]
    pub at: Option<Timestamp>,
    pub reason: Option<String>,
    /// The revision that was sent. After a rollback it is not the one in force.
    pub revision: Option<RevisionNo>,
    #[schema(value_type = Option<String>)]
    pub sent: Option<Timestamp>,
    pub waits_for: Vec<String>,
    /// From the send until it was applied.
    pub seconds: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ModuleView {
    pub module: String,
    /// The digest that was sent.
    pub wanted: Option<String>,
    /// The digest that was reported.
    pub templates: Option<String>,
    /// `pending`, `applied`, `waiting`, `failed` or `removed`.
    pub status: String,
    #[serde(rename = "waits-for")]
    pub waits_for: Vec<String>,
    pub reason: Option<String>,
    #[schema(value_type = Option<String>)]
    pub at: Option<Timestamp>,
    /// Another program places its templated files.
    pub external: bool,
}

/// What an external provisioner needs. Its report names `digest` as `templates`.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct ModuleInputs {
    pub node: String,
    pub module: String,
    #[serde(flatten)]
    pub inputs: External,
}

/// Resources by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub total: usize,
    pub converged: usize,
    pub suspended: usize,
    pub pending: usize,
    pub waiting: usize,
    pub drifted: usize,
    pub contested: usize,
    pub failed: usize,
    pub skipped: usize,
}

impl Counts {
    pub fn of(mut self, state: State) -> usize {
        *self.slot(state)
    }

    pub(super) fn add(&mut self, state: State) {
        self.total += 1;
        *self.slot(state) += 1;
    }

    fn slot(&mut self, state: State) -> &mut usize {
        match state {
            State::Converged => &mut self.converged,
            State::Suspended => &mut self.suspended,
            State::Pending => &mut self.pending,
            State::Waiting => &mut self.waiting,
            State::Drifted => &mut self.drifted,
            State::Contested => &mut self.contested,
            State::Failed => &mut self.failed,
            State::Skipped => &mut self.skipped,
        }
    }
}

/// How far the git mirror and its remote are behind the database.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct MirrorView {
    /// Changes that are not committed yet.
    pub pending: u64,
    pub error: Option<String>,
    /// `None` when the node does not push.
    pub push: Option<PushView>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct PushView {
    /// The remote lacks commits that the mirror has.
    pub behind: bool,
    #[schema(value_type = Option<String>)]
    pub last: Option<Timestamp>,
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResourceView {
    pub id: Id,
    pub module: String,
    pub state: State,
    pub reason: Option<String>,
    pub waits_for: Vec<String>,
    /// Those of `waits_for` that are keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits_for_keys: Vec<AwaitedKey>,
    /// Since when it has not been converged.
    #[schema(value_type = Option<String>)]
    pub since: Option<Timestamp>,
    /// Where the site declares it.
    pub origin: Origin,
    /// The other modules that declare it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_declared: Vec<DeclaredBy>,
    /// The file of which it manages a part, as a `line` does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edits: Option<String>,
    /// The composite resource, such as a timer, that it is a part of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_of: Option<Id>,
    /// The parts of a composite resource. Its own state is the worst of theirs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub parts: Vec<PartView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeclaredBy {
    pub module: String,
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PartView {
    pub id: Id,
    pub state: State,
}

/// The module that an instance is of, and the first entry of `modules` that uses it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct InstanceView {
    pub of: String,
    pub used_at: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resources {
    /// In the order of application. A composite resource is listed once, in place of its parts.
    pub resources: Vec<ResourceView>,
    /// How many match, on all pages.
    pub total: usize,
    /// The `offset` of the next page.
    pub next: Option<usize>,
    /// Those that match every filter but `state`. As in the status, a composite counts as its parts.
    pub counts: Counts,
    /// Every kind in the list, with how many resources it has.
    pub kinds: BTreeMap<String, usize>,
    /// Every module in the revision, with how many resources it has. A composite counts as its parts.
    pub modules: BTreeMap<String, usize>,
    /// What each of `modules` is an instance of. The site's own resources are in no instance.
    #[serde(default)]
    pub instances: BTreeMap<String, InstanceView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResourceDetail {
    #[serde(flatten)]
    pub resource: ResourceView,
    pub revision: Option<RevisionNo>,
    /// What its `module` is an instance of. Left out for the site's own resources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<InstanceView>,
    /// The pause that covers it.
    pub pause: Option<Pause>,
    /// Only for a timer whose job failed when it last ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_job: Option<Cause>,
    pub after: Vec<Id>,
    pub before: Vec<Id>,
    pub notifies: Vec<Id>,
    pub notified_by: Vec<Id>,
    /// The keys, files and outputs that its templates read.
    pub reads: Vec<String>,
    /// Its last events, newest first.
    pub history: Vec<EventView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Why {
    /// What was asked about.
    pub of: String,
    /// The resources that declare it or edit it. Empty when nothing does.
    pub resources: Vec<ResourceDetail>,
    /// The nearest directory above a path that copies a tree or purges what is not declared.
    pub covered_by: Option<ResourceDetail>,
    /// When nothing declares it any more, its last events, newest first.
    pub history: Vec<EventView>,
}

/// One entry of the history.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EventView {
    /// Orders the history, and names the change.
    pub seq: u64,
    #[schema(value_type = String)]
    pub at: Timestamp,
    pub what: What,
    pub revision: Option<RevisionNo>,
    pub id: Option<Id>,
    pub module: Option<String>,
    pub summary: String,
    #[serde(default)]
    pub cause: Trigger,
    /// The file of which its resource manages a part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// An error, a note or a command's output. It needs a token.
    pub detail: Option<String>,
    /// Changed attributes. They need a token.
    pub deltas: Vec<Delta>,
    pub sensitive: bool,
    /// How many more like it are folded into this one.
    pub repeats: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct History {
    /// Newest first.
    pub events: Vec<EventView>,
    /// The `before` of the next page.
    pub next: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ChangeView {
    #[serde(flatten)]
    pub event: EventView,
    /// Changed attributes, then a unified diff. It needs a token.
    pub diff: Option<String>,
    /// The overwritten bytes, when they are kept. This, `after` and `removed` need a token.
    pub before: Option<Kept>,
    pub after: Option<Kept>,
    /// Other files that went, as in a purge.
    pub removed: Vec<Kept>,
    /// It has output that is sensitive, which only the control socket reveals.
    #[serde(default)]
    pub withheld: bool,
    /// That output, when `reveal` was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<String>,
}

/// Bytes that can be had from `/v1/history/{seq}/content`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Kept {
    /// For one of `removed`.
    pub path: Option<String>,
    /// Left out for a sensitive file.
    pub bytes: Option<u64>,
    /// Only the control socket gives them.
    pub sealed: bool,
}

/// Changes and repairs in one hour.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Hour {
    #[schema(value_type = String)]
    pub start: Timestamp,
    pub changes: u64,
    pub repairs: u64,
    pub failures: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RevisionView {
    pub revision: RevisionNo,
    #[schema(value_type = String)]
    pub at: Timestamp,
    pub site: String,
    pub commit: Option<String>,
    pub state: RevisionState,
    pub reason: Option<String>,
    pub resources: usize,
    pub modules: Vec<String>,
    pub in_force: bool,
    /// The revision that was in force when this one was taken from the site.
    #[serde(default)]
    pub replaces: Option<RevisionNo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Revisions {
    /// Newest first.
    pub revisions: Vec<RevisionView>,
    /// The `before` of the next page.
    pub next: Option<u64>,
}

/// A line of the answer to `plan`, `apply` or `rollback` with `Accept: application/x-ndjson`. The last one is a
/// report or an error.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    Progress(Progress),
    Report(Report),
    Error(Error),
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Paused {
    /// The pause that is now in force.
    #[serde(flatten)]
    pub pause: Pause,
    /// It was in force before and ends later than was asked, so nothing changed.
    #[serde(default)]
    pub already_longer: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Resumed {
    /// The pauses that ended.
    pub resumed: Vec<Pause>,
    /// Those that go on.
    #[serde(default)]
    pub remaining: Vec<Pause>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyView {
    pub key: String,
    /// Whose value this is, for a mapped key.
    pub node: Option<String>,
    /// `None` for a deletion, and for a viewer with no token.
    pub value: Option<String>,
    pub version: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Keys {
    /// By key, then by node.
    pub keys: Vec<KeyView>,
    /// The `after` of the next page.
    pub next: Option<String>,
    /// etcd cannot be reached, so these may be out of date.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub last_known: bool,
}

/// A line of a watch.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum KeyEvent {
    Set(KeyView),
    Deleted(KeyView),
    /// The watcher fell behind, so any key may have changed. List them again.
    Missed,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyWritten {
    pub key: String,
    pub node: Option<String>,
    pub version: u64,
    /// The key had a value before.
    pub existed: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TokenView {
    pub name: String,
    pub read_only: bool,
    #[schema(value_type = String)]
    pub created: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Tokens {
    pub tokens: Vec<TokenView>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewToken {
    #[serde(flatten)]
    pub about: TokenView,
    /// Shown this once; the node keeps only its digest.
    pub token: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NodeKey {
    pub node: String,
    /// An age recipient, for `secrets/recipients`.
    pub public_key: String,
    /// The value of `key` in this node's entry in the site.
    #[serde(default)]
    pub key: String,
}
