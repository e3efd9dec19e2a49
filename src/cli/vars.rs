//! `vars` and `facts`: what a node's templates can name.

use std::path::Path;

use serde_json::json;

use super::Context;
use super::failure::{Exit, Result};
use super::offline::{self, FactsArgs, OpenSite};
use super::output::{self, BOLD, DIM, PLAIN, Text, WARN, cell};
use crate::compile::Compiler;
use crate::model::Origin;
use crate::site::VarValue;

/// Show a node's vars, each with where it comes from
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  holdfast vars ./site --node edge-7")]
pub struct Args {
    /// A file, a directory, a git URL, or a commit of the repository here
    #[arg(id = "SITE")]
    site: String,
    #[command(flatten)]
    facts: FactsArgs,
}

pub fn vars(cx: &Context, args: Args) -> Result {
    let site = OpenSite::open(cx, &args.site, Path::new("."))?;
    let (node, facts) = args.facts.of_one_node(cx, &site)?;
    let mut compiler = Compiler::new(&site.tree, Some(&node))?;
    let (vars, named) = compiler.vars(&compiler.select(&node), &facts)?;
    let guessed = facts.guessed_among(&named);
    offline::tell_guesses(&guessed, &named);
    cx.show(&json!({"node": node, "vars": vars, "guessed_facts": guessed}), |text, _| {
        if vars.is_empty() {
            text.line(PLAIN, format_args!("The site has no vars for {node}."));
        }
        for group in vars.chunk_by(|one, next| one.module == next.module) {
            describe(text, group);
        }
    })
}

fn describe(text: &mut Text, vars: &[VarValue]) {
    let heading =
        vars[0].module.as_ref().map_or("In every module".to_owned(), |module| format!("In the module {module}"));
    let places = |word: &str, places: &[Origin]| {
        let places: Vec<_> = places.iter().map(Origin::to_string).collect();
        if places.is_empty() { String::new() } else { format!(", {word} {}", places.join(" and ")) }
    };
    let row = |var: &VarValue| {
        vec![
            cell(PLAIN, &var.name),
            var.error
                .as_ref()
                .map_or_else(|| cell(PLAIN, &var.value), |error| (WARN, format!("no value here: {error}"))),
            (DIM, format!("{}{}{}", var.from, places("merged into", &var.merges), places("over", &var.replaces))),
        ]
    };
    text.gap().line(BOLD, heading).table(2, &vars.iter().map(row).collect::<Vec<_>>());
}

/// They are JSON with or without `--json`, since that is what `--facts` reads.
pub fn facts(cx: &Context) -> Result {
    let facts = crate::host::facts::gather();
    match cx.json {
        true => output::emit_json(&facts)?,
        false => output::emit_raw((serde_json::to_string_pretty(&facts)? + "\n").as_bytes())?,
    };
    Ok(Exit::Done)
}
