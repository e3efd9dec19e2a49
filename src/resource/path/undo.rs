//! Taking back a change to a file, a directory or a link.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::made::{self, MadeDirectory};
use super::was::{Was, holds, to_path};
use super::{Found, commit_each, digest};
use crate::host::fs::{self, Attributes, Edit, Put, Stat, Type, Walk};
use crate::model::{Change, Consequence, Content};
use crate::resource::{Cx, Purpose, Undoing};

/// A smaller file is quicker to keep again than to read twice.
const WORTH_A_LOOKUP: u64 = 1 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    pub was: Was,
    /// How many directories above it were missing, and were made on the way.
    #[serde(default)]
    pub parents: usize,
    /// What a purge removed, by absolute path, each directory before its entries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub purged: Vec<(ByteBuf, Was)>,
    /// What the change writes. A rollback that finds these bytes need not keep a copy of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub written: Option<Content>,
    /// The leftovers that a drop takes along, for the rollback of that drop.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made: Vec<made::Captured>,
    /// The original of what is declared absent. Its drop only removes the parents that Holdfast made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub absent: bool,
}

impl Undo {
    fn of(was: Was, parents: usize) -> Self {
        Self { was, parents, purged: Vec::new(), written: None, made: Vec::new(), absent: false }
    }

    pub fn new(was: Was, found: &Found) -> Self {
        Self::of(was, found.missing_parents)
    }

    pub fn blobs(&self) -> Vec<Content> {
        self.purged.iter().map(|(_, was)| was).chain([&self.was]).filter_map(Was::content).collect()
    }

    /// What a drop goes back to: each part of the object as it was when it was first managed. What was purged had no
    /// right to be there, and stays away like what is declared absent.
    pub fn original(absent: bool, first: Option<Self>, now: Self) -> Self {
        let parents = first.as_ref().map_or(0, |first| first.parents);
        if absent {
            return Self { absent, ..Self::of(Was::Attributes(Attributes::default()), parents) };
        }
        let was = match (first.filter(|first| !first.absent).map(|first| first.was), now.was) {
            (Some(Was::Attributes(first)), Was::Attributes(now)) => Was::Attributes(first.or(now)),
            (Some(Was::Attributes(first)), Was::File { content, attributes, xattrs }) => {
                Was::File { content, attributes: first.or(attributes), xattrs }
            }
            (first, now) => first.unwrap_or(now),
        };
        Self::of(was, parents.max(now.parents))
    }

    pub fn sweep(&self, name: &str) -> Result<()> {
        self.purged.iter().map(|(path, _)| to_path(path)).chain([Path::new(name)]).try_for_each(fs::sweep)
    }
}

/// All that it takes to take one change back.
struct Reversal<'a> {
    /// The object's own first.
    edits: Vec<Edit<'a>>,
    /// Deepest first, and perhaps the object itself.
    directories: Vec<MadeDirectory>,
    /// The object is a file that was made for lines, and is a leftover no longer.
    forgets_file: bool,
}

