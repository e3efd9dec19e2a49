//! A tree that a site names but does not hold as files: the contents of an archive, or of a git commit.

use super::{Content, Digest};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PackedTree {
    /// `strip` is the number of leading directories to take off each path.
    SiteArchive {
        content: Content,
        sha256: Option<String>,
        strip: usize,
    },
    RemoteArchive {
        url: String,
        sha256: String,
        strip: usize,
    },
    Commit {
        url: String,
        commit: String,
    },
}

impl PackedTree {
    /// The same for two that unpack to the same, wherever they are fetched from.
    pub fn key(&self) -> String {
        match self {
            Self::SiteArchive { content, sha256, strip } => {
                let digest =
                    Digest::of_parts([&content.digest.0[..], sha256.as_deref().unwrap_or_default().as_bytes()]);
                format!("file {digest} {strip}")
            }
            Self::RemoteArchive { sha256, strip, .. } => format!("sha256 {sha256} {strip}"),
            Self::Commit { commit, .. } => format!("commit {commit}"),
        }
    }

    /// The field that names it.
    pub fn field(&self) -> &'static str {
        if matches!(self, Self::Commit { .. }) { "git" } else { "archive" }
    }
}
