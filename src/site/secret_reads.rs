//! The secrets that a module's resources can read: in any branch of their templates, and whatever the facts.
//!
//! It errs toward more. Only a `when` that vars and the node's name make false, or make fail, rules a resource out. What
//! cannot be bound can read nothing, and is left for `validate` to report.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::declare::{conditions, items_of};
use super::document::{Written, get};
use super::fields::FieldReader;
use super::yaml::Yaml;
use super::{keys, shape};
use crate::model::{KindSchema, Shape};
use crate::render::{Expr, Given, Term, Wildcard, is_pending, value};
use crate::source::Place;

/// The names of secrets, each with a place that asks for it.
pub type SecretNames = BTreeMap<Wildcard, Place>;

/// The scope of `reader` must have unknown facts.
pub(super) fn find(reader: FieldReader, kinds: &[&KindSchema], found: &mut SecretNames) {
    let document = reader.document;
    let mut finder = Finder { reader, found };
    document.resources.iter().for_each(|written| finder.entry(kinds[written.kind], written));
}

struct Finder<'f, 'd, 's, 'l> {
    reader: FieldReader<'d, 's, 'l>,
    found: &'f mut SecretNames,
}

impl Finder<'_, '_, '_, '_> {
    fn bind(&mut self, yaml: &Yaml, given: &Given) -> Option<Expr> {
        self.reader.scope.bind(&shape::term(yaml, &self.reader.document.file, &given.delimiters), given).ok()
    }

    fn note(&mut self, expr: Option<Expr>) {
        self.found.extend(expr.into_iter().flat_map(|expr| expr.uses().secret_names));
    }

    fn entry(&mut self, kind: &KindSchema, written: &Written) {
        let Some(each) = get(&written.fields, keys::FOR_EACH.name) else {
            return self.resource(kind, written, &Given::default());
        };
        let Some(expr) = self.bind(each, &Given::default()) else { return };
        let over = self.reader.scope.outline(&expr);
        // If the facts decide which items there are, one stand-in is all of them.
        let unknown = || is_pending(&over).then(|| over.clone());
        for item in items_of(&over).into_iter().flatten().chain(unknown()) {
            self.resource(kind, written, &Given { item: Some(item), item_is_outline: true, ..Given::default() });
        }
    }

    fn resource(&mut self, kind: &KindSchema, written: &Written, given: &Given) {
        if !self.may_apply(written, given) {
            return;
        }
        let for_content = self.reader.for_content(written, given).unwrap_or_else(|_| given.clone());
        for field in kind.fields.iter().filter(|field| field.name != keys::DELIMITERS) {
            let Some(yaml) = get(&written.fields, field.name) else { continue };
            if field.shape == Shape::Template {
                let place = self.reader.document.file.at(yaml.span);
                for path in self.template_paths(yaml, given) {
                    let expr = self.reader.scope.bind_file(&path, &place, &for_content);
                    self.note(expr.ok());
                }
            } else {
                let expr = self.bind(yaml, if field.shape == Shape::Inline { &for_content } else { given });
                self.note(expr);
            }
        }
    }

    fn may_apply(&mut self, written: &Written, given: &Given) -> bool {
        let conditions = conditions(written, &self.reader.document.file).unwrap_or_default();
        let mut bind = |term: &Term| self.reader.scope.bind(term, given).ok();
        let bound = conditions.iter().map(|(term, _)| bind(term));
        let (live, fixed): (Vec<_>, Vec<_>) = bound.partition(|expr| expr.as_ref().is_none_or(|it| it.uses().world));
        // Rendering stops at the first fact, so what comes after one in `a and b` is tried by itself.
        let operands = conditions.iter().flat_map(|(term, _)| operands_of_and(term));
        let operands: Vec<_> = operands.map(|term| bind(&term)).collect();
        // One that fails here, as on a misspelt var, fails on the node too, if it gets its turn there.
        let may_hold = |expr: &Option<Expr>| {
            expr.as_ref().is_some_and(|expr| match self.reader.scope.outline(expr) {
                unknown if is_pending(&unknown) => expr.uses().world,
                known => value::truth(&known),
            })
        };
        if !fixed.iter().all(may_hold) {
            return false;
        }
        // A condition that reads the world is rendered on the node, even if it is sure to be false.
        let may_apply = live.iter().chain(&operands).all(may_hold);
        live.into_iter().for_each(|expr| self.note(expr));
        may_apply
    }

    fn template_paths(&mut self, yaml: &Yaml, given: &Given) -> Vec<String> {
        let Some(expr) = self.bind(yaml, given) else { return Vec::new() };
        let known = value::text(&self.reader.scope.outline(&expr));
        let names = known.map_or_else(|| expr.wildcards(), |path| vec![Wildcard::exactly(&path)]);
        names.iter().flat_map(|name| name.files(self.reader.tree, self.reader.document.file.dir())).collect()
    }
}

/// For a condition of the form `a and b and ...`, a test of each operand. For any other, none.
fn operands_of_and(condition: &Term) -> Vec<Term> {
    let Term::Template(text, place) = condition else { return Vec::new() };
    let sole = text.strip_prefix("{{ ").and_then(|text| text.strip_suffix(" }}")).filter(|text| !text.contains("}}"));
    let operands = sole.and_then(split_at_and).filter(|operands| operands.len() > 1).unwrap_or_default();
    let test = |operand| Term::Template(format!("{{{{ true if ({operand}) else false }}}}").into(), place.clone());
    operands.into_iter().map(test).collect()
}

/// Splits an expression outside its strings and brackets. `None` if it has an operator there that binds less tightly.
fn split_at_and(expression: &str) -> Option<Vec<&str>> {
    static TOKEN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?s)"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|\.?\w+|."#).expect("a fixed pattern"));
    let (mut operands, mut start, mut depth) = (Vec::new(), 0, 0);
    for token in TOKEN.find_iter(expression) {
        match token.as_str() {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth -= 1,
            "or" | "if" | "," if depth == 0 => return None,
            "and" if depth == 0 => {
                operands.push(&expression[std::mem::replace(&mut start, token.end())..token.start()])
            }
            _ => {}
        }
    }
    operands.push(&expression[start..]);
    Some(operands)
}
