//! The steps that lead to a change: vet, capture, apply and verify.

use anyhow::{Result, anyhow};

use super::{Batch, Verdict};
use crate::engine::records::{OWNED, Owned, key, seal, unseal};
use crate::model::{Change, Id, What};
use crate::resource::{KINDS, Opaque, Raced, Role, Step};
use crate::store::View;

impl Batch<'_> {
    pub(super) fn vet(&mut self) {
        for at in self.open() {
            if let Err(error) = self.kind.vet(&self.cx(), &self.item(at), self.live(at)) {
                self.fail(at, &error);
                let work = &mut self.works[at];
                work.owned = None;
                work.refuted = work.trial.as_ref().filter(|_| work.has_good).map(|trial| trial.rendered);
            }
        }
    }

    /// Captures what is about to change, and what Holdfast is taking charge of as it is.
    pub(super) fn capture(&mut self) -> Result<()> {
        if self.kind.role() == Role::Judge || self.works.iter().all(|work| work.cached) {
            return Ok(());
        }
        for at in 0..self.works.len() {
            let work = &self.works[at];
            let digest = work.rendered.as_ref().map(|rendered| rendered.digest);
            let wanted = match work.verdict {
                None => true,
                Some(Verdict::Drifted(_)) => self.manner.diffs,
                Some(Verdict::Converged) if work.observed && work.task.held.is_none() && !self.manner.planning => {
                    work.owned_before.as_ref().map(|owned| owned.digest) != digest
                }
                Some(_) => false,
            };
            if wanted && let Err(error) = self.capture_one(at) {
                self.fail(at, &error);
            }
        }
        Ok(())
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
        if self.manner.planning || self.works[at].task.held.is_some() {
            if self.works[at].change.as_ref().is_some_and(|change| change.before.is_some()) {
                self.works[at].was_sensitive |= self.has_sensitive_namesake(at)?;
            }
            return Ok(());
        }
        let (vault, work, item) = (self.engine.store.vault(), &self.works[at], self.item(at));
        let (digest, sensitive) = (work.rendered.as_ref().map(|it| it.digest).unwrap_or_default(), item.sensitive);
        let before = work.owned_before.as_ref();
        let first = before.and_then(|owned| owned.original(vault)).map(|first| unseal(vault, first)).transpose()?;
        let original = self.kind.original(item.spec, first.as_ref(), &undo)?;
        let same =
            original == first && before.is_some_and(|owned| (owned.digest, owned.sensitive) == (digest, sensitive));
        let work = &mut self.works[at];
        if !same {
            let original = original.map(|original| seal(vault, original, sensitive)).transpose()?;
            work.owned = Some(Owned { digest, original, sensitive });
        }
        work.undo = work.change.is_some().then(|| seal(vault, undo, sensitive)).transpose()?;
        Ok(())
    }

    /// A plan drops nothing, so a link still finds the sensitive file whose place it is to take.
    fn has_sensitive_namesake(&self, at: usize) -> Result<bool> {
        let mut ids = KINDS.iter().map(|kind| Id::new(kind.schema().kind, self.node(at).id.name()));
        self.engine.store.read(|view| {
            ids.try_fold(false, |found, id| Ok(found || view.get(&OWNED, key(&id))?.is_some_and(|it| it.sensitive)))
        })
    }

    pub(super) fn apply(&mut self) {
        let open = self.open();
        let steps: Vec<_> = open.iter().map(|at| Step { item: self.item(*at), live: self.live(*at) }).collect();
        let results = self.kind.apply(&self.cx(), &steps);
        for (at, result) in open.into_iter().zip(results) {
            (self.works[at].attempted, self.works[at].live) = (true, None);
            match result {
                Ok(applied) => self.works[at].applied = applied,
                Err(error) => self.fail(at, &error),
            }
        }
    }

    pub(super) fn verify(&mut self) {
        let open = self.open();
        // A repair does not wait for the clock to tick: the event that it causes brings a second look anyway.
        self.fingerprint(&open, self.manner.pass.is_some());
        for (at, live) in open.iter().copied().zip(self.observe(&open)) {
            match live.and_then(|live| self.confirm(at, &*live)) {
                Ok(()) => self.works[at].verdict = Some(Verdict::Converged),
                Err(error) => self.fail(at, &error),
            }
        }
    }

    fn confirm(&mut self, at: usize, live: &Opaque) -> Result<()> {
        self.works[at].warnings = self.kind.warnings(&self.item(at), live);
        let item = self.item(at);
        let (after, left) = (self.kind.describe(&item, live), self.kind.diff(&item, live));
        let quick = !self.kind.slow(item.spec) || self.kind.cacheable(item.name, item.spec).is_some();
        let work = &mut self.works[at];
        work.after = Some(after);
        match left? {
            // What is quick to apply is more likely to have been changed again than not to have taken.
            Some(_) if quick => work.verdict = Some(Verdict::Raced),
            Some(left) => return Err(anyhow!("it was applied and still differs: it would be {} again", left.summary)),
            None => {}
        }
        let applied_before = work.owned_before.as_ref().map(|owned| owned.digest);
        let same = applied_before == work.rendered.as_ref().map(|rendered| rendered.digest);
        work.landed = Some(if same && work.task.owed.is_none() { What::Repaired } else { What::Changed });
        if work.verdict.is_some() { Err(Raced.into()) } else { Ok(()) }
    }
}
