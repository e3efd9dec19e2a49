//! Taking a revision: begin, drop, apply, judge, and then commit or roll back.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::drops::{self, Drops};
use super::loaded::Loaded;
use super::notes::{headline, note};
use super::pass::Pass;
use super::records::{
    Declared, HEAD, Head, JOURNAL, ONLY, OUTLINE, OWED, Owed, Rejected, TRANSACTION, Transaction, select,
};
use super::revert::Reverting;
use super::revisions::set_state;
use super::{Ask, Candidate, Engine, Interrupted, cache, explain, report};
use crate::compile::Ix;
use crate::host::cores::beside;
use crate::host::process::Run;
use crate::inventory;
use crate::model::{
    Event, Id, LineState, OnFailure, Outcome, Report, Revision, RevisionNo, RevisionState, State, What,
};
use crate::resource::{Purpose, TransactionStage};
use crate::store::{View, Writer};

const BEFORE_TIMEOUT: Duration = Duration::from_secs(600);

/// Who takes part in a transaction, and whose failure is the revision's.
struct Stakes {
    members: Vec<bool>,
    fatal: Vec<bool>,
}

impl Engine {
    /// Converges to a candidate: as a transaction if it is not the revision in force.
    pub fn apply(self: &Arc<Self>, candidate: &Candidate, ask: &Ask) -> Result<Report> {
        self.recover()?;
        let head = self.head()?;
        let loaded = Loaded::new(self.number_for(candidate, &head)?, candidate.graph.clone());
        let report = if head.revision == Some(loaded.revision) {
            self.renew(candidate, &loaded, head).and_then(|()| self.enforce(&loaded, ask, false))
        } else {
            self.transact(candidate, &loaded, head, ask)
        };
        self.finish_pass();
        report
    }

    fn transact(
        self: &Arc<Self>,
        candidate: &Candidate,
        loaded: &Arc<Loaded>,
        head: Head,
        ask: &Ask,
    ) -> Result<Report> {
        let (previous, number) = (self.in_force()?, loaded.revision);
        let interruptions =
            head.interrupted.filter(|it| it.revision == number && !ask.explicit).map_or(0, |it| it.times);
        let transaction =
            Transaction { revision: number, interruptions, by_hand: candidate.by_hand, excused: false, failure: None };
        let has_before = loaded.settings.before.is_some() && loaded.settings.changes_allowed && !candidate.by_hand;
        ask.tell(0, loaded.nodes.len(), "storing the revision");
        let store = || {
            self.store_revision(candidate, number, |writer, revision| {
                inventory::send(writer, &self.node, revision, Timestamp::now())?;
                if has_before { Ok(()) } else { writer.put(&TRANSACTION, ONLY, &transaction) }
            })
        };
        let (stored, outline) = beside(store, || self.outline());
        stored?;
        if has_before {
            if let Some(refused) = self.run_before(loaded, ask)? {
                return Ok(refused);
            }
            self.store.write(|writer| writer.put(&TRANSACTION, ONLY, &transaction))?;
        }
        self.schedule.lock().board.applying = Some(number);
        self.announce();
        let report =
            outline.and_then(|outline| self.carry_out(candidate, loaded, (head, previous, outline), transaction, ask));
        if report.is_err() {
            self.excuse();
        }
        report
    }

    /// Gives the report of a revision that `before` has stopped.
    fn run_before(&self, loaded: &Loaded, ask: &Ask) -> Result<Option<Report>> {
        ask.tell(0, loaded.nodes.len(), "running `before`");
        let run = Run::new(loaded.settings.before.clone().unwrap_or_default(), BEFORE_TIMEOUT);
        let Err(error) = run.succeed(&self.cancel).context("the site's `before` command failed") else {
            return Ok(None);
        };
        ensure!(!self.cancel.is_cancelled(), Interrupted);
        let reason = explain(self.store.vault(), &error, false);
        self.record_event(|writer| {
            writer.put(&HEAD, ONLY, &Head { interrupted: None, ..Head::read(writer)? })?;
            set_state(writer, loaded.revision, RevisionState::Failed, Some(&reason))?;
            inventory::fail(writer, &self.node, loaded.revision, &reason, Timestamp::now())?;
            Ok(about_revision(What::Failed, loaded.revision, "was not applied", Some(&reason)))
        })?;
        self.show_head()?;
        Ok(Some(Report { reason: Some(reason), ..report::empty(loaded.revision, Outcome::Failed) }))
    }

