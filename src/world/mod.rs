//! The key/value world, behind one trait for redb and etcd.
//!
//! Both answer reads from the database, acknowledge a write only once it is durable and readable, and never let a
//! subscriber hold up a writer.

mod choice;
mod error;
mod etcd;
mod etcd_config;
mod key;
mod local;
mod subscribers;
mod tables;
#[cfg(test)]
mod tests;
mod wait;

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::{broadcast, oneshot};

pub use self::choice::open;
pub use self::error::WorldError;
pub use self::etcd_config::EtcdConfig;
pub use self::key::{Key, MAX_VALUE_BYTES, check_name, check_value};
use crate::model::Cancel;

/// How long a write may take.
pub const TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub value: String,
    /// Never issued twice.
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Any,
    Absent,
    /// At any version.
    Present,
    Version(u64),
}

impl Expect {
    /// That the key is still as it was read.
    pub fn unchanged(read: Option<&Entry>) -> Self {
        read.map_or(Self::Absent, |entry| Self::Version(entry.version))
    }
}

#[derive(Clone, Debug)]
pub struct Write {
    pub key: Key,
    /// `None` deletes.
    pub value: Option<String>,
    pub expect: Expect,
}

impl Write {
    fn check(&self) -> Result<(), WorldError> {
        self.key.check()?;
        self.value.as_deref().map_or(Ok(()), check_value)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub version: u64,
    pub existed: bool,
}

/// The answer to a write that was started. Dropping it may withdraw the write.
pub type Answer = oneshot::Receiver<Result<Written, WorldError>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// `value` is `None` for a deletion.
    Key { key: Key, value: Option<Arc<str>>, version: u64 },
    /// Any key may have changed.
    Missed,
}

/// How a node stands with the etcd that holds its world.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = EtcdLink)]
pub struct Link {
    pub urls: Vec<String>,
    /// While it is not, reads give the last known values and writes are refused.
    pub connected: bool,
    /// Why it is not connected.
    pub reason: Option<String>,
}

/// A shared world's first read waits, for [`TIMEOUT`] at most, to hear from etcd. After that no read waits on the
/// network: it gives the last known value.
pub trait World: Send + Sync {
    fn get(&self, key: &Key) -> Result<Option<Entry>, WorldError>;
    /// Global or mapped keys that start with `prefix`, in order, from just past `after`.
    fn list(
        &self,
        mapped: bool,
        prefix: &str,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<(Key, Entry)>, WorldError>;
    /// Every node's value of a mapped key, by node.
    fn mapped(&self, name: &str) -> Result<Vec<(String, Entry)>, WorldError>;
    /// Starts a write. The answer comes once it is durable and `get` sees it.
    fn submit(&self, write: Write) -> Answer;
    /// As `submit`, for this node's own resources: [`World::is_own`] is then true until someone else writes the key.
    fn submit_own(&self, write: Write) -> Answer;
    fn is_own(&self, key: &Key) -> Result<bool, WorldError>;
    /// A receiver that falls behind is told that it lagged, or gets [`Update::Missed`].
    fn subscribe(&self) -> broadcast::Receiver<Update>;
    /// Writes go over the network.
    fn is_shared(&self) -> bool;
    /// `None` for the local world.
    fn link(&self) -> Option<Link>;
}

/// Blocks until a write is answered. One that is given up on may still take effect.
pub fn await_answer(answer: Answer, deadline: Instant, cancel: &Cancel) -> Result<Written, WorldError> {
    match wait::block_on(answer, deadline, cancel) {
        Some(Ok(result)) => result,
        None if !cancel.is_cancelled() => {
            Err(WorldError::Unavailable(format!("the write was not confirmed within {} s", TIMEOUT.as_secs())))
        }
        _ => Err(WorldError::Unavailable("the write was cancelled by shutdown".into())),
    }
}

/// An answer that is known at once.
fn refuse(error: WorldError) -> Answer {
    let (reply, answer) = oneshot::channel();
    let _ = reply.send(Err(error));
    answer
}
