//! Values between YAML and Jinja. Whatever type a scalar has, it prints as it was typed.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{Error, Value};

use super::{invented, yaml_scalar};

/// `True` or `FALSE`: as true as the boolean, but printed in its own letter case.
#[derive(Debug)]
struct Spelt(bool, Box<str>);

impl Object for Spelt {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn is_true(self: &Arc<Self>) -> bool {
        self.0
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

/// An unquoted scalar. It is a number only if that number prints the same, so `1.10` and `0644` are text.
///
/// Text that Ansible would read as a number, a boolean or a date is marked, as what Jinja calls safe: see [`unquoted`].
pub fn typed(text: &str) -> Value {
    let number = || {
        let digits = text.strip_prefix('-').unwrap_or(text).starts_with(|first: char| first.is_ascii_digit());
        let text = Some(text).filter(|_| digits)?;
        let number = text.parse::<i64>().map(Value::from).or_else(|_| text.parse::<f64>().map(Value::from)).ok()?;
        (number.to_string() == text).then_some(number)
    };
    match text {
        "true" | "false" => Value::from(text == "true"),
        "True" | "TRUE" => Value::from_object(Spelt(true, text.into())),
        "False" | "FALSE" => Value::from_object(Spelt(false, text.into())),
        _ if let Some(number) = number() => number,
        _ if yaml_scalar::read(text).is_some_and(|read| !read.is_none()) => Value::from_safe_string(text.into()),
        _ if yaml_scalar::is_time(text) => Value::from_safe_string(text.into()),
        _ => Value::from(text),
    }
}

/// The text of a scalar such as `no` or `0644` that was written without quotes.
pub(super) fn unquoted(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| value.is_safe() && typed(text).is_safe())
}

/// A boolean or null as the default dialect prints it. Jinja would print `True` and `None`.
pub(super) fn as_typed(value: Value) -> Value {
    match value.kind() {
        ValueKind::Bool | ValueKind::None => Value::from(text(&value).unwrap_or_default()),
        _ => value,
    }
}

/// A map of data, and not a namespace, a loop, a macro or an imported template.
pub(super) fn is_plain_map(value: &Value) -> bool {
    value.downcast_object_ref::<IndexMap<Value, Value>>().is_some()
}

/// One of the pairs that `groupby` gives, which has names for its two items.
pub(super) fn is_group(value: &Value) -> bool {
    value.kind() == ValueKind::Seq && value.get_attr("list").is_ok_and(|list| !list.is_undefined())
}

/// Fails for a value that stands for an error.
pub(super) fn valid(value: &Value) -> Result<(), Error> {
    match value.kind() {
        ValueKind::Invalid => {
            Value::from(vec![value.clone()]).try_iter()?.checked().try_for_each(|item| item.map(drop))
        }
        _ => Ok(()),
    }
}

/// The text of a scalar; `None` for a list, a map or bytes. Null is empty.
pub fn text(value: &Value) -> Option<String> {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined => Some(String::new()),
        ValueKind::Bool => Some(value.is_true().to_string()),
        ValueKind::String | ValueKind::Number => Some(value.to_string()),
        _ => value.downcast_object_ref::<Spelt>().map(|spelt| spelt.1.to_string()),
    }
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub fn items(value: &Value) -> impl Iterator<Item = Value> + use<> {
    value.try_iter().into_iter().flatten()
}

/// The entries of a map, in order; `None` for anything else.
pub fn pairs(value: &Value) -> Option<impl Iterator<Item = (Value, Value)>> {
    let with_value = |key| (value.get_item(&key).unwrap_or_default(), key);
    (value.kind() == ValueKind::Map).then(|| items(value).map(with_value).map(|(value, key)| (key, value)))
}

/// `true` or `false` as people write them.
pub fn boolean(text: &str) -> Option<bool> {
    let among = |words: [&str; 3]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    among(["true", "yes", "on"]).then_some(true).or(among(["false", "no", "off"]).then_some(false))
}

/// Jinja's truth, except that text which says no is false: the world holds nothing but text.
pub fn truth(value: &Value) -> bool {
    value.as_str().map_or(value.is_true(), |text| boolean(text).unwrap_or(!matches!(text.trim(), "" | "0")))
}

/// With real booleans in place of spelt ones, for comparing and for JSON.
pub fn with_booleans(value: &Value) -> Value {
    if let Some(spelt) = value.downcast_object_ref::<Spelt>() {
        Value::from(spelt.0)
    } else if invented::is_inventing(value) {
        value.clone()
    } else if let Some(pairs) = pairs(value) {
        Value::from_pairs(pairs.map(|(key, value)| (key, with_booleans(&value))))
    } else if is_list(value) {
        items(value).map(|item| with_booleans(&item)).collect()
    } else {
        value.clone()
    }
}

pub fn json(value: &Value) -> serde_json::Value {
    if let Some(pairs) = pairs(value) {
        pairs.map(|(key, value)| (text(&key).unwrap_or_else(|| key.to_string()), json(&value))).collect()
    } else if is_list(value) {
        items(value).map(|item| json(&item)).collect()
    } else {
        serde_json::to_value(with_booleans(value)).unwrap_or_default()
    }
}

pub(super) fn feed(hasher: &mut blake3::Hasher, value: &Value) {
    if let Some(pairs) = pairs(value) {
        hasher.update(b"{");
        pairs.for_each(|(key, value)| [key, value].iter().for_each(|part| feed(hasher, part)));
    } else if is_list(value) {
        hasher.update(b"[");
        items(value).for_each(|item| feed(hasher, &item));
    } else {
        let (kind, text) = (value.kind(), value.to_string());
        hasher.update(format!("{kind} {}:", text.len()).as_bytes()).update(text.as_bytes());
    }
    hasher.update(b";");
}
