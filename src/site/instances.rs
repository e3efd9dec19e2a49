//! Expands the entries of `modules` into instances: each with its vars, and after the instances that it needs.

use std::collections::HashMap;
use std::sync::Arc;

use super::document::Var;
use super::fields::fixed;
use super::ids::references;
use super::module::{ModuleFile, Use, check_module_name};
use super::params::Param;
use super::vars::{self, SiteVars};
use super::{Faults, Reference, keys, live, shape};
use crate::model::{Digest, Id, KindSchema, MODULE_KIND, ModuleName, Value};
use crate::render::{Datum, Definition, Delimiters, Dialect, Expr, Given, Loader, Scope, Term, Vars};
use crate::source::{Blame, Fault, Note, Place, Tree, did_you_mean};

/// Of modules that need modules.
const MAX_DEPTH: usize = 64;
const MAX_INSTANCES: usize = 100_000;
/// Starts the name of an instance whose `as` is made from facts that are unknown.
const UNKNOWN_NAME: &str = "?";

/// The modules that have been read.
#[derive(Default)]
pub(super) struct Modules {
    /// `None` for one that could not be read.
    files: HashMap<String, Option<ModuleFile>>,
    /// How long the longest chain of needs under each is. A need that does not lead to a lower one has been refused.
    heights: HashMap<String, usize>,
}

impl Modules {
    pub fn is_read(&self, module: &str) -> bool {
        self.files.contains_key(module)
    }

    /// Reads a module and all that it needs, unless that has been done. `chain` holds the modules that led to it.
    pub fn read(
        &mut self,
        tree: &dyn Tree,
        kinds: &[&KindSchema],
        used: &Use,
        chain: &mut Vec<String>,
        faults: &mut Faults,
    ) {
        let too_deep = |place: &Place| {
            Fault::new(place.clone(), format!("modules need modules past the limit of {MAX_DEPTH} levels"))
        };
        if let Some(start) = chain.iter().position(|outer| *outer == used.module) {
            let message = format!("these modules need each other: {} -> {}", chain[start..].join(" -> "), used.module);
            let help = "move what they share into a module that both need".to_owned();
            return faults.push(Fault::new(used.place.clone(), message).help(help));
        } else if self.is_read(&used.module) {
            return;
        } else if chain.len() > MAX_DEPTH {
            return faults.push(too_deep(&used.place));
        }
        let file = ModuleFile::read(tree, kinds, used, faults);
        let mut height = 0;
        chain.push(used.module.clone());
        for need in file.iter().flat_map(|file| &file.needs) {
            self.read(tree, kinds, need, chain, faults);
            match self.heights.get(&need.module) {
                Some(&MAX_DEPTH) => faults.push(too_deep(&need.place)),
                Some(below) => height = height.max(below + 1),
                None => {}
            }
        }
        chain.pop();
        self.heights.insert(used.module.clone(), height);
        self.files.insert(used.module.clone(), file);
    }
}

pub(super) struct Instance<'a> {
    pub name: ModuleName,
    /// The first entry that uses it.
    pub used: &'a Use,
    pub file: &'a ModuleFile,
    /// Some entry names it with `as`.
    pub has_alias: bool,
    /// Its params, and those of its module's vars that the site does not replace.
    pub vars: Vars,
    pub after: Vec<Reference>,
    given: Vec<GivenVar>,
    needs: Vec<usize>,
}

/// One of the `vars` of an entry of `modules`, bound in the scope in which the entry is written.
struct GivenVar {
    var: Var,
    /// The entry is among the needs of a module, and not in the site.
    by_module: bool,
    /// The same for two that give the same value.
    digest: Digest,
}

