//! Binds one template to the vars, includes, secrets and commands that it may need.
//!
//! A template that reads the world cannot be rendered at load, so here it is also checked for whatever would fail
//! in any state of the world.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use minijinja::Value;

use super::analysis::{At, Call, Include, Name};
use super::estimate::{Estimator, Notes, Open, Reach};
use super::explain::VarNames;
use super::expr::{Binding, Bound, Purpose, Var, VarValue, View};
use super::functions::Function;
use super::guess::Guess;
use super::loader::{FactsAre, Loader, Parsed};
use super::syntax::Syntax;
use super::{
    Delimiters, Dialect, Expr, Run, Uses, Wildcard, ansible, explain, invented, library, pending, value, warnings,
};
use crate::model::{Digest, Subject};
use crate::source::paths::PathError;
use crate::source::{Blame, Fault, Place};

/// Names that Jinja provides.
const BUILT_IN: [&str; 9] = ["range", "dict", "namespace", "cycler", "joiner", "loop", "self", "super", "caller"];
/// These hand a value on as it is.
const PASSING_FILTERS: [&str; 8] = ["default", "d", "mandatory", "ternary", "combine", "first", "last", "list"];
/// A resource that waits names up to this many of the values that it waits for.
const MAX_NEEDS: usize = 1000;
const MAX_WARNINGS: usize = 20;
const FIXED_NAME: &str = "build it from text, vars, facts and `item`, joined by `~`";

/// What one resource adds to its module's scope.
#[derive(Clone, Debug, Default)]
pub struct Given {
    pub item: Option<Value>,
    /// `item` may hold stand-ins for values that read the world.
    pub item_is_outline: bool,
    pub delimiters: Delimiters,
    /// A file's own, in place of the scope's.
    pub dialect: Option<Dialect>,
    /// It is the content of a file, and no other field.
    pub content: bool,
    /// Holdfast will not render it at load, so check it as far as that can be done without.
    pub unrendered: bool,
}

/// The vars and the site around a template.
pub(super) trait Surroundings<'a> {
    fn loader(&self) -> &Loader<'a>;
    fn loader_mut(&mut self) -> &mut Loader<'a>;
    /// A var is rendered in the dialect of the template that names it.
    fn var(&mut self, name: &str, dialect: Dialect) -> Result<Option<Arc<Var>>, Fault>;
    fn var_names(&self) -> &[VarNames];
    /// The vars that are being bound, outermost first.
    fn chain(&self) -> &[&str];
}

pub(super) struct Binder<'b, 'a> {
    scope: &'b mut dyn Surroundings<'a>,
    place: &'b Place,
    given: &'b Given,
    /// The template and all that it includes, each with whether it runs.
    templates: Vec<(Rc<Parsed>, Reach)>,
    names: BTreeMap<Arc<str>, Binding>,
    needs: Vec<Subject>,
    secrets: Vec<Digest>,
    facts: Vec<String>,
    /// The chains of keys that the templates look up in `item`.
    item_paths: Vec<Vec<String>>,
    uses: Uses,
    notes: Notes,
}

impl<'b, 'a> Binder<'b, 'a> {
    pub fn bind(
        scope: &'b mut dyn Surroundings<'a>,
        parsed: Rc<Parsed>,
        place: &'b Place,
        given: &'b Given,
    ) -> Result<Expr, Fault> {
        let mut binder = Self {
            scope,
            place,
            given,
            templates: vec![(parsed, Reach::Always)],
            names: BTreeMap::new(),
            needs: Vec::new(),
            secrets: Vec::new(),
            facts: Vec::new(),
            item_paths: Vec::new(),
            uses: Uses::default(),
            notes: Notes::default(),
        };
        let mut next = 0;
        while let Some((parsed, reach)) = binder.templates.get(next).cloned() {
            parsed.analysis.names.iter().try_for_each(|(name, usage)| binder.name(&parsed, name, usage))?;
            binder.notes.forget_reaches();
            parsed.analysis.includes.iter().try_for_each(|include| binder.include(&parsed, reach, include))?;
            next += 1;
        }
        let templates = binder.templates.clone();
        templates.iter().try_for_each(|(parsed, _)| binder.functions(parsed))?;
        binder.notes.forget_reaches();
        for (parsed, reach) in &templates {
            parsed.analysis.calls.iter().try_for_each(|call| binder.call(parsed, *reach, call))?;
        }
        let bound = binder.bound();
        if binder.facts_are_unknown() {
            return Ok(Expr::Template(Arc::new(bound)));
        }
        if bound.uses.world || given.unrendered {
            templates.iter().try_for_each(|(parsed, reach)| binder.check(&bound, parsed, *reach))?;
        }
        templates.iter().for_each(|(parsed, _)| binder.warn(parsed));
        Ok(Expr::Template(Arc::new(bound)))
    }

