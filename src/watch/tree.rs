//! The watched paths with all their ancestors, and the inotify watch on each directory among them.
//!
//! A path is heard about through its parent, by name, so it need not exist and may be replaced. Where one is a link,
//! its target joins the tree, and what happens there counts as happening to the link. A directory is always watched
//! before what is in it is looked at, so nothing falls between the two.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Bound;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{AtFlags, CWD, FileType, StatxAttributes, StatxFlags};
use rustix::io::Errno;

use crate::model::Subject;

const NAMES: WatchFlags = WatchFlags::CREATE.union(WatchFlags::DELETE).union(WatchFlags::MOVE);
const WRITES: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE).union(WatchFlags::ATTRIB);

/// A path that sorts by its bytes, which is quick and keeps a directory's descendants in one range.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key(pub Arc<Path>);

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

impl Borrow<[u8]> for Key {
    fn borrow(&self) -> &[u8] {
        bytes(&self.0)
    }
}

impl Ord for Key {
    fn cmp(&self, other: &Self) -> Ordering {
        bytes(&self.0).cmp(bytes(&other.0))
    }
}

impl PartialOrd for Key {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Why a path is in the tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Role {
    /// It is a [`Subject::Path`].
    path: bool,
    /// It is a [`Subject::Entries`].
    entries: bool,
    /// A link in the tree leads to it.
    target: bool,
    /// Something in the tree is in it.
    parent: bool,
    /// Writes to something in it matter. Other ancestors are not asked about writes, which would wake the thread.
    writes: bool,
}

#[derive(Clone, Copy, Debug, Default)]
struct WatchedPath {
    role: Role,
    watch: Option<i32>,
}

#[derive(Default)]
pub struct Tree {
    /// The inotify instance, made when it is first needed.
    inotify: Option<Arc<OwnedFd>>,
    nodes: BTreeMap<Key, WatchedPath>,
    /// Links can give one directory several paths.
    watched: HashMap<i32, Vec<Key>>,
    /// From each link to its target, and back.
    targets: BTreeMap<Key, Key>,
    links: BTreeMap<Key, BTreeSet<Key>>,
    /// How many links have changed their target since the last pruning.
    abandoned: usize,
    /// What exists and cannot be watched, and why.
    pub blind: BTreeMap<Key, Errno>,
}

impl Tree {
    pub fn inotify(&self) -> Option<Arc<OwnedFd>> {
        self.inotify.clone()
    }

    pub fn add(&mut self, subjects: &[Subject]) {
        for subject in subjects {
            let (path, mark): (_, fn(&mut Role)) = match subject {
                Subject::Path(path) => (path, |role| role.path = true),
                Subject::Entries(path) => (path, |role| role.entries = true),
                _ => continue,
            };
            // Paths that differ only in `.` and slashes are equal as subjects, and must be one node.
            let plain: PathBuf = path.components().collect();
            let shared = Some(path).filter(|path| bytes(path) == bytes(&plain));
            if plain.is_absolute() {
                self.want(&plain, shared, mark);
            }
        }
    }

    fn want(&mut self, path: &Path, shared: Option<&Arc<Path>>, mark: fn(&mut Role)) {
        let known = self.nodes.get(bytes(path)).map(|node| node.role);
        let mut role = known.unwrap_or_default();
        mark(&mut role);
        if known == Some(role) {
            return;
        }
        if let Some(parent) = path.parent() {
            self.want(parent, None, if role.path || role.target { hold_leaf } else { |role| role.parent = true });
        }
        let key = Key(shared.cloned().unwrap_or_else(|| path.into()));
        mark(&mut self.nodes.entry(key.clone()).or_default().role);
        self.arm(&key);
    }

    pub fn retain(&mut self, wanted: &dyn Fn(&Subject) -> bool) {
        let mut needed = Vec::new();
        for (Key(path), WatchedPath { role, .. }) in &mut self.nodes {
            let entries = role.entries && wanted(&Subject::Entries(path.clone()));
            *role = Role { path: role.path && wanted(&Subject::Path(path.clone())), entries, ..Role::default() };
            needed.extend((role.path || role.entries).then(|| Key(path.clone())));
        }
        while let Some(key) = needed.pop() {
            let leaf = self.nodes.get(&key).is_some_and(|node| node.role.path || node.role.target);
            let above = key
                .0
                .parent()
                .map(|parent| (parent, if leaf { hold_leaf } else { |role: &mut Role| role.parent = true }));
            let led_to =
                self.targets.get(&key).map(|target| (&*target.0, (|role| role.target = true) as fn(&mut Role)));
            for (path, mark) in above.into_iter().chain(led_to) {
                let Some(WatchedPath { role, .. }) = self.nodes.get_mut(bytes(path)) else { continue };
                let before = *role;
                mark(role);
                needed.extend((*role != before).then(|| Key(path.into())));
            }
        }
        let is_idle = |node: &WatchedPath| node.role == Role::default() || node.watch.is_some() && !node.role.parent;
        for key in Vec::from_iter(self.nodes.iter().filter(|(_, node)| is_idle(node)).map(|(key, _)| key.clone())) {
            self.arm(&key);
        }
        self.nodes.retain(|_, node| node.role != Role::default());
        self.abandoned = 0;
    }

    /// Forgets where links used to lead, once there is enough of that to be worth a pass over the tree.
    pub fn tidy(&mut self) {
        if self.abandoned > 16 + self.nodes.len() / 16 {
            self.retain(&|_| true);
        }
    }