impl Instance<'_> {
    fn has_instance_var(&self) -> bool {
        self.has_alias || self.file.params.is_some()
    }

    /// The commands whose output is read by the `vars` of the entries that use it.
    pub fn given_outputs(&self) -> Vec<Reference> {
        let mut outputs = Vec::new();
        for GivenVar { var, .. } in &self.given {
            if let Term::Bound(Ok(expr)) = &var.term {
                for id in expr.uses().outputs.keys() {
                    outputs.push(Reference { id: id.clone(), place: var.place.clone() });
                }
            }
        }
        outputs
    }

    /// The values that the entries which use it give. What other modules set comes first, then what they add, and
    /// what the site says goes over both.
    pub fn given_in_order(&self) -> Vec<&Var> {
        let mut given: Vec<&GivenVar> = self.given.iter().collect();
        given.sort_by_key(|given| (!given.by_module, given.by_module && given.var.merges));
        given.into_iter().map(|given| &given.var).collect()
    }

    /// Where it is used, for errors in it. `None` if what it declares is the same wherever it is used.
    pub fn usage(&self) -> Option<Note> {
        let label = || format!("in the instance `{}`, which is used here", self.name);
        self.has_instance_var().then(|| Note { place: self.used.place.clone(), label: label() })
    }
}

pub(super) struct Expander<'a, 'e> {
    modules: &'a Modules,
    kinds: &'e [&'e KindSchema],
    site_vars: &'e SiteVars<'e>,
    /// The site's.
    dialect: Dialect,
    faults: &'e mut Faults,
    instances: Vec<Instance<'a>>,
    by_name: HashMap<ModuleName, usize>,
    /// The instances whose vars and needs are still to be worked out, by the height of their module.
    pending: Vec<Vec<usize>>,
    complete: bool,
}

