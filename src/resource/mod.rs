//! The kinds of resource, each in a file of its own behind [`Kind`]. Only the registry names them.

mod adoption;
mod by_file;
mod capability;
mod check;
mod command;
mod composite;
mod container;
#[cfg(test)]
pub mod contract;
mod danger;
mod directory;
mod edit;
mod erased;
mod file;
mod firewall;
mod group;
mod kind;
mod kv;
mod line;
mod link;
mod module;
mod mount;
mod package;
mod path;
mod program;
mod registry;
mod repository;
mod service;
mod spec;
mod sysctl;
#[cfg(test)]
mod system_contract;
mod timer;
mod unit_text;
mod user;

pub use adoption::*;
pub use capability::kinds_with;
pub use composite::{Composite, FailedRun, PartEdge, Parts};
pub use danger::dangers;
pub use edit::YamlKeys;
pub use erased::*;
pub use kind::*;
pub use program::Withheld;
pub use registry::*;
pub use spec::*;
