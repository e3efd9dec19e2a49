//! One template's text, and the Jinja environment that runs it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Rest, ValueKind, ValueOrKwargs};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Output, State, UndefinedBehavior, Value, filters};
use parking_lot::RwLock;

use super::value;
use crate::model::Digest;
use crate::source::paths;

/// Of one rendering: a step costs one, and so do 64 bytes of output.
pub(super) const FUEL: u64 = 5_000_000;
const MAX_RECURSION: usize = 100;
/// A compiled template takes kilobytes, so it is kept only once it has been rendered this often.
const KEEP_AFTER: u32 = 3;
/// In the name of a template that is written in YAML; no path has it.
pub(super) const INLINE: char = '\0';
/// Ends the name of a template that is one expression and nothing else.
pub(super) const SOLE: &str = "\0=";

/// Pairs of markers: for values, then for statements, then for comments. Those not given are Jinja's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Delimiters(Vec<String>);

impl Delimiters {
    pub fn new(words: &[String]) -> Result<Self, String> {
        let markers = Self(words.iter().flat_map(|word| word.split_whitespace()).map(str::to_owned).collect());
        if !matches!(markers.0.len(), 2 | 4 | 6) {
            return Err(
                r#"give a start and an end for values, then perhaps for statements and comments: ["[[", "]]"]"#.into(),
            );
        }
        markers.syntax().map_err(|_| "values, statements and comments each need a start of their own")?;
        Ok(markers)
    }

    fn marker(&self, index: usize) -> &str {
        self.0.get(index).map_or(["{{", "}}", "{%", "%}", "{#", "#}"][index], String::as_str)
    }

    /// Whether `text` holds a value or a statement.
    pub fn are_in(&self, text: &str) -> bool {
        text.contains(self.marker(0)) || text.contains(self.marker(2))
    }

    fn syntax(&self) -> Result<SyntaxConfig, Error> {
        let marker = |index| self.marker(index).to_owned();
        SyntaxConfig::builder()
            .variable_delimiters(marker(0), marker(1))
            .block_delimiters(marker(2), marker(3))
            .comment_delimiters(marker(4), marker(5))
            .keep_trailing_newline(true)
            .build()
    }
}

/// What templates need from the site once it is loaded.
#[derive(Debug, Default)]
pub(super) struct Shelf {
    texts: RwLock<HashMap<Arc<str>, Arc<str>>>,
    /// The path of an included template, by the includer's directory and the name that it gave.
    pub includes: RwLock<HashMap<(String, String), String>>,
    /// Encrypted, by name.
    pub secrets: RwLock<HashMap<String, Arc<[u8]>>>,
}

/// Jinja with one set of delimiters.
#[derive(Debug)]
pub(super) struct Engine {
    pub env: Environment<'static>,
    pub shelf: Arc<Shelf>,
}

impl Engine {
    pub fn new(delimiters: &Delimiters, shelf: Arc<Shelf>) -> Result<Self, Error> {
        let mut env = Environment::new();
        env.set_syntax(delimiters.syntax()?);
        env.set_undefined_behavior(UndefinedBehavior::Strict);
        env.set_auto_escape_callback(|_| AutoEscape::None);
        env.set_fuel(Some(FUEL));
        env.set_recursion_limit(MAX_RECURSION);
        // This is what makes an error name the value that is undefined.
        env.set_debug(true);
        env.remove_global("debug");
        env.set_formatter(format);
        add_filters(&mut env);
        let (texts, includes) = (shelf.clone(), shelf.clone());
        env.set_loader(move |name| Ok(texts.texts.read().get(name).map(|text| text.to_string())));
        env.set_path_join_callback(move |name, includer| {
            let found = includes.includes.read().get(&(paths::parent(includer).to_owned(), name.to_owned())).cloned();
            Cow::Owned(found.unwrap_or_else(|| format!("/{name}")))
        });
        Ok(Self { env, shelf })
    }
}

