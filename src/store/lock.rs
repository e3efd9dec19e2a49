//! One process's hold on a state directory.
//!
//! The lock is on the directory, not on the database, so it outlasts a reopening or a replacement of the file and needs
//! no room on the disk.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use tempfile::NamedTempFile;

use super::{FILE_NAME, OpenError};

const SCRATCH_PREFIX: &str = ".holdfast-scratch-";

pub(super) struct StateLock {
    pub path: PathBuf,
    directory: File,
}

impl StateLock {
    /// Makes the directory if it is missing.
    pub fn take(path: &Path) -> Result<Self, OpenError> {
        let cannot = || format!("cannot use the state directory {}", path.display());
        make_private(path).with_context(cannot)?;
        let directory = File::open(path).with_context(cannot)?;
        match directory.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), directory }),
            Err(TryLockError::WouldBlock) => Err(OpenError::Held),
            Err(TryLockError::Error(error)) => Err(anyhow::Error::new(error).context(cannot()).into()),
        }
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(FILE_NAME)
    }

    /// A file to build a database in before it gets its name. Those that a killed process left are removed first.
    pub fn scratch(&self) -> io::Result<NamedTempFile> {
        for entry in fs::read_dir(&self.path)?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(SCRATCH_PREFIX.as_bytes()) {
                fs::remove_file(entry.path())?;
            }
        }
        tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempfile_in(&self.path)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.directory.sync_all()
    }
}

impl Drop for StateLock {
    // A child between fork and exec shares the descriptor, so closing it would not be enough.
    fn drop(&mut self) {
        let _ = self.directory.unlock();
    }
}

/// Makes the state directory, or closes an existing one to other users.
pub(super) fn make_private(path: &Path) -> io::Result<()> {
    const STICKY: u32 = 0o1000;
    match fs::metadata(path) {
        Ok(found) if !found.is_dir() => Err(io::ErrorKind::NotADirectory.into()),
        Ok(found) if found.mode() & STICKY != 0 => {
            Err(io::Error::other("it is shared with other users; name a directory of Holdfast's own"))
        }
        Ok(found) if found.mode() & 0o077 == 0 => Ok(()),
        Ok(_) => fs::set_permissions(path, Permissions::from_mode(0o700)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let absolute = std::path::absolute(path)?;
            let parent = absolute.parent().unwrap_or(&absolute);
            fs::create_dir_all(parent)?;
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            File::open(parent)?.sync_all()
        }
        Err(error) => Err(error),
    }
}

/// The process that holds this state directory, as `pid 812 (holdfast run)`.
pub fn holder(state_dir: &Path) -> Option<String> {
    let directory = fs::metadata(state_dir).ok()?;
    let inode = format!(":{}", directory.ino());
    let locks = fs::read_to_string("/proc/locks").ok()?;
    // The device in /proc/locks is not the one that stat gives on btrfs or overlayfs, so descriptors settle it.
    let has_it_open = |pid: &&str| {
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        let mut targets = descriptors.filter_map(|entry| fs::metadata(entry.path()).ok());
        targets.any(|target| (target.dev(), target.ino()) == (directory.dev(), directory.ino()))
    };
    let pid = locks
        .lines()
        .filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => Some(pid),
            _ => None,
        })
        .find(has_it_open)?;
    let command = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    // Later arguments may be values or URLs with passwords.
    let words: Vec<_> = command.split(|byte| *byte == 0).map(String::from_utf8_lossy).collect();
    let plain = |word: &&std::borrow::Cow<str>| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let program = words.first()?.rsplit('/').next()?;
    Some(match words.iter().skip(1).find(plain) {
        Some(verb) => format!("pid {pid} ({program} {verb})"),
        None => format!("pid {pid} ({program})"),
    })
}
