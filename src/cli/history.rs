//! `history`, `why` and `show`: what changed, who declares it, and the bytes that it replaced.

use std::path::PathBuf;

use anstyle::Style;
use serde::Deserialize;
use serde::de::value;

use super::client::Client;
use super::failure::{Exit, Failure, Result};
use super::output::{self, BAD, BOLD, Cell, DIM, GOOD, PLAIN, Text, WARN, cell, local_time};
use super::transport::Call;
use super::{Context, database, difference, pause, status, values};
use crate::api::{
    self, ChangeQuery, ChangeView, ContentQuery, DiffQuery, EventView, History, HistoryQuery, MAX_PAGE, PartView,
    ResourceDetail, RevisionView, Revisions, RevisionsQuery, WhyQuery,
};
use crate::model::{Id, RevisionState, Trigger, TriggerKind, What, shell_word};

/// List what changed, when and why, newest first
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast history
  holdfast history /etc/motd --limit 5
  holdfast history --cause drift
  holdfast history --revisions")]
pub struct List {
    /// Only this resource, by its id or its path
    id: Option<String>,
    /// List at most this many [default: 30, or 1000 with --json]
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Only what came before this change, or before this revision with --revisions
    #[arg(long, value_name = "N")]
    before: Option<u64>,
    /// Only what happened under this revision
    #[arg(long, value_name = "N")]
    revision: Option<u64>,
    /// Only what had this cause, such as revision, key or drift
    #[arg(long, value_name = "CAUSE", value_parser = cause)]
    cause: Option<TriggerKind>,
    /// List the stored revisions instead
    #[arg(long, conflicts_with_all = ["id", "revision", "cause"])]
    revisions: bool,
}

/// Show who declares a path or a resource, and its last changes
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  holdfast why /etc/nginx/nginx.conf\n  holdfast why service:nginx")]
pub struct Why {
    #[arg(value_name = "PATH|ID")]
    of: String,
}

/// Show one change with its diff, or get back the bytes that it overwrote
#[derive(Debug, clap::Args)]
#[command(
    group(clap::ArgGroup::new("bytes")),
    after_help = "\
Examples:
  holdfast show 42
  holdfast show 42 --before > hand-edit.conf
  holdfast show 51 --reveal
  holdfast show 57 --removed /srv/www/old.html --output old.html"
)]
pub struct Show {
    /// Its number in `holdfast history`
    change: u64,
    /// Write out the bytes that were overwritten or removed
    #[arg(long, group = "bytes")]
    before: bool,
    /// Write out the bytes that were put in place
    #[arg(long, group = "bytes")]
    after: bool,
    /// Write out one of the files that a purge removed
    #[arg(long, value_name = "PATH", group = "bytes")]
    removed: Option<String>,
    /// Print the output of a sensitive change, which is otherwise withheld
    #[arg(long, conflicts_with = "bytes")]
    reveal: bool,
    /// Write the bytes to this file, with mode 0600, instead of to standard output
    #[arg(long, short, value_name = "FILE", requires = "bytes")]
    output: Option<PathBuf>,
}

fn cause(name: &str) -> Result<TriggerKind, value::Error> {
    TriggerKind::deserialize(value::StrDeserializer::new(name))
}

pub fn history(cx: &Context, args: List) -> Result {
    let limit = args.limit.map_or(if cx.json { 1000 } else { 30 }, |limit| limit as usize);
    if args.revisions {
        return revisions(cx, RevisionsQuery { before: args.before, limit: Some(limit) });
    }
    let id = args.id.as_deref().map(values::id_or_path).transpose()?;
    let query = HistoryQuery { id, revision: args.revision, cause: args.cause, ..Default::default() };
    let mut all = History { events: Vec::new(), next: args.before };
    let mut client = Client::reading(&cx.config)?;
    loop {
        let wanted = (limit - all.events.len()).min(MAX_PAGE);
        let query = HistoryQuery { before: all.next, limit: Some(wanted), ..query.clone() };
        let page: History = client.ask(&Call::get("/v1/history").query(&query)?)?;
        all.events.extend(page.events);
        all.next = page.next;
        if all.next.is_none() || all.events.len() >= limit {
            break;
        }
    }
    drop(client);
    cx.show(&all, |text, all| {
        if all.events.is_empty() {
            text.line(PLAIN, "Nothing is recorded.");
            return;
        }
        let heading = output::heading(["Change", "Time", "Rev", "What", "Cause", "Resource"]);
        text.table(0, &std::iter::once(heading).chain(all.events.iter().map(cells)).collect::<Vec<_>>());
        if let Some(next) = all.next {
            text.gap().hint("For older ones, add", format_args!("--before {next}"));
        }
    })
}

