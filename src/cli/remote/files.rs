//! The commands that name a file to read or to write. With `--host` that file is on this machine.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::flags::Line;
use super::relay;
use super::script::Script;
use super::ssh::{Answer, Link};
use crate::cli::context::Context;
use crate::cli::database::{cannot_write, write_whole};
use crate::cli::failure::{Exit, Failure, Result};
use crate::cli::output::{GOOD, PLAIN, count};
use crate::store::keys::KEY_FILE;

/// Prints a tar of the module and of what `adopt` answered.
const ADOPT: &str = r#"scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT PIPE TERM
cd "$scratch"
holdfast "$@" >result.json
tar -cf - result.json module"#;

fn path(line: &Line, id: &str) -> PathBuf {
    line.value(id).map(PathBuf::from).unwrap_or_default()
}

/// Writes what the command prints to `file`, which is replaced only if the command succeeds. Gives the size too.
fn download(link: &Link, line: &Line, file: &Path) -> Result<(Answer, u64)> {
    let (mut answer, mut bytes) = (None, 0);
    write_whole(file, 0o600, |out| {
        let ended = link.stream(Script::holdfast().args(line.without("json").words()), |printed| {
            bytes = io::copy(printed, out).map_err(|error| cannot_write(file, &error))?;
            Ok(true)
        })?;
        if ended.code != 0 {
            return Err(ended.failure("the command"));
        }
        answer = Some(ended);
        Ok(())
    })?;
    Ok((answer.expect("the file is written only after an answer"), bytes))
}

pub fn backup(cx: &Context, link: &Link, line: &Line) -> Result {
    let file = path(line, "file");
    if file == Path::new("-") {
        if cx.json || io::stdout().is_terminal() {
            return Err(Failure::usage("a backup is binary; name a file, or redirect standard output and drop --json"));
        }
        let mut is_whole = false;
        let answer = link.stream(Script::holdfast().args(line.words()), |printed| {
            is_whole = relay::copy_to_standard_output(printed)?;
            Ok(is_whole)
        })?;
        answer.show_remarks();
        return Ok(if is_whole { answer.exit() } else { Exit::Failed });
    }
    let (answer, bytes) = download(link, &line.with_argument("file", "-"), &file)?;
    let saved = json!({"file": file.to_string_lossy(), "bytes": bytes, "needs_key": answer.err.contains(KEY_FILE)});
    cx.show(&saved, |text, _| {
        text.push(GOOD.bold(), "Backed up");
        text.line(PLAIN, format_args!(" {} from {} to {}.", HumanBytes(bytes), link.host, file.display()));
    })?;
    answer.show_remarks();
    Ok(Exit::Done)
}

/// The host verifies the backup before it takes it, so one that arrives in part is refused.
pub fn restore(link: &Link, line: &Line) -> Result {
    let (file, script) = (path(line, "file"), Script::holdfast().args(line.with_argument("file", "-").words()));
    if file == Path::new("-") {
        return relay::pass_on(link, script.input(io::stdin()));
    }
    let backup = File::open(&file).and_then(|backup| match backup.metadata()?.is_dir() {
        true => Err(io::ErrorKind::IsADirectory.into()),
        false => Ok(backup),
    });
    let unread = |error| Failure::usage(format!("cannot read {} on this machine: {error}", file.display()));
    relay::pass_on(link, script.input(backup.map_err(unread)?))
}

/// `show --output FILE`.
pub fn show(cx: &Context, link: &Link, line: &Line) -> Result {
    let file = path(line, "output");
    let (_, bytes) = download(link, &line.without("output"), &file)?;
    cx.show(&json!({"file": file.to_string_lossy(), "bytes": bytes}), |_, _| {})
}

/// `adopt --module DIR`.
pub fn adopt(cx: &Context, link: &Link, line: &Line) -> Result {
    let dir = path(line, "module");
    let is_free = fs::read_dir(&dir).map_or_else(|_| dir.symlink_metadata().is_err(), |mut it| it.next().is_none());
    if !is_free {
        return Err(Failure::refused(format!("{} exists already, so nothing was written", dir.display())));
    }
    let cannot = |error: io::Error| cannot_write(&dir, &error);
    let parent = std::path::absolute(&dir)?.parent().map(Path::to_owned).unwrap_or_default();
    fs::create_dir_all(&parent).map_err(cannot)?;
    let beside = tempfile::tempdir_in(&parent).map_err(cannot)?;
    let words = line.with_flag("module", Some("module")).with_flag("json", None).words();
    let mut unpacked = Ok(());
    let answer = link.stream(Script::as_root(ADOPT).args(words), |printed| {
        unpacked = unpack_files(printed, beside.path());
        io::copy(printed, &mut io::sink())?;
        Ok(true)
    })?;
    if answer.code != 0 {
        return Err(answer.failure("adopt"));
    }
    unpacked.map_err(cannot)?;
    let adopted: Value = serde_json::from_slice(&fs::read(beside.path().join("result.json"))?)?;
    fs::rename(beside.path().join("module"), &dir).map_err(cannot)?;
    answer.show_remarks();
    cx.show(&adopted, |text, adopted| {
        let resources = count(adopted["resources"].as_array().map_or(0, Vec::len), "resource");
        let (host, file) = (&link.host, dir.join("module.yaml"));
        text.push(GOOD.bold(), "Adopted").line(PLAIN, format_args!(" {resources} of {host} into {}.", file.display()));
        let name = dir.file_name().unwrap_or("NAME".as_ref()).display();
        text.hint("To use it, list it in holdfast.yaml", format_args!("modules: [{name}]"));
    })
}

/// A module holds only files and directories. A link from the other host could lead anywhere on this one.
fn unpack_files(archive: &mut dyn io::Read, into: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(archive).entries()? {
        let mut entry = entry?;
        let kind = entry.header().entry_type();
        if !(kind.is_file() || kind.is_dir()) || !entry.unpack_in(into)? {
            return Err(io::Error::other(format!("the host sent {}, which no module holds", entry.path()?.display())));
        }
    }
    Ok(())
}
