//! The history's record.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Content, Delta, Excerpt, Id, ModuleName, RevisionNo, Trigger, TriggerKind};

/// Something that happened. History is ordered by `seq`; `at` is only what the clock said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Given by the history when the event is appended.
    #[serde(skip)]
    pub seq: u64,
    pub at: Timestamp,
    pub what: What,
    pub revision: Option<RevisionNo>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<Id>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<ModuleName>,
    /// Holds no contents, values or output, so anyone may see it.
    pub summary: String,
    /// An error, a note or a command's output, with secrets taken out. For those who may see contents.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub deltas: Vec<Delta>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<Content>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Content>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<(String, Content)>,
    /// The change took the object away.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removes: bool,
    /// No diff is shown, and `before` and `removed` are sealed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sensitive: bool,
    /// How many more like it are folded into this one.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub repeats: u64,
    /// Left out where `what` tells it; see [`Self::trigger`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Trigger>,
    /// For the failure of a revision: the first failure of a resource that led to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub follows: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub excerpt: Option<Box<Excerpt>>,
    /// The output of a sensitive resource, encrypted to the node's key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub withheld: Option<ByteBuf>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Event {
    pub fn new(what: What, revision: Option<RevisionNo>, summary: impl Into<String>) -> Self {
        Self {
            seq: 0,
            at: Timestamp::now(),
            what,
            revision,
            id: None,
            module: None,
            summary: summary.into(),
            detail: None,
            deltas: Vec::new(),
            before: None,
            after: None,
            removed: Vec::new(),
            removes: false,
            sensitive: false,
            repeats: 0,
            cause: None,
            follows: None,
            excerpt: None,
            withheld: None,
        }
    }

    pub fn trigger(&self) -> Trigger {
        let about_its_revision = |kind| Trigger { revision: self.revision, ..Trigger::of(kind) };
        self.cause.clone().unwrap_or_else(|| match (self.what, &self.id) {
            (What::Repaired | What::Contested, _) => Trigger::of(TriggerKind::Drift),
            (What::Dropped | What::Applied | What::RolledBack | What::Rebooted, _) | (What::Failed, None) => {
                about_its_revision(TriggerKind::Revision)
            }
            (What::Reverted, _) => about_its_revision(TriggerKind::Rollback),
            (What::Refused, _) => Trigger::of(TriggerKind::Site),
            (What::Paused | What::Resumed, _) => Trigger::of(TriggerKind::Pause),
            (What::Recovered, None) => Trigger::of(TriggerKind::Recovery),
            (What::Changed | What::Failed | What::Recovered, _) => Trigger::of(TriggerKind::Unknown),
        })
    }

    /// What it counts as. A revision that a resource's failure has ended is not a second failure.
    pub fn tally(&self) -> Option<Tally> {
        match self.what {
            What::Changed | What::Dropped | What::Reverted => Some(Tally::Changes),
            What::Repaired | What::Contested => Some(Tally::Repairs),
            What::Failed | What::RolledBack if self.follows.is_none() => Some(Tally::Failures),
            _ => None,
        }
    }
}

/// What the history counts by the hour.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Tally {
    Changes,
    Repairs,
    Failures,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum What {
    /// A resource changed because the site or a value that it reads did.
    Changed,
    /// Drift was put right.
    Repaired,
    /// A resource left the site and went back to what it was.
    Dropped,
    /// A change was taken back by a rollback or a recovery.
    Reverted,
    /// A resource, or a whole revision, failed.
    Failed,
    /// What had failed works again.
    Recovered,
    /// Something else keeps changing a resource.
    Contested,
    /// A revision was committed.
    Applied,
    /// A revision was rolled back.
    RolledBack,
    /// A site was not taken.
    Refused,
    Paused,
    Resumed,
    Rebooted,
}

impl What {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Changed => "changed",
            Self::Repaired => "repaired",
            Self::Dropped => "dropped",
            Self::Reverted => "reverted",
            Self::Failed => "failed",
            Self::Recovered => "recovered",
            Self::Contested => "contested",
            Self::Applied => "applied",
            Self::RolledBack => "rolled-back",
            Self::Refused => "refused",
            Self::Paused => "paused",
            Self::Resumed => "resumed",
            Self::Rebooted => "rebooted",
        }
    }
}
