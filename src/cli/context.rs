//! The settings of the command that is running, and the printing of its result or its failure.

use serde::Serialize;

use super::config::Config;
use super::failure::{Exit, Failure, Result};
use super::output::{self, BAD, BOLD, NOTE, PLAIN, Text};
use crate::api;

/// What every command is given besides its own arguments.
pub struct Context {
    pub config: Config,
    pub json: bool,
}

impl Context {
    /// Prints a result: itself with `--json`, and otherwise as `describe` words it.
    pub fn show<T: Serialize>(&self, result: &T, describe: impl FnOnce(&mut Text, &T)) -> Result {
        if self.json {
            output::emit_json(result)?;
        } else {
            let mut text = Text::new();
            describe(&mut text, result);
            text.print()?;
        }
        Ok(Exit::Done)
    }
}

/// A failure always goes to standard error as text. With `--json` it also goes to standard output.
pub fn print_failure(failure: Failure, json: bool) {
    let mut text = Text::for_stderr();
    if failure.0.diagnostics.is_empty() {
        text.push(BAD.bold(), "error: ").paragraph(&failure.0.message);
    } else {
        annotated(&mut text, &failure.0.message);
    }
    text.eprint();
    if json {
        let _ = output::emit_json(&api::Failure { error: failure.0 });
    }
}

/// Colours a site's errors, which come laid out already, and moves their summary to the end, where the eye lands.
fn annotated(text: &mut Text, errors: &str) {
    for line in errors.lines().skip(1).skip_while(|line| line.is_empty()) {
        let marks = line.split_once('|').filter(|(gutter, rest)| gutter.trim().is_empty() && rest.contains('^'));
        match (line.strip_prefix("error:"), marks) {
            (Some(message), _) => text.push(BAD.bold(), "error:").line(BOLD, message),
            (_, Some((gutter, marks))) => text.push(PLAIN, gutter).push(PLAIN, "|").line(BAD, marks),
            _ if line.trim_start().starts_with("= help:") => text.line(NOTE, line),
            _ => text.line(PLAIN, line),
        };
    }
    text.gap().push(BAD.bold(), "Nothing was touched").line(PLAIN, format_args!(": {}.", output::first_line(errors)));
}
