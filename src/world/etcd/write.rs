//! One write to etcd, as one transaction.
//!
//! A write whose fate is unknown is never repeated. Every `Unavailable` leaves the follower connecting again, so an
//! `Update::Missed` follows it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::gateway::{Fault, Member};
use super::shared::{Shared, State};
use super::wire::{self, Txn};
use crate::world::tables::LAST_KNOWN;
use crate::world::{Expect, Key, TIMEOUT, WorldError, Write, Written};

/// Just under the caller's own timeout, so that the caller gets this file's error, which names the cause.
const LIMIT: Duration = TIMEOUT.saturating_sub(Duration::from_millis(100));

/// How long a write is repeated while etcd is too busy to take it. The rest of the limit is left for the last try.
const REPEAT_WHILE_BUSY: Duration = Duration::from_secs(3);

pub async fn perform(shared: &Shared, write: &Write, own: bool) -> Result<Written, WorldError> {
    tokio::time::timeout(LIMIT, confirmed(shared, write, own)).await.unwrap_or_else(|_| {
        if let State::Following { member, .. } = &*shared.state.borrow() {
            member.reconnect.notify_one();
        }
        Err(unconfirmed(&format!("no answer within {} s", TIMEOUT.as_secs())))
    })
}

fn unconfirmed(cause: &str) -> WorldError {
    WorldError::Unavailable(format!("etcd did not confirm the write, which may still take effect: {cause}"))
}

async fn confirmed(shared: &Shared, write: &Write, own: bool) -> Result<Written, WorldError> {
    let done = transact(shared, &request(&shared.root, write)).await?;
    let (revision, found) = (done.header.revision, done.found());
    let now = if done.succeeded { write.value.as_ref().map(|_| revision) } else { found };
    // After a conflict too, so that whoever reads the key again sees what got in the way.
    wait_until_stored(shared, &write.key, now, revision).await.map_err(WorldError::database)?;
    if !done.succeeded {
        return Err(WorldError::Conflict { current: found });
    }
    if own && now != found {
        // The resource's own record is committed next, which makes this durable.
        shared
            .store
            .write_lazily(|writer| LAST_KNOWN.mark_own(writer, &write.key, now))
            .map_err(WorldError::database)?;
    }
    Ok(Written { version: revision, existed: found.is_some() })
}

/// Both branches read the key first, to tell what was there.
fn request(root: &str, write: &Write) -> Value {
    let key = wire::path(root, &write.key);
    let version =
        |result, version: u64| json!({"key": key, "target": "MOD", "result": result, "mod_revision": version});
    // To etcd, a key that is absent is at revision 0.
    let compare = match write.expect {
        Expect::Any => vec![],
        Expect::Absent => vec![version("EQUAL", 0)],
        Expect::Present => vec![version("GREATER", 0)],
        Expect::Version(wanted) => vec![version("EQUAL", wanted.min(i64::MAX as u64)), version("GREATER", 0)],
    };
    let read = json!({"request_range": {"key": key, "keys_only": true}});
    let change = match &write.value {
        Some(value) => json!({"request_put": {"key": key, "value": wire::base64(value)}}),
        None => json!({"request_delete_range": {"key": key}}),
    };
    json!({"compare": compare, "success": [read, change], "failure": [read]})
}

/// Goes on to the next member when one cannot be reached at all, and waits for one that is busy.
async fn transact(shared: &Shared, request: &Value) -> Result<Txn, WorldError> {
    let started = Instant::now();
    let mut tried = None;
    loop {
        let member = member(shared, tried.as_ref()).await?;
        match member.call("kv/txn", request, TIMEOUT).await {
            Ok(done) => return Ok(done),
            Err(Fault::Refused(why)) => return Err(WorldError::Invalid(format!("etcd refused the write: {why}"))),
            Err(Fault::Busy(_)) if started.elapsed() < REPEAT_WHILE_BUSY => {
                tokio::time::sleep(Duration::from_millis(20) + started.elapsed() / 4).await;
                continue;
            }
            Err(fault) => {
                member.reconnect.notify_one();
                match fault {
                    Fault::Lost(cause) => return Err(unconfirmed(&cause)),
                    Fault::Busy(cause) => {
                        return Err(WorldError::Unavailable(format!("etcd is too busy to take the write: {cause}")));
                    }
                    _ => {}
                }
            }
        }
        tried = Some(member);
    }
}

/// The member being followed, once that is not `tried`.
async fn member(shared: &Shared, tried: Option<&Arc<Member>>) -> Result<Arc<Member>, WorldError> {
    let mut states = shared.state.subscribe();
    loop {
        match &*states.borrow_and_update() {
            State::Following { member, .. } if !tried.is_some_and(|tried| Arc::ptr_eq(tried, member)) => {
                return Ok(member.clone());
            }
            State::Down(reason) => return Err(WorldError::Unavailable(reason.clone())),
            _ => {}
        }
        // `shared` holds the sender, so this cannot fail.
        let _ = states.changed().await;
    }
}

/// Waits until the database has the key at `version`, or everything up to `revision`.
async fn wait_until_stored(shared: &Shared, key: &Key, version: Option<u64>, revision: u64) -> anyhow::Result<()> {
    let mut states = shared.state.subscribe();
    loop {
        let passed = matches!(*states.borrow_and_update(), State::Following { revision: at, .. } if at >= revision);
        if passed || shared.store.read(|view| LAST_KNOWN.version(view, key))? == version {
            return Ok(());
        }
        states.changed().await?;
    }
}
