//! The files of one commit.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Cursor, Read};

use anyhow::{Context, Result, bail, ensure};
use git2::{Oid, Repository};
use parking_lot::Mutex;

use crate::git::{Cache, cause, is_damage};
use crate::model::{Blobs, Content, Digest, Entry, Manifest, Mode};
use crate::source::{ROOT_FILE, Tree, lfs};

/// libgit2 cannot stream a packed object, so a file is held whole while it is read.
const LARGEST_FILE: usize = 256 << 20;

const DIRECTORY: i32 = 0o040_000;
const EXECUTABLE: i32 = 0o100_755;
const LINK: i32 = 0o120_000;
const SUBMODULE: i32 = 0o160_000;

pub struct GitTree {
    root: String,
    is_cached: bool,
    seen: Mutex<Seen>,
}

type Listing = BTreeMap<String, (Oid, i32)>;

struct Seen {
    repo: Repository,
    top: Oid,
    listings: HashMap<Oid, Listing>,
    entries: BTreeMap<String, Entry>,
    blobs: HashMap<Digest, Oid>,
}

impl GitTree {
    /// `site` is a directory of the commit, or a file.
    pub fn open(repo: Repository, commit: Oid, site: &str, is_cached: bool) -> Result<Self> {
        let top = repo.find_commit(commit)?.tree()?.id();
        let mut seen = Seen { repo, top, listings: HashMap::new(), entries: BTreeMap::new(), blobs: HashMap::new() };
        let (directory, root) = match seen.find(site)?.with_context(|| format!("it has no {site}"))? {
            (_, DIRECTORY) => (site, ROOT_FILE),
            _ => site.rsplit_once('/').unwrap_or(("", site)),
        };
        seen.top = seen.find(directory)?.map_or(top, |(id, _)| id);
        Ok(Self { root: root.to_owned(), is_cached, seen: Mutex::new(seen) })
    }

    fn with<T>(&self, read: impl FnOnce(&mut Seen) -> Result<T>) -> io::Result<T> {
        let mut seen = self.seen.lock();
        read(&mut seen).map_err(|error| {
            if self.is_cached && is_damage(&error) {
                Cache::condemn(&seen.repo);
            }
            io::Error::other(cause(&error))
        })
    }
}

impl Seen {
    fn find(&mut self, path: &str) -> Result<Option<(Oid, i32)>> {
        let mut found = Some((self.top, DIRECTORY));
        for name in path.split('/').filter(|_| !path.is_empty()) {
            found = match found {
                Some((id, DIRECTORY)) => self.listing(id)?.get(name).copied(),
                Some((_, SUBMODULE)) => bail!("it is in a submodule, and submodules are not fetched"),
                _ => None,
            };
        }
        Ok(found)
    }

    fn listing(&mut self, id: Oid) -> Result<&Listing> {
        if !self.listings.contains_key(&id) {
            let mut listing = Listing::new();
            for entry in &self.repo.find_tree(id)? {
                let name = String::from_utf8_lossy(entry.name_bytes()).into_owned();
                // Git never writes these, but nothing stops a remote from sending them.
                ensure!(!matches!(name.as_str(), "" | "." | "..") && !name.contains('/'), "a file has an invalid name");
                listing.insert(name, (entry.id(), entry.filemode()));
            }
            self.listings.insert(id, listing);
        }
        Ok(&self.listings[&id])
    }

    fn blob(&self, id: Oid) -> Result<git2::Blob<'_>> {
        let (size, _) = self.repo.odb()?.read_header(id)?;
        ensure!(size <= LARGEST_FILE, "a file in git may have {} MiB; give a larger one by `url`", LARGEST_FILE >> 20);
        Ok(self.repo.find_blob(id)?)
    }

    fn entry(&mut self, path: &str) -> Result<Option<Entry>> {
        if let Some(entry) = self.entries.get(path) {
            return Ok(Some(entry.clone()));
        }
        let Some((id, mode)) = self.find(path)? else { return Ok(None) };
        let entry = match mode {
            DIRECTORY => Entry::Directory { mode: Mode::new(0o755) },
            SUBMODULE => bail!("it is a submodule, and submodules are not fetched"),
            LINK => {
                let target = String::from_utf8(self.blob(id)?.content().to_owned());
                Entry::Link { target: target.ok().context("the link's target is not UTF-8")? }
            }
            _ => {
                let content = self.blob(id).and_then(|blob| {
                    lfs::refuse_pointer(blob.content())?;
                    Ok(Content::of(blob.content()))
                })?;
                self.blobs.insert(content.digest, id);
                Entry::File { content, mode: Mode::new(if mode == EXECUTABLE { 0o755 } else { 0o644 }) }
            }
        };
        if let Some((parent, _)) = path.rsplit_once('/') {
            self.entry(parent)?;
        }
        self.entries.insert(path.to_owned(), entry.clone());
        Ok(Some(entry))
    }
}

impl Tree for GitTree {
    fn root(&self) -> &str {
        &self.root
    }

    fn entry(&self, path: &str) -> io::Result<Option<Entry>> {
        self.with(|seen| seen.entry(path))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let names = self.with(|seen| match seen.entry(path).and_then(|_| seen.find(path))? {
            Some((id, DIRECTORY)) => {
                let names: Vec<_> = seen.listing(id)?.keys().cloned().collect();
                ensure!(!names.iter().any(|name| name.contains('\u{fffd}')), "a name in it is not UTF-8");
                Ok(Some(names))
            }
            _ => Ok(None),
        })?;
        names.ok_or_else(|| io::ErrorKind::NotADirectory.into())
    }

    fn manifest(&self) -> Manifest {
        Manifest { root: self.root.clone(), entries: self.seen.lock().entries.clone(), ..Manifest::default() }
    }
}

impl Blobs for GitTree {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        let bytes = self.with(|seen| {
            seen.blobs.get(&content.digest).map(|id| Ok(seen.blob(*id)?.content().to_owned())).transpose()
        })?;
        let bytes =
            bytes.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "the site has no file with that digest"))?;
        Ok(Box::new(Cursor::new(bytes)))
    }
}
