//! Kernel parameters: their values now, and the one file that sets them at boot.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::fs::{self, Attributes};

/// Named so as to be read after `99-sysctl.conf`, since the last value counts.
pub const BOOT_FILE: &str = "/etc/sysctl.d/99-zz-holdfast.conf";
const HEADING: &str = "# Written by Holdfast from the site's `sysctl` section. Edits are undone.\n";

/// Turns `a.b/c` into `a/b.c` and back: a dot in an interface's name is written as a slash among dots.
pub fn swap_separators(key: &str) -> String {
    key.chars()
        .map(|c| {
            if c == '.' {
                '/'
            } else if c == '/' {
                '.'
            } else {
                c
            }
        })
        .collect()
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

pub fn at_boot() -> Result<BTreeMap<String, String>> {
    let bytes = fs::read(Path::new(BOOT_FILE), 64 << 20)?.unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let settings =
        text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])).filter_map(|l| l.split_once('='));
    Ok(settings.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned())).collect())
}

/// Sets keys in the file, or with `None` takes them out. The file goes with its last key.
pub fn set_at_boot<'a>(edits: impl IntoIterator<Item = (&'a str, Option<&'a str>)>) -> Result<()> {
    let before = at_boot()?;
    let mut after = before.clone();
    for (key, value) in edits {
        match value {
            Some(value) => after.insert(key.to_owned(), value.to_owned()),
            None => after.remove(key),
        };
    }
    if after == before {
        return Ok(());
    }
    if after.is_empty() {
        return fs::remove(Path::new(BOOT_FILE));
    }
    let lines: String = after.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    fs::write(Path::new(BOOT_FILE), format!("{HEADING}{lines}").as_bytes(), Attributes::default()).map(drop)
}
