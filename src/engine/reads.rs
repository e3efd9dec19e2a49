//! What templates read: tracked, so that a change wakes just its readers, and recorded, so that it can be replayed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use parking_lot::Mutex;
use serde::Serialize;

use super::loaded::Loaded;
use super::parts::Engine;
use super::records::{OUTPUTS, OWNED, Readings, key};
use crate::compile::Ix;
use crate::host;
use crate::model::{Digest, Id, Subject};
use crate::render::{AwaitsRekey, Reading, Reads};
use crate::store::keys::NotARecipient;
use crate::store::{NoKey, View};
use crate::world::{Key, WorldError};

/// The most that `file()` reads.
const LARGEST_FILE: u64 = 16 << 20;

/// Values that are given in place of the live ones. A transaction shares one, so that it sees each input only once.
pub type Frozen = Arc<Mutex<Readings>>;

impl Readings {
    /// Forgets the value of a subject that the transaction itself has changed.
    pub fn thaw(&mut self, subject: &Subject) {
        match subject {
            Subject::Key(name) => drop(self.keys.remove(&**name)),
            Subject::MappedKey(name) => drop(self.maps.remove(&**name)),
            Subject::Path(path) => drop(self.files.remove(&*path.to_string_lossy())),
            _ => {}
        }
    }

    /// The transaction has run a command, which may have written any file or brought a missing key.
    pub fn thaw_after_command(&mut self) {
        self.keys.retain(|_, value| value.is_some());
        self.files.clear();
    }
}

/// The reads of one rendering.
pub struct Tracked {
    pub engine: Arc<Engine>,
    pub loaded: Arc<Loaded>,
    /// The resource to wake when what it read changes. A plan wakes nothing.
    pub reader: Option<Ix>,
    pub frozen: Option<Frozen>,
    /// If the reader is suspected of killing the agent, a digest of its inputs so far.
    pub suspect_inputs: Option<Mutex<Digest>>,
    pub log: Mutex<(BTreeSet<Subject>, Readings)>,
    /// A key of a shared world that the node has not heard from yet. Not even a default may stand in for it.
    pub unreachable_key: OnceLock<Subject>,
}

impl Tracked {
    /// Watches first, so that no change falls between the reading and the watch.
    fn note(&self, subject: Subject) {
        if let Some(ix) = self.reader {
            self.engine.scheduler.will_read(ix, &subject);
        }
        self.log.lock().0.insert(subject);
    }

    fn read<K: Ord + Clone, V: Clone + Serialize>(
        &self,
        subject: Subject,
        part: fn(&mut Readings) -> &mut BTreeMap<K, V>,
        key: K,
        live: impl FnOnce() -> Result<V>,
    ) -> Result<V> {
        self.note(subject.clone());
        if let Some(value) = part(&mut self.log.lock().1).get(&key) {
            return Ok(value.clone());
        }
        let frozen = self.frozen.as_ref().and_then(|frozen| part(&mut frozen.lock()).get(&key).cloned());
        let value = frozen.map_or_else(live, Ok).inspect_err(|error| {
            if self.engine.world.is_shared() && matches!(error.downcast_ref(), Some(WorldError::Unavailable(_))) {
                let _ = self.unreachable_key.set(subject);
            }
        })?;
        self.allow(&value)?;
        part(&mut self.log.lock().1).insert(key, value.clone());
        Ok(value)
    }

    /// Rendering is repeatable, so a suspect is stopped at the read after which it has killed the agent before.
    fn allow(&self, value: &impl Serialize) -> Result<()> {
        let (Some(inputs), Some(ix)) = (&self.suspect_inputs, self.reader) else { return Ok(()) };
        let vault = self.engine.store.vault();
        let mut inputs = inputs.lock();
        *inputs = Digest::of_parts([&inputs.0[..], &rmp_serde::to_vec(value)?]);
        // The value may be a secret on a node that has a key.
        let noted = if vault.bound_key().is_some() { vault.keyed(&inputs)? } else { *inputs };
        Ok(self.engine.crashes.allow(self.loaded.nodes[ix].id.as_str(), noted)?)
    }

    /// Whether some resource holds this path as a sensitive one, now or when it last wrote it.
    fn is_sensitive(&self, path: &Path) -> Result<bool> {
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        for ix in [path, &real].into_iter().flat_map(|path| self.loaded.watchers(&Subject::path(path))) {
            let node = &self.loaded.nodes[*ix];
            let owned = self.engine.store.read(|view| view.get(&OWNED, key(&node.id)))?;
            if node.fixed.as_ref().is_some_and(|fixed| fixed.sensitive) || owned.is_some_and(|owned| owned.sensitive) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Reads for Tracked {
    fn kv(&self, name: &str) -> Result<Option<String>> {
        let live = || Ok(self.engine.world.get(&Key { name: name.to_owned(), node: None })?.map(|entry| entry.value));
        self.read(Subject::Key(name.into()), |readings| &mut readings.keys, name.to_owned(), live)
    }

    fn kv_map(&self, name: &str) -> Result<Vec<(String, String)>> {
        let live =
            || Ok(self.engine.world.mapped(name)?.into_iter().map(|(node, entry)| (node, entry.value)).collect());
        self.read(Subject::MappedKey(name.into()), |readings| &mut readings.maps, name.to_owned(), live)
    }

    fn file(&self, path: &Path) -> Result<Option<Reading>> {
        let live = || {
            let Some(text) = host::fs::read_text(path, LARGEST_FILE)? else { return Ok(None) };
            let sensitive = self.is_sensitive(path)? || self.engine.store.vault().redact(&text) != text;
            Ok(Some(Reading { text, sensitive }))
        };
        self.read(Subject::path(path), |readings| &mut readings.files, path.to_string_lossy().into_owned(), live)
    }

    fn output(&self, command: &Id) -> Result<Option<Reading>> {
        let live = || {
            let store = &self.engine.store;
            let Some(stored) = store.read(|view| view.get(&OUTPUTS, key(command)))? else { return Ok(None) };
            let sensitive = stored.sealed;
            let bytes = self.unless_keyless(stored.open(store.vault()))?;
            Ok(bytes.map(|bytes| Reading { text: String::from_utf8_lossy(&bytes).into_owned(), sensitive }))
        };
        self.read(Subject::Output(command.clone()), |readings| &mut readings.outputs, command.clone(), live)
    }

    fn decrypt(&self, _name: &str, file: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.unless_keyless(self.engine.store.vault().decrypt(file)) {
            Err(error) if error.is::<NotARecipient>() && self.loaded.settings.key.is_some() => Err(AwaitsRekey.into()),
            opened => opened,
        }
    }
}

impl Tracked {
    fn unless_keyless(&self, opened: Result<Vec<u8>>) -> Result<Option<Vec<u8>>> {
        self.note(Subject::NodeKey);
        match opened {
            Err(error) if error.is::<NoKey>() => Ok(None),
            opened => opened.map(Some),
        }
    }
}
