//! Events that say where to look again.
#![allow(unused_variables)]

use crate::model::Subject;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    Changed(Vec<Subject>),
    /// Events were lost, so any subject may have changed. Says why, and names the sysctl.
    Overflow(String),
    /// Some subjects are polled instead of watched, and why; `None` once that is over.
    Degraded(Option<String>),
}

/// Watches paths, directories' entries, units and the ruleset. Other subjects are ignored.
pub struct Watcher;

impl Watcher {
    pub fn start(sink: std::sync::Arc<dyn Fn(Signal) + Send + Sync>) -> anyhow::Result<Self> {
        todo!()
    }
    /// Every change after this returns is signalled, whether or not the subject exists yet.
    pub fn add(&self, subjects: &[Subject]) {
        todo!()
    }
    /// Stops watching all for which `wanted` is false.
    pub fn retain(&self, wanted: &dyn Fn(&Subject) -> bool) {
        todo!()
    }
}
