//! One template: its text, and the rewritten form that is run.

use std::ops::Range;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Once};

use minijinja::Value;

use super::Dialect;
use super::budget::Outcome;
use super::engine::{Engine, Printed, SOLE};
use super::nesting::Stack;
use super::rewrite::Rewritten;
use crate::model::Digest;

/// A compiled template takes kilobytes, so it is kept only once it has been rendered this often.
const KEEP_AFTER: u32 = 3;
/// In the name of a template that is written in YAML; no path has it.
pub(super) const INLINE: char = '\0';

#[derive(Debug)]
pub struct Template {
    pub(super) name: Arc<str>,
    pub text: Arc<str>,
    /// Of the text, its delimiters and its dialect.
    pub(super) digest: Digest,
    pub(super) engine: Arc<Engine>,
    pub(super) stack: Stack,
    /// The length of its `#jinja2:` line. Ranges in its syntax tree count from there.
    pub(super) start: usize,
    pub(super) rewritten: Rewritten,
    pub(super) renderings: AtomicU32,
    pub(super) registered: Once,
}

impl Template {
    /// The path of the file that it is, or is written in.
    pub fn file(&self) -> &str {
        self.name.split(INLINE).next().unwrap_or_default()
    }

    pub(super) fn is_inline(&self) -> bool {
        self.name.contains(INLINE)
    }

    pub(super) fn is_sole(&self) -> bool {
        self.name.ends_with(SOLE)
    }

    /// The range in its text of a range in its syntax tree.
    pub(super) fn in_text(&self, range: Range<usize>) -> Range<usize> {
        range.start + self.start..range.end + self.start
    }

    /// Lets the engine find it by name.
    pub(super) fn register(&self) {
        self.registered.call_once(|| {
            self.engine.files.texts.write().insert(self.name.clone(), self.rewritten.text.clone());
        });
    }

    /// Gives its value and the steps that it took. In Ansible's dialect, the value is null if nothing was printed.
    pub(super) fn render(&self, context: Value) -> Outcome<(Value, u64)> {
        let env = &self.engine.env;
        let compiled = if self.renderings.fetch_add(1, Ordering::Relaxed) < KEEP_AFTER {
            env.template_from_named_str(&self.name, &self.rewritten.text)?
        } else {
            self.register();
            env.get_template(&self.name)?
        };
        let captured = compiled.render_captured(context)?;
        let steps = captured.state().fuel_levels().map_or(0, |(spent, _)| spent);
        let output = captured.output();
        let is_ansible = self.engine.dialect == Dialect::Ansible;
        let printed = captured.state().get_extension::<Printed>();
        let value = match printed.and_then(|printed| printed.first.as_ref()) {
            Some((value, _)) if let (Some(text), true) = (value.as_str(), is_ansible && self.text.ends_with('\n')) => {
                Value::from(self.with_final_newlines(text))
            }
            // `a if b` with no `else` gives an undefined value that may be printed.
            Some((value, _)) if self.is_sole() && !value.is_undefined() => value.clone(),
            _ if !is_ansible || self.is_sole() => Value::from(output),
            Some((value, shown)) if shown == output => value.clone(),
            _ if output.is_empty() && printed.is_none() => Value::from(()),
            _ => Value::from(self.with_final_newlines(output)),
        };
        Ok((value, steps))
    }

    /// Ansible ends the output with at least as many newlines as the template has.
    fn with_final_newlines(&self, output: &str) -> String {
        let newlines = |text: &str| text.len() - text.trim_end_matches('\n').len();
        output.to_owned() + &"\n".repeat(newlines(&self.text).saturating_sub(newlines(output)))
    }
}
