//! Disk space that is set aside, so that a rollback and the next revision find room on a disk that has filled up.
//!
//! The reserve is a file of allocated blocks in the state directory, and is used by deleting it. It never takes more
//! than half of the free space, so setting it aside is never what keeps a small fix out.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::Result;
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};

use super::handle::Store;
use crate::host::space;

/// What is set aside between transactions.
const STANDING: u64 = 4 << 20;
/// With less free space than this, any commit may fail.
const NEARLY_FULL: u64 = 1 << 20;

impl Store {
    fn reserve_file(&self) -> Option<PathBuf> {
        Some(self.state_dir()?.join("reserve"))
    }

    /// The free space on the database's disk, without the reserve.
    pub fn free_space(&self) -> u64 {
        self.state_dir().and_then(space::free).unwrap_or(u64::MAX)
    }

    pub fn is_nearly_full(&self) -> bool {
        self.free_space() < NEARLY_FULL
    }

    pub fn reserved(&self) -> u64 {
        self.reserve_file().map_or(0, |path| space::used(&path))
    }

    /// Sets aside up to this many more bytes.
    pub fn grow_reserve(&self, bytes: u64) {
        // Two that began at the same length would set aside the same blocks.
        static GROWING: Mutex<()> = Mutex::new(());
        let _alone = GROWING.lock();
        let bytes = bytes.min(self.free_space() / 2);
        let Some(path) = self.reserve_file().filter(|_| bytes > 0) else { return };
        let file = File::options().create(true).append(true).open(path);
        if let Err(error) = file.and_then(|file| Ok(fallocate(file, FallocateFlags::empty(), self.reserved(), bytes)?))
        {
            tracing::debug!("cannot set disk space aside: {error}");
        }
    }

    /// Brings the reserve back to its standing size, as far as there is room.
    pub fn renew_reserve(&self) {
        if self.reserved() > STANDING {
            self.release_reserve();
        }
        let reserved = self.reserved();
        self.grow_reserve(STANDING.min(self.free_space().saturating_add(reserved) / 2).saturating_sub(reserved));
    }

    /// Tells whether that freed any space.
    pub fn release_reserve(&self) -> bool {
        self.reserve_file().is_some_and(|path| fs::remove_file(path).is_ok())
    }

    /// The room that the database has within its own file. Finding out reads all of its index.
    pub fn reusable_space(&self) -> Result<u64> {
        let database = self.database()?;
        let stats = database.guard(|| -> Result<_, redb::Error> { Ok(database.redb()?.begin_write()?.stats()?) })?;
        let on_disk = database.disk.file.metadata()?.blocks() * 512;
        Ok(on_disk.saturating_sub(stats.allocated_pages() * stats.page_size() as u64))
    }
}