fn style_of(what: What) -> Style {
    match what {
        What::Failed | What::RolledBack | What::Refused | What::Contested => BAD,
        What::Repaired | What::Reverted | What::Paused | What::Rebooted => WARN,
        _ => GOOD,
    }
}

fn summary(event: &EventView) -> String {
    match event.repeats {
        0 => event.summary.clone(),
        repeats => format!("{} (and {repeats} more like it)", event.summary),
    }
}

fn cells(event: &EventView) -> Vec<Cell> {
    vec![
        cell(BOLD, event.seq),
        (DIM, local_time(event.at)),
        (DIM, event.revision.map(|revision| revision.to_string()).unwrap_or_default()),
        cell(style_of(event.what), event.what.as_str()),
        cell(DIM, Trigger { via: None, ..event.cause.clone() }),
        (PLAIN, event.id.as_ref().map_or("-".to_owned(), Id::to_string)),
        (PLAIN, summary(event)),
    ]
}

fn revisions(cx: &Context, query: RevisionsQuery) -> Result {
    let page: Revisions = Client::reading(&cx.config)?.ask(&Call::get("/v1/revisions").query(&query)?)?;
    let row = |revision: &RevisionView| {
        let (style, state) = match revision.state {
            RevisionState::Applying => (WARN, "applying"),
            RevisionState::Applied => (GOOD, "applied"),
            RevisionState::Failed => (BAD, "failed"),
            RevisionState::RolledBack => (BAD, "rolled back"),
        };
        vec![
            cell(BOLD, revision.revision),
            (DIM, local_time(revision.at)),
            (style, format!("{state}{}", if revision.in_force { ", in force" } else { "" })),
            cell(PLAIN, revision.resources),
            cell(PLAIN, revision.commit.as_deref().map_or(&*revision.site, output::short_commit)),
            cell(PLAIN, output::first_line(revision.reason.as_deref().unwrap_or_default())),
        ]
    };
    cx.show(&page, |text, page| {
        let heading = output::heading(["Rev", "Time", "State", "Resources", "From"]);
        text.table(0, &std::iter::once(heading).chain(page.revisions.iter().map(row)).collect::<Vec<_>>());
        if let Some(next) = page.next {
            text.gap().hint("For older ones, add", format_args!("--before {next}"));
        }
    })
}

pub fn diff_revisions(cx: &Context, typed: [&str; 2], markdown: bool) -> Result {
    let number = |typed: &str| {
        let usage = format!("{typed:?} is not a revision's number; `holdfast history --revisions` lists them");
        typed.parse::<u64>().map_err(|_| Failure::usage(usage))
    };
    let (from, to) = (number(typed[0])?, number(typed[1])?);
    let call = Call::get(format!("/v1/revisions/{to}/diff")).query(&DiffQuery { from: Some(from) })?;
    let found = Client::reading(&cx.config)?.ask(&call)?;
    difference::show(cx, &found, &format!("revision {from}"), &format!("revision {to}"), markdown)
}

pub fn why(cx: &Context, args: Why) -> Result {
    let query = WhyQuery { of: values::id_or_path(&args.of)? };
    let mut client = Client::reading(&cx.config)?;
    let why: api::Why = client.ask(&Call::get("/v1/why").query(&query)?)?;
    cx.show(&why, |text, why| {
        if why.resources.is_empty() {
            text.line(BOLD, format_args!("Nothing declares {}.", why.of));
            events(text, &why.history);
        }
        for detail in &why.resources {
            detail.failed_job.iter().for_each(|cause| status::paragraph(text.gap(), cause));
            declaration(text.gap(), detail);
        }
        if let Some(above) = &why.covered_by {
            declaration(text.gap().line(PLAIN, "It lies in a managed directory:").gap(), above);
        }
    })?;
    Ok(if why.resources.is_empty() && why.covered_by.is_none() { Exit::Failed } else { Exit::Done })
}

fn listed<T: ToString>(items: &[T]) -> Option<String> {
    const MAX_LISTED: usize = 8;
    let mut words: Vec<_> = items.iter().take(MAX_LISTED).map(T::to_string).collect();
    words.extend((items.len() > MAX_LISTED).then(|| format!("and {} more", items.len() - MAX_LISTED)));
    (!words.is_empty()).then(|| words.join(", "))
}

