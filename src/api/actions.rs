//! Operations that drive the node loop.

use std::time::Duration;

use super::{
    Access, Api, ApplyRequest, Code, ConfirmRequest, Error, PauseRequest, Paused, Result, ResumeRequest, Resumed,
    RollbackRequest,
};
use crate::agent::{OnProgress, Request};
use crate::model::{Outcome, Report};

const LONGEST_CONFIRMATION: Duration = Duration::from_secs(24 * 3600);
const NEEDS_AGENT: &str = "--confirm needs a running agent, which rolls the revision back if nobody confirms it; start \
                           the agent, or apply without it";

/// In lower case, because `2M` would be two months.
fn time_to_confirm(text: &str) -> Result<Duration> {
    let time = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    time.filter(|time| (Duration::from_secs(1)..=LONGEST_CONFIRMATION).contains(time))
        .ok_or_else(|| Error::bad_request(format!("confirm: {text:?} is not a time from 1s to 24h, such as 2m")))
}

impl ApplyRequest {
    /// A site is code that runs as root and a path on the node, so a token cannot name one.
    pub fn needs(&self) -> Access {
        if self.site.is_some() { Access::Control } else { Access::Full }
    }

    pub(super) fn permitted(self, access: Access) -> Result<Request> {
        access.require(self.needs())?;
        let Self { site, replace, all, diffs, confirm, no_follow, sent } = self;
        let confirm = confirm.as_deref().map(time_to_confirm).transpose()?;
        Ok(Request { site, replace, all, diffs, confirm, no_follow, sent })
    }
}

impl Api {
    pub fn plan(&self, access: Access, request: ApplyRequest, progress: OnProgress) -> Result<Report> {
        Ok(self.agent.plan(request.permitted(access)?, progress)?)
    }

    pub fn apply(&self, access: Access, request: ApplyRequest, progress: OnProgress) -> Result<Report> {
        let request = request.permitted(access)?;
        if request.confirm.is_some() && !self.is_resident() {
            return Err(Error::new(Code::NoAgent, NEEDS_AGENT));
        }
        let is_stored = request.site.is_none();
        let mut report = self.agent.apply(request, progress)?;
        if is_stored && report.outcome == Outcome::Applied {
            let causes = self.status(access)?.account.causes.into_iter();
            let about_the_site = causes.filter(|cause| cause.situation.is_about_the_site());
            report
                .warnings
                .extend(about_the_site.map(|cause| format!("only the stored revision was applied: {}", cause.message)));
        }
        Ok(report)
    }

    /// What a rollback would change. It is refused whenever the rollback itself would be.
    pub fn plan_rollback(&self, access: Access, request: RollbackRequest, progress: OnProgress) -> Result<Report> {
        access.require(Access::Full)?;
        Ok(self.agent.plan_rollback(request.revision, progress)?)
    }

    pub fn confirm(&self, access: Access, request: ConfirmRequest) -> Result<Report> {
        access.require(Access::Full)?;
        Ok(self.agent.confirm(request.revision)?)
    }

    pub fn rollback(&self, access: Access, request: RollbackRequest, progress: OnProgress) -> Result<Report> {
        access.require(Access::Full)?;
        Ok(self.agent.rollback(request.revision, progress)?)
    }

    pub fn pause(&self, access: Access, request: PauseRequest) -> Result<Paused> {
        access.require(Access::Full)?;
        let text = request.duration.trim();
        let duration =
            humantime::parse_duration(text).ok().filter(|duration| !duration.is_zero()).ok_or_else(|| {
                Error::bad_request(format!("for: {text:?} is not a length of time; write one such as 30m or 2h"))
            })?;
        let id = request.id.map(|id| self.declared_id(&id)).transpose()?;
        if let Some(id) = &id
            && !self.agent.board(|board| board.rows.iter().any(|row| row.id == *id))?
            && !self.agent.graph()?.is_some_and(|graph| graph.composites.contains_key(id))
        {
            return Err(super::resources::not_declared(id.as_str()));
        }
        // Someone else may be at work under the longer one, and would have that work overwritten early.
        if let Some(pause) = self.agent.longer_pause(id.as_ref(), duration)?.filter(|_| !request.shorten) {
            return Ok(Paused { pause, already_longer: true });
        }
        Ok(Paused { pause: self.agent.pause(id, duration)?, already_longer: false })
    }

    pub fn resume(&self, access: Access, request: ResumeRequest) -> Result<Resumed> {
        access.require(Access::Full)?;
        let id = request.id.map(|id| self.declared_id(&id)).transpose()?;
        let resumed = self.agent.resume(id)?;
        Ok(Resumed { resumed, remaining: self.agent.board(|board| board.pauses.clone())? })
    }

    /// Has the agent look at its source now, and does not wait for that.
    pub fn fetch(&self, access: Access) -> Result<()> {
        access.require(Access::Full)?;
        self.agent.fetch();
        Ok(())
    }
}
