//! Making a batch of changes: write everything beside its target, sync, rename, sync.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;
use rustix::fs::{AtFlags, FallocateFlags, Gid, OFlags, RenameFlags, Uid};
use rustix::io::Errno;

use super::explain::{explain, is_lack_of_space};
use super::temporary::{self, Version, Writing};
use super::walk::{CAUTIOUSLY, Dir, is_guarded, split};
use super::{Attributes, Raced, Stat, Type, Walk, Xattr, seam, stop_if_cancelled};
use crate::host::accounts::Login;
use crate::host::cores::in_shares;
use crate::host::unit_files;
use crate::model::{Body, Cancel, Mode};

/// Up to this many edits are synced one by one. Syncing a whole filesystem costs the same for any number, but waits
/// for other programs' writes too.
const FEW: usize = 4;

/// Held while a missing parent is made, so that no other thread finds it before it has its owner.
static MAKING_A_PARENT: Mutex<()> = Mutex::new(());

#[derive(Debug)]
pub struct Edit<'a> {
    pub path: &'a Path,
    /// What is there. If that is no longer so, the edit fails with [`Raced`] and destroys nothing.
    pub seen: Option<Stat>,
    pub put: Put,
}

/// What is to be at a path. Missing parents are made, with mode 0755 and the owner that `owner_of_parent` gives.
#[derive(Clone, Debug)]
pub enum Put {
    /// Replaces a file or a link. With no `xattrs`, it gets those of the file that it replaces.
    File { body: Body, attributes: Attributes, xattrs: Option<Vec<Xattr>> },
    /// Replaces a file or a link. A link has no mode.
    Link { target: PathBuf, attributes: Attributes },
    /// Makes a directory, or sets the attributes of the one that is there.
    Directory { attributes: Attributes, xattrs: Option<Vec<Xattr>> },
    /// Leaves a file's content alone.
    Attributes(Attributes),
    /// Removes anything but a directory that has entries.
    Nothing,
    /// Removes a directory if it is empty, and leaves anything else.
    NothingIfEmpty,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Landed {
    /// The file could not be replaced, as when it is a mount point, so it was overwritten.
    pub in_place: bool,
}

/// One result per edit. Directories are made first, and the rest lands in the order given. No path may be given two
/// files or links. systemd has read any unit file among them by the time this returns.
pub fn commit(edits: &[Edit], writing: Writing) -> Vec<Result<Landed>> {
    // No file lies under another, so among files alone the order means nothing.
    let mut results = match edits.iter().all(|edit| matches!(edit.put, Put::File { .. })) {
        true => in_shares(edits, |edits| commit_in_order(edits, writing)),
        false => commit_in_order(edits, writing),
    };
    retry_one_by_one(edits, writing, &mut results);
    // Neither a new owner or mode nor an empty directory changes what a unit does.
    let alters_unit = |edit: &Edit| {
        (edit.is_staged() || matches!(edit.put, Put::Nothing) && edit.seen.is_some())
            && unit_files::entry_of(edit.path).is_some()
    };
    let landed: Vec<_> = edits.iter().zip(&mut results).filter(|(edit, it)| it.is_ok() && alters_unit(edit)).collect();
    if let Err(error) = unit_files::reload_after(landed.iter().map(|(edit, _)| edit.path)) {
        landed.into_iter().for_each(|(_, result)| *result = Err(anyhow!("{error:#}")));
    }
    edits.iter().zip(results).map(|(edit, result)| result.map_err(|error| explain(edit.path, error))).collect()
}

fn commit_in_order(edits: &[Edit], writing: Writing) -> Vec<Result<Landed>> {
    let mut batch = Batch::new(writing, edits.len());
    let stage = |edit: &Edit| {
        stop_if_cancelled(writing.cancel)?;
        // The part of a file that could be written must not take up the room that the next ones need.
        batch.stage(edit).inspect_err(|_| batch.unstage(edit)).map(|()| Landed::default())
    };
    let mut results: Vec<Result<Landed>> = edits.iter().map(stage).collect();
    let staged: Vec<bool> = results.iter().map(Result::is_ok).collect();
    if !batch.few && edits.iter().any(Edit::is_staged) {
        fail_all(&mut results, batch.sync());
    }
    // A directory that was moved during a long write must not receive the file under its new name.
    batch.walk = Walk::default();
    for ((edit, result), staged) in edits.iter().zip(&mut results).zip(staged) {
        if result.is_ok() {
            *result = batch.land(edit);
        }
        if staged && !result.as_ref().is_ok_and(|landed| !landed.in_place) {
            batch.unstage(edit);
        }
    }
    fail_all(&mut results, batch.sync());
    results
}

/// A batch holds both versions of all its files at once. What found no room that way may fit now that the rest has
/// landed, one file after another.
fn retry_one_by_one(edits: &[Edit], writing: Writing, results: &mut [Result<Landed>]) {
    let lacks_space = |result: &Result<Landed>| result.as_ref().is_err_and(is_lack_of_space);
    let mut failed: Vec<usize> = (0..edits.len()).filter(|at| lacks_space(&results[*at])).collect();
    // Files that shrink come first, the cheapest of them first. Of the others, those that give most back come first.
    failed.sort_by_key(|at| match edits[*at].sizes() {
        (old, new) if new <= old => (false, new),
        (old, _) => (true, u64::MAX - old),
    });
    for at in failed {
        let edit = &edits[at];
        if edits.len() > 1 && free_space(edit.path).is_none_or(|free| free >= edit.sizes().1) {
            results[at] = commit_in_order(&edits[at..=at], writing).remove(0);
        }
        // Another name of the file is to keep the content that it has.
        let old = edit.seen.filter(|old| writing.may_overwrite && old.is == Type::File && old.links == 1);
        if let (Some(old), Put::File { body, attributes, xattrs }, true) = (old, &edit.put, lacks_space(&results[at])) {
            let mut batch = Batch::new(writing, 1);
            let unchanged = batch.unchanged(edit.path, &old);
            results[at] =
                unchanged.and_then(|()| batch.overwrite(edit.path, &old, body, *attributes, xattrs.as_deref()));
        }
    }
}

fn free_space(path: &Path) -> Option<u64> {
    let disk = path.ancestors().skip(1).find_map(|parent| rustix::fs::statvfs(parent).ok())?;
    Some(disk.f_bfree.saturating_mul(disk.f_frsize))
}

fn fail_all(results: &mut [Result<Landed>], synced: io::Result<()>) {
    if let Err(error) = synced {
        for result in results.iter_mut().filter(|result| result.is_ok()) {
            *result = Err(io::Error::new(error.kind(), format!("syncing failed: {error}")).into());
        }
    }
}

impl Edit<'_> {
    fn is_staged(&self) -> bool {
        matches!(self.put, Put::File { .. } | Put::Link { .. })
    }

