//! What compiling gives: resources in order, with the edges between them. It is fixed for a revision.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use super::edges::Paths;
use super::packed::MissingTree;
use super::provision::{External, Provision};
use super::recipe::{Recipe, Rendered, Rendering};
use super::sensitive::{Managed, SensitivePaths};
use crate::model::{Digest, Facts, Id, Module, ModuleName, Options, Origin, Settings, Subject};
use crate::render::Reads;
use crate::resource::{AnyKind, Declarations, Occupant, Resource};

/// A position in [`Graph::nodes`].
pub type Ix = usize;

pub struct Graph {
    /// In the order of application: every node comes after those in its `after`.
    pub nodes: Vec<Vertex>,
    /// These are not among `nodes`, but their parts are.
    pub composites: BTreeMap<Id, CompositeResource>,
    pub settings: Settings,
    /// One for each instance, and `main`.
    pub modules: Vec<Module>,
    pub instances: HashMap<ModuleName, Instance>,
    /// Of all that the site means for this node. Comments, layout and other nodes' parts do not count.
    pub digest: Digest,
    /// The facts that templates name.
    pub facts: Facts,
    /// Downloads that `compile` was not given. Such a graph is only good for fetching them and compiling again.
    pub missing: Vec<Download>,
    /// The same for archives and commits that the site's tree does not have unpacked.
    pub missing_trees: Vec<MissingTree>,
    /// Some template calls `kv_map`, and the site has several nodes.
    pub shares_keys: bool,
    pub warnings: Vec<String>,
    pub sensitive_paths: SensitivePaths,
    pub(super) index: foldhash::HashMap<Id, Ix>,
    pub(super) paths: Paths,
    pub(super) recipes: HashMap<Ix, Recipe>,
    /// One for each of `modules`.
    pub(super) provisions: Vec<Provision>,
}

/// A resource that only stands for others, such as a timer.
pub struct CompositeResource {
    pub module: ModuleName,
    pub origin: Origin,
    /// In the order of application.
    pub parts: Vec<Ix>,
}

/// One use of a module.
pub struct Instance {
    /// The module's directory in `modules/`.
    pub of: String,
    /// The first entry of `modules` that names it.
    pub used_at: Origin,
}

#[derive(Clone, Debug)]
pub struct Download {
    pub id: Id,
    pub url: String,
    pub sha256: String,
    pub timeout: Option<std::time::Duration>,
}

/// One resource in the graph, with its edges.
pub struct Vertex {
    pub id: Id,
    pub kind: &'static dyn AnyKind,
    /// The first module that declares it.
    pub module: ModuleName,
    pub origin: Origin,
    /// The other modules that declare it, each with the place.
    pub also_declared: Box<[(ModuleName, Origin)]>,
    /// The outermost composite resource that it is a part of.
    pub part_of: Option<Id>,
    pub options: Options,
    /// Of the declaration, with vars and facts filled in. Its module and position do not count.
    pub declared: Digest,
    /// `None` when it reads the world, and must go through [`Graph::render`].
    pub fixed: Option<Rendered>,
    /// It counts toward its module's report.
    pub templated: bool,
    /// It is the directory of an archive or a commit, or an entry of one.
    pub is_unpacked: bool,
    /// What it puts at its path, if it is sure to put something there.
    pub occupant: Option<Occupant>,
    /// Declared and automatic edges, and senders of notifications.
    pub after: Box<[Ix]>,
    /// The reverse of `after`.
    pub before: Box<[Ix]>,
    pub notifies: Box<[Ix]>,
    pub watches: Box<[Subject]>,
    pub locks: Box<[String]>,
    /// It is a batch of its own.
    pub alone: bool,
    /// The file of which it manages a part.
    pub(super) edits: Option<Box<Path>>,
}

impl Vertex {
    pub fn managed(&self) -> Option<Managed<'_>> {
        Managed::of(&self.id, self.edits.as_deref())
    }

    /// The file of which it manages a part.
    pub fn edited_file(&self) -> Option<&Path> {
        self.edits.as_deref()
    }
}

impl Vertex {
    /// Every module that declares it. Its failure counts against each of them.
    pub fn modules(&self) -> impl Iterator<Item = &ModuleName> {
        std::iter::once(&self.module).chain(self.also_declared.iter().map(|(module, _)| module))
    }
}

impl Graph {
    pub fn find(&self, id: &Id) -> Option<Ix> {
        self.index.get(id).copied()
    }

    /// The inputs of a provisioned module, external or not.
    pub fn external(&self, module: &str) -> Option<External> {
        let at = self.modules.iter().position(|known| &*known.name == module)?;
        Some(self.provisions[at].external(self.modules[at].templates?))
    }

    /// Renders a node that reads the world. All reading goes through `reads`, which is how the engine tracks it.
    pub fn render(&self, ix: Ix, reads: Arc<dyn Reads>) -> Rendering {
        let node = &self.nodes[ix];
        match &node.fixed {
            Some(rendered) => Rendering::Ready(rendered.clone()),
            None => self.recipes[&ix].render(reads),
        }
    }
}

impl Declarations for Graph {
    fn declares(&self, id: &Id) -> bool {
        self.index.contains_key(id)
    }

    fn provides_at_or_under(&self, path: &Path) -> bool {
        self.paths.at_or_under(path).next().is_some()
    }

    fn provides_under(&self, path: &Path) -> bool {
        self.paths.has_under(path)
    }

    fn of_kind(&self, kind: &str) -> Vec<(&str, Option<&Resource>)> {
        let nodes = self.nodes.iter().filter(|node| node.kind.schema().kind == kind);
        nodes.map(|node| (node.id.name(), node.fixed.as_ref().map(|fixed| &fixed.resource))).collect()
    }
}