    fn dialect(&self) -> Dialect {
        self.templates[0].0.syntax.dialect
    }

    fn facts_are_unknown(&self) -> bool {
        self.scope.loader().facts_are == FactsAre::Unknown
    }

    fn purpose(&self) -> Purpose {
        match self.scope.chain() {
            [_, ..] => Purpose::Var,
            [] if self.given.content => Purpose::Content,
            [] => Purpose::Field,
        }
    }

    fn view(&self) -> View {
        let analyses = || self.templates.iter().map(|(parsed, _)| &parsed.analysis);
        let filters = || analyses().flat_map(|analysis| analysis.helpers.keys()).filter(|(sort, _)| *sort == "filter");
        let passes_on =
            || self.templates[0].0.template.is_sole() && filters().all(|(_, name)| PASSING_FILTERS.contains(&&**name));
        match (self.dialect(), self.purpose()) {
            (Dialect::Default, _) if analyses().any(|analysis| analysis.wants_booleans) => View::Booleans,
            (Dialect::Default, _) => View::AsTyped,
            (Dialect::Ansible, Purpose::Field) => View::AnsibleBooleans,
            (Dialect::Ansible, Purpose::Var) if passes_on() => View::AnsibleBooleans,
            (Dialect::Ansible, _) => View::Ansible,
        }
    }

    fn bound(&mut self) -> Bound {
        self.facts.sort_unstable();
        self.facts.dedup();
        self.scope.loader_mut().names_node |= self.uses.node_name;
        let output = self.templates[0].0.analysis.output.as_ref();
        let output = output.filter(|_| self.facts_are_unknown() && self.uses.world);
        Bound {
            gives: output.map(|output| self.wildcards(output)).unwrap_or_default(),
            has_item: self.given.item.is_some(),
            template: self.templates[0].0.template.clone(),
            includes: self.templates[1..].iter().map(|(parsed, _)| parsed.template.clone()).collect(),
            place: self.place.clone(),
            names: self.names.iter().map(|(name, binding)| (name.clone(), binding.clone())).collect(),
            needs: std::mem::take(&mut self.needs),
            secrets: std::mem::take(&mut self.secrets),
            facts: std::mem::take(&mut self.facts),
            view: self.view(),
            purpose: self.purpose(),
            changes_values: self.templates.iter().any(|(parsed, _)| parsed.analysis.changes_values),
            stack: self.templates[1..].iter().fold(self.templates[0].0.template.stack, |stack, (included, _)| {
                stack.including(included.template.stack)
            }),
            uses: std::mem::take(&mut self.uses),
        }
    }

    fn fault(&self, parsed: &Parsed, at: &At, message: impl Into<String>) -> Fault {
        explain::fault_at(&parsed.template, self.place, at.range.clone(), message.into())
    }

    fn path_fault(&self, parsed: &Parsed, at: &At, error: &PathError) -> Fault {
        let help = Fault::path(self.place.clone(), error, self.scope.loader().tree).help.clone();
        self.fault(parsed, at, error.to_string()).help(help)
    }

    /// A file that is named by an expression may be there for the nodes that really exist.
    fn blame_for(&self, name: &Guess) -> Blame {
        let is_fact = |name: &str| match self.names.get(name) {
            Some(Binding::Var(var)) => var.uses.facts,
            _ => name == "facts" || name.starts_with(ansible::PREFIX),
        };
        match name {
            Guess::Const(_) => Blame::Text,
            _ if name.names_any(&is_fact) => Blame::Facts,
            _ if self.uses.node_name => Blame::NodeName,
            _ => Blame::Selection,
        }
    }

