//! Binds one template to the vars, includes, secrets and commands that it may need.
//!
//! A template that reads the world cannot be rendered at load, so here it is also checked for whatever would fail
//! in any state of the world.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use minijinja::Value;

use super::analysis::{At, Call, Include, Name};
use super::estimate::{Estimator, Guess, Open, Reach};
use super::expr::{Binding, Bound, VarValue};
use super::functions::Function;
use super::loader::Parsed;
use super::{Expr, Given, Scope, Uses, explain, value};
use crate::model::{Digest, Subject};
use crate::source::paths::{self, PathError};
use crate::source::{Blame, Fault, Place, did_you_mean};

/// Names that Jinja provides.
const BUILT_IN: [&str; 9] = ["range", "dict", "namespace", "loop", "self", "super", "caller", "varargs", "kwargs"];
const FIXED_NAME: &str = "build it from text, vars, facts and `item`, joined by `~`";

pub(super) struct Binder<'b, 's, 'a> {
    scope: &'b mut Scope<'s, 'a>,
    place: &'b Place,
    given: &'b Given,
    /// The template and all that it includes, each with whether it runs.
    templates: Vec<(Rc<Parsed>, Reach)>,
    names: BTreeMap<Arc<str>, Binding>,
    needs: Vec<Subject>,
    secrets: Vec<Digest>,
    facts: Vec<String>,
    uses: Uses,
}

