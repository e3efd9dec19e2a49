//! Checking a site for every node in it, on a machine that may be none of them.
//!
//! A glob is checked for an imagined node that it matches, and an unused module as if every node had it. What only
//! that guess makes wrong is a warning, and so is what only a guess at a node's facts makes wrong.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use serde::Serialize;

use super::build::build;
use super::graph::Graph;
use super::guess::NodeFacts;
use super::packed::MissingTree;
use super::readers::{RECIPIENTS, Readers, RekeyDue};
use crate::model::{Facts, PackedTree};
use crate::resource::schemas;
use crate::site::{Diagnostics, Faults, Selection, Site};
use crate::source::{Blame, Fault, Tree, paths, unpack};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Validated {
    /// One for each entry of `nodes` and each node's file, after one for `*` if the site has no `nodes`.
    pub nodes: Vec<ValidatedNode>,
    pub warnings: Vec<String>,
    /// The facts that the site names. Their values on other machines were guessed.
    pub guessed_facts: BTreeSet<String>,
    pub rekey_due: Vec<RekeyDue>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ValidatedNode {
    pub pattern: String,
    pub modules: Vec<String>,
    pub resources: usize,
}

/// Checks every entry of `nodes` and every module, used or not.
pub fn validate(tree: Arc<dyn Tree>, facts: &Facts) -> Result<Validated, Diagnostics> {
    let mut faults = Faults::default();
    let validated = Site::read(&*tree, schemas(), None, &mut faults).map(|site| {
        let mut checker = Checker {
            tree: &*tree,
            site,
            facts,
            faults: &mut faults,
            found: Validated::default(),
            archives: HashSet::new(),
        };
        checker.nodes();
        checker.unused_modules();
        checker.secrets();
        let mut seen = HashSet::new();
        checker.found.warnings.retain(|warning| seen.insert(warning.clone()));
        checker.found
    });
    faults.verdict(&*tree, validated)
}

struct Checker<'a> {
    tree: &'a dyn Tree,
    site: Site<'a>,
    facts: &'a Facts,
    faults: &'a mut Faults,
    found: Validated,
    /// The keys of the archives that have been read.
    archives: HashSet<String>,
}