    fn locals<'x>(&'x self, name: &'x str) -> impl Iterator<Item = &'x Guess> {
        self.templates.iter().filter_map(move |(parsed, _)| parsed.analysis.locals.get(name)).flatten()
    }

    fn estimator<T>(&self, ask: impl FnOnce(&Estimator) -> T) -> T {
        // Otherwise a branch under a var that is `no` would seem to run.
        let view = if self.dialect() == Dialect::Ansible { self.view() } else { View::AsTyped };
        let outer = |name: &str| match self.names.get(name) {
            Some(_) if let ("item", Some(item)) = (name, &self.given.item) => Some(Ok(view.of(item))),
            Some(Binding::Given(value)) => Some(Ok(view.of(value))),
            Some(Binding::Unknown) => Some(Err(Open::World)),
            Some(Binding::Var(var)) => Some(match &var.value {
                VarValue::Fixed(value) => Ok(var.views[view as usize].get_or_init(|| view.of(value)).clone()),
                VarValue::Live(_) => Err(Open::World),
                VarValue::Broken(_) => Ok(Value::UNDEFINED),
            }),
            _ => Function::named(name).map(|_| Err(Open::World)),
        };
        let templates: Vec<_> = self.templates.iter().map(|(parsed, _)| &parsed.analysis).collect();
        ask(&Estimator { notes: &self.notes, outer: &outer, templates: &templates })
    }

    fn wildcards(&self, guess: &Guess) -> Vec<Wildcard> {
        let of_var = |name: &str| match self.names.get(name) {
            Some(Binding::Var(var)) if let VarValue::Live(expr) = &var.value => Some(expr.wildcards()),
            _ => None,
        };
        self.estimator(|estimator| estimator.wildcards(guess, &of_var))
    }

    /// Only a template that can reach a value of the item that reads the world does so itself.
    fn outlined_item(&mut self, item: &Value, usage: &Name) -> Binding {
        self.item_paths.extend(usage.paths.iter().cloned());
        let reachable = pending::reachable(item, &self.item_paths.iter().map(Vec::as_slice).collect::<Vec<_>>());
        if !pending::holds_pending(&reachable) {
            return Binding::Given(reachable);
        }
        let expr = Expr::completing(&reachable);
        let uses = expr.uses();
        self.uses.add(&uses);
        Binding::Var(Arc::new(Var::new(VarValue::Live(expr), uses, self.dialect())))
    }

    fn unknown_fact(&mut self) -> Binding {
        self.uses.world = true;
        Binding::Unknown
    }

    fn reach(&self, parsed: &Parsed, outer: Reach, at: &At) -> Reach {
        self.estimator(|estimator| estimator.reach(&parsed.analysis, at.under)).min(outer)
    }

    fn name(&mut self, parsed: &Parsed, name: &Arc<str>, usage: &Name) -> Result<(), Fault> {
        let binding = match (&**name, &self.given.item) {
            ("item", Some(item)) if self.given.item_is_outline => self.outlined_item(item, usage),
            ("item", Some(item)) => Binding::Given(item.clone()),
            ("node", _) => {
                self.uses.node_name = true;
                Binding::Given(self.scope.loader().node.clone())
            }
            ("facts", _) if self.facts_are_unknown() => self.unknown_fact(),
            ("facts", _) => {
                self.uses.facts = true;
                self.facts.extend(usage.attributes.iter().map(|(fact, _)| fact.clone()));
                if usage.attributes.len() < usage.reads.len() {
                    self.facts.extend(self.scope.loader().listed_facts());
                }
                Binding::Given(self.scope.loader_mut().name_facts(&self.facts))
            }
            // A var whose template has a local of the var's own name is no loop.
            _ if self.scope.chain().contains(&&**name) && parsed.analysis.locals.contains_key(&**name) => return Ok(()),
            _ if usage.called == usage.reads.len() && Function::named(name).is_some() => return Ok(()),
            _ => {
                let dialect = self.dialect();
                let Some(var) = self.scope.var(name, dialect)? else {
                    let provided = self.of_ansible(name, usage);
                    self.names.extend(provided.map(|binding| (name.clone(), binding)));
                    return Ok(());
                };
                if let VarValue::Broken(fault) = &var.value
                    && fault.blame == Blame::Text
                    && self.dialect() == Dialect::Default
                {
                    return Err(fault.clone());
                }
                self.uses.add(&var.uses);
                Binding::Var(var)
            }
        };
        self.names.insert(name.clone(), binding);
        Ok(())
    }

