//! Whether the site's `window` holds back a new revision or a reboot.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp, ZonedDateTime};

use crate::model::{Revision, Settings};

/// The start of 2025. A clock that shows an earlier time has not been set.
const EARLIEST: Timestamp = Timestamp::constant(1_735_689_600, 0);
/// A box with no clock of its own may also start from the date of its system's build.
const MOST_BEHIND: SignedDuration = SignedDuration::from_hours(24);

/// A window that is closed.
#[derive(Debug, PartialEq)]
pub struct Closed {
    pub opens: Timestamp,
    pub opens_in: Duration,
}

/// `in_force` is the revision in force. A node that has none, or whose clock is not set, has no window.
pub fn closed(settings: &Settings, in_force: Option<&Revision>) -> Option<Closed> {
    // Asking for the local time reads the zone's file, which a site with no window can do without.
    settings.window.as_ref().and_then(|_| closed_at(settings, in_force?.at, &ZonedDateTime::now()))
}

fn closed_at(settings: &Settings, last_taken: Timestamp, now: &ZonedDateTime) -> Option<Closed> {
    let is_set = now.timestamp() >= EARLIEST && now.timestamp().duration_until(last_taken) < MOST_BEHIND;
    let opens = settings.window.as_ref().filter(|_| is_set)?.opens(now)?;
    Some(Closed { opens, opens_in: now.timestamp().duration_until(opens).unsigned_abs() })
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    #[test]
    fn a_clock_that_is_not_set_closes_no_window() {
        let settings = Settings { window: "02:00..04:00".parse().ok(), ..Settings::default() };
        let hours_to_wait = |last_taken: &str, now: &str| {
            let now = now.parse::<Timestamp>().unwrap().to_zoned_datetime(TimeZone::UTC);
            closed_at(&settings, last_taken.parse().unwrap(), &now).map(|closed| closed.opens_in.as_secs() / 3600)
        };
        assert_eq!(hours_to_wait("2026-05-01T03:00Z", "2026-06-01T12:00Z"), Some(14));
        assert_eq!(hours_to_wait("2026-06-01T13:00Z", "2026-06-01T12:00Z"), Some(14));
        assert_eq!(hours_to_wait("1970-01-01T00:01Z", "2026-06-01T12:00Z"), Some(14));
        assert_eq!(hours_to_wait("1970-01-01T00:01Z", "1970-01-01T12:00Z"), None);
        assert_eq!(hours_to_wait("2026-06-01T03:00Z", "2025-08-09T12:00Z"), None);
    }
}
