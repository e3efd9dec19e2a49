//! The contents of unpacked files, one after the other in a scratch file, until a revision stores them.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::model::{Cancel, Content};

pub struct Spool {
    /// `None` if contents are only to be named, and not kept.
    dir: Option<PathBuf>,
    /// It is made for the first bytes.
    file: Option<File>,
    starts: HashMap<Content, u64>,
    end: u64,
    buffer: Vec<u8>,
}

pub fn scratch_file(dir: &Path) -> Result<File> {
    tempfile::tempfile_in(dir).with_context(|| format!("cannot make a scratch file in {}", dir.display()))
}

impl Spool {
    pub fn new(dir: Option<&Path>) -> Self {
        Self { dir: dir.map(Path::to_owned), file: None, starts: HashMap::new(), end: 0, buffer: vec![0; 64 << 10] }
    }

    pub fn add(&mut self, bytes: &mut dyn Read, cancel: &Cancel) -> Result<Content> {
        if self.file.is_none() {
            self.file = self.dir.as_deref().map(scratch_file).transpose()?;
        }
        let mut hasher = blake3::Hasher::new();
        while let count @ 1.. = bytes.read(&mut self.buffer).context("it is damaged")? {
            ensure!(!cancel.is_cancelled(), "Holdfast is stopping");
            if let Some(file) = &self.file {
                let written = file.write_all_at(&self.buffer[..count], self.end + hasher.count());
                written.context("cannot write its contents to a scratch file")?;
            }
            hasher.update(&self.buffer[..count]);
        }
        let content = Content { digest: hasher.finalize().into(), len: hasher.count(), sealed: false };
        // The next content overwrites one that was here already.
        if *self.starts.entry(content).or_insert(self.end) == self.end {
            self.end += content.len;
        }
        Ok(content)
    }

    pub fn open(&self, content: &Content) -> Option<impl Read + Send + use<'_>> {
        let start = *self.starts.get(content)?;
        Some(Part { file: self.file.as_ref()?, left: start..start + content.len })
    }
}

struct Part<'a> {
    file: &'a File,
    left: Range<u64>,
}

impl Read for Part<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = (self.left.end - self.left.start).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..most], self.left.start)?;
        self.left.start += count as u64;
        Ok(count)
    }
}
