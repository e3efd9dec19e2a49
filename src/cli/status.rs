//! `status`: the account of the node, then the facts.

use anstyle::Style;

use super::client::Client;
use super::failure::{Exit, Result};
use super::output::{self, BAD, BOLD, Cell, DIM, GOOD, NOTE, PLAIN, Text, WARN, cell, first_line, relative};
use super::transport::Call;
use super::{Context, pause};
use crate::api::{Account, Cause, DeliveryView, Level, Situation, Status};
use crate::model::{Id, State};

const MAX_LISTED: usize = 20;

/// Show how this node stands: its revision, delivery, modules, and whatever is not converged
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast status
  holdfast status --check --json")]
pub struct Args {
    /// Exit with 1 if something has failed, and with 3 if the node is not ready
    #[arg(long)]
    check: bool,
}

pub fn status(cx: &Context, args: Args) -> Result {
    let status: Status = Client::reading(&cx.config)?.ask(&Call::get("/v1/status"))?;
    let status = status.with_account();
    cx.show(&status, describe)?;
    Ok(match args.check {
        true if status.account.level == Level::Bad => Exit::Failed,
        true if !status.ready || status.delivery.state != "applied" => Exit::NotConverged,
        _ => Exit::Done,
    })
}

fn style_of_level(level: Level) -> Style {
    match level {
        Level::Good => GOOD,
        Level::Busy => NOTE,
        Level::Warning => WARN,
        Level::Bad => BAD,
    }
}

fn describe(text: &mut Text, status: &Status) {
    let account = &status.account;
    text.push(BOLD, format_args!("{}: ", status.node)).line(style_of_level(account.level).bold(), &account.headline);
    text.line(PLAIN, &account.detail).gap();
    causes(text, account);
    for paused in &status.pauses {
        text.push(WARN.bold(), "paused: ").line(PLAIN, pause::describe(paused));
    }
    text.gap().facts([
        ("Revision", status.revision.map(|revision| revision.to_string())),
        ("Way back", account.way_back.map(|revision| format!("revision {revision}"))),
        ("Site", status.site.clone()),
        ("Follows", status.follows.clone().filter(|follows| Some(follows) != status.site.as_ref())),
        ("Commit", status.commit.as_deref().map(|commit| output::short_commit(commit).to_owned())),
        ("Delivery", status.delivery.revision.map(|_| delivery(&status.delivery, status))),
        ("Resources", status.revision.map(|_| counts(status))),
        ("Agent", Some(agent(status).to_owned())),
        ("World", status.etcd.as_ref().map(|link| format!("etcd at {}", link.urls.join(", ")))),
        ("Fetched", status.last_fetch.map(relative)),
        ("Pushed", status.mirror.push.as_ref().map(|push| push.last.map_or("never".to_owned(), relative))),
        ("Backup", status.last_backup.map(relative)),
    ]);
    modules(text, status);
    for suggestion in &status.suggestions {
        text.gap().push(NOTE.bold(), "suggestion: ").paragraph(suggestion);
    }
    next_step(text, account);
}

/// In the account's order. Resources that follow one another make one table.
fn causes(text: &mut Text, account: &Account) {
    let mut room = MAX_LISTED;
    let mut more = account.more;
    for run in account.causes.chunk_by(|one, next| one.id.is_some() && next.id.is_some()) {
        if run[0].id.is_none() {
            paragraph(text, &run[0]);
            continue;
        }
        let rows: Vec<_> = run.iter().take(room).map(row).collect();
        room -= rows.len();
        more += run.len() - rows.len();
        text.table(2, &rows).gap();
    }
    if more > 0 {
        text.line(DIM, format_args!("  and {}", output::count(more, "more resource"))).gap();
    }
}

pub fn paragraph(text: &mut Text, cause: &Cause) {
    let (style, word) = match cause.level {
        Level::Bad => (BAD, "error: "),
        Level::Warning => (WARN, "warning: "),
        Level::Busy | Level::Good => (NOTE, "note: "),
    };
    text.push(style.bold(), word).paragraph(cause.message.trim_start_matches(word));
    for remedy in cause.advice.iter().chain(&cause.command) {
        text.block(2, NOTE, remedy);
    }
    text.gap();
}

