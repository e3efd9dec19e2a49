//! A revision that replaces the agent's own program.
//!
//! Its transaction ends twice. A backup is taken while it is still open, and then it commits. The new agent is tried on
//! the committed database. If that fails, the old program restores the backup and undoes the transaction like any other,
//! whatever the new one did to the database. Until the verdict the node changes nothing and publishes nothing.

use std::path::Path;

use anyhow::{Context, Result};

use super::loaded::Loaded;
use super::parts::Engine;
use super::recorder::about_revision;
use super::records::OpenTransaction;
use super::revisions::Candidate;
use super::undo::recover;
use super::upgrade_state::{Begun, Setup};
use crate::host::boot::boot_id;
use crate::host::packages::own;
use crate::host::upgrade::units::AgentUnit;
use crate::host::upgrade::{Fault, Source, Stage, Trial, program};
use crate::model::{Capability, Outcome, Report, RevisionNo, Topic, What};
use crate::resource::TransactionStage;
use crate::source::Location;

/// The warning of a report whose revision awaits the verdict, and its reason unless it has another.
pub const ON_TRIAL: &str = "Holdfast itself was replaced, and the revision is taken back unless the new version works";

pub(super) const MUST_WAIT: &str = "a new version of Holdfast is on trial; try again after the verdict";

/// How a transaction that has done its work came to its end.
pub(super) enum Ended {
    Committed,
    /// It has committed, and the judge may yet take it back.
    OnTrial,
    /// It is still open, and must be rolled back for this reason.
    Refused(String),
}

/// To be called before a transaction's first change. If it is seen to replace the program, the judge starts now, and so
/// is there even if the power fails half way.
pub(super) fn begin(engine: &Engine, candidate: &Candidate, loaded: &Loaded, members: &[bool]) {
    let Some(setup) = engine.upgrade.setup() else { return };
    let states = engine.scheduler.states();
    let paths = [setup.program.clone(), setup.program.canonicalize().unwrap_or_default()];
    let may_replace = loaded.nodes.iter().zip(members).any(|(node, is_member)| {
        let name = node.id.name();
        let is_package =
            name == own::NAME && node.kind.schema().capabilities.on_host.contains(&Capability::ManagesPackage);
        (is_package || paths.iter().any(|path| path.starts_with(name)))
            && (*is_member || states.is_stored_as_failed(&node.id))
    });
    drop(states);
    let mut begun = Begun { inode: program::inode(&setup.program), trial: None };
    if may_replace {
        // If the program is indeed replaced, `commit` tries again, and refuses the revision if it cannot.
        let started = start_judge(engine, setup, candidate, loaded.revision);
        begun.trial = started.inspect_err(|error| tracing::warn!("{error:#}")).ok().flatten();
    }
    *engine.upgrade.begun.lock() = Some(begun);
}

/// `None` for a unit that could not be started again once it is stopped.
fn start_judge(engine: &Engine, setup: &Setup, candidate: &Candidate, revision: RevisionNo) -> Result<Option<Trial>> {
    let unit = AgentUnit(&setup.unit).state()?;
    if unit.is_transient {
        return Ok(None);
    }
    let sites = [Some(candidate.site.clone()), setup.site.clone(), engine.revisions.head()?.site];
    let site = sites.into_iter().flatten().find(|site| matches!(Location::parse(site), Location::Git(_)));
    let trial = Trial {
        stage: Stage::Applying,
        revision,
        node: engine.node.clone(),
        unit: setup.unit.clone(),
        was_enabled: unit.is_enabled,
        program: setup.program.clone(),
        pid: std::process::id(),
        boot: boot_id()?,
        within: setup.within,
        source: site.map(|site| Source {
            was_reached: site == candidate.site && candidate.stored.is_none(),
            site,
            access: setup.access.clone(),
            allowed_signers: setup.allowed_signers.clone(),
        }),
        attempts: 0,
        fault: None,
    };
    setup.dir.start_judge(&trial).context("cannot keep the running Holdfast as the judge of an upgrade")?;
    Ok(Some(trial))
}

/// Whether the program is another than it was. One that is gone with its package was removed on purpose.
fn is_replaced(setup: &Setup, begun: &Begun) -> bool {
    match program::inode(&setup.program) {
        None => begun.inode.is_some() && own::is_installed(),
        now => now != begun.inode,
    }
}

