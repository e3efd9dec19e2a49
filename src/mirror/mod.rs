//! The state of the node as git commits, derived from the store.
#![allow(unused_variables)]

pub mod git;
mod report;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::{Description, Id, ModuleName, RevisionNo, What};
use crate::store::{Store, Writer};
pub use git::GitAccess;
pub use report::{Holding, NodeState};

/// What one store transaction has to tell the mirror.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// Batches of one pass carry the same number. Passes may interleave.
    pub pass: u64,
    /// The last of its pass. A crash may leave a pass without one.
    pub ends_pass: bool,
    pub revision: Option<RevisionNo>,
    /// As found, before any change. Most of it may be what the mirror has already.
    pub found: Vec<Observation>,
    pub changes: Vec<Mirrored>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    pub id: Id,
    pub module: ModuleName,
    /// `None` takes the resource out of the mirror.
    pub state: Option<Description>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirrored {
    pub after: Observation,
    pub what: What,
    pub summary: String,
    pub seq: u64,
    pub at: jiff::Timestamp,
}

/// Puts a batch in the outbox, as part of the caller's transaction.
pub fn enqueue(writer: &mut Writer, batch: &Batch) -> Result<()> {
    Ok(())
}

/// Records what `node.yaml` is to say, as part of the caller's transaction. Writes nothing if that is unchanged.
pub fn enqueue_node(writer: &mut Writer, state: &NodeState) -> Result<()> {
    Ok(())
}

/// How the mirror and its pushes stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct MirrorStatus {
    /// Changes that wait in the outbox.
    pub lag: u64,
    /// The tip of `state/NODE`.
    pub commit: Option<String>,
    #[schema(value_type = Option<String>)]
    pub committed_at: Option<jiff::Timestamp>,
    /// Why the outbox cannot be committed.
    pub error: Option<String>,
    /// Where the branch is pushed, if anywhere.
    pub push_url: Option<String>,
    /// The newest commit that the remote has taken.
    pub pushed: Option<String>,
    #[schema(value_type = Option<String>)]
    pub pushed_at: Option<jiff::Timestamp>,
    /// Why the last push failed. Lines after the first may quote the remote.
    pub push_error: Option<String>,
}

pub struct Mirror;

impl Mirror {
    /// Does no work and starts no thread until there is something to do.
    pub fn start(store: Arc<Store>, state_dir: &Path, node: &str, push: Option<&str>, access: GitAccess) -> Self {
        Self
    }
    /// To be called after a transaction that enqueued, and once when the agent starts.
    pub fn kick(&self) {}
    /// Returns when the outbox is committed.
    pub fn flush(&self) -> Result<()> {
        Ok(())
    }
    /// Flushes, and waits at most this long for the remote to have it all. Does nothing without a remote.
    pub fn push_within(&self, limit: Duration) -> Result<()> {
        Ok(())
    }
    pub fn status(&self) -> MirrorStatus {
        MirrorStatus::default()
    }
    /// Ends the background work and lets go of the store. It does not flush.
    pub fn stop(&self) {}
}
