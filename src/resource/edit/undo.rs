//! What is stored so that an edit can be taken back.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::file::Found;
use super::formats::Format;
use super::record::{Key, Records};
use super::text::Step;
use crate::host::fs::{Attributes, Xattr};
use crate::resource::path::made;

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    /// An original has several if the `path` of an edit that reads the world has changed.
    pub files: Vec<Edited>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edited {
    pub path: PathBuf,
    pub format: Format,
    /// The file was made for the edit.
    pub created: bool,
    /// How many directories above it were missing.
    pub parents: usize,
    /// For a drop: the keys that the edit sets. What it unsets does not come back.
    pub held: Records,
    /// For a rollback: the keys as each stage of the edit found them.
    pub changes: Vec<Records>,
    /// The edit by position. An original has the first edit's. Of many edits that were made as one, at most the last
    /// has any.
    pub steps: Vec<Step>,
    /// If the steps are those of many edits: how many, this one included.
    #[serde(default)]
    pub shared_by: usize,
    pub removed: Option<Arc<Removed>>,
}

/// For the rollback of a drop that removed the file.
#[derive(Debug, Serialize, Deserialize)]
pub struct Removed {
    pub attributes: Attributes,
    pub xattrs: Vec<Xattr>,
    pub leftovers: Vec<made::Captured>,
}

impl Edited {
    pub fn new(path: &Path, format: Format, file: &Found) -> Self {
        Self {
            path: path.to_owned(),
            format,
            created: file.stat.is_none(),
            parents: file.missing_parents,
            held: Records::default(),
            changes: Vec::new(),
            steps: Vec::new(),
            shared_by: 0,
            removed: None,
        }
    }

    pub fn is_of(&self, path: &Path, format: Format) -> bool {
        self.path == path && self.format == format
    }
}

impl Undo {
    /// Each key of `now`, and each of `first` that `stays`, as it was when it was first set.
    pub fn original(stays: impl Fn(&Key) -> bool, first: Option<Self>, now: Self) -> Self {
        let mut files = first.map_or(Vec::new(), |first| first.files);
        for later in now.files {
            let parents = if later.created { later.parents } else { 0 };
            let Some(first) = files.iter_mut().find(|first| first.is_of(&later.path, later.format)) else {
                let steps = if later.shared_by == 0 { later.steps } else { Vec::new() };
                files.push(Edited { parents, changes: Vec::new(), steps, shared_by: 0, ..later });
                continue;
            };
            first.created |= later.created;
            first.parents = first.parents.max(parents);
            first.held.0.retain(|key, _| stays(key));
            for (key, record) in later.held.0 {
                first.held.0.entry(key).and_modify(|known| known.extend(record.clone())).or_insert(record);
            }
        }
        Self { files }
    }
}
