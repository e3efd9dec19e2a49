//! The files that systemd units are made of, and keeping systemd up to date when Holdfast changes one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

use super::process::Run;
use super::systemd;
use crate::model::Cancel;

const DIRECTORIES: [&str; 5] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
];
/// systemd makes a unit of each script here that has none.
pub const INIT_SCRIPTS: &str = "/etc/init.d";
/// One file for each unit file or directory of drop-ins that Holdfast has changed since the boot. It holds the time of
/// the change, in microseconds of the monotonic clock, which is how systemd tells when a unit started.
const CHANGE_TIMES: &str = "/run/holdfast-unit-changes";
/// The firewall's drop-in. It is no reason to restart nftables, which would empty other programs' tables, so it does not
/// count as a change. The name sorts after an admin's `override.conf`.
pub const FIREWALL_DROP_IN: &str = "/etc/systemd/system/nftables.service.d/zz-holdfast.conf";

/// The names of a unit's file and of its directories of drop-ins, those of its template included.
fn entry_names(unit: &str) -> Vec<String> {
    let Some((stem, ending)) = unit.rsplit_once('.') else { return Vec::new() };
    let prefix = stem.split('@').next().unwrap_or(stem);
    let mut names = vec![unit.to_owned(), format!("{unit}.d")];
    if stem.len() > prefix.len() + 1 {
        names.extend([format!("{prefix}@.{ending}"), format!("{prefix}@.{ending}.d")]);
    }
    names.extend(prefix.match_indices('-').map(|(at, _)| format!("{}.{ending}.d", &prefix[..=at])));
    names
}

/// Every place where the unit's file and its drop-ins may be.
pub fn places(unit: &str) -> Vec<PathBuf> {
    let names = entry_names(unit);
    DIRECTORIES.iter().flat_map(|directory| names.iter().map(|name| Path::new(directory).join(name))).collect()
}

/// The file that systemd would load for a unit, were it not masked.
pub fn main_file(unit: &str) -> Option<PathBuf> {
    let names = entry_names(unit).into_iter().filter(|name| !name.ends_with(".d"));
    let mut paths = names.flat_map(|name| DIRECTORIES.map(|directory| Path::new(directory).join(&name)));
    paths.find(|path| path.is_file())
}

/// The files whose `[Install]` sections count for a unit, in the order in which they are read.
pub fn in_effect(unit: &str) -> Vec<PathBuf> {
    let is_own = |name: &String| name.ends_with(".d") && !name.contains("-.");
    let mut drop_ins = BTreeMap::new();
    for name in entry_names(unit).into_iter().filter(is_own) {
        let directories =
            DIRECTORIES.iter().filter_map(|directory| fs::read_dir(Path::new(directory).join(&name)).ok());
        for file in directories.flatten().flatten().filter(|file| file.path().extension() == Some("conf".as_ref())) {
            drop_ins.entry(file.file_name()).or_insert_with(|| file.path());
        }
    }
    main_file(unit).into_iter().chain(drop_ins.into_values()).collect()
}

/// Has systemd read its files again if any of these changed paths is among them.
pub fn reload_after<'a>(changed: impl Iterator<Item = &'a Path>) -> Result<()> {
    let entries: Vec<_> = changed.filter(|path| *path != Path::new(FIREWALL_DROP_IN)).filter_map(entry_of).collect();
    if entries.is_empty() || !systemd::is_running() {
        return Ok(());
    }
    let now = clock_gettime(ClockId::Monotonic);
    let microseconds = now.tv_sec * 1_000_000 + now.tv_nsec / 1_000;
    fs::create_dir_all(CHANGE_TIMES)
        .and_then(|()| {
            entries
                .iter()
                .try_for_each(|entry| fs::write(Path::new(CHANGE_TIMES).join(entry), microseconds.to_string()))
        })
        .with_context(|| format!("cannot write in {CHANGE_TIMES}"))?;
    daemon_reload().context("systemd did not read the changed unit files")
}

/// Has systemd read all its files again, fstab among them.
pub fn daemon_reload() -> Result<()> {
    // Unlike the bus, `systemctl` also works on a host without D-Bus, where a site may still place unit files.
    Run::new(["systemctl", "daemon-reload"], Duration::from_secs(120)).succeed(&Cancel::default()).map(drop)
}

/// The name, directly in one of systemd's directories, that a path is at or under.
pub fn entry_of(path: &Path) -> Option<&str> {
    let text = path.to_str().filter(|text| text.contains("/systemd/") || text.starts_with(INIT_SCRIPTS))?;
    let mut directories = DIRECTORIES.iter().chain([&INIT_SCRIPTS]);
    let below = directories.find_map(|directory| text.strip_prefix(directory)?.strip_prefix('/'))?;
    below.split('/').next()
}

/// Whether Holdfast has changed the unit's file or drop-ins since this time on the monotonic clock.
pub fn changed_since(unit: &str, microseconds: u64) -> bool {
    let changed_at = |name: &String| fs::read_to_string(Path::new(CHANGE_TIMES).join(name)).ok()?.parse::<u64>().ok();
    entry_names(unit).iter().filter_map(changed_at).any(|time| time > microseconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_is_made_of_its_own_files_and_its_templates() {
        let places = places("wg-quick@wg0.service");
        for name in ["wg-quick@wg0.service.d", "wg-quick@.service", "wg-quick@.service.d", "wg-.service.d"] {
            assert!(places.contains(&Path::new("/etc/systemd/system").join(name)), "{name}");
        }
    }

    #[test]
    fn only_what_systemd_loads_counts_as_a_unit_file() {
        for (path, entry) in [
            ("/etc/systemd/system/a.service", Some("a.service")),
            ("/lib/systemd/system/a.timer.d/b.conf", Some("a.timer.d")),
            ("/etc/init.d/old", Some("old")),
            ("/etc/systemd/system", None),
            ("/etc/systemd/system.conf", None),
            ("/srv/etc/systemd/system/a.service", None),
        ] {
            assert_eq!(entry_of(Path::new(path)), entry, "{path}");
        }
    }
}
