//! What happened, in order: events by sequence number, an index by resource, and hourly counts.
//!
//! Sequence numbers have no gaps and are never used twice. The totals that retention needs are kept as events come and
//! go, so that nothing here reads more events than it returns.

use std::collections::BTreeMap;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use super::retention::{Retention, trim};
use super::transaction::ALL;
use super::{Table, View, Writer};
use crate::model::{Content, Digest, Event, Id, Tally, What};

const EVENTS: Table<Event> = Table::new("history.events");
const BY_ID: Table<()> = Table::new("history.by-id");
const TOTALS: Table<Totals> = Table::new("history.totals");
const HOLDS: Table<Holds> = Table::new("history.blobs");
const HOURS: Table<Counts> = Table::new("history.hours");

const HOUR: i64 = 3600;
const HOURS_KEPT: u64 = 24 * 90;
/// About what redb and the index add to an event.
const OVERHEAD: u64 = 64;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct Totals {
    /// The newest sequence number.
    pub last: u64,
    /// Events up to this one are gone.
    pub removed: u64,
    /// Events up to this one no longer keep their blobs.
    pub released: u64,
    /// The size of the events, and of each blob that one of them overwrote or removed.
    pub bytes: u64,
}

/// How many events keep a blob.
#[derive(Default, Serialize, Deserialize)]
struct Holds {
    /// Events that overwrote or removed these bytes. These count towards the history's size.
    displaced: u64,
    /// Events that wrote these bytes. They are still on the host, or count towards the later event that overwrote them.
    placed: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Counts {
    changes: u64,
    repairs: u64,
    failures: u64,
}

/// What was done in the hour from `start`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hour {
    pub start: Timestamp,
    /// Drops and reverts included.
    pub changes: u64,
    pub repairs: u64,
    pub failures: u64,
}

impl Totals {
    pub fn of(view: &impl View) -> Result<Self> {
        Ok(view.get(&TOTALS, b"")?.unwrap_or_default())
    }

    pub fn save(&self, writer: &mut Writer) -> Result<()> {
        writer.put(&TOTALS, b"", self)
    }

    /// Lets go of the blobs of the oldest event that still keeps any.
    pub fn release(&mut self, writer: &mut Writer, event: &Event) -> Result<()> {
        if event.seq > self.released {
            self.released = event.seq;
            self.hold(writer, blobs_of(event), -1)?;
        }
        Ok(())
    }

    /// Removes the oldest event.
    pub fn remove(&mut self, writer: &mut Writer, event: &Event) -> Result<()> {
        self.release(writer, event)?;
        let key = event.seq.to_be_bytes();
        let len = writer.table(EVENTS.0, |rows| rows.get(&key, |bytes| Ok(bytes.len())))?;
        self.bytes = self.bytes.saturating_sub(weight(event, len.unwrap_or(0)));
        self.removed = event.seq;
        writer.delete(&EVENTS, &key)?;
        index_keys(event).try_for_each(|key| writer.delete(&BY_ID, &key))
    }

    fn hold(&mut self, writer: &mut Writer, blobs: impl IntoIterator<Item = (Content, bool)>, by: i64) -> Result<()> {
        for (Content { digest, len, .. }, went) in blobs {
            let mut holds = writer.get(&HOLDS, &digest.0)?.unwrap_or_default();
            let paid = if holds.displaced > 0 { len } else { 0 };
            let count = if went { &mut holds.displaced } else { &mut holds.placed };
            *count = count.saturating_add_signed(by);
            self.bytes = self.bytes.saturating_sub(paid) + if holds.displaced > 0 { len } else { 0 };
            match holds.displaced + holds.placed {
                0 => writer.delete(&HOLDS, &digest.0)?,
                _ => writer.put(&HOLDS, &digest.0, &holds)?,
            }
        }
        Ok(())
    }
}

/// The blobs that an event keeps, each with whether the event overwrote or removed it.
fn blobs_of(event: &Event) -> impl Iterator<Item = (Content, bool)> {
    let displaced = event.before.into_iter().chain(event.removed.iter().map(|(_, content)| *content));
    displaced.map(|content| (content, true)).chain(event.after.map(|content| (content, false)))
}

fn weight(event: &Event, encoded: usize) -> u64 {
    (encoded + event.id.as_ref().map_or(0, |id| id.as_str().len())) as u64 + OVERHEAD
}

/// The index has the events of every resource that edits a part of this file under this id too.
pub fn edits_of(path: &str) -> Id {
    Id::new("(edits)", path)
}

