//! Events in, repairs out: what a resident agent does between passes and beside them.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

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

/// One takes the next job and the other goes on waiting, so that a lone repair does not wait for a thread to start.
const MOST_IDLE_WORKERS: usize = 2;
/// While keys change much more often than this, their updates are left to gather, so that the writer need not wake a
/// thread for each.
const FLOOD_PAUSE: Duration = Duration::from_millis(1);

/// Starts watching and repairing, until [`Engine::stop`].
pub fn start_repairs(engine: &Arc<Engine>) -> Result<()> {
    let weak = Arc::downgrade(engine);
    let watcher = Watcher::start(Arc::new(move |signal| weak.upgrade().map_or((), |engine| hear(&engine, signal))))?;
    engine.scheduler.start_watching(watcher);
    let weak = Arc::downgrade(engine);
    let updates = engine.world.subscribe();
    thread::Builder::new().name("keys".into()).spawn(move || follow_keys(&weak, updates))?;
    Ok(start_worker(engine, &Arc::default())?)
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
    let mut last = Instant::now();
    loop {
        let is_flood = std::mem::replace(&mut last, Instant::now()).elapsed() < FLOOD_PAUSE / 10;
        if is_flood && updates.is_empty() {
            thread::sleep(FLOOD_PAUSE);
        }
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

/// `idle` counts the workers that have no job.
fn start_worker(engine: &Arc<Engine>, idle: &Arc<AtomicUsize>) -> std::io::Result<()> {
    idle.fetch_add(1, SeqCst);
    let (engine, their_idle) = (engine.clone(), idle.clone());
    let started = thread::Builder::new().name("repair".into()).spawn(move || work(&engine, &their_idle));
    started.map(drop).inspect_err(|_| _ = idle.fetch_sub(1, SeqCst))
}

fn work(engine: &Arc<Engine>, idle: &Arc<AtomicUsize>) {
    loop {
        match engine.scheduler.next_repair(&engine.cancel) {
            Next::Repair(job) => {
                if idle.fetch_sub(1, SeqCst) == 1 {
                    // A host that is out of threads is still repaired, one job at a time.
                    let _ = start_worker(engine, idle);
                }
                repair(engine, job);
                if idle.fetch_update(SeqCst, SeqCst, |idle| (idle < MOST_IDLE_WORKERS).then_some(idle + 1)).is_err() {
                    return;
                }
            }
            Next::EndPauses(ended) => {
                let recorded = pauses::record_ends(engine, &ended, "because its time is up");
                recorded.unwrap_or_else(|error| engine.status.store_failed(&error));
                engine.status.announce();
            }
            Next::Stop => return,
        }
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
