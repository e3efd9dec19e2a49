//! From a site's location to a candidate revision, with its downloads fetched. Nothing on the host is touched.

use std::collections::{BTreeMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::node::Node;
use super::types::Error;
use crate::compile::{Download, Graph};
use crate::engine::{self, Candidate, Follow};
use crate::git::interruptibly;
use crate::host::{download, facts};
use crate::model::{Content, Digest, Facts, Inputs};
use crate::source::{DirTree, Fetched, GitLocation, GitSource, Location, Stamps, Tree, Unsigned};
use crate::store::{Table, View};

/// By SHA-256. The blob may have been collected since.
const DOWNLOADS: Table<Content> = Table::new("downloads");
const LAST_LOAD: Table<LastLoad> = Table::new("cache.site");

/// What the last load of a local site read, and the digest that it came to.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct LastLoad {
    version: String,
    node: String,
    pub site: String,
    pub stamps: Stamps,
    pub facts: Facts,
    pub digest: Digest,
}

/// Who loads a site.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Loader {
    /// An operator's request, which loads even a site that is set aside.
    Request,
    Loop,
    /// The agent only wants the site's digest, so nothing is downloaded.
    Peek,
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
    pub(super) fn last_load(&self) -> Result<Option<LastLoad>> {
        let last = self.engine.store.read(|view| view.get(&LAST_LOAD, b""))?;
        Ok(last.filter(|last| last.version == env!("CARGO_PKG_VERSION") && last.node == self.engine.node))
    }

    pub(super) fn remember_load(&self, candidate: &Candidate, stamps: Stamps) -> Result<()> {
        let load = LastLoad {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            node: self.engine.node.clone(),
            site: candidate.site.clone(),
            stamps,
            facts: candidate.inputs.facts.clone(),
            digest: candidate.graph.digest,
        };
        if self.last_load()?.as_ref() == Some(&load) {
            return Ok(());
        }
        self.engine.store.write_lazily(|writer| writer.put(&LAST_LOAD, b"", &load))
    }

    pub(super) fn git_cache(&self) -> PathBuf {
        self.config.state_dir.join("git")
    }

    pub(super) fn load(
        &self,
        site: &Location,
        git_cache: &Path,
        loader: Loader,
    ) -> Result<(Candidate, Option<Stamps>), Error> {
        match site {
            Location::Local(path) => {
                let earlier = self.last_load()?.filter(|last| Path::new(&last.site) == path).map(|last| last.stamps);
                let (candidate, stamps) = self.load_local(path, earlier, loader);
                Ok((candidate?, stamps))
            }
            Location::Git(location) => {
                let source = self.git_source(location, git_cache)?;
                let fetched = source.fetch(&self.engine.cancel);
                let fetched =
                    fetched.map_err(|error| if error.is::<Unsigned>() { refused(error) } else { error.into() })?;
                Ok((self.load_fetched(&source, fetched, loader)?, None))
            }
        }
    }

    /// Gives the stamps of what was read even when the site is invalid, since those are the files to watch.
    pub(super) fn load_local(
        &self,
        path: &Path,
        earlier: Option<Stamps>,
        loader: Loader,
    ) -> (Result<Candidate, Error>, Option<Stamps>) {
        match DirTree::open(path, earlier).map(Arc::new) {
            Ok(tree) => {
                (self.candidate_of(tree.clone(), path.display().to_string(), None, loader), Some(tree.stamps()))
            }
            Err(error) => (Err(refused(error)), None),
        }
    }

    pub(super) fn git_source(&self, location: &GitLocation, cache: &Path) -> Result<GitSource, Error> {
        location.check().map_err(refused)?;
        Ok(GitSource::new(cache, location.clone(), self.config.git.clone(), self.config.allowed_signers.clone()))
    }

    pub(super) fn load_fetched(
        &self,
        source: &GitSource,
        fetched: Fetched,
        loader: Loader,
    ) -> Result<Candidate, Error> {
        self.candidate_of(fetched.tree, source.location().to_string(), Some(fetched.commit), loader)
    }

    fn candidate_of(
        &self,
        tree: Arc<dyn Tree>,
        site: String,
        commit: Option<String>,
        loader: Loader,
    ) -> Result<Candidate, Error> {
        let facts = facts::gather();
        let compile = |tree: &Arc<dyn Tree>, downloads: &BTreeMap<String, Content>| {
            let inputs = || commit.as_ref().map_or_else(|| self.digest_of_times(&site), |it| Digest::of(it.as_bytes()));
            let noted = (loader != Loader::Request).then(|| self.engine.crashes.attempt("the site", inputs));
            let _noted = noted.transpose().context("the site is not loaded").map_err(refused)?;
            self.compile(tree.clone(), facts.clone(), downloads.clone())
        };
        let mut graph = compile(&tree, &BTreeMap::new())?;
        let mut kinds = HashSet::new();
        for node in graph.nodes.iter().filter(|node| kinds.insert(node.kind.schema().kind)) {
            node.kind.supported().with_context(|| format!("{} ({})", node.id, node.origin)).map_err(refused)?;
        }
        let fetched = self.download_all(&graph, loader)?;
        let unpacked = self.unpack_all(&tree, &site, &graph, loader == Loader::Peek)?;
        let is_more_at_hand = fetched.is_some() || unpacked.is_some();
        let downloads = fetched.unwrap_or_default();
        let tree = unpacked.unwrap_or(tree);
        if is_more_at_hand {
            graph = compile(&tree, &downloads)?;
        }
        let node = self.engine.node.clone();
        let inputs = Arc::new(Inputs { node, manifest: tree.manifest(), facts: graph.facts.clone(), downloads });
        Ok(Candidate {
            site,
            commit,
            graph: Arc::new(graph),
            inputs,
            tree,
            stored: None,
            by_hand: false,
            follow: Follow::Site,
        })
    }

    /// Compiles on a thread of its own, which a shutdown does not wait for. A panic refuses the site.
    fn compile(&self, tree: Arc<dyn Tree>, facts: Facts, downloads: BTreeMap<String, Content>) -> Result<Graph, Error> {
        let node = self.engine.node.clone();
        let compile = move || {
            let graph = Graph::compile(tree, &node, &facts, &downloads);
            engine::inject("load", graph.iter().flat_map(|graph| &graph.nodes).map(|node| node.id.name()));
            Ok(graph.map_err(Error::Invalid))
        };
        interruptibly(&self.engine.cancel, || Ok(engine::contain(compile).unwrap_or_else(|error| Err(refused(error)))))?
    }

    /// Changes whenever a file of a local site does. It serves where loading the site is not safe.
    fn digest_of_times(&self, site: &str) -> Digest {
        let entries = walkdir::WalkDir::new(site).sort_by_file_name().into_iter();
        let entries =
            entries.filter_entry(|entry| entry.file_name() != ".git" && entry.path() != self.config.state_dir);
        let files = entries.flatten().filter_map(|entry| entry.path().metadata().ok().filter(|found| found.is_file()));
        Digest::of_parts(files.map(|file| format!("{} {} {}", file.ino(), file.ctime(), file.ctime_nsec())))
    }

    /// The downloads that `graph` lacks. `None` if there are none, or if a peek would have to fetch one.
    fn download_all(&self, graph: &Graph, loader: Loader) -> Result<Option<BTreeMap<String, Content>>> {
        let mut downloads = BTreeMap::new();
        for wanted in &graph.missing {
            let content = match self.stored_download(wanted)? {
                Some(content) => content,
                None if loader == Loader::Peek => return Ok(None),
                None => self.download(wanted, graph.digest).with_context(|| wanted.id.clone())?,
            };
            downloads.insert(wanted.sha256.clone(), content);
        }
        Ok(Some(downloads).filter(|downloads| !downloads.is_empty()))
    }

    fn stored_download(&self, wanted: &Download) -> Result<Option<Content>> {
        self.engine.store.read(|view| match view.get(&DOWNLOADS, wanted.sha256.as_bytes())? {
            Some(content) if view.has_blob(&content)? => Ok(Some(content)),
            _ => Ok(None),
        })
    }

    fn download(&self, wanted: &Download, revision: Digest) -> Result<Content> {
        let store = &self.engine.store;
        let ticket = self.engine.running.start(Some(revision));
        let mut keep = |bytes: &mut dyn std::io::Read| store.import(bytes, false);
        let content = download::fetch(&wanted.url, Some(&wanted.sha256), wanted.timeout, &ticket.cancel, &mut keep)
            .inspect_err(|error| engine::give_space_back(&self.engine, error))
            .map_err(|error| ticket.explain(error))?;
        store.write(|writer| writer.put(&DOWNLOADS, wanted.sha256.as_bytes(), &content))?;
        Ok(content)
    }
}
