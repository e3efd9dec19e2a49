//! The vars that one module sees. Each is rendered once, when it is first named.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::Value;

use super::bind::{Binder, Given, Surroundings};
use super::explain::VarNames;
use super::expr::{Var, VarValue};
use super::nesting::Stack;
use super::syntax::Syntax;
use super::{Dialect, Expr, FactsAre, Loader, Run, Stop, Term, Uses};
use crate::source::{Blame, Fault, Place};

const MAX_CHAIN: usize = 32;
/// Of a var that reads the world, counting each list, map and var on the way. Others are values once they are bound.
const MAX_LIVE_DEPTH: usize = 128;

#[derive(Clone, Debug)]
pub struct Definition {
    pub term: Term,
    pub place: Place,
    /// It is a module's param. The site's vars do not see it in place of one of their own.
    pub is_param: bool,
}

/// Vars by name: those of a site and its node, or those that one module has instead or besides.
#[derive(Debug, Default)]
pub struct Vars {
    definitions: HashMap<Arc<str>, Definition>,
    names: VarNames,
}

/// A later var replaces an earlier one of its name.
impl FromIterator<(Arc<str>, Definition)> for Vars {
    fn from_iter<I: IntoIterator<Item = (Arc<str>, Definition)>>(vars: I) -> Self {
        let definitions = HashMap::from_iter(vars);
        Self { names: definitions.keys().cloned().collect(), definitions }
    }
}

pub struct Scope<'s, 'a> {
    loader: &'s mut Loader<'a>,
    site: &'s Vars,
    module: &'s Vars,
    /// By name, by whether it is the site's, and by the dialect of the template that named it.
    vars: HashMap<(&'s str, bool, Dialect), Arc<Var>>,
    /// The vars that are being rendered, outermost first.
    chain: Vec<&'s str>,
    /// The innermost of those is one of the site's.
    in_site_var: bool,
    run: Arc<Run>,
    dialect: Dialect,
}

impl<'s, 'a> Scope<'s, 'a> {
    /// A var in `module` replaces the one of its name in `site`.
    pub fn new(loader: &'s mut Loader<'a>, site: &'s Vars, module: &'s Vars) -> Self {
        let run = Run::for_load(vec![site.names.clone(), module.names.clone()], loader.spent.clone());
        Self {
            loader,
            site,
            module,
            vars: HashMap::new(),
            chain: Vec::new(),
            in_site_var: false,
            run,
            dialect: Dialect::Default,
        }
    }

    /// Sets the dialect of the templates that have none of their own.
    pub fn in_dialect(mut self, dialect: Dialect) -> Self {
        self.dialect = dialect;
        self
    }

    fn syntax(&self, given: &Given) -> Syntax {
        Syntax::new(&given.delimiters, given.dialect.unwrap_or(self.dialect))
    }

    pub fn bind(&mut self, term: &Term, given: &Given) -> Result<Expr, Fault> {
        Stack::SMALL.run(|| self.bind_parts(term, given))
    }

    fn bind_parts(&mut self, term: &Term, given: &Given) -> Result<Expr, Fault> {
        Ok(match term {
            Term::Value(value) => Expr::Value(value.clone()),
            Term::Template(text, place) => {
                let parsed = self.loader.inline(text, place, &self.syntax(given))?;
                Binder::bind(self, parsed, place, given)?
            }
            Term::Bound(bound) => bound.clone()?,
            Term::Computed(inputs, compute, place) => {
                let inputs = inputs.iter().map(|input| self.bind(input, given)).collect::<Result<_, _>>()?;
                Expr::Computed(inputs, *compute, place.clone())
            }
            Term::List(items) => Expr::List(items.iter().map(|item| self.bind(item, given)).collect::<Result<_, _>>()?),
            Term::Map(pairs) => {
                let pairs = pairs.iter().map(|(key, value)| Ok((self.bind(key, given)?, self.bind(value, given)?)));
                Expr::Map(pairs.collect::<Result<_, Fault>>()?)
            }
        })
    }

    /// Binds the template at `path` in the site, which is named at `place`.
    pub fn bind_file(&mut self, path: &str, place: &Place, given: &Given) -> Result<Expr, Fault> {
        let parsed = self.loader.file(path, place, &self.syntax(given))?;
        Binder::bind(self, parsed, place, given)
    }

    /// Whether a template in `term` names `name` itself. It fails only if one is malformed.
    pub fn mentions(&mut self, term: &Term, name: &str) -> Result<bool, Fault> {
        let parts: Vec<&Term> = match term {
            Term::Value(_) | Term::Bound(_) => Vec::new(),
            Term::Template(text, place) => {
                let syntax = self.syntax(&Given::default());
                return Ok(self.loader.inline(text, place, &syntax)?.analysis.names.contains_key(name));
            }
            Term::List(items) | Term::Computed(items, ..) => items.iter().collect(),
            Term::Map(pairs) => pairs.iter().flat_map(|(key, value)| [key, value]).collect(),
        };
        parts.into_iter().try_fold(false, |found, part| Ok(self.mentions(part, name)? || found))
    }

