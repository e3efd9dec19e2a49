//! Turning inotify's events into signals, and polling where there can be no watch.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{ReadFlags, Reader};
use rustix::io::Errno;

use super::Signal;
use super::tree::{Key, Tree};
use crate::host::fs::{Fingerprint, is_temporary};
use crate::model::{Digest, Subject};

/// How long a file that is still open gets to be closed, so that an edit is seen whole.
const GRACE: Duration = Duration::from_millis(25);
const POLL_EVERY: Duration = Duration::from_secs(1);
/// Events are read in turns of this many, so that a flood does not hold back what is known.
const TURN: usize = 4096;
const OVERFLOW: &str = "the kernel's queue of file events overflowed, so everything is looked at again; \
                        if this recurs, raise the sysctl fs.inotify.max_queued_events";

#[derive(Default)]
pub struct Paths {
    pub tree: Tree,
    changed: HashSet<Subject>,
    /// Files that are still open for writing, each with the time at which it is signalled anyway.
    open: HashMap<Subject, Instant>,
    next_poll: Option<Instant>,
    /// The fingerprints that the last poll saw, for the next one to compare with.
    fingerprints: BTreeMap<Key, Option<Fingerprint>>,
    listings: BTreeMap<Key, Digest>,
    /// The reason for polling that was last signalled.
    degraded: Option<Errno>,
}

impl Paths {
    /// When `turn` must be called even if nothing happens.
    pub fn deadline(&self) -> Option<Instant> {
        self.open.values().copied().chain(self.next_poll).min()
    }

    pub fn turn(&mut self, now: Instant, remounted: bool) -> Vec<Signal> {
        let mut signals = Vec::new();
        if self.read_events(now) {
            self.tree.find(Path::new("/")).map(|root| self.tree.replaced(&root));
            signals.push(Signal::Overflow(OVERFLOW.into()));
        }
        if remounted {
            self.tree.directories().iter().for_each(|key| self.rearm(key));
        }
        if self.next_poll.take_if(|at| *at <= now).is_some() {
            self.poll();
        }
        if !self.tree.blind.is_empty() {
            self.next_poll.get_or_insert(now + POLL_EVERY);
        }
        self.tree.tidy();
        let blind = self.tree.blind.first_key_value();
        if blind.map(|(_, cause)| *cause) != self.degraded {
            self.degraded = blind.map(|(_, cause)| *cause);
            signals.push(Signal::Degraded(blind.map(|(key, cause)| explain(&key.0, *cause))));
        }
        let mut changed = std::mem::take(&mut self.changed);
        let over = self.open.extract_if(|subject, due| *due <= now || changed.contains(subject));
        let over: Vec<Subject> = over.map(|(subject, _)| subject).collect();
        changed.extend(over);
        signals.extend((!changed.is_empty()).then(|| Signal::Changed(changed.into_iter().collect())));
        signals
    }

    /// Tells whether events were lost.
    fn read_events(&mut self, now: Instant) -> bool {
        let Some(inotify) = self.tree.inotify() else { return false };
        let mut buffer = [MaybeUninit::uninit(); 16 << 10];
        let (mut reader, mut lost) = (Reader::new(inotify, &mut buffer), false);
        for count in 1.. {
            let Ok(event) = reader.next() else { break };
            lost |= event.events().contains(ReadFlags::QUEUE_OVERFLOW);
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            if !name.is_some_and(is_temporary) {
                self.tree.watched(event.wd()).iter().for_each(|key| self.hear(key, name, event.events(), now));
            }
            if count >= TURN && reader.is_buffer_empty() {
                break;
            }
        }
        lost
    }

    /// Takes one event about `name` in the watched directory, or with no name about the watched object itself.
    fn hear(&mut self, watched: &Key, name: Option<&OsStr>, event: ReadFlags, now: Instant) {
        let renamed =
            event.intersects(ReadFlags::CREATE | ReadFlags::DELETE | ReadFlags::MOVED_FROM | ReadFlags::MOVED_TO);
        let mut subjects = match name.map_or(Some(watched.clone()), |name| self.tree.find(&watched.0.join(name))) {
            Some(key) if renamed || event.contains(ReadFlags::IGNORED) => self.tree.replaced(&key),
            Some(key) => self.tree.written(&key),
            None => Vec::new(),
        };
        let closed = |entries: &Subject| event.contains(ReadFlags::CLOSE_WRITE) && self.open.contains_key(entries);
        subjects.extend(self.tree.entries_of(watched).filter(|entries| renamed || closed(entries)));
        if event.intersects(ReadFlags::MODIFY | ReadFlags::CREATE) && !event.contains(ReadFlags::ISDIR) {
            // Further writes do not delay the signal, or a file that is never closed would never be seen.
            for subject in subjects {
                self.open.entry(subject).or_insert(now + GRACE);
            }
        } else {
            self.changed.extend(subjects);
        }
    }

    fn rearm(&mut self, key: &Key) {
        if self.tree.arm(key) {
            self.changed.extend(self.tree.replaced(key));
        }
    }

    /// What has no fingerprint from the last poll counts as changed.
    fn poll(&mut self) {
        Vec::from_iter(self.tree.blind.keys().cloned()).iter().for_each(|key| self.rearm(key));
        let (fingerprints, listings) = (std::mem::take(&mut self.fingerprints), std::mem::take(&mut self.listings));
        for dir in Vec::from_iter(self.tree.blind.keys().cloned()) {
            let mut keys = self.tree.under(&dir);
            keys.retain(|key| *key == dir || key.0.parent() == Some(&dir.0));
            for (key, now) in keys.iter().zip(Fingerprint::of_all(&Vec::from_iter(keys.iter().map(|key| &*key.0)))) {
                if fingerprints.get(key) != Some(&now) {
                    self.changed.extend(self.tree.replaced(key));
                }
                if now.is_none_or(|now| now.settled()) {
                    self.fingerprints.insert(key.clone(), now);
                }
            }
            if let Some(entries) = self.tree.entries_of(&dir) {
                let names = dir.0.read_dir().into_iter().flatten().flatten();
                let now = Digest::of_parts(names.map(|entry| entry.file_name().into_encoded_bytes()));
                self.changed.extend((listings.get(&dir) != Some(&now)).then_some(entries));
                self.listings.insert(dir, now);
            }
        }
    }
}

fn explain(path: &Path, cause: Errno) -> String {
    let why = match cause {
        Errno::NOSPC => "the limit on watches is reached; raise the sysctl fs.inotify.max_user_watches".into(),
        Errno::MFILE => "the limit on watchers is reached; raise the sysctl fs.inotify.max_user_instances".into(),
        other => format!("{} cannot be watched: {other}", path.display()),
    };
    format!("some paths are polled every second instead of watched, because {why}")
}
