//! Where a repository is. An address never holds credentials: they are cut out when it is parsed.

use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use percent_encoding::percent_decode_str;

const CREDENTIALS: &str = "it has credentials in it, which logs and pages would show; take them out, and name a file \
                           that holds them with --git-token-file or --git-ssh-key";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    text: String,
    pub(super) protocol: Protocol,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Local(PathBuf),
    Ssh {
        host: String,
        port: u16,
    },
    Https,
    /// `http://` or `git://`.
    Plain,
    Refused(&'static str),
}

impl Address {
    /// As git reads it: a URL, then `[user@]host:path`, and otherwise a path, which is made absolute.
    pub fn parse(text: &str) -> Self {
        let text = text.trim();
        match text.split_once("://") {
            Some((scheme, rest)) if !scheme.contains('/') => Self::url(&scheme.to_ascii_lowercase(), rest),
            _ => Self::scp(text).filter(|_| !Path::new(text).exists()).unwrap_or_else(|| Self::path(Path::new(text))),
        }
    }

    fn path(path: &Path) -> Self {
        let path: PathBuf = std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components().collect();
        Self { text: path.to_string_lossy().into_owned(), protocol: Protocol::Local(path) }
    }

    fn url(scheme: &str, rest: &str) -> Self {
        let refused = |shown: &str, why| Self { text: format!("{scheme}://{shown}"), protocol: Protocol::Refused(why) };
        let text = format!("{scheme}://{rest}");
        if scheme == "file" {
            let path = percent_decode_str(rest.strip_prefix("localhost").unwrap_or(rest)).decode_utf8_lossy();
            return match path.starts_with('/') {
                true => Self { text, protocol: Protocol::Local(path.as_ref().into()) },
                false => refused(rest, "a file URL needs an absolute path, as in file:///srv/site.git"),
            };
        }
        let is_ssh = matches!(scheme, "ssh" | "git+ssh" | "ssh+git");
        let authority = rest.split('/').next().unwrap_or_default();
        let (user, server) =
            authority.rsplit_once('@').map_or((None, authority), |(user, server)| (Some(user), server));
        let server = host_and_port(server);
        // A password with a slash in it looks like a bad port.
        let has_secret = server.is_none() || user.is_some_and(|user| !is_ssh || user.contains(':'));
        let before_query = |text: &'_ str| text.split('?').next().unwrap_or_default().to_owned();
        match (rest.rsplit_once('@'), server) {
            (Some((_, after)), _) if has_secret => refused(&format!("***:***@{}", before_query(after)), CREDENTIALS),
            _ if rest.contains('?') && !is_ssh => refused(&format!("{}?***", before_query(rest)), CREDENTIALS),
            (_, None) => refused(rest, "its host or port is malformed"),
            (_, Some((host, port))) => match scheme {
                _ if is_ssh => Self { text, protocol: Protocol::Ssh { host, port: port.unwrap_or(22) } },
                "https" => Self { text, protocol: Protocol::Https },
                "http" | "git" => Self { text, protocol: Protocol::Plain },
                _ => refused(rest, "only https, ssh, file, http and git URLs can be used"),
            },
        }
    }

    fn scp(text: &str) -> Option<Self> {
        let front = text.split('/').next()?;
        let colon = front.find("]:").map(|bracket| bracket + 1).or_else(|| front.find(':'))?;
        if let Some((_, after)) = front[colon..].rsplit_once('@').filter(|(_, after)| after.contains(':')) {
            return Some(Self {
                text: format!("***:***@{after}{}", &text[front.len()..]),
                protocol: Protocol::Refused(CREDENTIALS),
            });
        }
        let (host, _) = host_and_port(front[..colon].rsplit('@').next()?)?;
        Some(Self { text: text.to_owned(), protocol: Protocol::Ssh { host, port: 22 } })
    }

    pub fn local(&self) -> Option<&Path> {
        match &self.protocol {
            Protocol::Local(path) => Some(path),
            _ => None,
        }
    }