    /// The value of an expression that does not read the world.
    pub fn evaluate(&self, expr: &Expr, place: &Place) -> Result<Value, Fault> {
        self.run.evaluate(expr).map_err(|stop| match stop {
            Stop::Failed(fault) => fault,
            Stop::Waiting(_) => Fault::new(place.clone(), "the world cannot be read here"),
        })
    }

    /// The value of any expression, with a stand-in for each part that reads the world, or for all of it.
    pub fn outline(&self, expr: &Expr) -> Value {
        Run::outline(expr, self.loader.spent.clone())
    }

    pub fn facts_are_unknown(&self) -> bool {
        self.loader.facts_are == FactsAre::Unknown
    }

    /// A var's value, in which the templates that read the world are as they are written; `None` if there is none.
    pub fn value_of(&mut self, name: &str) -> Result<Option<Value>, Fault> {
        let Some(var) = self.var(name, self.dialect)? else { return Ok(None) };
        match &var.value {
            VarValue::Fixed(value) => Ok(Some(value.clone())),
            VarValue::Live(expr) => Ok(Some(Expr::completing(&self.outline(expr)).unrendered())),
            VarValue::Broken(fault) => Err(fault.clone()),
        }
    }

    /// What is wrong with a var for any node, whether or not something uses it.
    pub fn check(&mut self, name: &str) -> Result<(), Fault> {
        let var = self.var(name, self.dialect)?;
        match var.as_deref().map(|var| &var.value) {
            Some(VarValue::Broken(fault)) if fault.blame == Blame::Text && self.dialect == Dialect::Ansible => {
                // Ansible never looks at a var that nothing uses, so a role's defaults may hold anything.
                self.loader
                    .warnings
                    .insert(format!("{}: nothing can use the var {name}: {}", fault.place, fault.message));
                Ok(())
            }
            Some(VarValue::Broken(fault)) if fault.blame == Blame::Text => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    /// The var that `name` means here, and whether it is the site's.
    fn find(&self, name: &str) -> Option<(&'s str, &'s Definition, bool)> {
        let of_site = self.site.definitions.get_key_value(name);
        match self.module.definitions.get_key_value(name) {
            Some((name, own)) if !(own.is_param && self.in_site_var && of_site.is_some()) => Some((name, own, false)),
            _ => of_site.map(|(name, definition)| (&**name, definition, true)),
        }
    }
}

impl<'a> Surroundings<'a> for Scope<'_, 'a> {
    fn loader(&self) -> &Loader<'a> {
        self.loader
    }

    fn loader_mut(&mut self) -> &mut Loader<'a> {
        self.loader
    }

    fn var_names(&self) -> &[VarNames] {
        &self.run.names
    }

    fn chain(&self) -> &[&str] {
        &self.chain
    }

    fn var(&mut self, name: &str, dialect: Dialect) -> Result<Option<Arc<Var>>, Fault> {
        let Some((name, Definition { term, place, .. }, of_site)) = self.find(name) else { return Ok(None) };
        if let Some(var) = self.vars.get(&(name, of_site, dialect)) {
            return Ok(Some(var.clone()));
        }
        if let Some(start) = self.chain.iter().position(|outer| *outer == name) {
            let message = format!("these vars form a loop: {} -> {name}", self.chain[start..].join(" -> "));
            let help = "a var cannot build on another of its own name; give one a new name".to_owned();
            return Err(Fault::new(place.clone(), message).help((start + 1 == self.chain.len()).then_some(help)));
        }
        if self.chain.len() == MAX_CHAIN {
            return Err(Fault::new(place.clone(), format!("vars refer to vars past the limit of {MAX_CHAIN} steps")));
        }
        self.chain.push(name);
        let outer = std::mem::replace(&mut self.in_site_var, of_site);
        let bound = self.bind(term, &Given { dialect: Some(dialect), ..Given::default() });
        self.in_site_var = outer;
        self.chain.pop();
        let uses = bound.as_ref().map_or_else(|_| Uses::default(), Expr::uses);
        let value = match bound {
            Ok(expr) if uses.world && expr.depth() > MAX_LIVE_DEPTH => {
                let message = format!("vars that read the world nest past the limit of {MAX_LIVE_DEPTH} levels");
                Err(Fault::new(place.clone(), message))
            }
            Ok(expr) if uses.world => Ok(VarValue::Live(expr)),
            Ok(expr @ (Expr::List(_) | Expr::Map(_))) if dialect == Dialect::Ansible => {
                Ok(VarValue::Fixed(self.run.evaluate_what_can_be(&expr)))
            }
            bound => bound.and_then(|expr| self.evaluate(&expr, place)).map(VarValue::Fixed),
        };
        let var = Arc::new(Var::new(value.unwrap_or_else(VarValue::Broken), uses, dialect));
        self.vars.insert((name, of_site, dialect), var.clone());
        Ok(Some(var))
    }
}
