//! Files that get their name only when they are whole, and the removal of those that a killed process left.
//!
//! The process that writes a scratch file has it locked, so an unlocked one has no owner.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use tempfile::NamedTempFile;

const PREFIX: &str = ".holdfast-scratch-";

/// Makes a scratch file, after removing the abandoned ones in the same directory.
pub fn create_in(directory: &Path, mode: u32) -> io::Result<NamedTempFile> {
    remove_abandoned(directory, |name| name.starts_with(PREFIX));
    let mut builder = tempfile::Builder::new();
    builder.prefix(PREFIX).permissions(Permissions::from_mode(mode));
    loop {
        let scratch = builder.tempfile_in(directory)?;
        // A file system with no locks refuses them to `remove_abandoned` too, which then removes nothing.
        let _ = scratch.as_file().lock();
        // Another process may have taken the file for abandoned before it was locked.
        if scratch.as_file().metadata()?.nlink() > 0 {
            return Ok(scratch);
        }
    }
}

/// Removes the scratch files of this version and of the first release, which named some `.holdfast-XXXXXX` and
/// `.tmpXXXXXX`. A command that was killed while it replaced `database` also leaves a second name for that file.
pub(super) fn clear_state_directory(directory: &Path, database: &Path) {
    let is_random = |name: &str, prefix| name.strip_prefix(prefix).is_some_and(|rest: &str| rest.len() == 6);
    let identity = |path: &Path| fs::symlink_metadata(path).map(|found| (found.dev(), found.ino())).ok();
    let is_second_name = |name: &str| {
        let was_set_aside = name.contains(".replaced-") || name.contains(".found-");
        was_set_aside && identity(&directory.join(name)) == identity(database)
    };
    remove_abandoned(directory, |name| {
        name.starts_with(PREFIX) || is_random(name, ".holdfast-") || is_random(name, ".tmp") || is_second_name(name)
    });
}

/// A file that cannot be removed only takes room, so errors are ignored.
fn remove_abandoned(directory: &Path, is_scratch: impl Fn(&str) -> bool) {
    for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(&is_scratch)
            && entry.file_type().is_ok_and(|found| found.is_file())
            && let Ok(file) = File::open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
            let _ = file.unlock();
        }
    }
}
