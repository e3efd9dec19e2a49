//! Consistent copies of a database that is in use, and returning its free space.
//!
//! A backup is a new database, filled from one read transaction. Every record is checked on the way, so damage is
//! reported instead of copied.

use std::fs::File;
use std::io::Seek;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::database::Database;
use super::error::Place;
use super::meta::{self, Meta};
use super::transaction::{ALL, Reader, Writer};
use super::{Store, View, stamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Backup {
    pub bytes: u64,
    #[schema(value_type = String)]
    pub at: Timestamp,
    /// It holds secrets or sensitive contents, which only `node.key` opens.
    pub needs_key: bool,
}

/// A finished backup in a file with no name, to be read from its start.
pub struct Snapshot {
    pub file: File,
    pub backup: Backup,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Compacted {
    /// The file's size in bytes.
    pub before: u64,
    pub after: u64,
}

/// Copies every record, checking each.
pub(super) fn copy_records(from: &Reader, to: &mut Writer) -> Result<()> {
    for name in from.table_names()? {
        let mut put = |key: &[u8], value: &[u8]| to.put_bytes(&name, key, value).map(|()| true);
        from.table(&name, |rows| rows.scan(ALL, false, &mut put))?;
    }
    Ok(())
}

impl Store {
    /// Builds a backup in the state directory, so that a slow reader holds no transaction open. Call
    /// [`Store::record_backup`] once it has been handed over.
    pub fn snapshot(&self) -> Result<Snapshot> {
        self.copy(true)
    }

    /// A backup that only Holdfast itself will restore, and that then does not count as the last one taken.
    pub fn snapshot_for_the_way_back(&self) -> Result<File> {
        Ok(self.copy(false)?.file)
    }

    fn copy(&self, counts: bool) -> Result<Snapshot> {
        let mut last_error = None;
        // A node whose own disk is full is one that most needs a backup.
        for directory in self.state_dir().into_iter().chain([std::env::temp_dir().as_path()]) {
            let place = Place::backup(directory.join("backup"));
            let file = tempfile::tempfile_in(directory).map_err(|error| place.io(error).into());
            match file.and_then(|file| self.copy_into(file, &place, counts)) {
                Err(error) if super::is_full(&error) => last_error = last_error.or(Some(error)),
                other => return other,
            }
        }
        Err(last_error.context("there is no directory to build the backup in")?)
    }

    fn copy_into(&self, mut file: File, place: &Place, counts: bool) -> Result<Snapshot> {
        let at = Timestamp::now();
        let copy = Database::create(Arc::new(file.try_clone()?), place.clone())?;
        let needs_key = copy.write(|writer| {
            self.read(|view| copy_records(view, writer))?;
            Meta::update(writer, |meta| {
                meta.machine = Some(meta::this_machine());
                meta.last_backup = counts.then_some(at).or(meta.last_backup);
            })?;
            Ok(Meta::of(writer)?.public_key.is_some())
        })?;
        let mut copy = Arc::into_inner(copy).context("the backup is still in use")?;
        // redb grows a file by doubling it.
        copy.compact(redb::CompactionMode::Balanced)?;
        copy.close()?;
        stamp::embed_digest(&file).and_then(|()| file.rewind()).map_err(|error| place.io(error))?;
        Ok(Snapshot { backup: Backup { bytes: file.metadata()?.len(), at, needs_key }, file })
    }

    /// A failure is only logged: the backup itself is good.
    pub fn record_backup(&self, backup: &Backup) {
        if let Err(error) = self.write(|writer| Meta::update(writer, |meta| meta.last_backup = Some(backup.at))) {
            tracing::warn!("cannot record the time of the backup: {error:#}");
        }
    }

    /// Returns free pages to the file system, in place. Other users of the database wait meanwhile.
    pub fn compact(&self) -> Result<Compacted> {
        self.write(|_| Ok(()))?;
        self.exclusively(|database| {
            let before = database.disk.file.metadata()?.len();
            database.compact(redb::CompactionMode::Maximum)?;
            Ok(Compacted { before, after: database.disk.file.metadata()?.len() })
        })
    }
}
