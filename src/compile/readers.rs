//! Which nodes may read each of a site's secrets, and whether its file is encrypted to just those.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use serde::Serialize;

use super::secret_record::{self, Holders};
use crate::render::Wildcard;
use crate::resource::schemas;
use crate::site::{Diagnostics, Faults, Site, may_hold_a_key};
use crate::source::paths::{self, PathError};
use crate::source::{Place, Tree};
use crate::store::keys::{self, PublicKeys};

const SECRETS: &str = "secrets";
pub const RECIPIENTS: &str = "secrets/recipients";
const MAX_FILE: u64 = 16 << 20;

pub struct Readers<'a> {
    tree: &'a dyn Tree,
    /// The nodes that have a `key`.
    keys: BTreeMap<String, PublicKeys>,
    /// The nodes that ask for each file by its name. A link counts as the file that it leads to.
    by_file: BTreeMap<String, BTreeSet<String>>,
    /// Names that are only known on the node, each with a place that has it and the nodes that ask for it.
    open: BTreeMap<Wildcard, (Place, BTreeSet<String>)>,
    /// The site's errors, if it has keys and so may have readers that were missed.
    pub errors: Option<Diagnostics>,
}

/// A secret that is not encrypted to just those who may read it.
#[derive(Clone, Debug, Serialize)]
pub struct RekeyDue {
    pub file: String,
    pub reason: String,
}

pub enum Encryption {
    /// Its record shows that it is encrypted to just its readers.
    Current,
    /// It has no record, and nothing says that it is wrong.
    Unrecorded,
    Due(String),
}

