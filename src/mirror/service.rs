//! The mirror as the agent holds it, and the threads behind it.
//!
//! One thread commits and, only with a remote, another pushes, so that a stalled network delays no commit. Each
//! starts when it is first needed, runs at a low priority, and sleeps with no timer while it has nothing to do.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::ledger::{self, Ledger};
use super::outbox;
use super::packing::{Caps, Hurry};
use super::push::{self, SharedLedger};
use crate::git::{self, Address, GitAccess, Remote};
use crate::model::Cancel;
use crate::store::Store;

/// Lets a burst of repairs end first, and share one pack.
const SETTLE: Duration = Duration::from_millis(100);
/// How long to wait for a pass to end, so that it is committed as one.
const LONGEST_WAIT_FOR_PASS: Duration = Duration::from_secs(2);
const BETWEEN_PUSHES: Duration = Duration::from_millis(500);
const LONGEST_BACK_OFF: Duration = Duration::from_secs(300);
/// One that takes longer has used memory that is worth giving back.
const LONG_DRAIN: Duration = Duration::from_millis(50);
const NICENESS: i32 = 5;

/// How the mirror and its pushes stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct MirrorStatus {
    /// Changes that wait in the outbox.
    pub lag: u64,
    /// The tip of `state/NODE`.
    pub commit: Option<String>,
    #[schema(value_type = Option<String>)]
    pub committed_at: Option<Timestamp>,
    /// Why the outbox cannot be committed.
    pub error: Option<String>,
    /// Where the branch is pushed, if anywhere.
    pub push_url: Option<String>,
    /// The newest commit that the remote has taken.
    pub pushed: Option<String>,
    #[schema(value_type = Option<String>)]
    pub pushed_at: Option<Timestamp>,
    /// Why the last push failed. Lines after the first may quote the remote.
    pub push_error: Option<String>,
}

pub struct Mirror {
    store: Arc<Store>,
    shared: Arc<Shared>,
}

struct Shared {
    ledger: SharedLedger,
    remote: Option<Remote>,
    cancel: Cancel,
    work: Mutex<Work>,
    changed: Condvar,
}

#[derive(Default)]
struct Work {
    commits: Job,
    pushes: Job,
    /// Somebody waits for a push, so the back-off is cut short.
    urgent: bool,
}

#[derive(Default)]
struct Job {
    has_thread: bool,
    /// Counts requests. An attempt answers all that were made before it began.
    asked: u64,
    answered: u64,
    error: Option<String>,
}

impl Job {
    fn is_idle(&self) -> bool {
        self.asked == self.answered && self.error.is_none()
    }

    /// Logs a failure once, however often it repeats.
    fn note(&mut self, result: &Result<()>) {
        let error = result.as_ref().err().map(git::cause);
        if let Some(error) = error.as_ref().filter(|_| error != self.error) {
            tracing::warn!("{error}");
        }
        self.error = error;
    }
}

impl Mirror {
    /// Starts no thread until there is something to do.
    pub fn start(store: Arc<Store>, state_dir: &Path, node: &str, push: Option<&str>, access: GitAccess) -> Self {
        let shared = Shared {
            ledger: Mutex::new(Some(Ledger::new(store.clone(), state_dir, node, Caps::DEFAULT))),
            remote: push.map(|url| Remote::new(Address::parse(url), access, state_dir.join("git/push"))),
            cancel: Cancel::default(),
            work: Mutex::default(),
            changed: Condvar::new(),
        };
        Self { store, shared: Arc::new(shared) }
    }

    /// To be called after a transaction that enqueued, and once when the agent starts.
    pub fn kick(&self) {
        self.shared.ask(|work| &mut work.commits, "mirror", Shared::commit_for_ever);
    }

    /// Returns when the outbox is committed.
    pub fn flush(&self) -> Result<()> {
        self.shared.drain(Hurry::Awaited)
    }

    /// Flushes, and waits at most this long for the remote to have it all.
    pub fn push_within(&self, limit: Duration) -> Result<()> {
        let deadline = Instant::now() + limit;
        self.flush()?;
        let Some(remote) = &self.shared.remote else { return Ok(()) };
        let mut work = self.shared.work.lock();
        let asked = work.pushes.asked;
        work.urgent = work.pushes.answered < asked || work.pushes.error.is_some();
        self.shared.changed.notify_all();
        let waits = |work: &mut Work| work.pushes.answered < asked && !self.shared.cancel.is_cancelled();
        self.shared.changed.wait_while_until(&mut work, waits, deadline);
        if work.pushes.answered < asked {
            bail!("the push to {} did not end within {}", remote.address(), humantime::format_duration(limit));
        }
        work.pushes.error.clone().map_or(Ok(()), |error| Err(anyhow!(error)))
    }

