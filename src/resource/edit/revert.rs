//! Taking edits back, out of a file that others may have edited since.
//!
//! The same bytes come back if the file still has the edit where it was left. Otherwise the keys are found by name.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};

use super::difference::Difference;
use super::document::Document;
use super::file::Found;
use super::record::Records;
use super::text::{Step, take_back};
use super::undo::{Edited, Removed, Undo};
use super::undo_groups::{files_of, groups, stages};
use crate::host::fs::{self, Attributes, Identity, Put, Walk};
use crate::model::{Body, Change, Consequence, Excerpt};
use crate::resource::by_file::in_order;
use crate::resource::path::made::{self, MadeDirectory};
use crate::resource::{Cx, Purpose, Undoing, path};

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
    /// The files that were noted as leftovers. The first revert of one removes that note, and later reverts still need it.
    leftovers: HashSet<PathBuf>,
    /// What earlier outcomes have left in each file, as long as they are not carried out.
    planned: HashMap<PathBuf, Option<Vec<u8>>>,
}

impl<'a> Reverts<'a> {
    fn new(cx: &'a Cx<'a>, undoings: &'a [Undoing<Undo>]) -> Self {
        let dropped = undoings.iter().filter(|it| it.purpose == Purpose::Drop).flat_map(|it| &it.undo.files);
        let created = dropped.filter(|edited| edited.created).map(|edited| (&*edited.path, edited.parents)).collect();
        Self { cx, created, leftovers: HashSet::new(), planned: HashMap::new() }
    }

