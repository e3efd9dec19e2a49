//! How apt and dpkg are run: they never ask, never read a name as a pattern, and are not cut by the agent's end.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, flock};

use crate::host::own_unit;
use crate::host::packages::manager::Effect;
use crate::host::process::Run;
use crate::model::Cancel;

const ENVIRONMENT: [(&str, &str); 7] = [
    ("LC_ALL", "C.UTF-8"),
    ("LANGUAGE", ""),
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("DEBIAN_FRONTEND", "noninteractive"),
    ("APT_LISTCHANGES_FRONTEND", "none"),
    ("UCF_FORCE_CONFFOLD", "1"),
    // needrestart would restart the agent, and services whose files are not in place yet.
    ("NEEDRESTART_SUSPEND", "1"),
];

/// apt trusts this cache by the size and the second of dpkg's database, which two quick changes can share.
pub const NO_CACHE: &str = "-oDir::Cache::pkgcache=";

pub const APT_CACHE: [&str; 3] = ["apt-cache", "-oAPT::Cmd::Pattern-Only=true", NO_CACHE];

pub const APT_GET: [&str; 13] = [
    "apt-get",
    "-qy",
    "--allow-downgrades",
    // The solver refuses a change to a held package that the site does not allow.
    "--allow-change-held-packages",
    "-oAPT::Cmd::Pattern-Only=true",
    "-oAPT::Get::AutomaticRemove=false",
    "-oAPT::Get::Purge=false",
    "-oDPkg::Lock::Timeout=60",
    "-oDPkg::Options::=--force-confdef",
    "-oDPkg::Options::=--force-confold",
    // On a terminal of its own, dpkg would leave the process group that a timeout ends.
    "-oDPkg::Use-Pty=false",
    NO_CACHE,
    "-oAcquire::Retries=2",
];

/// For a question to apt, which may have to rebuild its cache first.
pub const QUERY_TIMEOUT: Duration = Duration::from_secs(300);
/// Locked for as long as a run that changes packages lasts, even if the agent that started it is gone.
const UNDER_WAY: &str = "/run/holdfast-apt.lock";
/// How long after its timeout a run is given up on, if even SIGKILL does not end it.
const GRACE: Duration = Duration::from_secs(30);
const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

pub fn until(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now())
}

pub fn environment() -> Vec<(String, String)> {
    ENVIRONMENT.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect()
}

/// Runs something that is safe to kill, and gives its output.
pub fn query(argv: &[&str], timeout: Duration, cancel: &Cancel) -> Result<String> {
    let run = Run { env: environment(), ..Run::new(argv.iter().copied(), timeout) };
    Ok(String::from_utf8_lossy(&run.succeed(cancel)?.stdout).into_owned())
}

/// Fetches the file of each `NAME=VERSION` into a directory.
pub fn download(wanted: &[String], into: &Path, timeout: Duration, cancel: &Cancel) -> Result<()> {
    let argv = APT_GET.into_iter().chain(["download"]).chain(wanted.iter().map(String::as_str));
    Run { env: environment(), cwd: Some(into.to_owned()), ..Run::new(argv, timeout) }.succeed(cancel).map(drop)
}

/// What `apt-get install` would do, given these arguments.
pub fn simulate(arguments: &[String], timeout: Duration, cancel: &Cancel) -> Result<Vec<Effect>> {
    let mut argv = [&APT_GET[..], &["--simulate", "install"]].concat();
    argv.extend(arguments.iter().map(String::as_str));
    Ok(effects(&query(&argv, timeout, cancel)?))
}

