//! A power cut, for tests: everything stops at a chosen step, and what was not synced is lost.
//!
//! A [`Disk`] follows one real directory and remembers, by inode, what each sync made durable. It is found by the
//! path that is being changed, so it sees every thread's work and no other test's.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// The supply that a host's disk and its database share. Clones count the same steps.
#[derive(Clone, Debug, Default)]
pub struct Power(Arc<Mutex<Supply>>);

#[derive(Debug, Default)]
struct Supply {
    steps: u64,
    last: Option<u64>,
}

impl Power {
    /// Lets `steps` more steps happen, and none after them.
    pub fn cut_after(&self, steps: u64) {
        let mut supply = self.0.lock();
        supply.last = Some(supply.steps + steps);
    }

    /// Call before each write or sync, which must not happen if this fails.
    pub fn step(&self) -> io::Result<()> {
        self.0.lock().steps += 1;
        if self.is_cut() { Err(io::Error::other("the power is cut")) } else { Ok(()) }
    }

    /// Some step has been refused.
    pub fn is_cut(&self) -> bool {
        let supply = self.0.lock();
        supply.last.is_some_and(|last| supply.steps > last)
    }

    pub fn steps(&self) -> u64 {
        self.0.lock().steps
    }

    pub fn restore(&self) {
        self.0.lock().last = None;
    }
}

static DISKS: Mutex<Vec<Weak<Disk>>> = Mutex::new(Vec::new());

pub struct Disk {
    root: PathBuf,
    power: Power,
    durable: Mutex<HashMap<u64, Inode>>,
}

struct Inode {
    /// Open, so that no other object gets its number.
    handle: File,
    /// `None` if only its name was synced.
    synced: Option<State>,
}

#[derive(Clone, PartialEq)]
struct State {
    /// Mode, owner and group.
    attributes: (u32, u32, u32),
    holds: Holds,
}

#[derive(Clone, PartialEq)]
enum Holds {
    Bytes(Vec<u8>),
    Target(PathBuf),
    Names(BTreeMap<OsString, u64>),
}

fn disk_at(path: &Path) -> Option<Arc<Disk>> {
    DISKS.lock().iter().filter_map(Weak::upgrade).find(|disk| path.starts_with(&disk.root))
}

pub(super) fn step(path: &Path) -> io::Result<()> {
    disk_at(path).map_or(Ok(()), |disk| disk.power.step())
}

/// One object was synced, or with `None` the whole filesystem.
pub(super) fn synced(path: &Path, fd: Option<BorrowedFd>) {
    match (disk_at(path), fd) {
        (Some(disk), Some(fd)) => drop(record(&mut disk.durable.lock(), &through(&fd), false)),
        (Some(disk), None) => disk.sync(),
        (None, _) => {}
    }
}

