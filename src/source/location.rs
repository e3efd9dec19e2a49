//! Where a site is, as a user names it.

use std::fmt;
use std::path::PathBuf;

use super::GitLocation;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// The absolute path of a file or a directory. Links in it are kept, so that one can be pointed elsewhere.
    Local(PathBuf),
    Git(GitLocation),
}

impl Location {
    /// Every spelling of one local site gives the same location, since another site may not drop its resources.
    pub fn parse(text: &str) -> Self {
        if let Some(git) = GitLocation::parse(text) {
            return Self::Git(git);
        }
        let mut path = PathBuf::new();
        for component in std::path::absolute(text).unwrap_or_else(|_| text.into()).components() {
            if component == std::path::Component::ParentDir && path.is_dir() && !path.is_symlink() {
                path.pop();
            } else {
                path.push(component);
            }
        }
        if path.ends_with(super::ROOT_FILE) && !path.is_dir() && !path.is_symlink() {
            path.pop();
        }
        Self::Local(path)
    }
}

/// Parses to the same location again.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Git(git) => git.fmt(f),
        }
    }
}
