//! What changes for every node between two sites, with nodes of equal outcome grouped.
//!
//! Each thread parses both sites once. Nodes whose entries say the same, and that agree in the facts that the sites
//! name, are compiled once, unless a template names the node.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::difference::{ChangeKind, Comparer, Difference};
use crate::compile::{Compiler, Invalid, NodeFacts};
use crate::host::cores::in_shares;
use crate::model::{Digest, Facts};
use crate::site::{Diagnostics, Selection};
use crate::source::{Blame, Tree};

/// Stands for a node that has no entry, in a site that takes any node.
const ANY_NODE: &str = "*";
/// Of nodes with the same entries. Past this many sets of facts, each node most likely has its own.
const MOST_REMEMBERED: usize = 64;

#[derive(Debug, Serialize)]
pub struct FleetDifference {
    /// Errors come first, then groups with drops, and nodes for which nothing changes come last.
    pub groups: Vec<Group>,
    /// Each fact that the sites name and that had to be guessed, with the nodes for which it was.
    pub guessed_facts: BTreeMap<String, Vec<String>>,
}

#[derive(Debug, Serialize)]
pub struct Group {
    /// A glob stands for a node that matches it, if none is known by name.
    pub nodes: Vec<String>,
    pub outcome: Outcome,
    /// For `invalid` and `unknown`.
    pub errors: Vec<String>,
    #[serde(flatten)]
    pub difference: Difference,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// The new site has errors for these nodes, so they refuse it.
    Invalid,
    /// The new site has no entry for them, so they refuse it.
    Leaves,
    Changed,
    /// Only the new site has an entry for them.
    Joins,
    /// The old site has errors for them, or the new one has some that may come of a guess.
    Unknown,
    Unchanged,
}

/// What is known of other machines.
#[derive(Default)]
pub struct KnownFacts {
    /// Every node that is known to exist, with whichever of its facts are known.
    pub by_node: BTreeMap<String, Facts>,
    /// These win over a node's own.
    pub for_all: Facts,
    /// Where guesses are taken from.
    pub like: Facts,
}

impl KnownFacts {
    pub fn of(&self, node: &str) -> NodeFacts {
        let known = self.by_node.get(node).into_iter().flatten().chain(&self.for_all);
        NodeFacts::new(node, known.map(|(name, fact)| (name.clone(), fact.clone())).collect(), &self.like)
    }
}

struct Member {
    name: String,
    /// `name` is a glob.
    is_imagined: bool,
}

#[derive(Clone)]
struct Found {
    outcome: Outcome,
    errors: Vec<String>,
    difference: Difference,
    guessed: Vec<String>,
}

impl Found {
    fn only(outcome: Outcome) -> Self {
        Self { outcome, errors: Vec::new(), difference: Difference::default(), guessed: Vec::new() }
    }

    fn errors(outcome: Outcome, site: &str, invalid: Invalid) -> Self {
        let errors = invalid.errors.0.iter().map(|it| format!("{} of the {site} site: {}", it.position(), it.message));
        Self { errors: errors.collect(), guessed: invalid.guessed, ..Self::only(outcome) }
    }
}

/// `sites` are the old one and the new one. If the files that all nodes read have errors, it tells which site's.
pub fn compare_sites(
    sites: &[Arc<dyn Tree>; 2],
    only: Option<&str>,
    facts: &KnownFacts,
) -> Result<FleetDifference, (usize, Diagnostics)> {
    let read = |side: usize| Compiler::new(&sites[side], only).map_err(|errors| (side, errors));
    let read_both = || read(1).and_then(|new| Ok([read(0)?, new]));
    let members = match only {
        Some(node) => vec![Member { name: node.to_owned(), is_imagined: false }],
        None => members(&read_both()?, facts),
    };
    let found = in_shares(&members, |share| match read_both() {
        Ok(compilers) => {
            let mut worker = Worker { compilers, facts, comparer: Comparer::default(), earlier: HashMap::new() };
            share.iter().map(|member| Ok(worker.member(member))).collect()
        }
        Err(errors) => vec![Err(errors)],
    });
    Ok(group(members, found.into_iter().collect::<Result<_, _>>()?))
}

fn members(compilers: &[Compiler; 2], facts: &KnownFacts) -> Vec<Member> {
    let patterns = compilers.each_ref().map(Compiler::patterns);
    let named = patterns.iter().flatten().filter(|(_, is_glob)| !is_glob).map(|(name, _)| name);
    let names: BTreeSet<&String> = named.chain(facts.by_node.keys()).collect();
    let mut unmatched: BTreeSet<&str> =
        patterns.iter().flatten().filter(|(_, is_glob)| *is_glob).map(|(it, _)| &**it).collect();
    // Only a report or a file of facts shows that a glob has no other nodes than those with entries of their own.
    for (compiler, patterns) in compilers.iter().zip(&patterns) {
        let matched: HashSet<usize> = facts.by_node.keys().flat_map(|node| compiler.select(node).entries).collect();
        for entry in matched {
            unmatched.remove(&*patterns[entry].0);
        }
    }
    if names.is_empty() && compilers.iter().any(Compiler::takes_any_node) {
        unmatched.insert(ANY_NODE);
    }
    let real = names.into_iter().map(|name| Member { name: name.clone(), is_imagined: false });
    real.chain(unmatched.into_iter().map(|glob| Member { name: glob.to_owned(), is_imagined: true })).collect()
}

