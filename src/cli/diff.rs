//! `diff`: what changes for every node between two sites.

use std::path::Path;

use super::failure::{Exit, Failure, Result};
use super::offline::{FactsArgs, OpenSite};
use super::{Context, difference, history, output};
use crate::preview::{self, Outcome};

/// Show what changes for every node between two sites or commits
///
/// It touches nothing, and needs no state. Nodes of equal outcome are grouped, and drops come first. The exit code is
/// 2 if the new site is invalid for some node. With --node, only that node is looked at.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast diff HEAD .
  holdfast diff origin/main HEAD --markdown > comment.md
  holdfast diff git@git.example.com:ops/site.git ./site
  holdfast diff --revisions 6 7")]
pub struct Args {
    /// A file, a directory, a git URL, or a commit of the repository here, as COMMIT or COMMIT:DIRECTORY
    old: String,
    /// The same
    new: String,
    /// Compare two of this node's stored revisions, by their numbers; 0 stands for none
    #[arg(long, conflicts_with_all = ["facts", "reports"])]
    revisions: bool,
    /// Print Markdown, for a comment on a pull request
    #[arg(long)]
    markdown: bool,
    #[command(flatten)]
    facts: FactsArgs,
}

pub fn diff(cx: &Context, args: Args) -> Result {
    if args.markdown && cx.json {
        return Err(Failure::usage("--markdown and --json are two forms of the same; give one"));
    }
    if args.revisions {
        return history::diff_revisions(cx, [&args.old, &args.new], args.markdown);
    }
    // A commit is looked for where the other site is, so that `diff HEAD ./site` compares one site with itself.
    let near = [&args.new, &args.old].into_iter().map(Path::new).find(|path| path.exists()).unwrap_or(Path::new("."));
    let sites = [OpenSite::open(cx, &args.old, near)?, OpenSite::open(cx, &args.new, near)?];
    let only = cx.config.node.as_deref().filter(|_| cx.config.node_is_typed);
    let facts = args.facts.known(cx, &[&sites[1], &sites[0]], only)?;
    let found = preview::compare_sites(&sites.each_ref().map(|site| site.tree.clone()), only, &facts);
    let found = found.map_err(|(side, errors)| {
        output::remark(format_args!("The {} site, {}, is not valid.", ["old", "new"][side], sites[side].label));
        Failure::from(errors)
    })?;
    if let Some(node) = only.filter(|_| found.groups.is_empty()) {
        return Err(Failure::usage(format!("neither site has an entry for the node {node}")));
    }
    difference::show_fleet(cx, &found, [&sites[0].label, &sites[1].label], args.markdown)?;
    Ok(if found.groups.iter().any(|group| group.outcome == Outcome::Invalid) { Exit::Refused } else { Exit::Done })
}
