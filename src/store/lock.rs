//! The lock that gives one process a state directory.
//!
//! The lock is on the directory, not on the database, so it outlasts a reopening or a replacement of the file and needs
//! no room on the disk.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::Context;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::{OpenError, scratch};

/// The database's name in the state directory.
pub const FILE_NAME: &str = "holdfast.redb";

pub(super) struct StateLock {
    pub path: PathBuf,
    directory: Mutex<File>,
}

impl StateLock {
    /// Makes the directory if it is missing, and clears it of what killed processes left.
    pub fn take(path: &Path) -> Result<Self, OpenError> {
        let database = path.join(FILE_NAME);
        if database.symlink_metadata().is_err() && is_being_written_again(path) {
            return Err(OpenError::Held);
        }
        let lock = Self { path: path.to_owned(), directory: Mutex::new(lock_directory(path)?) };
        scratch::clear_state_directory(path, &database);
        Ok(lock)
    }

    /// If the directory was deleted or moved away, locks the one that has its name now, making it if there is none.
    pub fn renew(&self) -> Result<(), OpenError> {
        let mut directory = self.directory.lock();
        if !is_same_file(&self.path, &directory) {
            let former = std::mem::replace(&mut *directory, lock_directory(&self.path)?);
            let _ = former.unlock();
        }
        Ok(())
    }

    pub fn database(&self) -> PathBuf {
        self.path.join(FILE_NAME)
    }

    /// Gives the file at the database's path the second name `holdfast.redb.LABEL-TIME`. It keeps its first name until
    /// another file takes that, so that there is no moment with no database.
    pub fn set_database_aside(&self, label: &str) -> io::Result<PathBuf> {
        let name = format!("{FILE_NAME}.{label}-{}", Timestamp::now().strftime("%Y%m%dT%H%M%SZ"));
        let mut path = self.path.join(&name);
        for attempt in 2.. {
            match fs::hard_link(self.database(), &path) {
                Ok(()) => break,
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) => path.set_file_name(format!("{name}-{attempt}")),
            }
        }
        self.sync().map(|()| path)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.directory.lock().sync_all()
    }
}

impl Drop for StateLock {
    // A child between fork and exec shares the descriptor, so closing it would not be enough.
    fn drop(&mut self) {
        let _ = self.directory.get_mut().unlock();
    }
}

fn lock_directory(path: &Path) -> Result<File, OpenError> {
    let cannot = || format!("cannot use the state directory {}", path.display());
    make_private(path).with_context(cannot)?;
    let directory = File::open(path).with_context(cannot)?;
    match directory.try_lock() {
        Ok(()) => Ok(directory),
        Err(TryLockError::WouldBlock) => Err(OpenError::Held),
        Err(TryLockError::Error(error)) => Err(anyhow::Error::new(error).context(cannot()).into()),
    }
}

pub(super) fn is_same_file(path: &Path, open: &File) -> bool {
    let identity = |found: fs::Metadata| (found.dev(), found.ino());
    fs::metadata(path).is_ok_and(|named| open.metadata().is_ok_and(|open| identity(named) == identity(open)))
}

/// Whether another Holdfast process has this directory's database open although it was deleted. That process writes it
/// again within a moment, so nobody else may make a new one.
pub fn is_being_written_again(state_dir: &Path) -> bool {
    let Ok(absolute) = std::path::absolute(state_dir) else { return false };
    // /proc gives paths with their links resolved, and the directory itself may be gone.
    let resolved =
        absolute.ancestors().find_map(|part| Some(part.canonicalize().ok()?.join(absolute.strip_prefix(part).ok()?)));
    let deleted = resolved.unwrap_or(absolute).join(format!("{FILE_NAME} (deleted)"));
    let has_it_open = |process: PathBuf| {
        let descriptors = || fs::read_dir(process.join("fd")).into_iter().flatten().flatten();
        fs::read(process.join("comm")).is_ok_and(|name| name.starts_with(b"holdfast"))
            && descriptors().any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == deleted))
            // A process in a container means another file by the same path.
            && File::open("/").is_ok_and(|root| is_same_file(&process.join("root"), &root))
    };
    let is_another = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .to_str()
            .and_then(|name| name.parse::<u32>().ok())
            .is_some_and(|pid| pid != std::process::id())
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter(is_another).any(|entry| has_it_open(entry.path()))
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
