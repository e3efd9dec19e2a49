//! Events in, repairs out: what a resident agent does between passes and beside them.

use std::sync::{Arc, Weak};
use std::thread;

use anyhow::Result;
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

use super::batch::{self, BatchOptions};
use super::parts::Engine;
use super::pauses;
use super::publish::publish;
use super::schedule::Job;
use super::scheduler::Next;
use crate::model::{Subject, Topic};
use crate::watch::{Signal, Watcher};
use crate::world::Update;

/// Starts watching and repairing, until [`Engine::stop`].
pub fn start_repairs(engine: &Arc<Engine>) -> Result<()> {
    let weak = Arc::downgrade(engine);
    let watcher = Watcher::start(Arc::new(move |signal| weak.upgrade().map_or((), |engine| hear(&engine, signal))))?;
    engine.scheduler.start_watching(watcher);
    let weak = Arc::downgrade(engine);
    let updates = engine.world.subscribe();
    thread::Builder::new().name("keys".into()).spawn(move || follow_keys(&weak, updates))?;
    let engine = engine.clone();
    thread::Builder::new().name("repairs".into()).spawn(move || dispatch(&engine))?;
    Ok(())
}

fn hear(engine: &Engine, signal: Signal) {
    match signal {
        Signal::Changed(subjects) => engine.scheduler.touch(&subjects),
        Signal::Overflow(why) => {
            tracing::warn!("{why}");
            engine.scheduler.touch_all(|_| true);
        }
        Signal::Degraded(Some(why)) => _ = engine.status.notice(Topic::Watch, why, None),
        Signal::Degraded(None) => engine.status.clear(Topic::Watch),
    }
}

fn follow_keys(engine: &Weak<Engine>, mut updates: Receiver<Update>) {
    loop {
        let update = updates.blocking_recv();
        let Some(engine) = engine.upgrade() else { return };
        match update {
            Ok(Update::Key { key, .. }) => {
                let subject = if key.node.is_some() { Subject::MappedKey } else { Subject::Key };
                engine.scheduler.touch(&[subject(key.name.into())]);
            }
            Ok(Update::Missed) | Err(RecvError::Lagged(_)) => {
                engine.scheduler.touch_all(|subject| matches!(subject, Subject::Key(_) | Subject::MappedKey(_)));
            }
            Err(RecvError::Closed) => return,
        }
    }
}

fn dispatch(engine: &Arc<Engine>) {
    loop {
        match engine.scheduler.next_repair(&engine.cancel) {
            Next::Repair(job) => start_repair(engine, job),
            Next::EndPauses(ended) => {
                let recorded = pauses::record_ends(engine, &ended, "because its time is up");
                recorded.unwrap_or_else(|error| engine.status.store_failed(&error));
                engine.status.announce();
            }
            Next::Stop => return,
        }
    }
}

fn start_repair(engine: &Arc<Engine>, job: Job) {
    let (sender, receiver) = std::sync::mpsc::sync_channel(1);
    let theirs = engine.clone();
    match thread::Builder::new().name("repair".into()).spawn(move || receiver.recv().map(|job| repair(&theirs, job))) {
        Ok(_) => drop(sender.send(job)),
        // A host that is out of threads is still repaired, one batch at a time.
        Err(_) => repair(engine, job),
    }
}

fn repair(engine: &Arc<Engine>, job: Job) {
    batch::run(engine, job, &BatchOptions::default(), |_| ());
    if !engine.cancel.is_cancelled() {
        publish(engine);
        let cleaned = engine.revisions.clean_up_if_due(engine.recorder.newest_event());
        cleaned.unwrap_or_else(|error| engine.status.store_failed(&error));
    }
}
