//! How long a node has known of a commit, whatever its clock does.
//!
//! Time is counted from the time since boot. Across a reboot the count goes on from where it was last saved, so it may
//! lose time, which only lengthens a wait, and never gains any.

use std::time::Duration;

use anyhow::Result;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::store::{Store, Table, View};

const SIGHTING: Table<Sighting> = Table::new("fleet.sighting");

/// While a wait is timed, this is the most that a reboot takes from it.
const SAVE_EVERY: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    boot: String,
    uptime: Duration,
}

impl Moment {
    pub fn now() -> Result<Self> {
        Ok(Self { boot: crate::host::boot::boot_id()?, uptime: clock_gettime(ClockId::Boottime).try_into()? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    commit: String,
    at: Moment,
    /// From the first sighting to `at`.
    pub elapsed: Duration,
    /// When each wave, from the first, was first seen to have the commit.
    pub done: Vec<Duration>,
    /// For each wave from the first, the last time at which one of its nodes was waiting for its window.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub closed: Vec<Duration>,
}

impl Sighting {
    fn advanced(&self, commit: &str, now: Moment) -> Self {
        if self.commit != commit {
            return Self { commit: commit.to_owned(), at: now, ..Self::default() };
        }
        let passed = if self.at.boot == now.boot { now.uptime.saturating_sub(self.at.uptime) } else { now.uptime };
        Self { at: now, elapsed: self.elapsed + passed, ..self.clone() }
    }

    /// Brings the stored sighting up to `now` for `judge`, which also tells whether it is timing a wait.
    pub fn update<T>(
        store: &Store,
        commit: &str,
        now: Moment,
        judge: impl FnOnce(&mut Self) -> (T, bool),
    ) -> Result<T> {
        let stored = store.read(|reader| reader.get(&SIGHTING, b""))?.unwrap_or_default();
        let mut sighting = stored.advanced(commit, now);
        let (verdict, is_timing) = judge(&mut sighting);
        let is_news =
            (&sighting.commit, &sighting.at.boot, &sighting.done) != (&stored.commit, &stored.at.boot, &stored.done);
        if is_news || (is_timing && sighting.elapsed >= stored.elapsed + SAVE_EVERY) {
            store.write(|writer| writer.put(&SIGHTING, b"", &sighting))?;
        }
        Ok(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_runs_on_through_restarts_and_reboots_and_starts_again_with_another_commit() {
        let store = Store::in_memory().unwrap();
        let elapsed = |commit, boot: &str, uptime| {
            let now = Moment { boot: boot.into(), uptime: Duration::from_secs(uptime) };
            Sighting::update(&store, commit, now, |sighting| (sighting.elapsed.as_secs(), true)).unwrap()
        };
        assert_eq!(elapsed("a", "first", 5000), 0);
        assert_eq!(elapsed("a", "first", 5100), 100);
        assert_eq!(elapsed("a", "first", 5130), 130);
        assert_eq!(elapsed("a", "second", 20), 120, "the last 30 s were not saved, and the boot took 20");
        assert_eq!(elapsed("a", "second", 25), 125);
        assert_eq!(elapsed("b", "second", 30), 0);
    }
}
