//! JSON, spaced and escaped as Python writes it.

use minijinja::Value;

use super::call::{Argument, Call, Entry};
use crate::render::budget::{self, Outcome, invalid};
use crate::render::{print, value};

pub(super) const FILTERS: &[Entry] = &[("to_json", to_json), ("to_nice_json", to_json), ("from_json", from_json)];

struct Writer {
    /// What each level of nesting adds to the start of a line; `None` for all on one line.
    indent: Option<String>,
    after_item: String,
    after_key: String,
    sorts_keys: bool,
    only_ascii: bool,
    out: String,
}

fn to_json(call: &mut Call) -> Outcome {
    let is_nice = call.name == "to_nice_json";
    // These choose how Ansible writes its own types, which a value here never has.
    for ignored in ["vault_to_text", "preprocess_unsafe"] {
        call.keyword(ignored);
    }
    let [mut indent, sorts_keys, only_ascii, separators] =
        call.take(["indent", "sort_keys", "ensure_ascii", "separators"])?;
    if is_nice {
        indent.value.get_or_insert(Value::from(4));
    }
    let mut writer = Writer::new(&indent, sorts_keys.flag_or(is_nice))?;
    writer.only_ascii = only_ascii.flag_or(true);
    if is_nice {
        writer.after_item = ",".to_owned();
    } else if separators.given().is_some() {
        let [after_item, after_key] = &separators.items()?[..] else { return Err(separators.wrong("two texts")) };
        writer.after_item = after_item.to_string();
        writer.after_key = after_key.to_string();
    }
    writer.value(&call.value, 0)?;
    Ok(Value::from(writer.out))
}

/// Jinja's `tojson`, which can stand inside HTML.
pub(super) fn for_html(call: &Call, indent: &Argument) -> Outcome {
    let mut writer = Writer::new(indent, true)?;
    writer.value(&call.value, 0)?;
    budget::make(writer.out.len(), 6)?;
    let escape = |text: String, letter: char| text.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
    Ok(Value::from("<>&'".chars().fold(writer.out, escape)))
}

fn from_json(call: &mut Call) -> Outcome {
    let text = call.only_text()?;
    budget::make(text.len(), 16)?;
    serde_json::from_str(&text).map_err(|error| invalid(format!("`from_json` was not given JSON: {error}")))
}

/// The entries of a map, in the order of their keys if `sorts`.
pub(super) fn entries(map: &Value, sorts: bool) -> Option<Vec<(Value, Value)>> {
    let mut pairs: Vec<_> = value::pairs(map)?.collect();
    if sorts {
        pairs.sort_by(|(a, _), (b, _)| a.cmp(b));
    }
    Some(pairs)
}

impl Writer {
    fn new(indent: &Argument, sorts_keys: bool) -> Outcome<Self> {
        let indent = match indent.given() {
            Some(_) => Some(indent.count_or(0).and_then(|width| budget::make(width, 1).map(|()| " ".repeat(width)))?),
            None => None,
        };
        let after_item = if indent.is_some() { "," } else { ", " }.to_owned();
        Ok(Self { indent, after_item, after_key: ": ".to_owned(), sorts_keys, only_ascii: true, out: String::new() })
    }

    fn put(&mut self, text: &str) -> Outcome<()> {
        budget::append(&mut self.out, text)
    }

    fn value(&mut self, value: &Value, depth: usize) -> Outcome<()> {
        if let Some(pairs) = entries(value, self.sorts_keys) {
            self.container(["{", "}"], pairs.into_iter().map(|(key, item)| (Some(key), item)).collect(), depth)
        } else if value::is_list(value) {
            self.container(["[", "]"], value::items(value).map(|item| (None, item)).collect(), depth)
        } else if let Some(text) = value.as_str() {
            self.text(text)
        } else {
            self.put(&scalar(value)?)
        }
    }

    fn container(&mut self, [open, close]: [&str; 2], items: Vec<(Option<Value>, Value)>, depth: usize) -> Outcome<()> {
        self.put(open)?;
        for (index, (key, item)) in items.iter().enumerate() {
            budget::append(&mut self.out, if index > 0 { &self.after_item } else { "" })?;
            self.new_line(depth + 1)?;
            if let Some(key) = key {
                self.text(&key.as_str().map_or_else(|| scalar(key), |text| Ok(text.to_owned()))?)?;
                budget::append(&mut self.out, &self.after_key)?;
            }
            self.value(item, depth + 1)?;
        }
        if !items.is_empty() {
            self.new_line(depth)?;
        }
        self.put(close)
    }

    fn new_line(&mut self, depth: usize) -> Outcome<()> {
        let Some(indent) = &self.indent else { return Ok(()) };
        self.out.push('\n');
        (0..depth).try_for_each(|_| budget::append(&mut self.out, indent))
    }

    fn text(&mut self, text: &str) -> Outcome<()> {
        budget::make(text.len(), 2)?;
        let quoted = serde_json::to_string(text).map_err(invalid)?;
        if !self.only_ascii || quoted.bytes().all(|byte| byte < 0x7f) {
            return self.put(&quoted);
        }
        quoted.encode_utf16().try_for_each(|unit| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => self.put(char::from(byte).encode_utf8(&mut [0])),
            _ => self.put(&format!("\\u{unit:04x}")),
        })
    }
}

fn scalar(value: &Value) -> Outcome<String> {
    match print::as_float(value) {
        Some(number) if number.is_finite() => Ok(print::float(number)),
        None if value.is_none() => Ok("null".to_owned()),
        None if let Some(text) = value::text(value) => Ok(text.to_lowercase()),
        _ => Err(invalid(format!("this {} cannot be written as JSON", value.kind()))),
    }
}
