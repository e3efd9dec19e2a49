//! The systemd units that packages ship, which their scripts start, stop, enable and mask.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::run::{self, QUERY_TIMEOUT};
use crate::host::process::Run;
use crate::host::systemd::{self, Systemd};
use crate::host::unit_effects::States;
use crate::host::unit_files;
use crate::host::unit_links::{self, Links};
use crate::model::Cancel;

/// The full names of an installed package's units, those made from init scripts included.
pub fn of(package: &str, cancel: &Cancel) -> Vec<String> {
    // dpkg fails for a package that has no files.
    let files = run::query(&["dpkg-query", "--listfiles", "--", package], QUERY_TIMEOUT, cancel).unwrap_or_default();
    let unit = |path: &Path| {
        let entry = unit_files::entry_of(path).filter(|entry| path.ends_with(entry))?;
        let unit = systemd::full_name(entry);
        (unit == entry || path.starts_with(unit_files::INIT_SCRIPTS)).then_some(unit)
    };
    let mut units: Vec<_> = files.lines().map(Path::new).filter_map(unit).collect();
    units.sort();
    units.dedup();
    units
}

/// Which of these packages' units are active. Without systemd, it knows of none.
pub fn states<'a>(packages: impl Iterator<Item = &'a str>, cancel: &Cancel) -> States {
    let units = packages.flat_map(|package| of(package, cancel));
    Systemd::connect().and_then(|systemd| States::of(&systemd, units)).unwrap_or_default()
}

/// Removes the links, masks and records that a removed package left for its units, as a purge would.
///
/// A real purge would also delete data, which may be older than the package.
pub fn forget(package: &str, units: &[String], cancel: &Cancel) -> Result<()> {
    let gone: Vec<_> = units.iter().filter(|unit| unit_files::main_file(unit).is_none()).cloned().collect();
    if gone.is_empty() {
        return Ok(());
    }
    // Without its records, the helper enables the units anew if the package is ever installed again.
    for verb in ["purge", "unmask"] {
        let mut helper = Run::new(["deb-systemd-helper", verb], QUERY_TIMEOUT);
        helper.argv.extend(gone.iter().cloned());
        helper.env = run::environment();
        helper.env.push(("DPKG_MAINTSCRIPT_PACKAGE".to_owned(), package.to_owned()));
        helper.succeed(cancel)?;
    }
    unit_links::replace(&unit_links::of(&gone), &Links::new())?;
    if systemd::is_running() {
        run::query(&["systemctl", "daemon-reload"], Duration::from_secs(120), cancel)?;
    }
    Ok(())
}