/// Reads lines such as `Inst NAME [OLD] (NEW SOURCE [ARCHITECTURE])` and `Remv NAME [OLD]`.
fn effects(simulation: &str) -> Vec<Effect> {
    let mut effects: Vec<Effect> = Vec::new();
    for line in simulation.lines() {
        let mut words = line.split(' ').peekable();
        let (Some(verb @ ("Inst" | "Remv")), Some(name)) = (words.next(), words.next()) else { continue };
        let from = words.next_if(|word| word.starts_with('[')).map(|word| word.trim_matches(['[', ']']).to_owned());
        let to = words.next().filter(|_| verb == "Inst").map(|word| word.trim_matches(['(', ')']).to_owned());
        // apt may remove a package for a moment, to get around a conflict.
        match effects.iter_mut().find(|effect| effect.name == name) {
            Some(earlier) => earlier.to = to,
            None => effects.push(Effect { name: name.to_owned(), from, to }),
        }
    }
    effects
}

/// Runs something that changes packages. Only its timeout ends it: on `cancel` it is left to finish by itself.
///
/// So it writes to a file, where a pipe would break, and leaves the agent's unit, whose processes systemd kills. The
/// program `timeout` ends it, so that a run that hangs does not hold dpkg's lock for ever once nobody waits for it.
pub fn outliving(argv: &[&str], env: &[(&str, String)], timeout: Duration, cancel: &Cancel) -> Result<()> {
    let program = argv[0];
    if cancel.is_cancelled() {
        bail!("{program} was not started, because the work was cancelled");
    }
    if timeout < Duration::from_millis(1) {
        bail!("no time was left to run {program}; raise `timeout` if it needs longer");
    }
    // Whoever can open the file can lock it.
    let lock = OpenOptions::new().append(true).create(true).mode(0o600).open(UNDER_WAY);
    lock.with_context(|| format!("cannot write {UNDER_WAY}"))?;
    let scope: &[&str] =
        if own_unit::name().is_some() { &["systemd-run", "--scope", "--quiet", "--collect", "--"] } else { &[] };
    let seconds = format!("{:.3}", timeout.as_secs_f64());
    let argv = [scope, &["timeout", "--signal=KILL", &seconds, "flock", "--close", UNDER_WAY], argv].concat();
    let mut log = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).envs(ENVIRONMENT).envs(env.iter().cloned()).env_remove("NOTIFY_SOCKET");
    command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    crate::host::memory::allow_huge_pages(&mut command);
    let started = Instant::now();
    let child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let headline = match wait(child, timeout.saturating_add(GRACE), cancel)? {
        Some(status) if status.success() => return Ok(()),
        None if cancel.is_cancelled() => bail!("the work was cancelled, and {program} was left to finish"),
        Some(status) if started.elapsed() < timeout => format!("{program} failed ({status})"),
        _ => format!("{program} did not finish in time and was stopped; raise `timeout` if it needs longer"),
    };
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    log.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    bail!("{headline}\n{}", lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

/// A run of [`outliving`], by this process or an earlier one, has not ended.
pub fn is_under_way() -> bool {
    File::open(UNDER_WAY).is_ok_and(|file| flock(file, FlockOperation::NonBlockingLockShared).is_err())
}

/// `None` if the child is still running.
fn wait(mut child: Child, patience: Duration, cancel: &Cancel) -> Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        // A child that has only just been started may not hold the lock yet, by which others know of it.
        let may_leave = cancel.is_cancelled() && is_under_way();
        if may_leave || started.elapsed() >= patience {
            std::thread::Builder::new().name("reap-apt".into()).spawn(move || child.wait())?;
            return Ok(None);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulation_gives_one_effect_for_each_package() {
        let simulation = "Remv a [1] [b:amd64 ]\nInst b:i386 [1:1] (1:2 Debian:12/stable [i386]) []\n\
                          Inst c (3 localhost [all])\nRemv d [4]\nInst d (5 x [all])\nConf c (3 localhost [all])\n";
        let effects = effects(simulation);
        let seen: Vec<_> = effects.iter().map(|it| (&*it.name, it.from.as_deref(), it.to.as_deref())).collect();
        assert_eq!(
            seen,
            [
                ("a", Some("1"), None),
                ("b:i386", Some("1:1"), Some("1:2")),
                ("c", None, Some("3")),
                ("d", Some("4"), Some("5"))
            ]
        );
    }
}
