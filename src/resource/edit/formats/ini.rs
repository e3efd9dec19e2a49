//! INI files, as MySQL, PHP, PostgreSQL, Samba, systemd and Python write them. Quotes are part of a value.

use std::ops::Range;

use indexmap::IndexMap;

use super::scalars::as_text;
use crate::resource::edit::text::{Text, is_blank};
use crate::resource::edit::tree::{Entry, Layout, Malformed, Map, Node, Output, Syntax, Target};
use crate::resource::edit::value::Value;

pub struct Ini;

const SEPARATOR: &str = " = ";

/// All the places at which one section is, or the keys before the first header.
#[derive(Default)]
struct Section {
    keys: IndexMap<String, Vec<Entry>>,
    headers: Vec<Range<usize>>,
    start: usize,
    /// Where a new key goes.
    end: usize,
    style: Option<Style>,
}

/// The indentation of a line, and what it has between key and value.
type Style = (String, String);

impl Syntax for Ini {
    fn parse(&self, text: &Text) -> Result<Entry, Malformed> {
        let mut top = Section { end: text.end(), ..Section::default() };
        let mut sections: IndexMap<String, Section> = IndexMap::new();
        let mut current = None;
        let mut first_style = None;
        let mut at = 0;
        while at < text.end() {
            let start = text.skip_blanks(at);
            let line = text.bytes[start..text.content_end(start)].trim_ascii_end();
            let mut next = text.line_end(at);
            if line.starts_with(b"[") {
                let name = header(line).ok_or_else(|| Malformed::new(at, "a section's header must end with `]`"))?;
                if current.is_none() && top.keys.is_empty() {
                    top.end = text.above(at, is_comment);
                }
                let section = sections.entry(lossy(name));
                current = Some(section.index());
                let section = section.or_insert_with(|| Section { start, ..Section::default() });
                section.headers.push(text.header_lines(start));
                section.end = next;
            } else if !line.is_empty() && !is_comment(line) && !is_directive(line) {
                let (key, entry) = setting(text, start)?;
                let section = current.map_or(&mut top, |index| &mut sections[index]);
                next = entry.extents[0].end;
                section.end = next;
                let separator = separator_of(&text.bytes[entry.slots[0].clone()]);
                let known = section.style.take().or_else(|| first_style.clone()).map(|(_, separator)| separator);
                let separator = separator.or(known).unwrap_or_else(|| SEPARATOR.to_owned());
                section.style = Some((lossy(&text.bytes[at..start]), separator));
                first_style = first_style.or_else(|| section.style.clone());
                section.keys.entry(key).or_default().push(entry);
            }
            at = next;
        }
        let style = first_style.unwrap_or_else(|| (String::new(), SEPARATOR.to_owned()));
        let sections = sections.into_iter().map(|(name, mut section)| {
            let extents = std::mem::take(&mut section.headers);
            let start = section.start;
            (name, Entry { extents, ..Entry::new(section.into_map(&style, []).into(), start, None, None) })
        });
        Ok(Entry::of_file(top.into_map(&(String::new(), style.1.clone()), sections)))
    }

    fn admit(&self, path: &[&str], value: Value) -> Result<Value, String> {
        let is_section = matches!(value, Value::Map(_));
        let (sections, key) = path.split_at(path.len() - usize::from(!is_section));
        let is_tidy = |name: &str| !name.is_empty() && name.trim() == name && !name.contains(char::is_control);
        if sections.len() > 1 {
            return Err("is nested too deep; an ini file has only sections and the keys in them".into());
        }
        let is_key = |key: &&str| is_tidy(key) && !key.contains('=') && !key.starts_with(['[', '#', ';', '!']);
        if !sections.iter().all(|name| is_tidy(name) && !name.contains(']')) || !key.iter().all(is_key) {
            return Err("is not a name that an ini file can have".into());
        }
        let single = |value: &Value| match as_text(value) {
            None => Err("takes a single value, or a list of them with one for each line"),
            Some(text) if text.contains(['\n', '\r', '\0']) || text.ends_with('\\') => Err("must fit on one line"),
            Some(text) if text.trim() != text || before_comment(text.as_bytes()).len() < text.len() => {
                Err("would be cut at a comment sign or lose spaces; make quotes a part of the value")
            }
            Some(text) => Ok(Value::Text(text)),
        };
        Ok(match value {
            Value::Null | Value::Map(_) => value,
            Value::List(items) if items.is_empty() => return Err("is an empty list; name it under `unset`".into()),
            Value::List(items) => Value::of_lines(items.iter().map(single).collect::<Result<_, _>>()?),
            _ => single(&value)?,
        })
    }