/// The value of a template that is one expression.
#[derive(Default)]
struct Sole(Value);

fn format(out: &mut Output, state: &mut State, value: &Value) -> Result<(), Error> {
    if state.name().ends_with(SOLE) {
        state.get_or_insert_extension_with(Sole::default).0 = value.clone();
        return Ok(());
    }
    if value.kind() == ValueKind::Bytes {
        return Err(Error::new(ErrorKind::InvalidOperation, "bytes that are not text can only be a whole `content`"));
    }
    minijinja::escape_formatter(out, state, &as_typed(value.clone()))
}

/// Jinja would print `True` and `None`.
fn as_typed(value: Value) -> Value {
    match value.kind() {
        ValueKind::Bool | ValueKind::None => Value::from(value::text(&value).unwrap_or_default()),
        _ => value,
    }
}

fn add_filters(env: &mut Environment) {
    let (string, join) = (Value::from_function(filters::string), Value::from_function(filters::join));
    env.add_filter("string", move |state: &mut State, value: Value| string.call(state, &[as_typed(value)]));
    env.add_filter("join", move |state: &mut State, list: Value, rest: Rest<ValueOrKwargs>| {
        let list = if list.kind() == ValueKind::Seq { value::items(&list).map(as_typed).collect() } else { list };
        let rest = rest.0.into_iter().map(ValueOrKwargs::into_value);
        join.call(state, &std::iter::once(list).chain(rest).collect::<Vec<_>>())
    });
    env.add_filter("bool", |state: &State, value: Value| filters::bool(state, &value).map(|_| value::truth(&value)));
    env.add_filter("quote", |value: Value| {
        let text = value::text(&value).filter(|_| !value.is_undefined());
        let quoted = text.and_then(|text| Some(shlex::try_quote(&text).ok()?.into_owned()));
        quoted.ok_or_else(|| Error::new(ErrorKind::InvalidOperation, "only text with no NUL can be quoted"))
    });
}

#[derive(Debug)]
pub struct Template {
    pub(super) name: Arc<str>,
    pub text: Arc<str>,
    /// Of the text and its delimiters.
    pub(super) digest: Digest,
    pub(super) dialect: Arc<Engine>,
    renderings: AtomicU32,
    shelved: OnceLock<()>,
}

impl Template {
    pub(super) fn new(name: &str, text: Arc<str>, delimiters: &Delimiters, dialect: Arc<Engine>) -> Self {
        let digest = Digest::of_parts(delimiters.0.iter().map(String::as_str).chain([&*text]));
        Self { name: name.into(), text, digest, dialect, renderings: AtomicU32::new(0), shelved: OnceLock::new() }
    }

    /// The path of the file that it is, or is written in.
    pub fn file(&self) -> &str {
        self.name.split(INLINE).next().unwrap_or_default()
    }

    pub(super) fn is_inline(&self) -> bool {
        self.name.contains(INLINE)
    }

    /// Lets the environment find it by name.
    pub(super) fn shelve(&self) {
        self.shelved
            .get_or_init(|| drop(self.dialect.shelf.texts.write().insert(self.name.clone(), self.text.clone())));
    }

    pub(super) fn render(&self, context: Value) -> Result<Value, Error> {
        let env = &self.dialect.env;
        let compiled = if self.renderings.fetch_add(1, Ordering::Relaxed) < KEEP_AFTER {
            env.template_from_named_str(&self.name, &self.text)?
        } else {
            self.shelve();
            env.get_template(&self.name)?
        };
        if !self.name.ends_with(SOLE) {
            return compiled.render(context).map(Value::from);
        }
        let captured = compiled.render_captured(context)?;
        let value = captured.state().get_extension::<Sole>().map(|sole| sole.0.clone());
        // `a if b` with no `else` gives an undefined value that may be printed.
        Ok(value.filter(|value| !value.is_undefined()).unwrap_or_else(|| Value::from("")))
    }
}
