//! Where `module add` gets a module from: the library, a git source, an archive or a directory.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use anyhow::{Context as _, ensure};
use sha2::{Digest as _, Sha256};

use super::failure::{Failure, Result};
use super::values;
use crate::host::download;
use crate::model::{Cancel, Content, Entry};
use crate::site::{MODULE_FILE, library};
use crate::source::unpack::Files;
use crate::source::{DirTree, GitAccess, GitSource, Location, did_you_mean, paths};

const ARCHIVES: [&str; 8] = [".tar", ".tar.gz", ".tgz", ".tar.xz", ".txz", ".tar.zst", ".tzst", ".zip"];
const MOST_LISTED: usize = 8;

pub struct Found {
    /// What its source calls it.
    pub name: String,
    pub files: Files,
}

pub fn fetch(source: &str, sha256: Option<&str>, access: GitAccess) -> Result<Found> {
    let split = source.rsplit_once('#').filter(|_| !Path::new(source).exists());
    let (address, directory) = split.unwrap_or((source, ""));
    let file_name =
        last_name(if values::is_url(address) { address.split('?').next().unwrap_or(address) } else { address });
    let extension = ARCHIVES.iter().find(|extension| file_name.to_ascii_lowercase().ends_with(**extension));
    let found = if extension.is_some() || sha256.is_some() {
        let name = &file_name[..file_name.len() - extension.map_or(0, |extension| extension.len())];
        from_archive(open_archive(address, sha256)?, name, directory)?
    } else if let Some(module) = library::find(source) {
        Found { name: module.name.to_owned(), files: Files::of_texts(module.files)? }
    } else if source.contains(['/', ':', '.', '#']) {
        from_tree(source, access)?
    } else {
        let similar = did_you_mean(source, library::MODULES.iter().map(|module| module.name));
        let help = similar.unwrap_or_else(|| "`holdfast module list` names them, and a directory is ./NAME".into());
        return Err(Failure::usage(format!("the library has no module `{source}`; {help}")));
    };
    require_module(&found.files)?;
    Ok(found)
}

fn last_name(path: &str) -> &str {
    path.trim_end_matches(['/', '#']).rsplit(['/', ':']).next().unwrap_or_default()
}

fn open_archive(address: &str, sha256: Option<&str>) -> Result<File> {
    let scheme = address.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
    let mut file = match (scheme.as_deref(), sha256) {
        (Some("http"), None) => {
            return Err(Failure::usage(
                "an archive over plain http needs --sha256, since it could be changed on its way",
            ));
        }
        (Some("http" | "https"), _) => {
            let mut file = tempfile::tempfile()?;
            let mut save = |bytes: &mut dyn Read| Ok(io::copy(bytes, &mut file).map(|_| Content::of(&[]))?);
            download::fetch(address, sha256, None, &Cancel::default(), &mut save).map_err(failed)?;
            file
        }
        (Some(_), _) => return Err(Failure::usage("an archive is a file, or an http or https URL")),
        (None, _) => open_checked(address, sha256).with_context(|| format!("cannot use {address}")).map_err(refused)?,
    };
    file.rewind()?;
    Ok(file)
}

fn open_checked(path: &str, sha256: Option<&str>) -> anyhow::Result<File> {
    let mut file = File::open(path)?;
    if let Some(wanted) = sha256 {
        let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
        while let count @ 1.. = file.read(&mut buffer)? {
            hasher.update(&buffer[..count]);
        }
        let found = hex::encode(hasher.finalize());
        ensure!(found.eq_ignore_ascii_case(wanted), "its sha256 is {found}");
    }
    Ok(file)
}

fn from_archive(file: File, name: &str, directory: &str) -> Result<Found> {
    let unusable = |error: anyhow::Error| refused(error.context("the archive cannot be used"));
    let files = Files::of_archive(file).map_err(unusable)?;
    let directory =
        paths::join("", directory).map_err(|_| Failure::usage(format!("{directory} is outside the archive")))?;
    let is_directory = |wanted: &String| {
        files.listing.iter().any(|(path, entry)| path == wanted && matches!(entry, Entry::Directory { .. }))
    };
    // A release is usually packed in one directory, whose name nobody should have to look up.
    let tops: Vec<_> = files.listing.iter().map(|(path, _)| path).filter(|path| !path.contains('/')).collect();
    let in_wrapper = if let [only] = tops[..] { paths::join(only, &directory).ok() } else { None };
    match in_wrapper.into_iter().chain([directory.clone()]).find(is_directory) {
        Some(dir) => Ok(Found { name: last_name(&dir).to_owned(), files: files.under(&dir).map_err(unusable)? }),
        None if directory.is_empty() => Ok(Found { name: name.to_owned(), files }),
        None => Err(Failure::refused(format!("the archive has no directory {directory}"))),
    }
}

fn from_tree(source: &str, access: GitAccess) -> Result<Found> {
    let cache = tempfile::tempdir()?;
    let (name, files) = match values::site(source)? {
        Location::Local(path) if path.is_dir() => {
            (last_name(&path.to_string_lossy()).to_owned(), Files::of_tree(&DirTree::open(&path, None)?))
        }
        Location::Local(path) => {
            let archives = ARCHIVES.join(", ");
            let message = format!("{} is not a directory, and an archive's name ends in {archives}", path.display());
            return Err(Failure::usage(message));
        }
        Location::Git(location) => {
            let url = location.url();
            let name = match location.directory() {
                "" => last_name(&url).trim_end_matches(".git").trim_end_matches(".bundle").to_owned(),
                directory => last_name(directory).to_owned(),
            };
            let git = GitSource::new(cache.path(), location, access, None);
            let tree = git.fetch(&Cancel::default()).map_err(failed)?.tree;
            if tree.root() != crate::source::ROOT_FILE {
                return Err(Failure::usage(format!("{} is a file; name the module's directory", tree.root())));
            }
            (name, Files::of_tree(&*tree))
        }
    };
    Ok(Found { name, files: files.map_err(|error| refused(error.context("the module cannot be used")))? })
}

fn require_module(files: &Files) -> Result<()> {
    let paths = || files.listing.iter().map(|(path, _)| path.as_str());
    // Git would run what such a directory's configuration names.
    if let Some(path) = paths().find(|path| last_name(path).eq_ignore_ascii_case(".git")) {
        return Err(Failure::refused(format!("a module cannot hold a git repository, and this one has {path}")));
    }
    if files.listing.iter().any(|(path, entry)| path == MODULE_FILE && !matches!(entry, Entry::Directory { .. })) {
        return Ok(());
    }
    let others = paths().filter_map(|path| path.strip_suffix(MODULE_FILE)?.strip_suffix('/')).take(MOST_LISTED);
    let help = match others.collect::<Vec<_>>().join(", ") {
        none if none.is_empty() => none,
        some => format!("; name one of its directories, as URL#BRANCH:DIRECTORY or ARCHIVE#DIRECTORY: {some}"),
    };
    Err(Failure::refused(format!("it is not a module, since it has no {MODULE_FILE}{help}")))
}

fn refused(error: anyhow::Error) -> Failure {
    Failure::refused(format!("{error:#}"))
}

fn failed(error: anyhow::Error) -> Failure {
    Failure::failed(format!("{error:#}"))
}
