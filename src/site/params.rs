//! A module's params: vars with a type, whose values come from where the module is used.

use std::sync::Arc;

use super::document::{Pairs, Reader, Var, take};
use super::param_rule::{Rule, check};
use super::yaml::{Key, Yaml};
use super::{keys, vars};
use crate::render::{Datum, Definition, Term};
use crate::source::{Fault, Note, Place};

#[derive(Debug)]
pub(super) struct Param {
    pub name: Box<str>,
    pub place: Place,
    pub default: Option<Var>,
    /// `None` after an error.
    rule: Option<Rule>,
    /// Its default is null, so null may be given too.
    optional: bool,
}

impl Reader<'_> {
    /// `None` if the module has no `params`.
    pub fn params(&mut self, pairs: &mut Pairs) -> Option<Vec<Param>> {
        let is_there = pairs.iter().any(|(key, _)| &*key.name.text == keys::PARAMS.name);
        let params = take(pairs, keys::PARAMS.name).and_then(|params| self.map(params, "`params`", "names to types"));
        is_there.then(|| params.into_iter().flatten().filter_map(|(key, value)| self.param(&key, value)).collect())
    }

    fn param(&mut self, key: &Key, value: Yaml) -> Option<Param> {
        let Var { name, place, .. } = self.var(key, &value)?;
        let (rule, default) = self.rule(key, &name, value);
        let optional = default.as_ref().is_some_and(Yaml::is_null);
        let default = default.and_then(|value| self.var(key, &value));
        Some(Param { name, place, rule, default, optional })
    }
}

impl Param {
    /// The param as a var of an instance that is given these values, in order. `missing` is the error if it needs one.
    pub fn define(&self, given: &[&Var], missing: impl FnOnce() -> Fault) -> (Arc<str>, Definition) {
        let layers: Vec<&Var> = self.default.iter().chain(given.iter().copied()).collect();
        let (term, place) = match (vars::define(&layers), &self.rule) {
            (None, _) => (Term::Bound(Err(missing().note(self.note()))), self.place.clone()),
            (Some((_, Definition { term, place, .. })), None) => (term, place),
            (Some((_, Definition { term, place, .. })), Some(rule)) => {
                let about = [Datum::from(&*self.name), Datum::from(rule.encode()), Datum::from(self.optional)];
                let inputs = std::iter::once(term).chain(about.map(Term::Value)).collect();
                (Term::Computed(inputs, check, place.clone()), place)
            }
        };
        (self.name.as_ref().into(), Definition { term, place, is_param: true })
    }

    pub fn note(&self) -> Note {
        Note { place: self.place.clone(), label: "the param is declared here".to_owned() }
    }
}
