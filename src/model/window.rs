//! `window`: the times of the week, by the node's local clock, at which the agent may start a revision or a reboot.

use std::str::FromStr;

use jiff::civil::{DateTime, Time, Weekday};
use jiff::{SignedDuration, Timestamp, ToSpan, ZonedDateTime};
use serde::{Deserialize, Serialize};

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
const MINUTES_IN_A_DAY: u16 = 24 * 60;
/// A change to summer time can skip a weekly window once, so the next opening is within two weeks.
const DAYS_SEARCHED: i64 = 15;
/// No window opens later than this from now.
pub const LONGEST_WAIT_FOR_WINDOW: SignedDuration = SignedDuration::from_hours(24 * DAYS_SEARCHED);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window(Vec<Period>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Period {
    /// The days on which it starts, one bit each, with Monday lowest.
    days: u8,
    /// Minutes after midnight.
    start: u16,
    /// If it is less than `start`, the period ends on the next day.
    end: u16,
}

impl Period {
    fn starts_on(&self, day: Weekday) -> bool {
        self.days & (1 << day.to_monday_zero_offset()) != 0
    }

    fn contains(&self, time: DateTime) -> bool {
        let minute = time.hour() as u16 * 60 + time.minute() as u16;
        let has_started = self.starts_on(time.weekday()) && minute >= self.start;
        if self.start < self.end {
            has_started && minute < self.end
        } else {
            has_started || (self.starts_on(time.weekday().previous()) && minute < self.end)
        }
    }
}

impl Window {
    fn is_open(&self, at: &ZonedDateTime) -> bool {
        self.0.iter().any(|period| period.contains(at.datetime()))
    }

    /// When it opens next, or `None` if it is open.
    pub fn opens(&self, now: &ZonedDateTime) -> Option<Timestamp> {
        if self.is_open(now) {
            return None;
        }
        let zone = now.time_zone();
        let dates = now.date().series(1.day()).take(DAYS_SEARCHED as usize);
        let starts = dates.flat_map(|date| {
            let start = |period: &Period| Time::constant((period.start / 60) as i8, (period.start % 60) as i8, 0, 0);
            self.0.iter().map(move |period| date.to_datetime(start(period)))
        });
        // When the clock is put back, a time of day comes twice. And a change of the clock can land inside a period.
        let starts = starts.map(|start| zone.to_ambiguous_timestamp(start));
        let starts = starts.flat_map(|start| [start.earlier(), start.later()]).flatten();
        let changes = zone.following(now.timestamp()).take(2).map(|change| change.timestamp());
        starts
            .chain(changes)
            .filter(|at| *at > now.timestamp() && self.is_open(&at.to_zoned_datetime(zone.clone())))
            .min()
    }
}

/// Parses to the same window again.
impl std::fmt::Display for Window {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = |minutes: u16| format!("{:02}:{:02}", minutes / 60, minutes % 60);
        let period = |period: &Period| {
            let days = DAYS.iter().zip(0..).filter(|(_, bit)| period.days & (1 << bit) != 0);
            let days: Vec<_> = days.map(|(day, _)| day[..1].to_uppercase() + &day[1..3]).collect();
            format!("{} {}..{}", days.join(","), time(period.start), time(period.end))
        };
        f.write_str(&self.0.iter().map(period).collect::<Vec<_>>().join("; "))
    }
}

impl FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let periods = text.split([';', '\n']).filter(|period| !period.trim().is_empty()).map(period);
        let mut periods = periods.collect::<Result<Vec<_>, _>>()?;
        periods.sort_unstable();
        periods.dedup();
        if periods.is_empty() { Err("it names no day and no time".to_owned()) } else { Ok(Self(periods)) }
    }
}

/// `[DAYS] [HH:MM..HH:MM]`.
fn period(text: &str) -> Result<Period, String> {
    let (days, times) = text.split_at(text.find(|char: char| char.is_ascii_digit()).unwrap_or(text.len()));
    let (days, times) = (days.trim(), times.trim());
    let days = match days {
        "" => 0x7f,
        _ => days.split(',').try_fold(0, |all, range| day_range(range).map(|days| all | days))?,
    };
    if times.is_empty() {
        return Ok(Period { days, start: 0, end: MINUTES_IN_A_DAY });
    }
    let (start, end) = times.split_once("..").ok_or_else(|| format!("{times:?} is not two times with `..` between"))?;
    match (minutes(start)?, minutes(end)?) {
        (MINUTES_IN_A_DAY, _) => Err("it cannot start at 24:00; write 00:00".to_owned()),
        (start, end) if start == end => Err(format!("{times:?} has no length; for whole days, name only the days")),
        (start, 0) => Ok(Period { days, start, end: MINUTES_IN_A_DAY }),
        (start, end) => Ok(Period { days, start, end }),
    }
}

/// `DAY` or `DAY..DAY`, which may run over the weekend.
fn day_range(text: &str) -> Result<u8, String> {
    let day = |name: &str| {
        let (name, lower) = (name.trim(), name.trim().to_ascii_lowercase());
        let found = DAYS.iter().position(|day| lower.len() >= 3 && day.starts_with(&lower));
        found.ok_or_else(|| format!("{name:?} is not a day, such as Mon, nor a range, such as Mon..Fri"))
    };
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let (first, last) = (day(first)?, day(last)?);
    Ok((0..=(last + 7 - first) % 7).fold(0, |days, later| days | 1 << ((first + later) % 7)))
}

