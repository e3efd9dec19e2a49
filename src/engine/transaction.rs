//! Taking a revision: begin, drop, apply, judge, and then commit or roll back.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use foldhash::HashSet;
use jiff::Timestamp;

use super::drops::{self, Drops, dropped};
use super::enforce::{enforce, finish_pass, renew};
use super::loaded::Loaded;
use super::options::{Interrupted, PassOptions};
use super::panics::contain;
use super::parts::Engine;
use super::pass::Pass;
use super::recorder::about_revision;
use super::records::{Declared, HEAD, Head, ONLY, OUTLINE, OpenTransaction, UnfollowedTry};
use super::rejection::after_rollback_by_hand;
use super::releases::OldRelease;
use super::report::{self, ReportBuilder};
use super::revert::Reverter;
use super::revisions::{Candidate, set_state, withdraw_cut};
use super::room::give_space_back;
use super::scope::Scope;
use super::secrecy;
use super::undo::{recover, undo};
use super::upgrade::{self, Ended};
use super::verdict::explain;
use crate::host::cores::beside;
use crate::host::process::Run;
use crate::inventory;
use crate::model::{Event, Id, LineState, OnFailure, Outcome, Report, Revision, RevisionState, State, What};
use crate::resource::TransactionStage;
use crate::store::{Writer, is_full};

const BEFORE_TIMEOUT: Duration = Duration::from_secs(600);
const BEFORE_FAILED: &str = "the site's `before` command failed";

/// When a transaction that has not been rolled back commits.
#[derive(Clone, Copy, PartialEq)]
pub enum Commit<'a> {
    AtOnce,
    /// When the caller says so.
    Later {
        fails_if_cut: Option<&'a str>,
    },
}

/// What the commit or the rollback of a transaction needs, once everything that can run has run.
pub struct Landed {
    drops: Drops,
    /// Why the revision has failed, if what landed is to be kept all the same.
    failure: Option<String>,
    pass: u64,
    /// The revision in force, if it is loaded.
    pub previous: Option<Arc<Loaded>>,
    /// The warning in the report that is true only after a commit.
    pub in_force_warning: Option<String>,
}

/// Converges to a candidate: as a transaction if it is not the revision in force.
pub fn apply(engine: &Arc<Engine>, candidate: &Candidate, options: &PassOptions) -> Result<Report> {
    converge(engine, candidate, options, Commit::AtOnce).map(|(report, _)| report)
}

/// Gives the transaction too if it is still open.
pub fn converge(
    engine: &Arc<Engine>,
    candidate: &Candidate,
    options: &PassOptions,
    commit: Commit,
) -> Result<(Report, Option<(Transaction, Landed)>)> {
    ensure!(!engine.upgrade.is_on_trial(), upgrade::MUST_WAIT);
    // Recording a repair that the full disk has cut needs room too, and a new revision waits for that.
    let is_new = engine.revisions.in_force()?.is_none_or(|revision| revision.digest != candidate.graph.digest);
    if is_new && engine.store.free_space() < engine.store.reserved() {
        engine.store.release_reserve();
    }
    recover(engine)?;
    let head = engine.revisions.head()?;
    let loaded = &Loaded::new(engine.revisions.number_for(candidate)?, candidate.graph.clone());
    let report = if head.revision == Some(loaded.revision) {
        renew(engine, candidate, loaded, options.explicit).and_then(|()| enforce(engine, loaded, options, false))
    } else {
        let cut = head.interrupted.filter(|cut| cut.revision == loaded.revision && !options.explicit);
        let record = OpenTransaction {
            revision: loaded.revision,
            interruptions: cut.map_or(0, |cut| cut.times),
            by_hand: candidate.by_hand,
            by_agent: !options.explicit,
            excused: false,
            failure: None,
            disk_was_full: false,
            fails_if_cut: if let Commit::Later { fails_if_cut } = commit {
                fails_if_cut.map(str::to_owned)
            } else {
                None
            },
            retry_after_outage: None,
        };
        let transaction = Transaction {
            engine: engine.clone(),
            candidate: candidate.clone(),
            loaded: loaded.clone(),
            options: options.clone(),
            head,
            previous: engine.revisions.in_force()?,
            record,
        };
        match transaction.run(commit) {
            Ok((report, Some(landed))) => return Ok((report, Some((transaction, landed)))),
            ended => ended.map(|(report, _)| report).inspect(|_| engine.store.renew_reserve()),
        }
    };
    finish_pass(engine);
    Ok((report?, None))
}

