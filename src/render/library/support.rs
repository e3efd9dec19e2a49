//! What filters, tests and operators have in common.

use minijinja::value::{Kwargs, Tuple, ValueKind};
use minijinja::{Error, ErrorKind, State, Value};

use crate::render::budget::{self, ITEM, Outcome, invalid};
use crate::render::value;

/// A name without the Ansible collection that it is in, if Holdfast stands in for that collection.
pub fn short_name(name: &str) -> &str {
    let collections = ["ansible.builtin.", "ansible.legacy.", "ansible.utils.", "ansible.netcommon."];
    collections.iter().find_map(|collection| name.strip_prefix(collection)).unwrap_or(name)
}

/// The error that MiniJinja gives for an unknown filter or test, if `name` is one.
pub(super) fn known<'n>(state: &State, name: &'n str, is_test: bool) -> Outcome<&'n str> {
    let name = short_name(name);
    match is_test {
        true if !minijinja::tests::is_test(state, name) => {
            Err(Error::new(ErrorKind::UnknownTest, format!("test {name} is unknown")))
        }
        false if !minijinja::tests::is_filter(state, name) => {
            Err(Error::new(ErrorKind::UnknownFilter, format!("filter {name} is unknown")))
        }
        _ => Ok(name),
    }
}

/// Fails for an undefined value, with the error in which MiniJinja names it. `a if b` without `else` passes.
pub(super) fn defined(state: &State, value: &Value) -> Outcome<()> {
    if value.is_undefined() { minijinja::filters::bool(state, value).map(drop) } else { Ok(()) }
}

/// The error for a weighed list or map that holds an undefined value.
pub fn undefined_part(state: &State, container: &Value) -> Error {
    fn first(value: &Value) -> Option<Value> {
        match value::pairs(value) {
            Some(mut pairs) => pairs.find_map(|(_, item)| first(&item)),
            None if value::is_list(value) => value::items(value).find_map(|item| first(&item)),
            None => value.is_undefined().then(|| value.clone()),
        }
    }
    let named = first(container).and_then(|part| defined(state, &part).err());
    named.unwrap_or_else(|| ErrorKind::UndefinedError.into())
}

/// Works out a sequence that MiniJinja has left for later. Such sequences wrap each other without limit otherwise.
pub(super) fn settled(value: Value) -> Outcome {
    if value.kind() != ValueKind::Iterable {
        return Ok(value);
    }
    budget::make(value.len().unwrap_or(0), ITEM)?;
    let items: Vec<Value> = value::items(&value).collect();
    items.iter().try_for_each(value::valid)?;
    Ok(Value::from(items))
}

pub(super) fn keywords<'k>(named: impl IntoIterator<Item = (&'k str, Value)>) -> Value {
    Value::from(Kwargs::from_iter(named))
}

/// The number that text spells, such as a fact or a value of the world.
pub(super) fn number_in(value: &Value) -> Option<Value> {
    let text = value.as_str().filter(|text| text.len() <= 64)?.trim();
    let digits = text.trim_start_matches(['-', '+']).starts_with(|first: char| first.is_ascii_digit() || first == '.');
    let text = Some(text).filter(|_| digits)?;
    text.parse::<i128>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from)).ok()
}

pub(super) fn text_meets_number(text: &Value, what: &str) -> Error {
    let shown: String = text.to_string().chars().take(40).collect();
    invalid(format!("the text {shown:?} meets a number in {what}; convert it with `| int` or `| float`"))
}

pub(super) fn tuple(items: impl IntoIterator<Item = Value>) -> Value {
    Value::from(Tuple::from(items.into_iter().collect::<Vec<_>>()))
}
