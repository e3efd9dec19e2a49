//! Things that can change under a resource: what a kind watches, and what a template reads.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Id, shell_word};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Subject {
    /// Whatever is at this path, and the way to it.
    Path(Arc<Path>),
    /// The names in this directory.
    Entries(Arc<Path>),
    /// A global key.
    Key(Arc<str>),
    /// A mapped key, for any node.
    MappedKey(Arc<str>),
    /// A systemd unit, by its full name.
    Unit(Arc<str>),
    /// The last output of a command.
    Output(Id),
    /// The kernel's nftables ruleset.
    Ruleset,
    /// The kernel's table of mounts.
    Mounts,
    /// The node's key file, which opens secrets.
    NodeKey,
    /// The encryption of this secret to the node, which only a new revision brings.
    Rekey(Arc<str>),
}

impl Subject {
    pub fn path(path: impl AsRef<Path>) -> Self {
        Self::Path(path.as_ref().into())
    }
}

/// As `waits_for` shows it.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Path(path) | Self::Entries(path) => write!(f, "{}", path.display()),
            Self::Key(key) | Self::MappedKey(key) => f.write_str(key),
            Self::Unit(unit) => f.write_str(unit),
            Self::Output(id) => write!(f, "{id}"),
            Self::Ruleset => f.write_str("the nftables ruleset"),
            Self::Mounts => f.write_str("the mounted file systems"),
            Self::NodeKey => f.write_str("node.key"),
            Self::Rekey(name) => write!(f, "a rekey of secrets/{name}.age"),
        }
    }
}

/// A key that a resource waits for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, utoipa::ToSchema)]
pub struct AwaitedKey {
    pub key: String,
    /// It waits for enough nodes to set their own values.
    pub mapped: bool,
}

impl AwaitedKey {
    pub fn of(subject: &Subject) -> Option<Self> {
        match subject {
            Subject::Key(key) => Some(Self { key: key.to_string(), mapped: false }),
            Subject::MappedKey(key) => Some(Self { key: key.to_string(), mapped: true }),
            _ => None,
        }
    }

    /// The line for a shell that sets it to `VALUE`.
    pub fn command(&self) -> String {
        let mapped = if self.mapped { "--mapped " } else { "" };
        let end_of_flags = if self.key.starts_with('-') { "-- " } else { "" };
        format!("holdfast kv set {mapped}{end_of_flags}{} VALUE", shell_word(&self.key))
    }
}
