//! Running a script on another host through the system's `ssh`, and telling how far it got when that fails.

use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use serde::de::DeserializeOwned;

use super::destination::Destination;
use super::script::{self, Script};
use crate::api;
use crate::cli::failure::{Exit, Failure, Result};
use crate::cli::output;

/// What `ssh` exits with when it has failed itself.
const SSH_FAILED: i32 = 255;
const MOST_ERROR_BYTES: u64 = 1 << 20;
/// An answer that is held in memory. A plan of 100,000 resources with their diffs is far smaller.
const MOST_ANSWER_BYTES: u64 = 512 << 20;

/// Without these a host that has gone dark holds the command for minutes or for ever. Each is given only if `ssh -G`
/// shows the value for "not set", so that the user's own configuration wins.
const TIMEOUTS: [(&str, &str); 2] =
    [("connecttimeout none", "-oConnectTimeout=15"), ("serveraliveinterval 0", "-oServerAliveInterval=10")];

/// What a host's entry in `~/.ssh/config` may ask for a login, and a command must do without. `scp` does the same.
const NO_LOGIN: [&str; 4] = ["-T", "-oRemoteCommand=none", "-oClearAllForwardings=yes", "-oPermitLocalCommand=no"];

/// It runs in a shell, whose trap turns the echo back on after Ctrl-C too.
const ASK_PASSWORD: &str = r#"exec </dev/tty 2>/dev/tty; saved=$(stty -g) || exit
trap 'stty "$saved"; echo >&2' EXIT; trap 'exit 1' INT TERM
stty -echo; printf 'Password for sudo: ' >&2; IFS= read -r password && printf '%s\n' "$password""#;

/// How `ssh` is run, for any host.
#[derive(Clone)]
pub struct Ssh {
    /// The program and its first arguments.
    command: Vec<String>,
    /// With its newline.
    sudo_password: Option<Vec<u8>>,
    may_prompt: bool,
}

/// The way to one host. Each script is a run of `ssh`.
#[derive(Clone)]
pub struct Link {
    pub host: Destination,
    ssh: Ssh,
    options: Vec<String>,
}

/// How a script that began has ended.
pub struct Answer {
    pub code: i32,
    pub out: Vec<u8>,
    pub err: String,
}

/// Why there is no answer.
#[derive(Debug)]
pub enum NoAnswer {
    /// The script never began, because `ssh` did not get through.
    Unreachable(Failure),
    /// The script began, and may have done any part of its work.
    Lost(Failure),
    /// The host lacks something, or the trouble is on this machine.
    Other(Failure),
}

impl From<NoAnswer> for Failure {
    fn from(no_answer: NoAnswer) -> Self {
        let (NoAnswer::Unreachable(failure) | NoAnswer::Lost(failure) | NoAnswer::Other(failure)) = no_answer;
        failure
    }
}

impl From<io::Error> for NoAnswer {
    fn from(error: io::Error) -> Self {
        Self::Other(error.into())
    }
}

impl Ssh {
    /// `HOLDFAST_SSH` takes the place of `ssh`, as `GIT_SSH_COMMAND` does for git.
    pub fn new(ask_sudo: bool) -> Result<Self> {
        let text = std::env::var("HOLDFAST_SSH").ok().filter(|text| !text.trim().is_empty());
        let command = shlex::split(text.as_deref().unwrap_or("ssh")).filter(|words| !words.is_empty());
        let command =
            command.ok_or_else(|| Failure::usage("HOLDFAST_SSH is not a command; write one such as `ssh -F FILE`"))?;
        Ok(Self { command, may_prompt: true, sudo_password: ask_sudo.then(ask_password).transpose()? })
    }

    /// For several hosts at once, whose questions could not be told apart.
    pub fn without_prompts(self) -> Self {
        Self { may_prompt: false, ..self }
    }

    pub fn to(&self, host: &Destination) -> Link {
        let mut link = Link { host: host.clone(), ssh: self.clone(), options: NO_LOGIN.map(str::to_owned).into() };
        // In batch mode Debian's ssh has another default, which would look like the user's choice.
        let shown = link.command(&["-G", "-oBatchMode=no"]).stdin(Stdio::null()).output();
        let settings = shown.map(|ran| ran.stdout).unwrap_or_default();
        link.options.extend((!self.may_prompt).then(|| "-oBatchMode=yes".to_owned()));
        let is_unset = |unset: &str| String::from_utf8_lossy(&settings).lines().any(|line| line == unset);
        link.options.extend(TIMEOUTS.iter().filter(|(unset, _)| is_unset(unset)).map(|(_, it)| (*it).to_owned()));
        link
    }
}

