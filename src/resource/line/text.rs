//! Editing a file's lines, and taking the edits back. Pure, on bytes, so that what is not edited stays byte for byte.

use std::collections::{BTreeMap, HashMap, HashSet};

use regex::bytes::Regex;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const BOM: &[u8] = b"\xef\xbb\xbf";
/// How many versions of a line a drop still looks for.
const REMEMBERED: usize = 32;

/// One line or several in a row, without their line ends.
pub type Block = Vec<ByteBuf>;

#[derive(Debug)]
pub struct Rule {
    pub absent: bool,
    /// Empty only for an absent rule with a pattern.
    pub block: Block,
    pub pattern: Option<Regex>,
}

/// What a rule does to a text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Patch {
    /// Blocks that were not there before.
    pub placed: Vec<Block>,
    /// What was there of the rule's concern, by line number from 0, in order.
    pub found: Vec<(usize, Block)>,
    /// The rule's own block, if it was there already. It is in `found` too, and stays.
    pub kept: Option<Block>,
    /// The number of lines, if the last had no line end.
    pub unended: Option<usize>,
    pub crlf: bool,
}

impl Patch {
    pub fn removed(&self) -> impl Iterator<Item = &(usize, Block)> {
        let own = self.found.iter().position(|(_, block)| Some(block) == self.kept.as_ref());
        self.found.iter().enumerate().filter(move |(at, _)| Some(*at) != own).map(|(_, found)| found)
    }

    #[cfg(test)]
    fn changes(&self) -> bool {
        !self.placed.is_empty() || self.removed().next().is_some()
    }

    /// Makes this, the first patch of a resource, answer for what a later one placed too.
    pub fn extend(&mut self, later: Self) {
        let is_new = |block: &Block| !self.placed.contains(block) && self.kept.as_ref() != Some(block);
        let new: Vec<Block> = later.placed.into_iter().filter(is_new).collect();
        self.placed.extend(new);
        // A line that follows a changing value must not grow its record for ever.
        self.placed.drain(..self.placed.len().saturating_sub(REMEMBERED));
    }
}

#[derive(Clone, Debug)]
pub struct Text {
    bom: bool,
    /// Each line, and whether it ends in CRLF.
    lines: Vec<(Vec<u8>, bool)>,
    /// The last line has its line end.
    ended: bool,
    /// New lines end in CRLF, as the first one does.
    crlf: bool,
}

impl Text {
    pub fn new(bytes: &[u8]) -> Self {
        let rest = bytes.strip_prefix(BOM).unwrap_or(bytes);
        let crlf = rest.split_inclusive(|byte| *byte == b'\n').next().is_some_and(|line| line.ends_with(b"\r\n"));
        let split = |line: &[u8]| match line {
            [text @ .., b'\r', b'\n'] => (text.to_vec(), true),
            [text @ .., b'\n'] => (text.to_vec(), false),
            text => (text.to_vec(), crlf),
        };
        let lines = rest.split_inclusive(|byte| *byte == b'\n').map(split).collect();
        Self { bom: rest.len() < bytes.len(), lines, ended: rest.last().is_none_or(|byte| *byte == b'\n'), crlf }
    }

    pub fn into_block(self) -> Block {
        self.lines.into_iter().map(|(line, _)| ByteBuf::from(line)).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = if self.bom { BOM.to_vec() } else { Vec::new() };
        for (at, (line, crlf)) in self.lines.iter().enumerate() {
            bytes.extend(line);
            if self.ended || at + 1 < self.lines.len() {
                bytes.extend(if *crlf { &b"\r\n"[..] } else { b"\n" });
            }
        }
        bytes
    }

    fn holds_at(&self, at: usize, block: &[ByteBuf]) -> bool {
        let lines = self.lines.get(at..at + block.len()).filter(|_| !block.is_empty());
        lines.is_some_and(|lines| lines.iter().zip(block).all(|((line, _), wanted)| line[..] == wanted[..]))
    }

    fn find(&self, block: &Block) -> Option<usize> {
        (0..self.lines.len()).find(|at| self.holds_at(*at, block))
    }

    fn replace(&mut self, at: usize, count: usize, block: &[ByteBuf]) {
        self.lines.splice(at..at + count, block.iter().map(|line| (line.to_vec(), self.crlf)));
    }

