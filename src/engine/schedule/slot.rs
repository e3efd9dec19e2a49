//! What the schedule keeps about one resource.

use std::time::Instant;

use super::job::Lane;
use super::pace::Pace;
use crate::model::Subject;

#[derive(Default)]
pub struct Slot {
    pub activity: Activity,
    pub wake: Wake,
    pub lane: Lane,
    pub failure: Failure,
    /// It belongs to the open transaction, so repairs leave it alone.
    pub in_transaction: bool,
    /// How many of Holdfast's own changes in a row led to its being stale.
    pub depth: u32,
    /// The token of the notification that it is owed.
    pub owed: Option<u64>,
    /// When an event first said that it is stale.
    pub noticed: Option<Instant>,
    pub reads: Vec<Subject>,
    pub pace: Option<Box<Pace>>,
    /// How often in a row its object changed under a job of each [`Origin`](super::job::Origin).
    pub races: [u8; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Activity {
    #[default]
    Idle,
    /// Something may have changed since it was last looked at.
    Stale,
    Running,
    /// Something may have changed since its job began.
    RunningAndStale,
}

impl Activity {
    pub fn is_running(self) -> bool {
        matches!(self, Self::Running | Self::RunningAndStale)
    }

    pub fn is_stale(self) -> bool {
        matches!(self, Self::Stale | Self::RunningAndStale)
    }
}

/// What brings the next look at a resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Wake {
    #[default]
    OnEvents,
    OnEventsOrAt(Instant),
    /// Its timer has fired, and the look is yet to start.
    OnTimer,
    /// It is backing off, so events about its own object do not wake it.
    OnlyAt(Instant),
    /// It is part of a feedback loop, and only a full pass takes it up again.
    Never,
}

impl Wake {
    pub fn due(self) -> Option<Instant> {
        match self {
            Self::OnEventsOrAt(due) | Self::OnlyAt(due) => Some(due),
            Self::OnEvents | Self::OnTimer | Self::Never => None,
        }
    }
}

/// What sort of failure a resource has, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Failure {
    #[default]
    Ordinary,
    /// Its last good rendering is in place, so its dependents go on.
    FellBack,
    /// The store would not take its records.
    Unrecorded,
}
