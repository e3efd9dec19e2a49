//! Events that say where to look again.
//!
//! A signal may come when nothing has changed, and says nothing about what has. While nothing happens, the threads
//! here are blocked and no timer runs.

mod paths;
mod ruleset;
mod signal;
#[cfg(test)]
mod tests;
mod tree;
mod units;

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};

use self::paths::Paths;
use self::ruleset::Ruleset;
pub use self::signal::{Signal, Sink};
use self::units::Units;
use crate::model::Subject;

/// A busy file beside a watched one, such as a log or the database, wakes the thread no more often than this.
const AFTER_NOISE: Duration = Duration::from_millis(2);

/// Watches paths, directories' entries, units, mounts and the ruleset. Other subjects are ignored.
pub struct Watcher {
    shared: Arc<Shared>,
    sink: Sink,
    /// The unit watcher and the ruleset watcher each run only while they have a subject.
    units: Mutex<Option<Units>>,
    ruleset: Mutex<Option<Ruleset>>,
}

struct Shared {
    paths: Mutex<Paths>,
    /// Written to make the thread work out again what it waits for.
    wakeup: OwnedFd,
    reports_mounts: AtomicBool,
    stopping: AtomicBool,
}

impl Watcher {
    pub fn start(sink: Sink) -> Result<Self> {
        let wakeup = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).context("cannot start watching")?;
        let shared = Arc::new(Shared {
            paths: Mutex::default(),
            wakeup,
            reports_mounts: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        });
        // Without /proc, a filesystem that is mounted over a watched directory is found by the resync.
        let (theirs, mounts) = (shared.clone(), File::open("/proc/self/mountinfo").ok());
        let thread = std::thread::Builder::new().name("watch".into());
        let their_sink = sink.clone();
        thread.spawn(move || theirs.serve(mounts.as_ref(), &their_sink)).context("cannot start watching")?;
        Ok(Self { shared, sink, units: Mutex::default(), ruleset: Mutex::default() })
    }

    /// Every change after this returns is signalled, whether or not the subject exists yet.
    pub fn add(&self, subjects: &[Subject]) {
        self.shared.paths.lock().tree.add(subjects);
        self.shared.wake();
        for subject in subjects {
            if let Err(error) = self.add_to_system_watch(subject) {
                tracing::warn!("changes to {subject} are only found by the resync: {error:#}");
            }
        }
    }

    fn add_to_system_watch(&self, subject: &Subject) -> Result<()> {
        match subject {
            Subject::Unit(unit) => match &mut *self.units.lock() {
                Some(units) => units.add(unit.clone()),
                none => *none = Some(Units::start(self.sink.clone(), unit.clone())?),
            },
            Subject::Ruleset => {
                if let none @ None = &mut *self.ruleset.lock() {
                    *none = Some(Ruleset::start(self.sink.clone())?);
                }
            }
            Subject::Mounts => self.shared.reports_mounts.store(true, Ordering::Release),
            _ => {}
        }
        Ok(())
    }

    /// Stops watching all for which `wanted` is false.
    pub fn retain(&self, wanted: &dyn Fn(&Subject) -> bool) {
        self.shared.paths.lock().tree.retain(wanted);
        self.units.lock().take_if(|units| !units.retain(wanted));
        self.ruleset.lock().take_if(|_| !wanted(&Subject::Ruleset));
        self.shared.reports_mounts.fetch_and(wanted(&Subject::Mounts), Ordering::AcqRel);
        self.shared.wake();
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Release);
        self.shared.wake();
    }
}

impl Shared {
    fn wake(&self) {
        // The write fails only when a wakeup is pending already.
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
    }

    fn serve(&self, mounts: Option<&File>, sink: &Sink) {
        let (mut remounted, mut was_woken) = (false, false);
        while !self.stopping.load(Ordering::Acquire) {
            let mut paths = self.paths.lock();
            let signals = paths.turn(Instant::now(), remounted);
            let (events, deadline) = (paths.tree.inotify(), paths.deadline());
            drop(paths);
            if was_woken && signals.is_empty() && deadline.is_none() {
                std::thread::sleep(AFTER_NOISE);
            }
            signals.into_iter().for_each(|signal| sink(signal));
            if remounted && self.reports_mounts.load(Ordering::Acquire) {
                sink(Signal::Changed(vec![Subject::Mounts]));
            }

            let mut waits = Vec::from_iter(mounts.map(|mounts| PollFd::new(mounts, PollFlags::PRI)));
            let readable = events.as_deref().into_iter().chain([&self.wakeup]);
            waits.extend(readable.map(|fd| PollFd::from_borrowed_fd(fd.as_fd(), PollFlags::IN)));
            let left = deadline.and_then(|at| Timespec::try_from(at.saturating_duration_since(Instant::now())).ok());
            // An interrupted poll only causes one more round that finds nothing.
            let _ = poll(&mut waits, left.as_ref());
            remounted = mounts.is_some() && waits[0].revents().contains(PollFlags::PRI);
            was_woken = rustix::io::read(&self.wakeup, &mut [0; 8]).is_err();
        }
    }
}