    pub fn patch_for(&self, rule: &Rule) -> Patch {
        let own = self.find(&rule.block).filter(|_| !rule.absent);
        let (mut found, mut at) = (Vec::new(), 0);
        while let Some((line, _)) = self.lines.get(at) {
            let block = if own == Some(at) || rule.absent && self.holds_at(at, &rule.block) {
                Some(rule.block.clone())
            } else {
                rule.pattern.as_ref().filter(|pattern| pattern.is_match(line)).map(|_| vec![ByteBuf::from(&line[..])])
            };
            let length = block.as_ref().map_or(1, Vec::len);
            found.extend(block.map(|block| (at, block)));
            at += length;
        }
        Patch {
            placed: Vec::from_iter((own.is_none() && !rule.absent).then(|| rule.block.clone())),
            found,
            kept: own.map(|_| rule.block.clone()),
            unended: (!self.ended).then_some(self.lines.len()),
            crlf: self.crlf,
        }
    }

    /// Carries out patches that were all made for this text. Each block takes the place of the first line that its
    /// patch removes, or goes at the end.
    pub fn apply(&mut self, patches: &[&Patch]) {
        let (count, mut seen) = (self.lines.len(), HashSet::new());
        let (mut gone, mut coming) = (vec![false; count], BTreeMap::<usize, Block>::new());
        for patch in patches {
            patch.removed().for_each(|(at, block)| gone[*at..at + block.len()].fill(true));
            let place = patch.removed().next().map_or(count, |(at, _)| *at);
            for block in patch.placed.iter().filter(|block| seen.insert(*block)) {
                coming.entry(place).or_default().extend_from_slice(block);
            }
        }
        self.ended |= gone.last() == Some(&true) || coming.contains_key(&count);
        let mut old = std::mem::take(&mut self.lines).into_iter().zip(gone);
        for at in 0..=count {
            self.replace(self.lines.len(), 0, coming.get(&at).map_or(&[], Vec::as_slice));
            self.lines.extend(old.next().filter(|(_, gone)| !gone).map(|(line, _)| line));
        }
    }

    /// Takes back patches that were all made for one version of the file. Other edits since then stay, and so does a
    /// line that somebody has put in place of ours. Doing it twice is the same as doing it once.
    pub fn revert(&mut self, patches: &[&Patch]) {
        // With no line end left in it, the text no longer tells which sort it had.
        if self.lines.len() <= usize::from(!self.ended) && patches.iter().any(|patch| patch.crlf) {
            self.crlf = true;
            self.lines.iter_mut().for_each(|(_, crlf)| *crlf = true);
        }
        let (before, mut returning) = (self.lines.clone(), Vec::new());
        for patch in patches {
            let mut removed = patch.removed().peekable();
            let mut floor = patch.kept.as_ref().and_then(|block| self.find(block)).map(|_| 0);
            // A block that was kept at first may have been replaced by a later declaration.
            let displaced = patch.kept.as_ref().filter(|_| floor.is_none());
            for block in &patch.placed {
                let Some(at) = (0..self.lines.len()).rfind(|at| self.holds_at(*at, block)) else { continue };
                let first = floor.is_none().then(|| displaced.or_else(|| removed.next().map(|(_, block)| block)));
                self.replace(at, block.len(), first.flatten().map_or(&[], Vec::as_slice));
                floor.get_or_insert(if first.flatten().is_some() && displaced.is_none() { at + 1 } else { 0 });
            }
            let Some(floor) = floor.or((patch.placed.is_empty() && patch.kept.is_none()).then_some(0)) else {
                continue;
            };
            returning.extend(removed.map(|(at, block)| (*at, floor, block)));
        }
        self.put_back(returning, patches);
        if self.lines != before && patches.iter().any(|patch| patch.unended == Some(self.lines.len())) {
            self.ended = false;
        }
    }

