//! The key/value world, behind one trait for redb and etcd.

use std::sync::Arc;

use tokio::sync::{broadcast, oneshot};

use crate::model::Cancel;
use crate::store::Store;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub name: String,
    /// The node whose value this is, for a mapped key.
    pub node: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub value: String,
    /// Never issued twice.
    pub version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Any,
    Absent,
    Version(u64),
}

#[derive(Clone, Debug)]
pub struct Write {
    pub key: Key,
    /// `None` deletes.
    pub value: Option<String>,
    pub expect: Expect,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Written {
    pub version: u64,
    pub existed: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    /// `value` is `None` for a deletion.
    Key { key: Key, value: Option<Arc<str>>, version: u64 },
    /// Any key may have changed.
    Missed,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum WorldError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("the key is not at the expected version")]
    Conflict { current: Option<u64> },
    #[error("{0}")]
    Unavailable(String),
}

pub trait World: Send + Sync {
    /// Never waits on the network: a shared world answers with the last known value.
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
    fn submit(&self, write: Write) -> oneshot::Receiver<Result<Written, WorldError>>;
    /// As `submit`, waiting at most 5 s.
    fn write(&self, write: Write, cancel: &Cancel) -> Result<Written, WorldError>;
    /// A receiver that falls behind is told that it lagged.
    fn subscribe(&self) -> broadcast::Receiver<Update>;
}

#[derive(Clone, Debug, Default)]
pub struct EtcdConfig {
    pub urls: Vec<String>,
    pub ca: Option<std::path::PathBuf>,
    pub cert: Option<std::path::PathBuf>,
    pub key: Option<std::path::PathBuf>,
    /// Holds `user:password`.
    pub credentials: Option<std::path::PathBuf>,
    pub prefix: Option<String>,
}

/// With no `etcd`, the world that this database last used.
pub fn open(_store: Arc<Store>, _etcd: Option<&EtcdConfig>) -> anyhow::Result<Arc<dyn World>> {
    todo!()
}
