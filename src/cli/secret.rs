//! `secret`: this node's public key, and the age files of a site.

use std::io::{IsTerminal, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use serde_json::json;

use super::client::Client;
use super::failure::{Exit, Failure, Result};
use super::output::{self, PLAIN, count};
use super::transport::Call;
use super::{Context, database, run};
use crate::api::{self, NodeKey};
use crate::compile::{Encryption, RECIPIENTS, Readers, secret_record, validate_with_unset_secrets};
use crate::host::facts;
use crate::source::DirTree;
use crate::store::{OpenError, Store, keys};

const MAX_SECRET_BYTES: usize = 1 << 20;

/// Show this node's public key, and write and read a site's secrets
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Example:
  holdfast secret key >> secrets/recipients
  holdfast secret set db-password < password.txt")]
pub enum Command {
    /// Print this node's public key, making the key if there is none
    #[command(
        after_help = "Examples:\n  holdfast secret key >> secrets/recipients\n  holdfast secret key --entry >> nodes/edge-1.yaml"
    )]
    Key {
        /// Give up a key that is lost, and all that was encrypted to it; the agent must be stopped
        #[arg(long)]
        new: bool,
        /// Print the `key:` line for this node's entry or file in the site
        #[arg(long)]
        entry: bool,
    },
    /// Encrypt standard input, byte for byte, to secrets/recipients and to the nodes that read it
    #[command(after_help = "Example:\n  holdfast secret set db-password < password.txt")]
    Set {
        /// It is written to secrets/NAME.age, and templates read it with secret("NAME")
        name: String,
        #[command(flatten)]
        site: Site,
    },
    /// Print a secret, byte for byte
    #[command(after_help = "Example:\n  holdfast secret get db-password --identity ~/.config/age/keys.txt")]
    Get {
        /// As in secrets/NAME.age
        name: String,
        #[command(flatten)]
        identity: Identity,
        #[command(flatten)]
        site: Site,
    },
    /// Encrypt secrets again, after those who may read them have changed
    #[command(after_help = "Example:\n  holdfast secret rekey --identity ~/.config/age/keys.txt")]
    Rekey {
        #[command(flatten)]
        identity: Identity,
        #[command(flatten)]
        site: Site,
    },
}

#[derive(Debug, clap::Args)]
pub struct Site {
    /// The site's directory, or its one file [default: the one that the current directory is in]
    #[arg(id = "SITE", long = "site", value_name = "DIR")]
    dir: Option<PathBuf>,
}

impl Site {
    fn path(self) -> Result<PathBuf> {
        let here = std::env::current_dir()?;
        let root = here.ancestors().find(|dir| dir.join("holdfast.yaml").exists() || dir.join("secrets").is_dir());
        Ok(self.dir.as_deref().or(root).unwrap_or(&here).to_owned())
    }

    fn with_recipients(self) -> Result<PathBuf> {
        let site = self.path()?;
        let recipients = directory_of(&site).join(RECIPIENTS);
        if !recipients.exists() {
            return Err(Failure::usage(format!(
                "there is no {} to say who may read secrets\n\
                 Run this in the site, and put in that file what `holdfast secret key` prints for each operator, \
                 and for each node that has no `key`.",
                recipients.display()
            )));
        }
        Ok(site)
    }
}

#[derive(Debug, clap::Args)]
pub struct Identity {
    /// An age key file that opens the site's secrets [default: this node's key]
    #[arg(long, short, value_name = "FILE")]
    identity: Option<PathBuf>,
}

impl Identity {
    fn file(self, cx: &Context) -> Result<PathBuf> {
        self.identity.map_or_else(|| cx.config.state_dir().map(|dir| dir.join(keys::KEY_FILE)), Ok)
    }
}

