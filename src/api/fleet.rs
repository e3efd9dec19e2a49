//! The fleet, as this node's remote has it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Access, Api, Code, Error, LastSurvey, Result};
use crate::compile::rollout_of;
use crate::site::NodeKeys;
use crate::source::fleet::{self, Survey};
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
        // A command may have pushed a commit a moment ago, and must not be told of the one before.
        let taken =
            last.take().filter(|taken| access < Access::Control && taken.at.elapsed() < FRESH).unwrap_or_else(|| {
                let survey = self.take_survey().map(Arc::new);
                LastSurvey { at: Instant::now(), survey }
            });
        let mut survey = Arc::unwrap_or_clone(last.insert(taken).survey.clone()?);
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
