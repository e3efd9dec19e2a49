//! `timer`: a scheduled job, as a systemd timer and the service that it starts.

mod adopt;
mod calendar;
mod last_run;

use self::last_run::{KIND, PREFIX};
use super::composite::{Composite, FailedRun, PartEdge, Parts, content, derived};
use super::file::File;
use super::service::Service;
use super::unit_text::{HEADER, UNITS, environment_file, is_variable_name, quote_word};
use super::{Adopter, Kind, path, program};
use crate::model::{Capabilities, Field, FieldError, Fields, Id, KindSchema, Mode, Shape, Value};

pub struct Timer;

/// A running timer that reads a schedule which it cannot parse stays active and never fires again, even once its file
/// is put back. So such a file must not be written at all.
const CHECK_SCHEDULE: &str = r"sed -n 's/^OnCalendar=//p' %s | xargs -d '\n' systemd-analyze calendar --";

const SCHEMA: KindSchema = KindSchema {
    kind: KIND,
    section: "timers",
    about: "A job that systemd runs on a schedule.",
    name_is: "a name of letters, digits, `-`, `_` and `.`",
    shorthand: None,
    capabilities: Capabilities::COMPOSITE,
    canonical,
    fields: &[
        Field::new("run", Shape::Command, "A line for `sh -c`, or a list for no shell."),
        Field::new("at", Shape::Text, "When it runs, in systemd's calendar form or as cron's five fields."),
        Field::new("user", Shape::Text, "Whom it runs as. The default is root.").warn_if_null("it runs as root"),
        Field::new("env", Shape::Map, "Variables to add to its environment. Only root can read them."),
        Field::new("cwd", Shape::Text, "Where it runs. The default is `/`."),
        Field::new("catch_up", Shape::Bool, "Makes up for a run that was missed while the host was off."),
        Field::new("jitter", Shape::Duration, "Delays each run by a random time up to this."),
    ],
};

impl Composite for Timer {
    fn schema(&self) -> &'static KindSchema {
        &SCHEMA
    }

    fn adopter(&self) -> Option<Adopter> {
        Some(adopt::adopt)
    }

    fn expand(&self, name: &str, fields: &Fields) -> Result<Parts, Vec<FieldError>> {
        let job = Job::parse(name, fields)?;
        let unit = &job.unit;
        let mut parts = Parts::default();
        if fields.has("env") {
            let text = derived(fields, &["env"], || content(&environment_file(job.env)));
            parts.add(
                File::SCHEMA,
                job.environment_path(),
                [("content", text), ("mode", Value::Mode(Mode::new(0o600)))],
            );
        }
        // No mode is declared, so the file is 0600 if the command holds a secret.
        let text = derived(fields, &["run", "user", "cwd"], || content(&job.service_unit(fields.has("env"))));
        parts.add(File::SCHEMA, format!("{UNITS}/{unit}.service"), [("content", text)]);
        let text = derived(fields, &["at", "catch_up", "jitter"], || content(&job.timer_unit()));
        let mode = Value::Mode(Mode::new(0o644));
        let validate = Value::Text(CHECK_SCHEDULE.to_owned());
        parts.add(
            File::SCHEMA,
            format!("{UNITS}/{unit}.timer"),
            [("content", text), ("mode", mode), ("validate", validate)],
        );
        let switches = [("state", Value::Text("running".into())), ("enabled", Value::Bool(true))];
        let timer = parts.add(Service::SCHEMA, format!("{unit}.timer"), switches);
        // A notification makes systemd read the files again.
        parts.edges.extend((0..timer).map(|file| PartEdge { first: file, then: timer, notifies: true }));
        parts.receivers.push(timer);
        Ok(parts)
    }

    fn runs_by_itself(&self, part: &Id) -> bool {
        last_run::timer_name(part).is_some()
    }

    fn failed_runs(&self, parts: &[Id]) -> anyhow::Result<Vec<FailedRun>> {
        last_run::failed(parts)
    }
}

fn canonical(name: &str) -> Result<String, String> {
    if name.len() > 200 || !name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.".contains(letter)) {
        return Err("a timer's name is at most 200 letters, digits, `-`, `_` and `.`, such as nightly-backup".into());
    }
    Ok(name.to_owned())
}

