//! The file under redb.
//!
//! redb writes to a file as soon as it opens it, and again to repair or close it. A [`Disk`] holds those writes back in
//! memory until [`Disk::engage`] is called. So a file can be checked, refused or only read and stay byte for byte what it was, and
//! reading needs no room on the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::{fmt, io};

use parking_lot::{Mutex, RwLock};
use redb::{BackendError, StorageBackend};

/// A test's hook, called before each write, resize and sync, with `true` for a sync. Its error fails that step.
pub(super) type Tick = Arc<dyn Fn(bool) -> io::Result<()> + Send + Sync>;

/// The length of redb's header, which changes with every durable commit.
const HEADER: usize = 320;

/// The largest file of which an agent keeps a copy in memory.
const LARGEST_COPY: u64 = 4 << 20;

enum Step {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

#[derive(Default)]
struct Held {
    /// The writes that are held back, in order. redb reads the file as if they had been made.
    steps: VecDeque<Step>,
    engaged: bool,
}

pub(super) struct Disk {
    pub file: Arc<File>,
    held: RwLock<Held>,
    /// The first error. redb does nothing more after one.
    failure: OnceLock<(io::ErrorKind, String)>,
    changes: AtomicU64,
    /// The header as it was found, or as this value last wrote it.
    header: Mutex<[u8; HEADER]>,
    /// Set once it is decided whether to keep a copy of the file. Reads use the copy, so damage to the file cannot
    /// reach redb. It is given up when the file outgrows the limit.
    copy: OnceLock<RwLock<Option<Vec<u8>>>>,
    /// Nothing more is written to the file.
    frozen: AtomicBool,
    /// Nothing more is read from the file either.
    disowned: AtomicBool,
    /// With a tick, writes reach the file only when they are synced, as if the power could fail.
    tick: Option<Tick>,
}

impl Disk {
    pub fn new(file: Arc<File>, tick: Option<Tick>) -> Arc<Self> {
        Arc::new(Self {
            header: Mutex::new(read_header(&file).unwrap_or([0; HEADER])),
            file,
            held: RwLock::default(),
            failure: OnceLock::new(),
            changes: 0.into(),
            copy: OnceLock::new(),
            frozen: false.into(),
            disowned: false.into(),
            tick,
        })
    }

    /// Whether the file still ends on the commit that this value found or made.
    pub fn has_own_header(&self) -> bool {
        read_header(&self.file).is_ok_and(|found| found == *self.header.lock())
    }

    /// Keeps a copy of the file in memory from now on, if it is small. Only the first call does anything.
    pub fn keep_copy(&self) {
        if self.copy.set(RwLock::default()).is_ok()
            && let Some(mut copy) = self.copy.get().map(RwLock::write)
            && let Some(len) = self.file.metadata().ok().map(|found| found.len()).filter(|len| *len <= LARGEST_COPY)
        {
            let mut bytes = vec![0; len as usize];
            *copy = self.file.read_exact_at(&mut bytes, 0).ok().map(|()| bytes);
        }
    }

    /// Brings the copy to the length that `len` gives for its present one, and then changes it.
    fn change_copy(&self, len: impl FnOnce(u64) -> u64, change: impl FnOnce(&mut [u8])) {
        let Some(mut copy) = self.copy.get().map(RwLock::write) else { return };
        let Some(bytes) = &mut *copy else { return };
        let len = len(bytes.len() as u64);
        if len > LARGEST_COPY {
            *copy = None;
        } else {
            bytes.resize(len as usize, 0);
            change(bytes);
        }
    }

    /// Whether the copy has these bytes.
    fn read_copy(&self, offset: u64, out: &mut [u8]) -> bool {
        let copy = self.copy.get().map(RwLock::read);
        let bytes = copy.as_ref().and_then(|copy| copy.as_ref()?.get(offset as usize..)?.get(..out.len()));
        bytes.map(|bytes| out.copy_from_slice(bytes)).is_some()
    }

    /// Leaves the file as it is from now on.
    pub fn freeze(&self) {
        self.frozen.store(true, SeqCst);
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.load(SeqCst)
    }

    /// For a file that now holds another database. Its pages could pass for ours, so only memory may be read.
    pub fn disown(&self) {
        self.freeze();
        self.disowned.store(true, SeqCst);
    }

    /// Carries out what was held back, and from then on writes to the file. It can be tried again after an error.
    pub fn engage(&self) -> io::Result<()> {
        self.ensure_not_frozen()?;
        if !self.is_engaged() {
            let mut held = self.held.write();
            self.tick.as_ref().map_or(Ok(()), |tick| tick(true))?;
            self.flush(&mut held)?;
            held.engaged = true;
        }
        Ok(())
    }

    pub fn is_engaged(&self) -> bool {
        self.held.read().engaged
    }

    /// How many changes to the file have been started.
    pub fn changes(&self) -> u64 {
        self.changes.load(SeqCst)
    }

