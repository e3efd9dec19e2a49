//! What a rollback of packages needs, in `packages/` of the state directory.
//!
//! `open/` belongs to the transaction that is under way. It holds the files of the versions that apt replaces, and a
//! ledger of how each package was before. Both are durable before apt runs. The engine's journal cannot hold this,
//! since only apt's last simulation, after the lists are refreshed, tells which packages a run touches.
//! `previous/` holds the files of the last transaction that committed, and `supplied/` those that came from a site.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::dpkg::Database;
use super::{catalog, run};
use crate::host::accounts::Accounts;
use crate::host::packages::manager::{Effect, Installed, Terms};
use crate::host::unit_effects::States;
use crate::model::Cancel;

/// apt's own cache, which `apt-get clean` and the hooks of many images empty at any time.
const ARCHIVES: &str = "/var/cache/apt/archives";
/// apt downloads as the user `_apt`, who cannot enter the state directory.
const DOWNLOADS: &str = "/var/cache/apt/holdfast-downloads";
const LEDGER: &str = "ledger.json";

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// Oldest first.
    pub runs: Vec<Run>,
    /// Packages that are removed for good unless a rollback brings them back, each with the units that it had.
    pub departures: Vec<(String, Vec<String>)>,
}

/// How things were before one run of apt.
#[derive(Serialize, Deserialize)]
pub struct Run {
    pub packages: Vec<Before>,
    /// Of the units of those packages.
    pub units: States,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Before {
    pub name: String,
    pub was: Option<Installed>,
    /// It was not installed, but an earlier installation had left its configuration files.
    pub had_configuration: bool,
    /// The name of the order that the change is due to.
    pub cause: String,
}

pub struct Kept {
    open: PathBuf,
    previous: PathBuf,
    pub supplied: PathBuf,
}

impl Kept {
    pub fn in_dir(state_dir: &Path) -> Self {
        // apt runs in `/`, and tells a file from a name by its slash.
        let top = std::path::absolute(state_dir).unwrap_or_else(|_| state_dir.to_owned()).join("packages");
        Self { open: top.join("open"), previous: top.join("previous"), supplied: top.join("supplied") }
    }

    pub fn of(terms: &Terms) -> Result<Self> {
        terms.state_dir.map(Self::in_dir).context("packages cannot be changed without a state directory")
    }

    /// Each holds one file.
    pub fn supplied_directories(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.supplied).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
    }

    /// The file of this version, if one is at hand.
    pub fn find(&self, database: &Database, name: &str, version: &str) -> Option<PathBuf> {
        let (bare, architecture) = name.split_once(':').unwrap_or((name, database.native()));
        let files = [architecture, "all"].map(|architecture| file_name(bare, version, architecture));
        let others = vec![self.open.clone(), self.previous.clone(), ARCHIVES.into()];
        let directories = [self.supplied_directories(), others].concat();
        directories.iter().flat_map(|dir| files.iter().map(|file| dir.join(file))).find(|path| path.is_file())
    }

    /// Keeps the files of these packages, by downloading them if need be. Those that no source lists are passed over.
    pub fn keep(&self, database: &Database, packages: &[Installed], timeout: Duration, cancel: &Cancel) -> Result<()> {
        let mut missing = Vec::new();
        for package in packages {
            match self.find(database, &package.name, &package.version) {
                Some(file) => share(&file, &self.open)?,
                None => missing.push(package),
            }
        }
        let listed = catalog::listed(&missing.iter().map(|package| &*package.name).collect::<Vec<_>>(), cancel)?;
        missing.retain(|package| listed.contains(&(package.name.clone(), package.version.clone())));
        if missing.is_empty() {
            return Ok(());
        }
        let wanted: Vec<_> = missing.iter().map(|package| format!("{}={}", package.name, package.version)).collect();
        let downloads = Path::new(DOWNLOADS);
        remove_tree(downloads)?;
        fs::create_dir_all(downloads).with_context(|| format!("cannot make {DOWNLOADS}"))?;
        std::os::unix::fs::chown(downloads, Accounts::default().uid("_apt")?, None)?;
        let outcome = run::download(&wanted, downloads, timeout, cancel);
        // From here on `_apt` must not be able to change what root may later install.
        std::os::unix::fs::chown(downloads, Some(0), None)?;
        // After a failure, a file here may be incomplete.
        let outcome =
            outcome.and_then(|()| fs::read_dir(downloads)?.try_for_each(|file| share(&file?.path(), &self.open)));
        remove_tree(downloads).and(outcome)
    }

