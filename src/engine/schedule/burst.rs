//! Letting a burst of drift, such as `rm -r`, run its course, so that it is repaired in a few large batches.
//!
//! Repairing it file by file would sync the disk thousands of times, which also slows whatever causes it.

use std::time::{Duration, Instant};

/// Fewer resources than this are repaired at once.
const SMALLEST: usize = 32;
/// A burst is over when no further resource has drifted for this long.
const CALM: Duration = Duration::from_millis(10);
const LONGEST_HOLD: Duration = Duration::from_millis(500);
/// Follows a hold that has run its full length, so that holds never run into each other.
const GAP_BETWEEN_HOLDS: Duration = Duration::from_millis(100);

pub struct Burst {
    resources: usize,
    first: Instant,
    last: Instant,
}

impl Burst {
    /// Adds resources that have just gone stale to the burst that is under way, or starts one.
    pub fn grow(burst: Option<Self>, resources: usize, now: Instant) -> Self {
        match burst.filter(|burst| now < burst.last + CALM && now < burst.first + LONGEST_HOLD + GAP_BETWEEN_HOLDS) {
            Some(burst) => Self { resources: burst.resources + resources, last: now, ..burst },
            None => Self { resources, first: now, last: now },
        }
    }

    /// When quick repairs may start, if that is not yet.
    pub fn holds_until(&self, now: Instant) -> Option<Instant> {
        Some((self.last + CALM).min(self.first + LONGEST_HOLD)).filter(|end| self.resources >= SMALLEST && now < *end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For each of these drifts, of some resources every `gap`, whether its repair is held.
    fn held(count: u32, resources: usize, gap: Duration) -> Vec<bool> {
        let (start, mut burst) = (Instant::now(), None);
        let drift = |number| {
            let (now, earlier) = (start + gap * number, burst.take());
            burst.insert(Burst::grow(earlier, resources, now)).holds_until(now).is_some()
        };
        (0..count).map(drift).collect()
    }

    #[test]
    fn only_many_drifts_in_quick_succession_are_held_and_never_for_long() {
        assert!(!held(1000, 1, CALM).contains(&true));
        let free = |resources| {
            let endless = held(1000, resources, Duration::from_millis(1));
            (0..1000).filter(|number| !endless[*number]).collect::<Vec<usize>>()
        };
        assert_eq!(free(1), (0..31).chain(500..631).collect::<Vec<_>>());
        assert_eq!(free(40), (500..600).collect::<Vec<_>>());

        let now = Instant::now();
        let burst = Burst::grow(None, 5000, now);
        assert_eq!((burst.holds_until(now), burst.holds_until(now + CALM)), (Some(now + CALM), None));
    }
}