fn index_keys(event: &Event) -> impl Iterator<Item = Vec<u8>> {
    let file = event.excerpt.as_ref().map(|excerpt| edits_of(&excerpt.path));
    event.id.clone().into_iter().chain(file).map(|id| id_key(&id, event.seq))
}

fn id_key(id: &Id, seq: u64) -> Vec<u8> {
    [id.as_str().as_bytes(), &[0], &seq.to_be_bytes()].concat()
}

fn seq_of(key: &[u8]) -> Result<u64> {
    key.last_chunk().copied().map(u64::from_be_bytes).context("a key of the history is too short")
}

/// Times before 1970 count as its first hour.
fn hour_of(at: Timestamp) -> u64 {
    (at.as_second() / HOUR).max(0) as u64
}

/// Appends the events and sets the `seq` of each.
pub fn append_all<'a>(writer: &mut Writer, events: impl IntoIterator<Item = &'a mut Event>) -> Result<()> {
    let mut events = events.into_iter().peekable();
    if events.peek().is_none() {
        return Ok(());
    }
    let mut totals = Totals::of(writer)?;
    let mut hours = BTreeMap::<u64, Counts>::new();
    let mut index = Vec::new();
    let mut held = Vec::new();
    for event in events {
        totals.last += 1;
        event.seq = totals.last;
        if event.id.is_none() && matches!(event.what, What::Failed | What::RolledBack) {
            event.follows = first_failure(writer, event)?;
        }
        let encoded = rmp_serde::to_vec_named(event)?;
        writer.put_bytes(EVENTS.0, &event.seq.to_be_bytes(), &encoded)?;
        index.extend(index_keys(event));
        totals.bytes += weight(event, encoded.len());
        held.extend(blobs_of(event));
        hours.entry(hour_of(event.at)).or_default().add(event, 1 + event.repeats);
    }
    // In the order of their keys, so that the small cache reads and writes each page once.
    index.sort_unstable();
    index.iter().try_for_each(|key| writer.put(&BY_ID, key, &()))?;
    held.sort_unstable_by_key(|(content, _)| content.digest);
    totals.hold(writer, held, 1)?;
    hours.into_iter().try_for_each(|(hour, counts)| counts.add_to(writer, hour))?;
    totals.save(writer)
}

/// The first failure of a resource in the attempt at a revision that `end` closes.
fn first_failure(view: &impl View, end: &Event) -> Result<Option<u64>> {
    let mut first = None;
    view.scan(&EVENTS, ALL, true, |key, event| {
        if matches!(event.what, What::Paused | What::Resumed) {
            return Ok(true);
        }
        let is_of_the_attempt = event.id.is_some() && event.revision == end.revision;
        if is_of_the_attempt && event.what == What::Failed {
            first = Some(seq_of(key)?);
        }
        Ok(is_of_the_attempt)
    })?;
    Ok(first)
}

/// Counts more repeats on an earlier event, if it is still there.
pub fn fold(writer: &mut Writer, seq: u64, repeats: u64) -> Result<()> {
    let Some(mut event) = get(writer, seq)? else { return Ok(()) };
    let before = rmp_serde::to_vec_named(&event)?.len() as u64;
    event.repeats += repeats;
    let encoded = rmp_serde::to_vec_named(&event)?;
    writer.put_bytes(EVENTS.0, &seq.to_be_bytes(), &encoded)?;
    let mut totals = Totals::of(writer)?;
    totals.bytes = totals.bytes.saturating_sub(before) + encoded.len() as u64;
    totals.save(writer)?;
    let mut counts = Counts::default();
    counts.add(&event, repeats);
    counts.add_to(writer, hour_of(Timestamp::now()))
}

/// Puts `event` in the place of the one with its number, if that is still there. It must be about the same resource.
pub(super) fn replace(writer: &mut Writer, event: &Event) -> Result<()> {
    let Some(old) = get(writer, event.seq)? else { return Ok(()) };
    let mut totals = Totals::of(writer)?;
    if event.seq > totals.released {
        totals.hold(writer, blobs_of(&old), -1)?;
        totals.hold(writer, blobs_of(event), 1)?;
    }
    let encoded = rmp_serde::to_vec_named(event)?;
    totals.bytes = totals.bytes.saturating_sub(rmp_serde::to_vec_named(&old)?.len() as u64) + encoded.len() as u64;
    writer.put_bytes(EVENTS.0, &event.seq.to_be_bytes(), &encoded)?;
    totals.save(writer)
}