    fn carry_out(
        self: &Arc<Self>,
        candidate: &Candidate,
        loaded: &Arc<Loaded>,
        (head, previous, outline): (Head, Option<Revision>, Vec<Declared>),
        transaction: Transaction,
        ask: &Ask,
    ) -> Result<Report> {
        let (enforced, accounts) = (self.loaded(), cache::accounts());
        let dropped = drops::dropped(&outline, &head, loaded);
        // A drop that an earlier revision could not make is broken already, and does not count against this one.
        let overdue: HashSet<Id> = head.undropped.iter().map(|old| old.id.clone()).collect();
        let own: Vec<Declared> = dropped.iter().filter(|old| !overdue.contains(&old.id)).cloned().collect();
        let stakes = self.stakes(loaded, &outline, &own, previous.as_ref());
        drop(outline);
        self.tell_kinds(&*loaded.graph, TransactionStage::Begun);
        self.install(loaded, &stakes.members)?;

        let mut pass = Pass::new(self, loaded, ask);
        (pass.manner.judging, pass.manner.frozen) = (true, Some(Arc::default()));
        let (number, site) = (pass.manner.pass.unwrap_or_default(), &*loaded.graph);
        let how =
            Reverting { purpose: Purpose::Drop, revision: loaded.revision, pass: number, site, provisional: true, ask };
        let drops = self.drop_all(dropped, loaded, &how)?;
        let failure =
            match drops.failures.iter().find(|(id, _)| !overdue.contains(id)).map(|(_, reason)| reason.clone()) {
                None => pass.run(&|ix| stakes.fatal[ix])?,
                failure => failure,
            };
        if let (Some(reason), Some(previous), OnFailure::Rollback) = (&failure, &previous, loaded.settings.on_failure) {
            let report = drops.tally.followed_by(pass.report());
            let transaction = Transaction { failure: Some(reason.clone()), ..transaction };
            return self.roll_back(transaction, enforced.filter(|it| it.revision == previous.number), report, ask);
        }
        pass.run(&|_| false)?;
        self.commit(candidate, loaded, (head, previous), &drops, failure.as_deref(), number)?;
        self.tell_kinds(site, TransactionStage::Committed);
        self.note_quiet(loaded, &pass.objects, accounts)?;
        let mut report = drops.tally.followed_by(pass.report());
        if failure.is_none() && report.outcome == Outcome::Failed {
            let number = loaded.revision;
            report
                .warnings
                .push(format!("revision {number} is in force all the same, because what failed is not its doing"));
        }
        let schedule = self.schedule.lock();
        let unheard = loaded.judges.iter().filter(|ix| matches!(schedule.state(**ix), State::Skipped | State::Waiting));
        report.warnings.extend(
            unheard.map(|ix| format!("{} could not run, so it has not judged this revision", loaded.nodes[*ix].id)),
        );
        Ok(Report { reason: failure.or(report.reason), ..report })
    }