fn minutes(text: &str) -> Result<u16, String> {
    let text = text.trim();
    let number = |digits: &str| digits.parse::<u8>().ok().filter(|_| digits.bytes().all(|it| it.is_ascii_digit()));
    let parts = text.split_once(':').filter(|(_, minute)| minute.len() == 2);
    match parts.and_then(|(hour, minute)| number(hour).zip(number(minute))) {
        Some((hour @ 0..24, minute @ 0..60) | (hour @ 24, minute @ 0)) => Ok(u16::from(hour) * 60 + u16::from(minute)),
        _ => Err(format!("{text:?} is not a time of day, such as 02:00")),
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    /// Summer time starts on 29 March 2026 at 02:00, and ends on 25 October at 03:00. Both are Sundays.
    fn central_europe() -> TimeZone {
        TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap()
    }

    fn opens(window: &str, now: &str) -> String {
        let now = now.parse::<Timestamp>().unwrap().to_zoned_datetime(central_europe());
        let opens = window.parse::<Window>().unwrap().opens(&now);
        opens.map_or("open".to_owned(), |at| {
            at.to_zoned_datetime(central_europe()).strftime("%a %d %H:%M %Z").to_string()
        })
    }

    #[test]
    fn a_window_opens_by_the_local_clock() {
        for (window, now, expected) in [
            ("Mon..Fri 02:00..04:00", "2026-01-05T01:59:59+01", "Mon 05 02:00 CET"),
            ("Mon..Fri 02:00..04:00", "2026-01-05T02:00:00+01", "open"),
            ("Mon..Fri 02:00..04:00", "2026-01-05T03:59:59+01", "open"),
            ("Mon..Fri 02:00..04:00", "2026-01-09T04:00:00+01", "Mon 12 02:00 CET"),
            ("Fri 22:00..02:00", "2026-01-10T01:00:00+01", "open"),
            ("Fri 22:00..02:00", "2026-01-09T01:00:00+01", "Fri 09 22:00 CET"),
            ("Sat..Mon", "2026-01-05T23:59:00+01", "open"),
            ("Sat..Mon", "2026-01-06T00:00:00+01", "Sat 10 00:00 CET"),
            ("Sat; 12:00..13:00", "2026-01-09T13:00:00+01", "Sat 10 00:00 CET"),
            ("02:30..04:00", "2026-03-29T01:00:00+01", "Sun 29 03:00 CEST"),
            ("Sun 02:00..03:00", "2026-03-22T03:00:00+01", "Sun 05 02:00 CEST"),
            ("02:00..02:30", "2026-10-25T02:40:00+02", "Sun 25 02:00 CET"),
        ] {
            assert_eq!(opens(window, now), expected, "{window} at {now}");
        }
    }

    #[test]
    fn spelling_does_not_change_a_window() {
        let plain: Window = "Mon..Wed,Sat 02:00..24:00; Sun".parse().unwrap();
        for text in ["sunday;\r\n SAT, mon .. Wednesday  2:00 .. 00:00;", "Mon,Tues,Wed,Sat 2:00..24:00\nSun\n"] {
            assert_eq!(text.parse(), Ok(plain.clone()), "{text:?}");
        }
    }

    #[test]
    fn a_bad_window_is_refused_with_its_cause() {
        for (text, cause) in [
            ("Mon-Fri 02:00..04:00", "\"Mon-Fri\" is not a day"),
            ("Mon,,Tue", "\"\" is not a day"),
            ("S", "not a day"),
            ("Mon 02:00-04:00", "not two times"),
            ("02:00..24:01", "\"24:01\" is not a time"),
            ("02:60..04:00", "not a time"),
            ("2..4", "not a time"),
            ("02:00..04:00 UTC", "\"04:00 UTC\" is not a time"),
            ("02:00..02:00", "no length"),
            ("24:00..02:00", "write 00:00"),
            (";", "no day and no time"),
        ] {
            let error = text.parse::<Window>().unwrap_err();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }

    #[test]
    fn the_opening_is_the_first_time_that_the_window_is_open() {
        let mut random = fastrand::Rng::with_seed(17);
        let step = SignedDuration::from_mins(15);
        for _ in 0..1000 {
            let start = random.u16(0..20) * 15;
            let end = (start + random.u16(1..96) * 15) % MINUTES_IN_A_DAY;
            let end = if random.bool() { end } else { start + 30 };
            let window = Window(vec![Period { days: 1 << random.u8(0..7) | random.u8(..) & 0x40, start, end }]);
            let eve: Timestamp = ["2026-03-28T00:00:00Z", "2026-10-24T00:00:00Z"][random.usize(..2)].parse().unwrap();
            let now = eve + step * random.i32(0..200);
            let mut times = std::iter::successors(Some(now), |at| Some(*at + step));
            let first = times.find(|at| window.is_open(&at.to_zoned_datetime(central_europe()))).unwrap();
            assert_eq!(
                window.opens(&now.to_zoned_datetime(central_europe())).unwrap_or(now),
                first,
                "{window:?} at {now}"
            );
        }
    }
}
