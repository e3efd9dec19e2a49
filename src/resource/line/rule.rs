//! What a `line` declares about its file, and the edit that makes a text conform. Pure.

use std::ops::Range;

use anyhow::{Result, ensure};
use regex::bytes::Regex;

use super::patch::{Patch, Rewritten, Scope};
use super::search::{Search, within};
use super::splice::{Insertion, Splice};
use super::text::{Block, LARGEST_FILE, Text, block_of, lines_of, with_end};
use crate::host::fs::stop_if_cancelled;
use crate::model::Cancel;

#[derive(Debug)]
pub struct Rule {
    pub absent: bool,
    /// With its markers. Empty if `line` is not declared.
    pub block: Block,
    pub pattern: Option<Regex>,
    /// What each match of `pattern` becomes, in the notation of the regex crate.
    pub replacement: Option<String>,
    pub scope: Scope,
    /// The patterns of `scope`, compiled.
    pub bounds: Vec<Regex>,
}

/// The file lacks what the rule is to start from. In a plan, another resource may yet bring it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NoAnchor(pub &'static str);

/// The order of insertions above one line, so that each stays on its own side of a bound that another inserts.
enum Rank {
    InsideBounds,
    AtEndOfFile,
    InPlaceOfTheLine,
}

pub fn search<'a>(text: &'a Text, rules: &[&'a Rule], cancel: &Cancel) -> Result<Search<'a>> {
    let lines = rules.iter().flat_map(|rule| lines_of(&rule.block).chain(rule.scope.marker_lines()));
    Search::new(text, lines, rules.iter().flat_map(|rule| rule.pattern.iter().chain(&rule.bounds)), cancel)
}

impl Rule {
    /// `search` was made for this rule, among others.
    pub fn edit(&self, search: &Search, cancel: &Cancel) -> Result<(Patch, Splice)> {
        let text = search.text;
        let no_anchor = NoAnchor("no line matches `below`; if another resource adds that line, name it in `after`");
        let range = self.scope.range(search).ok_or(no_anchor)?;
        let matches =
            self.pattern.as_ref().map_or(&[][..], |pattern| within(search.matching(pattern.as_str()), &range));
        let mut patch = Patch { scope: self.scope.clone(), start: range.start, ..Patch::of(text) };
        let splice = match self.pattern.as_ref().zip(self.replacement.as_ref()) {
            Some((pattern, replacement)) => {
                patch.rewritten = rewrite(text, matches, pattern, replacement, cancel)?;
                rewriting(text, &patch.rewritten)
            }
            None => {
                self.find(search, &range, matches, &mut patch)?;
                self.place(text, &range, &mut patch)
            }
        };
        Ok((patch.noting_ends(text), splice))
    }

    /// Fills in what is there: the rule's own block, and all that is to make way for it.
    fn find(&self, search: &Search, range: &Range<usize>, matches: &[usize], patch: &mut Patch) -> Result<()> {
        let text = search.text;
        let mut blocks = match self.scope.markers {
            Some(_) => self.scope.marked(search)?,
            None => search.occurrences(&self.block, range).into_iter().map(|at| at..at + self.block.len()).collect(),
        };
        if !self.absent {
            if self.scope.markers.is_none() {
                // Only `match` removes further copies of the line.
                blocks.truncate(1);
            }
            let is_own =
                |block: &&Range<usize>| range.contains(&block.start) && text.block((*block).clone()) == self.block;
            patch.at = blocks.iter().find(is_own).map(|own| own.start);
            patch.kept = patch.at.map(|_| self.block.clone());
        }
        blocks.extend(matches.iter().map(|at| *at..at + 1));
        blocks.sort_by_key(|block| block.start);
        let mut covered = 0;
        for block in blocks {
            if block.start >= covered {
                covered = block.end;
                patch.found.push((block.start, text.block(block)));
            }
        }
        Ok(())
    }

    /// Removes what was found, and puts a missing block in place of the first of that, or else at the range's edge.
    fn place(&self, text: &Text, range: &Range<usize>, patch: &mut Patch) -> Splice {
        let removed = patch.removed().flat_map(|(at, block)| *at..at + block.len());
        let mut splice = removing(text, removed);
        if self.absent || patch.kept.is_some() {
            return splice;
        }
        let (at, rank) = match (patch.removed().find(|(at, _)| range.contains(at)), &self.scope) {
            (Some((at, _)), _) => (*at, Rank::InPlaceOfTheLine),
            (None, Scope { above: Some(_), .. }) => (range.end, Rank::InsideBounds),
            (None, Scope { below: Some(_), .. }) => (range.start, Rank::InsideBounds),
            (None, _) => (range.end, Rank::AtEndOfFile),
        };
        let lines = lines_of(&self.block).map(|line| with_end(line, patch.crlf)).collect();
        splice.inserted.push(Insertion { at, rank: rank as usize, lines });
        splice.range = Some((range.start, range.end));
        patch.placed.push(self.block.clone());
        patch.at = Some(at);
        splice
    }
}

fn removing(text: &Text, lines: impl Iterator<Item = usize>) -> Splice {
    let removed = lines.map(|at| (at, text.whole_line(at).to_vec().into())).collect();
    Splice { layout: text.layout(), removed, ..Splice::default() }
}

fn rewrite(
    text: &Text,
    matches: &[usize],
    pattern: &Regex,
    replacement: &str,
    cancel: &Cancel,
) -> Result<Vec<Rewritten>> {
    let mut rewritten = Vec::new();
    let mut room = LARGEST_FILE as usize;
    for at in matches.iter().copied() {
        stop_if_cancelled(cancel)?;
        let mut new = replace_all(text.line(at), pattern, replacement, room)?;
        if new == text.line(at) {
            continue;
        }
        room -= new.len();
        new.push(b'\n');
        let new = block_of(&new);
        for line in &new {
            ensure!(
                replace_all(line, pattern, replacement, LARGEST_FILE as usize)? == line[..],
                "a second pass would change line {} again; write `match` so that it passes over what `replace` gives",
                at + 1
            );
        }
        rewritten.push(Rewritten { at, old: text.block(at..at + 1), new });
    }
    Ok(rewritten)
}

/// As `Regex::replace_all`, but it gives up as soon as the result is longer than `room`.
fn replace_all(line: &[u8], pattern: &Regex, replacement: &str, room: usize) -> Result<Vec<u8>> {
    let too_large = || format!("`replace` would make the file larger than the limit of {LARGEST_FILE} bytes");
    let mut result = Vec::new();
    let mut copied = 0;
    for groups in pattern.captures_iter(line) {
        let found = groups.get_match();
        result.extend(&line[copied..found.start()]);
        groups.expand(replacement.as_bytes(), &mut result);
        copied = found.end();
        ensure!(result.len() <= room, too_large());
    }
    result.extend(&line[copied..]);
    ensure!(result.len() <= room, too_large());
    Ok(result)
}

fn rewriting(text: &Text, rewritten: &[Rewritten]) -> Splice {
    let insertion = |Rewritten { at, new, .. }: &Rewritten| {
        let crlf = text.is_crlf(*at).unwrap_or(text.layout().crlf);
        let lines = lines_of(new).map(|line| with_end(line, crlf)).collect();
        Insertion { at: *at, rank: Rank::InPlaceOfTheLine as usize, lines }
    };
    let inserted = rewritten.iter().map(insertion).collect();
    Splice { inserted, exclusive: true, ..removing(text, rewritten.iter().map(|line| line.at)) }
}
