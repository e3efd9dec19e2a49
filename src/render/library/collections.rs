//! Ansible's filters for lists and maps, and the functions that make containers.

use indexmap::{IndexMap, IndexSet};
use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Argument, Call, Entry};
use super::operators;
use super::support::{number_in, text_meets_number, tuple};
use crate::render::budget::{self, ITEM, Outcome, invalid};
use crate::render::weight::whole;
use crate::render::{mutable, value};

type Pairs = IndexMap<Value, Value>;

pub(super) const SURFACE: &[Entry] = &[("extract", extract), ("type_debug", type_name), ("dict2items", dict_to_items)];

pub(super) const FILTERS: &[Entry] = &[
    ("combine", combine),
    ("items2dict", items_to_dict),
    ("rekey_on_member", rekey),
    ("flatten", flatten),
    ("subelements", subelements),
    ("union", |call| sets(call, |_, _| true)),
    ("intersect", |call| sets(call, |in_first, in_second| in_first && in_second)),
    ("difference", |call| sets(call, |in_first, in_second| in_first && !in_second)),
    ("symmetric_difference", |call| sets(call, |in_first, in_second| in_first != in_second)),
    ("zip_longest", zip_longest),
    ("product", product),
    ("permutations", |call| selections(call, |chosen, next| !chosen.contains(&next))),
    ("combinations", |call| selections(call, |chosen, next| chosen.last().is_none_or(|last| *last < next))),
];

pub(super) const FUNCTIONS: &[Entry] = &[
    ("dict", |call| Ok(mutable::keep(Value::from_object(entries(call)?)))),
    ("namespace", |call| entries(call).map(mutable::namespace)),
    ("cycler", |call| minijinja_contrib::globals::cycler(single_values(call)?)),
    ("joiner", |call| Ok(minijinja_contrib::globals::joiner(single_values(call)?.pop()))),
];

/// What `dict(...)` and `update(...)` are given: a map or a list of pairs, and named arguments.
pub(super) fn entries(call: &Call) -> Outcome<Pairs> {
    let mut pairs = Vec::new();
    for given in call.rest.iter().filter(|given| !given.is_undefined()) {
        budget::make(given.len().unwrap_or(0), 3 * ITEM)?;
        match value::pairs(given) {
            Some(more) => pairs.extend(more),
            None if value::is_list(given) && value::items(given).all(|pair| pair.len() == Some(2)) => {
                for pair in value::items(given) {
                    pairs.push((pair.get_item_by_index(0)?, pair.get_item_by_index(1)?));
                }
            }
            None => return Err(invalid(format!("`{}` takes a map or a list of pairs", call.name))),
        }
    }
    pairs.extend(call.named.iter().map(|(name, value)| (Value::from(name.as_str()), value.clone())));
    pairs.into_iter().map(|(key, value)| Ok((whole(&key)?, value))).collect()
}

fn single_values(call: &Call) -> Outcome<Vec<Value>> {
    let all: Vec<Value> = call.rest.iter().chain(call.named.iter().map(|(_, value)| value)).cloned().collect();
    if all.iter().any(|value| value.as_object().is_some()) {
        return Err(invalid(format!("`{}` takes single values", call.name)));
    }
    whole(&Value::from(all.clone())).map(|_| all)
}

fn extract(call: &mut Call) -> Outcome {
    let [container, more] = call.take(["container", "morekeys"])?;
    let more = match more.given() {
        Some(keys) if value::is_list(keys) => more.items()?,
        key => key.into_iter().cloned().collect(),
    };
    let step =
        |from: Value, key| if from.is_undefined() { Ok(from) } else { operators::item(call.dialect, &from, key) };
    std::iter::once(&call.value).chain(&more).try_fold(container.required()?.clone(), step)
}

fn type_name(call: &mut Call) -> Outcome {
    Ok(Value::from(match call.value.kind() {
        ValueKind::None => "NoneType",
        ValueKind::Bool | ValueKind::Plain => "bool",
        ValueKind::Number if call.value.is_integer() => "int",
        ValueKind::Number => "float",
        ValueKind::String => "str",
        ValueKind::Bytes => "bytes",
        ValueKind::Map => "dict",
        ValueKind::Seq if call.value.is_tuple() => "tuple",
        ValueKind::Seq | ValueKind::Iterable => "list",
        _ => "undefined",
    }))
}

