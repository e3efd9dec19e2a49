//! One connection to a remote: its refs, a download or a push.

use std::cell::{Cell, RefCell};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use git2::{
    AutotagOption, CertificateCheckStatus, Direction, ErrorCode, FetchOptions, Oid, ProxyOptions, PushOptions,
    RemoteCallbacks, RemoteRedirect, Repository,
};

use super::address::{Address, Protocol};
use super::credentials::{self, Credential, GitAccess};
use super::headline::headline;
use super::hosts::KnownHost;
use super::library::{self, cause, is_damage};
use crate::model::Cancel;

/// Ends a transfer that trickles and so never meets the timeout for a stall.
const LONGEST_TRANSFER: Duration = Duration::from_secs(60 * 60);
const MOST_REMOTE_TEXT: usize = 2000;
const HANG_UPS: [&str; 4] = ["syscall failure", "early EOF", "reset by peer", "Broken pipe"];

#[derive(Clone)]
pub struct Remote {
    address: Address,
    access: GitAccess,
    /// The directory of this remote's cache and known hosts.
    dir: PathBuf,
}

/// A download passed its limit.
#[derive(Debug, thiserror::Error)]
#[error("it is too large")]
pub struct TooLarge;

/// What libgit2's callbacks need, and what they have to tell.
struct Callbacks<'a> {
    protocol: &'a Protocol,
    candidates: Vec<Credential>,
    host: Option<KnownHost>,
    cancel: &'a Cancel,
    deadline: Instant,
    most_bytes: Cell<usize>,
    /// Why a callback ended the connection. libgit2 would put words of its own in place of it.
    abort_reason: RefCell<Option<anyhow::Error>>,
    /// The start of what the remote printed.
    remote_output: RefCell<Vec<u8>>,
}

pub struct Session<'a, 'repo> {
    remote: &'a mut git2::Remote<'repo>,
    callbacks: &'a Callbacks<'a>,
}

impl Remote {
    pub fn new(address: Address, access: GitAccess, dir: PathBuf) -> Self {
        Self { address, access, dir }
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Opens a remote that is on this machine. It is read in place, with nothing to fetch or to cache.
    pub fn open_local(&self) -> Option<Result<Repository>> {
        let path = self.address.local()?;
        Some(library::open(path).map_err(|error| anyhow!("cannot open {}: {}", self.address, cause(&error))))
    }

    /// Objects are fetched into `repo`, or pushed from it.
    pub fn connect<T>(
        &self,
        repo: &Repository,
        direction: Direction,
        cancel: &Cancel,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        self.address.check()?;
        let doing = if direction == Direction::Push { "push to" } else { "fetch" };
        self.connect_and_run(repo, direction, cancel, work).with_context(|| format!("cannot {doing} {}", self.address))
    }

    fn connect_and_run<T>(
        &self,
        repo: &Repository,
        direction: Direction,
        cancel: &Cancel,
        work: impl FnOnce(&mut Session) -> Result<T>,
    ) -> Result<T> {
        let callbacks = self.prepare(cancel)?;
        let url = self.address.local().map_or_else(|| self.address.to_string(), |path| path.display().to_string());
        let mut remote = repo.remote_anonymous(&url)?;
        let remote = &mut remote;
        let connect = || { remote }.connect_auth(direction, Some(callbacks.for_libgit2()), Some(proxy()));
        let connected = match &callbacks.host {
            Some(host) => {
                host.write_to(&self.dir)?;
                library::with_home(&self.dir, connect)?
            }
            None => connect(),
        };
        let mut connection = connected.map_err(|error| callbacks.explain(error))?;
        work(&mut Session { remote: connection.remote(), callbacks: &callbacks })
    }

    fn prepare<'a>(&'a self, cancel: &'a Cancel) -> Result<Callbacks<'a>> {
        let protocol = &self.address.protocol;
        let host = match protocol {
            Protocol::Ssh { host, port } => Some(KnownHost::look_up(host, *port, self.access.known_hosts.as_deref())?),
            _ => None,
        };
        if let (Protocol::Https, Some(ca)) = (protocol, &self.access.ca) {
            library::trust(ca)?;
        }
        Ok(Callbacks {
            protocol,
            candidates: credentials::candidates(&self.access, protocol)?,
            host,
            cancel,
            deadline: Instant::now() + LONGEST_TRANSFER,
            most_bytes: Cell::new(usize::MAX),
            abort_reason: RefCell::default(),
            remote_output: RefCell::default(),
        })
    }
}

impl Session<'_, '_> {
    /// Every ref of the remote, by its full name.
    pub fn heads(&self) -> Result<Vec<(String, Oid)>> {
        let heads = self.remote.list()?.iter();
        Ok(heads.filter_map(|head| Some((library::name_of(head)?.to_owned(), head.oid()))).collect())
    }

    /// Downloads these refs with their history.
    pub fn download(&mut self, refs: &[&str]) -> Result<()> {
        self.download_to_depth(refs, 0)
    }

    /// Downloads only the commits that these refs name. Fails with [`TooLarge`] past `most_bytes`.
    pub fn download_tips(&mut self, refs: &[&str], most_bytes: usize) -> Result<()> {
        self.callbacks.most_bytes.set(most_bytes);
        self.download_to_depth(refs, 1)
    }

