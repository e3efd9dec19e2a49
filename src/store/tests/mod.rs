//! The store, through what the rest of the crate uses.

mod backups;
mod blobs;
mod events;
mod faults;
mod harm;
mod records;
mod secrets;

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::{FILE_NAME, Store, Table, View};
use crate::model::{Blobs, Content};

const NOTES: Table<String> = Table::new("world.notes");

/// A state directory that does not exist yet, with room for other files beside it.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn state(&self) -> PathBuf {
        self.path("state")
    }

    fn database(&self) -> PathBuf {
        self.state().join(FILE_NAME)
    }

    fn open(&self) -> Store {
        Store::open(&self.state()).unwrap()
    }

    fn refusal(&self) -> String {
        format!("{:#}", Store::open(&self.state()).err().expect("it opened"))
    }
}

fn put(store: &Store, key: &str, value: &str) {
    store.write(|writer| writer.put(&NOTES, key.as_bytes(), &value.to_owned())).unwrap();
}

fn get(store: &Store, key: &str) -> Option<String> {
    store.read(|view| view.get(&NOTES, key.as_bytes())).unwrap()
}

fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    blake3::Hasher::new().update(&seed.to_le_bytes()).finalize_xof().fill(&mut bytes);
    bytes
}

fn import(store: &Store, bytes: &[u8], seal: bool) -> Content {
    store.import(&mut &*bytes, seal).unwrap()
}

fn read_blob(store: &Store, content: &Content) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Blobs::open(store, content)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn back_up(store: &Store, to: &Path) -> super::Backup {
    let mut snapshot = store.snapshot().unwrap();
    std::io::copy(&mut snapshot.file, &mut fs::File::create(to).unwrap()).unwrap();
    store.record_backup(&snapshot.backup);
    snapshot.backup
}

fn find(haystack: &[u8], needle: &str) -> Option<usize> {
    regex::bytes::Regex::new(&regex::escape(needle)).unwrap().find(haystack).map(|found| found.start())
}
