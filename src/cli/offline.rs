//! What the commands that answer from a site alone have in common: opening it, and finding its nodes' facts.

use std::mem::discriminant;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::Value;
use tempfile::TempDir;

use super::failure::{Failure, Result};
use super::output::{self, short_commit};
use super::{Context, values};
use crate::compile::{Invalid, NodeFacts, like_another_machine};
use crate::host::facts;
use crate::model::{Cancel, Facts};
use crate::preview::KnownFacts;
use crate::site::{NodeKeys, plain_data};
use crate::source::fleet::{self, Report};
use crate::source::{Checkout, DirTree, GitSource, Location, Tree, did_you_mean};

const LARGEST_FACTS_FILE: u64 = 1 << 20;

pub struct OpenSite {
    /// How to call it in a heading. It has no credentials.
    pub label: String,
    pub tree: Arc<dyn Tree>,
    /// Where its nodes' reports are, unless a flag says otherwise.
    reports: Option<Reports>,
    _cache: Option<TempDir>,
}

enum Reports {
    Remote(String),
    /// The state branches as a working copy last fetched them.
    Fetched(Checkout),
}

impl OpenSite {
    /// `name` is a file, a directory, a git URL, or a commit of the working copy around `near`.
    pub fn open(cx: &Context, name: &str, near: &Path) -> Result<Self> {
        let is_path = Path::new(name).exists();
        if let Some(checkout) = Checkout::around(near).filter(|_| !is_path && !name.is_empty() && !name.contains("://"))
            && let Some((commit, tree)) =
                checkout.site_at(name).map_err(|error| Failure::usage(format!("{error:#}")))?
        {
            let commit = short_commit(&commit);
            let label = if name.starts_with(commit) { commit.to_owned() } else { format!("{name} ({commit})") };
            return Ok(Self { label, tree, reports: Some(Reports::Fetched(checkout)), _cache: None });
        }
        match values::site(name)? {
            Location::Local(path) => {
                let also = if is_path { "" } else { "; nor is it a commit of a repository here" };
                let tree = DirTree::open(&path, None).map_err(|error| Failure::usage(format!("{error}{also}")))?;
                let reports = Checkout::around(&path).map(Reports::Fetched);
                Ok(Self { label: name.to_owned(), tree: Arc::new(tree), reports, _cache: None })
            }
            Location::Git(location) => {
                let cache = tempfile::tempdir()?;
                let source = GitSource::new(cache.path(), location.clone(), cx.config.git(), None);
                let fetched = source.fetch(&Cancel::default())?;
                let label = format!("{location} ({})", short_commit(&fetched.commit));
                Ok(Self {
                    label,
                    tree: fetched.tree,
                    reports: Some(Reports::Remote(location.url())),
                    _cache: Some(cache),
                })
            }
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct FactsArgs {
    /// Facts as `holdfast facts` prints them, or a directory with a NAME.json for each node [default: its report]
    #[arg(long, value_name = "FILE")]
    facts: Option<PathBuf>,
    /// The remote that the nodes push their reports to [default: the site's, or what its working copy has fetched]
    #[arg(long, value_name = "URL")]
    reports: Option<String>,
}

impl FactsArgs {
    /// The node that a command is about, and its facts. Unless `--node` names another, that is this machine.
    pub fn of_one_node(&self, cx: &Context, site: &OpenSite) -> Result<(String, NodeFacts)> {
        let node = cx.config.node.clone().unwrap_or_else(facts::hostname);
        let is_here = !cx.config.node_is_typed || node == facts::hostname();
        if is_here && self.facts.is_none() && self.reports.is_none() {
            return Ok((node, NodeFacts { values: facts::gather(), ..NodeFacts::default() }));
        }
        let facts = self.known(cx, &[site], Some(&node))?.of(&node);
        Ok((node, facts))
    }

    /// The first of `sites` has the keys that reports are checked with, and the first that has reports gives them.
    pub fn known(&self, cx: &Context, sites: &[&OpenSite], only: Option<&str>) -> Result<KnownFacts> {
        let mut known = KnownFacts { like: like_another_machine(facts::gather()), ..KnownFacts::default() };
        let named = self.reports.as_deref().map(values::remote).transpose()?.map(Reports::Remote);
        if let Some(reports) = named.as_ref().or_else(|| sites.iter().find_map(|site| site.reports.as_ref())) {
            let keys = NodeKeys::read(sites[0].tree.clone());
            let mut unreadable = Vec::new();
            for Report { node, says } in fetch(cx, reports, only)?.into_iter().map(|report| report.checked(&keys)) {
                let facts = says.map(|report| report.state.facts.unwrap_or_default());
                let mut facts = facts.map_err(|why| unreadable.push(format!("{node}: {why}"))).unwrap_or_default();
                facts.retain(|name, _| known.like.contains_key(name));
                known.by_node.insert(node, facts);
            }
            if let Some(first) = unreadable.first() {
                let reports = output::count(unreadable.len(), "unreadable report");
                output::warn(format_args!("no facts are taken from {reports}, such as that of {first}"));
            }
        }
        match &self.facts {
            Some(dir) if dir.is_dir() => {
                for (node, file) in files_in(dir)?.into_iter().filter(|(node, _)| only.is_none_or(|only| only == node))
                {
                    let facts = read(&file, &known.like)?;
                    known.by_node.entry(node).or_default().extend(facts);
                }
            }
            Some(file) => known.for_all = read(file, &known.like)?,
            None => {}
        }
        Ok(known)
    }
}

fn fetch(cx: &Context, reports: &Reports, only: Option<&str>) -> Result<Vec<Report>> {
    let only = only.map(str::to_owned);
    let wanted = move |node: &str| only.as_ref().is_none_or(|only| only == node);
    match reports {
        Reports::Remote(url) => {
            Ok(fleet::fetch_reports(url, &cx.config.git(), tempfile::tempdir()?.path(), wanted, &Cancel::default())?)
        }
        Reports::Fetched(checkout) => Ok(fleet::fetched_reports(checkout, wanted).unwrap_or_else(|error| {
            output::warn(format_args!("no facts are taken from reports: {error:#}"));
            Vec::new()
        })),
    }
}

fn files_in(dir: &Path) -> Result<Vec<(String, PathBuf)>> {
    let unreadable = |error| Failure::usage(format!("cannot read the facts in {}: {error}", dir.display()));
    let mut files = Vec::new();
    for entry in std::fs::read_dir(dir).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| !name.starts_with('.'));
        if let Some((node, "json" | "yaml" | "yml")) = name.and_then(|name| name.rsplit_once('.')) {
            files.push((node.to_owned(), path.clone()));
        }
    }
    files.sort();
    Ok(files)
}

/// `like` has every fact, with a value of its type.
fn read(file: &Path, like: &Facts) -> Result<Facts> {
    let name = file.display().to_string();
    let mut text = String::new();
    let read = |file| std::io::Read::read_to_string(&mut std::io::Read::take(file, LARGEST_FACTS_FILE + 1), &mut text);
    let length = std::fs::File::open(file).and_then(read);
    if length.map_err(|error| Failure::usage(format!("cannot read the facts in {name}: {error}")))? as u64
        > LARGEST_FACTS_FILE
    {
        return Err(Failure::usage(format!("{name} is larger than the limit of 1 MiB for a node's facts")));
    }
    let Value::Object(given) = plain_data(&name, &text).map_err(Failure::usage)? else {
        return Err(Failure::usage(format!("{name} is not a map of facts; `holdfast facts` prints one")));
    };
    let mut facts = Facts::new();
    for (fact, value) in given {
        let value = match (like.get(&fact), value) {
            (None, _) => {
                let near = did_you_mean(&fact, like.keys().map(String::as_str)).map(|it| format!("; {it}"));
                return Err(Failure::usage(format!("{name}: there is no fact `{fact}`{}", near.unwrap_or_default())));
            }
            // `os_version: 12` is text on a node.
            (Some(Value::String(_)), value @ (Value::Number(_) | Value::Bool(_))) => Value::from(value.to_string()),
            (Some(usual), value) if !value.is_null() && discriminant(usual) != discriminant(&value) => {
                return Err(Failure::usage(format!("{name}: the fact `{fact}` must be of the same type as {usual}")));
            }
            (_, value) => value,
        };
        facts.insert(fact, value);
    }
    Ok(facts)
}

/// Says on standard error which facts were guessed, and as what.
pub fn tell_guesses(guessed: &[String], named: &Facts) {
    if !guessed.is_empty() {
        let each = guessed.iter().map(|name| named.get(name).map_or(name.clone(), |value| format!("{name} = {value}")));
        let each = each.collect::<Vec<_>>().join("\n");
        output::warn(format_args!(
            "these facts were guessed; give the node's own with --facts FILE or --reports URL\n{each}"
        ));
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        tell_guesses(&invalid.guessed, &Facts::new());
        invalid.errors.into()
    }
}
