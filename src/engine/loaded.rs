//! A revision's graph, with the indexes that enforcing it needs.

use std::collections::HashSet;
use std::hash::BuildHasher;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;

use super::records::Declared;
use crate::compile::{Graph, Ix, Vertex};
use crate::model::{Digest, Id, RevisionNo, Subject};
use crate::resource::{Declarations, Resource, Role};

pub struct Loaded {
    pub revision: RevisionNo,
    pub graph: Arc<Graph>,
    /// The resources that judge a revision and change nothing.
    pub checks: Vec<Ix>,
    /// How many resources read the world.
    pub dynamic: usize,
    /// The paths of the release that this revision replaces, while its transaction keeps them.
    pub outgoing: RwLock<HashSet<PathBuf>>,
    /// A one-shot run of a site that reads nothing never needs this.
    watchers: OnceLock<Watchers>,
}

/// The resources that watch each subject. Only a hash of the subject is kept, since a collision costs no more than a
/// needless look.
struct Watchers {
    hasher: foldhash::quality::RandomState,
    /// In order, and one for each of `resources`.
    hashes: Vec<u64>,
    resources: Vec<Ix>,
}

impl Watchers {
    fn of(nodes: &[Vertex]) -> Self {
        let hasher = foldhash::quality::RandomState::default();
        let all = nodes.iter().zip(0..).flat_map(|(node, ix)| node.watches.iter().map(move |subject| (subject, ix)));
        let mut all: Vec<(u64, Ix)> = all.map(|(subject, ix)| (hasher.hash_one(subject), ix)).collect();
        all.sort_unstable();
        let (hashes, resources) = all.into_iter().unzip();
        Self { hasher, hashes, resources }
    }

    fn get(&self, subject: &Subject) -> &[Ix] {
        let hash = self.hasher.hash_one(subject);
        &self.resources[self.hashes.partition_point(|it| *it < hash)..self.hashes.partition_point(|it| *it <= hash)]
    }
}

impl Loaded {
    pub fn new(revision: RevisionNo, graph: Arc<Graph>) -> Arc<Self> {
        let checks = (0..graph.nodes.len()).filter(|ix| graph.nodes[*ix].kind.role() == Role::Judge).collect();
        let dynamic = graph.nodes.iter().filter(|node| node.fixed.is_none()).count();
        Arc::new(Self { revision, graph, checks, dynamic, outgoing: RwLock::default(), watchers: OnceLock::new() })
    }

    /// The resources whose object this subject is.
    pub fn watchers(&self, subject: &Subject) -> &[Ix] {
        self.watchers.get_or_init(|| Watchers::of(&self.nodes)).get(subject)
    }

    pub fn is_check(&self, ix: Ix) -> bool {
        self.nodes[ix].kind.role() == Role::Judge
    }

    /// For each resource, its position in `other`, if that declares it in the same way.
    pub fn positions_in(&self, other: Option<&Self>) -> Vec<Option<Ix>> {
        let position = |node: &Vertex| {
            other?.find(&node.id).filter(|at| other.is_some_and(|it| it.nodes[*at].declared == node.declared))
        };
        self.nodes.iter().map(position).collect()
    }

    pub fn ids(&self, ixs: &[Ix]) -> Vec<Id> {
        ixs.iter().map(|ix| self.nodes[*ix].id.clone()).collect()
    }

    pub fn outline(&self) -> Vec<Declared> {
        let declared = self.nodes.iter().map(|node| Declared {
            id: node.id.clone(),
            module: node.module.clone(),
            origin: node.origin.clone(),
            digest: node.declared,
            object: object_of(node),
            keep: node.options.keep,
            is_unpacked: node.is_unpacked,
            part_of: node.part_of.clone(),
            notifies: self.ids(&node.notifies),
        });
        declared.collect()
    }
}

pub fn object_of(node: &Vertex) -> Option<Digest> {
    node.kind.object(node.fixed.as_ref()?.resource.opaque())
}

impl Declarations for Loaded {
    fn declares(&self, id: &Id) -> bool {
        self.graph.declares(id)
    }

    fn provides_at_or_under(&self, path: &Path) -> bool {
        self.graph.provides_at_or_under(path)
    }

    fn provides_under(&self, path: &Path) -> bool {
        self.graph.provides_under(path)
    }

    fn is_outgoing(&self, path: &Path) -> bool {
        self.outgoing.read().contains(path)
    }

    fn of_kind(&self, kind: &str) -> Vec<(&str, Option<&Resource>)> {
        self.graph.of_kind(kind)
    }
}

impl Deref for Loaded {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}
