//! What is said of a difference and in which order, whatever the form. Text from a site is kept apart from our own.

use std::collections::{BTreeMap, HashSet};

use crate::cli::output::count;
use crate::preview::{ChangeKind, Difference, FieldChange, FleetDifference, Group, Outcome, ResourceChange};

const MOST_NAMED: usize = 12;

pub enum Word {
    Own(String),
    /// From a site, a report or the command line.
    Quoted(String),
}

pub enum Block<'a> {
    Title(Vec<Word>),
    Heading(Vec<Word>),
    Paragraph(Vec<Word>),
    /// With how it changes, if it is a resource.
    Item(Option<ChangeKind>, Vec<Word>),
    /// Of the item before it, or of the node.
    Fields(&'a [FieldChange]),
}

fn own(text: impl Into<String>) -> Word {
    Word::Own(text.into())
}

fn quoted(text: impl ToString) -> Word {
    Word::Quoted(text.to_string())
}

fn some_of(names: &[impl ToString]) -> Vec<Word> {
    let mut words = Vec::new();
    for name in names.iter().take(MOST_NAMED) {
        words.extend((!words.is_empty()).then(|| own(", ")));
        words.push(Word::Quoted(name.to_string()));
    }
    words.extend((names.len() > MOST_NAMED).then(|| own(format!(" and {} more", names.len() - MOST_NAMED))));
    words
}

fn title(old: &str, new: &str) -> Block<'static> {
    Block::Title(vec![own("From "), quoted(old), own(" to "), quoted(new)])
}

fn tally(difference: &Difference) -> String {
    let kinds =
        [ChangeKind::Dropped, ChangeKind::Changed, ChangeKind::Added].map(|kind| (difference.count(kind), kind));
    let kinds =
        kinds.iter().filter(|(number, _)| *number > 0).map(|(number, kind)| format!("{number} {}", kind.as_str()));
    let settings = (!difference.settings.is_empty()).then(|| count(difference.settings.len(), "setting"));
    kinds.chain(settings).collect::<Vec<_>>().join(", ")
}

pub fn of_node<'a>(difference: &'a Difference, old: &str, new: &str) -> Vec<Block<'a>> {
    let summary = if difference.is_empty() { "Nothing changes".to_owned() } else { tally(difference) };
    let mut blocks = vec![title(old, new), Block::Paragraph(vec![own(summary + ".")])];
    add_changes(&mut blocks, difference, &mut HashSet::new());
    blocks
}

pub fn of_fleet<'a>(found: &'a FleetDifference, old: &str, new: &str) -> Vec<Block<'a>> {
    let mut blocks = vec![title(old, new), Block::Paragraph(vec![own(summary(&found.groups))])];
    let mut by_nodes: BTreeMap<&[String], Vec<&String>> = BTreeMap::new();
    found.guessed_facts.iter().for_each(|(fact, nodes)| by_nodes.entry(nodes).or_default().push(fact));
    for (nodes, facts) in by_nodes {
        let words = [vec![own("Guessed facts: ")], some_of(&facts), vec![own(" for ")], some_of(nodes), vec![own(".")]];
        blocks.push(Block::Paragraph(words.into_iter().flatten().collect()));
    }
    if found.groups.iter().filter(|group| group.outcome != Outcome::Unchanged).count() > 1 {
        add_all_drops(&mut blocks, &found.groups);
    }
    let mut shown = HashSet::new();
    for group in &found.groups {
        let what = match group.outcome {
            Outcome::Invalid => "the new site is invalid, and is refused".to_owned(),
            Outcome::Leaves => "no entry in the new site, which is refused".to_owned(),
            Outcome::Changed => tally(&group.difference),
            Outcome::Joins if group.difference.is_empty() => "new to the site".to_owned(),
            Outcome::Joins => format!("new to the site, {}", tally(&group.difference)),
            Outcome::Unknown => "what changes cannot be told".to_owned(),
            Outcome::Unchanged => "nothing changes".to_owned(),
        };
        blocks.push(Block::Heading(some_of(&group.nodes).into_iter().chain([own(format!(": {what}"))]).collect()));
        blocks.extend(group.errors.iter().map(|error| Block::Item(None, vec![quoted(error)])));
        add_changes(&mut blocks, &group.difference, &mut shown);
    }
    blocks
}

