//! The MiniJinja environment that runs the templates of one syntax.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, Output, State, UndefinedBehavior, Value};
use parking_lot::RwLock;

use super::budget::{MAX_STEPS, Outcome, invalid};
use super::nesting::MAX_RECURSION;
use super::weight::weighed;
use super::{Dialect, ansible, library, print, value};
use crate::source::paths;

/// Ends the name of a template that is one expression and nothing else.
pub(super) const SOLE: &str = "\0=";

/// The site's secrets, still encrypted, by name.
pub(super) type Secrets = Arc<RwLock<HashMap<String, Arc<[u8]>>>>;

#[derive(Debug)]
pub(super) struct Engine {
    pub env: Environment<'static>,
    pub dialect: Dialect,
    pub files: Arc<Files>,
    pub secrets: Secrets,
}

/// The templates that the environment can find by name once the site is loaded.
#[derive(Debug, Default)]
pub(super) struct Files {
    /// As they were rewritten.
    pub texts: RwLock<HashMap<Arc<str>, String>>,
    /// The path of an included template, by the includer's directory and the name that it gave.
    pub includes: RwLock<HashMap<(String, String), String>>,
}

impl Engine {
    pub fn new(dialect: Dialect, secrets: Secrets) -> Self {
        let mut env = Environment::new();
        env.set_syntax(SyntaxConfig::builder().keep_trailing_newline(true).build().expect("the markers are Jinja's"));
        env.set_undefined_behavior(UndefinedBehavior::Strict);
        env.set_auto_escape_callback(|_| AutoEscape::None);
        env.set_fuel(Some(MAX_STEPS));
        env.set_recursion_limit(MAX_RECURSION);
        // This is what makes an error name the value that is undefined.
        env.set_debug(true);
        env.set_formatter(move |out, state, value| format(dialect, out, state, value));
        library::install(&mut env, dialect);
        let files = Arc::new(Files::default());
        let for_loader = files.clone();
        env.set_loader(move |name| Ok(for_loader.texts.read().get(name).cloned()));
        let for_paths = files.clone();
        env.set_path_join_callback(move |name, includer| {
            let found = for_paths.includes.read().get(&(paths::parent(includer).to_owned(), name.to_owned())).cloned();
            Cow::Owned(found.unwrap_or_else(|| format!("/{name}")))
        });
        Self { env, dialect, files, secrets }
    }
}

/// What a template has printed with `{{ }}`, for the cases in which that is its value.
#[derive(Default)]
pub(super) struct Printed {
    /// Without those that were null.
    pub count: usize,
    /// The first, if it is all of the template or is not text, and how it was printed.
    pub first: Option<(Value, String)>,
}

fn format(dialect: Dialect, out: &mut Output, state: &mut State, value: &Value) -> Outcome<()> {
    let (value, weight) = weighed(value)?;
    if state.name().ends_with(SOLE) {
        state.get_or_insert_extension_with(Printed::default).first = Some((value, String::new()));
        return Ok(());
    }
    if value.kind() == ValueKind::Bytes {
        return Err(invalid("bytes that are not text can only be a whole `content`"));
    }
    if dialect == Dialect::Default {
        return minijinja::escape_formatter(out, state, &value::as_typed(value));
    }
    if weight.has_undefined && !value.is_undefined() {
        return Err(library::undefined_part(state, &value));
    }
    let is_text = value.kind() == ValueKind::String || value.is_undefined();
    let shown = if is_text { value.clone() } else { Value::from(print::ansible_output(&value)) };
    if !value.is_none() && !ansible::is_omitted(&value) {
        let printed = state.get_or_insert_extension_with(Printed::default);
        printed.count += 1;
        printed.first = (printed.count == 1 && !is_text).then(|| (value, shown.to_string()));
    }
    minijinja::escape_formatter(out, state, &shown)
}
