//! What the box's `/etc/holdfast` is to hold. A setting that was not asked for stays as the box has it.

use std::io::Read;
use std::path::Path;

use super::args::Args;
use super::machine::{EtcFile, Machine};
use crate::cli::failure::{Failure, Result};
use crate::cli::values;
use crate::git::{self, Address};
use crate::resource::YamlKeys;
use crate::source::Location;

const CONFIG: &str = "config.yaml";
const KNOWN_HOSTS: &str = "known_hosts";
const DEPLOY_KEY: &str = "deploy_key";
const NO_PUSH: &str = "none";
const MOST_COPIED_BYTES: u64 = 1 << 20;

/// What the arguments ask for. All of it is read and checked before the box is touched.
pub struct Asked {
    site: Option<String>,
    /// The repository of `site`.
    repository: Option<String>,
    push: Option<String>,
    poll: Option<String>,
    /// Each with the setting that names it.
    copies: Vec<(&'static str, EtcFile)>,
    /// Lines of a known-hosts file.
    host_keys: Vec<String>,
    /// The user named the file that `host_keys` are from.
    names_host_keys: bool,
}

pub struct Settings {
    /// The config file comes last, so that it never names a file that is not there yet.
    pub files: Vec<EtcFile>,
    pub site: Option<String>,
    pub push: Option<String>,
    /// The box's config file has another site now, or none.
    pub is_new_site: bool,
    /// The same for the remote of its reports.
    pub is_new_push: bool,
    /// Its path from `/etc/holdfast`, if a remote is reached over SSH.
    pub deploy_key: Option<String>,
}

impl Asked {
    pub fn read(args: &Args) -> Result<Self> {
        let site = args.site.as_deref().map(values::site).transpose()?;
        let repository = site.as_ref().map(|site| match site {
            Location::Git(git) => git.url(),
            Location::Local(path) => path.display().to_string(),
        });
        let mut host_keys = Vec::new();
        for url in repository.iter().chain(args.push.iter().filter(|url| *url != NO_PUSH)) {
            host_keys.extend(check_remote(url, args.known_hosts.as_deref())?);
        }
        let copies = [
            ("git_token_file", "token", 0o600, &args.token_file),
            ("git_ca", "git-ca.pem", 0o644, &args.ca),
            ("allowed_signers", "allowed_signers", 0o644, &args.allowed_signers),
        ];
        let copies = copies.into_iter().filter_map(|(setting, name, mode, from)| {
            Some(read_small(from.as_ref()?).map(|bytes| (setting, EtcFile { name, mode, bytes })))
        });
        if args.known_hosts.is_some() && host_keys.is_empty() {
            return Err(Failure::usage("--git-known-hosts goes with a --site or --push that is reached over SSH"));
        }
        Ok(Self {
            site: site.map(|site| site.to_string()),
            repository,
            push: args.push.clone(),
            poll: args.poll.map(|poll| humantime::format_duration(poll).to_string()),
            copies: copies.collect::<Result<_>>()?,
            host_keys,
            names_host_keys: args.known_hosts.is_some(),
        })
    }

