//! The judge's unit, and its hold on the agent's. It uses `systemctl`, which needs no D-Bus and works early in a boot.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::program;
use crate::host::process::Run;
use crate::model::Cancel;

pub const JUDGE: &str = "holdfast-upgrade.service";
/// Not a file of the package, which is the very thing that may be broken.
const JUDGE_FILE: &str = "/etc/systemd/system/holdfast-upgrade.service";
const JUDGE_LINK: &str = "/etc/systemd/system/multi-user.target.wants/holdfast-upgrade.service";
const TIMEOUT: Duration = Duration::from_secs(120);
/// How long an agent has to stop before it is killed.
const STOP_WITHIN: Duration = Duration::from_secs(20);

/// While this is in place, the agent's unit runs no Holdfast. Starting it still succeeds, as a package's scripts and the
/// undo of a `service` expect.
const STAND_IN: &str = "\
# Placed by Holdfast while it takes back an upgrade of itself.
[Service]
Type=simple
ExecStartPre=
ExecStart=
ExecStart=/bin/sleep infinity
ExecStartPost=
ExecReload=
ExecReload=/bin/true
ExecStop=
ExecStopPost=
WatchdogSec=0
";

fn systemctl(arguments: &[&str], timeout: Duration) -> Result<String> {
    let run = Run::new(["systemctl", "--no-ask-password"].iter().chain(arguments).copied(), timeout);
    Ok(String::from_utf8_lossy(&run.succeed(&Cancel::default())?.stdout).into_owned())
}

fn reload() -> Result<()> {
    systemctl(&["daemon-reload"], TIMEOUT).map(drop)
}

/// A path as one word of a unit file, in which `%` starts a specifier.
fn quoted(path: &Path) -> Result<String> {
    let text = path.to_str().filter(|text| !text.contains(|c: char| c.is_control() || "\"'\\$".contains(c)));
    let text = text.with_context(|| format!("systemd cannot run a program in {path:?}"))?;
    Ok(format!("\"{}\"", text.replace('%', "%%")))
}

fn judge_unit(program: &Path, state_dir: &Path, agent: &str) -> Result<String> {
    let (program, state_dir) = (quoted(program)?, quoted(state_dir)?);
    Ok(format!(
        "\
# Placed by Holdfast while it upgrades itself, and removed afterwards.
[Unit]
Description=Judge of an upgrade of Holdfast
After=network.target dbus.service
Before={agent}
RequiresMountsFor={state_dir}
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={program} --state-dir {state_dir} judge-upgrade
Restart=on-failure
RestartSec=2s
# The config file may hold keys that only the new version knows.
Environment=HOME=/root HOLDFAST_CONFIG=/dev/null
LimitNOFILE=65536
"
    ))
}

pub(super) fn start_judge(program: &Path, state_dir: &Path, agent: &str) -> Result<()> {
    program::write(Path::new(JUDGE_FILE), &mut judge_unit(program, state_dir, agent)?.as_bytes(), 0o644)?;
    let link = Path::new(JUDGE_LINK);
    program::remove(link)?;
    fs::create_dir_all(link.parent().unwrap_or(link))
        .and_then(|()| std::os::unix::fs::symlink(JUDGE_FILE, link))
        .and_then(|()| program::sync_parent(link))
        .with_context(|| format!("cannot make {JUDGE_LINK}"))?;
    reload()?;
    systemctl(&["start", JUDGE], TIMEOUT).map(drop).with_context(|| format!("{JUDGE} did not start"))
}

pub(super) fn stop_judge() {
    // Both fail for a unit that is not there, which is as good.
    let _ = systemctl(&["stop", JUDGE], TIMEOUT);
    let _ = systemctl(&["reset-failed", JUDGE], TIMEOUT);
}

pub(super) fn remove_judge() -> Result<()> {
    if [JUDGE_LINK, JUDGE_FILE].iter().all(|path| fs::symlink_metadata(path).is_err()) {
        return Ok(());
    }
    program::remove(Path::new(JUDGE_LINK))?;
    program::remove(Path::new(JUDGE_FILE))?;
    reload()
}

/// An agent that goes away during a shutdown has not failed.
pub fn is_shutting_down() -> bool {
    let asked = Run::new(["systemctl", "is-system-running"], TIMEOUT).finish(&Cancel::default());
    asked.is_ok_and(|finished| finished.stdout.starts_with(b"stopping"))
}

/// The agent's unit, by its full name.
pub struct AgentUnit<'a>(pub &'a str);

