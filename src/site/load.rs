//! A site's files, read as they are needed, and what of them applies to a node.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use super::declare::{Declarer, Labels};
use super::document::Var;
use super::fields::FieldReader;
use super::instances::{Expander, Instance, Modules};
use super::module::{self, MAIN, MODULES, Use, check_module_name};
use super::root::{Entry, Layer, Root};
use super::secret_reads::{self, SecretNames};
use super::vars::{self, SiteVars};
use super::{Declaration, Declared, DeclaredModule, Faults, VarValue, settings};
use crate::model::{Digest, Facts, Id, KindSchema, MODULE_KIND};
use crate::render::{Dialect, FactsAre, Loader, Parses, Scope, Vars};
use crate::source::{Blame, Fault, Place, Tree, did_you_mean, paths};
use crate::store::keys::PublicKeys;

pub struct Site<'a> {
    tree: &'a dyn Tree,
    kinds: &'a [&'a KindSchema],
    root: Root,
    modules: Modules,
    parses: Parses,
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
    pub facts_are: FactsAre,
}

/// A selection's instances with their vars, before any resource is looked at.
struct Instantiated<'s, 'l> {
    root: &'s Root,
    site_vars: SiteVars<'s>,
    /// The site's.
    dialect: Dialect,
    loader: Loader<'l>,
    instances: Vec<Instance<'s>>,
    /// No instance is missing because of an error.
    complete: bool,
}

impl Root {
    fn entries_of<'s, 'i>(&'s self, selection: &'i Selection) -> impl Iterator<Item = &'s Entry> + use<'s, 'i> {
        selection.entries.iter().map(|index| &self.entries[*index])
    }

    fn layers<'s>(&'s self, selection: &'s Selection) -> impl Iterator<Item = &'s Layer> {
        std::iter::once(&self.all).chain(self.entries_of(selection).map(|entry| &entry.layer))
    }

    fn module_lists<'s>(&'s self, selection: &'s Selection) -> Vec<&'s [Use]> {
        match &selection.only {
            Some(only) => vec![std::slice::from_ref(only)],
            None => self.layers(selection).map(|layer| &layer.modules[..]).collect(),
        }
    }

    fn written_vars<'s>(&'s self, selection: &'s Selection) -> impl Iterator<Item = &'s Var> {
        self.main.vars.iter().chain(self.entries_of(selection).flat_map(|entry| &entry.vars))
    }
}

