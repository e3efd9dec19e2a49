//! A site in a local directory, or in one local file.
//!
//! Each path is looked at once, so one load sees one version of it. The bytes given for a digest always have that
//! digest: small files are kept, and reading a larger one fails if it has changed.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Cursor, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::fs::FileType;

use super::lfs;
use super::stamps::{Stamp, Stat, coarse_now, hash, names_in, open_dir, open_file};
use super::{ROOT_FILE, Stamps, Tree};
use crate::model::{Blobs, Content, Digest, Entry, Manifest, Mode};

const MAX_KEPT_FILE: u64 = 4 << 20;
const MAX_KEPT: u64 = 16 << 20;

pub struct DirTree {
    site: PathBuf,
    real: PathBuf,
    dir: PathBuf,
    fd: OwnedFd,
    root: String,
    earlier: BTreeMap<String, Stamp>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    paths: HashMap<Arc<str>, (Stamp, Option<Entry>)>,
    listings: HashMap<String, Vec<String>>,
    blobs: HashMap<Digest, Blob>,
    kept: u64,
}

impl Seen {
    fn make_room(&mut self, bytes: u64) -> bool {
        let fits = self.kept + bytes <= MAX_KEPT;
        self.kept += if fits { bytes } else { 0 };
        fits
    }
}

#[derive(Clone)]
enum Blob {
    Kept(Arc<[u8]>),
    At(Arc<str>),
}

impl DirTree {
    /// Opens the directory, or the one file, at `path`. Files that `earlier` still describes are not hashed again.
    pub fn open(path: impl AsRef<Path>, earlier: Option<Stamps>) -> io::Result<Self> {
        let site = std::path::absolute(path)?;
        let named = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot read the site {}: {error}", site.display()))
        };
        let real = fs::canonicalize(&site).map_err(named)?;
        let (dir, root) = match (real.parent(), real.file_name().and_then(|name| name.to_str())) {
            _ if real.is_dir() => (real.clone(), ROOT_FILE.to_owned()),
            (Some(dir), Some(name)) => (dir.to_owned(), name.to_owned()),
            _ => return Err(named(io::Error::other("its name is not UTF-8"))),
        };
        let fd = open_dir(&dir).map_err(named)?;
        let earlier = earlier.filter(|stamps| stamps.has_no_pointers).map(|stamps| stamps.paths).unwrap_or_default();
        Ok(Self { site, real, dir, fd, root, earlier, seen: Mutex::default() })
    }

    /// Everything that has been read, missed or listed so far.
    pub fn stamps(&self) -> Stamps {
        let paths = self.seen.lock().paths.iter().map(|(path, (stamp, _))| (path.to_string(), stamp.clone())).collect();
        Stamps { site: self.site.clone(), real: self.real.clone(), dir: self.dir.clone(), paths, has_no_pointers: true }
    }

    /// The lock is not held while the disk is read. If two threads look at one path, both give what the first stored.
    fn find(&self, path: &str) -> io::Result<Option<Entry>> {
        if let Some((_, entry)) = self.seen.lock().paths.get(path) {
            return Ok(entry.clone());
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        if path.starts_with('/') || matches!(name, "." | "..") {
            return Err(io::Error::other("it is not a path inside the site"));
        }
        if !parent.is_empty() && !matches!(self.find(parent)?, Some(Entry::Directory { .. })) {
            return Ok(None);
        }
        let path: Arc<str> = path.into();
        let now = coarse_now();
        let stat = Stat::at(&self.fd, &path)?;
        let mut stamp = Stamp { stat, racy: stat.is_some_and(|stat| stat.is_racy(now)), ..Stamp::default() };
        let entry = stat.map(|stat| self.read(&path, stat)).transpose()?;
        if let Some(Entry::File { content, .. }) = entry {
            stamp.content = Some(content);
        }
        Ok(self.seen.lock().paths.entry(path).or_insert((stamp, entry)).1.clone())
    }

    fn read(&self, path: &Arc<str>, stat: Stat) -> io::Result<Entry> {
        let mode = Mode::new(stat.mode);
        match stat.file_type() {
            FileType::Directory => Ok(Entry::Directory { mode }),
            FileType::RegularFile => Ok(Entry::File { content: self.content(path, stat)?, mode }),
            FileType::Symlink => {
                let target = rustix::fs::readlinkat(&self.fd, &**path, Vec::new())?.into_string();
                Ok(Entry::Link { target: target.map_err(|_| io::Error::other("the link's target is not UTF-8"))? })
            }
            _ => Err(io::Error::other("it is a FIFO, a socket or a device, which a site cannot hold")),
        }
    }

    fn bytes(&self, path: &str, stat: Stat) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(stat.size as usize + 1);
        open_file(&self.fd, path)?.take(stat.size + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > stat.size { Err(changed(path)) } else { Ok(bytes) }
    }

    fn content(&self, path: &Arc<str>, stat: Stat) -> io::Result<Content> {
        let known = self.earlier.get(&**path).filter(|stamp| !stamp.racy && stamp.stat == Some(stat));
        let content = match known.and_then(|stamp| stamp.content) {
            Some(content) => content,
            None if stat.size > MAX_KEPT_FILE || !self.seen.lock().make_room(stat.size) => {
                if stat.size <= lfs::LARGEST_POINTER {
                    lfs::refuse_pointer(&self.bytes(path, stat)?)?;
                }
                hash(open_file(&self.fd, path)?)?
            }
            None => {
                let bytes = self.bytes(path, stat)?;
                lfs::refuse_pointer(&bytes)?;
                let content = Content::of(&bytes);
                self.seen.lock().blobs.insert(content.digest, Blob::Kept(bytes.into()));
                return Ok(content);
            }
        };
        self.seen.lock().blobs.entry(content.digest).or_insert_with(|| Blob::At(path.clone()));
        Ok(content)
    }
}

