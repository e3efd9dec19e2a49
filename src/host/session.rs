//! What becomes of the processes that a program starts: on a timeout, when Holdfast is killed, and after a clean exit.

use std::collections::HashSet;
use std::io::{self, PipeReader, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// The time between SIGTERM and SIGKILL.
const GRACE: Duration = Duration::from_secs(1);

/// Ends a session's leader, its members, and their descendants that have started sessions of their own.
pub(super) fn end(leader: &mut Child) {
    let session = Pid::from_child(leader);
    let mut known = HashSet::new();
    for signal in [Signal::TERM, Signal::KILL] {
        let living = family(session, &mut known);
        // These fail only for a process that has just gone.
        let _ = kill_process_group(session, signal);
        for pid in living.iter().filter_map(|process| Pid::from_raw(process.pid)) {
            let _ = kill_process(pid, signal);
        }
        let sent = Instant::now();
        while sent.elapsed() < GRACE && !family(session, &mut known).is_empty() {
            std::thread::sleep(Duration::from_millis(20));
        }
    }
    // A process stuck on a dead disk outlives SIGKILL, and must not take the caller with it.
    let _ = leader.try_wait();
}

pub(super) fn runs_dpkg(leader: &Child) -> bool {
    family(Pid::from_child(leader), &mut HashSet::new()).iter().any(|process| process.name == "dpkg")
}

/// The living members of the session and their descendants. `known` remembers those whose parent has since died.
fn family(session: Pid, known: &mut HashSet<i32>) -> Vec<Process> {
    let processes: Vec<Process> = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| Process::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .collect();
    loop {
        let before = known.len();
        for process in &processes {
            if process.session == session.as_raw_nonzero().get() || known.contains(&process.parent) {
                known.insert(process.pid);
            }
        }
        if known.len() == before {
            return processes.into_iter().filter(|process| known.contains(&process.pid)).collect();
        }
    }
}

struct Process {
    pid: i32,
    name: String,
    parent: i32,
    session: i32,
}

impl Process {
    /// `None` for one that has exited.
    fn read(pid: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<&str> = rest.split(' ').take(4).collect();
        let [state, parent, _group, session] = fields[..] else { return None };
        (state != "Z").then_some(Self {
            pid,
            name: name.to_owned(),
            parent: parent.parse().ok()?,
            session: session.parse().ok()?,
        })
    }
}

/// A shell that kills a program and all that it started if Holdfast dies first, which it learns by the end of its input.
/// Without it, the next start would undo or repeat a command that is still running.
pub(super) struct KillOnExit(Child);

impl KillOnExit {
    /// It starts before the program, so that no moment goes uncovered. It is given the program's output, which it reads
    /// only on behalf of a dpkg that it spares.
    pub(super) fn start(stdout: &PipeReader, stderr: &PipeReader) -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        // In a variable, the script stays out of `ps`, and a `pkill -f` for some word in it does not hit this shell.
        shell.args(["-c", r#"eval "$SCRIPT""#]).env_clear().env("SCRIPT", include_str!("kill-on-exit.sh"));
        shell.stdin(Stdio::piped()).stdout(stdout.try_clone().ok()?).stderr(stderr.try_clone().ok()?);
        shell.current_dir("/").process_group(0);
        shell.spawn().ok().map(Self)
    }

    /// What the program calls between fork and exec, to make itself known to the killer. It allocates nothing.
    pub(super) fn registration(&self) -> Option<impl Fn() -> io::Result<()> + use<>> {
        let input = self.0.stdin.as_ref()?.as_fd().try_clone_to_owned().ok()?;
        Some(move || {
            let mut line = io::Cursor::new([0; 16]);
            writeln!(line, "{}", std::process::id())?;
            Ok(rustix::io::write(&input, &line.get_ref()[..line.position() as usize]).map(drop)?)
        })
    }
}

impl Drop for KillOnExit {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Gives a pipe that a daemon still holds to a reader that outlives Holdfast. Closing it would kill the daemon with
/// SIGPIPE at its next line of log.
pub(super) fn discard(pipe: PipeReader) {
    let mut cat = Command::new("cat");
    cat.stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).current_dir("/").process_group(0);
    if let Ok(mut reader) = cat.spawn() {
        let _ = std::thread::Builder::new().name("reaper".into()).stack_size(64 << 10).spawn(move || reader.wait());
    }
}