impl Selection {
    /// One module and what it needs, with the site's vars and nothing else of the site.
    pub fn of_module(node: &str, module: &str) -> Self {
        let only = Use::plain(module.to_owned(), Place::whole(&module::path_of(module)));
        Self { node: node.to_owned(), entries: Vec::new(), only: Some(only), facts_are: FactsAre::Given }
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
        Some(Self { tree, kinds, root, modules: Modules::default(), parses: Parses::default(), named, globs })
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
        Selection { node: node.to_owned(), entries, only: None, facts_are: FactsAre::Given }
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

    /// The nodes that have a `key`.
    pub fn keys(&self) -> BTreeMap<String, PublicKeys> {
        self.root.entries.iter().filter_map(|entry| Some((entry.pattern.clone(), entry.key.clone()?))).collect()
    }

    pub fn key(&self, selection: &Selection) -> Option<&PublicKeys> {
        self.root.entries_of(selection).filter_map(|entry| entry.key.as_ref()).last()
    }

    /// The same for two selections whose entries say the same, apart from their keys.
    pub fn likeness(&self, selection: &Selection) -> Digest {
        Digest::of_parts(self.root.entries_of(selection).map(|entry| entry.digest))
    }

    /// Reads the modules of a selection. An error in a module's file is only reported when that is first read.
    pub fn read_modules(&mut self, selection: &Selection, faults: &mut Faults) {
        for used in self.root.module_lists(selection).into_iter().flatten() {
            self.modules.read(self.tree, self.kinds, used, &mut Vec::new(), faults);
        }
    }

    /// Has the modules' files read again, so that their errors are reported again.
    pub fn forget_modules(&mut self) {
        self.modules = Modules::default();
    }

    fn instantiate<'s: 'l, 'l>(
        &'s mut self,
        selection: &'s Selection,
        (facts, facts_are): (&'l Facts, FactsAre),
        faults: &mut Faults,
    ) -> Instantiated<'s, 'l> {
        self.read_modules(selection, faults);
        let Self { tree, kinds, ref root, ref modules, ref mut parses, .. } = *self;
        let site_vars = SiteVars::new(root.written_vars(selection));
        let dialect = root.main.dialect.unwrap_or_default();
        let mut loader = Loader::new(tree, &selection.node, facts, facts_are, parses);
        let (instances, complete) = Expander::new(modules, kinds, &site_vars, dialect, faults)
            .expand(&root.module_lists(selection), &mut loader);
        Instantiated { root, site_vars, dialect, loader, instances, complete }
    }

    /// The secrets that a selection's resources can read, in any branch and whatever the facts.
    pub fn secret_names(&mut self, selection: &Selection, faults: &mut Faults) -> SecretNames {
        let (tree, kinds, no_facts, no_vars) = (self.tree, self.kinds, Facts::new(), Vars::default());
        let Instantiated { root, site_vars, dialect, mut loader, instances, .. } =
            self.instantiate(selection, (&no_facts, FactsAre::Unknown), faults);
        let mut found = SecretNames::new();
        for (document, vars) in instances.iter().map(|it| (&it.file.document, &it.vars)).chain([(&root.main, &no_vars)])
        {
            let scope =
                &mut Scope::new(&mut loader, &site_vars.vars, vars).in_dialect(document.dialect.unwrap_or(dialect));
            secret_reads::find(FieldReader { tree, document, scope, faults }, kinds, &mut found);
        }
        found
    }

    /// The site's vars by name, then each instance's own. Also gives the facts that they name.
    pub fn vars(&mut self, selection: &Selection, facts: &Facts, faults: &mut Faults) -> (Vec<VarValue>, Facts) {
        let Instantiated { site_vars, dialect, mut loader, instances, .. } =
            self.instantiate(selection, (facts, selection.facts_are), faults);
        let no_vars = Vars::default();
        let mut scope = Scope::new(&mut loader, &site_vars.vars, &no_vars).in_dialect(dialect);
        let of_site = site_vars.layers.values().filter_map(|layers| VarValue::of(&mut scope, None, layers));
        let mut of_site: BTreeMap<String, VarValue> = of_site.map(|var| (var.name.clone(), var)).collect();
        let mut of_modules = Vec::new();
        for instance in &instances {
            let document = &instance.file.document;
            let mut scope = Scope::new(&mut loader, &site_vars.vars, &instance.vars)
                .in_dialect(document.dialect.unwrap_or(dialect));
            let given = vars::by_name(instance.given_in_order());
            for param in instance.file.params.iter().flatten() {
                let layers: Vec<_> =
                    param.default.iter().chain(given.get(&*param.name).into_iter().flatten().copied()).collect();
                of_modules.extend(VarValue::of(&mut scope, Some(&instance.name), &layers));
            }
            for var in &document.vars {
                let over = site_vars.layers.get(&*var.name).map_or(&[][..], Vec::as_slice);
                match of_site.get_mut(&*var.name).filter(|_| !over.iter().all(|var| var.merges)) {
                    Some(winner) if winner.replaces.contains(&var.place.clone().into()) => {}
                    Some(winner) => winner.replaces.insert(0, var.place.clone().into()),
                    None => of_modules.extend(VarValue::of(&mut scope, Some(&instance.name), &[&[var], over].concat())),
                }
            }
        }
        (of_site.into_values().chain(of_modules).collect(), loader.facts())
    }

    /// Works out what the site declares for a selection.
    pub fn declare<'s>(&'s mut self, selection: &'s Selection, facts: &Facts, faults: &mut Faults) -> Declared<'s> {
        let (tree, kinds, key) = (self.tree, self.kinds, self.key(selection).map(PublicKeys::to_string));
        let Instantiated { root, site_vars, dialect, mut loader, instances, complete } =
            self.instantiate(selection, (facts, selection.facts_are), faults);
        let main = &root.main;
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
            for var in root.written_vars(selection) {
                faults.check(scope.check(&var.name));
            }
            declared.settings = settings::settings(root.layers(selection), &mut scope, faults);
            declared.settings.rollout.clone_from(&root.rollout);
            declared.settings.key = key;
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
        declared.names_node = loader.names_node;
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