impl<'a, 'e> Expander<'a, 'e> {
    pub fn new(
        modules: &'a Modules,
        kinds: &'e [&'e KindSchema],
        site_vars: &'e SiteVars<'e>,
        dialect: Dialect,
        faults: &'e mut Faults,
    ) -> Self {
        Self {
            modules,
            kinds,
            site_vars,
            dialect,
            faults,
            instances: Vec::new(),
            by_name: HashMap::new(),
            pending: vec![Vec::new(); MAX_DEPTH + 1],
            complete: true,
        }
    }

    /// The instances that the site's `lists` of modules come to, as listed but each after those that it needs. Also
    /// tells whether that is all of them, which it is not after some errors.
    pub fn expand(mut self, lists: &[&'a [Use]], loader: &mut Loader) -> (Vec<Instance<'a>>, bool) {
        let no_vars = Vars::default();
        let mut scope = Scope::new(loader, &self.site_vars.vars, &no_vars).in_dialect(self.dialect);
        let listed: Vec<_> = lists.iter().flat_map(|list| self.add_list(list, &mut scope, None)).collect();
        drop(scope);
        // All that may give an instance a value is higher than it, so it has every value when its turn comes.
        for height in (0..=MAX_DEPTH).rev() {
            for index in std::mem::take(&mut self.pending[height]) {
                self.work_out(index, height, loader);
            }
        }
        let mut unplaced: Vec<_> = self.instances.into_iter().map(Some).collect();
        let mut ordered = Vec::with_capacity(unplaced.len());
        listed.into_iter().for_each(|(index, _)| place(index, &mut unplaced, &mut ordered));
        (ordered, self.complete)
    }

    /// `height` is that of the module whose needs these are; `None` for a list of the site.
    fn add_list(&mut self, list: &'a [Use], scope: &mut Scope, height: Option<usize>) -> Vec<(usize, &'a Use)> {
        let mut added = Vec::new();
        let mut entries: HashMap<usize, &Use> = HashMap::new();
        for used in list {
            let index = self.add(used, scope, height);
            let Some(index) = self.faults.check(index).flatten() else {
                self.complete = false;
                continue;
            };
            if let Some(earlier) =
                entries.insert(index, used).filter(|earlier| !(earlier.is_plain() && used.is_plain()))
            {
                let message = format!("this list has the instance `{}` twice", self.instances[index].name);
                let note = Note { place: earlier.place.clone(), label: "it is first used here".to_owned() };
                let help = "give each a name of its own with `as`, or join the two entries".to_owned();
                self.faults.push(Fault::new(used.place.clone(), message).note(note).help(help));
            }
            added.push((index, used));
        }
        added
    }

    /// The instance that an entry uses; `None` if an error in its module has been reported.
    fn add(&mut self, used: &'a Use, scope: &mut Scope, above: Option<usize>) -> Result<Option<usize>, Fault> {
        let height = self.modules.heights.get(&used.module).filter(|height| above.is_none_or(|above| **height < above));
        let Some((&height, Some(file))) = height.zip(self.modules.files.get(&used.module)) else { return Ok(None) };
        let alias = alias(used, scope)?;
        let name: ModuleName = alias.as_deref().unwrap_or(&used.module).into();
        let index = self.by_name.get(&name).copied().unwrap_or(self.instances.len());
        if index == MAX_INSTANCES {
            let message = format!("the site has more than the limit of {MAX_INSTANCES} instances for one node");
            return Err(Fault::new(used.place.clone(), message));
        } else if index == self.instances.len() {
            self.by_name.insert(name.clone(), index);
            self.pending[height].push(index);
            self.instances.push(Instance {
                name,
                used,
                file,
                has_alias: false,
                vars: Vars::default(),
                after: Vec::new(),
                given: Vec::new(),
                needs: Vec::new(),
            });
        }
        let instance = &mut self.instances[index];
        if instance.used.module != used.module {
            let message = format!("`{}` is already an instance of the module {}", instance.name, instance.used.module);
            let note = Note { place: instance.used.place.clone(), label: "it is first used here".to_owned() };
            return Err(Fault::new(used.place.clone(), message).note(note).help("give one another `as`".to_owned()));
        }
        instance.has_alias |= alias.is_some();
        instance.given.extend(used.vars.iter().map(|var| GivenVar::bind(var, scope, above.is_some())));
        if let Some(yaml) = used.after.as_ref().filter(|_| !scope.facts_are_unknown())
            && let Some(Value::List(ids)) = fixed(scope, &keys::AFTER, yaml, &used.place, &Given::default())?
        {
            instance.after.extend(references(self.kinds, &ids, yaml, &used.place, self.faults));
        }
        Ok(Some(index))
    }

    /// Gives an instance its vars, checks its params, and adds the instances that it needs.
    fn work_out(&mut self, index: usize, height: usize, loader: &mut Loader) {
        let instance = &self.instances[index];
        let file = instance.file;
        self.faults.usage = instance.usage();
        let params = define_params(instance, self.faults);
        let mut own: Vec<_> = file.document.vars.iter().filter_map(|var| self.site_vars.over(var)).collect();
        own.extend(params.iter().cloned());
        own.extend(instance.has_instance_var().then(|| define_instance(instance, self.faults)));
        let vars: Vars = own.into_iter().collect();
        let dialect = file.document.dialect.unwrap_or(self.dialect);
        let mut scope = Scope::new(loader, &self.site_vars.vars, &vars).in_dialect(dialect);
        for (param, (_, Definition { term, place, .. })) in file.params.iter().flatten().zip(&params) {
            let value = scope.bind(term, &Given::default()).and_then(|expr| settle(expr, &scope, place));
            self.faults.check(value.map_err(|fault| fault.note(param.note())));
        }
        let needs = self.add_list(&file.needs, &mut scope, Some(height));
        drop(scope);
        self.faults.usage = None;
        let reference = |(index, used): &(usize, &Use)| Reference {
            id: Id::new(MODULE_KIND, &self.instances[*index].name),
            place: used.place.clone(),
        };
        let after: Vec<_> = needs.iter().map(reference).collect();
        let instance = &mut self.instances[index];
        instance.after.extend(after);
        instance.needs = needs.into_iter().map(|(index, _)| index).collect();
        instance.vars = vars;
    }
}

/// What an entry's `as` comes to.
fn alias(used: &Use, scope: &mut Scope) -> Result<Option<String>, Fault> {
    let Some(yaml) = &used.alias else { return Ok(None) };
    let term = || shape::term(yaml, &used.place, &Delimiters::default());
    if scope.facts_are_unknown() && scope.bind(&term(), &Given::default())?.uses().world {
        return Ok(Some(format!("{UNKNOWN_NAME}{}:{}", used.place, yaml.span.column)));
    }
    let Some(Value::Text(name)) = fixed(scope, &keys::AS, yaml, &used.place, &Given::default())? else {
        return Ok(None);
    };
    check_module_name(&name, &used.place.at(yaml.span)).map(|()| Some(name))
}

