//! The database: the only code that names redb.
#![allow(unused_variables)]

use std::collections::HashSet;
use std::io::{self, Read};
use std::marker::PhantomData;
use std::ops::Bound;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::{Blobs, Content, Digest};

/// A table of named MessagePack records under byte keys, declared as a constant by the code that owns it.
///
/// A restore discards tables whose name starts with `cache.`, and on another machine also those with `machine.`.
pub struct Table<V>(&'static str, PhantomData<fn() -> V>);

impl<V> Table<V> {
    pub const fn new(name: &'static str) -> Self {
        Self(name, PhantomData)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another process has the database open")]
    Held,
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

pub struct Store;

impl Store {
    /// Opens `holdfast.redb` in the state directory, making both if they are missing.
    pub fn open(state_dir: &Path) -> Result<Self, OpenError> {
        todo!()
    }
    pub fn in_memory() -> Result<Self> {
        todo!()
    }
    pub fn read<T>(&self, read: impl FnOnce(&Reader) -> Result<T>) -> Result<T> {
        todo!()
    }
    /// Durable when it returns. An error from `write` discards all of it.
    pub fn write<T>(&self, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        todo!()
    }
    /// Visible when it returns, and durable with the next durable commit or a clean close.
    pub fn write_lazily<T>(&self, write: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        todo!()
    }
    /// Streams bytes of any size into a blob, in commits of its own that the next durable commit makes durable.
    pub fn import(&self, bytes: &mut dyn Read, seal: bool) -> Result<Content> {
        todo!()
    }
    /// Deletes the blobs that neither `live` nor the history refers to.
    pub fn collect(&self, live: &HashSet<Digest>) -> Result<()> {
        todo!()
    }
    pub fn vault(&self) -> &Vault {
        todo!()
    }
}

impl Blobs for Store {
    fn open(&self, content: &Content) -> io::Result<Box<dyn Read + Send + '_>> {
        todo!()
    }
}

/// Reading, in either kind of transaction. A table that was never written is empty.
pub trait View {
    fn get<V: DeserializeOwned>(&self, table: &Table<V>, key: &[u8]) -> Result<Option<V>> {
        todo!()
    }
    /// Visits records in key order, or against it, until `visit` gives `false`.
    fn scan<V: DeserializeOwned>(
        &self,
        table: &Table<V>,
        range: (Bound<&[u8]>, Bound<&[u8]>),
        reverse: bool,
        visit: impl FnMut(&[u8], V) -> Result<bool>,
    ) -> Result<()> {
        todo!()
    }
    /// Visits every record in key order.
    fn each<V: DeserializeOwned>(&self, table: &Table<V>, visit: impl FnMut(&[u8], V) -> Result<()>) -> Result<()> {
        todo!()
    }
    fn count<V>(&self, table: &Table<V>) -> Result<u64> {
        todo!()
    }
    fn has_blob(&self, content: &Content) -> Result<bool> {
        todo!()
    }
}

pub struct Reader;
pub struct Writer;
impl View for Reader {}
impl View for Writer {}

impl Writer {
    pub fn put<V: Serialize>(&mut self, table: &Table<V>, key: &[u8], value: &V) -> Result<()> {
        todo!()
    }
    pub fn delete<V>(&mut self, table: &Table<V>, key: &[u8]) -> Result<()> {
        todo!()
    }
    pub fn clear<V>(&mut self, table: &Table<V>) -> Result<()> {
        todo!()
    }
    /// Stores bytes that are at hand under `content`, which is `Content::of(bytes)` or `Vault::content(bytes)`.
    pub fn put_blob(&mut self, content: &Content, bytes: &[u8]) -> Result<()> {
        todo!()
    }
}

/// The node's key: `node.key` beside the database.
pub struct Vault;

#[derive(Debug, thiserror::Error)]
#[error("the node's key is missing")]
pub struct NoKey;

impl Vault {
    pub fn public_key(&self) -> Result<String> {
        todo!()
    }
    pub fn seal(&self, clear: &[u8]) -> Result<Vec<u8>> {
        todo!()
    }
    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        todo!()
    }
    /// Opens an age file of the site, armoured or not.
    pub fn decrypt(&self, file: &[u8]) -> Result<Vec<u8>> {
        todo!()
    }
    /// A digest that cannot be guessed against without the key.
    pub fn keyed(&self, digest: &Digest) -> Result<Digest> {
        todo!()
    }
    /// The name of the sealed blob for these bytes.
    pub fn content(&self, clear: &[u8]) -> Result<Content> {
        todo!()
    }
    /// Replaces every secret that `decrypt` has opened in this process.
    pub fn redact(&self, text: &str) -> String {
        todo!()
    }
}

pub mod history {
    use super::*;
    use crate::model::{Event, Id};

    /// Appends the event and sets its `seq`.
    pub fn append(writer: &mut Writer, event: &mut Event) -> Result<()> {
        todo!()
    }
    /// Counts more repeats on an earlier event.
    pub fn fold(writer: &mut Writer, seq: u64, repeats: u64) -> Result<()> {
        todo!()
    }
    pub fn get(view: &impl View, seq: u64) -> Result<Option<Event>> {
        todo!()
    }
    /// Newest first, from just before `before`.
    pub fn page(view: &impl View, id: Option<&Id>, before: Option<u64>, limit: usize) -> Result<Vec<Event>> {
        todo!()
    }
    /// Oldest first, from just after `after`.
    pub fn since(view: &impl View, after: u64, limit: usize) -> Result<Vec<Event>> {
        todo!()
    }
    #[derive(Clone, Copy, Debug, Default)]
    pub struct Retention {
        pub age: std::time::Duration,
        pub bytes: u64,
    }
    /// Removes the oldest events past the retention, and tells whether any went. Writes nothing if none does.
    pub fn trim(store: &Store, retention: Retention, now: jiff::Timestamp) -> Result<bool> {
        todo!()
    }
}
