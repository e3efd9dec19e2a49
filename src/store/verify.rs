//! Looking for damage: in redb's pages, in each record, and in each blob. Nothing here changes the file.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::blob_tables::{CHUNKS, HEADS};
use super::blobs;
use super::database::{Check, Database};
use super::error::{Fault, Place};
use super::meta::Meta;
use super::transaction::ALL;
use super::{FILE_NAME, Reader, Store, Vault, View};

/// What a sound database holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Verified {
    pub format: u32,
    /// The file's size.
    pub bytes: u64,
    pub records: u64,
    pub blobs: u64,
    /// It holds secrets or sensitive contents, which only `node.key` opens.
    pub needs_key: bool,
}

/// Checks a backup, or a database that no process has open.
pub fn verify(path: &Path) -> Result<Verified> {
    let name = path.display();
    let cannot = || format!("cannot open {name}");
    ensure!(path.metadata().with_context(cannot)?.is_file(), "{name} is not a regular file");
    let file = File::open(path).with_context(cannot)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock_shared() {
        bail!("{name} is in use; `holdfast verify` with no file checks the node's own database");
    }
    let place = Place { path: path.to_owned(), live: path.file_name() == Some(FILE_NAME.as_ref()) };
    verify_file(Arc::new(file), place).map(|(_, verified)| verified)
}

/// Gives the database too, with its writes still held back.
pub(super) fn verify_file(file: Arc<File>, place: Place) -> Result<(Arc<Database>, Verified)> {
    let (database, format) = Database::open(file, place, Check::EveryPage, None)?;
    let verified = contents(&Reader::begin(database.clone(), None)?, format, None)?;
    Ok((database, verified))
}

impl Store {
    /// Checks the file itself, not what is cached of it. Writers wait while its pages are checked.
    pub fn verify(&self) -> Result<Verified> {
        self.write(|_| Ok(()))?;
        let live = self.database()?;
        let check = || {
            let (file, place) = (live.disk.file.clone(), live.place.clone());
            let format = self.between_writes(|| Database::open(file, place, Check::EveryPage, None).map(|it| it.1))?;
            self.read(|view| contents(view, format, Some(self.vault()).filter(|vault| vault.has_key())))
        };
        let verified = check().inspect_err(|_| live.distrust())?;
        self.incident.lock().take_if(|incident| !incident.refuses_writes);
        Ok(verified)
    }
}

fn contents(view: &Reader, format: u32, vault: Option<&Vault>) -> Result<Verified> {
    let mut records = 0;
    // Chunks are read below, as parts of their blobs.
    for name in view.table_names()?.iter().filter(|name| *name != CHUNKS.0) {
        view.table(name, |rows| {
            rows.scan(ALL, false, &mut |_, _| {
                records += 1;
                Ok(true)
            })
        })?;
    }
    view.each(&HEADS, |digest, head| match blobs::is_sound(view, digest, head, vault) {
        Ok(true) => Ok(()),
        Err(error) if error.is::<Fault>() => Err(error),
        // Sealed to a key that the node has since given up.
        Err(error) if error.is::<super::NoKey>() => Ok(()),
        _ => Err(view.database.damaged(format!("the content {:.12} does not match its digest", hex::encode(digest)))),
    })?;
    let bytes = view.database.disk.file.metadata()?.len();
    Ok(Verified { format, bytes, records, blobs: view.count(&HEADS)?, needs_key: Meta::of(view)?.public_key.is_some() })
}
