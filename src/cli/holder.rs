//! The process that has the database open serves the control socket, and the other processes are its clients.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::failure::{Failure, Result};
use crate::agent::{self, Agent};
use crate::api::Api;
use crate::store::{OpenError, Store};
use crate::web::{Options, Server};
use crate::{git, mirror};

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

    /// Puts back the state directory, the database and the control socket if they are gone. Gives `false` while
    /// another process holds a new state directory in the place of this one's.
    pub fn look_after_state_directory(&self) -> bool {
        let store = self.agent.store();
        store.incident();
        let holds_directory = store.holds_directory();
        if let Some(server) = self.server.as_ref().filter(|_| holds_directory) {
            server.listen_again();
        }
        holds_directory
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
        Ok(store) => {
            clear_leftovers(state_dir);
            Ok(Some(store))
        }
        Err(OpenError::Held) => Ok(None),
        Err(OpenError::Other(error)) => Err(error.into()),
    }
}

/// Removes what killed commands left beside the database. The store has removed its own scratch files.
fn clear_leftovers(state_dir: &Path) {
    git::clear_leftovers(&state_dir.join(mirror::DIRECTORY));
    git::Cache::clear_leftovers_under(&state_dir.join("git"));
    let reservation = state_dir.join(RESERVATION_FILE);
    if File::open(&reservation).is_ok_and(|file| file.try_lock_shared().is_ok()) {
        let _ = std::fs::remove_file(reservation);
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
