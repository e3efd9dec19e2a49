//! Taking edits back, out of a file that others may have edited since.
//!
//! The same bytes come back if the file still has the edit where it was left. Otherwise the keys are found by name.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::difference::Difference;
use super::document::{Action, Document};
use super::file::Found;
use super::formats::Format;
use super::record::Records;
use super::text::{Step, take_back};
use crate::host::fs::{self, Attributes, Identity, Put, Walk, Xattr};
use crate::model::{Body, Change, Excerpt};
use crate::resource::path::made::{self, MadeDirectory};
use crate::resource::{Cx, Purpose, Undoing, path};

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    /// An original has several if the `path` of an edit that reads the world has changed.
    pub files: Vec<Edited>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Edited {
    pub path: PathBuf,
    format: Format,
    /// The file was made for the edit.
    pub created: bool,
    /// How many directories above it were missing.
    parents: usize,
    /// For a drop: the keys that the edit sets. What it unsets does not come back.
    pub held: Records,
    /// For a rollback: the keys as each stage of the edit found them.
    pub changes: Vec<Records>,
    /// The edit by position. An original has the first edit's.
    pub steps: Vec<Step>,
    removed: Option<Arc<Removed>>,
}

/// For the rollback of a drop that removed the file.
#[derive(Debug, Serialize, Deserialize)]
struct Removed {
    attributes: Attributes,
    xattrs: Vec<Xattr>,
    leftovers: Vec<made::Captured>,
}

impl Edited {
    pub fn new(path: &Path, format: Format, file: &Found) -> Self {
        Self {
            path: path.to_owned(),
            format,
            created: file.stat.is_none(),
            parents: file.missing_parents,
            held: Records::default(),
            changes: Vec::new(),
            steps: Vec::new(),
            removed: None,
        }
    }

    pub fn is_of(&self, path: &Path, format: Format) -> bool {
        self.path == path && self.format == format
    }
}

impl Undo {
    /// Each key that `action` sets, as it was when it was first set.
    pub fn original(action: &Action, first: Option<Self>, now: Self) -> Self {
        let mut files = first.map_or(Vec::new(), |first| first.files);
        for later in now.files {
            let parents = if later.created { later.parents } else { 0 };
            let Some(first) = files.iter_mut().find(|first| first.is_of(&later.path, later.format)) else {
                files.push(Edited { parents, changes: Vec::new(), ..later });
                continue;
            };
            first.created |= later.created;
            first.parents = first.parents.max(parents);
            first.held.0.retain(|key, _| action.sets(key));
            for (key, record) in later.held.0 {
                first.held.0.entry(key).and_modify(|known| known.extend(record.clone())).or_insert(record);
            }
        }
        Self { files }
    }
}

/// What taking back one edit does to its file.
struct Outcome {
    file: Found,
    /// `None` if the file is to be missing.
    bytes: Option<Vec<u8>>,
    /// The file was there, or would have been after the reverts before this one.
    existed: bool,
    difference: Difference,
    /// The way back from this outcome.
    edited: Edited,
    directories: Vec<MadeDirectory>,
    /// Whether the file is Holdfast's own, and stays only for other resources. `None` if it is not Holdfast's.
    is_leftover: Option<bool>,
}

/// Works out the reverts of one batch, in order. It changes nothing.
struct Reverts<'a> {
    cx: &'a Cx<'a>,
    /// The files that were made for any of the edits that are dropped, with the number of their parents that were.
    created: HashMap<&'a Path, usize>,
    /// What earlier outcomes have left in each file, as long as they are not carried out.
    planned: HashMap<PathBuf, Option<Vec<u8>>>,
}

impl<'a> Reverts<'a> {
    fn new(cx: &'a Cx<'a>, undoings: &'a [Undoing<Undo>]) -> Self {
        let dropped = undoings.iter().filter(|it| it.purpose == Purpose::Drop).flat_map(|it| &it.undo.files);
        let created = dropped.filter(|edited| edited.created).map(|edited| (&*edited.path, edited.parents)).collect();
        Self { cx, created, planned: HashMap::new() }
    }

