//! The file that the agent's unit runs.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// This process's program, even after its file was replaced.
pub const RUNNING: &str = "/proc/self/exe";

/// Changes when a file is replaced. A running program's inode cannot be written, nor its number used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inode(u64, u64);

/// Of the file that `path` leads to, if there is one.
pub fn inode(path: &Path) -> Option<Inode> {
    fs::metadata(path).ok().map(|found| Inode(found.dev(), found.ino()))
}

/// The path by which this process was started. Its links are kept, since pointing one elsewhere is an upgrade too.
pub fn path() -> Option<PathBuf> {
    let started_as = std::env::args_os().next().map(PathBuf::from).filter(|path| path.is_absolute());
    started_as.or_else(|| std::env::current_exe().ok())
}

/// A file that cannot be read has the same bytes as no other.
pub fn has_same_bytes(one: &Path, other: &Path) -> bool {
    let digest = |path| Some(blake3::Hasher::new().update_reader(File::open(path).ok()?).ok()?.finalize());
    digest(one).is_some_and(|one| Some(one) == digest(other))
}

/// Makes `to` a program with the bytes of `from`.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    let mut from = File::open(from).with_context(|| format!("cannot read {}", from.display()))?;
    write(to, &mut from, 0o755)
}

/// Replaces a file by a rename, durably. It streams, since a program and a database are large.
pub(super) fn write(path: &Path, bytes: &mut impl Read, mode: u32) -> Result<()> {
    let staged = path.with_added_extension("holdfast-new");
    let mut write = || {
        let _ = fs::remove_file(&staged);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&staged)?;
        io::copy(bytes, &mut file)?;
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        file.sync_all()?;
        // A program that is open for writing cannot be run.
        drop(file);
        fs::rename(&staged, path)?;
        sync_parent(path)
    };
    write().inspect_err(|_| drop(fs::remove_file(&staged))).with_context(|| format!("cannot write {}", path.display()))
}

/// Removes a file or a link durably, if it is there.
pub(super) fn remove(path: &Path) -> Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => {
            removed.and_then(|()| sync_parent(path)).with_context(|| format!("cannot remove {}", path.display()))
        }
    }
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
