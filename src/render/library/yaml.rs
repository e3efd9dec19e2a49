//! YAML 1.1, as Ansible reads and writes it. The emitter is a port of the one that it uses.

use std::collections::HashMap;

use indexmap::IndexMap;
use libyaml_safer::{Emitter, Encoding, Event, MappingStyle, ScalarStyle, SequenceStyle};
use minijinja::Value;
use saphyr_parser::{Event as Parsed, Parser, StrInput};

use super::call::{Call, Entry};
use super::json;
use crate::render::budget::{self, Outcome, invalid};
use crate::render::weight::whole;
use crate::render::{print, value, yaml_scalar};

pub(super) const FILTERS: &[Entry] =
    &[("to_yaml", to_yaml), ("to_nice_yaml", to_yaml), ("from_yaml", from_yaml), ("from_yaml_all", from_yaml)];

const MAX_DEPTH: usize = 64;

fn to_yaml(call: &mut Call) -> Outcome {
    let is_nice = call.name == "to_nice_yaml";
    let [indent, width, sorts_keys, flow, has_start, has_end, style] = call.take([
        "indent",
        "width",
        "sort_keys",
        "default_flow_style",
        "explicit_start",
        "explicit_end",
        "default_style",
    ])?;
    if style.given().is_some() {
        return Err(invalid("`default_style` is not supported"));
    }
    // Every item and every word may start a line, which is indented by up to 9 for each level.
    let weight = call.weight;
    budget::make(weight.items + weight.text / 2, 8 + weight.depth * indent.count_or(4)?.min(9))?;
    let mut out = Vec::new();
    let mut emitter = Emitter::new();
    emitter.set_output_string(&mut out);
    emitter.set_unicode(true);
    emitter.set_indent(i32::try_from(indent.int_or(if is_nice { 4 } else { 2 })?).unwrap_or(2));
    emitter.set_width(if width.given().is_some() { width.float()? as i32 } else { 80 });
    let flow = flow.given().map(value::truth).or(is_nice.then_some(false));
    let mut writer = Writer { emitter, sorts_keys: sorts_keys.flag_or(true), flow };
    writer.emit(Event::stream_start(Encoding::Utf8))?;
    writer.emit(Event::document_start(None, &[], !has_start.flag_or(false)))?;
    writer.value(&call.value)?;
    writer.emit(Event::document_end(!has_end.flag_or(false)))?;
    writer.emit(Event::stream_end())?;
    drop(writer);
    String::from_utf8(out).map(Value::from).map_err(invalid)
}

struct Writer<'w> {
    emitter: Emitter<'w>,
    sorts_keys: bool,
    /// Whether containers are written in brackets; `None` for only those that hold no others.
    flow: Option<bool>,
}

impl Writer<'_> {
    fn emit(&mut self, event: Event) -> Outcome<()> {
        self.emitter.emit(event).map_err(invalid)
    }

    fn value(&mut self, value: &Value) -> Outcome<()> {
        let pairs = json::entries(value, self.sorts_keys);
        let is_map = pairs.is_some();
        let parts: Vec<Value> = match pairs {
            Some(pairs) => pairs.into_iter().flat_map(|(key, item)| [key, item]).collect(),
            None if value::is_list(value) => value::items(value).collect(),
            None => return self.scalar(value),
        };
        let is_flow = self.flow.unwrap_or_else(|| parts.iter().all(|part| value::text(part).is_some()));
        self.emit(match (is_map, is_flow) {
            (true, true) => Event::mapping_start(None, None, true, MappingStyle::Flow),
            (true, false) => Event::mapping_start(None, None, true, MappingStyle::Block),
            (false, true) => Event::sequence_start(None, None, true, SequenceStyle::Flow),
            (false, false) => Event::sequence_start(None, None, true, SequenceStyle::Block),
        })?;
        parts.iter().try_for_each(|part| self.value(part))?;
        self.emit(if is_map { Event::mapping_end() } else { Event::sequence_end() })
    }

    fn scalar(&mut self, value: &Value) -> Outcome<()> {
        let text = match (value.as_str(), print::as_float(value)) {
            (Some(text), _) => text.to_owned(),
            (_, Some(number)) => match print::float(number) {
                text if !number.is_finite() => text.replace("inf", ".inf").replace("nan", ".nan"),
                text if text.contains('.') => text,
                text => text.replace('e', ".0e"),
            },
            _ if value.is_none() => "null".to_owned(),
            _ => value::text(value).ok_or_else(|| invalid("this cannot be written as YAML"))?.to_lowercase(),
        };
        let is_date = value::unquoted(value).is_some_and(yaml_scalar::is_time);
        let needs_quotes = value.as_str().is_some_and(reads_as_another_type) && !is_date;
        self.emit(Event::scalar(None, None, &text, !needs_quotes, true, ScalarStyle::Plain))
    }
}

