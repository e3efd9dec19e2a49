//! age keys and files, with no database: the node's key file, and a site's recipients and secrets.
#![expect(deprecated, reason = "the `age` program that distributions ship opens only X25519 keys")]

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use age::armor::{ArmoredReader, ArmoredWriter, Format};
use age::secrecy::ExposeSecret;
use age::x25519::{Identity, Recipient};
use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{lock, scratch};

/// The key's name in the state directory.
pub const KEY_FILE: &str = "node.key";

/// The file is whole, but none of the keys at hand opens it.
#[derive(Debug, thiserror::Error)]
#[error("it is not encrypted to this node; add its key {0} to secrets/recipients and run `holdfast secret rekey`")]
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

/// Encrypts to every key in a recipients file. The result is armoured, so that git's line endings cannot harm it.
pub fn encrypt(recipients_file: &Path, clear: &[u8]) -> Result<Vec<u8>> {
    let name = recipients_file.display();
    let text = fs::read_to_string(recipients_file).with_context(|| {
        format!("cannot read {name}, which lists the public keys that `holdfast secret key` prints")
    })?;
    let parse = |(number, line): (usize, &str)| match line.parse::<Recipient>() {
        Ok(recipient) => Ok(recipient),
        Err(_) if line.starts_with("AGE-SECRET-KEY-") => {
            bail!("{name}:{number} is a private key; replace it with the public one, and treat it as leaked")
        }
        Err(_) => bail!("{name}:{number} is not an age X25519 public key (age1...), as `holdfast secret key` prints"),
    };
    let recipients = entries(&text).map(parse).collect::<Result<Vec<_>>>()?;
    ensure!(!recipients.is_empty(), "{name} lists no key; add the line that `holdfast secret key` prints on each node");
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
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
    let decryptor = age::Decryptor::new_buffered(ArmoredReader::new(file));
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
