//! `validate`: a site's errors, for every node in it, with no state and no key.

use std::sync::Arc;

use serde::Serialize;

use super::failure::{Failure, Result};
use super::output::{DIM, GOOD, PLAIN, Text, WARN, cell, count};
use super::{Context, values};
use crate::compile::{self, Validated};
use crate::host::facts;
use crate::model::Cancel;
use crate::source::{DirTree, GitSource, Location};

/// Check a site for every node in it, and touch nothing
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Examples:\n  holdfast validate ./site\n  holdfast validate https://git.example.com/ops/site.git"
)]
pub struct Args {
    /// A file, a directory or a git URL
    #[arg(id = "SITE")]
    site: String,
}

#[derive(Serialize)]
struct Valid {
    valid: bool,
    #[serde(flatten)]
    found: Validated,
}

pub fn validate(cx: &Context, args: Args) -> Result {
    let found = match values::site(&args.site)? {
        Location::Local(path) => {
            compile::validate(Arc::new(DirTree::open(path, None).map_err(Failure::usage)?), &facts::gather())?
        }
        Location::Git(location) => {
            let cache = tempfile::tempdir()?;
            let source = GitSource::new(cache.path(), location, cx.config.git(), None);
            compile::validate(source.fetch(&Cancel::default())?.tree, &facts::gather())?
        }
    };
    cx.show(&Valid { valid: true, found }, |text, valid| describe(text, &valid.found))
}

fn describe(text: &mut Text, found: &Validated) {
    for warning in &found.warnings {
        text.push(WARN.bold(), "warning: ").paragraph(warning);
    }
    if !found.rekey_due.is_empty() {
        text.hint(
            "Until then, a node waits for a secret that it cannot open. In the site, run",
            "holdfast secret rekey",
        );
    }
    if !found.guessed_facts.is_empty() {
        let names: Vec<_> = found.guessed_facts.iter().map(String::as_str).collect();
        text.line(DIM, format_args!("Facts that were guessed: {}.", names.join(", ")));
    }
    text.gap().push(GOOD.bold(), "The site is valid");
    if let [only] = &found.nodes[..]
        && only.pattern == "*"
    {
        let (resources, modules) = (count(only.resources, "resource"), count(only.modules.len(), "module"));
        text.line(PLAIN, format_args!(": {resources} in {modules}."));
        return;
    }
    let rows = found.nodes.iter().map(|node| {
        vec![cell(PLAIN, &node.pattern), (PLAIN, count(node.resources, "resource")), (DIM, node.modules.join(", "))]
    });
    text.line(PLAIN, " for every node:").table(2, &rows.collect::<Vec<_>>());
}
