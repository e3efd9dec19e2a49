//! `status`: the verdict in one line, then what is wrong, then the facts.

use anstyle::Style;

use super::client::Client;
use super::failure::{Exit, Result};
use super::output::{self, BAD, BOLD, DIM, GOOD, NOTE, PLAIN, Text, WARN, cell, first_line, relative, shell_word};
use super::transport::Call;
use super::{Context, pause, report};
use crate::api::{DeliveryView, ResourceView, Status};
use crate::model::{State, Topic};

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
    cx.show(&status, describe)?;
    Ok(match args.check {
        true if has_failed(&status) => Exit::Failed,
        true if !status.ready || status.delivery.state != "applied" => Exit::NotConverged,
        _ => Exit::Done,
    })
}

/// A rollback by hand leaves the delivery applied, and is nothing to be woken for.
fn is_grave(topic: Topic, status: &Status) -> bool {
    matches!(topic, Topic::Store | Topic::Failed | Topic::Site | Topic::Job)
        || (topic == Topic::RolledBack && status.delivery.state == "failed")
}

fn has_failed(status: &Status) -> bool {
    status.counts.failed > 0
        || status.delivery.state == "failed"
        || status.notices.iter().any(|notice| is_grave(notice.topic, status))
}

fn verdict(status: &Status) -> (Style, String) {
    match status.applying {
        Some(revision) => (NOTE, format!("is applying revision {revision}")),
        None if has_failed(status) => (BAD, "needs attention".into()),
        None if status.revision.is_none() => (WARN, "is waiting for a site".into()),
        None if status.ready => (GOOD, "is ready".into()),
        None if status.counts.waiting > 0 => (WARN, "is waiting".into()),
        None => (WARN, "is not converged".into()),
    }
}

fn describe(text: &mut Text, status: &Status) {
    let (style, verdict) = verdict(status);
    text.push(BOLD, &status.node).line(style.bold(), format_args!(" {verdict}")).gap();
    notices(text, status);
    troubled(text, status);
    text.gap().facts([
        ("Revision", status.revision.map(|revision| revision.to_string())),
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
    next_step(text, status);
}

fn notices(text: &mut Text, status: &Status) {
    for notice in &status.notices {
        let (style, word) = if is_grave(notice.topic, status) { (BAD, "error: ") } else { (WARN, "note: ") };
        text.push(style.bold(), word).paragraph(notice.message.trim_start_matches(word));
        text.block(2, NOTE, notice.remedy.as_deref().unwrap_or_default()).gap();
    }
    let push = status.mirror.push.as_ref().and_then(|push| push.error.as_ref());
    let etcd = status.etcd.as_ref().and_then(|link| link.reason.as_ref());
    for error in status.mirror.error.iter().chain(push).chain(etcd) {
        text.push(WARN.bold(), "warning: ").paragraph(error).gap();
    }
    for paused in &status.pauses {
        text.push(WARN.bold(), "paused: ").line(PLAIN, pause::describe(paused));
    }
    text.gap();
}

pub fn style_of(state: &str) -> Style {
    match state {
        "converged" | "applied" => GOOD,
        "failed" | "contested" | "silent" | "unreadable" => BAD,
        "suspended" | "removed" => DIM,
        _ => WARN,
    }
}

pub fn trouble(resource: &ResourceView) -> String {
    match &resource.reason {
        _ if !resource.waits_for.is_empty() => format!("for {}", resource.waits_for.join(", ")),
        reason => reason.clone().unwrap_or_default(),
    }
}

fn troubled(text: &mut Text, status: &Status) {
    let listed = &status.troubled[..status.troubled.len().min(MAX_LISTED)];
    let row = |resource: &ResourceView| {
        let (state, since) = (resource.state.as_str(), resource.since.map(relative).unwrap_or_default());
        let trouble = cell(PLAIN, first_line(&trouble(resource)));
        let name = match &resource.part_of {
            Some(whole) => format!("{whole} ({})", resource.id),
            None => resource.id.to_string(),
        };
        vec![cell(style_of(state), state), (PLAIN, name), (DIM, since), trouble]
    };
    text.table(2, &listed.iter().map(row).collect::<Vec<_>>());
    let counts = status.counts;
    let more = (counts.total - counts.converged - counts.suspended).saturating_sub(listed.len());
    if more > 0 {
        text.line(DIM, format_args!("  and {more} more"));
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
    let is_news = |reason: &&String| !status.notices.iter().any(|notice| notice.message.contains(first_line(reason)));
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
        vec![cell(PLAIN, &module.module), cell(style_of(&module.status), &module.status), (PLAIN, note)]
    });
    if !status.modules.is_empty() {
        text.gap().table(2, &std::iter::once(output::heading(["Module", "Status"])).chain(rows).collect::<Vec<_>>());
    }
}

fn next_step(text: &mut Text, status: &Status) {
    match status.troubled.first() {
        None if status.revision.is_none() && status.applying.is_none() && status.notices.is_empty() => {
            text.gap().hint("To give it one", "holdfast apply SITE");
        }
        Some(worst) if worst.state == State::Waiting => {
            report::hint_at_key(text.gap(), status.troubled.iter().flat_map(|resource| &resource.waits_for));
        }
        Some(worst) if worst.state != State::Pending => {
            text.gap().hint("To look closer", format_args!("holdfast why {}", shell_word(worst.id.as_str())));
        }
        _ => {}
    }
}
