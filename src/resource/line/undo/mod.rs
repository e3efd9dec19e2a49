//! Taking lines back, out of a file that others may have edited since.
//!
//! A rollback gives the same bytes back if the file has its lines where the edit left them. Otherwise, and in a drop, the
//! lines are found by their content.

mod outcome;
mod record;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use self::outcome::{Outcome, outcomes};
pub use self::record::Undo;
use self::record::{Edited, Undrop};
use super::splice::placed;
use crate::host::fs::{self, Attributes, Edit, Put, Walk};
use crate::model::{Body, Change, Consequence, Excerpt, Hunk};
use crate::resource::path::{self, made};
use crate::resource::{Cx, Purpose, Undoing};

/// Gathers for each undoing what `visit` has to say about its files, or else the first error among them.
fn gather<T: Default>(
    cx: &Cx,
    undoings: &[Undoing<Undo>],
    mut visit: impl FnMut(&Outcome, usize, &mut T) -> Result<()>,
) -> Vec<Result<T>> {
    let mut results: Vec<Result<T>> = undoings.iter().map(|_| Ok(T::default())).collect();
    for (owners, outcome) in outcomes(cx, undoings) {
        for (member, owner) in owners.into_iter().enumerate() {
            let Ok(gathered) = &mut results[owner] else { continue };
            if let Err(error) = outcome.as_ref().map_err(path::shared).and_then(|it| visit(it, member, gathered)) {
                results[owner] = Err(error);
            }
        }
    }
    results
}

#[derive(Default)]
struct Effect {
    changes: bool,
    going: Vec<u8>,
    coming: Vec<u8>,
    hunks: Vec<Hunk>,
    vacated: Vec<String>,
    consequences: Vec<Consequence>,
}

pub fn plan(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Change>>> {
    let effects = gather(cx, undoings, |outcome, member, effect: &mut Effect| {
        let own = &outcome.members[member];
        effect.going.extend(&own.going);
        effect.coming.extend(&own.coming);
        effect.hunks.extend(&own.hunks);
        effect.changes |= !own.going.is_empty() || !own.coming.is_empty();
        // The text is as all the lines leave it, so one of them tells of it.
        if outcome.members.iter().position(|it| !it.going.is_empty()) == Some(member) {
            let left = Some(Body::inline(outcome.text.bytes()));
            effect.consequences.push(Consequence::Content { path: outcome.file.path.clone(), left });
        }
        if member == outcome.speaker && outcome.changes_paths {
            effect.changes = true;
            effect.vacated.extend(outcome.removes_file.then(|| outcome.file.path.display().to_string()));
            effect.vacated.extend(made::vacated(&outcome.directories));
        }
        Ok(())
    });
    let change = |(effect, undoing): (Result<Effect>, &Undoing<Undo>)| {
        let Effect { changes, going, coming, hunks, vacated, consequences } = effect?;
        let before = (!going.is_empty()).then(|| cx.keeper.keep(&mut &going[..], undoing.sensitive)).transpose()?;
        let after = (!coming.is_empty()).then(|| Body::inline(coming));
        let summary = if after.is_none() { "removed" } else { "restored" };
        let Some(Edited { path, .. }) = undoing.undo.files.last().filter(|_| changes) else { return Ok(None) };
        let change = Change::new(placed(summary, &hunks, path));
        Ok(Some(Change { before, after, vacated, consequences, excerpt: Excerpt::of(path, hunks), ..change }))
    };
    effects.into_iter().zip(undoings).map(change).collect()
}

pub fn capture_drops(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Undo>> {
    let mut walk = Walk::default();
    gather(cx, undoings, |outcome, member, undo: &mut Undo| {
        let file = &outcome.file;
        let Some(reversed) = &outcome.members[member].reversed else { return Ok(()) };
        let mut undrop = Undrop { round: reversed.round, distinct: reversed.distinct, ..Undrop::default() };
        if member == outcome.speaker {
            undrop.made = made::capture(cx, &mut walk, &outcome.directories)?;
            let forgotten = outcome.notes.iter().filter(|(_, identity)| identity.is_none());
            undrop.made.extend(forgotten.map(|(path, _)| made::note_only(path)));
            if let Some(stat) = file.stat.filter(|_| outcome.removes_file) {
                undrop.file = Some((Attributes::of(&stat), fs::xattrs(&walk.open(&file.path, &stat)?)?));
            }
        }
        let edited = Edited::new(&file.path, file, reversed.patch.clone(), reversed.splice.clone());
        undo.files.push(Edited { undrop: Some(undrop), ..edited });
        Ok(())
    })
}

pub fn revert(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
    let Some(purpose) = undoings.first().map(|undoing| undoing.purpose) else { return Vec::new() };
    let undrops = undoings.iter().flat_map(|undoing| &undoing.undo.files).filter_map(|edited| edited.undrop.as_ref());
    let restored = made::restore(cx, undrops.flat_map(|undrop| &undrop.made));
    let files = outcomes(cx, undoings);
    let plans = files.iter().map(|(_, outcome)| {
        restored.as_ref().map_err(path::shared)?;
        Ok(Vec::from_iter(edit(outcome.as_ref().map_err(path::shared)?)))
    });
    let landed = path::commit_each(path::reverting(cx, purpose), plans.collect());
    let mut written: Vec<Result<()>> = landed.into_iter().map(|landed| landed.map(drop)).collect();
    let mut directories = Vec::new();
    let mut notes = BTreeMap::<&Path, _>::new();
    for (at, (_, outcome)) in files.iter().enumerate().filter(|(at, _)| written[*at].is_ok()) {
        let Ok(outcome) = outcome else { continue };
        directories.extend(outcome.directories.iter().map(|directory| (at, directory.clone())));
        notes.extend(outcome.notes.iter().map(|(path, identity)| (&**path, *identity)));
    }
    if purpose == Purpose::Drop {
        made::note(cx, notes);
    }
    made::remove(cx, &directories, purpose, &mut written);
    let mut results: Vec<Result<()>> = undoings.iter().map(|_| Ok(())).collect();
    for ((owners, _), written) in files.iter().zip(written) {
        if let Err(error) = written {
            owners.iter().for_each(|owner| results[*owner] = Err(path::shared(&error)));
        }
    }
    results
}

fn edit(outcome: &Outcome) -> Option<Edit<'_>> {
    let Outcome { file, text, .. } = outcome;
    let body = || Body::inline(text.bytes());
    let put = match &outcome.recreates_file {
        _ if outcome.removes_file => Put::Nothing,
        Some((attributes, xattrs)) => Put::File { body: body(), attributes: *attributes, xattrs: Some(xattrs.clone()) },
        None if text.bytes() == file.text.bytes() => return None,
        None => Put::File { body: body(), attributes: Attributes::default(), xattrs: None },
    };
    Some(Edit { path: &file.path, seen: file.stat, put })
}
