//! JSON, in which comments are allowed too.

use std::ops::Range;

use jsonc_parser::common::Ranged;
use jsonc_parser::{CollectOptions, ParseOptions, ast};

use super::braces;
use super::scalars::number_or_refusal;
use crate::resource::edit::text::Text;
use crate::resource::edit::tree::{DEEPEST, Entry, Layout, Malformed, Map, Node, Output, Syntax, Target, utf8};
use crate::resource::edit::value::{Notation, Value, quoted};

pub struct Json;

const SPACED: Notation = Notation { key: quoted, text: quoted, colon: ": ", comma: ", ", padding: "" };
const COMPACT: Notation = Notation { colon: ":", comma: ",", ..SPACED };
const OPTIONS: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_loose_object_property_names: false,
    allow_trailing_commas: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

impl Syntax for Json {
    fn parse(&self, text: &Text) -> Result<Entry, Malformed> {
        let parsed = jsonc_parser::parse_to_ast(utf8(text)?, &CollectOptions::default(), &OPTIONS);
        let parsed =
            parsed.map_err(|error| Malformed::new(error.range().start, error.kind().to_string().to_lowercase()));
        let Some(top) = parsed?.value else {
            let layout = Layout::Lines { end: text.end(), lead: String::new(), separator: String::new() };
            return Ok(Entry::of_file(Map::new([], layout)));
        };
        let braces = span(&top);
        let node @ Node::Map(_) = node(&top, 0)? else { return Err(Malformed::not_a_map(braces.start)) };
        let end = if text.content_end(braces.end) == braces.end { text.line_end(braces.end) } else { braces.end };
        Ok(Entry::new(node, braces.start, Some(braces.start..end), Some(braces)))
    }

    fn admit(&self, _path: &[&str], value: Value) -> Result<Value, String> {
        Ok(value)
    }

    fn unquoted(&self, word: &str) -> Result<Value, String> {
        number_or_refusal(word)
    }

    fn replace(&self, target: Target, value: &Value, out: &mut Output) {
        let slot = target.entry.slots[0].clone();
        let old = &target.text.bytes[slot.clone()];
        let was_on_one_line = target.entry.value().has_parts() && !old.contains(&b'\n');
        let style = Style::of(target);
        let indent = target.text.indent_before(target.entry.start).filter(|_| !was_on_one_line);
        out.replace(slot, indent.map_or_else(|| style.notation.value(value), |indent| style.value(value, indent)));
    }

    fn add(&self, target: Target, layout: &Layout, pairs: &[(String, Value)], out: &mut Output) {
        let text = target.text;
        let style = Style::of(target);
        let Layout::Braces(braces) = layout else {
            return out.insert(text.end(), style.value(&Value::Map(pairs.to_vec()), "") + text.eol);
        };
        match text.indent_before(target.entry.start).filter(|_| braces.members.is_empty()) {
            Some(indent) => {
                let mut lines = style.lines(pairs, indent, |(key, value), indent| style.member(key, value, indent));
                if !text.bytes[braces.open..braces.close].contains(&b'\n') {
                    lines.extend([text.eol, indent]);
                }
                out.insert(braces.open + 1, lines);
            }
            None => {
                braces::add(text, braces, pairs, style.notation, |key, it, indent| style.member(key, it, indent), out)
            }
        }
    }
}

fn span(node: &impl Ranged) -> Range<usize> {
    node.start()..node.end()
}

fn node(value: &ast::Value, depth: usize) -> Result<Node, Malformed> {
    if depth > DEEPEST {
        return Err(Malformed::too_deep(value.start()));
    }
    Ok(Node::Value(match value {
        ast::Value::NullKeyword(_) => Value::Null,
        ast::Value::BooleanLit(truth) => Value::Bool(truth.value),
        ast::Value::NumberLit(number) => Value::Number(number.value.to_owned()),
        ast::Value::StringLit(text) => Value::Text(text.value.to_string()),
        ast::Value::Array(list) => {
            Value::List(list.elements.iter().map(|item| Ok(node(item, depth + 1)?.value())).collect::<Result<_, _>>()?)
        }
        ast::Value::Object(object) => {
            let mut entries = Vec::new();
            for member in &object.properties {
                let inner = node(&member.value, depth + 1)?;
                let entry = Entry::new(inner, member.start(), Some(span(member)), Some(span(&member.value)));
                entries.push((member.name.as_str().to_owned(), entry));
            }
            return Ok(Map::in_braces(entries, span(object)).into());
        }
    }))
}

/// The layout of a file, as its first key shows it.
struct Style<'a> {
    notation: &'static Notation,
    /// One level of indentation.
    unit: &'a str,
    eol: &'static str,
}

impl<'a> Style<'a> {
    fn of(Target { text, root, .. }: Target<'a>) -> Self {
        let first = root.entries().next().map(|(_, entry)| entry);
        let is_compact = first.is_some_and(|first| text.bytes[..first.slots[0].start].ends_with(b":"));
        let unit = first.and_then(|first| text.indent_before(first.start)).unwrap_or("  ");
        Self { notation: if is_compact { &COMPACT } else { &SPACED }, unit, eol: text.eol }
    }

    /// On as many lines as it has parts. `indent` is that of the line on which it starts.
    fn value(&self, value: &Value, indent: &str) -> String {
        let eol = self.eol;
        match value {
            Value::List(items) if !items.is_empty() => {
                format!("[{}{eol}{indent}]", self.lines(items, indent, |item, indent| self.value(item, indent)))
            }
            Value::Map(pairs) if !pairs.is_empty() => {
                let lines = self.lines(pairs, indent, |(key, value), indent| self.member(key, value, indent));
                format!("{{{lines}{eol}{indent}}}")
            }
            _ => self.notation.value(value),
        }
    }

    fn member(&self, key: &str, value: &Value, indent: &str) -> String {
        [&quoted(key), self.notation.colon, &self.value(value, indent)].concat()
    }

    /// Each part on a new line, one level deeper than `outer`.
    fn lines<T>(&self, parts: &[T], outer: &str, write: impl Fn(&T, &str) -> String) -> String {
        let indent = [outer, self.unit].concat();
        parts.iter().map(|part| [self.eol, &indent, &write(part, &indent)].concat()).collect::<Vec<_>>().join(",")
    }
}
