//! Reaching an object's parent safely, and reading what is in it.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use foldhash::HashMap;
use rustix::fs::{Mode, OFlags, openat};
use rustix::io::Errno;

use super::{Raced, Stat, Type};

/// The kernel's own limit on the links in one path.
const HOPS: u32 = 40;
/// Up to 32 threads may each have this many at once, under a usual limit of 1,024 descriptors.
const OPEN_DIRECTORIES: usize = 28;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Opening never waits, even if a FIFO has just taken a file's place.
pub(super) const CAUTIOUSLY: OFlags =
    OFlags::NOFOLLOW.union(OFlags::NONBLOCK).union(OFlags::NOCTTY).union(OFlags::CLOEXEC);

pub(super) type Dir = Rc<OwnedFd>;

/// Keeps the directories that it has opened, so it should live for one batch and no longer.
#[derive(Default)]
pub struct Walk {
    open: HashMap<OsString, Dir>,
}

/// The parent and the last component of an absolute path. The root is `.` in itself.
pub(super) fn split(path: &Path) -> (&Path, &OsStr) {
    let bytes = path.as_os_str().as_bytes();
    let (parent, name) = match bytes.iter().rposition(|byte| *byte == b'/') {
        Some(slash) => (&bytes[..slash.max(1)], &bytes[slash + 1..]),
        None => (&b"/"[..], bytes),
    };
    (Path::new(OsStr::from_bytes(parent)), OsStr::from_bytes(if name.is_empty() { b"." } else { name }))
}

fn is_privileged(uid: u32) -> bool {
    uid == 0 || uid == rustix::process::geteuid().as_raw()
}

/// Only root, or the user that Holdfast runs as, can put names in this directory.
pub(super) fn is_guarded(dir: &Stat) -> bool {
    let own_group = dir.gid == 0 || dir.gid == rustix::process::getegid().as_raw();
    is_privileged(dir.uid) && dir.mode.bits() & (if own_group { 0o002 } else { 0o022 }) == 0
}

impl Walk {
    /// `None` if it is missing, or something else is in its place.
    pub(super) fn dir(&mut self, path: &Path) -> Result<Option<Dir>> {
        self.reach(path, &mut 0)
    }

    fn reach(&mut self, path: &Path, hops: &mut u32) -> Result<Option<Dir>> {
        if let Some(dir) = self.open.get(path.as_os_str()) {
            return Ok(Some(dir.clone()));
        }
        let dir = if path.as_os_str() == "/" {
            Some(Rc::new(rustix::fs::open("/", HANDLE, Mode::empty())?))
        } else {
            self.descend(path, hops)?
        };
        if let Some(dir) = &dir {
            if self.open.len() == OPEN_DIRECTORIES {
                self.open.clear();
            }
            self.open.insert(path.into(), dir.clone());
        }
        Ok(dir)
    }

    fn descend(&mut self, path: &Path, hops: &mut u32) -> Result<Option<Dir>> {
        let (parent, name) = split(path);
        let Some(dir) = self.reach(parent, hops)? else { return Ok(None) };
        match openat(&dir, name, HANDLE | OFlags::DIRECTORY, Mode::empty()) {
            Ok(fd) => Ok(Some(Rc::new(fd))),
            Err(Errno::NOENT) => Ok(None),
            Err(Errno::NOTDIR | Errno::LOOP) => match follow(&dir, path, hops)? {
                Some(target) => self.reach(&target, hops),
                None => Ok(None),
            },
            Err(error) => Err(error).with_context(|| format!("cannot enter {}", path.display())),
        }
    }

    /// What is at `path`, which may be a link.
    pub fn stat(&mut self, path: &Path) -> Result<Option<Stat>> {
        let (parent, name) = split(path);
        let Some(dir) = self.dir(parent)? else { return Ok(None) };
        match Stat::at(&dir, name) {
            Err(Errno::NOENT) => Ok(None),
            stat => stat.map(Some).with_context(|| format!("cannot look at {}", path.display())),
        }
    }

    /// Follows links in the last component too, as far as they can be trusted, and gives where they end.
    pub fn resolve(&mut self, path: &Path) -> Result<(PathBuf, Option<Stat>)> {
        ensure!(path.is_absolute(), "{} is not an absolute path", path.display());
        let mut path = path.to_owned();
        let mut hops = 0;
        loop {
            match self.stat(&path)? {
                Some(stat) if stat.is == Type::Link => {
                    path = follow(&self.parent(&path)?, &path, &mut hops)?.ok_or(Raced)?;
                }
                stat => return Ok((path, stat)),
            }
        }
    }

