//! The steps that change nothing: render, ask the cache, observe and diff.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::trigger::changed_reads;
use super::work::{Batch, by_key};
use crate::compile::{Rendered, Rendering};
use crate::engine::cache::{self, SEEN};
use crate::engine::panics::{contain_each, inject};
use crate::engine::reads::{Frozen, Tracked};
use crate::engine::records::{LAST_GOOD, LastGood, OWNED, Readings, key};
use crate::engine::schedule::{Effect, Value};
use crate::engine::secrecy;
use crate::engine::verdict::Verdict;
use crate::host::fs::{self, Fingerprint};
use crate::model::{AwaitedKey, Subject};
use crate::resource::{Item, Opaque};
use crate::store::View;

impl Batch<'_> {
    /// Gives a verdict to every resource that needs no change.
    pub(super) fn survey(&mut self) -> Result<()> {
        for at in self.open() {
            self.step(at, |batch| batch.render(at));
        }
        self.ask_cache()?;
        if self.kind.slow_to_observe() {
            self.take_answers_from_ahead();
        }
        for (at, live) in self.observe() {
            self.works[at].effect = Effect::Observed;
            self.step(at, |batch| batch.compare(at, live?));
        }
        Ok(())
    }

    fn take_answers_from_ahead(&mut self) {
        let open = self.open().into_iter().filter(|at| self.works[*at].task.owed.is_none());
        let open: Vec<_> = open.map(|at| (at, self.works[at].task.ix)).collect();
        if self.options.planning {
            self.observe_ahead(&open.iter().map(|(_, ix)| *ix).collect::<Vec<_>>());
        }
        for (at, ix) in open {
            if let Some(live) = self.options.ahead.take(self.engine, ix) {
                self.works[at].effect = Effect::Observed;
                self.step(at, |batch| batch.compare(at, live));
            }
        }
    }

    fn render(&mut self, at: usize) -> Result<()> {
        if let Some(inputs) = self.suspect_inputs(at) {
            self.engine.crashes.allow(self.node(at).id.as_str(), inputs)?;
        }
        let rendering = match &self.node(at).fixed {
            Some(fixed) => Rendering::Ready(self.keyed(fixed.clone())?),
            None => self.render_or_fall_back(at)?,
        };
        match rendering {
            Rendering::Ready(rendered) => self.works[at].rendered = Some(rendered),
            Rendering::Suspended => self.works[at].verdict = Some(self.suspended(at)),
            Rendering::Waiting(subjects) => self.works[at].verdict = Some(self.waiting(&subjects)),
            Rendering::Failed(reason) => return Err(anyhow!(reason)),
        }
        Ok(())
    }

    fn shown(&self, subject: &Subject) -> String {
        self.engine.store.vault().redact(&subject.to_string())
    }

    /// Anyone may see the reason, so it names what was read and not the values.
    fn suspended(&self, at: usize) -> Verdict {
        let read: Vec<_> = self.works[at].reads.iter().flatten().map(|subject| self.shown(subject)).collect();
        // A composite may also have fewer parts for some values of its fields.
        let how = if self.node(at).part_of.is_some() { "it is switched off" } else { "its `when` is false" };
        Verdict::Suspended(match &read[..] {
            [] => how.to_owned(),
            read => format!("{how} for the present value of {}", read.join(", ")),
        })
    }

    fn waiting(&self, subjects: &[Subject]) -> Verdict {
        let shown: Vec<_> = subjects.iter().map(|subject| self.shown(subject)).collect();
        if subjects.contains(&Subject::NodeKey) {
            return Verdict::Unreachable(shown);
        }
        // A key whose name holds a secret is not among those shown.
        let keys = subjects.iter().filter_map(AwaitedKey::of).filter(|it| shown.contains(&it.key)).collect();
        Verdict::Waiting(shown, keys)
    }

    fn keyed(&self, mut rendered: Rendered) -> Result<Rendered> {
        if rendered.sensitive && !self.options.planning {
            rendered.digest = self.engine.store.vault().keyed(&rendered.digest)?;
        }
        Ok(rendered)
    }

    fn render_or_fall_back(&mut self, at: usize) -> Result<Rendering> {
        let (rendering, readings) = self.render_with(at, self.options.frozen.clone())?;
        if let Some(frozen) = &self.options.frozen {
            let mut frozen = frozen.lock();
            frozen.keys.extend(readings.keys.clone());
            frozen.maps.extend(readings.maps.clone());
            frozen.files.extend(readings.files.clone());
        }
        if self.options.planning || matches!(rendering, Rendering::Suspended | Rendering::Waiting(_)) {
            return Ok(rendering);
        }
        let good = self.last_good(at)?;
        self.works[at].changed_reads = good.iter().flat_map(|good| changed_reads(&good.readings, &readings)).collect();
        let objection = match &rendering {
            Rendering::Ready(rendered) => self.compare_with_last_good(at, rendered, readings, good.as_ref()),
            Rendering::Failed(reason) => Some(self.engine.store.vault().redact(reason)),
            _ => None,
        };
        let (Some(objection), Some(good)) = (objection, good) else { return Ok(rendering) };
        let Rendering::Ready(last) = self.render_with(at, Some(Arc::new(Mutex::new(good.readings))))?.0 else {
            return Ok(rendering);
        };
        self.works[at].value = Value::FellBack(format!("its last good rendering is in force, because {objection}"));
        Ok(Rendering::Ready(last))
    }

    /// Marks a rendering that is new as such, and gives the reason if it is one that has been rejected.
    fn compare_with_last_good(
        &mut self,
        at: usize,
        rendered: &Rendered,
        readings: Readings,
        good: Option<&LastGood>,
    ) -> Option<String> {
        let declared = self.node(at).declared;
        let work = &mut self.works[at];
        let stored =
            good.and_then(|good| good.bad.clone()).filter(|_| !self.options.retry_rejected && !work.task.retry);
        // A rejection is forgotten once the value has moved on, so the same value gets a new trial if it comes again.
        let bad = work.task.rejected.as_deref().cloned().or(stored).filter(|(digest, _)| *digest == rendered.digest);
        let outdated = good.filter(|good| good.bad != bad);
        work.to_store.last_good = outdated.map(|good| Box::new(LastGood { bad: bad.clone(), ..good.clone() }));
        if bad.is_none() && good.is_none_or(|good| good.rendered != rendered.digest) {
            let trial =
                LastGood { declared, rendered: rendered.digest, sensitive: rendered.sensitive, readings, bad: None };
            work.value = Value::New { trial: Box::new(trial), has_fallback: good.is_some() };
        }
        bad.map(|(_, reason)| reason)
    }

    fn render_with(&mut self, at: usize, frozen: Option<Frozen>) -> Result<(Rendering, Readings)> {
        let suspect_inputs = self.suspect_inputs(at).map(Mutex::new);
        let work = &mut self.works[at];
        let tracked = Arc::new(Tracked {
            suspect_inputs,
            engine: self.engine.clone(),
            loaded: self.loaded.clone(),
            reader: Some(work.task.ix).filter(|_| !self.options.planning),
            frozen,
            log: Mutex::default(),
            unreachable_key: OnceLock::new(),
        });
        let rendering = self.loaded.render(work.task.ix, tracked.clone());
        let rendering = tracked.unreachable_key.get().map_or(rendering, |key| Rendering::Waiting(vec![key.clone()]));
        let (subjects, readings) = std::mem::take(&mut *tracked.log.lock());
        work.reads.get_or_insert_default().extend(subjects);
        work.renders += 1;
        match rendering {
            Rendering::Ready(rendered) => Ok((Rendering::Ready(self.keyed(rendered)?), readings)),
            other => Ok((other, readings)),
        }
    }

    fn last_good(&self, at: usize) -> Result<Option<LastGood>> {
        let node = self.node(at);
        let Some(stored) = self.engine.store.read(|view| view.get(&LAST_GOOD, key(&node.id)))? else { return Ok(None) };
        // A record that is sealed to a lost key is of no use, and the next good rendering replaces it.
        let Ok(bytes) = stored.open(self.engine.store.vault()) else { return Ok(None) };
        Ok(Some(rmp_serde::from_slice::<LastGood>(&bytes)?).filter(|good| good.declared == node.declared))
    }

    fn ask_cache(&mut self) -> Result<()> {
        self.fingerprint(false);
        self.engine.store.read(|view| {
            for work in by_key(self.loaded, &mut self.works) {
                let key = key(&self.loaded.nodes[work.task.ix].id);
                work.stored.seen = view.get(&SEEN, key)?;
                let stored = work.stored.seen.as_ref().and_then(|seen| seen.entry);
                let is_hit = work.cache_entry.as_ref().is_some_and(|(entry, _)| Some(*entry) == stored);
                if is_hit && !self.options.ignore_cache && work.task.owed.is_none() {
                    work.effect = Effect::Cached;
                    work.verdict = Some(Verdict::Converged);
                } else {
                    work.stored.owned = view.get(&OWNED, key)?;
                    let node = &self.loaded.nodes[work.task.ix];
                    work.stored.shares_a_secret = secrecy::shares_a_secret(view, self.loaded, node)?;
                    work.stored.sensitive = match &work.stored.owned {
                        Some(owned) => owned.sensitive,
                        None => secrecy::inherits_a_secret(view, node)?,
                    };
                }
            }
            Ok(())
        })
    }

    /// Works out the cache entry that each open resource gets if the observation that follows finds it converged.
    pub(super) fn fingerprint(&mut self, wait_for_clock: bool) {
        let cacheable = |at: usize| Some((at, self.kind.cacheable(self.node(at).id.name(), self.item(at).spec)?));
        let cacheable: Vec<_> = self.open().into_iter().filter_map(cacheable).collect();
        let accounts = cacheable.iter().any(|(_, cacheable)| cacheable.names_accounts).then(cache::accounts);
        let paths: Vec<&Path> = cacheable.iter().map(|(_, cacheable)| cacheable.path.as_path()).collect();
        let objects = Fingerprint::of_all(&paths);
        if wait_for_clock && objects.iter().flatten().any(|object| !object.settled()) {
            fs::wait_for_tick();
        }
        for ((at, cacheable), object) in cacheable.iter().zip(objects) {
            let module = &self.node(*at).module;
            let work = &mut self.works[*at];
            let accounts = accounts.as_ref().filter(|_| cacheable.names_accounts);
            let entry =
                work.rendered.as_ref().and_then(|it| cache::entry(module, &it.digest, object.as_ref(), accounts));
            work.cache_entry = entry.zip(object);
        }
    }

    /// Observes the open resources, and gives the position of each with its result.
    pub(super) fn observe(&self) -> Vec<(usize, Result<Box<Opaque>>)> {
        // A kind may work out one change on top of another, so those that are not to be made are kept apart.
        let (held, free) = self.open().into_iter().partition(|at| self.works[*at].task.held.is_some());
        [held, free].into_iter().flat_map(|open| self.observe_together(open)).collect()
    }

    fn observe_together(&self, open: Vec<usize>) -> Vec<(usize, Result<Box<Opaque>>)> {
        // What is wanted of the object, such as a default mode, follows what is declared now and not what it held.
        let item = |at: &usize| Item { sensitive: self.works[*at].is_declared_sensitive(), ..self.item(*at) };
        let items: Vec<_> = open.iter().map(item).collect();
        let observe = |items: &[Item<Opaque>]| {
            inject("observe", items.iter().map(|item| item.name));
            if items.is_empty() { Vec::new() } else { self.kind.observe(&self.cx(), items) }
        };
        open.into_iter().zip(contain_each(&items, observe)).collect()
    }

    fn compare(&mut self, at: usize, live: Box<Opaque>) -> Result<()> {
        self.works[at].warnings = self.kind.warnings(&self.item(at), &*live);
        self.works[at].observed.before = Some(self.kind.describe(&self.item(at), &*live));
        let change = self.kind.diff(&self.item(at), &*live)?;
        let work = &mut self.works[at];
        work.verdict = if change.is_none() { Some(Verdict::Converged) } else { work.task.held.map(Verdict::Drifted) };
        work.observed.live = Some(live);
        work.change = change;
        Ok(())
    }
}
