//! Writing YAML that reads back as exactly the text that was given, and that people would have typed.

/// The site would take it for a template.
fn is_template(text: &str) -> bool {
    text.contains("{{") || text.contains("{%")
}

fn tag(text: &str) -> &'static str {
    if is_template(text) { "!raw " } else { "" }
}

/// YAML forbids these, folds them, or an editor would not show them.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Text on one line, good as a key, a value or an item of a list.
pub fn scalar(text: &str) -> String {
    let is_word = text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+@".contains(c))
        && !["null", "true", "false"].iter().any(|word| text.eq_ignore_ascii_case(word));
    if is_word {
        return text.to_owned();
    }
    let mut quoted = format!("{}\"", tag(text));
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if needs_escape(c) => quoted += &format!("\\u{:04x}", u32::from(c)),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

/// A file's text: as a block under `indent` where that is unambiguous, and otherwise quoted.
pub fn content(text: &str, indent: &str) -> String {
    let (body, chomping) = text.strip_suffix('\n').map_or((text, "-"), |body| (body, ""));
    let fits_a_block = body.contains('\n')
        && body.trim_start_matches('\n').starts_with(|c: char| !c.is_whitespace())
        && !body.rsplit('\n').next().unwrap_or_default().trim().is_empty()
        && !body.contains(|c| needs_escape(c) && !matches!(c, '\n' | '\t'));
    if !fits_a_block {
        return scalar(text);
    }
    let lines =
        body.split('\n').map(|line| if line.is_empty() { "\n".to_owned() } else { format!("\n{indent}{line}") });
    format!("{}|{chomping}{}", tag(text), lines.collect::<String>())
}

/// A key with its colon. YAML takes a long one only in its explicit form.
pub fn key(text: &str, indent: &str) -> String {
    const MAX_IMPLICIT: usize = 1000;
    match scalar(text) {
        key if key.len() > MAX_IMPLICIT => format!("? {key}\n{indent}:"),
        key => key + ":",
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use saphyr_parser::{Event, Parser};

    use super::*;

    fn scalars(yaml: &str) -> Vec<(String, bool)> {
        let events =
            Parser::new_from_str(yaml).map(|event| event.unwrap_or_else(|error| panic!("{error}: {yaml:?}")).0);
        let scalar = |event| match event {
            Event::Scalar(text, _, _, tag) => Some((text.to_string(), tag.is_some())),
            _ => None,
        };
        events.filter_map(scalar).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn any_text_reads_back_the_same(text in "([a\n\n \t#:-]|\\{\\{|---|\\.\\.\\.|[\r\"\\\\\u{0}\u{85}\u{a0}\u{feff}é]?){0,12}") {
            let yaml = format!("top:\n  {}\n    content: {}\n    mode: x\n", key(&text, "  "), content(&text, "      "));
            let read = scalars(&yaml);
            let same = (text.clone(), is_template(&text));
            prop_assert_eq!((&read[1], &read[3], read.len()), (&same, &same, 6));
        }
    }

    #[test]
    fn ordinary_text_is_written_as_people_write_it() {
        assert_eq!(["/etc/motd", "no", "1.10", "null"].map(scalar), ["/etc/motd", "no", "\"1.10\"", "\"null\""]);
        assert_eq!(content("a\n\n  {{ b }}\n", "  "), "!raw |\n  a\n\n    {{ b }}");
        let long = "/a".repeat(900);
        assert_eq!(scalars(&format!("top:\n  {}\n    mode: x\n", key(&long, "  ")))[1].0, long);
    }
}
