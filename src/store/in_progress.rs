//! The note beside the database that says what the agent is working on.
//!
//! The note has to outlive the process and not the machine, so it is never synced, and costs no commit.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::handle::Store;

const FILE_NAME: &str = "in-progress";

impl Store {
    pub fn read_in_progress<T: DeserializeOwned>(&self) -> Option<T> {
        rmp_serde::from_slice(&fs::read(self.state_dir()?.join(FILE_NAME)).ok()?).ok()
    }

    /// The work goes on without the note if that cannot be written.
    pub fn write_in_progress(&self, note: &impl Serialize) {
        let (Some(directory), Ok(bytes)) = (self.state_dir(), rmp_serde::to_vec_named(note)) else { return };
        // The file is not truncated, so it keeps its blocks on a full disk. A reader stops at the end of the note.
        let file = File::options().create(true).write(true).truncate(false).open(directory.join(FILE_NAME));
        let _ = file.and_then(|file| file.write_all_at(&bytes, 0));
    }
}
