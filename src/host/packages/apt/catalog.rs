//! What apt's lists say of packages, and which versions go together.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::dpkg::{self, Database};
use super::run::{self, QUERY_TIMEOUT};
use super::syntax::{self, Relation, bare, version_matches};
use crate::host::packages::manager::Installed;
use crate::model::Cancel;

const DEPENDS: [&str; 2] = ["Depends", "Pre-Depends"];

/// One version of one package.
#[derive(Clone, Debug)]
pub struct Release {
    /// With no architecture.
    pub name: String,
    pub version: String,
    /// The source package that it was built from.
    source: String,
    depends: Vec<Relation>,
    recommends: Vec<Relation>,
    provides: Vec<Relation>,
}

impl Release {
    fn parse(stanza: &str) -> Self {
        let name = syntax::field(stanza, "Package");
        Self {
            name: name.to_owned(),
            version: syntax::field(stanza, "Version").to_owned(),
            source: syntax::field(stanza, "Source").split_whitespace().next().unwrap_or(name).to_owned(),
            depends: syntax::relations(stanza, &DEPENDS),
            recommends: syntax::relations(stanza, &["Recommends"]),
            provides: syntax::relations(stanza, &["Provides"]),
        }
    }

    pub fn answers_to(&self, name: &str) -> bool {
        self.name == name || self.provides.iter().any(|provided| provided.name == name)
    }

    /// Installing this one may bring the other.
    pub fn brings(&self, other: &Self) -> bool {
        self.depends.iter().chain(&self.recommends).any(|relation| other.answers_to(&relation.name))
    }

    /// The versions of a package that this one cannot do without.
    fn bounds_on<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Relation> {
        self.depends.iter().filter(move |it| it.name == name && it.bound.is_some() && !it.is_alternative)
    }

    fn is_tied_to(&self, name: &str) -> bool {
        self.bounds_on(name).any(Relation::is_upper_bound)
    }

    fn accepts(&self, name: &str, version: &str, cancel: &Cancel) -> bool {
        self.bounds_on(name).filter_map(|relation| relation.bound.as_ref()).all(|(operator, bound)| {
            let compare = ["dpkg", "--compare-versions", "--", version, operator, bound];
            if operator == "=" {
                version_matches(bound, version)
            } else {
                run::query(&compare, QUERY_TIMEOUT, cancel).is_ok()
            }
        })
    }
}

/// The known versions of `NAME`, newest first, or just `NAME=VERSION`. What apt does not know is left out.
pub fn show(wanted: &[&str], cancel: &Cancel) -> Vec<Release> {
    if wanted.is_empty() {
        return Vec::new();
    }
    // apt-cache fails when it knows none of them.
    let stanzas = run::query(&[&run::APT_CACHE[..], &["show", "--"], wanted].concat(), QUERY_TIMEOUT, cancel);
    let stanzas = stanzas.unwrap_or_default();
    stanzas.split("\n\n").map(Release::parse).filter(|release| !release.name.is_empty()).collect()
}

/// The names and versions of these packages that some source has.
pub fn listed(names: &[&str], cancel: &Cancel) -> Result<HashSet<(String, String)>> {
    if names.is_empty() {
        return Ok(HashSet::new());
    }
    let table = run::query(&[&run::APT_CACHE[..], &["madison", "--"], names].concat(), QUERY_TIMEOUT, cancel)?;
    let row = |line: &str| {
        let mut columns = line.split('|').map(str::trim);
        Some((columns.next()?.to_owned(), columns.next()?.to_owned()))
    };
    Ok(table.lines().filter(|line| line.ends_with("Packages")).filter_map(row).collect())
}

/// The other packages that must be at a certain version for these to be at theirs, each as `NAME=VERSION`.
///
/// apt 2 only ever considers the newest version of a dependency, so an older `nginx` has to name its `nginx-common`.
pub fn companions(pins: &[(&str, &str)], database: &Database, cancel: &Cancel) -> Result<Vec<String>> {
    let installed: Vec<_> = dpkg::installed_stanzas()?.iter().map(|stanza| Release::parse(stanza)).collect();
    let mut pending = Vec::new();
    for (name, version) in pins {
        pending.extend(show(&[name], cancel).into_iter().find(|release| version_matches(version, &release.version)));
    }
    let mut chosen: BTreeMap<_, _> = pins.iter().map(|(name, _)| (bare(name).to_owned(), None)).collect();
    while let Some(release) = pending.pop() {
        let accepted = |name: &str, version: &str| release.accepts(name, version, cancel);
        let needed = release.depends.iter().filter(|it| it.bound.is_some() && !it.is_alternative).map(|it| &*it.name);
        let needed: Vec<_> = needed.filter(|name| !chosen.contains_key(*name)).collect();
        let dependencies = show(&needed, cancel).into_iter().filter(|other| {
            let is_tied = release.is_tied_to(&other.name);
            let is_twin = other.source == release.source && other.version == release.version;
            let is_settled = || database.get(&other.name).is_some_and(|found| accepted(&other.name, &found.version));
            (is_twin || is_tied && !is_settled()) && accepted(&other.name, &other.version)
        });
        let is_broken = |other: &&Release| {
            other.is_tied_to(&release.name) && !other.accepts(&release.name, &release.version, cancel)
        };
        let broken: Vec<_> = installed.iter().filter(is_broken).map(|other| &*other.name).collect();
        let dependents = show(&broken, cancel)
            .into_iter()
            .filter(|other| other.is_tied_to(&release.name) && other.accepts(&release.name, &release.version, cancel));
        for other in dependencies.chain(dependents) {
            if !chosen.contains_key(&other.name) {
                let is_there = database.get(&other.name).is_some_and(|found| found.version == other.version);
                chosen.insert(other.name.clone(), (!is_there).then(|| other.version.clone()));
                pending.push(other);
            }
        }
    }
    Ok(chosen.into_iter().filter_map(|(name, version)| Some(format!("{name}={}", version?))).collect())
}

/// The package of this name or, if apt knows of none by the name, one that stands for it.
pub fn resolve(database: &Database, name: &str, cancel: &Cancel) -> Result<Option<Installed>> {
    if let Some(found) = database.get(name) {
        return Ok(Some(found));
    }
    let Some(stand_in) = database.stand_ins(name).into_iter().next() else { return Ok(None) };
    let name = database.short(name);
    let policy = run::query(&["apt-cache", "policy", "--", name], QUERY_TIMEOUT, cancel)?;
    let is_real = policy.starts_with(&format!("{name}:\n")) && !policy.contains("Candidate: (none)");
    Ok((!is_real).then_some(stand_in))
}