    fn download_to_depth(&mut self, refs: &[&str], depth: i32) -> Result<()> {
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(self.callbacks.for_libgit2())
            .proxy_options(proxy())
            .follow_redirects(RemoteRedirect::None);
        options.download_tags(AutotagOption::None).depth(depth);
        let specs: Vec<_> = refs.iter().map(|name| format!("{name}:{name}")).collect();
        self.remote.download(&specs, Some(&mut options)).map_err(|error| self.callbacks.explain(error))
    }

    /// Succeeds only if the remote says that it took the update, which libgit2's own result does not tell.
    pub fn push(&mut self, refspec: &str) -> Result<()> {
        let answer = RefCell::new(None);
        let mut callbacks = self.callbacks.for_libgit2();
        callbacks.push_update_reference(|_, refusal| {
            answer.replace(Some(refusal.map(str::to_owned)));
            Ok(())
        });
        let mut options = PushOptions::new();
        options.remote_callbacks(callbacks).proxy_options(proxy()).follow_redirects(RemoteRedirect::None);
        self.remote.push(&[refspec], Some(&mut options)).map_err(|error| self.callbacks.explain(error))?;
        match answer.take().context("the remote did not say whether it took the push")? {
            None => Ok(()),
            Some(why) => {
                let remote_output = String::from_utf8_lossy(&self.callbacks.remote_output.borrow()).into_owned();
                let lines = remote_output.lines().map(|line| format!("\n{}", headline(line.trim_end())));
                bail!("the remote refused it ({}){}", headline(&why), lines.collect::<String>())
            }
        }
    }
}

impl Callbacks<'_> {
    fn for_libgit2(&self) -> RemoteCallbacks<'_> {
        let mut callbacks = RemoteCallbacks::new();
        let mut tried = 0;
        callbacks.credentials(move |_, user, kinds| {
            self.abort_on_error(credentials::answer(&self.candidates, &mut tried, self.protocol, user, kinds))
        });
        // Left unset for TLS, where libgit2 verifies by itself and only then gives its refusal a code of its own.
        if let Some(host) = &self.host {
            callbacks.certificate_check(|certificate, _| {
                self.abort_on_error(
                    host.verify(certificate.as_hostkey().and_then(|key| key.hostkey()).unwrap_or_default()),
                )?;
                Ok(CertificateCheckStatus::CertificateOk)
            });
        }
        callbacks.transfer_progress(|progress| self.abort_on_error(self.may_go_on(progress.received_bytes())).is_ok());
        callbacks.sideband_progress(|text| {
            let mut remote_output = self.remote_output.borrow_mut();
            let room = MOST_REMOTE_TEXT - remote_output.len();
            remote_output.extend(text.iter().take(room));
            self.abort_on_error(self.may_go_on(0)).is_ok()
        });
        callbacks
    }

    fn may_go_on(&self, received: usize) -> Result<()> {
        ensure!(!self.cancel.is_cancelled(), "the agent is stopping");
        ensure!(Instant::now() < self.deadline, "it took over {}", humantime::format_duration(LONGEST_TRANSFER));
        ensure!(received <= self.most_bytes.get(), TooLarge);
        Ok(())
    }

    fn abort_on_error<T>(&self, result: Result<T>) -> Result<T, git2::Error> {
        result.map_err(|abort_reason| {
            self.abort_reason.replace(Some(abort_reason));
            git2::Error::from_str("ended by a callback")
        })
    }

    /// Keeps libgit2's error only where callers branch on it; its `Display` ends in numeric codes.
    fn explain(&self, error: git2::Error) -> anyhow::Error {
        let (code, error) = (error.code(), anyhow::Error::from(error));
        let words = cause(&error);
        match self.abort_reason.take() {
            Some(abort_reason) => abort_reason,
            None if is_damage(&error) => error,
            None if code == ErrorCode::Certificate => anyhow!(
                "its certificate is not trusted, has expired or is for another host; if a private authority signed it, \
                 name that with --git-ca"
            ),
            // The cause varies from try to try. One wording keeps a long outage from being logged again each time.
            None if HANG_UPS.iter().any(|sign| words.contains(sign)) => anyhow!("the connection was closed"),
            None => anyhow!(words),
        }
    }
}

/// From `https_proxy` and its like.
fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}

/// Runs `work` on a thread that is left behind on cancellation, since libgit2 cannot be woken from a connect or a read.
pub fn interruptibly<T: Send + 'static>(
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    within(Duration::MAX, cancel, work)
}

/// As [`interruptibly`], and the thread is also left behind once `limit` has passed.
pub fn within<T: Send + 'static>(
    limit: Duration,
    cancel: &Cancel,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let started = Instant::now();
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().name("fetch".to_owned()).spawn(move || drop(sender.send(work())))?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(100)) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) if started.elapsed() >= limit => bail!("it gave no answer"),
            Err(RecvTimeoutError::Timeout) => ensure!(!cancel.is_cancelled(), "the agent is stopping"),
            Err(RecvTimeoutError::Disconnected) => bail!("the fetch ended with no result"),
        }
    }
}
