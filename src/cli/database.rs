//! `backup`, `restore`, `verify` and `compact`: the database file.

use std::fs::{self, File};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};

use hyper::Method;
use indicatif::HumanBytes;
use serde_json::json;

use super::client::{Answer, Client};
use super::failure::{Exit, Failure, Result};
use super::output::{self, GOOD, PLAIN, WARN, count, local_time};
use super::transport::Call;
use super::{Context, run};
use crate::api::{Compacted, Verified};
use crate::store::keys::KEY_FILE;
use crate::store::{self, FILE_NAME, RestoreError};

/// Write a consistent copy of the database, even while the agent runs
///
/// A `cp` of the live file is not a backup: it can be torn, and still open.
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  holdfast backup node.redb\n  holdfast backup - | gzip > node.redb.gz")]
pub struct Backup {
    /// Where to write it; "-" is standard output
    file: PathBuf,
}

/// Make a backup this node's database; the agent must be stopped
///
/// The backup is verified first, and the database that it replaces is kept beside it.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Example:
  holdfast restore node.redb
  holdfast apply      rebuild the host from it, with no site and no network")]
pub struct Restore {
    /// The backup; "-" is standard input
    file: PathBuf,
    /// Replace a database that is sound and holds something
    #[arg(long)]
    force: bool,
}

/// Check every page and record of a backup, or of this node's database
#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:\n  holdfast verify\n  holdfast verify node.redb")]
pub struct Verify {
    /// A backup [default: this node's database]
    file: Option<PathBuf>,
}

/// An empty stand-in would make a backup of nothing look like a good one.
fn existing(cx: &Context) -> Result<Client<'_>> {
    let state_dir = cx.config.state_dir()?;
    match state_dir.join(FILE_NAME).symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound && !store::is_being_written_again(&state_dir) => {
            Err(Failure::failed(format!("there is no database in {}; check --state-dir", state_dir.display())))
        }
        _ => Client::reading(&cx.config),
    }
}

pub fn backup(cx: &Context, Backup { file }: Backup) -> Result {
    let to_stdout = file == Path::new("-");
    if to_stdout && (cx.json || io::stdout().is_terminal()) {
        return Err(Failure::usage("a backup is binary; name a file, or redirect standard output and drop --json"));
    }
    let mut client = existing(cx)?;
    let mut answer = client.send(&Call::get("/v1/backup").slow())?;
    let needs_key = answer.response.headers().get("holdfast-needs-key").is_some_and(|needs| needs == "true");
    if to_stdout {
        while let Some(chunk) = client.chunk(&mut answer)? {
            if !output::emit(&chunk)? {
                return Ok(Exit::Failed);
            }
        }
    } else {
        let bytes = save(&mut client, answer, &file)?;
        drop(client);
        let saved = json!({"file": file.to_string_lossy(), "bytes": bytes, "needs_key": needs_key});
        cx.show(&saved, |text, _| {
            text.push(GOOD.bold(), "Backed up");
            text.line(PLAIN, format_args!(" {} to {}.", HumanBytes(bytes), file.display()));
        })?;
    }
    if needs_key {
        let key = cx.config.state_dir()?.join(KEY_FILE);
        output::remark(format_args!(
            "The backup does not hold {}, which opens its secrets; keep a copy.",
            key.display()
        ));
    }
    Ok(Exit::Done)
}

/// Streams an answer into a file, and gives its size.
pub fn save(client: &mut Client, mut answer: Answer, file: &Path) -> Result<u64> {
    let target = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    let state_dir = client.state_dir().canonicalize().unwrap_or_default();
    if [FILE_NAME, KEY_FILE].iter().any(|name| target == state_dir.join(name)) {
        return Err(Failure::usage(format!("{} is the node's own file; write to another", file.display())));
    }
    let mut bytes = 0;
    write_whole(&target, 0o600, |out| {
        while let Some(chunk) = client.chunk(&mut answer)? {
            out.write_all(&chunk).map_err(|error| cannot_write(file, &error))?;
            bytes += chunk.len() as u64;
        }
        Ok(())
    })?;
    Ok(bytes)
}

