//! `command`: a program that runs when its guards, or a notification, call for it.

mod creates;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::program::{argv, label};
use super::{Applied, Cx, Item, Kind, Need, Purpose, Relations, Step, Thing, Undoing, path};
use crate::host::accounts::Accounts;
use crate::host::process::{Finished, Run};
use crate::model::{
    Capabilities, Capability, Change, Consequence, Description, Digest, Field, FieldError, Fields, KindSchema, Shape,
};

pub struct Command;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);
const KEPT_OUTPUT: usize = 1 << 20;

#[derive(Debug)]
pub struct Spec {
    run: Vec<String>,
    undo: Option<Vec<String>>,
    setting: Setting,
}

/// When and how a command runs, which its `undo` shares.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Setting {
    on_notify: bool,
    creates: Option<PathBuf>,
    unless: Option<Vec<String>>,
    only_if: Option<Vec<String>>,
    user: Option<String>,
    cwd: Option<PathBuf>,
    env: Vec<(String, String)>,
}

/// Nothing that a revision brings can mend this, so a plan fails on it too.
#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not valid for /bin/sh, so it gives no answer")]
struct BadGuard(&'static str);

#[derive(Debug, Default)]
pub struct Live {
    due: bool,
    /// Why the guards' answer may not be the one that the site's author expects.
    warnings: Vec<String>,
    /// `only_if` said no in a way that may be an error: with some output, or with a status other than 1.
    may_be_an_error: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    /// Otherwise it was found done, and there is nothing of Holdfast's to take back.
    ran: bool,
    undo: Option<Vec<String>>,
    setting: Setting,
    timeout: Option<Duration>,
}

impl Setting {
    fn run(&self, argv: &[String], timeout: Option<Duration>) -> Run {
        let run = Run::new(argv, timeout.unwrap_or(DEFAULT_TIMEOUT));
        Run { env: self.env.clone(), cwd: self.cwd.clone(), user: self.user.clone(), ..run }
    }

    /// Tells one of its guards from any that could give another answer.
    fn guard(&self, field: &str, argv: &[String]) -> Digest {
        Digest::of(format!("{:?}", (field, argv, &self.user, &self.cwd, &self.env)).as_bytes())
    }

    /// Each guard that is a program, with its field and whether its success calls for a run.
    fn programs(&self) -> impl Iterator<Item = (&'static str, &[String], bool)> {
        let guards = [("only_if", &self.only_if, true), ("unless", &self.unless, false)].into_iter();
        guards.filter_map(|(field, argv, calls_on_success)| Some((field, argv.as_deref()?, calls_on_success)))
    }

    /// It is due if every guard calls for a run. The cheapest is asked first.
    fn ask_guards(&self, cx: &Cx, timeout: Option<Duration>, sensitive: bool) -> Result<Live> {
        let mut live = Live::default();
        if let Some(path) = &self.creates
            && !cx.keeper.guard_calls_after_drops(&creates_guard(path))
            && creates::exists(path, cx.cancel)?
        {
            return Ok(live);
        }
        for (field, guard, calls_on_success) in self.programs() {
            if cx.keeper.guard_calls_after_drops(&self.guard(field, guard)) {
                continue;
            }
            let finished =
                self.run(guard, timeout).finish(cx.cancel).with_context(|| format!("`{field}` gave no answer"))?;
            if finished.status.code().is_none() {
                return Err(finished.failure(&format!("`{field}`")));
            } else if is_syntax_error(&finished) {
                return Err(finished.failure("the shell").context(BadGuard(field)));
            }
            let calls = finished.status.success() == calls_on_success;
            // `unless: tool --version` may well mean that the tool is still to be installed, so this is no failure.
            if let Some(complaint) = missing_program(&finished) {
                let outcome = if calls { "calls for a run" } else { "keeps the command from running" };
                let quoted = if sensitive { String::new() } else { format!(" ({complaint})") };
                live.warnings.push(format!(
                    "`{field}` could not run a program{quoted}, and that {outcome}; \
                     if a missing program is what it asks about, test with `command -v`"
                ));
            }
            if !calls {
                live.may_be_an_error =
                    calls_on_success && (finished.status.code() != Some(1) || !finished.tail.is_empty());
                return Ok(live);
            }
        }
        Ok(Live { due: true, ..live })
    }

    /// Its user, its directory or a guard's program may be something that the same plan brings.
    fn why_unasked(&self, error: &anyhow::Error) -> String {
        let missing = self.user.as_ref().filter(|user| matches!(Accounts::default().uid(user), Ok(None)));
        let cause = match missing {
            Some(user) => format!("the user {user} does not exist before this site is applied"),
            None => format!("{error:#}").lines().next().unwrap_or_default().to_owned(),
        };
        format!("it is planned to run, because its guards cannot be asked yet: {cause}")
    }
}

fn creates_guard(path: &Path) -> Digest {
    Digest::of(path.as_os_str().as_encoded_bytes())
}

fn shell_complaints(finished: &Finished) -> impl Iterator<Item = &str> {
    finished.tail.lines().filter(|line| line.starts_with("/bin/sh: "))
}

fn is_syntax_error(finished: &Finished) -> bool {
    finished.status.code() == Some(2)
        && shell_complaints(finished).any(|line| line.to_lowercase().contains("syntax error"))
}

/// What was said about a program that is missing or not executable. `command -v` exits with 127 too, and says nothing.
fn missing_program(finished: &Finished) -> Option<&str> {
    let last_words = finished.tail.lines().last().filter(|_| matches!(finished.status.code(), Some(126 | 127)));
    // In a pipeline or after `!`, the exit status is another command's.
    shell_complaints(finished).find(|line| line.ends_with("not found")).or(last_words)
}

impl Undo {
    /// The guards do not say that the work is undone already, or was never done.
    fn stands(&self, cx: &Cx) -> Result<bool> {
        Ok(self.setting.on_notify || !self.setting.ask_guards(cx, self.timeout, true)?.due)
    }

    /// Once the work is undone, the guards that ask about it call for a run. An `only_if` beside another guard is taken
    /// for a precondition, which `undo` leaves as it is.
    fn consequences(&self) -> Vec<Consequence> {
        let setting = &self.setting;
        let has_other = setting.creates.is_some() || setting.unless.is_some();
        let about_work = setting.programs().filter(|(field, ..)| *field != "only_if" || !has_other);
        let programs = about_work.map(|(field, argv, _)| setting.guard(field, argv));
        let guards = setting.creates.as_deref().map(creates_guard).into_iter().chain(programs);
        guards.filter(|_| !setting.on_notify).map(Consequence::GuardCalls).collect()
    }
}

fn combinations(fields: &Fields) -> Vec<FieldError> {
    let mut errors = Vec::from_iter((!fields.has("run")).then(|| FieldError::whole("a command needs `run`")));
    let notified = fields.has("on_notify") && fields.bool("on_notify") != Some(false);
    if !notified && !["creates", "unless", "only_if"].iter().any(|guard| fields.has(guard)) {
        let cause =
            "this command would run on every apply; give it `creates`, `unless`, `only_if` or `on_notify: true`";
        errors.push(FieldError::whole(cause));
    }
    errors
}

/// The absolute path of `creates`, which may be given from `cwd`.
fn created_path(fields: &Fields) -> Option<PathBuf> {
    let path = Path::new(fields.text("cwd").unwrap_or_default()).join(fields.text("creates")?);
    path.is_absolute().then(|| path.components().collect())
}

impl Kind for Command {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const ALONE: bool = true;
    const SLOW_TO_OBSERVE: bool = true;
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "command",
        section: "commands",
        about: "A program that runs when its guards, or a notification, call for it.",
        name_is: "a label",
        shorthand: None,
        capabilities: Capabilities { on_host: &[Capability::InstallsSoftware], ..Capabilities::PROGRAM },
        canonical: label,
        fields: &[
            Field::new("run", Shape::Command, "A line for `sh -c`, or a list for no shell."),
            Field::new("creates", Shape::Text, "It runs only while nothing is at this path, which may hold wildcards."),
            Field::new("unless", Shape::Command, "It runs only if this command fails."),
            Field::new("only_if", Shape::Command, "It runs only if this command succeeds."),
            Field::new("on_notify", Shape::Bool, "It runs only when notified."),
            Field::new("user", Shape::Text, "Whom it runs as, with that user's groups and home.")
                .warn_if_null("it runs as root"),
            Field::new("cwd", Shape::Text, "Where it runs. The default is `/`."),
            Field::new("env", Shape::Map, "Variables to add to its environment."),
            Field::new("undo", Shape::Command, "Takes it back, in a rollback or when it leaves the site."),
        ],
    };

    fn parse(&self, _name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let mut errors = combinations(fields);
        if fields.text("cwd").is_some_and(|cwd| !cwd.starts_with('/')) {
            errors.push(FieldError::at("cwd", "this is not an absolute path; start it with /"));
        } else if fields.has("creates") && (created_path(fields).is_none() || fields.text("creates") == Some("")) {
            errors.push(FieldError::at("creates", "this is not an absolute path; start it with /, or give `cwd`"));
        }
        let env = fields.map("env").unwrap_or_default().to_vec();
        if env.iter().any(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0')) {
            errors.push(FieldError::at("env", "a variable needs a name with no `=`, and can hold no NUL character"));
        }
        let [run, undo, unless, only_if] = ["run", "undo", "unless", "only_if"].map(|it| argv(fields, it, &mut errors));
        let user = fields.text("user").map(Into::into);
        let cwd = fields.text("cwd").map(Into::into);
        let on_notify = fields.bool("on_notify") == Some(true);
        let setting = Setting { on_notify, creates: created_path(fields), unless, only_if, user, cwd, env };
        path::verdict(errors).map(|()| Spec { run: run.unwrap_or_default(), undo, setting })
    }

    fn relations(&self, _name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::check_early(fields, combinations)?;
        Ok(Relations {
            watches: Vec::from_iter(created_path(fields).as_deref().map(creates::subject)),
            needs: Vec::from_iter(fields.text("user").map(|user| Need::Thing(Thing::User(user.into())))),
            locks: vec!["commands".into()],
            ..Relations::default()
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let observe = |item: &Item<Spec>| {
            let setting = &item.spec.setting;
            if setting.on_notify && !item.notified {
                return Ok(Live::default());
            }
            match setting.ask_guards(cx, item.timeout, item.sensitive) {
                Err(error) if cx.planning && !error.is::<BadGuard>() => {
                    Ok(Live { due: true, warnings: vec![setting.why_unasked(&error)], ..Live::default() })
                }
                answer => answer,
            }
        };
        items.iter().map(observe).collect()
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        let irreversible = item.spec.undo.is_none().then(|| "it has no `undo`".into());
        Ok(live.due.then(|| Change { irreversible, ..Change::new("ran") }))
    }

    fn warnings(&self, item: &Item<Spec>, live: &Live) -> Vec<String> {
        let Setting { unless, only_if, .. } = &item.spec.setting;
        let never =
            (unless.is_some() && unless == only_if).then_some("`unless` and `only_if` are the same, so it never runs");
        live.warnings.iter().cloned().chain(never.map(str::to_owned)).collect()
    }

    fn needs_second_look(&self, live: &Live) -> bool {
        live.may_be_an_error
    }

    fn describe(&self, _item: &Item<Spec>, live: &Live) -> Description {
        vec![("state".into(), if live.due { "due" } else { "done" }.into())]
    }

    fn capture(&self, _cx: &Cx, item: &Item<Spec>, live: &Live, _change: &mut Change) -> Result<Undo> {
        Ok(Undo {
            ran: live.due,
            undo: item.spec.undo.clone(),
            setting: item.spec.setting.clone(),
            timeout: item.timeout,
        })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let run = |Step { item, .. }: &Step<Spec, Live>| {
            let setting = &item.spec.setting;
            let mut output = setting.run(&item.spec.run, item.timeout).succeed(cx.cancel)?.stdout;
            if let Setting { creates: Some(path), on_notify: false, unless: None, only_if: None, .. } = setting {
                ensure!(
                    creates::exists(path, cx.cancel)?,
                    "it ran, but did not make {}, which `creates` names",
                    path.display()
                );
            }
            let note = (output.len() > KEPT_OUTPUT).then(|| "only the first 1 MiB of its output is kept".into());
            output.truncate(KEPT_OUTPUT);
            Ok(Applied { note, output: Some(output) })
        };
        steps.iter().map(run).collect()
    }

    /// The newest `undo` counts, so that one can be added or mended after the run.
    fn original(&self, _spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        (now.ran || first.is_some()).then_some(Undo { ran: true, ..now })
    }

    fn plan_revert(&self, cx: &Cx, Undoing { undo, purpose, .. }: &Undoing<Undo>) -> Result<Option<Change>> {
        if !undo.ran {
            return Ok(None);
        } else if undo.undo.is_none() {
            return Ok(Some(Change { irreversible: Some("it has no `undo`".into()), ..Change::new("left as it is") }));
        }
        let change = || Change { consequences: undo.consequences(), ..Change::new("ran its undo") };
        Ok((*purpose == Purpose::Rollback || undo.stands(cx)?).then(change))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let revert = |Undoing { undo, purpose, .. }: &Undoing<Undo>| {
            let Some(argv) = undo.undo.as_ref().filter(|_| undo.ran) else { return Ok(()) };
            let run = undo.setting.run(argv, undo.timeout);
            if undo.stands(cx)? {
                run.succeed(cx.cancel).context("`undo` failed")?;
            } else if *purpose == Purpose::Rollback {
                // It may have got half way, so `undo` has its turn; or nowhere, so `undo` is allowed to fail.
                run.finish(cx.cancel).context("`undo` failed")?;
            }
            Ok(())
        };
        undoings.iter().map(revert).collect()
    }
}
