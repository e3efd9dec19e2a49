//! The operations, once: whatever a command, a route or a page can ask of a node.
//!
//! Every operation takes the caller's [`Access`], refuses what that does not allow, and answers with no more than it
//! may see. Operations block, except those that are `async`.

mod access;
mod account;
mod actions;
pub mod adopt;
mod aftermath;
mod alerts;
mod causes;
mod composition;
mod database;
mod delivery;
mod difference;
mod error;
mod fleet;
mod headline;
mod history;
mod jobs;
mod kv;
mod request;
mod resources;
mod setbacks;
mod status;
mod target;
mod token_table;
mod tokens;
mod view;

use std::sync::Arc;
use std::time::Instant;

pub use access::Access;
pub use account::{Account, Cause, Level, Situation};
pub use aftermath::Aftermath;
pub use alerts::Alert;
pub use error::*;
use jiff::Timestamp;
pub use kv::LAST_KNOWN;
use parking_lot::Mutex;
pub use request::*;
pub use status::Figures;
pub use tokens::unguessable;
use tokio::sync::broadcast;
pub use view::*;

use self::token_table::TokenCache;
use crate::agent::Agent;
use crate::model::News;
use crate::source::fleet::Survey;
use crate::store::Store;

pub struct Api {
    agent: Arc<Agent>,
    tokens: TokenCache,
    survey: Mutex<Option<LastSurvey>>,
}

/// The last survey of the fleet, which answers others who ask soon after.
struct LastSurvey {
    at: Instant,
    survey: Result<Arc<Survey>>,
    /// The last that succeeded, and when.
    known: Option<(Timestamp, Arc<Survey>)>,
}

impl Api {
    pub fn new(agent: Arc<Agent>) -> Self {
        Self { agent, tokens: Default::default(), survey: Mutex::default() }
    }

    pub fn node(&self) -> &str {
        self.agent.node()
    }

    /// Whether this process is the agent, and not a command that holds the database for a moment.
    pub fn is_resident(&self) -> bool {
        self.agent.config().resident.is_some()
    }

    /// Whether a new version of Holdfast is on trial, so that no write may be acknowledged.
    pub fn is_on_trial(&self) -> bool {
        self.agent.is_on_trial()
    }

    /// Says when to ask again. News holds nothing that needs a token.
    pub fn subscribe(&self) -> broadcast::Receiver<News> {
        self.agent.subscribe()
    }

    fn store(&self) -> &Arc<Store> {
        self.agent.store()
    }
}
