//! What `bootstrap` asks of the box and does to it. Each step may be repeated.

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::api::Code;
use crate::cli::failure::{Failure, Result};
use crate::cli::remote::{Link, Script};
use crate::git::KEY_REFUSED;
use crate::source::NO_BRANCH_YET;

/// Prints the public half of the key that the first argument names. If it is missing, it is made with the second as its
/// comment, under another name first so that a cut leaves no half of a key.
const DEPLOY_KEY: &str = r#"cd /etc/holdfast
if [ ! -e "$1" ]; then
  rm -f -- "$1.new" "$1.new.pub"
  ssh-keygen -q -t ed25519 -N '' -C "$2" -f "$1.new" </dev/null
  sync -- "$1.new"
  mv -- "$1.new.pub" "$1.pub"
  mv -- "$1.new" "$1"
fi
ssh-keygen -y -P '' -f "$1" </dev/null"#;

const READ_FILE: &str = r#"[ ! -e "/etc/holdfast/$1" ] || cat "/etc/holdfast/$1""#;

pub struct Machine<'a>(pub &'a Link);

pub struct Found {
    /// As dpkg names it.
    pub architecture: String,
    /// The version of the package, if it is fully installed.
    pub installed: Option<String>,
    /// The box's own apt offers the package.
    pub is_offered: bool,
}

/// A file for `/etc/holdfast`.
pub struct EtcFile {
    pub name: &'static str,
    pub mode: u32,
    pub bytes: Vec<u8>,
}

/// How the box fared when it tried a remote.
#[derive(PartialEq)]
pub enum Fetch {
    Reached,
    KeyRefused,
    Failed(String),
}

impl Fetch {
    fn failed(message: String) -> Self {
        if message.contains(KEY_REFUSED) { Self::KeyRefused } else { Self::Failed(message) }
    }
}

impl Machine<'_> {
    fn text(&self, script: Script, what: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.0.run(script)?.success(what)?).into_owned())
    }

    pub fn look(&self) -> Result<Found> {
        let printed = self.text(Script::as_root(include_str!("look.sh")), "looking at the box")?;
        let host = &self.0.host;
        match printed.split('\0').map(str::trim).collect::<Vec<_>>()[..] {
            [architecture, "yes", installed, offered, _] if !architecture.is_empty() => Ok(Found {
                architecture: architecture.to_owned(),
                installed: Some(installed.to_owned()).filter(|version| !version.is_empty()),
                is_offered: !offered.is_empty(),
            }),
            _ => Err(Failure::refused(format!(
                "{host} is not a Debian that runs systemd\n\
                 Install the static binary there by hand; --host works with that too."
            ))),
        }
    }

    /// Installs this package, or the one that the box's apt offers.
    pub fn install(&self, package: Option<&Path>) -> Result<()> {
        let script = Script::as_root(include_str!("install.sh"));
        let script = match package {
            Some(path) => {
                let unread = |error| Failure::usage(format!("cannot read {}: {error}", path.display()));
                let mut file = File::open(path).map_err(unread)?;
                script.args([sha256(&mut file).map_err(unread)?]).input(file)
            }
            None => script.args([""]),
        };
        self.text(script, "installing the package").map(drop)
    }

    /// A file of `/etc/holdfast`, which is empty if it is missing.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.0.run(Script::as_root(READ_FILE).args([name]))?.success("reading the settings")
    }

    pub fn ask(&self, words: &[&str]) -> Result<Value> {
        self.0.run(Script::holdfast().args(words).args(["--json"]))?.json()
    }

    /// `path` starts at `/etc/holdfast`. Only the public half leaves the box.
    pub fn deploy_key(&self, path: &str, node: &str) -> Result<String> {
        let script = Script::as_root(DEPLOY_KEY).args([path, &format!("holdfast@{node}")]);
        Ok(self.text(script, "making the deploy key")?.trim().to_owned())
    }

    /// Fetches the site with `files` in place of the box's own, which stay as they are.
    pub fn try_fetch(&self, files: &[EtcFile], site: &str) -> Result<Fetch> {
        Ok(match self.0.run(configure(files)?.args(["try", "validate", "--", site]))?.json::<Value>() {
            Ok(_) => Fetch::Reached,
            // The first commit may well be the one that this run is about to ask for.
            Err(Failure(error)) if error.code == Code::InvalidSite => Fetch::Reached,
            Err(Failure(error)) if error.message.contains(NO_BRANCH_YET) => Fetch::Reached,
            Err(Failure(error)) => Fetch::failed(error.message),
        })
    }

    /// Asks the remote to take a push, and pushes nothing: forgetting a node that is not there ends at the list of refs.
    pub fn try_push(&self, files: &[EtcFile], url: &str) -> Result<Fetch> {
        let (nobody, remote) = (format!("nobody-{:032x}", fastrand::u128(..)), format!("--reports={url}"));
        Ok(match self.0.run(configure(files)?.args(["try", "fleet", "forget", &nobody, &remote]))?.json::<Value>() {
            Err(Failure(error)) if error.code != Code::NotFound => Fetch::failed(error.message),
            _ => Fetch::Reached,
        })
    }

    /// Puts the files in place in their order.
    pub fn keep(&self, files: &[EtcFile]) -> Result<()> {
        let script = configure(files)?.args(["keep"]).args(files.iter().map(|file| file.name));
        self.text(script, "writing the settings").map(drop)
    }

    /// An agent that runs starts again if it has new settings, or if `again` is set.
    pub fn start_agent(&self, again: bool) -> Result<()> {
        let script = Script::as_root(include_str!("agent.sh")).args([if again { "again" } else { "" }]);
        self.text(script, "starting the agent").map(drop)
    }
}

/// The files go on standard input, since any user of the box can read a command line.
fn configure(files: &[EtcFile]) -> Result<Script> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for file in files {
        let mut header = tar::Header::new_gnu();
        header.set_mode(file.mode);
        header.set_size(file.bytes.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        tar.append_data(&mut header, file.name, &file.bytes[..])?;
    }
    Ok(Script::as_root(include_str!("configure.sh")).input(Cursor::new(tar.into_inner()?.finish()?)))
}

/// Leaves the file at its start.
fn sha256(file: &mut File) -> std::io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 << 10]);
    loop {
        match file.read(&mut buffer)? {
            0 => return file.rewind().map(|()| hex::encode(hasher.finalize())),
            count => hasher.update(&buffer[..count]),
        }
    }
}