fn summary(groups: &[Group]) -> String {
    let nodes =
        |outcomes: &[Outcome]| groups.iter().filter(|it| outcomes.contains(&it.outcome)).map(|it| it.nodes.len()).sum();
    let parts: [(usize, &str); 4] = [
        (nodes(&[Outcome::Invalid, Outcome::Leaves]), "Refused by"),
        (nodes(&[Outcome::Changed, Outcome::Joins]), "Changes for"),
        (nodes(&[Outcome::Unknown]), "Unknown for"),
        (nodes(&[Outcome::Unchanged]), "No change for"),
    ];
    let parts = parts
        .iter()
        .filter(|(number, _)| *number > 0)
        .map(|(number, what)| format!("{what} {}.", count(*number, "node")));
    Some(parts.collect::<Vec<_>>().join(" "))
        .filter(|it| !it.is_empty())
        .unwrap_or("Neither site has a node.".to_owned())
}

fn add_all_drops(blocks: &mut Vec<Block>, groups: &[Group]) {
    let mut drops: BTreeMap<_, Vec<&String>> = BTreeMap::new();
    for group in groups {
        for change in group.difference.resources.iter().filter(|change| change.what == ChangeKind::Dropped) {
            drops.entry(&change.id).or_default().extend(&group.nodes);
        }
    }
    blocks.extend((!drops.is_empty()).then(|| Block::Heading(vec![own("All drops")])));
    for (id, nodes) in drops {
        let words = [quoted(id), own(" on ")].into_iter().chain(some_of(&nodes));
        blocks.push(Block::Item(Some(ChangeKind::Dropped), words.collect()));
    }
}

/// `shown` has the changes whose fields were given for an earlier group.
fn add_changes<'a>(blocks: &mut Vec<Block<'a>>, difference: &'a Difference, shown: &mut HashSet<crate::model::Digest>) {
    let (drops, others) = difference.resources.split_at(difference.count(ChangeKind::Dropped));
    let mut add = |blocks: &mut Vec<Block<'a>>, change: &'a ResourceChange| {
        let is_repeat =
            change.likeness != Default::default() && !shown.insert(change.likeness) && !change.fields.is_empty();
        let note = change.note.as_deref().or(is_repeat.then_some("as above")).map(|note| format!(": {note}"));
        let words = vec![quoted(&change.id), own(" in "), quoted(&change.module), own(note.unwrap_or_default())];
        blocks.push(Block::Item(Some(change.what), words));
        blocks.extend((!is_repeat && !change.fields.is_empty()).then_some(Block::Fields(&change.fields)));
    };
    drops.iter().for_each(|change| add(blocks, change));
    if !difference.settings.is_empty() {
        blocks.extend([
            Block::Item(Some(ChangeKind::Changed), vec![own("settings")]),
            Block::Fields(&difference.settings),
        ]);
    }
    others.iter().for_each(|change| add(blocks, change));
}

/// A field's change on one line, without its diff.
pub fn headline(change: &FieldChange) -> String {
    let plain = |text: &String| if text.is_empty() || text.trim() != text { format!("{text:?}") } else { text.clone() };
    let values = match (change.from.as_ref().map(plain), change.to.as_ref().map(plain)) {
        (Some(from), to) => format!(" {from} -> {}", to.as_deref().unwrap_or("(none)")),
        (None, Some(to)) => format!(" {to}"),
        (None, None) => String::new(),
    };
    let note = change.note.as_ref().map(|note| format!("{} {note}", if values.is_empty() { "" } else { ";" }));
    format!("{}:{values}{}", change.field, note.unwrap_or_default())
}

/// A diff without the two lines that name its sides.
pub fn hunks(diff: &str) -> String {
    diff.replacen("--- old\n+++ new\n", "", 1)
}