    pub fn settle(self, machine: &Machine, node: Option<&str>) -> Result<Settings> {
        let unfit = |error| Failure::failed(format!("cannot change /etc/holdfast/{CONFIG} on the box: {error:#}"));
        let mut config = YamlKeys::parse(machine.read(CONFIG)?).map_err(unfit)?;
        // The config file takes a key with hyphens too.
        let had = |key: &str| config.get(key).or_else(|| config.get(&key.replace('_', "-")));
        let (old_site, old_push) = (had("site"), had("push"));
        let has_token = had("git_token_file").is_some() || self.copies.iter().any(|(key, _)| *key == "git_token_file");
        let is_new_site = self.site.is_some() && self.site != old_site;
        let old_repository = old_site.as_deref().map(repository_of);
        let push = match self.push {
            Some(url) => Some(url).filter(|url| url != NO_PUSH),
            // Reports that went to the site's repository move with it, if there are credentials to push with.
            None if is_new_site && old_push == old_repository => {
                self.repository.filter(|url| has_token || Address::parse(url).is_ssh())
            }
            None => old_push.clone(),
        };
        let is_new_push = push != old_push;
        let site = self.site.or(old_site);
        let uses_ssh = site.as_deref().map(repository_of).iter().chain(&push).any(|url| Address::parse(url).is_ssh());
        let deploy_key = uses_ssh.then(|| had("git_ssh_key").unwrap_or(DEPLOY_KEY.to_owned()));

        let mut wanted = vec![("site", site.clone()), ("push", push.clone())];
        wanted.extend(node.map(|node| ("node", Some(node.to_owned()))));
        wanted.extend(self.poll.map(|poll| ("poll", Some(poll))));
        wanted.extend(deploy_key.clone().map(|path| ("git_ssh_key", Some(path))));
        let mut files = Vec::new();
        let is_own =
            |path: String| Path::new("/etc/holdfast").join(path) == Path::new("/etc/holdfast").join(KNOWN_HOSTS);
        if !self.host_keys.is_empty() && (self.names_host_keys || had("git_known_hosts").is_none_or(is_own)) {
            let bytes = with_host_keys(&String::from_utf8_lossy(&machine.read(KNOWN_HOSTS)?), &self.host_keys).into();
            files.push(EtcFile { name: KNOWN_HOSTS, mode: 0o644, bytes });
            wanted.push(("git_known_hosts", Some(KNOWN_HOSTS.to_owned())));
        }
        for (setting, file) in self.copies {
            wanted.push((setting, Some(file.name.to_owned())));
            files.push(file);
        }
        wanted.retain(|(key, value)| had(key) != *value);
        for (key, value) in wanted {
            if key.contains('_') {
                config.set(&key.replace('_', "-"), None).map_err(unfit)?;
            }
            config.set(key, value.as_deref()).map_err(unfit)?;
        }
        files.push(EtcFile { name: CONFIG, mode: 0o644, bytes: config.into_bytes() });
        Ok(Settings { files, site, push, is_new_site, is_new_push, deploy_key })
    }
}

fn repository_of(site: &str) -> String {
    match Location::parse(site) {
        Location::Git(git) => git.url(),
        Location::Local(_) => site.to_owned(),
    }
}

/// Gives the host keys that this machine trusts for the remote. The box never trusts a key on first sight.
fn check_remote(url: &str, known_hosts: Option<&Path>) -> Result<Vec<String>> {
    let address = Address::parse(url);
    address.check().map_err(|error| Failure::usage(format!("{error:#}")))?;
    if address.local().is_some() {
        return Err(Failure::usage(format!(
            "{url} is on this machine, and the box needs a git URL that it can reach\n\
             To send it a site from here, bootstrap it with no --site, and then use `holdfast apply SITE --host`."
        )));
    }
    let keys = git::host_keys(&address, known_hosts).map_err(|error| Failure::usage(format!("{error:#}")))?;
    if keys.is_empty() && address.is_ssh() {
        return Err(Failure::refused(format!(
            "this machine does not know the host key of the server of {url}, so it cannot tell the box\n\
             Connect to it once with git, or give --git-known-hosts a file with what ssh-keyscan prints."
        )));
    }
    Ok(keys)
}

fn read_small(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MOST_COPIED_BYTES + 1).read_to_end(&mut bytes));
    match read.map_err(|error| Failure::usage(format!("cannot read {}: {error}", path.display())))? as u64 {
        0 => Err(Failure::usage(format!("{} is empty", path.display()))),
        1..=MOST_COPIED_BYTES => Ok(bytes),
        _ => Err(Failure::usage(format!("{} is over the limit of 1 MiB", path.display()))),
    }
}

/// The keys that the file has for these servers are replaced, and its other lines stay.
fn with_host_keys(file: &str, keys: &[String]) -> String {
    let server = |line: &'_ str| line.split_whitespace().next().map(str::to_owned);
    let is_outdated =
        |line: &str| keys.iter().all(|key| key != line) && keys.iter().any(|key| server(key) == server(line));
    let mut lines: Vec<&str> = file.lines().filter(|line| !is_outdated(line)).collect();
    for key in keys {
        if !lines.contains(&key.as_str()) {
            lines.push(key);
        }
    }
    lines.iter().flat_map(|line| [line, "\n"]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_server_s_new_keys_replace_its_old_ones_and_no_others() {
        let keys = ["git k 2", "git k 3", "git k 2"].map(str::to_owned);
        let merged = with_host_keys("# ours\r\ngit k 1\r\ngit k 3\r\n[git]:2222 k 1", &keys);
        assert_eq!(merged, "# ours\ngit k 3\n[git]:2222 k 1\ngit k 2\n");
        assert_eq!(with_host_keys(&merged, &keys), merged);
    }
}
