//! Taking patches back out of a text that others may have edited since. Pure.
//!
//! Their edits stay, and so does a line that somebody has put in place of ours. Doing it twice is the same as once.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::Range;

use anyhow::Result;
use regex::bytes::Regex;

use super::patch::Patch;
use super::search::Search;
use super::splice::{Insertion, Merged, Splice};
use super::text::{Block, Text, lines_of, with_end};
use crate::host::fs::stop_if_cancelled;
use crate::model::Cancel;

/// How one patch was taken back.
pub struct Reversed {
    /// The splices of one round were made for one text, which the round before had left.
    pub round: usize,
    /// [`Merged::fits`] tells the text before this round from the text after it.
    pub distinct: bool,
    pub splice: Splice,
    /// Describes `splice`.
    pub patch: Patch,
}

/// Gives the text without the patches, which are in the order of undoing, and what was done for each.
pub fn reverse(mut text: Text, mut patches: &[&Patch], cancel: &Cancel) -> Result<(Text, Vec<Reversed>)> {
    let mut reversed = Vec::new();
    let mut round = 0;
    while !patches.is_empty() {
        let (together, later) = patches.split_at(independent(patches));
        let splices = splices_for(&text, together, cancel)?;
        let changes = !splices.iter().all(Splice::is_empty);
        let unended = |lines| changes && together.iter().any(|patch| patch.unended == Some(lines));
        let merged = Merged::new(&splices);
        let after = merged.apply(&text, unended);
        let distinct = !merged.fits(&after);
        let describe = |splice| Reversed { round, distinct, patch: Patch::of_splice(&text, &splice), splice };
        reversed.extend(splices.into_iter().map(describe));
        text = after;
        patches = later;
        round += 1;
    }
    Ok((text, reversed))
}

/// How many of the first patches can be taken back at once: none looks for a line that an earlier one brings back.
fn independent(patches: &[&Patch]) -> usize {
    let mut returning = HashSet::new();
    for (count, patch) in patches.iter().enumerate() {
        if patch.added().any(|block| returning.contains(block)) {
            return count;
        }
        returning.extend(patch.lost());
    }
    patches.len()
}

fn splices_for(text: &Text, patches: &[&Patch], cancel: &Cancel) -> Result<Vec<Splice>> {
    let bounds: HashSet<&String> = patches.iter().flat_map(|it| it.scope.below.iter().chain(&it.scope.above)).collect();
    let bounds = bounds.into_iter().map(|pattern| Regex::new(pattern)).collect::<Result<Vec<_>, _>>()?;
    let lines = patches.iter().flat_map(|patch| {
        let blocks = patch.added().chain(patch.found.iter().map(|(_, block)| block));
        blocks.flat_map(lines_of).chain(patch.scope.marker_lines())
    });
    let mut reversal = Reversal {
        search: Search::new(text, lines, &bounds, cancel)?,
        patches,
        splices: vec![Splice { layout: text.layout(), ..Splice::default() }; patches.len()],
        going: vec![false; text.len()],
        unclaimed: HashMap::new(),
        returning: Vec::new(),
        returned: HashSet::new(),
    };
    for (owner, patch) in patches.iter().enumerate() {
        stop_if_cancelled(cancel)?;
        // With its section gone, a line of the same text is somebody else's. Only markers still tell ours.
        let range = patch.scope.range(&reversal.search).or(patch.scope.markers.as_ref().map(|_| 0..text.len()));
        if let Some(range) = range {
            reversal.take_back_rewrites(owner, &range);
            reversal.take_back_blocks(owner, &range);
        }
    }
    Ok(reversal.finish())
}

/// A block on its way back into the text.
struct Returning<'a> {
    owner: usize,
    /// Its line number when it was found.
    was_at: usize,
    block: &'a Block,
    /// It is to have `distance` lines between itself and the place of the present line `anchor`.
    anchor: usize,
    distance: usize,
    /// It comes above this present line in any case.
    latest: usize,
}

