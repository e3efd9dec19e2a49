//! A parsed file, and changing its keys.
//!
//! Only the text of the keys that change is touched. The result is parsed again, and is refused unless those keys have
//! their new values and all the others still have theirs.

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow, bail, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::formats::{Format, braces};
use super::text::Text;
use super::tree::{Entry, Layout, Malformed, Map, Node, Output, Target};
use super::value::{Value, dotted};

/// What is to become of a key.
#[derive(Clone, Debug)]
pub enum Action {
    Put(Value),
    Restore(Saved),
    Remove,
    /// It is a map, and some of its keys have actions. With none, it only has to be a map.
    Within(Actions),
}

pub type Actions = IndexMap<String, Action>;

/// A key's value, and how it was written.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Saved {
    pub value: Value,
    slots: Vec<ByteBuf>,
}

#[derive(Debug)]
pub struct Document {
    format: Format,
    pub text: Text,
    pub root: Entry,
}

/// Keys are added before others are removed, so that a map is not empty in between and keeps its layout.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Removes the sections whose place another value takes.
    Clear,
    Write,
    Remove,
}

impl Saved {
    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }
}

impl Action {
    /// Whether it gives this key a value, or makes it a map.
    pub fn sets(&self, key: &[String]) -> bool {
        match (self, key) {
            (_, []) => self.value().is_some(),
            (Self::Within(actions), [first, rest @ ..]) => actions.get(first).is_some_and(|action| action.sets(rest)),
            _ => false,
        }
    }

    /// Every key that it [sets](Self::sets), the top of the file included.
    pub fn keys_set(&self) -> Vec<Vec<String>> {
        let mut keys = Vec::from_iter(self.sets(&[]).then(Vec::new));
        if let Self::Within(actions) = self {
            for (name, action) in actions {
                keys.extend(action.keys_set().into_iter().map(|key| [vec![name.clone()], key].concat()));
            }
        }
        keys
    }

    /// The keys of the maps in `entry` whose place it gives to a value.
    pub fn maps_replaced(&self, entry: &Entry) -> Vec<Vec<String>> {
        let Self::Within(actions) = self else {
            return Vec::from_iter((matches!(self, Self::Put(_)) && entry.map().is_some()).then(Vec::new));
        };
        let mut keys = Vec::new();
        for (name, action) in actions {
            let inside = entry.get(name).into_iter().flat_map(|entry| action.maps_replaced(entry));
            keys.extend(inside.map(|key| [vec![name.clone()], key].concat()));
        }
        keys
    }

    /// Of several actions for one key that is not a map, the first counts.
    pub fn all_of<'a>(actions: impl Iterator<Item = &'a Self>) -> Self {
        let mut all = Self::Within(Actions::new());
        actions.for_each(|action| all.add(action));
        all
    }

    fn add(&mut self, other: &Self) {
        let (Self::Within(own), Self::Within(others)) = (self, other) else { return };
        for (name, action) in others {
            own.entry(name.clone()).and_modify(|known| known.add(action)).or_insert_with(|| action.clone());
        }
    }

    fn holds_at(&self, entry: Option<&Entry>) -> bool {
        match (self, entry) {
            (Self::Within(actions), Some(entry)) if entry.map().is_some() => {
                actions.iter().all(|(name, action)| action.holds_at(entry.get(name)))
            }
            (Self::Within(_), _) => self.value().is_none(),
            _ => self.value() == entry.map(Entry::value),
        }
    }

    /// The value that it gives a key that is missing.
    pub fn value(&self) -> Option<Value> {
        match self {
            Self::Put(value) | Self::Restore(Saved { value, .. }) => Some(value.clone()),
            Self::Remove => None,
            Self::Within(actions) => {
                let pairs: Vec<_> = actions.iter().filter_map(|(key, it)| Some((key.clone(), it.value()?))).collect();
                (actions.is_empty() || !pairs.is_empty()).then_some(Value::Map(pairs))
            }
        }
    }
}

impl Document {
    pub fn parse(format: Format, bytes: Vec<u8>) -> Result<Self> {
        let is_wide = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
        ensure!(!is_wide, "it is in UTF-16; convert it to UTF-8");
        Self::of_text(format, Text::new(bytes))
    }

    fn of_text(format: Format, text: Text) -> Result<Self> {
        let root = match text.bytes.iter().position(|byte| *byte == 0) {
            Some(at) => Err(Malformed::new(at, "it holds a NUL byte")),
            None => format.syntax().parse(&text),
        };
        let explain = |Malformed { at, cause }| {
            anyhow!("line {} cannot be read as {}: {cause}", text.line_number(at), format.name())
        };
        Ok(Self { format, root: root.map_err(explain)?, text })
    }

    /// `None` if the file has nothing but comments.
    pub fn top(&self) -> Option<&Entry> {
        (self.root.entries().next().is_some() || !self.root.extents.is_empty()).then_some(&self.root)
    }

