//! Hands updates to subscribers without ever waiting for one.
//!
//! Each has a queue of its own, bounded in updates and in bytes, so a stalled one costs a fixed amount of memory and
//! makes nobody else miss anything.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::broadcast;

use super::{Entry, Key, Update};

pub const QUEUED_UPDATES: usize = 1024;
pub const QUEUED_BYTES: usize = 8 * 1024 * 1024;

#[derive(Default)]
pub struct Subscribers(Mutex<Vec<Queue>>);

struct Queue {
    sender: broadcast::Sender<Update>,
    /// The sizes of the values that may be unread, oldest first, and their sum.
    sizes: VecDeque<usize>,
    bytes: usize,
    ends_with_missed: bool,
}

impl Subscribers {
    pub fn subscribe(&self) -> broadcast::Receiver<Update> {
        let (sender, receiver) = broadcast::channel(QUEUED_UPDATES);
        let mut queues = self.0.lock();
        queues.retain(Queue::is_read);
        queues.push(Queue { sender, sizes: VecDeque::new(), bytes: 0, ends_with_missed: false });
        receiver
    }

    pub fn changed(&self, key: Key, entry: Option<Entry>, version: u64) {
        self.tell(&Update::Key { key, value: entry.map(|entry| entry.value.into()), version });
    }

    pub fn missed(&self) {
        self.tell(&Update::Missed);
    }

    fn tell(&self, update: &Update) {
        self.0.lock().retain_mut(|queue| {
            queue.push(update);
            queue.is_read()
        });
    }
}

impl Queue {
    fn is_read(&self) -> bool {
        self.sender.receiver_count() > 0
    }

    fn push(&mut self, update: &Update) {
        let read = self.sizes.len().saturating_sub(self.sender.len());
        self.bytes -= self.sizes.drain(..read).sum::<usize>();
        let size = match update {
            Update::Key { value: Some(value), .. } => value.len(),
            _ => 0,
        };
        let (update, size) = if self.bytes + size > QUEUED_BYTES { (&Update::Missed, 0) } else { (update, size) };
        let missed = *update == Update::Missed;
        if missed && self.ends_with_missed && !self.sizes.is_empty() {
            return;
        }
        let _ = self.sender.send(update.clone());
        self.sizes.push_back(size);
        self.bytes += size;
        self.ends_with_missed = missed;
    }
}
