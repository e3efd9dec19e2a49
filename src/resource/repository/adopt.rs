//! Describes a source of apt's: as a repository if Holdfast wrote it, and otherwise as the files that it has.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::paths::{KIND, preference_path};
use crate::host::packages::repository::{SOURCE_PARTS, sources_path};
use crate::resource::unit_text::read;
use crate::resource::{AdoptedFields, Adoption};

pub fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let Some(stanza) = read(&sources_path(name))? else { return as_files(name, adoption) };
    let mut fields = AdoptedFields::default().text("url", value(&stanza, "URIs").context("its source has no URIs")?);
    for (field, key) in [("suites", "Suites"), ("components", "Components"), ("architectures", "Architectures")] {
        let words = value(&stanza, key).unwrap_or_default().split_whitespace();
        fields = fields.list_if_any(field, &words.map(String::from).collect::<Vec<_>>());
    }
    let key = value(&stanza, "Signed-By").context("its source names no key")?;
    ensure!(adoption.as_module, "its key has to be a file of the site; add --module DIR");
    fields = fields.text("key", &adoption.copy(key, false));
    if let Some(priority) = value(&read(&preference_path(name))?.unwrap_or_default(), "Pin-Priority") {
        fields = fields.plain("priority", priority.parse::<i16>().context("its priority is not a number")?);
    }
    adoption.declare(KIND, name, fields);
    Ok(())
}

fn value<'a>(stanza: &'a str, key: &str) -> Option<&'a str> {
    stanza.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':')).map(str::trim)
}

/// A `repository` has a source of its own, and apt refuses two for one address.
fn as_files(name: &str, adoption: &mut Adoption) -> Result<()> {
    let exists = |path: &String| Path::new(path).symlink_metadata().is_ok();
    let candidates = [".sources", ".list", ""].map(|ending| format!("{SOURCE_PARTS}/{name}{ending}"));
    let sources: Vec<_> = candidates.into_iter().filter(exists).collect();
    ensure!(!sources.is_empty(), "{SOURCE_PARTS} has neither {name}.sources nor {name}.list");
    for source in sources {
        adoption.paths.extend(keys_named_in(&read(&source)?.unwrap_or_default()).map(String::from).filter(exists));
        adoption.paths.push(source);
    }
    let preferences = ["", ".pref"].map(|ending| format!("/etc/apt/preferences.d/{name}{ending}"));
    adoption.paths.extend(preferences.into_iter().filter(exists));
    Ok(())
}

/// In either of apt's two formats.
fn keys_named_in(source: &str) -> impl Iterator<Item = &str> {
    let lines = source.lines().filter(|line| !line.trim_start().starts_with('#'));
    let rests = lines.filter_map(|line| line.get(line.to_ascii_lowercase().find("signed-by")? + "signed-by=".len()..));
    let words = rests.flat_map(|rest| rest.split(']').take(1)).flat_map(|rest| rest.split([' ', '\t', ',']));
    words.filter(|word| word.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_found_in_both_formats_and_not_in_comments() {
        let source =
            "deb [arch=amd64 signed-by=/a.gpg,/b.asc] file:/srv ./\r\n# deb [signed-by=/old] x\nSigned-By: /c\n";
        assert_eq!(Vec::from_iter(keys_named_in(source)), ["/a.gpg", "/b.asc", "/c"]);
    }
}