    /// Keeps the file of a package that `build` makes. It is given a directory to fill, and the path to write.
    pub fn make(
        &self,
        database: &Database,
        package: &Installed,
        build: impl FnOnce(&Path, &Path) -> Result<()>,
    ) -> Result<()> {
        let scratch = self.open.join("scratch");
        let name = format!("{}_{}_{}.deb", package.name, package.version.replace(':', "%3a"), database.native());
        let file = scratch.join(name);
        remove_tree(&scratch)?;
        let made = build(&scratch.join("root"), &file).and_then(|()| share(&file, &self.open));
        remove_tree(&scratch).and(made)
    }

    /// Puts the kept files of the versions that are about to be installed where apt looks before it downloads.
    pub fn offer_to_apt(&self, database: &Database, effects: &[Effect]) {
        for file in effects.iter().filter_map(|effect| self.find(database, &effect.name, effect.to.as_ref()?)) {
            if let Err(error) = share(&file, Path::new(ARCHIVES)) {
                tracing::warn!("apt will have to download a package again: {error:#}");
            }
        }
    }

    pub fn ledger(&self) -> Result<Ledger> {
        let path = self.open.join(LEDGER);
        match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Ledger::default()),
            bytes => (|| Ok::<_, io::Error>(serde_json::from_slice(&bytes?)?))()
                .with_context(|| format!("cannot read {}", path.display())),
        }
    }

    pub fn amend(&self, change: impl FnOnce(&mut Ledger)) -> Result<()> {
        let mut ledger = self.ledger()?;
        change(&mut ledger);
        let bytes = serde_json::to_vec(&ledger)?;
        let path = self.open.join(LEDGER);
        place(&path, |staged| File::create(staged)?.write_all(&bytes))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Deletes what belongs to the transaction.
    pub fn discard(&self) -> Result<()> {
        remove_tree(&self.open)
    }

    /// Keeps the files of the transaction in place of those of the one before it.
    pub fn commit(&self) -> Result<()> {
        remove_tree(&self.previous)?;
        if self.open.exists() {
            fs::rename(&self.open, &self.previous).with_context(|| format!("cannot move {}", self.open.display()))?;
        }
        Ok(())
    }
}

/// As apt names the files in its cache.
pub fn file_name(package: &str, version: &str, architecture: &str) -> String {
    format!("{package}_{}_{architecture}.deb", version.replace(':', "%3a"))
}

/// Gives a directory the same file, as a hard link where that is possible.
fn share(file: &Path, directory: &Path) -> Result<()> {
    let path = directory.join(file.file_name().unwrap_or_default());
    if path.exists() {
        return Ok(());
    }
    place(&path, |staged| fs::hard_link(file, staged).or_else(|_| fs::copy(file, staged).map(drop)))
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Has `fill` make a file beside `path`, and puts that in its place durably.
pub fn place(path: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let staged = path.with_extension("new");
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    // One that a crash left may be a hard link to a file that must not be overwritten.
    let _ = fs::remove_file(&staged);
    fill(&staged)?;
    File::open(&staged)?.sync_all()?;
    fs::rename(&staged, path)?;
    path.ancestors().skip(1).take(3).try_for_each(|directory| File::open(directory)?.sync_all())
}

pub fn remove_tree(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
