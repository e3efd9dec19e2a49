//! Jinja's errors as faults that point into the site.

use std::ops::Range;
use std::sync::Arc;

use minijinja::{Error, ErrorKind, Value};

use super::expr::{Binding, Bound, VarValue};
use super::functions::Function;
use super::template::{FUEL, Template};
use super::value;
use crate::source::{Blame, Fault, Place, Span, Within, did_you_mean};

/// The names of a group of vars, which many scopes may share.
pub(super) type VarNames = Arc<[Arc<str>]>;

/// A fault at `range` of `template`. `place` is where the site names the template, or writes it.
pub(super) fn fault_at(template: &Template, place: &Place, range: Range<usize>, message: String) -> Fault {
    let text = &*template.text;
    let before = text.get(..range.start).unwrap_or_default();
    let part = text.get(range).and_then(|part| part.lines().next()).unwrap_or_default();
    if template.is_inline() {
        let mut fault = Fault::new(place.clone(), message);
        let within =
            || Within { text: part.into(), earlier: before.matches(part).count(), lines: text.lines().count() };
        fault.within = (!part.is_empty()).then(within);
        return fault;
    }
    let line = before.matches('\n').count() + 1;
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    let span = Span { line: line as u32, column: column as u32, width: part.chars().count() as u32 };
    Fault::new(Place { file: template.file().into(), span }, message)
}

/// An error in an included template comes wrapped in one about the `include`.
pub(super) fn innermost(error: &Error) -> &Error {
    let chain = std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref());
    chain.last().unwrap_or(error)
}

pub(super) fn syntax(template: &Template, place: &Place, error: &Error) -> Fault {
    let message = format!("the template is malformed: {}", error.detail().unwrap_or("syntax error"));
    let help = "if this is not meant for Holdfast, use `!raw`, `source`, `delimiters` or `{% raw %}`";
    let end = template.text.trim_end().len();
    let range = error.range().filter(|range| range.start < end).unwrap_or(end..end);
    fault_at(template, place, range, message).help(help.to_owned())
}

pub(super) fn failure(bound: &Bound, error: &Error, names: &[VarNames]) -> Fault {
    let included = bound.includes.iter().find(|template| Some(&*template.name) == error.name());
    let template = included.unwrap_or(&bound.template);
    let range = error.range().unwrap_or_default();
    let fault = |range, message| fault_at(template, &bound.place, range, message);
    let named = error.detail().and_then(|detail| detail.split('`').nth(1));
    match (error.kind(), named) {
        (ErrorKind::UndefinedError, Some(path)) => {
            let near = template.text.get(..range.end).and_then(|text| text.rfind(path));
            let range = near.map_or(range, |start| start..start + path.len());
            let blame = if bound.uses.node_name && path.contains('[') { Blame::NodeName } else { Blame::Selection };
            fault(range, format!("`{path}` is not defined")).help(suggest(bound, path, names)).blame(blame)
        }
        (ErrorKind::UndefinedError, None) => fault(range, "a value here is not defined".into()).blame(Blame::Selection),
        (ErrorKind::UnknownFunction, _) => {
            let typed = error.detail().and_then(|detail| detail.split(' ').next()).unwrap_or_default();
            let help = did_you_mean(typed, Function::ALL.map(Function::name));
            fault(range, format!("there is no function `{typed}`")).help(help)
        }
        (ErrorKind::OutOfFuel, _) => fault(range, format!("the template takes more than the limit of {FUEL} steps")),
        (kind, _) => {
            let help = (kind == ErrorKind::UnknownMethod).then(|| "use a filter, such as `map | items`".to_owned());
            fault(range, error.detail().map_or_else(|| kind.to_string(), |detail| format!("{kind}: {detail}")))
                .help(help)
        }
    }
}

/// What may have been meant by an undefined name, or by the last part of `a.b.c`.
pub(super) fn suggest(bound: &Bound, path: &str, names: &[VarNames]) -> Option<String> {
    let Some((parents, last)) = path.rsplit_once('.') else {
        let known = names.iter().flat_map(|group| group.iter()).map(|name| &**name).chain(["node", "facts", "item"]);
        return Some(match path {
            "item" => "`item` is only there in a resource with `for_each`".to_owned(),
            _ => did_you_mean(path, known)
                .unwrap_or_else(|| format!("set it under `vars`, or write `{path} | default(...)`")),
        });
    };
    let mut parents = parents.split('.');
    let root = match bound.binding(parents.next()?)? {
        Binding::Given(value) => value,
        Binding::Var(var) if let VarValue::Fixed(value) = &var.value => value,
        _ => return None,
    };
    let parent = parents.try_fold(root.clone(), |value, name| value.get_attr(name).ok())?;
    let keys: Vec<String> = value::pairs(&parent)?.map(|(key, _): (Value, _)| key.to_string()).collect();
    let all = || (1..=20).contains(&keys.len()).then(|| format!("it has {}", keys.join(", ")));
    did_you_mean(last, keys.iter().map(String::as_str)).or_else(all)
}