    fn replace(&self, Target { text, root, entry, .. }: Target, value: &Value, out: &mut Output) {
        let values = one_for_each_line(value);
        let usual = match root.map().map(|map| &map.layout) {
            Some(Layout::Lines { separator, .. }) => separator,
            _ => SEPARATOR,
        };
        let separator =
            |slot: &Range<usize>| separator_of(&text.bytes[slot.clone()]).unwrap_or_else(|| usual.to_owned());
        for (number, (slot, lines)) in entry.slots.iter().zip(&entry.extents).enumerate() {
            match values.get(number) {
                Some(value) => out.replace(slot.clone(), after_key(&separator(slot), value)),
                None => out.remove(lines.clone()),
            }
        }
        let (Some(slot), Some(lines)) = (entry.slots.last(), entry.extents.last()) else { return };
        for value in values.iter().skip(entry.slots.len()) {
            let key = &text.bytes[lines.start..slot.start];
            out.insert(lines.end, [key, after_key(&separator(slot), value).as_bytes(), text.eol.as_bytes()].concat());
        }
    }

    fn add(&self, Target { text, .. }: Target, layout: &Layout, pairs: &[(String, Value)], out: &mut Output) {
        let Layout::Lines { end, lead, separator } = layout else { return };
        let lines = |lead: &str, key: &str, value: &Value| {
            one_for_each_line(value)
                .iter()
                .map(|value| [lead, key, &after_key(separator, value), text.eol].concat())
                .collect::<String>()
        };
        for (key, value) in pairs {
            match value {
                Value::Map(inner) => {
                    let lines: String = inner.iter().map(|(key, value)| lines("", key, value)).collect();
                    out.sections.push(format!("[{key}]{}{lines}", text.eol));
                }
                _ => out.insert(*end, lines(lead, key, value)),
            }
        }
    }

    fn is_ini(&self) -> bool {
        true
    }
}

impl Section {
    fn into_map(self, usual: &Style, sections: impl IntoIterator<Item = (String, Entry)>) -> Map {
        let (lead, separator) = self.style.unwrap_or_else(|| usual.clone());
        let keys = self.keys.into_iter().map(|(key, lines)| (key, Entry::of_lines(lines)));
        Map::new(keys.chain(sections), Layout::Lines { end: self.end, lead, separator })
    }
}

