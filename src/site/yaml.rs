//! YAML as a tree in which every value knows its place and every scalar is the text that was typed.
//!
//! Aliases and merge keys are expanded here, within a budget. No map has a key twice.

use std::sync::Arc;

use foldhash::{HashMap, HashMapExt};
use saphyr_parser::{Event, Parser, ScalarStyle, ScanError, StrInput, Tag};

use super::{Faults, keys};
use crate::source::{Fault, Place, Span};

pub const MAX_FILE: u64 = 128 << 20;
const MAX_DEPTH: usize = 64;
/// Aliases may add this many bytes of tree, and [`ALIAS_GROWTH`] more for each byte of the file, up to [`MAX_ALIASED`].
const ALIAS_ALLOWANCE: usize = 16 << 20;
const ALIAS_GROWTH: usize = 64;
const MAX_ALIASED: usize = 1 << 30;
/// Above this many keys, a map's duplicates are found by hashing.
const SMALL_MAP: usize = 16;

#[derive(Clone, Debug)]
pub struct Yaml {
    pub span: Span,
    pub data: Data,
    /// It is the value of a var, and is tagged `!merge`.
    pub merges: bool,
}

#[derive(Clone, Debug)]
pub enum Data {
    Scalar(Scalar),
    List(Box<[Yaml]>),
    Map(Box<[(Key, Yaml)]>),
}

#[derive(Clone, Debug)]
pub struct Scalar {
    pub text: Box<str>,
    /// It has no quotes, so it may be a number, a boolean or null.
    pub plain: bool,
    /// It is no template, whatever it holds.
    pub raw: bool,
}

#[derive(Clone, Debug)]
pub struct Key {
    pub span: Span,
    pub name: Scalar,
}

/// The same for two maps that are written alike, wherever they are.
pub fn digest(pairs: &[(Key, Yaml)]) -> crate::model::Digest {
    fn scalar(out: &mut Vec<u8>, Scalar { text, plain, raw }: &Scalar) {
        out.extend(
            [b's', u8::from(*plain), u8::from(*raw)].into_iter().chain(text.len().to_le_bytes()).chain(text.bytes()),
        );
    }
    fn map(out: &mut Vec<u8>, pairs: &[(Key, Yaml)]) {
        out.push(b'{');
        for (key, item) in pairs {
            scalar(out, &key.name);
            value(out, item);
        }
    }
    fn value(out: &mut Vec<u8>, yaml: &Yaml) {
        out.push(yaml.merges.into());
        match &yaml.data {
            Data::Scalar(text) => scalar(out, text),
            Data::List(items) => items.iter().for_each(|item| value(out, item)),
            Data::Map(pairs) => map(out, pairs),
        }
        out.push(b';');
    }
    let mut bytes = Vec::new();
    map(&mut bytes, pairs);
    crate::model::Digest::of(&bytes)
}

impl Key {
    /// The key of a field that a bare value stands for.
    pub fn named(name: &str, span: Span) -> Self {
        Self { span, name: Scalar { text: name.into(), plain: true, raw: false } }
    }
}

impl Scalar {
    pub fn is_null(&self) -> bool {
        self.plain && matches!(&*self.text, "" | "~" | "null" | "Null" | "NULL")
    }
}

impl Yaml {
    fn null(span: Span) -> Self {
        Self { span, data: Data::Scalar(Scalar { text: "".into(), plain: true, raw: false }), merges: false }
    }

    pub fn is_null(&self) -> bool {
        matches!(&self.data, Data::Scalar(scalar) if scalar.is_null())
    }

    /// What it is, for messages.
    pub fn noun(&self) -> &'static str {
        match self.data {
            Data::Scalar(_) => "a single value",
            Data::List(_) => "a list",
            Data::Map(_) => "a map",
        }
    }

    /// The bytes that a copy takes, and how deep it goes.
    fn measure(&self) -> (usize, usize) {
        let add = |(bytes, depth): (usize, usize), (more, below): (usize, usize)| (bytes + more, depth.max(below + 1));
        let own = (size_of::<(Key, Self)>(), 0);
        match &self.data {
            Data::Scalar(scalar) => (own.0 + scalar.text.len(), 0),
            Data::List(items) => items.iter().map(Self::measure).fold(own, add),
            Data::Map(pairs) => {
                pairs.iter().fold(own, |sum, (key, value)| add((sum.0 + key.name.text.len(), sum.1), value.measure()))
            }
        }
    }

    fn make_raw(&mut self) {
        match &mut self.data {
            Data::Scalar(scalar) => scalar.raw = true,
            Data::List(items) => items.iter_mut().for_each(Self::make_raw),
            Data::Map(pairs) => pairs.iter_mut().for_each(|(key, value)| {
                key.name.raw = true;
                value.make_raw();
            }),
        }
    }
}

