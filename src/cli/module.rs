//! `module list` and `module add`. A module is copied into the site, so that a new binary never changes a host by itself.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde::Serialize;
use serde_json::json;

use super::database::cannot_write;
use super::failure::{Exit, Failure, Result};
use super::output::{BOLD, GOOD, PLAIN, Text, cell, count};
use super::{Context, module_source};
use crate::engine::diff_of_change;
use crate::model::{Blobs, Body, Change, Content, Entry, Id, Listing};
use crate::site::{self, MODULES, library};
use crate::source::unpack::Files;
use crate::source::{DirTree, GitAccess, ROOT_FILE, paths};

/// List the ready modules, and copy one into a site
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Examples:\n  holdfast module list\n  holdfast module add nginx --site site")]
pub enum Command {
    /// Name the modules that are built into this binary
    #[command(after_help = "Example:\n  holdfast module list")]
    List,
    Add(Add),
}

/// Copy a module into the site's modules/
///
/// If the site has another version of it, this shows the difference and needs --force.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast module add nginx
  holdfast module add https://git.example.com/ops/modules.git#v2:redis
  holdfast module add https://example.com/redis-2.0.tar.gz --as redis --force")]
pub struct Add {
    /// A module of the library, a git URL[#BRANCH[:DIRECTORY]], an ARCHIVE[#DIRECTORY], or a ./DIRECTORY
    #[arg(value_name = "NAME|URL")]
    source: String,
    /// The site's directory
    #[arg(long = "site", value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// Its name in the site, in place of its own
    #[arg(long = "as", value_name = "NAME")]
    name: Option<String>,
    /// The digest that an archive must have
    #[arg(long, value_name = "DIGEST")]
    sha256: Option<String>,
    /// Replace the site's copy, with any changes that were made to it
    #[arg(long)]
    force: bool,
}

#[derive(Serialize)]
struct Added {
    module: String,
    path: String,
    outcome: Outcome,
    files: Vec<String>,
    /// From the site's copy to the new one; empty if the site had none.
    diff: String,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum Outcome {
    Added,
    Unchanged,
    Replaced,
}

pub fn run(cx: &Context, command: Command) -> Result {
    match command {
        Command::List => list(cx),
        Command::Add(args) => add(cx, args),
    }
}

/// A token in the settings is for the site's own server, and another that asks for a password must not get it.
fn git_access(cx: &Context) -> GitAccess {
    let is_given = cx.config.typed.iter().any(|flag| flag == "--git-token-file");
    let access = cx.config.git();
    GitAccess { token_file: access.token_file.filter(|_| is_given), ..access }
}

fn list(cx: &Context) -> Result {
    let modules = library::MODULES.iter().map(|module| json!({"name": module.name, "about": module.about()}));
    cx.show(&json!({"modules": modules.collect::<Vec<_>>()}), |text, _| {
        let rows = library::MODULES.iter().map(|module| vec![cell(BOLD, module.name), cell(PLAIN, module.about())]);
        text.table(0, &rows.collect::<Vec<_>>()).gap().hint("To copy one into a site", "holdfast module add NAME");
    })
}

fn add(cx: &Context, Add { source, dir, name, sha256, force }: Add) -> Result {
    if !dir.join(ROOT_FILE).is_file() {
        let help = "name a site with --site, or start one with `holdfast init`";
        return Err(Failure::usage(format!("there is no {}; {help}", dir.join(ROOT_FILE).display())));
    }
    let found = module_source::fetch(&source, sha256.as_deref(), git_access(cx))?;
    let module = name.unwrap_or(found.name);
    site::check_module_name(&module).map_err(|(message, help)| {
        Failure::usage(format!("{message}; {} with --as", help.as_deref().unwrap_or("give it")))
    })?;
    let target = dir.join(MODULES).join(&module);
    let path = target.strip_prefix(".").unwrap_or(&target).display().to_string();
    let (outcome, diff) = match compare(&target, &path, &found.files)? {
        None => (Outcome::Added, String::new()),
        Some(diff) if diff.is_empty() => (Outcome::Unchanged, diff),
        Some(diff) if force => (Outcome::Replaced, diff),
        Some(diff) => {
            let message =
                format!("{path} differs, so nothing was written; --force replaces it, with any changes of yours");
            if cx.json {
                return Err(Failure::refused(format!("{message}\n{diff}")));
            }
            Text::new().diff(0, &diff).print()?;
            return Err(Failure::refused(message));
        }
    };
    if outcome != Outcome::Unchanged {
        install(&found.files, &dir.join(MODULES), &target).map_err(|error| cannot_write(&target, &error))?;
    }
    let files = leaves(&found.files.listing).into_keys().map(str::to_owned).collect();
    cx.show(&Added { module, path, outcome, files, diff }, describe)?;
    Ok(Exit::Done)
}

fn describe(text: &mut Text, Added { module, path, outcome, files, diff }: &Added) {
    match outcome {
        Outcome::Added => {
            text.push(GOOD.bold(), "Added").line(PLAIN, format_args!(" {path}, with {}.", count(files.len(), "file")));
            text.hint("To use it, list it in holdfast.yaml", format_args!("modules: [{module}]"))
        }
        Outcome::Unchanged => {
            text.push(GOOD.bold(), "Nothing to change").line(PLAIN, format_args!(": {path} is the same."))
        }
        Outcome::Replaced => {
            text.diff(0, diff).gap().push(GOOD.bold(), "Replaced").line(PLAIN, format_args!(" {path}."))
        }
    };
}

/// Files and links by path. Git keeps no directory for its own sake, so those do not count.
fn leaves(listing: &Listing) -> BTreeMap<&str, &Entry> {
    let leaves = listing.iter().filter(|(_, entry)| !matches!(entry, Entry::Directory { .. }));
    leaves.map(|(path, entry)| (path.as_str(), entry)).collect()
}

/// The contents of the site's copy and of the new one.
struct Both<'a>(&'a DirTree, &'a Files);

impl Blobs for Both<'_> {
    fn open(&self, content: &Content) -> io::Result<Box<dyn io::Read + Send + '_>> {
        self.1.open(content).or_else(|_| self.0.open(content))
    }
}

