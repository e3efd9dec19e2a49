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

/// systemd passes over a variable with any other name.
pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

/// For `EnvironmentFile=`. The variables are kept out of the unit, since systemd shows every user what a unit says.
pub fn environment_file<'a>(env: impl IntoIterator<Item = &'a (String, String)>) -> String {
    let line =
        |(name, value): &(String, String)| format!("{name}=\"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\""));
    std::iter::once(HEADER.to_owned()).chain(env.into_iter().map(line)).collect()
}
