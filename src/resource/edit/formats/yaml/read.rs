//! From the YAML parser's events to keys and their places.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use libyaml_safer::{Event, EventData, MappingStyle, Parser, ScalarStyle, SequenceStyle};

use crate::render::value;
use crate::resource::edit::text::{Text, is_blank};
use crate::resource::edit::tree::{DEEPEST, Entry, Layout, Malformed, Map, Node, utf8};
use crate::resource::edit::value::Value;

const MERGE: &str = "<<";
const MOST_MERGED_KEYS: usize = 1_000_000;

struct Reader<'a> {
    text: &'a Text,
    parser: Parser<&'a [u8]>,
    peeked: Option<Event>,
    /// Where the last scalar, alias or closing bracket ends.
    last_end: usize,
    /// The keys of each anchored value.
    anchors: HashMap<String, HashSet<String>>,
    merged_keys: usize,
}

pub fn document(text: &Text) -> Result<Entry, Malformed> {
    let mut parser = Parser::new();
    parser.set_input(utf8(text)?.as_bytes());
    let mut reader = Reader { text, parser, peeked: None, last_end: 0, anchors: HashMap::new(), merged_keys: 0 };
    let mut root = None;
    loop {
        let event = reader.next()?;
        let first = span(&event);
        match event.data {
            EventData::StreamEnd => break,
            EventData::StreamStart { .. } | EventData::DocumentStart { .. } | EventData::DocumentEnd { .. } => {}
            EventData::Scalar { .. } if first.is_empty() => {}
            _ if root.is_some() => return Err(Malformed::new(first.start, "a second document starts here")),
            _ => {
                let Node::Map(map) = reader.node(event, 0)? else { return Err(Malformed::not_a_map(first.start)) };
                let braces = matches!(map.layout, Layout::Braces(_)).then_some(first.start..reader.last_end);
                root = Some(Entry::new(Node::Map(map), first.start, braces.clone(), braces));
            }
        }
    }
    Ok(root.unwrap_or_else(|| Entry::of_file(Map::new([], lines(text.end(), 0)))))
}

fn span(event: &Event) -> Range<usize> {
    event.start_mark.index as usize..event.end_mark.index as usize
}

fn lines(end: usize, column: usize) -> Layout {
    Layout::Lines { end, lead: " ".repeat(column), separator: ": ".to_owned() }
}

fn is_on_lines_below(event: &Event) -> bool {
    match event.data {
        EventData::Scalar { style, .. } => matches!(style, ScalarStyle::Literal | ScalarStyle::Folded),
        EventData::SequenceStart { style, .. } => style == SequenceStyle::Block,
        EventData::MappingStart { style, .. } => style == MappingStyle::Block,
        _ => false,
    }
}

