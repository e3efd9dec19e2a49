//! Backing off from a revision during which the agent is stopped again and again.
//!
//! A command that restarts the agent or reboots the node looks just like an operator who does so, since systemd sends
//! the signal for both. So such a revision is never failed for it. The agent only waits longer before each new try.

use std::time::{Duration, Instant};

use anyhow::Result;
use humantime::format_duration;

use super::admission::{Hold, Next};
use super::node::{Following, Node};
use crate::engine::Candidate;
use crate::model::{Digest, shell_word};
use crate::store::{Table, View};

/// The revision that the agent was taking when it was last stopped, and how many times in a row.
const STOPS: Table<(Digest, u32)> = Table::new("stops");
const STOPS_WITH_NO_WAIT: u32 = 3;
const FIRST_WAIT: Duration = Duration::from_secs(5 * 60);
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

fn wait_after(stops: u32) -> Duration {
    let doubled = |times| FIRST_WAIT.saturating_mul(2u32.saturating_pow(times)).min(LONGEST_WAIT);
    stops.checked_sub(STOPS_WITH_NO_WAIT + 1).map_or(Duration::ZERO, doubled)
}

impl Node {
    fn stops_during(&self, candidate: &Candidate) -> Result<u32> {
        let stored = self.engine.store.read(|view| view.get(&STOPS, b""))?;
        Ok(stored.filter(|(digest, _)| *digest == candidate.graph.digest).map_or(0, |(_, stops)| stops))
    }

    pub(super) fn count_stop(&self, candidate: &Candidate) -> Result<()> {
        let stops = (candidate.graph.digest, self.stops_during(candidate)?.saturating_add(1));
        self.engine.store.write(|writer| writer.put(&STOPS, b"", &stops))
    }

    /// To be called when the agent has seen a revision through, whatever came of it.
    pub(super) fn forget_stops(&self) -> Result<()> {
        let store = &self.engine.store;
        match store.read(|view| view.get(&STOPS, b""))? {
            Some(_) => store.write_lazily(|writer| writer.delete(&STOPS, b"")),
            None => Ok(()),
        }
    }

    pub(super) fn held_after_stops(&self, following: &mut Following, candidate: &Candidate) -> Result<Option<Hold>> {
        let stops = self.stops_during(candidate)?;
        let wait = wait_after(stops);
        let left = wait.saturating_sub(following.first_try.get_or_insert_with(Instant::now).elapsed());
        if left.is_zero() || self.engine.revisions.in_force()?.is_some_and(|it| it.digest == candidate.graph.digest) {
            return Ok(None);
        }
        let site = shell_word(&candidate.site);
        Ok(Some(Hold {
            reason: format!(
                "the agent was stopped {stops} times while it applied this site, perhaps by one of the site's commands, \
                 so it waits {} before the next try",
                format_duration(wait)
            ),
            remedy: Some(format!("to try now, run `holdfast apply {site}`")),
            next: Next::Again(Some(left)),
            opens: None,
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_begins_with_the_fourth_stop_and_doubles_up_to_a_day() {
        let minutes = [0, 3, 4, 5, 6, u32::MAX].map(|stops| wait_after(stops).as_secs() / 60);
        assert_eq!(minutes, [0, 0, 5, 10, 20, 24 * 60]);
    }
}
