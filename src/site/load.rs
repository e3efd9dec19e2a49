//! A site's files, read as they are needed, and what of them applies to a node.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::declare::{Declarer, Labels};
use super::instances::{Expander, Modules};
use super::module::{self, MAIN, MODULES, Use, check_module_name};
use super::root::Root;
use super::vars::SiteVars;
use super::{Declaration, Declared, DeclaredModule, Faults, settings};
use crate::model::{Facts, Id, KindSchema, MODULE_KIND};
use crate::render::{Loader, Scope, Vars};
use crate::source::{Blame, Fault, Place, Tree, did_you_mean, paths};

pub struct Site<'a> {
    tree: &'a dyn Tree,
    kinds: &'a [&'a KindSchema],
    root: Root,
    modules: Modules,
    /// The positions of the entries that name one node, by its name.
    named: HashMap<String, Vec<usize>>,
    /// The positions of the other entries.
    globs: Vec<usize>,
}

/// What of a site applies to one node.
#[derive(Clone, Debug)]
pub struct Selection {
    pub node: String,
    /// Positions among [`Site::patterns`].
    pub entries: Vec<usize>,
    /// A module that is taken in place of the site's modules and resources.
    only: Option<Use>,
}

impl Selection {
    /// One module and what it needs, with the site's vars and nothing else of the site.
    pub fn of_module(node: &str, module: &str) -> Self {
        let only = Use::plain(module.to_owned(), Place::whole(&module::path_of(module)));
        Self { node: node.to_owned(), entries: Vec::new(), only: Some(only) }
    }
}

