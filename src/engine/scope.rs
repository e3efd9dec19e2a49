//! Which resources take part in a new revision's transaction, and whose failure is the revision's.

use std::time::Instant;

use anyhow::Result;
use foldhash::{HashMap, HashSet};

use super::drops::dropped;
use super::loaded::Loaded;
use super::parts::Engine;
use super::records::Declared;
use super::revisions::Candidate;
use super::schedule::States;
use crate::compile::Ix;
use crate::model::{Id, Revision, RevisionNo};

pub struct Scope {
    /// The resources that have changed, those that they notify, and the checks.
    pub members: Vec<bool>,
    /// The resources whose failure fails the revision.
    pub fatal: Vec<bool>,
}

impl Scope {
    /// `outline` is that of `previous`, and `dropped` is the part of it that `loaded` leaves out.
    pub fn of(
        loaded: &Loaded,
        previous: Option<&Revision>,
        outline: &[Declared],
        dropped: &[Declared],
        states: &States,
    ) -> Self {
        // A revision that allowed no changes was never applied, so all of it is new to the host.
        let was_applied = previous.is_some_and(|previous| previous.settings.changes_allowed);
        let before: HashMap<_, _> = outline.iter().filter(|_| was_applied).map(|old| (&old.id, old.digest)).collect();
        let differs: Vec<bool> = loaded.nodes.iter().map(|node| before.get(&node.id) != Some(&node.declared)).collect();
        let mut changed_modules: HashSet<&str> = dropped.iter().map(|old| &*old.module).collect();
        let mut members = differs.clone();
        for receiver in dropped.iter().flat_map(|old| &old.notifies).filter_map(|id| loaded.find(id)) {
            members[receiver] = true;
        }
        for (ix, node) in loaded.nodes.iter().enumerate() {
            changed_modules.extend(node.modules().filter(|_| differs[ix]).map(|module| &**module));
            if members[ix] {
                node.notifies.iter().for_each(|receiver| members[*receiver] = true);
            }
        }
        let was_working = |ix: Ix| !states.is_stored_as_failed(&loaded.nodes[ix].id);
        let is_in_changed_module =
            |ix: Ix| loaded.nodes[ix].modules().any(|module| changed_modules.contains(&**module));
        // A service in another module counts if it worked until this revision notified it.
        let is_fatal = |ix: Ix| is_in_changed_module(ix) || (members[ix] && was_working(ix));
        let mut fatal: Vec<bool> = (0..loaded.nodes.len()).map(is_fatal).collect();
        for check in loaded.checks.iter().copied() {
            members[check] = true;
            fatal[check] = differs[check] || was_working(check);
        }
        Self { members, fatal }
    }
}

/// When the last pause ends that would keep part of a new revision from landing, and being judged, with the rest.
pub fn paused_for(engine: &Engine, candidate: &Candidate) -> Result<Option<Instant>> {
    let pauses = engine.scheduler.pauses();
    let previous = engine.revisions.in_force()?;
    let is_in_force = previous.as_ref().is_some_and(|previous| previous.digest == candidate.graph.digest);
    if is_in_force || pauses.last_end(Instant::now(), |_| true).is_none() {
        return Ok(None);
    }
    let loaded = Loaded::new(RevisionNo(0), candidate.graph.clone());
    let outline = engine.revisions.outline()?;
    let dropped = dropped(outline.iter().rev(), &loaded);
    let members = Scope::of(&loaded, previous.as_ref(), &outline, &dropped, &engine.scheduler.states()).members;
    let has_member = |whole: &Id| loaded.composites.get(whole).is_some_and(|it| it.parts.iter().any(|ix| members[*ix]));
    let matters = |id: &Id| match loaded.find(id) {
        Some(ix) => members[ix] && !loaded.is_check(ix),
        None => has_member(id) || dropped.iter().any(|old| old.id == *id || old.part_of.as_ref() == Some(id)),
    };
    Ok(pauses.last_end(Instant::now(), matters))
}
