//! Taking lines back, out of a file that others may have edited since.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::text::{Patch, Text};
use super::{Document, Line, Live, Spec, joined, shared};
use crate::host::fs::{self, Attributes, Put, Walk};
use crate::model::{Body, Change};
use crate::resource::path::undo::remove_if_empty;
use crate::resource::{Cx, Kind, Purpose, Undoing};

/// One record per file: a label's `path` may change from one revision to the next.
#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    files: Vec<Edited>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Edited {
    /// As declared.
    path: PathBuf,
    /// Of the file that `patch` was made for. `None` if there was no file.
    version: Option<(u64, i64)>,
    /// How many directories above it were missing.
    parents: usize,
    patch: Patch,
}

impl Undo {
    pub(super) fn new(path: &Path, Live { file, patch }: &Live) -> Self {
        let version = file.stat.map(|stat| stat.version());
        Self { files: vec![Edited { path: path.into(), version, parents: file.missing_parents, patch: patch.clone() }] }
    }

    pub(super) fn original(first: Option<Self>, now: Self) -> Self {
        let mut files = first.map_or(Vec::new(), |first| first.files);
        for later in now.files {
            match files.iter_mut().find(|first| first.path == later.path) {
                Some(first) => first.patch.extend(later.patch),
                None => files.push(later),
            }
        }
        Self { files }
    }

    pub(super) fn sweep(&self) -> Result<()> {
        self.files.iter().try_for_each(|edited| fs::sweep(&Walk::default().resolve(&edited.path)?.0))
    }
}

/// The file as it is, and as it would be without these edits, which were all made to one version of it.
fn reverted(cx: &Cx, edits: &[&Edited], purpose: Purpose) -> Result<(Document, Vec<u8>)> {
    let file = Document::read(&mut Walk::default(), &edits[0].path)?;
    let mut patches: Vec<Patch> = edits.iter().map(|edited| edited.patch.clone()).collect();
    if purpose == Purpose::Drop {
        // Another label may declare the same line, as when one is renamed.
        let others =
            cx.site.of_kind(Line::SCHEMA.kind).into_iter().filter_map(|(_, resource)| resource?.spec::<Spec>());
        for other in others.filter(|other| other.path == edits[0].path && !other.rule.absent) {
            patches.retain(|patch| patch.placed.last() != Some(&other.rule.block));
        }
    }
    let mut text = file.text.clone();
    if file.stat.is_some() {
        text.revert(&patches.iter().collect::<Vec<_>>());
    }
    Ok((file, text.to_bytes()))
}

pub(super) fn plan_revert(cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
    let (mut going, mut coming, mut changes) = (Vec::new(), Vec::new(), false);
    for edited in &undoing.undo.files {
        let (file, after) = reverted(cx, &[edited], undoing.purpose)?;
        let before = file.text.to_bytes();
        // A cut may have come between making the parents and making the file.
        changes |= before != after || file.stat.is_none() && file.missing_parents < edited.parents;
        going.extend(surplus(&before, &after));
        coming.extend(surplus(&after, &before));
    }
    if !changes {
        return Ok(None);
    }
    let before = (!going.is_empty()).then(|| cx.keeper.keep(&mut &going[..], undoing.sensitive)).transpose()?;
    let summary = if coming.is_empty() { "removed" } else { "restored" };
    Ok(Some(Change { before, after: (!coming.is_empty()).then(|| Body::inline(coming)), ..Change::new(summary) }))
}

/// The lines that `text` has more often than `other`.
fn surplus(text: &[u8], other: &[u8]) -> Vec<u8> {
    let (mut lines, mut counts) = (Text::new(text).into_block(), HashMap::<_, isize>::new());
    Text::new(other).into_block().into_iter().for_each(|line| *counts.entry(line).or_default() += 1);
    lines.retain(|line| {
        let count = counts.entry(line.clone()).or_default();
        *count -= 1;
        *count < 0
    });
    joined([&lines])
}

pub(super) fn revert(cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
    let mut by_file = BTreeMap::<&Path, Vec<(usize, &Edited)>>::new();
    for (at, undoing) in undoings.iter().enumerate() {
        undoing.undo.files.iter().for_each(|edited| by_file.entry(&edited.path).or_default().push((at, edited)));
    }
    let mut results: Vec<Result<()>> = undoings.iter().map(|_| Ok(())).collect();
    for run in by_file.values().flat_map(|edits| edits.chunk_by(|(_, a), (_, b)| a.version == b.version)) {
        let edits: Vec<&Edited> = run.iter().map(|(_, edited)| *edited).collect();
        if let Err(error) = revert_together(cx, &edits, undoings[run[0].0].purpose) {
            run.iter().for_each(|(at, _)| results[*at] = Err(shared(&error)));
        }
    }
    results
}

fn revert_together(cx: &Cx, edits: &[&Edited], purpose: Purpose) -> Result<()> {
    let (file, bytes) = reverted(cx, edits, purpose)?;
    let unwanted = |path: &Path| purpose == Purpose::Rollback || !cx.site.provides_at_or_under(path);
    if edits[0].version.is_none() && bytes.is_empty() && unwanted(&file.path) {
        file.put(cx, Put::Nothing)?;
        let parents = file.path.ancestors().skip(1).take(edits[0].parents).take_while(|parent| unwanted(parent));
        remove_if_empty(cx, parents).into_iter().try_for_each(|removed| removed.map(drop))?;
    } else if bytes != file.text.to_bytes() {
        file.put(cx, Put::File { body: Body::inline(bytes), attributes: Attributes::default(), xattrs: None })?;
    }
    Ok(())
}
