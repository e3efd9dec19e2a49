//! What a site says about a node and its modules, apart from resources.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Digest, ModuleName, Window};

/// What templates see as `facts`.
pub type Facts = BTreeMap<String, serde_json::Value>;

/// Site-wide settings, with this node's own laid over them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub on_failure: OnFailure,
    pub changes_allowed: bool,
    pub reboot_after: Option<Timestamp>,
    /// Zero turns it off. Settings that are not set are left out, so that they change no revision's digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifeline: Option<Duration>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<Window>,
    /// The node's report to the fleet holds the output of what failed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub report_output: bool,
    /// A program and its arguments; a line for the shell is already `sh -c LINE`.
    pub before: Option<Vec<String>>,
    pub rollout: Option<Rollout>,
    /// The node's public keys, as the site has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            on_failure: OnFailure::Rollback,
            changes_allowed: true,
            reboot_after: None,
            lifeline: None,
            window: None,
            report_output: false,
            before: None,
            rollout: None,
            key: None,
        }
    }
}

pub const DEFAULT_SILENT_AFTER: Duration = Duration::from_secs(15 * 60);

impl Settings {
    pub fn silent_after(&self) -> Duration {
        self.rollout.as_ref().map_or(DEFAULT_SILENT_AFTER, |rollout| rollout.silent_after)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnFailure {
    Rollback,
    Keep,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollout {
    /// Names or globs. Nodes in no wave go last.
    pub waves: Vec<Vec<String>>,
    pub soak: Duration,
    pub silent_after: Duration,
    pub max_silent: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Module {
    pub name: ModuleName,
    /// Of everything that it declares, as declared.
    pub declared: Digest,
    /// Of its unrendered templates and the vars that they use. A module with templates is provisioned.
    pub templates: Option<Digest>,
    /// Another program places its templated files.
    pub external: bool,
}

/// The fields of every resource that the engine acts on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    pub timeout: Option<Duration>,
    pub enforce: bool,
    pub keep: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { timeout: None, enforce: true, keep: false }
    }
}
