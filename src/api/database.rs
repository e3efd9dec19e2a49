//! The database file as a whole.

use super::{Access, Api, Compacted, Result, Verified};
use crate::store::{Backup, Snapshot};

impl Api {
    /// A consistent copy. Call [`Api::backed_up`] once all of it has been handed over.
    pub fn snapshot(&self, access: Access) -> Result<Snapshot> {
        access.require(Access::ReadOnly)?;
        Ok(self.store().snapshot()?)
    }

    pub fn backed_up(&self, backup: &Backup) {
        self.store().record_backup(backup);
    }

    /// It changes nothing, but writers wait for it, so it needs a full token.
    pub fn verify(&self, access: Access) -> Result<Verified> {
        access.require(Access::Full)?;
        Ok(self.store().verify()?)
    }

    pub fn compact(&self, access: Access) -> Result<Compacted> {
        access.require(Access::Full)?;
        Ok(self.store().compact()?)
    }
}
