//! The keys in which two versions of a file differ, as lines for a diff. No other key is shown, since it may be secret.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use super::record::Records;
use super::tree::Entry;
use super::value::dotted;
use crate::model::{Body, Content};
use crate::resource::Cx;

#[derive(Debug, Default)]
pub struct Difference {
    going: String,
    coming: String,
    keys: usize,
    /// Some key differs in more than being an empty map or missing.
    pub in_values: bool,
}

impl Difference {
    pub fn between(before: &Entry, after: &Entry) -> Self {
        let mut difference = Self::default();
        difference.inside(&mut Vec::new(), Some(before), Some(after));
        difference
    }

    /// Only in the keys that the records of `stages` are about.
    pub fn at(stages: &[Records], before: &Entry, after: &Entry) -> Self {
        let mut difference = Self::default();
        let records: BTreeMap<_, _> = stages.iter().flat_map(|records| &records.0).collect();
        for (key, record) in records.into_iter().filter(|(key, _)| !key.is_empty()) {
            let [before, after] = [before, after].map(|top| key.iter().try_fold(top, |entry, name| entry.get(name)));
            let mut path: Vec<&str> = key.iter().map(String::as_str).collect();
            // The keys in a map have records of their own, or are another edit's.
            if record.is_map() && !record.is_emptied_map() {
                difference.note(&path, before, after);
            } else {
                difference.compare(&mut path, before, after);
            }
        }
        difference
    }

    pub fn is_empty(&self) -> bool {
        self.keys == 0
    }

    pub fn append(&mut self, other: &Self) {
        self.going += &other.going;
        self.coming += &other.coming;
    }

    pub fn keep_before(&self, cx: &Cx, sensitive: bool) -> Result<Option<Content>> {
        (!self.going.is_empty()).then(|| cx.keeper.keep(&mut self.going.as_bytes(), sensitive)).transpose()
    }

    pub fn after(&self) -> Option<Body> {
        (!self.coming.is_empty()).then(|| Body::inline(self.coming.as_bytes()))
    }

    /// As in "changed 2 keys in /etc/app.ini".
    pub fn summary(&self, verb: &str, file: &Path) -> String {
        match self.keys {
            0 => format!("{verb} {}", file.display()),
            1 => format!("{verb} 1 key in {}", file.display()),
            keys => format!("{verb} {keys} keys in {}", file.display()),
        }
    }

    fn inside<'a>(&mut self, path: &mut Vec<&'a str>, before: Option<&'a Entry>, after: Option<&'a Entry>) {
        let is_new = |(key, _): &(&String, _)| before.and_then(|before| before.get(key)).is_none();
        let added = after.into_iter().flat_map(Entry::entries).filter(is_new);
        for (key, _) in before.into_iter().flat_map(Entry::entries).chain(added) {
            path.push(key);
            self.compare(path, before.and_then(|it| it.get(key)), after.and_then(|it| it.get(key)));
            path.pop();
        }
    }

    fn compare<'a>(&mut self, path: &mut Vec<&'a str>, before: Option<&'a Entry>, after: Option<&'a Entry>) {
        self.note(path, before, after);
        self.inside(path, before, after);
    }

    fn note(&mut self, path: &[&str], before: Option<&Entry>, after: Option<&Entry>) {
        let both_are_maps = before.and_then(Entry::map).is_some() && after.and_then(Entry::map).is_some();
        let leaf = |entry: Option<&Entry>| entry.filter(|it| it.entries().next().is_none()).map(Entry::value);
        let old = leaf(before);
        let new = leaf(after);
        if !both_are_maps && old != new {
            self.keys += 1;
            self.in_values |= before.into_iter().chain(after).any(|entry| entry.map().is_none());
            self.going.extend(old.map(|value| format!("{} = {}\n", dotted(path), value.shown())));
            self.coming.extend(new.map(|value| format!("{} = {}\n", dotted(path), value.shown())));
        }
    }
}
