//! Jinja's operators, under the names that `rewrite` gives them.
//!
//! They pay for what they read, and never take text for a number, or for something unequal to it, in silence.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use minijinja::value::{Object, ObjectRepr, ValueKind};
use minijinja::{AutoEscape, Environment, Error, Expression, State, Value, context};

use super::call::{Call, Entry};
use super::support::{defined, number_in, settled, text_meets_number};
use crate::render::budget::{self, ITEM, Outcome, invalid};
use crate::render::weight::{weighed, whole};
use crate::render::{Dialect, ansible, mutable, print, value};

/// None of these has its arguments weighed beforehand.
pub(super) const FILTERS: &[Entry] = &[
    ("_add", |call| binary(call, add)),
    ("_sub", |call| binary(call, |_, a, b| arithmetic("-", a, b))),
    ("_div", |call| binary(call, |_, a, b| arithmetic("/", a, b))),
    ("_floor_div", |call| binary(call, |_, a, b| arithmetic("//", a, b))),
    ("_pow", |call| binary(call, |_, a, b| arithmetic("**", a, b))),
    ("_mul", |call| binary(call, |_, a, b| no_number_as_text("*", a, b).and_then(|()| multiply(a, b)))),
    ("_repeat", |call| binary(call, |_, a, b| multiply(a, b))),
    ("_rem", |call| binary(call, remainder)),
    ("_concat", |call| binary(call, concat)),
    ("_neg", |call| defined(call.state, &call.value).and_then(|()| arithmetic("*", &call.value, &Value::from(-1)))),
    ("_eq", comparison),
    ("_ne", comparison),
    ("_lt", comparison),
    ("_le", comparison),
    ("_gt", comparison),
    ("_ge", comparison),
    ("_in", comparison),
    ("_link", link),
    ("_last_linked", |call| Ok(call.state.get_or_insert_extension_with(LastLinked::default).0.clone())),
    ("_slice", slice),
    ("_set", set_attribute),
    ("_built", built),
    ("_whole", |call| whole(&call.value)),
    ("_copy", copy),
];

const ARITHMETIC: [&str; 7] = ["+", "-", "*", "/", "//", "%", "**"];

/// MiniJinja's own operators, which it offers only as expressions.
fn native(operator: &str, a: &Value, b: &Value) -> Outcome {
    static ENVIRONMENT: LazyLock<Environment> = LazyLock::new(Environment::empty);
    static EXPRESSIONS: LazyLock<Vec<Expression>> = LazyLock::new(|| {
        let sources = ARITHMETIC.iter().map(|operator| format!("a {operator} b"));
        let sources = sources.chain(["a[b[0]:b[1]:b[2]]".to_owned()]);
        sources.map(|source| ENVIRONMENT.compile_expression_owned(source).expect("it is well formed")).collect()
    });
    budget::read(8 * ITEM)?;
    let index = ARITHMETIC.iter().position(|known| *known == operator).unwrap_or(ARITHMETIC.len());
    // The error must not keep its place in that expression.
    let unplaced = |error: Error| Error::new(error.kind(), error.detail().unwrap_or("it cannot be done").to_owned());
    EXPRESSIONS[index].eval(context! { a => a.clone(), b => b.clone() }).map_err(unplaced)
}

fn binary(call: &mut Call, operate: fn(&mut Call, &Value, &Value) -> Outcome) -> Outcome {
    let a = call.value.clone();
    let b = call.rest.first().cloned().unwrap_or_default();
    defined(call.state, &a)?;
    defined(call.state, &b)?;
    operate(call, &a, &b)
}

fn no_number_as_text(operator: &str, a: &Value, b: &Value) -> Outcome<()> {
    match [a, b].into_iter().find(|side| number_in(side).is_some()) {
        Some(text) => Err(text_meets_number(text, &format!("`{operator}`"))),
        None => Ok(()),
    }
}

fn arithmetic(operator: &str, a: &Value, b: &Value) -> Outcome {
    match [a, b].into_iter().find(|side| side.kind() == ValueKind::String) {
        Some(text) => Err(text_meets_number(text, &format!("`{operator}`"))),
        None => native(operator, a, b),
    }
}

