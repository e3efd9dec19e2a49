//! A user's `~/.ssh/authorized_keys`. Its owner controls the way to it, so no link there is followed.

use std::collections::BTreeSet;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::fs::{self, Attributes, Put, Stat, Type, Walk};
use super::users::{Database, User};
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
    pub permissions: Permissions,
}

/// The owners and modes of `.ssh` and of the key file. `None` for one that is not there.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Permissions {
    directory: Option<Attributes>,
    file: Option<Attributes>,
}

impl Permissions {
    pub fn had_no_directory(&self) -> bool {
        self.directory.is_none()
    }

    /// Makes the file and `.ssh` as they were, with these bytes in the file. A link in its place is left alone.
    pub fn restore(&self, home: &Path, bytes: Option<&[u8]>) -> Result<()> {
        let path = path(home);
        let now = Walk::default().stat(&path)?.filter(|stat| stat.is == Type::File);
        if let Some((attributes, bytes)) = self.file.zip(bytes) {
            if now.is_none_or(|now| !attributes.hold_for(&now)) || fs::read(&path, LIMIT)?.as_deref() != Some(bytes) {
                fs::write(&path, bytes, attributes)?;
            }
        } else if now.is_some() {
            fs::remove(&path)?;
        }
        match (Walk::default().resolve(&home.join(".ssh"))?, self.directory) {
            ((directory, Some(now)), Some(attributes)) if !attributes.hold_for(&now) => {
                fs::put(&directory, Put::Directory { attributes, xattrs: None }).map(drop)
            }
            ((_, Some(_)), None) => fs::put(&home.join(".ssh"), Put::NothingIfEmpty).map(drop),
            _ => Ok(()),
        }
    }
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

pub fn keys_at(path: &Path) -> Result<BTreeSet<String>> {
    Ok(keys_in(&String::from_utf8_lossy(&fs::read(path, LIMIT)?.unwrap_or_default())))
}

/// Some key is not tied to a command, as cloud images tie root's to one that only names the user to log in as.
pub fn open_a_shell(keys: &BTreeSet<String>) -> bool {
    keys.iter().any(|key| !key.to_ascii_lowercase().contains("command=\""))
}

pub fn text_of(keys: &BTreeSet<String>) -> Vec<u8> {
    keys.iter().flat_map(|key| [key.as_bytes(), b"\n"]).flatten().copied().collect()
}

impl KeyFile {
    pub fn read(user: &User) -> Result<Self> {
        let mut walk = Walk::default();
        let path = path(&user.home);
        let stat = walk.stat(&path)?;
        let (_, directory) = walk.resolve(&user.home.join(".ssh"))?;
        let mut permissions = Permissions { directory: directory.as_ref().map(Attributes::of), file: None };
        let Some(stat) = stat else { return Ok(Self { permissions, ..Self::default() }) };
        match stat.is {
            Type::File => permissions.file = Some(Attributes::of(&stat)),
            Type::Link => {
                let link = Some(Link { target: walk.target(&path)?, uid: stat.uid, gid: stat.gid });
                return Ok(Self { bytes: None, exposed: true, link, permissions });
            }
            other => bail!("{} is not a file but {}", path.display(), other.word()),
        }
        // sshd opens the file with the user's rights. `access` is the permission bit for others.
        let unfit = |stat: &Stat, access: u32| {
            let needed = match stat {
                _ if stat.uid == user.uid => access << 6,
                _ if stat.gid == user.gid => access << 3,
                _ => access,
            };
            let mode = stat.mode.bits();
            mode & needed == 0 || mode & 0o022 != 0 || ![0, user.uid].contains(&stat.uid)
        };
        let exposed = unfit(&stat, 0o4) || directory.is_some_and(|directory| unfit(&directory, 0o1));
        Ok(Self { bytes: Some(walk.read(&path, &stat, LIMIT)?), exposed, link: None, permissions })
    }

    pub fn keys(&self) -> BTreeSet<String> {
        keys_in(&String::from_utf8_lossy(self.bytes.as_deref().unwrap_or_default()))
    }
}

/// What about a user's home makes sshd ignore the key file in it.
pub fn home_fault(database: &Database, user: &User, strict_modes: bool) -> Result<Option<&'static str>> {
    let (_, Some(home)) = Walk::default().resolve(&user.home)? else { return Ok(None) };
    // Debian's sshd lets a group write the home if the user is its only member.
    let group_is_the_user = || {
        let listed = database.groups_with(home.gid).flat_map(|group| &group.members).map(String::as_str);
        let members: Vec<_> = listed.chain(database.users_in(home.gid)).collect();
        let is_the_user = |name: &&str| database.user(name).is_some_and(|member| member.uid == user.uid);
        !members.is_empty() && members.iter().all(is_the_user)
    };
    Ok(if !strict_modes {
        None
    } else if ![0, user.uid].contains(&home.uid) {
        Some("is another user's")
    } else if home.mode.bits() & 0o002 != 0 {
        Some("can be written by anybody")
    } else if home.mode.bits() & 0o020 != 0 && !group_is_the_user() {
        Some("can be written by a group that is not the user's alone")
    } else {
        None
    })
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
