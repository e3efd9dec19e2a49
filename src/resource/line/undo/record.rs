//! What is stored about the edits of one `line`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::host::fs::{self, Attributes, Walk, Xattr};
use crate::resource::line::document::Document;
use crate::resource::line::patch::Patch;
use crate::resource::line::splice::Splice;
use crate::resource::path::made;

/// One record for each file and scope, which may change from one revision to the next under one label.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    pub(super) files: Vec<Edited>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Edited {
    /// As declared.
    pub path: PathBuf,
    /// Of the file that `patch` was made for. `None` if there was no file.
    pub version: Option<(u64, i64)>,
    /// How many directories above it were missing.
    pub parents: usize,
    pub patch: Patch,
    /// The same edit by line number. An original has none, and neither has a record of the first release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub splice: Option<Splice>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undrop: Option<Undrop>,
}

/// What else it takes to roll back an edit that a drop made.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undrop {
    /// Tells apart the steps in which one version of the file was edited.
    pub round: usize,
    /// A text that has the removed lines in their places cannot be the one that the drop left.
    pub distinct: bool,
    /// Of the file, if the drop removed it.
    pub file: Option<(Attributes, Vec<Xattr>)>,
    pub made: Vec<made::Captured>,
}

impl Edited {
    pub fn new(path: &Path, file: &Document, patch: Patch, splice: Splice) -> Self {
        let version = file.stat.map(|stat| stat.version());
        Self { path: path.into(), version, parents: file.missing_parents, patch, splice: Some(splice), undrop: None }
    }

    /// Edits with the same answer were made to one text, together.
    pub fn step(&self) -> (Option<(u64, i64)>, Option<usize>) {
        (self.version, self.undrop.as_ref().map(|undrop| undrop.round))
    }
}

impl Undo {
    pub(in crate::resource::line) fn new(path: &Path, file: &Document, patch: Patch, splice: Splice) -> Self {
        Self { files: vec![Edited::new(path, file, patch, splice)] }
    }

    pub fn original(first: Option<Self>, now: Self) -> Self {
        let mut files = first.map_or(Vec::new(), |first| first.files);
        for later in now.files {
            match files.iter_mut().find(|first| first.path == later.path && first.patch.scope == later.patch.scope) {
                Some(first) => {
                    // A file that had to be made again is Holdfast's from then on.
                    first.version = first.version.filter(|_| later.version.is_some());
                    first.parents = first.parents.max(later.parents);
                    first.patch.extend(later.patch);
                }
                None => files.push(Edited { splice: None, ..later }),
            }
        }
        Self { files }
    }

    /// For a line that is declared absent, a drop only removes a file that was made for it and is empty.
    pub fn only_made_files(mut self) -> Option<Self> {
        self.files.retain(|edited| edited.version.is_none());
        for edited in &mut self.files {
            edited.patch = Patch { scope: edited.patch.scope.clone(), ..Patch::default() };
        }
        (!self.files.is_empty()).then_some(self)
    }

    pub fn sweep(&self) -> Result<()> {
        self.files.iter().try_for_each(|edited| fs::sweep(&Walk::default().resolve(&edited.path)?.0))
    }
}