pub(super) fn add(call: &mut Call, a: &Value, b: &Value) -> Outcome {
    if a.is_integer()
        && b.is_integer()
        && let Some(sum) = a.as_i64().zip(b.as_i64()).and_then(|(a, b)| a.checked_add(b))
    {
        return Ok(Value::from(sum));
    }
    if a.kind() == ValueKind::String && b.kind() == ValueKind::String {
        return concat(call, a, b);
    }
    if !(value::is_list(a) && value::is_list(b)) {
        return if a.is_number() || b.is_number() { arithmetic("+", a, b) } else { native("+", a, b) };
    }
    let a = mutable::snapshot(a)?;
    let b = mutable::snapshot(b)?;
    // MiniJinja joins lists without copying them, so a loop that adds one item each time stays cheap.
    match (a.len().unwrap_or(0), b.len().unwrap_or(0)) {
        (0, _) => Ok(b),
        (_, 0) => Ok(a),
        (first, second) if first + second > budget::MAX_ITEMS => Err(budget::too_large()),
        _ => native("+", &a, &b),
    }
}

fn multiply(a: &Value, b: &Value) -> Outcome {
    let (repeated, times) = if a.is_number() { (b, a) } else { (a, b) };
    let each = repeated.as_bytes().map_or_else(|| repeated.len().unwrap_or(0) * ITEM, <[u8]>::len);
    let times = i128::try_from(times.clone()).unwrap_or(0).max(0);
    budget::make(usize::try_from(times).unwrap_or(usize::MAX), each)?;
    settled(native("*", a, b)?)
}

/// With text on its left, `%` formats.
fn remainder(call: &mut Call, a: &Value, b: &Value) -> Outcome {
    if !a.as_str().is_some_and(|text| text.contains('%')) {
        return arithmetic("%", a, b);
    }
    let mut arguments = vec![a.clone()];
    arguments.extend(if b.is_tuple() { value::items(b).collect() } else { vec![b.clone()] });
    call.state.apply_filter("format", &arguments)
}

fn concat(call: &mut Call, a: &Value, b: &Value) -> Outcome {
    let escapes = !matches!(call.state.auto_escape(), AutoEscape::None) && a.is_safe() != b.is_safe();
    let mut joined = String::new();
    for side in [a, b] {
        match side.as_str() {
            _ if escapes => budget::append(&mut joined, &call.state.format(side.clone())?)?,
            Some(text) => budget::append(&mut joined, text)?,
            None => budget::append(&mut joined, &print::text(&whole(side)?, call.dialect))?,
        }
    }
    Ok(if escapes || (a.is_safe() && b.is_safe()) { Value::from_safe_string(joined) } else { Value::from(joined) })
}

fn comparison(call: &mut Call) -> Outcome {
    binary(call, |call, a, b| compare(call.dialect, &call.name[1..], a, b).map(Value::from))
}

/// The right side of the latest link in a chain of comparisons, which is the left side of the next.
#[derive(Default)]
struct LastLinked(Value);

fn link(call: &mut Call) -> Outcome {
    let [name, right] = call.take(["name", "right"])?;
    let right = right.required()?;
    defined(call.state, &call.value)?;
    defined(call.state, right)?;
    call.state.get_or_insert_extension_with(LastLinked::default).0 = right.clone();
    compare(call.dialect, name.required()?.as_str().unwrap_or_default(), &call.value, right).map(Value::from)
}

/// `name` is that of an operator or of its test, such as `lt` or `<`.
pub(super) fn compare(dialect: Dialect, name: &str, a: &Value, b: &Value) -> Outcome<bool> {
    let holds = match name {
        "in" => return contains(dialect, b, a),
        "not in" => return contains(dialect, b, a).map(|found| !found),
        "eq" | "==" | "equalto" => return equal(dialect, a, b),
        "ne" | "!=" => return equal(dialect, a, b).map(|equal| !equal),
        "lt" | "<" | "lessthan" => Ordering::is_lt,
        "le" | "<=" => Ordering::is_le,
        "gt" | ">" | "greaterthan" => Ordering::is_gt,
        _ => Ordering::is_ge,
    };
    order(dialect, &whole(a)?, &whole(b)?).map(holds)
}

/// Both as numbers, if one is a number and the other is text that spells one.
fn as_numbers(a: &Value, b: &Value) -> Option<(Value, Value)> {
    match (a.is_number(), b.is_number()) {
        (true, false) => Some((a.clone(), number_in(b)?)),
        (false, true) => Some((number_in(a)?, b.clone())),
        _ => None,
    }
}

