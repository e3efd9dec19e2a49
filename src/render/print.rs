//! Values as text, the way Python writes them. Every value here has been weighed.

use minijinja::Value;
use minijinja::value::ValueKind;

use super::{Dialect, value};

/// What `~` and the filters for text make of a value.
pub(super) fn text(value: &Value, dialect: Dialect) -> String {
    match value.as_str() {
        None if dialect == Dialect::Ansible && !value.is_undefined() => repr(value, true),
        _ => value.to_string(),
    }
}

/// What `{{ }}` prints in Ansible, where null is nothing and a tuple is a list.
pub(super) fn ansible_output(value: &Value) -> String {
    match value.kind() {
        ValueKind::None | ValueKind::Undefined | ValueKind::Plain => String::new(),
        ValueKind::String => value.to_string(),
        _ => repr(value, false),
    }
}

/// Python's `repr`.
pub(super) fn repr(value: &Value, has_tuples: bool) -> String {
    let mut out = String::new();
    write(&mut out, value, has_tuples);
    out
}

fn write(out: &mut String, value: &Value, has_tuples: bool) {
    if let Some(pairs) = value::pairs(value).filter(|_| value::is_plain_map(value)) {
        out.push('{');
        for (index, (key, item)) in pairs.enumerate() {
            out.push_str(if index > 0 { ", " } else { "" });
            write(out, &key, has_tuples);
            out.push_str(": ");
            write(out, &item, has_tuples);
        }
        out.push('}');
    } else if value::is_list(value) {
        let is_tuple = has_tuples && value.is_tuple();
        out.push(if is_tuple { '(' } else { '[' });
        for (index, item) in value::items(value).enumerate() {
            out.push_str(if index > 0 { ", " } else { "" });
            write(out, &item, has_tuples);
        }
        out.push_str(match (is_tuple, value.len()) {
            (true, Some(1)) => ",)",
            (true, _) => ")",
            (false, _) => "]",
        });
    } else if let Some(number) = as_float(value) {
        out.push_str(&float(number));
    } else {
        out.push_str(&format!("{value:?}"));
    }
}

/// `None` for a whole number too.
pub(super) fn as_float(value: &Value) -> Option<f64> {
    (value.is_number() && !value.is_integer()).then(|| f64::try_from(value.clone()).ok())?
}

/// Rust and Python agree on the digits and on when to use an exponent, but not on how to write that.
pub(super) fn float(number: f64) -> String {
    let text = format!("{number:?}").to_lowercase();
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
