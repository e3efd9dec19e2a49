//! dpkg's database and locks, read without running anything.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Flock, FlockType, fcntl_getlk};

use super::syntax;
use crate::host::packages::manager::Installed;

pub const STATUS: &str = "/var/lib/dpkg/status";
/// apt's marks of what it installed as a dependency.
pub const MARKS: &str = "/var/lib/apt/extended_states";
/// Records that dpkg has not folded into `STATUS`, because it is running or was cut.
const UPDATES: &str = "/var/lib/dpkg/updates";
/// How often to look whether a lock has come free.
pub const LOCK_POLL: Duration = Duration::from_millis(100);
const LOCKS: [&str; 4] =
    ["/var/lib/dpkg/lock-frontend", "/var/lib/dpkg/lock", "/var/lib/apt/lists/lock", "/var/cache/apt/archives/lock"];

#[derive(Debug, Default)]
pub struct Database {
    /// Each name has one entry per architecture.
    packages: HashMap<String, Vec<Entry>>,
    /// Those that are not installed but have a record, as `NAME:ARCHITECTURE`.
    removed: HashMap<String, Removed>,
    /// By their short names.
    automatic: HashSet<String>,
    native: String,
    journalled: bool,
}

#[derive(Debug, Default)]
struct Entry {
    architecture: String,
    version: String,
    provides: String,
    held: bool,
    whole: bool,
}

#[derive(Debug)]
struct Removed {
    held: bool,
    has_configuration: bool,
}

impl Database {
    pub fn read() -> Result<Self> {
        let mut database = Self::default();
        let status = fs::read(STATUS).with_context(|| format!("cannot read {STATUS}"))?;
        database.take(&String::from_utf8_lossy(&status));
        let listed = fs::read_dir(UPDATES).with_context(|| format!("cannot read {UPDATES}"))?;
        let mut updates: Vec<_> = listed.flatten().map(|entry| entry.file_name()).collect();
        updates.retain(|name| name.as_encoded_bytes().iter().all(u8::is_ascii_digit));
        updates.sort();
        for name in updates {
            database.journalled = true;
            match fs::read(std::path::Path::new(UPDATES).join(name)) {
                Ok(update) => database.take(&String::from_utf8_lossy(&update)),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => return Err(error).with_context(|| format!("cannot read {UPDATES}")),
            }
        }
        match fs::read(MARKS) {
            Ok(marks) => database.take_marks(&String::from_utf8_lossy(&marks)),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("cannot read {MARKS}")),
        }
        Ok(database)
    }

    fn take_marks(&mut self, stanzas: &str) {
        for stanza in stanzas.split("\n\n").filter(|stanza| syntax::field(stanza, "Auto-Installed") == "1") {
            let name = format!("{}:{}", syntax::field(stanza, "Package"), syntax::field(stanza, "Architecture"));
            self.automatic.insert(self.short(name.trim_end_matches(':')).to_owned());
        }
    }

    fn take(&mut self, stanzas: &str) {
        for stanza in stanzas.split("\n\n") {
            let (mut name, mut status, mut entry) = ("", "", Entry::default());
            for (field, value) in stanza.lines().filter(|line| !line.starts_with(' ')).flat_map(|l| l.split_once(": "))
            {
                match field {
                    "Package" => name = value,
                    "Status" => status = value,
                    "Architecture" => entry.architecture = value.to_owned(),
                    "Version" => entry.version = value.to_owned(),
                    "Provides" => entry.provides = value.to_owned(),
                    _ => {}
                }
            }
            let [want, flag, state] = status.split(' ').collect::<Vec<_>>()[..] else { continue };
            if name == "dpkg" {
                self.native.clone_from(&entry.architecture);
            }
            let entries = self.packages.entry(name.to_owned()).or_default();
            entries.retain(|other| other.architecture != entry.architecture);
            let full_name = format!("{name}:{}", entry.architecture);
            if matches!(state, "not-installed" | "config-files") {
                self.removed
                    .insert(full_name, Removed { held: want == "hold", has_configuration: state == "config-files" });
            } else {
                self.removed.remove(&full_name);
                entry.held = want == "hold";
                entry.whole = flag == "ok" && matches!(state, "installed" | "triggers-pending" | "triggers-awaited");
                entries.push(entry);
            }
        }
    }

    /// dpkg is in the middle of something, or was when it was cut.
    pub fn unfinished(&self) -> bool {
        self.journalled || self.packages.values().flatten().any(|entry| !entry.whole)
    }

    /// The package of this very name, which may end in `:ARCHITECTURE`.
    pub fn get(&self, name: &str) -> Option<Installed> {
        let short = self.short(name);
        let bare = short.split(':').next()?;
        self.packages.get(bare)?.iter().map(|entry| self.installed(bare, entry)).find(|found| found.name == short)
    }

    fn removed(&self, name: &str) -> Option<&Removed> {
        let names = [name.to_owned(), format!("{name}:{}", self.native), format!("{name}:all")];
        names.iter().find_map(|name| self.removed.get(name))
    }

    /// A hold can also keep a package from being installed.
    pub fn is_held(&self, name: &str) -> bool {
        self.get(name).map_or_else(|| self.removed(name).is_some_and(|removed| removed.held), |found| found.held)
    }

    /// It was removed and not purged.
    pub fn has_only_configuration(&self, name: &str) -> bool {
        self.removed(name).is_some_and(|removed| removed.has_configuration)
    }

    /// The host's own architecture.
    pub fn native(&self) -> &str {
        &self.native
    }

    /// The packages that could stand for a name: those that provide it, and its builds for other architectures.
    pub fn stand_ins(&self, name: &str) -> Vec<Installed> {
        let short = self.short(name);
        let provides =
            |entry: &Entry| entry.provides.split(',').any(|one| one.split_whitespace().next() == Some(short));
        let all = self.packages.iter().flat_map(|(name, entries)| entries.iter().map(move |entry| (name, entry)));
        let mut found: Vec<_> = all
            .filter(|(name, entry)| entry.whole && (*name == short || provides(entry)))
            .map(|(name, entry)| Installed { stands_in: true, ..self.installed(name, entry) })
            .collect();
        found.sort_by(|a, b| a.name.cmp(&b.name));
        found
    }

    /// A name as apt prints it: with its architecture only if that is a foreign one.
    pub fn short<'a>(&self, name: &'a str) -> &'a str {
        match name.split_once(':') {
            Some((bare, suffix)) if suffix == self.native || matches!(suffix, "all" | "any" | "native") => bare,
            _ => name,
        }
    }

    fn installed(&self, name: &str, entry: &Entry) -> Installed {
        let name = self.short(&format!("{name}:{}", entry.architecture)).to_owned();
        let automatic = self.automatic.contains(&name);
        Installed {
            name,
            version: entry.version.clone(),
            held: entry.held,
            automatic,
            whole: entry.whole,
            stands_in: false,
        }
    }
}

