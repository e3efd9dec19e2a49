//! `render`: a node's resources as the site gives them, or the exact content of one file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Serialize;
use serde_json::{Value, json};

use super::Context;
use super::failure::{Exit, Failure, Result};
use super::offline::{self, FactsArgs, OpenSite};
use super::output::{self, BOLD, DIM, PLAIN, Text, WARN, count};
use crate::compile::{Compiler, Described, Preview};
use crate::model::{Id, ModuleName, Origin};
use crate::preview::{CONTENT, Opener, Shown, ShownField, bytes_of, fields_of, settings_of};
use crate::source::did_you_mean;
use crate::store::keys;

/// Of a content among other fields.
const LARGEST_SHOWN: u64 = 1 << 20;

/// Print a node's resources as the site renders them, or one file's exact content
///
/// It touches nothing, and needs no state. What only the node can read is shown as a stand-in, such as <kv NAME>.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast render ./site --node edge-7
  holdfast render ./site --node edge-7 /etc/app.conf --facts edge-7.json --identity ~/.config/age/keys.txt")]
pub struct Args {
    /// A file, a directory, a git URL, or a commit of the repository here
    #[arg(id = "SITE")]
    site: String,
    /// One resource's id or path. For a file, only its content is printed; the exit code is 3 if that is not exact
    id: Option<String>,
    #[command(flatten)]
    facts: FactsArgs,
    /// An age key file that opens the site's secrets, which are then printed
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
}

#[derive(Serialize)]
struct Resource<'a> {
    id: &'a Id,
    module: &'a ModuleName,
    origin: &'a Origin,
    part_of: &'a Option<Id>,
    /// The values of its fields are left out.
    sensitive: bool,
    #[serde(serialize_with = "as_map")]
    fields: Vec<(&'static str, Value)>,
    /// What the node may render differently, and why.
    caveats: Vec<String>,
}

fn as_map<S: serde::Serializer>(fields: &[(&str, Value)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
}

pub fn render(cx: &Context, args: Args) -> Result {
    let site = OpenSite::open(cx, &args.site, Path::new("."))?;
    let (node, facts) = args.facts.of_one_node(cx, &site)?;
    let mut compiler = Compiler::new(&site.tree, Some(&node))?;
    let preview = compiler.preview(&compiler.select(&node), &facts, &BTreeMap::new())?;
    let guessed = facts.guessed_among(&preview.facts);
    offline::tell_guesses(&guessed, &preview.facts);
    let opener = args.identity.map(opener);
    let chosen = args.id.as_deref().map(|id| find(&preview, id, &node)).transpose()?;
    let is_wanted = |it: &&Described| chosen.is_none_or(|one| one.id == it.id || it.part_of.as_ref() == Some(&one.id));
    let mut resources = Vec::new();
    let mut exit = Exit::Done;
    for resource in preview.resources.iter().filter(is_wanted) {
        let fields = fields_of(resource, opener.as_ref());
        if let Some(cause) = fields.iter().find_map(|field| sure_failure(field)) {
            return Err(Failure::failed(format!("{} cannot be rendered: {cause}", resource.id)));
        }
        if chosen.is_some_and(|one| one.id == resource.id && one.id.kind() == "file") {
            let content = fields.iter().find(|field| field.name == CONTENT);
            let is_exact = content.is_some_and(|it| it.unrendered.is_none() && it.assumed.stand_ins.is_empty());
            exit = if is_exact { Exit::Done } else { Exit::NotConverged };
            if !cx.json {
                return print_content(resource, content, &preview).map(|()| exit);
            }
        }
        let is_hidden = resource.is_private() && chosen.is_none() && opener.is_none();
        resources.push(listed(resource, &fields, is_hidden, &preview));
    }
    let settings: BTreeMap<_, _> = settings_of(&preview.settings).into_iter().collect();
    let all = json!({"node": node, "settings": settings, "resources": resources, "guessed_facts": guessed});
    cx.show(&all, |text, _| {
        resources.iter().for_each(|resource| describe(text, resource));
        if chosen.is_none() {
            let wholes = resources.iter().filter(|it| it.part_of.is_none()).count();
            text.gap().line(PLAIN, format_args!("{} for {node}.", count(wholes, "resource")));
        }
    })?;
    Ok(exit)
}

fn opener(identity: PathBuf) -> Opener {
    Arc::new(move |file| {
        keys::decrypt(&identity, file).map_err(|error| match error.is::<keys::NotARecipient>() {
            true => anyhow::anyhow!("it is not encrypted to the key in {}", identity.display()),
            false => error,
        })
    })
}

/// Why a field fails, unless that may come of what was assumed in place of the world.
fn sure_failure(field: &ShownField) -> Option<&String> {
    let assumed = &field.assumed;
    let is_sure = field.template.is_some() && assumed.stand_ins.is_empty() && assumed.unset.is_empty();
    assumed.unopened.as_ref().or(field.unrendered.as_ref().filter(|_| is_sure))
}

fn find<'p>(preview: &'p Preview, wanted: &str, node: &str) -> Result<&'p Described> {
    let all = || preview.resources.iter();
    let by_path = || all().find(|it| wanted.starts_with('/') && Path::new(it.id.name()) == Path::new(wanted));
    all().find(|it| it.id.as_str() == wanted).or_else(by_path).ok_or_else(|| {
        let near = did_you_mean(wanted, all().flat_map(|it| [it.id.as_str(), it.id.name()]));
        let near = near.map(|near| format!("; {near}")).unwrap_or_default();
        crate::api::Error::not_found(format!("the site has no {wanted} for {node}{near}")).into()
    })
}

