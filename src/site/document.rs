//! What `holdfast.yaml` and a `module.yaml` have in common: vars, and sections of resources.

use std::sync::Arc;

use super::yaml::{self, Data, Key, MAX_FILE, Yaml};
use super::{Faults, keys, shape};
use crate::model::{Field, KindSchema, Value};
use crate::render::{Delimiters, Dialect, Term};
use crate::source::{Fault, Place, Span, Tree, did_you_mean, paths};

pub(super) type Pairs = Vec<(Key, Yaml)>;

#[derive(Debug)]
pub(super) struct Document {
    pub file: Place,
    pub vars: Vec<Var>,
    pub resources: Vec<Written>,
    pub external: bool,
    /// `None` for a module that follows the site's.
    pub dialect: Option<Dialect>,
    /// Something in it was not understood, so it may declare more than is known.
    pub incomplete: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Var {
    pub name: Box<str>,
    pub term: Term,
    pub place: Place,
    /// It adds to the var that it would otherwise replace.
    pub merges: bool,
}

/// One entry of a section. Its fields are all known to its kind.
#[derive(Debug)]
pub(super) struct Written {
    /// A position in the list of kinds.
    pub kind: usize,
    pub name: Key,
    pub fields: Pairs,
    /// Its structure had an error, so its kind's objections would only mislead.
    pub flawed: bool,
}

/// A field's value, unless it is missing or null.
pub(super) fn get<'a>(pairs: &'a [(Key, Yaml)], name: &str) -> Option<&'a Yaml> {
    pairs.iter().find(|(key, _)| &*key.name.text == name).map(|(_, value)| value).filter(|value| !value.is_null())
}

pub(super) fn names<I>(fields: I) -> impl Iterator<Item = &'static str> + Clone
where
    I: IntoIterator<Item = &'static Field, IntoIter: Clone>,
{
    fields.into_iter().map(|field| field.name)
}

/// Checks the structure of one file.
pub(super) struct Reader<'a> {
    pub file: Place,
    pub faults: &'a mut Faults,
}

impl<'a> Reader<'a> {
    /// The top-level pairs of the file at `path`, which is named at `place`.
    pub fn open(tree: &dyn Tree, path: &str, place: &Place, faults: &'a mut Faults) -> Option<(Self, Pairs)> {
        let text = paths::read_text(tree, path, MAX_FILE).map_err(|error| Fault::path(place.clone(), &error, tree));
        let text = faults.check(text)?;
        let file: Arc<str> = path.into();
        let top = yaml::parse(&file, &text, faults)?;
        let mut reader = Self { file: Place { file, span: Span::default() }, faults };
        let mut pairs = reader.map(top, "the file", "sections such as `files:`")?;
        pairs.retain(|(key, _)| !key.name.text.starts_with(keys::EXTENSION));
        Some((reader, pairs))
    }

    pub fn fault(&mut self, span: Span, message: impl Into<String>, help: impl Into<Option<String>>) {
        self.faults.push(Fault::new(self.file.at(span), message).help(help));
    }

    /// The pairs of a map. Null is an empty one.
    pub fn map(&mut self, value: Yaml, what: &str, of: &str) -> Option<Pairs> {
        let help = match value.data {
            Data::Map(pairs) => return Some(pairs.into_vec()),
            _ if value.is_null() => return Some(Vec::new()),
            Data::List(_) => "write each entry as `name:`, with no dash",
            Data::Scalar(_) => "write each entry as `name: value`, with a space after the colon",
        };
        self.fault(value.span, format!("{what} must be a map of {of}, not {}", value.noun()), help.to_owned());
        None
    }

