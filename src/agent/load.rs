//! From a site's location to a candidate revision, with its downloads fetched. Nothing on the host is touched.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{Error, Node};
use crate::compile::{Download, Graph};
use crate::engine::Candidate;
use crate::host::{download, facts};
use crate::model::{Content, Digest, Facts, Inputs};
use crate::source::{DirTree, Fetched, GitLocation, GitSource, Stamps, Tree};
use crate::store::{Table, View};

/// By SHA-256. The blob may have been collected since.
const DOWNLOADS: Table<Content> = Table::new("downloads");
const MEMO: Table<Memo> = Table::new("cache.site");

/// What loading a local site last read and came to.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct Memo {
    version: String,
    node: String,
    pub site: String,
    pub stamps: Stamps,
    pub facts: Facts,
    pub digest: Digest,
}

/// Whether the facts that a site names still have these values.
pub fn facts_hold(named: &Facts) -> bool {
    named.is_empty() || {
        let now = facts::gather();
        named.iter().all(|(name, value)| now.get(name) == Some(value))
    }
}

pub fn refused(error: impl Into<anyhow::Error>) -> Error {
    Error::Refused(format!("{:#}", error.into()))
}

impl Node {
    pub(super) fn memo(&self) -> Result<Option<Memo>> {
        let memo = self.engine.store.read(|view| view.get(&MEMO, b""))?;
        Ok(memo.filter(|memo| memo.version == env!("CARGO_PKG_VERSION") && memo.node == self.engine.node))
    }

    pub(super) fn memorise(&self, candidate: &Candidate, stamps: Stamps) -> Result<()> {
        let (version, node) = (env!("CARGO_PKG_VERSION").to_owned(), self.engine.node.clone());
        let (site, facts) = (candidate.site.clone(), candidate.inputs.facts.clone());
        let memo = Memo { version, node, site, stamps, facts, digest: candidate.graph.digest };
        if self.memo()?.as_ref() == Some(&memo) {
            return Ok(());
        }
        self.engine.store.write_lazily(|writer| writer.put(&MEMO, b"", &memo))
    }

    /// Gives the stamps of what was read even when the site is invalid, since those are the files to watch.
    pub(super) fn load_local(
        &self,
        path: &Path,
        earlier: Option<Stamps>,
    ) -> (Result<Candidate, Error>, Option<Stamps>) {
        match DirTree::open(path, earlier).map(Arc::new) {
            Ok(tree) => (self.compile(tree.clone(), path.display().to_string(), None), Some(tree.stamps())),
            Err(error) => (Err(refused(error)), None),
        }
    }

    pub(super) fn git_source(&self, location: &GitLocation, cache: &Path) -> Result<GitSource, Error> {
        location.check().map_err(refused)?;
        Ok(GitSource::new(cache, location.clone(), self.config.git.clone(), self.config.allowed_signers.clone()))
    }

    pub(super) fn load_fetched(&self, source: &GitSource, fetched: Fetched) -> Result<Candidate, Error> {
        self.compile(fetched.tree, source.location().to_string(), Some(fetched.commit))
    }

    fn compile(&self, tree: Arc<dyn Tree>, site: String, commit: Option<String>) -> Result<Candidate, Error> {
        let (node, facts, mut downloads) = (&self.engine.node, facts::gather(), BTreeMap::new());
        let mut graph = Graph::compile(tree.clone(), node, &facts, &downloads).map_err(Error::Invalid)?;
        let mut kinds = HashSet::new();
        for node in graph.nodes.iter().filter(|node| kinds.insert(node.kind.schema().kind)) {
            node.kind.supported().with_context(|| format!("{} ({})", node.id, node.origin)).map_err(refused)?;
        }
        if !graph.missing.is_empty() {
            for wanted in &graph.missing {
                downloads.insert(wanted.sha256.clone(), self.download(wanted).with_context(|| wanted.id.clone())?);
            }
            graph = Graph::compile(tree.clone(), node, &facts, &downloads).map_err(Error::Invalid)?;
        }
        let inputs = Inputs { node: node.clone(), manifest: tree.manifest(), facts: graph.facts.clone(), downloads };
        Ok(Candidate {
            site,
            commit,
            graph: Arc::new(graph),
            inputs: Arc::new(inputs),
            tree,
            stored: None,
            by_hand: false,
        })
    }

    fn download(&self, wanted: &Download) -> Result<Content> {
        let (store, key) = (&self.engine.store, wanted.sha256.as_bytes());
        let stored = store.read(|view| match view.get(&DOWNLOADS, key)? {
            Some(content) if view.has_blob(&content)? => Ok(Some(content)),
            _ => Ok(None),
        })?;
        if let Some(content) = stored {
            return Ok(content);
        }
        let mut keep = |bytes: &mut dyn std::io::Read| store.import(bytes, false);
        let content = download::fetch(&wanted.url, &wanted.sha256, wanted.timeout, &self.engine.cancel, &mut keep)?;
        store.write(|writer| writer.put(&DOWNLOADS, key, &content))?;
        Ok(content)
    }
}
