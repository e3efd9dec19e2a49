//! The apply cache: when a resource need not be observed.
//!
//! An entry says that one rendering was verified against one object. The fingerprint is taken before the observation
//! that verifies it, and only once the clock has passed the object's change time, so any later edit must alter it.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::records::ONLY;
use crate::host::boot::boot_id;
use crate::host::fs::Fingerprint;
use crate::model::{Description, Digest, RevisionNo};
use crate::store::{Store, Table, View};

pub const SEEN: Table<Seen> = Table::new("cache.seen");
pub const NO_OP: Table<NoOp> = Table::new("cache.quiet");
const BOOT: Table<String> = Table::new("cache.boot");

/// What was last seen of one resource, in this boot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    /// The digest of the description that the mirror was given, so that it is not given again.
    pub told: u64,
    pub entry: Option<Digest>,
}

/// Every resource of a revision was converged and cached, with these paths and this digest of their fingerprints.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct NoOp {
    pub revision: RevisionNo,
    /// Each ends with a NUL.
    #[serde(with = "serde_bytes")]
    pub paths: Vec<u8>,
    pub objects: Digest,
}

pub fn description_digest(module: &str, description: &Description) -> u64 {
    let parts = description.iter().flat_map(|(field, value)| [field.as_bytes(), value.as_bytes()]);
    let [a, b, c, d, e, f, g, h, ..] = Digest::of_parts(parts.chain([module.as_bytes()])).0;
    u64::from_le_bytes([a, b, c, d, e, f, g, h])
}

/// The entry for a resource that was verified as this object. With no settled fingerprint there is none.
pub fn entry(
    module: &str,
    rendered: &Digest,
    object: Option<&Fingerprint>,
    accounts: Option<&Digest>,
) -> Option<Digest> {
    let bytes = object.filter(|object| object.settled())?.to_bytes();
    Some(Digest::of_parts([module.as_bytes(), &rendered.0, &bytes, accounts.map_or(&[], |digest| &digest.0)]))
}

/// Changes whenever a user's or group's name may have come to mean another id.
pub fn accounts() -> Digest {
    Digest::of_parts(["/etc/passwd", "/etc/group"].map(|path| std::fs::read(path).unwrap_or_default()))
}

pub fn is_of_this_boot(store: &Store) -> Result<bool> {
    let boot = store.read(|view| view.get(&BOOT, ONLY))?;
    Ok(boot.is_some() && boot == boot_id().ok())
}

/// Empties a cache from an earlier boot, when device and inode numbers may have meant other things. Where boots cannot
/// be told apart, as with no `/proc`, the cache lasts for one process.
pub fn keep_within_boot(store: &Store) -> Result<()> {
    if is_of_this_boot(store)? {
        return Ok(());
    }
    store.write_lazily(|writer| {
        writer.clear(&SEEN)?;
        writer.clear(&NO_OP)?;
        writer.put(&BOOT, ONLY, &boot_id().unwrap_or_default())
    })
}
