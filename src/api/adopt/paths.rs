//! Adopting files, directories and links. A link is described, never followed.

use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use regex::bytes::Regex;

use super::Request;
use super::document::Document;
use crate::host::accounts::Accounts;
use crate::host::fs::{Stat, Type, Walk};
use crate::resource::AdoptedFields;

/// The most text that goes into the YAML itself, and how much of any file is searched for secrets.
const MAX_INLINE: u64 = 1 << 20;
const MAX_ENTRIES: usize = 100_000;

pub struct Paths<'a> {
    request: &'a Request,
    accounts: Accounts,
    entries: usize,
}

/// Why a path that is there cannot be declared.
type Unfit = Option<String>;

impl<'a> Paths<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self { request, accounts: Accounts::default(), entries: 0 }
    }

    /// A path that the user asked for: whatever keeps it out is an error.
    pub fn named(&mut self, document: &mut Document, path: &Path, recursive: bool) -> Result<()> {
        let stat = Walk::default().stat(path)?.context("nothing is there")?;
        if let Some(why) = self.declare(document, path, &stat)? {
            bail!(why);
        }
        let mut directories = vec![(path.to_owned(), stat)];
        while let Some((directory, stat)) = directories.pop().filter(|(_, stat)| stat.is == Type::Directory) {
            let mut walk = Walk::default();
            for name in walk.list(&directory, &stat)? {
                if !recursive {
                    document
                        .found
                        .leave_out(format_args!("what is in {}", path.display()), "add --recursive to take it");
                    break;
                }
                let child = directory.join(name);
                let Some(stat) = walk.stat(&child)? else { continue };
                match self.found(document, &child, &stat)? && stat.is == Type::Directory {
                    true if stat.mounted => {
                        document.found.leave_out(format_args!("what is in {}", child.display()), "a mount")
                    }
                    true => directories.push((child, stat)),
                    false => {}
                }
            }
        }
        Ok(())
    }

    /// A path that a search came upon. Tells whether it was declared.
    pub fn found(&mut self, document: &mut Document, path: &Path, stat: &Stat) -> Result<bool> {
        self.entries += 1;
        ensure!(self.entries <= MAX_ENTRIES, "it holds more than {MAX_ENTRIES} entries; adopt a part of it");
        let unfit = self.declare(document, path, stat)?;
        unfit.iter().for_each(|why| document.found.leave_out(path.display(), why));
        Ok(unfit.is_none())
    }

    fn declare(&mut self, document: &mut Document, path: &Path, stat: &Stat) -> Result<Unfit> {
        let Some(name) = path.to_str().filter(|name| !name.contains(char::is_control)) else {
            return Ok(Some("its name is not plain text".to_owned()));
        };
        match stat.is {
            Type::Directory => document.found.declare("directory", name, self.attributes(stat)),
            Type::File => return self.file(document, name, stat),
            Type::Link => match Walk::default().target(path)?.to_str() {
                Some(target) => document.found.declare("link", name, AdoptedFields::default().text("target", target)),
                None => return Ok(Some("its target is not UTF-8".to_owned())),
            },
            other => return Ok(Some(format!("it is {other}, which a site cannot declare"))),
        }
        Ok(None)
    }

    fn attributes(&mut self, stat: &Stat) -> AdoptedFields {
        let (owner, group) = (self.accounts.user_name(stat.uid), self.accounts.group_name(stat.gid));
        AdoptedFields::default().plain("mode", stat.mode).text("owner", &owner).text("group", &group)
    }

    fn file(&mut self, document: &mut Document, name: &str, stat: &Stat) -> Result<Unfit> {
        let mut head = Vec::new();
        let file = Walk::default().open(name.as_ref(), stat)?;
        file.take(MAX_INLINE + 1).read_to_end(&mut head).with_context(|| format!("cannot read {name}"))?;
        let mut fields = self.attributes(stat);
        match secret_in(&head) {
            Some(_) if self.request.with_secrets => fields = fields.plain("sensitive", true),
            Some(secret) => {
                document.found.leave_out(
                    name,
                    format_args!("it holds {secret}; see `holdfast secret set`, or add --with-secrets"),
                );
                return Ok(None);
            }
            None => {}
        }
        if self.request.as_module {
            fields = fields.text("source", &document.found.copy(name, stat.mode.bits() & 0o004 == 0));
        } else {
            match std::str::from_utf8(&head) {
                _ if head.len() as u64 > MAX_INLINE => {
                    return Ok(Some("it is over 1 MiB; add --module DIR".to_owned()));
                }
                Ok(text) if !text.contains('\0') => fields = fields.content(text),
                _ => return Ok(Some("it is not text; add --module DIR".to_owned())),
            }
        }
        document.found.declare("file", name, fields);
        Ok(None)
    }
}

fn secret_in(bytes: &[u8]) -> Option<&'static str> {
    static KEY: LazyLock<Regex> = LazyLock::new(|| {
        let armoured =
            r"-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----|-----BEGIN OpenVPN Static key|PuTTY-User-Key-File-";
        let bare = r"AGE-SECRET-KEY-1[0-9A-Z]{20}|(?i:(private|preshared)[-_]?key)\s*[=:]\s*\x22?[A-Za-z0-9+/]{43}=";
        Regex::new(&format!("(?-u){armoured}|{bare}")).expect("a fixed pattern")
    });
    static HASH: LazyLock<Regex> = LazyLock::new(|| {
        let crypt = r"\$(1|2[abxy]?|5|6|7|g?y|apr1|argon2(i|d|id)|pbkdf2[-a-z0-9]*|scrypt)\$[./A-Za-z0-9$=,+]*\$[./A-Za-z0-9+]{22}";
        let others = r"\{S?(SHA|MD5)[0-9]*\}[A-Za-z0-9+/]{20}|grub\.pbkdf2\.sha512\.|SCRAM-SHA-256\$[0-9]";
        Regex::new(&format!("(?-u){crypt}|{others}")).expect("a fixed pattern")
    });
    [(&KEY, "a private key"), (&HASH, "a password hash")]
        .into_iter()
        .find(|(it, _)| it.is_match(bytes))
        .map(|found| found.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_and_hashes_are_recognised_and_talk_of_them_is_not() {
        let filler = "aB3dE5gH7jK9mN1pQ3sT5vW7yZ9bC1dE3fG5hJ7kL9m";
        for key in [
            "-----BEGIN OPENSSH PRIVATE KEY-----",
            "x\n-----BEGIN PRIVATE KEY-----",
            &format!("PrivateKey = {filler}="),
        ] {
            assert_eq!(secret_in(key.as_bytes()), Some("a private key"), "{key}");
        }
        for prefix in ["root:$y$j9T$salt$", "a:$6$rounds=5000$salt$", "web:$apr1$salt$", "b:$2y$10$", "c:{SHA}"] {
            assert_eq!(secret_in(format!("{prefix}{filler}").as_bytes()), Some("a password hash"), "{prefix}");
        }
        for text in
            ["-----BEGIN CERTIFICATE-----", "# the PRIVATE KEY goes here", "echo $1$2$3", "PrivateKey = /etc/key"]
        {
            assert_eq!(secret_in(text.as_bytes()), None, "{text}");
        }
    }
}
