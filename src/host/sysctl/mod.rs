//! Kernel parameters: their values now, how they bear on each other, and the file that sets them at boot.

pub mod boot_file;
pub mod coupling;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use self::coupling::Values;

/// Turns `a.b/c` into `a/b.c` and back: a dot in an interface's name is written as a slash among dots.
fn swap_separators(key: &str) -> String {
    let swap = |c| match c {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    key.chars().map(swap).collect()
}

/// A key as `sysctl -a` prints it, whether it is written so or as a path.
pub fn dotted(key: &str) -> String {
    let is_path = key.chars().find(|c| matches!(c, '.' | '/')) == Some('/');
    if is_path { swap_separators(key) } else { key.to_owned() }
}

fn path(key: &str) -> PathBuf {
    Path::new("/proc/sys").join(swap_separators(key))
}

/// With single spaces where the kernel prints tabs. `None` if the kernel has no such key.
pub fn get(key: &str) -> Result<Option<String>> {
    match std::fs::read(path(key)) {
        Ok(bytes) => Ok(Some(String::from_utf8_lossy(&bytes).split_whitespace().collect::<Vec<_>>().join(" "))),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path(key).display())),
    }
}

pub fn set(key: &str, value: &str) -> Result<()> {
    let opened = std::fs::File::options().write(true).open(path(key));
    match opened.and_then(|mut file| file.write_all(format!("{value}\n").as_bytes())) {
        Ok(()) => Ok(()),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            bail!("this kernel has no such key; check the spelling, or load its module first")
        }
        Err(error) if error.kind() == ErrorKind::InvalidInput => bail!("the kernel does not accept the value"),
        Err(error) => Err(error).with_context(|| format!("cannot write {}", path(key).display())),
    }
}

/// The present values of those of `keys` that the kernel has.
pub fn values(keys: impl IntoIterator<Item = String>) -> Result<Values> {
    keys.into_iter().filter_map(|key| get(&key).transpose().map(|value| Ok((key, value?)))).collect()
}

/// The keys of this host's interfaces that writing `key` may overwrite.
pub fn overwritten_by(key: &str) -> Vec<String> {
    let table = coupling::overwritten_table(key).map(|table| path(&table));
    let entries = table.into_iter().flat_map(std::fs::read_dir).flatten().flatten();
    let names = entries.map(|entry| swap_separators(&entry.file_name().to_string_lossy()));
    names.flat_map(|name| coupling::overwritten_in(key, &name)).collect()
}

/// Writes those of `earlier` that the kernel still has, and that differ.
pub fn put_back(earlier: &Values) -> Result<()> {
    for (key, value) in earlier {
        if get(key)?.is_some_and(|now| now != *value) {
            set(key, value).with_context(|| format!("cannot put {key} back"))?;
        }
    }
    Ok(())
}
