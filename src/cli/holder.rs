//! Holding the database. Whichever process does serves the control socket, and the others are its clients.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::failure::{Failure, Result};
use crate::agent::{self, Agent};
use crate::api::Api;
use crate::store::{OpenError, Store};
use crate::web::{Options, Server};

pub const SOCKET: &str = "control.sock";
const RESERVATION_FILE: &str = "next.lock";

/// The node, running in this process. Dropping it lets other commands' requests finish, and closes the database.
pub struct Holder {
    pub agent: Arc<Agent>,
    server: Option<Server>,
}

impl Holder {
    pub fn start(store: Store, config: agent::Config, options: Options) -> Result<Self> {
        let mut holder = Self { agent: Arc::new(Agent::start(Arc::new(store), config)?), server: None };
        holder.server = Some(Server::start(Arc::new(Api::new(holder.agent.clone())), options)?);
        Ok(holder)
    }

    pub fn url(&self) -> Option<String> {
        self.server.as_ref()?.url()
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        if let Some(server) = self.server.take() {
            server.stop();
        }
        self.agent.stop();
    }
}

/// `None` while another process has it.
pub fn try_open(state_dir: &Path) -> Result<Option<Store>> {
    match Store::open(state_dir) {
        Ok(store) => Ok(Some(store)),
        Err(OpenError::Held) => Ok(None),
        Err(OpenError::Other(error)) => Err(error.into()),
    }
}

/// Reserves the database for a command that cannot be a client. While a reservation exists, one-shot commands leave
/// the database alone, and a `kv watch` that has it gives it up. It is a lock, so it ends with its process.
pub struct Reservation {
    path: PathBuf,
    _locked: File,
}

impl Reservation {
    /// `None` if it cannot be made, as on a full disk; the command then takes its chance with the others.
    pub fn make(state_dir: &Path) -> Option<Self> {
        let path = state_dir.join(RESERVATION_FILE);
        let file = File::create(&path).ok()?;
        file.try_lock().ok().map(|()| Self { path, _locked: file })
    }

    pub fn exists(state_dir: &Path) -> bool {
        File::open(state_dir.join(RESERVATION_FILE)).is_ok_and(|file| file.try_lock_shared().is_err())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = std::fs::remove_file(&self.path);
    }
}

/// A bounded wait for the database, with short sleeps at first because most holders are gone in milliseconds.
pub struct LockWait {
    state_dir: PathBuf,
    limit: Duration,
    since: Instant,
}

impl LockWait {
    pub fn new(state_dir: &Path, limit: Duration) -> Self {
        Self { state_dir: state_dir.to_owned(), limit, since: Instant::now() }
    }

    pub fn sleep(&self) -> Result<()> {
        let waited = self.since.elapsed();
        if waited >= self.limit {
            return Err(self.timed_out());
        }
        std::thread::sleep((waited / 4).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        Ok(())
    }

    pub fn timed_out(&self) -> Failure {
        Failure::unavailable(format!(
            "{} has the database in {} and did not answer or let go within {}\n\
             Let it finish, stop it, or wait longer with --lock-wait.",
            name_of_holder(&self.state_dir),
            self.state_dir.display(),
            humantime::format_duration(self.limit),
        ))
    }
}

pub fn name_of_holder(state_dir: &Path) -> String {
    crate::store::holder(state_dir).unwrap_or_else(|| "another process".to_owned())
}
