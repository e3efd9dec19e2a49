//! Lists, maps and namespaces that a template changes as it runs, and the order in which values are freed.
//!
//! Dropping a value drops what it holds, by recursion, and a loop can nest values a million deep or in a circle. So a
//! rendering keeps every container that may be part of such a chain. At its end it empties those that can change,
//! which breaks the circles, and lets go of the others from the newest to the oldest, one level at a time.

use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, Tuple};
use parking_lot::Mutex;

use super::budget::{self, ITEM, Outcome};
use super::value;

#[derive(Default)]
struct Rendering {
    /// The template calls a method such as `append`, so all of its lists and maps must be able to change.
    changes_values: bool,
    kept: Vec<Value>,
}

thread_local! {
    static CURRENT: RefCell<Rendering> = RefCell::default();
}

/// Runs one rendering. Whatever it gives must have been through `weight::whole`.
pub(super) fn scoped<T>(changes_values: bool, render: impl FnOnce() -> T) -> T {
    let outer = CURRENT.replace(Rendering { changes_values, kept: Vec::new() });
    let result = render();
    let kept = CURRENT.replace(outer).kept;
    for value in &kept {
        if let Some(list) = value.downcast_object_ref::<List>() {
            list.0.lock().clear();
        } else if let Some(map) = value.downcast_object_ref::<Map>() {
            map.entries.lock().clear();
        }
    }
    kept.into_iter().rev().for_each(drop);
    result
}

/// Holds a container until the rendering ends.
pub(super) fn keep(value: Value) -> Value {
    CURRENT.with_borrow_mut(|rendering| rendering.kept.push(value.clone()));
    value
}

pub(super) fn is_mutable(value: &Value) -> bool {
    value.downcast_object_ref::<List>().is_some() || value.downcast_object_ref::<Map>().is_some()
}

/// A new value as the running template must see it: with lists and maps that can change, if it changes any.
pub(super) fn adopt(value: Value) -> Outcome {
    if value.as_object().is_some() && CURRENT.with_borrow(|rendering| rendering.changes_values) {
        return mutable_copy(&value, 0);
    }
    Ok(value)
}

fn mutable_copy(value: &Value, depth: usize) -> Outcome {
    let is_map = value::is_plain_map(value);
    if is_mutable(value) || !(is_map || value::is_list(value)) || value::is_group(value) {
        return Ok(value.clone());
    }
    // Only tuples, which stay as they are, can be nested deeper than the limit for a value.
    if depth > 256 {
        return Err(budget::too_large());
    }
    budget::make(value.len().unwrap_or(0) + 4, if is_map { 3 * ITEM } else { ITEM })?;
    let copy = |item: Value| mutable_copy(&item, depth + 1);
    Ok(keep(if let Some(pairs) = value::pairs(value) {
        let entries = pairs.map(|(key, item)| Ok((key, copy(item)?))).collect::<Outcome<_>>()?;
        Value::from_object(Map { entries: Mutex::new(entries), is_namespace: false })
    } else {
        let items: Vec<Value> = value::items(value).map(copy).collect::<Outcome<_>>()?;
        if value.is_tuple() { Value::from(Tuple::from(items)) } else { Value::from_object(List(Mutex::new(items))) }
    }))
}

/// A deep copy made of plain lists, tuples and maps. The value must have been weighed.
pub(super) fn fixed_copy(value: &Value) -> Value {
    if let Some(pairs) = value::pairs(value) {
        Value::from_pairs(pairs.map(|(key, item)| (key, fixed_copy(&item))))
    } else if value::is_list(value) {
        let items: Vec<Value> = value::items(value).map(|item| fixed_copy(&item)).collect();
        if value.is_tuple() { Value::from(Tuple::from(items)) } else { Value::from(items) }
    } else {
        value.clone()
    }
}

/// The items that a list has now, whatever is done to it later.
pub(super) fn snapshot(value: &Value) -> Outcome {
    let Some(list) = value.downcast_object_ref::<List>() else { return Ok(value.clone()) };
    let items = list.0.lock();
    budget::make(items.len(), ITEM)?;
    Ok(Value::from(items.clone()))
}

pub(super) fn namespace(entries: IndexMap<Value, Value>) -> Value {
    keep(Value::from_object(Map { entries: Mutex::new(entries), is_namespace: true }))
}

pub(super) struct List(pub Mutex<Vec<Value>>);

pub(super) struct Map {
    pub entries: Mutex<IndexMap<Value, Value>>,
    /// Only a namespace takes `{% set it.name = ... %}`. Its names are listed in the order of the alphabet.
    pub is_namespace: bool,
}

/// Neither prints its items, which may include itself. What is printed is a [`fixed_copy`].
impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[...]")
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("{...}")
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.0.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.0.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl Object for Map {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.entries.lock().get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        let mut keys: Vec<Value> = self.entries.lock().keys().cloned().collect();
        // If this is more than is left, the next operation fails.
        budget::read(keys.len() * ITEM).ok();
        if self.is_namespace {
            keys.sort();
        }
        Enumerator::Values(keys)
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.entries.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self:?}")
    }
}
