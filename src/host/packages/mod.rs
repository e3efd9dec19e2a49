//! The host's package manager. Another one is one more [`Manager`] in [`backend`].

mod apt;
mod manager;

use anyhow::{Result, ensure};

use self::apt::Apt;
pub use self::apt::{PackageFile, own, pins, repository};
pub use self::manager::*;

/// The manager whose names and versions a site uses. A site can be checked on a host that lacks it.
pub fn backend() -> &'static dyn Manager {
    &Apt
}

/// This host's package manager.
pub fn manager() -> Result<&'static dyn Manager> {
    ensure!(
        backend().is_here(),
        "this host has no apt, and Holdfast manages packages with no other tool; use `when` to leave them out here"
    );
    Ok(backend())
}
