//! Values between YAML and Jinja. Whatever type a scalar has, it prints as it was typed.

use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Object, ObjectRepr, ValueKind};

/// The most values, nested ones included, that an expression may give.
const MAX_VALUES: usize = 5_000_000;
const MAX_DEPTH: usize = 128;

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
        _ => number().unwrap_or_else(|| Value::from(text)),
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

/// Checks what an expression gave, so that the other functions here can walk it without limits of their own.
pub(super) fn check(value: &Value) -> Result<(), &'static str> {
    fn visit(value: &Value, depth: usize, left: &mut usize) -> Result<(), &'static str> {
        *left = left.checked_sub(1).filter(|_| depth < MAX_DEPTH).ok_or("its value is too large or too deep")?;
        if matches!(value.kind(), ValueKind::Undefined | ValueKind::Invalid) {
            Err("a part of its value is undefined")
        } else if let Some(mut pairs) = pairs(value) {
            pairs.try_for_each(|(key, value)| visit(&key, depth + 1, left).and(visit(&value, depth + 1, left)))
        } else if is_list(value) {
            items(value).try_for_each(|item| visit(&item, depth + 1, left))
        } else {
            Ok(())
        }
    }
    visit(value, 0, &mut { MAX_VALUES })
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
