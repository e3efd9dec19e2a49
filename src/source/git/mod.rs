//! A site in a git repository.
#![allow(unused_variables)]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;

use super::Tree;
pub use crate::mirror::GitAccess;
use crate::model::Cancel;

/// A repository or a bundle, with a branch or tag and a directory in it: `URL[#REF[:DIRECTORY]]`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GitLocation(String);

impl GitLocation {
    /// `None` for a plain file or directory. A relative path is made absolute.
    pub fn parse(text: &str) -> Option<Self> {
        None
    }
    /// Refuses what can never be fetched, such as a URL with credentials in it.
    pub fn check(&self) -> Result<()> {
        todo!()
    }
    /// The repository alone, which is where reports are unless told otherwise.
    pub fn url(&self) -> String {
        todo!()
    }
}

/// Parses back to the same location, and never shows credentials.
impl std::fmt::Display for GitLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

pub struct Fetched {
    pub commit: String,
    pub tree: Arc<dyn Tree>,
}

/// The newest commit has no good signature from an allowed key. `fetch` gives it inside its `anyhow::Error`.
#[derive(Debug, thiserror::Error)]
#[error("commit {commit:.12} is refused: {why}")]
pub struct Unsigned {
    pub commit: String,
    pub why: String,
}

pub struct GitSource;

impl GitSource {
    /// `cache_dir` is `STATE_DIR/git` or a temporary directory, and is made when needed.
    pub fn new(cache_dir: &Path, location: GitLocation, access: GitAccess, allowed_signers: Option<PathBuf>) -> Self {
        todo!()
    }
    pub fn location(&self) -> &GitLocation {
        todo!()
    }
    pub fn fetch(&self, cancel: &Cancel) -> Result<Fetched> {
        todo!()
    }
    /// Whether `commit` is `from` or has it among its ancestors, as far as was fetched.
    pub fn descends(&self, commit: &str, from: &str) -> bool {
        todo!()
    }
}
