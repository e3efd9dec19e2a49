//! The mirror's current files and directories, kept in the store so that no commit needs to read the repository.
//!
//! A module is `modules/NAME.yaml` until it outgrows that. Then it becomes the directory `modules/NAME/`, whose files
//! are named by the first digit of a digest of the id, and each of those splits in the same way. A change thus
//! rewrites one small file and a few small trees, whatever the module's size.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use foldhash::{HashMap, HashMapExt};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::outbox::Observation;
use super::pack::{Listing, ObjectId, PackWriter};
use super::{names, report};
use crate::model::yaml::Dialect::Mirror;
use crate::model::{Description, Digest, Id, ModuleName};
use crate::store::{Reader, Table, View, Writer};

const FILES: Table<File> = Table::new("mirror.files");
const IDS: Table<File<IgnoredAny>> = FILES.read_as();
/// Directories by their path, which ends in `/`. The root's path is empty.
const DIRECTORIES: Table<Listing> = Table::new("mirror.directories");

const MOST_IN_A_FILE: usize = 200;
const MODULES: &str = "modules/";

#[derive(Default, Serialize, Deserialize)]
struct File<Text = String> {
    module: ModuleName,
    /// Each resource as its lines of YAML.
    resources: BTreeMap<Id, Text>,
}

impl File {
    fn text(&self) -> String {
        self.resources.values().map(String::as_str).collect()
    }
}

/// The state while commits are being made of it.
pub struct Draft<'a> {
    reader: &'a Reader,
    files: HashMap<String, File>,
    directories: HashMap<String, Listing>,
    /// Changed since the last tree was written.
    stale_files: BTreeSet<String>,
    stale_directories: BTreeSet<String>,
    /// Changed since the draft began.
    edited: BTreeSet<String>,
    /// The module of every id. Only a resource that comes, goes or moves needs it, so a repair never loads it.
    homes: Option<HashMap<Id, ModuleName>>,
}

/// What a draft has to store once its commits are safe.
pub struct Edits {
    files: Vec<(String, File)>,
    directories: Vec<(String, Listing)>,
}

impl<'a> Draft<'a> {
    pub fn new(reader: &'a Reader) -> Self {
        Self {
            reader,
            files: HashMap::new(),
            directories: HashMap::new(),
            stale_files: BTreeSet::new(),
            stale_directories: BTreeSet::from([String::new()]),
            edited: BTreeSet::new(),
            homes: None,
        }
    }

    /// Takes in an observation, and tells whether it changed the state.
    pub fn set(&mut self, seen: &Observation) -> Result<bool> {
        let Some(state) = &seen.state else { return self.remove(&seen.id) };
        let text = render(&seen.id, state);
        let path = self.path_of(&seen.module, &seen.id)?;
        match self.file(&path)?.resources.get(&seen.id) {
            Some(known) if *known == text => return Ok(false),
            Some(_) => {}
            None => {
                self.remove(&seen.id)?;
                self.homes()?.insert(seen.id.clone(), seen.module.clone());
            }
        }
        let file = self.file(&path)?;
        file.module = seen.module.clone();
        file.resources.insert(seen.id.clone(), text);
        self.stale_files.insert(path);
        Ok(true)
    }

    fn remove(&mut self, id: &Id) -> Result<bool> {
        let Some(module) = self.homes()?.remove(id) else { return Ok(false) };
        let path = self.path_of(&module, id)?;
        self.file(&path)?.resources.remove(id);
        self.stale_files.insert(path);
        Ok(true)
    }

    pub fn set_report(&mut self, text: &str, pack: &mut PackWriter) -> Result<()> {
        self.link(report::FILE, Some(pack.blob(text)))
    }

    /// Writes what changed since the last call, and gives the root tree.
    pub fn write_tree(&mut self, pack: &mut PackWriter) -> Result<ObjectId> {
        while let Some(path) = self.stale_files.pop_first() {
            if self.file(&path)?.resources.len() > MOST_IN_A_FILE {
                self.split(&path)?;
            }
            let file = self.file(&path)?;
            let blob = (!file.resources.is_empty()).then(|| pack.blob(&file.text()));
            self.link(&path, blob)?;
            self.edited.insert(path);
        }
        // A directory sorts before all that is in it, so this goes from the leaves up.
        while let Some(path) = self.stale_directories.pop_last().filter(|path| !path.is_empty()) {
            let listing = self.directory(&path)?;
            let tree = (!listing.is_empty()).then(|| pack.tree(listing));
            self.link(&path, tree)?;
            self.edited.insert(path);
        }
        self.edited.insert(String::new());
        Ok(pack.tree(self.directory("")?))
    }

