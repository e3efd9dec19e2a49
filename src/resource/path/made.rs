//! Directories and files that Holdfast made only to hold a resource, and that go with the last resource in them.
//!
//! A resource's undo data counts the parents that were made for it. One that has to stay when that resource is dropped
//! is noted as a leftover, so that the drop of whatever is last in it knows that it is Holdfast's.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_bytes::ByteBuf;

use super::declares;
use super::was::{Was, to_bytes, to_path};
use crate::host::fs::{self, Edit, Identity, Put, Type, Walk};
use crate::resource::{Cx, Purpose};

/// A directory that exists, and that Holdfast made.
#[derive(Clone, Debug)]
pub struct MadeDirectory {
    pub path: PathBuf,
    /// The revision that stays has a use for it.
    pub wanted: bool,
}

/// A leftover as it was before a drop removed or forgot it.
pub type Captured = (ByteBuf, Was);

/// A file gets a new inode with each version, so it is noted by its path alone.
pub fn is_leftover_file(cx: &Cx, path: &Path) -> Result<bool> {
    Ok(cx.keeper.leftover(path)? == Some(Identity::default()))
}

fn identity(walk: &mut Walk, path: &Path) -> Result<Option<Identity>> {
    Ok(walk.stat(path)?.filter(|stat| stat.is == Type::Directory).map(|stat| stat.identity()))
}

/// The directory at `path`, if it is a leftover of an earlier drop.
pub fn leftover_directory(cx: &Cx, walk: &mut Walk, path: &Path) -> Result<Option<MadeDirectory>> {
    let Some(noted) = cx.keeper.leftover(path)? else { return Ok(None) };
    Ok((identity(walk, path)? == Some(noted)).then(|| made_directory(cx, path, Purpose::Drop)))
}

fn made_directory(cx: &Cx, path: &Path, purpose: Purpose) -> MadeDirectory {
    let wanted = purpose == Purpose::Drop
        && (declares(cx, Type::Directory, path) || cx.site.provides_under(path) && !declares(cx, Type::Link, path));
    MadeDirectory { path: path.to_owned(), wanted }
}

/// The parents of `path` that Holdfast made, deepest first. The first `count` were made for the resource itself.
pub fn parents(cx: &Cx, walk: &mut Walk, path: &Path, count: usize, purpose: Purpose) -> Result<Vec<MadeDirectory>> {
    let mut made = Vec::new();
    let depth = if purpose == Purpose::Drop { usize::MAX } else { count };
    for (level, parent) in path.ancestors().skip(1).take(depth).enumerate() {
        if identity(walk, parent)?.is_none() {
            continue;
        }
        let directory = if level < count {
            Some(made_directory(cx, parent, purpose))
        } else {
            leftover_directory(cx, walk, parent)?
        };
        let Some(directory) = directory else { break };
        made.push(directory);
    }
    Ok(made)
}

fn unwanted(directories: &[MadeDirectory]) -> impl Iterator<Item = &Path> {
    directories.iter().filter(|directory| !directory.wanted).map(|directory| &*directory.path)
}

/// For a plan: the paths that will be free, unless something else has been put in these directories.
pub fn vacated(directories: &[MadeDirectory]) -> Vec<String> {
    unwanted(directories).map(|path| path.display().to_string()).collect()
}

/// The deepest of them can be removed as it is.
pub fn deepest_is_empty(walk: &mut Walk, directories: &[MadeDirectory]) -> Result<bool> {
    let Some(path) = unwanted(directories).next() else { return Ok(false) };
    walk.stat(path)?.map_or(Ok(false), |stat| walk.is_empty(path, &stat))
}

/// Removes those that are unwanted and empty. Each comes with its place in `results`, where a failure is put.
pub fn remove(cx: &Cx, directories: &[(usize, MadeDirectory)], purpose: Purpose, results: &mut [Result<()>]) {
    let going = directories.iter().filter(|(_, directory)| !directory.wanted);
    let going: BTreeMap<&Path, usize> = going.map(|(owner, directory)| (&*directory.path, *owner)).collect();
    let edits: Vec<_> = going.keys().rev().map(|path| Edit { path, seen: None, put: Put::NothingIfEmpty }).collect();
    for (owner, removed) in going.values().rev().zip(fs::commit(&edits, super::reverting(cx, purpose))) {
        if let (Err(error), Ok(())) = (removed, &results[*owner]) {
            results[*owner] = Err(error);
        }
    }
    if purpose == Purpose::Drop {
        let mut walk = Walk::default();
        let mut now = BTreeMap::new();
        for (_, MadeDirectory { path, .. }) in directories {
            now.entry(&**path).or_insert_with(|| identity(&mut walk, path).unwrap_or_default());
        }
        note(cx, now);
    }
}

/// Remembers leftovers, and forgets those that are `None`. If that fails, an empty file or directory may stay for
/// ever, which is no reason to fail a revert.
pub fn note(cx: &Cx, leftovers: BTreeMap<&Path, Option<Identity>>) {
    let is_news = |(path, now): &(&Path, Option<Identity>)| cx.keeper.leftover(path).is_ok_and(|known| known != *now);
    let news: Vec<_> = leftovers.into_iter().filter(is_news).collect();
    if !news.is_empty()
        && let Err(error) = cx.keeper.note_leftovers(&news)
    {
        tracing::warn!("cannot record which directories are to go with their last file: {error:#}");
    }
}

/// Records the directories that a drop may remove, so that a rollback brings them back with their owner and mode.
pub fn capture(cx: &Cx, walk: &mut Walk, directories: &[MadeDirectory]) -> Result<Vec<Captured>> {
    let mut captured = Vec::new();
    for path in unwanted(directories) {
        if let Some(stat) = walk.stat(path)?.filter(|stat| stat.is == Type::Directory) {
            captured.push((to_bytes(path), Was::whole(cx, walk, (path, &stat), None, false)?));
        }
    }
    Ok(captured)
}

/// For a leftover that is no directory: a rollback only notes it again.
pub fn note_only(path: &Path) -> Captured {
    (to_bytes(path), Was::Nothing)
}

/// Makes the captured directories that are missing, and notes all that was captured as leftovers again.
pub fn restore<'a>(cx: &Cx, captured: impl Iterator<Item = &'a Captured>) -> Result<()> {
    let captured: BTreeMap<&Path, &Was> = captured.map(|(path, was)| (to_path(path), was)).collect();
    let mut walk = Walk::default();
    let mut edits = Vec::new();
    for (path, was) in &captured {
        if let Was::Directory { attributes, xattrs } = was
            && walk.stat(path)?.is_none()
        {
            let put = Put::Directory { attributes: *attributes, xattrs: Some(xattrs.clone()) };
            edits.push(Edit { path, seen: None, put });
        }
    }
    fs::commit(&edits, super::reverting(cx, Purpose::Rollback)).into_iter().try_for_each(|made| made.map(drop))?;
    let mut now = |path, was: &Was| match was {
        Was::Directory { .. } => identity(&mut walk, path).unwrap_or_default(),
        _ => Some(Identity::default()),
    };
    note(cx, captured.into_iter().map(|(path, was)| (path, now(path, was))).collect());
    Ok(())
}
