//! Writing the database again after it was deleted, replaced or damaged while it was open.
//!
//! The store looks for harm before each write and after each durable one, so a write is acknowledged only once it is in
//! the file that has the database's name. After harm, the records are copied from the open file, or from what is in memory of
//! it, into a new file. A file that is in the way is kept under another name. While that fails, writes are refused.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::Timestamp;

use super::backup::copy_records;
use super::database::Database;
use super::error::{Fault, OpenError, is_full};
use super::handle::{Refusal, Store, Turn};
use super::harm::{Harm, Incident};
use super::lock::StateLock;
use super::transaction::Reader;
use super::{history, scratch};
use crate::model::{Event, What};

/// How long a look at the file waits for a writer. That writer looks too, so nothing is missed by giving up.
const WAIT_FOR_WRITER: Duration = Duration::from_millis(100);

impl Store {
    /// Prepares a process that stays for harm to its state directory.
    pub fn guard_against_harm(&self) {
        self.turn.lock().detector.guard(&self.current.lock());
        // A key that is in memory can be written again if it goes with the directory.
        self.vault().has_key();
    }

    /// Looks for harm now and mends it. Gives the last incident, until [`Store::verify`] finds all well.
    pub fn incident(&self) -> Option<Incident> {
        if let Some(mut turn) = self.turn.try_lock_for(WAIT_FOR_WRITER) {
            let _ = self.ensure_unharmed(&mut turn);
        }
        let incident = self.incident.lock().clone()?;
        // An `rm -r` may reach the key only after a write has brought the database back.
        if !incident.refuses_writes
            && let Err(error) = self.vault().write_key_again()
        {
            tracing::error!("the node's key is gone too: {error:#}");
        }
        Some(incident)
    }

    /// Whether this process holds the directory that now has the state directory's name. It takes it if it is free.
    pub fn holds_directory(&self) -> bool {
        self.lock.as_ref().is_some_and(|lock| lock.renew().is_ok())
    }

    /// Fails if a write could now be lost.
    pub(super) fn ensure_unharmed(&self, turn: &mut Turn) -> Result<()> {
        let Some(lock) = &self.lock else { return Ok(()) };
        if let Some(refusal) = turn.refusal.as_ref().filter(|it| it.retry_at.is_none_or(|at| Instant::now() < at)) {
            return Err(Fault::Harmed(refusal.message.clone()).into());
        }
        let database = self.database().unwrap_or_else(|_| self.current.lock().clone());
        let earlier = turn.refusal.take();
        let known = earlier.as_ref().map(|refusal| refusal.harm.clone()).filter(|_| database.disk.is_frozen());
        let Some(harm) = known.or_else(|| turn.detector.find_harm(&database)) else {
            if earlier.is_some() {
                *self.incident.lock() = None;
            }
            return Ok(());
        };
        match harm {
            Harm::Deleted | Harm::Replaced => {}
            Harm::Damaged => database.disk.freeze(),
            Harm::Overwritten => database.disk.disown(),
        }
        let what = format!("the database {} {harm} while it was in use", database.place.path.display());
        let started = Instant::now();
        match self.write_again(lock, &database, Some(&what), turn) {
            Ok(kept) => {
                self.report(mended(&what, kept));
                Ok(())
            }
            Err(error) => {
                let is_lost = database.disk.is_frozen() && !is_full(&error) && !error.is::<OpenError>();
                let incident = if is_lost { lost(&what) } else { not_mended_yet(&what, &error) };
                let message = format!("{}; {}", incident.message, incident.remedy);
                // Copying a large database to a full disk must not take all the time that there is.
                let retry_at = (!is_lost).then(|| Instant::now() + started.elapsed() * 10);
                turn.refusal = Some(Refusal { harm, message: message.clone(), retry_at });
                self.report(incident);
                Err(Fault::Harmed(message).into())
            }
        }
    }

    /// Moves the records to a new file. Unlike the old one, it has no free pages that hold deleted records.
    pub(super) fn rewrite(&self) -> Result<()> {
        let Some(lock) = &self.lock else { return Ok(()) };
        let mut turn = self.turn.lock();
        self.ensure_unharmed(&mut turn)?;
        self.write_again(lock, &self.database()?, None, &mut turn).map(drop)
    }

    /// After harm, notes it in the history, and gives the new name of the file that was in the way, if one was.
    fn write_again(
        &self,
        lock: &StateLock,
        old: &Arc<Database>,
        harm: Option<&str>,
        turn: &mut Turn,
    ) -> Result<Option<PathBuf>> {
        lock.renew()?;
        let failed = |error| old.place.io(error);
        let (file, scratch) = scratch::create_in(&lock.path, 0o600).map_err(failed)?.into_parts();
        let new = Database::create_with(Arc::new(file), old.place.clone(), self.tick.clone())?;
        new.write(|writer| {
            copy_records(&Reader::begin(old.clone(), None)?, writer)?;
            let mut event = harm.map(|harm| Event::new(What::Recovered, None, format!("{harm}, and is whole again")));
            history::append_all(writer, &mut event)
        })?;
        let kept = match harm {
            Some(_) if Self::exists(&lock.path) => Some(lock.set_database_aside("found").map_err(failed)?),
            _ => None,
        };
        let path = &old.place.path;
        // A file that has come since the look above is set aside by the next try.
        let is_free = harm.is_some() && kept.is_none();
        let named = if is_free { scratch.persist_noclobber(path) } else { scratch.persist(path) };
        named.map_err(|error| anyhow!(failed(error.error)))?;

        old.disk.freeze();
        let _ = old.disk.file.unlock();
        turn.detector.follow(&new);
        *self.current.lock() = new;
        lock.sync().map_err(failed)?;
        Ok(kept)
    }

    /// Logs an incident once, however often it is found again.
    fn report(&self, incident: Incident) {
        let mut known = self.incident.lock();
        if known.as_ref().is_none_or(|known| known.message != incident.message || !known.refuses_writes) {
            tracing::error!("{}; {}", incident.message, incident.remedy);
            *known = Some(incident);
        }
    }
}

fn mended(what: &str, kept: Option<PathBuf>) -> Incident {
    let remedy = match kept {
        Some(kept) => format!(
            "the file that was there is kept as {}. To use it, stop the agent and give it to `holdfast restore \
             --force`; otherwise delete it, and run `holdfast verify` to clear this notice",
            kept.display()
        ),
        None => "run `holdfast verify` to clear this notice. To start with no database, stop the agent first".into(),
    };
    let message = format!("{what}; Holdfast has written it again, and nothing was lost");
    Incident { message, remedy, since: Timestamp::now(), refuses_writes: false }
}

fn not_mended_yet(what: &str, error: &anyhow::Error) -> Incident {
    Incident {
        message: format!("{what}, and no change is made until it can be written again: {error:#}"),
        remedy: "Holdfast keeps trying. Before you stop it, save the open database with `holdfast backup FILE`".into(),
        since: Timestamp::now(),
        refuses_writes: true,
    }
}

fn lost(what: &str) -> Incident {
    Incident {
        message: format!("{what}; Holdfast cannot read all of it any more, so no change is made"),
        remedy: "stop the agent and run `holdfast restore BACKUP`. If you copied a backup over the file, restarting \
                 the agent is enough"
            .into(),
        since: Timestamp::now(),
        refuses_writes: true,
    }
}
