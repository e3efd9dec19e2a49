//! Who is asking, and the way from a handler to the operations.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderValue;
use axum::http::request::Parts;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::spawn_blocking;

use super::session::Session;
use super::shared::Shared;
use crate::api::{Access, Api, Code, Error, Result};
use crate::model::Digest;

/// An extractor. By the time that a handler has it, `Host`, `Origin`, the token or cookie and CSRF are checked.
#[derive(Clone)]
pub struct Viewer {
    pub access: Access,
    pub(super) proof: Proof,
    /// The browser reached the node over TLS.
    pub(super) secure: bool,
    pub(super) shared: Arc<Shared>,
}

#[derive(Clone)]
pub(super) enum Proof {
    None,
    Token(Digest),
    Session(Arc<Session>),
}

impl<S: Sync> FromRequestParts<S> for Viewer {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Error::new(Code::Failed, "the request was not checked"))
    }
}

impl Viewer {
    /// The API itself, for operations that do not block.
    pub fn api(&self) -> &Arc<Api> {
        &self.shared.api
    }

    /// Runs a quick operation off the server's thread, when it is this viewer's turn.
    pub async fn ask<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Api, Access) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let reads = self.shared.places(self.access).reads.clone();
        let place = reads.acquire_owned().await.map_err(anyhow::Error::from)?;
        self.spawn(place, operation).await
    }

    /// Starts a long operation at once. It goes on to its end even if the future is dropped, as when a client leaves.
    pub fn start<T, F>(&self, operation: F) -> Result<impl Future<Output = Result<T>> + use<T, F>>
    where
        T: Send + 'static,
        F: FnOnce(&Api, Access) -> Result<T> + Send + 'static,
    {
        Ok(self.spawn(take(&self.shared.places(self.access).jobs, "long requests")?, operation))
    }

    fn spawn<T, F>(&self, place: OwnedSemaphorePermit, operation: F) -> impl Future<Output = Result<T>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&Api, Access) -> Result<T> + Send + 'static,
    {
        let (api, access) = (self.shared.api.clone(), self.access);
        let task = spawn_blocking(move || {
            let _place = place;
            operation(&api, access).map_err(|error| error.shown_to(access))
        });
        async { task.await.map_err(|_| Error::new(Code::Failed, "the operation was cut short; see the agent's log"))? }
    }

    /// A permit for a stream, to be held until the stream ends.
    pub(super) fn stream_place(&self) -> Result<OwnedSemaphorePermit> {
        take(&self.shared.places(self.access).streams, "streams")
    }

    /// Whether the token or the session is still valid. A stream asks this as it goes on.
    pub(super) fn is_current(&self) -> bool {
        let known = |token| matches!(self.api().authenticate(token), Ok(Some(_)));
        match &self.proof {
            Proof::None => true,
            Proof::Token(token) => known(token),
            Proof::Session(session) => self.shared.sessions.is_open(session) && known(&session.token),
        }
    }

    /// Set for a browser that has signed in. Each of its forms must send it as the field `csrf`, and each request of
    /// a script as the header `X-CSRF-Token`.
    pub fn csrf(&self) -> Option<&str> {
        self.session().map(|session| session.csrf.as_str())
    }

    /// Gives the `Set-Cookie` that signs the browser in.
    pub fn sign_in(&self, token: &str) -> Result<HeaderValue> {
        let token = Digest::of(token.trim().as_bytes());
        self.api().authenticate(&token)?.ok_or_else(unknown_token)?;
        self.sign_out();
        Ok(self.shared.sessions.start(token, self.secure)?)
    }

    /// Ends the session, and gives the `Set-Cookie` that clears it.
    pub fn sign_out(&self) -> HeaderValue {
        self.shared.sessions.end(self.session(), self.secure)
    }

    fn session(&self) -> Option<&Session> {
        match &self.proof {
            Proof::Session(session) => Some(session),
            _ => None,
        }
    }
}

pub(super) fn unknown_token() -> Error {
    Error::new(
        Code::Unauthorized,
        "this token is not known, or was revoked; make one with `holdfast token create NAME`",
    )
}

fn take(places: &Arc<Semaphore>, what: &str) -> Result<OwnedSemaphorePermit> {
    let busy = |_| Error::new(Code::Unavailable, format!("too many {what} are under way; try again in a moment"));
    places.clone().try_acquire_owned().map_err(busy)
}
