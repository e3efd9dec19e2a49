//! The one file in `sysctl.d` that sets the site's kernel parameters at boot.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::coupling::{in_safe_order, overwrites, overwritten_table};
use super::dotted;
use crate::host::fs::{self, Attributes};

/// Named so as to be read after `99-sysctl.conf`, since the last value counts.
pub const PATH: &str = "/etc/sysctl.d/99-zz-holdfast.conf";
const HEADING: &str = "# Written by Holdfast from the site's `sysctl` section. Edits are undone.\n";
/// A file in a later one of these hides a file of the same name in an earlier one.
const DIRECTORIES: [&str; 3] = ["/usr/lib/sysctl.d", "/usr/local/lib/sysctl.d", "/etc/sysctl.d"];
const SIZE_LIMIT: u64 = 64 << 20;

/// Keys and values, in the order in which they are set.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootFile(pub Vec<(String, String)>);

fn assignments(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes);
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', ';']));
    let pairs = lines.filter_map(|line| line.split_once('='));
    pairs.map(|(key, value)| (dotted(key.trim().trim_start_matches('-')), value.trim().to_owned())).collect()
}

impl BootFile {
    pub fn read() -> Result<Self> {
        Ok(Self(assignments(&fs::read(Path::new(PATH), SIZE_LIMIT)?.unwrap_or_default())))
    }

    /// The last value of a key is the one that counts.
    pub fn value(&self, key: &str) -> Option<&String> {
        self.0.iter().rev().find(|(known, _)| known == key).map(|(_, value)| value)
    }

    /// With the keys in the `declared` order. Other keys come first, in the order that they have.
    pub fn arranged(&self, declared: &[&str]) -> Self {
        let positions: HashMap<_, _> = declared.iter().copied().zip(0..).collect();
        let mut entries = self.0.clone();
        entries.sort_by_key(|(key, _)| positions.get(key.as_str()).copied());
        Self(in_safe_order(entries, |(key, _)| key))
    }

    /// Sets keys in the file, or with `None` takes them out. The file goes with its last key.
    pub fn edit<'a>(edits: impl IntoIterator<Item = (&'a str, Option<&'a str>)>, declared: &[&str]) -> Result<()> {
        let before = Self::read()?;
        let mut after = before.clone();
        for (key, value) in edits {
            let position = after.0.iter().position(|(known, _)| known == key).unwrap_or(after.0.len());
            after.0.retain(|(known, _)| known != key);
            if let Some(value) = value {
                after.0.insert(position, (key.to_owned(), value.to_owned()));
            }
        }
        let after = after.arranged(declared);
        if after == before {
            Ok(())
        } else if after.0.is_empty() {
            fs::remove(Path::new(PATH))
        } else {
            fs::write(Path::new(PATH), after.text().as_bytes(), Attributes::default()).map(drop)
        }
    }

    fn text(&self) -> String {
        let general: Vec<_> = self.0.iter().filter(|(key, _)| overwritten_table(key).is_some()).collect();
        let mut text = HEADING.to_owned();
        for (key, value) in &self.0 {
            // If an earlier file gives a key the same value, systemd sets it in that file's turn, ahead of the general
            // key. A line with a minus and no value makes systemd forget the earlier assignment.
            if general.iter().any(|(general, _)| overwrites(general, key)) {
                text += &format!("-{key}\n");
            }
            text += &format!("{key} = {value}\n");
        }
        text
    }
}

/// What the files that are read after ours set, by key: the last such file, and its value. This only feeds warnings, so
/// what cannot be read counts as empty.
pub fn set_later() -> HashMap<String, (PathBuf, String)> {
    let entries = DIRECTORIES.iter().flat_map(std::fs::read_dir).flatten().flatten();
    let files: BTreeMap<_, _> = entries.map(|entry| (entry.file_name(), entry.path())).collect();
    let is_later = |path: &&PathBuf| {
        path.extension().is_some_and(|ending| ending == "conf") && path.file_name() > Path::new(PATH).file_name()
    };
    let mut later = HashMap::new();
    for path in files.values().filter(is_later) {
        let bytes = fs::read(path, SIZE_LIMIT).ok().flatten().unwrap_or_default();
        later.extend(assignments(&bytes).into_iter().map(|(key, value)| (key, (path.clone(), value))));
    }
    later
}