fn declaration(text: &mut Text, detail: &ResourceDetail) {
    let (resource, state) = (&detail.resource, detail.resource.state.as_str());
    text.push(BOLD, &resource.id).push(PLAIN, "  ").line(status::style_of(state), state);
    let module = match &detail.instance {
        Some(it) if it.of != resource.module => {
            format!("{}, an instance of {} used at {}", resource.module, it.of, it.used_at)
        }
        Some(it) => format!("{}, used at {}", resource.module, it.used_at),
        None => resource.module.clone(),
    };
    let also_declared = resource.also_declared.iter().map(|other| format!("{} ({})", other.module, other.origin));
    text.block(2, PLAIN, &resource.trouble()).gap().facts([
        ("Declared", Some(resource.origin.to_string())),
        ("Module", Some(module)),
        ("Also in", listed(&also_declared.collect::<Vec<_>>())),
        ("Edits", resource.edits.clone()),
        ("Part of", resource.part_of.as_ref().map(Id::to_string)),
        ("Revision", detail.revision.map(|revision| revision.to_string())),
        ("Paused", detail.pause.as_ref().map(pause::describe)),
        ("After", listed(&detail.after)),
        ("Before", listed(&detail.before)),
        ("Notifies", listed(&detail.notifies)),
        ("Notified by", listed(&detail.notified_by)),
        ("Reads", listed(&detail.reads)),
    ]);
    if !resource.parts.is_empty() {
        let row = |part: &PartView| {
            vec![cell(status::style_of(part.state.as_str()), part.state.as_str()), cell(PLAIN, &part.id)]
        };
        let rows = std::iter::once(output::heading(["State", "Part"])).chain(resource.parts.iter().map(row));
        text.gap().table(2, &rows.collect::<Vec<_>>());
    }
    events(text, &detail.history);
}

fn events(text: &mut Text, events: &[EventView]) {
    let Some(newest) = events.first() else { return };
    let is_of_one = events.iter().all(|event| event.id == newest.id);
    let row = |event| {
        let mut cells = cells(event);
        if is_of_one {
            cells.remove(5);
        }
        cells
    };
    let heading = output::heading(["Change", "Time", "Rev", "What", "Cause"]);
    text.gap().table(2, &std::iter::once(heading).chain(events.iter().map(row)).collect::<Vec<_>>());
    text.gap().hint("To see the last one", format_args!("holdfast show {}", newest.seq));
}

pub fn show(cx: &Context, args: Show) -> Result {
    if args.before || args.after || args.removed.is_some() {
        return bytes(cx, args);
    }
    let call = Call::get(format!("/v1/history/{}", args.change)).query(&ChangeQuery { reveal: args.reveal })?;
    let change: ChangeView = Client::reading(&cx.config)?.ask(&call)?;
    cx.show(&change, |text, change| {
        let event = &change.event;
        text.push(BOLD, format_args!("Change {}", event.seq)).push(PLAIN, "  ");
        text.line(style_of(event.what), event.what.as_str()).gap().facts([
            ("Resource", event.id.as_ref().map(Id::to_string)),
            ("Summary", Some(summary(event))),
            ("File", event.file.clone()),
            ("Cause", Some(event.cause.to_string())),
            ("Time", Some(format!("{} ({})", local_time(event.at), output::relative(event.at)))),
            ("Revision", event.revision.map(|revision| revision.to_string())),
            ("Module", event.module.clone()),
            ("Removed", listed(&change.removed.iter().flat_map(|kept| &kept.path).collect::<Vec<_>>())),
        ]);
        if let Some(detail) = change.output.as_ref().or(event.detail.as_ref()) {
            text.gap().block(2, PLAIN, detail);
        }
        if let Some(diff) = &change.diff {
            text.gap().diff(0, diff);
        }
        if change.withheld && change.output.is_none() {
            text.gap().hint("To see its output", format_args!("holdfast show {} --reveal", event.seq));
        }
        if change.before.is_some() {
            text.gap().hint("To get the old bytes", format_args!("holdfast show {} --before > FILE", event.seq));
        } else if let Some(path) = change.removed.iter().find_map(|kept| kept.path.as_deref()) {
            let command = format!("holdfast show {} --removed {} > FILE", event.seq, shell_word(path));
            text.gap().hint("To get one back", command);
        }
    })
}

fn bytes(cx: &Context, args: Show) -> Result {
    if cx.json && args.output.is_none() {
        return Err(Failure::usage("the bytes and --json cannot share standard output; add --output FILE"));
    }
    let query = ContentQuery { after: args.after, path: args.removed };
    let call = Call::get(format!("/v1/history/{}/content", args.change)).query(&query)?;
    let mut client = Client::reading(&cx.config)?;
    let mut answer = client.send(&call)?;
    let Some(file) = args.output else {
        while client.chunk(&mut answer)?.map(|chunk| output::emit_raw(&chunk)).transpose()? == Some(true) {}
        return Ok(Exit::Done);
    };
    let bytes = database::save(&mut client, answer, &file)?;
    drop(client);
    cx.show(&serde_json::json!({"file": file.to_string_lossy(), "bytes": bytes}), |_, _| {})
}
