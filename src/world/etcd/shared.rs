//! What the follower, the writers and the readers of one etcd world share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use tokio::sync::watch;

use super::gateway::Member;
use crate::store::{Store, Table};
use crate::world::EtcdConfig;
use crate::world::subscribers::Subscribers;

/// Present, under the empty key, once the last known values have been read from etcd.
pub const HAS_VALUES: Table<bool> = Table::new("world.etcd-heard");

pub struct Shared {
    pub store: Arc<Store>,
    pub config: EtcdConfig,
    pub root: String,
    pub subscribers: Subscribers,
    pub state: watch::Sender<State>,
    pub heard: AtomicBool,
    /// Until then, readers wait for the first attempt to connect.
    pub first_contact_deadline: Instant,
    /// Something has read a value, so subscribers must be told of what any later connection brings.
    pub read: AtomicBool,
}

#[derive(Clone)]
pub enum State {
    /// For the first time, or again at once after losing a member.
    Connecting,
    /// The database has every change up to `revision`.
    Following {
        member: Arc<Member>,
        revision: u64,
    },
    Down(String),
}

impl State {
    pub fn is_settled(&self) -> bool {
        !matches!(self, Self::Connecting)
    }
}
