//! The world as the templates of one resource have read it, and why one of them stopped.

use std::sync::Arc;

use minijinja::{Error, ErrorKind, Value};
use parking_lot::Mutex;

use super::{Reading, Reads};
use crate::model::Subject;
use crate::source::Fault;

/// Starts the detail of a Jinja error that stands for a [`Stop`].
const STOP: char = '\0';

/// Why an expression has no value.
#[derive(Clone, Debug)]
pub enum Stop {
    Waiting(Vec<Subject>),
    Failed(Fault),
}

#[derive(Default)]
pub(super) struct World {
    /// `None` while a site is loaded.
    pub reads: Option<Arc<dyn Reads>>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    sensitive: bool,
    unopened_secret: Option<String>,
    stops: Vec<Stop>,
}

impl World {
    pub fn new(reads: Arc<dyn Reads>) -> Self {
        Self { reads: Some(reads), state: Mutex::default() }
    }

    pub fn is_sensitive(&self) -> bool {
        self.state.lock().sensitive
    }

    pub fn unopened_secret(&self) -> Option<String> {
        self.state.lock().unopened_secret.clone()
    }

    pub fn cannot_open_secret(&self, message: String) -> Error {
        self.state.lock().unopened_secret = Some(message.clone());
        Error::new(ErrorKind::InvalidOperation, message)
    }

    /// An error that carries `stop` through Jinja.
    pub fn stop(&self, stop: Stop) -> Error {
        let stops = &mut self.state.lock().stops;
        stops.push(stop);
        Error::new(ErrorKind::InvalidOperation, format!("{STOP}{}", stops.len() - 1))
    }

    pub fn take(&self, reading: Reading) -> Value {
        self.state.lock().sensitive |= reading.sensitive;
        Value::from(reading.text)
    }

    /// What an error carries, if [`Self::stop`] made it.
    pub fn stop_in(&self, error: &Error) -> Option<Stop> {
        let index: usize = error.detail()?.strip_prefix(STOP)?.parse().ok()?;
        self.state.lock().stops.get(index).cloned()
    }
}
