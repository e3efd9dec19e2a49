//! Debian's package manager. Questions go to dpkg's database where it has the answer, and to apt where not.

mod catalog;
mod dpkg;
mod forecast;
mod kept;
mod marks;
pub mod own;
pub mod pins;
mod policy;
pub mod repository;
mod restore;
mod run;
mod session;
mod solver;
mod sources;
mod supplied;
mod syntax;
mod units;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;

use self::catalog::resolve;
use self::dpkg::{Database, LOCK_POLL};
use self::solver::Solver;
pub use self::supplied::PackageFile;
use crate::host::packages::manager::{Effect, Forecast, Installed, Manager, Order, Terms};
use crate::model::Cancel;

pub struct Apt;

impl Manager for Apt {
    fn is_here(&self) -> bool {
        Path::new("/usr/bin/apt-get").exists() && Path::new(dpkg::STATUS).exists()
    }

    fn canonical_name(&self, name: &str) -> Result<String, String> {
        syntax::canonical_name(name)
    }

    fn check_version(&self, version: &str) -> Result<(), &'static str> {
        let advice = "write a version as `apt-cache policy` prints it, such as 1.22.1-9, or its start and a *";
        if syntax::is_version(version) { Ok(()) } else { Err(advice) }
    }

    fn version_matches(&self, wanted: &str, version: &str) -> bool {
        syntax::version_matches(wanted, version)
    }

    fn databases(&self) -> &'static [&'static str] {
        &[dpkg::STATUS, dpkg::MARKS]
    }

    fn sources(&self) -> &'static [&'static str] {
        sources::PLACES
    }

    fn installed(&self, names: &[&str], patience: Duration, cancel: &Cancel) -> Result<Vec<Option<Installed>>> {
        let mut database = Database::read()?;
        let in_flux = names.iter().any(|name| database.get(name).is_some_and(|found| !found.whole));
        if in_flux && wait_while(|| dpkg::lock_holder().is_some(), patience, cancel) {
            database = Database::read()?;
        }
        names.iter().map(|name| resolve(&database, name, cancel)).collect()
    }

    fn offers(&self, package: &Installed, terms: &Terms) -> Result<bool> {
        Ok(Solver::new(terms, Instant::now() + terms.timeout)?.unobtainable([package])?.is_empty())
    }

    fn forecast(&self, orders: &[Order], terms: &Terms) -> Result<Vec<Forecast>> {
        forecast::of(orders, terms)
    }

    fn fulfil(&self, orders: &[Order], terms: &Terms) -> Vec<Result<Vec<Effect>>> {
        session::fulfil(orders, terms)
    }

    fn forecast_restore(&self, names: &[&str], terms: &Terms) -> Result<Vec<Forecast>> {
        restore::forecast(names, terms)
    }

    fn restore(&self, names: &[&str], terms: &Terms) -> Result<()> {
        restore::restore(names, terms)
    }

    fn begin(&self, state_dir: &Path, cancel: &Cancel) -> Result<()> {
        restore::end(state_dir, false, cancel)
    }

    fn end(&self, state_dir: &Path, committed: bool, cancel: &Cancel) -> Result<()> {
        restore::end(state_dir, committed, cancel)
    }

    fn sweep(&self, patience: Duration, cancel: &Cancel) -> Result<()> {
        // A run that was left to finish still relies on the policy, and has yet to show what must be undone.
        if wait_while(run::is_under_way, patience, cancel) { policy::withdraw() } else { Ok(()) }
    }
}

/// Tells whether the condition ended in time.
fn wait_while(condition: impl Fn() -> bool, patience: Duration, cancel: &Cancel) -> bool {
    let started = Instant::now();
    while condition() {
        if started.elapsed() >= patience || !cancel.sleep(LOCK_POLL) {
            return false;
        }
    }
    true
}
