//! Gathers the entries of one archive or commit. It refuses those that leave the directory, and too many of them.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::{Context, Result, bail, ensure};

use super::spool::Spool;
use crate::model::{Blobs, Cancel, Entry, Listing, Mode};

pub const MOST_ENTRIES: usize = 250_000;
const MOST_BYTES: u64 = 8 << 30;
const DEEPEST: usize = 100;
const LONGEST_PATH: usize = 3000;
/// The kernel's own limit on the links in one path.
const MOST_HOPS: usize = 40;
/// No entry is set-id, or writable by anyone but its owner.
const MODE_BITS: u32 = 0o755;

pub struct Entries<'a> {
    spool: &'a mut Spool,
    strip: usize,
    cancel: &'a Cancel,
    /// By path, once stripped. Each has the directories that were stripped from it.
    found: BTreeMap<String, (Entry, String)>,
    count: usize,
    bytes: u64,
}

/// An entry's name, taken apart.
struct Name {
    stripped: String,
    /// Empty if nothing is left of it.
    path: String,
}

impl<'a> Entries<'a> {
    pub fn new(spool: &'a mut Spool, strip: usize, cancel: &'a Cancel) -> Self {
        Self { spool, strip, cancel, found: BTreeMap::new(), count: 0, bytes: 0 }
    }

    /// Refuses at once what an archive's own index shows to be past the limits.
    pub fn check_totals(count: usize, bytes: u64) -> Result<()> {
        ensure!(count <= MOST_ENTRIES, "it has more than the limit of {MOST_ENTRIES} entries");
        ensure!(bytes <= MOST_BYTES, "it unpacks to more than the limit of {} GiB", MOST_BYTES >> 30);
        Ok(())
    }

    /// Counts one more entry of this size toward the limits.
    pub fn count(&mut self, bytes: u64) -> Result<()> {
        ensure!(!self.cancel.is_cancelled(), "Holdfast is stopping");
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        Self::check_totals(self.count.max(self.found.len()), self.bytes)
    }

    pub fn file(&mut self, name: &str, mode: u32, len: u64, bytes: &mut dyn Read) -> Result<()> {
        self.count(len)?;
        let mut bytes = bytes.take(len + 1);
        if self.name(name)?.path.is_empty() {
            // tar counts `.` as a level, so a `strip` that is taken over from it would lose files without a word.
            // macOS puts its notes on a directory in a file `._NAME` beside it, which is no loss.
            ensure!(
                !name.starts_with("./") || name.contains("/._"),
                "`strip` would leave out {name:?}; a leading `./` does not count as a level"
            );
            return io::copy(&mut bytes, &mut io::sink()).map(drop).context("it is damaged");
        }
        let content = self.spool.add(&mut bytes, self.cancel)?;
        ensure!(content.len == len, "it is damaged: {name:?} does not have the size that is given for it");
        self.insert(name, Entry::File { content, mode: Mode::new(mode & MODE_BITS | 0o400) })
    }

    pub fn directory(&mut self, name: &str, mode: u32) -> Result<()> {
        self.count(0)?;
        self.insert(name, Entry::Directory { mode: Mode::new(mode & MODE_BITS | 0o700) })
    }

    pub fn link(&mut self, name: &str, target: String) -> Result<()> {
        self.count(0)?;
        let is_valid = (1..=LONGEST_PATH).contains(&target.len()) && !target.contains('\0');
        ensure!(is_valid, "the link {name:?} has no target that Linux allows");
        self.insert(name, Entry::Link { target })
    }

    /// A hard link becomes a copy of the earlier entry that it names.
    pub fn hard_link(&mut self, name: &str, original: &str) -> Result<()> {
        let missing = || format!("{name:?} is a hard link to {original:?}, which is not a file that comes before it");
        let path = self.name(original).with_context(missing)?.path;
        let entry = self.found.get(&path).map(|(entry, _)| entry.clone()).with_context(missing)?;
        match &entry {
            Entry::File { content, .. } => self.count(content.len),
            Entry::Link { .. } => self.count(0),
            Entry::Directory { .. } => bail!(missing()),
        }?;
        self.insert(name, entry)
    }

