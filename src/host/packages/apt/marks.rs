//! Holds, and the mark that lets apt remove a package once nothing needs it.

use std::collections::BTreeMap;

use anyhow::Result;

use super::dpkg::Database;
use super::run::{self, QUERY_TIMEOUT};
use crate::host::packages::manager::Installed;
use crate::model::Cancel;

/// What is `None` stays as it is.
#[derive(Clone, Copy, Default)]
pub struct Marks {
    pub held: Option<bool>,
    pub automatic: Option<bool>,
}

impl Marks {
    pub fn of(package: &Installed) -> Self {
        Self { held: Some(package.held), automatic: Some(package.automatic) }
    }
}

/// Marks those of these packages that are installed.
///
/// It has a timeout of its own, so that a hold comes back after a run that used up all the time.
pub fn set(wanted: BTreeMap<String, Marks>, cancel: &Cancel) -> Result<()> {
    let database = Database::read()?;
    let mut by_verb: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for (name, marks) in &wanted {
        let Some(found) = database.get(name) else { continue };
        if let Some(held) = marks.held.filter(|held| *held != found.held) {
            by_verb.entry(if held { "hold" } else { "unhold" }).or_default().push(name);
        }
        if let Some(automatic) = marks.automatic.filter(|automatic| *automatic != found.automatic) {
            by_verb.entry(if automatic { "auto" } else { "manual" }).or_default().push(name);
        }
    }
    by_verb.into_iter().try_for_each(|(verb, names)| {
        let argv = [&["apt-mark", run::NO_CACHE, verb, "--"], &names[..]].concat();
        run::outliving(&argv, &[], QUERY_TIMEOUT, cancel)
    })
}
