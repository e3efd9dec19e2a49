//! The filters that MiniJinja has too. Most are its own, run within the budget; the others are as Jinja has them.

use std::sync::LazyLock;

use minijinja::value::ValueKind;
use minijinja::{Environment, UndefinedBehavior, Value, filters};

use super::call::{Argument, Call, Entry};
use super::support::{defined, keywords, known, number_in, settled, text_meets_number};
use super::{json, operators, text};
use crate::render::budget::{self, ITEM, MAX_STEPS, Outcome, invalid};
use crate::render::weight::weighed;
use crate::render::{Dialect, print, value};

pub(super) const FOR_UNDEFINED: &[Entry] =
    &[("default", default), ("d", default), ("mandatory", mandatory), ("ternary", ternary)];

pub(super) const SURFACE: &[Entry] = &[
    ("length", builtin),
    ("count", builtin),
    ("first", builtin),
    ("last", builtin),
    ("list", builtin),
    ("items", |call| pay_for_keys(call).and_then(|()| builtin(call))),
    ("reverse", builtin),
    ("bool", boolean),
    ("attr", |call| operators::item(call.dialect, &call.value, call.take(["name"])?[0].required()?)),
    ("map", map),
    ("select", select),
    ("reject", select),
    ("selectattr", select),
    ("rejectattr", select),
    ("sum", sum),
];

pub(super) const WHOLE: &[Entry] = &[
    ("abs", |call| no_text(call).and_then(|()| builtin(call))),
    ("round", round),
    ("int", number),
    ("float", number),
    ("safe", builtin),
    ("lower", on_text),
    ("upper", on_text),
    ("title", on_text),
    ("capitalize", on_text),
    ("replace", on_text),
    ("trim", |call| pay_for_trimming(call).and_then(|()| on_text(call))),
    ("split", split),
    ("lines", |call| pay_for_pieces(call, Some("\n")).and_then(|()| builtin(call))),
    ("escape", escape),
    ("e", escape),
    ("string", |call| if call.is_ansible() { call.only_text().map(Value::from) } else { typed(call) }),
    ("join", join),
    ("format", format),
    ("indent", indent),
    ("pprint", pprint),
    ("tojson", tojson),
    ("batch", batch),
    ("slice", batch),
    ("zip", zip),
    ("chain", chain),
    ("sort", |call| ordered(call, &["reverse", "case_sensitive", "attribute"])),
    ("dictsort", |call| ordered(call, &["case_sensitive", "by", "reverse"])),
    ("groupby", |call| ordered(call, &["attribute", "default", "case_sensitive"])),
    ("unique", |call| ordered(call, &["case_sensitive", "attribute"])),
    ("min", |call| ordered(call, &["case_sensitive", "attribute"])),
    ("max", |call| ordered(call, &["case_sensitive", "attribute"])),
];

/// MiniJinja's filters and tests as they come. It counts what they do, and refuses what would be too large.
pub(super) static PLAIN: LazyLock<Environment> = LazyLock::new(|| {
    let mut env = Environment::new();
    env.set_undefined_behavior(UndefinedBehavior::Strict);
    env.set_fuel(Some(MAX_STEPS));
    env
});

fn builtin(call: &mut Call) -> Outcome {
    let mut state = PLAIN.empty_state();
    let result = state.apply_filter(call.name, &call.all());
    budget::read(state.fuel_levels().map_or(0, |(steps, _)| steps as usize * 64))?;
    settled(result?)
}

fn on_text(call: &mut Call) -> Outcome {
    if call.is_ansible() && call.value.as_str().is_none() {
        call.value = Value::from(call.subject().text()?);
    }
    builtin(call)
}

fn typed(call: &mut Call) -> Outcome {
    call.value = value::as_typed(call.value.clone());
    builtin(call)
}

fn no_text(call: &Call) -> Outcome<()> {
    match call.value.kind() {
        ValueKind::String => Err(text_meets_number(&call.value, &format!("`{}`", call.name))),
        _ => Ok(()),
    }
}

fn default(call: &mut Call) -> Outcome {
    let [other, for_false] = call.take(["default_value", "boolean"])?;
    for_false.value.iter().try_for_each(|flag| defined(call.state, flag))?;
    let is_replaced =
        call.value.is_undefined() || (for_false.given().is_some_and(Value::is_true) && !call.value.is_true());
    Ok(if is_replaced { other.value.unwrap_or_else(|| Value::from("")) } else { call.value.clone() })
}

fn mandatory(call: &mut Call) -> Outcome {
    let [message] = call.take(["msg"])?;
    match message.given().and_then(Value::as_str) {
        Some(message) if call.value.is_undefined() => Err(invalid(message)),
        _ => defined(call.state, &call.value).map(|()| call.value.clone()),
    }
}

