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
use super::lock::StateLock;
use super::meta::{self, Meta};
use super::stamp::{self, Version};
use super::transaction::Shared;
use super::{FILE_NAME, OpenError, Reader, Vault, Writer};

/// How long [`Store::exclusively`] waits for a moment with no reader.
const QUIET_WITHIN: Duration = Duration::from_secs(30);

pub struct Store {
    current: Mutex<Arc<Database>>,
    /// Held for a whole write transaction. It is handed to whoever has waited longest.
    turn: FairMutex<Turn>,
    pub(super) shared: Arc<Shared>,
    epoch: AtomicU64,
    commits: AtomicU64,
    tick: Option<Tick>,
    /// Last, so that the directory is let go only when the file is closed.
    lock: Option<StateLock>,
}

struct Turn {
    /// How the last transaction left things.
    left: Left,
    /// The public key that the database is known to name, and the epoch in which that was so.
    key: Option<(u64, Arc<str>)>,
}

/// The count of Holdfast's own changes to the file, and the file's version.
struct Left(u64, Option<Version>);

impl Left {
    fn of(database: &Database) -> Self {
        Self(database.disk.changes(), Version::of(&database.disk.file))
    }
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
        Ok(Self::around(database, Vault::in_directory(state_dir, public_key), Some(lock), tick))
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
            turn: FairMutex::new(Turn { left: Left::of(&database), key: None }),
            current: Mutex::new(database),
            shared: Arc::new(Shared { vault, recent: Default::default() }),
            epoch: AtomicU64::new(0),
            commits: AtomicU64::new(0),
            tick,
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
        let database = self.database()?;
        turn.look_at(&database);
        let result = Writer::begin(database.clone(), Some(self.shared.clone())).and_then(|mut writer| {
            let value = write(&mut writer)?;
            self.commit(writer, durable, &mut turn).map(|()| value)
        });
        turn.left = Left::of(&database);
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
        if current.disk.failure().is_some() {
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
            turn.look_at(&*self.database()?);
            if let Some(database) = Arc::get_mut(&mut self.current.lock()) {
                let result = work(database);
                turn.left = Left::of(database);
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

    pub(super) fn state_dir(&self) -> Option<&Path> {
        self.lock.as_ref().map(|lock| lock.path.as_path())
    }
}

impl Turn {
    /// Notices a write by another program. A reader writes too, when it needs the room that a lazy commit's pages take,
    /// and between the same two transactions that hides the other. The first open after a boot checks every page anyway.
    fn look_at(&self, database: &Database) {
        if Version::of(&database.disk.file) != self.left.1 && database.disk.changes() == self.left.0 {
            database.suspect.store(true, Relaxed);
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let (Some(lock), Some(database)) = (&self.lock, Arc::get_mut(self.current.get_mut())) else { return };
        self.turn.get_mut().look_at(database);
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
    let (file, scratch) = lock.scratch().map_err(|error| place.io(error))?.into_parts();
    let database = Database::create(Arc::new(file), place.clone())?;
    database.write(meta::initialise)?;
    database::close(database)?;
    scratch.persist(&place.path).map_err(|error| place.io(error.error))?;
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