/// A timer's fields, checked. One that is deferred counts as empty.
struct Job<'a> {
    unit: String,
    argv: Vec<String>,
    schedule: Vec<String>,
    user: Option<&'a str>,
    cwd: Option<String>,
    env: &'a [(String, String)],
    catch_up: bool,
    jitter_millis: Option<u128>,
}

impl<'a> Job<'a> {
    fn parse(name: &str, fields: &'a Fields) -> Result<Self, Vec<FieldError>> {
        let missing = ["run", "at"].into_iter().filter(|field| !fields.has(field));
        let mut errors: Vec<_> = missing.map(|field| FieldError::whole(format!("a timer needs `{field}`"))).collect();
        let mut argv = program::argv(fields, "run", &mut errors).unwrap_or_default();
        if fields.list("run").is_some() {
            // systemd reads a leading `-`, `+` or `@` of the program as an option, even in quotes.
            argv.splice(..0, ["/bin/sh", "-c", r#"exec "$@""#, "sh"].map(String::from));
        }
        let schedule = fields.text("at").map(calendar::parse).transpose();
        let schedule = schedule.map_err(|cause| errors.push(FieldError::at("at", cause))).unwrap_or_default();
        let cwd = fields.text("cwd").map(path::canonical).transpose();
        let cwd = cwd.map_err(|cause| errors.push(FieldError::at("cwd", cause))).unwrap_or_default();
        if cwd.as_ref().is_some_and(|cwd| cwd.contains(char::is_control)) {
            errors.push(FieldError::at("cwd", "systemd cannot take a path with a line break or a control character"));
        }
        let user = fields.text("user").map(str::trim);
        let in_user_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.@$".contains(letter);
        if user.is_some_and(|user| user.is_empty() || !user.chars().all(in_user_name)) {
            errors.push(FieldError::at("user", "`user` takes one name or number, such as www-data"));
        }
        let env = fields.map("env").unwrap_or_default();
        if env.iter().any(|(name, value)| !is_variable_name(name) || value.contains('\0')) {
            let cause = "a variable's name is letters, digits and `_`, and its value can hold no NUL character";
            errors.push(FieldError::at("env", cause));
        }
        let job = Self {
            unit: format!("{PREFIX}{name}"),
            argv,
            schedule: schedule.unwrap_or_default(),
            user,
            cwd,
            env,
            catch_up: fields.bool("catch_up") == Some(true),
            jitter_millis: fields.duration("jitter").map(|jitter| jitter.as_millis()),
        };
        if errors.is_empty() { Ok(job) } else { Err(errors) }
    }

    fn environment_path(&self) -> String {
        format!("/etc/default/{}", self.unit)
    }

    fn service_unit(&self, has_environment: bool) -> String {
        let command: Vec<_> = self.argv.iter().map(|word| quote_word(word)).collect();
        let mut lines = vec![
            "[Service]".to_owned(),
            "Type=oneshot".to_owned(),
            format!("ExecStart={}", command.join(" ")),
            format!("SyslogIdentifier={}", self.unit),
        ];
        // With no `User`, systemd would give the job no HOME.
        lines.push(format!("User={}", self.user.unwrap_or("root")));
        // The final slash keeps a space or a backslash away from the end of the line, where it would be syntax.
        lines.extend(self.cwd.as_ref().map(|cwd| format!("WorkingDirectory={}/", cwd.replace('%', "%%"))));
        lines.extend(has_environment.then(|| format!("EnvironmentFile={}", self.environment_path())));
        format!("{HEADER}{}\n", lines.join("\n"))
    }

    fn timer_unit(&self) -> String {
        let mut lines = vec!["[Timer]".to_owned()];
        lines.extend(self.schedule.iter().map(|event| format!("OnCalendar={event}")));
        // By default systemd may be a minute late.
        lines.push("AccuracySec=1s".to_owned());
        lines.extend(self.catch_up.then(|| "Persistent=true".to_owned()));
        lines.extend(self.jitter_millis.map(|millis| format!("RandomizedDelaySec={millis}ms")));
        format!("{HEADER}{}\n\n[Install]\nWantedBy=timers.target\n", lines.join("\n"))
    }
}
