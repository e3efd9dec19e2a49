//! Retention: old events and revisions go, and then the blobs that nothing refers to.

use std::collections::HashSet;

use anyhow::Result;
use jiff::Timestamp;

use super::records::{Head, INPUTS, JOURNAL, ONLY, OWNED, Owned, REVISIONS, TRANSACTION, WEIGHTS};
use super::revisions::{Revisions, revision_key};
use crate::model::{Content, Digest, RevisionNo};
use crate::store::{View, history};

const REVISIONS_KEPT: usize = 50;
/// Revisions go this many at a time, because looking for unused blobs reads a good part of the database.
const REVISIONS_SLACK: usize = 10;
const EVENTS_BETWEEN_TRIMS: u64 = 100;

impl Revisions {
    /// As [`Self::clean_up`], once enough events have been added since the last.
    pub(super) fn clean_up_if_due(&self, newest_event: u64) -> Result<()> {
        let is_due = self.cleaning.try_lock().is_some_and(|last| newest_event >= *last + EVENTS_BETWEEN_TRIMS);
        if is_due { self.clean_up(newest_event) } else { Ok(()) }
    }

    pub(super) fn clean_up(&self, newest_event: u64) -> Result<()> {
        let Some(mut last) = self.cleaning.try_lock() else { return Ok(()) };
        *last = newest_event;
        let trimmed = history::trim(&self.store, self.retention, Timestamp::now())?;
        if self.prune()? || trimmed { self.store.collect(&self.live_blobs()?) } else { Ok(()) }
    }

    /// The revision in force, the one that `rollback` would return to, and the newest always stay.
    fn prune(&self) -> Result<bool> {
        let revisions = self.list(None, usize::MAX)?;
        let earlier = self.head()?.revision.map_or(Ok(None), |number| self.way_back(number))?;
        let old: Vec<RevisionNo> = self.store.read(|view| {
            let head = Head::read(view)?;
            let open = view.get(&TRANSACTION, ONLY)?;
            let needed = [head.revision, open.map(|open| open.revision), head.interrupted.map(|cut| cut.revision)];
            let needed = [&needed[..], &[earlier, revisions.first().map(|it| it.number)]].concat();
            let most = if revisions.len() > REVISIONS_KEPT + REVISIONS_SLACK { REVISIONS_KEPT } else { usize::MAX };
            let mut weight = 0;
            let mut old = Vec::new();
            for (rank, revision) in revisions.iter().filter(|it| !needed.contains(&Some(it.number))).enumerate() {
                weight += view.get(&WEIGHTS, &revision_key(revision.number))?.unwrap_or_default();
                old.extend((rank >= most || weight > self.retention.bytes).then_some(revision.number));
            }
            Ok(old)
        })?;
        if old.is_empty() {
            return Ok(false);
        }
        self.store.write(|writer| {
            old.iter().map(|number| revision_key(*number)).try_for_each(|key| {
                writer.delete(&REVISIONS, &key)?;
                writer.delete(&INPUTS, &key)?;
                writer.delete(&WEIGHTS, &key)
            })
        })?;
        Ok(true)
    }

    /// The blobs that revisions, originals and the journal need. The store knows which ones the history needs.
    pub(super) fn live_blobs(&self) -> Result<HashSet<Digest>> {
        let mut live = HashSet::new();
        let mut keep = |blobs: &mut dyn Iterator<Item = &Content>| {
            live.extend(blobs.map(|content| content.digest));
            Ok(())
        };
        fn original(owned: &Owned) -> impl Iterator<Item = &Content> {
            owned.original.iter().flat_map(|undo| &undo.blobs)
        }
        self.store.read(|view| {
            view.each(&INPUTS, |_, inputs| keep(&mut inputs.blobs()))?;
            view.each(&OWNED, |_, owned| keep(&mut original(&owned)))?;
            view.each(&JOURNAL, |_, batch| {
                keep(&mut batch.owned.iter().filter_map(|(_, _, owned)| owned.as_ref()).flat_map(original))?;
                for entry in &batch.entries {
                    keep(
                        &mut entry.undo.blobs.iter().chain(&entry.before).chain(entry.removed.iter().map(|it| &it.1)),
                    )?;
                }
                Ok(())
            })
        })?;
        Ok(live)
    }
}
