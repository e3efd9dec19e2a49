//! A scratch node for one test: a site, a state directory and a folder to manage.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

/// `tests/emulated` names another architecture's binary.
pub const HOLDFAST: &str = match option_env!("HOLDFAST_TEST_BIN") {
    Some(other) => other,
    None => env!("CARGO_BIN_EXE_holdfast"),
};

/// Polls until `probe` gives something, and fails the test if a generous deadline passes first.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

pub struct Node {
    pub dir: tempfile::TempDir,
    pub name: String,
}

impl Node {
    pub fn new() -> Self {
        Self::named("test-node")
    }

    pub fn named(name: &str) -> Self {
        let node = Self { dir: tempfile::tempdir().unwrap(), name: name.to_owned() };
        fs::create_dir(node.host("")).unwrap();
        node
    }

    /// A path in the managed folder, which sites call `@HOST`.
    pub fn host(&self, path: &str) -> PathBuf {
        self.dir.path().join("host").join(path).components().collect()
    }

    pub fn state(&self) -> PathBuf {
        self.dir.path().join("state")
    }

    /// The site's directory. Commands run in its parent, so `"site"` names it too.
    pub fn site(&self) -> PathBuf {
        self.dir.path().join("site")
    }

    pub fn expand(&self, text: &str) -> String {
        text.replace("@HOST", self.host("").to_str().unwrap())
    }

    /// Saves `holdfast.yaml`.
    pub fn declare(&self, yaml: &str) {
        self.site_file("holdfast.yaml", yaml);
    }

    pub fn site_file(&self, path: &str, text: &str) {
        let path = self.site().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        let saving = self.dir.path().join("saving");
        fs::write(&saving, self.expand(text)).unwrap();
        fs::rename(saving, path).unwrap();
    }

    pub fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.host(path)).ok()
    }

    pub fn write(&self, path: &str, text: &str) {
        fs::write(self.host(path), text).unwrap();
    }

    /// Unlike [`Self::write`], it never lets an agent find the file empty or half written.
    pub fn replace(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let beside = self.dir.path().join("replacement");
        fs::write(&beside, bytes).unwrap();
        fs::rename(beside, self.host(path)).unwrap();
    }

    #[track_caller]
    pub fn wait_for_file(&self, path: &str, text: &str) {
        wait_until(&format!("{path} to hold {text:?}"), || self.read(path).as_deref() == Some(text));
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(HOLDFAST);
        command.current_dir(self.dir.path()).stdin(Stdio::null());
        command.env("HOLDFAST_STATE_DIR", self.state()).env("HOLDFAST_NODE", &self.name);
        command.args(args.iter().map(|arg| self.expand(arg)));
        command
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(args))
    }

    /// Runs a command that must exit 0, and gives its standard output.
    #[track_caller]
    pub fn ok(&self, args: &[&str]) -> String {
        self.run(args).exits(0).out
    }

    /// Runs a command with `--json` that must exit with `code`.
    #[track_caller]
    pub fn json(&self, args: &[&str], code: i32) -> Value {
        self.run(&[&["--json"], args].concat()).exits(code).json()
    }

    #[track_caller]
    pub fn apply(&self, code: i32) -> Value {
        self.json(&["apply", "site"], code)
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        self.run(&["status", "--json"]).json()
    }

    #[track_caller]
    pub fn wait_ready(&self) {
        wait_until("the node to be ready", || self.status()["ready"] == true);
    }

    /// Starts `holdfast run ARGS` on a free loopback port, and returns once it listens.
    #[track_caller]
    pub fn agent(&self, args: &[&str]) -> Agent {
        Agent::start(self.command(&[&["run", "--listen", "127.0.0.1:0"], args].concat()), self.dir.path())
    }
}

#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), out: text(&output.stdout), err: text(&output.stderr) }
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "stdout:\n{}\nstderr:\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in:\n{}\n{}", self.out, self.err);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error} in:\n{}\n{}", self.out, self.err))
    }
}

/// A running agent. It is killed when dropped, and its log is printed if the test is failing.
pub struct Agent {
    pub child: Child,
    /// `http://127.0.0.1:PORT`.
    pub url: String,
    log: PathBuf,
}

impl Agent {
    #[track_caller]
    pub fn start(mut command: Command, log_dir: &Path) -> Self {
        let (file, log) = tempfile::Builder::new().suffix(".log").tempfile_in(log_dir).unwrap().keep().unwrap();
        let child = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let mut agent = Self { child, url: String::new(), log };
        let address = regex::Regex::new(r"(https?://(?:127\.0\.0\.1|0\.0\.0\.0|192\.0\.2\.1):\d+)/").unwrap();
        agent.url = wait_for("the agent to listen", || {
            assert!(agent.child.try_wait().unwrap().is_none(), "the agent exited");
            address.captures(&agent.log()).map(|found| found[1].replace("0.0.0.0", "127.0.0.1"))
        });
        agent
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Sends SIGTERM, and requires a clean exit.
    #[track_caller]
    pub fn stop(mut self) {
        self.signal(Signal::TERM);
        let status = wait_for("the agent to stop", || self.child.try_wait().unwrap());
        assert!(status.success(), "{status}");
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the agent's log:\n{}", self.log());
        }
    }
}
