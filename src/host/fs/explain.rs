//! Turning the bare error of a system call into a message that names its subject and, where there is one, its remedy.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use rustix::io::Errno;

/// `None` if the error already has a message of its own around it.
fn bare_kind(error: &anyhow::Error) -> Option<ErrorKind> {
    let outermost = error.chain().next()?;
    outermost.downcast_ref::<io::Error>().map(io::Error::kind).or(outermost.downcast_ref::<Errno>().map(|it| it.kind()))
}

pub(super) fn is_lack_of_space(error: &anyhow::Error) -> bool {
    matches!(bare_kind(error), Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

pub(super) fn explain(path: &Path, error: anyhow::Error) -> anyhow::Error {
    let shown = path.display();
    let disk = || mount_point(path).display().to_string();
    match bare_kind(&error) {
        _ if is_lack_of_space(&error) => {
            anyhow!("cannot write {shown}: no space is left on the disk mounted at {}; free some", disk())
        }
        Some(ErrorKind::ReadOnlyFilesystem) => anyhow!("cannot change {shown}: the disk at {} is read-only", disk()),
        Some(ErrorKind::ResourceBusy) => anyhow!("cannot change {shown}: it is a mount point; unmount it"),
        Some(ErrorKind::PermissionDenied) if rustix::process::geteuid().is_root() => {
            anyhow!("cannot change {shown}: {error}; see with lsattr whether it or its directory is immutable")
        }
        Some(_) => error.context(format!("cannot change {shown}")),
        None => error,
    }
}

fn mount_point(path: &Path) -> PathBuf {
    let real = path.ancestors().find_map(|path| path.canonicalize().ok()).unwrap_or_default();
    let device = |path: &Path| path.metadata().ok().map(|metadata| metadata.dev());
    real.ancestors().take_while(|above| device(above) == device(&real)).last().unwrap_or(path).to_owned()
}
