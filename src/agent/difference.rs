//! Comparing two stored revisions, each as it was declared, with the facts that it had.

use anyhow::{Result, anyhow};

use super::node::Node;
use crate::compile::Preview;
use crate::engine;
use crate::model::RevisionNo;
use crate::preview::{self, Difference};

impl Node {
    /// With no `from`, all of `to` is new.
    pub(super) fn difference(&self, from: Option<RevisionNo>, to: RevisionNo) -> Result<Difference> {
        let old = from.map(|from| self.preview(from)).transpose()?;
        Ok(preview::compare(old.as_ref(), &self.preview(to)?))
    }

    fn preview(&self, number: RevisionNo) -> Result<Preview> {
        let (tree, inputs) = self.engine.revisions.stored(number)?;
        let preview = || Preview::of(tree, &inputs.node, &inputs.facts, &inputs.downloads);
        engine::contain(|| preview().map_err(|errors| anyhow!("revision {number} no longer loads:\n{errors}")))
    }
}
