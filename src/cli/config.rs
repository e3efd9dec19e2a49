//! The node's settings. Each has one name: a flag, a `HOLDFAST_` variable and a key of the config file, which win in
//! that order.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, CommandFactory, Parser, ValueHint};

use super::config_file::{self, ConfigFile};
use super::failure::{Failure, Result};
use super::values::{self, interval};
use crate::agent;
use crate::source::GitAccess;
use crate::store::history::Retention;
use crate::world::EtcdConfig;

pub const GLOBAL: &str = "Global options";
pub const AGENT: &str = "Agent";
pub const GIT: &str = "Git access";
pub const FLEET: &str = "Fleet";
pub const ETCD: &str = "Shared world";

#[derive(Debug, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub struct Config {
    /// Where the database lives [default: /var/lib/holdfast for root, else $XDG_STATE_HOME/holdfast]
    #[arg(long, value_name = "DIR", help_heading = GLOBAL)]
    state_dir: Option<PathBuf>,
    /// This node's name [default: the remembered name, else the host name]
    #[arg(long, value_name = "NAME", help_heading = GLOBAL)]
    pub node: Option<String>,
    /// How long to wait for another process that has the database
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = interval, help_heading = GLOBAL)]
    pub lock_wait: Duration,

    #[arg(long)]
    pub site: Option<String>,

    /// Where the status page and the API listen, or "none"
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7470", help_heading = AGENT)]
    pub listen: String,
    /// How often to look for a new site
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = interval, help_heading = AGENT)]
    pub poll: Duration,
    /// How often to look at every resource afresh
    #[arg(long, value_name = "TIME", default_value = "30m", value_parser = interval, help_heading = AGENT)]
    pub resync: Duration,
    /// How long a command or a check may run while a newer revision waits
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = interval, help_heading = AGENT)]
    pub cancel_after: Duration,
    /// How long a new version of Holdfast has to prove itself before the upgrade is taken back
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = interval, help_heading = AGENT)]
    upgrade_within: Duration,
    /// Serve HTTPS with this PEM certificate chain
    #[arg(long, value_name = "FILE", help_heading = AGENT)]
    pub tls_cert: Option<PathBuf>,
    /// The PEM key of --tls-cert
    #[arg(long, value_name = "FILE", help_heading = AGENT)]
    pub tls_key: Option<PathBuf>,
    /// More names that the listener answers to, comma-separated, such as a proxy's
    #[arg(long, value_name = "NAMES", help_heading = AGENT)]
    pub allowed_hosts: Option<String>,
    /// Post failures, rollbacks and recoveries here
    #[arg(long, value_name = "URL", help_heading = AGENT)]
    pub webhook: Option<String>,
    /// How long history is kept [default: 90d]
    #[arg(long, value_name = "TIME", value_parser = interval, help_heading = AGENT)]
    retention_age: Option<Duration>,
    /// How much history is kept [default: 256MiB]
    #[arg(long, value_name = "SIZE", value_parser = values::size, help_heading = AGENT)]
    retention_size: Option<u64>,

    /// Push this node's state branch to this git remote
    #[arg(long, value_name = "URL", help_heading = FLEET)]
    pub push: Option<String>,
    /// Take only commits with an SSH signature from a key in this file
    #[arg(long, value_name = "FILE", help_heading = FLEET)]
    pub allowed_signers: Option<PathBuf>,

    /// The private key for SSH remotes
    #[arg(long, value_name = "FILE", help_heading = GIT)]
    git_ssh_key: Option<PathBuf>,
    /// The host keys of SSH remotes
    #[arg(long, value_name = "FILE", help_heading = GIT)]
    git_known_hosts: Option<PathBuf>,
    /// A file that holds the token for HTTPS remotes
    #[arg(long, value_name = "FILE", help_heading = GIT)]
    git_token_file: Option<PathBuf>,
    /// The certificate authority of HTTPS remotes
    #[arg(long, value_name = "FILE", help_heading = GIT)]
    git_ca: Option<PathBuf>,

    /// Keep the world in etcd, at these comma-separated addresses
    #[arg(long, value_name = "URLS", help_heading = ETCD)]
    etcd: Option<String>,
    /// The certificate authority of etcd
    #[arg(long, value_name = "FILE", help_heading = ETCD)]
    etcd_ca: Option<PathBuf>,
    /// A client certificate for etcd
    #[arg(long, value_name = "FILE", help_heading = ETCD)]
    etcd_cert: Option<PathBuf>,
    /// The key of --etcd-cert
    #[arg(long, value_name = "FILE", help_heading = ETCD)]
    etcd_key: Option<PathBuf>,
    /// A file that holds user:password for etcd
    #[arg(long, value_name = "FILE", help_heading = ETCD)]
    etcd_credentials: Option<PathBuf>,
    /// What this fleet's keys start with in etcd
    #[arg(long, value_name = "PREFIX", help_heading = ETCD)]
    etcd_prefix: Option<String>,

    /// The flags that were typed and that only count in the process that opens the database.
    #[arg(skip)]
    pub typed: Vec<String>,
    /// `node` is from the command line, so it may be another machine's name.
    #[arg(skip)]
    pub node_is_typed: bool,
}