    /// Of the file that it replaces and of the file that it writes.
    fn sizes(&self) -> (u64, u64) {
        match &self.put {
            Put::File { body, .. } => (self.seen.map_or(0, |old| old.size), body.content.len),
            _ => (0, 0),
        }
    }
}

struct Batch<'a> {
    walk: Walk,
    writing: Writing<'a>,
    few: bool,
    /// What the next sync must cover, by device and inode: each directory, or one directory of each filesystem.
    unsynced: BTreeMap<(u64, u64), (PathBuf, File)>,
    /// The last directories that were found to be covered by `unsynced`.
    covered: Vec<Dir>,
}

impl<'a> Batch<'a> {
    fn new(writing: Writing<'a>, edits: usize) -> Self {
        Self { walk: Walk::default(), writing, few: edits <= FEW, unsynced: BTreeMap::new(), covered: Vec::new() }
    }

    fn stage(&mut self, edit: &Edit) -> Result<()> {
        let Edit { path, seen, .. } = *edit;
        if let Some(seen) = seen.filter(|seen| edit.is_staged() && !matches!(seen.is, Type::File | Type::Link)) {
            bail!("{} is {}; move it out of the way", path.display(), seen.is);
        }
        match &edit.put {
            Put::File { .. } if seen.is_some_and(|seen| seen.mounted) => {}
            Put::File { body, attributes, xattrs } => {
                let dir = self.make_parents(path, attributes.uid)?;
                let version = Version::new(&mut self.walk, (path, seen), body, *attributes, xattrs.as_deref())?;
                let file = version.create(path, &dir, &temporary::beside(path), self.writing)?;
                if self.few { seam::sync(path, file)? } else { self.touched(path, &dir)? }
            }
            Put::Link { target, attributes } => {
                let dir = self.make_parents(path, attributes.uid)?;
                let name = temporary::beside(path);
                temporary::afresh(path, &dir, &name, || rustix::fs::symlinkat(target, &dir, &name))?;
                let old = seen.filter(|seen| seen.is == Type::Link);
                let Attributes { uid, gid, .. } = old.map_or(*attributes, |old| attributes.over(&old));
                let uid = uid.map(Uid::from_raw);
                let gid = gid.map(Gid::from_raw);
                seam::change(path, || rustix::fs::chownat(&dir, &name, uid, gid, AtFlags::SYMLINK_NOFOLLOW))?;
                self.touched(path, &dir)?;
            }
            Put::Directory { attributes, xattrs } => self.directory(path, seen, *attributes, xattrs.as_deref())?,
            Put::Attributes(_) | Put::Nothing | Put::NothingIfEmpty => {}
        }
        Ok(())
    }

