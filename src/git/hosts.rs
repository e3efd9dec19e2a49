//! Verifying an SSH server against OpenSSH's known-hosts files.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use hmac::{Hmac, KeyInit, Mac};
use ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use ssh_key::{HashAlg, PublicKey};

use super::address::{Address, Protocol};
use super::credentials::in_ssh_dir;

/// What is known of one server.
pub struct KnownHost {
    /// As the files write it: `host`, or `[host]:port`.
    name: String,
    files: Vec<PathBuf>,
    keys: Vec<PublicKey>,
    revoked: Vec<PublicKey>,
}

/// The lines of a known-hosts file for a remote, by what `file` or else this user's own files say of its server.
pub fn host_keys(address: &Address, file: Option<&Path>) -> Result<Vec<String>> {
    match &address.protocol {
        Protocol::Ssh { host, port } => KnownHost::look_up(host, *port, file)?.lines(),
        _ => Ok(Vec::new()),
    }
}

impl KnownHost {
    /// Reads `file` if one is named, and otherwise the user's and the system's.
    pub fn look_up(host: &str, port: u16, file: Option<&Path>) -> Result<Self> {
        let name = if port == 22 { host.to_owned() } else { format!("[{host}]:{port}") };
        let defaults = || in_ssh_dir("known_hosts").into_iter().chain(["/etc/ssh/ssh_known_hosts".into()]).collect();
        let files: Vec<PathBuf> = file.map_or_else(defaults, |file| vec![file.to_owned()]);
        let mut known = Self { name, files: files.clone(), keys: Vec::new(), revoked: Vec::new() };
        for path in files.iter().filter(|path| file.is_some() || path.exists()) {
            let bytes = fs::read(path).with_context(|| format!("cannot read the known hosts {}", path.display()))?;
            known.learn(&String::from_utf8_lossy(&bytes));
        }
        Ok(known)
    }

    /// Like OpenSSH, passes over the lines that it cannot read.
    fn learn(&mut self, text: &str) {
        for line in text.trim_start_matches('\u{feff}').lines() {
            let Ok(entry) = line.split_whitespace().collect::<Vec<_>>().join(" ").parse::<Entry>() else { continue };
            let key = PublicKey::from(entry.public_key().key_data().clone());
            match entry.marker() {
                _ if line.trim_start().starts_with('#') || !names(entry.host_patterns(), &self.name) => {}
                None => self.keys.push(key),
                Some(Marker::Revoked) => self.revoked.push(key),
                Some(Marker::CertAuthority) => {}
            }
        }
    }

    /// This server's keys as lines of a known-hosts file, less those that are revoked.
    fn lines(&self) -> Result<Vec<String>> {
        let trusted = self.keys.iter().filter(|key| !self.revoked.contains(key));
        trusted.map(|key| Ok(format!("{} {}", self.name, key.to_openssh()?))).collect()
    }

    /// Writes this server's keys as `HOME/.ssh/known_hosts`, from which libgit2 learns which kind of key to ask for.
    pub fn write_to(&self, home: &Path) -> Result<()> {
        let lines = self.keys.iter().map(|key| Ok(format!("{} {}\n", self.name, key.to_openssh()?)));
        let text = lines.collect::<Result<String>>()?;
        let path = home.join(".ssh/known_hosts");
        if fs::read_to_string(&path).ok().as_ref() != Some(&text) {
            fs::create_dir_all(home.join(".ssh"))?;
            fs::write(path, text)?;
        }
        Ok(())
    }

    pub fn verify(&self, offered: &[u8]) -> Result<()> {
        let key = PublicKey::from_bytes(offered).context("the server's host key cannot be read")?;
        let (name, print) = (&self.name, format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256)));
        let files = self.files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(" or ");
        if self.revoked.contains(&key) {
            bail!("the host key of {name} ({print}) is revoked in {files}");
        } else if self.keys.is_empty() {
            bail!("the host key of {name} ({print}) is unknown; check it, then add what ssh-keyscan prints to {files}");
        } else if !self.keys.contains(&key) {
            bail!("the host key of {name} has changed to {print}; if that is expected, replace it in {files}");
        }
        Ok(())
    }
}

fn names(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => Hmac::<sha1::Sha1>::new_from_slice(salt)
            .is_ok_and(|mac| mac.chain_update(name.as_bytes()).verify_slice(hash).is_ok()),
        HostPatterns::Patterns(patterns) => {
            let mut excluded = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'));
            patterns.iter().any(|pattern| matches(pattern, name)) && !excluded.any(|pattern| matches(pattern, name))
        }
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern.eq_ignore_ascii_case(name);
    }
    let expression = regex::escape(&pattern.to_ascii_lowercase()).replace(r"\*", ".*").replace(r"\?", ".");
    regex::Regex::new(&format!("^{expression}$")).is_ok_and(|expression| expression.is_match(name))
}

#[cfg(test)]
mod tests {
    use ssh_key::public::{Ed25519PublicKey, KeyData};

    use super::*;

    fn key(seed: u8) -> PublicKey {
        KeyData::Ed25519(Ed25519PublicKey([seed; 32])).into()
    }

    fn verdict(text: &str, host: &str, port: u16) -> String {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = text.replace("KEY", &key(1).to_openssh().unwrap()).replace("OTHER", &key(2).to_openssh().unwrap());
        fs::write(&file, text).unwrap();
        let known = KnownHost::look_up(host, port, Some(file.path())).unwrap();
        known.verify(&key(1).to_bytes().unwrap()).map_or_else(|error| error.to_string(), |()| "known".into())
    }

    #[test]
    fn a_host_is_known_only_by_a_line_that_names_it_and_its_port() {
        for (text, port, expected) in [
            ("\u{feff}other,Git.example.org\tKEY a comment\r\n", 22, "known"),
            ("nonsense\n\n*.example.org KEY\n", 22, "known"),
            ("[git.example.org]:2222 KEY\n", 2222, "known"),
            ("git.example.org KEY\n", 2222, "is unknown"),
            ("#old,git.example.org KEY\n", 22, "is unknown"),
            ("*.example.org,!git.* KEY\n", 22, "is unknown"),
            ("@cert-authority git.example.org KEY\n", 22, "is unknown"),
            ("git.example.org OTHER\n", 22, "has changed"),
            ("git.example.org KEY\n@revoked * KEY\n", 22, "is revoked"),
        ] {
            let verdict = verdict(text, "git.example.org", port);
            assert!(verdict == expected || (expected != "known" && verdict.contains(expected)), "{text}: {verdict}");
        }
    }
}
