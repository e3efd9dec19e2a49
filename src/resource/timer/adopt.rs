//! Describes a scheduled job: as a timer if Holdfast wrote its units, and otherwise as the units that it has.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::last_run::{KIND, PREFIX};
use crate::host::systemd::{self, Systemd};
use crate::model::Id;
use crate::resource::service::Service;
use crate::resource::unit_text::{UNITS, read, settings, variables_in, words};
use crate::resource::{AdoptedFields, Adoption, Kind};

pub fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let name = name.strip_suffix(".timer").unwrap_or(name);
    let Some(timer) = read(&format!("{UNITS}/{PREFIX}{name}.timer"))? else { return as_units(name, adoption) };
    let service = read(&format!("{UNITS}/{PREFIX}{name}.service"))?.context("its service has no unit file")?;
    let one = |key| settings(&service, key).next().or_else(|| settings(&timer, key).next());
    let argv = words(one("ExecStart").unwrap_or_default());
    let mut fields = match &argv[..] {
        [_, _, end_of_options, line] if end_of_options == "--" => AdoptedFields::default().text("run", line),
        [_, option, _, _, argv @ ..] if option == "-c" && !argv.is_empty() => {
            AdoptedFields::default().list("run", argv)
        }
        _ => bail!("its ExecStart is not as Holdfast writes it"),
    };
    let schedule = schedule(&settings(&timer, "OnCalendar").collect::<Vec<_>>());
    fields = fields.text("at", &schedule.context("its OnCalendar is not as Holdfast writes it")?);
    if let Some(user) = one("User").filter(|user| *user != "root") {
        fields = fields.text("user", user);
    }
    if let Some(cwd) = one("WorkingDirectory") {
        fields = fields.text("cwd", &cwd.strip_suffix('/').unwrap_or(cwd).replace("%%", "%"));
    }
    if one("Persistent").is_some() {
        fields = fields.plain("catch_up", true);
    }
    if let Some(millis) = one("RandomizedDelaySec").and_then(|delay| delay.strip_suffix("ms")?.parse().ok()) {
        fields = fields.text("jitter", &humantime::format_duration(Duration::from_millis(millis)).to_string());
    }
    if let Some(path) = one("EnvironmentFile") {
        fields = adoption.with_env(KIND, name, fields, &variables_in(&read(path)?.unwrap_or_default()));
    }
    adoption.declare(KIND, name, fields);
    Ok(())
}

/// Two events stand for a line of cron's that has both a day of the month and a day of the week.
fn schedule(events: &[&str]) -> Option<String> {
    let [on_dates, on_weekdays] = events else { return (events.len() == 1).then(|| events[0].to_owned()) };
    let [_, month, day, hour, minute, _] = on_dates.split(['-', ' ', ':']).collect::<Vec<_>>()[..] else { return None };
    let weekdays = on_weekdays.split(' ').next().filter(|days| !days.starts_with('*')).unwrap_or("0-6");
    Some(format!("{minute} {hour} {} {month} {weekdays}", if day == "*" { "1-31" } else { day }))
}

/// A `timer` has units of its own, so it would run the job a second time beside these.
fn as_units(name: &str, adoption: &mut Adoption) -> Result<()> {
    ensure!(systemd::is_running(), "systemd is not running on this host");
    let unit = Systemd::connect()?.unit(&format!("{name}.timer"))?;
    ensure!(unit.load != "not-found", "systemd has no timer of this name; for a job of cron's, adopt its file");
    let files =
        unit.triggers.iter().chain([&unit.id]).flat_map(|it| [format!("{UNITS}/{it}"), format!("{UNITS}/{it}.d")]);
    adoption.paths.extend(files.filter(|path| Path::new(path).symlink_metadata().is_ok()));
    adoption.others.push(Id::new(Service::SCHEMA.kind, &unit.id));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resource::timer::calendar::parse;

    #[test]
    fn a_schedule_that_is_read_back_gives_the_same_events() {
        for typed in ["daily", "30 2 * * 1-5", "0 4 13 * 5", "*/20 9-11 1-31 jan,7 0-6", "Mon 02:30 Europe/Oslo"] {
            let events = parse(typed).unwrap();
            let read_back = schedule(&events.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
            assert_eq!(parse(&read_back).unwrap(), events, "{typed}");
        }
    }
}
