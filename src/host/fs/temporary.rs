//! Files written beside their target. Their names follow from the target's, so that a sweep finds what a crash left.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{AtFlags, OFlags};
use rustix::io::Errno;

use super::walk::{CAUTIOUSLY, Dir, split};
use super::{Attributes, Cancellable, Raced, Stat, Type, Walk, Xattr, seam, xattrs};
use crate::model::{Blobs, Body, Cancel, Digest, Mode};

/// The dot hides it from the globs and `run-parts` that gather configuration.
const PREFIX: &str = ".holdfast-";
const DIGITS: usize = 16;

/// Of one length whatever the target's, which may be as long as a name can be.
fn stem(of: &OsStr) -> String {
    [PREFIX, &hex::encode(&Digest::of(of.as_bytes()).0[..DIGITS / 2])].concat()
}

pub(super) fn beside(path: &Path) -> OsString {
    (stem(split(path).1) + ".tmp").into()
}

/// It keeps the target's extension, by which some validators choose a syntax.
fn candidate_for(path: &Path) -> OsString {
    let mut name = OsString::from(stem(path.as_os_str()));
    if let Some(extension) = path.extension().filter(|extension| extension.len() <= 32) {
        name.extend([OsStr::new("."), extension]);
    }
    name
}

/// It is the name of a file that Holdfast is writing.
pub fn is_temporary(name: &OsStr) -> bool {
    let digits = name.as_bytes().strip_prefix(PREFIX.as_bytes()).and_then(|rest| rest.get(..DIGITS));
    digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
}

/// Where a write and a validation of `path` put their files.
pub(super) fn all_for(walk: &mut Walk, path: &Path) -> Result<[PathBuf; 2]> {
    Ok([split(path).0.join(beside(path)), nearest_parent(walk, path)?.join(candidate_for(path))])
}

fn nearest_parent<'a>(walk: &mut Walk, path: &'a Path) -> Result<&'a Path> {
    Ok((0..=walk.missing_parents(path)?).fold(path, |path, _| split(path).0))
}

pub(super) fn unlink(path: &Path, dir: &Dir, name: &OsStr) -> io::Result<()> {
    seam::change(path, || rustix::fs::unlinkat(dir, name, AtFlags::empty()))
}

/// Makes `name` anew, so that nothing left or planted under it is ever written through.
pub(super) fn afresh<T>(path: &Path, dir: &Dir, name: &OsStr, make: impl Fn() -> Result<T, Errno>) -> io::Result<T> {
    match seam::change(path, &make) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            unlink(path, dir, name)?;
            seam::change(path, &make)
        }
        made => made,
    }
}

/// What writing files needs, apart from the files themselves.
#[derive(Clone, Copy)]
pub struct Writing<'a> {
    pub blobs: &'a dyn Blobs,
    pub cancel: &'a Cancel,
    /// Where the disk has no room for a second copy of a file, the file is overwritten in place.
    pub may_overwrite: bool,
}

/// All that a new version of a file is to have.
pub(super) struct Version<'a> {
    body: &'a Body,
    attributes: Attributes,
    xattrs: Option<Vec<Xattr>>,
}

impl<'a> Version<'a> {
    /// What is not given comes from the file that is replaced.
    pub fn new(
        walk: &mut Walk,
        (path, seen): (&Path, Option<Stat>),
        body: &'a Body,
        attributes: Attributes,
        given: Option<&[Xattr]>,
    ) -> Result<Self> {
        let given = given.map(<[Xattr]>::to_vec);
        Ok(match seen.filter(|seen| seen.is == Type::File) {
            Some(old) if given.is_some() => Self { body, attributes: attributes.over(&old), xattrs: given },
            Some(old) => {
                Self { body, attributes: attributes.over(&old), xattrs: Some(xattrs(&walk.open(path, &old)?)?) }
            }
            None => {
                let default = Attributes { mode: Some(Mode::new(0o644)), ..Attributes::default() };
                Self { body, attributes: attributes.or(default), xattrs: given }
            }
        })
    }

    pub fn len(&self) -> u64 {
        self.body.content.len
    }

    pub fn write(&self, path: &Path, mut file: &File, writing: Writing) -> io::Result<u64> {
        let written = seam::change(path, || match &self.body.bytes {
            Some(bytes) => file.write_all(bytes).map(|()| bytes.len() as u64),
            None => {
                let capacity = self.len().clamp(1, 256 << 10) as usize;
                let blob = Cancellable(self.body.open(writing.blobs)?, writing.cancel);
                io::copy(&mut io::BufReader::with_capacity(capacity, blob), &mut file)
            }
        })?;
        Ok(written)
    }

    pub fn finish(&self, path: &Path, file: &File) -> io::Result<()> {
        self.attributes.set(path, file, self.xattrs.as_deref())
    }

    /// Writes it as `name` in `dir`, where nobody else can read it until it has its own mode.
    pub fn create(&self, path: &Path, dir: &Dir, name: &OsStr, writing: Writing) -> io::Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
        let private = rustix::fs::Mode::from_raw_mode(0o600);
        let file = afresh(path, dir, name, || rustix::fs::openat(dir, name, flags | CAUTIOUSLY, private))?.into();
        self.write(path, &file, writing)?;
        self.finish(path, &file)?;
        Ok(file)
    }
}

/// What a file would be, for a validator to read. It lies beside the file, so that relative includes work, and is
/// removed when this is dropped.
pub struct Candidate {
    path: PathBuf,
    dir: Dir,
}

impl Candidate {
    pub fn new(path: &Path, body: &Body, attributes: Attributes, writing: Writing) -> Result<Self> {
        let mut walk = Walk::default();
        let home = nearest_parent(&mut walk, path)?;
        let name = candidate_for(path);
        let seen = walk.stat(path)?;
        let version = Version::new(&mut walk, (path, seen), body, attributes, None)?;
        let candidate = Self { path: home.join(&name), dir: walk.dir(home)?.ok_or(Raced)? };
        let created = version.create(path, &candidate.dir, &name, writing);
        created.map_err(|error| super::explain::explain(path, error.into())).context("cannot try the new content")?;
        Ok(candidate)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        // If this fails, the next validation or sweep of the same file removes it.
        let _ = unlink(&self.path, &self.dir, split(&self.path).1);
    }
}
