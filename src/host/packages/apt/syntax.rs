//! Debian's names, versions and control files.

pub fn canonical_name(name: &str) -> Result<String, String> {
    let name = name.to_ascii_lowercase();
    let (bare, architecture) = name.split_once(':').unwrap_or((&name, "any"));
    // apt reads a final minus as an order to remove.
    let is_word = |word: &str, more: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !word.ends_with('-')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    if is_word(bare, "+.-_") && is_word(architecture, "-") {
        return Ok(name);
    }
    Err(format!(
        "{name:?} is not a package's name; use letters, digits, `+`, `.` and `-`, and put a version in `version`"
    ))
}

pub fn is_version(text: &str) -> bool {
    let stem = text.strip_suffix('*').unwrap_or(text);
    stem.starts_with(|c: char| c.is_ascii_digit())
        && !text.ends_with('-')
        && stem.chars().all(|c| c.is_ascii_alphanumeric() || ".+-~:".contains(c))
}

/// An epoch of 0 is the same as none, and apt knows the version only without it.
pub fn without_zero_epoch(version: &str) -> &str {
    version.strip_prefix("0:").unwrap_or(version)
}

/// Whether a version is the one wanted, which may end in `*`.
pub fn version_matches(wanted: &str, version: &str) -> bool {
    let [wanted, version] = [wanted, version].map(without_zero_epoch);
    wanted.strip_suffix('*').map_or(wanted == version, |start| version.starts_with(start))
}

/// A name without its architecture.
pub fn bare(name: &str) -> &str {
    name.split(':').next().unwrap_or(name)
}

/// The first line of a field in one stanza of a control file; empty if there is no such field.
pub fn field<'a>(stanza: &'a str, name: &str) -> &'a str {
    stanza.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
}

/// One entry of a field such as `Depends`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Relation {
    pub name: String,
    /// An operator such as `<<`, and a version.
    pub bound: Option<(String, String)>,
    /// It is one of several that would each do.
    pub is_alternative: bool,
}

impl Relation {
    /// It rules out versions that are too new.
    pub fn is_upper_bound(&self) -> bool {
        self.bound.as_ref().is_some_and(|(operator, _)| !operator.starts_with('>'))
    }
}

/// The entries of these fields of a stanza.
pub fn relations(stanza: &str, fields: &[&str]) -> Vec<Relation> {
    let mut relations = Vec::new();
    for clause in fields.iter().flat_map(|name| field(stanza, name).split(',')) {
        for entry in clause.split('|').map(str::trim).filter(|entry| !entry.is_empty()) {
            let (name, bound) = entry.split_once('(').unwrap_or((entry, ""));
            let bound = bound.trim_end_matches(')').trim();
            let version = bound.trim_start_matches(['<', '=', '>']);
            let operator = &bound[..bound.len() - version.len()];
            relations.push(Relation {
                name: bare(name.trim()).to_owned(),
                bound: (!operator.is_empty()).then(|| (operator.to_owned(), version.trim().to_owned())),
                is_alternative: clause.contains('|'),
            });
        }
    }
    relations
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_an_option_a_pattern_a_file_or_an_order_to_remove() {
        for name in ["g++", "libc6:i386", "python3.11", "0ad"] {
            assert_eq!(canonical_name(name).unwrap(), name);
        }
        assert_eq!(canonical_name("NGINX").unwrap(), "nginx");
        for name in ["", "-y", "ssh-", "ssh:amd64-", "a*", "~i", "./a.deb", "a=1", "a/sid", "a b", "a\nb", "a'", "a:"] {
            assert!(canonical_name(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_version_is_exact_or_a_start() {
        assert!(["1.10", "1:2.3~rc1+deb12u1-9", "1.22.*", "1.2-*"].into_iter().all(is_version));
        assert!(!["", "latest", "*", "1-", ">=1", "1 2", "1*2"].into_iter().any(is_version));
        assert!(version_matches("1.22.*", "1.22.1-9") && version_matches("0:1.0", "1.0"));
        assert!(!version_matches("1.1", "1.10") && !version_matches("1.0", "1:1.0"));
    }

    #[test]
    fn relations_keep_their_bounds_and_alternatives() {
        let stanza = "Pre-Depends: a:any (>= 1:2)\nDepends: b(<<3~), c | d (= 1)\nDescription: x\n Depends: no";
        let found = relations(stanza, &["Depends", "Pre-Depends"]);
        let seen: Vec<_> = found.iter().map(|it| (&*it.name, it.is_upper_bound(), it.is_alternative)).collect();
        assert_eq!(seen, [("b", true, false), ("c", false, true), ("d", true, true), ("a", false, false)]);
        assert_eq!(found[3].bound, Some((">=".into(), "1:2".into())));
    }
}
