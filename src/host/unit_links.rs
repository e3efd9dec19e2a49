//! The links that make a unit start at boot: systemd's, and those in `/etc/rc?.d` for an init script.
//!
//! `systemctl disable` removes every link to a unit, whoever made it, and `systemctl enable` makes only those of the
//! unit's `[Install]` section. One does not undo the other, so a rollback puts back the links themselves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::process::Run;
use super::unit_files::{self, INIT_SCRIPTS};
use crate::model::Cancel;

const UNIT_LINKS: &str = "/etc/systemd/system";
const RUNLEVELS: &str = "0123456S";

/// Each link's path, with its target.
pub type Links = BTreeMap<PathBuf, PathBuf>;

/// The links that enable these units or give them other names. Masks are not among them.
pub fn of(units: &[String]) -> Links {
    if units.is_empty() {
        return Links::new();
    }
    let runlevels = RUNLEVELS.chars().map(|level| format!("/etc/rc{level}.d"));
    let entries = runlevels.chain([UNIT_LINKS.to_owned()]).flat_map(|top| WalkDir::new(top).max_depth(2)).flatten();
    let links = entries.filter_map(|entry| Some((entry.path().to_owned(), fs::read_link(entry.path()).ok()?)));
    links.filter(|(path, target)| units.iter().any(|unit| leads_to(path, target, unit))).collect()
}

fn leads_to(path: &Path, target: &Path, unit: &str) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    if path.starts_with(UNIT_LINKS) {
        target != Path::new("/dev/null") && (name == unit || target.ends_with(unit))
    } else {
        name.starts_with(['S', 'K'])
            && name.get(3..).is_some_and(|script| unit.strip_suffix(".service") == Some(script))
    }
}

/// The link makes another unit want or require this one, as opposed to naming it.
pub fn is_dependency(link: &Path) -> bool {
    link.parent().and_then(Path::parent) == Some(Path::new(UNIT_LINKS))
}

/// The link by which a unit file outside systemd's directories is known, as `systemctl link` makes it.
pub fn own(unit: &str) -> Option<(PathBuf, PathBuf)> {
    let path = own_path(unit);
    fs::read_link(&path).ok().map(|target| (path, target))
}

/// Where [`own`] is, and where an alias that `systemctl enable` makes is.
pub fn own_path(unit: &str) -> PathBuf {
    Path::new(UNIT_LINKS).join(unit)
}

/// For a service with an init script: whether that starts at boot, by the test that `systemctl is-enabled` applies.
pub fn init_script_is_enabled(unit: &str) -> Option<bool> {
    Path::new(INIT_SCRIPTS).join(unit.strip_suffix(".service")?).is_file().then(|| {
        let starts = |link: &str| link.starts_with("/etc/rc5.d/S") || link.starts_with("/etc/rcS.d/S");
        of(&[unit.to_owned()]).keys().filter_map(|link| link.to_str()).any(starts)
    })
}

/// Runs `systemctl`, since only that also tells `update-rc.d`. The caller reloads systemd.
pub fn set_enabled(unit: &str, enabled: bool, timeout: Duration, cancel: &Cancel) -> Result<()> {
    let verb = if enabled { "enable" } else { "disable" };
    Run::new(["systemctl", "--no-reload", "--no-ask-password", verb, "--", unit], timeout).succeed(cancel).map(drop)
}

pub fn all_lead_somewhere(links: &Links) -> bool {
    links.iter().all(|(path, target)| path.with_file_name(target).exists())
}

