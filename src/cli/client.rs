//! Asking the node. The control socket is tried first; if nobody serves it, this process opens the database and serves
//! it until the client is dropped. Commands drop the client before they print, so that a pager holds nothing.

use std::future::Future;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::time::Duration;

use axum::body::Bytes;
use hyper::Response;
use hyper::body::{Body, Incoming};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::config::Config;
use super::failure::{Failure, Result};
use super::holder::{self, Holder, LockWait, Reservation, SOCKET};
use super::output;
use super::transport::{self, Call, Unanswered};
use crate::store::{self, Store};
use crate::{agent, api, web};

/// How often a call is sent again after the holder died on it. The call itself may be what kills it.
const MAX_CUTS: usize = 3;

pub struct Client<'a> {
    pub config: &'a Config,
    state_dir: PathBuf,
    /// Whether a missing database is made, or an empty one in memory stands in for it.
    creates: bool,
    own: Option<Own>,
    /// Caught from the first time that this process holds the database.
    signals: Option<Signals>,
    interrupted: bool,
    runtime: Runtime,
}

struct Own {
    holder: Holder,
    socket: PathBuf,
}

/// The requests to stop.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn catch(runtime: &Runtime) -> Result<Self> {
        let _inside = runtime.enter();
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
    }
}

pub fn runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

/// The body of an answer, as it arrives.
pub struct Answer {
    pub response: Response<Incoming>,
    unread: Vec<u8>,
}

impl<'a> Client<'a> {
    /// For a command that leaves a machine with no state as it is.
    pub fn reading(config: &'a Config) -> Result<Self> {
        let (state_dir, runtime) = (config.state_dir()?, runtime()?);
        Ok(Self { config, state_dir, creates: false, own: None, signals: None, interrupted: false, runtime })
    }

    pub fn writing(config: &'a Config) -> Result<Self> {
        let mut client = Self::reading(config)?;
        client.creates = true;
        Ok(client)
    }

    pub fn ask<T: DeserializeOwned>(&mut self, call: &Call) -> Result<T> {
        let answer = self.send(call)?;
        decode(&self.rest(answer)?)
    }

    /// Gives the answer if it is a success, and otherwise its error.
    pub fn send(&mut self, call: &Call) -> Result<Answer> {
        let lock_wait = LockWait::new(&self.state_dir, self.config.lock_wait);
        let mut cuts = 0;
        loop {
            match self.attempt(call, &lock_wait)? {
                Ok(response) => return self.checked(Answer { response, unread: Vec::new() }),
                Err(Unanswered::Unread) if self.own.is_none() => {
                    self.own = self.hold()?;
                    if self.own.is_none() {
                        lock_wait.sleep()?;
                    }
                }
                Err(Unanswered::Cut) if call.repeatable && cuts < MAX_CUTS => cuts += 1,
                Err(Unanswered::Unread | Unanswered::Cut) => return Err(cut_short()),
                Err(Unanswered::Unreachable(error)) => return Err(self.unreachable(&error)),
            }
        }
    }

    fn attempt(&mut self, call: &Call, lock_wait: &LockWait) -> Result<Result<Response<Incoming>, Unanswered>> {
        let socket = self.own.as_ref().map_or_else(|| self.state_dir.join(SOCKET), |own| own.socket.clone());
        let stream = match self.wait(transport::connect(&socket))? {
            Ok(stream) => stream,
            Err(unanswered) => return Ok(Err(unanswered)),
        };
        let limit = if call.slow || self.own.is_some() { Duration::MAX } else { self.config.lock_wait };
        let exchange = transport::exchange(stream, call.request()?);
        self.wait(async { tokio::time::timeout(limit, exchange).await })?.map_err(|_| lock_wait.timed_out())
    }

    fn checked(&mut self, answer: Answer) -> Result<Answer> {
        if answer.response.status().is_success() {
            return Ok(answer);
        }
        Err(decode::<api::Failure>(&self.rest(answer)?)?.error.into())
    }

    fn unreachable(&self, error: &std::io::Error) -> Failure {
        let remedy = match error.kind() {
            std::io::ErrorKind::PermissionDenied => "Run this as the directory's owner, which is usually root.",
            _ => "Check --state-dir.",
        };
        Failure::failed(format!("cannot reach the node in {}: {error}\n{remedy}", self.state_dir.display()))
    }

    /// Starts the node in this process, unless another has the database or is about to.
    fn hold(&mut self) -> Result<Option<Own>> {
        let mut config = self.config.agent()?;
        let (store, socket) = if !self.creates && !Store::exists(&self.state_dir) {
            // The second look is for a process that finished writing it between the first look and this one.
            if store::is_being_written_again(&self.state_dir) || Store::exists(&self.state_dir) {
                return Ok(None);
            }
            config = agent::Config { push: None, ..config };
            // An abstract address, so that not even a socket is created.
            (Store::in_memory()?, PathBuf::from(format!("\0holdfast-{:x}", fastrand::u128(..))))
        } else if Reservation::exists(&self.state_dir) {
            return Ok(None);
        } else {
            let Some(store) = holder::try_open(&self.state_dir)? else { return Ok(None) };
            (store, self.state_dir.join(SOCKET))
        };
        if self.signals.is_none() {
            self.signals = Some(Signals::catch(&self.runtime)?);
        }
        let holder = Holder::start(store, config, web::Options { socket: socket.clone(), ..Default::default() })?;
        Ok(Some(Own { holder, socket }))
    }

