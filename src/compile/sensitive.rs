//! The paths that hold a secret. Whatever else manages such a path must hide what it finds there too.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::model::Id;
use crate::resource::{Ownership, Thing};

/// The path that a resource manages.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Managed<'a> {
    /// The resource is named for the path, and manages the object there.
    Whole(&'a Path),
    /// The resource edits a part of the file that the path leads to, through links too.
    Part(&'a Path),
}

impl<'a> Managed<'a> {
    pub(super) fn of(id: &'a Id, edits: Option<&'a Path>) -> Option<Self> {
        let named = || id.name().starts_with('/').then(|| Self::Whole(id.name().as_ref()));
        edits.map(Self::Part).or_else(named)
    }

    pub fn path(self) -> &'a Path {
        let (Self::Whole(path) | Self::Part(path)) = self;
        path
    }
}

/// The file whose content a resource shares with others.
pub(super) fn edited_file(claims: &[Ownership]) -> Option<Box<Path>> {
    claims.iter().find_map(|claim| match &claim.thing {
        Thing::Path(path) if claim.shared.is_some() => Some(path.as_path().into()),
        _ => None,
    })
}

/// The paths of the resources that are sensitive whatever they read. They are kept by file name, which two paths to one
/// file have in common when they differ by a linked directory.
#[derive(Default)]
pub struct SensitivePaths(HashMap<OsString, Vec<(PathBuf, bool)>>);

impl SensitivePaths {
    pub(super) fn add(&mut self, managed: Managed) {
        let entry = (managed.path().to_owned(), matches!(managed, Managed::Whole(_)));
        self.0.entry(managed.path().file_name().unwrap_or_default().to_owned()).or_default().push(entry);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn with_file_name_of<'a>(&'a self, path: &Path) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.0.get(path.file_name().unwrap_or_default()).into_iter().flatten().map(|(path, _)| path.as_path())
    }

    pub fn iter(&self) -> impl Iterator<Item = Managed<'_>> {
        self.0.values().flatten().map(|(path, whole)| if *whole { Managed::Whole(path) } else { Managed::Part(path) })
    }
}
