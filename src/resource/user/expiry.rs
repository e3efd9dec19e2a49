//! The day from which an account is closed.

use std::fmt;
use std::str::FromStr;

use jiff::Span;
use jiff::civil::{Date, date};
use serde::{Deserialize, Serialize};

const EPOCH: Date = date(1970, 1, 1);

/// In days since 1970, as `/etc/shadow` has it. `None` is never.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
// A field of this type that is itself optional must not read "never" as "not there".
#[serde(from = "i64", into = "i64")]
pub struct Expiry(pub Option<i64>);

impl From<i64> for Expiry {
    fn from(days: i64) -> Self {
        Self((days >= 0).then_some(days))
    }
}

impl From<Expiry> for i64 {
    fn from(expiry: Expiry) -> Self {
        expiry.0.unwrap_or(-1)
    }
}

impl Expiry {
    /// For `--expiredate`. The tools of Debian 12 would read a date in the local time zone, and be a day off.
    pub fn argument(self) -> String {
        self.0.map(|days| days.to_string()).unwrap_or_default()
    }
}

impl FromStr for Expiry {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.trim().eq_ignore_ascii_case("never") {
            return Ok(Self(None));
        }
        let day = Date::strptime("%Y-%m-%d", text.trim()).ok();
        // Some programs read day 0 as "never".
        let days = day.map(|day| i64::from((day - EPOCH).get_days())).filter(|days| *days > 0);
        days.map(Self::from).ok_or("`expires` takes a date after 1970-01-01, such as 2030-01-31, or `never`")
    }
}

impl fmt::Display for Expiry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(days) = self.0 else { return f.write_str("never") };
        match Span::new().try_days(days).and_then(|span| EPOCH.checked_add(span)) {
            Ok(day) => write!(f, "{day}"),
            Err(_) => write!(f, "day {days}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_or_never_is_read_and_nothing_else() {
        assert_eq!(" 2030-01-02 ".parse(), Ok(Expiry(Some(21916))));
        assert_eq!(Expiry(Some(21916)).to_string(), "2030-01-02");
        assert_eq!("Never".parse(), Ok(Expiry(None)));
        for text in ["", "1970-01-01", "2030-02-30", "02/01/2030", "21916", "2030-01-02T03:00:00Z", "-1"] {
            assert!(text.parse::<Expiry>().is_err(), "{text}");
        }
    }

    #[test]
    fn never_is_stored_as_a_value() {
        let stored = rmp_serde::to_vec_named(&Some(Expiry(None))).unwrap();
        assert_eq!(rmp_serde::from_slice::<Option<Expiry>>(&stored).unwrap(), Some(Expiry(None)));
    }
}
