//! The units that keep a user busy. `userdel` refuses to remove a user who has processes.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

use super::own_unit;
use super::systemd::{self, Job, Systemd};
use crate::model::Cancel;

const TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// The main names of those of `units` in which a process of this user runs.
pub fn run_by(uid: u32, units: &[&str]) -> Result<Vec<String>> {
    if units.is_empty() {
        return Ok(Vec::new());
    }
    let mut busy = BTreeSet::new();
    for process in fs::read_dir("/proc").context("cannot read /proc")?.flatten() {
        // An entry that cannot be read is not a process, or is one that has just ended.
        let read = |file| fs::read_to_string(process.path().join(file)).unwrap_or_default();
        let status = read("status");
        let uids = status.lines().find_map(|line| line.strip_prefix("Uid:")).unwrap_or_default();
        if uids.split_whitespace().any(|one| one.parse() == Ok(uid)) {
            busy.extend(own_unit::service_in(&read("cgroup")));
        }
    }
    let mut found = Vec::new();
    for name in units {
        found.extend(busy.take(&Systemd::connect()?.unit(&systemd::full_name(name))?.id));
    }
    Ok(found)
}

pub fn stop(units: &[String], cancel: &Cancel) -> Result<()> {
    run(units, Job::Stop, cancel).context("its services could not be stopped")
}

pub fn start(units: &[String], cancel: &Cancel) -> Result<()> {
    run(units, Job::Start, cancel).context("its services could not be started again")
}

fn run(units: &[String], job: Job, cancel: &Cancel) -> Result<()> {
    if units.is_empty() {
        return Ok(());
    }
    let jobs: Vec<_> = units.iter().map(|unit| (unit.as_str(), job, TIMEOUT)).collect();
    let outcomes = Systemd::connect()?.run(&jobs, cancel)?;
    units.iter().zip(outcomes).try_for_each(|(unit, outcome)| outcome.with_context(|| unit.clone()))
}
