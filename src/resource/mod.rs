//! The kinds of resource, each in a file of its own behind [`Kind`]. Only the registry names them.

mod erased;
mod kind;
mod kv;
mod registry;

pub use erased::*;
pub use kind::*;
pub use registry::*;
