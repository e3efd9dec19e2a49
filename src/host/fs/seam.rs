//! The seam that every change to the filesystem and every sync goes through, where tests cut the power.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

/// Makes one change at or beside `path`.
#[cfg_attr(not(test), allow(unused_variables))]
pub(super) fn change<T, E: Into<io::Error>>(path: &Path, change: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    #[cfg(test)]
    super::power_cut::step(path)?;
    change().map_err(Into::into)
}

/// Makes one file's content and attributes durable, or one directory's names and attributes.
pub(super) fn sync(path: &Path, fd: impl AsFd) -> io::Result<()> {
    change(path, || match rustix::fs::fsync(&fd) {
        // The filesystem has nothing to sync, as with /proc and some shared folders.
        Err(rustix::io::Errno::INVAL) => Ok(()),
        synced => synced,
    })?;
    #[cfg(test)]
    super::power_cut::synced(path, Some(fd.as_fd()));
    Ok(())
}

/// Makes everything durable on the filesystem that `fd` is on.
pub(super) fn sync_filesystem(path: &Path, fd: impl AsFd) -> io::Result<()> {
    change(path, || rustix::fs::syncfs(fd))?;
    #[cfg(test)]
    super::power_cut::synced(path, None);
    Ok(())
}
