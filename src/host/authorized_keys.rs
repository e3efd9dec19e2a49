//! A user's `~/.ssh/authorized_keys`. Its owner controls the way to it, so no link there is followed.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::fs::{self, Attributes, Put, Stat, Type, Walk};
use super::users::User;
use crate::model::Mode;

const LIMIT: u64 = 16 << 20;

#[derive(Clone, Default)]
pub struct KeyFile {
    /// `None` if there is no file.
    pub bytes: Option<Vec<u8>>,
    /// sshd would not use it, or somebody else could change it.
    pub exposed: bool,
    /// What is there in place of a file.
    pub link: Option<Link>,
    /// The home is another user's or anybody can write it, so sshd ignores the file.
    pub home_exposed: bool,
}

/// It keeps its owner, since a link of root's is trusted where a user's is not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    target: PathBuf,
    uid: u32,
    gid: u32,
}

impl Link {
    pub fn restore(&self, home: &Path) -> Result<()> {
        let attributes = Attributes { mode: None, uid: Some(self.uid), gid: Some(self.gid) };
        fs::put(&path(home), Put::Link { target: self.target.clone(), attributes }).map(drop)
    }
}

impl fmt::Debug for KeyFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} keys", self.keys().len())
    }
}

pub fn path(home: &Path) -> PathBuf {
    home.join(".ssh/authorized_keys")
}

/// The lines that are keys, each with single spaces up to where it has quoted options.
pub fn keys_in(text: &str) -> BTreeSet<String> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    let tidy = |line: &str| {
        if line.contains('"') { line.to_owned() } else { line.split_whitespace().collect::<Vec<_>>().join(" ") }
    };
    lines.filter(|line| !line.is_empty() && !line.starts_with('#')).map(tidy).collect()
}

pub fn text_of(keys: &BTreeSet<String>) -> Vec<u8> {
    keys.iter().flat_map(|key| [key.as_bytes(), b"\n"]).flatten().copied().collect()
}

impl KeyFile {
    pub fn read(user: &User) -> Result<Self> {
        let (mut walk, path) = (Walk::default(), path(&user.home));
        let Some(stat) = walk.stat(&path)? else { return Ok(Self::default()) };
        match stat.is {
            Type::File => {}
            Type::Link => {
                let link = Some(Link { target: walk.target(&path)?, uid: stat.uid, gid: stat.gid });
                return Ok(Self { link, exposed: true, ..Self::default() });
            }
            other => bail!("{} is not a file but {}", path.display(), other.word()),
        }
        let readable = stat.uid == user.uid || stat.mode.bits() & 0o004 != 0;
        let (_, dir) = walk.resolve(&user.home.join(".ssh"))?;
        let loose = |stat: &Stat| stat.mode.bits() & 0o022 != 0 || ![0, user.uid].contains(&stat.uid);
        let exposed = !readable || loose(&stat) || dir.as_ref().is_some_and(loose);
        // Debian's sshd lets the user's own group write the home.
        let (_, home) = walk.resolve(&user.home)?;
        let home_exposed = home.is_some_and(|home| home.mode.bits() & 0o002 != 0 || ![0, user.uid].contains(&home.uid));
        Ok(Self { bytes: Some(walk.read(&path, &stat, LIMIT)?), exposed, link: None, home_exposed })
    }

    pub fn keys(&self) -> BTreeSet<String> {
        keys_in(&String::from_utf8_lossy(self.bytes.as_deref().unwrap_or_default()))
    }
}

/// Makes the home and `.ssh` too if they are missing. `None` removes the file.
pub fn write(user: &User, bytes: Option<&[u8]>) -> Result<()> {
    let Some(bytes) = bytes else { return fs::remove(&path(&user.home)) };
    let owned = |mode| Attributes { mode: Some(Mode::new(mode)), uid: Some(user.uid), gid: Some(user.gid) };
    if Walk::default().stat(&user.home)?.is_none() {
        fs::put(&user.home, Put::Directory { attributes: owned(0o750), xattrs: None })?;
    }
    let (dir, _) = Walk::default().resolve(&user.home.join(".ssh"))?;
    fs::put(&dir, Put::Directory { attributes: owned(0o700), xattrs: None })?;
    fs::write(&path(&user.home), bytes, owned(0o600)).map(drop)
}
