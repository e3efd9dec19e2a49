//! Python's methods on text, lists and maps.

use minijinja::Value;
use minijinja::value::ValueKind;
use minijinja_contrib::pycompat;

use super::call::{Arguments, Call, Entry, Operation};
use super::support::{settled, tuple};
use super::{collections, jinja, operators, text};
use crate::render::budget::{self, ITEM, Outcome, invalid};
use crate::render::weight::whole;
use crate::render::{mutable, value};

/// A template that calls any of these gets lists and maps that can change.
pub const CHANGING_METHODS: [&str; 10] =
    ["append", "extend", "insert", "remove", "pop", "clear", "sort", "reverse", "update", "setdefault"];

const OF_TEXT: &[Entry] = &[
    ("capitalize", contrib),
    ("count", contrib),
    ("startswith", contrib),
    ("endswith", contrib),
    ("find", contrib),
    ("rfind", contrib),
    ("isalnum", contrib),
    ("isalpha", contrib),
    ("isascii", contrib),
    ("isdigit", contrib),
    ("isnumeric", contrib),
    ("islower", contrib),
    ("isupper", contrib),
    ("isspace", contrib),
    ("lower", contrib),
    ("upper", contrib),
    ("strip", strip),
    ("lstrip", strip),
    ("rstrip", strip),
    ("replace", |call| apply(call, "replace", call.all())),
    ("join", |call| apply(call, "join", vec![call.take(["iterable"])?[0].required()?.clone(), call.value.clone()])),
    ("split", jinja::split),
    ("rsplit", split_from_right),
    ("splitlines", |call| jinja::pay_for_pieces(call, Some("\n")).and_then(|()| contrib(call))),
    ("format", format),
    ("index", |call| position(call, "find")),
    ("rindex", |call| position(call, "rfind")),
    ("partition", partition),
    ("rpartition", partition),
    ("removeprefix", |call| without(call, |text, prefix| text.strip_prefix(prefix))),
    ("removesuffix", |call| without(call, |text, suffix| text.strip_suffix(suffix))),
    ("ljust", text::padded),
    ("rjust", text::padded),
    ("center", text::padded),
    ("zfill", text::padded),
    ("casefold", |call| Ok(Value::from(call.only_text()?.to_lowercase()))),
    ("title", |call| recase(call, |previous, _| !previous.is_alphabetic())),
    ("swapcase", |call| recase(call, |_, letter| letter.is_lowercase())),
];

const OF_LIST: &[Entry] = &[
    ("count", |call| Ok(Value::from(positions(call)?.len()))),
    ("index", |call| first_position(call).map(Value::from)),
    ("copy", |call| call.subject().items().map(Value::from)),
    ("append", |call| {
        let [item] = call.take(["object"])?;
        insert(call, i64::MAX, vec![item.required()?.clone()])
    }),
    ("extend", |call| insert(call, i64::MAX, call.take(["iterable"])?[0].items()?)),
    ("insert", |call| {
        let [index, item] = call.take(["index", "object"])?;
        insert(call, index.int()?, vec![item.required()?.clone()])
    }),
    ("remove", |call| remove(call, first_position(call)? as i64).map(|_| Value::from(()))),
    ("pop", |call| remove(call, call.take(["index"])?[0].int_or(-1)?)),
    ("clear", |call| replace(call, &Value::from(()))),
    ("reverse", |call| {
        let reversed = apply(call, "reverse", call.all())?;
        replace(call, &reversed)
    }),
    ("sort", |call| {
        call.named.push(("case_sensitive".into(), Value::from(true)));
        let sorted = apply(call, "sort", call.all())?;
        replace(call, &sorted)
    }),
];

