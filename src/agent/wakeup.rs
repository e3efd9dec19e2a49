//! Waking the node loop.

use std::time::Instant;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// Somebody wants the source to be read now.
    Asked,
    /// A file of the site was touched.
    Edited,
}

#[derive(Default)]
pub struct Wakeup {
    cause: Mutex<Option<Cause>>,
    changed: Condvar,
}

impl Wakeup {
    pub fn wake(&self, cause: Cause) {
        let mut pending = self.cause.lock();
        *pending = (*pending).max(Some(cause));
        self.changed.notify_all();
    }

    /// `None` if the time came first.
    pub fn wait(&self, until: Instant) -> Option<Cause> {
        let mut pending = self.cause.lock();
        self.changed.wait_while_until(&mut pending, |pending| pending.is_none(), until);
        pending.take()
    }
}
