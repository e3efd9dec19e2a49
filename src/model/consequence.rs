//! What a drop does that bears on the rest of a plan, or that an operator may not be able to do without. Kinds tell
//! these, and a plan weighs them together.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Body, Digest};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Consequence {
    /// `verb` is such as "removes" or "stops", and `program` is the name of a package, a unit or an image.
    Ends {
        verb: &'static str,
        program: String,
    },
    Login(Login),
    /// A file holds `left` afterwards, or is gone.
    Content {
        path: PathBuf,
        left: Option<Body>,
    },
    /// The firewall may no longer let ssh in, for this reason.
    ClosesSsh(String),
    /// The guard with this digest calls for a run afterwards, since the work that it asks about is undone.
    GuardCalls(Digest),
}

/// What decides whether somebody can log in as a user afterwards. What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Login {
    pub user: String,
    pub is_removed: bool,
    pub has_keys: Option<bool>,
    pub shell: Option<String>,
    pub groups: Option<BTreeSet<String>>,
    /// Groups to be in, or not to be in, whatever `groups` says.
    pub memberships: BTreeMap<String, bool>,
}

/// What a planned drop puts in danger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Danger {
    Sshd,
    Database,
    /// The last admin's account, keys or rights, or the firewall's opening for ssh.
    WayIn,
}