    fn unstage(&mut self, edit: &Edit) {
        let path = edit.path;
        // The edit's own error is the one to tell, and a sweep removes what this cannot.
        if edit.is_staged()
            && let Ok(dir) = self.walk.parent(path)
            && temporary::unlink(path, &dir, &temporary::beside(path)).is_ok()
        {
            let _ = self.touched(path, &dir);
        }
    }

    fn land(&mut self, edit: &Edit) -> Result<Landed> {
        let Edit { path, seen, .. } = *edit;
        stop_if_cancelled(self.writing.cancel)?;
        match (&edit.put, seen) {
            (Put::File { body, attributes, xattrs }, Some(old)) => {
                self.unchanged(path, &old)?;
                if old.mounted || self.rename(path, RenameFlags::empty())? == Err(Errno::BUSY) {
                    return self.overwrite(path, &old, body, *attributes, xattrs.as_deref());
                }
            }
            (Put::Link { .. }, Some(old)) => {
                self.unchanged(path, &old)?;
                self.rename(path, RenameFlags::empty())??;
            }
            (Put::File { .. } | Put::Link { .. }, None) => match self.rename(path, RenameFlags::NOREPLACE)? {
                // NFS and some others do not know the flag.
                Err(Errno::INVAL) => {
                    ensure!(self.walk.stat(path)?.is_none(), Raced);
                    self.rename(path, RenameFlags::empty())??;
                }
                renamed => renamed?,
            },
            (Put::Attributes(attributes), _) => self.adjust(path, &seen.ok_or(Raced)?, *attributes)?,
            (Put::Nothing, Some(old)) => self.remove(path, &old)?,
            (Put::NothingIfEmpty, _) => self.remove_if_empty(path)?,
            (Put::Nothing, None) | (Put::Directory { .. }, _) => {}
        }
        Ok(Landed::default())
    }

    fn unchanged(&mut self, path: &Path, seen: &Stat) -> Result<()> {
        ensure!(self.walk.stat(path)?.is_some_and(|now| seen.is_untouched(&now)), Raced);
        Ok(())
    }