    /// Writes every stored file and directory, for a repository that has none of them.
    pub fn write_stored(&self, pack: &mut PackWriter) -> Result<()> {
        self.reader.each(&FILES, |_, file| {
            pack.blob(&file.text());
            Ok(())
        })?;
        self.reader.each(&DIRECTORIES, |path, listing| {
            if !path.is_empty() {
                pack.tree(&listing);
            }
            Ok(())
        })
    }

    pub fn into_edits(mut self) -> Edits {
        Edits {
            files: self.edited.iter().filter_map(|path| self.files.remove_entry(path)).collect(),
            directories: self.edited.iter().filter_map(|path| self.directories.remove_entry(path)).collect(),
        }
    }

    fn path_of(&mut self, module: &str, id: &Id) -> Result<String> {
        let mut path = String::with_capacity(MODULES.len() + module.len() + 16);
        path.extend([MODULES, &names::stem(module), "/"]);
        let digest = Digest::of(id.as_str().as_bytes());
        loop {
            let (parent, name) = split_path(&path);
            if !self.directory(parent)?.contains_key(name) {
                path.pop();
                return Ok(path + ".yaml");
            }
            path.extend([digit(&digest, &path), '/']);
        }
    }

    fn split(&mut self, path: &str) -> Result<()> {
        let File { module, resources } = std::mem::take(self.file(path)?);
        let directory = [path.trim_end_matches(".yaml"), "/"].concat();
        let mut parts = BTreeMap::<char, BTreeMap<Id, String>>::new();
        for (id, text) in resources {
            parts.entry(digit(&Digest::of(id.as_str().as_bytes()), &directory)).or_default().insert(id, text);
        }
        for (digit, resources) in parts {
            let path = format!("{directory}{digit}.yaml");
            self.files.insert(path.clone(), File { module: module.clone(), resources });
            self.stale_files.insert(path);
        }
        Ok(())
    }

    /// Puts an object in its directory, or takes it out.
    fn link(&mut self, path: &str, object: Option<ObjectId>) -> Result<()> {
        let (parent, name) = split_path(path);
        let listing = self.directory(parent)?;
        match object {
            Some(object) => listing.insert(name.to_owned(), object),
            None => listing.remove(name),
        };
        self.stale_directories.insert(parent.to_owned());
        Ok(())
    }

    fn file(&mut self, path: &str) -> Result<&mut File> {
        load(&mut self.files, self.reader, &FILES, path)
    }

    fn directory(&mut self, path: &str) -> Result<&mut Listing> {
        load(&mut self.directories, self.reader, &DIRECTORIES, path)
    }

    fn homes(&mut self) -> Result<&mut HashMap<Id, ModuleName>> {
        if self.homes.is_none() {
            let homes = self.homes.insert(HashMap::new());
            self.reader.each(&IDS, |_, file| {
                homes.extend(file.resources.into_keys().map(|id| (id, file.module.clone())));
                Ok(())
            })?;
        }
        Ok(self.homes.get_or_insert_default())
    }
}

impl Edits {
    pub fn save(&self, writer: &mut Writer) -> Result<()> {
        for (path, file) in &self.files {
            match file.resources.is_empty() {
                true => writer.delete(&FILES, path.as_bytes())?,
                false => writer.put(&FILES, path.as_bytes(), file)?,
            }
        }
        for (path, listing) in &self.directories {
            match listing.is_empty() {
                true => writer.delete(&DIRECTORIES, path.as_bytes())?,
                false => writer.put(&DIRECTORIES, path.as_bytes(), listing)?,
            }
        }
        Ok(())
    }
}

fn load<'m, V: Default + serde::de::DeserializeOwned>(
    loaded: &'m mut HashMap<String, V>,
    reader: &Reader,
    table: &Table<V>,
    path: &str,
) -> Result<&'m mut V> {
    if !loaded.contains_key(path) {
        loaded.insert(path.to_owned(), reader.get(table, path.as_bytes())?.unwrap_or_default());
    }
    loaded.get_mut(path).context("a file of the mirror was not loaded")
}

/// The parent and the name, each with its final `/` if it is a directory.
fn split_path(path: &str) -> (&str, &str) {
    path.split_at(path.trim_end_matches('/').rfind('/').map_or(0, |slash| slash + 1))
}

/// The name under which the id with this digest goes in one of a module's directories.
fn digit(id: &Digest, directory: &str) -> char {
    let depth = directory.bytes().filter(|byte| *byte == b'/').count() - 2;
    let byte = id.0[depth % 32];
    char::from(b"0123456789abcdef"[usize::from(byte >> 4)])
}

fn render(id: &Id, state: &Description) -> String {
    let length: usize = state.iter().map(|(key, value)| key.len() + value.len() + 8).sum();
    let mut text = String::with_capacity(id.as_str().len() + 8 + length);
    Mirror.push_key(&mut text, id.as_str(), "");
    text.push_str(if state.is_empty() { " {}\n" } else { "\n" });
    for (key, value) in state {
        Mirror.field(&mut text, "  ", key, value);
    }
    text
}
