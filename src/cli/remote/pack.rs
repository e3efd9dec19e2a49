//! A site on this machine as a compressed tar, to be sent to other hosts.
//!
//! Which files a site reads can depend on a host's facts, so a directory goes whole. What git ignores stays here, as
//! does whatever lies beside a site that is one file, unless the site is seen to read it: it may be a key.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufWriter};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{EntryType, Header};

use super::spool::Spool;
use crate::cli::failure::{Failure, Result};
use crate::compile;
use crate::host::facts;
use crate::model::{Cancel, Entry};
use crate::source::{DirTree, GitAccess, GitSource, Location, ROOT_FILE, Tree};

pub struct Packed {
    pub archive: Spool,
    /// The site's path in the archive: empty, or the name of a site that is one file.
    pub root: String,
}

/// `None` for a site on a git server, which each host fetches by itself.
pub fn pack(site: &Location) -> Result<Option<Packed>> {
    let cache = tempfile::tempdir()?;
    let (tree, ignored): (Arc<dyn Tree>, _) = match site {
        Location::Local(path) => (Arc::new(DirTree::open(path, None).map_err(Failure::usage)?), ignored_by_git(path)?),
        Location::Git(git) if crate::git::Address::parse(&git.url()).local().is_none() => return Ok(None),
        Location::Git(git) => {
            let source = GitSource::new(cache.path(), git.clone(), GitAccess::default(), None);
            (source.fetch(&Cancel::default())?.tree, HashSet::new())
        }
    };
    let cannot = |error: io::Error| Failure::usage(format!("cannot send {site}: {error}"));
    let is_one_file = tree.root() != ROOT_FILE;
    if tree.entry(tree.root()).map_err(cannot)?.is_none() {
        return Err(Failure::usage(format!("{site} is not a site: it has no {ROOT_FILE}")));
    }
    if is_one_file || !ignored.is_empty() {
        // Only what it reads matters here. Each host judges the site itself, with its own facts.
        let _ = compile::validate(tree.clone(), &facts::gather());
    }
    let mut entries = tree.manifest().entries;
    if !is_one_file {
        add_all(&*tree, &ignored, &mut entries).map_err(cannot)?;
    }
    let archive = write(&*tree, &entries).map_err(cannot)?;
    Ok(Some(Packed { archive, root: if is_one_file { tree.root().to_owned() } else { String::new() } }))
}

/// Paths from `dir`. There are none outside a working copy, or with no git.
fn ignored_by_git(dir: &Path) -> Result<HashSet<String>> {
    let mut git = Command::new("git");
    git.args(["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"]);
    let Ok(ran) = git.current_dir(dir).env("LC_ALL", "C").stdin(Stdio::null()).output() else {
        return Ok(HashSet::new());
    };
    let (listed, complaint) = (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    // As in a working copy that another user owns. Going on would send what is meant to stay here.
    if !ran.status.success() && !complaint.contains("not a git repository") {
        return Err(Failure::refused(format!(
            "{} was not sent, because git cannot tell which files it ignores there\n{}",
            dir.display(),
            complaint.trim_end()
        )));
    }
    Ok(listed.split_terminator('\0').map(|path| path.trim_end_matches('/').to_owned()).collect())
}

fn add_all(tree: &dyn Tree, ignored: &HashSet<String>, entries: &mut BTreeMap<String, Entry>) -> io::Result<()> {
    let mut directories = vec![String::new()];
    while let Some(dir) = directories.pop() {
        for name in tree.list(&dir)? {
            let path = if dir.is_empty() { name } else { format!("{dir}/{name}") };
            if path == ".git" || ignored.contains(&path) {
                continue;
            }
            let found = tree.entry(&path).map_err(|error| io::Error::other(format!("{path}: {error}")))?;
            if matches!(found, Some(Entry::Directory { .. })) {
                directories.push(path.clone());
            }
            entries.extend(found.map(|entry| (path, entry)));
        }
    }
    Ok(())
}

/// gzip's checksum is what tells a host that the whole site has come. A plain tar may end between any two files.
fn write(tree: &dyn Tree, entries: &BTreeMap<String, Entry>) -> io::Result<Spool> {
    let mut tar = tar::Builder::new(GzEncoder::new(BufWriter::new(tempfile::tempfile()?), Compression::fast()));
    // tar sets a directory's mode when it meets the first entry outside it, so nothing may come between its entries.
    let mut entries: Vec<_> = entries.iter().filter(|(path, _)| !path.is_empty()).collect();
    entries.sort_by_key(|(path, _)| Path::new(*path));
    for (path, entry) in entries {
        let mut header = Header::new_gnu();
        let (kind, mode, len) = match entry {
            Entry::File { content, mode } => (EntryType::Regular, mode.bits(), content.len),
            Entry::Directory { mode } => (EntryType::Directory, mode.bits(), 0),
            Entry::Link { .. } => (EntryType::Symlink, 0o777, 0),
        };
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(len);
        header.set_uid(0);
        header.set_gid(0);
        match entry {
            Entry::File { content, .. } => tar.append_data(&mut header, path, tree.open(content)?)?,
            Entry::Directory { .. } => tar.append_data(&mut header, path, io::empty())?,
            // The usual way would tidy a target such as `a//b/`, and a link must arrive as it is.
            Entry::Link { target } if header.set_link_name_literal(target).is_ok() => {
                tar.append_data(&mut header, path, io::empty())?;
            }
            Entry::Link { target } => tar.append_link(&mut header, path, target)?,
        }
    }
    Ok(Spool::new(tar.into_inner()?.finish()?.into_inner()?))
}
