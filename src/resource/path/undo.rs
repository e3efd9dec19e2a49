//! What was at a path, and putting it back.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Found, clear_digest, commit_each, digest};
use crate::host::fs::{self, Attributes, Edit, Put, Stat, Type, Walk, Xattr};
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

fn to_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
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
                let mut file = walk.open(path, stat)?;
                let content = stored.map_or_else(|| cx.keeper.keep(&mut file, sensitive), Ok);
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
            Self::Nothing if own == Type::Directory => now_a(own).map(|_| Put::NothingIfEmpty),
            Self::Nothing => now_a(own).map(|_| Put::Nothing),
            Self::File { content, attributes, xattrs } => match now_a(Type::File) {
                Some(now) if now.size == content.len && digest(walk, path, &now)? == clear_digest(cx, content)? => {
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
    pub fn new(was: Was, found: &Found) -> Self {
        Self { was, parents: found.missing_parents, purged: Vec::new() }
    }

    pub fn blobs(&self) -> Vec<Content> {
        self.purged.iter().map(|(_, was)| was).chain([&self.was]).filter_map(Was::content).collect()
    }

    /// What a drop goes back to: each part of the object as it was when it was first managed. What was purged had no
    /// right to be there, and stays away like what is declared absent.
    pub fn original(absent: bool, first: Option<Self>, now: Self) -> Option<Self> {
        let Some(first) = first else { return (!absent).then_some(Self { purged: Vec::new(), ..now }) };
        let was = match (first.was, now.was) {
            (Was::Attributes(first), Was::Attributes(now)) => Was::Attributes(first.or(now)),
            (Was::Attributes(first), Was::File { content, attributes, xattrs }) => {
                Was::File { content, attributes: first.or(attributes), xattrs }
            }
            (first, _) => first,
        };
        (!absent).then_some(Self { was, ..first })
    }

    pub fn sweep(&self, name: &str) -> Result<()> {
        self.purged.iter().map(|(path, _)| to_path(path)).chain([Path::new(name)]).try_for_each(fs::sweep)
    }
}

/// The edits that take one change back, the object's own first.
fn edits<'a>(cx: &Cx, walk: &mut Walk, undoing: &'a Undoing<Undo>, own: Type) -> Result<Vec<Edit<'a>>> {
    let path = Path::new(undoing.name);
    let seen = walk.stat(path)?;
    let superseded = seen.is_some_and(|seen| seen.is != own) && cx.site.provides_at_or_under(path);
    if undoing.purpose == Purpose::Drop && superseded {
        return Ok(Vec::new());
    }
    let mut edits =
        Vec::from_iter(undoing.undo.was.put(cx, walk, path, seen, own)?.map(|put| Edit { path, seen, put }));
    for (path, was) in &undoing.undo.purged {
        let path = to_path(path);
        let seen = walk.stat(path)?;
        // What has come to be there since is not overwritten.
        if seen.is_none_or(|seen| seen.is == Type::Directory && matches!(was, Was::Directory { .. })) {
            edits.extend(was.put(cx, walk, path, seen, Type::File)?.map(|put| Edit { path, seen, put }));
        }
    }
    Ok(edits)
}