    fn outcomes(&mut self, undoings: &[Undoing<Undo>], group: &[usize]) -> Result<Vec<Outcome>> {
        files_of(undoings, group).iter().map(|edited| self.outcome(edited, undoings[group[0]].purpose)).collect()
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
            Purpose::Rollback => reverse(&file, edited.changes.iter().rev(), &edited.steps, purpose, &mut way_back)?,
            Purpose::Drop => reverse(&file, [&edited.held], &edited.steps, purpose, &mut way_back)?,
        };
        let parents = self.created.get(&*edited.path).copied().or(edited.created.then_some(edited.parents));
        let is_drop = purpose == Purpose::Drop;
        if is_drop && made::is_leftover_file(self.cx, &file.path)? {
            self.leftovers.insert(file.path.clone());
        }
        let is_ours = parents.is_some() || is_drop && self.leftovers.contains(&file.path);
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
    purpose: Purpose,
    way_back: &mut Edited,
) -> Result<(Vec<u8>, Difference)> {
    let by_name = release(file, stages, way_back);
    let parse = |bytes: &[u8]| Document::parse(way_back.format, bytes.to_vec()).ok();
    let by_position = take_back(&file.bytes, steps).filter(|_| !steps.is_empty()).and_then(|(bytes, steps)| {
        let exact = parse(&bytes)?;
        let agrees = match &by_name {
            Ok((named, _)) if *named == file.bytes => false,
            Ok((named, _)) => {
                let difference = Difference::between(&parse(named)?.root, &exact.root);
                // A drop has the positions of the first edit alone, which would leave a map that a later one made.
                !(difference.in_values || purpose == Purpose::Drop && difference.after().is_some())
            }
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
    let mut last_to_change = HashMap::new();
    let mut changes = each_group(undoings, |group| {
        let mut outcomes = reverts.outcomes(undoings, group)?;
        let files = Vec::from_iter(outcomes.iter().filter(|it| it.changes_file()).map(|it| it.file.path.clone()));
        let changes = match group {
            [only] => vec![change_of(cx, &undoings[*only], &outcomes)],
            _ => plan_each(cx, &Vec::from_iter(group.iter().map(|at| &undoings[*at])), outcomes.remove(0))?,
        };
        if let Some(last) = changes.iter().rposition(|change| matches!(change, Ok(Some(_)))) {
            last_to_change.extend(files.into_iter().map(|path| (path, group[last])));
        }
        Ok(changes)
    });
    // The rest of a plan is worked out on what the drops leave.
    for (path, at) in last_to_change.into_iter().filter(|(_, at)| undoings[*at].purpose == Purpose::Drop) {
        let left = Some(Body::inline(reverts.planned.remove(&path).flatten().unwrap_or_default()));
        if let Ok(Some(change)) = &mut changes[at] {
            change.consequences.push(Consequence::Content { path, left });
        }
    }
    changes
}

/// Gives each edit of a group its own keys, and the last of them whatever happens to the file as a whole.
fn plan_each(cx: &Cx, group: &[&Undoing<Undo>], mut outcome: Outcome) -> Result<Vec<Result<Option<Change>>>> {
    let mut differences: Vec<Difference> = group.iter().map(|_| Difference::default()).collect();
    if outcome.changes_file() {
        let before = outcome.file.parse(outcome.edited.format)?;
        let after = Document::parse(outcome.edited.format, outcome.bytes.clone().unwrap_or_default())?;
        differences = group.iter().map(|undoing| Difference::at(stages(undoing), &before.root, &after.root)).collect();
    }
    let last = differences.iter().rposition(|it| !it.is_empty()).unwrap_or(group.len() - 1);
    outcome.difference = std::mem::take(&mut differences[last]);
    let own = |(undoing, difference): (&&Undoing<Undo>, &Difference)| {
        let summary = difference.summary("restored", &outcome.edited.path);
        (!difference.is_empty()).then(|| showing(cx, undoing, difference, summary)).transpose()
    };
    let mut changes: Vec<_> = group.iter().zip(&differences).map(own).collect();
    changes[last] = change_of(cx, group[last], &[outcome]);
    Ok(changes)
}

fn change_of(cx: &Cx, undoing: &Undoing<Undo>, outcomes: &[Outcome]) -> Result<Option<Change>> {
    let mut difference = Difference::default();
    let mut summaries = Vec::new();
    let mut vacated = Vec::new();
    for outcome in outcomes {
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
    let change = Change { vacated, ..showing(cx, undoing, &difference, summaries.join(" and "))? };
    Ok((!summaries.is_empty()).then_some(change))
}

fn showing(cx: &Cx, undoing: &Undoing<Undo>, difference: &Difference, summary: String) -> Result<Change> {
    let before = difference.keep_before(cx, undoing.sensitive)?;
    let excerpt = undoing.undo.files.last().and_then(|edited| Excerpt::of(&edited.path, Vec::new()));
    Ok(Change { before, after: difference.after(), excerpt, ..Change::new(summary) })
}

/// One edit of each group gets the way back for all of it.
pub fn capture_drops(cx: &Cx, undoings: &[Undoing<Undo>], changes: &[Option<&Change>]) -> Vec<Result<Option<Undo>>> {
    let mut reverts = Reverts::new(cx, undoings);
    each_group(undoings, |group| {
        let mut walk = Walk::default();
        let mut files = Vec::new();
        for outcome in reverts.outcomes(undoings, group)?.into_iter().rev().filter(Outcome::changes_file) {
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
        let mut captured: Vec<_> = group.iter().map(|_| Ok(None)).collect();
        let last = group.iter().rposition(|at| changes[*at].is_some()).unwrap_or_default();
        captured[last] = Ok((!files.is_empty()).then_some(Undo { files }));
        Ok(captured)
    })
}

pub fn revert(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
    let mut reverts = Reverts::new(cx, undoings);
    each_group(undoings, |group| {
        let purpose = undoings[group[0]].purpose;
        for edited in &*files_of(undoings, group) {
            reverts.planned.clear();
            reverts.outcome(edited, purpose)?.carry_out(cx, edited, purpose)?;
        }
        Ok(group.iter().map(|_| Ok(())).collect())
    })
}

/// `work` gives a result for each edit of a group.
fn each_group<T>(
    undoings: &[Undoing<Undo>],
    mut work: impl FnMut(&[usize]) -> Result<Vec<Result<T>>>,
) -> Vec<Result<T>> {
    in_order(groups(undoings).into_iter().map(|group| {
        let results = work(&group);
        (group, results)
    }))
}
