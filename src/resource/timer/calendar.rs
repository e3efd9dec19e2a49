//! A timer's `at`, as the calendar events that systemd takes.

use std::collections::BTreeSet;

/// One of cron's five fields.
struct Column {
    name: &'static str,
    first: u32,
    last: u32,
    /// The words for its values, from `first` on.
    words: &'static [&'static str],
}

const MINUTE: Column = Column { name: "minute", first: 0, last: 59, words: &[] };
const HOUR: Column = Column { name: "hour", first: 0, last: 23, words: &[] };
const DAY: Column = Column { name: "day of the month", first: 1, last: 31, words: &[] };
const MONTH: Column = Column {
    name: "month",
    first: 1,
    last: 12,
    words: &["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
};
/// Both 0 and 7 are Sunday.
const WEEKDAY: Column =
    Column { name: "day of the week", first: 0, last: 7, words: &["Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"] };
const DAYS_IN_MONTH: [u32; 12] = [31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
const FORMS: &str =
    "write systemd's calendar form, such as `Mon..Fri 02:30`, or cron's five fields, such as `30 2 * * 1-5`";

/// The job runs at each of the events. systemd's own form is passed on, and systemd judges it before it is written.
pub fn parse(text: &str) -> Result<Vec<String>, String> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let is_plain =
        |word: &&str| word.chars().all(|letter| letter.is_ascii_alphanumeric() || "*-:,./~+_".contains(letter));
    match words[..] {
        [nickname] if nickname.starts_with('@') => parse(match &*nickname.to_ascii_lowercase() {
            "@hourly" => "0 * * * *",
            "@daily" | "@midnight" => "0 0 * * *",
            "@weekly" => "0 0 * * 0",
            "@monthly" => "0 0 1 * *",
            "@yearly" | "@annually" => "0 0 1 1 *",
            _ => return Err(format!("`{nickname}` is not a time of the calendar; {FORMS}")),
        }),
        [minute, hour, day, month, weekday] if !text.contains(':') => from_cron(minute, hour, day, month, weekday),
        _ if (1..=4).contains(&words.len()) && words.iter().all(is_plain) => Ok(vec![words.join(" ")]),
        _ => Err(format!("this is not a schedule; {FORMS}")),
    }
}

fn from_cron(minute: &str, hour: &str, day: &str, month: &str, weekday: &str) -> Result<Vec<String>, String> {
    let time = format!("{}:{}:00", HOUR.list(&HOUR.values(hour)?), MINUTE.list(&MINUTE.values(minute)?));
    let days = DAY.values(day)?;
    let months = MONTH.values(month)?;
    let weekdays: BTreeSet<u32> = WEEKDAY.values(weekday)?.into_iter().map(|weekday| weekday % 7).collect();
    let names: Vec<_> = weekdays.iter().map(|weekday| WEEKDAY.words[*weekday as usize]).collect();
    let on_weekdays = if names.len() == 7 { String::new() } else { names.join(",") + " " };
    let on_dates = format!("*-{}-{} {time}", MONTH.list(&months), DAY.list(&days));
    // When both of its fields for days are restricted, cron runs a job on the days of either. systemd wants both.
    if !day.starts_with('*') && !weekday.starts_with('*') {
        return Ok(vec![on_dates, format!("{on_weekdays}*-{}-* {time}", MONTH.list(&months))]);
    }
    if !months.iter().any(|month| days.first().is_some_and(|day| *day <= DAYS_IN_MONTH[*month as usize - 1])) {
        return Err("none of these months has such a day, so the job would never run".into());
    }
    Ok(vec![on_weekdays + &on_dates])
}

impl Column {
    /// What a list of values, ranges and steps stands for.
    fn values(&self, field: &str) -> Result<BTreeSet<u32>, String> {
        let Self { name, first, last, .. } = self;
        let wrong =
            || format!("`{field}` is not a {name} for cron, which takes {first} to {last}, `*`, `1-5`, `1,3` or `*/2`");
        let ranges: Option<Vec<_>> = field.split(',').map(|item| self.range(item)).collect();
        Ok(ranges.ok_or_else(wrong)?.into_iter().flatten().collect())
    }

    fn range(&self, item: &str) -> Option<Vec<u32>> {
        let (range, step) = match item.split_once('/') {
            Some((range, step)) => (range, Some(step.parse().ok().filter(|step| *step > 0)?)),
            None => (item, None),
        };
        let (from, to) = match range.split_once('-') {
            // As in `Fri-Sun`, Sunday may be the last day of the week.
            Some((from, to)) if to.eq_ignore_ascii_case("sun") && self.value(to)? < self.value(from)? => {
                (self.value(from)?, self.last)
            }
            Some((from, to)) => (self.value(from)?, self.value(to)?),
            None if range == "*" => (self.first, self.last),
            None if step.is_some() => (self.value(range)?, self.last),
            None => (self.value(range)?, self.value(range)?),
        };
        (from <= to).then(|| (from..=to).step_by(step.unwrap_or(1)).collect())
    }

    fn value(&self, word: &str) -> Option<u32> {
        let named = self.words.iter().zip(self.first..).find(|(name, _)| name.eq_ignore_ascii_case(word));
        let value = named.map(|(_, value)| value).or_else(|| word.parse().ok())?;
        (self.first..=self.last).contains(&value).then_some(value)
    }

    /// The values as systemd writes them.
    fn list(&self, values: &BTreeSet<u32>) -> String {
        if values.len() == (self.first..=self.last).count() {
            return "*".to_owned();
        }
        values.iter().map(|value| format!("{value:02}")).collect::<Vec<_>>().join(",")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crons_fields_become_the_same_times_for_systemd() {
        for (typed, events) in [
            ("30 2 * * *", "*-*-* 02:30:00"),
            ("*/20  9-11 * * MON-wed", "Mon,Tue,Wed *-*-* 09,10,11:00,20,40:00"),
            ("0 0 1,15 jan,7 *", "*-01,07-01,15 00:00:00"),
            ("5/30 * * * 7", "Sun *-*-* *:05,35:00"),
            ("0 4 * * fri-sun", "Sun,Fri,Sat *-*-* 04:00:00"),
            ("0 4 13 * 5", "*-*-13 04:00:00 | Fri *-*-* 04:00:00"),
            ("0 4 */10 * 5", "Fri *-*-01,11,21,31 04:00:00"),
            ("@Weekly", "Sun *-*-* 00:00:00"),
            (" Mon..Fri\t02:30 Europe/Oslo\n", "Mon..Fri 02:30 Europe/Oslo"),
            ("daily", "daily"),
        ] {
            assert_eq!(parse(typed).map(|events| events.join(" | ")).as_deref(), Ok(events), "{typed}");
        }
    }

    #[test]
    fn what_is_no_schedule_is_refused() {
        let cron =
            ["60 * * * *", "* * 0 * *", "*/0 * * * *", "5-1 * * * *", "1,,2 * * * *", "0 0 30 2 *", "0 0 * * * *"];
        for typed in cron.into_iter().chain(["", "@reboot", "daily\nUnit=other.service", "%h"]) {
            assert!(parse(typed).is_err(), "{typed:?}");
        }
    }
}
