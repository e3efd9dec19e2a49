//! What can go wrong with a database file, in words that name the file and the way out.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("another process has the database open")]
    Held,
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// A database file as messages speak of it.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub path: PathBuf,
    /// It is the node's own database, not a backup.
    pub live: bool,
}

impl Place {
    pub fn live(path: PathBuf) -> Self {
        Self { path, live: true }
    }

    pub fn backup(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), live: false }
    }

    pub fn damaged(&self, cause: impl ToString) -> Fault {
        Fault::Damaged { place: self.clone(), cause: cause.to_string() }
    }

    pub fn io(&self, error: io::Error) -> Fault {
        if is_full_kind(error.kind()) {
            let directory = self.path.parent().filter(|parent| !parent.as_os_str().is_empty());
            Fault::Full { directory: directory.unwrap_or(".".as_ref()).to_owned() }
        } else {
            Fault::Io { path: self.path.clone(), error }
        }
    }

    fn way_out(&self) -> &'static str {
        if self.live {
            "It was left as it is. Stop the agent and run `holdfast restore BACKUP`. With no backup, move the file \
             away and apply the site again; history, keys and the originals of managed files are then lost"
        } else {
            "Use another backup. A `cp` of a database in use is not one; `holdfast backup FILE` makes one"
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("the disk that holds {} is full (no space left); free some space there", directory.display())]
    Full { directory: PathBuf },
    #[error("cannot use the database {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("the database {} is damaged: {cause}. {}", place.path.display(), place.way_out())]
    Damaged { place: Place, cause: String },
    /// The text says what happened to the open database, and what to do.
    #[error("{0}")]
    Harmed(String),
    #[error(
        "the database {} has format {found}, which is newer than this program's ({known}). It was left as it is; \
         use a newer holdfast",
        path.display()
    )]
    Newer { path: PathBuf, found: u32, known: u32 },
}

pub fn is_full_kind(kind: io::ErrorKind) -> bool {
    matches!(kind, io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

/// Whether the cause is that the database's disk has no room.
pub fn is_full(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| matches!(cause.downcast_ref(), Some(Fault::Full { .. })))
}

/// Carries an error through `Read` or `Write`, for [`from_io`] to take out again.
pub(super) fn into_io(error: anyhow::Error) -> io::Error {
    io::Error::other(Carried(error))
}

pub(super) fn from_io(error: io::Error) -> anyhow::Error {
    error.downcast::<Carried>().map_or_else(Into::into, |carried| carried.0)
}

#[derive(Debug, thiserror::Error)]
#[error("{0:#}")]
struct Carried(anyhow::Error);
