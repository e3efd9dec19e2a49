//! What one kind may need to know of the others, without naming them.

use super::{AnyKind, Cx, KINDS};
use crate::model::Capability;

pub fn kinds_with(capability: Capability) -> impl Iterator<Item = &'static dyn AnyKind> {
    KINDS.iter().copied().filter(move |kind| kind.schema().capabilities.on_host.contains(&capability))
}

impl Cx<'_> {
    /// The names of the site's resources that have this capability.
    pub fn names_with(&self, capability: Capability) -> Vec<&str> {
        kinds_with(capability).flat_map(|kind| self.site.of_kind(kind.schema().kind)).map(|(name, _)| name).collect()
    }

    /// A user, unit or program that is missing now may be there once the site is applied.
    pub fn site_installs_software(&self) -> bool {
        !self.names_with(Capability::InstallsSoftware).is_empty()
    }

    /// The names of the units that the site declares stopped.
    pub fn stopped_units(&self) -> Vec<&str> {
        let mut names = Vec::new();
        for kind in kinds_with(Capability::ManagesUnit) {
            for (name, resource) in self.site.of_kind(kind.schema().kind) {
                if resource.is_some_and(|resource| kind.stops_process(resource.opaque())) {
                    names.push(name);
                }
            }
        }
        names
    }
}
