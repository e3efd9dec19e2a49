//! The state of the node as git commits, derived from the store.
//!
//! The engine puts what it saw and did in the [`outbox`], in the transaction that records it. Off the repair path,
//! the [`ledger`] turns that into commits on `state/NODE`, and [`push`] sends them. The store holds the whole current
//! state, so `mirror.git` can always be made again, and nothing here delays convergence.

mod bare;
mod flatten;
mod identity;
mod ledger;
pub mod names;
mod outbox;
mod pack;
mod packing;
mod plan;
mod push;
mod report;
mod service;
mod state;
#[cfg(test)]
mod tests;

pub use outbox::{Batch, Mirrored, Observation, enqueue, enqueue_node};
pub use report::{Holding, NodeState, Published};
pub use service::Mirror;

/// The mirror's name in the state directory.
pub const DIRECTORY: &str = "mirror.git";
