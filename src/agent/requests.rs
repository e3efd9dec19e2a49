//! What an operator asks for: plan, apply and rollback.

use std::path::Path;
use std::time::Duration;

use anyhow::Context;

use super::follow::Following;
use super::load::{facts_hold, refused};
use super::resident::Ring;
use super::{Error, Node, OnProgress, Request, identity};
use crate::engine::{self, Candidate, Offer, PassOptions, way_back};
use crate::host::facts;
use crate::model::{Event, Id, LineState, Outcome, Report, RevisionNo, What};
use crate::source::{Location, Stamps, Unsigned};
use crate::store::history;

const ONE_SHOT_PUSH: Duration = Duration::from_secs(30);
const EVENTS_SEARCHED: usize = 10_000;
pub const BY_HAND: &str = "it was rolled back by hand";
pub const NEEDS_REPLACE: &str = "if that is meant, apply it with --replace";
const PAUSED: &str =
    "the new revision is not taken, because what it changes is paused; `holdfast resume` ends the pause";

/// The first few of many ids, for a message.
pub fn some_of(ids: &[Id]) -> String {
    let named = ids.iter().take(3).map(Id::as_str).collect::<Vec<_>>().join(", ");
    if ids.len() > 3 { format!("{named} and {} more", ids.len() - 3) } else { named }
}

impl Request {
    fn ask(&self, progress: OnProgress) -> PassOptions {
        PassOptions { all: self.all, diffs: self.diffs, explicit: true, progress: Some(progress) }
    }
}

impl Node {
    /// Runs a request that changes the host. It returns when the mirror has its commits.
    pub(super) fn on_request(
        &self,
        request: impl FnOnce(&mut Following) -> Result<Report, Error>,
    ) -> Result<Report, Error> {
        let mut lane = self.lane.lock();
        identity::remember(&self.engine.store, &self.engine.node)?;
        let report = request(&mut lane);
        self.bell.ring(Ring::Look);
        let mut report = report?;
        let mirrored = match self.config.resident {
            Some(_) => self.engine.recorder.mirror.flush(),
            None => self
                .engine
                .recorder
                .mirror
                .flush()
                .and_then(|()| self.engine.recorder.mirror.push_within(ONE_SHOT_PUSH)),
        };
        report.warnings.extend(mirrored.err().map(|error| format!("the git mirror is behind: {error:#}")));
        report.warnings.extend(self.reboot_if_due()?);
        Ok(report)
    }

    pub(super) fn plan(&self, request: &Request, progress: OnProgress) -> Result<Report, Error> {
        let ask = request.ask(progress);
        // A plan runs beside the node loop, so it keeps out of that loop's repository.
        let is_git = request.site.as_deref().is_some_and(|site| matches!(Location::parse(site), Location::Git(_)));
        let cache = is_git.then(tempfile::tempdir).transpose().context("cannot make a temporary directory")?;
        let (candidate, _) =
            self.candidate(request, cache.as_ref().map_or(Path::new(""), |cache| cache.path()), &ask)?;
        let mut report = engine::plan(&self.engine, &candidate, &ask)?;
        report.warnings.extend(self.objection(&candidate)?.filter(|_| !request.replace));
        report.warnings.extend(self.warnings(&candidate));
        report.warnings.extend(self.reboot_warning(&candidate.graph.settings)?);
        Ok(report)
    }

    pub(super) fn apply(&self, lane: &mut Following, request: &Request, progress: OnProgress) -> Result<Report, Error> {
        let ask = request.ask(progress);
        if let Some(report) = self.nothing_to_do(request)? {
            return Ok(report);
        }
        if request.site.is_none() {
            engine::recover(&self.engine)?;
        }
        let (candidate, stamps) = self.candidate(request, &self.config.state_dir.join("git"), &ask)?;
        if let Some(objection) = self.objection(&candidate)?.filter(|_| !request.replace && request.site.is_some()) {
            return Err(Error::Refused(objection));
        }
        let mut report = self.take(&candidate, &ask)?;
        report.warnings.extend(self.warnings(&candidate));
        if request.site.is_some() && self.engine.revisions.head()?.site.as_ref() == Some(&candidate.site) {
            lane.turn_to(&candidate.site);
            self.clear_site_notices();
        }
        stamps.map_or(Ok(()), |stamps| self.memorise(&candidate, stamps))?;
        Ok(report)
    }

    pub(super) fn roll_back(&self, to: Option<RevisionNo>, progress: OnProgress) -> Result<Report, Error> {
        engine::recover(&self.engine)?;
        let in_force =
            self.engine.revisions.head()?.revision.ok_or_else(|| refused(anyhow::anyhow!(NOTHING_STORED)))?;
        let previous = way_back(&self.engine.revisions.list(None, usize::MAX)?, in_force);
        let to = match to.or(previous) {
            Some(to) if to == in_force => return Err(Error::Refused(format!("revision {to} is in force already"))),
            Some(to) => to,
            None => {
                return Err(Error::Refused(format!(
                    "no revision before {in_force} was applied, so there is none to return to"
                )));
            }
        };
        let candidate = Candidate { by_hand: true, ..self.engine.revisions.load(to, None).map_err(refused)? };
        let (removals, left) =
            (self.removals_since(to)?, self.engine.revisions.in_force()?.and_then(|left| left.commit));
        let mut report = self.take(&candidate, &Request { diffs: true, ..Request::default() }.ask(progress))?;
        report.warnings.extend(removals);
        if let Some(commit) = left.filter(|_| {
            self.engine.revisions.head().is_ok_and(|head| head.rejected.is_some_and(|it| it.revision == in_force))
        }) {
            engine::offer(&self.engine, Some(Offer::Held { commit, reason: BY_HAND.to_owned() }));
        }
        Ok(report)
    }

