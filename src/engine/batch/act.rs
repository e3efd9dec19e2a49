//! The steps that lead to a change: capture, vet, apply and verify.

use anyhow::{Result, bail};

use super::work::Batch;
use crate::engine::panics::{contain_all, inject};
use crate::engine::records::{OWNED, Owned, key, seal, unseal};
use crate::engine::schedule::{Effect, Value};
use crate::engine::verdict::Verdict;
use crate::model::{Change, Id, What};
use crate::resource::{KINDS, Opaque, Raced, Role, Step};
use crate::store::View;

impl Batch<'_> {
    /// Captures what is about to change, and what Holdfast is taking charge of as it is.
    pub(super) fn capture(&mut self) {
        for at in 0..self.works.len() {
            let work = &self.works[at];
            let takes_charge = work.effect.observed() && work.task.held.is_none() && !self.options.planning;
            let wanted = match work.verdict {
                None => true,
                Some(Verdict::Drifted(_)) => self.options.diffs,
                Some(Verdict::Converged) => takes_charge && !work.is_as_owned(),
                Some(_) => false,
            };
            if wanted && self.kind.role() != Role::Judge {
                self.step(at, |batch| batch.capture_one(at));
            }
        }
    }

    fn capture_one(&mut self, at: usize) -> Result<()> {
        let mut change = self.works[at].change.take();
        let undo = self.kind.capture(
            &self.cx(),
            &self.item(at),
            self.live(at),
            change.as_mut().unwrap_or(&mut Change::default()),
        );
        self.works[at].change = change;
        let undo = undo?;
        let work = &self.works[at];
        if self.options.planning || work.task.held.is_some() {
            if work.change.as_ref().is_some_and(|change| change.before.is_some()) {
                self.works[at].stored.sensitive |= self.has_sensitive_namesake(at)?;
            }
            return Ok(());
        }
        let vault = self.engine.store.vault();
        let sensitive = work.is_sensitive();
        let before = work.stored.owned.as_ref();
        let first = before.and_then(|owned| owned.original(vault)).map(|first| unseal(vault, first)).transpose()?;
        let original = self.kind.original(self.item(at).spec, first.as_ref(), &undo)?;
        let is_same =
            original == first && work.is_as_owned() && before.is_some_and(|owned| owned.sensitive == sensitive);
        let until_landed = match first.as_ref().filter(|_| work.change.is_some()) {
            Some(first) => self.kind.original_until_landed(first, &undo)?.filter(|it| Some(it) != original.as_ref()),
            None => None,
        };
        let work = &mut self.works[at];
        if !is_same {
            let digest = work.rendered.as_ref().map(|rendered| rendered.digest).unwrap_or_default();
            let original = original.map(|original| seal(vault, original, sensitive)).transpose()?;
            work.to_store.owned = Some(Owned { digest, original, sensitive });
        }
        if let Some(original) = until_landed {
            let owned = Owned { digest: Owned::UNLANDED, original: Some(seal(vault, original, sensitive)?), sensitive };
            work.to_store.owned_once_landed = work.to_store.owned.replace(owned).map(Box::new);
        }
        work.to_store.undo = work.change.is_some().then(|| seal(vault, undo, sensitive)).transpose()?;
        Ok(())
    }

    /// A plan drops nothing, so a link still finds the sensitive file whose place it is to take.
    fn has_sensitive_namesake(&self, at: usize) -> Result<bool> {
        let mut ids = KINDS.iter().map(|kind| Id::new(kind.schema().kind, self.node(at).id.name()));
        self.engine.store.read(|view| {
            ids.try_fold(false, |found, id| Ok(found || view.get(&OWNED, key(&id))?.is_some_and(|it| it.sensitive)))
        })
    }

    pub(super) fn vet(&mut self) {
        for at in self.open() {
            self.step(at, |batch| batch.kind.vet(&batch.cx(), &batch.item(at), batch.live(at)));
            let work = &mut self.works[at];
            if work.verdict.is_some() {
                work.to_store.owned = None;
                if let Value::New { trial, has_fallback: true } = &work.value {
                    work.value = Value::Refused(trial.rendered);
                }
            }
        }
    }

    pub(super) fn apply(&mut self) {
        let open = self.open();
        let steps: Vec<_> = open.iter().map(|at| Step { item: self.item(*at), live: self.live(*at) }).collect();
        let results = contain_all(steps.len(), || {
            let results = self.kind.apply(&self.cx(), &steps);
            inject("apply", steps.iter().map(|step| step.item.name));
            results
        });
        for (at, applied) in open.into_iter().zip(results) {
            self.works[at].effect = Effect::Attempted;
            self.works[at].observed.live = None;
            self.step(at, |batch| applied.map(|applied| batch.works[at].to_store.applied = applied));
        }
    }

    pub(super) fn verify(&mut self) {
        // A repair does not wait for the clock to tick: the event that it causes brings a second look anyway.
        self.fingerprint(self.options.pass.is_some());
        for (at, live) in self.observe() {
            self.step(at, |batch| batch.confirm(at, &*live?));
        }
    }

    fn confirm(&mut self, at: usize, live: &Opaque) -> Result<()> {
        self.works[at].warnings = self.kind.warnings(&self.item(at), live);
        self.works[at].observed.after = Some(self.kind.describe(&self.item(at), live));
        let item = self.item(at);
        let left = self.kind.diff(&item, live)?;
        // What is quick to apply is more likely to have been changed again than not to have taken.
        let is_quick = !self.kind.slow(item.spec) || self.kind.cacheable(item.name, item.spec).is_some();
        if let Some(left) = left.as_ref().filter(|_| !is_quick) {
            bail!("it was applied and still differs: it would be {} again", left.summary);
        }
        let work = &mut self.works[at];
        let is_repair = work.is_as_owned() && work.task.owed.is_none();
        work.effect = Effect::Landed(if is_repair { What::Repaired } else { What::Changed });
        work.verdict = Some(Verdict::Converged);
        if left.is_some() { Err(Raced.into()) } else { Ok(()) }
    }
}