    /// The value that Ansible's dialect gives a name which is no var.
    fn of_ansible(&mut self, name: &str, usage: &Name) -> Option<Binding> {
        if self.dialect() != Dialect::Ansible {
            return None;
        }
        if let Some(value) = ansible::variable(name, &self.scope.loader().node) {
            self.uses.node_name |= name.starts_with("inventory_");
            return Some(Binding::Given(value));
        }
        let fact = name.strip_prefix(ansible::PREFIX)?;
        if self.facts_are_unknown() {
            return Some(self.unknown_fact());
        }
        self.uses.facts = true;
        let loader = self.scope.loader_mut();
        if fact != "facts" {
            return loader.ansible_fact(fact).map(Binding::Given);
        }
        // It holds only the facts that the templates can reach, so that no other is part of the revision.
        let mut wanted: Vec<String> = usage.attributes.iter().map(|(fact, _)| fact.clone()).collect();
        if let Some(Binding::Given(earlier)) = self.names.get(name) {
            wanted.extend(value::items(earlier).map(|fact| fact.to_string()));
        }
        if usage.attributes.len() < usage.reads.len() {
            let interfaces = loader.ansible_fact("interfaces").unwrap_or_default();
            wanted.extend(ansible::FACTS.map(str::to_owned));
            wanted.extend(value::items(&interfaces).map(|interface| interface.to_string().replace('-', "_")));
        }
        wanted.sort_unstable();
        wanted.dedup();
        let facts = wanted.into_iter().filter_map(|fact| Some((fact.clone(), loader.ansible_fact(&fact)?)));
        let facts = Value::from_pairs(facts);
        Some(Binding::Given(match loader.facts_are {
            FactsAre::Invented => invented::inventing(facts, ansible::invented_interface),
            _ => facts,
        }))
    }

    fn warn(&mut self, parsed: &Parsed) {
        let analysis = &parsed.analysis;
        let mut found = Vec::new();
        if self.dialect() == Dialect::Default {
            let source = &parsed.template.text[parsed.template.start..];
            found = self.estimator(|estimator| warnings::find(analysis, source, estimator));
        }
        for (name, usage) in analysis.names.iter().filter(|(name, _)| name.starts_with(ansible::PREFIX)) {
            let bound = self.names.get(name);
            found.extend(
                warnings::about_ansible(name, usage, bound, self.dialect())
                    .filter(|_| self.locals(name).next().is_none()),
            );
        }
        for (at, warning) in found.into_iter().take(MAX_WARNINGS) {
            let place = self.fault(parsed, at, "").place.clone();
            self.scope.loader_mut().warnings.insert(format!("{place}: {warning}"));
        }
    }

    fn include(&mut self, parsed: &Parsed, outer: Reach, include: &Include) -> Result<(), Fault> {
        if self.facts_are_unknown() {
            self.include_every_candidate(parsed, include);
            return Ok(());
        }
        let reach = self.reach(parsed, outer, &include.at);
        let Ok(values) = self.estimator(|estimator| estimator.values(&include.name)) else {
            let message = "the name of an included template must be known when the site is loaded";
            return Err(self.fault(parsed, &include.at, message).help(FIXED_NAME.to_owned()));
        };
        let choices =
            |value: &Value| if value::is_list(value) { value::items(value).collect() } else { vec![value.clone()] };
        let names: Vec<Value> = values.iter().flat_map(choices).collect();
        let reach = if names.len() > 1 { reach.min(Reach::Unknown) } else { reach };
        for name in names.iter().filter_map(Value::as_str) {
            let path = match self.scope.loader().locate(&parsed.template, name) {
                Ok(path) => path,
                Err(PathError::Missing(_)) if include.optional || reach <= Reach::Unknown => continue,
                Err(error) => {
                    return Err(self.path_fault(parsed, &include.at, &error).blame(self.blame_for(&include.name)));
                }
            };
            let included = self.scope.loader_mut().included(&path, self.place, &self.templates[0].0.syntax)?;
            included.template.register();
            if !self.templates.iter().any(|(known, _)| *known.template.name == path) {
                self.templates.push((included, reach));
            }
        }
        Ok(())
    }

