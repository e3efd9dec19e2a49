//! How apt and dpkg are run: they never ask, never read a name as a pattern, and are not cut by the agent's end.

use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::host::own_unit;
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

pub const APT_GET: [&str; 12] = [
    "apt-get",
    "-qy",
    "--allow-downgrades",
    "-oAPT::Cmd::Pattern-Only=true",
    "-oAPT::Get::AutomaticRemove=false",
    "-oAPT::Get::Purge=false",
    "-oDPkg::Lock::Timeout=60",
    "-oDPkg::Options::=--force-confdef",
    "-oDPkg::Options::=--force-confold",
    // On a terminal of its own, dpkg would leave the process group that a timeout ends.
    "-oDPkg::Use-Pty=false",
    // apt trusts this cache by the size and the second of dpkg's database, which two quick changes can share.
    "-oDir::Cache::pkgcache=",
    "-oAcquire::Retries=2",
];

const TAIL_BYTES: u64 = 4096;
const TAIL_LINES: usize = 15;

/// Runs something that is safe to kill, and gives its output.
pub fn query(argv: &[&str], timeout: Duration, cancel: &Cancel) -> Result<String> {
    let mut run = Run::new(argv.iter().copied(), timeout);
    run.env = ENVIRONMENT.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
    Ok(String::from_utf8_lossy(&run.succeed(cancel)?.stdout).into_owned())
}

/// The packages that `apt-get install` would remove, given these arguments.
pub fn simulate(arguments: &[String], timeout: Duration, cancel: &Cancel) -> Result<Vec<String>> {
    let mut argv = [&APT_GET[..], &["--simulate", "--allow-change-held-packages", "install"]].concat();
    argv.extend(arguments.iter().map(String::as_str));
    let steps = query(&argv, timeout, cancel)?;
    Ok(steps.lines().filter_map(|line| line.strip_prefix("Remv ")?.split(' ').next()).map(str::to_owned).collect())
}

/// Runs something that changes packages. Only its timeout ends it: on `cancel` it is left to finish by itself.
///
/// So it writes to a file, where a pipe would break, and leaves the agent's unit, whose processes systemd kills.
pub fn outliving(argv: &[&str], env: &[(&str, String)], timeout: Duration, cancel: &Cancel) -> Result<()> {
    let program = argv[0];
    if cancel.is_cancelled() {
        bail!("Holdfast is stopping, so {program} was not started");
    }
    let scope: &[&str] =
        if own_unit::name().is_some() { &["systemd-run", "--scope", "--quiet", "--collect", "--"] } else { &[] };
    let argv = [scope, argv].concat();
    let mut log = tempfile::tempfile().context("cannot make a temporary file")?;
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).envs(ENVIRONMENT).envs(env.iter().cloned()).env_remove("NOTIFY_SOCKET");
    command.current_dir("/").process_group(0).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log.try_clone()?);
    let mut child = command.spawn().with_context(|| format!("cannot run {program}"))?;
    let headline = match wait(&mut child, timeout, cancel)? {
        Some(status) if status.success() => return Ok(()),
        Some(status) => format!("{program} failed ({status})"),
        None if cancel.is_cancelled() => bail!("Holdfast is stopping, and {program} was left to finish"),
        None => {
            end(child)?;
            format!("{program} did not finish in time and was stopped; raise `timeout` if it needs longer")
        }
    };
    log.seek(SeekFrom::Start(log.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
    let mut bytes = Vec::new();
    log.take(TAIL_BYTES).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines: Vec<_> = text.lines().map(str::trim_end).collect();
    bail!("{headline}\n{}", lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n"))
}

fn wait(child: &mut Child, timeout: Duration, cancel: &Cancel) -> Result<Option<ExitStatus>> {
    let started = Instant::now();
    loop {
        let status = child.try_wait()?;
        if status.is_some() || started.elapsed() >= timeout || !cancel.sleep(Duration::from_millis(20)) {
            return Ok(status);
        }
    }
}

fn end(mut child: Child) -> Result<()> {
    kill_process_group(Pid::from_child(&child), Signal::KILL)?;
    Ok(child.wait().map(drop)?)
}
