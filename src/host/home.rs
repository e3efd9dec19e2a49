//! A home that `useradd` has just made.

use std::path::Path;

use anyhow::Result;
use walkdir::WalkDir;

use super::fs::{self, Type, Walk};
use super::users::User;

const SKELETON: &str = "/etc/skel";
/// A larger file is taken for the user's own.
const SIZE_LIMIT: u64 = 16 << 20;

/// Removes the home if it is the user's and holds nothing but unchanged copies from the skeleton.
pub fn remove_if_unused(user: &User) -> Result<()> {
    let mut walk = Walk::default();
    if !walk.stat(&user.home)?.is_some_and(|home| home.is == Type::Directory && home.uid == user.uid) {
        return Ok(());
    }
    let mut copies = Vec::new();
    for entry in WalkDir::new(&user.home).contents_first(true) {
        let path = entry?.into_path();
        let model = Path::new(SKELETON).join(path.strip_prefix(&user.home)?);
        let is_copy = match walk.stat(&path)? {
            Some(stat) if stat.is == Type::Directory => path == user.home || model.is_dir(),
            Some(stat) if stat.is == Type::File && stat.size <= SIZE_LIMIT => {
                std::fs::read(model).ok() == Some(walk.read(&path, &stat, SIZE_LIMIT)?)
            }
            _ => false,
        };
        if !is_copy {
            return Ok(());
        }
        copies.push(path);
    }
    copies.iter().try_for_each(|path| fs::remove(path))
}
