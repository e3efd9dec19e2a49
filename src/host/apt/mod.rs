//! Debian's package manager. Questions go to dpkg's database where it has the answer, and to apt where not.

mod policy;
mod run;
mod session;
mod sources;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::dpkg::{self, Database};
use super::packages::{Installed, Manager, Order, Terms};
use crate::model::Cancel;

/// For a question to apt, which may have to rebuild its cache first.
const QUERY_TIMEOUT: Duration = Duration::from_secs(300);
const LOCK_POLL: Duration = Duration::from_millis(100);

pub struct Apt;

impl Apt {
    pub fn is_here() -> bool {
        Path::new("/usr/bin/apt-get").exists() && Path::new(dpkg::STATUS).exists()
    }
}

impl Manager for Apt {
    fn installed(&self, names: &[&str], patience: Duration, cancel: &Cancel) -> Result<Vec<Option<Installed>>> {
        let mut database = Database::read()?;
        let in_flux = names.iter().any(|name| database.get(name).is_some_and(|found| !found.whole));
        if in_flux && unlocked_within(patience, cancel) {
            database = Database::read()?;
        }
        names.iter().map(|name| resolve(&database, name, cancel)).collect()
    }

    fn offers(&self, package: &Installed, cancel: &Cancel) -> Result<bool> {
        Ok(archive(&package.name, &package.version).is_some() || is_listed(&package.name, &package.version, cancel)?)
    }

    fn companions(&self, name: &str, cancel: &Cancel) -> Result<Vec<Installed>> {
        companions(name, cancel)
    }

    fn dependents(&self, name: &str, cancel: &Cancel) -> Result<Vec<String>> {
        let mut going = run::simulate(&[format!("{name}-")], QUERY_TIMEOUT, cancel)?;
        going.retain(|other| other != name);
        Ok(going)
    }

    fn fulfil(&self, orders: &[Order], terms: &Terms) -> Vec<Result<()>> {
        session::fulfil(orders, terms)
    }

    fn sweep(&self, patience: Duration, cancel: &Cancel) -> Result<()> {
        // A run that outlived the last agent still relies on the policy, and has yet to show what must be undone.
        if policy::is_ours() && !unlocked_within(patience, cancel) { Ok(()) } else { policy::withdraw() }
    }
}

fn unlocked_within(patience: Duration, cancel: &Cancel) -> bool {
    let started = Instant::now();
    while dpkg::lock_holder().is_some() {
        if started.elapsed() >= patience || !cancel.sleep(LOCK_POLL) {
            return false;
        }
    }
    true
}

/// The package of this name or, if apt knows of none by the name, one that stands for it.
fn resolve(database: &Database, name: &str, cancel: &Cancel) -> Result<Option<Installed>> {
    if let Some(found) = database.get(name) {
        return Ok(Some(found));
    }
    let Some(stand_in) = database.stand_ins(name).into_iter().next() else { return Ok(None) };
    let name = database.short(name);
    let policy = run::query(&["apt-cache", "policy", "--", name], QUERY_TIMEOUT, cancel)?;
    let is_real = policy.starts_with(&format!("{name}:\n")) && !policy.contains("Candidate: (none)");
    Ok((!is_real).then_some(stand_in))
}

fn companions(name: &str, cancel: &Cancel) -> Result<Vec<Installed>> {
    let database = Database::read()?;
    let table = run::query(&["dpkg-query", "-Wf", "${Package}\t${Depends},${Pre-Depends}\n"], QUERY_TIMEOUT, cancel)?;
    let mut ties = Vec::new();
    for (package, needs) in table.lines().filter_map(|line| line.split_once('\t')) {
        let exact = needs.split([',', '|']).filter_map(|need| need.split_once("(=")?.0.trim().split(':').next());
        ties.extend(exact.flat_map(|need| [(package, need), (need, package)]));
    }
    let (mut names, mut found) = (vec![name], Vec::new());
    let mut next = 0;
    while let Some(&one) = names.get(next) {
        for &(_, other) in ties.iter().filter(|tie| tie.0 == one) {
            if let Some(package) = database.get(other).filter(|package| package.whole && !names.contains(&other)) {
                names.push(other);
                found.push(package);
            }
        }
        next += 1;
    }
    Ok(found)
}

/// Some source has this version.
fn is_listed(name: &str, version: &str, cancel: &Cancel) -> Result<bool> {
    let table = run::query(&["apt-cache", "madison", "--", name], QUERY_TIMEOUT, cancel)?;
    let mut binaries = table.lines().filter(|line| line.ends_with("Packages"));
    Ok(binaries.any(|line| line.split('|').nth(1).is_some_and(|listed| listed.trim() == version)))
}

/// This version's file among those that apt has downloaded.
fn archive(name: &str, version: &str) -> Option<PathBuf> {
    let (bare, architecture) = name.split_once(':').unwrap_or((name, ""));
    let start = format!("{bare}_{}_{architecture}", version.replace(':', "%3a"));
    let files = std::fs::read_dir("/var/cache/apt/archives").ok()?;
    files.flatten().find(|file| file.file_name().to_string_lossy().starts_with(&start)).map(|file| file.path())
}
