//! The node's open database: making and opening it, the queue of writers, reopening after a failure, and closing.

use std::fs::{File, OpenOptions, TryLockError};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use parking_lot::{FairMutex, Mutex};

use super::database::{self, Check, Database};
use super::disk::Tick;
use super::error::Place;
use super::harm::{Detector, Harm, Incident};
use super::lock::StateLock;
use super::meta::{self, Meta};
use super::transaction::Shared;
use super::{FILE_NAME, OpenError, Reader, Vault, Writer};
use super::{scratch, stamp};

/// How long [`Store::exclusively`] waits for a moment with no reader.
const QUIET_WITHIN: Duration = Duration::from_secs(30);

pub struct Store {
    pub(super) current: Mutex<Arc<Database>>,
    /// Held for a whole write transaction. It is handed to whoever has waited longest.
    pub(super) turn: FairMutex<Turn>,
    pub(super) shared: Arc<Shared>,
    epoch: AtomicU64,
    commits: AtomicU64,
    pub(super) tick: Option<Tick>,
    pub(super) incident: Mutex<Option<Incident>>,
    /// Last, so that the directory is let go only when the file is closed.
    pub(super) lock: Option<StateLock>,
}

/// What only the one writer may use.
pub(super) struct Turn {
    pub detector: Detector,
    pub refusal: Option<Refusal>,
    /// The public key that the database is known to name, and the epoch in which that was so.
    key: Option<(u64, Arc<str>)>,
}

/// Why writes are refused.
pub(super) struct Refusal {
    pub harm: Harm,
    pub message: String,
    /// When to try again to write the database afresh; `None` if that cannot succeed.
    pub retry_at: Option<Instant>,
}

impl Store {
    /// Whether this state directory holds a database, healthy or not.
    pub fn exists(state_dir: &Path) -> bool {
        !state_dir.join(FILE_NAME).symlink_metadata().is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
    }

    /// Opens `holdfast.redb` in the state directory, making both if they are missing.
    pub fn open(state_dir: &Path) -> Result<Self, OpenError> {
        Self::open_with(state_dir, None)
    }

    /// As [`Store::open`], but only what was synced reaches the file. `tick` is called before each write, resize and
    /// sync, and its error fails that step. A `tick` that fails from some step on is a power cut there.
    #[cfg(test)]
    pub fn open_with_faults(
        state_dir: &Path,
        tick: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, OpenError> {
        Self::open_with(state_dir, Some(Arc::new(move |_| tick())))
    }

    /// As [`Store::open_with_faults`], with only syncs as steps: a cut at any write before one loses the same.
    #[cfg(test)]
    pub fn open_with_power(
        state_dir: &Path,
        tick: impl Fn() -> io::Result<()> + Send + Sync + 'static,
    ) -> Result<Self, OpenError> {
        Self::open_with(state_dir, Some(Arc::new(move |is_sync| if is_sync { tick() } else { Ok(()) })))
    }

    fn open_with(state_dir: &Path, tick: Option<Tick>) -> Result<Self, OpenError> {
        let lock = StateLock::take(state_dir)?;
        let place = Place::live(lock.database());
        let is_new = !Self::exists(state_dir);
        if is_new {
            create(&lock, &place)?;
        }
        let file = Arc::new(open_locked(&place)?);
        let check = if is_new || stamp::is_as_closed(state_dir, &file) { Check::Trust } else { Check::EveryPage };
        let (database, format) = Database::open(file, place, check, tick.clone())?;
        if format < meta::FORMAT {
            database.write(|writer| meta::migrate(writer, format))?;
        }
        if check == Check::EveryPage {
            // Keeps what the check repaired, so that the next open is quick. Reading works without it.
            let _ = database.engage();
        }
        let public_key = Meta::of(&Reader::begin(database.clone(), None)?)?.public_key;
        let store = Self::around(database, Vault::in_directory(state_dir, public_key), Some(lock), tick);
        if check == Check::EveryPage {
            // The last holder may have been killed in the middle of a download. The next collection would find it too.
            let _ = store.delete_headless_chunks();
        }
        Ok(store)
    }

    /// A database and a key that last as long as the value.
    pub fn in_memory() -> Result<Self> {
        let file = rustix::fs::memfd_create(FILE_NAME, rustix::fs::MemfdFlags::CLOEXEC)?;
        let database = Database::create(Arc::new(file.into()), Place::live(FILE_NAME.into()))?;
        database.write(meta::initialise)?;
        Ok(Self::around(database, Vault::in_memory(), None, None))
    }

    fn around(database: Arc<Database>, vault: Vault, lock: Option<StateLock>, tick: Option<Tick>) -> Self {
        Self {
            turn: FairMutex::new(Turn { detector: Detector::new(&database), refusal: None, key: None }),
            current: Mutex::new(database),
            shared: Arc::new(Shared { vault, recent: Default::default() }),
            epoch: AtomicU64::new(0),
            commits: AtomicU64::new(0),
            tick,
            incident: Mutex::default(),
            lock,
        }
    }

    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        read(&Reader::begin(self.database()?, Some(self.shared.clone()))?)
    }

