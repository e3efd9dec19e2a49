//! The blobs that a collection must spare, because a thread may be about to store a reference to them.

use std::collections::HashSet;

use parking_lot::Mutex;

use crate::model::Digest;

#[derive(Default)]
pub(super) struct Recent {
    /// Used since the last collection began. Digests are cut short to save memory; a collision only keeps a blob for
    /// one more round.
    used: Mutex<HashSet<u64>>,
    /// The chunks that are being written and have no head yet.
    importing: Mutex<HashSet<u64>>,
}

/// The first eight bytes of a digest or of a chunk's key.
pub(super) fn prefix(bytes: &[u8]) -> u64 {
    bytes.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

impl Recent {
    pub fn note(&self, digest: &Digest) {
        self.used.lock().insert(prefix(&digest.0));
    }

    pub fn was_used(&self, digest: &Digest) -> bool {
        self.used.lock().contains(&prefix(&digest.0))
    }

    /// Gives the [`prefix`] of each blob that was used since the last call.
    pub fn take_used(&self) -> HashSet<u64> {
        std::mem::take(&mut self.used.lock())
    }

    pub fn begin_import(&self, object: u64) {
        self.importing.lock().insert(object);
    }

    pub fn end_import(&self, object: u64) {
        self.importing.lock().remove(&object);
    }

    pub fn importing(&self) -> HashSet<u64> {
        self.importing.lock().clone()
    }
}
