//! Browsers that have signed in. A session stands for a token, so that the token itself is never in a cookie.
//!
//! Sessions are only in memory. One ends when it is 12 hours old, its token is revoked, or the agent stops.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::{HeaderMap, HeaderValue, header};
use parking_lot::Mutex;

use crate::api::unguessable;
use crate::model::Digest;

const LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// With more sessions than this, the oldest one ends.
const MAX_SESSIONS: usize = 256;

pub struct Session {
    /// The digest of the cookie's value.
    digest: Digest,
    pub token: Digest,
    pub csrf: String,
    started: Instant,
}

pub struct Sessions {
    /// Cookies are shared by all ports of a host, so each node behind a tunnel to `localhost` needs its own name.
    cookie: String,
    open: Mutex<VecDeque<Arc<Session>>>,
}

impl Sessions {
    pub fn new(node: &str, port: u16) -> Self {
        let cookie = format!("holdfast-{}", Digest::of_parts([node, &port.to_string()]).short());
        Self { cookie, open: Mutex::default() }
    }

    /// Starts a session, and gives its `Set-Cookie`.
    pub fn start(&self, token: Digest, secure: bool) -> anyhow::Result<HeaderValue> {
        let value = unguessable()?;
        let session =
            Session { digest: Digest::of(value.as_bytes()), token, csrf: unguessable()?, started: Instant::now() };
        let mut open = self.open.lock();
        open.truncate(MAX_SESSIONS - 1);
        open.push_front(Arc::new(session));
        Ok(self.set_cookie(&value, LIFETIME, secure))
    }

    /// Ends a session, and gives the `Set-Cookie` that clears it.
    pub fn end(&self, session: Option<&Session>, secure: bool) -> HeaderValue {
        self.open.lock().retain(|open| session.is_none_or(|session| open.digest != session.digest));
        self.set_cookie("", Duration::ZERO, secure)
    }

    pub fn of(&self, headers: &HeaderMap) -> Option<Arc<Session>> {
        let lines = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes);
        let cookies = lines.flat_map(|line| line.split(|byte| *byte == b';'));
        cookies
            .filter_map(|cookie| cookie.trim_ascii().strip_prefix(self.cookie.as_bytes())?.strip_prefix(b"="))
            .find_map(|value| self.find(&Digest::of(value)))
    }

    pub fn is_open(&self, session: &Session) -> bool {
        self.find(&session.digest).is_some()
    }

    fn find(&self, digest: &Digest) -> Option<Arc<Session>> {
        self.open.lock().iter().find(|open| open.digest == *digest && open.started.elapsed() < LIFETIME).cloned()
    }

    fn set_cookie(&self, value: &str, lasts: Duration, secure: bool) -> HeaderValue {
        let (name, seconds, secure) = (&self.cookie, lasts.as_secs(), if secure { "; Secure" } else { "" });
        let line = format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Strict{secure}");
        HeaderValue::try_from(line).expect("the name and the value are hexadecimal")
    }
}