    /// Durable when it returns. An error from `write` discards all of it. If nothing changed, nothing is written.
    pub fn write<T>(&self, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.transact(true, write)
    }

    /// Visible when it returns, and durable with the next durable commit or a clean close.
    pub fn write_lazily<T>(&self, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        self.transact(false, write)
    }

    fn transact<T>(&self, durable: bool, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        let mut turn = self.turn.lock();
        self.ensure_unharmed(&mut turn)?;
        let database = self.database()?;
        let result = Writer::begin(database.clone(), Some(self.shared.clone())).and_then(|mut writer| {
            let value = write(&mut writer)?;
            self.commit(writer, durable, &mut turn).map(|()| value)
        });
        turn.detector.note_own_changes(&database);
        if durable && result.is_ok() {
            self.ensure_unharmed(&mut turn)?;
        }
        result
    }

    fn commit(&self, mut writer: Writer, durable: bool, turn: &mut Turn) -> Result<()> {
        // The key is named in the same commit as the first thing that could be sealed to it.
        let key = self.vault().bound_key().map(|key| (self.epoch(), key)).filter(|_| writer.has_changes());
        if let Some((_, public_key)) = key.as_ref().filter(|_| key != turn.key) {
            Meta::update(&mut writer, |meta| meta.public_key = Some(public_key.to_string()))?;
        }
        if writer.commit(durable)? {
            self.commits.fetch_add(1, Relaxed);
        }
        turn.key = key.or(turn.key.take());
        Ok(())
    }

    /// The open database, opened afresh if the disk failed it: redb does nothing more after one I/O error.
    pub(super) fn database(&self) -> Result<Arc<Database>> {
        let mut current = self.current.lock();
        if current.disk.failure().is_some() && !current.disk.is_frozen() {
            // If it cannot be opened afresh, the next write finds out why.
            current.needs_check.store(true, Relaxed);
            if !current.disk.has_own_header() {
                return Err(current.place.damaged("it was overwritten while it was in use").into());
            }
            let (file, place) = (current.disk.file.clone(), current.place.clone());
            *current = Database::open(file, place, Check::EveryPage, self.tick.clone())?.0;
            self.epoch.fetch_add(1, Relaxed);
        }
        Ok(current.clone())
    }

    /// Runs `work` with no transaction open. Readers are never made to queue for it, since one may hold another.
    pub(super) fn exclusively<T>(&self, work: impl FnOnce(&mut Database) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        while started.elapsed() < QUIET_WITHIN {
            let mut turn = self.turn.lock();
            self.ensure_unharmed(&mut turn)?;
            self.database()?;
            if let Some(database) = Arc::get_mut(&mut self.current.lock()) {
                let result = work(database);
                turn.detector.note_own_changes(database);
                return result;
            }
            drop(turn);
            std::thread::sleep(Duration::from_millis(1));
        }
        bail!("the database is being read, perhaps for a backup; try again when that is done")
    }