fn ask_password() -> Result<Vec<u8>> {
    let asked = Command::new("sh").args(["-c", ASK_PASSWORD]).output()?;
    match asked.status.success() {
        true => Ok(asked.stdout),
        false => Err(Failure::usage("--ask-sudo got no password; it needs a terminal to ask on")),
    }
}

impl Link {
    /// Every script logs in anew, even if the user's configuration shares connections.
    pub fn unshared(&self) -> Self {
        self.with(["-S", "none"].map(str::to_owned))
    }

    /// Scripts share one login until the result is dropped, so that a password is asked for once.
    pub fn shared(&self) -> Result<Shared> {
        let directory = tempfile::tempdir()?;
        let socket: PathBuf = directory.path().join("ssh");
        let socket = socket.to_string_lossy().replace('%', "%%");
        let link = self.with(["-oControlMaster=auto", "-oControlPersist=60", "-S", &socket].map(str::to_owned));
        Ok(Shared { link, _directory: directory })
    }

    fn with(&self, options: impl IntoIterator<Item = String>) -> Self {
        let mut link = self.clone();
        link.options.extend(options);
        link
    }

    fn command(&self, options: &[&str]) -> Command {
        let mut command = Command::new(&self.ssh.command[0]);
        command.args(&self.ssh.command[1..]).args(&self.options).args(options).arg("--").arg(self.host.to_string());
        command
    }

    pub fn run(&self, script: Script) -> Result<Answer, NoAnswer> {
        self.run_noting_start(script, || {})
    }

    /// Calls `began` when the script has begun.
    pub fn run_noting_start(&self, script: Script, began: impl FnOnce()) -> Result<Answer, NoAnswer> {
        let mut out = Vec::new();
        let answer = self.stream(script, |printed| {
            began();
            if printed.take(MOST_ANSWER_BYTES).read_to_end(&mut out)? as u64 == MOST_ANSWER_BYTES {
                return Err(Failure::failed(format!("the answer of {} is over the limit of 512 MiB", self.host)));
            }
            Ok(true)
        })?;
        Ok(Answer { out, ..answer })
    }

    /// Hands the script's standard output to `read`, which tells whether it wanted all of it.
    pub fn stream(&self, script: Script, read: impl FnOnce(&mut dyn Read) -> Result<bool>) -> Result<Answer, NoAnswer> {
        let mark = format!("holdfast-{:032x}", fastrand::u128(..));
        // A file and not a pipe, which a master connection that stays behind could keep open.
        let mut errors = tempfile::tempfile()?;
        let mut child = self.spawn(script, &mark, errors.try_clone()?)?;
        let mut printed = BufReader::new(child.stdout.take().expect("it was piped"));
        let began = (&mut printed).split(b'\n').map_while(io::Result::ok).any(|line| line == mark.as_bytes());
        let wanted_all = if began { read(&mut printed) } else { Ok(true) };
        if !matches!(wanted_all, Ok(true)) {
            let _ = child.kill();
        }
        let status = child.wait()?;
        if !wanted_all.map_err(NoAnswer::Other)? {
            return Ok(Answer { code: 0, out: Vec::new(), err: String::new() });
        }
        let mut err = Vec::new();
        errors.rewind()?;
        errors.take(MOST_ERROR_BYTES).read_to_end(&mut err)?;
        let err = String::from_utf8_lossy(&err).replace("\r\n", "\n").trim_end().to_owned();
        match status.code().unwrap_or(SSH_FAILED) {
            SSH_FAILED if began => Err(NoAnswer::Lost(Failure::unavailable(quoting(
                format!("the connection to {} was lost, so the work there may or may not be done", self.host),
                &err,
            )))),
            code if began => Ok(Answer { code, out: Vec::new(), err }),
            code => Err(self.not_begun(code, &err)),
        }
    }

