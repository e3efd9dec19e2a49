//! The files of `mirror.git`. Only the process that holds the database writes them, so no lock is taken or obeyed.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::pack::{Finished, ObjectId};
use crate::git::{CONFIG, remove};

/// A file's length and modification time: enough to see that something else wrote it.
type Stamp = Option<[i64; 3]>;

/// One pack of the mirror, as it was when it was written.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pack {
    name: String,
    pub level: Level,
    pub commits: u64,
    /// The size of the pack and its index.
    pub bytes: u64,
    stamps: [Stamp; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Level {
    /// As committed, with no deltas.
    Fresh,
    /// Several fresh packs in one. It needs the packs before it.
    Merged,
    /// It needs no other pack, so all before it can be deleted.
    Whole,
}

pub struct Bare {
    pub dir: PathBuf,
    pub branch: String,
}

impl Bare {
    /// Repairs the directories, `HEAD` and `config`, and removes stale locks. It writes nothing when all is well.
    pub fn lay_out(&self) -> Result<()> {
        for dir in
            ["", "objects", "objects/pack", "refs", "refs/heads", "refs/heads/state"].map(|dir| self.dir.join(dir))
        {
            if !dir.is_dir() {
                remove(dir.components().as_path())?;
                fs::create_dir(dir)?;
            }
        }
        let head = format!("ref: {}\n", self.branch);
        if self.read("HEAD") != head {
            self.replace("HEAD", &head)?;
        }
        if !self.read("config").contains("bare = true") {
            self.replace("config", CONFIG)?;
        }
        for locked in ["HEAD", "packed-refs", "shallow", &self.branch] {
            remove(&self.dir.join(format!("{locked}.lock")))?;
        }
        Ok(())
    }

    /// Deletes all that is in the repository. The directory stays, since it may be a link or a mount.
    pub fn wipe(&self) -> Result<()> {
        self.sweep("", |_| false)?;
        self.lay_out()
    }

    pub fn tip(&self) -> Option<ObjectId> {
        ObjectId::from_hex(self.read(&self.branch).trim())
    }

    /// Not synced: the store knows the tip, and a lost or empty ref is written again.
    pub fn set_tip(&self, tip: ObjectId) -> Result<()> {
        self.replace(&self.branch, &format!("{tip}\n"))
    }

    /// The commits at which the history is cut off, as git's `shallow` file lists them.
    pub fn cuts(&self) -> String {
        self.read("shallow")
    }

    pub fn set_cuts(&self, cuts: &str) -> Result<()> {
        if cuts.is_empty() { Ok(remove(&self.dir.join("shallow"))?) } else { self.replace("shallow", cuts) }
    }

    pub fn pack_dir(&self) -> PathBuf {
        self.dir.join("objects/pack")
    }

    /// Durable when it returns. Git sees a pack by its index, so that goes in last.
    pub fn add(&self, finished: &Finished) -> Result<Pack> {
        let unfinished = self.pack_dir().join("tmp_pack");
        for (path, bytes) in self.files_of(&finished.name).iter().zip([&finished.pack, &finished.index]) {
            let written = File::create(&unfinished).and_then(|mut file| file.write_all(bytes));
            written.and_then(|()| fs::rename(&unfinished, path)).inspect_err(|_| drop(remove(&unfinished)))?;
        }
        self.seal(&finished.name, Level::Fresh, finished.commits)
    }

    /// Syncs a pack that is in place, and describes it.
    pub fn seal(&self, name: &str, level: Level, commits: u64) -> Result<Pack> {
        let files = self.files_of(name);
        for path in files.iter().chain([&self.pack_dir()]) {
            File::open(path)?.sync_all()?;
        }
        let stamps = files.map(|path| stamp(&path));
        let bytes = stamps.iter().flatten().map(|[len, ..]| len.unsigned_abs()).sum();
        Ok(Pack { name: name.to_owned(), level, commits, bytes, stamps })
    }

    /// Whether there is anything to read, which spares starting libgit2 for a mirror that was deleted.
    pub fn has_objects(&self) -> bool {
        walkdir::WalkDir::new(self.dir.join("objects")).into_iter().flatten().any(|entry| entry.file_type().is_file())
    }

    pub fn still_has(&self, pack: &Pack) -> bool {
        self.files_of(&pack.name).map(|path| stamp(&path)) == pack.stamps
    }

    /// Deletes every object that is not in one of these packs, and whatever else could refer to one.
    pub fn keep_only(&self, packs: &[Pack]) -> Result<()> {
        let files: Vec<_> = packs.iter().flat_map(|pack| self.files_of(&pack.name)).collect();
        self.sweep("objects/pack", |path| files.iter().any(|file| file == path))?;
        let kept = [self.pack_dir(), self.dir.join(&self.branch)];
        for dir in ["objects", "refs", "refs/heads", "refs/heads/state"] {
            self.sweep(dir, |path| kept.iter().any(|kept| kept.starts_with(path)))?;
        }
        ["packed-refs", "logs"].iter().try_for_each(|name| Ok(remove(&self.dir.join(name))?))
    }

    fn sweep(&self, dir: &str, keep: impl Fn(&Path) -> bool) -> io::Result<()> {
        for entry in fs::read_dir(self.dir.join(dir))? {
            let path = entry?.path();
            if !keep(&path) {
                remove(&path)?;
            }
        }
        Ok(())
    }

    fn files_of(&self, pack: &str) -> [PathBuf; 2] {
        ["pack", "idx"].map(|extension| self.pack_dir().join(format!("pack-{pack}.{extension}")))
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.dir.join(name)).unwrap_or_default()
    }

    fn replace(&self, name: &str, text: &str) -> Result<()> {
        let (beside, path) = (self.dir.join("holdfast.new"), self.dir.join(name));
        fs::write(&beside, text)?;
        if path.is_dir() {
            remove(&path)?;
        }
        Ok(fs::rename(beside, path)?)
    }
}

fn stamp(path: &Path) -> Stamp {
    fs::metadata(path).ok().map(|meta| [meta.size().cast_signed(), meta.mtime(), meta.mtime_nsec()])
}
