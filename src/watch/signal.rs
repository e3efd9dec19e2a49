//! What a watcher tells its owner.

use std::sync::Arc;

use crate::model::Subject;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    Changed(Vec<Subject>),
    /// Events were lost, so any subject may have changed. Says why, and names the sysctl.
    Overflow(String),
    /// Some subjects are polled instead of watched, and why; `None` once that is over.
    Degraded(Option<String>),
}

/// Called on the watcher's own threads, with no lock held.
pub type Sink = Arc<dyn Fn(Signal) + Send + Sync>;
