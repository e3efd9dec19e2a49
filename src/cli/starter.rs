//! `init`, `schema`, `completions` and the man pages: what a new user and their tools start from.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use clap_complete::Shell;
use serde_json::json;

use super::Context;
use super::database::cannot_write;
use super::failure::{Exit, Failure, Result};
use super::output::{self, GOOD, PLAIN};
use crate::model::shell_word;
use crate::resource::schemas;
use crate::site;

/// Write a small starter site, and the schema that editors check it with
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  holdfast init site")]
pub struct Init {
    /// Where; it is made if it is missing
    #[arg(default_value = ".")]
    dir: PathBuf,
}

/// Print the completion script for a shell
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  holdfast completions bash > ~/.local/share/bash-completion/completions/holdfast")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Write the man pages
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  holdfast man /usr/local/share/man/man1")]
pub struct Man {
    dir: PathBuf,
}

pub fn init(cx: &Context, Init { dir }: Init) -> Result {
    let files: Vec<_> = site::starter(schemas()).into_iter().map(|(path, text)| (dir.join(path), text)).collect();
    if let Some((taken, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
        return Err(Failure::refused(format!("{} exists already, so nothing was written", taken.display())));
    }
    for (path, text) in &files {
        write_new(path, text.as_bytes())?;
    }
    let names: Vec<_> = files.iter().map(|(path, _)| path.to_string_lossy()).collect();
    cx.show(&json!({"files": names}), |text, _| {
        text.line(GOOD.bold(), "Wrote a starter site:").block(2, PLAIN, &names.join("\n")).gap();
        text.hint("To see what it would do", format_args!("holdfast plan {}", shell_word(&dir.to_string_lossy())));
    })
}

pub fn write_new(path: &Path, bytes: &[u8]) -> Result<()> {
    let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| File::create_new(path));
    made.and_then(|mut file| file.write_all(bytes)).map_err(|error| cannot_write(path, &error))
}

pub fn schema() -> Result {
    output::emit(format!("{:#}\n", site::json_schema(schemas())).as_bytes())?;
    Ok(Exit::Done)
}

pub fn completions(Completions { shell }: Completions, mut command: clap::Command) -> Result {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "holdfast", &mut script);
    output::emit(&script)?;
    Ok(Exit::Done)
}

pub fn man(Man { dir }: Man, command: clap::Command) -> Result {
    let written = fs::create_dir_all(&dir).and_then(|()| clap_mangen::generate_to(command, &dir));
    written.map_err(|error| cannot_write(&dir, &error))?;
    Ok(Exit::Done)
}
