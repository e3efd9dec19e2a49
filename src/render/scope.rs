//! The vars that one module sees. Each is rendered once, when it is first named.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::Value;

use super::bind::Binder;
use super::explain::VarNames;
use super::expr::{Var, VarValue};
use super::{Delimiters, Dialect, Expr, Loader, Run, Stop, Term, Uses};
use crate::source::{Blame, Fault, Place};

const MAX_CHAIN: usize = 32;

/// What one resource adds to its module's scope.
#[derive(Clone, Debug, Default)]
pub struct Given {
    pub item: Option<Value>,
    pub delimiters: Delimiters,
    /// A file's own, in place of the scope's.
    pub dialect: Option<Dialect>,
    /// It is the content of a file, and no other field.
    pub content: bool,
    /// Holdfast will not render it at load, so check it as far as that can be done without.
    pub unrendered: bool,
}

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
    pub(super) loader: &'s mut Loader<'a>,
    site: &'s Vars,
    module: &'s Vars,
    /// By name, and by whether it is the site's.
    vars: HashMap<(&'s str, bool), Arc<Var>>,
    /// The vars that are being rendered, outermost first.
    pub(super) chain: Vec<&'s str>,
    /// The innermost of those is one of the site's.
    in_site_var: bool,
    pub(super) run: Arc<Run>,
    pub(super) dialect: Dialect,
}

impl<'s, 'a> Scope<'s, 'a> {
    /// A var in `module` replaces the one of its name in `site`.
    pub fn new(loader: &'s mut Loader<'a>, site: &'s Vars, module: &'s Vars) -> Self {
        let run = Run::for_load(vec![site.names.clone(), module.names.clone()]);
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

    pub fn bind(&mut self, term: &Term, given: &Given) -> Result<Expr, Fault> {
        Ok(match term {
            Term::Value(value) => Expr::Value(value.clone()),
            Term::Template(text, place) => {
                let parsed = self.loader.inline(text, place, &given.delimiters)?;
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
        let parsed = self.loader.file(path, place, &given.delimiters)?;
        Binder::bind(self, parsed, place, given)
    }

    /// Whether a template in `term` names `name` itself. It fails only if one is malformed.
    pub fn mentions(&mut self, term: &Term, name: &str) -> Result<bool, Fault> {
        let parts: Vec<&Term> = match term {
            Term::Value(_) | Term::Bound(_) => Vec::new(),
            Term::Template(text, place) => {
                return Ok(self.loader.inline(text, place, &Delimiters::default())?.analysis.names.contains_key(name));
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

    /// What is wrong with a var for any node, whether or not something uses it.
    pub fn check(&mut self, name: &str) -> Result<(), Fault> {
        match self.var(name)?.as_deref() {
            Some(Var { value: VarValue::Broken(fault), .. }) if fault.blame == Blame::Text => Err(fault.clone()),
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

    pub(super) fn var(&mut self, name: &str) -> Result<Option<Arc<Var>>, Fault> {
        let Some((name, Definition { term, place, .. }, of_site)) = self.find(name) else { return Ok(None) };
        if let Some(var) = self.vars.get(&(name, of_site)) {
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
        let bound = self.bind(term, &Given::default());
        self.in_site_var = outer;
        self.chain.pop();
        let uses = bound.as_ref().map_or_else(|_| Uses::default(), Expr::uses);
        let value = match bound {
            Ok(expr) if uses.world => Ok(VarValue::Live(expr)),
            bound => bound.and_then(|expr| self.evaluate(&expr, place)).map(VarValue::Fixed),
        };
        let var = Arc::new(Var::new(value.unwrap_or_else(VarValue::Broken), uses));
        self.vars.insert((name, of_site), var.clone());
        Ok(Some(var))
    }
}