impl<'a> Site<'a> {
    /// Reads the first file, and the files of `node`, or with `None` those of every node.
    pub fn read(
        tree: &'a dyn Tree,
        kinds: &'a [&'a KindSchema],
        node: Option<&str>,
        faults: &mut Faults,
    ) -> Option<Self> {
        let root = Root::read(tree, kinds, node, faults)?;
        let mut named: HashMap<String, Vec<usize>> = HashMap::new();
        let mut globs = Vec::new();
        for (index, entry) in root.entries.iter().enumerate() {
            match entry.glob {
                Some(_) => globs.push(index),
                None => named.entry(entry.pattern.clone()).or_default().push(index),
            }
        }
        Some(Self { tree, kinds, root, modules: Modules::default(), named, globs })
    }

    /// The name or glob of each entry for nodes, with whether it is a glob.
    pub fn patterns(&self) -> Vec<(String, bool)> {
        self.root.entries.iter().map(|entry| (entry.pattern.clone(), entry.glob.is_some())).collect()
    }

    /// The site has no `nodes`, so a node needs no entry.
    pub fn takes_any_node(&self) -> bool {
        self.root.nodes.is_none()
    }

    /// More than one machine may be taking it.
    pub fn is_shared(&self) -> bool {
        self.root.entries.len() > 1 || !self.globs.is_empty() || self.root.has_node_files || self.root.rollout.is_some()
    }

    /// What applies to `node`, and the entry `also` whether it matches or not.
    pub fn select(&self, node: &str, also: Option<usize>) -> Selection {
        let globs = self.globs.iter().filter(|index| self.root.entries[**index].matches(node));
        let mut entries: Vec<usize> = self.named.get(node).into_iter().flatten().chain(globs).copied().collect();
        entries.extend(also);
        entries.sort_unstable();
        entries.dedup();
        Selection { node: node.to_owned(), entries, only: None }
    }

    /// Refuses a node that a site with `nodes` does not know.
    pub fn admit(&self, selection: &Selection) -> Result<(), Fault> {
        let Some(place) = self.root.nodes.as_ref().filter(|_| selection.entries.is_empty()) else { return Ok(()) };
        let node = &selection.node;
        let near = did_you_mean(node, self.root.entries.iter().map(|entry| entry.pattern.as_str()));
        let remedy = "add an entry for it, or give this node another name with --node";
        let help = near.map_or(remedy.to_owned(), |near| format!("{near} If not, {remedy}"));
        let message = format!("the node `{node}` matches no entry in the site's `nodes`");
        Err(Fault::new(place.clone(), message).help(help).blame(Blame::Refusal))
    }

    /// The modules in the site that no selection has used so far.
    pub fn unread_modules(&self) -> Vec<String> {
        let mut names = paths::names(self.tree, MODULES).unwrap_or_default();
        names.retain(|name| {
            let place = Place::whole(&module::path_of(name));
            !self.modules.is_read(name)
                && check_module_name(name, &place).is_ok()
                && paths::find_file(self.tree, &place.file).is_ok()
        });
        names
    }

    /// Works out what the site declares for a selection.
    pub fn declare<'s>(&'s mut self, selection: &'s Selection, facts: &Facts, faults: &mut Faults) -> Declared<'s> {
        let Self { tree, kinds, ref root, ref mut modules, .. } = *self;
        let main = &root.main;
        let entries = || selection.entries.iter().map(|index| &root.entries[*index]);
        let layers = || std::iter::once(&root.all).chain(entries().map(|entry| &entry.layer));
        let lists: Vec<&[Use]> = match &selection.only {
            Some(only) => vec![std::slice::from_ref(only)],
            None => layers().map(|layer| &layer.modules[..]).collect(),
        };
        lists.iter().copied().flatten().for_each(|used| modules.read(tree, kinds, used, &mut Vec::new(), faults));

        let written_vars = || main.vars.iter().chain(entries().flat_map(|entry| &entry.vars));
        let site_vars = SiteVars::new(written_vars());
        let dialect = main.dialect.unwrap_or_default();
        let mut loader = Loader::new(tree, &selection.node, facts);
        let (instances, complete) =
            Expander::new(modules, kinds, &site_vars, dialect, faults).expand(&lists, &mut loader);
        let mut declared = Declared { incomplete: !complete || main.incomplete, ..Declared::default() };
        // Where each of `declared.modules` is used.
        let mut places = Vec::new();
        for instance in instances {
            let document = &instance.file.document;
            let usage = instance.usage();
            faults.usage.clone_from(&usage);
            let mut scope = Scope::new(&mut loader, &site_vars.vars, &instance.vars)
                .in_dialect(document.dialect.unwrap_or(dialect));
            for var in &document.vars {
                faults.check(scope.check(&var.name));
            }
            let labels = instance.has_alias.then(|| Labels::of(&instance.name, instance.given_outputs()));
            places.push(&instance.used.place);
            declared.incomplete |= document.incomplete;
            declared.modules.push(DeclaredModule {
                name: instance.name,
                used: Some((instance.used.module.clone(), instance.used.place.clone())),
                external: document.external,
                after: instance.after,
            });
            let usage = usage.map(Arc::new);
            Declarer { tree, kinds, document, scope, declared: &mut declared, faults, usage, labels }.declare_all();
        }
        faults.usage = None;
        if selection.only.is_none() {
            let no_vars = Vars::default();
            let mut scope = Scope::new(&mut loader, &site_vars.vars, &no_vars).in_dialect(dialect);
            for var in written_vars() {
                faults.check(scope.check(&var.name));
            }
            declared.settings = settings::settings(layers(), &mut scope, faults);
            declared.settings.rollout.clone_from(&root.rollout);
            if main.resources.is_empty() {
                declared.left_out.insert(Id::new(MODULE_KIND, MAIN));
            } else {
                places.push(&main.file);
                declared.modules.push(DeclaredModule {
                    name: MAIN.into(),
                    used: None,
                    external: main.external,
                    after: Vec::new(),
                });
                Declarer {
                    tree,
                    kinds,
                    document: main,
                    scope,
                    declared: &mut declared,
                    faults,
                    usage: None,
                    labels: None,
                }
                .declare_all();
            }
        }
        declare_awaited_modules(&mut declared, kinds, &places);
        declared.facts = loader.facts();
        declared.warnings = [root.warnings.clone(), loader.warnings()].concat();
        declared
    }
}

/// Adds `module:NAME` for each instance that something waits for.
fn declare_awaited_modules<'a>(declared: &mut Declared<'a>, kinds: &[&KindSchema], places: &[&'a Place]) {
    let Some(kind) = kinds.iter().position(|kind| kind.kind == MODULE_KIND) else { return };
    let of_resources = declared.declarations.iter().flat_map(|declaration| &declaration.after);
    let references = of_resources.chain(declared.modules.iter().flat_map(|module| &module.after));
    let awaited: HashSet<Id> = references.map(|it| &it.id).filter(|id| id.kind() == MODULE_KIND).cloned().collect();
    for (index, module) in declared.modules.iter().enumerate() {
        if let Some(id) = awaited.get(&Id::new(MODULE_KIND, &module.name)) {
            declared.declarations.push(Declaration::implied(id.clone(), kind, index, places[index]));
        }
    }
}
