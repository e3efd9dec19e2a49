//! Taking a revision to its commit, past the lifeline and an operator's confirmation where those apply.

use std::time::Duration;

use anyhow::Result;

use super::confirm::NOT_CONFIRMED;
use super::node::{Following, Node};
use crate::engine::{self, Candidate, Follow, PassOptions, Taken};
use crate::model::Report;

const NOT_FOLLOWED: &str = "it was interrupted, and the agent does not follow its site";
const NOTHING_TO_CONFIRM: &str = "this revision was in force already, so there is nothing to confirm or to roll back";

impl Node {
    /// With `confirm`, a new revision stays uncommitted, and the report says until when.
    pub(super) fn take_revision(
        &self,
        following: &mut Following,
        candidate: &Candidate,
        options: &PassOptions,
        confirm: Option<Duration>,
    ) -> Result<Report> {
        let engine = &self.engine;
        let is_new = engine.revisions.in_force()?.is_none_or(|revision| revision.digest != candidate.graph.digest);
        let lifeline = is_new.then(|| self.lifeline_of(candidate)).flatten();
        let fails_if_cut = match candidate.follow {
            _ if confirm.is_some() => Some(NOT_CONFIRMED),
            Follow::Pinned { .. } => Some(NOT_FOLLOWED),
            _ => None,
        };
        if lifeline.is_none() && fails_if_cut.is_none() {
            return engine::apply(engine, candidate, options);
        }
        let mut open = match engine::apply_uncommitted(engine, candidate, options, fails_if_cut)? {
            Taken::Open(open) => open,
            Taken::Ended(mut report) => {
                report.warnings.extend(confirm.filter(|_| !is_new).map(|_| NOTHING_TO_CONFIRM.to_owned()));
                return Ok(report);
            }
        };
        if let Some(lifeline) = lifeline {
            options.show_progress(0, 0, "reaching the source again");
            if let Some(reason) = lifeline.failure(&mut open, fails_if_cut.is_none(), &engine.cancel)? {
                return open.roll_back(&reason);
            }
        }
        match confirm {
            Some(limit) => Ok(following.await_confirmation(open, limit)),
            None => open.commit(),
        }
    }
}