fn row(cause: &Cause) -> Vec<Cell> {
    let id = cause.id.as_ref().map(Id::to_string).unwrap_or_default();
    vec![
        cell(style_of_level(cause.level), &cause.label),
        (PLAIN, cause.part_of.as_ref().map_or(id.clone(), |whole| format!("{whole} ({id})"))),
        (DIM, cause.since.map(relative).unwrap_or_default()),
        cell(PLAIN, first_line(&cause.message)),
    ]
}

pub fn style_of(state: &str) -> Style {
    match state {
        "converged" | "applied" => GOOD,
        "failed" | "contested" | "silent" | "unreadable" => BAD,
        "suspended" | "removed" => DIM,
        _ => WARN,
    }
}

fn delivery(delivery: &DeliveryView, status: &Status) -> String {
    let mut words = match delivery.revision.filter(|sent| Some(*sent) != status.revision) {
        Some(sent) => format!("revision {sent} {}", delivery.state),
        None => delivery.state.clone(),
    };
    if !delivery.waits_for.is_empty() {
        words += &format!(" for {}", delivery.waits_for.join(", "));
    }
    if let Some(seconds) = delivery.seconds {
        words += &format!(" in {seconds:.2}s");
    }
    if let Some(at) = delivery.at {
        let since = match delivery.state.as_str() {
            "applied" | "failed" => relative(at),
            _ => format!("since {}", output::local_time(at)),
        };
        words += &format!(", {since}");
    }
    let is_news =
        |reason: &&String| !status.account.causes.iter().any(|cause| cause.message.contains(first_line(reason)));
    if let Some(reason) = delivery.reason.as_ref().filter(is_news).filter(|_| delivery.waits_for.is_empty()) {
        words += &format!(": {}", first_line(reason));
    }
    words
}

fn counts(status: &Status) -> String {
    let present = State::ALL.into_iter().filter(|state| status.counts.of(*state) > 0);
    let words: Vec<_> = present.map(|state| format!("{} {}", status.counts.of(state), state.as_str())).collect();
    if words.is_empty() { "none".to_owned() } else { words.join(", ") }
}

fn agent(status: &Status) -> &'static str {
    match (status.agent, status.changes_allowed || status.revision.is_none()) {
        (true, true) => "running",
        (true, false) => "running, with changes not allowed",
        (false, _) => "not running, so drift is neither seen nor repaired",
    }
}

fn modules(text: &mut Text, status: &Status) {
    let rows = status.modules.iter().map(|module| {
        let note = match &module.reason {
            _ if !module.waits_for.is_empty() => format!("for {}", module.waits_for.join(", ")),
            Some(reason) => first_line(reason).to_owned(),
            None if module.external => "provisioned externally".to_owned(),
            None => String::new(),
        };
        // A module's report is of its templates alone, and must not hide what else is wrong in it.
        let trouble = status.worst_trouble_in(&module.module).filter(|_| module.status == "applied");
        let state = trouble.map_or(module.status.as_str(), |it| it.state.as_str());
        vec![cell(PLAIN, &module.module), cell(style_of(state), state), (PLAIN, note)]
    });
    if !status.modules.is_empty() {
        text.gap().table(2, &std::iter::once(output::heading(["Module", "Status"])).chain(rows).collect::<Vec<_>>());
    }
}

fn next_step(text: &mut Text, account: &Account) {
    if account.situation == Situation::NoSite && account.causes.is_empty() {
        text.gap().hint("To give it one", "holdfast apply SITE");
    }
    let mut resources = account.causes.iter().filter(|cause| cause.id.is_some());
    if let Some((cause, command)) = resources.find_map(|cause| Some((cause, cause.command.as_ref()?))) {
        let why = if cause.situation == Situation::Waiting { "To set a key" } else { "To look closer" };
        text.gap().hint(cause.advice.as_deref().unwrap_or(why), command);
    }
}