fn ternary(call: &mut Call) -> Outcome {
    let [if_true, if_false, if_null] = call.take(["true_val", "false_val", "none_val"])?;
    defined(call.state, &call.value)?;
    match if_null.given() {
        Some(value) if call.value.is_none() => Ok(value.clone()),
        _ => if call.value.is_true() { if_true } else { if_false }.required().cloned(),
    }
}

fn boolean(call: &mut Call) -> Outcome {
    call.take([])?;
    defined(call.state, &call.value)?;
    Ok(Value::from(match call.dialect {
        Dialect::Default => value::truth(&call.value),
        Dialect::Ansible => match call.value.as_str() {
            Some(text) => text == "1" || value::boolean(text) == Some(true),
            None => call.value == Value::from(1),
        },
    }))
}

/// The part of `item` at a path such as `address.0.port`.
fn attribute(dialect: Dialect, item: &Value, path: &Value) -> Outcome {
    let Some(path) = path.as_str() else { return operators::item(dialect, item, path) };
    path.split('.').try_fold(item.clone(), |parent, name| match name.parse::<usize>() {
        _ if parent.is_undefined() && dialect == Dialect::Ansible => Ok(parent),
        Ok(position) => operators::item(dialect, &parent, &Value::from(position)),
        Err(_) => operators::item(dialect, &parent, &Value::from(name)),
    })
}

/// The items of the value, each replaced by its attribute at `path` if one is given.
fn attributes(call: &Call, path: &Argument) -> Outcome<Vec<Value>> {
    defined(call.state, &call.value)?;
    let items = call.subject().items()?;
    let Some(path) = path.given() else { return Ok(items) };
    items.iter().map(|item| attribute(call.dialect, item, path)).collect()
}

/// Takes the first argument out of the call.
fn shift(call: &mut Call) -> Option<Value> {
    (!call.rest.is_empty()).then(|| call.rest.remove(0))
}

fn map(call: &mut Call) -> Outcome {
    defined(call.state, &call.value)?;
    let items = call.subject().items()?;
    let Some(name) = shift(call) else {
        let [path, default] = call.take(["attribute", "default"])?;
        let path = path.required()?;
        let part = |item| match (attribute(call.dialect, item, path), &default.value) {
            (Ok(found), _) if !found.is_undefined() => Ok(found),
            (Err(error), _) if error.kind() != minijinja::ErrorKind::UndefinedError => Err(error),
            (_, Some(default)) => Ok(default.clone()),
            (missing, None) => missing,
        };
        return items.iter().map(part).collect();
    };
    let name = known(call.state, name.as_str().ok_or_else(|| invalid("`map` takes the name of a filter"))?, false)?;
    let mut arguments = call.all();
    let mut mapped = Vec::with_capacity(items.len());
    for item in items {
        arguments[0] = item;
        let result = call.state.apply_filter(name, &arguments)?;
        budget::make(1, result.as_bytes().map_or(4 * ITEM, <[u8]>::len))?;
        mapped.push(result);
    }
    Ok(Value::from(mapped))
}

fn select(call: &mut Call) -> Outcome {
    defined(call.state, &call.value)?;
    let items = call.subject().items()?;
    let missing = || invalid(format!("`{}` takes the name of an attribute", call.name));
    let missing = call.name.ends_with("attr").then(missing);
    let path = missing.map(|missing| shift(call).ok_or(missing)).transpose()?;
    let test = shift(call).map(|name| name.as_str().unwrap_or_default().to_owned());
    let test = test.as_deref().map(|name| known(call.state, name, true)).transpose()?;
    let mut arguments = call.all();
    let mut chosen = Vec::new();
    for item in items {
        arguments[0] = path.as_ref().map_or_else(|| Ok(item.clone()), |path| attribute(call.dialect, &item, path))?;
        budget::read(arguments.len() * ITEM)?;
        if test.is_none() && call.is_ansible() {
            defined(call.state, &arguments[0])?;
        }
        let passes = match test {
            Some(test) => call.state.perform_test(test, &arguments)?,
            None => arguments[0].is_true(),
        };
        if passes == call.name.starts_with("select") {
            chosen.push(item);
        }
    }
    Ok(Value::from(chosen))
}

fn sum(call: &mut Call) -> Outcome {
    let [path, start] = call.take(["attribute", "start"])?;
    let mut total = start.given().cloned().unwrap_or(Value::from(0));
    let items = attributes(call, &path)?;
    if call.is_ansible() {
        items.iter().try_for_each(|item| defined(call.state, item))?;
    }
    for item in items.iter().filter(|item| !item.is_undefined()) {
        total = operators::add(call, &total, item)?;
        // Now and then a sum of lists is copied whole.
        budget::read(if total.kind() == ValueKind::Seq { total.len().unwrap_or(0) * ITEM } else { 0 })?;
    }
    Ok(total)
}

