//! A batch's two commits: the journal before the host is touched, and then history, cache, notifications and the
//! mirror's outbox together.

use std::collections::BTreeMap;

use anyhow::Result;

use super::{Batch, Verdict, Work, by_key};
use crate::compile::Node;
use crate::engine::cache::{self, SEEN, Seen};
use crate::engine::notes::{describe_change, headline, note, owe};
use crate::engine::records::{GOOD, JOURNAL, JournalBatch, JournalEntry, OUTPUTS, OWED, OWNED, Owned, Sealable, key};
use crate::mirror::{Mirrored, Observation};
use crate::model::{Event, What};
use crate::store::{View, Writer, history};

impl Batch<'_> {
    pub(super) fn journal(&mut self) -> Result<()> {
        let (number, loaded) = (self.engine.next_journal_key(), self.loaded);
        let (mut transaction, mut repairs) =
            (JournalBatch { transaction: true, ..JournalBatch::default() }, JournalBatch::default());
        for work in self.works.iter_mut().filter(|work| work.verdict.is_none()) {
            let node = &loaded.nodes[work.task.ix];
            let (Some(undo), Some(change)) = (work.undo.take(), &work.change) else { continue };
            let batch = if work.task.member { &mut transaction } else { &mut repairs };
            batch.entries.push(JournalEntry {
                id: node.id.clone(),
                module: node.module.clone(),
                undo,
                sensitive: work.is_sensitive(),
                notifies: loaded.ids(&node.notifies),
                before: change.before,
                removed: change.removed.clone(),
                found: work.found.clone().filter(|_| work.task.member).unwrap_or_default(),
            });
        }
        self.engine.store.write(|writer| {
            self.take_charge(writer, transaction)?;
            if repairs.entries.is_empty() { Ok(()) } else { writer.put(&JOURNAL, &number.to_be_bytes(), &repairs) }
        })?;
        self.journalled = Some(number);
        Ok(())
    }

    /// Stores what was kept and who is owned, and for a transaction what that replaces.
    fn take_charge(&self, writer: &mut Writer, mut transaction: JournalBatch) -> Result<()> {
        self.stash.commit(writer)?;
        for work in by_key(self.loaded, &self.works) {
            let Node { id, module, .. } = &self.loaded.nodes[work.task.ix];
            if let Some(owned) = &work.owned {
                writer.put(&OWNED, key(id), owned)?;
            }
            if work.task.member && work.verdict.is_none() && self.kind.alone() {
                transaction.outputs.extend(writer.get(&OUTPUTS, key(id))?.map(|output| (id.clone(), output)));
            }
            if work.task.member && !work.cached && (work.owned.is_some() || work.owned_before.is_none()) {
                transaction.owned.push((id.clone(), module.clone(), work.owned_before.clone()));
            }
        }
        if !transaction.entries.is_empty() || !transaction.owned.is_empty() {
            writer.put(&JOURNAL, &self.engine.next_journal_key().to_be_bytes(), &transaction)?;
        }
        Ok(())
    }

    pub(super) fn record(&mut self) -> Result<()> {
        for work in &mut self.works {
            work.token = fastrand::u64(..);
            work.trial.take_if(|_| work.verdict != Some(Verdict::Converged));
        }
        let entries: Vec<Record> = self.works.iter().map(|work| self.entry(work)).collect();
        let owns =
            self.journalled.is_none() && (!self.stash.is_empty() || self.works.iter().any(|work| work.owned.is_some()));
        let amends = self.works.iter().any(|work| work.amended.is_some());
        if self.journalled.is_none() && !owns && !amends && entries.iter().all(Record::is_empty) {
            return Ok(());
        }
        // Losing a cache entry or a sighting in a crash costs only a second look.
        let matters = self.journalled.is_some()
            || owns
            || amends
            || entries.iter().any(|entry| entry.delivered || !entry.events.is_empty());
        let engine = self.engine;
        let write = |writer: &mut Writer| self.write(writer, entries);
        let newest = if matters { engine.store.write(write) } else { engine.store.write_lazily(write) }?;
        engine.recorded(newest, self.manner.pass.is_none());
        Ok(())
    }

    fn write(&mut self, writer: &mut Writer, mut entries: Vec<Record>) -> Result<Option<u64>> {
        match self.journalled {
            Some(number) => writer.delete(&JOURNAL, &number.to_be_bytes())?,
            None => self.take_charge(writer, JournalBatch { transaction: true, ..JournalBatch::default() })?,
        }
        let (loaded, vault) = (self.loaded, self.engine.store.vault());
        let newest = note(writer, entries.iter_mut().flat_map(|entry| &mut entry.events))?;
        let mut told = self.engine.mirror_batch(self.manner.pass, Some(loaded.revision));
        let (mut placed, mut sightings) = (Vec::new(), BTreeMap::new());
        for (work, entry) in self.works.iter_mut().zip(entries) {
            let node = &loaded.nodes[work.task.ix];
            let observation = |state| Observation { id: node.id.clone(), module: node.module.clone(), state };
            told.found.extend(entry.tells_found.then(|| observation(work.found.take())));
            if let Some(seq) = work.task.fold.filter(|_| work.landed == Some(What::Repaired)) {
                history::fold(writer, seq, 1)?;
            }
            let event = entry.events.into_iter().next();
            work.fold = event.as_ref().filter(|event| event.what == What::Contested).map(|event| event.seq);
            if let Some(Event { what, summary, seq, at, after, .. }) = event.filter(|_| work.attempted) {
                let body = work.change.as_ref().and_then(|change| change.after.as_ref()?.bytes.as_ref());
                placed.extend(after.zip(body.cloned()));
                let state = work.after.take();
                told.changes.extend(state.is_some().then(|| Mirrored {
                    after: observation(state),
                    what,
                    summary,
                    seq,
                    at,
                }));
            }
            sightings.extend(entry.seen.map(|seen| (&node.id, seen)));
            if let Some(good) = work.trial.take_if(|_| entry.is_good).or(work.amended.take().map(|good| *good)) {
                writer.put(&GOOD, key(&node.id), &good.stored(vault)?)?;
            }
            if let Some(output) = work.applied.output.take().filter(|_| work.landed.is_some()) {
                let secret =
                    work.is_sensitive() || str::from_utf8(&output).is_ok_and(|text| vault.redact(text) != text);
                writer.put(&OUTPUTS, key(&node.id), &Sealable::new(vault, output, secret)?)?;
            }
            if work.shed_its_secret()
                && let Some(owned) = writer.get(&OWNED, key(&node.id))?
            {
                writer.put(&OWNED, key(&node.id), &Owned { sensitive: false, ..owned })?;
            }
            if entry.delivered && writer.get(&OWED, key(&node.id))?.map(|owed| owed.token) == work.task.owed {
                writer.delete(&OWED, key(&node.id))?;
            }
            for receiver in node.notifies.iter().filter(|_| work.landed.is_some()) {
                owe(writer, &loaded.nodes[*receiver].id, work.token, work.task.member)?;
            }
        }
        placed.sort_unstable_by_key(|(content, _)| content.digest);
        placed.iter().try_for_each(|(content, bytes)| writer.put_blob(content, bytes))?;
        for (id, seen) in sightings {
            match seen {
                Some(seen) => writer.put(&SEEN, key(id), &seen)?,
                None => writer.delete(&SEEN, key(id))?,
            }
        }
        self.engine.tell_mirror(writer, &told)?;
        Ok(newest)
    }

    fn entry(&self, work: &Work) -> Record {
        let node = &self.loaded.nodes[work.task.ix];
        let converged = work.verdict == Some(Verdict::Converged);
        let folded = work.task.fold.is_some() && work.landed == Some(What::Repaired);
        let found = work.found.as_ref().map(|found| cache::told(&node.module, found));
        let told = work.after.as_ref().map(|after| cache::told(&node.module, after)).or(found);
        // An entry would spare a resource that is not owned yet the look that takes charge of it.
        let verified = converged && (work.task.held.is_none() || !node.options.enforce || work.owned_before.is_some());
        let seen = told.or(work.seen.as_ref().map(|seen| seen.told));
        let seen = seen.map(|told| Seen { told, entry: work.entry.filter(|_| verified) });
        Record {
            events: self.events(node, work),
            tells_found: found.is_some() && found != work.seen.as_ref().map(|seen| seen.told) && !folded,
            seen: (seen != work.seen).then_some(seen),
            delivered: work.task.owed.is_some() && work.delivered(),
            is_good: work.trial.is_some() && self.loaded.judges.is_empty() && node.notifies.is_empty(),
        }
    }

    /// The event of the change or of the failure first, then any that follows from it.
    fn events(&self, node: &Node, work: &Work) -> Vec<Event> {
        let about = |what, summary: &str| Event {
            id: Some(node.id.clone()),
            module: Some(node.module.clone()),
            ..Event::new(what, Some(self.loaded.revision), summary)
        };
        let with_change = |mut event: Event| {
            if let Some(change) = work.change.as_ref().filter(|_| work.attempted) {
                describe_change(&mut event, change, work.is_sensitive(), self.engine.store.vault());
            }
            event
        };
        let failure = match &work.verdict {
            Some(Verdict::Failed(reason)) if !self.engine.cancel.is_cancelled() => Some(reason),
            Some(Verdict::Converged) => work.fell_back.as_ref(),
            _ => None,
        };
        let mut events = Vec::with_capacity(usize::from(work.attempted));
        match (work.landed, &work.change) {
            (Some(What::Repaired), _) if work.task.fold.is_some() => {}
            (Some(what), Some(change)) => {
                let contested = what == What::Repaired && work.task.on_the_brink;
                let mut event = about(if contested { What::Contested } else { what }, &change.summary);
                if let Some(note) = &work.applied.note {
                    event.summary = format!("{}; {note}", event.summary);
                }
                events.push(with_change(event));
            }
            _ => {}
        }
        match (failure, &work.task.failing) {
            (Some(reason), before) if before.as_deref().map(headline) != Some(headline(reason)) => {
                let event = Event { detail: Some(reason.clone()), ..about(What::Failed, headline(reason)) };
                events.push(if events.is_empty() { with_change(event) } else { event });
            }
            (None, Some(_)) if work.delivered() => events.push(about(What::Recovered, "works again")),
            _ => {}
        }
        events
    }
}

/// What there is to write about one resource.
struct Record {
    events: Vec<Event>,
    tells_found: bool,
    /// The new record, if it differs from the stored one.
    seen: Option<Option<Seen>>,
    delivered: bool,
    /// Nothing is left to judge its rendering.
    is_good: bool,
}

impl Record {
    fn is_empty(&self) -> bool {
        self.events.is_empty() && self.seen.is_none() && !self.tells_found && !self.delivered && !self.is_good
    }
}