fn reversal<'a>(cx: &Cx, walk: &mut Walk, undoing: &'a Undoing<Undo>, own: Type) -> Result<Reversal<'a>> {
    let Undoing { undo, purpose, .. } = undoing;
    let path = Path::new(undoing.name);
    let seen = walk.stat(path)?;
    let dropping = *purpose == Purpose::Drop;
    let mut reversal = Reversal { edits: Vec::new(), directories: Vec::new(), forgets_file: false };
    match (&undo.was, seen.map(|seen| seen.is)) {
        _ if own != Type::Directory || undo.absent => {}
        (Was::Nothing, Some(Type::Directory)) => {
            reversal.directories.push(MadeDirectory { path: path.to_owned(), wanted: false });
        }
        _ if dropping => reversal.directories.extend(made::leftover_directory(cx, walk, path)?),
        _ => {}
    }
    reversal.directories.extend(made::parents(cx, walk, path, undo.parents, *purpose)?);
    if dropping && seen.is_some_and(|seen| seen.is != own) && cx.site.provides_at_or_under(path) {
        // The resource that takes over its path finds its own sort of object there already.
        return Ok(reversal);
    }
    let mut was = &undo.was;
    if dropping && own == Type::File && made::is_leftover_file(cx, path)? {
        let would_be_empty = match was {
            Was::File { content, .. } => content.len == 0,
            _ => !undo.absent && seen.is_some_and(|seen| seen.size == 0),
        };
        was = if would_be_empty { &Was::Nothing } else { was };
        reversal.forgets_file = would_be_empty || !cx.site.provides_at_or_under(path);
    }
    reversal.edits.extend(was.put(cx, walk, path, seen, own)?.map(|put| Edit { path, seen, put }));
    for (path, was) in &undo.purged {
        fs::stop_if_cancelled(cx.cancel)?;
        let path = to_path(path);
        let seen = walk.stat(path)?;
        // What has come to be there since is not overwritten.
        if seen.is_none_or(|seen| seen.is == Type::Directory && matches!(was, Was::Directory { .. })) {
            reversal.edits.extend(was.put(cx, walk, path, seen, Type::File)?.map(|put| Edit { path, seen, put }));
        }
    }
    Ok(reversal)
}

/// How many of the entries that it purges, or brings back, a change names.
pub const NAMED_ENTRIES: usize = 100;

pub fn plan_revert(cx: &Cx, undoing: &Undoing<Undo>, own: Type) -> Result<Option<Change>> {
    let mut walk = Walk::default();
    let Reversal { edits, directories, .. } = reversal(cx, &mut walk, undoing, own)?;
    let vacated = made::vacated(&directories);
    let summary = match edits.first() {
        _ if vacated.first().is_some_and(|deepest| deepest == undoing.name) => "removed if empty",
        Some(edit) if edit.path != Path::new(undoing.name) => {
            let name = |change: Change, edit: &Edit| change.delta("entry", None::<&str>, Some(edit.path.display()));
            return Ok(Some(edits.iter().take(NAMED_ENTRIES).fold(Change::new("restored what was purged"), name)));
        }
        Some(edit @ Edit { put: Put::Nothing, .. }) => {
            return Ok(Some(Change { vacated, ..describe(cx, &mut walk, undoing, edit)? }));
        }
        Some(edit) => return describe(cx, &mut walk, undoing, edit).map(Some),
        // A cut may have come between making the parents and making the object.
        None if made::deepest_is_empty(&mut walk, &directories)? => "removed the directories made for it",
        None => return Ok(None),
    };
    Ok(Some(Change { vacated, ..Change::new(summary) }))
}

/// Describes the edit of the object itself, and keeps the bytes that it destroys.
fn describe(cx: &Cx, walk: &mut Walk, undoing: &Undoing<Undo>, Edit { path, seen, put }: &Edit) -> Result<Change> {
    let mut change = match put {
        Put::Nothing | Put::NothingIfEmpty => Change::new("removed"),
        Put::File { body, .. } => Change { after: Some(body.clone()), ..Change::new("restored") },
        Put::Link { target, .. } => Change::new("restored").delta("target", None::<&str>, Some(target.display())),
        Put::Directory { .. } | Put::Attributes(_) => Change::new("restored"),
    };
    if undoing.purpose == Purpose::Drop && matches!(put, Put::Nothing | Put::File { .. }) {
        change.consequences.push(Consequence::Content { path: path.into(), left: change.after.clone() });
    }
    let Some(seen) = seen else { return Ok(change) };
    if let Put::File { attributes, .. } | Put::Directory { attributes, .. } | Put::Attributes(attributes) = put {
        let from = Attributes::of(seen);
        let to = attributes.or(from);
        if from.mode != to.mode && seen.is != Type::Link {
            change = change.delta("mode", from.mode, to.mode);
        }
        for (field, from, to) in [("owner", from.uid, to.uid), ("group", from.gid, to.gid)] {
            change = if from == to { change } else { change.delta(field, from, to) };
        }
    }
    if seen.is == Type::File && !matches!(put, Put::Attributes(_)) {
        change.before = match undoing.undo.written {
            // They came from the revision, so nothing is lost, and a copy could need room that a full disk lacks.
            Some(written) if holds(cx, walk, (path, seen), &written)? => {
                (written.sealed == undoing.sensitive && cx.blobs.open(&written).is_ok()).then_some(written)
            }
            _ => {
                let stored = if undoing.sensitive { None } else { stored_copy(cx, walk, path, seen)? };
                Was::whole(cx, walk, (path, seen), stored, undoing.sensitive)?.content()
            }
        };
    }
    Ok(change)
}

