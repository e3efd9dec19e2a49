//! Paths as a site writes them: joined, followed through links and read, without ever leaving the site.

use std::io::{self, Read};

use super::Tree;
use crate::host::cores::in_shares;
use crate::model::{Content, Entry, Mode};

const MAX_LINKS: usize = 40;

#[derive(Debug, thiserror::Error)]
pub enum PathError {
    #[error("the site has no {0}")]
    Missing(String),
    #[error("{0} is outside the site")]
    Outside(String),
    #[error("the link {0} leads outside the site, or by an absolute path")]
    LinkOutside(String),
    #[error("{0} is a loop of links")]
    Loop(String),
    #[error("{0} is a directory, not a file")]
    NotFile(String),
    #[error("{0} is a file, not a directory")]
    NotDirectory(String),
    #[error("{0} is larger than the limit of {mib} MiB", mib = .1 >> 20)]
    TooLarge(String, u64),
    #[error("{path} is not UTF-8 text (line {line}); save it as UTF-8")]
    NotText { path: String, line: usize },
    #[error("cannot read {0}: {1}")]
    Io(String, io::Error),
}

/// The directory that holds `path`; empty for the site's root.
pub fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn child(dir: &str, name: &str) -> String {
    if dir.is_empty() { name.to_owned() } else { [dir, name].join("/") }
}

/// The path from the site's root of `written`, which is relative to `dir`.
pub fn join(dir: &str, written: &str) -> Result<String, PathError> {
    let outside = || PathError::Outside(written.to_owned());
    if written.starts_with('/') {
        return Err(outside());
    }
    let mut parts = Vec::new();
    for part in dir.split('/').chain(written.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop().ok_or_else(outside)?),
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}

fn entry(tree: &dyn Tree, path: &str) -> Result<Option<Entry>, PathError> {
    tree.entry(path).map_err(|error| PathError::Io(path.to_owned(), error))
}

/// Follows every link in `path`. Each step goes through the tree, so its manifest can repeat the walk.
fn resolve(tree: &dyn Tree, path: &str) -> Result<(String, Entry), PathError> {
    let directory = Entry::Directory { mode: Mode::new(0o755) };
    let mut ahead: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
    let (mut at, mut found) = (String::new(), directory.clone());
    let mut links: Vec<String> = Vec::new();
    while let Some(name) = ahead.pop() {
        match name.as_str() {
            "" | "." => {}
            _ if matches!(found, Entry::File { .. }) => return Err(PathError::NotDirectory(at)),
            ".." if at.is_empty() => return Err(PathError::LinkOutside(links.pop().unwrap_or_default())),
            ".." => (at, found) = (parent(&at).to_owned(), directory.clone()),
            name => {
                let next = child(&at, name);
                match entry(tree, &next)?.ok_or_else(|| PathError::Missing(path.to_owned()))? {
                    Entry::Link { target } if target.starts_with('/') => return Err(PathError::LinkOutside(next)),
                    Entry::Link { .. } if links.len() == MAX_LINKS => return Err(PathError::Loop(next)),
                    Entry::Link { target } => {
                        ahead.extend(target.rsplit('/').map(str::to_owned));
                        links.push(next);
                    }
                    other => (at, found) = (next, other),
                }
            }
        }
    }
    Ok((at, found))
}

/// The path at which whatever `path` leads to really is.
pub fn without_links(tree: &dyn Tree, path: &str) -> Result<String, PathError> {
    resolve(tree, path).map(|(real, _)| real)
}

pub fn find_file(tree: &dyn Tree, path: &str) -> Result<Content, PathError> {
    match resolve(tree, path)? {
        (_, Entry::File { content, .. }) => Ok(content),
        _ => Err(PathError::NotFile(path.to_owned())),
    }
}

/// The path, free of links, of the directory at `path`.
pub fn find_directory(tree: &dyn Tree, path: &str) -> Result<String, PathError> {
    match resolve(tree, path)? {
        (real, Entry::Directory { .. }) => Ok(real),
        _ => Err(PathError::NotDirectory(path.to_owned())),
    }
}

