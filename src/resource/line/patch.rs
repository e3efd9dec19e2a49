//! What a rule found in a text and what it put there, by content. It can be taken back after others have edited the text.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::search::Search;
use super::splice::Splice;
use super::text::{Block, Text, without_end};

/// How many versions of a line a drop still looks for.
const REMEMBERED: usize = 32;

/// Line numbers count from 0 in the text that the rule found.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    /// Blocks that were not there before.
    pub placed: Vec<Block>,
    /// The blocks and matching lines that were there, in order.
    pub found: Vec<(usize, Block)>,
    /// The rule's own block, if it was there already. It is in `found` too, and stays.
    pub kept: Option<Block>,
    /// The number of lines, if the last had no line end.
    pub unended: Option<usize>,
    pub crlf: bool,
    /// Where the rule's own block was kept or placed. The first release did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rewritten: Vec<Rewritten>,
    #[serde(default, skip_serializing_if = "Scope::is_whole_file")]
    pub scope: Scope,
    /// The first line of the scope.
    #[serde(default)]
    pub start: usize,
    /// In a text with both sorts of line end, the lines of this patch whose end was not as `crlf` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub other_ends: Option<Vec<usize>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewritten {
    pub at: usize,
    pub old: Block,
    pub new: Block,
}

/// The part of a file that a rule is about.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub below: Option<String>,
    pub above: Option<String>,
    pub markers: Option<Markers>,
}

/// The two comment lines around a block.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Markers {
    pub begin: String,
    pub end: String,
}

impl Scope {
    pub fn is_whole_file(&self) -> bool {
        *self == Self::default()
    }

    pub fn is_bounded(&self) -> bool {
        self.below.is_some() || self.above.is_some()
    }

    pub fn range(&self, search: &Search) -> Option<Range<usize>> {
        search.range(self.below.as_deref(), self.above.as_deref())
    }

    pub fn marker_lines(&self) -> impl Iterator<Item = &[u8]> {
        self.markers.iter().flat_map(|markers| [markers.begin.as_bytes(), markers.end.as_bytes()])
    }

    /// Every marked block of the whole text, with its markers.
    pub fn marked(&self, search: &Search) -> Result<Vec<Range<usize>>> {
        let Some(Markers { begin, end }) = &self.markers else { return Ok(Vec::new()) };
        let begins = search.alike(begin.as_bytes());
        let mut ends = search.alike(end.as_bytes()).iter().peekable();
        let mut blocks = Vec::new();
        for (number, first) in begins.iter().enumerate() {
            if ends.peek().is_some_and(|last| *last < first) {
                break;
            }
            match ends.next_if(|last| begins.get(number + 1).is_none_or(|next| *last < next)) {
                Some(last) => blocks.push(*first..last + 1),
                None => {
                    bail!("the marker on line {} has no `{end}` after it; add that where the block ends", first + 1)
                }
            }
        }
        match ends.next() {
            Some(last) => bail!("the marker on line {} has no `{begin}` before it; add that, or remove it", last + 1),
            None => Ok(blocks),
        }
    }
}

impl Patch {
    /// With nothing found or placed yet.
    pub fn of(text: &Text) -> Self {
        let layout = text.layout();
        Self { unended: (!layout.ended).then_some(layout.lines), crlf: layout.crlf, ..Self::default() }
    }

    /// Describes a splice that no rule made.
    pub fn of_splice(text: &Text, splice: &Splice) -> Self {
        let block =
            |lines: &mut dyn Iterator<Item = &ByteBuf>| lines.map(|line| without_end(line).to_vec().into()).collect();
        let runs = splice.removed.chunk_by(|(at, _), (next, _)| at + 1 == *next);
        let patch = Self {
            placed: splice.inserted.iter().map(|insertion| block(&mut insertion.lines.iter())).collect(),
            found: runs.map(|run| (run[0].0, block(&mut run.iter().map(|(_, line)| line)))).collect(),
            ..Self::of(text)
        };
        patch.noting_ends(text)
    }

    pub fn noting_ends(mut self, text: &Text) -> Self {
        let found = self.found.iter().flat_map(|(at, block)| *at..at + block.len());
        let lines = found.chain(self.rewritten.iter().map(|line| line.at));
        self.other_ends =
            text.has_mixed_ends().then(|| lines.filter(|at| text.is_crlf(*at) == Some(!self.crlf)).collect());
        self
    }

    /// Whether the line that was number `at` is to end in CRLF when it returns to `text`.
    pub fn returns_with_crlf(&self, at: usize, text: &Text) -> bool {
        match &self.other_ends {
            Some(others) => self.crlf != others.binary_search(&at).is_ok(),
            None => text.is_crlf(0).unwrap_or(self.crlf),
        }
    }

    /// What was found, less the rule's own block.
    pub fn removed(&self) -> impl Iterator<Item = &(usize, Block)> {
        let is_own =
            |(at, block): &(usize, Block)| Some(block) == self.kept.as_ref() && self.at.is_none_or(|own| own == *at);
        let own = self.found.iter().position(is_own);
        self.found.iter().enumerate().filter(move |(number, _)| Some(*number) != own).map(|(_, found)| found)
    }

    /// The blocks that taking it back looks for.
    pub fn added(&self) -> impl Iterator<Item = &Block> {
        self.placed.iter().chain(self.rewritten.iter().map(|line| &line.new))
    }

    /// The blocks that taking it back brings.
    pub fn lost(&self) -> impl Iterator<Item = &Block> {
        self.removed().map(|(_, block)| block).chain(self.rewritten.iter().map(|line| &line.old))
    }

    /// Makes this, the first patch of a resource, answer for what a later one added too. A line that follows a changing
    /// value must not grow its record for ever, so the oldest versions are forgotten.
    pub fn extend(&mut self, later: Self) {
        let known: HashSet<Block> = self.added().chain(&self.kept).cloned().collect();
        self.placed.extend(later.placed.into_iter().filter(|block| !known.contains(block)));
        self.placed.drain(..self.placed.len().saturating_sub(REMEMBERED));
        let room = self.rewritten.len().max(later.rewritten.len() + REMEMBERED);
        self.rewritten.extend(later.rewritten.into_iter().filter(|line| !known.contains(&line.new)));
        self.rewritten.drain(..self.rewritten.len().saturating_sub(room));
    }

    /// Takes the block that it found in place for one that it placed itself.
    pub fn adopting_kept(&self) -> Self {
        let placed = self.kept.iter().chain(&self.placed).cloned().collect();
        Self { placed, found: self.removed().cloned().collect(), kept: None, ..self.clone() }
    }
}
