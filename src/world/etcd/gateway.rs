//! Requests to one member of etcd, through its JSON gateway.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Identity, Response, StatusCode, header, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use super::wire::{self, Problem, Range, Streamed, Token, Watched};
use crate::host::http;
use crate::world::EtcdConfig;

/// A member that takes longer than this to confirm a read counts as lost.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(4);

const NO_GATEWAY: &str = "it answered 404, so it is not a client URL of etcd, or etcd's JSON gateway is off. With \
                          --config-file, etcd needs `enable-grpc-gateway: true` in that file";

#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The request did not reach etcd, so the request is safe to repeat.
    #[error("{0}")]
    Unreached(String),
    /// The request may or may not have been carried out.
    #[error("{0}")]
    Lost(String),
    #[error("{0}")]
    Unauthenticated(String),
    /// etcd has too much to do, and has not carried out the request.
    #[error("{0}")]
    Busy(String),
    /// etcd works, and says no.
    #[error("{0}")]
    Refused(String),
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let fault = if error.is_connect() { Self::Unreached } else { Self::Lost };
        fault(http::cause(error).to_string())
    }
}

impl From<Problem> for Fault {
    fn from(Problem { code, message }: Problem) -> Self {
        // The codes are the statuses of gRPC. Some causes share a code with others, and only their text tells them apart.
        match code {
            16 => Self::Unauthenticated(message),
            _ if message.contains("revision of auth store is old") => Self::Unauthenticated(message),
            _ if message.contains("user name is empty") => {
                Self::Unauthenticated(format!("{message}; its authentication is on, so give --etcd-credentials"))
            }
            8 if message.contains("too many requests") => Self::Busy(message),
            3 | 7 | 8 | 9 | 11 => Self::Refused(message),
            _ => Self::Lost(message),
        }
    }
}

#[derive(Clone)]
enum Session {
    NotLoggedIn,
    /// etcd's authentication is off, so it neither gives nor accepts a token.
    Anonymous,
    Token(String),
}

pub struct Member {
    pub url: String,
    client: Client,
    /// The body of a request for a token.
    login: Option<Value>,
    session: Mutex<Session>,
    /// Tells the follower to connect again, because a write to this member failed.
    pub reconnect: Notify,
}

/// The first member to confirm a read. All are asked at once, so that a silent one delays nothing.
///
/// The certificates and credentials are read each time, which is how renewed ones come into use.
pub async fn connect(config: &EtcdConfig) -> Result<Arc<Member>> {
    let (client, login) = (client(config)?, config.credentials.as_deref().map(login).transpose()?);
    let mut attempts = JoinSet::new();
    for url in config.urls.iter().cloned() {
        let (client, login, root) = (client.clone(), login.clone(), config.root());
        let member = Member { url, client, login, session: Mutex::new(Session::NotLoggedIn), reconnect: Notify::new() };
        attempts.spawn(async move {
            match member.revision(&root).await {
                Ok(_) => Ok(Arc::new(member)),
                Err(fault) => Err(format!("{}: {fault}", member.url)),
            }
        });
    }
    let mut faults = Vec::new();
    while let Some(attempt) = attempts.join_next().await {
        match attempt? {
            Ok(member) => return Ok(member),
            Err(fault) => faults.push(fault),
        }
    }
    faults.sort();
    Err(anyhow!(faults.join("; ")))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}

fn client(config: &EtcdConfig) -> Result<Client> {
    http::install_tls();
    let mut builder = Client::builder().no_proxy().redirect(redirect::Policy::none());
    if let Some(path) = &config.ca {
        let authorities = Certificate::from_pem_bundle(&read(path)?).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} holds no PEM certificate", path.display());
        builder = builder.tls_certs_only(authorities);
    } else if config.urls.iter().all(|url| url.starts_with("http:")) {
        // Loading the system's authorities takes time and memory, and fails on a host that has none.
        builder = builder.tls_certs_only([]);
    }
    if let Some(cert) = &config.cert {
        let key = config.key.as_deref().map(read).transpose()?.unwrap_or_default();
        let identity = Identity::from_pem(&[read(cert)?, key].join(&b'\n'));
        let unfit = || format!("{} and --etcd-key are not a PEM certificate and its key", cert.display());
        builder = builder.identity(identity.with_context(unfit)?);
    }
    Ok(builder.build()?)
}