pub fn names(tree: &dyn Tree, path: &str) -> Result<Vec<String>, PathError> {
    tree.list(&find_directory(tree, path)?).map_err(|error| PathError::Io(path.to_owned(), error))
}

pub fn read_bytes(tree: &dyn Tree, path: &str, limit: u64) -> Result<Vec<u8>, PathError> {
    let content = find_file(tree, path)?;
    if content.len > limit {
        return Err(PathError::TooLarge(path.to_owned(), limit));
    }
    let mut bytes = Vec::with_capacity(content.len as usize);
    let read = tree.open(&content).and_then(|mut reader| reader.read_to_end(&mut bytes));
    read.map_err(|error| PathError::Io(path.to_owned(), error))?;
    Ok(bytes)
}

/// The text of a file, less a byte order mark.
pub fn read_text(tree: &dyn Tree, path: &str, limit: u64) -> Result<String, PathError> {
    let mut text = String::from_utf8(read_bytes(tree, path, limit)?).map_err(|error| {
        let good = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        PathError::NotText { path: path.to_owned(), line: 1 + good.iter().filter(|byte| **byte == b'\n').count() }
    })?;
    if text.starts_with('\u{feff}') {
        text.remove(0);
    }
    Ok(text)
}

/// What is under the directory `dir`, by path from it, one level after another. Links are not followed. It stops
/// once it has more than `limit` entries.
pub fn walk(tree: &dyn Tree, dir: &str, limit: usize) -> Result<Vec<(String, Entry)>, PathError> {
    let mut found = Vec::new();
    let mut directories = vec![(dir.to_owned(), String::new())];
    while !directories.is_empty() && found.len() <= limit {
        let (mut level, room) = (Vec::new(), (limit - found.len()).saturating_add(1));
        for (full, relative) in std::mem::take(&mut directories) {
            let names = tree.list(&full).map_err(|error| PathError::Io(full.clone(), error))?;
            let paths = names.iter().map(|name| (child(&full, name), child(&relative, name)));
            // A git tree has no such entry, and a site must mean the same from a checkout.
            level.extend(paths.filter(|(full, _)| full != ".git").take(room - level.len()));
            if level.len() == room {
                break;
            }
        }
        let entries = in_shares(&level, |share| share.iter().map(|(full, _)| entry(tree, full)).collect());
        for ((full, relative), entry) in level.into_iter().zip(entries) {
            let entry = entry?.ok_or_else(|| PathError::Missing(full.clone()))?;
            if matches!(entry, Entry::Directory { .. }) {
                directories.push((full, relative.clone()));
            }
            found.push((relative, entry));
        }
    }
    Ok(found)
}

/// Warns if the `entries` that `walk` found under `dir` would have other modes in another checkout of the same commit.
pub fn mode_warning(tree: &dyn Tree, dir: &str, entries: &[(String, Entry)]) -> Option<String> {
    let mut differing = entries.iter().filter_map(|(path, entry)| {
        let (mode, in_git) = match entry {
            Entry::File { mode, .. } if mode.bits() & 0o100 == 0 => (mode, Mode::new(0o644)),
            Entry::File { mode, .. } | Entry::Directory { mode } => (mode, Mode::new(0o755)),
            Entry::Link { .. } => return None,
        };
        (*mode != in_git).then_some((path, mode, in_git))
    });
    let (path, mode, in_git) = differing.next().filter(|_| tree.is_checkout())?;
    let others = match differing.count() {
        0 => String::new(),
        count => format!(", and {count} more of this tree differ"),
    };
    Some(format!(
        "{} is copied with the mode {mode} that it has in this checkout, but from git it would get {in_git}{others}; \
         run `chmod -R u=rwX,go=rX` on the tree, and declare any other mode under `files`",
        child(dir, path)
    ))
}
