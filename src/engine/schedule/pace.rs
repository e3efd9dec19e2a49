//! How soon one resource may be worked on again: back-off after failures, and when something is fighting for it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// More repairs than this within [`WINDOW`] make a resource contested.
const MOST_REPAIRS: usize = 20;
const WINDOW: Duration = Duration::from_secs(10);
/// So do more repairs in a row than this, each while one of its receivers ran or within [`ECHO`] after. A file that
/// its own notified command overwrites is caught in this way, however slow the command is.
const MOST_ECHOES: u32 = 4;
const ECHO: Duration = Duration::from_secs(3);
const LONGEST_CONTEST_DELAY: Duration = Duration::from_secs(30);

/// One second, doubled for each earlier attempt, up to `longest`.
pub fn back_off(attempts: u32, longest: Duration) -> Duration {
    Duration::from_secs(1 << attempts.saturating_sub(1).min(16)).min(longest)
}

#[derive(Debug, Default)]
pub struct Pace {
    repairs: VecDeque<Instant>,
    /// Repairs since it became contested, counting that one.
    contested: u32,
    /// The event that repeats are folded into.
    pub fold: Option<u64>,
    /// When a receiver of its notifications was last seen running.
    pub receiver_ran: Option<Instant>,
    echoes: u32,
    /// Failures in a row.
    failures: u32,
    /// The failure that a fight took the place of. History has yet to say that it is over.
    pub unrecovered: Option<String>,
}

impl Pace {
    /// Counts a failure, and gives how many there have been in a row.
    pub fn failed(&mut self) -> u32 {
        self.failures += 1;
        self.failures
    }

    pub fn succeeded(&mut self) {
        (self.failures, self.unrecovered) = Default::default();
    }

    pub fn is_contested(&self) -> bool {
        self.contested > 0
    }

    /// Counts a repair, with its event if that says that the resource is contested.
    /// For a contested resource, gives the time to leave it alone for.
    pub fn repaired(&mut self, fold: Option<u64>, now: Instant) -> Option<Duration> {
        self.fold = fold.or(self.fold);
        self.repairs.retain(|at| now.duration_since(*at) <= WINDOW);
        self.repairs.push_back(now);
        self.echoes = if self.is_echo(now) { self.echoes + 1 } else { 0 };
        if !self.is_contested() && fold.is_none() && self.repairs.len() <= MOST_REPAIRS {
            return None;
        }
        self.contested += 1;
        Some(back_off(self.contested, LONGEST_CONTEST_DELAY))
    }

    /// The resource was found in order. If it is still contested, gives the time at which that ends.
    pub fn found_in_order(&mut self, now: Instant) -> Option<Instant> {
        let ends = self.repairs.back().copied().max(self.receiver_ran).filter(|_| self.is_contested())? + WINDOW;
        if now < ends {
            return Some(ends);
        }
        *self = Self::default();
        None
    }

    /// Whether the next repair is the one that makes it contested.
    pub fn is_nearly_contested(&self, now: Instant) -> bool {
        let recent = self.repairs.iter().filter(|at| now.duration_since(**at) <= WINDOW).count();
        !self.is_contested() && (recent >= MOST_REPAIRS || (self.echoes >= MOST_ECHOES && self.is_echo(now)))
    }

    fn is_echo(&self, now: Instant) -> bool {
        self.receiver_ran.is_some_and(|at| now.duration_since(at) <= ECHO)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn back_off_doubles_up_to_its_cap() {
        let seconds = [1, 2, 3, 6, 7, u32::MAX].map(|attempts| back_off(attempts, Duration::from_secs(60)).as_secs());
        assert_eq!(seconds, [1, 2, 4, 32, 60, 60]);
    }

    #[test]
    fn the_twenty_first_repair_in_ten_seconds_is_contested_until_ten_calm_seconds_pass() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        for repair in 0..20 {
            assert!(!pace.is_nearly_contested(at(repair * 400)));
            assert_eq!(pace.repaired(None, at(repair * 400)), None);
        }
        assert!(pace.is_nearly_contested(at(8_000)));
        assert_eq!(pace.repaired(None, at(8_000)), Some(Duration::from_secs(1)));
        assert_eq!(pace.repaired(None, at(9_000)), Some(Duration::from_secs(2)));
        assert_eq!(pace.found_in_order(at(11_000)), Some(at(19_000)));
        assert_eq!(pace.found_in_order(at(19_000)), None);
        assert_eq!(pace.repaired(None, at(19_001)), None);
    }

    #[test]
    fn steady_repairs_below_the_rate_are_never_contested() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        assert!((0..1_000).all(|repair| pace.repaired(None, start + Duration::from_millis(repair * 510)).is_none()));
    }
}
