//! Sending `state/NODE` to the remote, never by force.
//!
//! When the remote's tip is not in the local history (the mirror was rebuilt, restored, or cut during a long outage),
//! the commits that the remote lacks are made again on top of that tip, unless another machine wrote it.

use anyhow::{Context, Result, bail};
use git2::{Commit, Direction, Oid, Repository};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::pack::{ObjectId, PackWriter};
use super::packing::lineage;
use super::report::Published;
use crate::git::{self, Remote};
use crate::model::Cancel;
use crate::store::{Table, View};

/// A restore discards this table, so the restored node counts as never having pushed and may take over its branch.
const PUSHES: Table<Pushes> = Table::new("cache.mirror.pushes");

const CATCH_UP: &str = "Catch up\n\nThe commits between the remote's tip and this one were no longer kept.\n";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pushes {
    /// The machine, the branch and the URL. The other fields count only while these stay the same.
    route: [String; 3],
    pub commit: Option<ObjectId>,
    pub at: Option<Timestamp>,
    pub error: Option<String>,
}

impl Pushes {
    pub fn url(&self) -> &str {
        &self.route[2]
    }
}

pub fn pushes(view: &impl View) -> Result<Pushes> {
    Ok(view.get(&PUSHES, b"")?.unwrap_or_default())
}

/// The ledger, which is locked only for local work and is gone once the mirror has stopped.
pub type SharedLedger = Mutex<Option<Ledger>>;

pub fn with<T>(ledger: &SharedLedger, work: impl FnOnce(&mut Ledger) -> Result<T>) -> Result<T> {
    work(ledger.lock().as_mut().context("the mirror has stopped")?)
}

/// Pushes the tip unless the remote has it, and records how that went.
pub fn push(ledger: &SharedLedger, remote: &Remote, cancel: &Cancel) -> Result<()> {
    let (head, stored, branch) =
        with(ledger, |ledger| Ok((ledger.head()?, ledger.store.read(pushes)?, ledger.bare.branch.clone())))?;
    let Some(report) = head.report else { return Ok(()) };
    let route = [report.identity.machine.clone(), branch, remote.address().to_string()];
    let last = if stored.route == route { stored.clone() } else { Pushes { route, ..Pushes::default() } };
    if last.commit == head.tip && last.error.is_none() {
        return Ok(());
    }
    let sent = send(ledger, remote, &report, last.commit, cancel);
    let record = match &sent {
        Ok(commit) => Pushes { commit: Some(*commit), at: Some(Timestamp::now()), error: None, ..last },
        Err(error) => Pushes { error: Some(git::cause(error)), ..last },
    };
    with(ledger, |ledger| {
        if record != stored {
            ledger.store.write(|writer| writer.put(&PUSHES, b"", &record))?;
        }
        if sent.as_ref().is_err_and(git::is_damage) { ledger.examine() } else { Ok(()) }
    })?;
    sent.map(drop)
}

fn send(
    ledger: &SharedLedger,
    remote: &Remote,
    me: &Published,
    pushed: Option<ObjectId>,
    cancel: &Cancel,
) -> Result<ObjectId> {
    if let Some(tip) = fast_forward(ledger, remote, cancel)? {
        return Ok(tip);
    }
    let branch = super::names::branch(&me.state.node);
    let wanted = branch.clone();
    let theirs = remote.tips(move |name| name == wanted, cancel)?;
    let onto = theirs.tips.first().map(|(_, tip)| *tip);
    // A tip with no readable report belongs to no machine, so pushing on top of it repairs the branch.
    if let Some(author) = onto.and_then(|tip| Published::read(&theirs.repo, tip).ok())
        && !author.identity.machine.is_empty()
        && !me.identity.may_follow(&author.identity, pushed.is_some())
    {
        bail!(
            "two machines are named {node}: {branch} on {url} is written by another machine ({other}; this one is \
             {this}). Give one of them another name with --node or, if the other is gone, run `holdfast fleet forget \
             {node}`",
            node = me.state.node,
            branch = branch.trim_start_matches("refs/heads/"),
            url = remote.address(),
            other = author.identity.machine,
            this = me.identity.machine,
        );
    }
    with(ledger, |ledger| replay(ledger, onto.map(|tip| (&theirs.repo, tip)), pushed))?;
    drop(theirs);
    fast_forward(ledger, remote, cancel)?.with_context(|| format!("{branch} moved on {} meanwhile", remote.address()))
}

/// Pushes the tip and gives it, or gives `None` if it does not go on from what the remote has.
fn fast_forward(ledger: &SharedLedger, remote: &Remote, cancel: &Cancel) -> Result<Option<ObjectId>> {
    let (repo, branch, tip) = with(ledger, |ledger| {
        ledger.mend()?;
        Ok((git::open(&ledger.bare.dir)?, ledger.bare.branch.clone(), ledger.head()?.tip.context("no commit to push")?))
    })?;
    let ours = tip.oid()?;
    remote.connect(&repo, Direction::Push, cancel, |session| {
        let goes_on = match session.heads()?.into_iter().find(|(name, _)| *name == branch) {
            Some((_, theirs)) if theirs == ours => return Ok(Some(tip)),
            Some((_, theirs)) => lineage(repo.find_commit(ours)?).any(|commit| commit.id() == theirs),
            None => !repo.is_shallow(),
        };
        goes_on.then(|| session.push(&format!("{ours}:{branch}")).map(|()| tip)).transpose()
    })
}

/// Makes the commits since `pushed` again, on top of the remote's tip or, if it has none, as a history of their own.
fn replay(ledger: &Ledger, onto: Option<(&Repository, Oid)>, pushed: Option<ObjectId>) -> Result<()> {
    ledger.mend()?;
    let bare = &ledger.bare;
    let repo = git::open(&bare.dir)?;
    let tip = repo.find_commit(ledger.head()?.tip.context("no commit to push")?.oid()?)?;
    let stop = pushed.filter(|_| onto.is_some()).map(ObjectId::oid).transpose()?;
    let mut commits: Vec<Oid> =
        lineage(tip.clone()).map(|commit| commit.id()).take_while(|id| Some(*id) != stop).collect();
    let cuts = bare.cuts();
    let mut has_gap = commits.last().is_none_or(|oldest| cuts.contains(&oldest.to_string()));
    if commits.is_empty() {
        commits.push(tip.id());
    }

    let mut pack = PackWriter::new();
    let mut parent = onto.map(|(_, tip)| ObjectId::of(tip)).transpose()?;
    for id in commits.into_iter().rev() {
        let commit: Commit = repo.find_commit(id)?;
        let message = if std::mem::take(&mut has_gap) { CATCH_UP } else { commit.message_raw()? };
        let at = Timestamp::from_second(commit.time().seconds())?;
        parent = Some(pack.commit(ObjectId::of(commit.tree_id())?, parent, at, message));
    }
    if let Some((theirs, tip)) = onto {
        let mut builder = theirs.packbuilder()?;
        builder
            .insert_commit(tip)
            .map_err(|error| anyhow::anyhow!("cannot read the remote's tip: {}", error.message()))?;
        builder.write(&bare.pack_dir(), 0)?;
        bare.set_cuts(&format!("{cuts}{tip}\n"))?;
    }
    if let Some((pack, tip)) = pack.finish()?.zip(parent) {
        bare.add(&pack)?;
        bare.set_tip(tip)?;
    }
    // The branch is now newer than the store, just as after a restore.
    ledger.examine()
}
