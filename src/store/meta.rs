//! What a database says about itself: its format, its machine, its key and its past.

use std::fs;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Table, View, Writer};
use crate::model::Digest;

/// `MIGRATIONS[n]` takes format `n + 1` to `n + 2`.
const MIGRATIONS: [fn(&mut Writer) -> Result<()>; 0] = [];

pub(super) const FORMAT: u32 = MIGRATIONS.len() as u32 + 1;

/// Every format keeps this table and its one record as they are, so that any version can tell what it has opened.
pub(super) const FORMATS: Table<u32> = Table::new("store.format");
const META: Table<Meta> = Table::new("store.meta");

pub(super) fn format(view: &impl View) -> Result<Option<u32>> {
    view.get(&FORMATS, b"")
}

pub(super) fn initialise(writer: &mut Writer) -> Result<()> {
    writer.put(&FORMATS, b"", &FORMAT)?;
    Meta::update(writer, |meta| meta.machine = Some(this_machine()))
}

pub(super) fn migrate(writer: &mut Writer, from: u32) -> Result<()> {
    if from < FORMAT {
        MIGRATIONS.iter().skip(from.saturating_sub(1) as usize).try_for_each(|migration| migration(writer))?;
        writer.put(&FORMATS, b"", &FORMAT)?;
    }
    Ok(())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Meta {
    /// The machine on which the `machine.` tables were written.
    pub machine: Option<Digest>,
    /// The key that sealed data and keyed digests in here belong to.
    pub public_key: Option<String>,
    pub last_backup: Option<Timestamp>,
    pub version_floor: u64,
}

impl Meta {
    pub fn of(view: &impl View) -> Result<Self> {
        Ok(view.get(&META, b"")?.unwrap_or_default())
    }

    pub fn update(writer: &mut Writer, change: impl FnOnce(&mut Self)) -> Result<()> {
        let mut meta = Self::of(writer)?;
        change(&mut meta);
        writer.put(&META, b"", &meta)
    }
}

/// A digest, because machine-id(5) asks that the id itself not leave the machine. Containers often have no id.
pub(super) fn this_machine() -> Digest {
    let id = fs::read_to_string("/etc/machine-id").unwrap_or_default();
    let system = rustix::system::uname();
    let name = if id.trim().is_empty() { system.nodename().to_bytes() } else { id.trim().as_bytes() };
    Digest::of_parts([b"holdfast machine", name])
}
