//! A private repository that holds what was fetched. It can be thrown away at any time, and is whenever it is damaged.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use git2::{Oid, Repository};

use super::leftovers::clear_leftovers;
use super::library::{self, is_damage};

/// The config of Holdfast's own repositories. Redirects are off, because one to another host would carry the token.
pub const CONFIG: &str = "[core]\n\trepositoryformatversion = 0\n\tbare = true\n\
                          [http]\n\tfollowRedirects = false\n\
                          [pack]\n\tdeltaCacheSize = 4m\n\twindowMemory = 16m\n";

/// While it lives, no other thread or process changes the repository.
pub struct Cache {
    dir: PathBuf,
    lock: File,
}

impl Drop for Cache {
    // A child between fork and exec shares the descriptor, so closing it would not be enough.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl Cache {
    /// Waits until no other thread or process has the cache.
    pub fn lock(dir: &Path) -> Result<Self> {
        let lock = DirBuilder::new().recursive(true).mode(0o700).create(dir).and_then(|()| File::open(dir));
        let lock = lock.and_then(|lock| lock.lock().map(|()| lock));
        Ok(Self { dir: dir.join("cache.git"), lock: lock.with_context(|| format!("cannot use {}", dir.display()))? })
    }

    /// Clears what killed fetches left in every cache under `dir` that is not in use, whether or not it is used again.
    pub fn clear_leftovers_under(dir: &Path) {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
            if entry.file_name() != "cache.git" {
                if entry.file_type().is_ok_and(|found| found.is_dir()) {
                    Self::clear_leftovers_under(&entry.path());
                }
            } else if let Some(lock) = File::open(dir).ok().filter(|lock| lock.try_lock().is_ok()) {
                clear_leftovers(&entry.path());
                let _ = lock.unlock();
            }
        }
    }

    /// Runs `work`, and once more on an empty repository if it meets damage.
    pub fn with<T>(&self, mut work: impl FnMut(Repository) -> Result<T>) -> Result<T> {
        if let Ok(repo) = library::open(&self.dir) {
            clear_leftovers(&self.dir);
            match work(repo) {
                Err(error) if is_damage(&error) => tracing::debug!("emptying {}: {error:#}", self.dir.display()),
                done => return done,
            }
        }
        self.clear()?;
        for dir in ["objects/pack", "refs"] {
            fs::create_dir_all(self.dir.join(dir))?;
        }
        fs::write(self.dir.join("config"), CONFIG)?;
        fs::write(self.dir.join("HEAD"), "ref: refs/kept/0\n")?;
        work(library::open(&self.dir)?)
    }

    pub fn clear(&self) -> Result<()> {
        Ok(remove(&self.dir)?)
    }

    /// Has the cache that holds this repository emptied before its next use. Needs no lock.
    pub fn condemn(repo: &Repository) {
        let _ = fs::remove_file(repo.path().join("HEAD"));
    }

    /// Opens the cache in `dir` only to look at it.
    pub fn peek(dir: &Path) -> Result<Repository> {
        library::open(&dir.join("cache.git"))
    }

    /// Names the commits that the next fetch tells the remote of. Writes nothing if they are the same.
    pub fn keep(&self, commits: impl Iterator<Item = Oid>) -> Result<()> {
        let text: String = commits.enumerate().map(|(index, commit)| format!("{commit} refs/kept/{index}\n")).collect();
        let (path, beside) = (self.dir.join("packed-refs"), self.dir.join("packed-refs.new"));
        if fs::read_to_string(&path).unwrap_or_default() != text {
            fs::write(&beside, text)?;
            fs::rename(beside, path)?;
        }
        Ok(())
    }

    /// The first commit that [`Self::keep`] last named in `dir`.
    pub fn first_kept(dir: &Path) -> Option<Oid> {
        Self::peek(dir).ok()?.refname_to_id("refs/kept/0").ok()
    }

    /// The number of packs, and their bytes.
    pub fn size(&self) -> (usize, u64) {
        let files = fs::read_dir(self.pack_dir()).into_iter().flatten().flatten();
        let packs = files.filter(|file| file.path().extension().is_some_and(|extension| extension == "pack"));
        packs.fold((0, 0), |(count, bytes), pack| (count + 1, bytes + pack.metadata().map_or(0, |meta| meta.len())))
    }

    /// Leaves one pack, with `tip` and its history.
    pub fn repack(&self, repo: &Repository, tip: Oid) -> Result<()> {
        let (mut builder, mut walk) = (repo.packbuilder()?, repo.revwalk()?);
        walk.push(tip)?;
        builder.insert_walk(&mut walk)?;
        builder.write(&self.pack_dir(), 0)?;
        let kept = builder.name()?.context("the pack has no name")?;
        Ok(self.delete_packs(|name| !name.contains(kept))?)
    }

    fn delete_packs(&self, doomed: impl Fn(&str) -> bool) -> io::Result<()> {
        let files = fs::read_dir(self.pack_dir()).into_iter().flatten().flatten();
        files.filter(|file| doomed(&file.file_name().to_string_lossy())).try_for_each(|file| remove(&file.path()))
    }

    fn pack_dir(&self) -> PathBuf {
        self.dir.join("objects/pack")
    }
}

/// Deletes whatever is at the path, if anything.
pub fn remove(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => fs::remove_dir_all(path),
        Ok(_) => fs::remove_file(path),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error),
    }
}