    /// The inner error is a refusal that the caller may have another way around.
    fn rename(&mut self, path: &Path, flags: RenameFlags) -> Result<Result<(), Errno>> {
        let dir = self.walk.parent(path)?;
        let from = temporary::beside(path);
        let renamed = seam::change(path, || rustix::fs::renameat_with(&dir, &from, &dir, split(path).1, flags));
        match renamed.as_ref().err().and_then(Errno::from_io_error) {
            Some(Errno::EXIST | Errno::NOENT) => bail!(Raced),
            Some(Errno::BUSY) => return Ok(Err(Errno::BUSY)),
            Some(Errno::INVAL) if !flags.is_empty() => return Ok(Err(Errno::INVAL)),
            _ => renamed?,
        }
        Ok(Ok(self.touched(path, &dir)?))
    }

    fn overwrite(
        &mut self,
        path: &Path,
        old: &Stat,
        body: &Body,
        attributes: Attributes,
        xattrs: Option<&[Xattr]>,
    ) -> Result<Landed> {
        let version = Version::new(&mut self.walk, (path, Some(*old)), body, attributes, xattrs)?;
        let file = self.walk.open_with(path, old, OFlags::WRONLY)?;
        // A full disk is found out while the old content is still whole.
        match rustix::fs::fallocate(&file, FallocateFlags::KEEP_SIZE, 0, version.len().max(1)) {
            Ok(()) | Err(Errno::NOTSUP) => {}
            Err(error) => return Err(io::Error::from(error).into()),
        }
        // Stopping half way would leave the file half written.
        let length = version.write(path, &file, Writing { cancel: &Cancel::default(), ..self.writing })?;
        seam::change(path, || file.set_len(length))?;
        version.finish(path, &file)?;
        seam::sync(path, file)?;
        Ok(Landed { in_place: true })
    }

    /// The content may be changing all the while, as a log's does, so only the object's identity is checked.
    fn adjust(&mut self, path: &Path, seen: &Stat, attributes: Attributes) -> Result<()> {
        let dir = self.walk.parent(path)?;
        let file = self.walk.open(path, seen)?;
        let now = Stat::of(&file)?;
        ensure!(
            now.is == Type::Directory || now.links == 1 || is_guarded(&Stat::of(&dir)?),
            "{} is a hard link that another user could have placed, so its owner and mode are left alone; remove it",
            path.display()
        );
        attributes.adjust(path, &file, &now)?;
        let synced = if self.few || now.mounted { seam::sync(path, file) } else { self.touched(path, &dir) };
        Ok(synced?)
    }

    fn remove(&mut self, path: &Path, seen: &Stat) -> Result<()> {
        let Some(now) = self.walk.stat(path)? else { return Ok(()) };
        ensure!(seen.is_untouched(&now), Raced);
        let dir = self.walk.parent(path)?;
        let flags = if seen.is == Type::Directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
        match seam::change(path, || rustix::fs::unlinkat(&dir, split(path).1, flags)) {
            Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => bail!(Raced),
            removed => removed?,
        }
        Ok(self.touched(path, &dir)?)
    }

    fn remove_if_empty(&mut self, path: &Path) -> Result<()> {
        let Some(dir) = self.walk.dir(split(path).0)? else { return Ok(()) };
        let removed = seam::change(path, || rustix::fs::unlinkat(&dir, split(path).1, AtFlags::REMOVEDIR));
        match removed.as_ref().err().and_then(Errno::from_io_error) {
            Some(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR | Errno::NOENT | Errno::BUSY) => return Ok(()),
            _ => removed?,
        }
        Ok(self.touched(path, &dir)?)
    }

    fn directory(
        &mut self,
        path: &Path,
        seen: Option<Stat>,
        attributes: Attributes,
        xattrs: Option<&[Xattr]>,
    ) -> Result<()> {
        // One that has appeared since, perhaps as a parent in this very batch, is as good as one made here.
        match seen.map_or_else(|| self.walk.stat(path), |seen| Ok(Some(seen)))? {
            Some(there) if there.is == Type::Directory => self.adjust(path, &there, attributes),
            Some(there) => bail!("{} is {}, not a directory; move it out of the way", path.display(), there.is),
            None => self.make_directory(path, attributes, xattrs),
        }
    }

