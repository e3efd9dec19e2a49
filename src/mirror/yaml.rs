//! The little YAML that the mirror writes and the fleet reads: maps of text, one field to a line.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Result, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle};

/// YAML allows a key on the line of its value only up to 1,024 characters.
const LONGEST_INLINE_KEY: usize = 1000;
const DEEPEST: usize = 8;

/// Appends `key: value` at this depth.
pub fn field(out: &mut String, depth: usize, key: &str, value: &str) {
    open(out, depth, key);
    out.push(' ');
    scalar(out, value);
    out.push('\n');
}

/// Appends `key:`, for the caller to end.
pub fn open(out: &mut String, depth: usize, key: &str) {
    let indent = "  ".repeat(depth);
    out.push_str(&indent);
    let start = out.len();
    scalar(out, key);
    if out.len() - start > LONGEST_INLINE_KEY {
        out.insert_str(start, "? ");
        out.push('\n');
        out.push_str(&indent);
    }
    out.push(':');
}

fn scalar(out: &mut String, text: &str) {
    if is_plain(text) {
        return out.push_str(text);
    }
    out.push('"');
    for char in text.chars() {
        match char {
            '"' | '\\' => out.extend(['\\', char]),
            '\n' => out.push_str("\\n"),
            _ if is_unprintable(char) => drop(write!(out, "\\u{:04x}", u32::from(char))),
            _ => out.push(char),
        }
    }
    out.push('"');
}

/// Whether the character would break a line or steer a terminal.
pub fn is_unprintable(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether the text means the same without quotes. `true` and `12` do; `0644` and `1.10` would not.
fn is_plain(text: &str) -> bool {
    let is_count = text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_digit()) && !text.starts_with('0');
    let is_numeric = text.starts_with(|char: char| char.is_ascii_digit())
        && (text.starts_with("0x") || text.bytes().all(|byte| b"0123456789.:_+-eEoTZ ".contains(&byte)));
    text.starts_with(|char: char| char.is_ascii_alphanumeric() || char == '/')
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/.:_+-@=,;() ".contains(&byte))
        && !text.ends_with([':', ' '])
        && !text.contains(": ")
        && (is_count || !is_numeric)
        && !["null", "yes", "no", "on", "off"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// The text of every field by its dotted path. Nulls and lists are left out, and aliases are refused.
pub fn flatten(text: &str) -> Result<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    // For each open map, the key that waits for its value.
    let mut keys: Vec<Option<String>> = Vec::new();
    let mut skipping = 0;
    for event in Parser::new_from_str(text.trim_start_matches('\u{feff}')) {
        let Ok((event, _)) = event else { bail!("it is not YAML") };
        ensure!(keys.len() + skipping <= DEEPEST, "it is nested too deeply");
        match (event, keys.last_mut()) {
            (Event::Alias(_), _) => bail!("it has an alias"),
            (Event::SequenceStart(..), _) => skipping += 1,
            (Event::MappingStart(..), _) if skipping > 0 => skipping += 1,
            (Event::SequenceEnd | Event::MappingEnd, key) if skipping > 0 => {
                skipping -= 1;
                key.filter(|_| skipping == 0).map(Option::take);
            }
            _ if skipping > 0 => {}
            (Event::MappingStart(..), _) => keys.push(None),
            (Event::MappingEnd, _) => {
                keys.pop();
                keys.last_mut().map(Option::take);
            }
            (Event::Scalar(text, ..), Some(key @ None)) => *key = Some(text.into_owned()),
            (Event::Scalar(text, style, ..), Some(_)) => {
                if style != ScalarStyle::Plain || !matches!(&*text, "" | "~" | "null") {
                    let path = keys.iter().flatten().map(String::as_str).collect::<Vec<_>>().join(".");
                    fields.insert(path, text.into_owned());
                }
                keys.last_mut().map(Option::take);
            }
            _ => {}
        }
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_is_read_back_as_written(key in "[ -~]{0,6}|(?s).{0,20}|x{1100}", value in "[a0:# -]{0,5}|null|(?s).{0,20}") {
            let mut text = String::new();
            field(&mut text, 0, &key, &value);
            prop_assert_eq!(flatten(&text).unwrap(), BTreeMap::from([(key, value)]));
        }
    }

    #[test]
    fn text_that_another_reader_would_take_for_a_number_is_quoted() {
        for text in ["0644", "1.10", "1e5", "0x1f", "12:30", "no", ""] {
            assert!(!is_plain(text), "{text}");
        }
        for text in ["file:/etc/motd", "200", "true", "3fa9c1", "not installed"] {
            assert!(is_plain(text), "{text}");
        }
    }

    #[test]
    fn lists_and_nulls_are_passed_over() {
        let fields = flatten("a: [1, {b: 2}]\nc:\n  d: 3\n  e:\nf: 4\n").unwrap();
        assert_eq!(fields, [("c.d", "3"), ("f", "4")].map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    }
}
