//! A module's params: vars with a type, whose values come from where the module is used.

use std::sync::Arc;

use super::document::{Pairs, Reader, Var, take};
use super::yaml::{Data, Key, Yaml};
use super::{keys, shape, vars};
use crate::model::Value;
use crate::render::{Datum, Definition, Term, value};
use crate::source::{Fault, Note, Place};

#[derive(Debug)]
pub(super) struct Param {
    pub name: Box<str>,
    pub place: Place,
    /// One of [`keys::PARAM_TYPES`]; `None` after an error.
    type_name: Option<String>,
    pub default: Option<Var>,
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
        let before = self.faults.count();
        let mut pairs = match value.data {
            Data::Scalar(_) => vec![(Key::named(keys::PARAM_TYPE.name, value.span), value)],
            _ => self.map(value, "a param", "`type`, `default` and `doc`").unwrap_or_default(),
        };
        let known = [keys::PARAM_TYPE.name, keys::PARAM_DEFAULT.name, keys::PARAM_DOC.name];
        self.only(&mut pairs, known.into_iter(), || format!("the param `{name}`"));
        self.literal(&pairs, &keys::PARAM_DOC);
        let type_name = match self.literal(&pairs, &keys::PARAM_TYPE) {
            Some(Value::Text(word)) => Some(word),
            _ => None,
        };
        if type_name.is_none() && self.faults.count() == before {
            let help = format!("give it one of {}", keys::PARAM_TYPES.join(", "));
            self.fault(key.span, format!("the param `{name}` has no `type`"), help);
        }
        let default = pairs.iter().find(|(key, _)| &*key.name.text == keys::PARAM_DEFAULT.name).map(|(_, value)| value);
        let optional = default.is_some_and(Yaml::is_null);
        let default = default.and_then(|value| self.var(key, value));
        Some(Param { name, place, type_name, default, optional })
    }
}

impl Param {
    /// The param as a var of an instance that is given these values, in order. `missing` is the error if it needs one.
    pub fn define(&self, given: &[&Var], missing: impl FnOnce() -> Fault) -> (Arc<str>, Definition) {
        let layers: Vec<&Var> = self.default.iter().chain(given.iter().copied()).collect();
        let (term, place) = match (vars::define(&layers), &self.type_name) {
            (None, _) => (Term::Bound(Err(missing().note(self.note()))), self.place.clone()),
            (Some((_, Definition { term, place, .. })), None) => (term, place),
            (Some((_, Definition { term, place, .. })), Some(type_name)) => {
                let about = [Datum::from(&*self.name), Datum::from(type_name.as_str()), Datum::from(self.optional)];
                let inputs = std::iter::once(term).chain(about.map(Term::Value)).collect();
                (Term::Computed(inputs, check_type, place.clone()), place)
            }
        };
        (self.name.as_ref().into(), Definition { term, place, is_param: true })
    }

    pub fn note(&self) -> Note {
        Note { place: self.place.clone(), label: "the param is declared here".to_owned() }
    }
}

/// Takes a value, then the param's name, its type and whether it is optional. Text that spells a number or a boolean
/// becomes one, since that is all that a key of the world or a template with text around it can give.
fn check_type(inputs: &[Datum]) -> Result<Datum, String> {
    let [given, name, type_name, optional] = inputs else { unreachable!("`Param::define` gives four inputs") };
    if given.is_none() && optional.is_true() {
        return Ok(given.clone());
    }
    let text = value::text(given).filter(|_| !given.is_none());
    let word = text.as_deref().map(str::trim);
    let (typed, wanted) = match type_name.as_str().unwrap_or_default() {
        "int" => (word.and_then(whole_number).map(Datum::from), "a whole number"),
        "bool" => (word.and_then(value::boolean).map(Datum::from), "true or false"),
        "list" => (value::is_list(given).then(|| given.clone()), "a list"),
        "map" => (value::pairs(given).map(|_| given.clone()), "a map"),
        _ => (text.as_deref().map(Datum::from), "a single value"),
    };
    typed.ok_or_else(|| {
        let found = match word {
            _ if given.is_none() => "null".to_owned(),
            Some(word) => format!("{:?}", word.chars().take(80).collect::<String>()),
            None => shape::noun(given).to_owned(),
        };
        format!("the param `{name}` takes {wanted}, not {found}")
    })
}

/// `0644` is refused, since its author may mean it as octal.
fn whole_number(word: &str) -> Option<i64> {
    word.parse().ok().filter(|number: &i64| number.to_string() == word)
}
