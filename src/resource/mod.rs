//! The kinds of resource, each in a file of its own behind [`Kind`]. Only the registry names them.

mod capability;
mod check;
mod command;
#[cfg(test)]
pub mod contract;
mod directory;
mod erased;
mod file;
mod firewall;
mod group;
mod kind;
mod kv;
mod line;
mod link;
mod package;
mod path;
mod program;
mod registry;
mod service;
mod sysctl;
#[cfg(test)]
mod system_contract;
mod user;

pub use erased::*;
pub use kind::*;
pub use registry::*;