    /// Never waits for a commit or a push.
    pub fn status(&self) -> MirrorStatus {
        let stored =
            self.store.read(|reader| Ok((outbox::queue(reader)?, ledger::head(reader)?, push::pushes(reader)?)));
        let unreadable = stored.as_ref().err().map(git::cause);
        let (queue, head, mut pushes) = stored.unwrap_or_default();
        let push_url = self.shared.remote.as_ref().map(|remote| remote.address().to_string());
        if push_url.as_deref() != Some(pushes.url()) {
            pushes = push::Pushes::default();
        }
        let work = self.shared.work.lock();
        MirrorStatus {
            lag: queue.changes,
            commit: head.tip.map(|tip| tip.to_string()),
            committed_at: head.at,
            error: work.commits.error.clone().or(unreadable),
            push_url,
            pushed: pushes.commit.map(|commit| commit.to_string()),
            pushed_at: pushes.at,
            push_error: work.pushes.error.clone().or(pushes.error),
        }
    }

    /// Ends the background work, so that no thread holds the store. It does not flush, nor wait for the network.
    pub fn stop(&self) {
        self.shared.cancel.cancel();
        drop(self.shared.work.lock());
        self.shared.changed.notify_all();
        self.shared.ledger.lock().take();
    }
}

impl Drop for Mirror {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Shared {
    fn ask(self: &Arc<Self>, job: fn(&mut Work) -> &mut Job, name: &str, body: fn(&Arc<Self>)) {
        let mut work = self.work.lock();
        let job = job(&mut work);
        job.asked += 1;
        if !job.has_thread && !self.cancel.is_cancelled() {
            let shared = self.clone();
            let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(move || {
                lower_priority();
                body(&shared);
            });
            job.has_thread = spawned.is_ok();
            job.note(&spawned.map(drop).map_err(|error| anyhow!("cannot start the {name} thread: {error}")));
        }
        self.changed.notify_all();
    }

    fn drain(self: &Arc<Self>, hurry: Hurry) -> Result<()> {
        let drained = push::with(&self.ledger, |ledger| ledger.drain(&self.cancel, hurry));
        if !self.cancel.is_cancelled() {
            self.work.lock().commits.note(&drained);
        }
        if drained.is_ok() && self.remote.is_some() {
            self.ask(|work| &mut work.pushes, "push", Self::push_for_ever);
        }
        drained
    }

    /// Sleeps while `idle` holds, up to `limit`, and tells whether to go on.
    fn rest(&self, limit: Option<Duration>, idle: impl Fn(&Work) -> bool) -> bool {
        let mut work = self.work.lock();
        let idle = |work: &mut Work| idle(work) && !self.cancel.is_cancelled();
        match limit {
            Some(limit) => drop(self.changed.wait_while_for(&mut work, idle, limit)),
            None => self.changed.wait_while(&mut work, idle),
        }
        !self.cancel.is_cancelled()
    }

    fn commit_for_ever(self: &Arc<Self>) {
        let mut failures = 0;
        while self.rest(None, |work| work.commits.is_idle()) {
            let deadline = Instant::now() + LONGEST_WAIT_FOR_PASS;
            while self.cancel.sleep(SETTLE) && Instant::now() < deadline && self.has_open_pass() {}
            let asked = self.work.lock().commits.asked;
            let started = Instant::now();
            failures = if self.drain(Hurry::None).is_ok() { 0 } else { failures + 1 };
            if started.elapsed() > LONG_DRAIN {
                crate::host::memory::release();
            }
            self.work.lock().commits.answered = asked;
            if failures > 0 {
                self.cancel.sleep(back_off(failures));
            }
        }
    }

    fn has_open_pass(&self) -> bool {
        let queue = push::with(&self.ledger, |ledger| ledger.store.read(outbox::queue));
        queue.is_ok_and(|queue| !queue.open.is_empty())
    }

    fn push_for_ever(self: &Arc<Self>) {
        let Some(remote) = &self.remote else { return };
        let mut failures = 0;
        while self.rest(None, |work| work.pushes.is_idle()) {
            let asked = {
                let mut work = self.work.lock();
                work.urgent = false;
                work.pushes.asked
            };
            let pushed = push::push(&self.ledger, remote, &self.cancel);
            if self.cancel.is_cancelled() {
                return;
            }
            failures = if pushed.is_ok() { 0 } else { failures + 1 };
            let mut work = self.work.lock();
            work.pushes.note(&pushed);
            work.pushes.answered = asked;
            drop(work);
            self.changed.notify_all();
            self.rest(Some(if failures > 0 { back_off(failures) } else { BETWEEN_PUSHES }), |work| !work.urgent);
        }
    }
}

/// Doubles from a second, and is spread so that a fleet does not come back all at once.
fn back_off(failures: u32) -> Duration {
    Duration::from_millis(500 << failures.min(16)).min(LONGEST_BACK_OFF).mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// On Linux a priority belongs to a thread.
fn lower_priority() {
    use rustix::process::{getpid, getpriority_process, setpriority_process};
    let lowered = getpriority_process(Some(getpid()))
        .and_then(|now| setpriority_process(Some(rustix::thread::gettid()), now + NICENESS));
    if let Err(error) = lowered {
        tracing::debug!("cannot lower the mirror's priority: {error}");
    }
}
