//! What the agent is given, and what it answers.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::model::{Id, Progress};
use crate::store::history::Retention;
use crate::world::EtcdConfig;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub state_dir: PathBuf,
    /// With none, the remembered name, or else the host's.
    pub node: Option<String>,
    pub etcd: Option<EtcdConfig>,
    pub git: crate::source::GitAccess,
    pub allowed_signers: Option<PathBuf>,
    pub push: Option<String>,
    pub retention: Retention,
    /// How long a new version of Holdfast has to prove itself. With none, an upgrade is not judged.
    pub upgrade_within: Option<Duration>,
    /// Set for `run`. Without it the node does only what it is asked.
    pub resident: Option<Resident>,
}

#[derive(Clone, Debug)]
pub struct Resident {
    /// With none, the site that was last applied.
    pub site: Option<String>,
    pub replace: bool,
    pub poll: Duration,
    pub resync: Duration,
    /// How long a command or a check may run while a newer revision waits.
    pub cancel_after: Duration,
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    /// An absolute path or a URL. With none, the stored revision.
    pub site: Option<String>,
    pub replace: bool,
    /// List unchanged resources too.
    pub all: bool,
    pub diffs: bool,
    /// A new revision is rolled back unless it is confirmed within this time.
    pub confirm: Option<Duration>,
    /// The agent does not follow the site afterwards.
    pub no_follow: bool,
    /// The site is a copy from another machine, in a directory that will be gone.
    pub sent: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The site has errors. Nothing was touched.
    #[error("{0}")]
    Invalid(crate::site::Diagnostics),
    /// The request cannot be met as it stands. Nothing was touched.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

pub type OnProgress = Arc<dyn Fn(Progress) + Send + Sync>;

/// How a resource is tied to others.
#[derive(Clone, Debug, Default)]
pub struct Edges {
    pub after: Vec<Id>,
    pub before: Vec<Id>,
    pub notifies: Vec<Id>,
    pub notified_by: Vec<Id>,
    pub reads: Vec<String>,
}
