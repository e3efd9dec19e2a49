//! YAML with one document. An alias is a value like any other, and is not followed.

mod read;

use super::braces;
use crate::resource::edit::text::Text;
use crate::resource::edit::tree::{Entry, Layout, Malformed, Output, Syntax, Target};
use crate::resource::edit::value::{Notation, Value, quoted, quoted_like};

pub struct Yaml;

const FLOW: Notation = Notation { key: plain_or_quoted, text: plain_or_quoted, colon: ": ", comma: ", ", padding: "" };

/// A key in a block map has two slots: what follows its colon on its line, up to a comment, and the lines below.
impl Syntax for Yaml {
    fn parse(&self, text: &Text) -> Result<Entry, Malformed> {
        read::document(text)
    }

    fn admit(&self, _path: &[&str], value: Value) -> Result<Value, String> {
        Ok(value)
    }

    fn unquoted(&self, word: &str) -> Result<Value, String> {
        Ok(read::plain(word.to_owned()))
    }

    fn replace(&self, target: Target, value: &Value, out: &mut Output) {
        let Target { text, entry, .. } = target;
        let head = &text.bytes[entry.slots[0].clone()];
        // Aliases elsewhere need the anchor.
        let anchor =
            head.trim_ascii_start().split(u8::is_ascii_whitespace).next().filter(|word| word.starts_with(b"&"));
        let kept = head.len() - head.trim_ascii_start().len() + anchor.map_or(0, <[u8]>::len);
        let old = head[kept..].trim_ascii_start();
        let anchor = anchor.map(|anchor| [b" ", anchor].concat()).unwrap_or_default();
        let was_flow = entry.value().has_parts() && matches!(old, [b'[' | b'{', ..]);
        if value.has_parts() && !target.in_braces && !was_flow {
            let indent = text.indent_before(entry.start).unwrap_or_default();
            let unit = unit(target);
            let body = &text.bytes[entry.slots[1].clone()];
            let old_items = body.split(|byte| *byte == b'\n').find(|line| line.trim_ascii_start().starts_with(b"-"));
            let inner = match old_items.filter(|_| matches!((entry.value(), value), (Value::List(_), Value::List(_)))) {
                Some(line) => " ".repeat(line.len() - line.trim_ascii_start().len()),
                None => [indent, &unit].concat(),
            };
            out.replace(entry.slots[0].clone(), anchor);
            out.replace(entry.slots[1].clone(), block(value, &inner, &unit, text.eol));
            return;
        }
        let as_before = if let Value::Text(text) = value { quoted_like(old, text) } else { None };
        let is_aligned = anchor.is_empty() && !old.is_empty() && kept > 0;
        let space = if is_aligned { &head[..kept] } else { b" " };
        let written = as_before.unwrap_or_else(|| FLOW.value(value));
        out.replace(entry.slots[0].clone(), [&anchor, space, written.as_bytes()].concat());
        entry.slots.iter().skip(1).for_each(|body| out.remove(body.clone()));
    }

    fn add(&self, target: Target, layout: &Layout, pairs: &[(String, Value)], out: &mut Output) {
        let text = target.text;
        let map = Value::Map(pairs.to_vec());
        match layout {
            Layout::Braces(braces) if braces.members.is_empty() && !target.path.is_empty() => {
                self.replace(target, &map, out)
            }
            Layout::Braces(braces) => braces::add(text, braces, pairs, &FLOW, |key, it, _| FLOW.pair(key, it), out),
            Layout::Lines { end, lead, .. } => {
                let lines = block(&map, lead, &unit(target), text.eol);
                out.insert(*end, [&lines[text.eol.len()..], text.eol].concat());
            }
            Layout::Implied => {}
        }
    }

    /// With no lines below it, the key would be null and not an empty map.
    fn after_removal(&self, target: Target, remaining: &[&Entry], out: &mut Output) {
        if let (Some(head), []) = (target.entry.slots.first(), remaining) {
            out.insert(head.end, " {}");
        }
    }
}

/// One level of indentation, as the file's first nested map has it.
fn unit(Target { root, .. }: Target) -> String {
    let indent = |entry: &Entry| match &entry.map()?.layout {
        Layout::Lines { lead, .. } => Some(lead.len()),
        _ => None,
    };
    let nested = root.entries().find_map(|(_, entry)| indent(entry));
    " ".repeat(nested.zip(indent(root)).map_or(2, |(nested, top)| nested.saturating_sub(top).max(1)))
}

/// The parts of a list or a map, each after a line end.
fn block(value: &Value, indent: &str, unit: &str, eol: &str) -> String {
    let item = |item: &Value| {
        let inner = [indent, "  "].concat();
        let written = if item.has_parts() { block(item, &inner, unit, eol) } else { FLOW.value(item) };
        format!("{eol}{indent}- {}", written.trim_start())
    };
    let pair = |(key, value): &(String, Value)| match value.has_parts() {
        true => format!("{eol}{indent}{}:{}", plain_or_quoted(key), block(value, &[indent, unit].concat(), unit, eol)),
        false => format!("{eol}{indent}{}", FLOW.pair(key, value)),
    };
    match value {
        Value::List(items) => items.iter().map(item).collect(),
        Value::Map(pairs) => pairs.iter().map(pair).collect(),
        _ => String::new(),
    }
}

/// With no quotes only if readers of YAML 1.1 and 1.2 alike take it for text.
fn plain_or_quoted(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || "_/".contains(first))
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || " _-./@+".contains(letter))
        && !text.ends_with(' ')
        && !["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_ascii_lowercase());
    if is_plain { text.to_owned() } else { quoted(text) }
}
