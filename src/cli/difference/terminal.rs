//! A difference as text.

use anstyle::Style;

use super::layout::{self, Block, Word};
use crate::cli::output::{BAD, BOLD, GOOD, PLAIN, Text, WARN};
use crate::preview::ChangeKind;

pub fn write(text: &mut Text, blocks: &[Block]) {
    for block in blocks {
        match block {
            Block::Title(words) | Block::Heading(words) => line(text.gap(), BOLD, words),
            Block::Paragraph(words) => line(text, PLAIN, words),
            Block::Item(what, words) => {
                let style = match what {
                    Some(ChangeKind::Added) => GOOD,
                    Some(ChangeKind::Changed) => WARN,
                    Some(ChangeKind::Dropped) | None => BAD,
                };
                line(
                    text.push(style, format_args!("  {:7}  ", what.map_or("error", ChangeKind::as_str))),
                    PLAIN,
                    words,
                );
            }
            Block::Fields(fields) => {
                for field in *fields {
                    text.line(PLAIN, format_args!("      {}", layout::headline(field)));
                    text.diff(8, &field.diff.as_deref().map(layout::hunks).unwrap_or_default());
                }
            }
        }
    }
}

fn line(text: &mut Text, style: Style, words: &[Word]) {
    let words = words.iter().map(|(Word::Own(word) | Word::Quoted(word))| word.as_str());
    text.line(style, words.collect::<String>());
}