    fn spawn(&self, script: Script, mark: &str, errors: std::fs::File) -> Result<Child, NoAnswer> {
        let password = self.ssh.sudo_password.clone();
        let mut command = self.command(&[]);
        command.arg(script.command_line(mark, password.is_some()));
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors).spawn().map_err(|error| {
                let remedy = if error.kind() == io::ErrorKind::NotFound { "; install OpenSSH's client" } else { "" };
                NoAnswer::Other(Failure::failed(format!("cannot run {}: {error}{remedy}", self.ssh.command[0])))
            })?;
        let (mut sent, input) = (child.stdin.take().expect("it was piped"), script.input);
        // Every script that takes input checks that it has all of it, so an error here shows in its answer.
        std::thread::Builder::new().spawn(move || {
            sent.write_all(&password.unwrap_or_default())?;
            input.map_or(Ok(0), |mut input| io::copy(&mut input, &mut sent))
        })?;
        Ok(child)
    }

    fn not_begun(&self, code: i32, err: &str) -> NoAnswer {
        let host = &self.host;
        let message = match code {
            SSH_FAILED => {
                let (earlier, last) = err.rsplit_once('\n').unwrap_or(("", err));
                let cause = if last.is_empty() { "ssh gave no reason" } else { last.trim_start_matches("ssh: ") };
                let headline = format!("cannot reach {host}: {cause}");
                return NoAnswer::Unreachable(Failure::unavailable(quoting(headline, earlier)));
            }
            script::NO_SUDO => format!("{host} has no sudo; log in as root, or install it"),
            script::SUDO_REFUSES if self.ssh.sudo_password.is_none() && err.contains("password") => {
                format!("sudo on {host} wants a password; give --ask-sudo")
            }
            script::SUDO_REFUSES => format!("nothing can be run as root on {host}"),
            script::NO_HOLDFAST => format!("Holdfast is not installed on {host}; run `holdfast bootstrap {host}`"),
            _ => format!("the shell on {host} exited with {code} before the command began"),
        };
        NoAnswer::Other(Failure::failed(quoting(message, err)))
    }
}

pub struct Shared {
    pub link: Link,
    _directory: tempfile::TempDir,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let _ = self.link.command(&["-O", "exit"]).stdin(Stdio::null()).output();
    }
}

fn quoting(headline: String, printed: &str) -> String {
    if printed.is_empty() { headline } else { format!("{headline}\n{printed}") }
}

impl Answer {
    /// A crash or a signal is a failure like any other.
    pub fn exit(&self) -> Exit {
        [Exit::Done, Exit::Refused, Exit::NotConverged]
            .into_iter()
            .find(|exit| *exit as i32 == self.code)
            .unwrap_or(Exit::Failed)
    }

    /// The result of a command that was given `--json`, or the error that it printed in its place.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if let Ok(api::Failure { mut error }) = serde_json::from_slice(&self.out) {
            if error.message.starts_with("unexpected argument") || error.message.starts_with("unrecognized subcommand")
            {
                let cause = output::first_line(&error.message);
                error.message = format!("the host's Holdfast is too old for this ({cause}); upgrade it first");
            }
            return Err(error.into());
        }
        serde_json::from_slice(&self.out).map_err(|error| match self.out.is_empty() {
            true => self.failure("the command"),
            false => Failure::failed(quoting(format!("cannot read the host's answer: {error}"), &self.err)),
        })
    }

    /// The standard output of a script that has to succeed.
    pub fn success(self, what: &str) -> Result<Vec<u8>> {
        if self.code == 0 { Ok(self.out) } else { Err(self.failure(what)) }
    }

    /// What a command that failed said on standard error, as a failure with its exit code.
    pub fn failure(&self, what: &str) -> Failure {
        let message = match self.err.split_once("error: ").filter(|(before, _)| before.is_empty()) {
            Some((_, message)) => message.replace("\n  ", "\n"),
            None => quoting(format!("{what} exited with {}", self.code), &self.err),
        };
        if self.exit() == Exit::Refused { Failure::refused(message) } else { Failure::failed(message) }
    }

    /// Passes on what the host printed to standard error.
    pub fn show_remarks(&self) {
        let mut text = output::Text::for_stderr();
        text.block(0, output::PLAIN, &self.err).eprint();
    }
}