    /// Takes all the entries of another listing, whose contents are in `blobs`.
    pub fn copy(mut self, listing: Listing, blobs: &dyn Blobs) -> Result<Listing> {
        for (path, entry) in listing {
            match entry {
                Entry::File { content, mode } => self.file(&path, mode.bits(), content.len, &mut blobs.open(&content)?),
                Entry::Directory { mode } => self.directory(&path, mode.bits()),
                Entry::Link { target } => self.link(&path, target),
            }?;
        }
        self.finish()
    }

    fn name(&self, name: &str) -> Result<Name> {
        let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let fits = name.len() <= LONGEST_PATH && parts.len() <= DEEPEST && parts.iter().all(|part| part.len() <= 255);
        ensure!(
            fits,
            "a path in it is past the limit of {LONGEST_PATH} bytes, {DEEPEST} levels or 255 bytes for a name"
        );
        let is_absolute = name.starts_with('/') && !parts.is_empty();
        ensure!(!is_absolute && !parts.contains(&".."), "the entry {name:?} leaves the directory");
        ensure!(!name.contains('\0'), "the entry {name:?} has a NUL character in its name");
        let (stripped, path) = parts.split_at(self.strip.min(parts.len()));
        Ok(Name { stripped: stripped.join("/"), path: path.join("/") })
    }

    /// A later entry replaces one of the same name and type, as when a file was appended to a tar.
    fn insert(&mut self, name: &str, entry: Entry) -> Result<()> {
        let Name { stripped, path } = self.name(name)?;
        if path.is_empty() {
            return Ok(());
        }
        for (slash, _) in path.match_indices('/') {
            let parent = &path[..slash];
            match self.found.get(parent) {
                Some((Entry::Directory { .. }, _)) => {}
                Some((Entry::Link { .. }, _)) => {
                    bail!("the entry {name:?} would be written through the link {parent:?}")
                }
                Some((Entry::File { .. }, _)) => bail!("the entry {name:?} is under the file {parent:?}"),
                None => drop(
                    self.found
                        .insert(parent.to_owned(), (Entry::Directory { mode: Mode::new(0o755) }, stripped.clone())),
                ),
            }
        }
        if let Some((earlier, earlier_stripped)) = self.found.get(&path) {
            let is_same_type = std::mem::discriminant(earlier) == std::mem::discriminant(&entry);
            ensure!(is_same_type, "it has {path:?} twice, as different types of entry");
            let may_replace = matches!(entry, Entry::Directory { .. }) || *earlier_stripped == stripped;
            ensure!(may_replace, "`strip` gives two entries the path {path:?}");
        }
        self.found.insert(path, (entry, stripped));
        Ok(())
    }

    pub fn finish(self) -> Result<Listing> {
        Self::check_totals(self.found.len(), self.bytes)?;
        ensure!(self.found.len() + self.strip > 0, "it has nothing in it");
        ensure!(!self.found.is_empty(), "`strip: {}` leaves nothing of it", self.strip);
        for (path, (entry, _)) in &self.found {
            if let Entry::Link { target } = entry {
                ensure!(!self.cancel.is_cancelled(), "Holdfast is stopping");
                self.follow(path).with_context(|| format!("the link {path:?}, which points to {target:?}"))?;
            }
        }
        Ok(self.found.into_iter().map(|(path, (entry, _))| (path, entry)).collect())
    }

    /// Follows a path as the kernel would, through the other links too. It fails if that ever leaves the directory.
    fn follow(&self, path: &str) -> Result<()> {
        let mut ahead: Vec<&str> = path.rsplit('/').collect();
        let mut reached = String::new();
        let mut hops = 0;
        while let Some(part) = ahead.pop() {
            let len = reached.len();
            match part {
                "" | "." => {}
                ".." => reached.truncate(reached.rfind('/').context("it leaves the directory")?),
                _ => reached.extend(["/", part]),
            }
            if let Some((Entry::Link { target }, _)) = reached.get(1..).and_then(|path| self.found.get(path)) {
                ensure!(!target.starts_with('/'), "it leaves the directory");
                hops += 1;
                ensure!(hops <= MOST_HOPS, "it is in a loop of links");
                reached.truncate(len);
                ahead.extend(target.rsplit('/'));
            }
        }
        Ok(())
    }
}
