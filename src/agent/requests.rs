//! What an operator asks for: plan, apply and rollback.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use super::hangs::Wanted;
use super::identity;
use super::load::{Loader, facts_hold};
use super::node::{Following, Node};
use super::types::{Error, OnProgress, Request};
use super::wakeup::Cause;
use crate::engine::{self, Candidate, Follow, PassOptions};
use crate::host::facts;
use crate::model::{LineState, Outcome, Report, SENT};
use crate::source::{Location, Stamps};

const ONE_SHOT_PUSH: Duration = Duration::from_secs(30);
pub(super) const NOTHING_STORED: &str = "no revision is stored yet; give a site, as in `holdfast apply SITE`";
const PAUSED: &str =
    "the new revision is not taken, because what it changes is paused; `holdfast resume` ends the pause";

impl Request {
    pub(super) fn options(&self, progress: OnProgress) -> PassOptions {
        PassOptions { all: self.all, diffs: self.diffs, explicit: true, progress: Some(progress) }
    }
}

impl Node {
    /// Runs a request that changes the host. It returns when the mirror has its commits.
    pub(super) fn on_request(
        &self,
        wanted: Wanted,
        request: impl FnOnce(&mut Following) -> Result<Report, Error>,
    ) -> Result<Report, Error> {
        let mut following = self.wait_for_turn(wanted);
        identity::remember(&self.engine.store, &self.engine.node)?;
        self.engine.crashes.retry_all();
        let report = self.serve_request(|| following.roll_back_if_expired().map(|()| request(&mut following)));
        self.wakeup.wake(Cause::Asked);
        let mut report = report??;
        let mirror = &self.engine.recorder.mirror;
        let is_one_shot = self.config.resident.is_none();
        let mirrored =
            mirror.flush().and_then(|()| if is_one_shot { mirror.push_within(ONE_SHOT_PUSH) } else { Ok(()) });
        report.warnings.extend(mirrored.err().map(|error| format!("the git mirror is behind: {error:#}")));
        if following.unconfirmed.is_none() {
            report.warnings.extend(self.reboot_if_due()?);
        }
        Ok(report)
    }

    pub(super) fn plan(&self, request: &Request, progress: OnProgress) -> Result<Report, Error> {
        let options = request.options(progress);
        // A plan runs beside the node loop, so it keeps out of that loop's repository.
        let is_git = request.site.as_deref().is_some_and(|site| matches!(Location::parse(site), Location::Git(_)));
        let cache = is_git.then(tempfile::tempdir).transpose().context("cannot make a temporary directory")?;
        let (candidate, _) = self.candidate(request, cache.as_ref().map_or(Path::new(""), |it| it.path()), &options)?;
        let mut report = engine::plan(&self.engine, &candidate, &options)?;
        report.warnings.extend(self.objection(&candidate)?.filter(|_| !request.replace));
        report.warnings.extend(engine::shortage(&self.engine, &candidate)?);
        report.warnings.extend(self.warnings(&candidate));
        report.warnings.extend(self.reboot_warning(&candidate.graph.settings)?);
        Ok(report)
    }

    pub(super) fn apply(
        &self,
        following: &mut Following,
        request: &Request,
        progress: OnProgress,
    ) -> Result<Report, Error> {
        if let Some(report) =
            following.blocked_report().map_or_else(|| self.nothing_to_do(request), |it| Ok(Some(it)))?
        {
            return Ok(report);
        }
        if request.site.is_none() {
            engine::recover(&self.engine)?;
        }
        let options = request.options(progress);
        let (mut candidate, stamps) = self.candidate(request, &self.git_cache(), &options)?;
        if let Some(objection) = self.objection(&candidate)?.filter(|_| !request.replace && request.site.is_some()) {
            return Err(Error::Refused(objection));
        }
        if request.site.is_some() && (request.no_follow || candidate.site == SENT) {
            self.pin(&mut candidate)?;
        }
        let mut report = self.take(following, &candidate, &options, request.confirm)?;
        report.warnings.extend(self.warnings(&candidate));
        if following.unconfirmed.is_none() && self.has_source_of(&candidate)? {
            report.follows = self.follow_what_was_applied(following, &candidate);
        }
        if let Some(Err(error)) = stamps.map(|stamps| self.remember_load(&candidate, stamps)) {
            tracing::debug!("the next apply has to load the site again: {error:#}");
        }
        Ok(report)
    }

