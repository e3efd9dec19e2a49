//! Which site the agent follows after an `apply`.
//!
//! A site that was sent from another machine, or applied with `--no-follow`, is *pinned*: the agent never reads it
//! again, and its stored revision stays in force until the node's own source changes.

use anyhow::Result;

use super::admission::{Hold, Next};
use super::load::Loader;
use super::node::{Following, Node};
use super::types::{Error, Request};
use crate::engine::{self, Candidate, Follow};
use crate::model::{SENT, Topic};
use crate::source::Location;

const SIGNERS: &str = "this node takes only commits that its allowed signers have signed, so it refuses a site that \
                       is sent to it; commit the site and push it";

impl Node {
    /// Whether the request is for a sent site, which a node with allowed signers refuses.
    pub(super) fn is_sent(&self, request: &Request) -> Result<bool, Error> {
        let is_local = |site: &str| matches!(Location::parse(site), Location::Local(_));
        let is_sent = request.sent && request.site.as_deref().is_some_and(is_local);
        if is_sent && self.config.allowed_signers.is_some() {
            return Err(Error::Refused(SIGNERS.to_owned()));
        }
        Ok(is_sent)
    }

    /// Pins a candidate, and notes what the node's own source holds now.
    pub(super) fn pin(&self, candidate: &mut Candidate) -> Result<()> {
        let own = match self.config.resident {
            Some(_) => self.site.lock().clone(),
            None => self.stored_source()?,
        };
        let own = own.filter(|own| own.to_string() != candidate.site);
        let seen = match &own {
            None => None,
            // A site is often sent because the source is out of reach, so the source is not asked.
            Some(Location::Git(location)) => {
                let last = self.git_source(location, &self.git_cache()).ok().and_then(|source| source.last_fetched());
                last.or(self.engine.revisions.in_force()?.and_then(|revision| revision.commit))
            }
            Some(own) => self.load(own, &self.git_cache(), Loader::Peek).ok().map(|(theirs, _)| version(&theirs)),
        };
        candidate.follow = Follow::Pinned { source: own.map(|own| own.to_string()), seen };
        Ok(())
    }

    fn stored_source(&self) -> Result<Option<Location>> {
        Ok(self.engine.revisions.site_to_follow()?.as_deref().map(Location::parse))
    }

    /// The site to follow at the agent's start. A restart does not undo `--no-follow`: the site may be half edited.
    pub(super) fn first_source(&self, given: Option<&str>) -> Result<Option<Location>> {
        let Some(given) = given.map(Location::parse) else { return self.stored_source() };
        let site = given.to_string();
        if self.engine.revisions.head()?.pin.is_none_or(|pin| pin.site != site) {
            return Ok(Some(given));
        }
        let message = format!("{site} was applied with --no-follow, so the agent does not follow it");
        let remedy = format!("to follow it, run `holdfast apply {}`", shlex::try_quote(&site).unwrap_or_default());
        self.engine.status.notice(Topic::Holding, message, Some(remedy));
        Ok(None)
    }

    /// Holds back what the node's own source held already when the revision in force was pinned.
    pub(super) fn held_by_pin(&self, candidate: &Candidate) -> Result<Option<Hold>> {
        let revisions = &self.engine.revisions;
        let Some(pin) = revisions.head()?.pin.filter(|pin| pin.seen == Some(version(candidate))) else {
            return Ok(None);
        };
        if revisions.in_force()?.is_some_and(|revision| revision.digest == candidate.graph.digest) {
            return Ok(None);
        }
        let what = if pin.site == SENT { "a site that was sent to this node" } else { &pin.site };
        let change = if candidate.commit.is_some() { "has a new commit" } else { "changes" };
        let own = shlex::try_quote(&candidate.site).unwrap_or_default();
        Ok(Some(Hold {
            reason: format!("{what} stays in force until the node's own source {change}"),
            remedy: Some(format!("to return to that source now, run `holdfast apply {own}`")),
            next: Next::Settled,
            opens: None,
        }))
    }

    /// Whether the head says what this candidate asks of it. A site that is followed already stays so if it fails.
    pub(super) fn has_source_of(&self, candidate: &Candidate) -> Result<bool> {
        let head = self.engine.revisions.head()?;
        Ok(match &candidate.follow {
            Follow::Pinned { seen, .. } => head.pin.is_some_and(|pin| pin.site == candidate.site && pin.seen == *seen),
            _ => head.pin.is_none() && head.site.as_ref() == Some(&candidate.site),
        })
    }

    /// To be called once an operator's candidate has set the head. Gives the directory that a running agent follows now.
    pub(super) fn follow_what_was_applied(&self, following: &mut Following, candidate: &Candidate) -> Option<String> {
        let site = match &candidate.follow {
            Follow::Site if candidate.stored.is_none() => Some(&candidate.site),
            Follow::Pinned { source, .. } => source.as_ref(),
            _ => return None,
        };
        let site = site.map(|site| Location::parse(site));
        let is_directory = matches!(site, Some(Location::Local(_))) && candidate.follow == Follow::Site;
        let is_same = std::mem::replace(&mut *self.site.lock(), site.clone()) == site;
        *following = Following { stamps: following.stamps.take().filter(|_| is_same), ..Following::default() };
        for topic in [Topic::Site, Topic::Fetch, Topic::Holding] {
            self.engine.status.clear(topic);
        }
        engine::offer(&self.engine, None);
        (is_directory && self.config.resident.is_some()).then(|| candidate.site.clone())
    }
}

/// What tells one state of a source from the next: its commit, or else what it declares.
fn version(candidate: &Candidate) -> String {
    candidate.commit.clone().unwrap_or_else(|| candidate.graph.digest.to_string())
}
