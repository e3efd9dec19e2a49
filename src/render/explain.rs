//! Jinja's errors as faults that point into the site.

use std::ops::Range;
use std::sync::Arc;

use minijinja::{Error, ErrorKind, Value};

use super::budget::MAX_STEPS;
use super::expr::{Binding, Bound, VarValue};
use super::functions::Function;
use super::rewrite::LABEL;
use super::template::Template;
use super::{Dialect, ansible, library, value};
use crate::source::{Blame, Fault, Place, Span, Within, did_you_mean};

/// The names of a group of vars, which many scopes may share.
pub(super) type VarNames = Arc<[Arc<str>]>;

/// An error may quote a value of any size.
const MAX_MESSAGE: usize = 1000;
const NOT_DEFINED: &str = "is not defined";

/// A fault at `range` of the syntax tree of `template`. `place` is where the site names the template, or writes it.
pub(super) fn fault_at(template: &Template, place: &Place, range: Range<usize>, message: String) -> Fault {
    let file = (!template.is_inline()).then(|| template.file());
    fault_in(&template.text, file, place, template.in_text(range), message)
}

/// `file` is `None` for a template that is written at `place`.
pub(super) fn fault_in(
    text: &str,
    file: Option<&str>,
    place: &Place,
    range: Range<usize>,
    mut message: String,
) -> Fault {
    message.truncate(message.floor_char_boundary(MAX_MESSAGE));
    let before = text.get(..range.start).unwrap_or_default();
    let part = text.get(range).and_then(|part| part.lines().next()).unwrap_or_default();
    let Some(file) = file else {
        let mut fault = Fault::new(place.clone(), message);
        let within =
            || Within { text: part.into(), earlier: before.matches(part).count(), lines: text.lines().count() };
        fault.within = (!part.is_empty()).then(within);
        return fault;
    };
    let line = before.matches('\n').count() + 1;
    let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
    let span = Span { line: line as u32, column: column as u32, width: part.chars().count() as u32 };
    Fault::new(Place { file: file.into(), span }, message)
}

/// An error in an included template comes wrapped in one about the `include`.
pub(super) fn innermost(error: &Error) -> &Error {
    let chain = std::iter::successors(Some(error), |error| std::error::Error::source(*error)?.downcast_ref());
    chain.last().unwrap_or(error)
}

pub(super) fn malformed(text: &str, error: &Error, fault: impl Fn(Range<usize>, String) -> Fault) -> Fault {
    let message = format!("the template is malformed: {}", error.detail().unwrap_or("syntax error"));
    let help = "if this is not meant for Holdfast, use `!raw`, `source`, `delimiters` or `{% raw %}`";
    let end = text.trim_end().len();
    fault(error.range().filter(|range| range.start < end).unwrap_or(end..end), message).help(help.to_owned())
}

/// The fault is only that something is not defined.
pub(super) fn is_undefined(fault: &Fault) -> bool {
    fault.message.ends_with(NOT_DEFINED)
}

