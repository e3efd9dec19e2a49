//! Running programs: never a prompt, always a timeout, and no process left behind by one.
//!
//! Each program leads a session of its own, so it has no terminal to ask on and all that it starts can be found.
//! What a program that exits by itself leaves in the background is left alone.

use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::Mode;
use rustix::process::{Gid, PidfdFlags, Signal, Uid};

use super::accounts::Login;
use super::session::{self, KillOnExit};
use super::{environment, memory};
use crate::model::Cancel;

/// How much standard output is kept.
pub const OUTPUT_LIMIT: usize = 16 << 20;
const TAIL_BYTES: usize = 8 << 10;
const TAIL_LINES: usize = 20;
/// How soon a cancellation is noticed.
const POLL_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// apt runs dpkg several times, with shorter pauses than this between the runs.
const AFTER_DPKG: Duration = Duration::from_secs(1);
const UMASK: Mode = Mode::from_raw_mode(0o022);

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    /// `/` by default, so that a program does the same under the agent and under `apply`.
    pub cwd: Option<PathBuf>,
    pub user: Option<String>,
    pub stdin: Option<Vec<u8>>,
    pub timeout: Duration,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: Vec<u8>,
    /// `stdout` reached the limit, and the rest was discarded.
    pub truncated: bool,
    /// The last lines of both streams.
    pub tail: String,
}

impl Finished {
    /// An error that says how `what` ended, and then quotes its last lines.
    pub fn failure(&self, what: &str) -> anyhow::Error {
        let ending = match (self.status.code(), self.status.signal()) {
            (Some(code), _) => format!("exited with status {code}"),
            (_, signal) => format!("was killed by signal {}", signal.unwrap_or_default()),
        };
        quoting(format!("{what} {ending}"), &self.tail)
    }
}

fn quoting(headline: String, tail: &str) -> anyhow::Error {
    if tail.is_empty() { anyhow!(headline) } else { anyhow!("{headline}\n{tail}") }
}

impl Run {
    pub fn new<S: Into<String>>(argv: impl IntoIterator<Item = S>, timeout: Duration) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), timeout, ..Self::default() }
    }

    /// An error only if it could not start, timed out or was cancelled.
    pub fn finish(&self, cancel: &Cancel) -> Result<Finished> {
        let what = self.title();
        ensure!(!cancel.is_cancelled(), "{what} was not started, because Holdfast is stopping");
        let (stdout, stdout_end) = io::pipe()?;
        let (stderr, stderr_end) = io::pipe()?;
        let killer = KillOnExit::start(&stdout, &stderr);
        let mut child = self.spawn(stdout_end, stderr_end, killer.as_ref())?;
        let mut output = Output { pipes: [Some(stdout), Some(stderr)], ..Output::default() };
        match self.follow(&mut child, &mut output, cancel) {
            Ok(status) => Ok(output.finish(status)),
            Err(why) => {
                session::end(&mut child);
                Err(quoting(format!("{what} {why}"), &output.tail()))
            }
        }
    }

    /// As `finish`, and an exit other than 0 is an error: one line, then the program's own last lines.
    pub fn succeed(&self, cancel: &Cancel) -> Result<Finished> {
        let finished = self.finish(cancel)?;
        if finished.status.success() { Ok(finished) } else { Err(finished.failure(self.title())) }
    }

    /// Never the arguments, which may hold values.
    fn title(&self) -> &str {
        match self.argv.first().and_then(|program| program.rsplit('/').next()) {
            None | Some("sh" | "") => "the command",
            Some(program) => program,
        }
    }

    fn spawn(&self, stdout: PipeWriter, stderr: PipeWriter, killer: Option<&KillOnExit>) -> Result<Child> {
        let (program, arguments) = self.argv.split_first().context("the command is empty")?;
        let cwd = self.cwd.as_deref().unwrap_or(Path::new("/"));
        ensure!(cwd.is_dir(), "the working directory {} does not exist", cwd.display());
        let mut command = Command::new(program);
        command.args(arguments).current_dir(cwd);
        let me = rustix::process::geteuid();
        let mut login = match &self.user {
            Some(user) => Some(Login::of(user)?),
            None => Login::of(&me.as_raw().to_string()).ok(),
        };
        let changes_user = login.as_ref().is_some_and(|login| login.uid != me.as_raw());
        environment::prepare(&mut command, login.as_ref(), changes_user);
        login.take_if(|_| !changes_user);
        if let Some(login) = &login {
            ensure!(me.is_root(), "only root can run a command as {}", login.name);
            // Opening /dev/stdout is checked against the pipe's owner.
            for pipe in [&stdout, &stderr] {
                rustix::fs::fchown(pipe, Some(Uid::from_raw(login.uid)), None)?;
            }
        }
        command.envs(self.env.iter().cloned()).stdin(self.input()?).stdout(stdout).stderr(stderr);
        memory::allow_huge_pages(&mut command);
        detach(&mut command, login, killer);
        command.spawn().with_context(|| format!("cannot start {}", self.title()))
    }

    /// A file in memory, so that feeding the program can neither block nor break.
    fn input(&self) -> io::Result<Stdio> {
        let Some(bytes) = &self.stdin else { return Ok(Stdio::null()) };
        let mut file = std::fs::File::from(rustix::fs::memfd_create("stdin", rustix::fs::MemfdFlags::CLOEXEC)?);
        file.write_all(bytes)?;
        file.rewind()?;
        Ok(file.into())
    }

    /// Gathers output until the program exits. An error is the end of a sentence about the program.
    fn follow(&self, child: &mut Child, output: &mut Output, cancel: &Cancel) -> Result<ExitStatus> {
        let started = Instant::now();
        // Kernels before 5.3 have no such descriptor, and there the exit is seen at the next poll.
        let exit = rustix::process::pidfd_open(rustix::process::Pid::from_child(child), PidfdFlags::empty()).ok();
        let mut dpkg_seen: Option<Instant> = None;
        loop {
            let cancelled = cancel.is_cancelled();
            // A killed dpkg leaves the package database half changed, so only the timeout ends it.
            if cancelled && session::runs_dpkg(child) {
                if dpkg_seen.is_none() {
                    tracing::info!("dpkg is running, so the command is not ended until that has finished");
                }
                dpkg_seen = Some(Instant::now());
            }
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            } else if cancelled && dpkg_seen.is_none_or(|seen| seen.elapsed() >= AFTER_DPKG) {
                bail!("was ended, because Holdfast is stopping");
            } else if started.elapsed() >= self.timeout {
                let limit = humantime::format_duration(self.timeout);
                bail!("timed out after {limit} and was killed; raise `timeout` if it needs longer");
            }
            let sources = output.pipes.iter().flatten().map(AsFd::as_fd).chain(exit.as_ref().map(AsFd::as_fd));
            let mut waits: Vec<_> = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            rustix::io::retry_on_intr(|| poll(&mut waits, Some(&POLL_INTERVAL)))?;
            output.take_ready();
        }
    }
}

