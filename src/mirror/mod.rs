//! The state of the node as git commits, derived from the store.
#![allow(unused_variables)]

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::model::{Description, Id, ModuleName, RevisionNo, What};
use crate::store::Writer;

/// What one store transaction has to tell the mirror.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// Batches of one pass carry the same number. Passes may interleave.
    pub pass: u64,
    /// The last of its pass. A crash may leave a pass without one.
    pub ends_pass: bool,
    pub revision: Option<RevisionNo>,
    /// As found, before any change. Most of it may be what the mirror has already.
    pub found: Vec<Observation>,
    pub changes: Vec<Mirrored>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    pub id: Id,
    pub module: ModuleName,
    /// `None` takes the resource out of the mirror.
    pub state: Option<Description>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mirrored {
    pub after: Observation,
    pub what: What,
    pub summary: String,
    pub seq: u64,
    pub at: jiff::Timestamp,
}

/// Puts a batch in the outbox, as part of the caller's transaction.
pub fn enqueue(writer: &mut Writer, batch: &Batch) -> Result<()> {
    todo!()
}

pub struct Mirror;
