//! What the engine knows about an upgrade of Holdfast itself.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;

use crate::git::GitAccess;
use crate::host::upgrade::program::Inode;
use crate::host::upgrade::{Trial, TrialDir};

/// What it takes to have an upgrade judged. Only an agent that systemd runs has it.
pub struct Setup {
    pub dir: TrialDir,
    pub unit: String,
    pub program: PathBuf,
    pub within: Duration,
    /// The site that the agent's settings name.
    pub site: Option<String>,
    pub access: GitAccess,
    pub allowed_signers: Option<PathBuf>,
}

/// How things stood when the latest transaction began.
#[derive(Clone)]
pub(super) struct Begun {
    pub inode: Option<Inode>,
    /// There if the judge was started for it.
    pub trial: Option<Trial>,
}

pub struct UpgradeState {
    dir: Option<TrialDir>,
    setup: OnceLock<Setup>,
    pub(super) begun: Mutex<Option<Begun>>,
    on_trial: AtomicBool,
}

impl UpgradeState {
    pub(super) fn new(state_dir: Option<&Path>) -> Self {
        let dir = state_dir.map(TrialDir::of);
        let on_trial = dir.as_ref().is_some_and(TrialDir::has_trial).into();
        Self { dir, setup: OnceLock::new(), begun: Mutex::default(), on_trial }
    }

    pub fn set_up(&self, setup: Setup) {
        let _ = self.setup.set(setup);
    }

    pub(super) fn setup(&self) -> Option<&Setup> {
        self.setup.get()
    }

    /// Whether the database may yet be replaced by a backup. It ends with the verdict, before this process acts on that.
    pub fn is_on_trial(&self) -> bool {
        self.on_trial.load(SeqCst) && self.dir.as_ref().is_some_and(TrialDir::has_trial)
    }

    /// Whether a trial was under way when this process began, and it has yet to act on the verdict.
    pub fn was_started_on_trial(&self) -> bool {
        self.on_trial.load(SeqCst)
    }

    pub(super) fn set_on_trial(&self, on_trial: bool) {
        self.on_trial.store(on_trial, SeqCst);
    }
}
