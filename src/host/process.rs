//! Running programs: never a prompt, always a timeout, and no process left behind by one.
#![allow(unused_variables)]

use std::path::PathBuf;
use std::time::Duration;

use crate::model::Cancel;

#[derive(Clone, Debug, Default)]
pub struct Run {
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub cwd: Option<PathBuf>,
    pub user: Option<String>,
    pub stdin: Option<Vec<u8>>,
    pub timeout: Duration,
}

#[derive(Debug)]
pub struct Finished {
    pub status: std::process::ExitStatus,
    pub stdout: Vec<u8>,
    /// `stdout` reached the limit, and the rest was discarded.
    pub truncated: bool,
    /// The last lines of both streams.
    pub tail: String,
}

impl Run {
    pub fn new<S: Into<String>>(argv: impl IntoIterator<Item = S>, timeout: Duration) -> Self {
        Self { argv: argv.into_iter().map(Into::into).collect(), timeout, ..Self::default() }
    }
    /// An error only if it could not start, timed out or was cancelled.
    pub fn finish(&self, cancel: &Cancel) -> anyhow::Result<Finished> {
        todo!()
    }
    /// As `finish`, and an exit other than 0 is an error: one line, then the program's own last lines.
    pub fn succeed(&self, cancel: &Cancel) -> anyhow::Result<Finished> {
        todo!()
    }
}