    /// A rollback by hand drops what later revisions declared, and a drop brings back nothing that was to be absent.
    fn removals_since(&self, revision: RevisionNo) -> anyhow::Result<Vec<String>> {
        let events = self.engine.store.read(|view| history::page(view, None, None, EVENTS_SEARCHED))?;
        let later = events.into_iter().filter(|event| event.revision > Some(revision) && event.what == What::Changed);
        let removals = later.filter(|event| !event.removed.is_empty() || event.removes);
        let warning =
            |Event { id, seq, .. }| Some(format!("what {} removed may stay away; `holdfast show {seq}` has it", id?));
        Ok(removals.filter_map(warning).take(20).collect())
    }

    /// Applies a candidate, unless something that it changes is paused: that would land later, with no rollback.
    fn take(&self, candidate: &Candidate, ask: &PassOptions) -> Result<Report, Error> {
        if engine::paused_for(&self.engine, candidate)?.is_none() {
            return Ok(engine::apply(&self.engine, candidate, ask)?);
        }
        let mut report = engine::plan(&self.engine, candidate, ask)?;
        report.resources.retain(|line| line.state != LineState::Changed);
        Ok(Report { outcome: Outcome::Waiting, reason: Some(PAUSED.to_owned()), ..report })
    }

    /// Answers without loading anything, when neither the site nor the host has changed since the last apply.
    fn nothing_to_do(&self, request: &Request) -> anyhow::Result<Option<Report>> {
        if request.all || self.config.resident.is_some() {
            return Ok(None);
        }
        let (Some(memo), Some(revision)) = (self.memo()?, self.engine.revisions.in_force()?) else { return Ok(None) };
        let is_it = |site: &String| Location::parse(site).to_string() == memo.site && revision.site == memo.site;
        let unchanged = memo.digest == revision.digest
            && facts_hold(&memo.facts)
            && request.site.as_ref().is_none_or(|site| is_it(site) && memo.stamps.hold());
        if unchanged { engine::no_op_report(&self.engine) } else { Ok(None) }
    }

    fn candidate(
        &self,
        request: &Request,
        git_cache: &Path,
        ask: &PassOptions,
    ) -> Result<(Candidate, Option<Stamps>), Error> {
        ask.show_progress(0, 0, "loading the site");
        match request.site.as_deref().map(Location::parse) {
            None => Ok((self.stored()?, None)),
            Some(Location::Local(path)) => {
                let earlier = self.memo()?.filter(|memo| Path::new(&memo.site) == path).map(|memo| memo.stamps);
                let (candidate, stamps) = self.load_local(&path, earlier);
                Ok((candidate?, stamps))
            }
            Some(Location::Git(location)) => {
                let source = self.git_source(&location, git_cache)?;
                let refused_if_unsigned =
                    |error: anyhow::Error| if error.is::<Unsigned>() { refused(error) } else { error.into() };
                let fetched = source.fetch(&self.engine.cancel).map_err(refused_if_unsigned)?;
                Ok((self.load_fetched(&source, fetched)?, None))
            }
        }
    }

    /// The revision that was interrupted, or else the one in force, as it comes out with this machine's facts.
    fn stored(&self) -> Result<Candidate, Error> {
        let head = self.engine.revisions.head()?;
        if let Some(cut) = head.interrupted {
            return Ok(Candidate { by_hand: cut.by_hand, ..self.engine.revisions.load(cut.revision, None)? });
        }
        let number = head.revision.ok_or_else(|| Error::Refused(NOTHING_STORED.to_owned()))?;
        let here = self.engine.revisions.load(number, Some(&facts::gather()));
        Ok(here.or_else(|_| self.engine.revisions.load(number, None))?)
    }

    /// Why a site needs `--replace`: it is empty, or not the one in force, and would drop resources.
    pub(super) fn objection(&self, candidate: &Candidate) -> anyhow::Result<Option<String>> {
        let what = match self.engine.revisions.head()?.site {
            _ if candidate.graph.nodes.is_empty() => "declares nothing for this node".to_owned(),
            Some(site) if site != candidate.site => format!("is not the site in force ({site})"),
            _ => return Ok(None),
        };
        let dropped = engine::would_drop(&self.engine, &candidate.graph)?;
        Ok((!dropped.is_empty())
            .then(|| format!("{} {what}, and would drop {}; {NEEDS_REPLACE}", candidate.site, some_of(&dropped))))
    }

    pub(super) fn warnings(&self, candidate: &Candidate) -> Vec<String> {
        let alone = candidate.graph.shares_keys && !self.engine.world.is_shared();
        let alone = alone.then(|| {
            "the site has several nodes and uses kv_map(), but with no --etcd each node sees only its own value"
                .to_owned()
        });
        candidate.graph.warnings.iter().cloned().chain(alone).collect()
    }
}

const NOTHING_STORED: &str = "no revision is stored yet; give a site, as in `holdfast apply SITE`";