    fn outcomes(&mut self, undoing: &Undoing<Undo>) -> Result<Vec<Outcome>> {
        undoing.undo.files.iter().map(|edited| self.outcome(edited, undoing.purpose)).collect()
    }

    fn outcome(&mut self, edited: &Edited, purpose: Purpose) -> Result<Outcome> {
        let mut file = Found::read(&edited.path)?;
        let mut existed = file.stat.is_some();
        if let Some(planned) = self.planned.get(&file.path) {
            existed = planned.is_some();
            file.bytes = planned.clone().unwrap_or_default();
        }
        let mut way_back = Edited { created: false, parents: 0, ..Edited::new(&edited.path, edited.format, &file) };
        let is_there = existed || edited.removed.is_some();
        let (bytes, difference) = match purpose {
            _ if !is_there => Default::default(),
            Purpose::Rollback => reverse(&file, edited.changes.iter().rev(), &edited.steps, &mut way_back)?,
            Purpose::Drop => reverse(&file, [&edited.held], &edited.steps, &mut way_back)?,
        };
        let parents = self.created.get(&*edited.path).copied().or(edited.created.then_some(edited.parents));
        let is_drop = purpose == Purpose::Drop;
        let is_ours = parents.is_some() || is_drop && made::is_leftover_file(self.cx, &file.path)?;
        let is_wanted = is_drop && [&edited.path, &file.path].iter().any(|it| self.cx.site.provides_at_or_under(it));
        let stays = is_there && !(is_ours && bytes.is_empty() && !is_wanted);
        let directories = made::parents(self.cx, &mut Walk::default(), &file.path, parents.unwrap_or(0), purpose)?;
        let bytes = stays.then_some(bytes);
        self.planned.insert(file.path.clone(), bytes.clone());
        let is_leftover = (is_ours && is_drop).then_some(stays && is_wanted);
        Ok(Outcome { file, bytes, existed, difference, edited: way_back, directories, is_leftover })
    }
}

/// Takes keys back by name, and notes in `way_back` how to undo that.
fn release<'r>(
    file: &Found,
    stages: impl IntoIterator<Item = &'r Records>,
    way_back: &mut Edited,
) -> Result<(Vec<u8>, Difference)> {
    let mut stages = stages.into_iter().filter(|records| !records.0.is_empty()).peekable();
    if stages.peek().is_none() {
        return Ok((file.bytes.clone(), Difference::default()));
    }
    let before = file.parse(way_back.format)?;
    let mut after = None;
    for records in stages {
        let current: &Document = after.as_ref().unwrap_or(&before);
        let Some(action) = records.release(current) else { continue };
        way_back.changes.push(Records::of(current, &action));
        after = current.edited(&action).with_context(|| file.untouched())?.or(after);
    }
    let Some(after) = after else { return Ok((file.bytes.clone(), Difference::default())) };
    let difference = Difference::between(&before.root, &after.root);
    let (bytes, steps) = after.text.finish();
    way_back.steps = steps;
    Ok((bytes, difference))
}

/// As [`release`], but by position where that gives the same values, since only that is sure to give the same bytes.
fn reverse<'r>(
    file: &Found,
    stages: impl IntoIterator<Item = &'r Records>,
    steps: &[Step],
    way_back: &mut Edited,
) -> Result<(Vec<u8>, Difference)> {
    let by_name = release(file, stages, way_back);
    let parse = |bytes: &[u8]| Document::parse(way_back.format, bytes.to_vec()).ok();
    let by_position = take_back(&file.bytes, steps).filter(|_| !steps.is_empty()).and_then(|(bytes, steps)| {
        let exact = parse(&bytes)?;
        let agrees = match &by_name {
            Ok((named, _)) => *named != file.bytes && !Difference::between(&parse(named)?.root, &exact.root).in_values,
            Err(_) => true,
        };
        agrees.then_some((bytes, steps, Difference::between(&parse(&file.bytes)?.root, &exact.root)))
    });
    let Some((bytes, steps, difference)) = by_position else { return by_name };
    way_back.steps = steps;
    Ok((bytes, difference))
}

