//! What the `package` kind asks of a package manager. Another manager is one more [`Manager`] in [`manager`].

use std::time::Duration;

use anyhow::{Result, bail};

use super::apt::Apt;
use crate::model::Cancel;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Installed {
    /// Its own name, which is not the one asked for if that is virtual.
    pub name: String,
    pub version: String,
    pub held: bool,
    /// It is not half installed or half removed.
    pub whole: bool,
}

#[derive(Clone, Debug)]
pub struct Order<'a> {
    pub name: &'a str,
    pub goal: Goal<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal<'a> {
    /// A hold that is not mentioned stays as it is.
    Present {
        version: Option<&'a str>,
        hold: Option<bool>,
    },
    Absent,
    /// Absent unless another package needs it, together with what was there for it alone.
    Unneeded,
}

/// The bounds of one piece of work.
pub struct Terms<'a> {
    /// For all of it, waiting for a lock included.
    pub timeout: Duration,
    pub cancel: &'a Cancel,
    /// Packages that must not go as a side effect.
    pub staying: Vec<&'a str>,
    /// Packages that may go as a side effect. No other does, except with [`Goal::Unneeded`].
    pub leaving: Vec<&'a str>,
    /// Units that a package may not start. Those that run already, it may restart.
    pub services: Vec<&'a str>,
    /// With [`Goal::Unneeded`], nothing goes until its file is at hand, if a source lists it.
    pub reversible: bool,
}

pub trait Manager: Sync {
    /// What is installed under each name. It waits up to `patience` for a change to one of them that is under way.
    fn installed(&self, names: &[&str], patience: Duration, cancel: &Cancel) -> Result<Vec<Option<Installed>>>;

    /// Whether this version could be installed again once it is gone.
    fn offers(&self, package: &Installed, cancel: &Cancel) -> Result<bool>;

    /// The other packages that exact dependencies, in either direction, make change version together with this one.
    fn companions(&self, name: &str, cancel: &Cancel) -> Result<Vec<Installed>>;

    /// The other packages that would go with this one.
    fn dependents(&self, name: &str, cancel: &Cancel) -> Result<Vec<String>>;

    /// Carries out as many orders as can be in one run, and gives a result for each.
    fn fulfil(&self, orders: &[Order], terms: &Terms) -> Vec<Result<()>>;

    /// Clears what a `fulfil` that was cut has left, after waiting up to `patience` for a run that is still going.
    fn sweep(&self, patience: Duration, cancel: &Cancel) -> Result<()>;
}

/// The files that change when a package does.
pub const DATABASES: &[&str] = &[super::dpkg::STATUS];
/// The places that say where packages come from.
pub const SOURCES: &[&str] = &["/etc/apt", "/usr/share/keyrings"];

/// This host's package manager.
pub fn manager() -> Result<&'static dyn Manager> {
    if Apt::is_here() {
        return Ok(&Apt);
    }
    bail!("this host has no apt, and Holdfast manages packages with no other tool; use `when` to leave them out here")
}

/// Whether a version is the one wanted, which may end in `*`. An epoch of 0 is the same as none.
pub fn version_matches(wanted: &str, version: &str) -> bool {
    let [wanted, version] = [wanted, version].map(|text| text.strip_prefix("0:").unwrap_or(text));
    wanted.strip_suffix('*').map_or(wanted == version, |start| version.starts_with(start))
}
