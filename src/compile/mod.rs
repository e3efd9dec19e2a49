//! A site for one node, as resources in order with the edges between them. It is fixed for a revision.

mod build;
mod digests;
mod drafts;
mod edges;
mod order;
mod provision;
mod recipe;
mod validate;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use build::Builder;
pub use provision::External;
pub use validate::{Validated, validate};

use crate::model::{Content, Digest, Facts, Id, KindSchema, Module, ModuleName, Options, Origin, Settings, Subject};
use crate::render::Reads;
use crate::resource::{AnyKind, Declarations, KINDS, Resource};
pub use crate::site::rollout_of;
use crate::site::{Diagnostics, Faults, Selection, Site};
use crate::source::Tree;

/// A position in [`Graph::nodes`].
pub type Ix = usize;

pub struct Graph {
    /// In the order of application: every node comes after those in its `after`.
    pub nodes: Vec<Node>,
    pub settings: Settings,
    pub modules: Vec<Module>,
    /// Of all that the site means for this node. Comments, layout and other nodes' parts do not count.
    pub digest: Digest,
    /// The facts that templates name.
    pub facts: Facts,
    /// Downloads that `compile` was not given. Such a graph is only good for fetching them and compiling again.
    pub missing: Vec<Download>,
    /// Some template calls `kv_map`, and the site has several nodes.
    pub shares_keys: bool,
    pub warnings: Vec<String>,
    index: foldhash::HashMap<Id, Ix>,
    paths: edges::Paths,
    recipes: HashMap<Ix, recipe::Recipe>,
    /// One for each of `modules`.
    provisions: Vec<provision::Provision>,
}

#[derive(Clone, Debug)]
pub struct Download {
    pub id: Id,
    pub url: String,
    pub sha256: String,
    pub timeout: Option<std::time::Duration>,
}

pub struct Node {
    pub id: Id,
    pub kind: &'static dyn AnyKind,
    pub module: ModuleName,
    pub origin: Origin,
    pub options: Options,
    /// Of the declaration, with vars and facts filled in. Its module and position do not count.
    pub declared: Digest,
    /// `None` when it reads the world, and must go through [`Graph::render`].
    pub fixed: Option<Rendered>,
    /// It counts toward its module's report.
    pub templated: bool,
    /// Declared and automatic edges, and senders of notifications.
    pub after: Box<[Ix]>,
    /// The reverse of `after`.
    pub before: Box<[Ix]>,
    pub notifies: Box<[Ix]>,
    pub watches: Box<[Subject]>,
    pub locks: Box<[String]>,
}

#[derive(Clone, Debug)]
pub struct Rendered {
    pub resource: Resource,
    /// Of the rendered fields. Never stored as it is when `sensitive`.
    pub digest: Digest,
    pub sensitive: bool,
}

#[derive(Debug)]
pub enum Rendering {
    Ready(Rendered),
    /// Its `when` is false.
    Suspended,
    Waiting(Vec<Subject>),
    Failed(String),
}

impl Graph {
    /// Loads `node`'s part of a site.
    pub fn compile(
        tree: Arc<dyn Tree>,
        node: &str,
        facts: &Facts,
        downloads: &BTreeMap<String, Content>,
    ) -> Result<Self, Diagnostics> {
        let (kinds, mut faults) = (schemas(), Faults::default());
        let graph = Site::read(&*tree, &kinds, &mut faults).and_then(|mut site| {
            let selection = site.select(node, None);
            faults.check(site.admit(&selection))?;
            Some(assemble(&*tree, &mut site, &selection, facts, downloads, &mut faults))
        });
        faults.verdict(&*tree, graph)
    }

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
            None => self.recipes[&ix].render(node, reads),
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

    fn of_kind(&self, kind: &str) -> Vec<(&str, Option<&Resource>)> {
        let nodes = self.nodes.iter().filter(|node| node.kind.schema().kind == kind);
        nodes.map(|node| (node.id.name(), node.fixed.as_ref().map(|fixed| &fixed.resource))).collect()
    }
}

fn schemas() -> Vec<&'static KindSchema> {
    KINDS.iter().map(|kind| kind.schema()).collect()
}

fn assemble(
    tree: &dyn Tree,
    site: &mut Site,
    selection: &Selection,
    facts: &Facts,
    downloads: &BTreeMap<String, Content>,
    faults: &mut Faults,
) -> Graph {
    site.read_modules(selection, faults);
    let part = site.declare(selection, facts, faults);
    Builder { tree, kinds: &schemas(), downloads, faults }.build(part, site.is_shared())
}

#[cfg(test)]
mod tests;