    /// A file that is missing or no template reads nothing, so it is passed over.
    fn include_every_candidate(&mut self, parsed: &Parsed, include: &Include) {
        for name in self.wildcards(&include.name) {
            for path in self.scope.loader().locate_all(&parsed.template, &name) {
                if !self.templates.iter().any(|(known, _)| *known.template.name == path)
                    && let Ok(included) =
                        self.scope.loader_mut().included(&path, self.place, &self.templates[0].0.syntax)
                {
                    included.template.register();
                    self.templates.push((included, Reach::Unknown));
                }
            }
        }
    }

    /// Binds the functions that read the world, unless a var, a macro or a plain local has taken the name.
    fn functions(&mut self, parsed: &Parsed) -> Result<(), Fault> {
        for function in Function::ALL {
            let Some((name, usage)) = parsed.analysis.names.get_key_value(function.name()) else { continue };
            let is_local = self.locals(name).next().is_some();
            let is_macro = self.locals(name).any(|local| matches!(local, Guess::Macro));
            if matches!(self.names.get(name), Some(Binding::Var(_))) || is_macro || (is_local && usage.called == 0) {
                continue;
            }
            if usage.called < usage.reads.len() && !is_local {
                // Otherwise a missing var of this name would print as a function, and calls could not be followed.
                if usage.called == 0 && (usage.optional || self.dialect() == Dialect::Ansible) {
                    continue;
                }
                let message = format!("`{name}` is a function, and no var has that name");
                let fault = self.fault(parsed, &usage.reads[0], message).blame(Blame::Selection);
                return Err(fault.help(format!("call it as `{name}(\"...\")`, or set it under `vars`")));
            }
            self.names.insert(name.clone(), Binding::Function(function));
            self.uses.world = true;
            self.uses.secret |= function == Function::Secret;
            self.uses.mapped_keys |= function == Function::KvMap;
        }
        Ok(())
    }

    fn call(&mut self, parsed: &Parsed, outer: Reach, call: &Call) -> Result<(), Fault> {
        if !matches!(self.names.get(call.function.name()), Some(Binding::Function(_))) {
            return Ok(());
        }
        if self.facts_are_unknown() {
            if call.function == Function::Secret {
                self.note_secret_names(parsed, call);
            }
            return Ok(());
        }
        let values = match (self.estimator(|estimator| estimator.values(&call.argument)), call.function) {
            (Ok(values), _) => values,
            (Err(_), Function::Output) => {
                let message = "output() adds an edge, so its command must be known when the site is loaded";
                return Err(self.fault(parsed, &call.at, message).help(FIXED_NAME.to_owned()));
            }
            (Err(_), Function::Secret) => {
                let all =
                    self.scope.loader_mut().all_secrets().map_err(|error| self.path_fault(parsed, &call.at, &error))?;
                self.secrets.push(all);
                return Ok(());
            }
            (Err(_), _) => return Ok(()),
        };
        let reach = self.reach(parsed, outer, &call.at);
        let required = matches!(call.argument, Guess::Const(_)) || (values.len() == 1 && reach >= Reach::Sometimes);
        for argument in values.iter().filter(|value| !value.is_undefined()).filter_map(value::text) {
            let subject = match call.function.subject(&argument) {
                Err(cause) if required => return Err(self.fault(parsed, &call.at, cause)),
                Err(_) => continue,
                Ok(subject) => subject,
            };
            if let Subject::Output(id) = &subject
                && self.uses.outputs.get(id).is_none_or(Option::is_none)
            {
                let place = required.then(|| self.fault(parsed, &call.at, "").place.clone());
                self.uses.add(&Uses { outputs: [(id.clone(), place)].into(), ..Uses::default() });
            }
            if call.function == Function::Secret {
                self.secret(parsed, call, &argument, required)?;
            } else if required && reach == Reach::Always && !call.qualified && call.function != Function::KvMap {
                let is_new = self.needs.len() < MAX_NEEDS && !self.needs.contains(&subject);
                self.needs.extend(is_new.then_some(subject));
            }
        }
        Ok(())
    }

