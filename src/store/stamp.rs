//! Evidence that a database file is as Holdfast left it.
//!
//! A live file has a stamp beside it from its last clean close, which spares the next open a check of every page. A
//! backup has a digest of all its bytes, in the padding after redb's header.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

const STAMP_FILE: &str = "holdfast.closed";

/// Changes whenever the file is written or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Version([u64; 3], [i64; 4]);

impl Version {
    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().map(Self::from)
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::from)
    }
}

impl From<fs::Metadata> for Version {
    fn from(it: fs::Metadata) -> Self {
        Self([it.dev(), it.ino(), it.len()], [it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()])
    }
}

/// A stamp is valid for one boot only, because a disk can decay with no trace in the inode.
fn stamp(file: &File) -> Option<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let Version(identity, times) = Version::of(file)?;
    Some(format!("{identity:?} {times:?} {boot}"))
}

pub(super) fn is_as_closed(state_dir: &Path, file: &File) -> bool {
    stamp(file).is_some_and(|stamp| fs::read(state_dir.join(STAMP_FILE)).is_ok_and(|found| found == stamp.as_bytes()))
}

/// The stamp is not synced: one that is lost or torn only costs a check.
pub(super) fn mark_closed(state_dir: &Path, file: &File) -> io::Result<()> {
    // Backdated, so that even a write within this tick of the clock changes the time.
    file.set_modified(SystemTime::now() - Duration::from_secs(2))?;
    let stamp = stamp(file).unwrap_or_default();
    let mut out =
        OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(state_dir.join(STAMP_FILE))?;
    out.write_all(stamp.as_bytes())?;
    out.set_len(stamp.len() as u64)
}

pub(super) fn forget_closed(state_dir: &Path) {
    let _ = fs::remove_file(state_dir.join(STAMP_FILE));
}

/// The end of the first page, of which redb uses the first 320 bytes.
pub(super) const DIGEST_AT: u64 = 4096 - 32;
pub(super) const NO_DIGEST: [u8; 32] = [0; 32];

fn digest(file: &File) -> io::Result<[u8; 32]> {
    let mut hasher = blake3::Hasher::new();
    let mut buffer = vec![0; 256 * 1024];
    let len = file.metadata()?.len();
    for offset in (0..len).step_by(buffer.len()) {
        let part = (len - offset).min(buffer.len() as u64) as usize;
        file.read_exact_at(&mut buffer[..part], offset)?;
        if offset == 0 {
            buffer[DIGEST_AT as usize..][..32].fill(0);
        }
        hasher.update(&buffer[..part]);
    }
    Ok(hasher.finalize().into())
}

pub(super) fn embed_digest(file: &File) -> io::Result<()> {
    file.write_all_at(&digest(file)?, DIGEST_AT)
}

/// Whether the file matches its digest, if it has one.
pub(super) fn check_digest(file: &File) -> io::Result<Option<bool>> {
    let mut found = NO_DIGEST;
    file.read_exact_at(&mut found, DIGEST_AT)?;
    Ok(if found == NO_DIGEST { None } else { Some(found == digest(file)?) })
}
