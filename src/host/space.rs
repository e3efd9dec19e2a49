//! How much room a file system has left.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// The device of the file system on which `path` is, or would be made.
pub fn device(path: &Path) -> Option<u64> {
    path.ancestors().find_map(|path| path.metadata().ok()).map(|found| found.dev())
}

/// The bytes that this process could still write at `path`. `None` where the file system does not count them.
pub fn free(path: &Path) -> Option<u64> {
    let stats = path.ancestors().find_map(|path| rustix::fs::statvfs(path).ok()).filter(|stats| stats.f_blocks > 0)?;
    let blocks = if rustix::process::geteuid().is_root() { stats.f_bfree } else { stats.f_bavail };
    Some(blocks.saturating_mul(stats.f_frsize))
}

/// The size of the regular file at `path`, or 0.
pub fn used(path: &Path) -> u64 {
    path.symlink_metadata().ok().filter(|found| found.is_file()).map_or(0, |found| found.len())
}
