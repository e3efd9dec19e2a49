//! Letting a newer revision replace work that hangs.
//!
//! The node loop cannot read its source while it waits for a program. So once something has run for `cancel_after`,
//! another thread reads it, and cancels that work if the node may take what it finds. The work then fails in the usual
//! way, and the loop goes on to the newer revision.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::MutexGuard;

use super::load::Loader;
use super::node::{Following, Node};
use super::types::Resident;
use super::wakeup::Cause;
use crate::engine;
use crate::model::Digest;
use crate::source::Location;

/// What a request that waits for its turn is about to apply.
#[derive(Clone, Copy)]
pub enum Wanted<'a> {
    Site(&'a str),
    Rollback,
    /// The stored revision, which replaces nothing.
    Stored,
}

impl Node {
    /// Runs until the agent stops.
    pub(super) fn watch_for_hangs(&self, resident: &Resident) {
        let limit = resident.cancel_after;
        while self.engine.cancel.sleep(resident.poll.min(limit)) {
            if self.following.is_locked()
                && self.engine.running.any_overdue(limit)
                && let Err(error) = engine::contain(|| self.cancel_what_is_replaced(limit))
            {
                tracing::debug!("cannot look for a newer revision: {error:#}");
            }
        }
    }

    fn cancel_what_is_replaced(&self, limit: Duration) -> Result<()> {
        let engine = &self.engine;
        // Work that starts during this look may be for a newer revision than the one that the look finds.
        let began = Instant::now();
        // A transaction waits for the repairs of the revision before it.
        if let Some(open) = engine.board()?.applying.map(|number| engine.revisions.get(number)).transpose()?.flatten() {
            engine.running.cancel_overdue(limit + began.elapsed(), |digest| digest != open.digest);
        }
        let Some(wanted) = self.takeable_digest()? else { return Ok(()) };
        let in_force = engine.revisions.in_force()?.map(|revision| revision.digest);
        let is_rejected = engine.revisions.head()?.rejected.is_some_and(|rejected| rejected.digest == wanted);
        // A source that holds nothing new withdraws what the loop took from it, but not what an operator applied.
        if self.serves_request.load(Relaxed) && (is_rejected || in_force == Some(wanted)) {
            return Ok(());
        }
        engine.running.cancel_overdue(limit + began.elapsed(), |digest| {
            digest != wanted && !(is_rejected && in_force == Some(digest))
        });
        // Otherwise the loop would sleep until its next poll, and what was cancelled could start to hang again.
        self.wakeup.wake(Cause::Asked);
        Ok(())
    }

    /// The digest of what the followed site declares now, if the node may take that.
    fn takeable_digest(&self) -> Result<Option<Digest>> {
        let Some(site) = self.site.lock().clone() else { return Ok(None) };
        let (candidate, _) = self.load(&site, &self.git_cache(), Loader::Peek)?;
        let git = match &site {
            Location::Git(location) => Some(self.git_source(location, &self.git_cache())?),
            Location::Local(_) => None,
        };
        let may_take = self.objection(&candidate)?.is_none() && self.hold(&candidate, git.as_ref(), false)?.is_none();
        Ok(may_take.then_some(candidate.graph.digest))
    }

    /// Waits until a request may change the revision in force, and cancels what hangs in its way.
    pub(super) fn wait_for_turn(&self, wanted: Wanted) -> MutexGuard<'_, Following> {
        let Some(limit) = self.config.resident.as_ref().map(|resident| resident.cancel_after) else {
            return self.following.lock();
        };
        let digest = std::cell::LazyCell::new(|| {
            let Wanted::Site(site) = wanted else { return None };
            Some(self.load(&Location::parse(site), &self.git_cache(), Loader::Peek).ok()?.0.graph.digest)
        });
        loop {
            if let Some(following) = self.following.try_lock_for(Duration::from_secs(1)) {
                return following;
            }
            if self.engine.running.any_overdue(limit) {
                let digest = *digest;
                let is_replaced = |other| matches!(wanted, Wanted::Rollback) || digest.is_some_and(|it| it != other);
                self.engine.running.cancel_overdue(limit, is_replaced);
            }
        }
    }
}