pub fn cannot_write(file: &Path, error: &io::Error) -> Failure {
    Failure::failed(format!("cannot write {}: {error}", file.display()))
}

/// A file is replaced only once its successor is whole and durable. A device or a pipe is written as it is.
pub fn write_whole(file: &Path, mode: u32, fill: impl FnOnce(&mut File) -> Result<()>) -> Result<()> {
    let cannot = |error: io::Error| cannot_write(file, &error);
    if fs::metadata(file).is_ok_and(|found| !found.is_file()) {
        return fill(&mut File::options().write(true).open(file).map_err(cannot)?);
    }
    let file = std::path::absolute(file)?;
    let parent = file.parent().unwrap_or(&file);
    let directory = File::open(parent).map_err(cannot)?;
    let mut beside = store::scratch::create_in(parent, mode).map_err(cannot)?;
    fill(beside.as_file_mut())?;
    beside.as_file().sync_all().map_err(cannot)?;
    beside.persist(&file).map_err(|failed| cannot(failed.error))?;
    directory.sync_all().map_err(cannot)
}

pub fn restore(cx: &Context, args: Restore) -> Result {
    let state_dir = cx.config.state_dir()?;
    let file = if args.file == Path::new("-") { Path::new("/dev/stdin") } else { &args.file };
    let restored = run::wait_for_database(&cx.config, &state_dir, |dir| match store::restore(dir, file, args.force) {
        Ok(restored) => Ok(Some(restored)),
        Err(RestoreError::Held(_)) => Ok(None),
        Err(RestoreError::Refused(why)) => Err(Failure::refused(why)),
        Err(RestoreError::Failed(error)) => Err(error.into()),
    })?;
    cx.show(&restored, |text, restored| {
        let taken = restored.taken.map(|at| format!(" of {}", local_time(at))).unwrap_or_default();
        text.push(GOOD.bold(), "Restored").line(PLAIN, format_args!(" the backup{taken}."));
        if let Some(replaced) = &restored.replaced {
            text.line(PLAIN, format_args!("The database that it replaced is kept as {}.", replaced.display()));
        }
        if !restored.same_machine {
            text.line(PLAIN, "It is from another machine, so its journal, originals and reports were discarded.");
        }
        if restored.key_missing {
            let key = state_dir.join(KEY_FILE);
            text.push(WARN.bold(), "warning: ");
            text.line(PLAIN, format_args!("its secrets wait until its node's key is at {}", key.display()));
        }
        text.hint("To bring the host to it", "holdfast apply");
    })
}

pub fn verify(cx: &Context, args: Verify) -> Result {
    let sound = |text: &mut output::Text, file: &Path, records: u64, blobs: u64| {
        let (records, blobs) = (count(records as usize, "record"), count(blobs as usize, "blob"));
        text.push(PLAIN, file.display()).push(GOOD.bold(), " is sound");
        text.line(PLAIN, format_args!(": {records}, {blobs}."));
    };
    let Some(file) = args.file else {
        let verified: Verified = existing(cx)?.ask(&Call::new(Method::POST, "/v1/verify").repeatable())?;
        let file = cx.config.state_dir()?.join(FILE_NAME);
        return cx.show(&verified, |text, verified| sound(text, &file, verified.records, verified.blobs));
    };
    cx.show(&store::verify(&file)?, |text, verified| {
        sound(text, &file, verified.records, verified.blobs);
        if verified.needs_key {
            text.line(PLAIN, format_args!("It holds secrets, which only its node's {KEY_FILE} opens."));
        }
    })
}

pub fn compact(cx: &Context) -> Result {
    let sizes: Compacted = existing(cx)?.ask(&Call::new(Method::POST, "/v1/compact").repeatable())?;
    cx.show(&sizes, |text, sizes| {
        text.push(GOOD.bold(), "Compacted");
        text.line(
            PLAIN,
            format_args!(" the database from {} to {}.", HumanBytes(sizes.before), HumanBytes(sizes.after)),
        );
    })
}
