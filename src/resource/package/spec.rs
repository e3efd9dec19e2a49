//! A package's declaration, parsed.

use anyhow::Result;

use super::deb::Deb;
use crate::host::packages::{Goal, Installed, backend, pins};
use crate::resource::Cx;

#[derive(Debug)]
pub struct Spec {
    pub present: bool,
    pub version: Option<String>,
    pub deb: Option<Deb>,
    pub hold: Option<bool>,
    pub recommends: Option<bool>,
}

impl Spec {
    /// Reads its `deb`, whose version the other methods go by from then on.
    pub fn identify(&self, cx: &Cx, name: &str) -> Result<()> {
        self.deb.as_ref().map_or(Ok(()), |deb| deb.identify(name, cx.blobs).map(drop))
    }

    pub fn version(&self) -> Option<&str> {
        self.version.as_deref().or_else(|| self.deb.as_ref()?.version())
    }

    /// The text of the pin that it is to have. A hold keeps upgrades away by itself.
    pub fn pin(&self, name: &str) -> Option<String> {
        self.version().filter(|_| self.present && self.hold != Some(true)).map(|version| pins::text(name, version))
    }

    /// A declared package is never a mere dependency, which the manager could remove.
    pub fn goal(&self) -> Goal<'_> {
        match self.present {
            true => Goal::Present { version: self.version(), hold: self.hold, automatic: Some(false) },
            false => Goal::Absent,
        }
    }

    /// It takes this version away.
    pub fn moves(&self, found: &Installed) -> bool {
        !self.present || self.version().is_some_and(|wanted| !backend().version_matches(wanted, &found.version))
    }

    pub fn breaks_hold(&self, found: &Installed) -> bool {
        found.held && self.hold.is_none() && self.moves(found)
    }
}
