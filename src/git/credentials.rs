//! Proving who we are to a remote. Secrets are read from their files for each connection, and go into no message.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use git2::{Cred, CredentialType};

use super::address::Protocol;

/// How to reach remotes. Credentials are only ever named by their files.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct GitAccess {
    pub ssh_key: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
}

/// `bootstrap` knows the failure by these words, also in the answer of a box that has another version.
pub const KEY_REFUSED: &str = "refused the SSH key";

/// The hosts that take a token in place of a password accept this name with it.
const TOKEN_USER: &str = "x-access-token";

pub enum Credential {
    Key(PathBuf),
    Agent,
    Token { user: String, token: String, file: PathBuf },
}

/// What there is to try with a remote, in order.
pub fn candidates(access: &GitAccess, protocol: &Protocol) -> Result<Vec<Credential>> {
    Ok(match (protocol, &access.ssh_key, &access.token_file) {
        (Protocol::Ssh { .. }, Some(key), _) => {
            File::open(key).with_context(|| format!("cannot read the SSH key {}", key.display()))?;
            vec![Credential::Key(key.clone())]
        }
        (Protocol::Ssh { .. }, None, _) => {
            let keys = ["id_ed25519", "id_ecdsa", "id_rsa"].into_iter().filter_map(in_ssh_dir);
            let agent = std::env::var_os("SSH_AUTH_SOCK").filter(|socket| Path::new(socket).exists());
            agent
                .map(|_| Credential::Agent)
                .into_iter()
                .chain(keys.filter(|key| key.is_file()).map(Credential::Key))
                .collect()
        }
        (Protocol::Https, _, Some(file)) => vec![token(file)?],
        _ => Vec::new(),
    })
}

/// The home directory comes from the user database when `HOME` is unset, as under systemd.
pub fn in_ssh_dir(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(".ssh").join(name))
}

fn token(file: &Path) -> Result<Credential> {
    let text = fs::read_to_string(file).with_context(|| format!("cannot read the token file {}", file.display()))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !text.is_empty() && !text.contains(char::is_control),
        "the token file {} must hold one line: TOKEN or USER:TOKEN",
        file.display()
    );
    let (user, token) = text.split_once(':').unwrap_or((TOKEN_USER, text));
    Ok(Credential::Token { user: user.to_owned(), token: token.to_owned(), file: file.to_owned() })
}

/// Answers one of libgit2's requests. It asks again after each refusal, so `tried` counts what was used up.
pub fn answer(
    candidates: &[Credential],
    tried: &mut usize,
    protocol: &Protocol,
    user: Option<&str>,
    kinds: CredentialType,
) -> Result<Cred> {
    let own_name = || nix::unistd::User::from_uid(nix::unistd::geteuid()).ok().flatten().map(|user| user.name);
    let user = user.map(str::to_owned).or_else(own_name).unwrap_or_else(|| "git".to_owned());
    if kinds == CredentialType::USERNAME {
        return Ok(Cred::username(&user)?);
    }
    *tried += 1;
    Ok(match (candidates.get(*tried - 1), candidates.last(), protocol) {
        (Some(Credential::Key(key)), ..) => Cred::ssh_key(&user, None, key, None)?,
        (Some(Credential::Agent), ..) => Cred::ssh_key_from_agent(&user)?,
        (Some(Credential::Token { user, token, .. }), ..) => Cred::userpass_plaintext(user, token)?,
        (None, Some(Credential::Key(key)), _) => bail!(
            "the server {KEY_REFUSED} {} for the user {user}; it must be authorised there and have no passphrase",
            key.display()
        ),
        (None, Some(Credential::Token { file, .. }), _) => bail!("the server refused the token in {}", file.display()),
        (None, _, Protocol::Ssh { .. }) => {
            bail!("no SSH key opens it for the user {user}; name one with --git-ssh-key")
        }
        (None, _, Protocol::Https) => bail!("the server wants credentials; name a file with --git-token-file"),
        (None, ..) => bail!("the server wants credentials, which are never sent unencrypted; use https or ssh"),
    })
}
