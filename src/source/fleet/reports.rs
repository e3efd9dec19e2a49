//! The nodes' reports. They come from other machines: one that cannot be read marks its node, and nothing more.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use git2::{Direction, Oid, Repository};

use crate::git::headline;
use crate::git::{Address, Cache, GitAccess, Remote, cause};
use crate::mirror::{Published, names};
use crate::model::Cancel;
use crate::source::{Checkout, GitSource};

pub struct Report {
    pub node: String,
    /// Or why it cannot be read.
    pub says: Result<Published, String>,
}

/// What the site says of who may report in a node's name.
pub trait Keys {
    /// The public key that signs the node's reports, if the site gives it one; or why that cannot be told.
    fn signing_key(&self, node: &str) -> Result<Option<String>, String>;
}

impl Report {
    /// The report of a node with a key is unreadable unless that key signed it.
    pub fn checked(self, keys: &dyn Keys) -> Self {
        let check = |published: Published| {
            // The name that is shown for a branch is shortened, so it may be another node's.
            for name in BTreeSet::from([&self.node, &published.state.node]) {
                let key = keys.signing_key(name).map_err(|why| format!("its key cannot be read: {why}"))?;
                match (key, &published.signer) {
                    (Some(_), None) => {
                        return Err("the node has a key, and the report has no valid signature".to_owned());
                    }
                    (Some(key), Some(signer)) if key != *signer => {
                        return Err("the report is signed by another key than the site has for the node".to_owned());
                    }
                    _ => {}
                }
            }
            Ok(published)
        };
        Self { says: self.says.and_then(check), node: self.node }
    }
}

/// Fetches the reports of the nodes that are `wanted`, and nothing of the others. They come sorted by name.
pub fn fetch(
    url: &str,
    access: &GitAccess,
    cache_dir: &Path,
    wanted: impl Fn(&str) -> bool + Send + 'static,
    cancel: &Cancel,
) -> Result<Vec<Report>> {
    let remote = Remote::new(Address::parse(url), access.clone(), cache_dir.to_owned());
    let fetched = remote.tips(move |branch| names::node_of(branch).is_some_and(|node| wanted(&node)), cancel);
    let fetched = fetched.map_err(|error| anyhow!(cause(&error)))?;
    Ok(read_all(&fetched.repo, &fetched.tips))
}

/// The reports that a working copy has: as it last fetched them, from `origin` for choice, or on its own branches.
pub fn fetched_reports(checkout: &Checkout, wanted: impl Fn(&str) -> bool) -> Result<Vec<Report>> {
    let repo = checkout.repository()?;
    let mut found = Vec::new();
    for reference in repo.references()?.flatten() {
        let Some((name, tip)) = reference.name().ok().zip(reference.target()) else { continue };
        let (remote, branch) = match name.strip_prefix("refs/remotes/").and_then(|rest| rest.split_once('/')) {
            Some((remote, branch)) => (Some(remote), format!("refs/heads/{branch}")),
            None => (None, name.to_owned()),
        };
        if names::node_of(&branch).is_some_and(|node| wanted(&node)) {
            found.push((branch, remote != Some("origin"), remote.is_none(), tip));
        }
    }
    found.sort();
    found.dedup_by(|later, first| later.0 == first.0);
    Ok(read_all(&repo, &found.into_iter().map(|(branch, .., tip)| (branch, tip)).collect::<Vec<_>>()))
}

fn read_all(repo: &Repository, tips: &[(String, Oid)]) -> Vec<Report> {
    let read = |branch: &str, tip| {
        let report = Published::read(repo, tip)?;
        ensure!(names::branch(&report.state.node) == branch, "node.yaml names another node");
        Ok(report)
    };
    let reports = tips.iter().map(|(branch, tip)| Report {
        node: headline(&names::node_of(branch).unwrap_or_default()),
        says: read(branch, *tip).map_err(|error| cause(&error)),
    });
    let mut reports: Vec<_> = reports.collect();
    reports.sort_by(|a, b| a.node.cmp(&b.node));
    reports
}

/// Tells whether a commit that a node names is `commit` or comes after it. A fleet names few, so each is asked once.
pub fn covers<'a>(source: &'a GitSource, commit: &'a str) -> impl FnMut(&str) -> bool + 'a {
    let mut known = HashMap::new();
    move |theirs| *known.entry(theirs.to_owned()).or_insert_with(|| source.descends(theirs, commit))
}

/// Deletes the node's branch on the remote, and tells whether it had one.
pub fn forget(reports_url: &str, access: &GitAccess, cache_dir: &Path, node: &str) -> Result<bool> {
    let remote = Remote::new(Address::parse(reports_url), access.clone(), cache_dir.join("fleet/reports"));
    let forgotten = Cache::lock(remote.dir())?.with(|repo| {
        remote.connect(&repo, Direction::Push, &Cancel::default(), |session| {
            // By the name that `fleet` shows, which finds a branch that was made by hand as well.
            let is_its =
                |branch: &String| *branch == names::branch(node) || names::node_of(branch).as_deref() == Some(node);
            let branch = session.heads()?.into_iter().map(|(name, _)| name).find(is_its);
            Ok(branch.map(|branch| session.push(&format!(":{branch}"))).transpose()?.is_some())
        })
    });
    forgotten.map_err(|error| anyhow!(cause(&error)))
}