    /// Applies a candidate, unless it cannot fit, or something that it changes is paused: that part would land later,
    /// with no rollback.
    pub(super) fn take(
        &self,
        following: &mut Following,
        candidate: &Candidate,
        options: &PassOptions,
        confirm: Option<Duration>,
    ) -> Result<Report, Error> {
        let (outcome, reason) = if engine::paused_for(&self.engine, candidate)?.is_some() {
            (Outcome::Waiting, PAUSED.to_owned())
        } else if let Some(shortage) = engine::shortage(&self.engine, candidate)? {
            (Outcome::Failed, shortage)
        } else {
            return Ok(self.take_revision(following, candidate, options, confirm)?);
        };
        let mut report = engine::plan(&self.engine, candidate, options)?;
        report.resources.retain(|line| line.state != LineState::Changed);
        let not_made = std::mem::take(&mut report.summary.changed);
        *if outcome == Outcome::Waiting { &mut report.summary.waiting } else { &mut report.summary.skipped } +=
            not_made;
        Ok(Report { outcome, reason: Some(reason), ..report })
    }

    /// Answers without loading anything, when neither the site nor the host has changed since the last apply.
    fn nothing_to_do(&self, request: &Request) -> anyhow::Result<Option<Report>> {
        let may_change_pin = request.no_follow || request.sent || self.engine.revisions.head()?.pin.is_some();
        if request.all || may_change_pin || self.config.resident.is_some() {
            return Ok(None);
        }
        let (Some(last), Some(revision)) = (self.last_load()?, self.engine.revisions.in_force()?) else {
            return Ok(None);
        };
        let is_it = |site: &String| Location::parse(site).to_string() == last.site && revision.site == last.site;
        let unchanged = last.digest == revision.digest
            && facts_hold(&last.facts)
            && request.site.as_ref().is_none_or(|site| is_it(site) && last.stamps.hold());
        if unchanged { engine::no_op_report(&self.engine) } else { Ok(None) }
    }

    fn candidate(
        &self,
        request: &Request,
        git_cache: &Path,
        options: &PassOptions,
    ) -> Result<(Candidate, Option<Stamps>), Error> {
        options.show_progress(0, 0, "loading the site");
        match &request.site {
            Some(site) if self.is_sent(request)? => {
                let (candidate, _) = self.load(&Location::parse(site), git_cache, Loader::Request)?;
                Ok((Candidate { site: SENT.to_owned(), ..candidate }, None))
            }
            Some(site) => self.load(&Location::parse(site), git_cache, Loader::Request),
            None => Ok((self.stored()?, None)),
        }
    }

    /// The revision that was interrupted, if it still loads, or else the one in force with this machine's facts.
    fn stored(&self) -> Result<Candidate, Error> {
        let revisions = &self.engine.revisions;
        let head = revisions.head()?;
        let load = |cut: engine::Cut| {
            Ok::<_, Error>(Candidate { by_hand: cut.by_hand, ..revisions.load(cut.revision, None)? })
        };
        match (head.interrupted.map(load), head.revision) {
            (Some(Ok(cut)), _) => Ok(cut),
            (_, Some(number)) => {
                let again = revisions.load(number, Some(&facts::gather())).or_else(|_| revisions.load(number, None))?;
                Ok(Candidate { follow: Follow::Unchanged, ..again })
            }
            (Some(unloadable), None) => unloadable,
            (None, None) => Err(Error::Refused(NOTHING_STORED.to_owned())),
        }
    }
}