    pub fn save(&self, entry: &Entry) -> Saved {
        let slots = entry.slots.iter().map(|slot| self.text.bytes[slot.clone()].to_vec().into());
        Saved { value: entry.value(), slots: slots.collect() }
    }

    /// Whether the keys of a declared action have their values. It looks at no other key.
    pub fn holds(&self, action: &Action) -> bool {
        action.holds_at(Some(&self.root))
    }

    /// `None` if there is nothing to do.
    pub fn edited(&self, action: &Action) -> Result<Option<Self>> {
        if self.pending(action)?.is_none() {
            return Ok(None);
        }
        // A value's old text may not fit any more, as when the lines around it were indented differently since.
        self.attempt(action, true).or_else(|_| self.attempt(action, false)).map(Some)
    }

    fn attempt(&self, action: &Action, reuse_text: bool) -> Result<Self> {
        let unsafe_edit = "it is written in a way that Holdfast cannot edit without changing other keys too";
        let mut edited: Option<Self> = None;
        // A TOML table may go with its last key, and then has to be written again.
        for phase in [Phase::Clear, Phase::Write, Phase::Remove, Phase::Write] {
            let current = edited.as_ref().unwrap_or(self);
            let Some(pending) = current.pending(action)? else { break };
            let mut writer = Writer { document: current, phase, reuse_text, out: Output::default() };
            writer.root(&pending);
            if let Some(text) = writer.finish() {
                edited = Some(Self::of_text(self.format, text).context(unsafe_edit)?);
            }
        }
        let edited = edited.context(unsafe_edit)?;
        ensure!(edited.pending(action)?.is_none(), unsafe_edit);
        ensure!(same_elsewhere(action, Some(&self.root), Some(&edited.root)), unsafe_edit);
        Ok(edited)
    }

    /// The part of `action` that does not hold yet.
    fn pending(&self, action: &Action) -> Result<Option<Action>> {
        let entry = if matches!(action, Action::Remove) { self.top() } else { Some(&self.root) };
        self.pending_at(&mut Vec::new(), action, entry)
    }

    fn pending_at<'a>(
        &self,
        path: &mut Vec<&'a str>,
        action: &'a Action,
        entry: Option<&Entry>,
    ) -> Result<Option<Action>> {
        let Some(entry) = entry else {
            let as_one = || action.value().map(Action::Put);
            return Ok(if matches!(action, Action::Restore(_)) { Some(action.clone()) } else { as_one() });
        };
        if let Some(objection) = entry.objection {
            return Err(self.refusal(path, entry, objection));
        }
        let pending = match (action, &entry.node) {
            (Action::Within(actions), Node::Map(map)) => return self.pending_within(path, actions, map),
            (Action::Within(_), Node::Value(Value::List(items))) if !items.is_empty() => {
                return Err(self.refusal(path, entry, "is a list, which has no keys; set the whole list"));
            }
            (Action::Within(_), Node::Value(Value::Verbatim(_))) => {
                return Err(self.refusal(
                    path,
                    entry,
                    "is not written out as a map, so its keys cannot be edited here",
                ));
            }
            (Action::Within(_), _) => action.value().map(Action::Put),
            _ => (action.value() != Some(entry.value())).then(|| action.clone()),
        };
        if let Some(value) = pending.as_ref().and_then(Action::value).filter(|_| self.format.syntax().is_ini())
            && matches!(value, Value::Map(_)) != entry.map().is_some()
        {
            let is = if entry.map().is_some() { "is a section, not a key" } else { "is a key, not a section" };
            return Err(self.refusal(path, entry, is));
        }
        Ok(pending)
    }

    fn pending_within<'a>(&self, path: &mut Vec<&'a str>, actions: &'a Actions, map: &Map) -> Result<Option<Action>> {
        let in_any_case = map.entries.iter().filter(|_| self.format.syntax().is_ini());
        let in_any_case: HashMap<_, _> = in_any_case.map(|(key, entry)| (key.to_lowercase(), entry)).collect();
        let mut pending = Actions::new();
        for (key, action) in actions {
            path.push(key);
            let entry = map.entries.get(key);
            if entry.is_none() && !matches!(action, Action::Restore(_)) {
                if let Some(other) = in_any_case.get(&key.to_lowercase()) {
                    return Err(self.refusal(
                        path,
                        other,
                        "is there in another letter case; spell it as the file does",
                    ));
                }
                if map.inherited.contains(key) && matches!(action, Action::Within(_)) {
                    bail!("`{}` comes from a `<<` merge; edit it where its anchor is", dotted(path));
                }
            }
            pending.extend(self.pending_at(path, action, entry)?.map(|action| (key.clone(), action)));
            path.pop();
        }
        Ok((!pending.is_empty()).then_some(Action::Within(pending)))
    }

    /// Fails if a key that `action` removes would still be there for the file's reader.
    pub fn refuse_inherited(&self, action: &Action) -> Result<()> {
        fn check(action: &Action, entry: &Entry) -> Result<()> {
            let (Action::Within(actions), Some(map)) = (action, entry.map()) else { return Ok(()) };
            actions.iter().try_for_each(|(key, action)| {
                let stays = matches!(action, Action::Remove) && map.inherited.contains(key);
                ensure!(!stays, "`{key}` comes from a `<<` merge; unset it where its anchor is");
                map.entries.get(key).map_or(Ok(()), |entry| check(action, entry))
            })
        }
        check(action, &self.root)
    }

    fn refusal(&self, path: &[&str], entry: &Entry, objection: &str) -> anyhow::Error {
        anyhow!("on line {}, `{}` {objection}", self.text.line_number(entry.start), dotted(path))
    }
}

