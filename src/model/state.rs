//! How a resource and a node stand.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AwaitedKey, Id, ModuleName, Origin, RevisionNo, Wait, WaitCause};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    /// Not looked at yet, or being worked on.
    Pending,
    Converged,
    /// Its `when` reads the world and is false for now.
    Suspended,
    /// It, or something before it, needs a value that is not there.
    Waiting,
    /// It differs, and a pause, `enforce: false` or `changes_allowed: false` leaves it so.
    Drifted,
    /// Something else keeps changing it, so repairs back off.
    Contested,
    Failed,
    /// Something before it failed.
    Skipped,
}

impl State {
    pub const ALL: [Self; 8] = [
        Self::Failed,
        Self::Contested,
        Self::Skipped,
        Self::Waiting,
        Self::Drifted,
        Self::Pending,
        Self::Suspended,
        Self::Converged,
    ];

    pub fn is_well(self) -> bool {
        matches!(self, Self::Converged | Self::Suspended)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Converged => "converged",
            Self::Suspended => "suspended",
            Self::Waiting => "waiting",
            Self::Drifted => "drifted",
            Self::Contested => "contested",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

/// Why a resource is not simply converged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub state: State,
    /// Secrets are taken out, but it may quote a command's output after its first line.
    pub reason: Option<String>,
    pub waits_for: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waits_for_keys: Vec<AwaitedKey>,
    pub since: Timestamp,
}

impl Trouble {
    pub fn new(state: State, reason: &str) -> Self {
        Self { state, reason: Some(reason.to_owned()), ..Self::pending() }
    }

    pub fn pending() -> Self {
        Self {
            state: State::Pending,
            reason: None,
            waits_for: Vec::new(),
            waits_for_keys: Vec::new(),
            since: Timestamp::now(),
        }
    }
}

/// One resource of the revision in force.
#[derive(Clone, Debug, PartialEq)]
pub struct Row {
    pub id: Id,
    pub module: ModuleName,
    pub origin: Origin,
    /// `None` when it is converged.
    pub trouble: Option<Box<Trouble>>,
}

impl Row {
    pub fn state(&self) -> State {
        self.trouble.as_ref().map_or(State::Converged, |trouble| trouble.state)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Pause {
    /// `None` pauses the whole node.
    pub id: Option<Id>,
    #[schema(value_type = String)]
    pub since: Timestamp,
    #[schema(value_type = String)]
    pub until: Timestamp,
}

/// Something about the node as a whole that an operator should know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Notice {
    pub topic: Topic,
    /// The timer whose job failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<Id>,
    /// The first line names the thing and the cause. Later lines may quote the site or a command's output.
    pub message: String,
    /// What to type or do.
    pub remedy: Option<String>,
    #[schema(value_type = String)]
    pub since: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Topic {
    /// The database cannot be written, as on a full disk.
    Store,
    /// The newest revision was rolled back.
    RolledBack,
    /// The newest revision failed, and what landed was kept.
    Failed,
    /// The site is invalid or was refused; the stored revision is in force.
    Site,
    /// The site could not be fetched.
    Fetch,
    /// A revision is on the host, and is rolled back unless it is confirmed or the node reaches its source again.
    Uncommitted,
    /// A newer site is not taken yet: a rollout gate, the window, drops that need `apply`, or a rollback by hand.
    Holding,
    /// A revision has replaced Holdfast itself, and the new version is on trial.
    Upgrade,
    /// Resources that left the site could not be taken away.
    Drops,
    /// Some drift is found by polling instead of by events.
    Watch,
    /// A timer's job failed when it last ran. There is one notice for each such job.
    Job,
    /// The system asks for a reboot, or one is about to happen.
    Reboot,
    /// A reboot is due, and waits for the window.
    RebootWindow,
}

impl WaitCause {
    /// Of the notice that tells of such a wait.
    pub fn topic(self) -> Topic {
        match self {
            Self::Confirmation | Self::Lifeline => Topic::Uncommitted,
            Self::Window => Topic::Holding,
            Self::RebootWindow => Topic::RebootWindow,
        }
    }
}

/// A snapshot of how the node stands. Taking one never waits for work on the host.
#[derive(Clone, Debug, Default)]
pub struct Board {
    /// The revision in force.
    pub revision: Option<RevisionNo>,
    pub commit: Option<String>,
    pub site: Option<String>,
    /// A revision that is being applied or rolled back.
    pub applying: Option<RevisionNo>,
    /// In the order of application.
    pub rows: Arc<Vec<Row>>,
    pub pauses: Vec<Pause>,
    pub notices: Vec<Notice>,
    /// Each lasts as long as its notice.
    pub waits: Vec<Wait>,
    pub changes_allowed: bool,
    /// A reboot is under way.
    pub rebooting: bool,
    pub last_fetch: Option<Timestamp>,
    pub counters: Counters,
}

impl Board {
    /// Everything is converged.
    pub fn ready(&self) -> bool {
        self.revision.is_some()
            && self.applying.is_none()
            && !self.rebooting
            && self.rows.iter().all(|row| row.state().is_well())
    }
}

/// Upper bounds, in seconds, of the buckets of [`Counters::repair_latency`].
pub const LATENCY_BUCKETS: [f64; 10] = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10.0, 60.0];

/// Counts since this process started.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub changes: u64,
    pub repairs: u64,
    pub failures: u64,
    pub rollbacks: u64,
    pub cache_hits: u64,
    pub observations: u64,
    pub renders: u64,
    /// Repairs by time from event to converged; one count per bucket, not cumulative, and one for the rest.
    pub repair_latency: [u64; LATENCY_BUCKETS.len() + 1],
    pub repair_seconds: f64,
}

/// Told to subscribers as it happens.
#[derive(Clone, Debug)]
pub enum News {
    /// Events were appended to the history.
    History,
    /// The [`Board`] or the delivery changed.
    Status,
}
