//! The geometry of the day's chart: one stacked bar for each hour, in percent of the plot.

use super::words::count;
use crate::api::Hour;

/// A count above zero is drawn at least this high, beside however large a peak.
const LEAST: f64 = 3.0;

pub struct Chart {
    pub bars: Vec<Bar>,
    pub changes: u64,
    pub repairs: u64,
    pub failures: u64,
    /// The most in one hour.
    pub peak: u64,
}

pub struct Bar {
    pub title: String,
    /// From the bottom up: the class, the top and the height.
    pub parts: Vec<(&'static str, f64, f64)>,
}

impl Chart {
    pub fn of(hours: &[Hour]) -> Self {
        let peak = hours.iter().map(|hour| hour.changes + hour.repairs + hour.failures).max().unwrap_or(0);
        let sum = |of: fn(&Hour) -> u64| hours.iter().map(of).sum();
        Self {
            bars: hours.iter().map(|hour| Bar::of(hour, peak)).collect(),
            changes: sum(|hour| hour.changes),
            repairs: sum(|hour| hour.repairs),
            failures: sum(|hour| hour.failures),
            peak,
        }
    }
}

impl Bar {
    fn of(hour: &Hour, peak: u64) -> Self {
        let mut top = 100.0;
        let counts = [("info", hour.changes), ("good", hour.repairs), ("bad", hour.failures)];
        let parts = counts.into_iter().filter(|(_, count)| *count > 0).map(|(class, count)| {
            let height = (count as f64 / peak as f64 * (100.0 - 2.0 * LEAST)).max(LEAST).round();
            top -= height;
            (class, top, height)
        });
        let [changes, repairs, failures] =
            [count(hour.changes, "change"), count(hour.repairs, "repair"), count(hour.failures, "failure")];
        Self {
            parts: parts.collect(),
            title: format!("{}: {changes}, {repairs}, {failures}", hour.start.strftime("%H:%M UTC")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_repair_shows_beside_ten_thousand_changes_and_no_bar_leaves_the_plot() {
        let hour = |changes, repairs, failures| Hour { start: jiff::Timestamp::UNIX_EPOCH, changes, repairs, failures };
        let chart = Chart::of(&[hour(10_000, 1, 1), hour(0, 1, 0), hour(0, 0, 0)]);
        assert_eq!(chart.bars[0].parts, [("info", 6.0, 94.0), ("good", 3.0, 3.0), ("bad", 0.0, 3.0)]);
        assert_eq!(chart.bars[1].parts, [("good", 97.0, 3.0)]);
        assert!(chart.bars[2].parts.is_empty() && chart.repairs == 2);
    }
}
