//! Holding the host to the revision in force. Nothing here is ever rolled back.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::drops;
use super::loaded::Loaded;
use super::options::PassOptions;
use super::parts::Engine;
use super::pass::Pass;
use super::publish::publish;
use super::records::{HEAD, Head, INPUTS, ONLY, OUTLINE};
use super::revert::Reverter;
use super::revisions::{Candidate, revision_key, withdraw_cut};
use super::secrecy;
use super::undo::recover;
use crate::inventory;
use crate::model::Report;
use crate::store::{NoKey, View};

/// One pass over the revision in force, if there is one. A resync ignores the cache.
pub fn enforce_stored(engine: &Arc<Engine>, options: &PassOptions, resync: bool) -> Result<Option<Report>> {
    recover(engine)?;
    let report = engine.load_in_force()?.map(|loaded| enforce(engine, &loaded, options, resync)).transpose();
    finish_pass(engine);
    report
}

/// Installs the revision in force if nothing is installed, so that repairs guard what needs no program and no value.
pub fn start_quick_repairs(engine: &Engine) -> Result<()> {
    if engine.scheduler.installed().is_none()
        && let Some(loaded) = engine.load_in_force()?
    {
        engine.install(&loaded, None)?;
        engine.scheduler.look_at_quick_resources();
    }
    Ok(())
}

/// Whether the revision in force is installed, and all of it has been looked at.
pub fn is_enforcing(engine: &Engine) -> bool {
    engine.scheduler.enforced().map(|loaded| loaded.revision) == engine.status.snapshot().revision
}

/// Takes note of a site that declares what is being enforced already, with no pass. Tells whether it does.
pub fn refresh(engine: &Engine, candidate: &Candidate) -> Result<bool> {
    let same = engine.scheduler.enforced().filter(|it| it.digest == candidate.graph.digest && is_enforcing(engine));
    let Some(same) = same else { return Ok(false) };
    let loaded = Loaded::new(same.revision, candidate.graph.clone());
    renew(engine, candidate, &loaded, false)?;
    engine.install(&loaded, None)?;
    Ok(true)
}

/// The site declares what is in force, but may have moved, or gained a commit or a comment, or been mended.
pub fn renew(engine: &Engine, candidate: &Candidate, loaded: &Loaded, explicit: bool) -> Result<()> {
    if candidate.stored.is_some() {
        return Ok(());
    }
    let head = engine.revisions.head()?;
    // A rollback by hand that was cut goes on, unless an operator now asks for the site.
    let interrupted = head.interrupted.filter(|cut| cut.by_hand && !explicit);
    let renewed = candidate.with_source(Head { rejected: None, interrupted, ..head.clone() });
    let inputs = engine.store.read(|view| view.get(&INPUTS, &revision_key(loaded.revision)))?;
    let silent_after = loaded.settings.silent_after();
    let sent = engine.store.read(|view| inventory::delivery(view, &engine.node, Timestamp::now(), silent_after))?;
    let resend = sent.revision != Some(loaded.revision) || sent.commit != candidate.commit;
    let has_moved = engine.revisions.get(loaded.revision)?.is_none_or(|revision| revision.site != candidate.site);
    if renewed == head && !resend && !has_moved && inputs.as_ref() == Some(&*candidate.inputs) {
        return Ok(());
    }
    engine.revisions.save(candidate, loaded.revision, |writer, revision| {
        if resend {
            inventory::send(writer, &engine.node, revision, Timestamp::now())?;
        }
        withdraw_cut(writer)?;
        writer.put(&OUTLINE, ONLY, &loaded.outline())?;
        writer.put(&HEAD, ONLY, &renewed)
    })?;
    engine.show_head()
}

pub fn enforce(engine: &Arc<Engine>, loaded: &Arc<Loaded>, options: &PassOptions, resync: bool) -> Result<Report> {
    if engine.scheduler.installed().is_none_or(|installed| !Arc::ptr_eq(&installed, loaded)) {
        engine.install(loaded, None)?;
    }
    let mut pass = Pass::new(engine, loaded, options);
    pass.batches.ignore_cache = resync;
    let head = engine.revisions.head()?;
    let drops = drops::carry_out(&Reverter::for_drops(engine, loaded, pass.number, options), &head.undropped, loaded)?;
    if !drops.gone.is_empty() {
        engine.store.write(|writer| {
            drops.forget(engine, writer, pass.number)?;
            writer.put(&HEAD, ONLY, &Head { undropped: drops.left.clone(), ..head })
        })?;
        engine.show_head()?;
    }
    pass.run(&|_| false)?;
    pass.remember_no_op()?;
    Ok(drops.report.followed_by(pass.report(), loaded))
}

pub fn finish_pass(engine: &Engine) {
    super::upgrade::settle(engine);
    if !engine.cancel.is_cancelled() {
        publish(engine);
        engine.scheduler.prune_watches();
        seal_earlier_changes(engine);
        let cleaned = engine.revisions.clean_up(engine.recorder.newest_event());
        cleaned.unwrap_or_else(|error| engine.status.store_failed(&error));
    }
}

/// What fails here is tried again after the next pass.
fn seal_earlier_changes(engine: &Engine) {
    let seal = || match engine.scheduler.installed() {
        Some(loaded) if engine.journal.transaction()?.is_none() => {
            secrecy::seal_earlier_changes(&engine.store, &engine.revisions, &engine.scheduler, &loaded)
        }
        _ => Ok(()),
    };
    // With no key, the sensitive resources are waiting for it and say so.
    if let Err(error) = seal()
        && !error.is::<NoKey>()
    {
        engine.status.store_failed(&error.context("the earlier changes of a sensitive file are not sealed yet"));
    }
}