    fn note_secret_names(&mut self, parsed: &Parsed, call: &Call) {
        let mut names = self.wildcards(&call.argument);
        if names.iter().any(|name| name.exact().is_none())
            && let Some(name) = self.argument_alone(parsed, call)
        {
            names = vec![Wildcard::exactly(&name)];
        }
        let place = self.fault(parsed, &call.at, "").place.clone();
        self.uses.secret_names.extend(names.into_iter().map(|name| (name, place.clone())));
    }

    /// Renders a call's argument by itself, which follows filters as no estimate does. `None` if it needs more than vars.
    fn argument_alone(&mut self, parsed: &Parsed, call: &Call) -> Option<String> {
        let written = parsed.template.text.get(parsed.template.in_text(call.at.range.clone()))?;
        let text = format!("{{{{ {} }}}}", written.strip_prefix(call.function.name())?);
        let syntax = Syntax::new(&Delimiters::default(), self.dialect());
        let alone = self.scope.loader_mut().inline(&text.into(), self.place, &syntax).ok()?;
        let is_local = |name: &Arc<str>| self.locals(name).next().is_some() || &**name == "loop";
        if alone.analysis.names.keys().any(is_local) {
            return None;
        }
        let expr = Binder::bind(self.scope, alone, self.place, self.given).ok()?;
        value::text(&Run::outline(&expr, self.scope.loader().spent.clone()))
    }

    fn secret(&mut self, parsed: &Parsed, call: &Call, name: &str, required: bool) -> Result<(), Fault> {
        match self.scope.loader_mut().secret(name) {
            Ok(digest) => self.secrets.push(digest),
            Err(PathError::Missing(_)) if !required => {}
            Err(error) => {
                let fault = self.path_fault(parsed, &call.at, &error).blame(self.blame_for(&call.argument));
                let help = fault.help.is_none().then(|| format!("run `holdfast secret set {name}` in the site"));
                return Err(fault.help(help));
            }
        }
        Ok(())
    }

    fn check(&self, bound: &Bound, parsed: &Parsed, outer: Reach) -> Result<(), Fault> {
        let reached = |at: &At| self.reach(parsed, outer, at) >= Reach::Sometimes;
        let undefined = |path: &str, at: &At| {
            let help = explain::suggest(bound, path, self.scope.var_names());
            self.fault(parsed, at, format!("`{path}` is not defined")).help(help).blame(Blame::Selection)
        };
        for (name, usage) in &parsed.analysis.names {
            if usage.optional || BUILT_IN.contains(&&**name) || self.locals(name).next().is_some() {
                continue;
            }
            let Some(read) = usage.reads.iter().find(|at| reached(at)) else { continue };
            let value = match self.names.get(name) {
                None if usage.called > 0 => {
                    let help = explain::suggest_function(name);
                    return Err(self.fault(parsed, read, format!("there is no function `{name}`")).help(help));
                }
                None => return Err(undefined(name, read)),
                Some(Binding::Given(value)) => value,
                Some(Binding::Var(var)) => match &var.value {
                    VarValue::Fixed(value) => value,
                    VarValue::Broken(fault) => return Err(fault.clone()),
                    VarValue::Live(_) => continue,
                },
                Some(Binding::Function(_) | Binding::Unknown) => continue,
            };
            let missing = |attribute: &str| value.get_attr(attribute).is_ok_and(|found| found.is_undefined());
            if let Some((attribute, at)) = usage.attributes.iter().find(|(name, at)| missing(name) && reached(at)) {
                return Err(undefined(&format!("{name}.{attribute}"), at));
            }
        }
        for ((sort, name), at) in &parsed.analysis.helpers {
            if !library::names(*sort == "test").any(|known| known == name) {
                let (message, help) = explain::unknown_helper(sort, name);
                return Err(self.fault(parsed, at, message).help(help));
            }
        }
        Ok(())
    }
}
