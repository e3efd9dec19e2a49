//! Edits by line number. Several that were made for one text are carried out together, and taken back exactly.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::text::{Layout, Text, joined, without_end};
use crate::model::Hunk;

/// One resource's edit. Its lines have their line ends, and its line numbers count from 0 in the text before the edit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Splice {
    pub layout: Layout,
    pub removed: Vec<(usize, ByteBuf)>,
    pub inserted: Vec<Insertion>,
    /// The same lines, inserted for the same range by another splice, serve this one too.
    pub range: Option<(usize, usize)>,
    /// What it inserts is made from what it removes, so no other splice may remove the same lines.
    pub exclusive: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Insertion {
    /// The line that it goes above.
    pub at: usize,
    /// Among insertions above one line, the lowest comes first, and then the order of the splices counts.
    pub rank: usize,
    pub lines: Vec<ByteBuf>,
}

impl Splice {
    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.inserted.is_empty()
    }

    /// The lines that go, for a diff.
    pub fn going(&self) -> Vec<u8> {
        joined(self.removed.iter().map(|(_, line)| without_end(line)))
    }

    /// The lines that come, for a diff.
    pub fn coming(&self) -> Vec<u8> {
        joined(self.inserted.iter().flat_map(|insertion| &insertion.lines).map(|line| without_end(line)))
    }

    /// Where the lines of [`Self::going`] and [`Self::coming`] are, if this is the only edit of its text.
    pub fn hunks(&self) -> Vec<Hunk> {
        let removals = self.removed.iter().map(|(at, _)| (*at, 1, 0));
        let mut steps: Vec<_> = removals.chain(self.inserted.iter().map(|it| (it.at, 0, it.lines.len()))).collect();
        steps.sort_unstable();
        let mut hunks = Vec::<Hunk>::new();
        for (at, going, coming) in steps {
            let last = hunks.last().copied().unwrap_or_default();
            let untouched = at.saturating_sub(last.old_at + last.going);
            match hunks.last_mut().filter(|_| untouched == 0) {
                Some(last) => *last = Hunk { going: last.going + going, coming: last.coming + coming, ..*last },
                None => hunks.push(Hunk { old_at: at, going, new_at: last.new_at + last.coming + untouched, coming }),
            }
        }
        hunks
    }
}

/// Numbers the splices of one text as if they were made one after another.
#[derive(Default)]
pub struct Numbering {
    /// By line of the text: how many lines the splices so far have added right above it, less those removed.
    growth: BTreeMap<usize, isize>,
}

impl Numbering {
    pub fn hunks(&mut self, splice: &Splice) -> Vec<Hunk> {
        let alone = splice.hunks();
        let mut growth = self.growth.iter().peekable();
        let mut shift = 0;
        let shifted = |hunk: &Hunk| {
            while let Some((_, lines)) = growth.next_if(|(at, _)| **at <= hunk.old_at) {
                shift += lines;
            }
            let [old_at, new_at] = [hunk.old_at, hunk.new_at].map(|at| at.saturating_add_signed(shift));
            Hunk { old_at, new_at, ..*hunk }
        };
        let hunks = alone.iter().map(shifted).collect();
        for hunk in alone.iter().filter(|hunk| hunk.coming != hunk.going) {
            *self.growth.entry(hunk.old_at + hunk.going).or_default() += hunk.coming as isize - hunk.going as isize;
        }
        hunks
    }
}

/// A change's summary with its place, as in "added at line 3 of /etc/hosts".
pub fn placed(summary: &str, hunks: &[Hunk], file: &Path) -> String {
    match hunks {
        [] => format!("{summary} in {}", file.display()),
        [only] => format!("{summary} at line {} of {}", only.old_at + 1, file.display()),
        _ => format!("{summary} in {} places in {}", hunks.len(), file.display()),
    }
}

/// Splices of one text, as one edit.
#[derive(Default)]
pub struct Merged<'a> {
    layout: Layout,
    /// Each line, and whether an exclusive splice removes it.
    removed: BTreeMap<usize, (&'a [u8], bool)>,
    inserted: Vec<&'a Insertion>,
    /// For each splice, whether it was left out because it collides with an earlier one.
    pub left_out: Vec<bool>,
}

/// A line of the text before the edit, or after it.
enum Row<'a> {
    Kept(usize),
    Removed(&'a [u8]),
    Inserted(&'a [u8]),
}

impl<'a> Merged<'a> {
    pub fn new(splices: impl IntoIterator<Item = &'a Splice>) -> Self {
        let mut merged = Self::default();
        let mut present = HashSet::new();
        for splice in splices {
            let collides = splice
                .removed
                .iter()
                .any(|(at, _)| merged.removed.get(at).is_some_and(|(_, exclusive)| *exclusive || splice.exclusive));
            merged.left_out.push(collides);
            if collides {
                continue;
            }
            merged.layout = splice.layout;
            merged.removed.extend(splice.removed.iter().map(|(at, line)| (*at, (&line[..], splice.exclusive))));
            for insertion in &splice.inserted {
                if splice.range.is_none_or(|range| present.insert((range, &insertion.lines))) {
                    merged.inserted.push(insertion);
                }
            }
        }
        merged.inserted.sort_by_key(|insertion| (insertion.at, insertion.rank));
        merged
    }

    fn rows(&self) -> Vec<Row<'a>> {
        let mut rows = Vec::with_capacity(self.layout.lines);
        let mut inserted = self.inserted.iter().copied().peekable();
        for at in 0..=self.layout.lines {
            while let Some(insertion) = inserted.next_if(|insertion| insertion.at == at) {
                rows.extend(insertion.lines.iter().map(|line| Row::Inserted(line)));
            }
            if at < self.layout.lines {
                rows.push(self.removed.get(&at).map_or(Row::Kept(at), |(line, _)| Row::Removed(line)));
            }
        }
        rows
    }

    /// The edited text. Its last line has no line end if it had none, or if `unended` picks its number of lines.
    pub fn apply(&self, text: &Text, unended: impl Fn(usize) -> bool) -> Text {
        let line = |row| match row {
            Row::Kept(at) => Some(text.whole_line(at)),
            Row::Inserted(line) => Some(line),
            Row::Removed(_) => None,
        };
        let lines: Vec<&[u8]> = self.rows().into_iter().filter_map(line).collect();
        let ended = lines.last().is_none_or(|last| last.ends_with(b"\n")) && !unended(lines.len());
        text.with_lines(lines, ended, self.layout.crlf)
    }

    /// The text before the edit, if `text` has as many lines as the edit left, and the inserted ones in their places.
    pub fn take_back(&self, text: &Text) -> Option<Text> {
        let mut lines = Vec::with_capacity(self.layout.lines);
        let mut positions = 0..text.len();
        for row in self.rows() {
            match row {
                Row::Kept(_) => lines.push(text.whole_line(positions.next()?)),
                Row::Removed(line) => lines.push(line),
                Row::Inserted(line) if text.line(positions.next()?) == without_end(line) => {}
                Row::Inserted(_) => return None,
            }
        }
        positions.is_empty().then(|| text.with_lines(lines, self.layout.ended, self.layout.crlf))
    }

    /// `text` has as many lines as before the edit, and the removed ones in their places.
    pub fn fits(&self, text: &Text) -> bool {
        text.len() == self.layout.lines
            && self.removed.iter().all(|(at, (line, _))| text.line(*at) == without_end(line))
    }
}
