//! Letting long reads, copies and searches end when they are cancelled.

use std::io::{self, Read};

use crate::model::Cancel;

pub fn stop_if_cancelled(cancel: &Cancel) -> io::Result<()> {
    // Not `ErrorKind::Interrupted`, which the standard library answers by trying again.
    if cancel.is_cancelled() { Err(io::Error::other("the work was cancelled")) } else { Ok(()) }
}

/// A reader that fails once its work is cancelled.
pub struct Cancellable<'a, R>(pub R, pub &'a Cancel);

impl<R: Read> Read for Cancellable<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        stop_if_cancelled(self.1)?;
        self.0.read(buffer)
    }
}
