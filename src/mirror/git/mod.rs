//! Reaching git remotes.

use std::path::PathBuf;

/// How to reach remotes. Credentials are only ever named by their files.
#[derive(Clone, Debug, Default)]
pub struct GitAccess {
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}
