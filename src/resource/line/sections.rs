//! Warnings about a rule with no `above` or `below`, which may reach into the wrong section of its file.

use super::patch::Patch;
use super::text::Text;

/// How many line numbers a warning gives.
const NAMED: usize = 5;

/// Where the sections of a text begin.
#[derive(Debug)]
pub struct Sections {
    /// All that follows it in a configuration of sshd holds only for some connections.
    first_match_block: Option<usize>,
    /// Of a file in INI style.
    last_header: Option<usize>,
    lines: usize,
}

fn opens_match_block(line: &[u8]) -> bool {
    line.trim_ascii().split(u8::is_ascii_whitespace).next().is_some_and(|word| word.eq_ignore_ascii_case(b"Match"))
}

fn is_header(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [b'[', first, .., b']'] if *first != b' ')
}

impl Sections {
    pub fn of(text: &Text) -> Self {
        let last_header = (0..text.len()).rfind(|at| is_header(text.line(*at)));
        Self { first_match_block: text.lines().position(opens_match_block), last_header, lines: text.len() }
    }

    /// For the patch of a rule that is to be present.
    pub fn warnings(&self, patch: &Patch) -> Vec<String> {
        if patch.scope.is_bounded() {
            return Vec::new();
        }
        let mut warnings = Vec::from_iter(removes_others(patch));
        let Some((at, block)) = patch.at.zip(patch.placed.first()) else { return warnings };
        if block.iter().any(|line| opens_match_block(line) || is_header(line)) {
            return warnings;
        }
        if let Some(start) = self.first_match_block.filter(|start| *start < at) {
            warnings.push(format!(
                "it comes after the `Match` on line {}, so it holds only inside a Match block; \
                 add `above: '^\\s*Match\\s'` to make it global",
                start + 1
            ));
        } else if let Some(header) = self.last_header.filter(|_| at == self.lines) {
            warnings.push(format!(
                "it goes at the end of the file, into the section on line {}; choose its section with `below` and `above`",
                header + 1
            ));
        }
        warnings
    }
}

fn removes_others(patch: &Patch) -> Option<String> {
    let others: Vec<usize> = patch.removed().map(|(at, _)| *at).filter(|at| Some(*at) != patch.at).collect();
    let named: Vec<String> = others.iter().take(NAMED).map(|at| (at + 1).to_string()).collect();
    let lines = match others.len() {
        0 => return None,
        1 => format!("line {}", named[0]),
        count if count <= NAMED => format!("lines {}", named.join(", ")),
        count => format!("lines {} and {} more", named.join(", "), count - NAMED),
    };
    Some(format!("it also removes the other matches, on {lines}; to spare other sections, give `below` and `above`"))
}
