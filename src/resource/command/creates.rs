//! The `creates` of a command: a path, which may hold the shell's wildcards.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::{GlobBuilder, GlobMatcher};

use crate::host::fs::stop_if_cancelled;
use crate::model::{Cancel, Subject};

fn wildcard(name: &OsStr) -> Option<GlobMatcher> {
    let name = name.to_str().filter(|name| name.contains(['*', '?', '[']))?;
    Some(GlobBuilder::new(name).build().ok()?.compile_matcher())
}

/// The path itself, or the names in the directory where its first wildcard applies.
pub fn subject(path: &Path) -> Subject {
    let fixed: PathBuf = path.iter().take_while(|name| wildcard(name).is_none()).collect();
    if fixed == path { Subject::path(path) } else { Subject::Entries(fixed.into()) }
}

/// `None` for what is not there. What cannot be looked at is an error.
fn unless_missing<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        result => result.map(Some).with_context(|| format!("cannot look at {}", path.display())),
    }
}

/// As `test -e`, for any path that the wildcards stand for. A name with such characters also stands for itself.
pub fn exists(path: &Path, cancel: &Cancel) -> Result<bool> {
    let mut candidates = vec![PathBuf::new()];
    for name in path {
        let mut matching = Vec::new();
        if let Some(pattern) = wildcard(name) {
            for directory in &candidates {
                for entry in unless_missing(directory, directory.read_dir())?.into_iter().flatten() {
                    stop_if_cancelled(cancel)?;
                    let found = entry.with_context(|| format!("cannot list {}", directory.display()))?.file_name();
                    // As in the shell, only a dot matches the dot of a hidden name.
                    let hidden = found.as_bytes().starts_with(b".") && !name.as_bytes().starts_with(b".");
                    matching.extend((!hidden && pattern.is_match(&found)).then(|| directory.join(found)));
                }
            }
        }
        candidates.iter_mut().for_each(|candidate| candidate.push(name));
        candidates.extend(matching);
    }
    for candidate in candidates {
        if unless_missing(&candidate, candidate.metadata())?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
