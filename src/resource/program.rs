//! Fields that name a program to run, and `validate`, which runs one on a candidate file.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::{Cx, Item};
use crate::host::fs::{Attributes, Candidate};
use crate::host::process::Run;
use crate::host::runtime_dirs;
use crate::model::{Body, Capability, Field, FieldError, Fields, Shape, Value};

pub const VALIDATE: Field = Field::new(
    "validate",
    Shape::Command,
    "A command that must succeed before the file is replaced. `%s` stands for a file with the new content.",
);
const VALIDATE_TIMEOUT: Duration = Duration::from_secs(60);
const CANDIDATE: &str = "HOLDFAST_CANDIDATE";

/// A [`Shape::Command`] field as a program and its arguments.
pub fn argv(fields: &Fields, field: &'static str, errors: &mut Vec<FieldError>) -> Option<Vec<String>> {
    let (argv, program) = match fields.get(field)? {
        Value::Text(line) => (vec!["/bin/sh".into(), "-c".into(), "--".into(), line.clone()], line.as_str()),
        Value::List(words) => (words.clone(), words.first().map_or("", String::as_str)),
        _ => return None,
    };
    if program.trim().is_empty() {
        errors.push(FieldError::at(field, format!("`{field}` is empty; give a command, or leave the field out")));
    } else if argv.iter().any(|word| word.contains('\0')) {
        errors.push(FieldError::at(field, "a command cannot hold a NUL character"));
    }
    Some(argv)
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Validator {
    argv: Vec<String>,
    shell: bool,
}

/// An error that may quote a secret after its first line, and so shows only that line.
#[derive(Debug, thiserror::Error)]
#[error("{}", .0.lines().next().unwrap_or_default())]
pub struct Withheld(pub String);

impl Validator {
    pub fn parse(fields: &Fields, errors: &mut Vec<FieldError>) -> Option<Self> {
        Some(Self { argv: argv(fields, "validate", errors)?, shell: fields.text("validate").is_some() })
    }

    pub fn warning(&self) -> Option<String> {
        let blind = !self.argv.iter().any(|word| word.contains("%s") || word.contains(CANDIDATE));
        blind.then(|| "`validate` has no %s, so it does not see the new content".into())
    }

    /// Fails unless the command accepts `body` as the content of `path`.
    pub fn vet<S>(&self, cx: &Cx, item: &Item<S>, path: &Path, body: &Body, attributes: Attributes) -> Result<()> {
        let candidate = Candidate::new(path, body, attributes, super::path::writing(cx))?;
        let candidate = candidate.path().to_string_lossy();
        let argv = self.argv.iter().map(|word| fill(word, &candidate, self.shell));
        let mut run = Run::new(argv, item.timeout.unwrap_or(VALIDATE_TIMEOUT));
        run.env.push((CANDIDATE.into(), candidate.to_string()));
        // Validators quote the lines that they object to.
        let hide = |error: anyhow::Error| if item.sensitive { Withheld(format!("{error:#}")).into() } else { error };
        let attempt = || run.finish(cx.cancel).map_err(|error| hide(error.context("`validate` did not finish")));
        let mut finished = attempt()?;
        // The validator may only lack a directory that exists while its service runs.
        if !finished.status.success() && runtime_dirs::make_missing(&cx.names_with(Capability::ManagesUnit)) {
            finished = attempt()?;
        }
        if finished.status.success() {
            return Ok(());
        }
        Err(hide(finished.failure("the new content was refused and the file is untouched: `validate`")))
    }
}

/// Puts the candidate for `%s`, and `%s` for `%%s`. A path that a shell could misread reaches it as a variable.
fn fill(word: &str, candidate: &str, shell: bool) -> String {
    let plain = candidate.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@".contains(c));
    let variable = format!("\"${CANDIDATE}\"");
    let fill_part = |part: &str| match shell && !plain {
        true => part.replace("'%s'", "%s").replace("\"%s\"", "%s").replace("%s", &variable),
        false => part.replace("%s", candidate),
    };
    word.split("%%s").map(fill_part).collect::<Vec<_>>().join("%s")
}

/// Checks a name that the site makes up.
pub fn label(name: &str) -> Result<String, String> {
    if name.trim().is_empty() || name.contains(char::is_control) {
        return Err("a label is a few words on one line, such as reload-cache".into());
    }
    Ok(name.to_owned())
}
