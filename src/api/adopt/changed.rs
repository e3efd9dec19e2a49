//! What people have done to a Debian host since it was installed: the packages that they asked for, the
//! configuration files that they edited, deleted or added, and the accounts that they made.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::document::Document;
use super::paths::Paths;
use super::{accounts, unowned};
use crate::host::fs::{Type, Walk};
use crate::host::process::Run;
use crate::model::{Cancel, Capability};
use crate::resource::{AdoptedFields, kinds_with};

/// ucf keeps the files that packages generate, such as `sshd_config`, as dpkg keeps those that they ship.
const UCF_HASHES: &str = "/var/lib/ucf/hashfile";
const FORMAT: &str = "${binary:Package}\t${db:Status-Status}\t${Essential}\t${Priority}\t${Section}\t\
                      ${Pre-Depends},${Depends}\t${Conffiles}\u{1e}";

const NOT_LOOKED_AT: [&str; 4] = [
    "files outside /etc, such as those in /usr/local, /opt, /srv, /var/www and homes, and users' crontabs",
    "files in /etc that the system's tools keep up, such as certificates, host keys and alternatives, and Holdfast's own",
    "packages of the base system, and system accounts that a package may have made",
    "whether packages' services run or are enabled; mounts, containers, firewall rules and sysctls that no file sets",
];

struct Package<'a> {
    /// With its architecture, if dpkg could have several.
    name: &'a str,
    is_base: bool,
    is_library: bool,
    depends: &'a str,
    conffiles: &'a str,
}

pub fn adopt(document: &mut Document, paths: &mut Paths) -> Result<()> {
    let listing = output(&["dpkg-query", "--show", "--showformat", FORMAT]).context("--changed needs dpkg and apt")?;
    let packages: Vec<_> = listing.split('\u{1e}').filter_map(installed).collect();
    let implied = implied(&packages);
    let adopt_package = kinds_with(Capability::ManagesPackage).find_map(|kind| kind.adopter());
    let adopt_package = adopt_package.context("no kind adopts packages")?;
    for name in output(&["apt-mark", "showmanual"])?.lines().filter(|name| !implied.contains(name)) {
        if let Err(error) = adopt_package(name, &mut document.found) {
            document.found.leave_out(format_args!("package:{name}"), error);
        }
    }
    let ucf = crate::host::fs::read_text(UCF_HASHES.as_ref(), 16 << 20)?.unwrap_or_default();
    let generated = ucf.lines().filter_map(|line| line.split_once(' ')).map(|(sum, path)| (path.trim_start(), sum));
    let mut shipped: BTreeMap<_, _> = generated.filter(|(path, _)| Path::new(path).exists()).collect();
    shipped.extend(packages.iter().flat_map(|package| package.conffiles.lines().filter_map(conffile)));
    edited(document, paths, &shipped)?;
    document.not_looked_at.extend(NOT_LOOKED_AT.map(String::from));
    unowned::adopt(document, paths, shipped.keys().copied())?;
    accounts::adopt(document)
}

fn output(argv: &[&str]) -> Result<String> {
    let finished = Run::new(argv.iter().copied(), Duration::from_secs(600)).succeed(&Cancel::default())?;
    anyhow::ensure!(!finished.truncated, "{} printed more than can be read", argv[0]);
    Ok(String::from_utf8_lossy(&finished.stdout).into_owned())
}

fn installed(record: &str) -> Option<Package<'_>> {
    let [name, "installed", essential, priority, section, depends, conffiles] =
        record.splitn(7, '\t').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    // An installer brings all that is `important`. A site that took Holdfast by chance would remove it with a drop.
    let is_base = essential == "yes"
        || matches!(priority, "required" | "important")
        || matches!(name, "apt" | "systemd" | "holdfast");
    Some(Package { name, is_base, is_library: section.ends_with("libs"), depends, conffiles })
}

fn bare(name: &str) -> &str {
    name.trim_start().split([' ', ':']).next().unwrap_or(name)
}

