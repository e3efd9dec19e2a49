//! Whether the node may take a valid site by itself, and why not.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::node::Node;
use super::window;
use crate::engine::{self, Candidate};
use crate::model::{Id, SENT, time_with_zone};
use crate::site::NodeKeys;
use crate::source::GitSource;
use crate::source::fleet::{self, Gate};

pub const BY_HAND: &str = "it was rolled back by hand";
pub const NEEDS_REPLACE: &str = "if that is meant, apply it with --replace";

/// When to look at the source again.
pub enum Next {
    /// This state of the site is dealt with.
    Settled,
    /// At the next poll, or after this long if that is sooner.
    Again(Option<Duration>),
    BackOff,
}

/// Why a valid site is not taken now.
pub struct Hold {
    pub reason: String,
    pub remedy: Option<String>,
    pub next: Next,
    /// When the window opens, if the site waits for that.
    pub opens: Option<Timestamp>,
}

impl Hold {
    fn until_applied(why: String, candidate: &Candidate) -> Self {
        let site = shlex::try_quote(&candidate.site).unwrap_or_default();
        let remedy = Some(format!("if that is meant, run `holdfast apply {site}`"));
        Self { reason: format!("{why}, so it waits for an explicit apply"), remedy, next: Next::Settled, opens: None }
    }
}

/// The first few of many ids, for a message.
fn some_of(ids: &[Id]) -> String {
    let named = ids.iter().take(3).map(Id::as_str).collect::<Vec<_>>().join(", ");
    if ids.len() > 3 { format!("{named} and {} more", ids.len() - 3) } else { named }
}

impl Node {
    /// Why a site needs `--replace`: it is empty, or not the one in force, and would drop resources.
    pub(super) fn objection(&self, candidate: &Candidate) -> Result<Option<String>> {
        let head = self.engine.revisions.head()?;
        let is_pinned = head.pin.is_some_and(|pin| pin.site == candidate.site);
        let what = match head.site {
            _ if candidate.graph.nodes.is_empty() => "declares nothing for this node".to_owned(),
            Some(site) if site != candidate.site && !is_pinned => format!("is not the site in force ({site})"),
            _ => return Ok(None),
        };
        let dropped = engine::would_drop(&self.engine, &candidate.graph)?;
        let site = if candidate.site == SENT { "the site that was sent" } else { &candidate.site };
        Ok((!dropped.is_empty())
            .then(|| format!("{site} {what}, and would drop {}; {NEEDS_REPLACE}", some_of(&dropped))))
    }

    pub(super) fn hold(&self, candidate: &Candidate, git: Option<&GitSource>, replace: bool) -> Result<Option<Hold>> {
        if let Some(hold) = self.held_by_pin(candidate)? {
            return Ok(Some(hold));
        }
        // The window comes last, because the rollout's gate times a soak only from when it is first asked.
        match self.hold_at_any_hour(candidate, git, replace)? {
            None => self.held_by_window(candidate),
            hold => Ok(hold),
        }
    }

    /// The window is the incoming site's, so that a fix can lift it.
    fn held_by_window(&self, candidate: &Candidate) -> Result<Option<Hold>> {
        let replaced = self.engine.revisions.in_force()?.filter(|revision| revision.digest != candidate.graph.digest);
        let Some(closed) = window::closed(&candidate.graph.settings, replaced.as_ref()) else { return Ok(None) };
        let what = candidate.commit.as_ref().map_or("the changed site".to_owned(), |it| format!("commit {it:.12}"));
        let site = shlex::try_quote(&candidate.site).unwrap_or_default();
        Ok(Some(Hold {
            reason: format!("{what} waits for the window, which opens {}", time_with_zone(closed.opens)),
            remedy: Some(format!("to take it now, run `holdfast apply {site}`")),
            next: Next::Again(Some(closed.opens_in)),
            opens: Some(closed.opens),
        }))
    }

    fn hold_at_any_hour(&self, candidate: &Candidate, git: Option<&GitSource>, replace: bool) -> Result<Option<Hold>> {
        let engine = &self.engine;
        if let Some(end) = engine::paused_for(engine, candidate)? {
            return Ok(Some(Hold {
                reason: "the site has changed, and what it changes is paused".into(),
                remedy: Some("holdfast resume".into()),
                next: Next::Again(Some(end.saturating_duration_since(Instant::now()))),
                opens: None,
            }));
        }
        let in_force = engine.revisions.in_force()?;
        let (Some(source), Some(commit)) = (git, &candidate.commit) else {
            let is_new = in_force.is_none_or(|revision| revision.digest != candidate.graph.digest);
            let dropped = if is_new && !replace { engine::would_drop(engine, &candidate.graph)? } else { Vec::new() };
            let why = format!("the site would drop {}", some_of(&dropped));
            return Ok((!dropped.is_empty()).then(|| Hold::until_applied(why, candidate)));
        };
        match in_force.and_then(|revision| revision.commit) {
            Some(current) if current == *commit => return Ok(None),
            Some(current) if self.config.allowed_signers.is_some() && !source.descends(commit, &current) => {
                let why = format!("commit {commit:.12} does not descend from {current:.12}, which is in force");
                return Ok(Some(Hold::until_applied(why, candidate)));
            }
            _ => {}
        }
        let Some(rollout) = &candidate.graph.settings.rollout else { return Ok(None) };
        let reports = self.config.push.clone().unwrap_or_else(|| source.location().url());
        let keys = NodeKeys::read(candidate.tree.clone());
        let (reason, next) = match fleet::gate(
            source,
            &reports,
            &engine.store,
            &engine.node,
            (commit, &keys),
            rollout,
            &engine.cancel,
        ) {
            Ok(Gate::Go) => return Ok(None),
            Ok(Gate::Hold { reason, recheck_in }) => (reason, Next::Again(recheck_in)),
            Err(error) => (format!("the earlier waves' reports cannot be read: {error:#}"), Next::BackOff),
        };
        Ok(Some(Hold { reason, remedy: None, next, opens: None }))
    }

    pub(super) fn warnings(&self, candidate: &Candidate) -> Vec<String> {
        let is_alone = candidate.graph.shares_keys && !self.engine.world.is_shared();
        let alone =
            "the site has several nodes and uses kv_map(), but with no --etcd each node sees only its own value";
        let signer = || self.engine.store.vault().signer();
        let is_foreign = |key: &String| signer().is_none_or(|own| !key.ends_with(&own.public));
        let foreign = "the site's `key` for this node is not the node's own, so it gets no secrets and its reports count \
                       as unreadable; put in the site what `holdfast secret key --entry` prints here, and rekey";
        let more = [
            is_alone.then_some(alone),
            candidate.graph.settings.key.as_ref().is_some_and(is_foreign).then_some(foreign),
        ];
        candidate.graph.warnings.iter().cloned().chain(more.into_iter().flatten().map(str::to_owned)).collect()
    }
}