/// The value of an expression, unless it reads the world.
fn settle(expr: Expr, scope: &Scope, place: &Place) -> Result<Expr, Fault> {
    if expr.uses().world { Ok(expr) } else { scope.evaluate(&expr, place).map(Expr::Value) }
}

impl GivenVar {
    /// An error in the value is kept in its place, since a later entry may replace it.
    fn bind(var: &Var, scope: &mut Scope, by_module: bool) -> Self {
        let bound = scope.bind(&var.term, &Given::default());
        let settled = bound.clone().ok().filter(|_| by_module).and_then(|expr| settle(expr, scope, &var.place).ok());
        let var =
            Var { name: var.name.clone(), term: Term::Bound(bound), place: var.place.clone(), merges: var.merges };
        Self { var, by_module, digest: live::digest(&settled) }
    }
}

/// One definition for each param of an instance's module, in order.
fn define_params(instance: &Instance, faults: &mut Faults) -> Vec<(Arc<str>, Definition)> {
    let module = &instance.used.module;
    let params = instance.file.params.as_deref().unwrap_or_default();
    for GivenVar { var, .. } in &instance.given {
        if !params.iter().any(|param| param.name == var.name) {
            let names = || params.iter().map(|param| &*param.name);
            let help = did_you_mean(&var.name, names()).unwrap_or_else(|| match params {
                [] => format!("declare it under `params` in {}", instance.file.document.file.file),
                _ => format!("its params are {}", names().collect::<Vec<_>>().join(", ")),
            });
            let message = format!("the module {module} has no param `{}`", var.name);
            faults.push(Fault::new(var.place.clone(), message).help(help));
        }
    }
    check_agreement(instance, faults);
    let layers = vars::by_name(instance.given_in_order());
    let define = |param: &Param| {
        let name = &param.name;
        param.define(layers.get(&**name).map_or(&[], Vec::as_slice), || {
            let message = format!("the param `{name}` of {} has no default, and is not given", instance.name);
            let help = format!("give it in the entry's own vars: {{use: {module}, vars: {{{name}: ...}}}}");
            Fault::new(instance.used.place.clone(), message).help(help).blame(Blame::Selection)
        })
    };
    params.iter().map(define).collect()
}

/// Modules that need one instance must not set a param to different values, unless the site sets it.
fn check_agreement(instance: &Instance, faults: &mut Faults) {
    let mut first: HashMap<&str, &GivenVar> = HashMap::new();
    // The site's values were given before any module's.
    for given in instance.given.iter().filter(|given| !given.var.merges) {
        let earlier = *first.entry(&given.var.name).or_insert(given);
        if earlier.by_module && earlier.digest != given.digest {
            let message = format!("`{}` of {} is given two different values", given.var.name, instance.name);
            let note = Note { place: earlier.var.place.clone(), label: "the other value".to_owned() };
            let help = "make them agree, set it in the site's own `modules`, or use two instances with `as`".to_owned();
            faults.push(Fault::new(given.var.place.clone(), message).note(note).help(help));
        }
    }
}

/// The built-in var `instance`.
fn define_instance(instance: &Instance, faults: &mut Faults) -> (Arc<str>, Definition) {
    let vars = instance.file.document.vars.iter().map(|var| (&var.name, &var.place));
    let params = instance.file.params.iter().flatten().map(|param| (&param.name, &param.place));
    if let Some((_, place)) = vars.chain(params).find(|(name, _)| &***name == keys::INSTANCE) {
        let message = "`instance` is built in where a module has `params` or is used with `as`; pick another name";
        faults.push(Fault::new(place.clone(), message));
    }
    let term = match instance.name.starts_with(UNKNOWN_NAME) {
        true => Term::Template("{{ facts.unknown }}".into(), instance.used.place.clone()),
        false => Term::Value(Datum::from(&*instance.name)),
    };
    (keys::INSTANCE.into(), Definition { term, place: instance.used.place.clone(), is_param: true })
}

/// Moves an instance to the end of `ordered`, after those that it needs.
fn place<'a>(index: usize, unplaced: &mut [Option<Instance<'a>>], ordered: &mut Vec<Instance<'a>>) {
    let Some(instance) = unplaced[index].take() else { return };
    instance.needs.iter().for_each(|need| place(*need, unplaced, ordered));
    ordered.push(instance);
}
