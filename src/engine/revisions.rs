//! Storing a revision with every file that it needs, and loading it again with no site and no network.

use std::collections::HashSet;
use std::io::Read;
use std::ops::Bound;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use parking_lot::Mutex;

use super::panics::contain;
use super::records::{Declared, HEAD, Head, INPUTS, ONLY, OUTLINE, Pin, REVISIONS, WEIGHTS};
use crate::compile::Graph;
use crate::model::{Content, Facts, Inputs, Revision, RevisionNo, RevisionState};
use crate::source::{StoredTree, Tree};
use crate::store::history::Retention;
use crate::store::{Store, View, Writer};

/// Smaller files share commits; larger ones are streamed.
const LARGEST_GROUPED: u64 = 256 << 10;
const FILES_PER_COMMIT: usize = 20_000;
const BYTES_PER_COMMIT: u64 = 8 << 20;

/// A site, loaded for this node, that may become the revision in force.
#[derive(Clone)]
pub struct Candidate {
    pub site: String,
    pub commit: Option<String>,
    pub graph: Arc<Graph>,
    pub inputs: Arc<Inputs>,
    pub tree: Arc<dyn Tree>,
    /// The stored revision that it was loaded from.
    pub stored: Option<RevisionNo>,
    /// An operator is rolling back to it.
    pub by_hand: bool,
    pub follow: Follow,
}

/// What an agent follows once a candidate is in force.
#[derive(Clone, Debug, PartialEq)]
pub enum Follow {
    /// The candidate's site.
    Site,
    /// What it followed before.
    Unchanged,
    /// The node's own `source`, if it has one, from when that holds something other than `seen`.
    Pinned { source: Option<String>, seen: Option<String> },
}

impl Candidate {
    /// `head` with the site and the pin that it has once this candidate is in force.
    pub(super) fn with_source(&self, head: Head) -> Head {
        let (site, pin) = match &self.follow {
            _ if self.by_hand => (head.site, head.pin),
            Follow::Site => (None, None),
            Follow::Unchanged => (head.site, head.pin),
            Follow::Pinned { source, seen } => {
                let in_force = head.site.filter(|site| head.pin.as_ref().is_none_or(|pin| pin.site != *site));
                let pin = Pin { site: self.site.clone(), seen: seen.clone() };
                (source.clone().map(|source| in_force.unwrap_or(source)), Some(pin))
            }
        };
        Head { site: site.or_else(|| Some(self.site.clone())), pin, unfollowed_try: None, ..head }
    }
}

/// A stored revision that this version of Holdfast refuses, as when `requires` no longer holds.
#[derive(Debug, thiserror::Error)]
#[error("revision {0} no longer loads:\n{1}")]
pub struct Unloadable(pub(super) RevisionNo, pub(super) String);

pub fn revision_key(number: RevisionNo) -> [u8; 8] {
    number.0.to_be_bytes()
}

pub fn set_state(
    writer: &mut Writer,
    number: RevisionNo,
    state: RevisionState,
    reason: Option<&str>,
) -> Result<Revision> {
    let revision =
        writer.get(&REVISIONS, &revision_key(number))?.with_context(|| format!("revision {number} is gone"))?;
    let revision = Revision { state, reason: reason.map(str::to_owned), ..revision };
    writer.put(&REVISIONS, &revision_key(number), &revision)?;
    Ok(revision)
}

/// Gives up the revision that was cut, if there is one.
pub fn withdraw_cut(writer: &mut Writer) -> Result<()> {
    let mut head = Head::read(writer)?;
    let Some(cut) = head.interrupted.take() else { return Ok(()) };
    if writer.get(&REVISIONS, &revision_key(cut.revision))?.is_some_and(|it| it.state == RevisionState::Applying) {
        let reason = "it was interrupted, and the site no longer asks for it";
        set_state(writer, cut.revision, RevisionState::RolledBack, Some(reason))?;
    }
    writer.put(&HEAD, ONLY, &head)
}

fn not_kept(number: RevisionNo) -> String {
    format!("revision {number} is not kept; `holdfast history --revisions` lists those that are")
}