fn one_for_each_line(value: &Value) -> &[Value] {
    if let Value::List(items) = value { items } else { std::slice::from_ref(value) }
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn is_comment(line: &[u8]) -> bool {
    matches!(line, [b'#' | b';', ..])
}

/// As MySQL's `!includedir` and PostgreSQL's `include 'file'`.
fn is_directive(line: &[u8]) -> bool {
    let is_include = [&b"include"[..], b".include", b"%include"].iter().any(|word| line.starts_with(word));
    line.starts_with(b"!") || is_include && line.iter().any(|byte| is_blank(*byte)) && separator_at(line).is_none()
}

fn header(line: &[u8]) -> Option<&[u8]> {
    Some(before_comment(line).strip_prefix(b"[")?.strip_suffix(b"]")?.trim_ascii())
}

/// A comment sign counts after a space and outside quotes, or at the start if a space follows it.
fn before_comment(bytes: &[u8]) -> &[u8] {
    let mut quote = None;
    for (at, byte) in bytes.iter().enumerate() {
        match byte {
            b'"' | b'\'' if quote.is_none() => quote = Some(byte),
            _ if quote == Some(byte) => quote = None,
            b'#' | b';'
                if quote.is_none() && bytes.get(at.checked_sub(1).unwrap_or(1)).is_some_and(|it| is_blank(*it)) =>
            {
                return bytes[..at].trim_ascii_end();
            }
            _ => {}
        }
    }
    bytes.trim_ascii_end()
}

/// A colon separates too, but Samba has keys with colons in them.
fn separator_at(line: &[u8]) -> Option<usize> {
    let line = before_comment(line);
    let equals = line.iter().position(|byte| *byte == b'=');
    let colon = line.iter().position(|byte| *byte == b':');
    let first_word = line.split(|byte| is_blank(*byte)).next().unwrap_or_default();
    let ends_first_word = |colon: &usize| colon + 1 == first_word.len() && Some(*colon) < equals;
    colon.filter(ends_first_word).or(equals).or(colon)
}

/// The separator at the start of a slot, with its spaces. A key with no value has none.
fn separator_of(slot: &[u8]) -> Option<String> {
    let sign = slot.iter().position(|byte| !is_blank(*byte))?;
    let spaces = slot[sign + 1..].iter().take_while(|byte| is_blank(**byte)).count();
    let lacks_space = matches!(slot[sign + 1..], [] | [b'\r' | b'\n', ..]) && (sign > 0 || slot[sign] == b':');
    Some(lossy(&slot[..sign + 1 + spaces]) + if lacks_space { " " } else { "" })
}

fn after_key(separator: &str, value: &Value) -> String {
    as_text(value).map(|text| [separator, &text].concat().trim_end().to_owned()).unwrap_or_default()
}

/// The key that starts at `start`. Its slot has the separator too, since a key may have no value.
fn setting(text: &Text, start: usize) -> Result<(String, Entry), Malformed> {
    let line = &text.bytes[start..text.content_end(start)];
    let separator = separator_at(line);
    let key = separator.map_or_else(|| before_comment(line), |at| line[..at].trim_ascii_end());
    if key.is_empty() || separator.is_none() && key.iter().any(|byte| is_blank(*byte)) {
        return Err(Malformed::new(start, "it is neither `key = value`, a `[section]` nor a comment"));
    }
    let key_end = start + key.len();
    let (value, end) = match separator {
        None => (Value::Null, key_end),
        Some(separator) => {
            let first = text.skip_blanks(start + separator + 1);
            let on_line = before_comment(&text.bytes[first..text.content_end(first)]).len();
            let end = continued(text, start, if on_line == 0 { start + separator + 1 } else { first + on_line });
            (Value::Text(lossy(&text.bytes[first.min(end)..end])), end)
        }
    };
    Ok((lossy(key), Entry::new(Node::Value(value), start, Some(text.lines_of(start..end)), Some(key_end..end))))
}

/// Where a value ends that has reached `end`. It goes on after a backslash, and on lines that are indented further
/// than its key. Files that indent their keys unevenly are common, so such a line is a key if it looks like one.
fn continued(text: &Text, key: usize, mut end: usize) -> usize {
    let indent = key - text.line_start(key);
    let mut is_list = matches!(text.bytes[end - 1], b'=' | b':');
    let mut at = text.line_end(end);
    while at < text.end() {
        let start = text.skip_blanks(at);
        let line = text.bytes[start..text.content_end(start)].trim_ascii_end();
        let follows_backslash = text.bytes[end - 1] == b'\\';
        if line.is_empty() || header(line).is_some() {
            break;
        }
        if !is_comment(line) {
            let name = line.split(|byte| *byte == b'=').next().filter(|name| name.len() < line.len());
            let is_key =
                name.is_some_and(|name| name.iter().all(|it| it.is_ascii_alphanumeric() || b" \t_-.:*".contains(it)));
            if !follows_backslash && (start - at <= indent || is_key && !is_list) {
                break;
            }
            is_list |= !follows_backslash;
            end = start + line.len();
        }
        at = text.line_end(at);
    }
    end
}