fn dict_to_items(call: &mut Call) -> Outcome {
    let [key_name, value_name] = call.take(["key_name", "value_name"])?;
    let name = |name: &Argument, default| whole(name.given().unwrap_or(&Value::from(default)));
    let key_name = name(&key_name, "key")?;
    let value_name = name(&value_name, "value")?;
    let item = |(key, value)| {
        budget::make(10, ITEM)?;
        Ok(mutable::keep(Value::from_pairs([(whole(&key_name)?, key), (whole(&value_name)?, value)])))
    };
    call.subject().pairs()?.into_iter().map(item).collect()
}

fn member(call: &Call, item: &Value, key: &Value) -> Outcome {
    let missing = || invalid(format!("`{}` found an item without the key {key:?}", call.name));
    operators::entry(call.dialect, item, key)?.ok_or_else(missing)
}

fn items_to_dict(call: &mut Call) -> Outcome {
    let [key_name, value_name] = call.take(["key_name", "value_name"])?;
    let key_name = Value::from(key_name.text_or("key")?);
    let value_name = Value::from(value_name.text_or("value")?);
    let pair = |item: &Value| Ok((member(call, item, &key_name)?, member(call, item, &value_name)?));
    call.subject().items()?.iter().map(pair).collect::<Outcome<Pairs>>().map(Value::from_object)
}

/// The items of a list, or the values of a map.
fn members(call: &Call) -> Outcome<Vec<Value>> {
    match value::pairs(&call.value) {
        Some(pairs) => Ok(pairs.map(|(_, value)| value).collect()),
        None => call.subject().items(),
    }
}

fn rekey(call: &mut Call) -> Outcome {
    let [key, duplicates] = call.take(["key", "duplicates"])?;
    let may_repeat = duplicates.text_or("error")? == "overwrite";
    let mut rekeyed = Pairs::new();
    for item in members(call)? {
        let name = member(call, &item, key.required()?)?;
        if rekeyed.insert(name.clone(), item).is_some() && !may_repeat {
            return Err(invalid(format!("two items have the key {name:?}")));
        }
    }
    Ok(Value::from_object(rekeyed))
}

fn subelements(call: &mut Call) -> Outcome {
    let [path, skips] = call.take(["subelements", "skip_missing"])?;
    let path = match path.required()?.as_str() {
        Some(dotted) => dotted.split('.').take(128).map(Value::from).collect(),
        None => path.items()?,
    };
    let mut pairs = Vec::new();
    for item in members(call)? {
        match path.iter().try_fold(item.clone(), |parent, key| member(call, &parent, key)) {
            Ok(list) if value::is_list(&list) => {
                budget::make(list.len().unwrap_or(0), 4 * ITEM)?;
                pairs.extend(value::items(&list).map(|inner| tuple([item.clone(), inner])));
            }
            Ok(other) => return Err(invalid(format!("`subelements` found {} in place of a list", other.kind()))),
            Err(_) if skips.flag_or(false) => budget::read(0)?,
            Err(missing) => return Err(missing),
        }
    }
    Ok(Value::from(pairs))
}

fn flatten(call: &mut Call) -> Outcome {
    let [levels, skips] = call.take(["levels", "skip_nulls"])?;
    let mut flat = Vec::new();
    budget::make(call.weight.items, ITEM)?;
    flatten_into(&mut flat, call.subject().items()?, levels.count_or(i64::MAX)?, skips.flag_or(true));
    Ok(Value::from(flat))
}

fn flatten_into(flat: &mut Vec<Value>, items: Vec<Value>, levels: usize, skips_nulls: bool) {
    for item in items {
        if value::is_list(&item) && levels > 0 {
            flatten_into(flat, value::items(&item).collect(), levels - 1, skips_nulls);
        } else if !(skips_nulls && (item.is_none() || matches!(item.as_str(), Some("None" | "null")))) {
            flat.push(item);
        }
    }
}

fn combine(call: &mut Call) -> Outcome {
    let recursive = call.keyword("recursive").flag_or(false);
    let lists = call.keyword("list_merge").text_or("replace")?;
    let rest = std::mem::take(&mut call.rest);
    call.take([])?;
    if !["replace", "keep", "append", "prepend", "append_rp", "prepend_rp"].contains(&lists.as_str()) {
        return Err(invalid("`list_merge` takes replace, keep, append, prepend, append_rp or prepend_rp"));
    }
    let mut maps = Vec::new();
    flatten_into(&mut maps, std::iter::once(call.value.clone()).chain(rest).collect(), 1, true);
    if let Some(other) = maps.iter().find(|map| map.kind() != ValueKind::Map) {
        return Err(invalid(format!("`combine` takes maps, not {}", other.kind())));
    }
    let last = maps.pop().unwrap_or_else(|| Value::from_object(Pairs::new()));
    maps.iter().rev().try_fold(last, |over, under| merge(under, &whole(&over)?, recursive, &lists))
}

