//! Everything that is printed. Text from sites, hosts and other nodes passes through [`harmless`], so that it cannot
//! drive a terminal, and a reader that has gone away is not an error.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

use super::failure::{Failure, Result};
use crate::model::shell_word;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const NOTE: Style = AnsiColor::Cyan.on_default();

/// A cell wider than this sticks out, so that one long path does not push a whole column off the screen.
const MAX_COLUMN: usize = 48;

fn is_dangerous(c: char) -> bool {
    // Besides controls, the marks that reorder what a reader sees.
    (c.is_control() && c != '\t') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// One line's worth of text, with control characters spelt out.
pub fn harmless(text: &str) -> Cow<'_, str> {
    if !text.contains(is_dangerous) {
        return text.into();
    }
    let mut safe = String::new();
    for c in text.chars() {
        if is_dangerous(c) { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe.into()
}

pub fn harmless_lines(text: &str) -> String {
    text.split('\n').map(harmless).collect::<Vec<_>>().join("\n")
}

/// Writes to standard output, and tells whether anyone still reads it.
pub fn emit(bytes: &[u8]) -> Result<bool> {
    let mut out = io::stdout().lock();
    match out.write_all(bytes).and_then(|()| out.flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Failure::failed(format!("cannot write to standard output: {error}"))),
    }
}

/// Byte for byte into a file or a pipe, and made harmless on a terminal.
pub fn emit_raw(bytes: &[u8]) -> Result<bool> {
    if io::stdout().is_terminal() {
        emit(harmless_lines(&String::from_utf8_lossy(bytes)).as_bytes())
    } else {
        emit(bytes)
    }
}

/// One JSON value: indented on a terminal, and otherwise one line.
pub fn emit_json(value: &impl Serialize) -> Result<bool> {
    if !io::stdout().is_terminal() {
        return emit((serde_json::to_string(value)? + "\n").as_bytes());
    }
    let mut safe = String::new();
    for c in serde_json::to_string_pretty(value)?.chars().chain(['\n']) {
        if c != '\n' && is_dangerous(c) { safe += &format!("\\u{:04x}", u32::from(c)) } else { safe.push(c) }
    }
    emit(safe.as_bytes())
}

pub fn warn(message: impl Display) {
    let mut text = Text::for_stderr();
    text.push(WARN.bold(), "warning: ").paragraph(message);
    text.eprint();
}

/// A remark beside the result, which scripts that read standard output do not see.
pub fn remark(message: impl Display) {
    let mut text = Text::for_stderr();
    text.paragraph(message);
    text.eprint();
}

/// Styled text on its way to one stream.
#[derive(Default)]
pub struct Text {
    text: String,
    colour: bool,
    /// The other host that it is about.
    host: Option<String>,
}

pub type Cell = (Style, String);

impl Text {
    pub fn new() -> Self {
        Self { colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never, ..Self::default() }
    }

    pub fn for_stderr() -> Self {
        Self { colour: AutoStream::choice(&io::stderr()) != ColorChoice::Never, ..Self::default() }
    }

    /// Commands in hints then have `--host`, so that pasting one does not run it on this machine.
    pub fn about_host(&mut self, host: impl Display) -> &mut Self {
        self.host = Some(host.to_string());
        self
    }

    /// The text, less what only says which host it is about.
    pub fn for_any_host(&self) -> String {
        self.text.replace(&self.host_flag(), "")
    }

    fn host_flag(&self) -> String {
        self.host.as_ref().map(|host| format!(" --host {}", shell_word(host))).unwrap_or_default()
    }

    pub fn push(&mut self, style: Style, text: impl Display) -> &mut Self {
        let style = if self.colour { style } else { PLAIN };
        let _ = write!(self.text, "{style}{}{style:#}", harmless(&text.to_string()));
        self
    }

    pub fn line(&mut self, style: Style, text: impl Display) -> &mut Self {
        self.push(style, text).text.push('\n');
        self
    }

    /// One empty line between two parts, and none before the first.
    pub fn gap(&mut self) -> &mut Self {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
        self
    }

    /// Continues the line with the first of `text`, and indents the others.
    pub fn paragraph(&mut self, text: impl Display) -> &mut Self {
        let text = text.to_string();
        let (first, rest) = text.split_once('\n').unwrap_or((&text, ""));
        self.line(PLAIN, first).block(2, PLAIN, rest)
    }

    pub fn block(&mut self, indent: usize, style: Style, text: &str) -> &mut Self {
        for line in text.lines() {
            self.pad(if line.is_empty() { 0 } else { indent }).line(style, line);
        }
        self
    }

    pub fn diff(&mut self, indent: usize, diff: &str) -> &mut Self {
        let mut in_hunk = false;
        // Split on newlines alone: a carriage return may be the very thing that changed.
        for line in diff.split_terminator('\n') {
            in_hunk |= line.starts_with("@@");
            let style = match line.as_bytes().first() {
                Some(b'@') => NOTE,
                Some(b'+' | b'-') if !in_hunk => DIM,
                Some(b'+') => GOOD,
                Some(b'-') => BAD,
                _ => PLAIN,
            };
            self.pad(indent).line(style, line);
        }
        self
    }

    pub fn row(&mut self, indent: usize, widths: &[usize], cells: &[Cell]) -> &mut Self {
        let mut owed = indent;
        for ((style, cell), width) in cells.iter().zip(widths) {
            if !cell.is_empty() {
                self.pad(std::mem::take(&mut owed)).push(*style, cell);
            }
            owed += if *width == 0 { 0 } else { width.saturating_sub(width_of(cell)) + 2 };
        }
        self.line(PLAIN, "")
    }

    pub fn table(&mut self, indent: usize, rows: &[Vec<Cell>]) -> &mut Self {
        let widths = widths(rows);
        for row in rows {
            self.row(indent, &widths, row);
        }
        self
    }

    /// Labels and their values; those with no value are left out.
    pub fn facts<const N: usize>(&mut self, facts: [(&str, Option<String>); N]) -> &mut Self {
        let rows = facts.into_iter().filter_map(|(label, value)| Some(vec![cell(DIM, label), (PLAIN, value?)]));
        self.table(2, &rows.collect::<Vec<_>>())
    }

    /// What to type next.
    pub fn hint(&mut self, why: &str, command: impl Display) -> &mut Self {
        let host = self.host_flag();
        self.push(PLAIN, why).push(PLAIN, ": ").line(NOTE, format_args!("{command}{host}"))
    }

    fn pad(&mut self, width: usize) -> &mut Self {
        self.text.extend(std::iter::repeat_n(' ', width));
        self
    }

    pub fn print(&self) -> Result<bool> {
        emit(self.text.strip_suffix('\n').filter(|text| text.ends_with('\n')).unwrap_or(&self.text).as_bytes())
    }

    pub fn eprint(&self) {
        // There is nowhere left to report a failure to write an error.
        let _ = io::stderr().write_all(self.text.as_bytes());
    }
}

pub fn cell(style: Style, text: impl Display) -> Cell {
    (style, text.to_string())
}

pub fn heading<const N: usize>(titles: [&str; N]) -> Vec<Cell> {
    titles.map(|title| cell(DIM, title)).into()
}

fn width_of(text: &str) -> usize {
    harmless(text).chars().count()
}

pub fn widths(rows: &[Vec<Cell>]) -> Vec<usize> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, (_, text)) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(width_of(text).min(MAX_COLUMN));
    }
    widths
}

