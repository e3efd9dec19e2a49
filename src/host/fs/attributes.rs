//! Owner, mode and extended attributes, which include ACLs and capabilities.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::XattrFlags;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use super::{Stat, Type, seam};
use crate::model::Mode;

const ACL: &[u8] = b"system.posix_acl_access";
const CAPABILITIES: &[u8] = b"security.capability";
/// These sign the content, and the kernel writes them anew.
const SIGNATURES: [&[u8]; 2] = [b"security.ima", b"security.evm"];

/// What is `None` stays as it is, or gets the system's default on a new object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gid: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Xattr {
    #[serde(with = "serde_bytes")]
    name: Vec<u8>,
    #[serde(with = "serde_bytes")]
    value: Vec<u8>,
}

impl Attributes {
    pub fn of(stat: &Stat) -> Self {
        Self { mode: Some(stat.mode), uid: Some(stat.uid), gid: Some(stat.gid) }
    }

    /// These, with the gaps filled from `other`.
    pub fn or(self, other: Self) -> Self {
        Self { mode: self.mode.or(other.mode), uid: self.uid.or(other.uid), gid: self.gid.or(other.gid) }
    }

    pub fn hold_for(self, stat: &Stat) -> bool {
        self.or(Self::of(stat)) == Self::of(stat)
    }

    /// These, with the gaps filled from the object that they are for.
    pub(super) fn over(self, old: &Stat) -> Self {
        // A set-id bit that its owner chose must not come to stand for another owner.
        let passes_on = |new: Option<u32>, was: u32| old.is == Type::File && new.is_some_and(|id| id != was);
        let lost = u32::from(passes_on(self.uid, old.uid)) << 11 | u32::from(passes_on(self.gid, old.gid)) << 10;
        self.or(Self { mode: Some(Mode::new(old.mode.bits() & !lost)), ..Self::of(old) })
    }

    /// Sets these on `file`. With `xattrs`, it gets those too, and no ACL that it inherited from its directory.
    pub(super) fn set(self, path: &Path, file: &File, xattrs: Option<&[Xattr]>) -> io::Result<()> {
        // In this order, because a change of owner clears set-id bits and capabilities, and an ACL changes the mode.
        if self.uid.is_some() || self.gid.is_some() {
            seam::change(path, || std::os::unix::fs::fchown(file, self.uid, self.gid))?;
        }
        if let Some(xattrs) = xattrs {
            seam::change(path, || set_xattrs(file, xattrs))?;
        }
        match self.mode {
            Some(mode) => seam::change(path, || rustix::fs::fchmod(file, rustix::fs::Mode::from_raw_mode(mode.bits()))),
            None => Ok(()),
        }
    }

    /// Sets these on an object that stays in place.
    pub(super) fn adjust(self, path: &Path, file: &File, old: &Stat) -> io::Result<()> {
        let new = self.over(old);
        if (new.uid, new.gid) == (Some(old.uid), Some(old.gid)) {
            return Self { mode: new.mode, ..Self::default() }.set(path, file, None);
        }
        new.set(path, file, Some(&xattrs(file)?))
    }
}

/// The extended attributes of an open file or directory, sorted.
pub fn xattrs(file: &File) -> io::Result<Vec<Xattr>> {
    let mut names = match rustix::fs::flistxattr_query(file) {
        Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
        size => vec![0; size?],
    };
    let size = rustix::fs::flistxattr(file, &mut names[..])?;
    let mut xattrs = Vec::new();
    for name in names[..size].split(|byte| *byte == 0).filter(|name| !name.is_empty() && !SIGNATURES.contains(name)) {
        let mut value = vec![0; rustix::fs::fgetxattr_query(file, name)?];
        let size = rustix::fs::fgetxattr(file, name, &mut value[..])?;
        value.truncate(size);
        xattrs.push(Xattr { name: name.to_vec(), value });
    }
    xattrs.sort_unstable_by(|a, b| a.name.cmp(&b.name));
    Ok(xattrs)
}

fn set_xattrs(file: &File, wanted: &[Xattr]) -> io::Result<()> {
    let present = xattrs(file)?;
    // The ACL goes last: it may take away the write permission that setting the others needs.
    let (acl, others): (Vec<_>, Vec<_>) = wanted.iter().partition(|xattr| xattr.name == ACL);
    for xattr in others.iter().chain(&acl).filter(|xattr| !present.contains(xattr)) {
        rustix::fs::fsetxattr(file, &xattr.name[..], &xattr.value, XattrFlags::empty()).map_err(|error| {
            let cause = format!("its attribute {} cannot be kept: {error}", xattr.name.escape_ascii());
            io::Error::new(error.kind(), cause)
        })?;
    }
    for name in [ACL, CAPABILITIES] {
        if present.iter().any(|xattr| xattr.name == name) && !wanted.iter().any(|xattr| xattr.name == name) {
            rustix::fs::fremovexattr(file, name)?;
        }
    }
    Ok(())
}
