//! A file's bytes, the lines in them, and changes to them that can be taken back exactly.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const BOM: &[u8] = b"\xef\xbb\xbf";

/// The bytes as the formats see them: with no BOM, and with a line end after the last line.
#[derive(Clone, Debug)]
pub struct Text {
    pub bytes: Vec<u8>,
    /// The line end for new lines.
    pub eol: &'static str,
    has_bom: bool,
    lacks_last_eol: bool,
    /// What led from the file's bytes to these.
    steps: Vec<Step>,
}

/// Bytes to put in the place of others.
#[derive(Debug)]
pub struct Splice(pub Range<usize>, pub Vec<u8>);

/// Splices that were made together. It holds only the bytes that came and went, since the others may be secret.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Step {
    len_after: usize,
    hunks: Vec<Hunk>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Hunk {
    /// Where `new` starts after the step.
    at: usize,
    old: ByteBuf,
    new: ByteBuf,
}

pub fn is_blank(byte: u8) -> bool {
    byte == b' ' || byte == b'\t'
}

impl Text {
    pub fn new(bytes: Vec<u8>) -> Self {
        let has_bom = bytes.starts_with(BOM);
        let start = if has_bom { BOM.len() } else { 0 };
        let first_line = bytes.split_inclusive(|byte| *byte == b'\n').next().unwrap_or_default();
        let eol = if first_line.ends_with(b"\r\n") { "\r\n" } else { "\n" };
        let end = bytes.len();
        let lacks_last_eol = end > start && !bytes.ends_with(b"\n");
        let mut text = Self { bytes, eol, has_bom, lacks_last_eol, steps: Vec::new() };
        let last_eol = if lacks_last_eol { eol } else { "" };
        text.splice(vec![Splice(0..start, Vec::new()), Splice(end..end, last_eol.into())]);
        text
    }

    /// The bytes for the file, and the way back from them.
    pub fn finish(mut self) -> (Vec<u8>, Vec<Step>) {
        let end = self.bytes.len();
        let last_eol = [self.eol, "\n"].into_iter().find(|eol| self.bytes.ends_with(eol.as_bytes()));
        let surplus = last_eol.filter(|_| self.lacks_last_eol).map_or(0, str::len);
        let bom = if self.has_bom { BOM } else { &[] };
        self.splice(vec![Splice(0..0, bom.into()), Splice(end - surplus..end, Vec::new())]);
        (self.bytes, self.steps)
    }

    /// Insertions at one place keep their order. Only removals may overlap.
    pub fn splice(&mut self, mut splices: Vec<Splice>) {
        splices.sort_by_key(|Splice(range, _)| (range.start, range.end));
        let mut bytes = Vec::with_capacity(self.bytes.len());
        let mut hunks = Vec::new();
        let mut done = 0;
        for Splice(range, new) in splices {
            let start = range.start.max(done);
            bytes.extend_from_slice(&self.bytes[done..start]);
            done = range.end.max(start);
            let old = &self.bytes[start..done];
            let at = bytes.len();
            bytes.extend_from_slice(&new);
            if *old != *new {
                hunks.push(Hunk { at, old: old.to_vec().into(), new: new.into() });
            }
        }
        bytes.extend_from_slice(&self.bytes[done..]);
        if !hunks.is_empty() {
            self.steps.push(Step { len_after: bytes.len(), hunks });
        }
        self.bytes = bytes;
    }

    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    pub fn line_number(&self, at: usize) -> usize {
        let before = &self.bytes[..at.min(self.end().saturating_sub(1))];
        before.iter().filter(|byte| **byte == b'\n').count() + 1
    }

    pub fn line_start(&self, at: usize) -> usize {
        self.bytes[..at].iter().rposition(|byte| *byte == b'\n').map_or(0, |eol| eol + 1)
    }

    /// Where the next line starts.
    pub fn line_end(&self, at: usize) -> usize {
        self.bytes[at..].iter().position(|byte| *byte == b'\n').map_or(self.end(), |eol| at + eol + 1)
    }

    /// Where the line end of this line starts.
    pub fn content_end(&self, at: usize) -> usize {
        let rest = &self.bytes[at..self.line_end(at)];
        at + rest.strip_suffix(b"\r\n").or(rest.strip_suffix(b"\n")).unwrap_or(rest).len()
    }

    /// The whole lines that `range` touches.
    pub fn lines_of(&self, range: Range<usize>) -> Range<usize> {
        self.line_start(range.start)..self.line_end(range.end)
    }

    pub fn skip_blanks(&self, at: usize) -> usize {
        at + self.bytes[at..].iter().take_while(|byte| is_blank(**byte)).count()
    }

    pub fn skip_blanks_back(&self, at: usize) -> usize {
        at - self.bytes[..at].iter().rev().take_while(|byte| is_blank(**byte)).count()
    }

    /// The indentation of its line, if nothing else comes before `at` on it.
    pub fn indent_before(&self, at: usize) -> Option<&str> {
        let start = self.skip_blanks_back(at);
        (start == 0 || self.bytes[start - 1] == b'\n').then(|| str::from_utf8(&self.bytes[start..at]).ok())?
    }

    /// Goes up from the start of a line for as long as the line above, trimmed, passes the test.
    pub fn above(&self, mut at: usize, passes: impl Fn(&[u8]) -> bool) -> usize {
        while at > 0 && passes(self.bytes[self.line_start(at - 1)..at].trim_ascii()) {
            at = self.line_start(at - 1);
        }
        at
    }

    /// A section's header line, with the one empty line that sets it off.
    pub fn header_lines(&self, at: usize) -> Range<usize> {
        let line = self.lines_of(at..at);
        let above = self.line_start(line.start.saturating_sub(1));
        if self.bytes[above..line.start].trim_ascii().is_empty() { above..line.end } else { line }
    }
}

/// The bytes before `steps` and the way back from those, if `bytes` has the length that the steps left, and their
/// changes in place.
pub fn take_back(bytes: &[u8], steps: &[Step]) -> Option<(Vec<u8>, Vec<Step>)> {
    let mut text = Text { bytes: bytes.to_vec(), eol: "", has_bom: false, lacks_last_eol: false, steps: Vec::new() };
    for step in steps.iter().rev() {
        let reverse = |Hunk { at, old, new }: &Hunk| {
            let is_in_place = text.end() == step.len_after && text.bytes.get(*at..)?.starts_with(new);
            is_in_place.then(|| Splice(*at..at + new.len(), old.to_vec()))
        };
        let splices = step.hunks.iter().map(reverse).collect::<Option<_>>()?;
        text.splice(splices);
    }
    Some((text.bytes, text.steps))
}
