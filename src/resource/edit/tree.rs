//! The keys of a file with their places in its text, and what a format must do so that they can be edited.

use std::collections::HashSet;
use std::ops::Range;

use indexmap::IndexMap;

use super::text::{Splice, Text};
use super::value::Value;

pub const DEEPEST: usize = 64;

/// A key and its value. The file as a whole is one too.
#[derive(Debug)]
pub struct Entry {
    pub node: Node,
    /// Where its key starts.
    pub start: usize,
    /// The text that goes when it is removed: its whole lines, unless it is between braces. For a section, that is the
    /// header alone.
    pub extents: Vec<Range<usize>>,
    /// The text that says what its value is, without the comments beside it. A section has none.
    pub slots: Vec<Range<usize>>,
    /// Why it cannot be changed, as a phrase that follows its name.
    pub objection: Option<&'static str>,
}

#[derive(Debug)]
pub enum Node {
    Value(Value),
    Map(Box<Map>),
}

#[derive(Debug)]
pub struct Map {
    pub entries: IndexMap<String, Entry>,
    pub layout: Layout,
    /// Keys that it takes from elsewhere in the file, as through YAML's `<<`.
    pub inherited: HashSet<String>,
}

#[derive(Debug)]
pub enum Layout {
    Braces(Braces),
    /// A new line goes at `end`, and has `lead` before its key and `separator` after it.
    Lines {
        end: usize,
        lead: String,
        separator: String,
    },
    /// It has no text of its own, as TOML's table `a` where there is only `[a.b]`.
    Implied,
}

#[derive(Debug)]
pub struct Braces {
    pub open: usize,
    pub close: usize,
    /// Each key with its value, in the order of the text.
    pub members: Vec<Range<usize>>,
}

/// Why a text does not parse. The cause never quotes the text, which may hold secrets.
#[derive(Debug)]
pub struct Malformed {
    pub at: usize,
    pub cause: String,
}

impl Malformed {
    pub fn new(at: usize, cause: impl Into<String>) -> Self {
        Self { at, cause: cause.into() }
    }

    pub fn too_deep(at: usize) -> Self {
        Self::new(at, format!("it is nested deeper than the limit of {DEEPEST} levels"))
    }

    pub fn not_a_map(at: usize) -> Self {
        Self::new(at, "its top level is not a map, so it has no keys to edit")
    }
}

pub fn utf8(text: &Text) -> Result<&str, Malformed> {
    str::from_utf8(&text.bytes).map_err(|error| Malformed::new(error.valid_up_to(), "it is not UTF-8"))
}

impl Entry {
    pub fn new(node: Node, start: usize, extent: Option<Range<usize>>, slot: Option<Range<usize>>) -> Self {
        Self { node, start, extents: Vec::from_iter(extent), slots: Vec::from_iter(slot), objection: None }
    }

    /// A file whose keys are on lines of their own.
    pub fn of_file(map: Map) -> Self {
        Self::new(map.into(), 0, None, None)
    }

    /// One key from all the lines that set it.
    pub fn of_lines(lines: Vec<Self>) -> Self {
        Self {
            node: Node::Value(Value::of_lines(lines.iter().map(Self::value).collect())),
            start: lines.first().map_or(0, |line| line.start),
            extents: lines.iter().flat_map(|line| line.extents.clone()).collect(),
            slots: lines.iter().flat_map(|line| line.slots.clone()).collect(),
            objection: lines.iter().find_map(|line| line.objection),
        }
    }

    pub fn map(&self) -> Option<&Map> {
        match &self.node {
            Node::Map(map) => Some(map),
            Node::Value(_) => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.map()?.entries.get(key)
    }

    pub fn entries(&self) -> impl Iterator<Item = (&String, &Self)> {
        self.map().into_iter().flat_map(|map| &map.entries)
    }

    pub fn value(&self) -> Value {
        self.node.value()
    }

    /// Removes its lines, and those of all the keys in it.
    pub fn remove_lines(&self, out: &mut Output) {
        self.extents.iter().for_each(|extent| out.remove(extent.clone()));
        self.entries().for_each(|(_, entry)| entry.remove_lines(out));
    }
}

impl Node {
    pub fn value(&self) -> Value {
        match self {
            Self::Value(value) => value.clone(),
            Self::Map(map) => Value::Map(map.entries.iter().map(|(key, entry)| (key.clone(), entry.value())).collect()),
        }
    }
}

impl From<Map> for Node {
    fn from(map: Map) -> Self {
        Self::Map(Box::new(map))
    }
}

impl Map {
    pub fn new(entries: impl IntoIterator<Item = (String, Entry)>, layout: Layout) -> Self {
        let mut map = Self { entries: IndexMap::new(), layout, inherited: HashSet::new() };
        for (key, mut entry) in entries {
            if map.entries.contains_key(&key) {
                entry.objection = Some("is there twice, and programs differ on which counts; remove one");
            }
            map.entries.insert(key, entry);
        }
        map
    }

    /// `entries` are in the order of the text, and `braces` has both braces.
    pub fn in_braces(entries: Vec<(String, Entry)>, braces: Range<usize>) -> Self {
        let members = entries.iter().flat_map(|(_, entry)| entry.extents.clone()).collect();
        Self::new(entries, Layout::Braces(Braces { open: braces.start, close: braces.end.saturating_sub(1), members }))
    }
}

/// An entry that is about to change.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub text: &'a Text,
    pub root: &'a Entry,
    pub path: &'a [&'a str],
    pub entry: &'a Entry,
    /// It is a member of a map between braces.
    pub in_braces: bool,
}

#[derive(Default)]
pub struct Output {
    pub splices: Vec<Splice>,
    /// New sections, which go at the end of the file.
    pub sections: Vec<String>,
}

impl Output {
    pub fn replace(&mut self, range: Range<usize>, new: impl Into<Vec<u8>>) {
        self.splices.push(Splice(range, new.into()));
    }

    pub fn insert(&mut self, at: usize, new: impl Into<Vec<u8>>) {
        self.replace(at..at, new);
    }

    pub fn remove(&mut self, range: Range<usize>) {
        self.replace(range, "");
    }
}

/// One file format. Removing what `add` has added gives the same text back.
pub trait Syntax {
    /// The entry that it gives holds a map.
    fn parse(&self, text: &Text) -> Result<Entry, Malformed>;

    /// A declared value at `path` as this format would read it back, or why it cannot be written.
    fn admit(&self, path: &[&str], value: Value) -> Result<Value, String>;

    /// What a declared word stands for that has no quotes and may not be meant as text, such as `no` or `0.50`.
    fn unquoted(&self, word: &str) -> Result<Value, String> {
        Ok(Value::Text(word.to_owned()))
    }

    /// Gives the target, which has slots, another value.
    fn replace(&self, target: Target, value: &Value, out: &mut Output);

    /// Adds keys to the target's map.
    fn add(&self, target: Target, layout: &Layout, pairs: &[(String, Value)], out: &mut Output);

    /// Adjusts a map that is not between braces to the loss of some keys, whose own lines are removed already.
    fn after_removal(&self, _target: Target, _remaining: &[&Entry], _out: &mut Output) {}

    /// Programs that read it may ignore the letter case of keys, and a key is no substitute for a section.
    fn is_ini(&self) -> bool {
        false
    }
}
