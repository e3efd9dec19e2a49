//! What set off the change, the failure or the recovery of one resource in a batch.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::work::{Batch, Work};
use crate::compile::Ix;
use crate::engine::records::Readings;
use crate::engine::schedule::{Effect, Value};
use crate::model::{Event, Subject, Trigger, TriggerKind, What};
use crate::store::{View, history};

const MOST_NAMES: usize = 5;
/// A check follows the value that it judges closely, so only this many events are searched for that value.
const EVENTS_BEFORE_A_CHECK: usize = 100;

/// What was read differently in `now` than in `before`.
pub(super) fn changed_reads(before: &Readings, now: &Readings) -> BTreeSet<Subject> {
    fn differing<'a, K: Ord, V: PartialEq>(
        before: &'a BTreeMap<K, V>,
        now: &'a BTreeMap<K, V>,
    ) -> impl Iterator<Item = &'a K> {
        now.iter().filter(|(name, value)| before.get(name).is_some_and(|old| old != *value)).map(|(name, _)| name)
    }
    let keys = differing(&before.keys, &now.keys).map(|key| Subject::Key(key.as_str().into()));
    let maps = differing(&before.maps, &now.maps).map(|key| Subject::MappedKey(key.as_str().into()));
    let files = differing(&before.files, &now.files).map(Subject::path);
    let outputs = differing(&before.outputs, &now.outputs).cloned().map(Subject::Output);
    keys.chain(maps).chain(files).chain(outputs).collect()
}

impl Batch<'_> {
    /// A history that cannot be read leaves the cause unknown, and does not hold up the record of the change.
    pub(super) fn trigger(&self, work: &Work) -> Trigger {
        let is_repair = work.effect == Effect::Landed(What::Repaired);
        // An attempt that failed has taken charge already, so its retry looks like a repair.
        let is_retry = work.task.failing.is_some() && work.value.fell_back().is_none();
        if is_repair && !is_retry {
            Trigger::of(TriggerKind::Drift)
        } else if work.task.in_transaction {
            Trigger::revision(self.loaded.revision)
        } else {
            self.engine.store.read(|view| self.trace(view, work)).unwrap_or_default()
        }
    }

    fn trace(&self, view: &impl View, work: &Work) -> Result<Trigger> {
        let node = &self.loaded.nodes[work.task.ix];
        let is_check = self.loaded.is_check(work.task.ix);
        let is_new = !work.is_as_owned() && !is_check;
        let has_bad_value = work.rendered.is_none() || matches!(work.value, Value::FellBack(_) | Value::Refused(_));
        let has_new_value = is_new || has_bad_value || (is_check && !work.changed_reads.is_empty());
        if node.fixed.is_none()
            && has_new_value
            && let Some(trigger) = self.values(work)
        {
            return Ok(trigger);
        }
        let own = history::page(view, Some(&node.id), None, 1)?.pop();
        let own_failure = own.as_ref().filter(|event| event.what == What::Failed && work.task.failing.is_some());
        Ok(if work.task.owed.is_some() {
            self.notification(view, work.task.ix, own)?
        } else if work.task.judges_a_value {
            let recent = history::page(view, None, None, EVENTS_BEFORE_A_CHECK)?;
            let of_a_value = |it: &Trigger| matches!(it.kind, TriggerKind::Key | TriggerKind::Input);
            let trigger = recent.iter().map(Event::trigger).find(of_a_value).unwrap_or(Trigger::of(TriggerKind::Key));
            Trigger { via: None, ..trigger }
        } else if let Some(failure) = own_failure {
            failure.trigger()
        } else if is_new {
            // It was deferred when its revision was committed.
            Trigger::revision(self.loaded.revision)
        } else {
            Trigger::of(TriggerKind::Drift)
        })
    }

    /// With no earlier rendering to compare with, all that it read is named. Keys go before files and outputs.
    fn values(&self, work: &Work) -> Option<Trigger> {
        let read = if work.changed_reads.is_empty() { work.reads.as_ref()? } else { &work.changed_reads };
        let is_key = |subject: &&Subject| matches!(subject, Subject::Key(_) | Subject::MappedKey(_));
        let (keys, others): (Vec<_>, Vec<_>) = read.iter().filter(|it| **it != Subject::NodeKey).partition(is_key);
        let (kind, subjects) = if keys.is_empty() { (TriggerKind::Input, others) } else { (TriggerKind::Key, keys) };
        let name = |subject: &&Subject| self.engine.store.vault().redact(&subject.to_string());
        let names: Vec<_> = subjects.iter().take(MOST_NAMES).map(name).collect();
        (!names.is_empty()).then(|| Trigger { names, ..Trigger::of(kind) })
    }

    /// The cause of the sender that changed last. `own` is the receiver's last event.
    fn notification(&self, view: &impl View, ix: Ix, own: Option<Event>) -> Result<Trigger> {
        let senders = self.loaded.nodes[ix].after.iter().map(|sender| &self.loaded.nodes[*sender]);
        let mut newest = None;
        for sender in senders.filter(|sender| sender.notifies.contains(&ix)) {
            newest = newest.max(history::numbers_of(view, &sender.id, None, 1)?.pop());
        }
        // The event that counts a contested sender's repairs is older than the notifications that they send.
        let is_unanswered =
            |sent: &Event| sent.what == What::Contested || own.as_ref().is_none_or(|own| own.seq < sent.seq);
        let sent = newest.map(|seq| history::get(view, seq)).transpose()?.flatten().filter(is_unanswered);
        Ok(match (sent, own) {
            (Some(sent), _) => Trigger { via: sent.id.clone(), ..sent.trigger() },
            // A rollback notifies the services that its revision had notified, whoever sent that.
            (None, Some(Event { revision: Some(undone), .. })) if undone > self.loaded.revision => {
                Trigger::rollback(undone)
            }
            (None, Some(own)) if own.what == What::Failed => own.trigger(),
            (None, _) => Trigger::of(TriggerKind::Notification),
        })
    }
}
