//! `fleet`: every node's delivery, from a remote's state branches.

use std::time::{Duration, Instant};

use hyper::Method;
use serde_json::json;
use tempfile::TempDir;

use super::client::Client;
use super::failure::{Exit, Failure, Result};
use super::output::{self, BAD, DIM, GOOD, PLAIN, Text, WARN, cell, count, first_line, short_commit};
use super::transport::{Call, segment};
use super::{Context, status, values};
use crate::compile::rollout_of;
use crate::site::NodeKeys;
use crate::source::fleet::{self, Member, MemberState, Survey, Walk};
use crate::source::{GitLocation, Location};
use crate::store::Store;

const LONGEST_NAP: Duration = Duration::from_secs(10);

/// Show every node's delivery of the site's newest commit
///
/// With a URL it needs no agent and no state, so it works from a laptop or a deploy pipeline.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast fleet
  holdfast fleet git@git.example.com:ops/site.git --wait --timeout 1h
  holdfast fleet forget edge-7")]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// The site's git URL [default: this node's]
    url: Option<String>,
    /// The remote that the nodes push to, if it is not the site's
    #[arg(long, value_name = "URL", global = true)]
    reports: Option<String>,
    /// Wait until every node has applied the commit (exit 0), or the rollout has stopped (exit 1)
    #[arg(long)]
    wait: bool,
    /// Stop waiting after this long, and exit with 3
    #[arg(long, value_name = "TIME", requires = "wait", value_parser = values::interval)]
    timeout: Option<Duration>,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Retire a node: delete its state branch, so that rollouts no longer wait for it
    #[command(after_help = "Example:\n  holdfast fleet forget edge-7 git@git.example.com:ops/site.git")]
    Forget {
        #[arg(value_name = "NODE")]
        member: String,
        /// The site's git URL [default: this node's]
        url: Option<String>,
    },
}

/// A remote that this process reads by itself, instead of through the node.
struct Remote {
    site: Option<GitLocation>,
    reports: String,
    cache: TempDir,
}

impl Remote {
    /// `None` when nothing is named, and this machine's node knows its own.
    fn named(cx: &Context, url: Option<&str>, reports: Option<&str>) -> Result<Option<Self>> {
        let (url, reports) = match (url, reports) {
            (None, None) if Store::exists(&cx.config.state_dir()?) => return Ok(None),
            (None, None) => (cx.config.site.as_deref(), cx.config.push.as_deref()),
            named => named,
        };
        let site = match url.map(values::site).transpose()? {
            Some(Location::Git(site)) => Some(site),
            _ => None,
        };
        let reports = reports.or(url.filter(|_| site.is_none())).map(values::remote).transpose()?;
        let Some(reports) = reports.or_else(|| site.as_ref().map(GitLocation::url)) else {
            return Err(Failure::usage("this machine is in no fleet; name the site's git URL: holdfast fleet URL"));
        };
        Ok(Some(Self { site, reports, cache: tempfile::tempdir()? }))
    }
}

pub fn run(cx: &Context, args: Args) -> Result {
    if let Some(Command::Forget { member, url }) = &args.command {
        let url = url.as_deref().or(args.url.as_deref());
        return forget(cx, Remote::named(cx, url, args.reports.as_deref())?, member);
    }
    let remote = Remote::named(cx, args.url.as_deref(), args.reports.as_deref())?;
    let mut survey = look(cx, remote.as_ref())?;
    if args.wait {
        survey = wait(cx, remote.as_ref(), survey, args.timeout.unwrap_or(Duration::MAX));
    }
    cx.show(&survey, describe)?;
    Ok(match survey.outcome {
        Walk::Stopped if args.wait => Exit::Failed,
        Walk::Underway if args.wait => Exit::NotConverged,
        _ => Exit::Done,
    })
}

fn look(cx: &Context, remote: Option<&Remote>) -> Result<Survey> {
    let Some(Remote { site, reports, cache }) = remote else {
        return Client::reading(&cx.config)?.ask(&Call::get("/v1/fleet").slow());
    };
    let rollout = |tree: std::sync::Arc<dyn crate::source::Tree>| {
        rollout_of(&*tree).map_err(|errors| anyhow::anyhow!("the site's rollout cannot be read\n{errors}"))
    };
    Ok(fleet::survey(site.as_ref(), reports, &cx.config.git(), cache.path(), rollout, NodeKeys::read)?)
}

