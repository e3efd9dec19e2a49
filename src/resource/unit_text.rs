//! Text for the files that composite kinds write, in which what a site says stays text, and the way back from it.

use std::fmt::Write;

use anyhow::Result;

pub const UNITS: &str = "/etc/systemd/system";
const SIZE_LIMIT: u64 = 16 << 20;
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

pub fn read(path: &str) -> Result<Option<String>> {
    crate::host::fs::read_text(path.as_ref(), SIZE_LIMIT)
}

/// The values of a key in a unit that a composite kind wrote.
pub fn settings<'a>(unit: &'a str, key: &'a str) -> impl Iterator<Item = &'a str> {
    unit.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='))
}

/// The words of a command line, each of which is bare or as [`quote_word`] gives it.
pub fn words(line: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut rest = line.trim_start();
    while !rest.is_empty() {
        let (word, after) = unquote(rest).unwrap_or_else(|| {
            let (word, after) = rest.split_once(' ').unwrap_or((rest, ""));
            (word.to_owned(), after)
        });
        words.push(word.replace("$$", "$").replace("%%", "%"));
        rest = after.trim_start();
    }
    words
}

/// The variables of an [`environment_file`].
pub fn variables_in(file: &str) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    let mut rest = file.strip_prefix(HEADER).unwrap_or(file);
    while let Some((name, (value, after))) = rest.split_once('=').and_then(|(name, it)| Some((name, unquote(it)?))) {
        variables.push((name.trim().to_owned(), value));
        rest = after;
    }
    variables
}

/// What is in the quotes that `text` starts with, and what follows them.
fn unquote(text: &str) -> Option<(String, &str)> {
    let mut letters = text.strip_prefix('"')?.chars();
    let mut inner = String::new();
    loop {
        inner.push(match letters.next()? {
            '"' => return Some((inner, letters.as_str())),
            '\\' => match letters.next()? {
                'x' => u8::from_str_radix(&letters.by_ref().take(2).collect::<String>(), 16).ok()?.into(),
                escaped => escaped,
            },
            letter => letter,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_is_read_back_as_it_was_written() {
        let letters = ['a', 'x', '4', ' ', '"', '\\', '$', '%', '\n', '=', '#', 'é'];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let mut text =
                || (0..random.usize(..7)).map(|_| letters[random.usize(..letters.len())]).collect::<String>();
            let texts = [text(), text()];
            assert_eq!(
                words(&format!("{} bare  {}", quote_word(&texts[0]), quote_word(&texts[1]))),
                [&texts[0], "bare", &texts[1]]
            );
            let env = texts.map(|value| ("NAME".to_owned(), value));
            assert_eq!(variables_in(&environment_file(&env)), env);
        }
    }
}
