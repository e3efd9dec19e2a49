//! The file that an edit is about, as it was read from the host.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::document::Document;
use super::formats::Format;
use crate::host::fs::{Attributes, Stat, Walk};
use crate::model::{Body, Mode};

const LARGEST: u64 = 16 << 20;

#[derive(Debug)]
pub struct Found {
    /// Past any links.
    pub path: PathBuf,
    pub stat: Option<Stat>,
    pub missing_parents: usize,
    /// Empty if it is missing.
    pub bytes: Vec<u8>,
}

impl Found {
    pub fn read(declared: &Path) -> Result<Self> {
        let mut walk = Walk::default();
        let (path, stat) = walk.resolve(declared)?;
        let bytes = stat.map(|stat| walk.read(&path, &stat, LARGEST)).transpose()?.unwrap_or_default();
        Ok(Self { missing_parents: walk.missing_parents(&path)?, path, stat, bytes })
    }

    pub fn parse(&self, format: Format) -> Result<Document> {
        Document::parse(format, self.bytes.clone()).with_context(|| self.untouched())
    }

    /// The start of a message about what is in it.
    pub fn untouched(&self) -> String {
        format!("{} is left as it is", self.path.display())
    }

    /// Of the file, if it has to be made.
    pub fn attributes(&self, sensitive: bool) -> Attributes {
        Attributes { mode: (sensitive && self.stat.is_none()).then_some(Mode::new(0o600)), ..Attributes::default() }
    }

    /// Refuses new bytes that could not be read again, because then they could not be rolled back either.
    pub fn body(&self, bytes: Vec<u8>) -> Result<Body> {
        ensure!(bytes.len() as u64 <= LARGEST, "{} would grow past the limit of {LARGEST} bytes", self.path.display());
        Ok(Body::inline(bytes))
    }
}
