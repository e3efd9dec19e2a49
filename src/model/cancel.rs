//! The signal that tells long work to stop.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// Set once, at shutdown. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<(Mutex<bool>, Condvar)>);

impl Cancel {
    pub fn cancel(&self) {
        *self.0.0.lock() = true;
        self.0.1.notify_all();
    }

    pub fn is_cancelled(&self) -> bool {
        *self.0.0.lock()
    }

    /// Sleeps for `duration` or until cancelled, and tells whether the whole time passed.
    pub fn sleep(&self, duration: Duration) -> bool {
        let mut cancelled = self.0.0.lock();
        match Instant::now().checked_add(duration) {
            Some(deadline) => drop(self.0.1.wait_while_until(&mut cancelled, |cancelled| !*cancelled, deadline)),
            None => self.0.1.wait_while(&mut cancelled, |cancelled| !*cancelled),
        }
        !*cancelled
    }
}