fn round(call: &mut Call) -> Outcome {
    no_text(call)?;
    let [_, method] = call.take(["precision", "method"])?;
    if call.is_ansible() && method.text_or("common")? != "common" {
        call.value = Value::from(call.subject().float()?);
    }
    budget::read(2048)?;
    builtin(call)
}

/// Jinja's `int` and `float` give a default for what is no number, where MiniJinja's fail.
fn number(call: &mut Call) -> Outcome {
    if call.is_ansible() {
        if let Some(text) = call.value.as_str() {
            call.value = Value::from(text.trim().replace('_', ""));
        }
        if call.rest.is_empty() && call.named.iter().all(|(name, _)| name != "default") {
            call.named.push(("default".into(), if call.name == "int" { Value::from(0) } else { Value::from(0.0) }));
        }
    }
    builtin(call)
}

fn pay_for_keys(call: &Call) -> Outcome<()> {
    match call.value.kind() {
        ValueKind::Map => value::items(&call.value).try_for_each(|key| weighed(&key).map(drop)),
        _ => Ok(()),
    }
}

pub(super) fn pay_for_trimming(call: &Call) -> Outcome<()> {
    let letters = call.rest.first().and_then(Value::as_str).map_or(0, str::len);
    budget::read(call.weight.text.saturating_mul(letters) / 16)
}

/// For splitting the value at `separator`, or else at whitespace.
pub(super) fn pay_for_pieces(call: &Call, separator: Option<&str>) -> Outcome<()> {
    let text = call.value.as_str().unwrap_or_default();
    budget::make(separator.map_or_else(|| text.split_whitespace().count(), |at| text.matches(at).count()), 2 * ITEM)
}

pub(super) fn split(call: &mut Call) -> Outcome {
    let [separator, most] = call.take(["sep", "maxsplit"])?;
    pay_for_pieces(call, separator.given().and_then(Value::as_str))?;
    let arguments = [call.value.clone(), separator.value.unwrap_or(().into()), most.int_or(-1)?.into()];
    PLAIN.empty_state().apply_filter("split", &arguments)
}

fn escape(call: &mut Call) -> Outcome {
    call.take([])?;
    budget::make(call.weight.bytes(), 6)?;
    match call.dialect {
        Dialect::Ansible if !call.value.is_safe() => Ok(Value::from_safe_string(text::escaped(&call.only_text()?))),
        _ => filters::escape(call.state, &call.value),
    }
}

fn join(call: &mut Call) -> Outcome {
    if !call.is_ansible() {
        if value::is_list(&call.value) {
            call.value = value::items(&call.value).map(value::as_typed).collect();
        }
        let others = call.all().iter().skip(1).map(|argument| argument.to_string().len()).sum();
        budget::make(call.value.len().unwrap_or(0), others)?;
        let arguments = call.all();
        return Value::from_function(filters::join).call(call.state, &arguments);
    }
    let [separator, path] = call.take(["d", "attribute"])?;
    let separator = separator.text_or("")?;
    let mut joined = String::new();
    for (index, item) in attributes(call, &path)?.iter().enumerate() {
        defined(call.state, item)?;
        budget::append(&mut joined, if index > 0 { &separator } else { "" })?;
        budget::append(&mut joined, &print::text(item, call.dialect))?;
    }
    Ok(Value::from(joined))
}

/// For a format in which each of `fields` may print the largest argument again.
pub(super) fn pay_for_fields(call: &Call, fields: usize) -> Outcome<()> {
    let mut largest = 0;
    for argument in call.rest.iter().chain(call.named.iter().map(|(_, value)| value)) {
        largest = largest.max(weighed(argument)?.1.bytes());
    }
    budget::make(fields, largest)
}

fn format(call: &mut Call) -> Outcome {
    pay_for_fields(call, call.value.as_str().unwrap_or_default().matches("%(").count())?;
    if call.value.is_safe() {
        let arguments = call.all();
        return Value::from_function(filters::format).call(call.state, &arguments);
    }
    builtin(call)
}

fn indent(call: &mut Call) -> Outcome {
    let [width, first, blank] = call.take(["width", "first", "blank"])?;
    let prefix = width.given().and_then(Value::as_str);
    if let Some(width) = width.given().filter(|width| number_in(width).is_some()) {
        return Err(text_meets_number(width, "`indent`"));
    }
    let each = prefix.map_or_else(|| width.count_or(4), |prefix| Ok(prefix.len()))?;
    let text = call.subject().text()?;
    budget::make(text.matches('\n').count() + 1, each)?;
    if !call.is_ansible() && prefix.is_none() {
        return builtin(call);
    }
    let prefix = prefix.map_or_else(|| " ".repeat(each), str::to_owned);
    let mut indented = String::new();
    for (index, line) in (text + "\n").lines().enumerate() {
        let is_indented = if index == 0 { first.flag_or(false) } else { !line.is_empty() || blank.flag_or(false) };
        indented.extend([if index > 0 { "\n" } else { "" }, if is_indented { &prefix } else { "" }, line]);
    }
    Ok(Value::from(indented))
}

