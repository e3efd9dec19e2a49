//! Users' names as git refs and paths. Any text gives a valid one, and two texts never give the same.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::model::Digest;

/// What the branch of every node starts with.
pub const STATE_BRANCHES: &str = "refs/heads/state/";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

/// Leaves room for a digest and a suffix in a file name of 255 bytes.
const LONGEST: usize = 200;

/// The full name of a node's branch. Dots stay where git allows them, since host names have them.
pub fn branch(node: &str) -> String {
    let dots_are_fine = node.split('.').all(|label| !label.is_empty()) && !node.ends_with(".lock");
    let escaped = utf8_percent_encode(node, ESCAPED).to_string();
    let escaped = if dots_are_fine { escaped.replace("%2E", ".") } else { escaped };
    [STATE_BRANCHES, &bounded(node, escaped)].concat()
}

/// The node that a branch is named for.
pub fn node_of(branch: &str) -> Option<String> {
    Some(percent_decode_str(branch.strip_prefix(STATE_BRANCHES)?).decode_utf8_lossy().into_owned())
}

/// A module's file or directory, less the extension. It has no dot, so it is never `.git` or another module's file.
pub(super) fn stem(module: &str) -> String {
    bounded(module, utf8_percent_encode(module, ESCAPED).to_string())
}

fn bounded(name: &str, mut escaped: String) -> String {
    if escaped.is_empty() || escaped.len() > LONGEST {
        escaped.truncate(LONGEST);
        escaped.push('+');
        escaped.push_str(&Digest::of(name.as_bytes()).short());
    }
    escaped
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn ordinary_names_stay_as_they_are() {
        assert_eq!(branch("edge-1.example.org"), "refs/heads/state/edge-1.example.org");
        assert_eq!(stem("web_2"), "web_2");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..Default::default() })]

        #[test]
        fn any_node_name_gives_a_valid_branch_that_names_it(node in r"(\.|\.lock|[a/@{%~^:?*\[\\ \x00\né]|%2E){1,12}") {
            prop_assert!(git2::Reference::is_valid_name(&branch(&node)));
            prop_assert_eq!(node_of(&branch(&node)), Some(node));
        }
    }

    #[test]
    fn empty_and_long_names_fit_in_a_file_name_and_stay_apart() {
        let long = "é.".repeat(400);
        for name in ["", &long] {
            assert!(git2::Reference::is_valid_name(&branch(name)));
            assert!((1..240).contains(&stem(name).len()));
        }
        assert_ne!(branch(&format!("{long}a")), branch(&format!("{long}b")));
    }
}
