//! The database: the only code that names redb.
//!
//! One process holds a state directory at a time. What a read returns is what was written, or an error; a file that is
//! damaged or newer than this program is reported and left as it is. After a failed write the store reopens by itself.

mod backup;
mod blob_tables;
mod blobs;
mod collect;
mod database;
mod disk;
mod error;
mod handle;
mod harm;
pub mod history;
mod in_progress;
pub mod keys;
mod lock;
mod meta;
mod open;
mod recent;
mod record;
mod rescue;
mod reserve;
mod restore;
mod retention;
pub mod scratch;
mod sealing;
pub mod signing;
mod stamp;
#[cfg(test)]
mod tests;
mod transaction;
mod vault;
mod verify;

pub use backup::{Backup, Compacted, Snapshot};
pub use error::{OpenError, is_full, is_full_kind};
pub use handle::Store;
pub use harm::Incident;
pub use lock::{FILE_NAME, holder, is_being_written_again};
pub use record::Table;
pub use restore::{RestoreError, restore};
pub use sealing::{Sealer, Secret};
pub use transaction::{Reader, View, Writer};
pub use vault::{NoKey, Vault};
pub use verify::{Verified, verify};
