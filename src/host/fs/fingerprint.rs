//! What one `statx` says about an object that no edit can leave the same.

use std::path::Path;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::stat::nanoseconds;
use super::{Stat, Type, Walk};
use crate::host::cores::in_shares;

const SECOND: i64 = 1_000_000_000;

/// It holds the ctime, which user space cannot set, and not the atime, which reading moves. A directory's leaves out
/// ctime and size, which follow its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    device: u64,
    inode: u64,
    born: i64,
    changed: i64,
    size: u64,
    /// The permission bits, and the type above them.
    mode: u32,
    uid: u32,
    gid: u32,
}

impl From<Stat> for Fingerprint {
    fn from(stat: Stat) -> Self {
        let Stat { device, inode, born, uid, gid, .. } = stat;
        let (changed, size) = if stat.is == Type::Directory { (0, 0) } else { (stat.changed, stat.size) };
        Self { device, inode, born, changed, size, mode: (stat.is as u32) << 12 | stat.mode.bits(), uid, gid }
    }
}

impl Fingerprint {
    /// `None` for what is missing or cannot be reached safely. A link in the last component is not followed.
    /// Neighbours cost one `statx` each.
    pub fn of_all(paths: &[&Path]) -> Vec<Option<Self>> {
        in_shares(paths, |paths| {
            let mut walk = Walk::default();
            paths.iter().map(|path| walk.stat(path).ok().flatten().map(Self::from)).collect()
        })
    }

    /// For a digest.
    pub fn to_bytes(self) -> [u8; 52] {
        let Self { device, inode, born, changed, size, mode, uid, gid } = self;
        let wide = [device, inode, born.cast_unsigned(), changed.cast_unsigned(), size].map(u64::to_le_bytes);
        let mut bytes = [0; 52];
        bytes[..40].copy_from_slice(wide.as_flattened());
        bytes[40..].copy_from_slice([mode, uid, gid].map(u32::to_le_bytes).as_flattened());
        bytes
    }

    /// Any edit from now on must change the fingerprint. Until then, one in the same tick of the kernel's clock might
    /// not. So ask this first and verify the content afterwards.
    pub fn settled(&self) -> bool {
        self.settled_at(now(ClockId::RealtimeCoarse))
    }

    fn settled_at(&self, now: i64) -> bool {
        // A stamp with no fraction is taken to be from a filesystem that keeps none; FAT counts in two seconds.
        let tick = if self.changed % SECOND == 0 { 2 * SECOND } else { 1 };
        // A stamp well ahead of the clock is from before the clock was set back, and an edit would not get it either.
        let age = now.saturating_sub(self.changed);
        self.mode >> 12 == Type::Directory as u32 || age >= tick || age < -60 * SECOND
    }
}

fn now(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    nanoseconds(time.tv_sec, time.tv_nsec)
}

/// Returns, within a few milliseconds, when all that was written before the call is settled. Files on a filesystem
/// with whole-second stamps take longer, and are not waited for.
pub fn wait_for_tick() {
    let start = now(ClockId::Realtime);
    // Bounded, since the clock may be set back meanwhile.
    for _ in 0..100 {
        if now(ClockId::RealtimeCoarse) > start {
            return;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing::sh;

    #[test]
    fn every_edit_changes_it_and_reading_does_not() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("f");
        let fingerprint = || Fingerprint::of_all(&[&path])[0].unwrap();
        sh(dir.path(), "echo one >f; touch -d 2020-01-01 f");
        for edit in ["echo two >f; touch -d 2020-01-01 f", "chmod 600 f", "cp -p f g; mv g f", "rm f; mkdir f"] {
            wait_for_tick();
            let before = fingerprint();
            assert!(before.settled());
            sh(dir.path(), "cat f");
            assert_eq!(fingerprint(), before);
            sh(dir.path(), edit);
            assert_ne!(fingerprint(), before, "{edit}");
        }
        let directory = fingerprint();
        sh(dir.path(), "touch f/entry");
        assert_eq!(fingerprint(), directory);
    }

    #[test]
    fn it_settles_when_the_clock_has_left_its_stamp() {
        let stamped =
            |changed| Fingerprint { device: 1, inode: 1, born: 0, changed, size: 0, mode: 0o644, uid: 0, gid: 0 };
        let (whole, fine) = (5000 * SECOND, 5000 * SECOND + 7);
        assert!(!stamped(fine).settled_at(fine) && !stamped(fine).settled_at(fine - 1));
        assert!(stamped(fine).settled_at(fine + 1));
        assert!(!stamped(whole).settled_at(whole + SECOND) && stamped(whole).settled_at(whole + 2 * SECOND));
        assert!(stamped(fine).settled_at(fine - 3600 * SECOND));
    }
}
