//! Holding the host to the revision in force. Nothing here is ever rolled back.

use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;

use super::loaded::Loaded;
use super::pass::Pass;
use super::records::{HEAD, Head, INPUTS, ONLY, OUTLINE, OWED, by_id};
use super::revert::Reverting;
use super::revisions::revision_key;
use super::{Ask, Candidate, Engine, cache};
use crate::inventory;
use crate::model::Report;
use crate::resource::Purpose;
use crate::store::View;

impl Engine {
    /// One pass over the revision in force, if there is one. A resync ignores the cache.
    pub fn enforce_stored(self: &Arc<Self>, ask: &Ask, resync: bool) -> Result<Option<Report>> {
        self.recover()?;
        let report = self.load_in_force()?.map(|loaded| self.enforce(&loaded, ask, resync)).transpose();
        self.finish_pass();
        report
    }

    /// Whether the revision in force is loaded and being enforced.
    pub fn is_enforcing(&self) -> bool {
        let schedule = self.schedule.lock();
        schedule.loaded.as_ref().map(|loaded| loaded.revision) == schedule.board.revision && schedule.is_known()
    }

    pub(super) fn load_in_force(&self) -> Result<Option<Arc<Loaded>>> {
        let Some(number) = self.head()?.revision else { return Ok(None) };
        match self.loaded().filter(|loaded| loaded.revision == number) {
            Some(loaded) => Ok(Some(loaded)),
            None => Ok(Some(Loaded::new(number, self.load_stored(number, None)?.graph))),
        }
    }

    /// Takes note of a site that declares what is being enforced already, with no pass. Tells whether it does.
    pub fn refresh(&self, candidate: &Candidate) -> Result<bool> {
        let same = self.loaded().filter(|loaded| loaded.digest == candidate.graph.digest && self.is_enforcing());
        let Some(same) = same else { return Ok(false) };
        let loaded = Loaded::new(same.revision, candidate.graph.clone());
        self.renew(candidate, &loaded, self.head()?)?;
        self.install(&loaded, &[])?;
        Ok(true)
    }

    /// The site declares what is in force, but may have moved, or gained a commit or a comment, or been mended.
    pub(super) fn renew(&self, candidate: &Candidate, loaded: &Loaded, head: Head) -> Result<()> {
        if candidate.stored.is_some() {
            return Ok(());
        }
        let renewed = Head { site: Some(candidate.site.clone()), rejected: None, interrupted: None, ..head.clone() };
        let inputs = self.store.read(|view| view.get(&INPUTS, &revision_key(loaded.revision)))?;
        let sent = self
            .store
            .read(|view| inventory::delivery(view, &self.node, Timestamp::now(), loaded.settings.silent_after()))?;
        let resend = sent.revision != Some(loaded.revision) || sent.commit != candidate.commit;
        if renewed == head && !resend && inputs.as_ref() == Some(&*candidate.inputs) {
            return Ok(());
        }
        self.store_revision(candidate, loaded.revision, |writer, revision| {
            if resend {
                inventory::send(writer, &self.node, revision, Timestamp::now())?;
            }
            writer.put(&OUTLINE, ONLY, &loaded.outline())?;
            writer.put(&HEAD, ONLY, &renewed)
        })?;
        self.show_head()
    }

    pub(super) fn enforce(self: &Arc<Self>, loaded: &Arc<Loaded>, ask: &Ask, resync: bool) -> Result<Report> {
        if self.loaded().is_none_or(|installed| !Arc::ptr_eq(&installed, loaded)) {
            self.install(loaded, &[])?;
        }
        let (mut pass, head, accounts) = (Pass::new(self, loaded, ask), self.head()?, cache::accounts());
        pass.manner.ignore_cache = resync;
        let (number, site) = (pass.manner.pass.unwrap_or_default(), &*loaded.graph);
        let how = Reverting {
            purpose: Purpose::Drop,
            revision: loaded.revision,
            pass: number,
            site,
            provisional: false,
            ask,
        };
        let drops = self.drop_all(head.undropped.clone(), loaded, &how)?;
        if !drops.gone.is_empty() {
            self.store.write(|writer| {
                self.forget(writer, &drops.gone, number)?;
                writer.put(&HEAD, ONLY, &Head { undropped: drops.left.clone(), ..head })
            })?;
            self.show_head()?;
        }
        pass.run(&|_| false)?;
        self.note_quiet(loaded, &pass.objects, accounts)?;
        Ok(drops.tally.followed_by(pass.report()))
    }

    /// Tells the schedule of notifications that were stored by something other than a batch.
    pub(super) fn reload_owed(&self) -> Result<()> {
        let owed = by_id(&self.store, &OWED)?;
        self.schedule.lock().owe(&owed);
        Ok(())
    }

    pub(super) fn finish_pass(&self) {
        if !self.cancel.is_cancelled() {
            self.publish();
            self.unwatch_the_rest();
            self.upkeep();
        }
    }
}
