//! Retention: old events and revisions go, and then the blobs that nothing refers to.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use anyhow::Result;
use jiff::Timestamp;

use super::Engine;
use super::records::{Head, INPUTS, JOURNAL, ONLY, OWNED, Owned, REVISIONS, TRANSACTION, WEIGHTS};
use super::revisions::{revision_key, way_back};
use crate::model::{Content, Digest, RevisionNo};
use crate::store::{View, history};

const REVISIONS_KEPT: usize = 50;
/// Revisions go this many at a time, because looking for unused blobs reads a good part of the database.
const REVISIONS_SLACK: usize = 10;
const EVENTS_BETWEEN_TRIMS: u64 = 100;

impl Engine {
    pub(super) fn upkeep_if_due(&self) {
        let newest = self.newest_event.load(Ordering::Relaxed);
        if newest >= self.trimmed_at.load(Ordering::Relaxed) + EVENTS_BETWEEN_TRIMS {
            self.upkeep();
        }
    }

    pub(super) fn upkeep(&self) {
        let Some(_collecting) = self.collecting.try_lock() else { return };
        self.trimmed_at.store(self.newest_event.load(Ordering::Relaxed), Ordering::Relaxed);
        let trimmed = history::trim(&self.store, self.retention, Timestamp::now());
        let freed = trimmed.and_then(|trimmed| Ok(self.prune_revisions()? || trimmed));
        if let Err(error) = freed.and_then(|freed| if freed { self.store.collect(&self.live_blobs()?) } else { Ok(()) })
        {
            self.store_failed(&error);
        }
    }

    /// The revision in force, the one that `rollback` would return to, and the newest always stay.
    fn prune_revisions(&self) -> Result<bool> {
        let revisions = self.revisions(None, usize::MAX)?;
        let old: Vec<RevisionNo> = self.store.read(|view| {
            let (head, open) = (Head::read(view)?, view.get(&TRANSACTION, ONLY)?);
            let earlier = head.revision.and_then(|number| way_back(&revisions, number));
            let needed = [head.revision, open.map(|open| open.revision), head.interrupted.map(|cut| cut.revision)];
            let needed = [&needed[..], &[earlier, revisions.first().map(|it| it.number)]].concat();
            let most = if revisions.len() > REVISIONS_KEPT + REVISIONS_SLACK { REVISIONS_KEPT } else { usize::MAX };
            let (mut weight, mut old) = (0, Vec::new());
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

    /// What revisions, originals and the journal need. The history speaks for itself.
    fn live_blobs(&self) -> Result<HashSet<Digest>> {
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
