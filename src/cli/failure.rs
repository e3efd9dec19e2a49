//! How a command ends: its exit code, and the error that it prints, in the API's one shape.

use std::fmt::Display;

use super::output::{self, BAD, BOLD, NOTE, PLAIN, Text};
use crate::api::{self, Code};

pub type Result<T = Exit, E = Failure> = std::result::Result<T, E>;

/// The ends of a command that has printed its result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    NotConverged = 3,
}

#[derive(Debug)]
pub struct Failure(pub api::Error);

impl Failure {
    pub fn usage(message: impl Display) -> Self {
        Self(api::Error::bad_request(message.to_string()))
    }

    pub fn refused(message: impl Display) -> Self {
        Self(api::Error::new(Code::Refused, message.to_string()))
    }

    pub fn failed(message: impl Display) -> Self {
        Self(api::Error::new(Code::Failed, message.to_string()))
    }

    pub fn unavailable(message: impl Display) -> Self {
        Self(api::Error::new(Code::Unavailable, message.to_string()))
    }

    /// People always get it on standard error, and a script that asked for JSON gets that too.
    pub fn print(self, json: bool) {
        let mut text = Text::for_stderr();
        if self.0.diagnostics.is_empty() {
            text.push(BAD.bold(), "error: ").paragraph(&self.0.message);
        } else {
            annotated(&mut text, &self.0.message);
        }
        text.eprint();
        if json {
            let _ = output::emit_json(&api::Failure { error: self.0 });
        }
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

impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        Self(error)
    }
}

impl From<anyhow::Error> for Failure {
    fn from(error: anyhow::Error) -> Self {
        Self(error.into())
    }
}

impl From<crate::site::Diagnostics> for Failure {
    fn from(errors: crate::site::Diagnostics) -> Self {
        Self(crate::agent::Error::Invalid(errors).into())
    }
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self::failed(error)
    }
}
