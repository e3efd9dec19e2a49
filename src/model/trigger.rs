//! What set an event off.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Id, RevisionNo};

/// The cause of an event. It holds names and no values, so anyone may see it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Trigger {
    pub kind: TriggerKind,
    /// With `revision` and `rollback`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<RevisionNo>,
    /// With `key` and `input`: the first few of those that changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// The resource whose notification passed it on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<Id>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TriggerKind {
    Revision,
    /// The undoing of a revision that failed or was interrupted.
    Rollback,
    Key,
    /// A file or a command's output that a template reads.
    Input,
    /// Something other than Holdfast changed the host.
    Drift,
    /// A notification whose sender is no longer known.
    Notification,
    /// A site that did not become a revision.
    Site,
    Pause,
    /// Holdfast put itself in order, after a crash or damage to its database.
    Recovery,
    /// The event is from a version that did not record it.
    #[default]
    Unknown,
}

impl Trigger {
    pub fn of(kind: TriggerKind) -> Self {
        Self { kind, ..Self::default() }
    }

    pub fn revision(revision: RevisionNo) -> Self {
        Self { revision: Some(revision), ..Self::of(TriggerKind::Revision) }
    }

    pub fn rollback(revision: RevisionNo) -> Self {
        Self { revision: Some(revision), ..Self::of(TriggerKind::Rollback) }
    }
}

/// Reads on from "because of".
impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let revision = self.revision.map_or("a revision".to_owned(), |number| format!("revision {number}"));
        match (self.kind, &self.names[..]) {
            (TriggerKind::Revision, _) => f.write_str(&revision),
            (TriggerKind::Rollback, _) => write!(f, "the rollback of {revision}"),
            (TriggerKind::Key | TriggerKind::Input, []) => f.write_str("a new value"),
            (TriggerKind::Key, [name]) => write!(f, "key {name}"),
            (TriggerKind::Key, names) => write!(f, "keys {}", names.join(", ")),
            (TriggerKind::Input, names) => write!(f, "what it reads from {}", names.join(", ")),
            (TriggerKind::Drift, _) => f.write_str("drift"),
            (TriggerKind::Notification, _) => f.write_str("a notification"),
            (TriggerKind::Site, _) => f.write_str("the site"),
            (TriggerKind::Pause, _) => f.write_str("a pause"),
            (TriggerKind::Recovery, _) => f.write_str("recovery"),
            (TriggerKind::Unknown, _) => f.write_str("an unrecorded cause"),
        }?;
        self.via.as_ref().map_or(Ok(()), |sender| write!(f, ", through {sender}"))
    }
}