/// `None` when the text is not YAML. A file with no document is null.
pub fn parse(file: &Arc<str>, text: &str, faults: &mut Faults) -> Option<Yaml> {
    let mut builder = Builder {
        parser: Parser::new_from_str(text),
        file,
        anchors: HashMap::new(),
        budget: (ALIAS_ALLOWANCE + ALIAS_GROWTH * text.len()).min(MAX_ALIASED),
        depth_of_vars: None,
        faults,
    };
    let tree = builder.stream(text);
    faults.check(tree)
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: &'a Arc<str>,
    anchors: HashMap<usize, (Yaml, (usize, usize))>,
    budget: usize,
    /// The depth of the vars' values, while a `vars` is being read.
    depth_of_vars: Option<usize>,
    faults: &'a mut Faults,
}

impl<'a> Builder<'a> {
    fn fault(&self, span: Span, message: impl Into<String>) -> Fault {
        Fault::new(Place { file: self.file.clone(), span }, message)
    }

    fn stream(&mut self, text: &str) -> Result<Yaml, Fault> {
        // The parser would take a NUL for the end of the file, and the rest of the site would be dropped.
        if let Some(offset) = text.find('\0') {
            let span = Span { line: text[..offset].matches('\n').count() as u32 + 1, column: 1, width: 0 };
            let help = "save the file as UTF-8, or restore it if it was damaged".to_owned();
            return Err(self.fault(span, "the file holds a NUL byte").help(help));
        }
        let mut document = Yaml::null(Span::default());
        loop {
            match self.next()? {
                (Event::StreamEnd, _) => return Ok(document),
                (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd | Event::Nothing, _) => {}
                (event, span) => match self.value(event, span, 0)? {
                    next if next.is_null() => {}
                    next if document.is_null() => document = next,
                    _ => {
                        let help = "take out the `---` above it, or move the rest into a module".to_owned();
                        return Err(self.fault(span, "a second YAML document starts here").help(help));
                    }
                },
            }
        }
    }

    fn next(&mut self) -> Result<(Event<'a>, Span), Fault> {
        let Some(next) = self.parser.next_event() else { return Ok((Event::StreamEnd, Span::default())) };
        let (event, saphyr_parser::Span { start, end }) = next.map_err(|error| self.malformed(&error))?;
        let width = if start.line() == end.line() { end.col().saturating_sub(start.col()) } else { 0 };
        Ok((event, Span { line: start.line() as u32, column: start.col() as u32 + 1, width: width as u32 }))
    }

    fn malformed(&self, error: &ScanError) -> Fault {
        let span = Span { line: error.marker().line() as u32, column: error.marker().col() as u32 + 1, width: 1 };
        let help = if error.info().contains("tab") {
            "indent with spaces"
        } else {
            "check the indentation, and put quotes around a value that holds `: ` or starts with `{{`, `*` or `%`"
        };
        self.fault(span, format!("this is not valid YAML: {}", error.info())).help(help.to_owned())
    }

