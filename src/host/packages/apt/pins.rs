//! The files that keep `apt upgrade` and unattended upgrades from moving a package off its declared version.
//!
//! A hold would do for an exact version, but would also keep back the fixes that a version such as `1.22.*` allows.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempDir;

use super::syntax::without_zero_epoch;
use crate::host::fs::{self, Attributes};
use crate::model::Mode;

const PARTS: &str = "/etc/apt/preferences.d";
/// apt goes by the first pin that matches a version, so these sort before the host's own.
const PREFIX: &str = "00-holdfast-version-";
const SIZE_LIMIT: u64 = 1 << 20;
const VERSION_LINE: &str = "Pin: version ";

/// apt passes over a file with `+` in its name.
pub fn path(package: &str) -> PathBuf {
    let encode = |letter: char| match letter {
        _ if letter.is_ascii_alphanumeric() || ".-".contains(letter) => letter.to_string(),
        _ => format!("_{:x}", u32::from(letter)),
    };
    Path::new(PARTS).join(format!("{PREFIX}{}.pref", package.chars().map(encode).collect::<String>()))
}

pub fn is_pin(path: &Path) -> bool {
    path.strip_prefix(PARTS).is_ok_and(|name| name.as_os_str().as_encoded_bytes().starts_with(PREFIX.as_bytes()))
}

/// Raising the one version is not enough: unattended-upgrades falls back on any that has a priority of 100 or more.
pub fn text(package: &str, version: &str) -> String {
    let package = [":all", ":any", ":native"].iter().find_map(|it| package.strip_suffix(it)).unwrap_or(package);
    let stanza = |version, priority| format!("Package: {package}\n{VERSION_LINE}{version}\nPin-Priority: {priority}\n");
    format!(
        "# Holdfast keeps upgrades within the version that the site declares, and repairs changes to this file.\n{}\n{}",
        stanza(without_zero_epoch(version), 500),
        stanza("*", -1)
    )
}

/// The version that a file's text allows.
pub fn version_in(text: &str) -> Option<&str> {
    text.lines().find_map(|line| line.strip_prefix(VERSION_LINE))
}

pub fn read(package: &str) -> Result<Option<String>> {
    Ok(fs::read(&path(package), SIZE_LIMIT)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// Makes a package's file hold this text, or be gone.
pub fn set(package: &str, text: Option<&str>) -> Result<()> {
    let readable = Attributes { mode: Some(Mode::new(0o644)), ..Attributes::default() };
    match text {
        _ if read(package)?.as_deref() == text => Ok(()),
        Some(text) => fs::write(&path(package), text.as_bytes(), readable).map(drop),
        None => fs::remove(&path(package)),
    }
}

/// The host's preferences less these pins. Holdfast's own runs of apt go by the revision that they apply, while the pins
/// are still those of the one before.
pub struct Unpinned(Option<TempDir>);

impl Unpinned {
    pub fn new() -> Result<Self> {
        let all = std::fs::read_dir(PARTS).into_iter().flatten().flatten();
        let (pins, others): (Vec<_>, Vec<_>) = all.partition(|entry| is_pin(&entry.path()));
        if pins.is_empty() {
            return Ok(Self(None));
        }
        let directory = tempfile::tempdir_in("/run").or_else(|_| tempfile::tempdir());
        let directory = directory.context("cannot make a temporary directory")?;
        for other in others {
            std::os::unix::fs::symlink(other.path(), directory.path().join(other.file_name()))?;
        }
        Ok(Self(Some(directory)))
    }

    /// What to tell apt, for as long as this lives.
    pub fn option(&self) -> Option<String> {
        self.0.as_ref().map(|directory| format!("-oDir::Etc::PreferencesParts={}", directory.path().display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_has_a_file_of_its_own_that_apt_reads() {
        assert_eq!(path("g++:i386"), Path::new("/etc/apt/preferences.d/00-holdfast-version-g_2b_2b_3ai386.pref"));
        assert_ne!(path("g+"), path("g_2b"));
        assert!(is_pin(&path("nginx")) && !is_pin(Path::new("/etc/apt/preferences.d/holdfast-version-nginx.pref")));
        assert_eq!(version_in(&text("nginx:any", "0:1.22.*")), Some("1.22.*"));
    }
}
