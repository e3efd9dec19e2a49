//! What a caller asks of a pass, and the error that tells it of a shutdown.

use std::sync::Arc;

use crate::model::Progress;

#[derive(Clone, Default)]
pub struct PassOptions {
    /// The report lists unchanged resources too.
    pub all: bool,
    pub diffs: bool,
    /// An operator asked for the pass, so values that had failed are tried again.
    pub explicit: bool,
    pub progress: Option<Arc<dyn Fn(Progress) + Send + Sync>>,
}

impl PassOptions {
    pub fn show_progress(&self, done: usize, total: usize, doing: &str) {
        if let Some(progress) = &self.progress {
            progress(Progress { done, total, doing: doing.to_owned() });
        }
    }
}

/// A shutdown cut the work short.
#[derive(Debug, thiserror::Error)]
#[error("interrupted; the next `holdfast apply` or agent start undoes what was half done, and tries again")]
pub struct Interrupted;
