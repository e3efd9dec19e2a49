//! `/etc/holdfast/config.yaml`: one flat map of settings. A key that is not a setting is an error, so that a typing
//! mistake never silently turns a safeguard off.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Read};
use std::path::PathBuf;

use saphyr_parser::{Event, Parser, ScalarStyle};

use super::failure::{Failure, Result};

const DEFAULT_PATH: &str = "/etc/holdfast/config.yaml";
const MAX_BYTES: u64 = 1 << 20;

#[derive(Debug, PartialEq)]
pub struct Entry {
    /// The items of a list are joined with commas. Empty when the key has no value.
    pub value: String,
    pub line: usize,
}

pub struct ConfigFile {
    pub path: PathBuf,
    entries: BTreeMap<String, Entry>,
}

type Mistake = (usize, String);

impl ConfigFile {
    pub fn load(known: &[&str]) -> Result<Self> {
        let named = std::env::var_os("HOLDFAST_CONFIG").filter(|path| !path.is_empty());
        let path = PathBuf::from(named.clone().unwrap_or(DEFAULT_PATH.into()));
        let mut text = String::new();
        match std::fs::File::open(&path).and_then(|file| file.take(MAX_BYTES).read_to_string(&mut text)) {
            Ok(len) if len as u64 == MAX_BYTES => {
                return Err(Failure::usage(format!("{} is 1 MiB or more; is it the config file?", path.display())));
            }
            Ok(_) => {}
            // A file that only root may read is about root's agent.
            Err(error)
                if named.is_none() && matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {}
            Err(error) => {
                return Err(Failure::usage(format!("cannot read the config file {}: {error}", path.display())));
            }
        }
        match parse(&text, known) {
            Ok(entries) => Ok(Self { path, entries }),
            Err((line, message)) => Err(Failure::usage(format!("{}:{line}: {message}", path.display()))),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Entry> {
        self.entries.get(key).filter(|entry| !entry.value.is_empty())
    }
}

fn parse(text: &str, known: &[&str]) -> Result<BTreeMap<String, Entry>, Mistake> {
    let mut events = Parser::new_from_str(text.trim_start_matches('\u{feff}')).map(|event| match event {
        Ok((event, span)) => Ok((event, span.start.line())),
        Err(error) => Err((error.marker().line(), error.info().to_owned())),
    });
    let mut entries: BTreeMap<String, Entry> = BTreeMap::new();
    let mut in_map = false;
    while let Some((event, line)) = events.next().transpose()? {
        match event {
            Event::MappingStart(..) if !in_map => in_map = true,
            Event::MappingEnd => in_map = false,
            Event::Scalar(key, ..) if in_map => {
                let key = setting_named(&key, known).map_err(|message| (line, message))?;
                let value = value(&mut events, &key)?.ok_or((line, format!("{key} takes one plain value")))?;
                if let Some(first) = entries.insert(key.clone(), Entry { value, line }) {
                    return Err((line, format!("{key} is set twice; it is on line {} too", first.line)));
                }
            }
            Event::Scalar(text, style, ..) if is_null(&text, style) => {}
            Event::StreamStart | Event::StreamEnd | Event::DocumentStart(_) | Event::DocumentEnd => {}
            _ => return Err((line, "expected a setting, such as `poll: 60s`".to_owned())),
        }
    }
    Ok(entries)
}

fn setting_named(key: &str, known: &[&str]) -> Result<String, String> {
    let name = key.replace('-', "_");
    if known.contains(&name.as_str()) {
        return Ok(name);
    }
    let near = known.iter().map(|known| (strsim::jaro_winkler(known, &name), known)).max_by(|a, b| a.0.total_cmp(&b.0));
    Err(match near.filter(|(likeness, _)| *likeness > 0.8) {
        Some((_, near)) => format!("{key:?} is not a setting; did you mean {near}?"),
        None => format!("{key:?} is not a setting; the settings are {}", known.join(", ")),
    })
}

fn value<'a>(
    events: &mut impl Iterator<Item = Result<(Event<'a>, usize), Mistake>>,
    key: &str,
) -> Result<Option<String>, Mistake> {
    match events.next().transpose()? {
        Some((Event::Scalar(text, style, ..), _)) if is_null(&text, style) => Ok(Some(String::new())),
        Some((Event::Scalar(text, ..), _)) => Ok(Some(text.trim_end().to_owned())),
        Some((Event::SequenceStart(..), _)) if matches!(key, "etcd" | "allowed_hosts") => {
            let mut items = Vec::new();
            loop {
                match events.next().transpose()? {
                    Some((Event::Scalar(text, ..), _)) => items.push(text),
                    Some((Event::SequenceEnd, _)) => return Ok(Some(items.join(","))),
                    _ => return Ok(None),
                }
            }
        }
        _ => Ok(None),
    }
}

fn is_null(text: &str, style: ScalarStyle) -> bool {
    style == ScalarStyle::Plain && matches!(text, "" | "~" | "null" | "Null" | "NULL")
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: &[&str] = &["poll", "allowed_signers", "etcd"];

    #[test]
    fn a_file_saved_on_windows_reads_like_a_clean_one() {
        let clean = parse("poll: 5s\nallowed_signers: /a\netcd: a,b\n", KNOWN).unwrap();
        let typed = parse("\u{feff}poll: \"5s\"\r\nallowed-signers: '/a' # keys\r\netcd: [a, b]\r\n\r\n", KNOWN);
        assert_eq!(typed.unwrap(), clean);
        assert_eq!(clean["etcd"], Entry { value: "a,b".into(), line: 3 });
    }

    #[test]
    fn a_file_of_comments_sets_nothing() {
        for text in ["", "# poll: 5s\n", "---\n# nothing\n"] {
            assert!(parse(text, KNOWN).unwrap().is_empty(), "{text:?}");
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (text, line, says) in [
            ("poll: 1s\nallowed_signer: x\n", 2, "did you mean allowed_signers?"),
            ("poll: 1s\n\npoll: 2s\n", 3, "on line 1 too"),
            ("poll:\n  every: 1s\n", 1, "one plain value"),
            ("poll: [1s]\n", 1, "one plain value"),
            ("poll=1s\n", 1, "expected a setting"),
        ] {
            let mistake = parse(text, KNOWN).unwrap_err();
            assert!(mistake.0 == line && mistake.1.contains(says), "{text:?}: {mistake:?}");
        }
    }
}
