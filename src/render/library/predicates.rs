//! Tests: what follows `is`, and what `select` takes.

use std::cmp::Ordering;

use indexmap::IndexSet;
use minijinja::Value;
use minijinja::value::ValueKind;

use super::call::{Call, Entry};
use super::jinja::PLAIN;
use super::operators;
use super::support::{number_in, short_name, text_meets_number};
use crate::render::budget::{Outcome, invalid};
use crate::render::{print, value};

pub(super) const SURFACE: &[Entry] = &[
    ("eq", compare),
    ("equalto", compare),
    ("==", compare),
    ("ne", compare),
    ("!=", compare),
    ("lt", compare),
    ("lessthan", compare),
    ("<", compare),
    ("le", compare),
    ("<=", compare),
    ("gt", compare),
    ("greaterthan", compare),
    (">", compare),
    ("ge", compare),
    (">=", compare),
    ("in", compare),
    ("contains", |call| {
        let [item] = call.take(["value"])?;
        operators::compare(call.dialect, "in", item.required()?, &call.value).map(Value::from)
    }),
    ("sameas", builtin),
    ("number", |call| in_ansible(call, &[ValueKind::Number, ValueKind::Bool])),
    ("sequence", |call| in_ansible(call, COLLECTIONS)),
    ("iterable", |call| in_ansible(call, COLLECTIONS)),
    ("callable", |call| Ok(Value::from(call.value.get_attr("arguments").is_ok_and(|names| value::is_list(&names))))),
    ("truthy", truthy),
    ("falsy", truthy),
];

pub(super) const LENIENT: &[Entry] = &[
    ("odd", on_number),
    ("even", on_number),
    ("divisibleby", on_number),
    ("startingwith", builtin),
    ("endingwith", builtin),
    ("lower", builtin),
    ("upper", builtin),
    ("filter", |call| Ok(minijinja::tests::is_filter(call.state, short_name(&call.only_text()?)).into())),
    ("test", |call| Ok(minijinja::tests::is_test(call.state, short_name(&call.only_text()?)).into())),
];

pub(super) const WHOLE: &[Entry] = &[
    ("version", version),
    ("version_compare", version),
    ("subset", subset),
    ("issubset", subset),
    ("superset", subset),
    ("issuperset", subset),
    ("any", |call| Ok(call.subject().items()?.iter().any(Value::is_true).into())),
    ("all", |call| Ok(call.subject().items()?.iter().all(Value::is_true).into())),
    ("abs", |call| Ok(call.only_text()?.starts_with('/').into())),
    ("nan", |call| Ok(print::as_float(&call.value).is_some_and(f64::is_nan).into())),
];

/// What Python can both index and go through.
const COLLECTIONS: &[ValueKind] = &[ValueKind::String, ValueKind::Seq, ValueKind::Iterable, ValueKind::Map];

fn builtin(call: &mut Call) -> Outcome {
    PLAIN.empty_state().perform_test(call.name, &call.all()).map(Value::from)
}

fn in_ansible(call: &mut Call, kinds: &[ValueKind]) -> Outcome {
    if call.is_ansible() { Ok(kinds.contains(&call.value.kind()).into()) } else { builtin(call) }
}

fn on_number(call: &mut Call) -> Outcome {
    match call.all().iter().find(|argument| number_in(argument).is_some()) {
        Some(text) => Err(text_meets_number(text, &format!("`is {}`", call.name))),
        None => builtin(call),
    }
}

fn compare(call: &mut Call) -> Outcome {
    let [other] = call.take(["other"])?;
    operators::compare(call.dialect, call.name, &call.value, other.required()?).map(Value::from)
}

fn truthy(call: &mut Call) -> Outcome {
    let [reads_words] = call.take(["convert_bool"])?;
    let truth = if reads_words.flag_or(false) { value::truth(&call.value) } else { call.value.is_true() };
    Ok(Value::from(truth == (call.name == "truthy")))
}

fn subset(call: &mut Call) -> Outcome {
    let own: IndexSet<Value> = call.subject().items()?.into_iter().collect();
    let other: IndexSet<Value> = call.take(["b"])?[0].items()?.into_iter().collect();
    for (texts, numbers) in [(&own, &other), (&other, &own)] {
        for text in texts.difference(numbers) {
            if number_in(text).is_some_and(|number| numbers.contains(&number) && !texts.contains(&number)) {
                return Err(text_meets_number(text, &format!("`is {}`", call.name)));
            }
        }
    }
    Ok(Value::from(if call.name.ends_with("subset") { own.is_subset(&other) } else { own.is_superset(&other) }))
}

fn version(call: &mut Call) -> Outcome {
    let [other, operator, strict, scheme] = call.take(["version", "operator", "strict", "version_type"])?;
    let own = call.subject().text()?;
    let other = other.text()?;
    if [&own, &other].iter().any(|version| !(1..=256).contains(&version.len())) {
        return Err(invalid("a version has from 1 to 256 bytes"));
    }
    let order = match scheme.text_or(if strict.flag_or(false) { "strict" } else { "loose" })?.as_str() {
        "loose" => loose_order(&own, &other)?,
        "semver" | "semantic" => semantic(&own)?.cmp_precedence(&semantic(&other)?),
        "strict" | "pep440" => release(&own)?.cmp(&release(&other)?),
        _ => return Err(invalid("`version_type` takes loose, strict, semver or pep440")),
    };
    Ok(Value::from(match operator.text_or("eq")?.as_str() {
        "eq" | "==" | "=" => order.is_eq(),
        "ne" | "!=" | "<>" => order.is_ne(),
        "lt" | "<" => order.is_lt(),
        "le" | "<=" => order.is_le(),
        "gt" | ">" => order.is_gt(),
        "ge" | ">=" => order.is_ge(),
        other => return Err(invalid(format!("`version` has no operator {other:?}; use <, <=, ==, !=, >= or >"))),
    }))
}

fn semantic(text: &str) -> Outcome<semver::Version> {
    text.parse().map_err(|error| invalid(format!("{text:?} is no semantic version: {error}")))
}

/// The numbers of a version, without the zeros at its end.
fn release(text: &str) -> Outcome<Vec<u64>> {
    let wrong = |_| invalid(format!("only numbers and dots can be compared strictly, not {text:?}"));
    let mut numbers: Vec<u64> = text.split('.').map(str::parse).collect::<Result<_, _>>().map_err(wrong)?;
    while numbers.pop_if(|last| *last == 0).is_some() {}
    Ok(numbers)
}

/// Compares runs of digits as numbers and other runs as text. Dots only separate them.
fn loose_order(a: &str, b: &str) -> Outcome<Ordering> {
    fn runs(version: &str) -> impl Iterator<Item = Result<u128, &[u8]>> {
        let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_lowercase(), *byte == b'.');
        let runs = version.as_bytes().chunk_by(move |a, b| class(a) == class(b)).filter(|run| run[0] != b'.');
        runs.map(|run| String::from_utf8_lossy(run).parse().map_err(|_| run))
    }
    match runs(a).zip(runs(b)).find(|(a, b)| a != b) {
        Some((x, y)) if x.is_ok() != y.is_ok() => Err(invalid(format!(
            "the versions {a:?} and {b:?} have no order: one has a number where the other has text"
        ))),
        Some((x, y)) => Ok(x.cmp(&y)),
        None => Ok(runs(a).count().cmp(&runs(b).count())),
    }
}