struct Worker<'a> {
    compilers: [Compiler<'a>; 2],
    facts: &'a KnownFacts,
    comparer: Comparer,
    /// By what the nodes' entries say: what was found, each time with the facts that it depended on.
    earlier: HashMap<[Digest; 3], Vec<(Facts, Found)>>,
}

impl Worker<'_> {
    /// `None` for a node that neither site knows.
    fn member(&mut self, member: &Member) -> Option<Found> {
        let select =
            |it: &Compiler| if member.is_imagined { it.select_like(&member.name) } else { it.select(&member.name) };
        let selections = self.compilers.each_ref().map(select);
        let [was_in, is_in] = [0, 1].map(|side| self.compilers[side].admits(&selections[side]));
        if !is_in {
            return was_in.then(|| Found::only(Outcome::Leaves));
        }
        let facts = self.facts.of(&selections[1].node);
        let [old, new] = [0, 1].map(|side| self.compilers[side].likeness(&selections[side]));
        let likeness = [old, new, Digest::of_parts(facts.values.keys())];
        let holds = |(named, found): &&(Facts, Found)| {
            named.iter().all(|(name, value)| facts.values.get(name) == Some(value))
                && facts.guessed_among(named) == found.guessed
        };
        let mut found = match self.earlier.get(&likeness).and_then(|earlier| earlier.iter().find(holds)) {
            Some((_, found)) => found.clone(),
            None => {
                let (found, depends_on) = self.compile(&selections, was_in, &facts, member.is_imagined);
                let earlier = self.earlier.entry(likeness).or_default();
                earlier
                    .extend(depends_on.filter(|_| earlier.len() < MOST_REMEMBERED).map(|named| (named, found.clone())));
                found
            }
        };
        if found.errors.is_empty() {
            let [old, new] = [0, 1].map(|side| self.compilers[side].key(&selections[side]));
            found.difference.add_key(old.as_ref(), new.as_ref());
        }
        if found.outcome == Outcome::Changed && found.difference.is_empty() {
            found.outcome = Outcome::Unchanged;
        }
        Some(found)
    }

    /// Also gives the facts that the result depends on, if it holds for any node with such entries and those facts.
    fn compile(
        &mut self,
        selections: &[Selection; 2],
        was_in: bool,
        facts: &NodeFacts,
        is_imagined: bool,
    ) -> (Found, Option<Facts>) {
        let no_downloads = BTreeMap::new();
        let new = match self.compilers[1].preview(&selections[1], facts, &no_downloads) {
            Ok(new) => new,
            Err(invalid) => {
                let may_be_sound = |blame: &Blame| match blame {
                    Blame::Facts => !invalid.guessed.is_empty(),
                    Blame::NodeName => is_imagined,
                    Blame::Selection => is_imagined && self.compilers[1].patterns().len() > 1,
                    Blame::Text | Blame::Refusal => false,
                };
                let outcome = if invalid.blames.iter().all(may_be_sound) { Outcome::Unknown } else { Outcome::Invalid };
                return (Found::errors(outcome, "new", invalid), None);
            }
        };
        let old = match was_in.then(|| self.compilers[0].preview(&selections[0], facts, &no_downloads)).transpose() {
            Ok(old) => old,
            Err(invalid) => return (Found::errors(Outcome::Unknown, "old", invalid), None),
        };
        let both = || old.iter().chain([&new]);
        let named = both()
            .flat_map(|it| it.facts.keys())
            .filter_map(|name| Some((name.clone(), facts.values.get(name)?.clone())));
        let named: Facts = named.collect();
        let found = Found {
            difference: self.comparer.compare(old.as_ref(), &new),
            guessed: facts.guessed_among(&named),
            ..Found::only(if was_in { Outcome::Changed } else { Outcome::Joins })
        };
        (found, both().all(|it| !it.names_node).then_some(named))
    }
}

fn group(members: Vec<Member>, found: Vec<Option<Found>>) -> FleetDifference {
    let (mut groups, mut positions) = (Vec::new(), HashMap::new());
    let mut guessed_facts: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (Member { name, .. }, found) in members.into_iter().zip(found) {
        let Some(Found { outcome, errors, difference, guessed }) = found else { continue };
        guessed.into_iter().for_each(|fact| guessed_facts.entry(fact).or_default().push(name.clone()));
        let at = *positions.entry((outcome, difference.likeness(), errors.clone())).or_insert(groups.len());
        if at == groups.len() {
            groups.push(Group { nodes: Vec::new(), outcome, errors, difference });
        }
        groups[at].nodes.push(name);
    }
    groups.sort_by_cached_key(|group: &Group| {
        (group.outcome, group.difference.count(ChangeKind::Dropped) == 0, std::cmp::Reverse(group.nodes.len()))
    });
    FleetDifference { groups, guessed_facts }
}
