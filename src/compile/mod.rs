//! From a site, a node's name and its facts to a [`Graph`]. Nothing here touches the host or the store.

mod build;
mod compiler;
mod described;
mod digests;
mod drafts;
mod edges;
mod expand;
mod graph;
mod guess;
mod merge;
mod nodes;
mod order;
mod packed;
mod provision;
mod readers;
mod recipe;
pub mod secret_record;
mod sensitive;
#[cfg(test)]
mod tests;
mod unset_secrets;
mod validate;

pub use compiler::{Compiler, Invalid, Preview};
pub use described::Described;
pub use graph::*;
pub use guess::{NodeFacts, like_another_machine};
pub use packed::MissingTree;
pub use provision::External;
pub use readers::{Encryption, RECIPIENTS, Readers};
pub use recipe::{Rendered, Rendering};
pub use sensitive::Managed;
pub use unset_secrets::validate_with_unset_secrets;
pub use validate::{Validated, validate};

pub use crate::site::rollout_of;
