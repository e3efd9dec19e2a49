//! `secret`: this node's public key, and the age files of a site.

use std::io::{IsTerminal, Read, Write};
use std::path::{Component, Path, PathBuf};

use anyhow::Context as _;
use serde_json::json;

use super::client::Client;
use super::failure::{Failure, Result};
use super::output::{self, PLAIN, count};
use super::transport::Call;
use super::{Context, database, run};
use crate::api::NodeKey;
use crate::store::{OpenError, Store, keys};

const MAX_SECRET_BYTES: usize = 1 << 20;

/// Show this node's public key, and write a site's secrets
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Example:
  holdfast secret key >> secrets/recipients
  holdfast secret set db-password < password.txt")]
pub enum Command {
    /// Print this node's public key, making the key if there is none
    #[command(after_help = "Example:\n  holdfast secret key >> secrets/recipients")]
    Key {
        /// Give up a key that is lost, and all that was encrypted to it; the agent must be stopped
        #[arg(long)]
        new: bool,
    },
    /// Encrypt standard input, byte for byte, to the keys in secrets/recipients
    #[command(after_help = "Example:\n  holdfast secret set db-password < password.txt")]
    Set {
        /// It is written to secrets/NAME.age, and templates read it with secret("NAME")
        name: String,
        #[command(flatten)]
        site: Site,
    },
    /// Encrypt every secret again, after secrets/recipients has changed
    #[command(after_help = "Example:\n  holdfast secret rekey --identity ~/.config/age/keys.txt")]
    Rekey {
        /// An age key file that opens the secrets as they are now [default: this node's key]
        #[arg(long, short, value_name = "FILE")]
        identity: Option<PathBuf>,
        #[command(flatten)]
        site: Site,
    },
}

#[derive(Debug, clap::Args)]
pub struct Site {
    /// The site's directory [default: the one that the current directory is in]
    #[arg(id = "SITE", long = "site", value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl Site {
    fn secrets(self) -> Result<PathBuf> {
        let here = std::env::current_dir()?;
        let root = here.ancestors().find(|dir| dir.join("holdfast.yaml").exists() || dir.join("secrets").is_dir());
        let secrets = self.dir.as_deref().or(root).unwrap_or(&here).join("secrets");
        if !secrets.join("recipients").exists() {
            return Err(Failure::usage(format!(
                "there is no {}/recipients to say who may read secrets\n\
                 Run this in the site, and put in that file what `holdfast secret key` prints on each node.",
                secrets.display()
            )));
        }
        Ok(secrets)
    }
}

pub fn run(cx: &Context, command: Command) -> Result {
    match command {
        Command::Key { new } => {
            if new {
                replace_lost_key(cx)?;
            }
            let key: NodeKey = Client::writing(&cx.config)?.ask(&Call::get("/v1/key"))?;
            cx.show(&key, |text, key| {
                text.line(PLAIN, &key.public_key);
            })
        }
        Command::Set { name, site } => set(cx, &name, site),
        Command::Rekey { identity, site } => rekey(cx, identity, site),
    }
}

fn replace_lost_key(cx: &Context) -> Result<()> {
    let store = run::wait_for_database(&cx.config, &cx.config.state_dir()?, |dir| match Store::open(dir) {
        Ok(store) => Ok(Some(store)),
        Err(OpenError::Held) => Ok(None),
        Err(OpenError::Other(error)) => Err(error.into()),
    })?;
    match store.replace_lost_key()? {
        true => Ok(()),
        false => Err(Failure::refused("this node's key is not lost, so it was kept; `holdfast secret key` prints it")),
    }
}

fn set(cx: &Context, name: &str, site: Site) -> Result {
    let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if !stays_inside || name.is_empty() || name.ends_with('/') || name.contains(char::is_control) {
        return Err(Failure::usage(format!("{name:?} is not a secret's name; write one such as db-password")));
    }
    let secrets = site.secrets()?;
    if std::io::stdin().is_terminal() {
        output::remark("Type the secret, then press Ctrl-D twice. A newline would be part of it.");
    }
    let mut clear = Vec::new();
    std::io::stdin().take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut clear)?;
    if clear.is_empty() || clear.len() > MAX_SECRET_BYTES {
        let what = if clear.is_empty() { "empty" } else { "over the limit of 1 MiB" };
        return Err(Failure::usage(format!("standard input is {what}, so the secret {name} was not written")));
    }
    let (file, sealed) = (secrets.join(format!("{name}.age")), encrypt(&secrets, &clear)?);
    std::fs::create_dir_all(file.parent().unwrap_or(&secrets))
        .map_err(|error| database::cannot_write(&file, &error))?;
    write(&file, &sealed)?;
    cx.show(&json!({"secret": name, "file": file.to_string_lossy()}), |text, _| {
        text.line(PLAIN, format_args!("Wrote {}.", file.display()));
        text.hint("To use it", format_args!("{{{{ secret({name:?}) }}}}"));
    })
}

fn rekey(cx: &Context, identity: Option<PathBuf>, site: Site) -> Result {
    let secrets = site.secrets()?;
    let identity = identity.map_or_else(|| cx.config.state_dir().map(|dir| dir.join(keys::KEY_FILE)), Ok)?;
    // All are opened before any is written, so that one that cannot be leaves the site as it was.
    let mut sealed = Vec::new();
    for entry in walkdir::WalkDir::new(&secrets).sort_by_file_name() {
        let file = entry.map_err(Failure::failed)?.into_path();
        if file.extension().is_some_and(|extension| extension == "age") && file.is_file() {
            let old = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
            let clear = keys::decrypt(&identity, &old).map_err(|error| unopened(&file, &identity, &error))?;
            sealed.push((file, encrypt(&secrets, &clear)?));
        }
    }
    for (file, bytes) in &sealed {
        write(file, bytes)?;
    }
    let files: Vec<_> = sealed.iter().map(|(file, _)| file.to_string_lossy()).collect();
    cx.show(&json!({"rekeyed": files}), |text, _| {
        text.line(PLAIN, format_args!("Encrypted {} to the keys in secrets/recipients.", count(files.len(), "secret")));
    })
}

fn unopened(file: &Path, identity: &Path, error: &anyhow::Error) -> Failure {
    let cause = if error.is::<keys::NotARecipient>() {
        format!("it is not encrypted to the key in {}", identity.display())
    } else {
        format!("{error:#}")
    };
    Failure::failed(format!(
        "cannot open {}: {cause}\nNothing was changed. Give a key that opens it with --identity FILE.",
        file.display()
    ))
}

fn encrypt(secrets: &Path, clear: &[u8]) -> Result<Vec<u8>> {
    keys::encrypt(&secrets.join("recipients"), clear).map_err(|error| Failure::usage(format!("{error:#}")))
}

fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    database::write_whole(file, 0o644, |out| out.write_all(bytes).map_err(|error| database::cannot_write(file, &error)))
}