impl Outcome {
    fn changes_file(&self) -> bool {
        self.bytes.as_ref() != self.existed.then_some(&self.file.bytes)
    }

    fn removes_file(&self) -> bool {
        self.existed && self.bytes.is_none()
    }

    fn carry_out(&self, cx: &Cx, edited: &Edited, purpose: Purpose) -> Result<()> {
        made::restore(cx, edited.removed.iter().flat_map(|removed| &removed.leftovers))?;
        let removed = edited.removed.as_ref().filter(|_| !self.existed);
        let put = self.bytes.as_ref().map_or(Put::Nothing, |bytes| Put::File {
            body: Body::inline(&bytes[..]),
            attributes: removed.map(|removed| removed.attributes).unwrap_or_default(),
            xattrs: removed.map(|removed| removed.xattrs.clone()),
        });
        if self.changes_file() {
            let edit = fs::Edit { path: &self.file.path, seen: self.file.stat, put };
            path::commit_each(path::reverting(cx, purpose), vec![Ok(vec![edit])]).remove(0)?;
        }
        if let Some(is_leftover) = self.is_leftover {
            made::note(cx, BTreeMap::from([(&*self.file.path, is_leftover.then(Identity::default))]));
        }
        let mut result = [Ok(())];
        let directories: Vec<_> = self.directories.iter().map(|directory| (0, directory.clone())).collect();
        made::remove(cx, &directories, purpose, &mut result);
        result.into_iter().collect()
    }
}

pub fn plan(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Change>>> {
    let mut reverts = Reverts::new(cx, undoings);
    let plan = |undoing: &Undoing<Undo>| {
        let mut difference = Difference::default();
        let mut summaries = Vec::new();
        let mut vacated = Vec::new();
        for outcome in reverts.outcomes(undoing)? {
            let path = &outcome.edited.path;
            if outcome.removes_file() {
                summaries.push(format!("removed {}", path.display()));
                vacated.extend(made::vacated(&outcome.directories).into_iter().chain([path.display().to_string()]));
            } else if outcome.changes_file() {
                summaries.push(outcome.difference.summary("restored", path));
            } else if made::deepest_is_empty(&mut Walk::default(), &outcome.directories)? {
                summaries.push(format!("removed the directories made for {}", path.display()));
            }
            difference.append(&outcome.difference);
        }
        let before = difference.keep_before(cx, undoing.sensitive)?;
        let excerpt = undoing.undo.files.last().and_then(|edited| Excerpt::of(&edited.path, Vec::new()));
        let change =
            Change { before, after: difference.after(), excerpt, vacated, ..Change::new(summaries.join(" and ")) };
        Ok((!summaries.is_empty()).then_some(change))
    };
    undoings.iter().map(plan).collect()
}

pub fn capture_drops(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Undo>>> {
    let mut reverts = Reverts::new(cx, undoings);
    let capture = |undoing: &Undoing<Undo>| {
        let mut walk = Walk::default();
        let mut files = Vec::new();
        for outcome in reverts.outcomes(undoing)?.into_iter().rev().filter(Outcome::changes_file) {
            let removed = outcome.file.stat.filter(|_| outcome.removes_file());
            let mut edited = outcome.edited;
            if let Some(stat) = removed {
                let xattrs = fs::xattrs(&walk.open(&outcome.file.path, &stat)?)?;
                let mut leftovers = made::capture(cx, &mut walk, &outcome.directories)?;
                leftovers.push(made::note_only(&outcome.file.path));
                edited.removed = Some(Arc::new(Removed { attributes: Attributes::of(&stat), xattrs, leftovers }));
            }
            files.push(edited);
        }
        Ok((!files.is_empty()).then_some(Undo { files }))
    };
    undoings.iter().map(capture).collect()
}

pub fn revert(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
    let mut reverts = Reverts::new(cx, undoings);
    let revert = |undoing: &Undoing<Undo>| {
        undoing.undo.files.iter().try_for_each(|edited| {
            reverts.planned.clear();
            reverts.outcome(edited, undoing.purpose)?.carry_out(cx, edited, undoing.purpose)
        })
    };
    undoings.iter().map(revert).collect()
}
