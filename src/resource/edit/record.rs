//! What keys were before an edit, so that they can go back in a file that others have edited since.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::document::{Action, Actions, Document, Saved};
use super::tree::Entry;
use super::value::Value;

/// How many of its values a key is still recognised by.
const REMEMBERED: usize = 4;

/// The way to a key from the top of the file.
pub type Key = Vec<String>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Records(pub BTreeMap<Key, Record>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// `None` if the key was missing.
    pub was: Option<Saved>,
    /// What Holdfast has made of it, the latest last. A map that was made to hold other keys is here as an empty one.
    placed: Vec<Placed>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Placed {
    Nothing,
    Value(Value),
}

impl From<Option<Value>> for Placed {
    fn from(value: Option<Value>) -> Self {
        value.map_or(Self::Nothing, Self::Value)
    }
}

impl Record {
    /// For a map that another edit has made, and that the last of its users is to remove.
    pub fn of_made_map() -> Self {
        Self { was: None, placed: vec![Placed::Value(Value::EMPTY_MAP)] }
    }

    pub fn is_map(&self) -> bool {
        self.placed.last() == Some(&Placed::Value(Value::EMPTY_MAP))
    }

    /// A map that had keys went back to being the empty one that it first was.
    pub fn is_emptied_map(&self) -> bool {
        self.is_map() && matches!(&self.was, Some(Saved { value: Value::Map(pairs), .. }) if !pairs.is_empty())
    }

    pub fn is_removal(&self) -> bool {
        self.placed == [Placed::Nothing]
    }

    /// Makes this, the first record of a key, answer for what a later one placed too.
    pub fn extend(&mut self, later: Self) {
        self.placed.retain(|placed| !later.placed.contains(placed));
        self.placed.extend(later.placed);
        self.placed.drain(..self.placed.len().saturating_sub(REMEMBERED));
    }

    /// Spares a copy of a map with keys, which each of the many edits that share it would make.
    fn way_back_from(&self, entry: Option<&Entry>) -> Option<Action> {
        let has_keys = |placed: &Placed| matches!(placed, Placed::Value(Value::Map(pairs)) if !pairs.is_empty());
        let may_match = entry.is_none_or(|it| it.entries().next().is_none()) || self.placed.iter().any(has_keys);
        may_match.then(|| self.way_back(entry.map(Entry::value)))?
    }

    fn way_back(&self, current: Option<Value>) -> Option<Action> {
        self.placed.contains(&current.into()).then(|| self.was.clone().map_or(Action::Remove, Action::Restore))
    }
}

impl Records {
    /// The keys that `action` is about, as they are in `document`.
    pub fn of(document: &Document, action: &Action) -> Self {
        let mut records = Self::default();
        // The top of a file cannot be put back as one value, so emptying it counts as removing each of its keys.
        let each_key = (!matches!(action, Action::Within(_)))
            .then(|| Action::Within(document.root.entries().map(|(key, _)| (key.clone(), Action::Remove)).collect()));
        records.note(document, &mut Vec::new(), each_key.as_ref().unwrap_or(action), document.top());
        records
    }

    fn note(&mut self, document: &Document, key: &mut Key, action: &Action, entry: Option<&Entry>) {
        let record =
            |placed: Option<Value>| Record { was: entry.map(|it| document.save(it)), placed: vec![placed.into()] };
        let Action::Within(actions) = action else {
            self.0.insert(key.clone(), record(action.value()));
            return;
        };
        // An empty `{}` may change its layout as it is filled, which a section does not.
        let stays = entry.is_some_and(|it| it.map().is_some_and(|map| !map.entries.is_empty() || it.slots.is_empty()));
        if !stays && action.value().is_some() {
            self.0.insert(key.clone(), record(Some(Value::EMPTY_MAP)));
        }
        for (name, action) in actions {
            key.push(name.clone());
            self.note(document, key, action, entry.and_then(|entry| entry.get(name)));
            key.pop();
        }
    }

    /// The stages of many edits as those of one: the keys that were given up, and then those that were declared.
    pub fn merge<'a>(edits: impl Iterator<Item = &'a [Self]>) -> [Self; 2] {
        let mut merged = <[Self; 2]>::default();
        for stages in edits {
            merged.iter_mut().rev().zip(stages.iter().rev()).for_each(|(all, own)| all.0.extend(own.0.clone()));
        }
        merged
    }

    /// Takes back the keys that still are as Holdfast left them. Those that others have changed since are theirs.
    pub fn release(&self, document: &Document) -> Option<Action> {
        release(&Vec::from_iter(&self.0), 0, Some(&document.root))
    }
}

/// `records` are in order, and are those at and under the key of `entry`, which is `depth` names long.
fn release(records: &[(&Key, &Record)], depth: usize, entry: Option<&Entry>) -> Option<Action> {
    let own = records.first().filter(|(key, _)| key.len() == depth).map(|(_, record)| *record);
    if let Some(back) = own.and_then(|own| own.way_back_from(entry)) {
        return Some(back);
    }
    if entry.is_some_and(|entry| entry.map().is_none()) {
        return None;
    }
    let mut actions = Actions::new();
    for inside in records[usize::from(own.is_some())..].chunk_by(|(one, _), (next, _)| one[depth] == next[depth]) {
        let name = &inside[0].0[depth];
        let action = release(inside, depth + 1, entry.and_then(|entry| entry.get(name)));
        actions.extend(action.map(|action| (name.clone(), action)));
    }
    let is_emptied = actions.values().all(|action| matches!(action, Action::Remove))
        && entry.is_some_and(|entry| entry.entries().all(|(name, _)| actions.contains_key(name)));
    let back = own.filter(|_| is_emptied).and_then(|own| own.way_back(Some(Value::EMPTY_MAP)));
    back.or((!actions.is_empty()).then_some(Action::Within(actions)))
}
