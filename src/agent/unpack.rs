//! Fetching and unpacking the archives and commits that a site names, unless a stored revision has them already.

use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::node::Node;
use super::types::Error;
use crate::compile::{Graph, MissingTree};
use crate::git::GitAccess;
use crate::host::download;
use crate::model::{Cancel, Content, PackedTree};
use crate::source::unpack::{Unpacked, copy_from_site};
use crate::source::{Tree, with_commit};
use crate::store::is_full_kind;

/// An archive or a commit that is at hand and cannot be used. Fetching it again would not help.
#[derive(Debug, thiserror::Error)]
#[error("it cannot be unpacked")]
struct Unusable;

impl Node {
    /// `tree` with all that `graph` lacks. `None` if it lacks nothing, or if `only_stored` stands in the way.
    pub(super) fn unpack_all(
        &self,
        tree: &Arc<dyn Tree>,
        site: &str,
        graph: &Graph,
        only_stored: bool,
    ) -> Result<Option<Arc<dyn Tree>>, Error> {
        if graph.missing_trees.is_empty() {
            return Ok(None);
        }
        let mut unpacked = Unpacked::new(tree.clone(), self.engine.store.clone(), &self.scratch_dir());
        for missing in &graph.missing_trees {
            let key = missing.tree.key();
            if unpacked.unpacked(&key).is_some() {
                continue;
            }
            if let Some(listing) = self.engine.revisions.unpacked(&key)? {
                unpacked.add_stored(key, listing);
                continue;
            }
            if only_stored {
                return Ok(None);
            }
            let ticket = self.engine.running.start(Some(graph.digest));
            self.unpack(missing, site, &mut unpacked, &ticket.cancel).map_err(|error| {
                // Neither a full disk nor a stop is the site's fault.
                let is_full = |cause: &io::Error| is_full_kind(cause.kind());
                let may_pass = ticket.cancel.is_cancelled() || error.downcast_ref().is_some_and(is_full);
                let is_final = error.is::<Unusable>() && !may_pass;
                let error = ticket.explain(error).context(format!(
                    "the `{}` of {} ({})",
                    missing.tree.field(),
                    missing.id,
                    missing.place
                ));
                if is_final { Error::Refused(format!("{error:#}")) } else { error.into() }
            })?;
        }
        Ok(Some(Arc::new(unpacked)))
    }

    fn unpack(&self, missing: &MissingTree, site: &str, unpacked: &mut Unpacked, cancel: &Cancel) -> Result<()> {
        let key = missing.tree.key();
        match &missing.tree {
            PackedTree::SiteArchive { content, sha256, strip } => {
                let file = copy_from_site(unpacked, content, sha256.as_deref(), unpacked.scratch_file()?);
                file.and_then(|file| unpacked.add_archive(key, file, *strip, cancel)).context(Unusable)
            }
            PackedTree::RemoteArchive { url, sha256, strip } => {
                let mut file = unpacked.scratch_file()?;
                // Only the contents are kept, so the archive itself needs no name.
                let mut save = |bytes: &mut dyn Read| Ok(io::copy(bytes, &mut file).map(|_| Content::of(&[]))?);
                download::fetch(url, Some(sha256), missing.timeout, cancel, &mut save)?;
                file.rewind()?;
                unpacked.add_archive(key, file, *strip, cancel).context(Unusable)
            }
            PackedTree::Commit { url, commit } => {
                let temporary = (!self.config.state_dir.is_dir()).then(tempfile::tempdir).transpose()?;
                let cache = temporary.as_ref().map_or_else(|| self.git_cache(), |dir| dir.path().to_owned());
                let add = |tree: &dyn Tree| unpacked.add_tree(key, tree, cancel).context(Unusable);
                with_commit((url, commit), self.git_access(site, url), &cache.join("commit"), cancel, add)
            }
        }
    }

    /// The state directory is on a disk, where /tmp may be in memory. A plan does not make it, though.
    fn scratch_dir(&self) -> PathBuf {
        Some(self.config.state_dir.clone()).filter(|dir| dir.is_dir()).unwrap_or_else(std::env::temp_dir)
    }

    /// The token is for the site's own server, and another that asks for a password must not get it.
    fn git_access(&self, site: &str, url: &str) -> GitAccess {
        let origin = |url: &str| reqwest::Url::parse(url).ok().map(|url| url.origin());
        let is_same_server = origin(site).is_some_and(|site| Some(site) == origin(url));
        let access = self.config.git.clone();
        GitAccess { token_file: access.token_file.filter(|_| is_same_server), ..access }
    }
}
