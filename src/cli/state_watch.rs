//! Waking an idle agent when its database, its socket or its state directory may be gone.

use std::io;
use std::path::Path;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::net::unix::pipe::Receiver;
use tokio::time::{sleep, timeout};

/// A parent directory that is moved, or a mount over the state directory, gives no event.
const LONGEST_WAIT: Duration = Duration::from_secs(300);
/// Lets an `rm -r` or a `cp` finish before anything is put back.
const SETTLE: Duration = Duration::from_millis(200);

/// The database's own writes give no event here, because its file is never closed.
pub struct StateWatch(Receiver);

impl StateWatch {
    pub fn start(state_dir: &Path) -> io::Result<Self> {
        let events = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let in_it = WatchFlags::DELETE | WatchFlags::MOVED_FROM | WatchFlags::MOVED_TO | WatchFlags::CLOSE_WRITE;
        inotify::add_watch(&events, state_dir, in_it | WatchFlags::DELETE_SELF | WatchFlags::MOVE_SELF)?;
        // It is not a pipe, but waiting until it is readable works the same.
        Receiver::from_owned_fd_unchecked(events).map(Self)
    }

    /// Returns soon after the first event since the start.
    pub async fn changed(self) {
        let _ = timeout(LONGEST_WAIT, self.0.readable()).await;
        sleep(SETTLE).await;
    }
}
