//! Keeps the last known values in step with etcd.
//!
//! Every connection starts by reading the whole world at one revision, and watches from there. So a disconnect, a
//! compaction and a cluster restored from a snapshot all end the same way, and no position has to be trusted.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use tokio::time::sleep;

use super::gateway::{self, Member};
use super::shared::{HAS_VALUES, Shared, State};
use super::wire::{self, Event, Range};
use crate::model::Digest;
use crate::world::Entry;
use crate::world::tables::LAST_KNOWN;

const HEARTBEAT: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(5);
const PAGE_KEYS: usize = 1000;
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// The most heartbeats for which a quiet watch is trusted while the cluster moves on.
const MAX_QUIET_BEATS: u32 = 32;

pub async fn forever(shared: Arc<Shared>) {
    let (mut pause, mut first, mut complained) = (Duration::ZERO, true, false);
    loop {
        match catch_up(&shared).await {
            Ok((member, revision)) => {
                // Subscribers are told only if something may have read the old values. Readers wait for the state that
                // is sent below, or until the deadline, so `read` has to be looked at first.
                let news =
                    !first || shared.read.load(Ordering::SeqCst) || Instant::now() >= shared.first_contact_deadline;
                shared.state.send_replace(State::Following { member: member.clone(), revision });
                if news {
                    shared.subscribers.missed();
                }
                if std::mem::take(&mut complained) {
                    tracing::info!("etcd is reachable again, at {}", member.url);
                }
                let since = Instant::now();
                let Err(error) = follow(&shared, &member, revision).await;
                tracing::info!("lost etcd at {}: {error:#}", member.url);
                shared.state.send_replace(State::Connecting);
                if since.elapsed() > LAST_RETRY {
                    pause = Duration::ZERO;
                }
            }
            Err(error) => {
                let reason = format!("cannot use etcd: {error:#}");
                if !std::mem::replace(&mut complained, true) {
                    tracing::warn!("{reason}; reads give the last known values");
                }
                shared.state.send_replace(State::Down(reason));
            }
        }
        first = false;
        sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        pause = (pause * 2).clamp(FIRST_RETRY, LAST_RETRY);
    }
}

/// Connects, and makes the database hold the world as of the revision that it gives. Writes only what differs.
async fn catch_up(shared: &Shared) -> Result<(Arc<Member>, u64)> {
    let member = gateway::connect(&shared.config).await?;
    // A restored cluster issues old versions again, so values are compared too.
    let stamp = |entry: &Entry| (entry.version, Digest::of(entry.value.as_bytes()));
    let mut unseen = HashMap::new();
    shared.store.read(|view| {
        LAST_KNOWN.each(view, |key, entry| {
            unseen.insert(key, stamp(&entry));
        })
    })?;

    let (mut changed, mut revision, mut from) = (Vec::new(), None, Some(shared.root.clone().into_bytes()));
    while let Some(key) = from {
        let (key, end, at) = (wire::base64(key), wire::end(&shared.root), revision.unwrap_or(0));
        let request = json!({"key": key, "range_end": end, "limit": PAGE_KEYS, "revision": at});
        let page: Range = member.call("kv/range", &request, PAGE_TIMEOUT).await.with_context(|| member.url.clone())?;
        revision.get_or_insert(page.header.revision);
        from = page.kvs.last().filter(|_| page.more).map(|last| [&last.key[..], &[0]].concat());
        let entries = page.kvs.into_iter().filter_map(|found| found.decode(&shared.root));
        changed.extend(entries.filter(|(key, entry)| unseen.remove(key) != Some(stamp(entry))));
    }

    if !(changed.is_empty() && unseen.is_empty() && shared.heard.load(Ordering::SeqCst)) {
        shared.store.write(|writer| {
            changed.iter().try_for_each(|(key, entry)| LAST_KNOWN.set(writer, key, Some(entry)))?;
            unseen.keys().try_for_each(|key| LAST_KNOWN.set(writer, key, None))?;
            writer.put(&HAS_VALUES, &[], &true)
        })?;
        shared.heard.store(true, Ordering::SeqCst);
    }
    Ok((member, revision.unwrap_or(0)))
}

/// Applies changes as they come, until the member is lost.
///
/// A watch can die silently while new connections work, as when a NAT forgets it. The sign is a cluster that
/// moves on while the watch stays quiet. Keys outside the world give the same sign, so the watch is only opened again
/// from where it was, and less often each time that this brings nothing.
async fn follow(shared: &Shared, member: &Arc<Member>, mut revision: u64) -> Result<Infallible> {
    let beat = || async {
        sleep(HEARTBEAT).await;
        member.revision(&shared.root).await
    };
    let mut watch = member.watch(&shared.root, revision + 1).await?;
    let mut heartbeat = Box::pin(beat());
    let (mut behind, mut quiet_beats) = (0, 2);
    loop {
        tokio::select! {
            watched = watch.next() => {
                let events = watched?.events;
                let Some(last) = events.last() else { continue };
                (revision, behind, quiet_beats) = (last.kv.mod_revision, 0, 2);
                keep(shared, events)?;
                shared.state.send_replace(State::Following { member: member.clone(), revision });
            }
            theirs = &mut heartbeat => {
                heartbeat.set(beat());
                let theirs = theirs?;
                // What arrived while the answer was on its way may be newer than it, so a step back is asked again.
                ensure!(theirs >= revision || member.revision(&shared.root).await? >= revision, "its revision went back");
                behind += u32::from(theirs > revision);
                if behind >= quiet_beats {
                    watch = member.watch(&shared.root, revision + 1).await?;
                    (behind, quiet_beats) = (0, (quiet_beats * 2).min(MAX_QUIET_BEATS));
                }
            }
            () = member.reconnect.notified() => bail!("a write was not confirmed"),
        }
    }
}

fn keep(shared: &Shared, events: Vec<Event>) -> Result<()> {
    let change = |event: Event| {
        let deleted = event.is_deletion();
        let (key, entry) = event.kv.decode(&shared.root)?;
        Some((key, entry.version, (!deleted).then_some(entry)))
    };
    let changes: Vec<_> = events.into_iter().filter_map(change).collect();
    shared
        .store
        .write(|writer| changes.iter().try_for_each(|(key, _, entry)| LAST_KNOWN.set(writer, key, entry.as_ref())))?;
    for (key, version, entry) in changes {
        shared.subscribers.changed(key, entry, version);
    }
    Ok(())
}