fn pprint(call: &mut Call) -> Outcome {
    if !call.is_ansible() {
        // Each level of nesting passes all that is inside it through one more indenter.
        budget::make(call.weight.items, 8 * call.weight.depth)?;
        budget::read(call.weight.bytes().saturating_mul(call.weight.depth))?;
        return builtin(call);
    }
    match print::repr(&call.value, true) {
        text if text.len() <= 80 => Ok(Value::from(text)),
        _ => Err(invalid("`pprint` cannot break lines as Python does; use `to_nice_json` or `to_nice_yaml`")),
    }
}

fn tojson(call: &mut Call) -> Outcome {
    let [indent] = call.take(["indent"])?;
    if call.is_ansible() {
        return json::for_html(call, &indent);
    }
    let width = indent.given().and_then(Value::as_usize).unwrap_or(0);
    budget::make(2 * call.weight.items * call.weight.depth.max(1), width)?;
    budget::make(call.weight.text, 2)?;
    builtin(call)
}

fn batch(call: &mut Call) -> Outcome {
    let [count, filler] = call.take([if call.name == "batch" { "linecount" } else { "slices" }, "fill_with"])?;
    let each = count.count_or(0)?;
    // Without a filler, room is only set aside for the first items of a batch.
    let slots = if call.name == "batch" && filler.given().is_none() { each.min(1024) } else { each };
    budget::make(slots.saturating_add(call.value.len().unwrap_or(0)), 4 * ITEM)?;
    call.rest = vec![count.required()?.clone()];
    call.rest.extend(filler.value);
    call.named.clear();
    builtin(call)
}

fn zip(call: &mut Call) -> Outcome {
    budget::make(call.value.len().unwrap_or(0), (call.rest.len() + 4) * ITEM)?;
    builtin(call)
}

fn chain(call: &mut Call) -> Outcome {
    let chained = builtin(call)?;
    budget::make(chained.len().unwrap_or(0), 3 * ITEM)?;
    // A chain of maps looks for each key in each of them.
    budget::read(chained.len().unwrap_or(0).saturating_mul(call.rest.len()))?;
    Ok(value::pairs(&chained).map_or_else(|| value::items(&chained).collect(), Value::from_pairs))
}

/// A filter that compares items with each other. MiniJinja takes these arguments only by name.
fn ordered(call: &mut Call, names: &[&'static str]) -> Outcome {
    let mut arguments: Vec<_> =
        names.iter().map(|name| Argument { name, value: None, dialect: call.dialect }).collect();
    call.bind(&mut arguments)?;
    let named = |name: &str| arguments.iter().find(|argument| argument.name == name).and_then(Argument::given);
    let path = named("attribute").map(Value::to_string);
    let count = call.value.len().unwrap_or(0);
    let passes = if matches!(call.name, "min" | "max") { 1 } else { count.max(2).ilog2() as usize };
    let paths = path.as_deref().map_or(1, |path| path.split(',').count());
    budget::make(count, paths * ITEM + path.as_deref().map_or(0, str::len))?;
    budget::read((call.weight.text + count * ITEM).saturating_mul(passes).saturating_mul(paths))?;
    // Ansible cannot compare an item that lacks the attribute, where MiniJinja puts it first.
    if call.is_ansible() && count > 1 && named("default").is_none() {
        for name in path.iter().flat_map(|path| path.split(',')) {
            let name = Value::from(name.trim());
            for item in value::items(&call.value) {
                defined(call.state, &attribute(call.dialect, &item, &name)?)?;
            }
        }
    }
    if !matches!(call.name, "unique" | "groupby") {
        let by_value = named("by").and_then(Value::as_str) == Some("value");
        let key = |item: Value| match &path {
            _ if by_value => call.value.get_item(&item).ok(),
            Some(path) => attribute(call.dialect, &item, &Value::from(path.as_str())).ok(),
            None => Some(item),
        };
        let keys: Vec<Value> = value::items(&call.value).filter_map(key).collect();
        if let Some(text) = keys.iter().find(|key| number_in(key).is_some())
            && keys.iter().any(Value::is_number)
        {
            return Err(text_meets_number(text, &format!("`{}`", call.name)));
        }
    }
    let given = arguments.iter().filter_map(|argument| match argument.name {
        "attribute" => Some((argument.name, Value::from(path.clone()?))),
        name => Some((name, argument.given()?.clone())),
    });
    let arguments = [call.value.clone(), keywords(given)];
    PLAIN.empty_state().apply_filter(call.name, &arguments)
}
