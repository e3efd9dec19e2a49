//! The steps that change nothing: render, ask the cache, observe and diff.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use super::{Batch, Verdict, by_key};
use crate::compile::{Rendered, Rendering};
use crate::engine::cache::{self, SEEN};
use crate::engine::reads::{Frozen, Tracked};
use crate::engine::records::{GOOD, Good, OWNED, Readings, key};
use crate::host::fs::{self, Fingerprint};
use crate::model::Subject;
use crate::resource::{Item, Opaque};
use crate::store::View;

impl Batch<'_> {
    /// Leaves open just those that are to be changed.
    pub(super) fn survey(&mut self) -> Result<()> {
        for at in self.open() {
            if let Err(error) = self.render(at) {
                self.fail(at, &error);
            }
        }
        self.ask_cache()?;
        let open = self.open();
        for (at, live) in open.iter().copied().zip(self.observe(&open)) {
            self.works[at].observed = true;
            if let Err(error) = live.and_then(|live| self.compare(at, live)) {
                self.fail(at, &error);
            }
        }
        Ok(())
    }

    fn render(&mut self, at: usize) -> Result<()> {
        let rendering = match &self.node(at).fixed {
            Some(fixed) => Rendering::Ready(self.keyed(fixed.clone())?),
            None => self.render_or_fall_back(at)?,
        };
        let work = &mut self.works[at];
        match rendering {
            Rendering::Ready(rendered) => work.rendered = Some(rendered),
            Rendering::Suspended => work.verdict = Some(Verdict::Suspended),
            Rendering::Waiting(subjects) => {
                work.unreachable = subjects.contains(&Subject::NodeKey);
                let shown = |subject: &Subject| self.engine.store.vault().redact(&subject.to_string());
                work.verdict = Some(Verdict::Waiting(subjects.iter().map(shown).collect()));
            }
            Rendering::Failed(reason) => return Err(anyhow!(reason)),
        }
        Ok(())
    }

    fn keyed(&self, mut rendered: Rendered) -> Result<Rendered> {
        if rendered.sensitive && !self.manner.planning {
            rendered.digest = self.engine.store.vault().keyed(&rendered.digest)?;
        }
        Ok(rendered)
    }

    fn render_or_fall_back(&mut self, at: usize) -> Result<Rendering> {
        let (rendering, readings) = self.render_with(at, self.manner.frozen.clone())?;
        if let Some(frozen) = &self.manner.frozen {
            let mut frozen = frozen.lock();
            frozen.keys.extend(readings.keys.clone());
            frozen.maps.extend(readings.maps.clone());
            frozen.files.extend(readings.files.clone());
        }
        if self.manner.planning || matches!(rendering, Rendering::Suspended | Rendering::Waiting(_)) {
            return Ok(rendering);
        }
        let (good, declared) = (self.last_good(at)?, self.node(at).declared);
        let work = &mut self.works[at];
        let objection = match &rendering {
            Rendering::Ready(Rendered { digest, sensitive, .. }) => {
                let stored =
                    good.as_ref().and_then(|good| good.bad.clone()).filter(|_| !self.manner.afresh && !work.task.retry);
                // Once the value has moved on, the same one gets a new hearing if it comes again.
                let bad = work.task.bad.as_deref().cloned().or(stored).filter(|bad| bad.0 == *digest);
                work.amended = good
                    .as_ref()
                    .filter(|good| good.bad != bad)
                    .map(|good| Box::new(Good { bad: bad.clone(), ..good.clone() }));
                let bad = bad.map(|bad| bad.1);
                if bad.is_none() && good.as_ref().is_none_or(|good| good.rendered != *digest) {
                    work.trial = Some(Good { declared, rendered: *digest, sensitive: *sensitive, readings, bad: None });
                    work.has_good = good.is_some();
                }
                bad
            }
            Rendering::Failed(reason) => Some(self.engine.store.vault().redact(reason)),
            _ => None,
        };
        let (Some(objection), Some(good)) = (objection, good) else { return Ok(rendering) };
        let Rendering::Ready(last) = self.render_with(at, Some(Arc::new(Mutex::new(good.readings))))?.0 else {
            return Ok(rendering);
        };
        self.works[at].fell_back = Some(format!("its last good rendering is in force, because {objection}"));
        Ok(Rendering::Ready(last))
    }

    fn render_with(&mut self, at: usize, frozen: Option<Frozen>) -> Result<(Rendering, Readings)> {
        let work = &mut self.works[at];
        let reader = Some(work.task.ix).filter(|_| !self.manner.planning);
        let (engine, loaded) = (self.engine.clone(), self.loaded.clone());
        let tracked =
            Arc::new(Tracked { engine, loaded, reader, frozen, log: Mutex::default(), unheard: OnceLock::new() });
        let rendering = self.loaded.render(work.task.ix, tracked.clone());
        let rendering = tracked.unheard.get().map_or(rendering, |key| Rendering::Waiting(vec![key.clone()]));
        let (subjects, readings) = std::mem::take(&mut *tracked.log.lock());
        work.reads.get_or_insert_default().extend(subjects);
        work.renders += 1;
        match rendering {
            Rendering::Ready(rendered) => Ok((Rendering::Ready(self.keyed(rendered)?), readings)),
            other => Ok((other, readings)),
        }
    }

    fn last_good(&self, at: usize) -> Result<Option<Good>> {
        let (node, store) = (self.node(at), &self.engine.store);
        let Some(stored) = store.read(|view| view.get(&GOOD, key(&node.id)))? else { return Ok(None) };
        // One that is sealed to a key that is gone is of no use, and the next good rendering replaces it.
        let Ok(bytes) = stored.open(store.vault()) else { return Ok(None) };
        Ok(Some(rmp_serde::from_slice::<Good>(&bytes)?).filter(|good| good.declared == node.declared))
    }

    fn ask_cache(&mut self) -> Result<()> {
        let open = self.open();
        self.fingerprint(&open, false);
        let (loaded, manner) = (self.loaded, self.manner);
        self.engine.store.read(|view| {
            for work in by_key(loaded, &mut self.works) {
                work.seen = view.get(&SEEN, key(&loaded.nodes[work.task.ix].id))?;
                let hit = work.entry.is_some() && work.entry == work.seen.as_ref().and_then(|seen| seen.entry);
                if hit && !manner.ignore_cache && work.task.owed.is_none() {
                    (work.cached, work.verdict) = (true, Some(Verdict::Converged));
                } else {
                    work.owned_before = view.get(&OWNED, key(&loaded.nodes[work.task.ix].id))?;
                    work.was_sensitive = work.owned_before.as_ref().is_some_and(|owned| owned.sensitive);
                }
            }
            Ok(())
        })
    }

    /// Works out the cache entry that each would have if the observation that follows finds it converged.
    pub(super) fn fingerprint(&mut self, open: &[usize], patiently: bool) {
        let cacheable = |at: &usize| Some((*at, self.kind.cacheable(self.node(*at).id.name(), self.item(*at).spec)?));
        let cacheable: Vec<_> = open.iter().filter_map(cacheable).collect();
        let accounts = cacheable.iter().any(|(_, cacheable)| cacheable.names_accounts).then(cache::accounts);
        let paths: Vec<&Path> = cacheable.iter().map(|(_, cacheable)| cacheable.path.as_path()).collect();
        let objects = Fingerprint::of_all(&paths);
        if patiently && objects.iter().flatten().any(|object| !object.settled()) {
            fs::wait_for_tick();
        }
        for ((at, cacheable), object) in cacheable.iter().zip(objects) {
            let (module, work) = (&self.node(*at).module, &mut self.works[*at]);
            let accounts = accounts.as_ref().filter(|_| cacheable.names_accounts);
            work.entry =
                work.rendered.as_ref().and_then(|it| cache::entry(module, &it.digest, object.as_ref(), accounts));
            work.object = object.filter(|_| work.entry.is_some());
        }
    }

    pub(super) fn observe(&self, open: &[usize]) -> Vec<Result<Box<Opaque>>> {
        // What is wanted of the object, such as a default mode, follows what is declared now and not what it held.
        let declared = |at: usize| self.works[at].rendered.as_ref().is_some_and(|rendered| rendered.sensitive);
        let items: Vec<_> = open.iter().map(|at| Item { sensitive: declared(*at), ..self.item(*at) }).collect();
        if items.is_empty() { Vec::new() } else { self.kind.observe(&self.cx(), &items) }
    }

    fn compare(&mut self, at: usize, live: Box<Opaque>) -> Result<()> {
        self.works[at].warnings = self.kind.warnings(&self.item(at), &*live);
        let (found, change) = (self.kind.describe(&self.item(at), &*live), self.kind.diff(&self.item(at), &*live));
        let work = &mut self.works[at];
        (work.found, work.live) = (Some(found), Some(live));
        work.change = change?;
        work.verdict = match (&work.change, work.task.held) {
            (None, _) => Some(Verdict::Converged),
            (Some(_), Some(why)) => Some(Verdict::Drifted(why)),
            (Some(_), None) => None,
        };
        Ok(())
    }
}
