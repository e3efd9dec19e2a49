//! Fetching a site from a directory, a git remote or the store.

mod dir;
mod fault;
pub mod fleet;
mod git;
mod lfs;
mod location;
pub mod paths;
mod stamps;
mod stored;
mod tree;
pub mod unpack;

pub use dir::DirTree;
pub use fault::*;
pub use git::*;
pub use location::Location;
pub use stamps::Stamps;
pub use stored::StoredTree;
pub use tree::*;

#[cfg(test)]
mod tests;
