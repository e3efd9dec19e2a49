//! Files of `NAME=value` lines, which a shell sources or systemd reads.

use indexmap::IndexMap;

use super::scalars::as_text;
use crate::resource::edit::text::{Text, is_blank};
use crate::resource::edit::tree::{Entry, Layout, Malformed, Map, Node, Output, Syntax, Target};
use crate::resource::edit::value::Value;

pub struct Env;

const EXPORT: &str = "export ";
/// These keep a meaning between double quotes.
const SPECIAL: [char; 4] = ['"', '\\', '$', '`'];

impl Syntax for Env {
    fn parse(&self, text: &Text) -> Result<Entry, Malformed> {
        let mut variables: IndexMap<String, Vec<Entry>> = IndexMap::new();
        let mut lead = "";
        let mut at = 0;
        while at < text.end() {
            let start = text.skip_blanks(at);
            let line = &text.bytes[start..text.content_end(start)];
            at = text.line_end(start);
            let is_exported = line.starts_with(EXPORT.as_bytes());
            if line.is_empty() || line.starts_with(b"#") || is_exported && !line.contains(&b'=') {
                continue;
            }
            let start = if is_exported { text.skip_blanks(start + EXPORT.len()) } else { start };
            let (name, entry) = assignment(text, start)?;
            at = entry.extents[0].end;
            lead = if is_exported { EXPORT } else { "" };
            variables.entry(name).or_default().push(entry);
        }
        let layout = Layout::Lines { end: text.end(), lead: lead.to_owned(), separator: "=".to_owned() };
        Ok(Entry::of_file(Map::new(variables.into_iter().map(|(name, lines)| (name, Entry::of_lines(lines))), layout)))
    }

    fn admit(&self, path: &[&str], value: Value) -> Result<Value, String> {
        match (path, as_text(&value)) {
            ([name], _) if name.is_empty() || name_len(name.as_bytes()) < name.len() => {
                Err("is not a variable's name, which has letters, digits and `_`".into())
            }
            ([_], Some(text)) if !text.contains('\0') => Ok(Value::Text(text)),
            ([_], None) if value == Value::Null => Err("is null; give it \"\", or name it under `unset`".into()),
            _ => Err("cannot be in an env file, which has only names with text".into()),
        }
    }

    fn replace(&self, Target { text, entry, .. }: Target, value: &Value, out: &mut Output) {
        for (number, slot) in entry.slots.iter().enumerate() {
            out.replace(slot.clone(), written(value, number, text.bytes[slot.clone()].first()));
        }
    }

    fn add(&self, Target { text, .. }: Target, layout: &Layout, pairs: &[(String, Value)], out: &mut Output) {
        let Layout::Lines { end, lead, separator } = layout else { return };
        for (name, value) in pairs {
            for number in 0..if let Value::List(lines) = value { lines.len() } else { 1 } {
                out.insert(*end, [lead, name, separator, &written(value, number, None), text.eol].concat());
            }
        }
    }
}

/// The value for the variable's line of this number, in the quotes that the line had if those will do.
fn written(value: &Value, number: usize, old_quote: Option<&u8>) -> String {
    let text = match value {
        Value::List(lines) => return lines.get(number).map(|line| written(line, 0, old_quote)).unwrap_or_default(),
        Value::Verbatim(written) => return written.clone(),
        _ => as_text(value).unwrap_or_default(),
    };
    let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "_-+=.,:/@%".contains(letter));
    if is_plain && !matches!(old_quote, Some(b'"' | b'\'')) {
        text
    } else if !text.contains('\'') && (old_quote == Some(&b'\'') || text.contains(SPECIAL)) {
        format!("'{text}'")
    } else {
        let escaped =
            text.chars().flat_map(|letter| SPECIAL.contains(&letter).then_some('\\').into_iter().chain([letter]));
        format!("\"{}\"", escaped.collect::<String>())
    }
}

fn name_len(bytes: &[u8]) -> usize {
    let len = bytes.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
    if bytes.first().is_some_and(u8::is_ascii_digit) { 0 } else { len }
}

