//! Checking a site for every node in it, on a machine that may be none of them.

use std::sync::Arc;

use serde::Serialize;

use crate::model::{Facts, Rollout};
use crate::site::Diagnostics;
use crate::source::Tree;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Validated {
    /// One for each entry of `nodes`, or one for `*` if the site has none.
    pub nodes: Vec<ValidatedNode>,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ValidatedNode {
    pub pattern: String,
    pub modules: Vec<String>,
    pub resources: usize,
}

/// Checks every entry of `nodes` and every module, used or not.
pub fn validate(tree: Arc<dyn Tree>, facts: &Facts) -> Result<Validated, Diagnostics> {
    todo!()
}

/// Reads the site's `rollout` and nothing else.
pub fn rollout_of(tree: &dyn Tree) -> Result<Option<Rollout>, Diagnostics> {
    todo!()
}