pub struct Transaction {
    pub engine: Arc<Engine>,
    pub candidate: Candidate,
    loaded: Arc<Loaded>,
    options: PassOptions,
    /// As it was when the transaction began.
    head: Head,
    previous: Option<Revision>,
    pub record: OpenTransaction,
}

impl Transaction {
    fn run(&self, commit: Commit) -> Result<(Report, Option<Landed>)> {
        let Self { engine, loaded, .. } = self;
        let before =
            loaded.settings.before.as_ref().filter(|_| loaded.settings.changes_allowed && !self.record.by_hand);
        self.options.show_progress(0, loaded.nodes.len(), "storing the revision");
        let save = || {
            let earlier_site = engine.revisions.site_to_follow()?;
            engine.revisions.save(&self.candidate, loaded.revision, |writer, revision| {
                if self.head.interrupted.is_some_and(|cut| cut.revision != loaded.revision) {
                    withdraw_cut(writer)?;
                }
                if self.head.site.is_none() {
                    let unfollowed_try = self.record.fails_if_cut.is_some().then_some(UnfollowedTry { earlier_site });
                    writer.put(&HEAD, ONLY, &Head { unfollowed_try, ..Head::read(writer)? })?;
                }
                inventory::send(writer, &engine.node, revision, Timestamp::now())?;
                secrecy::note_edits(writer, loaded)?;
                if before.is_some() { Ok(()) } else { engine.journal.put_transaction(writer, &self.record) }
            })
        };
        let (saved, outline) = beside(save, || engine.revisions.outline());
        saved.inspect_err(|error| give_space_back(engine, error))?;
        engine.store.renew_reserve();
        if let Some(before) = before {
            self.options.show_progress(0, loaded.nodes.len(), "running `before`");
            let ticket = engine.running.start(Some(loaded.digest));
            // No transaction is open yet to count the deaths that it causes.
            let noted = engine.crashes.attempt("before", || loaded.digest).map_err(anyhow::Error::from);
            if let Err(error) = noted.and_then(|_noted| Run::new(before, BEFORE_TIMEOUT).succeed(&ticket.cancel)) {
                let reason = explain(engine.store.vault(), &ticket.explain(error).context(BEFORE_FAILED), false);
                return Ok((self.give_up(reason)?, None));
            }
            engine.store.write(|writer| engine.journal.put_transaction(writer, &self.record))?;
        }
        engine.status.amend(|board| board.applying = Some(loaded.revision));
        engine.status.announce();
        self.guarded(|| self.carry_out(outline?, commit), |report| (report, None))
    }

    /// Runs a step of the open transaction, which is not left open if that fails. A full disk rolls it back, and
    /// `rolled_back` then makes the result.
    pub fn guarded<T>(&self, step: impl FnOnce() -> Result<T>, rolled_back: fn(Report) -> T) -> Result<T> {
        let Self { engine, loaded, .. } = self;
        let error = match contain(step) {
            Ok(result) => return Ok(result),
            Err(error) => error,
        };
        // A transaction that has committed, or begun to roll back, needs nothing more from here.
        if engine.journal.transaction().is_ok_and(|open| open.is_none_or(|open| open.failure.is_some())) {
            return Err(error);
        }
        if is_full(&error) {
            let report = report::empty(loaded.revision, Outcome::Failed);
            return self.roll_back(&format!("{error:#}"), None, report).map(rolled_back);
        }
        self.abandon(error.is::<Interrupted>());
        Err(error)
    }

    /// Leaves the transaction for the next recovery to undo.
    pub fn abandon(&self, at_shutdown: bool) {
        self.engine.journal.abandon_transaction(&OpenTransaction { excused: at_shutdown, ..self.record.clone() });
    }