pub struct Revisions {
    pub(super) store: Arc<Store>,
    node: String,
    pub(super) retention: Retention,
    /// Held while unused blobs are deleted, and while a revision comes to rely on those that are there. The number is
    /// that of the newest event at the last clean-up.
    pub(super) cleaning: Mutex<u64>,
}

impl Revisions {
    pub(super) fn new(store: Arc<Store>, node: String, retention: Retention) -> Self {
        Self { store, node, retention, cleaning: Mutex::default() }
    }

    pub fn head(&self) -> Result<Head> {
        self.store.read(Head::read)
    }

    /// The site that an agent follows when it is given none.
    pub fn site_to_follow(&self) -> Result<Option<String>> {
        let head = self.head()?;
        Ok(match (head.site, head.unfollowed_try) {
            (Some(site), _) => Some(site).filter(|site| head.pin.is_none_or(|pin| pin.site != *site)),
            (None, Some(tried)) => tried.earlier_site,
            (None, None) => self.list(None, 1)?.pop().map(|revision| revision.site),
        })
    }

    /// The resources of the revision in force, without loading it.
    pub(super) fn outline(&self) -> Result<Vec<Declared>> {
        Ok(self.store.read(|view| view.get(&OUTLINE, ONLY))?.unwrap_or_default())
    }

    pub fn get(&self, number: RevisionNo) -> Result<Option<Revision>> {
        self.store.read(|view| view.get(&REVISIONS, &revision_key(number)))
    }

    pub fn in_force(&self) -> Result<Option<Revision>> {
        Ok(self.head()?.revision.map(|number| self.get(number)).transpose()?.flatten())
    }