    /// `owner` is the one that is declared for the object at the end of the path.
    fn make_parents(&mut self, path: &Path, owner: Option<u32>) -> Result<Dir> {
        let parent = split(path).0;
        if let Some(dir) = self.walk.dir(parent)? {
            return Ok(dir);
        }
        match self.walk.stat(parent)?.map(|there| there.is) {
            None => {
                let holder = self.make_parents(parent, owner)?;
                let _alone = MAKING_A_PARENT.lock();
                match self.make_directory(parent, owner_of_parent(parent, &Stat::of(&holder)?, owner), None) {
                    // Another thread or program has just made it.
                    Err(error) if error.is::<Raced>() => self.touched(parent, &holder)?,
                    made => made?,
                }
            }
            Some(Type::Directory) => {}
            Some(Type::Link) => bail!("{} is a link that leads to no directory; mend or remove it", parent.display()),
            Some(other) => bail!("{} is {other}, not a directory; move it out of the way", parent.display()),
        }
        self.walk.parent(path)
    }

    fn make_directory(&mut self, path: &Path, attributes: Attributes, xattrs: Option<&[Xattr]>) -> Result<()> {
        let parent = self.make_parents(path, attributes.uid)?;
        let name = split(path).1;
        // Never more open than it is to be, and if the power goes now, a parent is already as it should be.
        let bits = attributes.mode.map_or(0o755, |_| 0o700);
        match seam::change(path, || rustix::fs::mkdirat(&parent, name, rustix::fs::Mode::from_raw_mode(bits))) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists && attributes == Attributes::default() => {
                return Ok(self.touched(path, &parent)?);
            }
            Err(error) if error.kind() == ErrorKind::AlreadyExists => bail!(Raced),
            made => made?,
        }
        let dir = open_directory(&parent, name)?;
        // The umask has no say, but the set-group-id bit that it inherits stays.
        let default = Mode::new(0o755 | dir.metadata()?.mode() & 0o2000);
        Attributes { mode: attributes.mode.or(Some(default)), ..attributes }.set(path, &dir, xattrs)?;
        if self.few {
            seam::sync(path, dir)?;
        }
        Ok(self.touched(path, &parent)?)
    }

    /// Notes that something has changed in `dir`, the parent of `path`.
    fn touched(&mut self, path: &Path, dir: &Dir) -> io::Result<()> {
        if self.covered.iter().any(|covered| Rc::ptr_eq(covered, dir)) {
            return Ok(());
        }
        let stat = Stat::of(dir)?;
        let key = (stat.device, if self.few { stat.inode } else { 0 });
        if let std::collections::btree_map::Entry::Vacant(entry) = self.unsynced.entry(key) {
            entry.insert((path.to_owned(), open_directory(dir, ".".as_ref())?));
        }
        // One that the walk has let go of never comes again, and would only hold a descriptor.
        self.covered.retain(|covered| Rc::strong_count(covered) > 1);
        self.covered.push(dir.clone());
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        self.covered.clear();
        std::mem::take(&mut self.unsynced).into_values().try_for_each(|(path, dir)| {
            if self.few { seam::sync(&path, dir) } else { seam::sync_filesystem(&path, dir) }
        })
    }
}

/// A missing parent belongs to the user whose directory it is made in, if it is inside that user's home or is made for
/// something of that user's. As root's, it would keep the user from writing there.
fn owner_of_parent(path: &Path, holder: &Stat, declared_owner: Option<u32>) -> Attributes {
    let in_home = || Login::of(&holder.uid.to_string()).is_ok_and(|login| path.starts_with(login.home));
    if holder.uid != 0 && rustix::process::geteuid().is_root() && (declared_owner == Some(holder.uid) || in_home()) {
        return Attributes { mode: None, uid: Some(holder.uid), gid: Some(holder.gid) };
    }
    Attributes::default()
}

fn open_directory(parent: &Dir, name: &std::ffi::OsStr) -> io::Result<File> {
    Ok(rustix::fs::openat(parent, name, OFlags::DIRECTORY | CAUTIOUSLY, rustix::fs::Mode::empty())?.into())
}
