//! What the `package` kind asks of a package manager.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::Cancel;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Installed {
    /// Its own name, which is not the one asked for if it stands in.
    pub name: String,
    pub version: String,
    pub held: bool,
    /// It is marked as a mere dependency, which the package manager may remove once nothing needs it.
    pub automatic: bool,
    /// It is not half installed or half removed.
    pub whole: bool,
    /// It only provides the name that was asked for.
    pub stands_in: bool,
}

#[derive(Clone, Debug)]
pub struct Order<'a> {
    pub name: &'a str,
    pub goal: Goal<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Goal<'a> {
    /// What is `None` stays as it is.
    Present {
        version: Option<&'a str>,
        hold: Option<bool>,
        automatic: Option<bool>,
    },
    Absent,
    /// Absent unless another package needs it, together with what was there for it alone.
    Unneeded,
}

/// What happens to one package. A version of `None` means that it is not installed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Effect {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// What one order would do besides what it says.
#[derive(Clone, Debug, Default)]
pub struct Forecast {
    /// On other packages.
    pub effects: Vec<Effect>,
    /// What could not be put back, and why.
    pub irreversible: Option<String>,
    /// The packages that need this one, and so keep it from being removed.
    pub needed_by: Vec<String>,
    pub warnings: Vec<String>,
}

/// The bounds of one piece of work.
pub struct Terms<'a> {
    /// For all of it, waiting for a lock included.
    pub timeout: Duration,
    pub cancel: &'a Cancel,
    /// Every package that the site declares. No side effect may go against one, and no package goes as a side effect
    /// unless it is declared absent, except with [`Goal::Unneeded`].
    pub declared: Vec<Order<'a>>,
    /// Units that a package may not start. Those that run already, it may restart.
    pub services: Vec<&'a str>,
    /// Where the manager keeps what a rollback needs. Only a plan may lack it.
    pub state_dir: Option<&'a Path>,
    /// The work may be rolled back, so it is recorded, and the versions that go are kept.
    pub reversible: bool,
    /// The packages that are to come from a file, and not from a source.
    pub files: Vec<(&'a str, PathBuf)>,
    /// Whether what is installed brings what it recommends. `None` leaves that to the host's settings.
    pub recommends: Option<bool>,
}

pub trait Manager: Sync {
    /// Whether this host has it.
    fn is_here(&self) -> bool;

    /// The one spelling of a package's name, or why this is none.
    fn canonical_name(&self, name: &str) -> Result<String, String>;

    /// Says how to write a version if this is none. A version may end in `*`.
    fn check_version(&self, version: &str) -> Result<(), &'static str>;

    fn version_matches(&self, wanted: &str, version: &str) -> bool;

    /// The files that change when a package does.
    fn databases(&self) -> &'static [&'static str];

    /// The places that say where packages come from.
    fn sources(&self) -> &'static [&'static str];

    /// What is installed under each name. It waits up to `patience` for a change to one of them that is under way.
    fn installed(&self, names: &[&str], patience: Duration, cancel: &Cancel) -> Result<Vec<Option<Installed>>>;

    /// Whether this version could be installed again once it is gone.
    fn offers(&self, package: &Installed, terms: &Terms) -> Result<bool>;

    /// Changes nothing. One forecast for each order, were they all given to `fulfil`.
    fn forecast(&self, orders: &[Order], terms: &Terms) -> Result<Vec<Forecast>>;

    /// Carries out as many orders as can be in one run. For each it gives what that did to other packages.
    fn fulfil(&self, orders: &[Order], terms: &Terms) -> Vec<Result<Vec<Effect>>>;

    /// Changes nothing. One forecast for each name, were they all given to `restore`.
    fn forecast_restore(&self, names: &[&str], terms: &Terms) -> Result<Vec<Forecast>>;

    /// Takes back all that reversible orders for these names have done since `begin`, side effects included.
    fn restore(&self, names: &[&str], terms: &Terms) -> Result<()>;

    /// Forgets the reversible orders so far.
    fn begin(&self, state_dir: &Path, cancel: &Cancel) -> Result<()>;

    /// Deletes what no rollback can need any more. The versions that a committed transaction replaced are kept until
    /// the next one commits, so that going back one revision needs no network.
    fn end(&self, state_dir: &Path, committed: bool, cancel: &Cancel) -> Result<()>;

    /// Clears what a `fulfil` that was cut has left, after waiting up to `patience` for a run that is still going.
    fn sweep(&self, patience: Duration, cancel: &Cancel) -> Result<()>;
}