/// "1 file", "2 files".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn first_line(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

pub fn short_commit(commit: &str) -> &str {
    commit.get(..12).unwrap_or(commit)
}

pub fn local_time(at: Timestamp) -> String {
    at.to_zoned_datetime(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// "5m ago" or "in 2h 30m".
pub fn relative(at: Timestamp) -> String {
    let seconds = Timestamp::now().duration_since(at).as_secs();
    // Rounded up for what is to come, so that a pause of an hour does not at once read as 59 minutes.
    let whole = seconds.unsigned_abs() + if seconds <= -60 { 59 } else { 0 };
    let span = match whole {
        0 => return "just now".to_owned(),
        1..60 => format!("{whole}s"),
        60..3600 => format!("{}m", whole / 60),
        3600..172_800 => format!("{}h {}m", whole / 3600, whole % 3600 / 60),
        _ => format!("{}d", whole / 86_400),
    };
    if seconds > 0 { format!("{span} ago") } else { format!("in {span}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelt_out_and_other_text_is_kept() {
        assert_eq!(harmless("a\u{1b}[2J\r\n\u{9b}\u{202e}"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}");
        assert_eq!(harmless("é\t\"x\" \\ 日本"), "é\t\"x\" \\ 日本");
    }

    #[test]
    fn a_table_aligns_its_columns_and_leaves_no_trailing_space() {
        let mut text = Text::default();
        let rows = [["a", "", "long cell", "x"], ["bbb", "", "c", ""]];
        text.table(1, &rows.map(|row| row.map(|text| cell(PLAIN, text)).to_vec()));
        assert_eq!(text.text, " a    long cell  x\n bbb  c\n");
    }
}
