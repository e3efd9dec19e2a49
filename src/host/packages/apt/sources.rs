//! Whether apt's lists were fetched from the sources as they are now. It goes by content, so no clock matters.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use crate::model::Digest;

pub const PLACES: &[&str] = &["/etc/apt", "/usr/share/keyrings"];
/// Whoever clears the cache directory costs only one refresh.
const STAMP: &str = "/var/cache/apt/holdfast-sources.digest";

pub fn digest() -> Digest {
    let files = PLACES.iter().flat_map(|place| WalkDir::new(place).sort_by_file_name()).flatten();
    let files = files.map(walkdir::DirEntry::into_path).filter(|path| is_source(path));
    Digest::of_parts(files.map(|path| fs::read(path).unwrap_or_default()))
}

fn is_source(path: &Path) -> bool {
    let endings = ["list", "sources", "gpg", "asc", "pgp"];
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending == *known)) && path.is_file()
}

pub fn lists_match(sources: Digest) -> bool {
    fs::read_to_string(STAMP).is_ok_and(|stamp| stamp == sources.to_string())
}

pub fn note_refresh(sources: Digest) -> Result<()> {
    fs::write(STAMP, sources.to_string()).with_context(|| format!("cannot write {STAMP}"))
}