pub fn run(cx: &Context, command: Command) -> Result {
    match command {
        Command::Key { new, entry } => {
            if new {
                replace_lost_key(cx)?;
            }
            let key: NodeKey = Client::writing(&cx.config)?.ask(&Call::get("/v1/key"))?;
            if entry && key.key.is_empty() {
                return Err(Failure::failed(
                    "the running agent is too old to sign its reports; restart it, and try again",
                ));
            }
            cx.show(&key, |text, key| {
                text.line(PLAIN, if entry { format!("key: {}", key.key) } else { key.public_key.clone() });
            })
        }
        Command::Set { name, site } => set(cx, &name, site),
        Command::Get { name, identity, site } => get(cx, &name, &identity.file(cx)?, site),
        Command::Rekey { identity, site } => rekey(cx, &identity.file(cx)?, site),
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

fn check_name(name: &str) -> Result<()> {
    let stays_inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if !stays_inside || name.is_empty() || name.ends_with('/') || name.contains(char::is_control) {
        return Err(Failure::usage(format!("{name:?} is not a secret's name; write one such as db-password")));
    }
    Ok(())
}

/// An error can add a reader as well as hide one, so the readers of a site that has one are not known.
fn check_readers(tree: &Arc<DirTree>, readers: &mut Readers) -> Result<()> {
    let errors = readers.has_keys().then(|| validate_with_unset_secrets(tree.clone(), &facts::gather()).err());
    if let Some(errors) = errors.flatten().or(readers.errors.take()) {
        output::remark("No secret was written, because the site's errors hide which nodes may read it.");
        return Err(errors.into());
    }
    readers.warnings().iter().for_each(output::warn);
    Ok(())
}

fn set(cx: &Context, name: &str, site: Site) -> Result {
    check_name(name)?;
    let site = site.with_recipients()?;
    let tree = open(&site)?;
    let mut readers = Readers::of(&*tree);
    check_readers(&tree, &mut readers)?;
    if std::io::stdin().is_terminal() {
        output::remark("Type the secret, then press Ctrl-D twice. A newline would be part of it.");
    }
    let mut clear = Vec::new();
    std::io::stdin().take(MAX_SECRET_BYTES as u64 + 1).read_to_end(&mut clear)?;
    if clear.is_empty() || clear.len() > MAX_SECRET_BYTES {
        let what = if clear.is_empty() { "empty" } else { "over the limit of 1 MiB" };
        return Err(Failure::usage(format!("standard input is {what}, so the secret {name} was not written")));
    }
    let sealed = Sealed::new(directory_of(&site), &readers, &readers.file_of(name), &clear)?;
    sealed.write()?;
    let (file, nodes) = (&sealed.files[0].0, &sealed.nodes);
    cx.show(&json!({"secret": name, "file": file.to_string_lossy(), "nodes": nodes}), |text, _| {
        text.line(PLAIN, format_args!("Wrote {}.", file.display()));
        if readers.has_keys() {
            text.line(PLAIN, format_args!("It is encrypted to {RECIPIENTS} and to {}.", count(nodes.len(), "node")));
        }
        if nodes.is_empty() {
            let then = if readers.has_keys() { ", then run `holdfast secret rekey`" } else { "" };
            text.hint("To use it", format_args!("{{{{ secret({name:?}) }}}}{then}"));
        }
    })
}

fn get(cx: &Context, name: &str, identity: &Path, site: Site) -> Result {
    check_name(name)?;
    let file = directory_of(&site.path()?).join(format!("secrets/{name}.age"));
    let sealed = std::fs::read(&file).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => api::Error::not_found(format!("there is no secret {}", file.display())).into(),
        _ => Failure::failed(format!("cannot read {}: {error}", file.display())),
    })?;
    let clear = keys::decrypt(identity, &sealed).map_err(|error| unopened(&file, identity, &error, ""))?;
    if !cx.json {
        return output::emit_raw(&clear).map(|_| Exit::Done);
    }
    let text = String::from_utf8(clear).map_err(|_| Failure::usage("this secret is not text, so leave out --json"))?;
    cx.show(&json!({"secret": name, "value": text}), |_, _| {})
}

fn rekey(cx: &Context, identity: &Path, site: Site) -> Result {
    let sealed = encrypt_again(&site.with_recipients()?, identity, |it| !matches!(it, Encryption::Current))?;
    let files: Vec<_> = sealed.iter().map(|sealed| sealed.files[0].0.to_string_lossy()).collect();
    cx.show(&json!({"rekeyed": files}), |text, _| {
        let secrets = count(files.len(), "secret");
        match sealed.iter().any(|sealed| !sealed.nodes.is_empty()) {
            _ if sealed.is_empty() => text.line(PLAIN, "Every secret is encrypted to just those who may read it."),
            true => {
                text.line(PLAIN, format_args!("Encrypted {secrets} to {RECIPIENTS} and to the nodes that read each."))
            }
            false => text.line(PLAIN, format_args!("Encrypted {secrets} to the keys in {RECIPIENTS}.")),
        };
    })
}