fn reads_as_another_type(text: &str) -> bool {
    yaml_scalar::is_time(text) || matches!(text, "<<" | "=") || yaml_scalar::read(text).is_some()
}

fn from_yaml(call: &mut Call) -> Outcome {
    call.take([])?;
    let Some(text) = call.value.as_str() else { return Ok(call.value.clone()) };
    budget::make(text.len(), 16)?;
    let mut reader = Reader { parser: Parser::new_from_str(text), anchors: HashMap::new() };
    let mut documents = Vec::new();
    loop {
        match reader.next()? {
            Parsed::StreamEnd => break,
            Parsed::StreamStart | Parsed::DocumentStart(_) | Parsed::DocumentEnd | Parsed::Nothing => {}
            event => documents.push(reader.node(event, 0)?),
        }
    }
    match documents.len() {
        _ if call.name == "from_yaml_all" => Ok(Value::from(documents)),
        ..=1 => Ok(documents.pop().unwrap_or(Value::from(()))),
        _ => Err(invalid("the text has several YAML documents; use `from_yaml_all`")),
    }
}

struct Reader<'t> {
    parser: Parser<'t, StrInput<'t>>,
    anchors: HashMap<usize, Value>,
}

impl<'t> Reader<'t> {
    fn next(&mut self) -> Outcome<Parsed<'t>> {
        let malformed = |error| invalid(format!("`from_yaml` was not given YAML: {error}"));
        self.parser.next_event().map_or(Ok(Parsed::StreamEnd), |next| next.map(|(event, _)| event).map_err(malformed))
    }

    fn node(&mut self, event: Parsed<'t>, depth: usize) -> Outcome {
        let (value, anchor) = match event {
            _ if depth > MAX_DEPTH => {
                return Err(invalid(format!("the YAML is nested past the limit of {MAX_DEPTH} levels")));
            }
            // Weighing it bounds how far aliases expand, and how deep.
            Parsed::Alias(anchor) => {
                return whole(self.anchors.get(&anchor).ok_or_else(|| invalid("the YAML holds itself"))?);
            }
            Parsed::Scalar(text, style, anchor, tag) => {
                let is_plain = style == saphyr_parser::ScalarStyle::Plain && tag.is_none_or(|tag| tag.suffix != "str");
                (yaml_scalar::read(&text).filter(|_| is_plain).unwrap_or_else(|| Value::from(&*text)), anchor)
            }
            Parsed::SequenceStart(anchor, _) => (Value::from(self.parts(depth)?), anchor),
            Parsed::MappingStart(anchor, _) => (map_of(&self.parts(depth)?), anchor),
            _ => return Err(invalid("the YAML ends too soon")),
        };
        if anchor != 0 {
            self.anchors.insert(anchor, value.clone());
        }
        Ok(value)
    }

    fn parts(&mut self, depth: usize) -> Outcome<Vec<Value>> {
        let mut parts = Vec::new();
        loop {
            match self.next()? {
                Parsed::SequenceEnd | Parsed::MappingEnd => return Ok(parts),
                event => parts.push(self.node(event, depth + 1)?),
            }
        }
    }
}

/// From keys and values in turn. What `<<` merges in comes first, and gives way to the map's own keys.
fn map_of(parts: &[Value]) -> Value {
    let (merges, own): (Vec<_>, Vec<_>) = parts.chunks_exact(2).partition(|pair| pair[0].as_str() == Some("<<"));
    let mut map = IndexMap::new();
    for merge in merges {
        let sources =
            if value::is_list(&merge[1]) { value::items(&merge[1]).collect() } else { vec![merge[1].clone()] };
        sources.iter().rev().for_each(|source| map.extend(value::pairs(source).into_iter().flatten()));
    }
    map.extend(own.iter().map(|pair| (pair[0].clone(), pair[1].clone())));
    Value::from_object(map)
}
