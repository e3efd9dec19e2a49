//! What was at a path, and putting it back.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::made::{self, MadeDirectory};
use super::{Found, clear_digest, commit_each, digest};
use crate::host::fs::{self, Attributes, Cancellable, Edit, Put, Stat, Type, Walk, Xattr};
use crate::model::{Body, Change, Content};
use crate::resource::{Cx, Purpose, Undoing};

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

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Was {
    Nothing,
    File {
        content: Content,
        attributes: Attributes,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        xattrs: Vec<Xattr>,
    },
    Link {
        target: ByteBuf,
        attributes: Attributes,
    },
    Directory {
        attributes: Attributes,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        xattrs: Vec<Xattr>,
    },
    /// The object stays, and only these attributes of it are managed.
    Attributes(Attributes),
}

pub fn to_bytes(path: &Path) -> ByteBuf {
    ByteBuf::from(path.as_os_str().as_bytes())
}

pub fn to_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

fn holds(cx: &Cx, walk: &mut Walk, (path, stat): (&Path, &Stat), content: &Content) -> Result<bool> {
    Ok(stat.size == content.len && digest(cx, walk, path, stat)? == clear_digest(cx, content)?)
}

impl Was {
    /// All of the object, with a file's bytes kept unless they are `stored` already. A FIFO, a socket or a device
    /// cannot be kept, and counts as nothing.
    pub fn whole(
        cx: &Cx,
        walk: &mut Walk,
        (path, stat): (&Path, &Stat),
        stored: Option<Content>,
        sensitive: bool,
    ) -> Result<Self> {
        let attributes = Attributes::of(stat);
        Ok(match stat.is {
            Type::File => {
                let file = walk.open(path, stat)?;
                let content = stored.map_or_else(|| cx.keeper.keep(&mut Cancellable(&file, cx.cancel), sensitive), Ok);
                let content = content.with_context(|| format!("cannot keep a copy of {}", path.display()))?;
                Self::File { content, attributes, xattrs: fs::xattrs(&file)? }
            }
            Type::Directory => Self::Directory { attributes, xattrs: fs::xattrs(&walk.open(path, stat)?)? },
            Type::Link => Self::Link { target: to_bytes(&walk.target(path)?), attributes },
            Type::Fifo | Type::Socket | Type::Device => Self::Nothing,
        })
    }

    /// Those attributes of the object that are declared.
    pub fn managed(stat: &Stat, wanted: Attributes) -> Self {
        let Attributes { mode, uid, gid } = wanted;
        // A change of a file's owner clears its set-id bits, which then have to come back with it.
        let set_id = stat.is == Type::File && stat.mode.bits() & 0o6000 != 0 && (uid.is_some() || gid.is_some());
        let mode = (mode.is_some() || set_id).then_some(stat.mode);
        Self::Attributes(Attributes { mode, uid: uid.and(Some(stat.uid)), gid: gid.and(Some(stat.gid)) })
    }

    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File { content, .. } => Some(*content),
            _ => None,
        }
    }

    /// What makes the path so again, if anything is needed. `own` is what the resource itself puts there.
    fn put(&self, cx: &Cx, walk: &mut Walk, path: &Path, now: Option<Stat>, own: Type) -> Result<Option<Put>> {
        let now_a = |is| now.filter(|now| now.is == is);
        Ok(match self {
            // It goes with the parents that were made for it, if it is empty.
            Self::Nothing if own == Type::Directory => None,
            Self::Nothing => now_a(own).map(|_| Put::Nothing),
            Self::File { content, attributes, xattrs } => match now_a(Type::File) {
                Some(now) if holds(cx, walk, (path, &now), content)? => {
                    (!attributes.hold_for(&now)).then_some(Put::Attributes(*attributes))
                }
                _ => Some(Put::File {
                    body: Body::blob(*content),
                    attributes: *attributes,
                    xattrs: Some(xattrs.clone()),
                }),
            },
            Self::Link { target, attributes } => match now_a(Type::Link) {
                Some(now) if attributes.hold_for(&now) && to_bytes(&walk.target(path)?) == *target => None,
                _ => Some(Put::Link { target: to_path(target).into(), attributes: *attributes }),
            },
            Self::Directory { attributes, xattrs } => match now_a(Type::Directory) {
                Some(now) if attributes.hold_for(&now) => None,
                _ => Some(Put::Directory { attributes: *attributes, xattrs: Some(xattrs.clone()) }),
            },
            Self::Attributes(attributes) => {
                now_a(own).filter(|now| !attributes.hold_for(now)).map(|_| Put::Attributes(*attributes))
            }
        })
    }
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

pub fn plan_revert(cx: &Cx, undoing: &Undoing<Undo>, own: Type) -> Result<Option<Change>> {
    let mut walk = Walk::default();
    let Reversal { edits, directories, .. } = reversal(cx, &mut walk, undoing, own)?;
    let vacated = made::vacated(&directories);
    let summary = match edits.first() {
        _ if vacated.first().is_some_and(|deepest| deepest == undoing.name) => "removed if empty",
        Some(edit) if edit.path != Path::new(undoing.name) => return Ok(Some(Change::new("restored what was purged"))),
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
            _ => Was::whole(cx, walk, (path, seen), None, undoing.sensitive)?.content(),
        };
    }
    Ok(change)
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