const OF_MAP: &[Entry] = &[
    ("keys", |call| call.subject().items().map(Value::from)),
    ("values", |call| Ok(call.subject().pairs()?.into_iter().map(|(_, value)| value).collect())),
    ("items", |call| Ok(call.subject().pairs()?.into_iter().map(|(key, value)| tuple([key, value])).collect())),
    ("copy", |call| call.subject().pairs().map(Value::from_pairs)),
    ("get", |call| {
        let [key, default] = call.take(["key", "default"])?;
        let found = operators::entry(call.dialect, &call.value, key.required()?)?;
        Ok(found.or(default.value).unwrap_or(Value::from(())))
    }),
    ("update", |call| {
        let entries = collections::entries(call)?;
        map(call)?.entries.lock().extend(entries);
        Ok(Value::from(()))
    }),
    ("setdefault", |call| {
        let [key, default] = call.take(["key", "default"])?;
        let key = whole(key.required()?)?;
        Ok(map(call)?.entries.lock().entry(key).or_insert(default.value.unwrap_or(Value::from(()))).clone())
    }),
    ("pop", |call| {
        let [key, default] = call.take(["key", "default"])?;
        let key = whole(key.required()?)?;
        budget::read(call.value.len().unwrap_or(0) * ITEM)?;
        let found = map(call)?.entries.lock().shift_remove(&key);
        found.or(default.value).ok_or_else(|| invalid(format!("the map has no key {key:?}")))
    }),
    ("clear", |call| {
        map(call)?.entries.lock().clear();
        Ok(Value::from(()))
    }),
];

fn table(kind: ValueKind) -> &'static [Entry] {
    match kind {
        ValueKind::String => OF_TEXT,
        ValueKind::Seq | ValueKind::Iterable => OF_LIST,
        ValueKind::Map => OF_MAP,
        _ => &[],
    }
}

/// `None` too for the maps that are MiniJinja's own, so that an imported macro may have any name.
pub(super) fn find(value: &Value, name: &str) -> Option<(Arguments, Operation)> {
    let is_foreign = value.kind() == ValueKind::Map && !value::is_plain_map(value) && !mutable::is_mutable(value);
    let is_foreign = is_foreign && !crate::render::invented::is_inventing(value);
    let (_, method) = table(value.kind()).iter().find(|(known, _)| *known == name && !is_foreign)?;
    Some((if value.kind() == ValueKind::String { Arguments::Whole } else { Arguments::Unchecked }, *method))
}

/// The methods of the kind of value that MiniJinja calls `kind`.
pub fn method_names(kind: &str) -> impl Iterator<Item = &'static str> {
    let kinds = [ValueKind::String, ValueKind::Seq, ValueKind::Iterable, ValueKind::Map];
    let kind = kinds.into_iter().find(|known| known.to_string() == kind).unwrap_or(ValueKind::None);
    table(kind).iter().map(|(name, _)| *name)
}

fn apply(call: &mut Call, filter: &str, arguments: Vec<Value>) -> Outcome {
    call.state.apply_filter(filter, &arguments)
}

fn contrib(call: &mut Call) -> Outcome {
    let arguments = call.all();
    settled(pycompat::unknown_method_callback(call.state, &call.value, call.name, &arguments[1..])?)
}

fn strip(call: &mut Call) -> Outcome {
    jinja::pay_for_trimming(call)?;
    contrib(call)
}

fn format(call: &mut Call) -> Outcome {
    let format = call.subject().text()?;
    let mut fields = 0;
    for field in format.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0)) {
        fields += 1;
        // Any number after the colon is a width or a precision.
        let numbers = field.split_once(':').map_or("", |(_, spec)| spec).split(|letter: char| !letter.is_ascii_digit());
        for number in numbers.filter(|number| !number.is_empty()) {
            budget::make(number.parse().unwrap_or(usize::MAX), 4)?;
        }
    }
    jinja::pay_for_fields(call, fields)?;
    contrib(call)
}

fn position(call: &mut Call, method: &'static str) -> Outcome {
    call.name = method;
    Some(contrib(call)?).filter(|found| found.as_usize().is_some()).ok_or_else(|| invalid("the text is not found"))
}