/// Commits a transaction with `commit`. If it has replaced the program, this agent then does no more work, and the
/// judge stops it.
pub(super) fn commit(
    engine: &Engine,
    candidate: &Candidate,
    revision: RevisionNo,
    commit: impl FnOnce() -> Result<()>,
) -> Result<Ended> {
    let begun = engine.upgrade.begun.lock().clone();
    let Some((setup, begun)) = engine.upgrade.setup().zip(begun).filter(|(setup, begun)| is_replaced(setup, begun))
    else {
        return commit().map(|()| Ended::Committed);
    };
    let refused = |error: anyhow::Error| Ok(Ended::Refused(format!("the new Holdfast cannot be tried: {error:#}")));
    let started = begun.trial.filter(|_| setup.dir.has_judge());
    let trial = match started.map_or_else(|| start_judge(engine, setup, candidate, revision), |it| Ok(Some(it))) {
        Ok(Some(trial)) => Trial { stage: Stage::Trying, ..trial },
        Ok(None) => {
            commit()?;
            engine.upgrade.begun.lock().take();
            return Ok(Ended::Committed);
        }
        Err(error) => return refused(error),
    };
    // Whatever were written after the backup would be lost with the new version.
    engine.scheduler.drained(|| {
        engine.upgrade.set_on_trial(true);
        let backup = engine.store.snapshot_for_the_way_back();
        // The stage is stored before the commit, so that no committed upgrade goes without a trial.
        let ready =
            backup.and_then(|mut backup| setup.dir.save_backup(&mut backup)).and_then(|()| setup.dir.save(&trial));
        if let Err(error) = ready {
            engine.upgrade.set_on_trial(false);
            // The backup may be what has filled the disk.
            let _ = setup.dir.remove_backup();
            return refused(error);
        }
        let committed = commit();
        engine.running.shut_down();
        show(engine, &trial);
        if let Err(error) = &committed {
            let fault = Fault { reason: format!("the upgrade cannot be recorded: {error:#}"), may_retry: true };
            setup.dir.save(&Trial { stage: Stage::TakingBack, fault: Some(fault), ..trial })?;
        }
        committed.map(|()| Ended::OnTrial)
    })
}

/// A report says no more than "waiting" while its revision may yet be taken back.
pub(super) fn qualify(report: &mut Report) {
    if report.outcome == Outcome::Applied {
        report.outcome = Outcome::Waiting;
        report.reason = Some(ON_TRIAL.to_owned());
    }
    report.warnings.push(ON_TRIAL.to_owned());
}

/// Dismisses the judge once a transaction has ended with no trial. If an undo could not bring the old program back, as
/// when a command replaced it, the running one takes its place: the next start must not run one that nobody has tried.
pub(super) fn settle(engine: &Engine) {
    let Some(setup) = engine.upgrade.setup().filter(|_| !engine.upgrade.is_on_trial()) else { return };
    let is_closed = |_: &mut Begun| engine.journal.transaction().is_ok_and(|open| open.is_none());
    let Some(begun) = engine.upgrade.begun.lock().take_if(is_closed) else { return };
    let running = Path::new(program::RUNNING);
    if is_replaced(setup, &begun) && !program::has_same_bytes(running, &setup.program) {
        tracing::warn!("the rollback left another Holdfast at {}; putting this one back", setup.program.display());
        program::copy(running, &setup.program).unwrap_or_else(|error| tracing::warn!("{error:#}"));
    }
    setup.dir.dismiss_judge().unwrap_or_else(|error| tracing::warn!("{error:#}"));
}

/// Shows the revision as still being applied, which also keeps the node from being ready.
pub fn show(engine: &Engine, trial: &Trial) {
    engine.status.amend(|board| board.applying = Some(trial.revision));
    let message = format!("revision {} has replaced Holdfast itself, and the new version is on trial", trial.revision);
    let remedy = "wait for the verdict; `journalctl -u holdfast-upgrade` follows the trial";
    engine.status.notice(Topic::Upgrade, message, Some(remedy.to_owned()));
}

/// The new agent has passed. Only now may the kinds discard what they kept for a rollback.
pub fn passed(engine: &Engine) -> Result<()> {
    engine.upgrade.set_on_trial(false);
    engine.status.clear(Topic::Upgrade);
    engine.show_head()?;
    if engine.journal.transaction()?.is_none()
        && let Some(loaded) = engine.load_in_force()?
    {
        engine.tell_kinds(&*loaded.graph, TransactionStage::Committed);
    }
    Ok(())
}

/// Undoes the open transaction, for the judge. With no fault, it counts as any other that was interrupted.
pub fn take_back(engine: &Engine, fault: Option<&Fault>) -> Result<()> {
    if let Some((open, fault)) = engine.journal.transaction()?.filter(|open| open.failure.is_none()).zip(fault) {
        let reason = engine.store.vault().redact(&fault.reason);
        engine.store.release_reserve();
        // What an operator rolled back to, confirmed or pinned is not tried again behind their back.
        let agent_may_retry = !open.by_hand && (open.fails_if_cut.is_none() || open.retry_after_outage.is_some());
        let gets_another_try = fault.may_retry && agent_may_retry && open.interruptions == 0;
        if gets_another_try {
            let how = "is taken back, and gets one more try";
            engine.recorder.event(|_| Ok(about_revision(What::Reverted, open.revision, how, Some(&reason))))?;
        }
        let failure = (!gets_another_try).then_some(reason);
        let open = OpenTransaction { excused: false, failure, fails_if_cut: None, retry_after_outage: None, ..open };
        engine.journal.abandon_transaction(&open);
    }
    recover(engine)
}