/// A path to an open object, whether or not it still has a name.
fn through(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

fn hold(inodes: &mut HashMap<u64, Inode>, path: &Path, flags: i32) -> Option<u64> {
    let handle = File::options().read(true).custom_flags(libc::O_PATH | flags).open(path).ok()?;
    let number = handle.metadata().unwrap().ino();
    inodes.entry(number).or_insert(Inode { handle, synced: None });
    Some(number)
}

fn state(inodes: &mut HashMap<u64, Inode>, number: u64) -> State {
    let handle = &inodes[&number].handle;
    let (metadata, path) = (handle.metadata().unwrap(), through(handle));
    let holds = if metadata.is_symlink() {
        Holds::Target(rustix::fs::readlinkat(handle, "", Vec::new()).unwrap().to_str().unwrap().into())
    } else if metadata.is_dir() {
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        let names =
            entries.filter_map(|entry| Some((entry.file_name(), hold(inodes, &entry.path(), libc::O_NOFOLLOW)?)));
        Holds::Names(names.collect())
    } else {
        Holds::Bytes(fs::read(path).unwrap())
    };
    State { attributes: (metadata.mode() & 0o7777, metadata.uid(), metadata.gid()), holds }
}

fn record(inodes: &mut HashMap<u64, Inode>, path: &Path, deep: bool) -> u64 {
    let top = hold(inodes, path, 0).unwrap();
    let mut queue = vec![top];
    while let Some(number) = queue.pop() {
        let now = state(inodes, number);
        if let (Holds::Names(names), true) = (&now.holds, deep) {
            queue.extend(names.values());
        }
        inodes.get_mut(&number).unwrap().synced = Some(now);
    }
    top
}

impl Disk {
    /// Follows what is under `root` until this is dropped. All that is there now counts as synced.
    pub fn new(root: &Path, power: &Power) -> Arc<Self> {
        let disk = Arc::new(Self { root: root.to_owned(), power: power.clone(), durable: Mutex::default() });
        disk.sync();
        let mut disks = DISKS.lock();
        disks.retain(|disk| disk.strong_count() > 0);
        disks.push(Arc::downgrade(&disk));
        disk
    }

    /// Makes durable what a test or a command has written by other means.
    pub fn sync(&self) {
        record(&mut self.durable.lock(), &self.root, true);
    }

    /// Loses what was not synced, and restores the power. Seed 0 loses all of it. Any other lets some names reach the
    /// disk early, ahead of the bytes that they stand for, as real filesystems do.
    pub fn reboot(&self, seed: u64) {
        let mut inodes = self.durable.lock();
        let root = hold(&mut inodes, &self.root, 0).unwrap();
        let mut luck = (seed != 0).then(|| fastrand::Rng::with_seed(seed));
        rebuild(&mut inodes, root, &self.root, &mut luck);
        inodes.clear();
        record(&mut inodes, &self.root, true);
        self.power.restore();
    }
}

fn rebuild(inodes: &mut HashMap<u64, Inode>, number: u64, path: &Path, luck: &mut Option<fastrand::Rng>) {
    let now = state(inodes, number);
    let kept = inodes[&number].synced.clone().unwrap_or_else(|| {
        let holds = match &now.holds {
            Holds::Bytes(bytes) => Holds::Bytes(bytes[..bytes.len() / 2].to_vec()),
            Holds::Names(_) => Holds::Names(BTreeMap::new()),
            // A link's target is written with its inode.
            link => link.clone(),
        };
        State { holds, ..now }
    });
    let in_place = fs::symlink_metadata(path).is_ok_and(|there| there.ino() == number);
    let is_directory = matches!(kept.holds, Holds::Names(_));
    if in_place && !is_directory && kept == now {
        return;
    } else if !(in_place && is_directory) {
        erase(path);
    }
    match (&kept.holds, &now.holds) {
        (Holds::Bytes(bytes), _) => fs::write(path, bytes).unwrap(),
        (Holds::Target(target), _) => std::os::unix::fs::symlink(target, path).unwrap(),
        (Holds::Names(synced), Holds::Names(live)) => {
            fs::create_dir_all(path).unwrap();
            for name in synced.keys().chain(live.keys()).collect::<std::collections::BTreeSet<_>>() {
                let early = luck.as_mut().is_some_and(fastrand::Rng::bool);
                match (if early { live } else { synced }).get(name) {
                    Some(number) => rebuild(inodes, *number, &path.join(name), luck),
                    None => erase(&path.join(name)),
                }
            }
        }
        _ => unreachable!("an inode keeps its type"),
    }
    let (mode, uid, gid) = kept.attributes;
    std::os::unix::fs::lchown(path, Some(uid), Some(gid)).unwrap();
    if !path.is_symlink() {
        fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    }
}

fn erase(path: &Path) {
    match fs::symlink_metadata(path) {
        Ok(there) if there.is_dir() => fs::remove_dir_all(path).unwrap(),
        Ok(_) => fs::remove_file(path).unwrap(),
        Err(_) => {}
    }
}
