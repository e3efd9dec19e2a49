//! Text for the files that composite kinds write, in which what a site says stays text.

use std::fmt::Write;

pub const UNITS: &str = "/etc/systemd/system";
pub const HEADER: &str = "# Holdfast manages this file, and repairs changes to it.\n";

/// One word of a unit's command line, in which systemd expands nothing.
pub fn quote_word(word: &str) -> String {
    quote_path(word).replace('$', "$$")
}

/// One of a unit's list of paths, where `$` has no meaning. systemd reads a control character only in a command line.
pub fn quote_path(path: &str) -> String {
    let mut quoted = String::from('"');
    for letter in path.chars() {
        match letter {
            '"' | '\\' => quoted.extend(['\\', letter]),
            '%' => quoted.push_str("%%"),
            _ if letter.is_ascii_control() => drop(write!(quoted, "\\x{:02x}", u32::from(letter))),
            _ => quoted.push(letter),
        }
    }
    quoted + "\""
}
