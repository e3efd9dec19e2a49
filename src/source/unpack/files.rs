//! A tree that belongs to no revision, such as a module on its way into a site. It is checked as any archive is.

use std::fs::File;
use std::io::{self, Read};

use anyhow::Result;

use super::archive;
use super::entries::{Entries, MOST_ENTRIES};
use super::spool::Spool;
use crate::model::{Blobs, Cancel, Content, Listing};
use crate::source::{Tree, paths};

pub struct Files {
    /// Sorted, so a directory comes before what is in it.
    pub listing: Listing,
    spool: Spool,
}

impl Files {
    fn gather(fill: impl FnOnce(Entries) -> Result<Listing>) -> Result<Self> {
        let mut spool = Spool::new(Some(&std::env::temp_dir()));
        let listing = fill(Entries::new(&mut spool, 0, &Cancel::default()))?;
        Ok(Self { listing, spool })
    }

    pub fn of_archive(file: File) -> Result<Self> {
        Self::gather(|entries| archive::read(file, entries))
    }

    pub fn of_tree(tree: &dyn Tree) -> Result<Self> {
        Self::gather(|entries| entries.copy(paths::walk(tree, "", MOST_ENTRIES)?, tree))
    }

    /// Of paths and their texts. A script, which starts with `#!`, is executable.
    pub fn of_texts(texts: &[(&str, &str)]) -> Result<Self> {
        Self::gather(|mut entries| {
            for (path, text) in texts {
                let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
                entries.file(path, mode, text.len() as u64, &mut text.as_bytes())?;
            }
            entries.finish()
        })
    }

    /// What is under the directory `dir`. It fails if a link leads out of that.
    pub fn under(&self, dir: &str) -> Result<Self> {
        let prefix = format!("{dir}/");
        let inside =
            self.listing.iter().filter_map(|(path, entry)| Some((path.strip_prefix(&prefix)?.into(), entry.clone())));
        Self::gather(|entries| entries.copy(inside.collect(), self))
    }
}

impl Blobs for Files {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        Ok(Box::new(self.spool.open(content).ok_or(io::ErrorKind::NotFound)?))
    }
}
