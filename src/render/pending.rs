//! Stand-ins for the parts of a list or a map that read the world, so that the rest of it can be known at load.
//!
//! A template may hand a stand-in on. If it looks at one, its result depends on the world and is a stand-in too.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr};

use super::value;

thread_local! {
    /// Whether the expression under way has needed the world; `None` unless [`watching`] is asking.
    static NEEDED: Cell<Option<bool>> = const { Cell::new(None) };
}

/// What gives the value once the world can be read.
pub(super) trait Deferred: std::any::Any + fmt::Debug + Send + Sync {
    fn as_written(&self) -> String;
}

#[derive(Debug)]
struct Pending(Box<dyn Deferred>);

impl Object for Pending {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        need_the_world();
        None
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        need_the_world();
        Enumerator::NonEnumerable
    }

    fn is_true(self: &Arc<Self>) -> bool {
        need_the_world();
        true
    }

    fn render(self: &Arc<Self>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        need_the_world();
        f.write_str(&self.0.as_written())
    }
}

pub(super) fn stand_in(deferred: impl Deferred) -> Value {
    Value::from_object(Pending(Box::new(deferred)))
}

pub(super) fn deferred<T: Deferred>(value: &Value) -> Option<&T> {
    let any: &dyn std::any::Any = &*value.downcast_object_ref::<Pending>()?.0;
    any.downcast_ref()
}

pub fn is_pending(value: &Value) -> bool {
    value.downcast_object_ref::<Pending>().is_some()
}

/// Whether it is a stand-in, or has one at any depth. The value must not hold itself.
pub(super) fn holds_pending(value: &Value) -> bool {
    match value::pairs(value) {
        Some(mut pairs) => pairs.any(|(_, item)| holds_pending(&item)),
        None if value::is_list(value) => value::items(value).any(|item| holds_pending(&item)),
        None => is_pending(value),
    }
}

pub(super) fn is_watched() -> bool {
    NEEDED.get().is_some()
}

/// Notes that the result under way cannot be known at load.
pub fn need_the_world() {
    NEEDED.set(NEEDED.get().map(|_| true));
}

/// Gives the result of `work`, unless it needed the world.
pub(super) fn watching<T>(work: impl FnOnce() -> T) -> Option<T> {
    struct Restore(Option<bool>);
    impl Drop for Restore {
        fn drop(&mut self) {
            NEEDED.set(self.0);
        }
    }
    let _outer = Restore(NEEDED.replace(Some(false)));
    let result = work();
    (NEEDED.get() == Some(false)).then_some(result)
}

/// `whole` without the stand-ins that none of `paths` leads to or through. A path is a chain of keys.
pub(super) fn reachable(whole: &Value, paths: &[&[String]]) -> Value {
    if paths.iter().any(|path| path.is_empty()) || !holds_pending(whole) {
        return whole.clone();
    }
    let kept = |key: Option<String>, item: Value| {
        let onward = paths.iter().filter(|path| Some(&path[0]) == key.as_ref()).map(|path| &path[1..]);
        let onward: Vec<_> = onward.collect();
        (!onward.is_empty() || !holds_pending(&item)).then(|| reachable(&item, &onward))
    };
    match value::pairs(whole) {
        Some(pairs) => {
            Value::from_pairs(pairs.filter_map(|(key, item)| Some((key.clone(), kept(value::text(&key), item)?))))
        }
        None if value::is_list(whole) => {
            let in_place = |(at, item): (usize, Value)| kept(Some(at.to_string()), item).unwrap_or(Value::from(()));
            value::items(whole).enumerate().map(in_place).collect()
        }
        None => whole.clone(),
    }
}