impl<'a> Readers<'a> {
    pub fn of(tree: &'a dyn Tree) -> Self {
        let mut faults = Faults::default();
        let mut readers =
            Self { tree, keys: BTreeMap::new(), by_file: BTreeMap::new(), open: BTreeMap::new(), errors: None };
        if let Some(mut site) = Site::read(tree, schemas(), None, &mut faults) {
            readers.keys = site.keys();
            let mut by_name: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
            for node in readers.keys.keys() {
                for (name, place) in site.secret_names(&site.select(node, None), &mut faults) {
                    let nodes = match name.exact() {
                        Some(exact) => by_name.entry(exact.to_owned()).or_default(),
                        None => &mut readers.open.entry(name).or_insert((place, BTreeSet::new())).1,
                    };
                    nodes.insert(node.clone());
                }
            }
            for name in readers.names().unwrap_or_default() {
                let nodes = readers.asking_openly_for(&name).cloned().collect::<Vec<_>>();
                by_name.entry(name).or_default().extend(nodes);
            }
            for (name, nodes) in by_name {
                readers.by_file.entry(readers.file_of(&name)).or_default().extend(nodes);
            }
        }
        let matter =
            |errors: &Diagnostics| readers.has_keys() || errors.0.iter().any(|error| may_hold_a_key(tree, &error.file));
        readers.errors = faults.verdict(tree, Some(())).err().filter(matter);
        readers
    }

    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty()
    }

    fn asking_openly_for(&self, name: &str) -> impl Iterator<Item = &String> {
        self.open.iter().filter(move |(open, _)| open.matches(name)).flat_map(|(_, (_, nodes))| nodes)
    }

    fn names(&self) -> Result<Vec<String>, PathError> {
        let found = match paths::find_directory(self.tree, SECRETS) {
            Err(PathError::Missing(_)) => return Ok(Vec::new()),
            dir => paths::walk(self.tree, &dir?, usize::MAX)?,
        };
        Ok(found.iter().filter_map(|(path, _)| path.strip_suffix(".age")).map(str::to_owned).collect())
    }

    /// The path from the site's root of the file that holds a secret, or will.
    pub fn file_of(&self, name: &str) -> String {
        let path = paths::join(SECRETS, &format!("{name}.age")).unwrap_or_default();
        paths::without_links(self.tree, &path).unwrap_or(path)
    }

    /// The files of all the site's secrets.
    pub fn files(&self) -> Result<BTreeSet<String>> {
        let files = self.names()?.into_iter().map(|name| self.file_of(&name));
        Ok(files.filter(|file| paths::find_file(self.tree, file).is_ok()).collect())
    }

    /// Those that a secret's file is to be encrypted to.
    pub fn holders(&self, file: &str) -> Result<Holders> {
        let listed = paths::read_text(self.tree, RECIPIENTS, MAX_FILE)
            .context("cannot read the list of the keys that may read every secret")?;
        let listed = keys::recipients(RECIPIENTS, &listed)?.into_iter().map(|key| (key, RECIPIENTS.to_owned()));
        let name = file.strip_prefix("secrets/").and_then(|name| name.strip_suffix(".age")).unwrap_or_default();
        let nodes = self.by_file.get(file).into_iter().flatten().chain(self.asking_openly_for(name));
        Ok(nodes.map(|node| (self.keys[node].age.clone(), node.clone())).chain(listed).collect())
    }

    pub fn encryption(&self, file: &str) -> Result<Encryption> {
        let (wanted, sealed) = (self.holders(file)?, paths::read_bytes(self.tree, file, MAX_FILE)?);
        let record = paths::read_text(self.tree, &secret_record::path_for(file), MAX_FILE).unwrap_or_default();
        let Some(recorded) = secret_record::read(&record, &sealed) else {
            return Ok(match keys::count_recipients(&sealed) {
                _ if wanted.values().any(|holder| holder != RECIPIENTS) => {
                    Encryption::Due("nothing shows that it is encrypted to the nodes that read it".to_owned())
                }
                Some(count) if count != wanted.len() => Encryption::Due(format!(
                    "the number of keys that open it is {count}, and should be {}",
                    wanted.len()
                )),
                _ => Encryption::Unrecorded,
            });
        };
        let reasons =
            [(&wanted, &recorded, "it is not encrypted to"), (&recorded, &wanted, "it is still encrypted to")];
        let reasons =
            reasons.iter().filter_map(|(these, others, words)| Some(format!("{words} {}", beyond(these, others)?)));
        let reason = reasons.collect::<Vec<_>>().join(", and ");
        Ok(if reason.is_empty() { Encryption::Current } else { Encryption::Due(reason) })
    }

    pub fn due(&self) -> Result<Vec<RekeyDue>> {
        let mut due = Vec::new();
        for file in self.files()? {
            if let Encryption::Due(reason) = self.encryption(&file)? {
                due.push(RekeyDue { file, reason });
            }
        }
        Ok(due)
    }

    /// About what lets a node read more than may be meant.
    pub fn warnings(&self) -> Vec<String> {
        let open = self.open.iter().map(|(name, (place, nodes))| {
            format!(
                "{place}: which secret this reads is only known on the node, so every secrets/{name}.age is encrypted to {}",
                some_of(nodes.iter().map(String::as_str))
            )
        });
        let mut owners = BTreeMap::new();
        let shared = self.keys.iter().filter_map(|(node, key)| {
            let other = owners.insert(&key.age, node)?;
            Some(format!(
                "{other} and {node} have the same `key`, so each can read the other's secrets and sign for it"
            ))
        });
        open.chain(shared).collect()
    }
}

/// Who is among `these` and not among `others`.
fn beyond(these: &Holders, others: &Holders) -> Option<String> {
    let only = these.iter().filter(|(key, _)| !others.contains_key(*key));
    let names: BTreeSet<&str> =
        only.map(|(key, holder)| if holder == RECIPIENTS { key } else { holder }).map(String::as_str).collect();
    (!names.is_empty()).then(|| some_of(names.into_iter()))
}

fn some_of<'n>(mut names: impl Iterator<Item = &'n str>) -> String {
    let first = names.by_ref().take(3).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
