//! The node's key, and the secrets that this process has seen.
//!
//! The first use of the key binds the database to it. From then on a missing or different `node.key` is never replaced
//! or used: whatever needs the key gives [`NoKey`] until the right file is back.
#![expect(deprecated, reason = "the `age` program that distributions ship opens only X25519 keys")]

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use age::secrecy::ExposeSecret;
use age::stream::{StreamReader, StreamWriter};
use age::x25519::{Identity, Recipient};
use anyhow::{Context, Result, anyhow};
use parking_lot::{Mutex, RwLock};

use super::keys::{self, KEY_FILE, PublicKeys};
use super::signing::Signer;
use super::stamp::Version;
use crate::model::{Content, Digest};

const REDACTED: &str = "[redacted]";
/// A shorter line of a longer secret, such as a lone brace, says nothing and would blot out ordinary text.
const SHORTEST_LINE: usize = 4;

#[derive(Debug, thiserror::Error)]
#[error(
    "the node's key is missing, or is not the one that this database uses; put the node's own node.key in the state \
     directory, or if it is lost for good, run `holdfast secret key --new`"
)]
pub struct NoKey;

/// The node's key: `node.key` beside the database.
pub struct Vault {
    /// `None` keeps the key in memory.
    state_dir: Option<PathBuf>,
    state: Mutex<State>,
    secrets: RwLock<BTreeSet<String>>,
}

#[derive(Default)]
struct State {
    /// The public key that the database belongs to.
    bound: Option<Arc<str>>,
    /// The key, and the version of the file that it was read from.
    loaded: Option<(Option<Version>, Arc<Key>)>,
}

struct Key {
    /// The node's own first. Others in the file, such as a former key, still open the site's secrets.
    identities: Vec<Identity>,
    public: Arc<str>,
    for_digests: [u8; 32],
    for_reports: Arc<Signer>,
}

