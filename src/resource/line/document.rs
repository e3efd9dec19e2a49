//! A file with lines in it, as it was read from the host.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::text::{LARGEST_FILE, MOST_LINES, Text};
use crate::host::fs::{Attributes, Stat, Walk};
use crate::model::{Body, Mode};

#[derive(Debug)]
pub struct Document {
    /// Past any links.
    pub path: PathBuf,
    pub stat: Option<Stat>,
    pub missing_parents: usize,
    pub text: Text,
}

impl Document {
    pub fn read(walk: &mut Walk, declared: &Path) -> Result<Self> {
        let (path, stat) = walk.resolve(declared)?;
        let bytes = stat.map(|stat| walk.read(&path, &stat, LARGEST_FILE)).transpose()?.unwrap_or_default();
        let lines = bytes.iter().filter(|byte| **byte == b'\n').count();
        ensure!(lines <= MOST_LINES, "{} has more than the limit of {MOST_LINES} lines", path.display());
        let wide = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        ensure!(!wide, "{} is in UTF-16; convert it to UTF-8, or declare it whole under `files`", path.display());
        Ok(Self { missing_parents: walk.missing_parents(&path)?, path, stat, text: Text::new(bytes) })
    }

    /// Of a file that is made for its lines.
    pub fn attributes(&self, sensitive: bool) -> Attributes {
        Attributes { mode: (sensitive && self.stat.is_none()).then_some(Mode::new(0o600)), ..Attributes::default() }
    }

    /// Refuses a new text that could not be read again, because then it could not be rolled back either.
    pub fn body(&self, edited: &Text) -> Result<Body> {
        ensure!(
            edited.bytes().len() as u64 <= LARGEST_FILE && edited.len() <= MOST_LINES,
            "{} would grow past the limit of {LARGEST_FILE} bytes or {MOST_LINES} lines",
            self.path.display()
        );
        Ok(Body::inline(edited.bytes()))
    }
}