    /// Ends a revision that has touched nothing.
    fn give_up(&self, reason: String) -> Result<Report> {
        ensure!(!self.engine.cancel.is_cancelled(), Interrupted);
        self.engine.recorder.event(|writer| {
            writer.put(&HEAD, ONLY, &Head { interrupted: None, ..Head::read(writer)? })?;
            self.mark_failed(writer, "was not applied", &reason)
        })?;
        self.engine.show_head()?;
        Ok(Report { reason: Some(reason), ..report::empty(self.loaded.revision, Outcome::Failed) })
    }

    fn mark_failed(&self, writer: &mut Writer, how: &str, reason: &str) -> Result<Event> {
        let number = self.loaded.revision;
        set_state(writer, number, RevisionState::Failed, Some(reason))?;
        inventory::fail(writer, &self.engine.node, number, reason, Timestamp::now())?;
        Ok(about_revision(What::Failed, number, how, Some(reason)))
    }

    fn carry_out(&self, outline: Vec<Declared>, commit: Commit) -> Result<(Report, Option<Landed>)> {
        let Self { engine, loaded, options, .. } = self;
        let previous = engine.scheduler.installed().filter(|it| Some(it.revision) == self.head.revision);
        let mut leaving = dropped(outline.iter().rev(), loaded);
        let scope = Scope::of(loaded, self.previous.as_ref(), &outline, &leaving, &engine.scheduler.states());
        drop(outline);
        // A drop that an earlier revision could not make is broken already, and does not count against this one.
        let overdue: HashSet<&Id> = self.head.undropped.iter().map(|old| &old.id).collect();
        leaving.extend(dropped(self.head.undropped.iter(), loaded));
        let mut old_release = OldRelease::split_off(&mut leaving, loaded, &scope.members);
        upgrade::begin(engine, &self.candidate, loaded, &scope.members);
        engine.tell_kinds(&*loaded.graph, TransactionStage::Begun);
        engine.install(loaded, Some(&scope.members))?;

        let mut pass = Pass::new(engine, loaded, options);
        pass.batches.judging = true;
        pass.batches.frozen = Some(Arc::default());
        let reverter = Reverter { in_transaction: true, ..Reverter::for_drops(engine, loaded, pass.number, options) };
        let apply_after =
            |drops: &Drops, pass: &mut Pass| match drops.failures.iter().find(|(id, _)| !overdue.contains(id)) {
                Some((_, reason)) => Ok(Some(reason.clone())),
                None => pass.run(&|ix| scope.fatal[ix]),
            };
        let mut drops = drops::carry_out(&reverter, &leaving, loaded)?;
        let mut failure = apply_after(&drops, &mut pass)?;
        if failure.is_none() && !old_release.resources.is_empty() {
            let affected = old_release.let_go(|ix| pass.has_changed(ix));
            drops.revert(&reverter, &std::mem::take(&mut old_release.resources), loaded)?;
            pass.look_again_at(affected);
            failure = apply_after(&drops, &mut pass)?;
        }
        drops.left.append(&mut old_release.resources);
        if let (Some(reason), Some(_), OnFailure::Rollback) = (&failure, &self.previous, loaded.settings.on_failure) {
            return Ok((self.roll_back(reason, previous, drops.report.followed_by(pass.report(), loaded))?, None));
        }
        pass.run(&|_| false)?;

        let number = loaded.revision;
        let of_drops = std::mem::replace(&mut drops.report, ReportBuilder::new(number, false));
        let mut report = of_drops.followed_by(pass.report(), loaded);
        let in_force_warning = (failure.is_none() && report.outcome == Outcome::Failed)
            .then(|| format!("revision {number} is in force all the same, because what failed is not its doing"));
        report.warnings.extend(in_force_warning.clone());
        let states = engine.scheduler.states();
        for check in loaded.checks.iter().filter(|ix| matches!(states.of(**ix), State::Skipped | State::Waiting)) {
            report
                .warnings
                .push(format!("{} could not run, so it has not judged this revision", loaded.nodes[*check].id));
        }
        report.reason = failure.clone().or(report.reason);
        let landed = Landed { drops, failure, pass: pass.number, previous, in_force_warning };
        if commit != Commit::AtOnce {
            return Ok((report, Some(landed)));
        }
        let report = self.keep(landed, report)?;
        if report.rolled_back_to.is_none() {
            pass.remember_no_op()?;
        }
        Ok((report, None))
    }