/// Installers mark all that they install as asked for. Nobody asked for the base system, nor for a library that
/// another package needs.
fn implied<'a>(packages: &[Package<'a>]) -> BTreeSet<&'a str> {
    let by_name: HashMap<_, _> = packages.iter().map(|package| (bare(package.name), package)).collect();
    let needs = |package: &Package<'a>| {
        let choices = package.depends.split(',');
        choices
            .filter_map(|choice| choice.split('|').find_map(|name| by_name.get(bare(name)).copied()))
            .collect::<Vec<_>>()
    };
    let libraries = packages.iter().flat_map(needs).filter(|needed| needed.is_library);
    let mut implied = BTreeSet::new();
    let mut base: Vec<_> = packages.iter().filter(|package| package.is_base).collect();
    while let Some(package) = base.pop() {
        if implied.insert(bare(package.name)) {
            base.extend(needs(package));
        }
    }
    implied.extend(libraries.map(|library| bare(library.name)));
    implied
}

/// A line of dpkg's list, as a path and its MD5. One that its package no longer ships has a flag after the sum.
fn conffile(line: &str) -> Option<(&str, &str)> {
    line.trim_start().rsplit_once(' ').filter(|(_, sum)| sum.len() == 32)
}

fn edited(document: &mut Document, paths: &mut Paths, shipped: &BTreeMap<&str, &str>) -> Result<()> {
    let mut files = Vec::new();
    for path in shipped.keys().copied() {
        match Walk::default().stat(path.as_ref()) {
            Ok(None) => document.found.declare("file", path, AdoptedFields::default().plain("state", "absent")),
            Ok(Some(stat)) if stat.is == Type::File => files.push((path, stat)),
            Ok(Some(stat)) => drop(paths.found(document, path.as_ref(), &stat)?),
            Err(error) => document.found.leave_out(path, format_args!("{error:#}")),
        }
    }
    for batch in files.chunks(500) {
        let argv = ["md5sum", "--zero", "--"].into_iter().chain(batch.iter().map(|(path, _)| *path));
        // It fails for a file that it may not read, and still sums the others.
        let summed = Run::new(argv, Duration::from_secs(600)).finish(&Cancel::default())?.stdout;
        let summed = String::from_utf8_lossy(&summed);
        let sums: HashMap<_, _> =
            summed.split('\0').filter_map(|line| line.split_once("  ")).map(|(a, b)| (b, a)).collect();
        for (path, stat) in batch {
            match sums.get(path) {
                Some(sum) if shipped.get(path) == Some(sum) => {}
                Some(_) => drop(paths.found(document, path.as_ref(), stat)?),
                None => document.found.leave_out(path, "it cannot be read; run this as root"),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_base_system_and_needed_libraries_are_implied_and_a_needed_program_is_not() {
        let records = [
            "bash\tinstalled\tyes\trequired\tshells\tlibc6 (>= 2),gone | base-files:any\t",
            "libc6:amd64\tinstalled\tno\toptional\tlibs\t,\t",
            "base-files\tinstalled\tno\toptional\tadmin\t,\t",
            "nginx\tinstalled\tno\toptional\thttpd\t,libpcre, curl\t",
            "libpcre:amd64\tinstalled\tno\toptional\tlibs\t,\t",
            "libnss-extra\tinstalled\tno\toptional\tlibs\t,\t",
            "curl\tinstalled\tno\toptional\tweb\t,\t",
            "gone\tconfig-files\tno\trequired\tweb\t,\t",
        ];
        let packages: Vec<_> = records.into_iter().filter_map(installed).collect();
        assert_eq!(implied(&packages), ["base-files", "bash", "libc6", "libpcre"].into());
    }

    #[test]
    fn a_conffile_may_have_spaces_and_an_obsolete_one_is_passed_over() {
        let sum = "0123456789abcdef0123456789abcdef";
        assert_eq!(conffile(&format!(" /etc/a b {sum}")), Some(("/etc/a b", sum)));
        assert_eq!(conffile(&format!(" /etc/old {sum} obsolete")), None);
        assert_eq!(conffile(" /etc/new newconffile"), None);
    }
}
