//! A revision: this node's part of a site at one moment, with every file that it needs.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Content, Digest, Facts, Mode, Module, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(transparent)]
pub struct RevisionNo(pub u64);

impl fmt::Display for RevisionNo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Stands for the path of a site that was sent from another machine, which is gone once it is stored.
pub const SENT: &str = "(sent)";

/// The head of a stored revision. Its [`Inputs`] are stored beside it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: RevisionNo,
    pub at: Timestamp,
    /// The absolute path or the URL of the site, or [`SENT`].
    pub site: String,
    pub commit: Option<String>,
    /// Of what the site means for this node: two revisions with one digest declare the same.
    pub digest: Digest,
    pub settings: Settings,
    pub modules: Vec<Module>,
    pub resources: usize,
    /// The revision that was in force when this one was taken from the site.
    pub replaces: Option<RevisionNo>,
    pub state: RevisionState,
    /// Why it failed. It may quote a command's output.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RevisionState {
    Applying,
    Applied,
    /// It failed, and what had landed was kept.
    Failed,
    RolledBack,
}

/// All that loading a revision reads, so that it loads again with no site and no network.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inputs {
    pub node: String,
    pub manifest: Manifest,
    /// Only those that the site's templates name.
    pub facts: Facts,
    /// By SHA-256, in lower-case hexadecimal.
    pub downloads: BTreeMap<String, Content>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The path of the site's first file: `holdfast.yaml`, or the name of a site that is one file.
    pub root: String,
    /// By path from the site's root.
    pub entries: BTreeMap<String, Entry>,
    /// The archives and commits that the site names, by [`super::PackedTree::key`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unpacked: BTreeMap<String, Listing>,
}

/// What is in a tree, by path from its top. A directory comes before its entries.
pub type Listing = Vec<(String, Entry)>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Entry {
    File { content: Content, mode: Mode },
    Directory { mode: Mode },
    Link { target: String },
}

impl Inputs {
    pub fn blobs(&self) -> impl Iterator<Item = &Content> {
        let unpacked = self.manifest.unpacked.values().flatten().map(|(_, entry)| entry);
        self.manifest.entries.values().chain(unpacked).filter_map(Entry::content).chain(self.downloads.values())
    }
}

impl Entry {
    pub fn content(&self) -> Option<&Content> {
        match self {
            Self::File { content, .. } => Some(content),
            _ => None,
        }
    }
}
