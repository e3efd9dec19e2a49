//! TOML.

use std::ops::Range;

use toml_edit::{InlineTable, Item, Key, Table};

use super::braces;
use super::scalars::number_or_refusal;
use crate::resource::edit::text::Text;
use crate::resource::edit::tree::{Entry, Layout, Malformed, Map, Node, Output, Syntax, Target, utf8};
use crate::resource::edit::value::{Notation, Value, bare_or_quoted, dotted, quoted, quoted_like};

pub struct Toml;

const NOTATION: Notation = Notation { key: bare_or_quoted, text: quoted, colon: " = ", comma: ", ", padding: " " };

impl Syntax for Toml {
    fn parse(&self, text: &Text) -> Result<Entry, Malformed> {
        let malformed = |error: toml_edit::TomlError| {
            Malformed::new(error.span().map_or(0, |span| span.start), error.message().replace('\n', "; "))
        };
        let document = toml_edit::Document::parse(utf8(text)?).map_err(malformed)?;
        // Keys outside any table must come before the first header, and before the comments that go with that.
        let mut first_header = 0;
        while first_header < text.end() && text.bytes.get(text.skip_blanks(first_header)) != Some(&b'[') {
            first_header = text.line_end(first_header);
        }
        let end = text.above(first_header, |line| first_header < text.end() && line.starts_with(b"#"));
        Ok(Entry::of_file(table(text, document.as_table(), &[], Some(end))))
    }

    fn admit(&self, _path: &[&str], value: Value) -> Result<Value, String> {
        fn check(value: &Value) -> Result<(), &'static str> {
            match value {
                Value::Null => Err("is null, which TOML does not have; name it under `unset` to remove it"),
                Value::Number(number) if number.parse::<toml_edit::Value>().is_err() => Err("is too large for TOML"),
                Value::List(items) => items.iter().try_for_each(check),
                Value::Map(pairs) => pairs.iter().try_for_each(|(_, value)| check(value)),
                _ => Ok(()),
            }
        }
        check(&value)?;
        Ok(value)
    }

    fn unquoted(&self, word: &str) -> Result<Value, String> {
        number_or_refusal(word)
    }

    fn replace(&self, target: Target, value: &Value, out: &mut Output) {
        let slot = target.entry.slots[0].clone();
        let as_before = match value {
            Value::Text(text) => quoted_like(&target.text.bytes[slot.clone()], text),
            _ => None,
        };
        out.replace(slot, as_before.unwrap_or_else(|| NOTATION.value(value)));
    }

    fn add(&self, Target { text, path, .. }: Target, layout: &Layout, pairs: &[(String, Value)], out: &mut Output) {
        match layout {
            Layout::Braces(braces) => {
                braces::add(text, braces, pairs, &NOTATION, |key, it, _| NOTATION.pair(key, it), out)
            }
            Layout::Lines { end, lead, separator } => {
                out.insert(*end, lines(text, pairs, lead, separator));
                subsections(text, path, pairs, out);
            }
            Layout::Implied => section(text, path, pairs, out),
        }
    }

    /// A header that comes after its table's subtables was added for keys, and goes with the last of them.
    fn after_removal(&self, Target { entry, .. }: Target, remaining: &[&Entry], out: &mut Output) {
        if !remaining.is_empty() && remaining.iter().all(|inner| inner.start < entry.start) {
            entry.extents.iter().for_each(|header| out.remove(header.clone()));
        }
    }
}

fn lines(text: &Text, pairs: &[(String, Value)], lead: &str, separator: &str) -> String {
    let single = pairs.iter().filter(|(_, value)| !matches!(value, Value::Map(_)));
    single
        .map(|(key, value)| [lead, &bare_or_quoted(key), separator, &NOTATION.value(value), text.eol].concat())
        .collect()
}

fn section(text: &Text, path: &[&str], pairs: &[(String, Value)], out: &mut Output) {
    let lines = lines(text, pairs, "", NOTATION.colon);
    if pairs.is_empty() || !lines.is_empty() {
        out.sections.push(format!("[{}]{}{lines}", dotted(path), text.eol));
    }
    subsections(text, path, pairs, out);
}

fn subsections(text: &Text, path: &[&str], pairs: &[(String, Value)], out: &mut Output) {
    for (key, value) in pairs {
        if let Value::Map(inner) = value {
            section(text, &[path, &[key.as_str()]].concat(), inner, out);
        }
    }
}