/// The diff from the site's copy at `target` to `new`; `None` if the site has no copy.
fn compare(target: &Path, shown_as: &str, new: &Files) -> Result<Option<String>> {
    let obstacle = match target.symlink_metadata() {
        Err(_) => return Ok(None),
        Ok(found) if !found.is_dir() => Some("is a link or a file"),
        Ok(_) => target.join(".git").exists().then_some("is a git repository of its own"),
    };
    if let Some(obstacle) = obstacle {
        return Err(Failure::refused(format!("{shown_as} {obstacle}; move it away, or give another name with --as")));
    }
    let tree = DirTree::open(target, None)?;
    let listing =
        paths::walk(&tree, "", usize::MAX).map_err(|error| Failure::failed(format!("{shown_as}: {error}")))?;
    let (before, after) = (leaves(&listing), leaves(&new.listing));
    let mut paths: Vec<_> = before.keys().chain(after.keys().filter(|path| !before.contains_key(*path))).collect();
    paths.sort();
    let mut diff = String::new();
    for path in paths {
        let [old, now] = [&before, &after].map(|side| side.get(path).copied());
        let name = format!("{shown_as}/{path}");
        let [from, to] = [old, now].map(what_it_is);
        let [old, now] = [old, now].map(|entry| entry.and_then(Entry::content).copied());
        let change = Change { before: old, after: now.map(Body::blob), ..Change::default() };
        let contents = diff_of_change(&Both(&tree, new), &Id::new("file", &name), &change, false).unwrap_or_default();
        if from != to || (old != now && !contents.starts_with("--- ")) {
            diff += &format!("{name}: {from} -> {to}\n");
        }
        diff += &contents;
    }
    Ok(Some(diff))
}

/// Of a file's mode, git keeps only whether it is executable.
fn what_it_is(entry: Option<&Entry>) -> String {
    match entry {
        Some(Entry::File { mode, .. }) if mode.bits() & 0o100 != 0 => "executable file".to_owned(),
        Some(Entry::Link { target }) => format!("link to {target}"),
        Some(_) => "file".to_owned(),
        None => "(none)".to_owned(),
    }
}

/// Builds the module beside `target` and renames it there, so that an agent which follows the site never reads half of it.
fn install(files: &Files, modules: &Path, target: &Path) -> io::Result<()> {
    fs::create_dir_all(modules)?;
    let scratch = tempfile::Builder::new().prefix(".holdfast-").tempdir_in(modules)?;
    let staged = scratch.path().join("new");
    fs::create_dir(&staged)?;
    for (path, entry) in &files.listing {
        let path = staged.join(path);
        match entry {
            Entry::Directory { .. } => fs::create_dir(path)?,
            Entry::Link { target } => symlink(target, path)?,
            Entry::File { content, mode } => {
                let mode = if mode.bits() & 0o100 == 0 { 0o644 } else { 0o755 };
                let mut file = File::options().write(true).create_new(true).mode(mode).open(path)?;
                io::copy(&mut files.open(content)?, &mut file)?;
                file.sync_all()?;
            }
        }
    }
    if !target.exists() {
        return fs::rename(staged, target);
    }
    renameat_with(CWD, &staged, CWD, target, RenameFlags::EXCHANGE).or_else(|_| {
        // NFS and some other file systems cannot exchange.
        let old = scratch.path().join("old");
        fs::rename(target, &old)?;
        fs::rename(&staged, target).or_else(|error| fs::rename(old, target).and(Err(error)))
    })
}