/// The blob that has a large file's bytes already, as when the file is a copy of one in the site.
fn stored_copy(cx: &Cx, walk: &mut Walk, path: &Path, stat: &Stat) -> Result<Option<Content>> {
    if stat.size < WORTH_A_LOOKUP {
        return Ok(None);
    }
    let content = Content { digest: digest(cx, walk, path, stat)?, len: stat.size, sealed: false };
    Ok(cx.blobs.open(&content).is_ok().then_some(content))
}

pub fn capture_drop(cx: &Cx, undoing: &Undoing<Undo>, change: &Change, own: Type) -> Result<Option<Undo>> {
    let mut walk = Walk::default();
    let path = Path::new(undoing.name);
    let was = match walk.stat(path)? {
        None => Was::Nothing,
        Some(stat) if stat.is == Type::File && change.before.is_none() => Was::Attributes(Attributes::of(&stat)),
        Some(stat) => Was::whole(cx, &mut walk, (path, &stat), change.before, undoing.sensitive)?,
    };
    let going: Vec<_> = change.vacated.iter().map(|path| MadeDirectory { path: path.into(), wanted: false }).collect();
    let mut made = made::capture(cx, &mut walk, &going)?;
    if own == Type::File && made::is_leftover_file(cx, path)? {
        made.push(made::note_only(path));
    }
    Ok(Some(Undo { made, written: change.after.as_ref().map(|body| body.content), ..Undo::of(was, 0) }))
}

pub fn revert(cx: &Cx, undoings: &[Undoing<Undo>], own: Type) -> Vec<Result<()>> {
    let mut results = Vec::new();
    let mut rest = undoings;
    while !rest.is_empty() {
        // Two changes to one path cannot be taken back in one commit.
        let mut names = HashSet::new();
        let (run, later) = rest.split_at(rest.iter().take_while(|undoing| names.insert(undoing.name)).count());
        results.extend(revert_distinct(cx, run, own));
        rest = later;
    }
    results
}

fn revert_distinct(cx: &Cx, undoings: &[Undoing<Undo>], own: Type) -> Vec<Result<()>> {
    let purpose = undoings[0].purpose;
    let restored = made::restore(cx, undoings.iter().flat_map(|undoing| &undoing.undo.made));
    let mut walk = Walk::default();
    let mut directories = Vec::new();
    let mut forgotten = BTreeMap::new();
    let mut plans = Vec::new();
    for (at, undoing) in undoings.iter().enumerate() {
        let reversal = match &restored {
            Err(error) if !undoing.undo.made.is_empty() => Err(super::shared(error)),
            _ => reversal(cx, &mut walk, undoing, own),
        };
        plans.push(reversal.map(|reversal| {
            directories.extend(reversal.directories.into_iter().map(|directory| (at, directory)));
            forgotten.extend(reversal.forgets_file.then_some((Path::new(undoing.name), None)));
            reversal.edits
        }));
    }
    let landed = commit_each(super::reverting(cx, purpose), plans);
    let mut results: Vec<Result<()>> = landed.into_iter().map(|landed| landed.map(drop)).collect();
    made::note(cx, forgotten);
    made::remove(cx, &directories, purpose, &mut results);
    results
}
