//! Names of which only some parts are known, such as that of `secret("db-" ~ facts.hostname)`.

use std::fmt;

use crate::source::{Tree, paths};

/// Stands for any text. No name of a file has it.
const ANY: char = '\0';

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Wildcard(String);

impl Wildcard {
    pub fn any() -> Self {
        Self(ANY.into())
    }

    pub fn exactly(text: &str) -> Self {
        Self(text.to_owned())
    }

    pub fn followed_by(&self, other: &Self) -> Self {
        Self(format!("{}{}", self.0, other.0))
    }

    /// The one name that it matches, if all of it is known.
    pub fn exact(&self) -> Option<&str> {
        (!self.0.contains(ANY)).then_some(&self.0)
    }

    pub fn matches(&self, name: &str) -> bool {
        let mut known = self.0.split(ANY);
        let Some(mut rest) = name.strip_prefix(known.next().unwrap_or_default()) else { return false };
        let Some(last) = known.next_back() else { return rest.is_empty() };
        for part in known {
            let Some((_, after)) = rest.split_once(part) else { return false };
            rest = after;
        }
        rest.ends_with(last)
    }

    /// The files that it may name as a path from `dir`. An unknown part stays within one name of the path.
    pub fn files(&self, tree: &dyn Tree, dir: &str) -> Vec<String> {
        if let Some(exact) = self.exact() {
            return paths::join(dir, exact).into_iter().filter(|path| paths::find_file(tree, path).is_ok()).collect();
        }
        let mut found = vec![String::new()];
        for step in paths::join(dir, &self.0).unwrap_or_default().split('/').map(Self::exactly) {
            let inside = |dir: &String| {
                let names = paths::names(tree, dir).unwrap_or_default().into_iter().filter(|name| step.matches(name));
                names.filter_map(|name| paths::join(dir, &name).ok()).collect::<Vec<_>>()
            };
            found = found.iter().flat_map(inside).collect();
        }
        found.retain(|path| paths::find_file(tree, path).is_ok());
        found
    }
}

impl fmt::Display for Wildcard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.replace(ANY, "*"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(3), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_matches_what_the_same_regex_matches(pattern in "[ab*]{0,5}", name in "[ab]{0,6}") {
            let regex = regex::Regex::new(&format!("^{}$", pattern.replace('*', ".*"))).unwrap();
            prop_assert_eq!(Wildcard(pattern.replace('*', "\0")).matches(&name), regex.is_match(&name));
        }
    }
}