fn split_from_right(call: &mut Call) -> Outcome {
    let reversed =
        |value: &Value| value.as_str().map_or(value.clone(), |text| text.chars().rev().collect::<String>().into());
    let arguments = call.rest.iter_mut().chain(call.named.iter_mut().map(|(_, value)| value));
    arguments.chain([&mut call.value]).for_each(|argument| *argument = reversed(argument));
    let pieces: Vec<Value> = value::items(&jinja::split(call)?).collect();
    Ok(pieces.iter().rev().map(reversed).collect())
}

fn partition(call: &mut Call) -> Outcome {
    let separator = call.take(["sep"])?[0].text()?;
    let text = call.subject().text()?;
    let from_left = call.name == "partition";
    let parts = match if from_left { text.split_once(&separator) } else { text.rsplit_once(&separator) } {
        Some((before, after)) => [before, &separator, after],
        None if from_left => [&text, "", ""],
        None => ["", "", &text],
    };
    Ok(tuple(parts.map(Value::from)))
}

fn without(call: &mut Call, strip: for<'t> fn(&'t str, &str) -> Option<&'t str>) -> Outcome {
    let part = call.take(["part"])?[0].text()?;
    let text = call.subject().text()?;
    Ok(Value::from(strip(&text, &part).unwrap_or(&text)))
}

/// `is_upper` is given the letter before, and the letter itself.
fn recase(call: &mut Call, is_upper: fn(char, char) -> bool) -> Outcome {
    let text = call.only_text()?;
    let mut recased = String::new();
    for (previous, letter) in std::iter::once(' ').chain(text.chars()).zip(text.chars()) {
        if is_upper(previous, letter) {
            recased.extend(letter.to_uppercase())
        } else {
            recased.extend(letter.to_lowercase())
        }
    }
    Ok(Value::from(recased))
}

fn positions(call: &Call) -> Outcome<Vec<usize>> {
    let [wanted] = call.take(["value"])?;
    let mut positions = Vec::new();
    for (position, item) in call.subject().items()?.iter().enumerate() {
        if operators::compare(call.dialect, "eq", item, wanted.required()?)? {
            positions.push(position);
        }
    }
    Ok(positions)
}

fn first_position(call: &Call) -> Outcome<usize> {
    positions(call)?.first().copied().ok_or_else(|| invalid("the value is not in the list"))
}

fn list<'c>(call: &'c Call) -> Outcome<&'c mutable::List> {
    call.value.downcast_object_ref().ok_or_else(|| invalid(format!("`{}` cannot change a tuple", call.name)))
}

fn map<'c>(call: &'c Call) -> Outcome<&'c mutable::Map> {
    call.value.downcast_object_ref().ok_or_else(|| invalid(format!("`{}` cannot change this map", call.name)))
}

/// A negative index counts from the end.
fn resolved(index: i64, length: usize) -> i64 {
    if index < 0 { index + length as i64 } else { index }
}

fn insert(call: &Call, index: i64, more: Vec<Value>) -> Outcome {
    let mut items = list(call)?.0.lock();
    let index = resolved(index, items.len()).clamp(0, items.len() as i64) as usize;
    if items.len() + more.len() > budget::MAX_ITEMS {
        return Err(budget::too_large());
    }
    budget::read((items.len() - index) * ITEM / 8)?;
    items.splice(index..index, more);
    Ok(Value::from(()))
}

fn remove(call: &Call, index: i64) -> Outcome {
    let mut items = list(call)?.0.lock();
    let index = usize::try_from(resolved(index, items.len())).ok().filter(|index| *index < items.len());
    let index = index.ok_or_else(|| invalid("the list has no item there"))?;
    budget::read((items.len() - index) * ITEM / 8)?;
    Ok(items.remove(index))
}

fn replace(call: &Call, items: &Value) -> Outcome {
    let items = value::items(items).collect();
    *list(call)?.0.lock() = items;
    Ok(Value::from(()))
}