    /// Brings one node's watch and link up to date with the host, and tells whether it now watches something else.
    pub fn arm(&mut self, key: &Key) -> bool {
        let role = self.nodes.get(key).map(|node| node.role).unwrap_or_default();
        let stat = rustix::fs::statx(CWD, &*key.0, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::TYPE).ok();
        let stat = stat.filter(|_| role != Role::default());
        let is = stat.map(|stat| FileType::from_raw_mode(stat.stx_mode.into()));
        self.lead(key, if is == Some(FileType::Symlink) { target_of(&key.0) } else { None });
        let asked = if role.parent || role.entries {
            Some(NAMES | WatchFlags::ONLYDIR | if role.writes || role.entries { WRITES } else { WatchFlags::empty() })
        } else {
            // Writes to a file that is mounted here are told to the directory that it comes from.
            let mounted = stat.is_some_and(|stat| stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT));
            (mounted && is == Some(FileType::RegularFile)).then_some(WRITES | WatchFlags::DONT_FOLLOW)
        };
        self.blind.remove(key);
        let watch = match asked.filter(|_| is.is_some()).map(|asked| self.watch(&key.0, asked)) {
            Some(Ok(watch)) => Some(watch),
            None | Some(Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)) => None,
            Some(Err(cause)) => self.blind.insert(key.clone(), cause).and(None),
        };
        self.rewatch(key, watch)
    }

    fn watch(&mut self, path: &Path, asked: WatchFlags) -> Result<i32, Errno> {
        let fd = match &self.inotify {
            Some(fd) => fd,
            None => self.inotify.insert(Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?)),
        };
        inotify::add_watch(fd, path, asked | WatchFlags::MASK_ADD | WatchFlags::EXCL_UNLINK)
    }

    fn rewatch(&mut self, key: &Key, watch: Option<i32>) -> bool {
        let old = self.nodes.get_mut(key).and_then(|node| std::mem::replace(&mut node.watch, watch));
        if old == watch {
            return false;
        }
        if let Some(watch) = watch {
            self.watched.entry(watch).or_default().push(key.clone());
        }
        if let Some((old, fd)) = old.zip(self.inotify.as_ref()) {
            let keys = self.watched.entry(old).or_default();
            keys.retain(|other| other != key);
            if keys.is_empty() {
                self.watched.remove(&old);
                // The kernel has dropped it already if the directory is gone.
                let _ = inotify::remove_watch(fd, old);
            }
        }
        true
    }

    fn lead(&mut self, link: &Key, target: Option<Key>) {
        if self.targets.get(link) == target.as_ref() {
            return;
        }
        if let Some(old) = self.targets.remove(link) {
            self.abandoned += 1;
            if self.links.get_mut(&old).is_some_and(|links| links.remove(link) && links.is_empty()) {
                self.links.remove(&old);
            }
        }
        if let Some(target) = target {
            self.targets.insert(link.clone(), target.clone());
            self.links.entry(target.clone()).or_default().insert(link.clone());
            self.want(&target.0, Some(&target.0), |role| role.target = true);
        }
    }

    /// Every path of the directory that this watch is on.
    pub fn watched(&self, watch: i32) -> Vec<Key> {
        self.watched.get(&watch).cloned().unwrap_or_default()
    }

    pub fn find(&self, path: &Path) -> Option<Key> {
        self.nodes.get_key_value(bytes(path)).map(|(key, _)| key.clone())
    }

    pub fn entries_of(&self, key: &Key) -> Option<Subject> {
        self.nodes.get(key).filter(|node| node.role.entries).map(|_| Subject::Entries(key.0.clone()))
    }

    /// The node and its descendants, each after its parent.
    pub fn under(&self, key: &Key) -> Vec<Key> {
        let prefix = [bytes(&key.0).strip_suffix(b"/").unwrap_or(bytes(&key.0)), b"/"].concat();
        let below = self.nodes.range::<[u8], _>((Bound::Excluded(&prefix[..]), Bound::Unbounded)).map(|(key, _)| key);
        [key].into_iter().chain(below.take_while(|key| bytes(&key.0).starts_with(&prefix))).cloned().collect()
    }

    pub fn directories(&self) -> Vec<Key> {
        self.nodes
            .iter()
            .filter(|(_, node)| node.role.parent || node.role.entries)
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// The subjects that change with the content or attributes of the object at `key`.
    pub fn written(&mut self, key: &Key) -> Vec<Subject> {
        self.spread(key, false)
    }

    /// The subjects that change when `key` comes to name another object, or none. Their watches are made anew.
    pub fn replaced(&mut self, key: &Key) -> Vec<Subject> {
        self.spread(key, true)
    }

    fn spread(&mut self, from: &Key, replaced: bool) -> Vec<Subject> {
        let (mut subjects, mut queue, mut followed) = (Vec::new(), vec![from.clone()], HashSet::new());
        while let Some(top) = queue.pop() {
            for key in if replaced { self.under(&top) } else { vec![top] } {
                if replaced {
                    self.arm(&key);
                    subjects.extend(self.entries_of(&key));
                }
                queue.extend(
                    self.links.get(&key).into_iter().flatten().filter(|link| followed.insert(link.0.clone())).cloned(),
                );
                subjects.extend(self.nodes.get(&key).filter(|node| node.role.path).map(|_| Subject::Path(key.0)));
            }
        }
        subjects
    }
}

fn hold_leaf(role: &mut Role) {
    (role.parent, role.writes) = (true, true);
}

/// Where a link leads, if that is worth watching. Every write to /dev/null is an event, and a loop leads nowhere.
fn target_of(link: &Path) -> Option<Key> {
    match rustix::fs::stat(link).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
        Ok(FileType::RegularFile | FileType::Directory) | Err(Errno::NOENT | Errno::NOTDIR) => {}
        _ => return None,
    }
    let target = link.parent()?.canonicalize().ok()?.join(link.read_link().ok()?);
    Some(Key(target.components().collect::<PathBuf>().into()))
}
