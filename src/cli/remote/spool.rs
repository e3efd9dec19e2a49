//! Bytes that several hosts are each sent from the start, kept in a file with no name.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Each clone reads on by itself.
#[derive(Clone)]
pub struct Spool {
    file: Arc<File>,
    position: u64,
}

impl Spool {
    pub fn new(file: File) -> Self {
        Self { file: Arc::new(file), position: 0 }
    }
}

impl Read for Spool {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}