impl Key {
    fn choose(mut identities: Vec<Identity>, bound: Option<&str>) -> Result<Arc<Self>> {
        let is_bound = |identity: &Identity| bound.is_none_or(|bound| identity.to_public().to_string() == bound);
        let position = identities.iter().position(is_bound).ok_or(NoKey)?;
        identities.swap(0, position);
        let own = &identities[0];
        let for_digests = blake3::derive_key("holdfast 1 keyed digests", own.to_string().expose_secret().as_bytes());
        let seed = blake3::derive_key("holdfast 1 report signatures", own.to_string().expose_secret().as_bytes());
        let for_reports = Arc::new(Signer::from_seed(&seed)?);
        Ok(Arc::new(Self { public: own.to_public().to_string().into(), for_digests, for_reports, identities }))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum IfMissing {
    Make,
    Fail,
}

impl Vault {
    pub(super) fn in_directory(state_dir: &Path, bound: Option<String>) -> Self {
        let state = State { bound: bound.map(Into::into), loaded: None };
        Self { state_dir: Some(state_dir.to_owned()), state: Mutex::new(state), secrets: RwLock::default() }
    }

    pub(super) fn in_memory() -> Self {
        Self { state_dir: None, state: Mutex::default(), secrets: RwLock::default() }
    }

    pub fn bound_key(&self) -> Option<Arc<str>> {
        self.state.lock().bound.clone()
    }

    fn load(&self, state: &mut State, if_missing: IfMissing) -> Result<Arc<Key>> {
        let path = self.state_dir.as_ref().map(|directory| directory.join(KEY_FILE));
        let version = path.as_ref().and_then(|path| Version::at(path));
        if let Some((_, key)) =
            state.loaded.as_ref().filter(|(read, _)| *read == version && (version.is_some() || path.is_none()))
        {
            return Ok(key.clone());
        }
        let identities = match (&self.state_dir, &path) {
            (Some(directory), Some(path)) => {
                if version.is_none() && state.bound.is_none() && if_missing == IfMissing::Make {
                    keys::create(directory, &[Identity::generate()])?;
                }
                keys::read_identities(path)?.ok_or(NoKey)?
            }
            _ => vec![Identity::generate()],
        };
        let key = Key::choose(identities, state.bound.as_deref())?;
        state.loaded = Some((version, key.clone()));
        Ok(key)
    }

    /// The key, for something that the database may come to hold.
    fn bind(&self) -> Result<Arc<Key>> {
        let mut state = self.state.lock();
        let key = self.load(&mut state, IfMissing::Make)?;
        state.bound.get_or_insert_with(|| key.public.clone());
        Ok(key)
    }

    fn existing(&self) -> Result<Arc<Key>> {
        self.load(&mut self.state.lock(), IfMissing::Fail)
    }

    /// Whether the key that this database uses is at hand.
    pub(super) fn has_key(&self) -> bool {
        self.existing().is_ok()
    }

    /// Writes the key file from memory, if this process has read it and it is gone.
    pub(super) fn write_key_again(&self) -> Result<()> {
        match (&self.state_dir, &self.state.lock().loaded) {
            (Some(directory), Some((_, key))) if !directory.join(KEY_FILE).exists() => {
                keys::create(directory, &key.identities)
            }
            _ => Ok(()),
        }
    }

    /// Binds to the key file that is there, or to a new one, whatever the key was before.
    pub(super) fn rebind(&self) -> Result<Arc<str>> {
        let mut fresh = State::default();
        let public = self.load(&mut fresh, IfMissing::Make)?.public.clone();
        *self.state.lock() = State { bound: Some(public.clone()), ..fresh };
        Ok(public)
    }

    /// What the site's `key` for this node must be. Makes the key if the node has never had one.
    pub fn public_keys(&self) -> Result<PublicKeys> {
        let key = self.load(&mut self.state.lock(), IfMissing::Make)?;
        Ok(PublicKeys { age: key.public.to_string(), signing: key.for_reports.public.clone() })
    }

    /// `None` while the node has no key at hand.
    pub fn signer(&self) -> Option<Arc<Signer>> {
        self.existing().ok().map(|key| key.for_reports.clone())
    }

    /// Works without the key file, once the database knows the public key.
    pub fn seal(&self, clear: &[u8]) -> Result<Vec<u8>> {
        let mut sealer = self.sealer(Vec::new())?;
        sealer.write_all(clear)?;
        Ok(sealer.finish()?)
    }

    pub(super) fn sealer<W: Write>(&self, out: W) -> Result<StreamWriter<W>> {
        let public = self.bound_key().map_or_else(|| self.bind().map(|key| key.public.clone()), Ok)?;
        let recipient: Recipient = public.parse().map_err(|_| anyhow!("the database names a key that is not one"))?;
        Ok(age::Encryptor::with_recipients(std::iter::once(&recipient as _))?.wrap_output(out)?)
    }

    pub fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let mut clear = Vec::new();
        self.unsealer(sealed)?.read_to_end(&mut clear).context("cannot decrypt sealed data")?;
        Ok(clear)
    }

    /// Whether these bytes were sealed to a key that the node has given up, so that waiting will not open them.
    pub fn is_lost(&self, sealed: &[u8]) -> bool {
        self.has_key() && self.unsealer(sealed).is_err_and(|error| error.is::<NoKey>())
    }

    pub(super) fn unsealer<R: Read>(&self, sealed: R) -> Result<StreamReader<R>> {
        let key = self.existing()?;
        let own = key.identities.iter().take(1).map(|identity| identity as _);
        match age::Decryptor::new(sealed).and_then(|decryptor| decryptor.decrypt(own)) {
            Err(age::DecryptError::NoMatchingKeys) => Err(NoKey.into()),
            other => other.context("cannot decrypt sealed data"),
        }
    }

    /// Opens an age file of the site, armoured or not. One for other keys gives [`keys::NotARecipient`].
    pub fn decrypt(&self, file: &[u8]) -> Result<Vec<u8>> {
        let clear = keys::decrypt_with(&self.existing()?.identities, file)?;
        self.bind()?;
        self.learn(&String::from_utf8_lossy(&clear));
        Ok(clear)
    }

    /// A digest that cannot be guessed against without the key.
    pub fn keyed(&self, digest: &Digest) -> Result<Digest> {
        Ok(blake3::keyed_hash(&self.bind()?.for_digests, &digest.0).into())
    }

    /// The name of the sealed blob for these bytes.
    pub fn content(&self, clear: &[u8]) -> Result<Content> {
        Ok(Content { digest: self.keyed(&Digest::of(clear))?, len: clear.len() as u64, sealed: true })
    }

    /// Has [`Vault::redact`] take out this text, and each of its lines, from now on.
    pub fn learn(&self, secret: &str) {
        let secret = secret.trim();
        if secret.is_empty() || self.secrets.read().contains(secret) {
            return;
        }
        let lines = secret.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        let mut secrets = self.secrets.write();
        for text in lines.chain([secret]) {
            // Errors often quote a value the way that Rust or JSON would.
            let quoted = [format!("{text:?}"), serde_json::Value::from(text).to_string()];
            secrets.extend(quoted.iter().map(|quoted| quoted[1..quoted.len() - 1].to_owned()));
            secrets.insert(text.to_owned());
        }
    }

    /// Replaces every secret that this process has decrypted or learnt.
    pub fn redact(&self, text: &str) -> String {
        // All are found before any is replaced, so that two that overlap leave nothing of either.
        let mut found = Vec::new();
        for secret in self.secrets.read().iter() {
            found.extend(text.match_indices(secret.as_str()).map(|(at, _)| (at, at + secret.len())));
        }
        found.sort_unstable();
        let (mut out, mut done) = (String::with_capacity(text.len()), 0);
        for (start, end) in found {
            if start >= done {
                out.push_str(&text[done..start]);
                out.push_str(REDACTED);
            }
            done = done.max(end);
        }
        out + &text[done..]
    }
}