fn key_span(key: Option<&Key>) -> Range<usize> {
    key.and_then(Key::span).unwrap_or_default()
}

/// `prefix` leads to it from the nearest header if its keys are dotted. `end` is for a table that has no keys.
fn table(text: &Text, table: &Table, prefix: &[&str], end: Option<usize>) -> Map {
    let mut entries = Vec::new();
    // Where the key and the value of its last line are.
    let mut last: Option<(Range<usize>, Range<usize>)> = None;
    for (keys, value) in table.get_values() {
        let span = value.span().unwrap_or_default();
        if last.as_ref().is_none_or(|(_, last)| last.start < span.start) {
            last = Some((key_span(keys.last().copied()), span));
        }
    }
    for (name, item) in table {
        let start = key_span(table.key(name)).start;
        let entry = match item {
            Item::None => continue,
            Item::Value(value) => {
                let slot = value.span().unwrap_or_default();
                Entry::new(node(text, value), start, Some(text.lines_of(start..slot.end)), Some(slot))
            }
            Item::Table(inner) if inner.is_dotted() => {
                Entry::new(self::table(text, inner, &[prefix, &[name]].concat(), None).into(), start, None, None)
            }
            Item::Table(inner) if inner.is_implicit() => {
                Entry::new(self::table(text, inner, &[], None).into(), start, None, None)
            }
            Item::Table(inner) => with_header(text, inner),
            Item::ArrayOfTables(tables) => {
                let tables: Vec<Entry> = tables.iter().map(|inner| with_header(text, inner)).collect();
                let mut lines = Output::default();
                tables.iter().for_each(|inner| inner.remove_lines(&mut lines));
                let list = Node::Value(Value::List(tables.iter().map(Entry::value).collect()));
                let extents = lines.splices.into_iter().map(|splice| splice.0).collect();
                Entry { extents, ..Entry::new(list, start, None, None) }
            }
        };
        entries.push((name.to_owned(), entry));
    }
    let layout = match (last, end) {
        (Some((key, value)), _) => {
            let indent = text.indent_before(text.skip_blanks(text.line_start(key.start))).unwrap_or_default();
            let lead = if prefix.is_empty() { indent.to_owned() } else { format!("{indent}{}.", dotted(prefix)) };
            let separator = if value.start == key.end + 1 { "=" } else { NOTATION.colon };
            Layout::Lines { end: text.line_end(value.end), lead, separator: separator.to_owned() }
        }
        (None, Some(end)) => Layout::Lines { end, lead: String::new(), separator: NOTATION.colon.to_owned() },
        (None, None) => Layout::Implied,
    };
    Map::new(entries, layout)
}

fn with_header(text: &Text, inner: &Table) -> Entry {
    let start = inner.span().unwrap_or_default().start;
    let header = text.header_lines(start);
    Entry::new(table(text, inner, &[], Some(header.end)).into(), start, Some(header), None)
}

fn node(text: &Text, value: &toml_edit::Value) -> Node {
    let written = || String::from_utf8_lossy(&text.bytes[value.span().unwrap_or_default()]).into_owned();
    Node::Value(match value {
        toml_edit::Value::String(text) => Value::Text(text.value().clone()),
        toml_edit::Value::Integer(number) => Value::Number(number.value().to_string()),
        toml_edit::Value::Float(_) => Value::Number(written().replace('_', "")),
        toml_edit::Value::Boolean(truth) => Value::Bool(*truth.value()),
        toml_edit::Value::Datetime(_) => Value::Verbatim(written()),
        toml_edit::Value::Array(items) => Value::List(items.iter().map(|item| node(text, item).value()).collect()),
        toml_edit::Value::InlineTable(inner) => match inline(text, inner) {
            Some(map) => return map.into(),
            None => Value::Verbatim(written()),
        },
    })
}

/// `None` if it has dotted keys, whose members need not be next to each other.
fn inline(text: &Text, table: &InlineTable) -> Option<Map> {
    let mut entries = Vec::new();
    for (name, value) in table {
        if value.as_inline_table().is_some_and(InlineTable::is_dotted) {
            return None;
        }
        let start = key_span(table.key(name)).start;
        let slot = value.span()?;
        entries.push((name.to_owned(), Entry::new(node(text, value), start, Some(start..slot.end), Some(slot))));
    }
    Some(Map::in_braces(entries, table.span()?))
}
