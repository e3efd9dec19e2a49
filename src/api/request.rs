//! What callers ask: query strings and JSON bodies. An unknown field is an error, so that a typo is never ignored.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::model::{RevisionNo, State, Tally, TriggerKind, What};

/// The size of a page when none is asked for, and the largest that is given.
pub const DEFAULT_PAGE: usize = 100;
pub const MAX_PAGE: usize = 10_000;

pub(super) fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(DEFAULT_PAGE).clamp(1, MAX_PAGE)
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ResourcesQuery {
    /// Text that the id holds, or the path of the file that it edits, in any letter case.
    pub q: Option<String>,
    #[param(inline)]
    pub state: Option<State>,
    pub kind: Option<String>,
    pub module: Option<String>,
    /// How many matches to pass over.
    pub offset: Option<usize>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WhyQuery {
    /// An absolute path or a resource id.
    pub of: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct HistoryQuery {
    /// Only the events of this resource. An absolute path stands for whatever managed, edited or purged it.
    pub id: Option<String>,
    #[param(inline)]
    pub what: Option<What>,
    #[param(inline)]
    pub cause: Option<TriggerKind>,
    /// Only the events that the overview's chart counts under this name.
    #[param(inline)]
    pub counted: Option<Tally>,
    pub revision: Option<u64>,
    /// The `next` of the page before.
    pub before: Option<u64>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ChangeQuery {
    /// Give the output of a sensitive change too; only on the control socket.
    pub reveal: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct ContentQuery {
    /// The bytes that the change wrote, instead of those that it overwrote.
    pub after: bool,
    /// One of the change's `removed` paths.
    pub path: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RevisionsQuery {
    /// The `next` of the page before.
    pub before: Option<u64>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiffQuery {
    /// The revision to compare with: by default the one that it replaced, and with 0 none.
    pub from: Option<u64>,
}

/// For `plan` and `apply`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ApplyRequest {
    /// An absolute path or a git URL; only on the control socket. With none, the stored revision.
    pub site: Option<String>,
    /// Take a site that is empty, or not the one in force, although it drops resources.
    pub replace: bool,
    /// List unchanged resources too.
    pub all: bool,
    pub diffs: bool,
    /// Such as `2m`. A new revision is rolled back unless it is confirmed within this time. It needs the agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirm: Option<String>,
    /// The agent does not follow the site afterwards.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub no_follow: bool,
    /// The site is a copy from another machine, in a directory that will be gone.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub sent: bool,
}

impl Default for ApplyRequest {
    fn default() -> Self {
        Self { site: None, replace: false, all: false, diffs: true, confirm: None, no_follow: false, sent: false }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ConfirmRequest {
    /// Confirm only this revision, and succeed if it is in force already. With none, whichever awaits confirmation.
    pub revision: Option<RevisionNo>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RollbackRequest {
    /// With none, the applied revision before the one in force.
    pub revision: Option<RevisionNo>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PauseRequest {
    /// A resource id or an absolute path. With none, the whole node.
    #[serde(default)]
    pub id: Option<String>,
    /// Such as `30m`.
    #[serde(rename = "for")]
    pub duration: String,
    /// Replace a pause that would end later. Without it, that one stays.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shorten: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ResumeRequest {
    /// A resource id or an absolute path. With none, every pause ends.
    pub id: Option<String>,
}

/// Which value of a key is meant.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct KeyQuery {
    /// This node's value of a mapped key, instead of the global key.
    pub mapped: bool,
    /// Another node's value of a mapped key. It can be read or deleted, but not set.
    pub of: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct KeysQuery {
    pub prefix: String,
    /// Every node's values of mapped keys, instead of global keys.
    pub mapped: bool,
    /// Only this node's values of mapped keys.
    pub of: Option<String>,
    /// Stream changes from now on, one JSON object to a line, instead of listing.
    pub watch: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TokenRequest {
    pub name: String,
    #[serde(default)]
    pub read_only: bool,
}