/// How systemd shows a unit at one moment.
#[derive(Clone, Debug, Default)]
pub struct UnitState {
    pub invocation: String,
    pub is_active: bool,
    /// It has ended by itself since it was last started on purpose, or its start was skipped or has failed.
    pub has_ended: bool,
    pub is_enabled: bool,
    /// It was made by `systemd-run`, and is gone once it stops.
    pub is_transient: bool,
}

impl UnitState {
    fn parse(shown: &str) -> Self {
        let properties: HashMap<_, _> = shown.lines().filter_map(|line| line.split_once('=')).collect();
        let value = |name| properties.get(name).copied().unwrap_or_default();
        let is_down = matches!(value("ActiveState"), "inactive" | "failed") && matches!(value("Job"), "" | "0");
        Self {
            invocation: value("InvocationID").to_owned(),
            is_active: matches!(value("ActiveState"), "active" | "reloading"),
            has_ended: is_down
                || value("SubState").starts_with("auto-restart")
                || !matches!(value("NRestarts"), "" | "0"),
            is_enabled: value("UnitFileState") == "enabled",
            is_transient: value("Transient") == "yes",
        }
    }
}

impl AgentUnit<'_> {
    fn order(&self, arguments: &[&str], timeout: Duration) -> Result<String> {
        systemctl(&[arguments, &["--", self.0]].concat(), timeout)
    }

    pub fn state(&self) -> Result<UnitState> {
        let properties = "--property=ActiveState,SubState,Job,NRestarts,InvocationID,UnitFileState,Transient";
        Ok(UnitState::parse(&self.order(&["show", properties], TIMEOUT)?))
    }

    /// Returns when the unit has stopped, and systemd has forgotten its failures and restarts.
    pub fn stop(&self) -> Result<()> {
        if self.order(&["stop"], STOP_WITHIN).is_err() {
            // These fail for a unit that is down, or whose file is broken. What counts is the state afterwards.
            let _ = self.order(&["kill", "--signal=KILL"], TIMEOUT);
            let _ = self.order(&["stop"], STOP_WITHIN);
            ensure!(!self.state()?.is_active, "{} does not stop", self.0);
        }
        let _ = self.order(&["reset-failed"], TIMEOUT);
        Ok(())
    }

    /// Starts the unit as its files are now, and does not wait for it.
    pub fn start(&self) -> Result<()> {
        reload()?;
        self.order(&["start", "--no-block"], TIMEOUT).map(drop)
    }

    /// A package's scripts may have masked or disabled the unit, and installing the old package undoes neither.
    pub fn enable(&self) -> Result<()> {
        if self.state()?.is_enabled {
            return Ok(());
        }
        self.order(&["unmask"], TIMEOUT)?;
        self.order(&["enable"], TIMEOUT).map(drop)
    }

    /// It is under `/run`, so no boot finds it. Its name puts it after every other drop-in.
    fn stand_in(&self) -> PathBuf {
        Path::new("/run/systemd/system").join(format!("{}.d/zz-holdfast-upgrade.conf", self.0))
    }

    /// Keeps the unit from running any Holdfast, whoever starts it.
    pub fn block(&self) -> Result<()> {
        let file = self.stand_in();
        fs::create_dir_all(file.parent().unwrap_or(&file))
            .with_context(|| format!("cannot write {}", file.display()))?;
        program::write(&file, &mut STAND_IN.as_bytes(), 0o644)?;
        reload()
    }

    /// Takes effect at the next [`Self::start`].
    pub fn unblock(&self) -> Result<()> {
        let file = self.stand_in();
        program::remove(&file)?;
        // It fails if the directory holds other drop-ins.
        let _ = fs::remove_dir(file.parent().unwrap_or(&file));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_stays_one_word_of_the_unit_or_is_refused() {
        assert_eq!(quoted(Path::new("/var/lib/100% mine")).unwrap(), "\"/var/lib/100%% mine\"");
        for path in ["/a\nExecStartPre=/b", "/a\"b", "/$a", "/a\\"] {
            assert!(quoted(Path::new(path)).is_err(), "{path}");
        }
    }

    #[test]
    fn a_unit_that_waits_for_its_start_has_not_ended() {
        let has_ended = |shown: &str| UnitState::parse(&shown.replace(' ', "\n")).has_ended;
        assert!(!has_ended("ActiveState=inactive SubState=dead Job=12 NRestarts=0"));
        assert!(!has_ended("ActiveState=activating SubState=start Job=12 NRestarts=0"));
        assert!(has_ended("ActiveState=inactive SubState=dead Job= NRestarts=0"));
        assert!(has_ended("ActiveState=activating SubState=auto-restart Job= NRestarts=0"));
        assert!(has_ended("ActiveState=active SubState=running Job= NRestarts=1"));
    }
}
