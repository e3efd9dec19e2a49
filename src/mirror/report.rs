//! `node.yaml`: what a node tells the fleet about itself.

use serde::{Deserialize, Serialize};

use crate::inventory::DeliveryState;
use crate::model::RevisionNo;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeState {
    pub node: String,
    /// The revision in force.
    pub revision: Option<RevisionNo>,
    /// The site's commit in force.
    pub commit: Option<String>,
    pub ready: bool,
    pub delivery: DeliveryState,
    /// Only its first line is published.
    pub reason: Option<String>,
    /// The site's commit that `delivery` is about. After a rollback or a refusal it is not the one in force, and a
    /// commit that changes nothing for this node still counts as delivered.
    pub delivery_commit: Option<String>,
    pub holding: Option<Holding>,
}

/// A newer commit that the node has seen and does not take yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub commit: String,
    pub reason: String,
}