/// The whole record of each installed package.
pub fn installed_stanzas() -> Result<Vec<String>> {
    let status = fs::read(STATUS).with_context(|| format!("cannot read {STATUS}"))?;
    let status = String::from_utf8_lossy(&status);
    let installed = status.split("\n\n").filter(|stanza| syntax::field(stanza, "Status").ends_with(" installed"));
    Ok(installed.map(str::to_owned).collect())
}

/// Who holds one of the locks of dpkg and apt: "unattended-upgr (pid 812)".
pub fn lock_holder() -> Option<String> {
    LOCKS.iter().find_map(|path| {
        let lock = fcntl_getlk(File::open(path).ok()?, &Flock::from(FlockType::WriteLock)).ok()??;
        let Some(pid) = lock.pid.map(|pid| pid.as_raw_nonzero()) else { return Some("another program".to_owned()) };
        let program = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        Some(format!("{} (pid {pid})", program.trim()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn database(packages: &[(&str, &str, &str, &str)]) -> Database {
        let mut database = Database::default();
        for (name, status, arch, more) in [("dpkg", "install ok installed", "amd64", "")].iter().chain(packages) {
            database.take(&format!("Package: {name}\nStatus: {status}\nArchitecture: {arch}\nVersion: 1:2\n{more}\n"));
        }
        database
    }

    #[test]
    fn an_architecture_suffix_names_one_build() {
        let ok = "install ok installed";
        let database = database(&[("lib", ok, "i386", ""), ("doc", ok, "all", ""), ("bin", ok, "amd64", "")]);
        for name in ["lib:i386", "doc", "doc:amd64", "doc:all", "bin", "bin:amd64", "bin:any"] {
            assert!(database.get(name).is_some(), "{name}");
        }
        for name in ["lib", "lib:amd64", "bin:i386"] {
            assert_eq!(database.get(name), None, "{name}");
        }
        assert_eq!(database.stand_ins("lib")[0].name, "lib:i386");
    }

    #[test]
    fn a_later_record_replaces_an_earlier_one() {
        let gone = database(&[("a", "install ok installed", "all", ""), ("a", "deinstall ok config-files", "all", "")]);
        assert_eq!((gone.get("a"), gone.unfinished()), (None, false));
        let cut = database(&[("a", "install ok installed", "all", ""), ("a", "hold ok half-configured", "all", "")]);
        let found = cut.get("a").unwrap();
        assert!(found.held && !found.whole && cut.unfinished());
    }

    #[test]
    fn a_description_is_not_taken_for_fields() {
        let more = "Provides: httpd (= 1), web\nDescription: x\n Provides: mta\n Version: 9";
        let database = database(&[("a", "install ok installed", "all", more)]);
        assert_eq!(database.get("a").unwrap().version, "1:2");
        assert_eq!(["httpd", "web", "mta", "http"].map(|name| database.stand_ins(name).len()), [1, 1, 0, 0]);
    }
}