fn merge(under: &Value, over: &Value, recursive: bool, lists: &str) -> Outcome {
    if under == over {
        return Ok(over.clone());
    }
    budget::make(under.len().unwrap_or(0) + over.len().unwrap_or(0), 3 * ITEM)?;
    let mut merged: Pairs = value::pairs(under).into_iter().flatten().collect();
    for (key, new) in value::pairs(over).into_iter().flatten() {
        let value = match merged.get(&key) {
            Some(old) if recursive && old.kind() == ValueKind::Map && new.kind() == ValueKind::Map => {
                merge(old, &whole(&new)?, recursive, lists)?
            }
            Some(old) if value::is_list(old) && value::is_list(&new) && lists != "replace" => {
                let repeated: IndexSet<Value> = value::items(&new).filter(|_| lists.ends_with("_rp")).collect();
                let kept = value::items(old).filter(|item| !repeated.contains(item));
                match lists {
                    "keep" => old.clone(),
                    "append" | "append_rp" => kept.chain(value::items(&new)).collect(),
                    _ => value::items(&new).chain(kept).collect(),
                }
            }
            _ => new,
        };
        merged.insert(key, value);
    }
    Ok(Value::from_object(merged))
}

/// Items keep the order in which they first appear. Ansible's order changes from one run to the next.
fn sets(call: &mut Call, keeps: fn(bool, bool) -> bool) -> Outcome {
    let [other] = call.take(["b"])?;
    let first: IndexSet<Value> = call.subject().items()?.into_iter().collect();
    let second: IndexSet<Value> = other.items()?.into_iter().collect();
    for item in first.iter().chain(&second) {
        if number_in(item).is_some_and(|number| {
            first.contains(item) != second.contains(item)
                && if first.contains(item) { &second } else { &first }.contains(&number)
        }) {
            return Err(text_meets_number(item, &format!("`{}`", call.name)));
        }
    }
    Ok(first.union(&second).filter(|item| keeps(first.contains(*item), second.contains(*item))).cloned().collect())
}

/// The items of the value, and of each argument.
fn lists(call: &mut Call) -> Outcome<Vec<Vec<Value>>> {
    let rest = std::mem::take(&mut call.rest);
    call.take([])?;
    let items = |list: Value| Argument { value: Some(list), ..call.subject() }.items();
    std::iter::once(call.value.clone()).chain(rest).map(items).collect()
}

fn zip_longest(call: &mut Call) -> Outcome {
    let filler = call.keyword("fillvalue").value.unwrap_or(Value::from(()));
    let lists = lists(call)?;
    let longest = lists.iter().map(Vec::len).max().unwrap_or(0);
    budget::make(longest, (lists.len() + 3) * ITEM)?;
    Ok((0..longest).map(|index| tuple(lists.iter().map(|list| list.get(index).unwrap_or(&filler).clone()))).collect())
}

fn product(call: &mut Call) -> Outcome {
    let times = call.keyword("repeat").count_or(1)?;
    let lists = lists(call)?;
    let mut rows: Vec<Vec<Value>> = vec![Vec::new()];
    for (width, list) in lists.iter().cycle().take(times.saturating_mul(lists.len())).enumerate() {
        budget::make(rows.len().saturating_mul(list.len()).max(1), (width + 4) * ITEM)?;
        let mut longer = Vec::new();
        for row in &rows {
            longer.extend(list.iter().map(|item| [row, std::slice::from_ref(item)].concat()));
        }
        rows = longer;
    }
    Ok(rows.into_iter().map(tuple).collect())
}

/// All ways to pick `r` items one after the other. `may_follow` is given the positions so far, and the next.
fn selections(call: &mut Call, may_follow: fn(&[usize], usize) -> bool) -> Outcome {
    let [size] = call.take(["r"])?;
    let items = call.subject().items()?;
    let mut rows: Vec<Vec<usize>> = vec![Vec::new()];
    for width in 0..size.count_or(items.len() as i64)?.min(items.len() + 1) {
        budget::make(rows.len().saturating_mul(items.len()), (width + 4) * ITEM)?;
        let mut longer = Vec::new();
        for row in &rows {
            longer
                .extend((0..items.len()).filter(|next| may_follow(row, *next)).map(|next| [row, &[next][..]].concat()));
        }
        rows = longer;
    }
    Ok(rows.iter().map(|row| tuple(row.iter().map(|position| items[*position].clone()))).collect())
}
