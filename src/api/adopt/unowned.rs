//! What is under `/etc` and belongs to no package: units, sites of a web server, rules for sudo and the like.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::{Glob, GlobSet};

use super::document::Document;
use super::paths::Paths;
use crate::host::fs::{Stat, Type, Walk};
use crate::model::{Capability, Id};
use crate::resource::kinds_with;

const TOP: &str = "/etc";
pub const DPKG_INFO: &str = "/var/lib/dpkg/info";
const DIVERSIONS: &str = "/var/lib/dpkg/diversions";
const UNITS: &str = "/etc/systemd/system";
const DEEPEST: usize = 64;
/// What the system's tools keep up by themselves, and what editors and dpkg leave behind. By path from `/etc`.
const GENERATED: &str = "{passwd,shadow,group,gshadow,subuid,subgid}{,-} .pwd.lock security/opasswd machine-id adjtime \
    .updated .java ld.so.cache mtab shells mailcap alternatives rc?.d runit xml sgml fonts/conf.d udev/hwdb.bin \
    ca-certificates.conf ssl/certs/*.[0-9] ssl/certs/{ca-certificates.crt,java} ssl/*/ssl-cert-snakeoil.* ssh/ssh_host_* \
    pam.d/common-* console-setup/cached_* lvm/{archive,backup} apt/apt.conf.d/01autoremove-kernels apparmor.d/local \
    systemd/{system,user}/*.{wants,requires} .git .gitignore .etckeeper *.dpkg-* *.ucf-* *~ *.swp *.lock \
    dpkg/origins/default";
/// The installer writes these for one machine, so they would be wrong on another.
const OF_THIS_MACHINE: &str = "hostname hosts mailname networks resolv.conf fstab crypttab network/interfaces localtime \
    timezone locale.gen locale.conf vconsole.conf default/{locale,keyboard,console-setup} initramfs-tools/conf.d/resume";
/// Files that a package copies into place once, and so does not own, each with the package's own copy.
const COPIED: [(&str, &str); 4] = [
    ("/etc/profile", "/usr/share/base-files/profile"),
    ("/etc/motd", "/usr/share/base-files/motd"),
    ("/etc/nsswitch.conf", "/usr/share/libc-bin/nsswitch.conf"),
    ("/etc/inputrc", "/usr/share/readline/inputrc"),
];
/// Files that a package starts with nothing but comments.
const BLANK: [&str; 5] =
    ["/etc/environment", "/etc/hosts.allow", "/etc/hosts.deny", "/etc/modules", "/etc/initramfs-tools/modules"];

struct Search<'s, 'p> {
    document: &'s mut Document,
    paths: &'s mut Paths<'p>,
    owned: HashSet<PathBuf>,
    generated: GlobSet,
    of_this_machine: GlobSet,
    /// Those of `of_this_machine` that are there.
    passed_over: Vec<String>,
}

/// `registered` are the files that packages generate and keep track of.
pub fn adopt<'a>(document: &mut Document, paths: &mut Paths, registered: impl Iterator<Item = &'a str>) -> Result<()> {
    let mut owned = owned()?;
    owned.extend(registered.map(PathBuf::from));
    let (generated, of_this_machine) = (globs(GENERATED)?, globs(OF_THIS_MACHINE)?);
    let mut search = Search { document, paths, owned, generated, of_this_machine, passed_over: Vec::new() };
    search.directory(TOP.as_ref(), &Walk::default().stat(TOP.as_ref())?.context("there is no /etc")?, false)?;
    let Search { document, mut passed_over, .. } = search;
    passed_over.sort();
    if !passed_over.is_empty() {
        document.not_looked_at.push(format!("what describes this one machine: {}", passed_over.join(", ")));
    }
    Ok(())
}

fn globs(patterns: &str) -> Result<GlobSet> {
    let glob = |pattern| globset::GlobBuilder::new(pattern).empty_alternates(true).build();
    Ok(GlobSet::new(patterns.split(' ').map(glob).collect::<Result<Vec<Glob>, _>>()?)?)
}

/// The paths under `/etc` in dpkg's lists, and those to which it has diverted a file.
fn owned() -> Result<HashSet<PathBuf>> {
    let files = fs::read_dir(DPKG_INFO).with_context(|| format!("cannot read {DPKG_INFO}"))?.flatten();
    let lists = files.map(|file| file.path()).filter(|path| path.extension().is_some_and(|ending| ending == "list"));
    let under_top = |line: &[u8]| line.starts_with(TOP.as_bytes()).then(|| PathBuf::from(OsStr::from_bytes(line)));
    let mut owned = HashSet::new();
    for list in lists {
        let bytes = fs::read(&list).with_context(|| format!("cannot read {}", list.display()))?;
        owned.extend(bytes.split(|byte| *byte == b'\n').filter_map(under_top));
    }
    // A diversion has three lines: from, to and by whom.
    let diversions = fs::read(DIVERSIONS).unwrap_or_default();
    owned.extend(diversions.split(|byte| *byte == b'\n').skip(1).step_by(3).filter_map(under_top));
    Ok(owned)
}

