//! The vars that one module sees. Each is rendered once, when it is first named.

use std::collections::HashMap;
use std::sync::Arc;

use minijinja::Value;

use super::bind::Binder;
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

pub struct Scope<'s, 'a> {
    pub(super) loader: &'s mut Loader<'a>,
    terms: HashMap<&'s str, (&'s Term, &'s Place)>,
    vars: HashMap<&'s str, Arc<Var>>,
    /// The vars that are being rendered, outermost first.
    pub(super) chain: Vec<&'s str>,
    pub(super) run: Arc<Run>,
    pub(super) dialect: Dialect,
}

impl<'s, 'a> Scope<'s, 'a> {
    /// A later var replaces an earlier one of its name.
    pub fn new(loader: &'s mut Loader<'a>, vars: impl IntoIterator<Item = (&'s str, &'s Term, &'s Place)>) -> Self {
        let terms: HashMap<_, _> = vars.into_iter().map(|(name, term, place)| (name, (term, place))).collect();
        let run = Run::for_load(terms.keys().map(|name| Arc::from(*name)).collect());
        Self { loader, terms, vars: HashMap::new(), chain: Vec::new(), run, dialect: Dialect::Default }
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
            Term::Value(_) => Vec::new(),
            Term::Template(text, place) => {
                return Ok(self.loader.inline(text, place, &Delimiters::default())?.analysis.names.contains_key(name));
            }
            Term::List(items) => items.iter().collect(),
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

    pub(super) fn var(&mut self, name: &str) -> Result<Option<Arc<Var>>, Fault> {
        if let Some(var) = self.vars.get(name) {
            return Ok(Some(var.clone()));
        }
        let Some((&name, &(term, place))) = self.terms.get_key_value(name) else { return Ok(None) };
        if let Some(start) = self.chain.iter().position(|outer| *outer == name) {
            let message = format!("these vars form a loop: {} -> {name}", self.chain[start..].join(" -> "));
            let help = "a var cannot build on another of its own name; give one a new name".to_owned();
            return Err(Fault::new(place.clone(), message).help((start + 1 == self.chain.len()).then_some(help)));
        }
        if self.chain.len() == MAX_CHAIN {
            return Err(Fault::new(place.clone(), format!("vars refer to vars past the limit of {MAX_CHAIN} steps")));
        }
        self.chain.push(name);
        let bound = self.bind(term, &Given::default());
        self.chain.pop();
        let uses = bound.as_ref().map_or_else(|_| Uses::default(), Expr::uses);
        let value = match bound {
            Ok(expr) if uses.world => Ok(VarValue::Live(expr)),
            bound => bound.and_then(|expr| self.evaluate(&expr, place)).map(VarValue::Fixed),
        };
        let var = Arc::new(Var::new(value.unwrap_or_else(VarValue::Broken), uses));
        self.vars.insert(name, var.clone());
        Ok(Some(var))
    }
}
