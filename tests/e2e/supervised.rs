//! An agent that is started again whenever it ends, as systemd would, on a git source.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::remotes::{Hub, Server};
use crate::support::{HOLDFAST, Node, Ran, wait_until};

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The binary under test with another version number, which stands for an upgrade.
static UPGRADED: LazyLock<PathBuf> = LazyLock::new(|| {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("holdfast-upgraded");
    let version = regex::bytes::Regex::new(&regex::escape(VERSION)).unwrap();
    let newer = format!("9{}", &VERSION[1..]);
    let scratch = path.with_extension(std::process::id().to_string());
    fs::write(&scratch, version.replace_all(&fs::read(HOLDFAST).unwrap(), newer.as_bytes())).unwrap();
    // A file that this process has written could still be open in a child between fork and exec.
    let executable = scratch.with_added_extension("run");
    Ran::of(Command::new("install").arg(&scratch).arg(&executable)).exits(0);
    fs::rename(executable, &path).unwrap();
    fs::remove_file(scratch).unwrap();
    path
});

/// `None` while nothing answers. The command line is not used, since it would open the database in place of a dead agent.
fn status_at(socket: &Path) -> Option<Value> {
    let mut stream = UnixStream::connect(socket).ok()?;
    stream.write_all(b"GET /v1/status HTTP/1.0\r\nHost: localhost\r\n\r\n").ok()?;
    serde_json::from_str(std::io::read_to_string(stream).ok()?.split_once("\r\n\r\n")?.1).ok()
}

pub struct Supervised<'a> {
    node: &'a Node,
    server: Server,
    pub hub: Hub,
    child: Option<Child>,
    is_upgraded: bool,
    /// How often the agent ended without being told to.
    pub deaths: usize,
    pub cancel_after: &'static str,
}

impl<'a> Supervised<'a> {
    /// The agent starts with the first wait.
    pub fn new(node: &'a Node) -> Self {
        let hub = Hub::new();
        Self { node, server: hub.https(), hub, child: None, is_upgraded: false, deaths: 0, cancel_after: "1h" }
    }

    pub fn push(&self, yaml: &str) -> String {
        self.hub.publish(&self.node.expand(yaml))
    }

    fn keep_running(&mut self) {
        if self.child.take_if(|child| child.try_wait().unwrap().is_some()).is_some() {
            self.deaths += 1;
        }
        if self.child.is_none() {
            let log = fs::File::options().create(true).append(true).open(self.node.dir.path().join("log")).unwrap();
            let mut command = Command::new(if self.is_upgraded { UPGRADED.as_path() } else { HOLDFAST.as_ref() });
            command.args(self.server.args(&["run", &self.server.url, "--listen", "none", "--poll", "200ms"]));
            command.args(["--cancel-after", self.cancel_after, "--retention-size", "2MiB", "--node", &self.node.name]);
            command
                .arg("--state-dir")
                .arg(self.node.state())
                .env("HOLDFAST_TEST_FAULTS", "1")
                .env("RUST_BACKTRACE", "0");
            self.child =
                Some(command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        }
    }

    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut holds: impl FnMut() -> bool) {
        wait_until(what, || {
            self.keep_running();
            holds()
        });
    }

    /// Waits for the running agent, and not a one-shot command, to give a status for which `holds` is true.
    #[track_caller]
    pub fn wait_for_status(&mut self, what: &str, mut holds: impl FnMut(&Value) -> bool) {
        let socket = self.node.state().join("control.sock");
        self.wait_until(what, || status_at(&socket).is_some_and(|status| status["agent"] == true && holds(&status)));
    }

    #[track_caller]
    pub fn wait_for_commit(&mut self, commit: &str) {
        self.wait_for_status("the commit", |status| status["commit"] == commit && status["applying"].is_null());
    }

    #[track_caller]
    pub fn wait_for_notice(&mut self, words: &str) {
        self.wait_for_status(words, |status| status["notices"].to_string().contains(words));
    }

    /// Ends the agent, until the next wait.
    #[track_caller]
    pub fn end(&mut self, signal: Signal) {
        if let Some(mut child) = self.child.take() {
            kill_process(Pid::from_child(&child), signal).unwrap();
            wait_until("the agent to end", || child.try_wait().unwrap().is_some());
        }
    }

    /// The next start is of the other version.
    pub fn change_version(&mut self) {
        self.is_upgraded = !self.is_upgraded;
    }
}

impl Drop for Supervised<'_> {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
        if std::thread::panicking() {
            let log = fs::read_to_string(self.node.dir.path().join("log")).unwrap_or_default();
            let lines: Vec<&str> = log.lines().filter(|line| !line.contains("/big")).collect();
            eprintln!("the end of the agent's log:\n{}", lines[lines.len().saturating_sub(60)..].join("\n"));
        }
    }
}