/// A scalar with no quotes and no tag. Readers differ on words such as `no` and `0644`, so those stay as they are.
pub fn plain(text: String) -> Value {
    match &*text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => Value::Bool(true),
        "false" | "False" | "FALSE" => Value::Bool(false),
        _ if serde_json::from_str::<serde_json::Number>(&text).is_ok() => Value::Number(text),
        _ if value::typed(&text).is_safe() => Value::Verbatim(text),
        _ => Value::Text(text),
    }
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, Malformed> {
        self.peeked.take().map_or_else(|| self.parser.parse(), Ok).map_err(|error| {
            let found = error.problem_mark().map(|mark| mark.index as usize);
            // What is never closed is found at the end of the file, and the mistake is where it was opened.
            let opened = error.context_mark().map(|mark| mark.index as usize);
            let control = || self.text.bytes.iter().position(|it| it.is_ascii_control() && !it.is_ascii_whitespace());
            let at = found.filter(|at| *at < self.text.end()).or(opened).or(found).or_else(control);
            Malformed::new(at.unwrap_or_default(), error.problem())
        })
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Node, Malformed> {
        let span = span(&event);
        if depth > DEEPEST {
            return Err(Malformed::too_deep(span.start));
        }
        let is_block = is_on_lines_below(&event);
        let (node, anchor) = match event.data {
            EventData::Scalar { anchor, tag, value, style, .. } => {
                let written = &self.text.bytes[span.clone()];
                // The span of a block has the empty lines after it, which are its own only if it keeps them.
                let written = if value.ends_with("\n\n") && is_block { written } else { written.trim_ascii_end() };
                if !written.is_empty() {
                    self.last_end = span.start + written.len();
                }
                let value = match style {
                    _ if tag.is_some() => Value::Verbatim(String::from_utf8_lossy(written).into_owned()),
                    ScalarStyle::Plain => plain(value),
                    _ => Value::Text(value),
                };
                (Node::Value(value), anchor)
            }
            EventData::Alias { anchor } if self.anchors.contains_key(&anchor) => {
                self.last_end = span.end;
                (Node::Value(Value::Verbatim(format!("*{anchor}"))), None)
            }
            EventData::SequenceStart { anchor, .. } => (self.list(is_block, depth)?, anchor),
            EventData::MappingStart { anchor, .. } => (self.map(span, is_block, depth)?.into(), anchor),
            _ => return Err(Malformed::new(span.start, "an alias has no anchor before it")),
        };
        if let Some(anchor) = anchor {
            let keys = match &node {
                Node::Map(map) => map.entries.keys().chain(&map.inherited).cloned().collect(),
                Node::Value(_) => HashSet::new(),
            };
            self.anchors.insert(anchor, keys);
        }
        Ok(node)
    }

    fn list(&mut self, is_block: bool, depth: usize) -> Result<Node, Malformed> {
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if event.data == EventData::SequenceEnd {
                self.close(&event, is_block);
                return Ok(Node::Value(Value::List(items)));
            }
            items.push(self.node(event, depth + 1)?.value());
        }
    }

    fn close(&mut self, event: &Event, is_block: bool) {
        if !is_block {
            self.last_end = self.last_end.max(span(event).end);
        }
    }

    fn map(&mut self, opening: Range<usize>, is_block: bool, depth: usize) -> Result<Map, Malformed> {
        let mut entries = Vec::new();
        let mut column = None;
        loop {
            let event = self.next()?;
            if event.data == EventData::MappingEnd {
                self.close(&event, is_block);
                break;
            }
            column = column.or(Some(event.start_mark.column as usize));
            entries.push(self.entry(event, is_block, depth + 1)?);
        }
        let mut map = if is_block {
            let end = entries.last().map_or(opening.end, |(_, last)| last.extents[0].end);
            Map::new(entries, lines(end, column.unwrap_or_default()))
        } else {
            Map::in_braces(entries, opening.end.saturating_sub(1)..self.last_end)
        };
        if let Some(merged) = map.entries.get(MERGE) {
            self.inherit(&merged.value(), &mut map.inherited);
            if self.merged_keys > MOST_MERGED_KEYS {
                return Err(Malformed::new(merged.start, format!("it merges more than {MOST_MERGED_KEYS} keys")));
            }
        }
        Ok(map)
    }

    fn inherit(&mut self, merged: &Value, keys: &mut HashSet<String>) {
        match merged {
            Value::Verbatim(alias) if self.merged_keys <= MOST_MERGED_KEYS => {
                let Some(anchored) = self.anchors.get(alias.trim_start_matches('*')) else { return };
                self.merged_keys += anchored.len();
                keys.extend(anchored.iter().cloned());
            }
            Value::List(several) => several.iter().for_each(|merged| self.inherit(merged, keys)),
            Value::Map(pairs) => keys.extend(pairs.iter().map(|(key, _)| key.clone())),
            _ => {}
        }
    }

    fn entry(&mut self, key: Event, is_block: bool, depth: usize) -> Result<(String, Entry), Malformed> {
        let text = self.text;
        let start = span(&key).start;
        let scalar = if let EventData::Scalar { value, .. } = &key.data { Some(value.clone()) } else { None };
        let key = self.node(key, depth)?;
        let name = scalar.unwrap_or_else(|| key.value().shown());
        let colon = text.skip_blanks(self.last_end.max(start));
        let has_colon = text.bytes.get(colon) == Some(&b':');
        let head_start = colon + usize::from(has_colon);
        self.last_end = head_start;
        let event = self.next()?;
        let value_start = span(&event).start;
        let is_below = is_on_lines_below(&event);
        let node = self.node(event, depth)?;
        let objection = (!has_colon).then_some("has no colon after it; write it as `key: value`");
        let mut entry = Entry { objection, ..Entry::new(node, start, None, None) };
        let value = head_start..self.last_end;
        if !is_block {
            entry.extents.push(start..value.end);
            entry.slots.push(value);
            return Ok((name, entry));
        }
        let end = self.end_of_lines()?;
        let key_line_end = text.content_end(head_start);
        entry.extents.push(text.line_start(start)..end);
        entry.slots = if !is_below && value_start <= key_line_end {
            let line_end = text.content_end(value.end);
            vec![value, line_end..line_end]
        } else {
            let rest = &text.bytes[head_start..key_line_end];
            let comment = rest.windows(2).position(|pair| is_blank(pair[0]) && pair[1] == b'#');
            let head = rest[..comment.unwrap_or(rest.len())].trim_ascii_end();
            let last_line = text.line_start(end - 1);
            vec![head_start..head_start + head.len(), key_line_end..text.content_end(last_line).max(key_line_end)]
        };
        Ok((name, entry))
    }

    /// Where the lines of the entry that was just read end. The comments after it go with what follows.
    fn end_of_lines(&mut self) -> Result<usize, Malformed> {
        let next = self.next()?;
        let next_line = self.text.line_start(span(&next).start.min(self.text.end()));
        self.peeked = Some(next);
        let own = self.text.line_end(self.last_end.saturating_sub(1));
        Ok(self.text.above(next_line, |line| line.is_empty() || line.starts_with(b"#")).max(own))
    }
}