    /// Whoever holds the database plans and applies under its own name, so another name is refused and not ignored.
    pub fn check_node(&mut self) -> Result<()> {
        let Some(wanted) = self.config.node.clone().filter(|_| self.state_dir.join(SOCKET).exists()) else {
            return Ok(());
        };
        let status = self.ask::<api::Status>(&Call::get("/v1/status"))?;
        if status.agent && status.node != wanted {
            return Err(Failure::refused(format!(
                "the running agent is the node {}, not {wanted}\nLeave out --node, stop the agent, or use another --state-dir.",
                status.node
            )));
        }
        Ok(())
    }

    /// Settings take effect only in the process that opens the database, so warn if those typed for this command do not.
    pub fn check_typed_settings(&mut self) -> Result<()> {
        if self.config.typed.is_empty() {
            return Ok(());
        }
        let lock_wait = LockWait::new(&self.state_dir, self.config.lock_wait);
        while !self.ask::<api::Status>(&Call::get("/v1/status"))?.agent {
            if self.own.is_some() {
                return Ok(());
            }
            // Another one-shot command has the database, and will be gone soon.
            lock_wait.sleep()?;
        }
        let message =
            format!("the running agent does this with its own settings, not {}", self.config.typed.join(", "));
        if self.config.typed.iter().any(|flag| flag == "--allowed-signers") {
            return Err(Failure::refused(format!("{message}\nSet allowed_signers for the agent, or stop it first.")));
        }
        output::warn(message);
        Ok(())
    }

    /// The next bytes of an answer, or `None` at its end.
    pub fn chunk(&mut self, answer: &mut Answer) -> Result<Option<Bytes>> {
        self.wait(next_data(answer))?
    }

    pub fn rest(&mut self, mut answer: Answer) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = self.chunk(&mut answer)? {
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }

    /// The next line of an answer that is a stream of JSON, or `None` at its end.
    pub fn line<T: DeserializeOwned>(&mut self, answer: &mut Answer) -> Result<Option<T>> {
        self.wait(next_line(answer))??.map(|line| decode(&line)).transpose()
    }

    /// As `line`, for a stream with no end of its own. It also gives `None` when the holder has gone, and when this
    /// process was the holder and has made way for an agent.
    pub fn line_while_held<T: DeserializeOwned>(&mut self, answer: &mut Answer) -> Result<Option<T>> {
        let watched = self.own.is_some().then(|| self.state_dir.clone());
        let line = self.wait(async {
            tokio::select! {
                line = next_line(answer) => line.ok().flatten(),
                () = until_reserved(watched) => None,
            }
        })?;
        if line.is_none() {
            self.own = None;
        }
        line.map(|line| decode(&line)).transpose()
    }

    pub fn state_dir(&self) -> &Path {
        &self.state_dir
    }

    pub fn was_interrupted(&self) -> bool {
        self.interrupted
    }

    fn wait<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        let Some(signals) = &mut self.signals else { return Ok(self.runtime.block_on(work)) };
        let done = self.runtime.block_on(async {
            tokio::select! { biased; () = signals.next() => None, done = work => Some(done) }
        });
        done.ok_or_else(|| {
            self.interrupted = true;
            if let Some(own) = &self.own {
                own.holder.agent.stop();
            }
            Failure::failed("interrupted\n`holdfast status` tells how the node stands, and `holdfast apply` goes on.")
        })
    }
}

async fn until_reserved(state_dir: Option<PathBuf>) {
    let Some(state_dir) = state_dir else { return std::future::pending().await };
    while !Reservation::exists(&state_dir) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn next_data(answer: &mut Answer) -> Result<Option<Bytes>> {
    let mut body = Pin::new(answer.response.body_mut());
    while let Some(frame) = std::future::poll_fn(|context| body.as_mut().poll_frame(context)).await {
        if let Ok(data) = frame.map_err(|_| cut_short())?.into_data() {
            return Ok(Some(data));
        }
    }
    Ok(None)
}

async fn next_line(answer: &mut Answer) -> Result<Option<Vec<u8>>> {
    let mut searched = 0;
    loop {
        if let Some(at) = answer.unread[searched..].iter().position(|byte| *byte == b'\n') {
            let line: Vec<u8> = answer.unread.drain(..=searched + at).collect();
            searched = 0;
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line));
            }
            continue;
        }
        searched = answer.unread.len();
        let Some(data) = next_data(answer).await? else { return Ok(None) };
        answer.unread.extend_from_slice(&data);
    }
}

pub fn cut_short() -> Failure {
    Failure::unavailable(
        "the process that has the database stopped before it had answered\n\
         The work may or may not be done; `holdfast status` and `holdfast history` tell.",
    )
}

fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).map_err(|error| {
        Failure::failed(format!("cannot read the node's answer: {error}\nIf Holdfast was upgraded, restart the agent."))
    })
}
