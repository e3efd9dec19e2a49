//! Keeps packages from starting chosen units, through Debian's `policy-rc.d`.
//!
//! The script takes its orders from the environment of Holdfast's own apt run and hands every other question to the
//! host's policy, so one that a crash leaves behind changes nothing for anybody.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::run::{self, QUERY_TIMEOUT};
use crate::host::systemd::{self, Systemd};
use crate::host::{own_unit, runtime_dirs};
use crate::model::Cancel;

const POLICY: &str = "/usr/sbin/policy-rc.d";
const HOSTS_OWN: &str = "/usr/sbin/policy-rc.d.before-holdfast";
const STAGED: &str = "/usr/sbin/policy-rc.d.holdfast-new";
const MARK: &str = "# Placed by Holdfast while it runs apt.";

/// `invoke-rc.d` puts the action in brackets when the service is disabled and not running. With no policy it would not
/// start such a service, but it takes a policy's exit status of 0 as an order to.
fn script() -> String {
    format!(
        r#"#!/bin/sh
{MARK}
deny() {{
  echo "$1" >>"$HOLDFAST_DENIED"
  for pid in $PPID $(cut -d' ' -f4 /proc/$PPID/stat); do
    tr '\0' ' ' </proc/$pid/cmdline
    echo
  done | grep -m1 deb-systemd-invoke >>"$HOLDFAST_DENIED"
  exit 101
}}
ask() {{
  while [ "${{1#--}}" != "$1" ]; do shift; done
  unit=${{1%.service}}
  action=$2
  if [ -n "$HOLDFAST_OWN_UNIT" ] && [ "$unit" = "${{HOLDFAST_OWN_UNIT%.service}}" ]; then deny "own $action"; fi
  case $action in
    *start* | *reload*) case " $HOLDFAST_HELD_BACK " in *" $unit "*) deny "held $unit" ;; esac ;;
  esac
}}
ask "$@"
if [ -x {HOSTS_OWN} ]; then exec {HOSTS_OWN} "$@"; fi
case $action in "("*) exit 101 ;; esac
"#
    )
}

/// The policy, in force for the runs that are given its `environment`.
pub struct Policy {
    /// The script notes here what it denied: `own ACTION` or `held UNIT`, and then the command line that asked.
    denied: NamedTempFile,
    /// Services go without their ending.
    held_back: Vec<String>,
}

impl Policy {
    /// Holds back those of `services` that are not running now.
    pub fn impose(services: &[&str]) -> Result<Self> {
        let systemd = Some(services).filter(|services| !services.is_empty()).and_then(|_| Systemd::connect().ok());
        let mut held_back = Vec::new();
        for name in services {
            let unit = systemd.as_ref().and_then(|systemd| systemd.unit(&systemd::full_name(name)).ok());
            match unit {
                Some(unit) if unit.is_active() => {}
                // The site may know the unit by an alias, and its package does not.
                Some(unit) => held_back.extend([name.to_string(), without_ending(&unit.id).to_owned()]),
                None => held_back.push(name.to_string()),
            }
        }
        if !held_back.is_empty() || own_unit::name().is_some() {
            install().with_context(|| format!("cannot write {POLICY}"))?;
        }
        Ok(Self { denied: NamedTempFile::new().context("cannot make a temporary file")?, held_back })
    }

    pub fn environment(&self) -> [(&'static str, String); 3] {
        [
            ("HOLDFAST_HELD_BACK", self.held_back.join(" ")),
            ("HOLDFAST_OWN_UNIT", own_unit::name().unwrap_or_default().to_owned()),
            ("HOLDFAST_DENIED", self.denied.path().display().to_string()),
        ]
    }

    /// Withdraws the policy, and makes up for what it denied. After a cancel it stays, for the run that is still going.
    pub fn lift(self, cancel: &Cancel) -> Result<()> {
        let denied = fs::read_to_string(self.denied.path()).unwrap_or_default();
        // The agent's own package was upgraded, and asked for the new program to be started.
        if denied.lines().any(|line| line.starts_with("own ") && line.contains("start")) {
            own_unit::owe_restart();
        }
        if cancel.is_cancelled() {
            return Ok(());
        }
        withdraw()?;
        runtime_dirs::make_missing(&denied.lines().filter_map(|line| line.strip_prefix("held ")).collect::<Vec<_>>());
        denied.lines().for_each(|line| self.start_the_others(line, cancel));
        Ok(())
    }

    /// `deb-systemd-invoke` starts none of the units that it is given if one is denied. This starts those that the site
    /// does not declare, unless they would pull in one that it does.
    fn start_the_others(&self, command_line: &str, cancel: &Cancel) {
        let mut words =
            command_line.split_whitespace().skip_while(|word| !word.ends_with("deb-systemd-invoke")).skip(1);
        let Some(action @ ("start" | "restart" | "try-restart")) = words.next() else { return };
        let is_held = |unit: &str| self.held_back.iter().any(|held| held == without_ending(unit));
        for unit in words.filter(|unit| !is_held(unit) && own_unit::name() != Some(&systemd::full_name(unit))) {
            let needs = ["systemctl", "list-dependencies", "--plain", "--all", "--", unit];
            let started = run::query(&needs, QUERY_TIMEOUT, cancel).and_then(|needs| {
                if needs.split_whitespace().any(is_held) {
                    return Ok(());
                }
                run::query(&["deb-systemd-invoke", action, unit], QUERY_TIMEOUT, cancel).map(drop)
            });
            if let Err(error) = started {
                tracing::warn!("{unit}, which its package starts, did not start: {error:#}");
            }
        }
    }
}

fn without_ending(unit: &str) -> &str {
    unit.strip_suffix(".service").unwrap_or(unit)
}

fn is_ours() -> bool {
    fs::read_to_string(POLICY).is_ok_and(|text| text.lines().nth(1) == Some(MARK))
}

/// The host's own policy is linked aside before it is replaced, so that at no moment there is none.
fn install() -> std::io::Result<()> {
    let mut staged = fs::File::create(STAGED)?;
    staged.write_all(script().as_bytes())?;
    staged.set_permissions(fs::Permissions::from_mode(0o755))?;
    staged.sync_all()?;
    drop(staged);
    if !is_ours() {
        unless_missing(fs::remove_file(HOSTS_OWN))?;
        unless_missing(fs::hard_link(POLICY, HOSTS_OWN))?;
    }
    fs::rename(STAGED, POLICY)
}

/// Puts back the policy that the host had, or none.
pub fn withdraw() -> Result<()> {
    let restore = || {
        if is_ours() {
            match fs::rename(HOSTS_OWN, POLICY) {
                Err(error) if error.kind() == ErrorKind::NotFound => fs::remove_file(POLICY)?,
                result => result?,
            }
        }
        [STAGED, HOSTS_OWN].into_iter().try_for_each(|path| unless_missing(fs::remove_file(path)))
    };
    restore().with_context(|| format!("cannot put {POLICY} back as it was"))
}

fn unless_missing(result: std::io::Result<()>) -> std::io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
