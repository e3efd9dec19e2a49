//! One commit of any repository, for a directory that is to hold its tree.

use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use git2::{Direction, Oid, Repository};

use super::tree::GitTree;
use crate::git::{Address, Cache, GitAccess, Remote, cause, interruptibly};
use crate::model::Cancel;
use crate::source::Tree;

const LARGEST_FETCH: usize = u32::MAX as usize;

/// Hands the commit's tree to `read`. What is fetched for that goes into `cache_dir`, and is removed afterwards.
pub fn with_commit<T>(
    (url, commit): (&str, &str),
    access: GitAccess,
    cache_dir: &Path,
    cancel: &Cancel,
    read: impl FnOnce(&dyn Tree) -> Result<T>,
) -> Result<T> {
    let commit: Oid = commit.parse()?;
    let remote = Remote::new(Address::parse(url), access, cache_dir.to_owned());
    let open = |repo: Repository| {
        ensure!(repo.find_commit(commit).is_ok(), "no branch or tag of {} has the commit {commit}", remote.address());
        GitTree::open(repo, commit, "", false).with_context(|| format!("cannot read the commit {commit}"))
    };
    if let Some(repo) = remote.open_local() {
        return read(&open(repo?)?);
    }
    let cache = Cache::lock(cache_dir)?;
    cache.clear()?;
    let fetched = cache.with(|repo| {
        let remote = remote.clone();
        let stop = cancel.clone();
        interruptibly(cancel, move || fetch(&remote, &repo, commit, &stop).map(|()| repo))
    });
    let result = fetched.map_err(|error| anyhow!(cause(&error))).and_then(open).and_then(|tree| read(&tree));
    cache.clear()?;
    result
}

/// Not every server hands out a commit by its id. So this fetches a ref that names it, or else all the history.
fn fetch(remote: &Remote, repo: &Repository, commit: Oid, cancel: &Cancel) -> Result<()> {
    remote.connect(repo, Direction::Fetch, cancel, |session| {
        let heads = session.heads()?;
        match heads.iter().find(|(name, id)| *id == commit && name.starts_with("refs/")) {
            Some((name, _)) => session.download_tips(&[name.trim_end_matches("^{}")], LARGEST_FETCH),
            None => session.download(&["refs/heads/*", "refs/tags/*"]),
        }
    })
}