    /// Runs `work` while no writer can change the file.
    pub(super) fn between_writes<T>(&self, work: impl FnOnce() -> T) -> T {
        let _turn = self.turn.lock();
        work()
    }

    pub fn vault(&self) -> &Vault {
        &self.shared.vault
    }

    /// Gives up a key that is lost, and with it all that was sealed to it. Gives `false`, and does nothing, if the
    /// key is not lost.
    pub fn replace_lost_key(&self) -> Result<bool> {
        if self.vault().has_key() {
            return Ok(false);
        }
        let public_key = Some(self.vault().rebind()?.to_string());
        self.write(|writer| Meta::update(writer, |meta| meta.public_key = public_key)).map(|()| true)
    }

    /// How often the database was reopened after a failed write. Lazy commits and imports from an earlier epoch may be
    /// gone, unless a durable commit followed them in that epoch.
    pub fn epoch(&self) -> u64 {
        let current = self.current.lock();
        self.epoch.load(Relaxed) + u64::from(current.disk.failure().is_some())
    }

    /// How many transactions, durable or lazy, this value has committed.
    #[cfg(test)]
    pub fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    /// Counters that clients see, such as the world's versions, must go on from above this. It is 0 until the first
    /// restore, and each restore moves it past whatever the database can have issued since the backup.
    pub fn version_floor(&self) -> Result<u64> {
        self.read(|view| Ok(Meta::of(view)?.version_floor))
    }

    pub fn last_backup(&self) -> Result<Option<Timestamp>> {
        self.read(|view| Ok(Meta::of(view)?.last_backup))
    }

    pub fn state_dir(&self) -> Option<&Path> {
        self.lock.as_ref().map(|lock| lock.path.as_path())
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let (Some(lock), Some(database)) = (&self.lock, Arc::get_mut(self.current.get_mut())) else { return };
        if self.turn.get_mut().detector.was_touched(database) {
            database.distrust();
            // Closing writes to the file, which may be another database by now.
            if !database.disk.has_own_header() {
                database.disk.freeze();
            }
        }
        let closed = database.close();
        if let Err(error) = &closed {
            tracing::debug!("the database was not closed cleanly: {error:#}");
        }
        if closed.is_err() || database.suspect.load(Relaxed) || std::thread::panicking() {
            stamp::forget_closed(&lock.path);
        } else if database.disk.is_engaged() {
            let _ = stamp::mark_closed(&lock.path, &database.disk.file);
        }
        let _ = database.disk.file.unlock();
    }
}

/// Builds the file under another name, so that a file with the database's name is always a whole one.
fn create(lock: &StateLock, place: &Place) -> Result<()> {
    let (file, scratch) = scratch::create_in(&lock.path, 0o600).map_err(|error| place.io(error))?.into_parts();
    let file = Arc::new(file);
    let database = Database::create(file.clone(), place.clone())?;
    database.write(meta::initialise)?;
    database::close(database)?;
    scratch.persist(&place.path).map_err(|error| place.io(error.error))?;
    // A child between fork and exec shares the descriptor, so closing it would not be enough.
    let _ = file.unlock();
    Ok(lock.sync().map_err(|error| place.io(error))?)
}

/// The lock on the file itself tells `verify FILE` and other users of redb that it is changing.
fn open_locked(place: &Place) -> Result<File, OpenError> {
    let cannot = || format!("cannot open the database {}", place.path.display());
    let file = OpenOptions::new().read(true).write(true).open(&place.path).with_context(cannot)?;
    match file.try_lock() {
        // With the directory locked, the holder can only be a reader, or a child that has yet to call exec.
        Ok(()) | Err(TryLockError::WouldBlock) => Ok(file),
        Err(TryLockError::Error(error)) => Err(anyhow::Error::new(error).context(cannot()).into()),
    }
}