    /// Where `rollback` goes from a revision: to the last one before it that was in force and did not fail.
    pub fn way_back(&self, from: RevisionNo) -> Result<Option<RevisionNo>> {
        let mut later = self.get(from)?;
        while let Some(number) = later.and_then(|it| it.replaces.filter(|number| *number < it.number)) {
            later = self.get(number)?;
            if later.as_ref().is_some_and(|revision| revision.state == RevisionState::Applied) {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    /// Newest first.
    pub fn list(&self, before: Option<RevisionNo>, limit: usize) -> Result<Vec<Revision>> {
        let before = before.map(revision_key);
        let mut found = Vec::new();
        let range = (Bound::Unbounded, before.as_ref().map_or(Bound::Unbounded, |key| Bound::Excluded(&key[..])));
        self.store.read(|view| {
            view.scan(&REVISIONS, range, true, |_, revision| {
                found.extend((found.len() < limit).then_some(revision));
                Ok(found.len() < limit)
            })
        })?;
        Ok(found)
    }

    /// All that loading a stored revision reads.
    pub fn stored(&self, number: RevisionNo) -> Result<(Arc<dyn Tree>, Inputs)> {
        let inputs =
            self.store.read(|view| view.get(&INPUTS, &revision_key(number)))?.with_context(|| not_kept(number))?;
        Ok((Arc::new(StoredTree::new(inputs.manifest.clone(), self.store.clone())), inputs))
    }

    /// Loads a stored revision, with the facts that it had or with those given.
    pub fn load(&self, number: RevisionNo, facts: Option<&Facts>) -> Result<Candidate> {
        let Revision { site, commit, digest, .. } = self.get(number)?.with_context(|| not_kept(number))?;
        let (tree, mut inputs) = self.stored(number)?;
        let node = if facts.is_some() { &self.node } else { &inputs.node };
        let compile = || Graph::compile(tree.clone(), node, facts.unwrap_or(&inputs.facts), &inputs.downloads);
        let graph = contain(|| compile().map_err(|errors| anyhow!("{errors}")));
        let graph = graph.map_err(|error| Unloadable(number, error.to_string()))?;
        let is_whole = graph.missing.is_empty() && graph.missing_trees.is_empty();
        ensure!(is_whole, "revision {number} needs a download that it was not stored with");
        inputs.node = node.clone();
        inputs.facts = graph.facts.clone();
        let stored = (facts.is_none() || graph.digest == digest).then_some(number);
        Ok(Candidate {
            site,
            commit,
            graph: Arc::new(graph),
            inputs: Arc::new(inputs),
            tree,
            stored,
            by_hand: false,
            follow: Follow::Site,
        })
    }

    /// The same declarations keep their number while they are in force or were the last to be tried.
    pub(super) fn number_for(&self, candidate: &Candidate) -> Result<RevisionNo> {
        let newest = self.list(None, 1)?.pop();
        let in_force = self.in_force()?;
        let same = in_force.iter().chain(&newest).find(|revision| revision.digest == candidate.graph.digest);
        let next = RevisionNo(newest.as_ref().map_or(1, |newest| newest.number.0 + 1));
        Ok(candidate.stored.or(same.map(|revision| revision.number)).unwrap_or(next))
    }

    /// Stores a candidate under `number`. `finish` writes into the commit that makes it durable.
    pub(super) fn save(
        &self,
        candidate: &Candidate,
        number: RevisionNo,
        finish: impl FnOnce(&mut Writer, &Revision) -> Result<()>,
    ) -> Result<()> {
        let _no_clean_up = self.cleaning.lock();
        let epoch = self.store.epoch();
        let weight = self.import(candidate)?;
        let key = revision_key(number);
        let graph = &candidate.graph;
        self.store.write(|writer| {
            ensure!(self.store.epoch() == epoch, "the database was reopened while the revision was being stored");
            let earlier = writer.get(&REVISIONS, &key)?;
            let in_force = Head::read(writer)?.revision;
            let number_is_back = candidate.by_hand || in_force == Some(number);
            let revision = Revision {
                number,
                at: earlier.as_ref().map_or_else(Timestamp::now, |earlier| earlier.at),
                site: candidate.site.clone(),
                commit: candidate.commit.clone(),
                digest: graph.digest,
                settings: graph.settings.clone(),
                modules: graph.modules.clone(),
                resources: graph.nodes.len(),
                replaces: if number_is_back { earlier.as_ref().and_then(|earlier| earlier.replaces) } else { in_force },
                state: earlier.as_ref().map_or(RevisionState::Applying, |earlier| earlier.state),
                reason: earlier.and_then(|earlier| earlier.reason),
            };
            writer.put(&REVISIONS, &key, &revision)?;
            writer.put(&INPUTS, &key, &*candidate.inputs)?;
            let weight = weight.max(writer.get(&WEIGHTS, &key)?.unwrap_or_default());
            writer.put(&WEIGHTS, &key, &weight)?;
            finish(writer, &revision)
        })
    }

    /// The site's files that the store does not have.
    pub(super) fn unstored(&self, candidate: &Candidate) -> Result<HashSet<Content>> {
        self.store.read(|view| {
            let lacking = |content: &Content| view.has_blob(content).map(|has| (!has).then_some(*content)).transpose();
            candidate.inputs.blobs().filter_map(lacking).collect()
        })
    }

    /// Copies those files in, and gives their size.
    fn import(&self, candidate: &Candidate) -> Result<u64> {
        let missing = self.unstored(candidate)?;
        let changed = "a file of the site changed while it was being read; try again";
        let (mut small, large): (Vec<&Content>, Vec<&Content>) =
            missing.iter().partition(|it| it.len <= LARGEST_GROUPED);
        for content in large {
            let stored = self.store.import(&mut candidate.tree.open(content).context(changed)?, false)?;
            ensure!(stored == *content, changed);
        }
        small.sort_unstable_by_key(|content| content.digest);
        let mut small = small.into_iter().peekable();
        while small.peek().is_some() {
            self.store.write_lazily(|writer| {
                let mut bytes = Vec::new();
                let mut written = 0;
                for content in small.by_ref().take(FILES_PER_COMMIT) {
                    bytes.clear();
                    candidate.tree.open(content).and_then(|mut file| file.read_to_end(&mut bytes)).context(changed)?;
                    ensure!(Content::of(&bytes) == *content, changed);
                    writer.put_blob(content, &bytes)?;
                    written += content.len;
                    if written > BYTES_PER_COMMIT {
                        break;
                    }
                }
                Ok(())
            })?;
        }
        Ok(missing.iter().map(|content| content.len).sum())
    }
}
