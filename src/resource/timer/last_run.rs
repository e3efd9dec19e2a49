//! Which jobs failed the last time that they ran, as systemd remembers it since the boot.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use crate::host::process::Run;
use crate::model::{Cancel, Id};
use crate::resource::Kind;
use crate::resource::composite::FailedRun;
use crate::resource::service::Service;

pub const KIND: &str = "timer";
/// Starts the name of each unit, so that a timer called `nginx` cannot take the place of nginx's own unit.
pub const PREFIX: &str = "holdfast-job-";
/// `status` must answer even when systemd does not.
const TIMEOUT: Duration = Duration::from_secs(10);

/// The name of the timer that has this part as its timer unit.
pub fn timer_name(part: &Id) -> Option<&str> {
    part.as_str().strip_prefix(Service::SCHEMA.kind)?.strip_prefix(':')?.strip_prefix(PREFIX)?.strip_suffix(".timer")
}

pub fn failed(parts: &[Id]) -> Result<Vec<FailedRun>> {
    let show = ["systemctl", "show", "--property=Id,Result,ExecMainStatus,StateChangeTimestampMonotonic", "--"];
    let units = parts.iter().filter_map(timer_name).map(|name| format!("{PREFIX}{name}.service"));
    let shown = Run::new(show.map(String::from).into_iter().chain(units), TIMEOUT).succeed(&Cancel::default())?;
    Ok(String::from_utf8_lossy(&shown.stdout).split("\n\n").filter_map(failure).collect())
}

fn failure(properties: &str) -> Option<FailedRun> {
    let property = |name: &str| properties.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let how = match property("Result")? {
        "success" => return None,
        "exit-code" => format!("it exited with status {}", property("ExecMainStatus")?),
        "signal" | "core-dump" => format!("it was killed by signal {}", property("ExecMainStatus")?),
        other => format!("systemd gives the result as \"{other}\""),
    };
    let unit = property("Id")?;
    let since_boot = Duration::try_from(clock_gettime(ClockId::Monotonic)).ok()?;
    let ago =
        since_boot.saturating_sub(Duration::from_micros(property("StateChangeTimestampMonotonic")?.parse().ok()?));
    Some(FailedRun {
        whole: Id::new(KIND, unit.strip_prefix(PREFIX)?.strip_suffix(".service")?),
        unit: unit.to_owned(),
        how,
        at: Timestamp::now().checked_sub(ago).ok()?,
    })
}