fn caveats(field: &ShownField) -> Vec<String> {
    let (name, assumed) = (field.name, &field.assumed);
    if let Some(cause) = &field.unrendered {
        return vec![format!("`{name}` is shown as its template, since it cannot be rendered here: {cause}")];
    }
    let stand_ins = assumed.stand_ins.iter().map(|text| {
        let remedy = if text.starts_with("<secret ") { "; --identity FILE opens it" } else { "" };
        format!("{text} stands in for a value that the node reads{remedy}")
    });
    stand_ins.chain(assumed.unset.iter().map(|key| format!("the key {key} is taken as not set"))).collect()
}

fn print_content(resource: &Described, content: Option<&ShownField>, preview: &Preview) -> Result<()> {
    let Some(field @ ShownField { value: Shown::Bytes(body), .. }) = content else {
        output::remark(format_args!("The site does not hold the content of {}. --json shows its fields.", resource.id));
        return Ok(());
    };
    caveats(field).iter().for_each(output::warn);
    for condition in resource.conditions() {
        output::warn(format_args!("the node only writes it while this holds: {condition}"));
    }
    output::emit_raw(&bytes_of(body, &*preview.tree, u64::MAX).map_err(Failure::failed)?).map(drop)
}

fn listed<'a>(resource: &'a Described, fields: &[ShownField], sensitive: bool, preview: &Preview) -> Resource<'a> {
    let value = |field: &ShownField| match &field.value {
        _ if sensitive => Value::Null,
        Shown::Plain(value) => value.clone(),
        Shown::Bytes(body) => match bytes_of(body, &*preview.tree, LARGEST_SHOWN).map(String::from_utf8) {
            Ok(Ok(text)) if !text.contains('\0') => json!(text),
            _ => json!({"bytes": body.content.len, "digest": body.content.digest}),
        },
    };
    Resource {
        id: &resource.id,
        module: &resource.module,
        origin: &resource.origin,
        part_of: &resource.part_of,
        sensitive,
        fields: fields.iter().map(|field| (field.name, value(field))).collect(),
        caveats: fields.iter().filter(|_| !sensitive).flat_map(caveats).collect(),
    }
}

fn describe(text: &mut Text, resource: &Resource) {
    let whole = resource.part_of.as_ref().map(|whole| format!(", a part of {whole}")).unwrap_or_default();
    text.gap().push(BOLD, resource.id).line(DIM, format_args!("  {}, {}{whole}", resource.module, resource.origin));
    for (name, value) in &resource.fields {
        text.push(DIM, format_args!("  {name}:"));
        match value.as_str() {
            _ if resource.sensitive => text.line(PLAIN, " (sensitive)"),
            Some(lines) if lines.contains('\n') => text.line(PLAIN, "").block(4, PLAIN, lines),
            Some(line) if !line.is_empty() && line.trim() == line => text.line(PLAIN, format_args!(" {line}")),
            _ => text.line(PLAIN, format_args!(" {value}")),
        };
    }
    text.block(2, WARN, &resource.caveats.join("\n"));
}