fn login(path: &Path) -> Result<Value> {
    let text = String::from_utf8(read(path)?).unwrap_or_default();
    let pair = text.lines().find(|line| !line.trim().is_empty()).and_then(|line| line.split_once(':'));
    let (name, password) = pair.with_context(|| format!("{} must hold one line, user:password", path.display()))?;
    Ok(json!({"name": name.trim(), "password": password}))
}

impl Member {
    /// The cluster's revision. Only a member that is in touch with a quorum can answer.
    pub async fn revision(&self, root: &str) -> Result<u64, Fault> {
        let request = json!({"key": wire::base64(root), "count_only": true});
        Ok(self.call::<Range>("kv/range", &request, PROBE_TIMEOUT).await?.header.revision)
    }

    pub async fn call<T: DeserializeOwned>(&self, route: &str, body: &Value, limit: Duration) -> Result<T, Fault> {
        within(limit, async { parse(&self.request(route, body).await?.bytes().await?) }).await
    }

    /// Every change under `root` from this revision on.
    pub async fn watch(&self, root: &str, from: u64) -> Result<Watch, Fault> {
        let range = json!({"key": wire::base64(root), "range_end": wire::end(root), "start_revision": from});
        let response = within(PROBE_TIMEOUT, self.request("watch", &json!({"create_request": range}))).await?;
        Ok(Watch { response, buffer: Vec::new(), searched: 0 })
    }

    /// Logs in at first, when the token has run out, and when etcd's authentication has been turned on or off.
    async fn request(&self, route: &str, body: &Value) -> Result<Response, Fault> {
        let Some(login) = &self.login else { return self.post(route, body, &Session::Anonymous).await };
        let session = self.session.lock().clone();
        if !matches!(session, Session::NotLoggedIn) {
            match self.post(route, body, &session).await {
                Err(Fault::Unauthenticated(_)) => {}
                answered => return answered,
            }
        }
        let session = match self.post("auth/authenticate", login, &Session::Anonymous).await {
            Ok(response) => Session::Token(parse::<Token>(&response.bytes().await?)?.token),
            Err(Fault::Refused(why)) if why.contains("authentication is not enabled") => Session::Anonymous,
            Err(fault) => return Err(fault),
        };
        *self.session.lock() = session.clone();
        self.post(route, body, &session).await
    }

    async fn post(&self, route: &str, body: &Value, session: &Session) -> Result<Response, Fault> {
        let mut request = self.client.post(format!("{}/v3/{route}", self.url)).json(body);
        if let Session::Token(token) = session {
            request = request.header(header::AUTHORIZATION, token);
        }
        let response = request.send().await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.text().await?;
        if let Ok(problem) = serde_json::from_str::<Problem>(&body) {
            return Err(problem.into());
        }
        let answered = format!("it answered {status}: {:.200}", body.lines().next().unwrap_or_default());
        Err(match status {
            StatusCode::NOT_FOUND => Fault::Unreached(NO_GATEWAY.into()),
            StatusCode::TOO_MANY_REQUESTS => Fault::Busy(answered),
            _ => Fault::Lost(answered),
        })
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Fault::Lost(format!("no answer within {} s", limit.as_secs()));
    tokio::time::timeout(limit, work).await.map_err(late)?
}

/// The error leaves out serde's message, which could quote a value.
fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Fault> {
    serde_json::from_slice(body).map_err(|_| Fault::Lost("the answer is not that of etcd's JSON gateway".into()))
}

pub struct Watch {
    response: Response,
    buffer: Vec<u8>,
    /// How much of `buffer` is known to hold no newline.
    searched: usize,
}

impl Watch {
    /// Loses nothing if it is dropped before it is done.
    pub async fn next(&mut self) -> Result<Watched, Fault> {
        let end = loop {
            if let Some(offset) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
                break self.searched + offset + 1;
            }
            self.searched = self.buffer.len();
            let chunk = self.response.chunk().await?.ok_or_else(|| Fault::Lost("it closed the watch".into()))?;
            self.buffer.extend_from_slice(&chunk);
        };
        let rest = self.buffer.split_off(end);
        self.searched = 0;
        match parse(&std::mem::replace(&mut self.buffer, rest))? {
            Streamed { error: Some(problem), .. } => Err(problem.into()),
            Streamed { result, .. } => match result.unwrap_or_default() {
                watched if !watched.canceled => Ok(watched),
                watched if watched.cancel_reason.is_empty() => Err(Fault::Lost("its history was compacted".into())),
                watched => Err(Fault::Lost(watched.cancel_reason)),
            },
        }
    }
}
