//! Small facts about the host that no tool of the system records, such as the digest that an image was pulled with.
//!
//! Each is a JSON file in the state directory. They describe this machine alone, so they are not in the database or a
//! backup, and a lost one only costs a download.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::fs::{self, Attributes};

const SIZE_LIMIT: u64 = 1 << 20;
const EXTENSION: &str = ".json";

/// The notes on one subject, by name.
pub struct Notes(Option<PathBuf>);

impl Notes {
    /// With no state directory there are none, and none can be written.
    pub fn new(state_dir: Option<&Path>, subject: &str) -> Self {
        Self(state_dir.map(|dir| dir.join(subject)))
    }

    /// A place beside the notes for a file that is needed for a while.
    pub fn path(&self, file_name: &str) -> Result<PathBuf> {
        let path = self.0.as_ref().context("there is no state directory")?.join(file_name);
        Ok(std::path::absolute(path)?)
    }

    fn note_path(&self, name: &str) -> Result<PathBuf> {
        self.path(&format!("{name}{EXTENSION}"))
    }

    /// One that is missing or damaged is empty.
    pub fn read<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let Ok(path) = self.note_path(name) else { return Ok(T::default()) };
        let bytes = fs::read(&path, SIZE_LIMIT)?.unwrap_or_default();
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    pub fn write(&self, name: &str, note: &impl Serialize) -> Result<()> {
        fs::write(&self.note_path(name)?, &serde_json::to_vec(note)?, Attributes::default()).map(drop)
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove(&self.note_path(name)?)
    }

    pub fn names(&self) -> Vec<String> {
        let files = self.0.iter().flat_map(std::fs::read_dir).flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(EXTENSION)?.to_owned())).collect()
    }
}
