//! A site in a git repository or a bundle.
//!
//! A repository on this machine is read in place. Anything else comes into a cache that holds the history of the one
//! branch or tag, and follows it wherever it is moved.

mod bundle;
mod checkout;
mod commit;
mod location;
mod signers;
#[cfg(test)]
mod tests;
mod tree;

use std::cell::Cell;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use git2::{Direction, Oid, Repository};

use super::Tree;
pub use crate::git::GitAccess;
use crate::git::{Cache, Remote, cause, interruptibly, within};
use crate::model::Cancel;
use crate::store::is_full_kind;
use bundle::Bundle;
pub use checkout::Checkout;
pub use commit::with_commit;
pub use location::{GitLocation, NO_BRANCH_YET};
pub use signers::Unsigned;
use tree::GitTree;

/// Each fetch that brings something adds a pack.
const MOST_PACKS: usize = 24;

pub struct Fetched {
    pub commit: String,
    pub tree: Arc<dyn Tree>,
}

/// A fetch failed at a step that writes to the cache, so a full disk may be the cause. libgit2 keeps no error number.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotStored(String);

#[derive(Clone)]
pub struct GitSource {
    location: GitLocation,
    remote: Remote,
    allowed_signers: Option<PathBuf>,
    pub(super) access: GitAccess,
    pub(super) cache_dir: PathBuf,
}

impl GitSource {
    /// `cache_dir` is `STATE_DIR/git` or a temporary directory, and is made when needed.
    pub fn new(cache_dir: &Path, location: GitLocation, access: GitAccess, allowed_signers: Option<PathBuf>) -> Self {
        let remote = Remote::new(location.address.clone(), access.clone(), cache_dir.join("site"));
        Self { location, remote, allowed_signers, access, cache_dir: cache_dir.to_owned() }
    }

    pub fn location(&self) -> &GitLocation {
        &self.location
    }

    /// The newest commit. It writes nothing if that is the one it gave last.
    pub fn fetch(&self, cancel: &Cancel) -> Result<Fetched> {
        self.location.check()?;
        let (source, stop) = (self.clone(), cancel.clone());
        interruptibly(cancel, move || {
            let is_storing = Cell::new(false);
            source.fetch_here(&is_storing, &stop).map_err(|error| match error.downcast::<Unsigned>() {
                Ok(unsigned) => unsigned.into(),
                Err(error) if is_storing.get() || lacks_space(&error) => NotStored(cause(&error)).into(),
                Err(error) => anyhow!(cause(&error)),
            })
        })
    }

    /// Lists the refs of a remote source over a new connection, with the credentials and the trust that a fetch has.
    pub fn reach(&self, cancel: &Cancel, limit: Duration) -> Result<()> {
        let (remote, stop) = (self.remote.clone(), cancel.clone());
        let list = move || {
            let list = |repo| remote.connect(&repo, Direction::Fetch, &stop, |session| session.heads().map(drop));
            // Listing writes nothing to the repository, and a try that hangs must not keep the lock from the next.
            match Cache::peek(remote.dir()) {
                Ok(repo) => list(repo),
                Err(_) => Cache::lock(remote.dir())?.with(list),
            }
        };
        within(limit, cancel, list).map_err(|error| anyhow!(cause(&error)))
    }

    /// The newest commit that is known without using the network.
    pub fn last_fetched(&self) -> Option<String> {
        match self.location.is_remote() {
            true => Cache::first_kept(self.remote.dir()).map(|commit| commit.to_string()),
            false => self.fetch(&Cancel::default()).ok().map(|fetched| fetched.commit),
        }
    }

    fn fetch_here(&self, is_storing: &Cell<bool>, cancel: &Cancel) -> Result<Fetched> {
        if let Some(repo) = self.in_place().transpose()? {
            let refs = repo.references()?.flatten().chain(repo.find_reference("HEAD"));
            let heads = refs.filter_map(|found| Some((found.name().ok()?.to_owned(), found.resolve().ok()?.target()?)));
            let (_, id) = self.location.choose(heads.collect())?;
            let commit = peel(&repo, id)?;
            return self.take(repo, commit, false);
        }
        let cache = Cache::lock(self.remote.dir())?;
        cache.with(|repo| {
            let commit = peel(&repo, self.download(&repo, is_storing, cancel)?)?;
            is_storing.set(true);
            cache.keep([commit].into_iter())?;
            if cache.size().0 > MOST_PACKS {
                cache.repack(&repo, commit)?;
            }
            is_storing.set(false);
            self.take(repo, commit, true)
        })
    }

    fn in_place(&self) -> Option<Result<Repository>> {
        if self.location.bundle().is_some() { None } else { self.remote.open_local() }
    }

    fn download(&self, repo: &Repository, is_storing: &Cell<bool>, cancel: &Cancel) -> Result<Oid> {
        let odb = repo.odb()?;
        if let Some(path) = self.location.bundle() {
            let unreadable = || format!("cannot read the bundle {}", path.display());
            let bundle = Bundle::open(path).with_context(unreadable)?;
            let (_, id) = self.location.choose(bundle.heads.clone())?;
            if !odb.exists(id) {
                is_storing.set(true);
                bundle.unpack(&odb, id).with_context(unreadable)?;
            }
            return Ok(id);
        }
        self.remote.connect(repo, Direction::Fetch, cancel, |session| {
            let (name, id) = self.location.choose(session.heads()?)?;
            if !odb.exists(id) {
                is_storing.set(true);
                session.download(&[&name])?;
            }
            Ok(id)
        })
    }

    fn take(&self, repo: Repository, commit: Oid, is_cached: bool) -> Result<Fetched> {
        if let Some(allowed) = &self.allowed_signers {
            signers::verify(&repo, commit, allowed)?;
        }
        let tree = GitTree::open(repo, commit, &self.location.directory, is_cached).with_context(|| {
            format!("cannot read commit {commit:.12} of {}", self.location.address, commit = commit.to_string())
        })?;
        Ok(Fetched { commit: commit.to_string(), tree: Arc::new(tree) })
    }

    /// Whether `commit` is `from` or has it among its ancestors, as far as was fetched.
    pub fn descends(&self, commit: &str, from: &str) -> bool {
        commit == from || self.ask(|repo| repo.graph_descendant_of(commit.parse()?, from.parse()?)).unwrap_or(false)
    }

    /// When a fetched commit was made, by its committer's clock.
    pub(super) fn committed_at(&self, commit: &str) -> Option<jiff::Timestamp> {
        jiff::Timestamp::from_second(self.ask(|repo| Ok(repo.find_commit(commit.parse()?)?.time().seconds()))?).ok()
    }

    fn ask<T>(&self, question: impl FnOnce(&Repository) -> Result<T, git2::Error>) -> Option<T> {
        question(&self.in_place().unwrap_or_else(|| Cache::peek(self.remote.dir())).ok()?).ok()
    }
}

fn lacks_space(error: &anyhow::Error) -> bool {
    error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>()).any(|cause| is_full_kind(cause.kind()))
}

fn peel(repo: &Repository, id: Oid) -> Result<Oid> {
    let commit = repo.find_object(id, None)?.peel_to_commit();
    Ok(commit.map_err(|_| anyhow!("the tag {id} does not lead to a commit"))?.id())
}
