//! The directory that a mount covers. It is made immutable, so that nothing can be written there while the file
//! system is missing.

use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, Dir, IFlags, Mode, OFlags, StatVfsMountFlags};
use rustix::io::Errno;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::thread::{CapabilitySet, capabilities};

use crate::host::fs::{self, Attributes, Put};

#[derive(Clone, Debug, Default)]
pub struct Point {
    /// How many directories are missing, counting the mount point and its parents.
    pub missing: usize,
    pub has_entries: bool,
    /// `None` if it cannot be made immutable.
    pub immutable: Option<bool>,
}

/// Looks under whatever is mounted at `path`.
pub fn read(path: &Path, is_mounted: bool) -> Result<Point> {
    let parents = || path.ancestors().skip(1);
    let missing_parents = parents().take_while(|parent| parent.symlink_metadata().is_err()).count();
    let nearest = parents().nth(missing_parents).unwrap_or(Path::new("/"));
    let real = nearest.canonicalize().with_context(|| format!("cannot follow {}", nearest.display()))?;
    ensure!(real == nearest, "{} leads through a link to {}; declare the real path", nearest.display(), real.display());
    match open_bare(path, is_mounted) {
        Ok(directory) => {
            let is_real = |name: &[u8]| name != b"." && name != b"..";
            let mut names = Dir::read_from(&directory)?;
            let has_entries = names.any(|entry| entry.is_ok_and(|entry| is_real(entry.file_name().to_bytes())));
            Ok(Point { missing: 0, has_entries, immutable: is_immutable(&directory) })
        }
        // Kernels before 5.2 cannot look under a mount.
        Err(_) if is_mounted => Ok(Point::default()),
        Err(Errno::NOENT) => Ok(Point { missing: missing_parents + 1, has_entries: false, immutable: Some(false) }),
        Err(Errno::NOTDIR | Errno::LOOP) => bail!("a mount point must be a directory, and not a file or a link"),
        Err(error) => Err(error).context("cannot open the mount point"),
    }
}

fn open_bare(path: &Path, is_mounted: bool) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    match path.parent().zip(path.file_name()).filter(|_| is_mounted) {
        Some((parent, name)) => {
            // A copy of the parent's mount has none of the mounts that are in it.
            let copy = open_tree(CWD, parent, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
            rustix::fs::openat(copy, name, flags, Mode::empty())
        }
        None => rustix::fs::open(path, flags, Mode::empty()),
    }
}

fn is_immutable(directory: &OwnedFd) -> Option<bool> {
    let immutable = rustix::fs::ioctl_getflags(directory).ok()?.contains(IFlags::IMMUTABLE);
    let read_only = rustix::fs::fstatvfs(directory).ok()?.f_flag.contains(StatVfsMountFlags::RDONLY);
    (immutable || (!read_only && may_set_immutable())).then_some(immutable)
}

/// In a user namespace, root seems to have the capability but is refused.
fn may_set_immutable() -> bool {
    let maps_all_users = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    capabilities(None).is_ok_and(|own| own.effective.contains(CapabilitySet::LINUX_IMMUTABLE))
        && std::fs::read_to_string("/proc/self/uid_map").map_or(true, maps_all_users)
}

/// Does nothing if there is no directory, or it cannot be made immutable.
pub fn set_immutable(path: &Path, is_mounted: bool, immutable: bool) -> Result<()> {
    if read(path, is_mounted).map(|point| point.missing > 0 || point.immutable != Some(!immutable))? {
        return Ok(());
    }
    let set = || {
        let directory = open_bare(path, is_mounted)?;
        let mut flags = rustix::fs::ioctl_getflags(&directory)?;
        flags.set(IFlags::IMMUTABLE, immutable);
        rustix::fs::ioctl_setflags(&directory, flags)?;
        rustix::fs::fsync(&directory)
    };
    set().context("cannot change whether the bare mount point is immutable")
}

/// Makes the directory and its parents.
pub fn make(path: &Path) -> Result<()> {
    fs::put(path, Put::Directory { attributes: Attributes::default(), xattrs: None }).map(drop)
}

/// Removes `count` directories, from the mount point upwards, as far as they are empty.
pub fn remove(path: &Path, count: usize) -> Result<()> {
    path.ancestors().take(count).try_for_each(|directory| fs::put(directory, Put::NothingIfEmpty).map(drop))
}
