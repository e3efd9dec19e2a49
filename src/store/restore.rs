//! Putting a backup in the place of the node's database.
//!
//! The backup is copied, and the copy is verified and prepared, before anything is replaced. The change itself is one
//! rename, and the file that it replaces keeps another name.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, anyhow};
use jiff::Timestamp;
use serde::Serialize;

use super::database::{self, Database};
use super::error::{Fault, Place};
use super::lock::StateLock;
use super::meta::{self, Meta};
use super::verify::verify_file;
use super::{OpenError, Reader, Store, Vault, View, history, scratch, stamp};
use crate::model::Digest;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Restored {
    /// When the backup was taken.
    pub taken: Option<Timestamp>,
    /// Where the database that was there is now.
    pub replaced: Option<PathBuf>,
    /// If not, the journal, owed notifications, originals and reports were discarded.
    pub same_machine: bool,
    /// The backup holds secrets, and the `node.key` that opens them is not in the state directory.
    pub key_missing: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("{} has the database open; stop the agent, then restore", .0.as_deref().unwrap_or("another process"))]
    Held(Option<String>),
    /// The backup is not sound, or the database in place is and `force` was not given.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Makes `backup` the node's database. `force` is needed to replace one that is sound and holds anything.
pub fn restore(state_dir: &Path, backup: &Path, force: bool) -> Result<Restored, RestoreError> {
    restore_on(meta::this_machine(), state_dir, backup, force)
}

pub(super) fn restore_on(
    machine: Digest,
    state_dir: &Path,
    backup: &Path,
    force: bool,
) -> Result<Restored, RestoreError> {
    let unreadable = |error| RestoreError::Refused(format!("cannot read the backup {}: {error}", backup.display()));
    let mut source = File::open(backup).map_err(unreadable)?;
    if source.metadata().map_err(unreadable)?.is_dir() {
        return Err(unreadable(io::ErrorKind::IsADirectory.into()));
    }
    let lock = StateLock::take(state_dir).map_err(|error| match error {
        OpenError::Held => RestoreError::Held(super::holder(state_dir)),
        OpenError::Other(error) => error.into(),
    })?;
    let live = Place::live(lock.database());
    let failed = |error| anyhow::Error::from(live.io(error));
    let (mut file, scratch) = scratch::create_in(state_dir, 0o600).map_err(failed)?.into_parts();
    io::copy(&mut source, &mut file).map_err(failed)?;
    let file = Arc::new(file);
    let (database, verified) = verify_file(file.clone(), Place::backup(backup)).map_err(refusal)?;

    let present = look_at(&live)?;
    if let (false, Some(why)) = (force, present.worth_keeping) {
        let path = live.path.display();
        return Err(RestoreError::Refused(format!("{path} {why}; add --force to replace it (the old file is kept)")));
    }
    let meta = prepare(&database, verified.format, machine, present.version_floor)?;
    database::close(database)?;
    file.sync_all().map_err(failed)?;

    let replaced = Store::exists(state_dir).then(|| lock.set_database_aside("replaced")).transpose().map_err(failed)?;
    stamp::forget_closed(state_dir);
    scratch.persist(&live.path).map_err(|error| failed(error.error))?;
    lock.sync().map_err(failed)?;
    let _ = stamp::mark_closed(state_dir, &file);
    let key_missing = meta.public_key.is_some() && !Vault::in_directory(state_dir, meta.public_key).has_key();
    Ok(Restored { taken: meta.last_backup, replaced, same_machine: meta.machine == Some(machine), key_missing })
}

fn refusal(error: anyhow::Error) -> RestoreError {
    match error.downcast_ref() {
        Some(Fault::Damaged { .. } | Fault::Newer { .. }) => RestoreError::Refused(format!("{error:#}")),
        _ => error.into(),
    }
}

#[derive(Default)]
struct Present {
    /// Why replacing it needs `force`.
    worth_keeping: Option<&'static str>,
    version_floor: u64,
}

fn look_at(live: &Place) -> Result<Present> {
    let file = match File::open(&live.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Present::default()),
        other => other.map_err(|error| live.io(error))?,
    };
    let sound = verify_file(Arc::new(file), live.clone()).and_then(|(database, _)| {
        let view = Reader::begin(database, None)?;
        let worth_keeping = holds_anything(&view)?.then_some("is a sound database with a state of its own");
        Ok(Present { worth_keeping, version_floor: Meta::of(&view)?.version_floor })
    });
    Ok(sound.unwrap_or_else(|error| match error.downcast_ref() {
        Some(Fault::Newer { .. }) => Present { worth_keeping: Some("is from a newer holdfast"), version_floor: 0 },
        _ => Present::default(),
    }))
}

/// Any command makes a database, and may note such things as the node's name in it. That is not worth a refusal.
fn holds_anything(view: &Reader) -> Result<bool> {
    for name in view.table_names()?.iter().filter(|name| name.starts_with("world.")) {
        if view.table(name, |rows| rows.count())? > 0 {
            return Ok(true);
        }
    }
    Ok(history::last(view)? > 0)
}

/// Discards what does not hold after a restore, and gives what the backup said of itself.
fn prepare(database: &Arc<Database>, format: u32, machine: Digest, replaced_floor: u64) -> Result<Meta> {
    let names = Reader::begin(database.clone(), None)?.table_names()?;
    database.write(|writer| {
        meta::migrate(writer, format)?;
        let found = Meta::of(writer)?;
        let moved = found.machine != Some(machine);
        let stale = |name: &&String| name.starts_with("cache.") || (moved && name.starts_with("machine."));
        names.iter().filter(stale).try_for_each(|name| writer.clear_named(name))?;
        let random = getrandom::u64().map_err(|error| anyhow!("cannot get random bytes: {error}"))?;
        let floor = next_floor(found.version_floor.max(replaced_floor), Timestamp::now(), random);
        Meta::update(writer, |meta| (meta.machine, meta.version_floor) = (Some(machine), floor))?;
        Ok(found)
    })
}

/// The clock in microseconds, which outruns any counter and so also passes what a lost database issued. When the clock
/// is behind what is known, a long stride past that, of random length so that two such restores do not meet.
pub(super) fn next_floor(known: u64, now: Timestamp, random: u64) -> u64 {
    const STRIDE: u64 = 1 << 40;
    let clock = u64::try_from(now.as_microsecond()).unwrap_or(0);
    if clock > known + STRIDE { clock } else { known + STRIDE + random % STRIDE }
}