    /// Whether both may lead to one repository. It can have other names for its host, and a longer path by one protocol.
    pub fn resembles(&self, other: &Self) -> bool {
        let (own, other) = (self.path_backwards(), other.path_backwards());
        !own.is_empty() && !other.is_empty() && own.iter().zip(&other).all(|(own, other)| own == other)
    }

    /// The names on the way to the repository, the last first, less home directories and `.git`.
    fn path_backwards(&self) -> Vec<String> {
        let text = self.text.to_lowercase();
        let path = match text.split_once("://") {
            Some((_, rest)) => rest.split_once('/').unwrap_or_default().1,
            None if self.is_ssh() => text.split_once("]:").or(text.split_once(':')).unwrap_or_default().1,
            None => &text,
        };
        let names = path.rsplit('/').map(|name| name.strip_suffix(".git").unwrap_or(name));
        names.filter(|name| !name.is_empty() && !name.starts_with('~')).map(str::to_owned).collect()
    }

    pub fn is_ssh(&self) -> bool {
        matches!(self.protocol, Protocol::Ssh { .. })
    }

    pub fn has_credentials(&self) -> bool {
        self.protocol == Protocol::Refused(CREDENTIALS)
    }

    /// Refuses an address that can never work.
    pub fn check(&self) -> Result<()> {
        match self.protocol {
            Protocol::Refused(why) => bail!("{self} cannot be used: {why}"),
            _ => Ok(()),
        }
    }
}

fn host_and_port(server: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match server.strip_prefix('[') {
        Some(bracketed) => bracketed.split_once(']')?,
        None => server.split_at(server.find(':').unwrap_or(server.len())),
    };
    let port = if port.is_empty() { None } else { Some(port.strip_prefix(':')?.parse().ok()?) };
    let is_sane = !host.is_empty() && !host.contains(|char: char| char.is_whitespace() || char == '#');
    is_sane.then(|| (host.to_ascii_lowercase(), port))
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_repository_is_known_by_each_way_to_it() {
        let resembles = |text| Address::parse("git@example.org:ops/site.git").resembles(&Address::parse(text));
        for text in ["https://git.example.org/Ops/site/", "ssh://[::1]:22/~git/ops/site.git", "/srv/ops/site/.git"] {
            assert!(resembles(text), "{text}");
        }
        for text in ["git@example.org:lab/site.git", "git@[::1]:ops/other", "https://example.org", "https://ops/lab"] {
            assert!(!resembles(text), "{text}");
        }
    }

    #[test]
    fn addresses_are_read_as_git_reads_them() {
        let ssh = |host: &str, port| Protocol::Ssh { host: host.into(), port };
        for (text, protocol) in [
            ("git@Example.org:ops/site.git", ssh("example.org", 22)),
            ("example.org:/srv/site", ssh("example.org", 22)),
            ("git@[::1]:site", ssh("::1", 22)),
            ("ssh://git@[::1]:2222/site", ssh("::1", 2222)),
            ("HTTPS://example.org:8443/@ops/site", Protocol::Https),
            ("git://example.org/site", Protocol::Plain),
            ("file:///srv/my%20site", Protocol::Local("/srv/my site".into())),
            ("/srv/a:b/", Protocol::Local("/srv/a:b".into())),
        ] {
            assert_eq!(Address::parse(text).protocol, protocol, "{text}");
        }
        for text in ["ftp://example.org/site", "https://example.org:port/site", "file://site", "https:///site"] {
            assert!(Address::parse(text).check().is_err(), "{text}");
        }
    }

    #[test]
    fn credentials_are_refused_and_never_shown_even_after_a_round_trip() {
        for text in [
            "https://me:hunter2@example.org/site",
            "https://hunter2@example.org/site",
            "https://me:a/b#hunter2@example.org/site",
            "https://example.org/site?private_token=hunter2",
            "ssh://me:hunter2@example.org/site",
            "me:hunter2@example.org:ops/site",
        ] {
            let address = Address::parse(text);
            let error = address.check().unwrap_err().to_string();
            assert!(
                error.contains("--git-token-file") && !format!("{error} {address:?}").contains("hunter2"),
                "{error}"
            );
            assert_eq!(Address::parse(&address.to_string()), address);
        }
    }
}