    fn stakes(
        &self,
        loaded: &Loaded,
        outline: &[Declared],
        dropped: &[Declared],
        previous: Option<&Revision>,
    ) -> Stakes {
        // A revision that allowed no changes was never applied, so all of it is new to the host.
        let was_applied = previous.is_some_and(|previous| previous.settings.changes_allowed);
        let before: HashMap<_, _> = outline.iter().filter(|_| was_applied).map(|old| (&old.id, old.digest)).collect();
        let differs: Vec<bool> = loaded.nodes.iter().map(|node| before.get(&node.id) != Some(&node.declared)).collect();
        let mut changed: HashSet<&str> = dropped.iter().map(|old| &*old.module).collect();
        let mut members = differs.clone();
        for receiver in dropped.iter().flat_map(|old| &old.notifies).filter_map(|id| loaded.find(id)) {
            members[receiver] = true;
        }
        for (ix, node) in loaded.nodes.iter().enumerate() {
            changed.extend(differs[ix].then_some(&*node.module));
            for receiver in node.notifies.iter().filter(|_| members[ix]).copied().collect::<Vec<Ix>>() {
                members[receiver] = true;
            }
        }
        let schedule = self.schedule.lock();
        let was_well = |ix: Ix| schedule.saved.get(&loaded.nodes[ix].id).is_none_or(|last| last.state != State::Failed);
        // A service in another module that this revision's change breaks was not broken already.
        let at_stake = |ix: Ix| changed.contains(&*loaded.nodes[ix].module) || (members[ix] && was_well(ix));
        let mut fatal: Vec<bool> = (0..loaded.nodes.len()).map(at_stake).collect();
        for judge in loaded.judges.iter().copied() {
            (members[judge], fatal[judge]) = (true, differs[judge] || was_well(judge));
        }
        Stakes { members, fatal }
    }

    /// When the last pause ends that would keep part of a new revision from landing with the rest, and being judged.
    pub fn paused_for(&self, candidate: &Candidate) -> Result<Option<Instant>> {
        let pauses: Vec<_> = {
            let schedule = self.schedule.lock();
            let ids = schedule.board.pauses.iter().map(|pause| pause.id.clone());
            ids.zip(schedule.pause_ends.clone()).filter(|(_, end)| *end > Instant::now()).collect()
        };
        let previous = self.in_force()?;
        if pauses.is_empty() || previous.as_ref().is_some_and(|previous| previous.digest == candidate.graph.digest) {
            return Ok(None);
        }
        let (loaded, outline) = (Loaded::new(RevisionNo(0), candidate.graph.clone()), self.outline()?);
        let dropped = drops::dropped(&outline, &Head::default(), &loaded);
        let members = self.stakes(&loaded, &outline, &dropped, previous.as_ref()).members;
        let is_member = |ix: Ix| members[ix] && !loaded.judges.contains(&ix);
        let matters = |id: &Id| loaded.find(id).map_or_else(|| dropped.iter().any(|old| old.id == *id), is_member);
        Ok(pauses.into_iter().filter(|(id, _)| id.as_ref().is_none_or(matters)).map(|(_, end)| end).max())
    }

    fn commit(
        &self,
        candidate: &Candidate,
        loaded: &Loaded,
        (head, previous): (Head, Option<Revision>),
        drops: &Drops,
        failure: Option<&str>,
        pass: u64,
    ) -> Result<()> {
        let number = loaded.revision;
        // What the site last held stays rejected through any number of rollbacks by hand.
        let left =
            previous.map(|previous| Rejected { revision: previous.number, digest: previous.digest, reason: None });
        let rejected = head.rejected.map(|rejected| Rejected { reason: None, ..rejected }).or(left);
        let head = Head {
            revision: Some(number),
            site: head.site.filter(|_| candidate.by_hand).or_else(|| Some(candidate.site.clone())),
            rejected: rejected.filter(|rejected| candidate.by_hand && rejected.revision != number),
            interrupted: None,
            undropped: drops.left.clone(),
        };
        self.record_event(|writer| {
            writer.put(&HEAD, ONLY, &head)?;
            writer.put(&OUTLINE, ONLY, &loaded.outline())?;
            self.forget(writer, &drops.gone, pass)?;
            close(writer, true)?;
            let Some(reason) = failure else {
                set_state(writer, number, RevisionState::Applied, None)?;
                let how = if candidate.by_hand { "is back in force, by hand" } else { "is in force" };
                return Ok(about_revision(What::Applied, number, how, None));
            };
            set_state(writer, number, RevisionState::Failed, Some(reason))?;
            inventory::fail(writer, &self.node, number, reason, Timestamp::now())?;
            Ok(about_revision(What::Failed, number, "failed, and what landed is kept", Some(reason)))
        })?;
        self.schedule.lock().unlock();
        self.stirred.notify_all();
        self.show_head()
    }