impl Checker<'_> {
    fn host_name(&self) -> &str {
        self.facts.get("hostname").and_then(|name| name.as_str()).unwrap_or("localhost")
    }

    fn nodes(&mut self) {
        let patterns = self.site.patterns();
        if self.site.takes_any_node() {
            let mut selection = self.site.select(self.host_name(), None);
            selection.entries.clear();
            // The nodes' files may give every real node what one without a file lacks.
            let node = match patterns.is_empty() {
                true => self.check(&selection, None, &[Blame::NodeName]),
                false => self.check(&selection, Some("a node that has no file"), &[Blame::NodeName, Blame::Selection]),
            };
            self.found.nodes.push(ValidatedNode { pattern: "*".to_owned(), ..node });
        }
        let select = |(index, (pattern, _)): (usize, &(String, bool))| self.site.select(&example(pattern), Some(index));
        let selections: Vec<Selection> = patterns.iter().enumerate().map(select).collect();
        for (index, (pattern, is_glob)) in patterns.into_iter().enumerate() {
            // Other entries may give the nodes of a wide glob what it lacks.
            let refined =
                |(other, selection): (usize, &Selection)| other != index && selection.entries.contains(&index);
            let excused: &[Blame] = match is_glob {
                true if selections.iter().enumerate().any(refined) => &[Blame::NodeName, Blame::Selection],
                true => &[Blame::NodeName],
                false => &[],
            };
            let whom =
                if is_glob { format!("a node that only `{pattern}` describes") } else { format!("the node {pattern}") };
            let node = self.check(&selections[index], Some(&whom), excused);
            self.found.nodes.push(ValidatedNode { pattern, ..node });
        }
    }

    /// Reads an archive of the site. One at a URL, and a commit, are only checked by the node that fetches them.
    fn archive(&mut self, MissingTree { tree, place, .. }: &MissingTree) {
        if let PackedTree::SiteArchive { content, sha256, strip } = tree
            && self.archives.insert(tree.key())
            && let Err(error) = unpack::check_site_archive(self.tree, content, sha256.as_deref(), *strip)
        {
            self.faults.push(Fault::new(place.clone(), format!("this archive cannot be used: {error:#}")));
        }
    }

    fn secrets(&mut self) {
        if self.site.keys().is_empty() && paths::find_file(self.tree, RECIPIENTS).is_err() {
            return;
        }
        let readers = Readers::of(self.tree);
        self.found.warnings.extend(readers.warnings());
        self.found.rekey_due = readers.due().unwrap_or_else(|error| {
            self.found.warnings.push(format!("whether a rekey is due cannot be told: {error:#}"));
            Vec::new()
        });
        let warning = |due: &RekeyDue| format!("a rekey of {} is due: {}", due.file, due.reason);
        self.found.warnings.extend(self.found.rekey_due.iter().map(warning));
    }

    /// Compiles a selection with a guess at its node's facts.
    fn compile(&mut self, selection: &Selection, is_whole: bool) -> (Graph, Vec<Fault>) {
        let mut in_files = Faults::default();
        self.site.read_modules(selection, &mut in_files);
        let facts = NodeFacts::new(&selection.node, Facts::new(), self.facts);
        let (graph, named, faults) = facts.attempt(selection, |selection, facts, faults| {
            let mut declared = self.site.declare(selection, facts, faults);
            declared.incomplete |= !is_whole;
            let named = declared.facts.clone();
            (build(declared, self.tree, &BTreeMap::new(), faults), named)
        });
        self.found.guessed_facts.extend(named.into_keys().filter(|_| is_whole));
        (graph, [in_files.into_vec(), faults.into_vec()].concat())
    }

    fn unused_modules(&mut self) {
        for name in self.site.unread_modules() {
            self.found.warnings.push(format!("no node uses the module {name}"));
            let selection = Selection::of_module(self.host_name(), &name);
            // It need not be all that a node has.
            let (_, faults) = self.compile(&selection, false);
            let own = format!("modules/{name}/");
            for fault in faults {
                match fault.blame {
                    Blame::Text => self.faults.push(fault),
                    // A param that is not given is reported at the file as a whole, and is no news here.
                    _ if fault.place.file.starts_with(&own) && fault.place.span.line > 0 => {
                        self.found
                            .warnings
                            .push(format!("{}: {}, unless a node that uses it says more", fault.place, fault.message));
                    }
                    _ => {}
                }
            }
        }
    }

    fn check(&mut self, selection: &Selection, whom: Option<&str>, excused: &[Blame]) -> ValidatedNode {
        let (graph, faults) = self.compile(selection, true);
        graph.missing_trees.iter().for_each(|missing| self.archive(missing));
        for mut fault in faults {
            if fault.blame == Blame::Facts {
                self.found.warnings.push(format!("{}: {}, with facts that were guessed", fault.place, fault.message));
                continue;
            }
            if excused.contains(&fault.blame) {
                let whom = whom.map_or_else(|| format!("a node called {}", selection.node), str::to_owned);
                self.found.warnings.push(format!("{}: {}, for {whom}", fault.place, fault.message));
                continue;
            }
            if let Some(whom) = whom.filter(|_| fault.blame != Blame::Text) {
                let help = fault.help.take().map(|help| help + "\n").unwrap_or_default();
                fault.help = Some(format!("{help}this was found for {whom}"));
            }
            self.faults.push(fault);
        }
        self.found.warnings.extend(graph.warnings);
        let modules = graph.modules.iter().map(|module| module.name.to_string()).collect();
        ValidatedNode { pattern: String::new(), modules, resources: graph.nodes.len() }
    }
}

/// A name that a glob matches, at least if it negates no class.
pub(super) fn example(pattern: &str) -> String {
    let mut name = String::new();
    let mut letters = pattern.chars();
    while let Some(letter) = letters.next() {
        match letter {
            '*' => name.push_str("99999"),
            '?' => name.push('9'),
            '[' => name.extend(letters.by_ref().take_while(|letter| *letter != ']').last()),
            '{' => {
                let choices: String = letters.by_ref().take_while(|letter| *letter != '}').collect();
                name.push_str(&example(choices.split(',').next().unwrap_or_default()));
            }
            _ => name.push(letter),
        }
    }
    name
}
