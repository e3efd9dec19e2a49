//! What one `statx` says about an object.

use std::ffi::OsStr;
use std::fmt;
use std::os::fd::AsFd;

use rustix::fs::{AtFlags, FileType, StatxAttributes, StatxFlags, StatxTimestamp};
use serde::{Deserialize, Serialize};

use crate::model::Mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    File,
    Directory,
    Link,
    Fifo,
    Socket,
    Device,
}

impl Type {
    pub fn word(self) -> &'static str {
        match self {
            Self::File => "file",
            Self::Directory => "directory",
            Self::Link => "link",
            Self::Fifo => "FIFO",
            Self::Socket => "socket",
            Self::Device => "device",
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a {}", self.word())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub is: Type,
    pub mode: Mode,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    /// Something is mounted on it. Kernels before 5.8 do not tell.
    pub mounted: bool,
    pub(super) links: u32,
    pub(super) device: u64,
    pub(super) inode: u64,
    /// Times are in nanoseconds since 1970. This one is 0 where the filesystem does not keep it.
    pub(super) born: i64,
    pub(super) changed: i64,
    modified: i64,
}

/// The object changed after it was observed. The engine observes it again instead of failing it.
#[derive(Debug, thiserror::Error)]
#[error("it changed again while it was being repaired")]
pub struct Raced;

/// Tells an object from another that is later made at the same path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    inode: u64,
    born: i64,
}

pub(super) fn nanoseconds(seconds: i64, nanoseconds: i64) -> i64 {
    seconds.wrapping_mul(1_000_000_000).wrapping_add(nanoseconds)
}

impl Stat {
    /// Of `name` in `dir`, never through a link; of `dir` itself if `name` is empty.
    pub(super) fn at(dir: impl AsFd, name: &OsStr) -> rustix::io::Result<Self> {
        let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH;
        let raw = rustix::fs::statx(dir, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME)?;
        let time = |stamp: StatxTimestamp| nanoseconds(stamp.tv_sec, stamp.tv_nsec.into());
        Ok(Self {
            is: match FileType::from_raw_mode(raw.stx_mode.into()) {
                FileType::RegularFile => Type::File,
                FileType::Directory => Type::Directory,
                FileType::Symlink => Type::Link,
                FileType::Fifo => Type::Fifo,
                FileType::Socket => Type::Socket,
                _ => Type::Device,
            },
            mode: Mode::new(raw.stx_mode.into()),
            uid: raw.stx_uid,
            gid: raw.stx_gid,
            size: raw.stx_size,
            mounted: raw.stx_attributes.contains(StatxAttributes::MOUNT_ROOT),
            links: raw.stx_nlink,
            device: rustix::fs::makedev(raw.stx_dev_major, raw.stx_dev_minor),
            inode: raw.stx_ino,
            born: if raw.stx_mask & StatxFlags::BTIME.bits() == 0 { 0 } else { time(raw.stx_btime) },
            changed: time(raw.stx_ctime),
            modified: time(raw.stx_mtime),
        })
    }

    pub(super) fn of(fd: impl AsFd) -> rustix::io::Result<Self> {
        Self::at(fd, OsStr::new(""))
    }

    pub(super) fn is_same_object(&self, now: &Self) -> bool {
        (self.is, self.device, self.inode, self.born) == (now.is, now.device, now.inode, now.born)
    }

    /// Nobody has touched the object between this look and `now`. A directory's entries do not count.
    pub(super) fn is_untouched(&self, now: &Self) -> bool {
        // Removing one name of a file moves the ctime of its other names, which may be in the same batch.
        let same_ctime = self.changed == now.changed || self.links > 1;
        let same_content = same_ctime && (self.size, self.modified) == (now.size, now.modified);
        self.is_same_object(now)
            && (self.mode, self.uid, self.gid) == (now.mode, now.uid, now.gid)
            && (self.is == Type::Directory || same_content)
    }

    pub fn identity(&self) -> Identity {
        Identity { inode: self.inode, born: self.born }
    }

    /// Tells one version of a file from another, and says nothing about its content.
    pub fn version(&self) -> (u64, i64) {
        (self.inode, self.changed)
    }
}