/// The numbers of the events that `wanted` picks, oldest first.
pub(super) fn find(view: &impl View, wanted: impl Fn(&Event) -> bool) -> Result<Vec<u64>> {
    let mut found = Vec::new();
    view.each(&EVENTS, |key, event| {
        if wanted(&event) {
            found.push(seq_of(key)?);
        }
        Ok(())
    })?;
    Ok(found)
}

impl Counts {
    fn add(&mut self, event: &Event, count: u64) {
        match event.tally() {
            Some(Tally::Changes) => self.changes += count,
            Some(Tally::Repairs) => self.repairs += count,
            Some(Tally::Failures) => self.failures += count,
            None => {}
        }
    }

    fn add_to(self, writer: &mut Writer, hour: u64) -> Result<()> {
        if self.changes + self.repairs + self.failures == 0 {
            return Ok(());
        }
        let key = hour.to_be_bytes();
        let known = writer.get(&HOURS, &key)?;
        if known.is_none() && writer.count(&HOURS)? >= HOURS_KEPT {
            let mut oldest = Vec::new();
            writer.scan(&HOURS, ALL, false, |key, _| {
                oldest = key.to_vec();
                Ok(false)
            })?;
            writer.delete(&HOURS, &oldest)?;
        }
        let mut sum = known.unwrap_or_default();
        sum.changes += self.changes;
        sum.repairs += self.repairs;
        sum.failures += self.failures;
        writer.put(&HOURS, &key, &sum)
    }
}

pub fn get(view: &impl View, seq: u64) -> Result<Option<Event>> {
    Ok(view.get(&EVENTS, &seq.to_be_bytes())?.map(|event| Event { seq, ..event }))
}

/// The newest sequence number, or 0 if nothing has happened yet.
pub fn last(view: &impl View) -> Result<u64> {
    Ok(Totals::of(view)?.last)
}

/// Newest first, from just before `before`.
pub fn page(view: &impl View, id: Option<&Id>, before: Option<u64>, limit: usize) -> Result<Vec<Event>> {
    let end = before.unwrap_or(u64::MAX).to_be_bytes();
    let Some(id) = id else { return events(view, (Unbounded, Excluded(&end)), true, limit) };
    numbers_of(view, id, before, limit)?.into_iter().filter_map(|seq| get(view, seq).transpose()).collect()
}

/// The numbers of one resource's events, newest first, from just before `before`.
pub fn numbers_of(view: &impl View, id: &Id, before: Option<u64>, limit: usize) -> Result<Vec<u64>> {
    let (first, end) = (id_key(id, 0), id_key(id, before.unwrap_or(u64::MAX)));
    let mut found = Vec::new();
    view.scan(&BY_ID, (Included(&first), Excluded(&end)), true, |key, ()| {
        if found.len() < limit {
            found.push(seq_of(key)?);
        }
        Ok(found.len() < limit)
    })?;
    Ok(found)
}

/// Oldest first, from just after `after`.
pub fn since(view: &impl View, after: u64, limit: usize) -> Result<Vec<Event>> {
    events(view, (Excluded(&after.to_be_bytes()), Unbounded), false, limit)
}

fn events(view: &impl View, range: (Bound<&[u8]>, Bound<&[u8]>), reverse: bool, limit: usize) -> Result<Vec<Event>> {
    let mut found = Vec::new();
    view.scan(&EVENTS, range, reverse, |key, event| {
        if found.len() < limit {
            found.push(Event { seq: seq_of(key)?, ..event });
        }
        Ok(found.len() < limit)
    })?;
    Ok(found)
}

/// The hours in which something was changed, repaired or failed, oldest first, from the one that holds `since`.
pub fn activity(view: &impl View, since: Timestamp) -> Result<Vec<Hour>> {
    let mut hours = Vec::new();
    view.scan(&HOURS, (Included(&hour_of(since).to_be_bytes()), Unbounded), false, |key, counts| {
        let start = Timestamp::from_second(seq_of(key)? as i64 * HOUR)?;
        hours.push(Hour { start, changes: counts.changes, repairs: counts.repairs, failures: counts.failures });
        Ok(true)
    })?;
    Ok(hours)
}

pub(super) fn refers_to(view: &impl View, digest: &Digest) -> Result<bool> {
    Ok(view.get(&HOLDS, &digest.0)?.is_some())
}
