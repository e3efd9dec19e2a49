//! What the site's edits have done to their files before now.
//!
//! A key that leaves an edit's `set` goes back to what it was, as if it had been dropped. A key that moves to another
//! edit takes its original along, and a section that several edits share goes with the last of them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::Result;

use super::formats::Format;
use super::record::{Key, Record, Records};
use super::spec::{KIND, Spec};
use super::undo::Undo;
use crate::model::Id;
use crate::resource::Cx;

/// All the edits that share a map have much the same record of it, so a few of those are enough.
const MOST_INHERITED: usize = 4;

/// An edit that has been in charge of a key.
#[derive(Debug)]
struct Holder {
    label: String,
    format: Format,
    record: Record,
    sensitive: bool,
    /// Its declaration no longer sets the key.
    has_given_up: bool,
}

/// Those that have given a key up come after its other holders.
type Holders = BTreeMap<Key, Vec<Holder>>;

/// For the files of one batch. It is read from the store once, when it is first needed.
#[derive(Debug)]
pub struct History {
    paths: HashSet<PathBuf>,
    holders: OnceLock<HashMap<PathBuf, Holders>>,
}

/// With whether it is sensitive.
fn original(cx: &Cx, label: &str) -> Result<Option<(Undo, bool)>> {
    let stored = cx.keeper.original(&Id::new(KIND, label))?;
    stored.map(|stored| Ok((rmp_serde::from_slice(&stored.bytes)?, stored.sensitive))).transpose()
}

impl History {
    pub fn of(paths: impl Iterator<Item = PathBuf>) -> Self {
        Self { paths: paths.collect(), holders: OnceLock::new() }
    }

    /// An edit whose record cannot be read, as while the node's key is missing, must not hold up the others.
    fn read(&self, cx: &Cx) -> HashMap<PathBuf, Holders> {
        let mut holders = HashMap::<_, Holders>::new();
        for (label, resource) in cx.site.of_kind(KIND) {
            let spec = resource.and_then(|it| it.spec::<Spec>());
            let path = spec.map(|spec| &spec.path);
            if path.is_some_and(|path| !self.paths.contains(path)) {
                continue;
            }
            let Ok(Some((undo, sensitive))) = original(cx, label) else { continue };
            for edited in undo.files.into_iter().filter(|edited| path.is_none_or(|path| *path == edited.path)) {
                let format = edited.format;
                let keys = holders.entry(edited.path).or_default();
                for (key, record) in edited.held.0 {
                    let has_given_up = spec.is_some_and(|spec| !spec.action.sets(&key));
                    let holder = Holder { label: label.to_owned(), format, record, sensitive, has_given_up };
                    keys.entry(key).or_default().push(holder);
                }
            }
        }
        holders.values_mut().flat_map(Holders::values_mut).for_each(|all| all.sort_by_key(|it| it.has_given_up));
        holders
    }

    fn holders(&self, cx: &Cx, spec: &Spec) -> Option<&Holders> {
        self.holders.get_or_init(|| self.read(cx)).get(&spec.path)
    }

    fn other_holders<'a>(
        &'a self,
        cx: &Cx,
        label: &'a str,
        spec: &'a Spec,
        key: &Key,
    ) -> impl Iterator<Item = &'a Holder> + use<'a> {
        let holders = self.holders(cx, spec).and_then(|keys| keys.get(key));
        holders.into_iter().flatten().filter(move |holder| holder.label != label && holder.format == spec.format)
    }

    /// The keys that this edit has set and no longer does, unless another has taken them over.
    pub fn abandoned(&self, cx: &Cx, label: &str, spec: &Spec) -> Result<Records> {
        let mut files = original(cx, label)?.into_iter().flat_map(|(undo, _)| undo.files);
        let mut records = files.find(|it| it.is_of(&spec.path, spec.format)).map(|it| it.held).unwrap_or_default();
        let is_taken_over =
            |key: &Key| self.other_holders(cx, label, spec, key).next().is_some_and(|it| !it.has_given_up);
        records.0.retain(|key, _| !spec.action.sets(key) && !is_taken_over(key));
        Ok(records)
    }

    /// The keys inside `map` that edits have given up, and may not have taken back yet.
    pub fn abandoned_inside(&self, cx: &Cx, spec: &Spec, map: &Key) -> Records {
        let after = self.holders(cx, spec).into_iter().flat_map(|keys| keys.range(map.clone()..));
        let inside = after.take_while(|(key, _)| key.starts_with(map)).filter(|(key, _)| *key != map);
        let given_up = |(key, holders): (&Key, &Vec<Holder>)| {
            let holder = holders.iter().find(|holder| holder.has_given_up && holder.format == spec.format)?;
            Some((key.clone(), holder.record.clone()))
        };
        Records(inside.filter_map(given_up).collect())
    }

    /// Puts what other edits know of this edit's keys before `own`, which is how it finds them now.
    pub fn inherit(&self, cx: &Cx, label: &str, spec: &Spec, sensitive: bool, own: &mut Records) {
        for key in spec.action.keys_set() {
            let readable = |other: &Holder| match &other.record.was {
                _ if sensitive || !other.sensitive => Some(other.record.clone()),
                None => Some(Record::of_made_map()),
                Some(_) => None,
            };
            for mut earlier in self.other_holders(cx, label, spec, &key).filter_map(readable).take(MOST_INHERITED) {
                own.0.remove(&key).into_iter().for_each(|later| earlier.extend(later));
                own.0.insert(key.clone(), earlier);
            }
        }
    }
}
