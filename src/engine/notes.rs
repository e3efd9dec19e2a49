//! What every change leaves in the store, whether it applies, drops or reverts.

use anyhow::Result;

use super::records::{OWED, Owed, key};
use crate::model::{Change, Delta, Event, Id, What};
use crate::store::{Vault, View, Writer, history};

/// Appends events to the history and logs them. Gives the number of the last.
pub fn note<'a>(writer: &mut Writer, events: impl IntoIterator<Item = &'a mut Event>) -> Result<Option<u64>> {
    let mut events: Vec<&mut Event> = events.into_iter().collect();
    history::append_all(writer, events.iter_mut().map(|event| &mut **event))?;
    for event in &events {
        let (what, id) = (event.what.as_str(), event.id.as_ref().map(Id::as_str));
        match event.what {
            What::Failed | What::Contested | What::RolledBack | What::Refused => {
                tracing::warn!(id, "{what}: {}", event.detail.as_ref().unwrap_or(&event.summary));
            }
            _ => tracing::info!(id, "{what}: {}", event.summary),
        }
    }
    Ok(events.last().map(|event| event.seq))
}

/// The line of an error that anyone may see.
pub fn headline(reason: &str) -> &str {
    reason.lines().next().unwrap_or_default()
}

/// Owes `receiver` a notification. It stays provisional only while every sender is part of the open transaction.
pub fn owe(writer: &mut Writer, receiver: &Id, token: u64, provisional: bool) -> Result<()> {
    let provisional = provisional && writer.get(&OWED, key(receiver))?.is_none_or(|owed| owed.provisional);
    writer.put(&OWED, key(receiver), &Owed { token, provisional })
}

/// Copies into an event as much of a change as may be stored in clear.
pub fn describe_change(event: &mut Event, change: &Change, sensitive: bool, vault: &Vault) {
    let shown = |value: &Option<String>| value.as_deref().filter(|_| !sensitive).map(|value| vault.redact(value));
    let delta = |delta: &Delta| Delta { field: delta.field.clone(), from: shown(&delta.from), to: shown(&delta.to) };
    event.deltas = change.deltas.iter().map(delta).collect();
    event.before = change.before;
    event.after = change.after.as_ref().filter(|_| !sensitive).map(|body| body.content);
    event.removed = change.removed.clone();
    event.removes = change.removes;
    event.sensitive = sensitive;
}