impl Search<'_, '_> {
    /// Tells whether anything in it was declared. `is_hidden` means that not everybody may enter it.
    fn directory(&mut self, directory: &Path, stat: &Stat, is_hidden: bool) -> Result<bool> {
        let names = Walk::default().list(directory, stat);
        let names =
            names.map_err(|error| self.document.found.leave_out(directory.display(), format_args!("{error:#}")));
        let mut has_any = false;
        for name in names.unwrap_or_default() {
            let path = directory.join(&name);
            let from_top = path.strip_prefix(TOP)?;
            if self.generated.is_match(from_top) || name.to_string_lossy().contains("holdfast") {
                continue;
            } else if self.of_this_machine.is_match(from_top) {
                self.passed_over.push(path.display().to_string());
                continue;
            }
            match Walk::default().stat(&path) {
                Ok(Some(stat)) => has_any |= self.entry(&path, &stat, is_hidden)?,
                Ok(None) => {}
                Err(error) => self.document.found.leave_out(path.display(), format_args!("{error:#}")),
            }
        }
        Ok(has_any)
    }

    fn entry(&mut self, path: &Path, stat: &Stat, is_hidden: bool) -> Result<bool> {
        let is_owned = self.owned.contains(path);
        if stat.is == Type::Directory {
            if stat.mounted || path.components().count() > DEEPEST {
                self.document.not_looked_at.push(format!("what is in {}, a mount or too deep", path.display()));
                return Ok(false);
            }
            let has_any = self.directory(path, stat, is_hidden || stat.mode.bits() & 0o001 == 0)?;
            return if has_any && !is_owned { self.paths.found(self.document, path, stat) } else { Ok(has_any) };
        } else if is_owned || is_made_by_a_package(path, stat) {
            return Ok(false);
        }
        let is_private = stat.is == Type::File && (is_hidden || stat.mode.bits() & 0o004 == 0);
        // sudo wants its rules private, though they hold no secret.
        if is_private && !self.document.found.with_secrets && !path.starts_with("/etc/sudoers.d") {
            let why = "not everybody may read it, so it may hold a password; name it, or add --with-secrets";
            self.document.found.leave_out(path.display(), why);
            return Ok(false);
        } else if stat.is == Type::File && fs::File::open(path).is_err() {
            self.document.found.leave_out(path.display(), "it cannot be read; run this as root");
            return Ok(false);
        }
        let is_declared = self.paths.found(self.document, path, stat)?;
        if is_declared && stat.is == Type::File && path.parent() == Some(UNITS.as_ref()) {
            self.unit(path);
        }
        Ok(is_declared)
    }

    /// A unit that cannot be enabled is started by another, such as its timer, and is left to that one.
    fn unit(&mut self, path: &Path) {
        let can_be_enabled = fs::read_to_string(path).is_ok_and(|text| text.lines().any(|it| it.trim() == "[Install]"));
        let name = path.file_name().and_then(OsStr::to_str).filter(|_| can_be_enabled);
        let Some((name, kind)) = name.zip(kinds_with(Capability::ManagesUnit).next()) else { return };
        let (Ok(name), Some(adopt)) = ((kind.schema().canonical)(name), kind.adopter()) else { return };
        let (kind, found) = (kind.schema().kind, &mut self.document.found);
        if let Err(error) = adopt(&name, found) {
            found.leave_out(Id::new(kind, &name), error);
        }
        // One that is not running may just have done its work at boot, and must not be stopped the next time.
        if let Some(fields) = found.declared.get_mut(kind).and_then(|units| units.get_mut(&name)) {
            fields.0.retain(|(_, value)| value != "stopped");
        }
    }
}

/// Whether a package's script put it there as it is: a copy of its own, a blank file, or a link to a certificate or a unit.
fn is_made_by_a_package(path: &Path, stat: &Stat) -> bool {
    if stat.is == Type::Link {
        let places = ["/usr/share/ca-certificates", "/lib/systemd", "/usr/lib/systemd"];
        return fs::read_link(path).is_ok_and(|target| places.iter().any(|place| target.starts_with(place)));
    }
    let is_same = |(own, master): &(&str, &str)| path == Path::new(own) && fs::read(own).ok() == fs::read(master).ok();
    let says_nothing = |text: String| text.lines().all(|line| line.trim().is_empty() || line.starts_with('#'));
    let is_blank = |own: &&str| path == Path::new(own) && fs::read_to_string(own).is_ok_and(says_nothing);
    COPIED.iter().any(is_same) || BLANK.iter().any(is_blank)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_system_keeps_up_is_told_from_what_people_write() {
        let generated = globs(GENERATED).unwrap();
        for path in ["passwd", "shadow-", "rc2.d", "nginx/nginx.conf.dpkg-old", "systemd/system/timers.target.wants"] {
            assert!(generated.is_match(path), "{path}");
        }
        for path in ["sudoers.d/passwd", "ssl/certs/shop.pem", "systemd/system/app.service", "pam.d/app"] {
            assert!(!generated.is_match(path) && !globs(OF_THIS_MACHINE).unwrap().is_match(path), "{path}");
        }
    }
}