    /// How many of the directories above `path` do not exist.
    pub fn missing_parents(&mut self, path: &Path) -> Result<usize> {
        let mut parent = split(path).0;
        let mut missing = 0;
        while self.dir(parent)?.is_none() {
            parent = split(parent).0;
            missing += 1;
        }
        Ok(missing)
    }

    /// The parent of something that was there a moment ago.
    pub(super) fn parent(&mut self, path: &Path) -> Result<Dir> {
        Ok(self.dir(split(path).0)?.ok_or(Raced)?)
    }

    /// Opens for reading the file or directory that `seen` describes, and no other.
    pub fn open(&mut self, path: &Path, seen: &Stat) -> Result<File> {
        self.open_with(path, seen, OFlags::RDONLY)
    }

    pub(super) fn open_with(&mut self, path: &Path, seen: &Stat, access: OFlags) -> Result<File> {
        ensure!(matches!(seen.is, Type::File | Type::Directory), "{} is {}, not a file", path.display(), seen.is);
        let fd = match openat(self.parent(path)?, split(path).1, access | CAUTIOUSLY, Mode::empty()) {
            Err(Errno::NOENT | Errno::LOOP | Errno::NXIO) => bail!(Raced),
            fd => fd.with_context(|| format!("cannot open {}", path.display()))?,
        };
        ensure!(seen.is_same_object(&Stat::of(&fd)?), Raced);
        Ok(fd.into())
    }

    /// All of a regular file of at most `limit` bytes.
    pub fn read(&mut self, path: &Path, seen: &Stat, limit: u64) -> Result<Vec<u8>> {
        let too_large = || format!("{} is larger than the limit of {limit} bytes", path.display());
        ensure!(seen.is == Type::File, "{} is {}, not a file", path.display(), seen.is);
        ensure!(seen.size <= limit, too_large());
        let mut bytes = Vec::with_capacity(seen.size as usize + 1);
        let read = self.open(path, seen)?.take(limit.saturating_add(1)).read_to_end(&mut bytes);
        ensure!(read.with_context(|| format!("cannot read {}", path.display()))? as u64 <= limit, too_large());
        Ok(bytes)
    }

    /// Where the link at `path` points, as it is written.
    pub fn target(&mut self, path: &Path) -> Result<PathBuf> {
        match rustix::fs::readlinkat(self.parent(path)?, split(path).1, Vec::new()) {
            Ok(target) => Ok(OsString::from_vec(target.into_bytes()).into()),
            Err(Errno::NOENT | Errno::INVAL) => bail!(Raced),
            Err(error) => Err(error).with_context(|| format!("cannot read the link {}", path.display())),
        }
    }

    /// Reads no further than the directory's first entry.
    pub fn is_empty(&mut self, path: &Path, seen: &Stat) -> Result<bool> {
        let mut entries = rustix::fs::Dir::new(self.open(path, seen)?)?;
        Ok(entries.all(|entry| entry.is_ok_and(|entry| matches!(entry.file_name().to_bytes(), b"." | b".."))))
    }

    /// The names in a directory, sorted.
    pub fn list(&mut self, path: &Path, seen: &Stat) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in rustix::fs::Dir::new(self.open(path, seen)?)? {
            let entry = entry.with_context(|| format!("cannot list {}", path.display()))?;
            let name = entry.file_name().to_bytes();
            if name != b"." && name != b".." {
                names.push(OsString::from_vec(name.to_vec()));
            }
        }
        names.sort_unstable();
        Ok(names)
    }
}

/// Where the link at `path`, in `dir`, leads; `None` if it is not a link.
fn follow(dir: &Dir, path: &Path, hops: &mut u32) -> Result<Option<PathBuf>> {
    let (parent, name) = split(path);
    // Owner and target are read from one descriptor, so that they are of one link.
    let handle = match openat(dir, name, HANDLE, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        handle => handle.with_context(|| format!("cannot look at {}", path.display()))?,
    };
    let link = Stat::of(&handle)?;
    let holder = Stat::of(dir)?;
    if link.is != Type::Link {
        return Ok(None);
    }
    // In a sticky directory nobody else can replace the link, but one with a second name may be a stranger's doing.
    let sticky = is_privileged(holder.uid) && holder.mode.bits() & 0o1000 != 0 && link.links == 1;
    ensure!(
        is_privileged(link.uid) && (is_guarded(&holder) || sticky),
        "{} is a link that another user could have placed, so it is not followed; use the real path, or remove the link",
        path.display()
    );
    *hops += 1;
    ensure!(*hops <= HOPS, "{} is in a loop of links", path.display());
    let target = rustix::fs::readlinkat(&handle, "", Vec::new())?;
    Ok(Some(parent.join(OsStr::from_bytes(target.as_bytes())).components().collect()))
}
