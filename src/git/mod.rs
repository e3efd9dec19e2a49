//! Reaching git remotes, for the mirror's pushes and for the site and the reports that come down.
//!
//! Every connection has timeouts, and verifies the host's key or certificate. libgit2 is started on first use.

mod address;
mod cache;
mod credentials;
mod headline;
mod hosts;
mod leftovers;
mod library;
mod remote;
mod tips;

pub use address::Address;
pub use cache::{CONFIG, Cache, remove};
pub use credentials::{GitAccess, KEY_REFUSED};
pub use headline::headline;
pub use hosts::host_keys;
pub use leftovers::clear_leftovers;
pub use library::{cause, is_damage, open, prepare_environment};
pub use remote::{Remote, interruptibly, within};
