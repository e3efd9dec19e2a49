//! Writing YAML text that reads back exactly as it was given.

use std::fmt::Write;

/// YAML allows a key on the line of its value only up to 1,024 characters.
const LONGEST_INLINE_KEY: usize = 1000;

/// Who reads the YAML. That decides which text needs quotes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// For any YAML reader, in block maps only. These bytes are in the mirror's commits, so they must never change.
    Mirror,
    /// For Holdfast's own site reader and for people, in flow lists too. Text that looks like a template gets `!raw`.
    Site,
}

impl Dialect {
    /// Text on one line, good as a key, a value or an item of a list.
    pub fn scalar(self, text: &str) -> String {
        let mut out = String::new();
        self.push_scalar(&mut out, text);
        out
    }

    fn push_scalar(self, out: &mut String, text: &str) {
        if self.is_plain(text) {
            return out.push_str(text);
        }
        out.extend([self.tag(text), "\""]);
        for char in text.chars() {
            match char {
                '"' | '\\' | '\n' => out.extend(char.escape_default()),
                '\r' | '\t' if self == Self::Site => out.extend(char.escape_default()),
                _ if self.needs_escape(char) => drop(write!(out, "\\u{:04x}", u32::from(char))),
                _ => out.push(char),
            }
        }
        out.push('"');
    }

    /// A key with its colon. A long one takes the explicit form, whose second line starts with `indent`.
    pub fn key(self, text: &str, indent: &str) -> String {
        let mut out = String::new();
        self.push_key(&mut out, text, indent);
        out
    }

    pub fn push_key(self, out: &mut String, text: &str, indent: &str) {
        let start = out.len();
        self.push_scalar(out, text);
        if out.len() - start > LONGEST_INLINE_KEY {
            out.insert_str(start, "? ");
            out.extend(["\n", indent]);
        }
        out.push(':');
    }

    /// Appends the line `key: value`.
    pub fn field(self, out: &mut String, indent: &str, key: &str, value: &str) {
        out.push_str(indent);
        self.push_key(out, key, indent);
        out.push(' ');
        self.push_scalar(out, value);
        out.push('\n');
    }

    /// Text of many lines: as a block under `indent` where that is unambiguous, and otherwise quoted.
    pub fn block(self, text: &str, indent: &str) -> String {
        let (body, chomping) = text.strip_suffix('\n').map_or((text, "-"), |body| (body, ""));
        let fits_a_block = body.contains('\n')
            && body.trim_start_matches('\n').starts_with(|char: char| !char.is_whitespace())
            && !body.rsplit('\n').next().unwrap_or_default().trim().is_empty()
            && !body.contains(|char| self.needs_escape(char) && !matches!(char, '\n' | '\t'));
        if !fits_a_block {
            return self.scalar(text);
        }
        let indented = |line: &str| if line.is_empty() { "\n".to_owned() } else { format!("\n{indent}{line}") };
        format!("{}|{chomping}{}", self.tag(text), body.split('\n').map(indented).collect::<String>())
    }

    fn tag(self, text: &str) -> &'static str {
        if self == Self::Site && (text.contains("{{") || text.contains("{%")) { "!raw " } else { "" }
    }

    fn needs_escape(self, char: char) -> bool {
        // An editor does not show the marks that change the direction of text.
        is_unprintable(char) || (self == Self::Site && matches!(char, '\u{2066}'..='\u{2069}'))
    }

    /// Whether the text means the same without quotes.
    fn is_plain(self, text: &str) -> bool {
        let is_made_of = |marks: &[u8]| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || marks.contains(&byte));
        let is_one_of = |words: &[&str]| words.iter().any(|word| text.eq_ignore_ascii_case(word));
        match self {
            Self::Site => {
                text.starts_with(|char: char| char.is_ascii_alphabetic() || char == '/')
                    && is_made_of(b"/._-+@")
                    && !is_one_of(&["null", "true", "false"])
            }
            Self::Mirror => {
                text.starts_with(|char: char| char.is_ascii_alphanumeric() || char == '/')
                    && is_made_of(b"/.:_+-@=,;() ")
                    && !text.ends_with([':', ' '])
                    && !text.as_bytes().windows(2).any(|pair| pair == b": ")
                    && !changes_as_a_number(text)
                    && !is_one_of(&["null", "yes", "no", "on", "off"])
            }
        }
    }
}

/// Whether a reader could take the text for a number or a time and print it otherwise: `0644` and `1.10`, but not `12`.
fn changes_as_a_number(text: &str) -> bool {
    let is_count = text.len() < 16 && text.bytes().all(|byte| byte.is_ascii_digit()) && !text.starts_with('0');
    let is_numeric = text.starts_with(|char: char| char.is_ascii_digit())
        && (text.starts_with("0x") || text.bytes().all(|byte| b"0123456789.:_+-eEoTZ ".contains(&byte)));
    is_numeric && !is_count
}

/// Whether the character would break a line or steer a terminal.
pub fn is_unprintable(char: char) -> bool {
    char.is_control() || matches!(char, '\u{2028}'..='\u{202e}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use saphyr_parser::{Event, Parser};

    use super::Dialect::{Mirror, Site};

    /// Each scalar, and whether it has a tag.
    fn scalars(yaml: &str) -> Vec<(String, bool)> {
        let events =
            Parser::new_from_str(yaml).map(|event| event.unwrap_or_else(|error| panic!("{error}: {yaml:?}")).0);
        let scalar = |event| match event {
            Event::Scalar(text, _, _, tag) => Some((text.to_string(), tag.is_some())),
            _ => None,
        };
        events.filter_map(scalar).collect()
    }

    const AWKWARD: &str = "([a\n\n \t#:-]|\\{\\{|---|\\.\\.\\.|[\r\"\\\\\u{0}\u{85}\u{a0}\u{feff}é]?){0,12}|[ -~]{0,6}|(?s).{0,20}|x{1100}";

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(8), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_text_reads_back_the_same(text in AWKWARD) {
            for dialect in [Mirror, Site] {
                let mut yaml = format!("top:\n  {}\n    content: {}\n", dialect.key(&text, "  "), dialect.block(&text, "      "));
                dialect.field(&mut yaml, "    ", "mode", &text);
                let read = scalars(&yaml);
                let same = (text.clone(), dialect == Site && (text.contains("{{") || text.contains("{%")));
                prop_assert_eq!((&read[1], &read[3], &read[5], read.len()), (&same, &same, &same, 6));
            }
        }
    }

    #[test]
    fn a_site_is_written_as_people_write_it() {
        let written = ["/etc/motd", "no", "1.10", "null", "a\tb"].map(|text| Site.scalar(text));
        assert_eq!(written, ["/etc/motd", "no", "\"1.10\"", "\"null\"", "\"a\\tb\""]);
        assert_eq!(Site.block("a\n\n  {{ b }}\n", "  "), "!raw |\n  a\n\n    {{ b }}");
    }

    #[test]
    fn the_mirror_quotes_what_another_reader_would_take_for_a_number_and_keeps_its_escapes() {
        for text in ["0644", "1.10", "1e5", "0x1f", "12:30", "no", "", "{{ a }}", "\u{2066}"] {
            assert_eq!(Mirror.scalar(text), format!("\"{text}\""));
        }
        for text in ["file:/etc/motd", "200", "true", "3fa9c1", "not installed"] {
            assert_eq!(Mirror.scalar(text), text);
        }
        assert_eq!(Mirror.scalar("\t\r\n\"\\"), r#""\u0009\u000d\n\"\\""#);
    }
}
