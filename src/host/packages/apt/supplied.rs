//! The package files that a site supplies, in `packages/supplied/DIGEST/` of the state directory.
//!
//! No source lists such a version, so its file stays for as long as it is installed: a rollback has no other way back.

use std::fs::{self, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::dpkg::Database;
use super::kept::{Kept, file_name, place, remove_tree};
use super::syntax::{bare, is_version, without_zero_epoch};
use crate::model::Digest;

/// A package file, by what its control file says.
#[derive(Clone, Debug)]
pub struct PackageFile {
    pub name: String,
    pub version: String,
    pub architecture: String,
    pub digest: Digest,
}

impl PackageFile {
    /// Fails unless installing it gives the package of this name.
    pub fn check(&self, declared: &str) -> Result<()> {
        let Self { name, version, architecture, .. } = self;
        ensure!(name == bare(declared), "the file is the package {name:?}; declare it under that name");
        ensure!(is_version(version) && !version.ends_with('*'), "the file's version, {version:?}, is not valid");
        let database = Database::read()?;
        let expected = database.short(declared).split_once(':').map_or(database.native(), |(_, foreign)| foreign);
        ensure!(
            architecture == expected || (architecture == "all" && expected == database.native()),
            "the file is built for {architecture:?}, not for {expected}"
        );
        Ok(())
    }

    fn file_name(&self) -> String {
        file_name(&self.name, without_zero_epoch(&self.version), &self.architecture)
    }

    fn path(&self, kept: &Kept) -> PathBuf {
        kept.supplied.join(self.digest.to_string()).join(self.file_name())
    }

    /// The other files that were supplied as the same version.
    fn namesakes(&self, kept: &Kept) -> impl Iterator<Item = PathBuf> {
        let (own, name) = (self.path(kept), self.file_name());
        let paths = kept.supplied_directories().into_iter().map(move |directory| directory.join(&name));
        paths.filter(move |path| *path != own && path.exists())
    }

    /// Another file was supplied as this version.
    pub fn has_namesake(&self, state_dir: &Path) -> bool {
        self.namesakes(&Kept::in_dir(state_dir)).next().is_some()
    }

    /// Puts the file where apt can install it from. Only root may read it, as only root may read the site's copy.
    pub fn supply(&self, state_dir: &Path, bytes: &mut dyn Read) -> Result<PathBuf> {
        let kept = Kept::in_dir(state_dir);
        self.namesakes(&kept).try_for_each(fs::remove_file)?;
        let path = self.path(&kept);
        let write = |staged: &Path| {
            io::copy(bytes, &mut OpenOptions::new().write(true).create_new(true).mode(0o600).open(staged)?).map(drop)
        };
        if !path.exists() {
            place(&path, write).with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(path)
    }
}

/// Deletes the files of versions that are not installed.
pub(super) fn prune(kept: &Kept) -> Result<()> {
    let directories = kept.supplied_directories();
    if directories.is_empty() {
        return Ok(());
    }
    let database = Database::read()?;
    let is_installed = |file: &str| {
        let [name, _, architecture] = file.strip_suffix(".deb")?.split('_').collect::<Vec<_>>()[..] else {
            return None;
        };
        let found = database.get(&format!("{name}:{architecture}"))?;
        Some(file_name(name, &found.version, architecture) == file)
    };
    for directory in directories {
        let mut files = fs::read_dir(&directory).into_iter().flatten().flatten();
        if !files.any(|file| is_installed(&file.file_name().to_string_lossy()) == Some(true)) {
            remove_tree(&directory)?;
        }
    }
    Ok(())
}