pub(super) fn failure(bound: &Bound, error: &Error, names: &[VarNames]) -> Fault {
    let included = bound.includes.iter().find(|template| Some(&*template.name) == error.name());
    let template = included.unwrap_or(&bound.template);
    let range = error.range().and_then(|range| template.rewritten.origin(range)).unwrap_or_default();
    let fault = |range, message| fault_at(template, &bound.place, range, message);
    let about_a_fact = bound.uses.facts && line_names_a_fact(&template.text[template.start..], range.start);
    let detail = error.detail().unwrap_or_default();
    let word = |index: usize| detail.split(' ').nth(index).unwrap_or_default();
    let undefined = detail.split_once("` is undefined").and_then(|(before, _)| before.rsplit('`').next());
    match (error.kind(), undefined.map(as_written)) {
        (_, Some(path)) => {
            if let Some(Binding::Var(var)) = bound.binding(&path)
                && let VarValue::Broken(cause) = &var.value
            {
                return cause.clone();
            }
            let before = template.text[template.start..].get(..range.end);
            let range = before.and_then(|text| text.rfind(&path)).map_or(range, |start| start..start + path.len());
            let blame = match path.contains('[') {
                true if about_a_fact => Blame::Facts,
                true if bound.uses.node_name => Blame::NodeName,
                _ => Blame::Selection,
            };
            fault(range, format!("`{path}` {NOT_DEFINED}")).help(suggest(bound, &path, names)).blame(blame)
        }
        (ErrorKind::UndefinedError, None) => {
            let blame = if about_a_fact { Blame::Facts } else { Blame::Selection };
            fault(range, format!("a value here {NOT_DEFINED}")).blame(blame)
        }
        (ErrorKind::UnknownFunction, _) => {
            fault(range, format!("there is no function `{}`", word(0))).help(suggest_function(word(0)))
        }
        (ErrorKind::UnknownFilter | ErrorKind::UnknownTest, _) => {
            let (message, help) = unknown_helper(word(0), word(1));
            fault(range, message).help(help)
        }
        (ErrorKind::UnknownMethod, _) if let Some((kind, name)) = detail.split_once(" has no method named ") => {
            let filter = || library::names(false).find(|filter| *filter == name);
            let help = did_you_mean(name, library::method_names(kind));
            let help = filter().map(|name| format!("there is a filter of that name: `value | {name}`")).or(help);
            fault(range, format!("unknown method: this {kind} has no method `{name}`")).help(help)
        }
        (ErrorKind::OutOfFuel, _) => {
            fault(range, format!("the template takes more than the limit of {MAX_STEPS} steps"))
        }
        (ErrorKind::SyntaxError, _) => {
            fault(range, format!("the template is nested past the parser's limit: {detail}"))
        }
        // MiniJinja's words for text in `range()` or in the bounds of a slice.
        (kind, _) if matches!(detail, "cannot convert string to isize" | "cannot convert string to i64") => {
            fault(range, format!("{kind}: this takes a whole number, not text; convert it with `| int`"))
        }
        (kind, _) if detail.is_empty() => fault(range, kind.to_string()),
        (kind, _) => fault(range, format!("{kind}: {detail}")),
    }
}

fn line_names_a_fact(text: &str, at: usize) -> bool {
    let start = text.get(..at).and_then(|before| before.rfind('\n')).map_or(0, |end| end + 1);
    text[start..].lines().next().is_some_and(|line| line.contains("facts") || line.contains(ansible::PREFIX))
}

/// An undefined value's path in the template's own words, where MiniJinja has those of the rewritten one.
fn as_written(path: &str) -> String {
    let Some(labelled) = path.strip_prefix("(...).").and_then(|rest| rest.strip_prefix(LABEL)) else {
        return path.to_owned();
    };
    let (label, rest) = labelled.split_at(labelled.find(['.', '[']).unwrap_or(labelled.len()));
    format!("{}{rest}", String::from_utf8_lossy(&hex::decode(label).unwrap_or_default()))
}

pub(super) fn suggest_function(typed: &str) -> Option<String> {
    let known = Function::ALL.map(Function::name).into_iter().chain(["range", "dict", "namespace"]);
    ansible::function_replacement(typed).map(str::to_owned).or_else(|| did_you_mean(typed, known))
}

/// The message and the help for a name that is no filter, or no test. `sort` is one of those two words.
pub(super) fn unknown_helper(sort: &str, name: &str) -> (String, Option<String>) {
    let help = match name {
        "realpath" | "expanduser" | "expandvars" | "fileglob" | "exists" | "file" | "directory" | "link" => {
            Some("a template reads the host only through `file(\"/path\")` and `output(\"command:ID\")`".to_owned())
        }
        "vault" | "unvault" => Some("keep it as a secret, and read it with `secret(\"name\")`".to_owned()),
        _ => did_you_mean(name.rsplit('.').next().unwrap_or(name), library::names(sort == "test")),
    };
    (format!("unknown {sort}: there is no {sort} `{name}`"), help)
}

/// What may have been meant by an undefined name, or by the last part of `a.b.c`.
pub(super) fn suggest(bound: &Bound, path: &str, names: &[VarNames]) -> Option<String> {
    let Some((parents, last)) = path.rsplit_once('.') else {
        let known = names.iter().flat_map(|group| group.iter()).map(|name| &**name).chain(["node", "facts", "item"]);
        return Some(match path {
            "item" => "`item` is only there in a resource with `for_each`".to_owned(),
            _ if let Some(replacement) = ansible::replacement(path) => replacement.to_owned(),
            _ if bound.template.engine.dialect == Dialect::Default && ansible::is_provided(path) => {
                "Ansible provides this; set `dialect: ansible` on the file, the module or the site".to_owned()
            }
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
