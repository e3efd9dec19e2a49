//! Keeping the mirror to a few packs and a bounded size.
//!
//! Packs are in the order of their commits. The newest are merged as they pile up, and now and then into a pack that
//! needs no other. History is cut by deleting the packs before such a one, so no step costs more than the newest
//! thousand or so commits, however old the mirror is.

use anyhow::{Context, Result};
use git2::{Commit, PackBuilder, Repository};

use super::bare::{Bare, Level, Pack};
use super::pack::ObjectId;
use crate::git;

#[derive(Clone, Copy)]
pub struct Caps {
    /// How many packs of one level there may be before they are merged.
    pub packs: usize,
    /// How many commits may follow the last whole pack before they are merged into a new whole pack.
    pub span: u64,
    pub commits: u64,
    pub bytes: u64,
}

impl Caps {
    pub const DEFAULT: Self = Self { packs: 24, span: 1000, commits: 10_000, bytes: 64 << 20 };
}

/// Whether somebody waits for the mirror to be written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hurry {
    None,
    /// A long merge is left for later, while the mirror stays within its bounds.
    Awaited,
}

/// Of the packs to be merged.
const LARGEST_AWAITED_MERGE: u64 = 1 << 20;

/// Some object that the history needs cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("the mirror is damaged: {0}")]
pub struct Damaged(String);

fn damaged(error: anyhow::Error) -> anyhow::Error {
    Damaged(git::cause(&error)).into()
}

/// From which pack on to merge, and into what.
fn due(packs: &[Pack], caps: Caps) -> Option<(usize, Level)> {
    let start = |level| packs.iter().rposition(|pack| pack.level >= level).map_or(0, |last| last + 1);
    let (fresh, open) = (start(Level::Merged), start(Level::Whole));
    // The first pack holds the whole state however large that is, and merging it alone would gain little.
    let later = &packs[open.max(1).min(packs.len())..];
    let (commits, bytes) = totals(later);
    if commits >= caps.span || bytes >= caps.bytes / 4 || fresh - open >= caps.packs {
        Some((open, Level::Whole))
    } else {
        (packs.len() - fresh >= caps.packs).then_some((fresh, Level::Merged))
    }
}

/// A host with no agent has nobody to leave the merge to, so it is put off only up to a point.
fn can_wait(packs: &[Pack], from: usize, caps: Caps) -> bool {
    let (commits, bytes) = totals(packs);
    let is_within_bounds = packs.len() < 10 * caps.packs && commits <= caps.commits && bytes <= caps.bytes;
    is_within_bounds && totals(&packs[from..]).1 > LARGEST_AWAITED_MERGE
}

/// How many of the oldest packs must go, leaving room for those to come.
fn surplus(packs: &[Pack], caps: Caps) -> usize {
    let fits = |from: &usize| {
        let (commits, bytes) = totals(&packs[*from..]);
        commits <= caps.commits && bytes <= caps.bytes / 4 * 3
    };
    (0..packs.len()).find(fits).unwrap_or(packs.len().saturating_sub(1))
}

fn totals(packs: &[Pack]) -> (u64, u64) {
    packs.iter().fold((0, 0), |(commits, bytes), pack| (commits + pack.commits, bytes + pack.bytes))
}

/// Merges and cuts if it is time, and gives the packs to keep. The caller records them, then deletes the others.
pub fn tidy(bare: &Bare, packs: &[Pack], tip: ObjectId, caps: Caps, hurry: Hurry) -> Result<Option<Vec<Pack>>> {
    let due = due(packs, caps).filter(|(from, _)| hurry == Hurry::None || !can_wait(packs, *from, caps));
    let Some((from, level)) = due else { return Ok(None) };
    let repo = git::open(&bare.dir).map_err(damaged)?;
    let (commits, _) = totals(&packs[from..]);
    let name = write(bare, || select(&repo, tip, Some(commits), level))?;
    let mut packs = packs[..from].to_vec();
    packs.push(bare.seal(&name, level, commits)?);
    let surplus = if level == Level::Whole { surplus(&packs, caps) } else { 0 };
    if surplus > 0 {
        packs.drain(..surplus);
        let oldest = ancestor(&repo, tip, totals(&packs).0 - 1).map_err(damaged)?;
        bare.set_cuts(&format!("{}\n", oldest.id()))?;
    }
    Ok(Some(packs))
}

/// Reads and checks all that `tip` leads to, and writes it as one pack. Gives that and the tip's tree.
pub fn repack(bare: &Bare, tip: ObjectId) -> Result<(Pack, ObjectId)> {
    let repo = git::open(&bare.dir).map_err(damaged)?;
    let name = write(bare, || select(&repo, tip, None, Level::Whole))?;
    let tip = repo.find_commit(tip.oid()?)?;
    let tree = ObjectId::of(tip.tree_id())?;
    let (commits, oldest) = lineage(tip).fold((0, None), |(count, _), commit| (count + 1, Some(commit.id())));
    let cuts = bare.cuts();
    let cut = oldest.map(|oldest| format!("{oldest}\n")).filter(|line| cuts.contains(line));
    bare.set_cuts(&cut.unwrap_or_default())?;
    Ok((bare.seal(&name, Level::Whole, commits)?, tree))
}

/// The commit and its first parents, as far as the history goes.
pub fn lineage(tip: Commit<'_>) -> impl Iterator<Item = Commit<'_>> {
    std::iter::successors(Some(tip), |commit| commit.parent(0).ok())
}

fn ancestor(repo: &Repository, tip: ObjectId, steps: u64) -> Result<Commit<'_>> {
    lineage(repo.find_commit(tip.oid()?)?).nth(usize::try_from(steps)?).context("a commit is missing")
}

/// The objects of the newest `commits`, or of all.
fn select(repo: &Repository, tip: ObjectId, commits: Option<u64>, level: Level) -> Result<PackBuilder<'_>> {
    let mut builder = repo.packbuilder()?;
    let mut walk = repo.revwalk()?;
    walk.push(tip.oid()?)?;
    let base = commits.map(|commits| ancestor(repo, tip, commits - 1)).transpose()?;
    let base = base.and_then(|oldest| oldest.parent(0).ok());
    if let Some(base) = &base {
        walk.hide(base.id())?;
    }
    builder.insert_walk(&mut walk)?;
    if let (Some(base), Level::Whole) = (base, level) {
        builder.insert_tree(base.tree_id())?;
    }
    Ok(builder)
}

fn write<'a>(bare: &Bare, select: impl Fn() -> Result<PackBuilder<'a>>) -> Result<String> {
    let mut builder = select().map_err(damaged)?;
    if let Err(error) = builder.write(&bare.pack_dir(), 0) {
        // Damage makes the mirror discard its history, so rule out a full disk by reading without writing.
        select().and_then(|mut again| Ok(again.foreach(|_| true)?)).map_err(damaged)?;
        return Err(error.into());
    }
    Ok(builder.name()?.context("the pack has no name")?.to_owned())
}
