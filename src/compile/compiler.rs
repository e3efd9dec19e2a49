//! Compiling one site for many nodes, to show what they would get. Its files and templates are parsed once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::build::build_and_describe;
use super::described::Described;
use super::guess::NodeFacts;
use super::validate::example;
use crate::model::{Content, Digest, Facts, Id, ModuleName, Settings};
use crate::resource::schemas;
use crate::site::{Diagnostics, Faults, Selection, Site, VarValue};
use crate::source::{Blame, Tree};

/// What a site means for one node.
pub struct Preview {
    pub settings: Settings,
    pub resources: Vec<Described>,
    /// What each instance waits for as a whole.
    pub module_edges: BTreeMap<ModuleName, Vec<Id>>,
    /// The instances whose templates another program places.
    pub external_modules: BTreeSet<ModuleName>,
    /// The facts that templates name.
    pub facts: Facts,
    /// Some template names the node.
    pub names_node: bool,
    /// It has the bytes of the files that are copied as they are.
    pub tree: Arc<dyn Tree>,
}

impl Preview {
    /// Takes what [`super::Graph::compile`] takes.
    pub fn of(
        tree: Arc<dyn Tree>,
        node: &str,
        facts: &Facts,
        downloads: &BTreeMap<String, Content>,
    ) -> Result<Self, Diagnostics> {
        let mut compiler = Compiler::new(&tree, Some(node))?;
        let facts = NodeFacts { values: facts.clone(), ..NodeFacts::default() };
        compiler.preview(&compiler.select(node), &facts, downloads).map_err(|invalid| invalid.errors)
    }
}

/// Why a site gives nothing for a node.
pub struct Invalid {
    pub errors: Diagnostics,
    /// What each error depends on.
    pub blames: Vec<Blame>,
    /// The facts that the site named, as far as it got, and that were guessed.
    pub guessed: Vec<String>,
}

pub struct Compiler<'a> {
    tree: &'a Arc<dyn Tree>,
    site: Site<'a>,
}

impl<'a> Compiler<'a> {
    /// With `node`, the files of other nodes are not read.
    pub fn new(tree: &'a Arc<dyn Tree>, node: Option<&str>) -> Result<Self, Diagnostics> {
        let mut faults = Faults::default();
        let site = Site::read(&**tree, schemas(), node, &mut faults);
        Ok(Self { tree, site: faults.verdict(&**tree, site)? })
    }

    /// The name or glob of each entry for nodes, with whether it is a glob.
    pub fn patterns(&self) -> Vec<(String, bool)> {
        self.site.patterns()
    }

    pub fn takes_any_node(&self) -> bool {
        self.site.takes_any_node()
    }

    pub fn select(&self, node: &str) -> Selection {
        self.site.select(node, None)
    }

    /// For a node that is imagined to match `glob`.
    pub fn select_like(&self, glob: &str) -> Selection {
        self.site.select(&example(glob), self.patterns().iter().position(|(pattern, _)| pattern == glob))
    }

    pub fn admits(&self, selection: &Selection) -> bool {
        self.takes_any_node() || !selection.entries.is_empty()
    }

    /// The same for two nodes that differ at most in their names, keys and facts.
    pub fn likeness(&self, selection: &Selection) -> Digest {
        self.site.likeness(selection)
    }

    pub fn key(&self, selection: &Selection) -> Option<String> {
        self.site.key(selection).map(ToString::to_string)
    }

    pub fn preview(
        &mut self,
        selection: &Selection,
        facts: &NodeFacts,
        downloads: &BTreeMap<String, Content>,
    ) -> Result<Preview, Invalid> {
        let tree = self.tree;
        let previewed = self.attempt(selection, facts, |site, selection, facts, faults| {
            let declared = site.declare(selection, facts, faults);
            let edges =
                declared.modules.iter().map(|it| (it.name.clone(), it.after.iter().map(|it| it.id.clone()).collect()));
            let (module_edges, names_node) = (edges.collect(), declared.names_node);
            let external_modules = declared.modules.iter().filter(|it| it.external).map(|it| it.name.clone()).collect();
            let (graph, resources) = build_and_describe(declared, &**tree, downloads, faults, true);
            let (settings, facts) = (graph.settings, graph.facts);
            let (named, tree) = (facts.clone(), tree.clone());
            (Preview { settings, resources, module_edges, external_modules, facts, names_node, tree }, named)
        });
        previewed.map(|(preview, _)| preview)
    }

    /// Also gives the facts that they name.
    pub fn vars(&mut self, selection: &Selection, facts: &NodeFacts) -> Result<(Vec<VarValue>, Facts), Invalid> {
        let (vars, named) = self.attempt(selection, facts, Site::vars)?;
        // A var with no value is no error, so it does not lead to a second attempt by itself.
        let lacking = |vars: &[VarValue]| vars.iter().filter(|var| var.error.is_some()).count();
        let richer = facts.with_any_network(selection, &named).filter(|_| lacking(&vars) > 0);
        let again = richer.map(|(selection, facts)| self.site.vars(&selection, &facts, &mut Faults::default()));
        Ok(again.filter(|(again, _)| lacking(again) < lacking(&vars)).unwrap_or((vars, named)))
    }

    fn attempt<T>(
        &mut self,
        selection: &Selection,
        facts: &NodeFacts,
        work: impl Fn(&mut Site<'a>, &Selection, &Facts, &mut Faults) -> (T, Facts),
    ) -> Result<(T, Facts), Invalid> {
        let invalid = |faults: Faults, guessed| Invalid {
            blames: faults.blames(),
            errors: faults.verdict(&**self.tree, None::<()>).err().unwrap_or_default(),
            guessed,
        };
        let mut faults = Faults::default();
        faults.check(self.site.admit(selection));
        self.site.read_modules(selection, &mut faults);
        if faults.count() > 0 {
            self.site.forget_modules();
            return Err(invalid(faults, Vec::new()));
        }
        let (result, named, faults) =
            facts.attempt(selection, |selection, facts, faults| work(&mut self.site, selection, facts, faults));
        if faults.count() > 0 { Err(invalid(faults, facts.guessed_among(&named))) } else { Ok((result, named)) }
    }
}
