//! The fleet: the `state/*` branches of a remote, and the rollout that walks through them.
#![allow(unused_variables)]

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{GitAccess, GitLocation, GitSource, Tree};
use crate::model::{Cancel, Rollout};
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Go,
    Hold {
        /// One line, which stays the same while nothing happens.
        reason: String,
        /// When time alone changes the answer. Ask again then or at the next poll, whichever is first.
        recheck_in: Option<Duration>,
    },
}

/// Whether `node` may take `commit` now. It reads the clock itself: the time since boot, which never jumps.
pub fn gate(
    source: &GitSource,
    reports_url: &str,
    store: &Store,
    node: &str,
    commit: &str,
    rollout: &Rollout,
    cancel: &Cancel,
) -> Result<Gate> {
    todo!()
}

/// Every node's delivery of the site's newest commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Survey {
    /// The site's newest commit, if the site is in git.
    pub commit: Option<String>,
    pub outcome: Walk,
    /// Why the outcome is not `applied`.
    pub reason: Option<String>,
    /// By wave, then by name.
    pub nodes: Vec<Member>,
}

/// How far a commit has come through the fleet. `fleet --wait` waits while it is `Underway`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Walk {
    Underway,
    Applied,
    /// A node failed, or too many are silent.
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Member {
    pub node: String,
    /// Counted from 1. `None` when the site has no rollout.
    pub wave: Option<usize>,
    /// The commit in force on the node.
    pub commit: Option<String>,
    pub state: MemberState,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MemberState {
    Pending,
    /// For a value, or for an earlier wave.
    Waiting,
    Applied,
    Failed,
    Silent,
    /// Its report is malformed or too large.
    Unreadable,
}

impl MemberState {
    pub fn as_str(self) -> &'static str {
        todo!()
    }
}

/// Fetches the site's newest commit and every report. `rollout` reads the rollout from that commit's files.
///
/// With no `site`, each node is judged on its own last delivery. `cache_dir` is `STATE_DIR/git` or a temporary
/// directory; keep one across the calls of a wait.
pub fn survey(
    site: Option<&GitLocation>,
    reports_url: &str,
    access: &GitAccess,
    cache_dir: &Path,
    rollout: impl FnOnce(Arc<dyn Tree>) -> Result<Option<Rollout>>,
) -> Result<Survey> {
    todo!()
}

/// Deletes the node's branch on the remote, and tells whether it had one.
pub fn forget(reports_url: &str, access: &GitAccess, cache_dir: &Path, node: &str) -> Result<bool> {
    todo!()
}