/// Removes and makes links, so that `now` becomes `wanted`.
pub fn replace(now: &Links, wanted: &Links) -> Result<()> {
    for (path, _) in now.iter().filter(|(path, target)| wanted.get(*path) != Some(target)) {
        remove(path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    for (path, target) in wanted.iter().filter(|(path, target)| now.get(*path) != Some(target)) {
        make(path, target).with_context(|| format!("cannot make the link {}", path.display()))?;
    }
    Ok(())
}

fn remove(link: &Path) -> io::Result<()> {
    let directory = link.parent().unwrap_or(link);
    fs::remove_file(link)?;
    File::open(directory)?.sync_all()?;
    if is_dependency(link) {
        // As `systemctl disable` does. It fails unless the directory is empty.
        let _ = fs::remove_dir(directory);
    }
    Ok(())
}

/// What has taken the link's place, such as a mask, stays.
fn make(link: &Path, target: &Path) -> io::Result<()> {
    let directory = link.parent().unwrap_or(link);
    fs::create_dir_all(directory)?;
    match symlink(target, link) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        made => made.and_then(|()| File::open(directory)?.sync_all()),
    }
}

/// What a unit's `[Install]` section asks for. Names with specifiers in them are left out.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Install {
    wanted_by: Vec<String>,
    required_by: Vec<String>,
    /// The units that are enabled and disabled together with this one.
    pub also: Vec<String>,
}

impl Install {
    pub fn read(unit: &str) -> Self {
        let mut install = Self::default();
        for file in unit_files::in_effect(unit) {
            install.take(&fs::read_to_string(file).unwrap_or_default());
        }
        install
    }

    fn take(&mut self, text: &str) {
        let joined = text.replace("\\\n", " ");
        let mut inside = false;
        for line in joined.lines().map(str::trim) {
            if line.starts_with('[') {
                inside = line == "[Install]";
            }
            let Some((key, value)) = line.split_once('=').filter(|_| inside) else { continue };
            let list = match key.trim_end() {
                "WantedBy" => &mut self.wanted_by,
                "RequiredBy" => &mut self.required_by,
                "Also" => &mut self.also,
                _ => continue,
            };
            if value.is_empty() && key.trim_end() != "Also" {
                list.clear();
            }
            let names = value.split_whitespace().map(|name| name.trim_matches(['"', '\'']));
            list.extend(names.filter(|name| name.contains('.') && !name.contains(['%', '/'])).map(str::to_owned));
        }
    }

    /// `systemctl enable` would make another unit depend on this one.
    pub fn lacks_links(&self, unit: &str) -> bool {
        let wants = self.wanted_by.iter().map(|other| format!("{other}.wants"));
        let requires = self.required_by.iter().map(|other| format!("{other}.requires"));
        wants.chain(requires).any(|directory| !Path::new(UNIT_LINKS).join(directory).join(unit).is_symlink())
    }
}

/// The unit and, through `Also=`, every unit that enabling or disabling it reaches.
pub fn with_companions(unit: &str) -> Vec<String> {
    let mut units = vec![unit.to_owned()];
    let mut next = 0;
    while let Some(one) = units.get(next) {
        for other in Install::read(one).also {
            if !units.contains(&other) {
                units.push(other);
            }
        }
        next += 1;
    }
    units
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_drop_in_adds_to_the_install_section_or_resets_it() {
        let mut install = Install::default();
        install
            .take("[Unit]\nAlso=no.service\n[Install]\r\nWantedBy = a.target \\\n b.target\r\nAlso=c.socket %i.path\n");
        assert_eq!(install.wanted_by, ["a.target", "b.target"]);
        install.take("[Install]\nWantedBy=\n#WantedBy=no.target\nWantedBy=d.target\n");
        assert_eq!(install.wanted_by, ["d.target"]);
        assert_eq!(install.also, ["c.socket"]);
    }

    #[test]
    fn a_link_belongs_to_a_unit_by_its_name_or_its_target() {
        for (path, target, unit, belongs) in [
            ("/etc/systemd/system/sshd.service", "/lib/systemd/system/ssh.service", "ssh.service", true),
            ("/etc/systemd/system/a.target.wants/b@x.service", "/lib/systemd/system/b@.service", "b@.service", true),
            ("/etc/systemd/system/a.target.wants/b@x.service", "/lib/systemd/system/b@.service", "b@y.service", false),
            ("/etc/systemd/system/ssh.service", "/dev/null", "ssh.service", false),
            ("/etc/rc2.d/K01ssh", "../init.d/ssh", "ssh.service", true),
            ("/etc/rc2.d/S01ssh", "../init.d/ssh", "ssh.socket", false),
        ] {
            assert_eq!(leads_to(Path::new(path), Path::new(target), unit), belongs, "{path} and {unit}");
        }
    }
}
