//! Storing how the node stands: its troubles, its report in the inventory, and its state for the mirror.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::parts::Engine;
use super::recorder::headline;
use super::records::{LAST_GOOD, REVISIONS, TROUBLES, key};
use super::revisions::{revision_key, set_state};
use super::schedule::Summary;
use super::status::Offer;
use crate::inventory::{self, DeliveryState, Standing};
use crate::mirror::{self, Holding, NodeState};
use crate::model::{DEFAULT_SILENT_AFTER, RevisionNo, RevisionState, Topic};
use crate::store::{View, Writer};

/// Notes which commit of the site the node has seen but not taken.
pub fn offer(engine: &Engine, offer: Option<Offer>) {
    if std::mem::replace(&mut engine.status.published.lock().offer, offer.clone()) != offer {
        publish(engine);
    }
}

/// Stores how things stand, if that has changed. A failure is shown, and made up for by the next call.
pub fn publish(engine: &Engine) {
    try_publish(engine).unwrap_or_else(|error| engine.status.store_failed(&error));
}

fn try_publish(engine: &Engine) -> Result<()> {
    let mut published = engine.status.published.lock();
    if engine.status.snapshot().applying.is_some() || engine.upgrade.is_on_trial() {
        return Ok(());
    }
    let Some(Summary { loaded, states, passed, has_unrecorded }) = engine.scheduler.summary() else { return Ok(()) };
    let board = engine.status.snapshot();
    let standing = loaded.as_ref().map(|loaded| {
        let troubled = states.troubled().map(|(ix, trouble)| (&loaded.nodes[ix], trouble));
        let troubles =
            troubled.flat_map(|(node, trouble)| node.modules().map(move |it| (&node.id, it, node.templated, trouble)));
        (loaded.revision, inventory::derive(&loaded.modules, troubles))
    });
    let (troubles, ready) = match loaded {
        Some(_) => (states.unstored(), !board.rebooting && states.troubled().all(|(_, it)| it.state.is_well())),
        None => (Vec::new(), board.revision.is_some() && !states.any_stored()),
    };
    // While a snapshot is held, the schedule has to copy every row in order to change one.
    drop(states);
    let facts = loaded.as_ref().map(|loaded| loaded.facts.clone());
    let silent_after = loaded.map_or(DEFAULT_SILENT_AFTER, |loaded| loaded.settings.silent_after());
    let node = engine.node.as_str();
    let mut state = NodeState {
        node: node.into(),
        revision: board.revision,
        commit: board.commit,
        ready,
        facts,
        ..NodeState::default()
    };
    let is_recorded = engine.store.read(|view| {
        add_delivery(view, &mut state, silent_after, &published.offer)?;
        Ok(standing.as_ref().is_none_or(|(revision, standing)| inventory::is_recorded(view, node, *revision, standing)))
    })?;
    let must_last = !is_recorded || !troubles.is_empty() || !passed.is_empty();
    let ended_pass = engine.recorder.take_unfinished_pass();
    if must_last || ended_pass.is_some() || published.node.as_ref() != Some(&state) {
        let write = |writer: &mut Writer| {
            for (id, good) in &passed {
                writer.put(&LAST_GOOD, key(id), &good.stored(engine.store.vault())?)?;
            }
            for (id, trouble) in &troubles {
                match trouble {
                    Some(trouble) => writer.put(&TROUBLES, key(id), trouble)?,
                    None => writer.delete(&TROUBLES, key(id))?,
                }
            }
            if let Some((revision, standing)) = &standing {
                record_standing(writer, node, *revision, standing, ready)?;
            }
            if let Some(pass) = ended_pass {
                let end = mirror::Batch { pass, ends_pass: true, revision: state.revision, ..Default::default() };
                mirror::enqueue(writer, &end)?;
            }
            add_delivery(writer, &mut state, silent_after, &published.offer)?;
            mirror::enqueue_node(writer, &state)
        };
        if must_last { engine.store.write(write) } else { engine.store.write_lazily(write) }?;
        published.node = Some(state);
        engine.scheduler.mark_stored(troubles);
        engine.recorder.committed(None, true);
        engine.status.announce();
    }
    if !has_unrecorded {
        engine.status.clear(Topic::Store);
    }
    Ok(())
}

/// Tells the mirror that the open transaction waits. All else is published when the transaction ends.
pub fn publish_wait(engine: &Engine) -> Result<()> {
    let mut published = engine.status.published.lock();
    let board = engine.status.snapshot();
    let (node, revision, commit) = (engine.node.clone(), board.revision, board.commit);
    let last = published.node.clone().unwrap_or_default();
    let mut state = NodeState { node, revision, commit, ready: false, holding: None, ..last };
    engine.store.write_lazily(|writer| {
        add_delivery(writer, &mut state, DEFAULT_SILENT_AFTER, &None)?;
        mirror::enqueue_node(writer, &state)
    })?;
    published.node = Some(state);
    engine.recorder.committed(None, true);
    Ok(())
}

/// A revision that had failed and was kept counts as applied once the node is ready on it.
fn record_standing(
    writer: &mut Writer,
    node: &str,
    revision: RevisionNo,
    standing: &Standing,
    ready: bool,
) -> Result<()> {
    if ready && writer.get(&REVISIONS, &revision_key(revision))?.is_some_and(|it| it.state == RevisionState::Failed) {
        set_state(writer, revision, RevisionState::Applied, None)?;
    }
    inventory::record(writer, node, revision, standing, Timestamp::now())
}

/// Output may hold anything, so it leaves the node only if the revision that failed says that it may.
fn output_to_report(view: &impl View, delivery: &inventory::Delivery) -> Result<Option<String>> {
    let failure = delivery.reason.as_ref().filter(|_| delivery.state == DeliveryState::Failed);
    let Some(((_, output), sent)) = failure.and_then(|it| it.split_once('\n')).zip(delivery.revision) else {
        return Ok(None);
    };
    Ok(view.get(&REVISIONS, &revision_key(sent))?.filter(|it| it.settings.report_output).map(|_| output.to_owned()))
}

fn add_delivery(view: &impl View, state: &mut NodeState, silent_after: Duration, offer: &Option<Offer>) -> Result<()> {
    let delivery = inventory::delivery(view, &state.node, Timestamp::now(), silent_after)?;
    state.output = output_to_report(view, &delivery)?;
    state.delivery = delivery.state;
    state.delivery_commit = delivery.commit;
    state.reason = delivery.reason.as_deref().map(|reason| headline(reason).to_owned());
    match offer.clone() {
        Some(Offer::Held { commit, reason, opens }) => state.holding = Some(Holding { commit, reason, opens }),
        Some(Offer::Refused { commit, reason }) => {
            state.delivery = DeliveryState::Failed;
            state.delivery_commit = Some(commit);
            state.reason = Some(headline(&reason).to_owned());
            state.output = None;
        }
        None => {}
    }
    Ok(())
}
