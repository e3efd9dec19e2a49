//! Noticing that something else has deleted, replaced or written to the open database.

use std::fmt;
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use rustix::fs::inotify;

use super::database::{Check, Database};
use super::error::Fault;
use super::lock::is_same_file;
use super::stamp::Version;
use super::transaction::Writer;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Harm {
    /// Nothing has the database's name. The open file is whole.
    Deleted,
    /// Another file has the database's name. The open file is whole.
    Replaced,
    /// The open file now holds something else, as after a `cp` onto it.
    Overwritten,
    /// Some page of the open file fails its check.
    Damaged,
}

impl fmt::Display for Harm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Deleted => "was deleted or moved away",
            Self::Replaced => "was replaced by another file",
            Self::Overwritten => "was overwritten",
            Self::Damaged => "was damaged",
        })
    }
}

/// What happened to the database while it was open, for the operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Incident {
    pub message: String,
    pub remedy: String,
    pub since: Timestamp,
    /// If not, the database is whole and in its place again.
    pub refuses_writes: bool,
}

/// Tells Holdfast's own changes to the file from those of other programs.
pub(super) struct Detector {
    /// The count of Holdfast's own changes when the last transaction ended, and the file's version then.
    own_changes: u64,
    version: Option<Version>,
    /// Reports each close of the file by a writer. The version alone misses a write during one of our transactions.
    closes: Option<OwnedFd>,
    /// The process is an agent, which can afford that watch and a copy of a small file.
    stays: bool,
}

impl Detector {
    pub fn new(database: &Database) -> Self {
        Self {
            own_changes: database.disk.changes(),
            version: Version::of(&database.disk.file),
            closes: None,
            stays: false,
        }
    }

    /// For a process that stays. Closing an inotify instance would add milliseconds to a one-shot command.
    pub fn guard(&mut self, database: &Database) {
        self.stays = true;
        database.disk.keep_copy();
        let watch = || {
            let closes = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)?;
            let file = PathBuf::from(format!("/proc/self/fd/{}", database.disk.file.as_raw_fd()));
            inotify::add_watch(&closes, &file, inotify::WatchFlags::CLOSE_WRITE).map(|_| closes)
        };
        self.closes = watch().inspect_err(|error| tracing::debug!("cannot watch the database: {error}")).ok();
    }

    pub fn note_own_changes(&mut self, database: &Database) {
        self.own_changes = database.disk.changes();
        self.version = Version::of(&database.disk.file);
    }

    /// Turns to the new file that has taken the place of the old one.
    pub fn follow(&mut self, database: &Database) {
        self.note_own_changes(database);
        if self.stays {
            self.guard(database);
        }
    }

    /// Whether another program has touched the file since the last transaction.
    pub fn was_touched(&self, database: &Database) -> bool {
        let mut touched = Version::of(&database.disk.file) != self.version;
        // A reader writes too, when it needs the room that a lazy commit's pages take in the cache.
        touched &= database.disk.changes() == self.own_changes;
        while self.closes.as_ref().is_some_and(|closes| rustix::io::read(closes, &mut [0; 1024]).is_ok()) {
            touched = true;
        }
        touched
    }

    /// Takes a few system calls, unless there is a reason to check every page. No write may be under way.
    pub fn find_harm(&mut self, database: &Arc<Database>) -> Option<Harm> {
        if self.was_touched(database) | database.needs_check.swap(false, Relaxed) {
            database.suspect.store(true, Relaxed);
            let harm = check_contents(database);
            self.note_own_changes(database);
            if harm.is_some() {
                return harm;
            }
        }
        if self.stays {
            // The database may have been reopened after a failed write.
            database.disk.keep_copy();
        }
        let path = &database.place.path;
        if is_same_file(path, &database.disk.file) {
            return None;
        }
        Some(if fs::symlink_metadata(path).is_ok() { Harm::Replaced } else { Harm::Deleted })
    }
}

fn check_contents(database: &Arc<Database>) -> Option<Harm> {
    if !database.disk.has_own_header() {
        return Some(Harm::Overwritten);
    }
    // The check covers durable commits only. If this fails, the lazy ones are given up when the store reopens.
    let _ = Writer::begin(database.clone(), None).and_then(|writer| writer.commit(true));
    let checked = Database::open(database.disk.file.clone(), database.place.clone(), Check::EveryPage, None);
    checked.is_err_and(|error| matches!(error.downcast_ref(), Some(Fault::Damaged { .. }))).then_some(Harm::Damaged)
}
