//! A batch's two commits: the journal before the host is touched, and then history, cache, notifications and the
//! mirror's outbox together.

use std::collections::BTreeMap;

use anyhow::Result;

use super::work::{Batch, Work, by_key};
use crate::compile::Vertex;
use crate::engine::cache::{self, SEEN, Seen};
use crate::engine::recorder::{append, describe_change, headline, mirror_batch};
use crate::engine::records::{JournalBatch, JournalEntry, LAST_GOOD, OUTPUTS, OWED, OWNED, Owned, Sealable, key, owe};
use crate::engine::schedule::{Effect, Value};
use crate::engine::verdict::Verdict;
use crate::engine::{kept, room, withheld};
use crate::mirror::{Mirrored, Observation};
use crate::model::{Event, Excerpt, What};
use crate::store::{View, Writer, history};

/// Up to this many bytes of what a batch has written are stored however little room there is.
const SMALL_COPIES: u64 = 64 << 10;

/// What there is to write about one resource.
struct Record {
    events: Vec<Event>,
    /// The mirror does not have the object as it was found.
    found_is_new: bool,
    /// The new cache record, if it differs from the stored one.
    seen: Option<Option<Seen>>,
    /// The notification that it was owed has done its job.
    delivered: bool,
}

impl Batch<'_> {
    pub(super) fn journal(&mut self) -> Result<()> {
        let mut transaction = JournalBatch::of_transaction();
        let mut repairs = JournalBatch::default();
        for work in self.works.iter_mut().filter(|work| work.verdict.is_none()) {
            let node = &self.loaded.nodes[work.task.ix];
            let (Some(undo), Some(change)) = (work.to_store.undo.take(), &work.change) else { continue };
            let batch = if work.task.in_transaction { &mut transaction } else { &mut repairs };
            let written = change.after.as_ref().filter(|_| work.task.in_transaction);
            batch.entries.push(JournalEntry {
                after: written
                    .map(|body| kept::name(self.engine.store.vault(), body.content, work.is_sensitive()))
                    .transpose()?,
                notifies: self.loaded.ids(&node.notifies),
                before: change.before,
                removed: change.removed.clone(),
                found: work.observed.before.clone().filter(|_| work.task.in_transaction).unwrap_or_default(),
                ..JournalEntry::new(&node.id, &node.module, undo, work.is_sensitive())
            });
        }
        if !transaction.entries.is_empty() {
            room::reserve_for_undo(&self.engine.store, &transaction.entries);
        }
        self.journalled = Some(self.engine.store.write(|writer| {
            self.take_charge(writer, transaction)?;
            self.engine.journal.append(writer, &repairs)
        })?);
        Ok(())
    }

    /// Stores the kept blobs and the new ownership, and for a transaction the ownership that this replaces.
    fn take_charge(&self, writer: &mut Writer, mut transaction: JournalBatch) -> Result<()> {
        self.kept.commit(writer)?;
        for work in by_key(self.loaded, &self.works) {
            let Vertex { id, module, .. } = &self.loaded.nodes[work.task.ix];
            if let Some(owned) = &work.to_store.owned {
                writer.put(&OWNED, key(id), owned)?;
            }
            let changes_hands = work.to_store.owned.is_some() || work.stored.owned.is_none();
            // What a failed change had yet to give back may pass to a member of the transaction, and must come back.
            let is_unlanded = work.stored.owned.as_ref().is_some_and(|owned| owned.digest == Owned::UNLANDED);
            let goes_back = work.task.in_transaction || (is_unlanded && self.options.is_of_transaction());
            if goes_back && work.effect != Effect::Cached && changes_hands {
                transaction.owned.push((id.clone(), module.clone(), work.stored.owned.clone()));
            }
        }
        self.engine.journal.append(writer, &transaction).map(drop)
    }

    pub(super) fn record(&mut self) -> Result<()> {
        // A rendering that no check or receiver is left to judge is good as soon as it is in place.
        let mut any_good = false;
        let any_amended = self.works.iter().any(|work| work.to_store.last_good.is_some());
        for work in self.works.iter_mut().filter(|work| work.is_converged()) {
            let needs_no_trial = self.loaded.checks.is_empty() && self.loaded.nodes[work.task.ix].notifies.is_empty();
            if let (Value::New { trial, .. }, true) = (&mut work.value, needs_no_trial) {
                work.to_store.last_good = Some(std::mem::take(trial));
                work.value = Value::Known;
                any_good = true;
            }
        }
        let records: Vec<Record> = self.works.iter().map(|work| self.record_of(work)).collect();
        let must_last = self.journalled.is_some()
            || any_amended
            || !self.kept.is_empty()
            || self.works.iter().any(|work| work.to_store.owned.is_some())
            || records.iter().any(|record| record.delivered || !record.events.is_empty());
        if !must_last && !any_good && !records.iter().any(|record| record.found_is_new || record.seen.is_some()) {
            return Ok(());
        }
        let engine = self.engine;
        let write = |writer: &mut Writer| self.write(writer, records);
        // Losing a cache entry in a crash costs only a second look.
        let newest = if must_last { engine.store.write(write) } else { engine.store.write_lazily(write) }?;
        engine.recorder.committed(newest, self.options.pass.is_none());
        Ok(())
    }

    fn write(&mut self, writer: &mut Writer, mut records: Vec<Record>) -> Result<Option<u64>> {
        match self.journalled {
            Some(number) => self.engine.journal.remove(writer, number)?,
            None => self.take_charge(writer, JournalBatch::of_transaction())?,
        }
        let loaded = self.loaded;
        let newest = append(writer, records.iter_mut().flat_map(|record| &mut record.events))?;
        let mut told = mirror_batch(self.options.pass, Some(loaded.revision));
        let mut placed = Vec::new();
        let mut outputs = JournalBatch::of_transaction();
        let mut seen = BTreeMap::new();
        for (at, record) in records.into_iter().enumerate() {
            self.write_results(writer, at, record.delivered, &mut outputs)?;
            let work = &mut self.works[at];
            let node = &loaded.nodes[work.task.ix];
            let observation = |state| Observation { id: node.id.clone(), module: node.module.clone(), state };
            told.found.extend(record.found_is_new.then(|| observation(work.observed.before.take())));
            seen.extend(record.seen.map(|seen| (&node.id, seen)));
            let event = record.events.into_iter().next().filter(|_| work.effect.attempted());
            let Some(Event { what, summary, seq, at, after, .. }) = event else { continue };
            work.to_store.fold = (what == What::Contested).then_some(seq);
            placed.extend(after.zip(work.change.as_ref().and_then(|change| change.after.as_ref()?.bytes.clone())));
            if let Some(state) = work.observed.after.take() {
                told.changes.push(Mirrored { after: observation(Some(state)), what, summary, seq, at });
            }
        }
        self.engine.journal.append(writer, &outputs)?;
        // A copy of what was written serves only to show the change later, so it is not worth much of a tight disk.
        let bytes: u64 = placed.iter().map(|(content, _)| content.len).sum();
        if bytes > SMALL_COPIES && bytes > self.engine.store.free_space() / 8 {
            placed.clear();
        }
        placed.sort_unstable_by_key(|(content, _)| content.digest);
        placed.iter().try_for_each(|(content, bytes)| writer.put_blob(content, bytes))?;
        for (id, seen) in seen {
            match seen {
                Some(seen) => writer.put(&SEEN, key(id), &seen)?,
                None => writer.delete(&SEEN, key(id))?,
            }
        }
        self.engine.recorder.tell_mirror(writer, &told)?;
        Ok(newest)
    }

    /// Stores what one resource leaves for later work: its last good rendering, its output and its notifications.
    /// An output that a transaction replaces goes into `outputs`.
    fn write_results(
        &mut self,
        writer: &mut Writer,
        at: usize,
        delivered: bool,
        outputs: &mut JournalBatch,
    ) -> Result<()> {
        let node = self.node(at);
        let key = key(&node.id);
        let vault = self.engine.store.vault();
        let work = &mut self.works[at];
        if let Some(good) = &work.to_store.last_good {
            writer.put(&LAST_GOOD, key, &good.stored(vault)?)?;
        }
        if delivered && writer.get(&OWED, key)?.map(|owed| owed.token) == work.task.owed {
            writer.delete(&OWED, key)?;
        }
        let Effect::Landed(what) = work.effect else { return Ok(()) };
        if let Some(owned) = &work.to_store.owned_once_landed {
            writer.put(&OWNED, key, owned)?;
        }
        if let Some(seq) = work.task.fold.filter(|_| what == What::Repaired) {
            history::fold(writer, seq, 1)?;
        }
        if let Some(output) = work.to_store.applied.output.take() {
            match writer.get(&OUTPUTS, key)? {
                _ if !work.task.in_transaction => {}
                Some(earlier) => outputs.outputs.push((node.id.clone(), earlier)),
                None => outputs.first_outputs.push(node.id.clone()),
            }
            let is_secret = work.is_sensitive() || str::from_utf8(&output).is_ok_and(|text| vault.redact(text) != text);
            writer.put(&OUTPUTS, key, &Sealable::new(vault, output, is_secret)?)?;
        }
        // Once the last sensitive content is replaced by one that is not, the object is sensitive no longer.
        let replaced = work.change.as_ref().is_some_and(|change| change.before.is_some());
        if replaced
            && work.stored.sensitive
            && !work.is_declared_sensitive()
            && !work.stored.shares_a_secret
            && let Some(owned) = writer.get(&OWNED, key)?
        {
            writer.put(&OWNED, key, &Owned { sensitive: false, ..owned })?;
        }
        node.notifies
            .iter()
            .try_for_each(|to| owe(writer, &self.loaded.nodes[*to].id, self.token, work.task.in_transaction))
    }

    fn record_of(&self, work: &Work) -> Record {
        let node = &self.loaded.nodes[work.task.ix];
        let digest =
            |description: &Option<_>| description.as_ref().map(|it| cache::description_digest(&node.module, it));
        let found = digest(&work.observed.before);
        let last_told = work.stored.seen.as_ref().map(|seen| seen.told);
        let is_folded = work.task.fold.is_some() && work.effect == Effect::Landed(What::Repaired);
        // A cache entry would spare a resource that is not owned yet the look that takes charge of it.
        let needs_no_look = work.task.held.is_none() || !node.options.enforce || work.stored.owned.is_some();
        let entry = work.cache_entry.as_ref().map(|(entry, _)| *entry).filter(|_| work.is_converged() && needs_no_look);
        let seen = digest(&work.observed.after).or(found).or(last_told).map(|told| Seen { told, entry });
        Record {
            events: self.events(node, work),
            found_is_new: found.is_some() && found != last_told && !is_folded,
            seen: (seen != work.stored.seen).then_some(seen),
            delivered: work.task.owed.is_some() && work.is_converged(),
        }
    }

    /// The event of the change or of the failure first, then any that follows from it.
    fn events(&self, node: &Vertex, work: &Work) -> Vec<Event> {
        let about = |what, summary: &str| Event {
            id: Some(node.id.clone()),
            module: Some(node.module.clone()),
            cause: Some(self.trigger(work)),
            excerpt: node.edited_file().and_then(|file| Excerpt::of(file, Vec::new())),
            ..Event::new(what, Some(self.loaded.revision), summary)
        };
        let sealed = |output: &Option<Vec<u8>>| {
            withheld::seal(self.engine.store.vault(), output.as_deref().filter(|_| work.is_sensitive())?)
        };
        let with_change = |mut event: Event| {
            if let Some(change) = work.change.as_ref().filter(|_| work.effect.attempted()) {
                describe_change(&mut event, change, work.is_sensitive(), self.engine.store.vault());
            }
            event
        };
        let failure = match &work.verdict {
            Some(Verdict::Failed(reason)) if !self.engine.cancel.is_cancelled() => Some(reason),
            Some(Verdict::Converged) => work.value.fell_back(),
            _ => None,
        };
        let mut events = Vec::with_capacity(usize::from(work.effect.attempted()));
        match (work.effect, &work.change) {
            (Effect::Landed(What::Repaired), _) if work.task.fold.is_some() => {}
            (Effect::Landed(what), Some(change)) => {
                let is_given_up = work.task.is_last_try && work.verdict == Some(Verdict::Raced);
                let is_contested = what == What::Repaired && (work.task.nearly_contested || is_given_up);
                let mut event = about(if is_contested { What::Contested } else { what }, &change.summary);
                event.withheld = sealed(&work.to_store.applied.output);
                if let Some(note) = &work.to_store.applied.note {
                    event.summary = format!("{}; {note}", event.summary);
                }
                events.push(with_change(event));
            }
            _ => {}
        }
        match (failure, &work.task.failing) {
            (Some(reason), before) if before.as_deref().map(headline) != Some(headline(reason)) => {
                let withheld = sealed(&work.to_store.withheld);
                let event = Event { detail: Some(reason.clone()), withheld, ..about(What::Failed, headline(reason)) };
                events.push(if events.is_empty() { with_change(event) } else { event });
            }
            (None, Some(_)) if work.is_converged() => events.push(about(What::Recovered, "works again")),
            _ => {}
        }
        events
    }
}
