//! Keys as the database holds them: the local world itself, or the last known values of a shared one.
//!
//! A global key is stored as `gNAME` and a mapped one as `mNAME\0NODE`. Names hold no NUL, so byte order is the order
//! of [`Key`] and one name's nodes lie together.

use std::ops::Bound::{self, Excluded, Included, Unbounded};

use anyhow::{Context, Result};

use super::{Entry, Key, WorldError, check_name};
use crate::store::{Store, Table, View, Writer};

pub struct KeyTables {
    entries: Table<Entry>,
    /// The version that this node's own resources last gave a key, or `None` if they deleted it.
    own: Table<Option<u64>>,
}

pub const LOCAL: KeyTables = KeyTables { entries: Table::new("world.keys"), own: Table::new("world.own") };
pub const LAST_KNOWN: KeyTables =
    KeyTables { entries: Table::new("world.etcd-keys"), own: Table::new("world.etcd-own") };

fn encode(key: &Key) -> Vec<u8> {
    match &key.node {
        None => ["g", &key.name].concat(),
        Some(node) => ["m", &key.name, "\0", node].concat(),
    }
    .into_bytes()
}

fn decode(bytes: &[u8]) -> Result<Key> {
    let text = str::from_utf8(bytes)?.get(1..).context("a stored key is damaged")?;
    Ok(text.split_once('\0').map_or_else(|| Key::global(text), |(name, node)| Key::mapped(name, node)))
}

/// The reads of [`super::World`].
impl KeyTables {
    pub fn get(&self, store: &Store, key: &Key) -> Result<Option<Entry>, WorldError> {
        key.check()?;
        store.read(|view| self.entry(view, key)).map_err(WorldError::database)
    }

    pub fn list(
        &self,
        store: &Store,
        mapped: bool,
        prefix: &str,
        after: Option<&Key>,
        limit: usize,
    ) -> Result<Vec<(Key, Entry)>, WorldError> {
        let prefix = [if mapped { "m" } else { "g" }, prefix].concat().into_bytes();
        let after = after.map(encode).filter(|after| *after >= prefix);
        let start: Bound<&[u8]> = after.as_deref().map_or(Included(&prefix), Excluded);
        let mut found = Vec::new();
        let visit = |key: &[u8], entry| {
            let wanted = found.len() < limit && key.starts_with(&prefix);
            if wanted {
                found.push((decode(key)?, entry));
            }
            Ok(wanted)
        };
        store.read(|view| view.scan(&self.entries, (start, Unbounded), false, visit)).map_err(WorldError::database)?;
        Ok(found)
    }

    pub fn mapped(&self, store: &Store, name: &str) -> Result<Vec<(String, Entry)>, WorldError> {
        check_name(name)?;
        let values = self.list(store, true, &format!("{name}\0"), None, usize::MAX)?;
        Ok(values.into_iter().filter_map(|(key, entry)| Some((key.node?, entry))).collect())
    }

    pub fn is_own(&self, store: &Store, key: &Key) -> Result<bool, WorldError> {
        store
            .read(|view| Ok(view.get(&self.own, &encode(key))? == Some(self.version(view, key)?)))
            .map_err(WorldError::database)
    }
}

impl KeyTables {
    pub fn entry(&self, view: &impl View, key: &Key) -> Result<Option<Entry>> {
        view.get(&self.entries, &encode(key))
    }

    pub fn version(&self, view: &impl View, key: &Key) -> Result<Option<u64>> {
        Ok(self.entry(view, key)?.map(|entry| entry.version))
    }

    pub fn each(&self, view: &impl View, mut visit: impl FnMut(Key, Entry)) -> Result<()> {
        view.each(&self.entries, |key, entry| decode(key).map(|key| visit(key, entry)))
    }

    /// `None` deletes.
    pub fn set(&self, writer: &mut Writer, key: &Key, entry: Option<&Entry>) -> Result<()> {
        let key = encode(key);
        match entry {
            Some(entry) => writer.put(&self.entries, &key, entry),
            None => writer.delete(&self.entries, &key).and_then(|()| writer.delete(&self.own, &key)),
        }
    }

    pub fn mark_own(&self, writer: &mut Writer, key: &Key, version: Option<u64>) -> Result<()> {
        writer.put(&self.own, &encode(key), &version)
    }

    pub fn clear(&self, writer: &mut Writer) -> Result<()> {
        writer.clear(&self.entries).and_then(|()| writer.clear(&self.own))
    }
}
