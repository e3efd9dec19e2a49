//! Fetching a site from a directory, a git remote or the store.

pub mod fleet;
mod git;
mod tree;

pub use git::*;
pub use tree::*;