    /// Inserts each block at its old line number, unless the text has it as often as it did.
    fn put_back(&mut self, mut returning: Vec<(usize, usize, &Block)>, patches: &[&Patch]) {
        returning.sort_by_key(|(at, ..)| *at);
        returning.dedup_by_key(|(at, ..)| *at);
        // By block, and by each line of a longer block, since such a line may also have stood alone.
        let mut owed = HashMap::<&[ByteBuf], usize>::new();
        let found: BTreeMap<usize, &Block> =
            patches.iter().flat_map(|it| &it.found).map(|(at, it)| (*at, it)).collect();
        for block in found.values() {
            let lines = block.chunks(1).filter(|_| block.len() > 1);
            lines.chain([&block[..]]).for_each(|part| *owed.entry(part).or_default() += 1);
        }
        let mut present = HashMap::<&[u8], usize>::new();
        self.lines.iter().for_each(|(line, _)| *present.entry(line).or_default() += 1);
        for (block, count) in &mut owed {
            *count = count.saturating_sub(match block {
                [line] => present.get(&line[..]).copied().unwrap_or(0),
                _ => (0..self.lines.len()).filter(|at| self.holds_at(*at, block)).count(),
            });
        }
        returning.retain(|(_, _, block)| {
            owed.get_mut(&block[..]).filter(|left| **left > 0).map(|left| *left -= 1).is_some()
        });
        let mut rest = std::mem::take(&mut self.lines).into_iter();
        for (at, floor, block) in returning {
            self.lines.extend(rest.by_ref().take(at.max(floor).saturating_sub(self.lines.len())));
            self.replace(self.lines.len(), 0, block);
        }
        self.lines.extend(rest);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rule(line: &str, pattern: &str, absent: bool) -> Rule {
        let pattern = (!pattern.is_empty()).then(|| Regex::new(pattern).unwrap());
        Rule { absent, block: Text::new(line.as_bytes()).into_block(), pattern }
    }

    fn shown(text: &Text) -> String {
        String::from_utf8(text.to_bytes()).unwrap()
    }

    #[test]
    fn a_rule_edits_its_own_lines_and_nothing_else() {
        for (before, line, pattern, absent, after) in [
            ("a", "b", "", false, "a\nb\n"),
            ("", "b", "", false, "b\n"),
            ("a\nb", "b", "", false, "a\nb"),
            ("ab\n", "b", "", false, "ab\nb\n"),
            ("a\r\nk=1\r\nz", "k=2", "^k=1$", false, "a\r\nk=2\r\nz"),
            ("\u{feff}k=1\n", "k=2", "^k=", false, "\u{feff}k=2\n"),
            ("#k=0\na\nk=1\nz\n", "k=2", "^#?k=", false, "k=2\na\nz\n"),
            ("k=1\na\nk=2\nk=2\n", "k=2", "^k=", false, "a\nk=2\n"),
            ("a\nk=1\nz\n", "k=2\nk=3\n", "^k=", false, "a\nk=2\nk=3\nz\n"),
            ("x\na\nx\ny\n", "x\ny", "", true, "x\na\n"),
            ("k=1\na\nk=2", "", "^k=", true, "a\n"),
        ] {
            let mut text = Text::new(before.as_bytes());
            text.apply(&[&text.patch_for(&rule(line, pattern, absent))]);
            assert_eq!(shown(&text), after, "{before:?}");
        }
    }

    #[test]
    fn reverting_keeps_what_others_did_meanwhile() {
        let patch = Text::new(b"a\nk=1\nz\n").patch_for(&rule("k=2", "^k=", false));
        for (now, reverted) in [("new\na\nk=2\nz\nend\n", "new\na\nk=1\nz\nend\n"), ("a\nk=9\n", "a\nk=9\n")] {
            let mut text = Text::new(now.as_bytes());
            text.revert(&[&patch]);
            assert_eq!(shown(&text), reverted);
        }
    }

    #[test]
    fn the_line_that_was_there_first_returns_after_several_declarations() {
        for first in ["k=1", "k=2"] {
            let mut text = Text::new(b"a\nk=1\nz\n");
            let mut original = text.patch_for(&rule(first, "^k=", false));
            for line in [first, "k=3", "k=4"] {
                let patch = text.patch_for(&rule(line, "^k=", false));
                text.apply(&[&patch]);
                original.extend(patch);
            }
            text.revert(&[&original]);
            assert_eq!(shown(&text), "a\nk=1\nz\n");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(5000)
        })]

        #[test]
        fn a_batch_of_rules_converges_and_reverts_to_the_same_bytes(
            lines in prop::collection::vec("[abcx][12]", 0..8),
            end in prop::sample::select(vec!["\n", "\r\n"]),
            ended: bool,
            shapes in prop::array::uniform3((any::<bool>(), any::<bool>(), any::<bool>())),
        ) {
            let before = lines.join(end) + if ended && !lines.is_empty() { end } else { "" };
            let rules = ["a", "b", "c"].into_iter().zip(shapes).map(|(key, (block, matching, absent))| {
                let line = if block { format!("{key}1\n{key}2") } else { format!("{key}1") };
                rule(&line, if matching { key } else { "" }, absent)
            });
            let (rules, mut text): (Vec<_>, _) = (rules.collect(), Text::new(before.as_bytes()));
            let patches: Vec<_> = rules.iter().map(|rule| text.patch_for(rule)).collect();
            let patches: Vec<_> = patches.iter().filter(|patch| patch.changes()).collect();
            text.apply(&patches);
            // Removing a line may join the halves of a block, which the next pass then finds.
            prop_assert!(rules.iter().all(|rule| rule.block.len() > 1 || !text.patch_for(rule).changes()));
            for _ in 0..2 {
                text = Text::new(&text.to_bytes());
                text.revert(&patches);
                prop_assert_eq!(&shown(&text), &before);
            }
        }
    }
}