    /// `previous` is the revision to go back to, if it is loaded already.
    fn roll_back(
        self: &Arc<Self>,
        transaction: Transaction,
        previous: Option<Arc<Loaded>>,
        mut report: Report,
        ask: &Ask,
    ) -> Result<Report> {
        self.store.write(|writer| writer.put(&TRANSACTION, ONLY, &transaction))?;
        let undone = self.undo(&transaction, ask)?;
        let previous = previous.map_or_else(|| self.load_in_force(), |previous| Ok(Some(previous)))?;
        let mut left = undone.left;
        if let Some(previous) = &previous {
            // What the failed revision's checks said of any value does not hold for this one.
            let afresh = Ask { explicit: true, progress: ask.progress.clone(), ..Ask::default() };
            let after = self.enforce(previous, &afresh, false)?;
            // What has no undo data of its own is back only if the previous revision could be enforced for it.
            let unsettled = after.resources.into_iter().filter(|line| line.state != LineState::Changed);
            for line in unsettled.filter(|line| !undone.reverted.contains(&line.id)) {
                left.entry(line.id).or_insert(line.reason.unwrap_or_default());
            }
            let still =
                after.reason.map(|reason| format!("revision {} is not converged either: {reason}", previous.revision));
            report.warnings.extend(still);
        }
        for line in report.resources.iter_mut().filter(|line| line.state == LineState::Changed) {
            line.irreversible = left.get(&line.id).cloned().or(line.irreversible.take());
            line.reverted = line.irreversible.is_none();
        }
        report.outcome = if undone.failure.is_some() { Outcome::Failed } else { Outcome::RolledBack };
        report.warnings.extend(undone.failure);
        Ok(Report { reason: transaction.failure, rolled_back_to: previous.map(|previous| previous.revision), ..report })
    }

    /// Leaves the open transaction for [`Engine::recover`], without counting that against its revision.
    fn excuse(&self) {
        self.unrecovered.store(true, Ordering::Relaxed);
        self.excused.store(true, Ordering::Relaxed);
        // On a full disk this fails too, and then only this process knows.
        let _ = self.store.write(|writer| match writer.get(&TRANSACTION, ONLY)? {
            Some(open) => writer.put(&TRANSACTION, ONLY, &Transaction { excused: true, ..open }),
            None => Ok(()),
        });
    }

    /// Makes one durable commit, with the event that `write` gives.
    pub fn record_event(&self, write: impl FnOnce(&mut Writer) -> Result<Event>) -> Result<()> {
        let newest = self.store.write(|writer| {
            let mut event = write(writer)?;
            note(writer, [&mut event])
        })?;
        self.recorded(newest, false);
        Ok(())
    }
}

pub fn about_revision(what: What, number: RevisionNo, how: &str, reason: Option<&str>) -> Event {
    let cause = reason.map(|reason| format!(": {}", headline(reason))).unwrap_or_default();
    Event {
        detail: reason.map(str::to_owned),
        ..Event::new(what, Some(number), format!("revision {number} {how}{cause}"))
    }
}

/// Ends the open transaction. The notifications that it alone sent are kept or cancelled with it.
pub fn close(writer: &mut Writer, committed: bool) -> Result<()> {
    for (key, _) in select(writer, &JOURNAL, |batch| batch.transaction)? {
        writer.delete(&JOURNAL, &key)?;
    }
    for (key, owed) in select(writer, &OWED, |owed| owed.provisional)? {
        if committed {
            writer.put(&OWED, &key, &Owed { provisional: false, ..owed })
        } else {
            writer.delete(&OWED, &key)
        }?;
    }
    writer.delete(&TRANSACTION, ONLY)
}
