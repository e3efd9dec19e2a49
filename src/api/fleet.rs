//! The fleet, as this node's remote has it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Access, Api, Code, Error, LastSurvey, Result};
use crate::compile::rollout_of;
use crate::site::NodeKeys;
use crate::source::fleet::{self, MemberState, Survey};
use crate::source::{GitLocation, Tree};

/// A survey fetches from the remote, so one answers all who ask within this time.
const FRESH: Duration = Duration::from_secs(5);

impl Api {
    /// The site, if it is in git, and the remote that holds the reports. `None` for a node on its own.
    fn remotes(&self) -> Result<Option<(Option<GitLocation>, String)>> {
        let site = self.agent.board(|board| board.site.clone())?.as_deref().and_then(GitLocation::parse);
        let reports = self.agent.config().push.clone().or_else(|| site.as_ref().map(GitLocation::url));
        Ok(reports.map(|reports| (site, reports)))
    }

    /// Whether there is a fleet to ask about.
    pub fn has_fleet(&self) -> Result<bool> {
        Ok(self.remotes()?.is_some())
    }

    /// It waits on the network.
    pub fn fleet(&self, access: Access) -> Result<Survey> {
        access.require(Access::Public)?;
        let mut last = self.survey.lock();
        let taken = match last.take() {
            // A command may have pushed a commit a moment ago, and must not be told of the one before.
            Some(taken) if access < Access::Control && taken.at.elapsed() < FRESH => taken,
            earlier => {
                let survey = self.take_survey().map(Arc::new);
                let known = survey.clone().ok().map(|survey| (Timestamp::now(), survey));
                LastSurvey { at: Instant::now(), survey, known: known.or(earlier.and_then(|it| it.known)) }
            }
        };
        let survey = last.insert(taken).survey.clone()?;
        drop(last);
        self.shown(access, survey)
    }

    /// The last survey that succeeded, with its time, for while the remote cannot be read.
    pub fn last_known_fleet(&self, access: Access) -> Result<Option<(Timestamp, Survey)>> {
        access.require(Access::Public)?;
        let known = self.survey.lock().as_ref().and_then(|last| last.known.clone());
        known.map(|(at, survey)| Ok((at, self.shown(access, survey)?))).transpose()
    }

    /// A report has only the first line of its reason, unless the site says otherwise. This node knows all of its own.
    fn shown(&self, access: Access, survey: Arc<Survey>) -> Result<Survey> {
        let mut survey = Arc::unwrap_or_clone(survey);
        if let Some(own) = survey.nodes.iter_mut().find(|it| it.node == self.node() && it.state == MemberState::Failed)
        {
            let is_same = |whole: &String| own.reason.as_ref().is_some_and(|reported| whole.starts_with(reported));
            own.reason = self.status(access)?.delivery.reason.filter(is_same).or(own.reason.take());
        }
        for reason in survey.nodes.iter_mut().map(|member| &mut member.reason).chain([&mut survey.reason]) {
            *reason = access.reason(reason.as_deref());
        }
        Ok(survey)
    }

    fn take_survey(&self) -> Result<Survey> {
        let (site, reports) = self.remotes()?.ok_or_else(no_fleet)?;
        let config = self.agent.config();
        let rollout = |tree: Arc<dyn Tree>| {
            rollout_of(&*tree).map_err(|errors| anyhow::anyhow!("the site's rollout cannot be read\n{errors}"))
        };
        fleet::survey(site.as_ref(), &reports, &config.git, &config.state_dir.join("git"), rollout, NodeKeys::read)
            .map_err(unreachable)
    }

    /// Retires a node by deleting its branch on the remote.
    pub fn forget(&self, access: Access, node: &str) -> Result<()> {
        access.require(Access::Full)?;
        let (_, reports) = self.remotes()?.ok_or_else(no_fleet)?;
        let (config, mut last) = (self.agent.config(), self.survey.lock());
        *last = None;
        match fleet::forget(&reports, &config.git, &config.state_dir.join("git"), node).map_err(unreachable)? {
            true => Ok(()),
            false => Err(Error::not_found(format!("the fleet has no node named {node:?}"))),
        }
    }
}

fn no_fleet() -> Error {
    Error::not_found("this node is in no fleet: its site is not in git, and it was not started with --push")
}

fn unreachable(error: anyhow::Error) -> Error {
    Error::new(Code::Unavailable, format!("{error:#}"))
}