pub fn plan_revert(cx: &Cx, undoing: &Undoing<Undo>, own: Type) -> Result<Option<Change>> {
    let mut walk = Walk::default();
    let edits = edits(cx, &mut walk, undoing, own)?;
    let Some(Edit { path, seen, put }) = edits.first() else {
        // A cut may have come between making the parents and making the object.
        let parents = made_parents(cx, undoing.name, undoing.undo.parents, undoing.purpose);
        let stat = |path| Ok::<_, anyhow::Error>(walk.stat(path)?.map(|stat| (path, stat)));
        let deepest = parents.into_iter().map(stat).find_map(Result::transpose).transpose()?;
        let deepest = deepest.filter(|(_, stat)| stat.is == Type::Directory);
        let empty =
            deepest.map(|(path, stat)| walk.list(path, &stat)).transpose()?.is_some_and(|names| names.is_empty());
        return Ok(empty.then(|| Change::new("removed the directories made for it")));
    };
    if *path != Path::new(undoing.name) {
        return Ok(Some(Change::new("restored what was purged")));
    }
    let mut change = match put {
        Put::Nothing => Change::new("removed"),
        Put::NothingIfEmpty => Change::new("removed if empty"),
        Put::File { body, .. } => Change { after: Some(body.clone()), ..Change::new("restored") },
        Put::Link { target, .. } => Change::new("restored").delta("target", None::<&str>, Some(target.display())),
        Put::Directory { .. } | Put::Attributes(_) => Change::new("restored"),
    };
    let Some(seen) = seen else { return Ok(Some(change)) };
    if let Put::File { attributes, .. } | Put::Directory { attributes, .. } | Put::Attributes(attributes) = put {
        let (from, to) = (Attributes::of(seen), attributes.or(Attributes::of(seen)));
        if from.mode != to.mode && seen.is != Type::Link {
            change = change.delta("mode", from.mode, to.mode);
        }
        for (field, from, to) in [("owner", from.uid, to.uid), ("group", from.gid, to.gid)] {
            change = if from == to { change } else { change.delta(field, from, to) };
        }
    }
    if seen.is == Type::File && !matches!(put, Put::Attributes(_)) {
        change.before = Was::whole(cx, &mut walk, (path, seen), None, undoing.sensitive)?.content();
    }
    Ok(Some(change))
}

pub fn capture_drop(cx: &Cx, undoing: &Undoing<Undo>, change: &Change) -> Result<Option<Undo>> {
    let (mut walk, path) = (Walk::default(), Path::new(undoing.name));
    let was = match walk.stat(path)? {
        None => Was::Nothing,
        Some(stat) if stat.is == Type::File && change.before.is_none() => Was::Attributes(Attributes::of(&stat)),
        Some(stat) => Was::whole(cx, &mut walk, (path, &stat), change.before, undoing.sensitive)?,
    };
    Ok(Some(Undo { was, parents: 0, purged: Vec::new() }))
}

pub fn revert(cx: &Cx, undoings: &[Undoing<Undo>], own: Type) -> Vec<Result<()>> {
    let (mut results, mut rest) = (Vec::new(), undoings);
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
    let (mut walk, mut emptied) = (Walk::default(), BTreeMap::new());
    let plan = |(at, undoing)| {
        let mut edits = edits(cx, &mut walk, undoing, own)?;
        let own_directory = edits.extract_if(.., |edit| matches!(edit.put, Put::NothingIfEmpty)).map(|edit| edit.path);
        let parents = made_parents(cx, undoing.name, undoing.undo.parents, undoing.purpose);
        emptied.extend(own_directory.chain(parents).map(|path| (path, at)));
        Ok(edits)
    };
    let plans = undoings.iter().enumerate().map(plan).collect();
    let mut results: Vec<Result<()>> = commit_each(cx, plans).into_iter().map(|result| result.map(drop)).collect();
    for (at, result) in emptied.values().rev().zip(remove_if_empty(cx, emptied.keys().rev().copied())) {
        if let (Err(error), Ok(())) = (result, &results[*at]) {
            results[*at] = Err(error);
        }
    }
    results
}

/// The directories that were made on the way to `name` and that the site has no use for, deepest first.
pub fn made_parents<'a>(cx: &Cx, name: &'a str, count: usize, purpose: Purpose) -> Vec<&'a Path> {
    let unwanted = |parent: &&Path| purpose == Purpose::Rollback || !cx.site.provides_at_or_under(parent);
    Path::new(name).ancestors().skip(1).take(count).take_while(unwanted).collect()
}

pub fn remove_if_empty<'a>(cx: &Cx, paths: impl Iterator<Item = &'a Path>) -> Vec<Result<fs::Landed>> {
    fs::commit(&paths.map(|path| Edit { path, seen: None, put: Put::NothingIfEmpty }).collect::<Vec<_>>(), cx.blobs)
}
