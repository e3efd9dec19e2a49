//! A file as lines. It works on bytes, so that what is not edited stays byte for byte.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

pub const LARGEST_FILE: u64 = 16 << 20;
pub const MOST_LINES: usize = 1_000_000;
const BOM: &[u8] = b"\xef\xbb\xbf";

/// One line or several in a row, without their line ends.
pub type Block = Vec<ByteBuf>;

/// What can be recorded about a text without giving away its content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub lines: usize,
    /// The last line has its line end.
    pub ended: bool,
    /// New lines end in CRLF, as the first one does.
    pub crlf: bool,
}

#[derive(Clone, Debug)]
pub struct Text {
    bytes: Vec<u8>,
    /// Where each line starts, and then where the text ends. A byte order mark lies before the first line.
    starts: Vec<usize>,
    /// Some lines end in LF and others in CRLF.
    mixed: bool,
}

fn line_end(crlf: bool) -> &'static [u8] {
    if crlf { b"\r\n" } else { b"\n" }
}

pub fn with_end(line: &[u8], crlf: bool) -> ByteBuf {
    ByteBuf::from([line, line_end(crlf)].concat())
}

pub fn without_end(line: &[u8]) -> &[u8] {
    match line {
        [text @ .., b'\r', b'\n'] | [text @ .., b'\n'] | text => text,
    }
}

pub fn block_of(bytes: &[u8]) -> Block {
    let text = Text::new(bytes.to_vec());
    text.block(0..text.len())
}

/// Lines as a diff shows them.
pub fn joined<'a>(lines: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    lines.into_iter().flat_map(|line| line.iter().chain(b"\n")).copied().collect()
}

pub fn lines_of(block: &Block) -> impl Iterator<Item = &[u8]> {
    block.iter().map(|line| &line[..])
}

impl Text {
    pub fn new(bytes: Vec<u8>) -> Self {
        let mut end = if bytes.starts_with(BOM) { BOM.len() } else { 0 };
        let mut starts = vec![end];
        let mut ends_seen = [false; 2];
        for line in bytes[end..].split_inclusive(|byte| *byte == b'\n') {
            end += line.len();
            starts.push(end);
            ends_seen[usize::from(line.ends_with(b"\r\n"))] |= line.ends_with(b"\n");
        }
        Self { bytes, starts, mixed: ends_seen == [true; 2] }
    }

    /// A text with this one's byte order mark and other lines, which come with their line ends. A line that has none
    /// gets one, unless it is the last and the text is not to be `ended`.
    pub fn with_lines<'a>(&self, lines: impl IntoIterator<Item = &'a [u8]>, ended: bool, crlf: bool) -> Self {
        let mut bytes = self.bytes[..self.starts[0]].to_vec();
        let mut last_start = bytes.len();
        for line in lines {
            last_start = bytes.len();
            bytes.extend(line);
            if !line.ends_with(b"\n") {
                bytes.extend(line_end(crlf));
            }
        }
        // An empty line without its end would be no line at all.
        let bare = bytes[last_start..].strip_suffix(line_end(crlf)).filter(|bare| !ended && !bare.is_empty());
        bytes.truncate(bare.map_or(bytes.len(), |bare| last_start + bare.len()));
        Self::new(bytes)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// With its line end, if it has one.
    pub fn whole_line(&self, at: usize) -> &[u8] {
        &self.bytes[self.starts[at]..self.starts[at + 1]]
    }

    pub fn line(&self, at: usize) -> &[u8] {
        without_end(self.whole_line(at))
    }

    pub fn lines(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.len()).map(|at| self.line(at))
    }

    pub fn block(&self, range: Range<usize>) -> Block {
        range.map(|at| ByteBuf::from(self.line(at))).collect()
    }

    /// Whether this line ends in CRLF. `None` if there is no such line, or it has no end.
    pub fn is_crlf(&self, at: usize) -> Option<bool> {
        let line = (at < self.len()).then(|| self.whole_line(at))?;
        line.ends_with(b"\n").then(|| line.ends_with(b"\r\n"))
    }

    pub fn has_mixed_ends(&self) -> bool {
        self.mixed
    }

    pub fn layout(&self) -> Layout {
        let lines = self.len();
        Layout { lines, ended: lines == 0 || self.bytes.ends_with(b"\n"), crlf: self.is_crlf(0) == Some(true) }
    }
}
