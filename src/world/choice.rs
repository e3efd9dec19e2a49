//! Which world a database uses. The choice is remembered, so that every command on a node sees the same one.

use std::sync::Arc;

use anyhow::Result;

use super::etcd::{self, Etcd};
use super::local::Local;
use super::{EtcdConfig, World};
use crate::store::{Store, Table, View};

/// Under the empty key. It names files that hold credentials, and never holds any.
const CHOICE: Table<EtcdConfig> = Table::new("world.etcd");

/// With no `etcd`, the world that this database last used.
pub fn open(store: Arc<Store>, etcd: Option<&EtcdConfig>) -> Result<Arc<dyn World>> {
    let remembered = store.read(|view| view.get(&CHOICE, &[]))?;
    let chosen = etcd.map_or_else(|| Ok(remembered.clone()), EtcdConfig::checked)?;
    if chosen != remembered {
        store.write(|writer| {
            if !chosen.as_ref().zip(remembered.as_ref()).is_some_and(|(new, old)| new.is_same_world(old)) {
                etcd::forget(writer)?;
            }
            match &chosen {
                Some(config) => writer.put(&CHOICE, &[], config),
                None => writer.delete(&CHOICE, &[]),
            }
        })?;
    }
    Ok(match chosen {
        Some(config) => Arc::new(Etcd::start(store, config)?),
        None => Arc::new(Local::new(store)),
    })
}