    /// Takes out the pairs whose keys are not `known`, and tells whether there were none.
    pub fn only<'k>(
        &mut self,
        pairs: &mut Pairs,
        known: impl Iterator<Item = &'k str> + Clone,
        what: impl Fn() -> String,
    ) -> bool {
        let before = pairs.len();
        for (key, _) in pairs.extract_if(.., |(key, _)| !known.clone().any(|name| name == &*key.name.text)) {
            let typed = &key.name.text;
            let all = || format!("these are known: {}", known.clone().collect::<Vec<_>>().join(", "));
            let help = did_you_mean(typed, known.clone()).unwrap_or_else(all);
            self.fault(key.span, format!("unknown field `{typed}` in {}", what()), help);
        }
        pairs.len() == before
    }

    /// A field that takes no template.
    pub fn literal(&mut self, pairs: &[(Key, Yaml)], field: &Field) -> Option<Value> {
        let value = get(pairs, field.name)?;
        let converted = shape::convert(field, &shape::literal(value), &self.file.at(value.span));
        self.faults.check(converted).flatten()
    }

    /// A list of single values, or one alone.
    pub fn words(&mut self, value: Yaml, what: &str) -> Vec<(String, Place)> {
        let items = match value.data {
            Data::List(items) => items.into_vec(),
            _ => vec![value],
        };
        let mut words = Vec::new();
        for item in items.iter().filter(|item| !item.is_null()) {
            match &item.data {
                Data::Scalar(word) => words.push((word.text.to_string(), self.file.at(item.span))),
                _ => self.fault(item.span, format!("`{what}` takes a list of names, not {}", item.noun()), None),
            }
        }
        words
    }

    pub fn vars(&mut self, pairs: &mut Pairs) -> Vec<Var> {
        let vars = take(pairs, keys::VARS.name).and_then(|vars| self.map(vars, "`vars`", "names to values"));
        vars.unwrap_or_default().iter().filter_map(|(key, value)| self.var(key, value)).collect()
    }

    /// `None` if a template could not use the name.
    pub fn var(&mut self, key: &Key, value: &Yaml) -> Option<Var> {
        let name = key.name.text.clone();
        let is_word = name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        if matches!(&*name, "node" | "facts") {
            self.fault(key.span, format!("a var cannot be called `{name}`, which Holdfast provides"), None);
            return None;
        }
        if !is_word || !name.starts_with(|first: char| !first.is_ascii_digit()) {
            let help = "use letters, digits and `_`, and start with a letter".to_owned();
            self.fault(key.span, format!("a template could not name the var `{name}`"), help);
            return None;
        }
        let term = shape::term(value, &self.file, &Delimiters::default());
        Some(Var { name, term, place: self.file.at(key.span), merges: value.merges })
    }

    /// Reads the pairs that are left once the caller has taken those it knows, which are `others`.
    pub fn document(mut self, mut pairs: Pairs, kinds: &[&KindSchema], others: &[&'static str]) -> Document {
        let before = self.faults.count();
        let sections = kinds.iter().map(|kind| kind.section).filter(|section| !section.is_empty());
        let known = sections.chain(others.iter().copied()).chain(names(keys::MODULE)).chain([keys::VARS.name]);
        let file = self.file.file.clone();
        self.only(&mut pairs, known, || file.to_string());
        let mut incomplete = self.faults.count() > before;
        let vars = self.vars(&mut pairs);
        let external = self.literal(&pairs, &keys::MODULE[0]) == Some(Value::Text("external".into()));
        let dialect = match self.literal(&pairs, &keys::DIALECT) {
            Some(Value::Text(name)) => Some(Dialect::named(&name)),
            _ => None,
        };
        let mut resources = Vec::new();
        for (key, section) in pairs {
            let Some(index) = kinds.iter().position(|kind| kind.section == &*key.name.text) else { continue };
            let entries = self.map(section, &format!("`{}`", key.name.text), "names to fields");
            incomplete |= entries.is_none();
            let written = |(name, value)| self.written(index, kinds[index], name, value);
            resources.extend(entries.unwrap_or_default().into_iter().map(written));
        }
        // The order of sections means nothing, so it must not reach a digest.
        resources.sort_by_key(|written: &Written| written.kind);
        Document { file: self.file, vars, resources, external, dialect, incomplete }
    }

    fn written(&mut self, index: usize, kind: &KindSchema, name: Key, value: Yaml) -> Written {
        let fields = match (&value.data, kind.shorthand) {
            (Data::Scalar(_), Some(field)) if !value.is_null() => Some(vec![(Key::named(field, value.span), value)]),
            _ => self.map(value, "a resource", "fields"),
        };
        let mut flawed = fields.is_none();
        let mut fields = fields.unwrap_or_default();
        let known = names(kind.fields).chain(names(keys::common(kind))).chain([keys::WHEN.name, keys::FOR_EACH.name]);
        flawed |= !self.only(&mut fields, known, || format!("{}:{}", kind.kind, name.name.text));
        Written { kind: index, name, fields, flawed }
    }
}

/// Takes a pair out, and gives its value unless that is null.
pub(super) fn take(pairs: &mut Pairs, name: &str) -> Option<Yaml> {
    let index = pairs.iter().position(|(key, _)| &*key.name.text == name)?;
    Some(pairs.remove(index).1).filter(|value| !value.is_null())
}