#[allow(unsafe_code)]
fn detach(command: &mut Command, login: Option<Login>, killer: Option<&KillOnExit>) {
    let ids = login.map(|login| {
        let groups: Vec<Gid> = login.groups.into_iter().map(Gid::from_raw).collect();
        (Uid::from_raw(login.uid), Gid::from_raw(login.gid), groups)
    });
    let register = killer.and_then(KillOnExit::registration);
    let prepare = move || {
        rustix::process::setsid()?;
        rustix::process::umask(UMASK);
        register.iter().try_for_each(|register| register())?;
        if let Some((uid, gid, groups)) = &ids {
            rustix::thread::set_thread_groups(groups)?;
            rustix::thread::set_thread_gid(*gid)?;
            rustix::thread::set_thread_uid(*uid)?;
        }
        // The killer does better: it finds descendants through their living parents, and spares dpkg. This comes last,
        // because a change of user clears it.
        if register.is_none() {
            rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure makes only system calls: it takes no lock and allocates nothing.
    unsafe { command.pre_exec(prepare) };
}

#[derive(Default)]
struct Output {
    /// Standard output and standard error, until each ends.
    pipes: [Option<PipeReader>; 2],
    stdout: Vec<u8>,
    truncated: bool,
    recent: Vec<u8>,
}

impl Output {
    /// Reads once from each pipe that will not block, and tells whether any did.
    fn take_ready(&mut self) -> bool {
        let mut buffer = [0; 64 << 10];
        let mut any = false;
        for stream in 0..2 {
            let Some(pipe) = &mut self.pipes[stream] else { continue };
            if poll(&mut [PollFd::new(pipe, PollFlags::IN)], Some(&Timespec::default())) != Ok(1) {
                continue;
            }
            any = true;
            match pipe.read(&mut buffer) {
                Ok(0) | Err(_) => self.pipes[stream] = None,
                Ok(count) => self.record(stream == 0, &buffer[..count]),
            }
        }
        any
    }

    fn record(&mut self, is_stdout: bool, bytes: &[u8]) {
        if is_stdout {
            let room = OUTPUT_LIMIT - self.stdout.len();
            self.truncated |= bytes.len() > room;
            self.stdout.extend(&bytes[..bytes.len().min(room)]);
        }
        self.recent.extend(bytes);
        self.recent.drain(..self.recent.len().saturating_sub(TAIL_BYTES));
    }

    fn tail(&self) -> String {
        let text = String::from_utf8_lossy(&self.recent);
        let lines: Vec<&str> = text.trim_end().lines().collect();
        lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n")
    }

    fn finish(mut self, status: ExitStatus) -> Finished {
        // Enough reads to empty the largest pipe, but a bound all the same: a daemon may write for ever.
        for _ in 0..32 {
            if !self.take_ready() {
                break;
            }
        }
        let tail = self.tail();
        self.pipes.into_iter().flatten().for_each(session::discard);
        Finished { status, stdout: self.stdout, truncated: self.truncated, tail }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::testing::wait_until;

    fn shell(line: &str) -> Run {
        Run::new(["sh", "-c", line], Duration::from_secs(60))
    }

    fn stdout(run: &Run) -> String {
        String::from_utf8(run.succeed(&Cancel::default()).unwrap().stdout).unwrap()
    }

    fn alive(pid: &str) -> bool {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
    }

    #[test]
    fn a_failure_is_one_line_and_then_the_last_lines_of_output() {
        let error = shell("seq 100; exit 7").succeed(&Cancel::default()).unwrap_err().to_string();
        let lines: Vec<&str> = error.lines().collect();
        assert_eq!((lines[0], lines[1], lines[20]), ("the command exited with status 7", "81", "100"));
    }

    #[test]
    fn input_environment_and_directory_reach_the_program() {
        let env = vec![("WORD".to_owned(), "a b".to_owned())];
        let run =
            Run { stdin: Some(vec![b'x'; 300_000]), env, cwd: Some("/usr".into()), ..shell("wc -c; echo $WORD; pwd") };
        assert_eq!(stdout(&run), "300000\na b\n/usr\n");
    }

    #[test]
    fn a_program_has_nothing_to_prompt_on() {
        assert_eq!(stdout(&shell("read answer || echo no input; (: </dev/tty) || echo no tty")), "no input\nno tty\n");
    }

    #[test]
    fn a_user_comes_with_its_groups_and_home() {
        let run = Run { user: Some("daemon".into()), ..shell("echo $(id -un) $(id -Gn) $HOME >/dev/stdout") };
        assert_eq!(stdout(&run), "daemon daemon /usr/sbin\n");
    }

    #[test]
    fn output_past_the_limit_is_discarded() {
        let finished = shell("head -c 17000000 /dev/zero").succeed(&Cancel::default()).unwrap();
        assert_eq!((finished.stdout.len(), finished.truncated), (OUTPUT_LIMIT, true));
    }

    #[test]
    fn a_timeout_is_an_error_that_says_what_to_do() {
        let run = Run { timeout: Duration::from_millis(50), ..shell("sleep 600") };
        assert!(run.finish(&Cancel::default()).unwrap_err().to_string().contains("timed out after 50ms"));
    }

    #[test]
    fn cancelling_ends_every_process_even_one_that_left_the_group() {
        let dir = tempfile::tempdir().unwrap();
        let line = "trap '' TERM; sleep 600 & echo $! >pids; setsid sleep 600 & echo $! >>pids; \
                    (timeout 600 sleep 600 & echo $! >>pids); mv pids started; wait";
        let (run, cancel) = (Run { cwd: Some(dir.path().into()), ..shell(line) }, Cancel::default());
        std::thread::scope(|scope| {
            let running = scope.spawn(|| run.finish(&cancel));
            wait_until("the children", || dir.path().join("started").exists());
            cancel.cancel();
            assert!(running.join().unwrap().unwrap_err().to_string().contains("stopping"));
        });
        let pids = std::fs::read_to_string(dir.path().join("started")).unwrap();
        assert_eq!(pids.lines().count(), 3);
        wait_until("the children to end", || !pids.lines().any(alive));
    }

    #[test]
    fn a_daemon_neither_holds_the_command_up_nor_dies_of_writing() {
        let dir = tempfile::tempdir().unwrap();
        let line = "(timeout 60 sh -c 'until [ -e go ]; do sleep 0.02; done'; seq 100000 && touch done) & echo started";
        assert_eq!(stdout(&Run { cwd: Some(dir.path().into()), ..shell(line) }), "started\n");
        std::fs::write(dir.path().join("go"), "").unwrap();
        wait_until("the daemon to write", || dir.path().join("done").exists());
    }
}
