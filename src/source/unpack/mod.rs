//! Unpacking archives and commits, so that a revision can hold their files as it holds those of the site.
//!
//! Nothing is ever written under a name that an archive gives. The contents go into one unnamed scratch file, and the
//! names into a listing that is checked as a whole.

mod archive;
mod compression;
mod entries;
mod files;
mod spool;
#[cfg(test)]
mod tests;
mod zstd;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use sha2::{Digest as _, Sha256};

pub use self::compression::decompressed;
use self::entries::{Entries, MOST_ENTRIES};
pub use self::files::Files;
use self::spool::Spool;
use super::{Tree, paths};
use crate::model::{Blobs, Cancel, Content, Entry, Listing, Manifest};

/// A site, with the trees that it names unpacked.
pub struct Unpacked {
    site: Arc<dyn Tree>,
    listings: BTreeMap<String, Listing>,
    scratch_dir: PathBuf,
    spool: Spool,
    /// Has the contents of the trees that were unpacked for an earlier revision.
    stored: Arc<dyn Blobs>,
}

impl Unpacked {
    pub fn new(site: Arc<dyn Tree>, stored: Arc<dyn Blobs>, scratch_dir: &Path) -> Self {
        let spool = Spool::new(Some(scratch_dir));
        Self { site, listings: BTreeMap::new(), scratch_dir: scratch_dir.to_owned(), spool, stored }
    }

    pub fn add_stored(&mut self, key: String, listing: Listing) {
        self.listings.insert(key, listing);
    }

    /// A file for an archive on its way here. It has no name, so nothing is left of it after a crash.
    pub fn scratch_file(&self) -> Result<File> {
        spool::scratch_file(&self.scratch_dir)
    }

    pub fn add_archive(&mut self, key: String, file: File, strip: usize, cancel: &Cancel) -> Result<()> {
        let listing = archive::read(file, Entries::new(&mut self.spool, strip, cancel))?;
        self.listings.insert(key, listing);
        Ok(())
    }

    pub fn add_tree(&mut self, key: String, tree: &dyn Tree, cancel: &Cancel) -> Result<()> {
        let listing = Entries::new(&mut self.spool, 0, cancel).copy(paths::walk(tree, "", MOST_ENTRIES)?, tree)?;
        self.listings.insert(key, listing);
        Ok(())
    }
}

/// Copies an archive out of the site, since a zip file cannot be read as a stream.
pub fn copy_from_site(site: &dyn Tree, content: &Content, sha256: Option<&str>, mut file: File) -> Result<File> {
    let mut source = site.open(content)?;
    let mut blake3 = blake3::Hasher::new();
    let mut hasher = sha256.map(|_| Sha256::new());
    let mut buffer = vec![0; 64 << 10];
    while let count @ 1.. = source.read(&mut buffer)? {
        blake3.update(&buffer[..count]);
        hasher.iter_mut().for_each(|hasher| hasher.update(&buffer[..count]));
        file.write_all(&buffer[..count]).context("cannot copy it to a scratch file")?;
    }
    ensure!(content.digest == blake3.finalize().into(), "it changed while it was being read; try again");
    let found = hasher.map(|hasher| hex::encode(hasher.finalize()));
    ensure!(found.as_deref() == sha256, "it does not have the declared sha256, but {}", found.unwrap_or_default());
    file.rewind()?;
    Ok(file)
}

/// Fails if an archive of the site would be refused. Its contents are read, and not kept.
pub fn check_site_archive(site: &dyn Tree, content: &Content, sha256: Option<&str>, strip: usize) -> Result<()> {
    let file = copy_from_site(site, content, sha256, spool::scratch_file(&std::env::temp_dir())?)?;
    archive::read(file, Entries::new(&mut Spool::new(None), strip, &Cancel::default())).map(drop)
}

impl Tree for Unpacked {
    fn root(&self) -> &str {
        self.site.root()
    }

    fn entry(&self, path: &str) -> io::Result<Option<Entry>> {
        self.site.entry(path)
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        self.site.list(path)
    }

    fn manifest(&self) -> Manifest {
        Manifest { unpacked: self.listings.clone(), ..self.site.manifest() }
    }

    fn unpacked(&self, key: &str) -> Option<&Listing> {
        self.listings.get(key)
    }
}

impl Blobs for Unpacked {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        match self.spool.open(content) {
            Some(bytes) => Ok(Box::new(bytes)),
            None => self.site.open(content).or_else(|error| self.stored.open(content).map_err(|_| error)),
        }
    }
}
