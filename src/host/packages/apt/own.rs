//! Holdfast's own package. A node that cannot go back to the version that worked cannot take a fix either, so the way
//! back depends on no source, and on no script of the version that failed.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use md5::{Digest, Md5};

use super::dpkg::Database;
use super::kept::{Before, Kept};
use super::run::{self, QUERY_TIMEOUT};
use crate::host::packages::manager::{Effect, Installed};
use crate::model::Cancel;

pub const NAME: &str = "holdfast";
/// dpkg keeps the package's control files here, each with its name as the ending.
const CONTROL_FILES: &str = "/var/lib/dpkg/info/holdfast";
/// What dpkg's database says about an installation, and a package may not.
const NOT_OF_A_PACKAGE: [&str; 5] = ["Status", "Conffiles", "Config-Version", "Triggers-Pending", "Triggers-Awaited"];

pub fn is_installed() -> bool {
    Database::read().is_ok_and(|database| database.get(NAME).is_some())
}

/// A run of apt that an earlier agent started has not ended.
pub fn may_be_changing() -> bool {
    run::is_under_way()
}

/// Whether [`keep`] could make the file of this version.
pub(super) fn can_be_repacked(database: &Database, package: &Installed) -> bool {
    package.name == NAME && database.get(NAME).is_some_and(|now| now.whole && now.version == package.version)
}

/// If these effects replace Holdfast and the file of its version is not at hand, makes one from what is installed.
pub(super) fn keep(kept: &Kept, database: &Database, effects: &[Effect], cancel: &Cancel) -> Result<()> {
    let is_replaced = effects.iter().any(|effect| effect.name == NAME && effect.from != effect.to);
    let Some(installed) = database.get(NAME).filter(|installed| is_replaced && installed.whole) else { return Ok(()) };
    if kept.find(database, NAME, &installed.version).is_some() {
        return Ok(());
    }
    kept.make(database, &installed, |scratch, file| repack(scratch, file, cancel))
        .context("Holdfast is not replaced, because the installed version cannot be kept for the way back")
}

fn repack(root: &Path, file: &Path, cancel: &Cancel) -> Result<()> {
    let ask = |what| run::query(&["dpkg-query", what, NAME], QUERY_TIMEOUT, cancel);
    let status = ask("--status")?;
    // An edited config file is left out, and so stays as it is. In the package it would count as unedited from then on,
    // and the next upgrade would overwrite it.
    let is_unedited = |(path, sum): &(&str, &str)| fs::read(path).is_ok_and(|it| hex::encode(Md5::digest(it)) == *sum);
    let (unedited, edited): (Vec<_>, Vec<_>) = config_files(&status).partition(is_unedited);
    let listed = ask("--listfiles")?;
    let paths = listed.lines().filter(|path| *path != "/." && edited.iter().all(|(edited, _)| edited != path));
    let control = root.join("DEBIAN");
    make_directory(root)?;
    make_directory(&control)?;
    for relative in paths.filter_map(|path| path.strip_prefix('/')) {
        copy(&Path::new("/").join(relative), &root.join(relative))?;
    }
    for name in ["preinst", "postinst", "prerm", "postrm", "md5sums", "triggers"] {
        copy(&Path::new(CONTROL_FILES).with_extension(name), &control.join(name))?;
    }
    fs::write(control.join("control"), control_fields(&status))?;
    fs::write(control.join("conffiles"), unedited.iter().map(|(path, _)| format!("{path}\n")).collect::<String>())?;
    let (root, file) = (root.to_string_lossy(), file.to_string_lossy());
    run::query(&["dpkg-deb", "--root-owner-group", "-Znone", "--build", &root, &file], QUERY_TIMEOUT, cancel).map(drop)
}

fn make_directory(path: &Path) -> std::io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

/// Passes over what is missing, as manuals are on many small hosts.
fn copy(from: &Path, to: &Path) -> Result<()> {
    let copied = match fs::symlink_metadata(from) {
        Err(_) => Ok(()),
        // `/lib` is a directory to the package, and a link on the host.
        Ok(_) if from.is_dir() => make_directory(to),
        Ok(found) if found.is_symlink() => {
            fs::read_link(from).and_then(|target| std::os::unix::fs::symlink(target, to))
        }
        Ok(_) => fs::copy(from, to).map(drop),
    };
    copied.with_context(|| format!("cannot copy {}", from.display()))
}

/// Each line of a stanza, with the name of the field that it belongs to.
fn by_field(stanza: &str) -> impl Iterator<Item = (&str, &str)> {
    stanza.lines().scan("", |field, line| {
        if !line.starts_with(' ') {
            *field = line.split(':').next().unwrap_or_default();
        }
        Some((*field, line))
    })
}

/// The path of each, and its MD5 sum as the package had it.
fn config_files(status: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = by_field(status).filter(|(field, _)| *field == "Conffiles");
    lines.filter_map(|(_, line)| line.strip_prefix(' ')?.trim_end_matches(" obsolete").rsplit_once(' '))
}

fn control_fields(status: &str) -> String {
    let lines = by_field(status).filter(|(field, _)| !NOT_OF_A_PACKAGE.contains(field));
    lines.flat_map(|(_, line)| [line, "\n"]).collect()
}

/// Before a rollback replaces a new version of Holdfast, removes that version's scripts. One that hangs would otherwise
/// hold up the way back. The old version's come back with its package.
pub(super) fn drop_new_scripts(kept: &Kept, befores: &[&Before]) -> Result<()> {
    let Some(was) = befores.iter().find(|before| before.name == NAME).and_then(|before| before.was.as_ref()) else {
        return Ok(());
    };
    let database = Database::read()?;
    let is_replaced = database.get(NAME).is_some_and(|now| now.version != was.version);
    if !is_replaced || kept.find(&database, NAME, &was.version).is_none() {
        return Ok(());
    }
    let scripts = ["postinst", "prerm", "postrm"].map(|name| Path::new(CONTROL_FILES).with_extension(name));
    scripts.iter().try_for_each(|script| crate::host::fs::remove(script))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_dpkg_gives_a_control_file_and_the_config_files() {
        let status = "Package: holdfast\nStatus: hold ok installed\nConffiles:\n /etc/a b 12\n /etc/c 34 obsolete\n\
                      Description: one\n Status: two\n";
        assert_eq!(control_fields(status), "Package: holdfast\nDescription: one\n Status: two\n");
        assert_eq!(config_files(status).collect::<Vec<_>>(), [("/etc/a b", "12"), ("/etc/c", "34")]);
    }
}
