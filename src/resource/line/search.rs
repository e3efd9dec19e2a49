//! Finding the lines and patterns of many rules in one text, in time that grows with their sum and not their product.

use std::ops::Range;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use anyhow::Result;
use foldhash::HashMap;
use regex::bytes::Regex;
use regex_syntax::hir::{Hir, HirKind};

use super::text::{Block, Text};
use crate::host::fs::stop_if_cancelled;
use crate::model::Cancel;

/// A longer literal would rule out hardly any more lines.
const LONGEST_LITERAL: usize = 64;

/// Answers only for the lines and patterns that it was made with.
pub struct Search<'a> {
    pub text: &'a Text,
    /// Where each line occurs, by its text without the blanks around it.
    lines: HashMap<&'a [u8], Vec<usize>>,
    /// The lines that each pattern matches.
    matches: HashMap<&'a str, Vec<usize>>,
}

/// Those of the ascending `positions` that lie in `range`.
pub fn within<'a>(positions: &'a [usize], range: &Range<usize>) -> &'a [usize] {
    let rest = &positions[positions.partition_point(|at| *at < range.start)..];
    &rest[..rest.partition_point(|at| *at < range.end)]
}

impl<'a> Search<'a> {
    pub fn new(
        text: &'a Text,
        lines: impl IntoIterator<Item = &'a [u8]>,
        patterns: impl IntoIterator<Item = &'a Regex>,
        cancel: &Cancel,
    ) -> Result<Self> {
        let mut lines: HashMap<_, _> = lines.into_iter().map(|line| (line.trim_ascii(), Vec::new())).collect();
        for (at, line) in text.lines().enumerate() {
            if let Some(positions) = lines.get_mut(line.trim_ascii()) {
                positions.push(at);
            }
        }
        let distinct: HashMap<&str, &Regex> = patterns.into_iter().map(|pattern| (pattern.as_str(), pattern)).collect();
        let patterns: Vec<&Regex> = distinct.into_values().collect();
        let matches =
            patterns.iter().map(|pattern| pattern.as_str()).zip(match_all(text, &patterns, cancel)?).collect();
        Ok(Self { text, lines, matches })
    }

    /// The lines that differ from this one at most in the blanks around them.
    pub fn alike(&self, line: &[u8]) -> &[usize] {
        self.lines.get(line.trim_ascii()).map_or(&[], Vec::as_slice)
    }

    pub fn matching(&self, pattern: &str) -> &[usize] {
        self.matches.get(pattern).map_or(&[], Vec::as_slice)
    }

    /// The lines after the first match of `below`, up to the next match of `above`. `None` if `below` matches nothing.
    pub fn range(&self, below: Option<&str>, above: Option<&str>) -> Option<Range<usize>> {
        let start = below.map_or(Some(0), |below| self.matching(below).first().map(|at| at + 1))?;
        let rest = start..self.text.len();
        let end = above.and_then(|above| within(self.matching(above), &rest).first());
        Some(start..end.copied().unwrap_or(rest.end))
    }

    /// Where `block` starts inside `range`, overlapping occurrences included. This is Knuth-Morris-Pratt over lines,
    /// which skips ahead to where the block's rarest line is.
    pub fn occurrences(&self, block: &Block, range: &Range<usize>) -> Vec<usize> {
        let places = block.iter().map(|line| within(self.alike(line), range)).enumerate();
        let Some((offset, rarest)) = places.min_by_key(|(_, places)| places.len()) else { return Vec::new() };
        let overlaps = overlaps(block);
        let mut found = Vec::new();
        let mut at = range.start;
        for start in rarest.iter().filter_map(|place| place.checked_sub(offset)) {
            if start < at {
                continue;
            }
            at = start;
            let mut matched = 0;
            while at < range.end && (matched > 0 || at == start) {
                matched = advance(block, &overlaps, matched, self.text.line(at));
                at += 1;
                if matched == block.len() {
                    found.push(at - matched);
                    matched = overlaps[matched - 1];
                }
            }
        }
        found
    }
}

/// For each line of a block, the length of the longest shorter start of the block that ends at that line.
fn overlaps(block: &Block) -> Vec<usize> {
    let mut overlaps = vec![0];
    for line in &block[1..] {
        overlaps.push(advance(block, &overlaps, overlaps[overlaps.len() - 1], line));
    }
    overlaps
}

/// How many lines of the block's start are matched after `line`, when `matched` were before it.
fn advance(block: &Block, overlaps: &[usize], mut matched: usize, line: &[u8]) -> usize {
    while matched > 0 && block[matched][..] != *line {
        matched = overlaps[matched - 1];
    }
    matched + usize::from(block[matched][..] == *line)
}

/// For each pattern, the lines that it matches. A pattern is tried only on lines that hold a literal which it requires.
fn match_all(text: &Text, patterns: &[&Regex], cancel: &Cancel) -> Result<Vec<Vec<usize>>> {
    let mut matches = vec![Vec::new(); patterns.len()];
    if patterns.is_empty() {
        return Ok(matches);
    }
    let literals: Vec<Option<Vec<u8>>> = patterns.iter().map(|pattern| required_literal(pattern)).collect();
    let (filtered, unfiltered): (Vec<usize>, Vec<usize>) = (0..patterns.len()).partition(|at| literals[*at].is_some());
    let filter = AhoCorasick::builder().kind(Some(AhoCorasickKind::ContiguousNFA)).build(literals.iter().flatten())?;
    let mut last_tried = vec![None; patterns.len()];
    for (at, line) in text.lines().enumerate() {
        let likely = filter.find_overlapping_iter(line).map(|found| filtered[found.pattern().as_usize()]);
        for pattern in likely.chain(unfiltered.iter().copied()) {
            stop_if_cancelled(cancel)?;
            if last_tried[pattern].replace(at) != Some(at) && patterns[pattern].is_match(line) {
                matches[pattern].push(at);
            }
        }
    }
    Ok(matches)
}

/// Some bytes that every match of `pattern` holds.
fn required_literal(pattern: &Regex) -> Option<Vec<u8>> {
    fn longest(part: &Hir) -> Option<&[u8]> {
        match part.kind() {
            HirKind::Literal(literal) => Some(&literal.0),
            HirKind::Capture(group) => longest(&group.sub),
            HirKind::Repetition(repetition) if repetition.min > 0 => longest(&repetition.sub),
            HirKind::Concat(parts) => parts.iter().filter_map(longest).max_by_key(|literal| literal.len()),
            _ => None,
        }
    }
    let parsed = regex_syntax::ParserBuilder::new().utf8(false).build().parse(pattern.as_str()).ok()?;
    longest(&parsed).map(|literal| literal[..literal.len().min(LONGEST_LITERAL)].to_vec())
}