/// Encrypts again the secrets for which a rekey is due, and gives the files that it wrote.
pub(super) fn rekey_site(site: &Path, identity: &Path) -> Result<Vec<PathBuf>> {
    let sealed = encrypt_again(site, identity, |it| matches!(it, Encryption::Due(_)))?;
    Ok(sealed.into_iter().flat_map(|sealed| sealed.files).map(|(path, _)| path).collect())
}

/// The names of the secrets for which a rekey is due.
pub(super) fn rekey_due(site: &Path) -> Result<Vec<String>> {
    let name = |file: &str| file.trim_start_matches("secrets/").trim_end_matches(".age").to_owned();
    Ok(Readers::of(&*open(site)?).due().map_err(bad_site)?.iter().map(|due| name(&due.file)).collect())
}

fn encrypt_again(site: &Path, identity: &Path, is_wanted: fn(&Encryption) -> bool) -> Result<Vec<Sealed>> {
    let (tree, dir) = (open(site)?, directory_of(site));
    let mut readers = Readers::of(&*tree);
    let files = readers.files().map_err(bad_site)?;
    let mut wanted = Vec::new();
    for file in &files {
        wanted.extend(is_wanted(&readers.encryption(file).map_err(bad_site)?).then_some(file));
    }
    if !files.is_empty() {
        check_readers(&tree, &mut readers)?;
    }
    // All are opened before any is written, so that one that cannot be leaves the site as it was.
    let mut all = Vec::new();
    for file in wanted {
        let path = dir.join(file);
        let old = std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
        let clear = keys::decrypt(identity, &old);
        let clear = clear.map_err(|error| unopened(&path, identity, &error, "Nothing was changed. "))?;
        all.push(Sealed::new(dir, &readers, file, &clear)?);
    }
    all.iter().try_for_each(Sealed::write)?;
    Ok(all)
}

/// A secret that is encrypted and not yet written.
struct Sealed {
    /// Its own file, then the record of its readers if the site keeps one.
    files: Vec<(PathBuf, Vec<u8>)>,
    nodes: Vec<String>,
}

impl Sealed {
    /// `file` is the secret's path from `site`.
    fn new(site: &Path, readers: &Readers, file: &str, clear: &[u8]) -> Result<Self> {
        let holders = readers.holders(file).map_err(bad_site)?;
        let sealed = keys::encrypt(holders.keys(), clear)?;
        let record = (site.join(secret_record::path_for(file)), secret_record::write(&holders, &sealed).into_bytes());
        let record = (readers.has_keys() || record.0.exists()).then_some(record);
        let mut nodes: Vec<_> = holders.into_values().filter(|holder| holder != RECIPIENTS).collect();
        nodes.sort();
        Ok(Self { files: std::iter::once((site.join(file), sealed)).chain(record).collect(), nodes })
    }

    fn write(&self) -> Result<()> {
        for (file, bytes) in &self.files {
            let cannot = |error| database::cannot_write(file, &error);
            std::fs::create_dir_all(file.parent().unwrap_or(file)).map_err(cannot)?;
            database::write_whole(file, 0o644, |out| out.write_all(bytes).map_err(cannot))?;
        }
        Ok(())
    }
}

fn open(site: &Path) -> Result<Arc<DirTree>> {
    DirTree::open(site, None).map(Arc::new).map_err(Failure::usage)
}

/// A site may be one file.
fn directory_of(site: &Path) -> &Path {
    site.parent().filter(|_| site.is_file()).unwrap_or(site)
}

fn bad_site(error: anyhow::Error) -> Failure {
    Failure::usage(format!("{error:#}"))
}

fn unopened(file: &Path, identity: &Path, error: &anyhow::Error, outcome: &str) -> Failure {
    let cause = if error.is::<keys::NotARecipient>() {
        format!("it is not encrypted to the key in {}", identity.display())
    } else {
        format!("{error:#}")
    };
    Failure::failed(format!(
        "cannot open {}: {cause}\n{outcome}Give a key that opens it with --identity FILE.",
        file.display()
    ))
}