impl<'b, 's, 'a> Binder<'b, 's, 'a> {
    pub fn bind(
        scope: &'b mut Scope<'s, 'a>,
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
            uses: Uses::default(),
        };
        let mut next = 0;
        while let Some((parsed, reach)) = binder.templates.get(next).cloned() {
            parsed.analysis.names.iter().try_for_each(|(name, usage)| binder.name(&parsed, name, usage))?;
            parsed.analysis.includes.iter().try_for_each(|include| binder.include(&parsed, reach, include))?;
            next += 1;
        }
        let templates = binder.templates.clone();
        templates.iter().try_for_each(|(parsed, _)| binder.functions(parsed))?;
        for (parsed, reach) in &templates {
            parsed.analysis.calls.iter().try_for_each(|call| binder.call(parsed, *reach, call))?;
        }
        let bound = binder.bound();
        if bound.uses.world || given.unrendered {
            templates.iter().try_for_each(|(parsed, reach)| binder.check(&bound, parsed, *reach))?;
        }
        Ok(Expr::Template(Arc::new(bound)))
    }

    fn bound(&mut self) -> Bound {
        self.facts.sort_unstable();
        self.facts.dedup();
        Bound {
            template: self.templates[0].0.template.clone(),
            includes: self.templates[1..].iter().map(|(parsed, _)| parsed.template.clone()).collect(),
            place: self.place.clone(),
            names: self.names.iter().map(|(name, binding)| (name.clone(), binding.clone())).collect(),
            needs: std::mem::take(&mut self.needs),
            secrets: std::mem::take(&mut self.secrets),
            facts: std::mem::take(&mut self.facts),
            wants_booleans: self.templates.iter().any(|(parsed, _)| parsed.analysis.wants_booleans),
            uses: std::mem::take(&mut self.uses),
        }
    }

    fn fault(&self, parsed: &Parsed, at: &At, message: impl Into<String>) -> Fault {
        explain::fault_at(&parsed.template, self.place, at.range.clone(), message.into())
    }

    fn path_fault(&self, parsed: &Parsed, at: &At, error: &PathError) -> Fault {
        let help = Fault::path(self.place.clone(), error, self.scope.loader.tree).help.clone();
        self.fault(parsed, at, error.to_string()).help(help)
    }

    /// A file that is named by an expression may be there for the nodes that really exist.
    fn blame_for(&self, name: &Guess) -> Blame {
        match name {
            Guess::Const(_) => Blame::Text,
            _ if self.uses.node_name => Blame::NodeName,
            _ => Blame::Selection,
        }
    }

    fn locals<'x>(&'x self, name: &'x str) -> impl Iterator<Item = &'x Guess> {
        self.templates.iter().filter_map(move |(parsed, _)| parsed.analysis.locals.get(name)).flatten()
    }

    fn estimator<T>(&self, ask: impl FnOnce(&Estimator) -> T) -> T {
        let outer = |name: &str| match self.names.get(name) {
            Some(Binding::Given(value)) => Some(Ok(value.clone())),
            Some(Binding::Var(var)) => Some(match &var.value {
                VarValue::Fixed(value) => Ok(value.clone()),
                VarValue::Live(_) => Err(Open::World),
                VarValue::Broken(_) => Ok(Value::UNDEFINED),
            }),
            _ => Function::named(name).map(|_| Err(Open::World)),
        };
        let templates: Vec<_> = self.templates.iter().map(|(parsed, _)| &parsed.analysis).collect();
        ask(&Estimator { outer: &outer, templates: &templates })
    }

    fn reach(&self, parsed: &Parsed, outer: Reach, at: &At) -> Reach {
        self.estimator(|estimator| estimator.reach(&parsed.analysis, at.under)).min(outer)
    }

    fn name(&mut self, parsed: &Parsed, name: &Arc<str>, usage: &Name) -> Result<(), Fault> {
        let binding = match (&**name, &self.given.item) {
            ("item", Some(item)) => Binding::Given(item.clone()),
            ("node", _) => {
                self.uses.node_name = true;
                Binding::Given(self.scope.loader.node.clone())
            }
            ("facts", _) => {
                let loader = &mut *self.scope.loader;
                let named: Vec<String> = match usage.attributes.len() == usage.reads.len() {
                    true => usage.attributes.iter().map(|(fact, _)| fact.clone()).collect(),
                    false => loader.all_facts.keys().cloned().collect(),
                };
                loader.named_facts.extend(named.iter().cloned());
                self.facts.extend(named);
                Binding::Given(loader.facts.clone())
            }
            // A var whose template has a local of the var's own name is no loop.
            _ if self.scope.chain.contains(&&**name) && parsed.analysis.locals.contains_key(&**name) => return Ok(()),
            _ if usage.called == usage.reads.len() && Function::named(name).is_some() => return Ok(()),
            _ => {
                let Some(var) = self.scope.var(name)? else { return Ok(()) };
                if let VarValue::Broken(fault) = &var.value
                    && fault.blame == Blame::Text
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

    fn include(&mut self, parsed: &Parsed, outer: Reach, include: &Include) -> Result<(), Fault> {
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
            let path = match self.scope.loader.locate(paths::parent(parsed.template.file()), name) {
                Ok(path) => path,
                Err(PathError::Missing(_)) if include.optional || reach <= Reach::Unknown => continue,
                Err(error) => {
                    return Err(self.path_fault(parsed, &include.at, &error).blame(self.blame_for(&include.name)));
                }
            };
            let included = self.scope.loader.file(&path, self.place, &self.given.delimiters)?;
            included.template.shelve();
            if !self.templates.iter().any(|(known, _)| *known.template.name == path) {
                self.templates.push((included, reach));
            }
        }
        Ok(())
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
                if usage.optional && usage.called == 0 {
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
        let values = match (self.estimator(|estimator| estimator.values(&call.argument)), call.function) {
            (Ok(values), _) => values,
            (Err(_), Function::Output) => {
                let message = "output() adds an edge, so its command must be known when the site is loaded";
                return Err(self.fault(parsed, &call.at, message).help(FIXED_NAME.to_owned()));
            }
            (Err(_), Function::Secret) => {
                let all = self.scope.loader.all_secrets().map_err(|error| self.path_fault(parsed, &call.at, &error))?;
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
            if let Subject::Output(id) = &subject {
                let place = required.then(|| self.fault(parsed, &call.at, "").place.clone());
                self.uses.add(&Uses { outputs: [(id.clone(), place)].into(), ..Uses::default() });
            }
            if call.function == Function::Secret {
                self.secret(parsed, call, &argument, required)?;
            } else if required && reach == Reach::Always && !call.qualified && call.function != Function::KvMap {
                self.needs.extend((!self.needs.contains(&subject)).then_some(subject));
            }
        }
        Ok(())
    }

    fn secret(&mut self, parsed: &Parsed, call: &Call, name: &str, required: bool) -> Result<(), Fault> {
        match self.scope.loader.secret(name) {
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
            let help = explain::suggest(bound, path, &self.scope.run.names);
            self.fault(parsed, at, format!("`{path}` is not defined")).help(help).blame(Blame::Selection)
        };
        for (name, usage) in &parsed.analysis.names {
            if usage.optional || BUILT_IN.contains(&&**name) || self.locals(name).next().is_some() {
                continue;
            }
            let Some(read) = usage.reads.iter().find(|at| reached(at)) else { continue };
            let value = match self.names.get(name) {
                None if usage.called > 0 => {
                    let help = did_you_mean(name, Function::ALL.map(Function::name));
                    return Err(self.fault(parsed, read, format!("there is no function `{name}`")).help(help));
                }
                None => return Err(undefined(name, read)),
                Some(Binding::Given(value)) => value,
                Some(Binding::Var(var)) => match &var.value {
                    VarValue::Fixed(value) => value,
                    VarValue::Broken(fault) => return Err(fault.clone()),
                    VarValue::Live(_) => continue,
                },
                Some(Binding::Function(_)) => continue,
            };
            let missing = |attribute: &str| value.get_attr(attribute).is_ok_and(|found| found.is_undefined());
            if let Some((attribute, at)) = usage.attributes.iter().find(|(name, at)| missing(name) && reached(at)) {
                return Err(undefined(&format!("{name}.{attribute}"), at));
            }
        }
        let mut state = parsed.template.dialect.env.empty_state();
        for ((sort, name), at) in &parsed.analysis.helpers {
            if !state.perform_test(sort, &[Value::from(name)]).unwrap_or(true) {
                return Err(self.fault(parsed, at, format!("unknown {sort}: there is no {sort} `{name}`")));
            }
        }
        Ok(())
    }
}