/// Whether the keys that `action` does not name are the same in both.
fn same_elsewhere(action: &Action, before: Option<&Entry>, after: Option<&Entry>) -> bool {
    let Action::Within(actions) = action else { return true };
    let others = |entry: Option<&Entry>| {
        let others = entry.into_iter().flat_map(Entry::entries).filter(|(key, _)| !actions.contains_key(*key));
        Value::Map(others.map(|(key, entry)| (key.clone(), entry.value())).collect())
    };
    let inside = |(key, action): (&String, _)| {
        same_elsewhere(action, before.and_then(|it| it.get(key)), after.and_then(|it| it.get(key)))
    };
    others(before) == others(after) && actions.iter().all(inside)
}

/// Turns pending actions into the splices of one phase.
struct Writer<'a> {
    document: &'a Document,
    phase: Phase,
    reuse_text: bool,
    out: Output,
}

impl Writer<'_> {
    fn root(&mut self, action: &Action) {
        let Document { text, root, .. } = self.document;
        let target = Target { text, root, path: &[], entry: root, in_braces: false };
        match action {
            Action::Within(actions) => self.within(target, actions),
            _ if self.phase != Phase::Remove => {}
            Action::Restore(saved) if !root.slots.is_empty() => self.restore(root, saved),
            _ => root.remove_lines(&mut self.out),
        }
    }

    fn within(&mut self, parent: Target, actions: &Actions) {
        let Some(map) = parent.entry.map() else { return };
        let syntax = self.document.format.syntax();
        let mut added = Vec::new();
        let mut removed = Vec::new();
        for (key, action) in actions {
            let Some(entry) = map.entries.get(key) else {
                added.extend(action.value().map(|value| (key.clone(), value)));
                continue;
            };
            let path = [parent.path, &[key.as_str()]].concat();
            let target = Target { path: &path, entry, in_braces: matches!(map.layout, Layout::Braces(_)), ..parent };
            match (action, self.phase) {
                (Action::Within(actions), _) => self.within(target, actions),
                (Action::Remove, Phase::Remove) => removed.push(entry),
                (Action::Put(_) | Action::Restore(_), Phase::Clear) if entry.slots.is_empty() => removed.push(entry),
                (Action::Restore(saved), Phase::Write) if self.reuse_text && saved.slots.len() == entry.slots.len() => {
                    self.restore(entry, saved);
                }
                (Action::Put(value) | Action::Restore(Saved { value, .. }), Phase::Write)
                    if !entry.slots.is_empty() =>
                {
                    syntax.replace(target, value, &mut self.out);
                }
                _ => {}
            }
        }
        if self.phase == Phase::Write && !added.is_empty() {
            syntax.add(parent, &map.layout, &added, &mut self.out);
        }
        if !removed.is_empty() {
            self.remove(parent, map, &removed);
        }
    }

    fn restore(&mut self, entry: &Entry, saved: &Saved) {
        for (slot, old) in entry.slots.iter().zip(&saved.slots) {
            self.out.replace(slot.clone(), &old[..]);
        }
    }

    fn remove(&mut self, parent: Target, map: &Map, removed: &[&Entry]) {
        let mut starts: Vec<usize> = removed.iter().map(|entry| entry.start).collect();
        starts.sort_unstable();
        let goes = |start: usize| starts.binary_search(&start).is_ok();
        if let Layout::Braces(braces) = &map.layout {
            return braces::remove(parent.text, braces, goes, &mut self.out);
        }
        removed.iter().for_each(|entry| entry.remove_lines(&mut self.out));
        let remaining: Vec<&Entry> = map.entries.values().filter(|entry| !goes(entry.start)).collect();
        self.document.format.syntax().after_removal(parent, &remaining, &mut self.out);
    }

    /// `None` if this phase changes nothing.
    fn finish(mut self) -> Option<Text> {
        let text = &self.document.text;
        for section in std::mem::take(&mut self.out.sections) {
            let is_first = text.bytes.is_empty() && self.out.splices.is_empty();
            self.out.insert(text.end(), [if is_first { "" } else { text.eol }, &section].concat());
        }
        (!self.out.splices.is_empty()).then(|| {
            let mut text = text.clone();
            text.splice(self.out.splices);
            text
        })
    }
}
