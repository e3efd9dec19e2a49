//! Files, directories and links on the host.
//!
//! Every operation is relative to the open descriptor of a parent that [`Walk`] reached without following a link that
//! a less privileged user could have placed, and none follows a link in the last component. [`commit`] makes every
//! change: what it reports done is durable, and a file is never seen half written.

mod attributes;
mod cancellable;
mod commit;
mod explain;
mod fingerprint;
#[cfg(test)]
pub mod power_cut;
mod seam;
mod stat;
mod temporary;
#[cfg(test)]
mod tests;
mod walk;

use std::path::Path;

use anyhow::{Context, Result};

pub use self::attributes::{Attributes, Xattr, xattrs};
pub use self::cancellable::{Cancellable, stop_if_cancelled};
pub use self::commit::{Edit, Landed, Put, commit};
pub use self::fingerprint::{Fingerprint, wait_for_tick};
pub use self::stat::{Identity, Raced, Stat, Type};
pub use self::temporary::{Candidate, Writing, is_temporary};
pub use self::walk::Walk;
use crate::model::{Blobs, Body, Cancel, Content};

/// The bytes of a regular file, through links that can be trusted; `None` if nothing is there.
pub fn read(path: &Path, limit: u64) -> Result<Option<Vec<u8>>> {
    let mut walk = Walk::default();
    let (real, stat) = walk.resolve(path)?;
    stat.map(|stat| walk.read(&real, &stat, limit)).transpose()
}

/// As [`read`], for UTF-8.
pub fn read_text(path: &Path, limit: u64) -> Result<Option<String>> {
    let text = read(path, limit)?.map(String::from_utf8).transpose();
    text.ok().with_context(|| format!("{} is not UTF-8 text", path.display()))
}

/// Makes one change to whatever is at `path` now. A [`Put::File`] must have its bytes at hand.
pub fn put(path: &Path, put: Put) -> Result<Landed> {
    let seen = Walk::default().stat(path)?;
    commit(&[Edit { path, seen, put }], Writing { blobs: &NoBlobs, cancel: &Cancel::default(), may_overwrite: false })
        .remove(0)
}

/// Replaces or creates one file, with its parents.
pub fn write(path: &Path, bytes: &[u8], attributes: Attributes) -> Result<Landed> {
    put(path, Put::File { body: Body::inline(bytes), attributes, xattrs: None })
}

/// Removes a file, a link or an empty directory, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    put(path, Put::Nothing).map(drop)
}

/// Removes what an interrupted write or validation of `path` left behind.
pub fn sweep(path: &Path) -> Result<()> {
    let mut walk = Walk::default();
    for temporary in temporary::all_for(&mut walk, path)? {
        if walk.stat(&temporary)?.is_some() {
            remove(&temporary)?;
        }
    }
    Ok(())
}

struct NoBlobs;

impl Blobs for NoBlobs {
    fn open(&self, _: &Content) -> std::io::Result<Box<dyn std::io::Read + Send + '_>> {
        Err(std::io::ErrorKind::NotFound.into())
    }
}
