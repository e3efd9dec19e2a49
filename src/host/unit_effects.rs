//! The other units that systemd starts and stops along with one, and putting them back.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::systemd::{Job, Systemd, Unit};
use super::{boot, own_unit};
use crate::model::Cancel;

const TIMEOUT: Duration = Duration::from_secs(5 * 60);

/// Whether some units were active. It says nothing once the host has booted again.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct States {
    boot_id: String,
    active: Vec<String>,
    inactive: Vec<String>,
}

impl States {
    /// Of those among these units that [`Self::put_back`] can take care of.
    pub fn of(systemd: &Systemd, names: impl IntoIterator<Item = String>) -> Result<Self> {
        let mut states = Self { boot_id: boot::boot_id()?, ..Self::default() };
        for name in names.into_iter().filter(|name| is_switched(name)) {
            let unit = systemd.unit(&name)?;
            if unit.is_active() {
                states.active.push(unit.id);
            } else if unit.is_down() {
                states.inactive.push(unit.id);
            }
        }
        Ok(states)
    }

    /// Of the other units that starting or stopping this one would start or stop.
    pub fn around(systemd: &Systemd, unit: &Unit, job: Job) -> Result<Self> {
        let mut reached = vec![unit.id.clone()];
        let mut pending = vec![(unit.clone(), job == Job::Start)];
        while let Some((unit, starts)) = pending.pop() {
            let coming = unit.pulls_in.iter().filter(|_| starts).map(|name| (name, true));
            let going = if starts { &unit.conflicts } else { &unit.takes_down }.iter().map(|name| (name, false));
            for (name, starts) in coming.chain(going) {
                if reached.contains(name) {
                    continue;
                }
                let other = systemd.unit(name)?;
                if other.load == "loaded" && other.is_active() != starts {
                    reached.push(name.clone());
                    pending.push((other, starts));
                }
            }
        }
        Self::of(systemd, reached.into_iter().skip(1))
    }

    pub fn active(&self) -> &[String] {
        &self.active
    }

    /// Stops those that were inactive, and starts those that were active and still exist.
    pub fn put_back(&self, cancel: &Cancel) -> Result<()> {
        if self.active.is_empty() && self.inactive.is_empty() || self.boot_id != boot::boot_id()? {
            return Ok(());
        }
        let systemd = Systemd::connect()?;
        for (names, job) in [(&self.inactive, Job::Stop), (&self.active, Job::Start)] {
            let mut due = Vec::new();
            for name in names {
                let unit = systemd.unit(name)?;
                let differs = if job == Job::Stop { unit.is_active() } else { unit.is_down() && unit.load == "loaded" };
                due.extend(differs.then(|| name.clone()));
            }
            run(&due, job, cancel)?;
        }
        Ok(())
    }
}

/// Mounts, devices and targets are left to systemd, a template cannot run, and the agent never stops itself.
fn is_switched(unit: &str) -> bool {
    [".service", ".socket", ".timer", ".path"].iter().any(|ending| unit.ends_with(ending))
        && !unit.contains("@.")
        && own_unit::name() != Some(unit)
}

/// Runs one job for each unit, and names the first that failed.
pub fn run(units: &[String], job: Job, cancel: &Cancel) -> Result<()> {
    if units.is_empty() {
        return Ok(());
    }
    let jobs: Vec<_> = units.iter().map(|unit| (unit.as_str(), job, TIMEOUT)).collect();
    let outcomes = Systemd::connect()?.run(&jobs, cancel)?;
    let named = |(unit, outcome): (_, Result<()>)| outcome.with_context(|| format!("{unit} did not {}", job.verb()));
    units.iter().zip(outcomes).try_for_each(named)
}
