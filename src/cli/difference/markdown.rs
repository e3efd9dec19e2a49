//! A difference as Markdown. Whatever comes from a site is inside code, so it cannot format, link or mention.

use super::layout::{self, Block, Word};
use crate::cli::output::harmless;
use crate::preview::{ChangeKind, FieldChange};

/// GitHub takes a comment of 65,536 characters.
const LONGEST: usize = 65_000;
const MOST_DIFF_LINES: usize = 200;

pub fn write(blocks: &[Block]) -> String {
    let whole = within_limit(blocks.iter());
    whole.or_else(|_| {
        let brief = within_limit(blocks.iter().filter(|block| !matches!(block, Block::Fields(_))));
        brief.map(|text| text + "\n**The changed values are left out, for length.** `holdfast diff` prints them.\n")
    })
    .unwrap_or_else(|start| start + "\n**The changed values and the rest of the list are left out, for length.** `holdfast diff` prints all.\n")
}

/// All of the blocks, or else as many as fit.
fn within_limit<'a>(blocks: impl Iterator<Item = &'a Block<'a>>) -> Result<String, String> {
    let (mut out, mut in_list) = (String::new(), false);
    for block in blocks {
        let is_item = matches!(block, Block::Item(..));
        let gap = if out.is_empty() || (in_list && is_item) { "" } else { "\n" };
        let text = match block {
            Block::Title(words) => format!("### {}\n", line(words)),
            Block::Heading(words) => format!("#### {}\n", line(words)),
            Block::Paragraph(words) => format!("{}\n", line(words)),
            Block::Item(Some(ChangeKind::Dropped), words) => format!("- **dropped** {}\n", line(words)),
            Block::Item(what, words) => format!("- {} {}\n", what.map_or("**error**", ChangeKind::as_str), line(words)),
            Block::Fields(fields) => fenced(fields),
        };
        if out.len() + text.len() > LONGEST {
            return Err(out);
        }
        out.extend([gap, &text]);
        in_list = is_item;
    }
    Ok(out)
}

/// More backticks than `text` has in a row, and at least `least`.
fn backticks(text: &str, least: usize) -> String {
    let longest = text.split(|letter| letter != '`').map(str::len).max().unwrap_or(0);
    "`".repeat(least.max(longest + 1))
}

fn line(words: &[Word]) -> String {
    let word = |word: &Word| match word {
        Word::Own(text) => text.clone(),
        Word::Quoted(text) => {
            let (text, marks) = (harmless(text), backticks(text, 1));
            let pad = if text.is_empty() || text.contains('`') { " " } else { "" };
            format!("{marks}{pad}{text}{pad}{marks}")
        }
    };
    words.iter().map(word).collect()
}

fn fenced(fields: &[FieldChange]) -> String {
    let mut text = String::new();
    for field in fields {
        let diff = field.diff.as_deref().map(layout::hunks).unwrap_or_default();
        let (headline, mut lines) = (layout::headline(field), diff.split_terminator('\n'));
        for line in std::iter::once(headline.as_str()).chain(lines.by_ref().take(MOST_DIFF_LINES)) {
            text.extend([&harmless(line), "\n"]);
        }
        text.extend(Some(lines.count()).filter(|more| *more > 0).map(|more| format!("({more} more lines)\n")));
    }
    let fence = backticks(&text, 3);
    format!("{fence}diff\n{text}{fence}\n")
}
