//! The world's keys.

use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::{Access, Api, Code, Error, KeyEvent, KeyQuery, KeyView, KeyWritten, Keys, KeysQuery, Result, page_size};
use crate::world::{Entry, Expect, Key, TIMEOUT, Update, Write};

/// The header on a value that was read while etcd could not be reached.
pub const LAST_KNOWN: &str = "holdfast-last-known";

/// A page of keys ends early once its values pass this.
const PAGE_BYTES: usize = 4 << 20;
/// Keys read at a time, which bounds what large values hold in memory.
const BATCH: usize = 32;

/// Which changes a watcher hears of.
pub struct KeyWatch {
    updates: Receiver<Update>,
    query: KeysQuery,
}

impl KeyWatch {
    /// `None` once the world is closed.
    pub async fn next(&mut self) -> Option<KeyEvent> {
        loop {
            match self.updates.recv().await {
                Ok(Update::Key { key, value, version }) if self.query.takes(&key) => {
                    let view =
                        KeyView { key: key.name, node: key.node, value: value.as_deref().map(Into::into), version };
                    return Some(if value.is_some() { KeyEvent::Set(view) } else { KeyEvent::Deleted(view) });
                }
                Ok(Update::Key { .. }) => {}
                Ok(Update::Missed) | Err(RecvError::Lagged(_)) => return Some(KeyEvent::Missed),
                Err(RecvError::Closed) => return None,
            }
        }
    }
}

impl KeysQuery {
    fn of_mapped(&self) -> bool {
        self.mapped || self.of.is_some()
    }

    fn takes(&self, key: &Key) -> bool {
        key.name.starts_with(&self.prefix)
            && key.node.is_some() == self.of_mapped()
            && (self.of.is_none() || self.of == key.node)
    }

    /// A mapped key's cursor is `NODE/KEY`, since no node's name holds a slash.
    fn cursor(&self) -> Result<Option<Key>> {
        let Some(after) = &self.after else { return Ok(None) };
        if !self.of_mapped() {
            return Ok(Some(Key { name: after.clone(), node: None }));
        }
        let (node, name) =
            after.split_once('/').ok_or_else(|| Error::bad_request("after: give the `next` of the page before"))?;
        Ok(Some(Key { name: name.to_owned(), node: Some(node.to_owned()) }))
    }
}

fn cursor_past(view: &KeyView) -> String {
    view.node.as_ref().map_or_else(|| view.key.clone(), |node| format!("{node}/{}", view.key))
}

fn not_set(key: &Key) -> Error {
    Error::not_found(match &key.node {
        Some(node) => format!("{node} has no value for the mapped key {:?}", key.name),
        None => format!("the key {:?} is not set", key.name),
    })
}

impl Api {
    pub fn key(&self, access: Access, name: String, query: KeyQuery) -> Result<Entry> {
        access.require(Access::ReadOnly)?;
        let key = self.key_for(name, query);
        self.agent.world().get(&key)?.ok_or_else(|| match not_set(&key) {
            error if self.is_cut_off() => Error::not_found(format!("{error}, as last known; etcd cannot be reached")),
            error => error,
        })
    }

    /// Whether etcd cannot be reached, so that reads give the last known values.
    pub fn is_cut_off(&self) -> bool {
        self.agent.world().link().is_some_and(|link| !link.connected)
    }

    /// Without a token, the values are left out.
    pub fn keys(&self, access: Access, query: &KeysQuery) -> Result<Keys> {
        access.require(Access::Public)?;
        let limit = page_size(query.limit);
        let (mut keys, mut bytes, mut after) = (Vec::new(), 0, query.cursor()?);
        loop {
            let batch = self.agent.world().list(query.of_mapped(), &query.prefix, after.as_ref(), BATCH)?;
            after = batch.last().filter(|_| batch.len() == BATCH).map(|(key, _)| key.clone());
            for (key, entry) in batch.into_iter().filter(|(key, _)| query.takes(key)) {
                if keys.len() == limit || bytes > PAGE_BYTES {
                    return Ok(Keys { next: keys.last().map(cursor_past), keys, last_known: self.is_cut_off() });
                }
                let value = access.sees_contents().then_some(entry.value);
                bytes += value.as_ref().map_or(0, String::len);
                keys.push(KeyView { key: key.name, node: key.node, value, version: entry.version });
            }
            if after.is_none() {
                return Ok(Keys { keys, next: None, last_known: self.is_cut_off() });
            }
        }
    }

    /// Hears of every change from now on.
    pub fn watch_keys(&self, access: Access, query: KeysQuery) -> Result<KeyWatch> {
        access.require(Access::ReadOnly)?;
        Ok(KeyWatch { updates: self.agent.world().subscribe(), query })
    }

    /// Sets a key, or with no value deletes it, and answers once that is durable.
    pub async fn write_key(
        &self,
        access: Access,
        name: String,
        query: KeyQuery,
        value: Option<String>,
        expect: Expect,
    ) -> Result<KeyWritten> {
        access.require(Access::Full)?;
        let (key, deleting) = (self.key_for(name, query), value.is_none());
        if let Some(node) = key.node.as_ref().filter(|node| !deleting && *node != self.node()) {
            let message = format!("a node sets only its own value of a mapped key; set this one on {node}");
            return Err(Error::bad_request(message));
        }
        let answer = self.agent.world().submit(Write { key: key.clone(), value, expect });
        let Ok(Ok(answer)) = tokio::time::timeout(TIMEOUT, answer).await else {
            let message = "the world did not acknowledge the write in time, and it may yet land; read the key to know";
            return Err(Error::new(Code::Unavailable, message));
        };
        let written = answer?;
        if deleting && !written.existed {
            return Err(not_set(&key));
        }
        Ok(KeyWritten { key: key.name, node: key.node, version: written.version, existed: written.existed })
    }

    fn key_for(&self, name: String, query: KeyQuery) -> Key {
        Key { name, node: query.of.or_else(|| query.mapped.then(|| self.node().to_owned())) }
    }
}