fn changed(path: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{path} changed while the site was being read; try again"))
}

impl Tree for DirTree {
    fn root(&self) -> &str {
        &self.root
    }

    fn is_checkout(&self) -> bool {
        self.dir.ancestors().any(|dir| dir.join(".git").exists())
    }

    fn entry(&self, path: &str) -> io::Result<Option<Entry>> {
        self.find(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        if !matches!(self.find(path)?, Some(Entry::Directory { .. })) {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let mut seen = self.seen.lock();
        if let Some(names) = seen.listings.get(path) {
            return Ok(names.clone());
        }
        let names = names_in(&self.dir.join(path))?;
        if let Some((stamp, _)) = seen.paths.get_mut(path) {
            stamp.listing = Some(Digest::of_parts(&names));
        }
        seen.listings.insert(path.to_owned(), names.clone());
        Ok(names)
    }

    fn manifest(&self) -> Manifest {
        let seen = self.seen.lock();
        let found = seen.paths.iter().filter_map(|(path, (_, entry))| Some((path.to_string(), entry.clone()?)));
        Manifest { root: self.root.clone(), entries: found.collect(), ..Manifest::default() }
    }
}

impl Blobs for DirTree {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        let blob = self.seen.lock().blobs.get(&content.digest).cloned();
        match blob {
            Some(Blob::Kept(bytes)) => Ok(Box::new(Cursor::new(bytes))),
            Some(Blob::At(path)) => {
                let file = open_file(&self.fd, &path).map_err(|error| match error.kind() {
                    io::ErrorKind::NotFound => changed(&path),
                    _ => error,
                })?;
                Ok(Box::new(Checked { file, path, wanted: *content, hasher: blake3::Hasher::new() }))
            }
            None => Err(io::Error::new(io::ErrorKind::NotFound, "the site has no file with that digest")),
        }
    }
}

/// Fails no later than the read that would give the last byte, so a reader that stops at the length is told too.
struct Checked {
    file: fs::File,
    path: Arc<str>,
    wanted: Content,
    hasher: blake3::Hasher,
}

impl Read for Checked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.hasher.update(&buffer[..count]);
        let at_end = self.hasher.count() >= self.wanted.len || (count == 0 && !buffer.is_empty());
        if at_end && Digest::from(self.hasher.finalize()) != self.wanted.digest {
            return Err(changed(&self.path));
        }
        Ok(count)
    }
}
