//! A site's files, read as they are needed, and the part of them that applies to a node.

use std::collections::{HashMap, HashSet};

use super::declare::Declarer;
use super::document::{Document, Reader, Var};
use super::root::{Entry, MAIN, Root, check_module_name};
use super::{Declared, DeclaredModule, Faults, settings};
use crate::model::{Facts, KindSchema};
use crate::render::{Definition, Loader, Scope, Vars};
use crate::source::paths::{self, PathError};
use crate::source::{Blame, Fault, Place, Tree, did_you_mean};

const MODULES: &str = "modules";

pub struct Site<'a> {
    tree: &'a dyn Tree,
    kinds: &'a [&'a KindSchema],
    root: Root,
    /// `None` for one that could not be read.
    modules: HashMap<String, Option<Document>>,
}

/// The entries of `nodes` and the modules that apply to one node.
#[derive(Clone, Debug)]
pub struct Selection {
    pub node: String,
    pub entries: Vec<usize>,
    pub modules: Vec<(String, Place)>,
}

fn module_file(name: &str) -> String {
    format!("{MODULES}/{name}/module.yaml")
}

impl<'a> Site<'a> {
    /// Reads the first file.
    pub fn read(tree: &'a dyn Tree, kinds: &'a [&'a KindSchema], faults: &mut Faults) -> Option<Self> {
        Some(Self { tree, kinds, root: Root::read(tree, kinds, faults)?, modules: HashMap::new() })
    }

    fn entries(&self) -> &[Entry] {
        self.root.nodes.as_ref().map_or(&[], |(_, entries)| entries)
    }

    /// The keys of `nodes`, each with whether it is a glob; `None` if the site has no `nodes`.
    pub fn patterns(&self) -> Option<Vec<(String, bool)>> {
        let patterns = self.entries().iter().map(|entry| (entry.pattern.clone(), entry.glob.is_some()));
        self.root.nodes.as_ref().map(|_| patterns.collect())
    }

    /// More than one machine may be taking it.
    pub fn is_shared(&self) -> bool {
        self.entries().len() > 1
            || self.entries().iter().any(|entry| entry.glob.is_some())
            || self.root.rollout.is_some()
    }

    /// What applies to `node`, and the entry `also` whether it matches or not.
    pub fn select(&self, node: &str, also: Option<usize>) -> Selection {
        let applies = |index: &usize| also == Some(*index) || self.entries()[*index].matches(node);
        let entries: Vec<usize> = (0..self.entries().len()).filter(applies).collect();
        let mut modules: Vec<(String, Place)> = Vec::new();
        let layers = entries.iter().map(|index| &self.entries()[*index].layer);
        for named in std::iter::once(&self.root.all).chain(layers).flat_map(|layer| &layer.modules) {
            if !modules.iter().any(|(name, _)| *name == named.0) {
                modules.push(named.clone());
            }
        }
        Selection { node: node.to_owned(), entries, modules }
    }

    /// Refuses a node that a site with `nodes` does not know.
    pub fn admit(&self, selection: &Selection) -> Result<(), Fault> {
        let Some((place, entries)) = self.root.nodes.as_ref().filter(|_| selection.entries.is_empty()) else {
            return Ok(());
        };
        let node = &selection.node;
        let near = did_you_mean(node, entries.iter().map(|entry| entry.pattern.as_str()));
        let remedy = "add an entry for it, or give this node another name with --node";
        let help = near.map_or(remedy.to_owned(), |near| format!("{near} If not, {remedy}"));
        let message = format!("the node `{node}` matches no entry in the site's `nodes`");
        Err(Fault::new(place.clone(), message).help(help).blame(Blame::Refusal))
    }

    /// Reads the modules of a selection that have not been read yet.
    fn read_modules(&mut self, selection: &Selection, faults: &mut Faults) {
        for (name, place) in &selection.modules {
            if !self.modules.contains_key(name) {
                let document = self.read_module(name, place, faults);
                self.modules.insert(name.clone(), document);
            }
        }
    }

    fn read_module(&self, name: &str, place: &Place, faults: &mut Faults) -> Option<Document> {
        if let Err(PathError::Missing(_)) = paths::find_directory(self.tree, &format!("{MODULES}/{name}")) {
            let known = paths::names(self.tree, MODULES).unwrap_or_default();
            let message = format!("there is no module `{name}`: the site has no {}", module_file(name));
            faults.push(Fault::new(place.clone(), message).help(did_you_mean(name, known.iter().map(String::as_str))));
            return None;
        }
        let (reader, pairs) = Reader::open(self.tree, &module_file(name), place, faults)?;
        Some(reader.document(pairs, self.kinds, &[]))
    }

    /// The modules in the site that no selection has named so far.
    pub fn unread_modules(&self) -> Vec<(String, Place)> {
        let names = paths::names(self.tree, MODULES).unwrap_or_default().into_iter();
        let unread = names.filter(|name| !self.modules.contains_key(name));
        let placed = unread.map(|name| (Place::whole(&module_file(&name)), name));
        let usable = |(place, name): &(Place, String)| {
            check_module_name(name, place).is_ok() && paths::find_file(self.tree, &place.file).is_ok()
        };
        placed.filter(usable).map(|(place, name)| (name, place)).collect()
    }

    /// Works out what the site declares for a selection.
    pub fn declare(&mut self, selection: &Selection, facts: &Facts, faults: &mut Faults) -> Declared<'_> {
        self.read_modules(selection, faults);
        let main = &self.root.main;
        let entries = || selection.entries.iter().map(|index| &self.entries()[*index]);
        let shared: Vec<&Var> = main.vars.iter().chain(entries().flat_map(|entry| &entry.vars)).collect();
        let listed = selection.modules.iter().map(|(name, _)| (name.as_str(), self.modules[name].as_ref()));
        let define = |var: &Var| {
            (var.name.as_ref().into(), Definition { term: var.term.clone(), place: var.place.clone(), is_param: false })
        };
        let site_vars: Vars = shared.iter().copied().map(define).collect();
        let taken: HashSet<&str> = shared.iter().map(|var| &*var.name).collect();
        let mut loader = Loader::new(self.tree, &selection.node, facts);
        let mut declared = Declared::default();
        for (name, document) in listed.chain([(MAIN, Some(main))]) {
            declared.incomplete |= document.is_none_or(|document| document.incomplete);
            let Some(document) = document else { continue };
            let defaults = document.vars.iter().filter(|_| name != MAIN);
            let own: Vars = defaults.clone().filter(|var| !taken.contains(&*var.name)).map(define).collect();
            let mut scope = Scope::new(&mut loader, &site_vars, &own)
                .in_dialect(document.dialect.or(main.dialect).unwrap_or_default());
            for var in defaults.chain(shared.iter().copied().filter(|_| name == MAIN)) {
                faults.check(scope.check(&var.name));
            }
            if name == MAIN {
                let layers = std::iter::once(&self.root.all).chain(entries().map(|entry| &entry.layer));
                declared.settings = settings::settings(layers, &main.file, &mut scope, faults);
                declared.settings.rollout.clone_from(&self.root.rollout);
                if document.resources.is_empty() {
                    continue;
                }
            }
            declared.modules.push(DeclaredModule { name: name.into(), external: document.external });
            Declarer { tree: self.tree, kinds: self.kinds, document, scope, declared: &mut declared, faults }
                .declare_all();
        }
        declared.facts = loader.facts();
        declared.warnings = loader.warnings();
        declared
    }
}
