//! How much history is kept, and the removal of the rest.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::history::{self, Totals};
use super::{Store, View};
use crate::model::Event;

/// The newest events stay whatever the limits, so that a clock that jumps or one huge file cannot wipe the history.
const EVENTS_ALWAYS_KEPT: u64 = 1000;
/// Of those, the ones that also keep their contents whatever the size.
const CONTENTS_ALWAYS_KEPT: u64 = 10;
/// Events per commit, so that no other writer waits long.
const BATCH: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    pub age: Duration,
    /// Of the events and of the contents that they overwrote or removed, each counted once.
    pub bytes: u64,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Duration::from_secs(90 * 24 * 3600), bytes: 256 << 20 }
    }
}

enum Step {
    Remove(Event),
    /// The event stays, and its contents go.
    Release(Event),
}

impl Retention {
    fn next_step(&self, view: &impl View, totals: &Totals, now: Timestamp) -> Result<Option<Step>> {
        let too_large = totals.bytes > self.bytes;
        if totals.last - totals.removed > EVENTS_ALWAYS_KEPT {
            let too_old =
                |event: &Event| Duration::try_from(now.duration_since(event.at)).is_ok_and(|it| it > self.age);
            let oldest = history::get(view, totals.removed + 1)?;
            Ok(oldest.filter(|event| too_large || too_old(event)).map(Step::Remove))
        } else if too_large && totals.last - totals.released > CONTENTS_ALWAYS_KEPT {
            Ok(history::get(view, totals.released + 1)?.map(Step::Release))
        } else {
            Ok(None)
        }
    }
}

/// Removes the oldest events past the retention, and tells whether any went, or let go of its contents. Writes nothing
/// if none does. The contents themselves go with the next [`Store::collect`].
pub fn trim(store: &Store, retention: Retention, now: Timestamp) -> Result<bool> {
    let mut trimmed = false;
    while store.read(|view| retention.next_step(view, &Totals::of(view)?, now))?.is_some() {
        store.write_lazily(|writer| {
            let mut totals = Totals::of(writer)?;
            for _ in 0..BATCH {
                match retention.next_step(writer, &totals, now)? {
                    Some(Step::Remove(event)) => totals.remove(writer, &event)?,
                    Some(Step::Release(event)) => totals.release(writer, &event)?,
                    None => break,
                }
            }
            totals.save(writer)
        })?;
        trimmed = true;
    }
    if trimmed {
        store.write(|_| Ok(()))?;
    }
    Ok(trimmed)
}
