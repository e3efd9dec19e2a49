//! Waking the node loop.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::model::Cancel;

/// How often a wait for a turn looks for a shutdown.
const SHUTDOWN_POLL: Duration = Duration::from_millis(200);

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
    turns: Mutex<Turns>,
    turn_ended: Condvar,
}

/// Counts the turns of the node loop.
#[derive(Default)]
struct Turns {
    begun: u64,
    ended: u64,
}

impl Wakeup {
    pub fn wake(&self, cause: Cause) {
        let mut pending = self.cause.lock();
        *pending = (*pending).max(Some(cause));
        self.changed.notify_all();
    }

    /// Runs one turn of the node loop.
    pub fn turn<T>(&self, turn: impl FnOnce() -> T) -> T {
        self.turns.lock().begun += 1;
        let result = turn();
        self.turns.lock().ended += 1;
        self.turn_ended.notify_all();
        result
    }

    /// Asks for a turn, and tells whether one that began after this call has ended in time.
    pub fn wait_for_turn(&self, within: Duration, cancel: &Cancel) -> bool {
        let deadline = Instant::now() + within;
        let mut turns = self.turns.lock();
        let wanted = turns.begun + 1;
        self.wake(Cause::Asked);
        while turns.ended < wanted && Instant::now() < deadline && !cancel.is_cancelled() {
            self.turn_ended.wait_for(&mut turns, SHUTDOWN_POLL);
        }
        turns.ended >= wanted
    }

    /// `None` if the time came first.
    pub fn wait(&self, until: Instant) -> Option<Cause> {
        let mut pending = self.cause.lock();
        self.changed.wait_while_until(&mut pending, |pending| pending.is_none(), until);
        pending.take()
    }
}
