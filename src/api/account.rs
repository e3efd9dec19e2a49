//! The one account of how the node stands. The page and `status` print it, and work nothing out for themselves.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Id, RevisionNo};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Account {
    /// `bad` while any cause is, and otherwise that of `situation`.
    pub level: Level,
    /// What the headline is about.
    pub situation: Situation,
    /// A few words, such as "All is well".
    pub headline: String,
    /// One sentence on the revision in force and its resources.
    pub detail: String,
    /// In the order of their situations, but with the newest sort of failure before the others. Pauses are in the status itself.
    pub causes: Vec<Cause>,
    /// How many more resources are in trouble than `causes` lists.
    pub more: usize,
    /// The revision that a rollback would return to.
    pub way_back: Option<RevisionNo>,
}

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    #[default]
    Good,
    /// Work is under way or has its time, and needs nobody.
    Busy,
    /// Nothing has failed, but the node is not as its site says, or something around it is out of order.
    Warning,
    /// Something has failed. `status --check` exits with 1.
    Bad,
}

/// Apart from failures, of which the newest leads, the first of these that holds gives the headline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Situation {
    Database,
    /// A revision is on the host, and is rolled back unless an operator confirms it.
    AwaitsConfirmation,
    /// A revision is on the host, and is rolled back unless the node reaches its source again.
    AwaitsLifeline,
    Applying,
    /// The newest revision failed, and was undone.
    RolledBack,
    /// The newest revision failed and is not in force, or the one in force no longer loads.
    RevisionFailed,
    SiteRefused,
    /// A resource or a check of the revision in force.
    Failed,
    Contested,
    ProvisionerFailed,
    JobFailed,
    /// For a reason that no other cause gives.
    DeliveryFailed,
    NoSite,
    Skipped,
    Waiting,
    Paused,
    Drifted,
    RolledBackByHand,
    /// The site is a revision that failed earlier, and is not tried again.
    Rejected,
    /// A newer site is not taken yet.
    Holding,
    AwaitsProvisioner,
    /// The delivery is overdue, for a reason that no other cause gives.
    Undelivered,
    Undropped,
    FetchFailed,
    EtcdUnreachable,
    MirrorFailed,
    PushFailed,
    /// A newer site is taken when the window opens.
    AwaitsWindow,
    Converging,
    /// Worth knowing, and no fault.
    Note,
    #[default]
    Well,
}

impl Situation {
    pub fn level(self) -> Level {
        use Situation::*;
        match self {
            Database | RolledBack | RevisionFailed | SiteRefused | Failed | Contested | ProvisionerFailed
            | JobFailed | DeliveryFailed => Level::Bad,
            AwaitsConfirmation | NoSite | Skipped | Waiting | Paused | Drifted | RolledBackByHand | Rejected
            | Holding | AwaitsProvisioner | Undelivered | Undropped | FetchFailed | EtcdUnreachable | MirrorFailed
            | PushFailed => Level::Warning,
            AwaitsLifeline | Applying | AwaitsWindow | Converging => Level::Busy,
            Note | Well => Level::Good,
        }
    }

    /// Whether a revision is on the host, and is rolled back unless something happens in time.
    pub fn is_uncommitted(self) -> bool {
        matches!(self, Self::AwaitsConfirmation | Self::AwaitsLifeline)
    }

    /// Whether it says that the revision in force may not be what the site now declares.
    pub(super) fn is_about_the_site(self) -> bool {
        use Situation::*;
        matches!(
            self,
            RolledBack
                | RevisionFailed
                | SiteRefused
                | RolledBackByHand
                | Rejected
                | Holding
                | AwaitsWindow
                | FetchFailed
        )
    }
}

/// Something that needs an operator, or that one should know.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Cause {
    pub situation: Situation,
    pub level: Level,
    /// A word or two, such as `rolled back`. For a resource it is its state.
    pub label: String,
    pub id: Option<Id>,
    /// The composite resource that `id` is a part of.
    pub part_of: Option<Id>,
    /// The timer whose job failed. The timer itself is as declared, so it is not the `id`.
    pub job: Option<Id>,
    /// The revision that it is about.
    pub revision: Option<RevisionNo>,
    /// Lines after the first need a token.
    pub message: String,
    #[schema(value_type = Option<String>)]
    pub since: Option<Timestamp>,
    /// When the revision is rolled back, or the window opens.
    #[schema(value_type = Option<String>)]
    pub until: Option<Timestamp>,
    pub advice: Option<String>,
    /// What to type.
    pub command: Option<String>,
}

impl Cause {
    pub(super) fn new(situation: Situation, label: &str, message: String) -> Self {
        let (id, part_of, job, revision, since, until, advice, command) = Default::default();
        let level = situation.level();
        Self {
            situation,
            level,
            label: label.to_owned(),
            id,
            part_of,
            job,
            revision,
            message,
            since,
            until,
            advice,
            command,
        }
    }
}
