//! The operations, once: whatever a command, a route or a page can ask of a node.
//!
//! Every operation takes the caller's [`Access`], refuses what that does not allow, and answers with no more than it
//! may see. Operations block, except those that are `async`.

mod access;
mod error;
mod request;
mod view;

use std::sync::Arc;

pub use access::Access;
pub use error::*;
pub use request::*;
pub use view::*;

use crate::agent::Agent;

pub struct Api {
    agent: Arc<Agent>,
}

impl Api {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent }
    }
}
