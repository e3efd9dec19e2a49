//! age keys and files, with no database: the node's key file, and a site's recipients and secrets.
#![expect(deprecated, reason = "the `age` program that distributions ship opens only X25519 keys")]

use std::fs::{self, File};
use std::io::{self, BufRead, Read, Write};
use std::path::Path;
use std::str::FromStr;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{lock, scratch};

/// The key's name in the state directory.
pub const KEY_FILE: &str = "node.key";
const PRIVATE_KEY: &str = "AGE-SECRET-KEY-";

/// A node's `key` in the site: the public halves of the key that opens its secrets and of the one that signs its reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKeys {
    pub age: String,
    /// `ssh-ed25519 AAAA...`
    pub signing: String,
}

/// No error quotes the text, which may be a private key.
impl FromStr for PublicKeys {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.contains(PRIVATE_KEY) {
            return Err("it is a private key; take it out, and treat it as leaked".to_owned());
        }
        let [age, kind @ "ssh-ed25519", signing] = text.split_whitespace().collect::<Vec<_>>()[..] else {
            return Err("it takes two keys, as in `age1... ssh-ed25519 AAAA...`".to_owned());
        };
        let age = age.parse::<Recipient>().map_err(|_| "its first part is not an age public key")?;
        let signing = ssh_key::PublicKey::from_openssh(&format!("{kind} {signing}")).and_then(|key| key.to_openssh());
        Ok(Self { age: age.to_string(), signing: signing.map_err(|_| "its second part is not an SSH public key")? })
    }
}

impl std::fmt::Display for PublicKeys {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.age, self.signing)
    }
}

/// The file is whole, but none of the keys at hand opens it.
#[derive(Debug, thiserror::Error)]
#[error(
    "it is not encrypted to this node; give the node a `key` with `holdfast secret key --entry`, or add {0} to \
     secrets/recipients, and run `holdfast secret rekey`"
)]
pub struct NotARecipient(pub String);

/// The numbered lines of a key file that are neither blank nor comments.
fn entries(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.split('#').next().unwrap_or("").trim());
    (1..).zip(lines).filter(|(_, line)| !line.is_empty())
}

/// The keys of an identity file: at least one, or `None` if there is no such file.
pub(super) fn read_identities(path: &Path) -> Result<Option<Vec<Identity>>> {
    let text = match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        other => other.with_context(|| format!("cannot read the key file {}", path.display()))?,
    };
    let parse = |(number, line): (usize, &str)| {
        line.parse().map_err(|_| anyhow!("{}:{number} is not an age key (AGE-SECRET-KEY-1...)", path.display()))
    };
    let identities = entries(&text).map(parse).collect::<Result<Vec<Identity>>>()?;
    ensure!(!identities.is_empty(), "the key file {} holds no key", path.display());
    Ok(Some(identities))
}

/// Makes the key file in the form that `age-keygen` writes, unless there is one.
pub(super) fn create(state_dir: &Path, identities: &[Identity]) -> Result<()> {
    let path = state_dir.join(KEY_FILE);
    let write = || -> io::Result<()> {
        lock::make_private(state_dir)?;
        let mut file = scratch::create_in(state_dir, 0o600)?;
        for identity in identities {
            writeln!(file, "# public key: {}\n{}", identity.to_public(), identity.to_string().expose_secret())?;
        }
        file.as_file().sync_all()?;
        match file.persist_noclobber(&path) {
            Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
            _ => File::open(state_dir)?.sync_all(),
        }
    };
    write().with_context(|| format!("cannot make the node's key {}", path.display()))
}

/// The public keys in the text of the recipients file called `name`.
pub fn recipients(name: &str, text: &str) -> Result<Vec<String>> {
    let parse = |(number, line): (usize, &str)| match line.parse::<Recipient>() {
        Ok(recipient) => Ok(recipient.to_string()),
        Err(_) if line.starts_with(PRIVATE_KEY) => {
            bail!("{name}:{number} is a private key; replace it with the public one, and treat it as leaked")
        }
        Err(_) if line.starts_with("key:") => {
            bail!("{name}:{number} is a node's `key`, which goes in that node's entry or file, and not here")
        }
        Err(_) => bail!("{name}:{number} is not an age X25519 public key (age1...), as `holdfast secret key` prints"),
    };
    let recipients = entries(text).map(parse).collect::<Result<Vec<_>>>()?;
    ensure!(!recipients.is_empty(), "{name} lists no key; add your own, as `holdfast secret key` prints it");
    Ok(recipients)
}

/// How many X25519 keys open an age file; `None` if it is not one.
pub fn count_recipients(file: &[u8]) -> Option<usize> {
    let mut lines = io::BufReader::new(ArmoredReader::new(without_preamble(file))).split(b'\n');
    lines.next()?.ok()?.starts_with(b"age-encryption.org/").then_some(())?;
    let header = lines.map_while(Result::ok).take_while(|line| !line.starts_with(b"---"));
    Some(header.filter(|line| line.starts_with(b"-> X25519 ")).count())
}

fn without_preamble(file: &[u8]) -> &[u8] {
    file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start()
}

/// Encrypts to each of these public keys. The result is armoured, so that git's line endings cannot harm it.
pub fn encrypt<'k>(keys: impl IntoIterator<Item = &'k String>, clear: &[u8]) -> Result<Vec<u8>> {
    let parse = |key: &String| key.parse::<Recipient>().map_err(|_| anyhow!("{key} is not an age public key"));
    let recipients = keys.into_iter().map(parse).collect::<Result<Vec<_>>>()?;
    let encryptor = age::Encryptor::with_recipients(recipients.iter().map(|recipient| recipient as _))?;
    let mut writer = encryptor.wrap_output(ArmoredWriter::wrap_output(Vec::new(), Format::AsciiArmor)?)?;
    writer.write_all(clear)?;
    Ok(writer.finish()?.finish()?)
}

/// Opens an age file, armoured or not, with the keys in an identity file.
pub fn decrypt(identity_file: &Path, file: &[u8]) -> Result<Vec<u8>> {
    let identities = read_identities(identity_file)?;
    decrypt_with(&identities.with_context(|| format!("there is no key file {}", identity_file.display()))?, file)
}

pub(super) fn decrypt_with(identities: &[Identity], file: &[u8]) -> Result<Vec<u8>> {
    let decryptor = age::Decryptor::new_buffered(ArmoredReader::new(without_preamble(file)));
    let decryptor = decryptor.map_err(|_| anyhow!("it is not an age file; make it with `holdfast secret set`"))?;
    let mut reader = match decryptor.decrypt(identities.iter().map(|identity| identity as _)) {
        Err(age::DecryptError::NoMatchingKeys) => {
            let key = identities.first().map(|identity| identity.to_public().to_string());
            return Err(NotARecipient(key.unwrap_or_default()).into());
        }
        other => other.context("the age file is damaged")?,
    };
    let mut clear = Vec::new();
    reader.read_to_end(&mut clear).context("the age file is damaged")?;
    Ok(clear)
}