    /// Makes the revision the one in force.
    pub fn keep(&self, landed: Landed, mut report: Report) -> Result<Report> {
        let commit = || self.commit(&landed.drops, landed.failure.as_deref(), landed.pass);
        match upgrade::commit(&self.engine, &self.candidate, self.loaded.revision, commit)? {
            Ended::Committed => self.engine.tell_kinds(&*self.loaded.graph, TransactionStage::Committed),
            Ended::OnTrial => upgrade::qualify(&mut report),
            Ended::Refused(reason) => {
                report.warnings.retain(|warning| Some(warning) != landed.in_force_warning.as_ref());
                return self.roll_back(&reason, landed.previous, report);
            }
        }
        Ok(report)
    }

    fn commit(&self, drops: &Drops, failure: Option<&str>, pass: u64) -> Result<()> {
        let Self { engine, loaded, .. } = self;
        let by_hand = self.record.by_hand;
        let rejected =
            || after_rollback_by_hand(&engine.revisions, &self.head, self.previous.as_ref(), loaded.revision);
        let head = Head {
            revision: Some(loaded.revision),
            rejected: if by_hand { rejected()? } else { None },
            interrupted: None,
            undropped: drops.left.clone(),
            ..self.candidate.with_source(self.head.clone())
        };
        engine.recorder.event(|writer| {
            writer.put(&HEAD, ONLY, &head)?;
            writer.put(&OUTLINE, ONLY, &loaded.outline())?;
            drops.forget(engine, writer, pass)?;
            engine.journal.close_transaction(writer, true)?;
            if let Some(reason) = failure {
                return self.mark_failed(writer, "failed, and what landed is kept", reason);
            }
            set_state(writer, loaded.revision, RevisionState::Applied, None)?;
            let how = if by_hand { "is back in force, by hand" } else { "is in force" };
            Ok(about_revision(What::Applied, loaded.revision, how, None))
        })?;
        engine.scheduler.end_transaction();
        engine.show_head()
    }

    /// `previous` is the revision to go back to, if it is loaded already.
    pub fn roll_back(&self, reason: &str, previous: Option<Arc<Loaded>>, mut report: Report) -> Result<Report> {
        let engine = &self.engine;
        let disk_was_full = engine.store.is_nearly_full();
        let record = OpenTransaction { failure: Some(reason.to_owned()), disk_was_full, ..self.record.clone() };
        engine.store.release_reserve();
        engine.journal.abandon_transaction(&record);
        let mut undone = undo(engine, &record, &self.options)?;
        let previous = previous.map_or_else(|| engine.load_in_force(), |previous| Ok(Some(previous)));
        let previous = previous.unwrap_or_else(|error| {
            report.warnings.push(format!("{error:#}"));
            None
        });
        if previous.is_none() {
            engine.scheduler.drained(|| engine.scheduler.uninstall());
        }
        recover(engine)?;
        if let Some(previous) = &previous {
            // What the failed revision's checks said of any value does not hold for the previous one.
            let options =
                PassOptions { explicit: true, progress: self.options.progress.clone(), ..PassOptions::default() };
            let after = enforce(engine, previous, &options, false)?;
            // A change with no undo data of its own is taken back only if the previous revision could be enforced.
            let unsettled = after.resources.into_iter().filter(|line| line.state != LineState::Changed);
            for line in unsettled.filter(|line| !undone.reverted.contains_key(&line.id)) {
                undone.left.entry(line.id).or_insert(line.reason.unwrap_or_default());
            }
            let warning = |reason| format!("revision {} is not converged either: {reason}", previous.revision);
            report.warnings.extend(after.reason.map(warning));
        }
        for line in report.resources.iter_mut().filter(|line| line.state == LineState::Changed) {
            line.irreversible = undone.left.get(&line.id).cloned().or(line.irreversible.take());
            line.reverted = line.irreversible.is_none();
            line.revert = undone.reverted.remove(&line.id).flatten().filter(|_| line.reverted);
        }
        report.outcome = if undone.failure.is_some() { Outcome::Failed } else { Outcome::RolledBack };
        report.warnings.extend(undone.failure);
        Ok(Report { reason: record.failure, rolled_back_to: self.head.revision, ..report })
    }
}
