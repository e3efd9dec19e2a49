//! The working copy of the site on this machine, where a node's key is written down.

use std::ffi::OsStr;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use crate::cli::database::{cannot_write, write_whole};
use crate::cli::failure::{Failure, Result};
use crate::git::Address;
use crate::resource::YamlKeys;
use crate::site::{self, NodeKeys};
use crate::source::{DirTree, GitLocation, ROOT_FILE};

const NODE_FILES: &str = "node_files";
const USUAL_NODE_FILES: &str = "nodes";

pub struct Checkout {
    pub dir: PathBuf,
    /// The directory that the site's `node_files` names, if it has the setting.
    node_files: Option<String>,
    /// The user named it, and did not just happen to be in it.
    is_named: bool,
}

impl Checkout {
    /// `None` if no directory is named, and the current one is in no site.
    pub fn find(named: Option<&Path>) -> Result<Option<Self>> {
        let here = std::env::current_dir()?;
        let Some(dir) = named.or_else(|| here.ancestors().find(|dir| dir.join(ROOT_FILE).is_file())) else {
            return Ok(None);
        };
        let tree = DirTree::open(dir, None).map_err(Failure::usage)?;
        if !dir.join(ROOT_FILE).is_file() {
            return Err(Failure::usage(format!("{} is not a site: it has no {ROOT_FILE}", dir.display())));
        }
        let node_files = site::node_files_of(&tree)?;
        Ok(Some(Self { dir: std::path::absolute(dir)?, node_files, is_named: named.is_some() }))
    }

    /// Objects if git knows it as a copy of another site, whose secrets the box must not be given.
    pub fn check_is_of(&self, site: &str) -> Result<(), String> {
        let Some(site) = GitLocation::parse(site).filter(|_| !self.is_named) else { return Ok(()) };
        let (remotes, prefix) = (self.git(["remote", "--verbose"]), self.git(["rev-parse", "--show-prefix"]));
        let urls = remotes.lines().filter_map(|line| Some(line.split_once('\t')?.1.rsplit_once(" (")?.0));
        let wanted = Address::parse(&site.url());
        let is_same_repository = urls.map(Address::parse).any(|remote| remote.resembles(&wanted));
        let (own, directory) = (Path::new(prefix.trim_end_matches('\n')), Path::new(site.directory()));
        if remotes.is_empty() || is_same_repository && (own == directory || own.join(ROOT_FILE) == directory) {
            return Ok(());
        }
        let why = if is_same_repository { "is another directory of the repository" } else { "has no such remote" };
        Err(format!(
            "{} does not seem to be a working copy of {site}: it {why}\n\
             Run this in that site's working copy. If this is one, say so with --checkout.",
            self.dir.display()
        ))
    }

    /// What git prints there. Nothing, if it cannot tell.
    fn git(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> String {
        let printed = Command::new("git").args(args).current_dir(&self.dir).output().map(|ran| ran.stdout);
        String::from_utf8_lossy(&printed.unwrap_or_default()).into_owned()
    }

    /// The key that the site has for the node now.
    pub fn key_of(&self, node: &str) -> Result<Option<String>> {
        let keys = NodeKeys::read(Arc::new(DirTree::open(&self.dir, None)?));
        Ok(keys.of(node).map_err(Failure::failed)?.map(|key| key.to_string()))
    }

    fn file_of(&self, node: &str) -> PathBuf {
        let dir = self.dir.join(self.node_files.as_deref().unwrap_or(USUAL_NODE_FILES));
        let short = dir.join(format!("{node}.yml"));
        if short.exists() { short } else { dir.join(format!("{node}.yaml")) }
    }

    /// Gives the files that it changed.
    pub fn write_key(&self, node: &str, key: &str) -> Result<Vec<PathBuf>> {
        let (file, root) = (self.file_of(node), self.dir.join(ROOT_FILE));
        if self.key_of(node)?.is_some() && read(&file)?.get("key").is_none() {
            return Err(Failure::failed(format!(
                "the old key of {node} is in {}; put this in its place:\nkey: {key}",
                root.display()
            )));
        }
        set(&file, "key", key)?;
        if self.node_files.is_some() {
            return Ok(vec![file]);
        }
        set(&root, NODE_FILES, USUAL_NODE_FILES)?;
        Ok(vec![root, file])
    }

    /// What an earlier run may have left to commit, by paths from the site's root. Nothing, if git cannot tell.
    pub fn uncommitted(&self, node: &str) -> Vec<String> {
        let listed = |paths: &[PathBuf]| {
            let words = ["--literal-pathspecs", "ls-files", "-z", "--modified", "--others", "--exclude-standard", "--"];
            let printed = self.git(words.map(Path::new).into_iter().chain(paths.iter().map(PathBuf::as_path)));
            printed.split_terminator('\0').map(str::to_owned).collect::<Vec<_>>()
        };
        let mut files = listed(&[self.file_of(node)]);
        if !files.is_empty() {
            files.extend(listed(&[ROOT_FILE.into(), "secrets".into()]));
        }
        files
    }

    /// Whether the site's first file or the node's own sets it.
    pub fn sets(&self, node: &str, setting: &str) -> bool {
        let files = [self.file_of(node), self.dir.join(ROOT_FILE)];
        files.iter().filter_map(|file| read(file).ok()).any(|keys| keys.get(setting).is_some())
    }
}

/// Objects to a name that, as the name of a node's file, would be read as a path or a glob, or not be read at all.
pub fn check_name(node: &str) -> Result<(), String> {
    let is_special = |c: char| c.is_control() || "/*?[{\\".contains(c);
    match node.is_empty() || node.len() > 250 || node.starts_with('.') || node.contains(is_special) {
        true => Err(format!("{node:?} cannot name a node; give --node a name such as edge-7")),
        false => Ok(()),
    }
}

fn read(file: &Path) -> Result<YamlKeys> {
    let bytes = match std::fs::read(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.map_err(anyhow::Error::from),
    };
    bytes
        .and_then(YamlKeys::parse)
        .map_err(|error| Failure::failed(format!("cannot read {}: {error:#}", file.display())))
}

fn set(file: &Path, key: &str, value: &str) -> Result<()> {
    let mut keys = read(file)?;
    keys.set(key, Some(value))
        .map_err(|error| Failure::failed(format!("cannot add `{key}: {value}` to {}: {error:#}", file.display())))?;
    let cannot = |error| cannot_write(file, &error);
    file.parent().map_or(Ok(()), std::fs::create_dir_all).map_err(cannot)?;
    let mode = std::fs::metadata(file).map_or(0o644, |found| found.permissions().mode());
    let target = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    write_whole(&target, mode & 0o777, |out| out.write_all(&keys.into_bytes()).map_err(cannot))
}