struct Reversal<'a> {
    search: Search<'a>,
    patches: &'a [&'a Patch],
    /// One for each patch.
    splices: Vec<Splice>,
    /// For each line, whether some splice removes it.
    going: Vec<bool>,
    /// The occurrences of a block in a range that no patch has taken for its own yet.
    unclaimed: HashMap<(&'a Block, Range<usize>), BTreeSet<usize>>,
    returning: Vec<Returning<'a>>,
    /// Two rules may have removed one line, which returns once.
    returned: HashSet<(usize, &'a Block)>,
}

impl<'a> Reversal<'a> {
    fn unclaimed(&mut self, block: &'a Block, range: &Range<usize>) -> &mut BTreeSet<usize> {
        let find = || self.search.occurrences(block, range).into_iter().collect();
        self.unclaimed.entry((block, range.clone())).or_insert_with(find)
    }

    /// Removes these lines, unless another patch removes some of them.
    fn remove(&mut self, owner: usize, lines: Range<usize>) -> bool {
        let taken = self.going[lines.end - 1] || self.going[lines.clone()].contains(&true);
        if !taken {
            self.going[lines.clone()].fill(true);
            self.splices[owner].removed.extend(lines.map(|at| (at, self.search.text.whole_line(at).to_vec().into())));
        }
        !taken
    }

    /// Removes the occurrence of `block` that is nearest to the line `near`, and tells where it was.
    fn remove_nearest(&mut self, owner: usize, block: &'a Block, range: &Range<usize>, near: usize) -> Option<usize> {
        loop {
            let places = self.unclaimed(block, range);
            let neighbours = places.range(near..).next().into_iter().chain(places.range(..near).next_back());
            let at = *neighbours.min_by_key(|at| at.abs_diff(near))?;
            places.remove(&at);
            if self.remove(owner, at..at + block.len()) {
                return Some(at);
            }
        }
    }

    fn bring_back(&mut self, returning: Returning<'a>) {
        if self.returned.insert((returning.was_at, returning.block)) {
            self.returning.push(returning);
        }
    }

    fn take_back_rewrites(&mut self, owner: usize, range: &Range<usize>) {
        let patch = self.patches[owner];
        let mut wanted = HashMap::<&Block, usize>::new();
        patch.rewritten.iter().for_each(|line| *wanted.entry(&line.new).or_default() += 1);
        // Where the text has a line just as often as it was written, the order tells which is which.
        wanted.retain(|block, count| self.unclaimed(block, range).len() == *count);
        for line in &patch.rewritten {
            let near =
                if wanted.contains_key(&line.new) { 0 } else { range.start + line.at.saturating_sub(patch.start) };
            if let Some(at) = self.remove_nearest(owner, &line.new, range, near) {
                let block = &line.old;
                self.returning.push(Returning { owner, was_at: line.at, block, anchor: at, distance: 0, latest: at });
            }
        }
    }

    fn take_back_blocks(&mut self, owner: usize, range: &Range<usize>) {
        let patch = self.patches[owner];
        let still_kept = patch.kept.as_ref().is_some_and(|block| !self.unclaimed(block, range).is_empty());
        let mut ours = Vec::new();
        if patch.scope.markers.is_some() && !patch.placed.is_empty() && !still_kept {
            // With a marker missing, nothing tells where our lines end, so they stay.
            let marked = patch.scope.marked(&self.search).unwrap_or_default();
            ours.extend(marked.into_iter().filter(|lines| self.remove(owner, lines.clone())).map(|lines| lines.start));
        } else {
            // A block that replaced nothing went to the end, unless it had bounds.
            let was_at = patch.at.filter(|_| patch.scope.is_bounded() || !patch.found.is_empty());
            let near = was_at.map_or(range.end, |at| range.start + at.saturating_sub(patch.start));
            ours.extend(patch.placed.iter().filter_map(|block| self.remove_nearest(owner, block, range, near)));
        }
        let in_range = |(was_at, block): &'a (usize, Block)| Returning {
            owner,
            was_at: *was_at,
            block,
            anchor: range.start,
            distance: was_at.saturating_sub(patch.start),
            latest: range.end,
        };
        match ours.first() {
            Some(at) if !still_kept => {
                // A block that was kept at first has been replaced by a later declaration.
                let is_first = |(was_at, block): &&(usize, Block)| {
                    patch.kept.as_ref().is_none_or(|kept| kept == block) && patch.at.is_none_or(|at| at == *was_at)
                };
                let first_at = patch.found.iter().find(is_first).map(|(was_at, _)| *was_at);
                for found in &patch.found {
                    self.bring_back(match first_at.and_then(|first_at| found.0.checked_sub(first_at)) {
                        Some(0) => Returning { anchor: *at, distance: 0, latest: *at, ..in_range(found) },
                        Some(distance) => Returning { anchor: *at, distance, ..in_range(found) },
                        None => in_range(found),
                    });
                }
            }
            _ if still_kept || patch.placed.is_empty() && patch.kept.is_none() => {
                self.missing(patch, range).into_iter().for_each(|found| self.bring_back(in_range(found)));
            }
            _ => {}
        }
    }

    /// What the patch removed, as far as the text has it less often than it did.
    fn missing(&mut self, patch: &'a Patch, range: &Range<usize>) -> Vec<&'a (usize, Block)> {
        // A line of a longer block may also have stood alone.
        let mut had = HashMap::<&[_], usize>::new();
        for (_, block) in &patch.found {
            let lines = block.chunks(1).filter(|_| block.len() > 1);
            lines.chain([&block[..]]).for_each(|part| *had.entry(part).or_default() += 1);
        }
        let mut has = HashMap::<&Block, usize>::new();
        let is_missing = |found: &&'a (usize, Block)| {
            let block = &found.1;
            let count = has.entry(block).or_insert_with(|| self.unclaimed(block, range).len());
            *count += 1;
            *count <= had[&block[..]]
        };
        patch.removed().filter(is_missing).collect()
    }

    /// Walks down the text once, and gives each returning block its place among the lines that stay.
    fn finish(mut self) -> Vec<Splice> {
        let text = self.search.text;
        self.returning.sort_by_key(|returning| returning.anchor);
        let mut unanchored = self.returning.iter().enumerate().peekable();
        // Blocks that wait for their turn: by the line number that they are to get, and by the last place for them.
        let mut by_number = BTreeSet::new();
        let mut by_latest = BTreeSet::new();
        let mut written = 0;
        for at in 0..=text.len() {
            loop {
                let due = by_number.first().copied().filter(|(number, _)| *number <= written);
                if due.is_none() && unanchored.peek().is_some_and(|(_, next)| next.anchor == at) {
                    while let Some((index, next)) = unanchored.next_if(|(_, next)| next.anchor == at) {
                        by_number.insert((written + next.distance, index));
                        by_latest.insert((next.latest, (written + next.distance, index)));
                    }
                    continue;
                }
                let overdue = by_latest.first().filter(|(latest, _)| *latest <= at).map(|(_, waiting)| *waiting);
                let Some(waiting) = due.or(overdue) else { break };
                let Returning { owner, was_at, block, latest, .. } = self.returning[waiting.1];
                by_number.remove(&waiting);
                by_latest.remove(&(latest, waiting));
                let ended = |(number, line)| with_end(line, self.patches[owner].returns_with_crlf(number, text));
                let lines = (was_at..).zip(lines_of(block)).map(ended).collect();
                self.splices[owner].inserted.push(Insertion { at, rank: written, lines });
                written += block.len();
            }
            written += usize::from(self.going.get(at) == Some(&false));
        }
        self.splices.iter_mut().for_each(|splice| splice.removed.sort_by_key(|(at, _)| *at));
        self.splices
    }
}
