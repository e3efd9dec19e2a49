//! Keeps packages from starting chosen units, through Debian's `policy-rc.d`.
//!
//! The script takes its orders from the environment of Holdfast's own apt run and hands every other question to the
//! host's policy, so one that a crash leaves behind changes nothing for anybody.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::host::own_unit;
use crate::host::systemd::{self, Systemd};

const POLICY: &str = "/usr/sbin/policy-rc.d";
const HOSTS_OWN: &str = "/usr/sbin/policy-rc.d.before-holdfast";
const STAGED: &str = "/usr/sbin/policy-rc.d.holdfast-new";
const MARK: &str = "# Placed by Holdfast while it runs apt.";

fn script() -> String {
    format!(
        r#"#!/bin/sh
{MARK}
ask() {{
  while [ "${{1#--}}" != "$1" ]; do shift; done
  unit=${{1%.service}}
  if [ -n "$HOLDFAST_OWN_UNIT" ] && [ "$unit" = "${{HOLDFAST_OWN_UNIT%.service}}" ]; then
    echo "$2" >>"$HOLDFAST_DENIED"
    exit 101
  fi
  case $2 in
    *start* | *reload*) case " $HOLDFAST_HELD_BACK " in *" $unit "*) exit 101 ;; esac ;;
  esac
}}
ask "$@"
if [ -x {HOSTS_OWN} ]; then exec {HOSTS_OWN} "$@"; fi
"#
    )
}

/// The policy, in force for the runs that are given its `environment`.
pub struct Policy {
    /// The script notes here what a package wanted done to the agent's own unit.
    denied: NamedTempFile,
    held_back: String,
}

impl Policy {
    /// Holds back those of `services` that are not running now.
    pub fn impose(services: &[&str]) -> Result<Self> {
        let runs = |name: &str| Systemd::connect()?.unit(&systemd::full_name(name)).map(|unit| unit.is_active());
        let held_back: Vec<_> = services.iter().copied().filter(|name| !runs(name).unwrap_or(false)).collect();
        if !is_ours() && (!held_back.is_empty() || own_unit::name().is_some()) {
            install().with_context(|| format!("cannot write {POLICY}"))?;
        }
        Ok(Self {
            denied: NamedTempFile::new().context("cannot make a temporary file")?,
            held_back: held_back.join(" "),
        })
    }

    pub fn environment(&self) -> [(&'static str, String); 3] {
        [
            ("HOLDFAST_HELD_BACK", self.held_back.clone()),
            ("HOLDFAST_OWN_UNIT", own_unit::name().unwrap_or_default().to_owned()),
            ("HOLDFAST_DENIED", self.denied.path().display().to_string()),
        ]
    }

    /// The agent's own package was upgraded, and asked for the new program to be started.
    pub fn denied_own_restart(&self) -> bool {
        fs::read_to_string(self.denied.path()).is_ok_and(|actions| actions.contains("start"))
    }
}

pub fn is_ours() -> bool {
    fs::read_to_string(POLICY).is_ok_and(|text| text.lines().nth(1) == Some(MARK))
}

/// The host's own policy is linked aside before it is replaced, so that at no moment there is none.
fn install() -> std::io::Result<()> {
    let mut staged = fs::File::create(STAGED)?;
    staged.write_all(script().as_bytes())?;
    staged.set_permissions(fs::Permissions::from_mode(0o755))?;
    staged.sync_all()?;
    drop(staged);
    unless_missing(fs::remove_file(HOSTS_OWN))?;
    unless_missing(fs::hard_link(POLICY, HOSTS_OWN))?;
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
