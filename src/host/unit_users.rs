//! The units that keep a user busy. `userdel` refuses to remove a user who has processes.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result};

use super::systemd::{self, Job, Systemd};
use super::{own_unit, unit_effects};
use crate::model::Cancel;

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
    unit_effects::run(units, Job::Stop, cancel)
}

pub fn start(units: &[String], cancel: &Cancel) -> Result<()> {
    unit_effects::run(units, Job::Start, cancel)
}
