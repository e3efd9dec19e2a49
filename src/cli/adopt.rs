//! `adopt`: the site YAML for what is on the host, printed or written as a module.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use super::failure::{Exit, Failure, Result};
use super::output::{self, GOOD, PLAIN, count};
use super::{Context, starter, values};
use crate::api::adopt::{self, Adopted, Copy, Request};

/// Print the site YAML for what is on this host now
///
/// It takes files, directories, links, edits, packages, repositories, services, timers, containers, mounts, users, groups
/// and sysctls. A file that holds a private key or a password hash is left out, and so is a user's password.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast adopt /etc/motd package:nginx service:nginx user:deploy sysctl:vm.swappiness
  holdfast adopt --recursive /etc/nginx --module site/modules/web
  holdfast adopt --changed --module site/modules/legacy")]
pub struct Args {
    /// Resource ids, or paths
    #[arg(value_name = "ID", required_unless_present = "changed")]
    ids: Vec<String>,
    /// Take the packages, accounts and files under /etc that people added or changed
    #[arg(long)]
    changed: bool,
    /// Take what is inside a directory too
    #[arg(long, short)]
    recursive: bool,
    /// Write DIR/module.yaml, with the files' contents under DIR/files
    #[arg(long, value_name = "DIR")]
    module: Option<PathBuf>,
    /// Take what holds or may hold secrets too, in clear
    #[arg(long)]
    with_secrets: bool,
}

pub fn adopt(cx: &Context, args: Args) -> Result {
    let Args { ids, changed, recursive, module, with_secrets } = args;
    let wanted = ids.iter().map(|id| values::id_or_path(id)).collect::<Result<_>>()?;
    let (as_module, state_dir) = (module.is_some(), cx.config.state_dir().ok());
    let adopted = adopt::adopt(&Request { wanted, changed, recursive, with_secrets, as_module, state_dir })?;
    if let Some(dir) = &module {
        write_module(dir, &adopted)?;
    }
    for left in &adopted.left_out {
        output::remark(format_args!("left out {}: {}", left.what, left.why));
    }
    for change in &adopted.changes {
        output::remark(format_args!("the first apply of {} {}", change.id, change.what));
    }
    for what in &adopted.not_looked_at {
        output::remark(format_args!("not looked at: {what}"));
    }
    let Some(dir) = module else {
        if cx.json {
            output::emit_json(&adopted)?
        } else {
            output::emit_raw(adopted.yaml.as_bytes())?
        };
        return Ok(Exit::Done);
    };
    cx.show(&adopted, |text, adopted| {
        let (resources, file) = (count(adopted.resources.len(), "resource"), dir.join("module.yaml"));
        text.push(GOOD.bold(), "Adopted").line(PLAIN, format_args!(" {resources} into {}.", file.display()));
        let name = dir.file_name().unwrap_or("NAME".as_ref()).display();
        text.hint("To use it, list it in holdfast.yaml", format_args!("modules: [{name}]"));
    })
}

fn write_module(dir: &Path, adopted: &Adopted) -> Result<()> {
    let yaml = dir.join("module.yaml");
    let mut targets = std::iter::once(yaml.clone()).chain(adopted.copies.iter().map(|copy| dir.join(&copy.to)));
    if let Some(taken) = targets.find(|path| path.symlink_metadata().is_ok()) {
        return Err(Failure::refused(format!("{} exists already, so nothing was written", taken.display())));
    }
    for copy in &adopted.copies {
        let to = dir.join(&copy.to);
        copy_file(copy, &to).map_err(|error| {
            Failure::failed(format!("cannot copy {} to {}: {error}", copy.from.display(), to.display()))
        })?;
    }
    starter::write_new(&yaml, adopted.yaml.as_bytes())
}

fn copy_file(copy: &Copy, to: &Path) -> io::Result<u64> {
    // It was a regular file a moment ago; its owner must not get to swap in a link to somebody else's.
    let mut from = File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(&copy.from)?;
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mode = if copy.private { 0o600 } else { 0o644 };
    io::copy(&mut from, &mut File::options().write(true).create_new(true).mode(mode).open(to)?)
}
