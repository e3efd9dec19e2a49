//! An open database file. Every call into redb goes through here, which turns its errors and panics into our own.

use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;

use super::disk::{Backend, Disk, Tick};
use super::error::Place;

/// The kernel caches the file too, so more would buy little.
const CACHE_BYTES: usize = 1 << 20;

pub(super) struct Database {
    /// `None` once it is closed.
    redb: Option<redb::Database>,
    pub disk: Arc<Disk>,
    pub place: Place,
    /// Something was seen that calls for a full check at the next open.
    pub suspect: AtomicBool,
    /// Something was seen that calls for a full check before the next write.
    pub needs_check: AtomicBool,
    /// A lazy commit is not durable yet.
    pub unsynced: AtomicBool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Check {
    EveryPage,
    /// redb still checks a file that was not closed.
    Trust,
}

impl Database {
    /// Makes a database with no tables in an empty file.
    pub fn create(file: Arc<File>, place: Place) -> Result<Arc<Self>> {
        Self::create_with(file, place, None)
    }

    pub fn create_with(file: Arc<File>, place: Place, tick: Option<Tick>) -> Result<Arc<Self>> {
        let disk = Disk::new(file, tick);
        disk.engage().map_err(|error| place.io(error))?;
        Self::start(disk, place, Check::Trust)
    }

    pub fn start(disk: Arc<Disk>, place: Place, check: Check) -> Result<Arc<Self>> {
        let mut this =
            Self { redb: None, disk, place, suspect: false.into(), needs_check: false.into(), unsynced: false.into() };
        let mut builder = redb::Builder::new();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(check == Check::EveryPage);
        this.redb = Some(this.guard(|| builder.create_with_backend(Backend(this.disk.clone())))?);
        Ok(Arc::new(this))
    }

    pub fn redb(&self) -> Result<&redb::Database, redb::StorageError> {
        self.redb.as_ref().ok_or(redb::StorageError::DatabaseClosed)
    }

    pub fn engage(&self) -> Result<()> {
        Ok(self.disk.engage().map_err(|error| self.place.io(error))?)
    }

    pub fn compact(&mut self, mode: redb::CompactionMode) -> Result<()> {
        self.engage()?;
        let Some(mut redb) = self.redb.take() else { return Ok(()) };
        let result = self.guard(|| redb.compact(mode));
        self.redb = Some(redb);
        result.map(drop)
    }

    pub fn close(&mut self) -> Result<()> {
        self.redb.take().map_or(Ok(()), |redb| self.guard(|| redb.close()))
    }

    /// Runs a call into redb, which panics on some kinds of damage.
    pub fn guard<T, E: Into<redb::Error>>(&self, call: impl FnOnce() -> Result<T, E>) -> Result<T> {
        let error = match catch_unwind(AssertUnwindSafe(call)) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.into(),
            Err(_) => return Err(self.damaged("a page makes no sense")),
        };
        let error = match (self.disk.failure(), error) {
            (Some(error), _) | (None, redb::Error::Io(error)) => error,
            (None, redb::Error::Corrupted(cause)) => return Err(self.damaged(cause)),
            (None, error @ redb::Error::ValueTooLarge(_)) => io::Error::other(error.to_string()),
            (None, error) => return Err(self.damaged(error)),
        };
        Err(match error.kind() {
            io::ErrorKind::UnexpectedEof => self.damaged("it is truncated"),
            io::ErrorKind::InvalidData => self.damaged("it is not a Holdfast database"),
            _ => self.place.io(error).into(),
        })
    }

    pub fn damaged(&self, cause: impl ToString) -> anyhow::Error {
        self.distrust();
        self.place.damaged(cause).into()
    }

    /// Has every page checked before the next write, and at the next open.
    pub fn distrust(&self) {
        self.suspect.store(true, Relaxed);
        self.needs_check.store(true, Relaxed);
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        let _ = self.close();
    }
}

/// Closes a database that no transaction uses any more.
pub(super) fn close(database: Arc<Database>) -> Result<()> {
    Arc::into_inner(database).ok_or_else(|| anyhow::anyhow!("the database is still in use"))?.close()
}