fn equal(dialect: Dialect, a: &Value, b: &Value) -> Outcome<bool> {
    if a.as_object().is_some() != b.as_object().is_some() {
        return Ok(false);
    }
    if a.as_object().is_some() && a.len().zip(b.len()).is_some_and(|(a, b)| a != b) {
        return Ok(false);
    }
    if a.as_object().is_some() {
        return equal_parts(dialect, &whole(a)?, &whole(b)?);
    }
    budget::read(a.as_bytes().zip(b.as_bytes()).map_or(0, |(a, b)| a.len().min(b.len())))?;
    equal_parts(dialect, a, b)
}

fn equal_parts(dialect: Dialect, a: &Value, b: &Value) -> Outcome<bool> {
    if value::is_list(a) && value::is_list(b) && a.len() == b.len() && a.is_tuple() == b.is_tuple() {
        let mut pairs = value::items(a).zip(value::items(b));
        return pairs.try_fold(true, |so_far, (a, b)| Ok(so_far && equal_parts(dialect, &a, &b)?));
    }
    if value::is_plain_map(a) && value::is_plain_map(b) && a.len() == b.len() {
        for (key, item) in value::pairs(a).into_iter().flatten() {
            let Some(other) = b.as_object().and_then(|map| map.get_value(&key)) else { return Ok(false) };
            if !equal_parts(dialect, &item, &other)? {
                return Ok(false);
            }
        }
        return Ok(true);
    }
    match as_numbers(a, b) {
        // Ansible would say that they differ, which is not what anyone means.
        Some((x, y)) if x == y && dialect == Dialect::Ansible => {
            Err(text_meets_number(if a.is_number() { b } else { a }, "a comparison"))
        }
        Some((x, y)) => Ok(x == y),
        None => Ok(a == b),
    }
}

fn order(dialect: Dialect, a: &Value, b: &Value) -> Outcome<Ordering> {
    if value::is_list(a) && value::is_list(b) {
        for (a, b) in value::items(a).zip(value::items(b)) {
            let order = order(dialect, &a, &b)?;
            if order.is_ne() {
                return Ok(order);
            }
        }
        return Ok(a.len().cmp(&b.len()));
    }
    let (number, other) = if a.is_number() { (a, b) } else { (b, a) };
    match as_numbers(a, b) {
        Some((a, b)) if dialect == Dialect::Default => Ok(a.cmp(&b)),
        _ if number.is_number() && other.kind() == ValueKind::String => Err(text_meets_number(other, "a comparison")),
        _ if dialect == Dialect::Ansible && a.kind() != b.kind() && !(number.is_number() && is_bool(other)) => {
            Err(invalid(format!("{} and {} have no order", a.kind(), b.kind())))
        }
        _ => Ok(a.cmp(b)),
    }
}

fn is_bool(value: &Value) -> bool {
    value.kind() == ValueKind::Bool
}

fn contains(dialect: Dialect, container: &Value, wanted: &Value) -> Outcome<bool> {
    if let Some(text) = container.as_str() {
        budget::read(text.len())?;
        return Ok(text.contains(&print::text(&whole(wanted)?, dialect)));
    }
    match container.kind() {
        ValueKind::Map => Ok(entry(dialect, container, wanted)?.is_some()),
        ValueKind::Seq | ValueKind::Iterable => {
            // An item that is the same settles it, even if one before it is only the same number as text.
            let mut found = Ok(false);
            for item in value::items(container) {
                budget::read(ITEM)?;
                match equal(dialect, &item, wanted) {
                    Ok(true) => return Ok(true),
                    Ok(false) => {}
                    Err(error) if item.as_object().is_some() => return Err(error),
                    Err(error) => found = Err(error),
                }
            }
            found
        }
        ValueKind::Undefined | ValueKind::Plain => Ok(false),
        other => Err(invalid(format!("`in` takes text, a list or a map, not {other}"))),
    }
}

/// The value of a map at `key`, or at the same number written the other way.
pub(super) fn entry(dialect: Dialect, map: &Value, key: &Value) -> Outcome<Option<Value>> {
    let get = |key: &Value| map.as_object().and_then(|map| map.get_value(key));
    if let Some(found) = get(&whole(key)?) {
        return Ok(Some(found));
    }
    let twin = if key.is_number() { Some(Value::from(key.to_string())) } else { number_in(key) };
    match twin.as_ref().and_then(get) {
        Some(_) if dialect == Dialect::Ansible => Err(text_meets_number(key, "the keys of a map")),
        found => Ok(found),
    }
}

