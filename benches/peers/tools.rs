//! Timing processes, and running an agent.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

/// Runs a command that must succeed.
pub fn time(command: &mut Command) -> Duration {
    let started = Instant::now();
    let status = command.stdout(Stdio::null()).status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(status.success(), "{command:?}: {status}");
    started.elapsed()
}

/// The time of a command and its peak resident memory in MiB.
pub fn measure(command: &Command) -> (Duration, f64) {
    let report = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["-f", "%M", "-o"]).arg(report.path()).arg(command.get_program()).args(command.get_args());
    (time(&mut timed), fs::read_to_string(report.path()).unwrap().trim().parse::<f64>().unwrap() / 1024.0)
}

pub fn shell(script: &str, dir: &Path) -> Duration {
    time(Command::new("sh").args(["-c", script]).current_dir(dir))
}

pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    let mut sorted = times.to_vec();
    sorted.sort();
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

pub fn median(runs: usize, mut run: impl FnMut(usize) -> Duration) -> Duration {
    percentile(&(0..runs).map(&mut run).collect::<Vec<_>>(), 50)
}

pub fn ms(time: Duration) -> String {
    let ms = time.as_secs_f64() * 1e3;
    if ms < 20.0 { format!("{ms:.1} ms") } else { format!("{ms:.0} ms") }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(600);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn holdfast(dir: &Path, arguments: &[&str]) -> Command {
    let binary = std::env::var_os("HOLDFAST_BIN").map_or(env!("CARGO_BIN_EXE_holdfast").into(), PathBuf::from);
    let mut command = Command::new(binary);
    command.arg("--state-dir").arg(dir.join("state")).args(arguments);
    command
}

pub fn apply(dir: &Path) -> Command {
    holdfast(dir, &["apply", dir.join("site").to_str().unwrap()])
}

/// From the start of `disturb` until `path` is replaced by a file that holds `wanted`.
pub fn time_to_land(path: &Path, wanted: &str, disturb: impl FnOnce()) -> Duration {
    let events = inotify::init(CreateFlags::CLOEXEC).unwrap();
    inotify::add_watch(&events, path.parent().unwrap(), WatchFlags::MOVED_TO).unwrap();
    let started = Instant::now();
    disturb();
    while fs::read_to_string(path).ok().as_deref() != Some(wanted) {
        rustix::io::read(&events, &mut [0u8; 4096]).unwrap();
    }
    started.elapsed()
}

/// Killed when dropped.
pub struct Server(pub Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), rustix::process::Signal::TERM);
        let _ = self.0.wait();
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn client() -> reqwest::blocking::Client {
    #[allow(deprecated, reason = "it is the provider that is built in")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::blocking::Client::builder().no_proxy().build().unwrap()
}

pub struct Agent {
    server: Server,
    pub url: String,
}

impl Agent {
    /// Returns once the site in `dir` is converged and mirrored.
    pub fn start(dir: &Path, more: &[&str]) -> Self {
        let address = format!("127.0.0.1:{}", free_port());
        let mut command = holdfast(dir, &["run", dir.join("site").to_str().unwrap(), "--listen", &address]);
        command.args(more).stdout(Stdio::null()).stderr(File::create("/dev/null").unwrap());
        let agent = Self { server: Server(command.spawn().unwrap()), url: format!("http://{address}") };
        agent.wait_calm();
        agent
    }

    pub fn wait_calm(&self) {
        let client = client();
        wait_until("the agent to be ready", || {
            let status =
                client.get(format!("{}/v1/status", self.url)).send().and_then(|it| it.json::<serde_json::Value>());
            status.is_ok_and(|status| status["ready"] == true && status["mirror"]["pending"] == 0)
        });
    }

    /// A number from a file of the process in `/proc`.
    pub fn figure(&self, file: &str, label: &str) -> u64 {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.server.0.id())).unwrap();
        let line = text.lines().find_map(|line| line.strip_prefix(label)).unwrap();
        line.split_whitespace().next().unwrap().parse().unwrap()
    }

    pub fn resident_mib(&self) -> f64 {
        self.figure("status", "VmRSS:") as f64 / 1024.0
    }

    /// The time that its living threads have run for.
    pub fn cpu(&self) -> Duration {
        let tasks = fs::read_dir(format!("/proc/{}/task", self.server.0.id())).unwrap().flatten();
        let ran = tasks.filter_map(|task| fs::read_to_string(task.path().join("schedstat")).ok());
        ran.map(|text| Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())).sum()
    }
}