fn assignment(text: &Text, start: usize) -> Result<(String, Entry), Malformed> {
    let name_end = start + name_len(&text.bytes[start..]);
    let equals = text.skip_blanks(name_end);
    if name_end == start || text.bytes[equals] != b'=' {
        return Err(Malformed::new(start, "it is neither `NAME=value` nor a comment"));
    }
    // A shell allows no spaces around the sign, but other readers do.
    let first = if equals > name_end { text.skip_blanks(equals + 1) } else { equals + 1 };
    let word =
        Word::read(&text.bytes[first..]).ok_or_else(|| Malformed::new(start, "a quote or bracket is not closed"))?;
    let slot = first..first + word.len;
    let value = match String::from_utf8(word.literal) {
        Ok(literal) if !word.is_expanded => Value::Text(literal),
        _ => Value::Verbatim(String::from_utf8_lossy(&text.bytes[slot.clone()]).into_owned()),
    };
    let entry = Entry::new(Node::Value(value), start, Some(text.lines_of(start..slot.end)), Some(slot));
    let objection = word.has_more.then_some("shares its line with other statements; give it a line of its own");
    Ok((String::from_utf8_lossy(&text.bytes[start..name_end]).into_owned(), Entry { objection, ..entry }))
}

/// What follows the `=`, up to a comment or the end of the line.
#[derive(Default)]
struct Word {
    len: usize,
    literal: Vec<u8>,
    /// Its readers would not all take it for `literal`.
    is_expanded: bool,
    has_more: bool,
}

impl Word {
    fn read(bytes: &[u8]) -> Option<Self> {
        let mut word = Self::default();
        // The bytes that close what is open, the innermost last.
        let mut open = Vec::new();
        let mut at = 0;
        loop {
            let inside = open.last().copied();
            let rest = &bytes[at..];
            let mut len = 1;
            match (inside, rest) {
                (Some(_), []) => return None,
                (None, [] | [b'\n', ..] | [b'\r', b'\n', ..]) => return Some(word),
                (Some(closer), [byte, ..]) if closer == *byte => drop(open.pop()),
                (Some(b'\''), [byte, ..]) => word.literal.push(*byte),
                (None, [byte, ..]) if is_blank(*byte) => {
                    let next = &rest[rest.iter().take_while(|byte| is_blank(**byte)).count()..];
                    if matches!(next, [] | [b'#' | b'\r' | b'\n', ..]) {
                        return Some(word);
                    }
                    word.is_expanded = true;
                    word.has_more |= name_len(next) > 0 && next.get(name_len(next)) == Some(&b'=');
                    len = rest.len() - next.len();
                }
                (_, [b'\\', byte, ..]) => {
                    word.is_expanded |= !SPECIAL.contains(&char::from(*byte));
                    word.literal.push(*byte);
                    len = if rest.starts_with(b"\\\r\n") { 3 } else { 2 };
                }
                (_, [b'$', bracket @ (b'(' | b'{'), ..]) => {
                    word.is_expanded = true;
                    open.push(if *bracket == b'(' { b')' } else { b'}' });
                    len = 2;
                }
                (_, [b'`', ..]) => {
                    word.is_expanded = true;
                    open.push(b'`');
                }
                (Some(b'"'), [byte, ..]) => {
                    word.is_expanded |= *byte == b'$';
                    word.literal.push(*byte);
                }
                (_, [quote @ (b'"' | b'\''), ..]) => open.push(*quote),
                (Some(b')'), [b'(', ..]) => open.push(b')'),
                (_, [byte, ..]) => {
                    word.is_expanded |= b"$~;&|<>()".contains(byte);
                    word.has_more |= inside.is_none() && (rest.starts_with(b"; ") || rest.starts_with(b"&& "));
                    word.literal.push(*byte);
                }
            }
            at += len;
            word.len = at;
            // The text ends in a line end, which a backslash may have taken.
            if at == bytes.len() {
                return None;
            }
        }
    }
}
