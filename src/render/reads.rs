//! What templates read from outside the site.

use crate::model::Id;

/// Text that a template has read.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Reading {
    pub text: String,
    pub sensitive: bool,
}

/// What [`Reads::decrypt`] gives for a secret that the site means for this node, and has yet to encrypt to it.
#[derive(Debug, thiserror::Error)]
#[error("it is not encrypted to this node yet")]
pub struct AwaitsRekey;

/// What templates read at run time. `None` means that it is not there yet.
pub trait Reads: Send + Sync {
    fn kv(&self, key: &str) -> anyhow::Result<Option<String>>;
    /// Node and value, sorted by node.
    fn kv_map(&self, key: &str) -> anyhow::Result<Vec<(String, String)>>;
    fn file(&self, path: &std::path::Path) -> anyhow::Result<Option<Reading>>;
    /// The whole output; the renderer takes off the final newline.
    fn output(&self, command: &Id) -> anyhow::Result<Option<Reading>>;
    /// Opens the age file of the secret `name`. `None` while the node's key is missing or does not fit.
    fn decrypt(&self, name: &str, file: &[u8]) -> anyhow::Result<Option<Vec<u8>>>;
}
