//! From the states of resources to the engine's report and the module reports. All of it is pure.

use std::collections::{BTreeMap, BTreeSet};

use super::report::{Finding, MAX_WAITS_FOR, ModuleStatus};
use crate::model::{Digest, Id, Module, ModuleName, State, Trouble};

/// How the revision in force stands, module by module.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing(BTreeMap<ModuleName, ModuleTroubles>);

#[derive(Clone, Debug, Default, PartialEq)]
struct ModuleTroubles {
    templates: Option<Digest>,
    external: bool,
    /// What the module's report is derived from.
    templated: FirstTroubles,
    /// What the engine's report covers.
    rest: FirstTroubles,
}

/// The first trouble of each sort among some resources.
#[derive(Clone, Debug, Default, PartialEq)]
struct FirstTroubles {
    failed: Option<String>,
    skipped: Option<String>,
    pending: bool,
    waiting: Option<String>,
    drifted: Option<String>,
    waits_for: BTreeSet<String>,
}

/// `troubles` holds the resources that are not converged, in the order of application, and says of each whether it is
/// templated.
pub fn derive<'a>(
    modules: &[Module],
    troubles: impl Iterator<Item = (&'a Id, &'a ModuleName, bool, &'a Trouble)>,
) -> Standing {
    let part = |module: &Module| ModuleTroubles {
        templates: module.templates,
        external: module.external,
        ..ModuleTroubles::default()
    };
    let mut parts: BTreeMap<_, _> = modules.iter().map(|module| (module.name.clone(), part(module))).collect();
    for (id, module, templated, trouble) in troubles {
        let part = parts.entry(module.clone()).or_default();
        let derived = templated && part.derived().is_some();
        if derived { &mut part.templated } else { &mut part.rest }.count(id, trouble);
    }
    Standing(parts)
}

impl ModuleTroubles {
    /// Its digest, if Holdfast is its provisioner.
    fn derived(&self) -> Option<Digest> {
        self.templates.filter(|_| !self.external)
    }
}

impl FirstTroubles {
    fn count(&mut self, id: &Id, trouble: &Trouble) {
        let first = match trouble.state {
            State::Converged | State::Suspended => return,
            State::Pending => return self.pending = true,
            State::Failed | State::Contested => &mut self.failed,
            State::Skipped => &mut self.skipped,
            State::Waiting => &mut self.waiting,
            State::Drifted => &mut self.drifted,
        };
        first.get_or_insert_with(|| match &trouble.reason {
            Some(reason) => format!("{id}: {reason}"),
            None if trouble.waits_for.is_empty() => format!("{id}: {}", trouble.state.as_str()),
            None => format!("{id}: waiting for {}", trouble.waits_for.join(", ")),
        });
        self.wait_for(&trouble.waits_for);
    }

    fn wait_for<'a>(&mut self, names: impl IntoIterator<Item = &'a String>) {
        let room = MAX_WAITS_FOR.saturating_sub(self.waits_for.len());
        self.waits_for.extend(names.into_iter().take(room).cloned());
    }

    fn merge(mut self, other: &Self) -> Self {
        self.failed = self.failed.or_else(|| other.failed.clone());
        self.skipped = self.skipped.or_else(|| other.skipped.clone());
        self.waiting = self.waiting.or_else(|| other.waiting.clone());
        self.drifted = self.drifted.or_else(|| other.drifted.clone());
        self.pending |= other.pending;
        self.wait_for(&other.waits_for);
        self
    }

    /// `None` while there is nothing to report yet. Drift holds up only what has not been `delivered` before.
    fn finding(&self, delivered: bool) -> Option<Finding> {
        if let Some(reason) = self.failed.as_ref().or(self.skipped.as_ref()) {
            return Some(Finding::failed(reason));
        }
        let reason = self.waiting.as_ref().or(self.drifted.as_ref().filter(|_| !delivered)).cloned();
        let status = if reason.is_some() { ModuleStatus::Waiting } else { ModuleStatus::Applied };
        let waits_for = self.waits_for.iter().cloned().collect();
        (!self.pending).then_some(Finding { status, reason, waits_for })
    }
}

impl Standing {
    /// The engine's report on the modules that `judged` picks.
    pub(super) fn engine(&self, judged: impl Fn(&str) -> bool, delivered: bool) -> Option<Finding> {
        let parts = || self.0.iter().filter(|(name, _)| judged(name)).map(|(_, part)| part);
        let mut tally = parts().fold(FirstTroubles::default(), |tally, part| tally.merge(&part.rest));
        // A resource that is skipped because a template failed counts against that module. An engine failure would
        // take precedence in the verdict and hide the module's reason.
        if parts().any(|part| part.templated.failed.is_some()) {
            tally.skipped = None;
        }
        tally.finding(delivered)
    }

    /// The derived module reports, each with its digest.
    pub(super) fn reports(
        &self,
        delivered: impl Fn(&str, &Digest) -> bool,
    ) -> impl Iterator<Item = (&str, Digest, Finding)> {
        self.0.iter().filter_map(move |(name, part)| {
            let digest = part.derived()?;
            Some((&**name, digest, part.templated.finding(delivered(name, &digest))?))
        })
    }

    /// Whether anyone still has something to report about this module.
    pub(super) fn provisions(&self, module: &str) -> bool {
        self.0.get(module).is_some_and(|part| part.templates.is_some())
    }
}