/// `container[key]`, which is undefined if there is nothing there.
pub(super) fn item(dialect: Dialect, container: &Value, key: &Value) -> Outcome {
    let found = match container.kind() {
        ValueKind::Map => entry(dialect, container, key)?.unwrap_or_default(),
        kind => {
            if value::is_list(container) && number_in(key).is_some() {
                return Err(text_meets_number(key, "the position in a list"));
            }
            if kind == ValueKind::Iterable {
                let position = key.as_usize().unwrap_or(usize::MAX);
                budget::read(container.len().unwrap_or(0).min(position) * ITEM)?;
            }
            budget::read(container.as_bytes().map_or(0, <[u8]>::len) / 8)?;
            container.get_item(&whole(key)?)?
        }
    };
    value::valid(&found).map(|()| found)
}

/// What `_at` and `_each` give: a value as any attribute. MiniJinja would charge for the size of the bare value, as if
/// it were new.
#[derive(Debug)]
struct Found(Value);

impl Object for Found {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Plain
    }

    fn get_value(self: &Arc<Self>, _: &Value) -> Option<Value> {
        Some(self.0.clone())
    }

    fn get_value_by_str(self: &Arc<Self>, _: &str) -> Option<Value> {
        Some(self.0.clone())
    }
}

/// `value[key]` and `value.key`. In Ansible, any part of what is undefined is undefined too.
pub(super) fn at(state: &State, dialect: Dialect, container: &Value, key: &Value) -> Outcome {
    let found = match dialect {
        _ if !container.is_undefined() && !key.is_undefined() => item(dialect, container, key)?,
        Dialect::Ansible => return Ok(found(if container.is_undefined() { container } else { key }.clone())),
        Dialect::Default => defined(state, container).map(|()| Value::UNDEFINED)?,
    };
    // Null has no attributes, so MiniJinja makes an undefined value that it can name.
    Ok(if found.is_undefined() { Value::from(()) } else { self::found(found) })
}

fn found(value: Value) -> Value {
    Value::from_object(Found(value))
}

/// What a `for` goes through.
pub(super) fn each(dialect: Dialect, over: &Value) -> Outcome {
    if dialect == Dialect::Ansible && over.is_none() {
        return Err(invalid("a loop cannot go through null; write `| default([], true)`"));
    }
    budget::read(if value::is_plain_map(over) || value::is_list(over) { 0 } else { over.len().unwrap_or(0) })?;
    mutable::snapshot(over).map(found)
}

fn slice(call: &mut Call) -> Outcome {
    defined(call.state, &call.value)?;
    let length = call.value.as_bytes().map_or_else(|| call.value.len().unwrap_or(0) * ITEM, <[u8]>::len);
    budget::read(length)?;
    settled(native("[::]", &call.value, &Value::from(call.rest.clone()))?)
}

fn set_attribute(call: &mut Call) -> Outcome {
    defined(call.state, &call.value)?;
    let namespace = call.value.downcast_object_ref::<mutable::Map>().filter(|map| map.is_namespace);
    let (Some(namespace), [name, value]) = (namespace, &call.rest[..]) else {
        return Err(invalid(format!("can only assign to namespaces, not {}", call.value.kind())));
    };
    namespace.entries.lock().insert(whole(name)?, value.clone());
    Ok(Value::from(()))
}

/// A container that the template has just written out, or one of MiniJinja's own.
fn built(call: &mut Call) -> Outcome {
    let mut value = call.value.clone();
    if call.dialect == Dialect::Ansible {
        value = ansible::without_omitted(value);
    }
    let is_container = |item: Value| item.as_object().is_some();
    let is_flat = match value.kind() {
        ValueKind::Seq => !value::items(&value).any(is_container),
        _ => value.as_object().is_none(),
    };
    Ok(if is_flat { value } else { mutable::keep(value) })
}

/// A copy that cannot change and holds no loop, which MiniJinja may keep and compare.
fn copy(call: &mut Call) -> Outcome {
    let (value, weight) = weighed(&call.value)?;
    budget::make(weight.items, ITEM)?;
    Ok(mutable::fixed_copy(&value))
}
