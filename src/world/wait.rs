//! Waiting for a channel on a thread that has no runtime.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::model::Cancel;

/// [`Cancel`] cannot wake a parked thread, so it is looked at this often.
const GLANCE: Duration = Duration::from_millis(25);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// `None` if the deadline or the cancellation comes first.
pub fn block_on<F: Future>(future: F, deadline: Instant, cancel: &Cancel) -> Option<F::Output> {
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        let left = deadline.checked_duration_since(Instant::now()).filter(|_| !cancel.is_cancelled())?;
        thread::park_timeout(left.min(GLANCE));
    }
}
