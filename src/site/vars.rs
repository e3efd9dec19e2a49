//! Lays the vars of a module, a site and its nodes over each other: a later one replaces, or with `!merge` adds.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::document::Var;
use super::shape::noun;
use crate::render::{Datum, Definition, Term, Vars, is_pending, need_the_world, value};

/// The vars of a site and of the entries that match one node.
pub(super) struct SiteVars<'a> {
    pub layers: HashMap<&'a str, Vec<&'a Var>>,
    pub vars: Vars,
}

impl<'a> SiteVars<'a> {
    pub fn new(all: impl IntoIterator<Item = &'a Var>) -> Self {
        let layers = by_name(all);
        Self { vars: layers.values().filter_map(|layers| define(layers)).collect(), layers }
    }

    /// What a module's own var comes to in that module; `None` if one of the site's replaces it.
    pub fn over(&self, default: &Var) -> Option<(Arc<str>, Definition)> {
        let layers = self.layers.get(&*default.name).map_or(&[][..], Vec::as_slice);
        layers.iter().all(|var| var.merges).then(|| define(&[&[default], layers].concat()))?
    }
}

pub(super) fn by_name<'a>(vars: impl IntoIterator<Item = &'a Var>) -> HashMap<&'a str, Vec<&'a Var>> {
    let mut layers: HashMap<&str, Vec<&Var>> = HashMap::new();
    vars.into_iter().for_each(|var| layers.entry(&var.name).or_default().push(var));
    layers
}

/// What several values for one name come to; `None` if there are none.
pub(super) fn define(layers: &[&Var]) -> Option<(Arc<str>, Definition)> {
    let last = layers.last()?;
    let start = layers.iter().rposition(|var| !var.merges).unwrap_or(0);
    let term = match &layers[start..] {
        [only] if !only.merges => only.term.clone(),
        several => Term::Computed(several.iter().map(|var| var.term.clone()).collect(), merge, last.place.clone()),
    };
    Some((last.name.as_ref().into(), Definition { term, place: last.place.clone(), is_param: false }))
}

/// Null counts as empty, since that is what a list is once its last entry is commented out.
fn merge(values: &[Datum]) -> Result<Datum, String> {
    let values: Vec<Datum> = values.iter().filter(|value| !value.is_none()).cloned().collect();
    if let Some([earlier, later]) = values.array_windows().find(|[earlier, later]| noun(earlier) != noun(later)) {
        return Err(format!("`!merge` cannot add {} to {}", noun(later), noun(earlier)));
    }
    match values.first() {
        Some(first) if !value::is_list(first) && value::pairs(first).is_none() => {
            Err(format!("`!merge` takes a map or a list, not {}", noun(first)))
        }
        _ => Ok(merge_deeply(&values)),
    }
}

/// Maps are merged by key and lists are appended. Any other value replaces what came before it.
fn merge_deeply(values: &[Datum]) -> Datum {
    let Some(last) = values.last() else { return Datum::from(()) };
    // A value that reads the world may turn out to be a list or a map too, and would then be merged.
    let is_container = |value: &Datum| value::is_list(value) || value::pairs(value).is_some();
    if values.iter().any(is_pending) && values.iter().any(is_container) {
        need_the_world();
    }
    let start = values.iter().rposition(|value| noun(value) != noun(last)).map_or(0, |other| other + 1);
    let alike = &values[start..];
    if alike.len() > 1 && value::is_list(last) {
        return alike.iter().flat_map(value::items).collect();
    }
    if alike.len() == 1 || value::pairs(last).is_none() {
        return last.clone();
    }
    let mut positions = BTreeMap::new();
    let mut entries: Vec<(Datum, Vec<Datum>)> = Vec::new();
    for (key, item) in alike.iter().filter_map(value::pairs).flatten() {
        let position = *positions.entry(key.clone()).or_insert(entries.len());
        if position == entries.len() {
            entries.push((key, Vec::new()));
        }
        entries[position].1.push(item);
    }
    Datum::from_pairs(entries.into_iter().map(|(key, items)| (key, merge_deeply(&items))))
}
