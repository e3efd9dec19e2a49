//! Which commits the outbox's entries become, and what their messages say. Pure.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Write;

use jiff::Timestamp;

use super::outbox::{Entry, Mirrored, Observation};
use crate::model::yaml::is_unprintable;
use crate::model::{Id, RevisionNo, What};

/// A pass with more changes than this commits per module.
const MOST_SINGLE: usize = 100;
/// What one chunk of the outbox may bring, which bounds the memory that committing it takes.
const CHUNK_COMMITS: usize = 500;
const CHUNK_BYTES: u64 = 16 << 20;
/// Passes that a crash left without an end are forgotten after this many others.
const MOST_PASSES: usize = 1024;

pub struct Step<'a> {
    pub observations: Vec<&'a Observation>,
    pub message: String,
    pub at: Timestamp,
    /// It records something that was done, so it is a commit even if the state stays the same.
    pub always: bool,
}

/// How many changes each pass has brought so far.
#[derive(Clone, Default)]
pub struct Tally {
    changes: BTreeMap<u64, usize>,
    commits: usize,
    bytes: u64,
}

impl Tally {
    /// Counts an entry, and tells whether the chunk has room for another.
    pub fn admit(&mut self, entry: &Entry) -> bool {
        let count = self.changes.entry(entry.batch.pass).or_default();
        let before = *count;
        *count += entry.batch.changes.len();
        self.commits += (*count).min(MOST_SINGLE) - before.min(MOST_SINGLE) + usize::from(entry.batch.ends_pass);
        self.bytes += entry.bytes;
        self.commits < CHUNK_COMMITS && self.bytes < CHUNK_BYTES
    }

    /// What is left for the next chunk: the passes that go on.
    pub fn after(mut self, entries: &[Entry]) -> Self {
        for entry in entries.iter().filter(|entry| entry.batch.ends_pass) {
            self.changes.remove(&entry.batch.pass);
        }
        while self.changes.len() > MOST_PASSES {
            self.changes.pop_first();
        }
        Self { changes: self.changes, ..Self::default() }
    }

    fn is_large(&self, pass: u64) -> bool {
        self.changes.get(&pass).is_some_and(|count| *count > MOST_SINGLE)
    }
}

/// Consecutive entries of one pass in which no resource appears again after it changed. Within such a run, the
/// observations can be committed first and the changes sorted by module, and every resource still ends in the same state.
struct Run<'a> {
    first: &'a Entry,
    found: Vec<&'a Observation>,
    changes: Vec<&'a Mirrored>,
    changed: HashSet<&'a Id>,
}

pub fn steps<'a>(entries: &'a [Entry], tally: &Tally) -> Vec<Step<'a>> {
    let mut runs: Vec<Run> = Vec::new();
    for entry in entries {
        let found = entry.batch.found.iter().map(|seen| (seen, None));
        for (seen, change) in found.chain(entry.batch.changes.iter().map(|change| (&change.after, Some(change)))) {
            if !runs.last().is_some_and(|run| run.takes(entry, &seen.id)) {
                runs.push(Run { first: entry, found: Vec::new(), changes: Vec::new(), changed: HashSet::new() });
            }
            let last = runs.len() - 1;
            runs[last].add(seen, change);
        }
    }
    runs.into_iter().flat_map(|run| run.steps(tally)).collect()
}

impl<'a> Run<'a> {
    fn takes(&self, entry: &Entry, id: &Id) -> bool {
        let key = |entry: &Entry| (entry.batch.pass, entry.batch.revision, entry.folded);
        key(self.first) == key(entry) && !self.changed.contains(id)
    }

    fn add(&mut self, seen: &'a Observation, change: Option<&'a Mirrored>) {
        match change {
            Some(change) => {
                self.changed.insert(&seen.id);
                self.changes.push(change);
            }
            None => self.found.push(seen),
        }
    }

    fn steps(self, tally: &Tally) -> Vec<Step<'a>> {
        let Entry { batch, at, folded, .. } = self.first;
        let message = match folded {
            Some(count) => format!("Catch up on {count} changes\n\nThey came while the outbox was full.\n"),
            None => "State as found\n".to_owned(),
        };
        let at = self.changes.first().map_or(*at, |change| change.at.min(*at));
        let mut steps = vec![Step { observations: self.found, message, at, always: false }];
        if tally.is_large(batch.pass) {
            let mut modules = BTreeMap::<&str, Vec<&Mirrored>>::new();
            for change in self.changes {
                modules.entry(&change.after.module).or_default().push(change);
            }
            // Each commit writes a tree that lists every module, so one for each of very many would cost their square.
            let groups: Vec<_> = modules.into_values().collect();
            let groups = if groups.len() > MOST_SINGLE { vec![groups.concat()] } else { groups };
            steps.extend(groups.iter().filter_map(|changes| step(changes, batch.revision)));
        } else {
            steps.extend(self.changes.chunks(1).filter_map(|change| step(change, batch.revision)));
        }
        steps
    }
}

/// The commit for some changes, which are sorted by module.
fn step<'a>(changes: &[&'a Mirrored], revision: Option<RevisionNo>) -> Option<Step<'a>> {
    let (first, last) = (changes.first()?, changes.last()?);
    let module = (first.after.module == last.after.module).then(|| one_line(&first.after.module));
    let mut message = String::new();
    if changes.len() == 1 {
        let _ = writeln!(message, "{}\n\nChange: {}", subject(first), first.seq);
    } else {
        let scope = module.as_ref().map_or("Many modules".to_owned(), |module| format!("Module {module}"));
        let _ = writeln!(message, "{scope}: {} changes\n", changes.len());
        for change in changes.iter().take(MOST_SINGLE) {
            let _ = writeln!(message, "{}", subject(change));
        }
        if changes.len() > MOST_SINGLE {
            let _ = writeln!(message, "and {} more", changes.len() - MOST_SINGLE);
        }
        let numbers = || changes.iter().map(|change| change.seq);
        let _ = writeln!(message, "\nChanges: {} to {}", numbers().min()?, numbers().max()?);
    }
    if let Some(module) = module {
        let _ = writeln!(message, "Module: {module}");
    }
    if let Some(revision) = revision {
        let _ = writeln!(message, "Revision: {revision}");
    }
    Some(Step {
        observations: changes.iter().map(|change| &change.after).collect(),
        message,
        at: changes.iter().map(|change| change.at).max()?,
        always: true,
    })
}

fn subject(change: &Mirrored) -> String {
    let subject = one_line(&format!("{}: {}", change.after.id, change.summary));
    match change.what {
        What::Changed => subject,
        what => format!("{subject} ({})", what.as_str()),
    }
}

fn one_line(text: &str) -> String {
    let mut line = String::with_capacity(text.len());
    for char in text.chars() {
        if is_unprintable(char) { line.extend(char.escape_default()) } else { line.push(char) }
    }
    line
}