/// The remote has answered once, so a failure now is taken as passing: a long soak must outlast a hiccup.
fn wait(cx: &Context, remote: Option<&Remote>, mut survey: Survey, timeout: Duration) -> Survey {
    let (started, mut told) = (Instant::now(), String::new());
    let mut tell = |news: &str| {
        if told != news {
            output::remark(format_args!("waiting: {news}"));
            news.clone_into(&mut told);
        }
    };
    tell_while_underway(&survey, &mut tell);
    while survey.outcome == Walk::Underway && started.elapsed() < timeout {
        let nap = (started.elapsed() / 10).clamp(Duration::from_millis(200), LONGEST_NAP);
        std::thread::sleep(nap.min(timeout.saturating_sub(started.elapsed())));
        match look(cx, remote) {
            Ok(newer) => {
                survey = newer;
                tell_while_underway(&survey, &mut tell);
            }
            Err(failure) => tell(&failure.0.message),
        }
    }
    survey
}

fn tell_while_underway(survey: &Survey, tell: &mut impl FnMut(&str)) {
    if let Some(reason) = survey.reason.as_ref().filter(|_| survey.outcome == Walk::Underway) {
        tell(reason);
    }
}

fn describe(text: &mut Text, survey: &Survey) {
    let has_waves = survey.nodes.iter().any(|member| member.wave.is_some());
    let row = |member: &Member| {
        vec![
            cell(PLAIN, &member.node),
            (DIM, member.wave.map(|wave| wave.to_string()).unwrap_or_default()),
            cell(DIM, member.commit.as_deref().map_or("-", short_commit)),
            cell(status::style_of(member.state.as_str()), member.state.as_str()),
            cell(PLAIN, first_line(member.reason.as_deref().unwrap_or_default())),
        ]
    };
    if !survey.nodes.is_empty() {
        let heading = output::heading(["Node", if has_waves { "Wave" } else { "" }, "Commit", "State"]);
        let widths = output::widths(&survey.nodes.iter().map(row).chain([heading.clone()]).collect::<Vec<_>>());
        text.row(0, &widths, &heading);
        for member in &survey.nodes {
            let output = member.reason.as_deref().and_then(|reason| reason.split_once('\n')).unwrap_or_default().1;
            text.row(0, &widths, &row(member)).block(4, PLAIN, output);
        }
        text.gap();
    }
    let commit = survey.commit.as_deref().map(|commit| format!("Commit {}", short_commit(commit)));
    let (style, verdict) = match survey.outcome {
        Walk::Applied => {
            let applied = survey.nodes.iter().filter(|member| member.state == MemberState::Applied).count();
            let some_of = if applied < survey.nodes.len() { format!("{applied} of ") } else { String::new() };
            (GOOD, format!("is applied on {some_of}{}", count(survey.nodes.len(), "node")))
        }
        Walk::Underway => (WARN, "is under way".to_owned()),
        Walk::Stopped => (BAD, "has stopped".to_owned()),
    };
    text.push(style.bold(), format_args!("{} {verdict}", commit.as_deref().unwrap_or("The site")));
    text.paragraph(survey.reason.as_ref().map_or(".".to_owned(), |reason| format!(": {reason}")));
}

fn forget(cx: &Context, remote: Option<Remote>, node: &str) -> Result {
    match remote {
        Some(remote) if fleet::forget(&remote.reports, &cx.config.git(), remote.cache.path(), node)? => {}
        Some(_) => return Err(crate::api::Error::not_found(format!("the fleet has no node {node}")).into()),
        None => {
            Client::reading(&cx.config)?.send(&Call::new(Method::DELETE, format!("/v1/fleet/{}", segment(node))))?;
        }
    }
    cx.show(&json!({"forgotten": node}), |text, _| {
        text.line(PLAIN, format_args!("Forgot {node}. If it pushes again, it is a member again."));
    })
}
