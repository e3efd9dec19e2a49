//! Turning the outbox into commits, and keeping the repository equal to what the store says of it.
//!
//! A chunk of the outbox goes in three steps: its pack is synced; one store transaction removes its entries and
//! records the new tip; the branch is moved. A crash before the second leaves a pack that nothing refers to, and one
//! after it a branch that the next look moves on. So no commit is lost or made twice.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::bare::{Bare, Pack};
use super::identity::{self, Identity};
use super::names;
use super::outbox::{self, Chunk};
use super::pack::{ObjectId, PackWriter};
use super::packing::{self, Caps, Damaged, Hurry};
use super::plan::{self, Tally};
use super::report::{NodeState, Published};
use super::state::Draft;
use crate::model::Cancel;
use crate::store::signing::Signer;
use crate::store::{Reader, Store, Table, View};

const HEAD: Table<Head> = Table::new("mirror.head");

/// The repository as it was last left.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    pub tip: Option<ObjectId>,
    pub at: Option<Timestamp>,
    /// Where the branch still points if a crash came before it was moved.
    previous: Option<ObjectId>,
    packs: Vec<Pack>,
    cuts: String,
    /// `node.yaml` at the tip.
    pub report: Option<Published>,
}

pub fn head(view: &impl View) -> Result<Head> {
    Ok(view.get(&HEAD, b"")?.unwrap_or_default())
}

pub struct Ledger {
    pub store: Arc<Store>,
    pub bare: Bare,
    node: String,
    machine: String,
    caps: Caps,
    tally: Tally,
}

/// Commits that are made and not yet on disk.
struct Writing<'a> {
    draft: Draft<'a>,
    pack: PackWriter,
    head: Head,
    signer: Option<Arc<Signer>>,
}

impl Writing<'_> {
    fn set_report(&mut self, report: Published) -> Result<()> {
        self.draft.set_report(&report.signed_by(self.signer.as_deref())?, &mut self.pack)?;
        self.head.report = Some(Published { signer: self.signer.as_ref().map(|it| it.public.clone()), ..report });
        Ok(())
    }

    fn commit(&mut self, at: Timestamp, message: &str) -> Result<()> {
        let tree = self.draft.write_tree(&mut self.pack)?;
        self.head.tip = Some(self.pack.commit(tree, self.head.tip, at, message));
        self.head.at = Some(at);
        Ok(())
    }
}

impl Ledger {
    pub fn new(store: Arc<Store>, state_dir: &Path, node: &str, caps: Caps) -> Self {
        let bare = Bare { dir: state_dir.join(super::DIRECTORY), branch: names::branch(node) };
        Self {
            store,
            bare,
            node: node.to_owned(),
            machine: identity::machine(state_dir),
            caps,
            tally: Tally::default(),
        }
    }

    /// Commits all that waits, mending the repository first if it needs that.
    pub fn drain(&mut self, cancel: &Cancel, hurry: Hurry) -> Result<()> {
        self.drain_chunks(cancel, hurry).with_context(|| format!("cannot write the mirror {}", self.bare.dir.display()))
    }

    fn drain_chunks(&mut self, cancel: &Cancel, hurry: Hurry) -> Result<()> {
        let unused = self.store.read(|reader| {
            Ok(head(reader)?.report.is_none() && outbox::queue(reader)?.is_empty() && outbox::node(reader)?.is_none())
        })?;
        if unused {
            return Ok(());
        }
        self.mend()?;
        loop {
            outbox::admit_overflow(&self.store)?;
            let is_last = self.commit_chunk()?;
            match self.tidy(hurry) {
                Err(error) if error.is::<Damaged>() => self.examine()?,
                tidied => tidied?,
            }
            if is_last || cancel.is_cancelled() {
                return Ok(());
            }
        }
    }

    /// Commits one chunk of the outbox, and tells whether it was the last.
    fn commit_chunk(&mut self) -> Result<bool> {
        let mut tally = self.tally.clone();
        let chunk = self.write(self.head()?, |reader, writing| {
            let chunk = outbox::oldest(reader, |entry| tally.admit(entry))?;
            let report = self.report(reader, &writing.head)?;
            if writing.head.report.is_none() {
                let state = NodeState { node: self.node.clone(), ..NodeState::default() };
                writing.set_report(Published { state, since: None, ..report.clone() })?;
            }
            for step in plan::steps(&chunk.entries, &tally) {
                let mut differs = false;
                for seen in step.observations {
                    differs |= writing.draft.set(seen)?;
                }
                if differs || step.always {
                    writing.commit(step.at, &step.message)?;
                }
            }
            // `node.yaml` describes the node after all changes, so it is written only with the last chunk.
            if writing.head.tip.is_none() || (chunk.is_last && writing.head.report.as_ref() != Some(&report)) {
                let message = report.subject() + "\n";
                writing.set_report(report)?;
                writing.commit(Timestamp::now(), &message)?;
            }
            Ok(chunk)
        })?;
        self.tally = tally.after(&chunk.entries);
        Ok(chunk.is_last)
    }