    pub fn failure(&self) -> Option<io::Error> {
        self.failure.get().map(|(kind, text)| io::Error::new(*kind, text.as_str()))
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.step(|_| self.write_to_file(offset, bytes), || Step::Write(offset, bytes.to_vec()))
    }

    /// Gets written pages onto the disk, so that the next durable commit does not have to wait for them.
    pub fn write_back(&self) -> io::Result<()> {
        self.noted(self.file.sync_data())
    }

    fn write_to_file(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)?;
        let end = offset + bytes.len() as u64;
        self.change_copy(|len| len.max(end), |copy| copy[offset as usize..end as usize].copy_from_slice(bytes));
        if offset < HEADER as u64 {
            self.header.lock()[offset as usize..].iter_mut().zip(bytes).for_each(|(known, byte)| *known = *byte);
        }
        Ok(())
    }

    fn set_file_len(&self, len: u64) -> io::Result<()> {
        self.file.set_len(len)?;
        self.change_copy(|_| len, |_| {});
        Ok(())
    }

    fn ensure_not_frozen(&self) -> io::Result<()> {
        if self.is_frozen() { Err(io::Error::other("the file is no longer in use")) } else { Ok(()) }
    }

    fn flush(&self, held: &mut Held) -> io::Result<()> {
        while let Some(step) = held.steps.front() {
            match step {
                Step::Write(offset, bytes) => self.write_to_file(*offset, bytes)?,
                Step::SetLen(len) => self.set_file_len(*len)?,
                Step::Sync if self.tick.is_some() => {}
                Step::Sync => self.file.sync_data()?,
            }
            held.steps.pop_front();
        }
        Ok(())
    }

    fn step(&self, now: impl FnOnce(&File) -> io::Result<()>, later: impl FnOnce() -> Step) -> io::Result<()> {
        self.ensure_not_frozen()?;
        if let Some(failure) = self.failure() {
            return Err(failure);
        }
        if self.tick.is_none() && self.is_engaged() {
            self.changes.fetch_add(1, SeqCst);
            return self.noted(now(&self.file));
        }
        let mut held = self.held.write();
        let step = later();
        let due = held.engaged && matches!(step, Step::Sync);
        if let (true, Some(tick)) = (held.engaged, &self.tick) {
            self.noted(tick(due))?;
        }
        held.steps.push_back(step);
        if due { self.noted(self.flush(&mut held)) } else { Ok(()) }
    }

    fn noted<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| drop(self.failure.set((error.kind(), error.to_string()))))
    }

    fn len(&self, held: &Held) -> io::Result<u64> {
        Ok(held.steps.iter().fold(self.file.metadata()?.len(), |len, step| match step {
            Step::Write(offset, bytes) => len.max(offset + bytes.len() as u64),
            Step::SetLen(len) => *len,
            Step::Sync => len,
        }))
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let held = self.held.read();
        if held.steps.is_empty() && self.read_copy(offset, out) {
            return Ok(());
        }
        if self.disowned.load(SeqCst) {
            return Err(io::Error::other("it was overwritten while it was in use; see `holdfast status`"));
        }
        let end = offset.saturating_add(out.len() as u64);
        if held.steps.is_empty() {
            return self.file.read_exact_at(out, offset);
        }
        let within = |position: u64| (position.clamp(offset, end) - offset) as usize;
        match self.file.read_exact_at(out, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof && end <= self.len(&held)? => {
                let (stored, beyond) = out.split_at_mut(within(self.file.metadata()?.len()));
                self.file.read_exact_at(stored, offset)?;
                beyond.fill(0);
            }
            other => other?,
        }
        for step in &held.steps {
            match step {
                Step::Write(at, bytes) => {
                    let (from, to) = (within(*at), within(at + bytes.len() as u64));
                    if from < to {
                        out[from..to].copy_from_slice(&bytes[offset.saturating_sub(*at) as usize..][..to - from]);
                    }
                }
                Step::SetLen(len) => out[within(*len)..].fill(0),
                Step::Sync => {}
            }
        }
        Ok(())
    }
}

fn read_header(file: &File) -> io::Result<[u8; HEADER]> {
    let mut header = [0; HEADER];
    file.read_exact_at(&mut header, 0).map(|()| header)
}

pub(super) struct Backend(pub Arc<Disk>);

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.file.fmt(f)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        self.0.noted(self.0.len(&self.0.held.read())).map_err(BackendError::Io)
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        self.0.noted(self.0.read(offset, out)).map_err(BackendError::Io)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        self.0.step(|_| self.0.set_file_len(len), || Step::SetLen(len)).map_err(BackendError::Io)
    }

    fn sync_data(&self) -> Result<(), BackendError> {
        self.0.step(File::sync_data, || Step::Sync).map_err(BackendError::Io)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        self.0.write(offset, data).map_err(BackendError::Io)
    }
}
