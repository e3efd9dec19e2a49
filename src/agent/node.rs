//! What the node loop and operators' requests share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use super::types::Config;
use super::wakeup::Wakeup;
use crate::engine::{self, Candidate, Engine, Uncommitted};
use crate::model::Facts;
use crate::source::{Location, Stamps};

pub struct Node {
    pub engine: Arc<Engine>,
    pub config: Config,
    /// The site that the node loop follows.
    pub site: Mutex<Option<Location>>,
    /// Held by whatever may change which revision is in force: a turn of the node loop, or a request.
    pub following: Mutex<Following>,
    /// A request holds `following`, or the loop is finishing one that was cut.
    pub serves_request: AtomicBool,
    pub wakeup: Wakeup,
}

/// What the node loop remembers of its site from one look to the next.
#[derive(Default)]
pub struct Following {
    /// `run --replace` lets the first revision that it takes drop anything.
    pub replace: bool,
    pub stamps: Option<Stamps>,
    /// This commit, or the site as `stamps` describes it, is dealt with for as long as these facts hold.
    pub settled: Option<(Option<String>, Facts)>,
    /// A commit that is not taken yet, so that it is not loaded again at every poll.
    pub waiting: Option<Candidate>,
    /// Looks in a row that failed.
    pub failures: u32,
    /// Since when the source has not answered, after a revision was rolled back for losing it.
    pub away_since: Option<Instant>,
    /// When this process could first have taken a site.
    pub first_try: Option<Instant>,
    pub unconfirmed: Option<Unconfirmed>,
}

/// A revision that is on the host and awaits confirmation.
pub struct Unconfirmed {
    pub open: Uncommitted,
    pub limit: Duration,
    pub deadline: Instant,
}

impl Node {
    pub fn new(engine: Arc<Engine>, config: Config) -> Self {
        let (site, following, serves_request, wakeup) = Default::default();
        Self { engine, config, site, following, serves_request, wakeup }
    }

    /// Runs work that an operator asked for, which a source with nothing new does not cancel. A panic is its error.
    pub fn serve_request<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.serves_request.store(true, Relaxed);
        let result = engine::contain(work);
        self.serves_request.store(false, Relaxed);
        result
    }

    /// Whether the whole node is paused.
    pub fn is_paused(&self) -> bool {
        self.engine.scheduler.pauses().last_end(Instant::now(), |_| false).is_some()
    }
}
