//! Telling a node's own branch from that of another machine with the same name.

use std::fs;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::model::Digest;

/// Cloned images often share a machine-id, so the hardware's own numbers count too.
const MARKS: [&str; 3] = ["/etc/machine-id", "/sys/class/dmi/id/product_uuid", "/proc/device-tree/serial-number"];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    /// Names the machine, so it stays the same when the database is lost.
    pub machine: String,
    /// Names the database, so it stays the same when that is restored on another machine.
    pub database: String,
}

impl Identity {
    /// Whether this node may go on from a branch that `author` wrote last.
    ///
    /// A node with a new database, or a database on a new machine, may take over its earlier branch, but only until
    /// its first push. If the earlier node turns out to be alive, the two must not keep overwriting each other.
    pub fn may_follow(&self, author: &Self, has_pushed: bool) -> bool {
        self == author || (!has_pushed && (self.machine == author.machine || self.database == author.database))
    }
}

/// Names this state directory on this machine, without giving away the machine-id.
pub fn machine(state_dir: &Path) -> String {
    let dir = fs::canonicalize(state_dir).unwrap_or_else(|_| state_dir.to_owned());
    let marks = MARKS.iter().map(|path| fs::read(path).unwrap_or_default());
    Digest::of_parts(marks.chain([dir.into_os_string().into_encoded_bytes()])).short()
}

pub fn new_database() -> anyhow::Result<String> {
    let mut bytes = [0; 6];
    getrandom::fill(&mut bytes).map_err(|error| anyhow::anyhow!("cannot get random bytes: {error}"))?;
    Ok(hex::encode(bytes))
}