    fn value(&mut self, event: Event<'a>, span: Span, depth: usize) -> Result<Yaml, Fault> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep(span));
        }
        let (data, anchor, tag) = match event {
            Event::Alias(anchor) => return self.alias(anchor, span, depth),
            Event::Scalar(text, style, anchor, tag) => {
                let scalar = Scalar { text: Box::from(&*text), plain: style == ScalarStyle::Plain, raw: false };
                (Data::Scalar(scalar), anchor, tag)
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.map(depth)?, anchor, tag),
            _ => return Err(self.fault(span, "this is not valid YAML: a value is missing")),
        };
        let span = if matches!(data, Data::Scalar(_)) { span } else { Span { width: 0, ..span } };
        let mut value = Yaml { span, data, merges: false };
        if let Some(tag) = tag {
            self.tag(&mut value, &tag, depth);
        }
        if anchor != 0 {
            let size = value.measure();
            self.spend(size.0, span)?;
            self.anchors.insert(anchor, (value.clone(), size));
        }
        Ok(value)
    }

    fn too_deep(&self, span: Span) -> Fault {
        self.fault(span, format!("this is nested deeper than the limit of {MAX_DEPTH} levels"))
    }

    fn spend(&mut self, bytes: usize, span: Span) -> Result<(), Fault> {
        let over = || self.fault(span, "aliases expand past the limit for a file of this size");
        self.budget = self.budget.checked_sub(bytes).ok_or_else(over)?;
        Ok(())
    }

    fn alias(&mut self, anchor: usize, span: Span, depth: usize) -> Result<Yaml, Fault> {
        let Some((_, (bytes, height))) = self.anchors.get(&anchor) else {
            return Err(self.fault(span, "this alias is inside the value that it stands for"));
        };
        if depth + height > MAX_DEPTH {
            return Err(self.too_deep(span));
        }
        self.spend(*bytes, span)?;
        Ok(self.anchors[&anchor].0.clone())
    }

    fn tag(&mut self, value: &mut Yaml, tag: &Tag, depth: usize) {
        match (tag.is_yaml_core_schema(), tag.suffix.as_str(), &mut value.data) {
            (false, "raw", _) => value.make_raw(),
            (false, "merge", _) if self.depth_of_vars == Some(depth) => value.merges = true,
            (false, "merge", _) => {
                let help = "put it right after the name of a var; it then merges at every depth".to_owned();
                self.faults.push(self.fault(value.span, "`!merge` goes only on the whole value of a var").help(help));
            }
            (true, "str", Data::Scalar(scalar)) => scalar.plain = false,
            (true, "int" | "float" | "bool" | "null" | "map" | "seq", _) => {}
            (_, name, _) => {
                let help =
                    "the only tags are `!raw` and `!merge`; put quotes around a value that starts with `!`".to_owned();
                self.faults.push(self.fault(value.span, format!("unknown tag `!{name}`")).help(help));
            }
        }
    }

    fn list(&mut self, depth: usize) -> Result<Data, Fault> {
        let mut items = Vec::new();
        loop {
            match self.next()? {
                (Event::SequenceEnd, _) => return Ok(Data::List(items.into())),
                (event, span) => items.push(self.value(event, span, depth + 1)?),
            }
        }
    }

    fn map(&mut self, depth: usize) -> Result<Data, Fault> {
        let mut pairs = Vec::new();
        loop {
            let key = match self.next()? {
                (Event::MappingEnd, _) => break,
                (event, span) => self.value(event, span, depth + 1)?,
            };
            let Data::Scalar(name) = key.data else {
                let help = "put quotes around a name or a value that starts with `{{`".to_owned();
                return Err(self.fault(key.span, format!("a key cannot be {}", key.noun())).help(help));
            };
            let (event, span) = self.next()?;
            let outer = self.depth_of_vars;
            self.depth_of_vars = outer.or((&*name.text == keys::VARS.name).then_some(depth + 2));
            let mut value = self.value(event, span, depth + 1)?;
            self.depth_of_vars = outer;
            if matches!(&value.data, Data::Scalar(scalar) if scalar.plain && scalar.text.is_empty()) {
                value.span = key.span;
            }
            pairs.push((Key { span: key.span, name }, value));
        }
        for (again, first) in take_repeats(&mut pairs) {
            let Key { span, name } = again;
            let message = format!("the key `{}` is here twice, on lines {} and {}", name.text, first.line, span.line);
            self.faults.push(self.fault(span, message).help("keep one, or join the two".to_owned()));
        }
        if let Some(at) = pairs.iter().position(|(key, _)| key.name.plain && &*key.name.text == "<<") {
            let (_, merged) = pairs.remove(at);
            self.merge(&mut pairs, merged);
            take_repeats(&mut pairs);
        }
        Ok(Data::Map(pairs.into()))
    }

    fn merge(&mut self, pairs: &mut Vec<(Key, Yaml)>, merged: Yaml) {
        match merged.data {
            Data::Map(more) => pairs.extend(more),
            Data::List(maps) => maps.into_iter().for_each(|map| self.merge(pairs, map)),
            Data::Scalar(_) => self.faults.push(self.fault(merged.span, "`<<` takes a map or a list of maps")),
        }
    }
}

/// Takes out each pair whose key came earlier, and gives its key with the place of the first.
fn take_repeats(pairs: &mut Vec<(Key, Yaml)>) -> Vec<(Key, Span)> {
    let mut firsts = HashMap::with_capacity(if pairs.len() > SMALL_MAP { pairs.len() } else { 0 });
    let mut repeats = Vec::new();
    for (index, (key, _)) in pairs.iter().enumerate() {
        let first = match pairs.len() {
            ..=SMALL_MAP => pairs.iter().position(|(other, _)| other.name.text == key.name.text).unwrap_or(index),
            _ => *firsts.entry(&*key.name.text).or_insert(index),
        };
        if first != index {
            repeats.push((index, pairs[first].0.span));
        }
    }
    if repeats.is_empty() {
        return Vec::new();
    }
    let mut indexes = 0..;
    let taken = pairs.extract_if(.., |_| {
        indexes.next().is_some_and(|index| repeats.binary_search_by_key(&index, |(index, _)| *index).is_ok())
    });
    taken.zip(&repeats).map(|((key, _), (_, first))| (key, *first)).collect()
}
