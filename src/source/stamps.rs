//! What a load read from a directory, in a form that tells cheaply whether it would read the same again.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, Statx, StatxFlags};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::host::cores::in_shares;
use crate::model::{Content, Digest, Subject};

/// The largest file that [`Stamps::hold`] reads again when its stamp cannot be trusted.
const MAX_REREAD: u64 = 64 << 20;
const SECOND: i128 = 1_000_000_000;

/// Every path that a [`super::DirTree`] read, missed or listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stamps {
    /// The site as it was named.
    pub(super) site: PathBuf,
    /// The same, with links resolved.
    pub(super) real: PathBuf,
    pub(super) dir: PathBuf,
    pub(super) paths: BTreeMap<String, Stamp>,
    /// No content in `paths` is a Git LFS pointer. The first release did not look.
    #[serde(default)]
    pub(super) has_no_pointers: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// `None` when nothing was there.
    pub stat: Option<Stat>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Content>,
    /// Of the names in a directory that was listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listing: Option<Digest>,
    /// It was taken in the clock tick of the last change, so a further change might leave `stat` as it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub racy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Stat {
    dev: u64,
    ino: u64,
    pub mode: u32,
    pub size: u64,
    ctime: (i64, u32),
    mtime: (i64, u32),
}

impl Stat {
    /// Of `path` in `dir`, or of `dir` itself for an empty path. A last link is not followed.
    pub fn at(dir: impl AsFd, path: &str) -> io::Result<Option<Self>> {
        match rustix::fs::statx(dir, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH, StatxFlags::BASIC_STATS) {
            Ok(stat) => Ok(Some(Self::of(&stat))),
            Err(Errno::NOENT | Errno::NOTDIR) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn of(stat: &Statx) -> Self {
        Self {
            dev: rustix::fs::makedev(stat.stx_dev_major, stat.stx_dev_minor),
            ino: stat.stx_ino,
            mode: stat.stx_mode.into(),
            size: stat.stx_size,
            ctime: (stat.stx_ctime.tv_sec, stat.stx_ctime.tv_nsec),
            mtime: (stat.stx_mtime.tv_sec, stat.stx_mtime.tv_nsec),
        }
    }

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    /// Whether a change made at `now`, or soon after, could be given this same ctime.
    pub fn is_racy(&self, now: i128) -> bool {
        let ctime = i128::from(self.ctime.0) * SECOND + i128::from(self.ctime.1);
        // A whole second suggests a file system that keeps no finer times; FAT keeps two.
        let tick = if self.ctime.1 == 0 { 2 * SECOND } else { 0 };
        (now - tick..=now + SECOND).contains(&ctime)
    }
}

/// The clock that file systems stamp with, in nanoseconds.
pub(super) fn coarse_now() -> i128 {
    let now = clock_gettime(ClockId::RealtimeCoarse);
    i128::from(now.tv_sec) * SECOND + i128::from(now.tv_nsec)
}

pub(super) fn open_dir(path: &Path) -> io::Result<OwnedFd> {
    Ok(rustix::fs::open(path, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
}

/// Opens a file without following a link or waiting on a FIFO that took its place.
pub(super) fn open_file(dir: impl AsFd, path: &str) -> io::Result<fs::File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    Ok(rustix::fs::openat(dir, path, flags, Mode::empty())?.into())
}

pub(super) fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    let name_of = |entry: io::Result<fs::DirEntry>| {
        entry?.file_name().into_string().map_err(|name| io::Error::other(format!("the name {name:?} is not UTF-8")))
    };
    let mut names = fs::read_dir(dir)?.map(name_of).collect::<io::Result<Vec<_>>>()?;
    names.sort_unstable();
    Ok(names)
}

pub(super) fn hash(file: fs::File) -> io::Result<Content> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(file)?;
    Ok(Content { digest: hasher.finalize().into(), len: hasher.count(), sealed: false })
}

impl Stamps {
    /// Whether loading the site again would read the same. It costs one `statx` per path; only a path whose stamp
    /// was taken in the tick of its last change is read again.
    pub fn hold(&self) -> bool {
        let check = || -> io::Result<bool> {
            if fs::canonicalize(&self.site)? != self.real {
                return Ok(false);
            }
            let (dir, paths) = (open_dir(&self.dir)?, self.paths.iter().collect::<Vec<_>>());
            let holds = |(path, stamp): &(&String, &Stamp)| self.holds(&dir, path, stamp).unwrap_or(false);
            Ok(!paths.is_empty() && !in_shares(&paths, |share| vec![share.iter().all(holds)]).contains(&false))
        };
        check().unwrap_or(false)
    }

    fn holds(&self, dir: &OwnedFd, path: &str, stamp: &Stamp) -> io::Result<bool> {
        let (then, now) = match (stamp.stat, Stat::at(dir, path)?) {
            (Some(then), Some(now)) => (then, now),
            (then, now) => return Ok(then == now),
        };
        Ok(match (stamp.content, stamp.listing) {
            // Nothing but its being there was read, so other files may come and go in it.
            (None, None) if then.file_type() == FileType::Directory => then.mode == now.mode,
            _ if then != now => false,
            (Some(content), _) if stamp.racy => content.len <= MAX_REREAD && hash(open_file(dir, path)?)? == content,
            (_, Some(listing)) if stamp.racy => Digest::of_parts(names_in(&self.dir.join(path))?) == listing,
            _ => !stamp.racy,
        })
    }

    /// What to watch in order to learn that the stamps may no longer hold.
    pub fn subjects(&self) -> Vec<Subject> {
        let mut subjects = vec![Subject::path(&self.site)];
        for (path, stamp) in &self.paths {
            let full = if path.is_empty() { self.dir.clone() } else { self.dir.join(path) };
            if stamp.listing.is_some() {
                subjects.push(Subject::Entries(full.as_path().into()));
            }
            if full != self.site {
                subjects.push(Subject::path(full));
            }
        }
        subjects
    }
}
