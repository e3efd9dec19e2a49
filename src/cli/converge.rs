//! `plan`, `apply`, `confirm` and `rollback`.

use std::io::IsTerminal;
use std::time::Duration;

use hyper::header::ACCEPT;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::client::{self, Client};
use super::failure::{Exit, Result};
use super::report::{self, Wording};
use super::transport::Call;
use super::{Context, output, upgrade, values};
use crate::api::{ApplyRequest, ConfirmRequest, RollbackRequest, Step};
use crate::model::{Outcome, Report, RevisionNo, shell_word};

/// Show what a site would change, and change nothing
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast plan ./site
  holdfast plan ./site --check --no-diff")]
pub struct Plan {
    /// A file, a directory or a git URL [default: the stored revision]
    #[arg(id = "SITE")]
    site: Option<String>,
    /// Exit with 3 if anything would change or is waiting
    #[arg(long)]
    check: bool,
    /// Plan as `apply --replace` would act
    #[arg(long)]
    replace: bool,
    /// List unchanged resources too
    #[arg(long)]
    all: bool,
    /// Leave the diffs out
    #[arg(long)]
    no_diff: bool,
    /// SITE is a copy that was sent from another machine
    #[arg(long, hide = true)]
    sent: bool,
}

/// Bring the host to a site's state, once
///
/// A revision that fails is rolled back. A running agent follows the site from then on.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast apply ./site
  holdfast apply https://git.example.com/ops/site.git
  holdfast apply ./site --no-follow
  holdfast apply ./site --confirm 2m
  holdfast apply      put back the stored revision, with no site and no network")]
pub struct Apply {
    /// A file, a directory or a git URL [default: the stored revision]
    #[arg(id = "SITE")]
    site: Option<String>,
    /// Take a site that is empty, or is not the one in force, although it drops resources
    #[arg(long)]
    replace: bool,
    /// List every resource, unchanged ones too
    #[arg(long)]
    all: bool,
    /// Show the diff of each change
    #[arg(long)]
    diff: bool,
    /// Have the agent roll the revision back unless `holdfast confirm` comes within this time
    #[arg(long, value_name = "TIME")]
    confirm: Option<String>,
    /// Apply the site this once; the agent does not follow it
    #[arg(long, requires = "SITE")]
    no_follow: bool,
    /// SITE is a copy that was sent from another machine
    #[arg(long, hide = true)]
    sent: bool,
}

/// Keep the revision that `apply --confirm` has put on the host
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast confirm
  holdfast confirm 12")]
pub struct Confirm {
    /// Confirm only this revision, and succeed if it is in force already
    revision: Option<u64>,
}

/// Return to an earlier revision, and stay there until the site changes
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast rollback --plan
  holdfast rollback
  holdfast history --revisions
  holdfast rollback 12")]
pub struct Rollback {
    /// Its number [default: the last applied one before the one in force]
    revision: Option<u64>,
    /// Show what it would change, and change nothing
    #[arg(long)]
    plan: bool,
}

pub fn plan(cx: &Context, args: Plan) -> Result {
    let site = args.site.as_deref().map(values::location).transpose()?;
    let request = ApplyRequest {
        site,
        replace: args.replace,
        all: args.all,
        diffs: !args.no_diff,
        sent: args.sent,
        ..ApplyRequest::default()
    };
    let report = converge(Client::reading(&cx.config)?, Call::post("/v1/plan", &request)?.repeatable())?;
    let site = args.site.as_deref().map(|site| format!(" {}", shell_word(site))).unwrap_or_default();
    let apply = format!("holdfast apply{site}{}", if args.replace { " --replace" } else { "" });
    cx.show(&report, |text, report| report::describe(text, report, &Wording::Plan { apply }))?;
    let unsettled = report.summary.changed + report.summary.waiting + report.summary.skipped;
    Ok(match exit(&report) {
        Exit::Failed => Exit::Failed,
        _ if report.summary.failed > 0 => Exit::Failed,
        _ if args.check && unsettled > 0 => Exit::NotConverged,
        _ => Exit::Done,
    })
}

pub fn apply(cx: &Context, args: Apply) -> Result {
    let site = args.site.as_deref().map(values::location).transpose()?;
    // `--confirm` needs an agent, so it never has a database to make.
    let creates = site.is_some() && args.confirm.is_none();
    let client = if creates { Client::writing(&cx.config) } else { Client::reading(&cx.config) };
    let request = ApplyRequest {
        site,
        replace: args.replace,
        all: args.all,
        diffs: args.diff || cx.json,
        confirm: args.confirm,
        no_follow: args.no_follow,
        sent: args.sent,
    };
    let report = converge(client?, Call::post("/v1/apply", &request)?)?;
    cx.show(&report, |text, report| report::describe(text, report, &Wording::Apply { whole: args.all || args.diff }))?;
    Ok(exit(&report))
}

pub fn confirm(cx: &Context, args: Confirm) -> Result {
    let request = ConfirmRequest { revision: args.revision.map(RevisionNo) };
    let mut client = Client::reading(&cx.config)?;
    client.check_node()?;
    let report = client.ask(&Call::post("/v1/confirm", &request)?)?;
    drop(client);
    let report = upgrade::with_verdict(&cx.config, report)?;
    cx.show(&report, |text, report| report::describe(text, report, &Wording::Confirm))?;
    Ok(exit(&report))
}

pub fn rollback(cx: &Context, args: Rollback) -> Result {
    let request = RollbackRequest { revision: args.revision.map(RevisionNo) };
    let call = Call::post(if args.plan { "/v1/rollback/plan" } else { "/v1/rollback" }, &request)?;
    let report = converge(Client::reading(&cx.config)?, call)?;
    let apply = format!("holdfast rollback {}", report.revision);
    let wording = if args.plan { Wording::Plan { apply } } else { Wording::Rollback };
    cx.show(&report, |text, report| report::describe(text, report, &wording))?;
    Ok(exit(&report))
}

pub fn exit(report: &Report) -> Exit {
    match report.outcome {
        Outcome::Planned | Outcome::Applied => Exit::Done,
        Outcome::Waiting => Exit::NotConverged,
        Outcome::Failed | Outcome::RolledBack => Exit::Failed,
    }
}

fn converge(client: Client, call: Call) -> Result<Report> {
    let config = client.config;
    upgrade::with_verdict(config, ask(client, call)?)
}

fn ask(mut client: Client, call: Call) -> Result<Report> {
    client.check_node()?;
    client.check_typed_settings()?;
    if !std::io::stderr().is_terminal() {
        return client.ask(&call);
    }
    let mut answer = client.send(&call.header(ACCEPT, "application/x-ndjson"))?;
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3}  {prefix}{wide_msg}").expect("a fixed template");
    let bar = ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    loop {
        match client.line(&mut answer)?.ok_or_else(client::cut_short)? {
            Step::Progress(progress) => {
                if progress.total > 0 {
                    bar.set_prefix(format!("{}/{}  ", progress.done, progress.total));
                }
                bar.set_message(output::harmless(&progress.doing).into_owned());
            }
            Step::Report(report) => return Ok(report),
            Step::Error(error) => return Err(error.into()),
        }
    }
}
