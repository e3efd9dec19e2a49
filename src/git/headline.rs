//! Text from a remote or for one, made fit for a single line of a message.

use crate::model::yaml::is_unprintable;

/// In characters.
const LONGEST: usize = 500;

/// The first line, short and with nothing that steers a terminal.
pub fn headline(text: &str) -> String {
    let line = text.lines().next().unwrap_or_default();
    line.chars().take(LONGEST).map(|char| if is_unprintable(char) { '\u{fffd}' } else { char }).collect()
}
