//! Checking a commit's SSH signature against an allowed-signers file, as ssh-keygen(1) defines that.
//!
//! Only the newest commit is checked: its id covers every file, and all of its history.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use git2::{ErrorCode, Oid, Repository};
use jiff::Timestamp;
use parking_lot::Mutex;
use ssh_key::public::KeyData;
use ssh_key::{HashAlg, PublicKey, SshSig};

const NAMESPACE: &str = "git";

/// The newest commit has no good signature from an allowed key. `fetch` gives it inside its `anyhow::Error`.
#[derive(Debug, thiserror::Error)]
#[error("commit {commit:.12} is refused: {why}")]
pub struct Unsigned {
    pub commit: String,
    pub why: String,
}

struct Signer {
    key: KeyData,
    /// False for a certificate authority, and for a key kept to other namespaces.
    signs_commits: bool,
    valid: (Timestamp, Timestamp),
}

struct Allowed {
    signers: Vec<Signer>,
    /// Empty, or a clause for each line that could not be read. Such a line allows nobody, as in ssh-keygen.
    skipped: String,
}

/// The file is read each time, so a key can be added or withdrawn under a running agent.
pub fn verify(repo: &Repository, commit: Oid, allowed: &Path) -> Result<()> {
    let Allowed { signers, skipped } =
        read(allowed).with_context(|| format!("cannot read the allowed signers {}", allowed.display()))?;
    let refuse = |why: String| Err(Unsigned { commit: commit.to_string(), why }.into());
    let (signature, signed) = match repo.extract_signature(&commit, None) {
        Err(error) if error.code() == ErrorCode::NotFound => {
            return refuse("it is not signed; sign it with `git -c gpg.format=ssh commit -S`".into());
        }
        extracted => extracted?,
    };
    let Ok(signature) = SshSig::from_pem(signature.trim_ascii()) else {
        return refuse("its signature is not an SSH signature; set gpg.format to ssh".into());
    };
    let key = PublicKey::from(signature.public_key().clone());
    let name = format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256));
    let mut signers = signers.iter().filter(|signer| signer.signs_commits && signer.key == *key.key_data()).peekable();
    let at = Timestamp::from_second(repo.find_commit(commit)?.time().seconds())?;
    if signers.peek().is_none() {
        refuse(format!("it is signed by {name}, which {} does not allow{skipped}", allowed.display()))
    } else if key.verify(NAMESPACE, &signed, &signature).is_err() {
        refuse(format!("its signature by {name} does not verify"))
    } else if !signers.any(|signer| (signer.valid.0..=signer.valid.1).contains(&at)) {
        refuse(format!("it is dated outside the time for which {name} is allowed"))
    } else {
        Ok(())
    }
}

fn read(path: &Path) -> Result<Allowed> {
    let bytes = fs::read(path)?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let mut allowed = Allowed { signers: Vec::new(), skipped: String::new() };
    for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
        match parse(line) {
            Ok(signer) => allowed.signers.push(signer),
            Err(error) => allowed.skipped += &format!("; line {number} is ignored, because {error}"),
        }
    }
    ensure!(!allowed.signers.is_empty(), "it has no key, so no commit could be taken{}", allowed.skipped);
    warn_once(path, &allowed.skipped);
    Ok(allowed)
}

/// The file is read at every poll, so a warning is repeated only when it changes.
fn warn_once(path: &Path, skipped: &str) {
    static LAST: Mutex<String> = Mutex::new(String::new());
    if std::mem::replace(&mut *LAST.lock(), skipped.to_owned()) != skipped && !skipped.is_empty() {
        tracing::warn!("some of {} cannot be read{skipped}", path.display());
    }
}

/// `PRINCIPALS [OPTIONS] TYPE KEY [COMMENT]`. A line of a `.pub` file, which has no principal, will do too.
fn parse(line: &str) -> Result<Signer> {
    let words: Vec<_> = line.split_whitespace().collect();
    let key =
        words.windows(2).enumerate().find_map(|(at, pair)| Some((at, PublicKey::from_openssh(&pair.join(" ")).ok()?)));
    let (at, key) = key.context("it has no public key; write `NAME ssh-ed25519 AAAA...`")?;
    let mut signer =
        Signer { key: key.key_data().clone(), signs_commits: true, valid: (Timestamp::MIN, Timestamp::MAX) };
    let front = words[..at].join(" ");
    for option in split_unquoted(&front, ' ').skip(1).flat_map(|options| split_unquoted(options, ',')) {
        let (name, value) = option.split_once('=').unwrap_or((option, ""));
        let value = value.trim_matches('"');
        match name.to_ascii_lowercase().as_str() {
            "cert-authority" => signer.signs_commits = false,
            "namespaces" => signer.signs_commits &= allows_commits(value),
            "valid-after" => signer.valid.0 = time(value)?,
            "valid-before" => signer.valid.1 = time(value)?,
            _ => bail!("it has an option other than namespaces, valid-after, valid-before and cert-authority"),
        }
    }
    Ok(signer)
}

fn split_unquoted(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let mut quoted = false;
    text.split(move |char| {
        quoted ^= char == '"';
        char == separator && !quoted
    })
}

fn allows_commits(patterns: &str) -> bool {
    let matches =
        |pattern: &str| globset::Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(NAMESPACE));
    let patterns = || patterns.split(',').map(str::trim);
    patterns().any(matches) && !patterns().filter_map(|pattern| pattern.strip_prefix('!')).any(matches)
}

/// `YYYYMMDD[HHMM[SS]]`, in local time unless it ends in `Z` or `UTC`.
fn time(text: &str) -> Result<Timestamp> {
    let text = text.to_ascii_uppercase();
    let digits = text.strip_suffix('Z').or(text.strip_suffix("UTC")).unwrap_or(&text);
    let zone = if digits == text { jiff::tz::TimeZone::system() } else { jiff::tz::TimeZone::UTC };
    let civil = jiff::civil::DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok();
    let civil = civil.filter(|_| [8, 12, 14].contains(&digits.len()));
    Ok(zone.to_timestamp(civil.context("its time is not YYYYMMDD, YYYYMMDDHHMM or YYYYMMDDHHMMSS")?)?)
}