pub fn flags() -> Vec<Arg> {
    Config::command().get_arguments().cloned().collect()
}

impl Config {
    /// `matches` are those of the innermost command.
    pub fn load(matches: &ArgMatches) -> Result<Self> {
        let (mut parser, settings) = (Self::command(), flags());
        let file = ConfigFile::load(&settings.iter().map(|arg| arg.get_id().as_str()).collect::<Vec<_>>())?;
        let (mut argv, mut typed) = (Vec::new(), Vec::new());
        for setting in &settings {
            let (id, flag) = (setting.get_id().as_str(), setting.get_long().unwrap_or_default());
            let variable = format!("HOLDFAST_{}", id.to_uppercase());
            let (value, origin) = if let Some(value) = typed_value(matches, id) {
                if matches!(setting.get_help_heading(), Some(GIT | FLEET | ETCD)) {
                    typed.push(format!("--{flag}"));
                }
                (value, format!("--{flag}"))
            } else if let Some(value) = std::env::var_os(&variable).filter(|value| !value.is_empty()) {
                (value, variable)
            } else if let Some(entry) = file.get(id) {
                (beside(&file, setting, entry), format!("{}:{}: {id}", file.path.display(), entry.line))
            } else {
                continue;
            };
            let mut word = OsString::from(format!("--{flag}="));
            word.push(value);
            parser.try_get_matches_from_mut([&word]).map_err(|error| bad_value(&origin, &error))?;
            argv.push(word);
        }
        let config = Self::try_parse_from(argv).map_err(|error| bad_value("the settings", &error))?;
        Ok(Self { typed, node_is_typed: typed_value(matches, "node").is_some(), ..config })
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        let absolute = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let dir = match &self.state_dir {
            Some(dir) => dir.clone(),
            None if rustix::process::geteuid().is_root() => PathBuf::from("/var/lib/holdfast"),
            None => absolute("XDG_STATE_HOME")
                .or_else(|| Some(absolute("HOME")?.join(".local/state")))
                .ok_or_else(|| Failure::usage("there is no HOME to keep state in; give --state-dir DIR"))?
                .join("holdfast"),
        };
        Ok(std::path::absolute(dir)?)
    }

    pub fn git(&self) -> GitAccess {
        GitAccess {
            ssh_key: self.git_ssh_key.clone(),
            known_hosts: self.git_known_hosts.clone(),
            token_file: self.git_token_file.clone(),
            ca: self.git_ca.clone(),
        }
    }

    /// The node as a one-shot command runs it.
    pub fn agent(&self) -> Result<agent::Config> {
        let default = Retention::default();
        Ok(agent::Config {
            state_dir: self.state_dir()?,
            node: self.node.clone(),
            etcd: self.etcd.as_deref().map(|urls| self.etcd_at(urls)),
            git: self.git(),
            allowed_signers: self.allowed_signers.clone(),
            push: self.push.as_deref().map(values::remote).transpose()?,
            retention: Retention {
                age: self.retention_age.unwrap_or(default.age),
                bytes: self.retention_size.unwrap_or(default.bytes),
            },
            upgrade_within: Some(self.upgrade_within),
            resident: None,
        })
    }

    fn etcd_at(&self, urls: &str) -> EtcdConfig {
        // The world remembers these for later commands, which run in other directories.
        let absolute = |path: &Option<PathBuf>| path.as_ref().and_then(|path| std::path::absolute(path).ok());
        EtcdConfig {
            urls: values::list(urls),
            ca: absolute(&self.etcd_ca),
            cert: absolute(&self.etcd_cert),
            key: absolute(&self.etcd_key),
            credentials: absolute(&self.etcd_credentials),
            prefix: self.etcd_prefix.clone(),
        }
    }
}

fn typed_value(matches: &ArgMatches, id: &str) -> Option<OsString> {
    let value = matches.try_get_raw(id).ok()??.next()?;
    (matches.value_source(id) == Some(ValueSource::CommandLine)).then(|| value.to_owned())
}

/// A relative path in the config file starts at that file, since the agent's working directory is arbitrary.
fn beside(file: &ConfigFile, setting: &Arg, entry: &config_file::Entry) -> OsString {
    let is_location = matches!(setting.get_id().as_str(), "site" | "push") && !values::is_url(&entry.value);
    if is_location || setting.get_value_hint() == ValueHint::AnyPath {
        file.path.parent().unwrap_or(Path::new("")).join(&entry.value).into()
    } else {
        entry.value.clone().into()
    }
}

fn bad_value(origin: &str, error: &clap::Error) -> Failure {
    let cause = std::error::Error::source(error).map_or_else(|| error.kind().to_string(), ToString::to_string);
    Failure::usage(format!("{origin}: {cause}"))
}
