//! An object as it was at a path, and the edit that makes it so again.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{clear_digest, digest};
use crate::host::fs::{self, Attributes, Cancellable, Put, Stat, Type, Walk, Xattr};
use crate::model::{Body, Content};
use crate::resource::Cx;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Was {
    Nothing,
    File {
        content: Content,
        attributes: Attributes,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        xattrs: Vec<Xattr>,
    },
    Link {
        target: ByteBuf,
        attributes: Attributes,
    },
    Directory {
        attributes: Attributes,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        xattrs: Vec<Xattr>,
    },
    /// The object stays, and only these attributes of it are managed.
    Attributes(Attributes),
}

pub fn to_bytes(path: &Path) -> ByteBuf {
    ByteBuf::from(path.as_os_str().as_bytes())
}

pub fn to_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

/// The file has these very bytes.
pub fn holds(cx: &Cx, walk: &mut Walk, (path, stat): (&Path, &Stat), content: &Content) -> Result<bool> {
    Ok(stat.size == content.len && digest(cx, walk, path, stat)? == clear_digest(cx, content)?)
}

impl Was {
    /// All of the object, with a file's bytes kept unless they are `stored` already. A FIFO, a socket or a device
    /// cannot be kept, and counts as nothing.
    pub fn whole(
        cx: &Cx,
        walk: &mut Walk,
        (path, stat): (&Path, &Stat),
        stored: Option<Content>,
        sensitive: bool,
    ) -> Result<Self> {
        let attributes = Attributes::of(stat);
        Ok(match stat.is {
            Type::File => {
                let file = walk.open(path, stat)?;
                let content = stored.map_or_else(|| cx.keeper.keep(&mut Cancellable(&file, cx.cancel), sensitive), Ok);
                let content = content.with_context(|| format!("cannot keep a copy of {}", path.display()))?;
                Self::File { content, attributes, xattrs: fs::xattrs(&file)? }
            }
            Type::Directory => Self::Directory { attributes, xattrs: fs::xattrs(&walk.open(path, stat)?)? },
            Type::Link => Self::Link { target: to_bytes(&walk.target(path)?), attributes },
            Type::Fifo | Type::Socket | Type::Device => Self::Nothing,
        })
    }

    /// Those attributes of the object that are declared.
    pub fn managed(stat: &Stat, wanted: Attributes) -> Self {
        let Attributes { mode, uid, gid } = wanted;
        // A change of a file's owner clears its set-id bits, which then have to come back with it.
        let set_id = stat.is == Type::File && stat.mode.bits() & 0o6000 != 0 && (uid.is_some() || gid.is_some());
        let mode = (mode.is_some() || set_id).then_some(stat.mode);
        Self::Attributes(Attributes { mode, uid: uid.and(Some(stat.uid)), gid: gid.and(Some(stat.gid)) })
    }

    pub fn content(&self) -> Option<Content> {
        match self {
            Self::File { content, .. } => Some(*content),
            _ => None,
        }
    }

    /// What makes the path so again, if anything is needed. `own` is what the resource itself puts there.
    pub fn put(&self, cx: &Cx, walk: &mut Walk, path: &Path, now: Option<Stat>, own: Type) -> Result<Option<Put>> {
        let now_a = |is| now.filter(|now| now.is == is);
        Ok(match self {
            // It goes with the parents that were made for it, if it is empty.
            Self::Nothing if own == Type::Directory => None,
            Self::Nothing => now_a(own).map(|_| Put::Nothing),
            Self::File { content, attributes, xattrs } => match now_a(Type::File) {
                Some(now) if holds(cx, walk, (path, &now), content)? => {
                    (!attributes.hold_for(&now)).then_some(Put::Attributes(*attributes))
                }
                _ => Some(Put::File {
                    body: Body::blob(*content),
                    attributes: *attributes,
                    xattrs: Some(xattrs.clone()),
                }),
            },
            Self::Link { target, attributes } => match now_a(Type::Link) {
                Some(now) if attributes.hold_for(&now) && to_bytes(&walk.target(path)?) == *target => None,
                _ => Some(Put::Link { target: to_path(target).into(), attributes: *attributes }),
            },
            Self::Directory { attributes, xattrs } => match now_a(Type::Directory) {
                Some(now) if attributes.hold_for(&now) => None,
                _ => Some(Put::Directory { attributes: *attributes, xattrs: Some(xattrs.clone()) }),
            },
            Self::Attributes(attributes) => {
                now_a(own).filter(|now| !attributes.hold_for(now)).map(|_| Put::Attributes(*attributes))
            }
        })
    }
}
