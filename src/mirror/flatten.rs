//! Reading a node's report: YAML maps of text, from a branch that anyone with push access may have written.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use saphyr_parser::{Event, Parser, ScalarStyle};

const DEEPEST: usize = 8;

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
            crate::model::yaml::Dialect::Mirror.field(&mut text, "", &key, &value);
            prop_assert_eq!(flatten(&text).unwrap(), BTreeMap::from([(key, value)]));
        }
    }

    #[test]
    fn lists_and_nulls_are_passed_over() {
        let fields = flatten("a: [1, {b: 2}]\nc:\n  d: 3\n  e:\nf: 4\n").unwrap();
        assert_eq!(fields, [("c.d", "3"), ("f", "4")].map(|(key, value)| (key.to_owned(), value.to_owned())).into());
    }
}
