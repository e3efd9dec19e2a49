//! Adding and removing the members of a map between braces, which JSON, TOML and YAML all have.

use crate::resource::edit::text::Text;
use crate::resource::edit::tree::{Braces, Output};
use crate::resource::edit::value::{Notation, Value};

/// Adds members after the last, laid out as that one is. `on_own_line` writes a member that has this indentation.
pub fn add(
    text: &Text,
    braces: &Braces,
    pairs: &[(String, Value)],
    notation: &Notation,
    on_own_line: impl Fn(&str, &Value, &str) -> String,
    out: &mut Output,
) {
    let Some(last) = braces.members.last() else { return out.insert(braces.open + 1, notation.pairs(pairs)) };
    let Some(indent) = text.indent_before(last.start) else {
        let members = pairs.iter().map(|(key, value)| [notation.comma, &notation.pair(key, value)].concat());
        return out.insert(last.end, members.collect::<String>());
    };
    let lines = pairs.iter().map(|(key, value)| [text.eol, indent, &on_own_line(key, value, indent)].concat());
    let mut lines = lines.collect::<Vec<_>>().join(",");
    let comma = comma_after(text, last.end);
    match comma {
        Some(_) => lines.push(','),
        None => out.insert(last.end, ","),
    }
    let end = comma.map_or(last.end, |comma| comma + 1);
    out.insert(if ends_line(text, end) { text.content_end(end) } else { end }, lines);
}

/// Removes the members that `goes` picks by where they start.
pub fn remove(text: &Text, braces: &Braces, goes: impl Fn(usize) -> bool, out: &mut Output) {
    let mut survivor = None;
    for member in &braces.members {
        if !goes(member.start) {
            survivor = Some(member);
            continue;
        }
        let comma = comma_after(text, member.end);
        let adjacent_comma = comma.filter(|comma| *comma == text.skip_blanks(member.end));
        let end = adjacent_comma.map_or(member.end, |comma| comma + 1);
        let before = text.skip_blanks_back(member.start);
        out.remove(match text.indent_before(member.start) {
            Some(_) if ends_line(text, end) => before..text.line_end(end),
            // The closing brace goes up to the line above, unless a comment there would swallow it.
            Some(_) if comma.is_none() && text.bytes[..before].trim_ascii_end().ends_with(b",") => {
                text.bytes[..before].trim_ascii_end().len()..end
            }
            None if survivor.is_some() => before..end,
            _ => member.start..text.skip_blanks(end),
        });
        comma.into_iter().for_each(|comma| out.remove(comma..comma + 1));
    }
    if let (Some(survivor), Some(last)) = (survivor, braces.members.last())
        && comma_after(text, last.end).is_none()
        && let Some(comma) = comma_after(text, survivor.end)
    {
        out.remove(comma..comma + 1);
    }
}

/// Nothing but a comment follows on the line.
fn ends_line(text: &Text, at: usize) -> bool {
    matches!(text.bytes[text.skip_blanks(at)..], [] | [b'\r' | b'\n' | b'#', ..] | [b'/', b'/', ..])
}

/// The comma that follows, past any space and comments.
fn comma_after(text: &Text, mut at: usize) -> Option<usize> {
    loop {
        at = text.skip_blanks(at);
        match &text.bytes[at..] {
            [b',', ..] => return Some(at),
            [b'/', b'*', comment @ ..] => at += comment.windows(2).position(|pair| pair == b"*/")? + 4,
            [_, ..] if ends_line(text, at) => at = text.line_end(at),
            _ => return None,
        }
    }
}