    /// What `node.yaml` should say now.
    fn report(&self, reader: &Reader, head: &Head) -> Result<Published> {
        let database = match &head.report {
            Some(report) => report.identity.database.clone(),
            None => identity::new_database()?,
        };
        let (state, since) = outbox::node(reader)?.map(|latest| (latest.state, latest.since)).unzip();
        let state = NodeState { node: self.node.clone(), ..state.unwrap_or_default() };
        let signer = self.store.vault().signer().map(|signer| signer.public.clone());
        Ok(Published { state, since, identity: Identity { machine: self.machine.clone(), database }, signer })
    }

    /// Lets `make` commit on top of `head`, then syncs the pack, records the tip and moves the branch, if anything is new.
    fn write(&self, head: Head, make: impl FnOnce(&Reader, &mut Writing) -> Result<Chunk>) -> Result<Chunk> {
        let (previous, signer) = (head.tip, self.store.vault().signer());
        let (chunk, edits, pack, mut head) = self.store.read(|reader| {
            let mut writing = Writing { draft: Draft::new(reader), pack: PackWriter::new(), head, signer };
            let chunk = make(reader, &mut writing)?;
            Ok((chunk, writing.draft.into_edits(), writing.pack, writing.head))
        })?;
        match pack.finish()?.zip(head.tip) {
            Some((pack, tip)) => {
                head.packs.push(self.bare.add(&pack)?);
                head.previous = previous;
                self.store.write(|writer| {
                    outbox::remove(writer, &chunk)?;
                    edits.save(writer)?;
                    writer.put(&HEAD, b"", &head)
                })?;
                self.bare.set_tip(tip)?;
            }
            None if chunk.entries.is_empty() => {}
            None => self.store.write_lazily(|writer| outbox::remove(writer, &chunk))?,
        }
        Ok(chunk)
    }

    fn tidy(&self, hurry: Hurry) -> Result<()> {
        let head = self.head()?;
        let Some(tip) = head.tip else { return Ok(()) };
        match packing::tidy(&self.bare, &head.packs, tip, self.caps, hurry)? {
            Some(packs) => self.keep(Head { packs, ..head }),
            None => Ok(()),
        }
    }

    /// Records the packs, and deletes all others.
    fn keep(&self, head: Head) -> Result<()> {
        let head = Head { cuts: self.bare.cuts(), ..head };
        self.store.write(|writer| writer.put(&HEAD, b"", &head))?;
        head.tip.map(|tip| self.bare.set_tip(tip)).transpose()?;
        self.bare.keep_only(&head.packs)
    }

    pub fn head(&self) -> Result<Head> {
        self.store.read(head)
    }

    /// Costs a few `stat` calls when the files are as they were left.
    pub fn mend(&self) -> Result<()> {
        self.bare.lay_out()?;
        let (head, found) = (self.head()?, self.bare.tip());
        let renamed = head.report.as_ref().is_some_and(|report| report.state.node != self.node);
        let intact = head.packs.iter().all(|pack| self.bare.still_has(pack)) && self.bare.cuts() == head.cuts;
        match head.tip {
            _ if renamed || !intact => self.examine(),
            None if head.report.is_some() => self.examine(),
            tip if tip == found => Ok(()),
            Some(tip) if found.is_none() || found == head.previous => self.bare.set_tip(tip),
            _ => self.examine(),
        }
    }

    /// Reads the whole repository, and goes on from the newest history that is sound or else from nothing.
    ///
    /// A branch that the store does not know is newer than the store, as after a restore, and is kept.
    pub fn examine(&self) -> Result<()> {
        self.bare.lay_out()?;
        let (head, found) = (self.head()?, self.bare.tip());
        let candidates = if found == head.previous { [head.tip, found] } else { [found, head.tip] };
        let mut sound = None;
        for tip in candidates.into_iter().flatten().filter(|_| self.bare.has_objects()) {
            match packing::repack(&self.bare, tip) {
                Ok((pack, tree)) => {
                    sound = Some((tip, tree, pack));
                    break;
                }
                Err(error) if error.is::<Damaged>() => tracing::debug!("{error}"),
                Err(error) => return Err(error),
            }
        }
        let (tip, tree, packs) = match sound {
            Some((tip, tree, pack)) => (Some(tip), Some(tree), vec![pack]),
            None => {
                tracing::warn!("the mirror {} is missing or damaged; making it again", self.bare.dir.display());
                self.bare.wipe()?;
                (None, None, Vec::new())
            }
        };
        self.restate(Head { tip, previous: None, packs, cuts: self.bare.cuts(), ..head }, tree)
    }

    /// Records `head`. If `tree` differs from the state in the store, a commit of that state goes on top.
    fn restate(&self, head: Head, tree: Option<ObjectId>) -> Result<()> {
        let mut written = None;
        self.write(head.clone(), |reader, writing| {
            let mut report = match &head.report {
                Some(report) => report.clone(),
                None => self.report(reader, &head)?,
            };
            report.state.node.clone_from(&self.node);
            writing.set_report(report)?;
            if Some(writing.draft.write_tree(&mut writing.pack)?) != tree {
                writing.draft.write_stored(&mut writing.pack)?;
                writing.commit(Timestamp::now(), "State as the database has it\n")?;
                written = writing.head.tip;
            }
            Ok(Chunk::default())
        })?;
        self.keep(if written.is_some() { self.head()? } else { head })
    }
}
