//! The arguments of `bootstrap`.

use std::path::PathBuf;

use crate::cli::remote::Destination;
use crate::cli::values;

const SOURCE: &str = "The box's source";

/// Take a blank Debian box to a running agent that follows a site, through ssh
///
/// It installs the package, makes a deploy key on the box, sets the box's source, writes the node's key into the
/// working copy of the site, and says what to commit. It is safe to repeat. --node names the node.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast bootstrap admin@edge-7 --site git@git.example.com:ops/site.git --package target/dist
  holdfast bootstrap root@192.0.2.7 --node edge-7 --site https://example.com/site.git --git-token-file token")]
pub struct Args {
    /// The box, as ssh knows it
    #[arg(id = "HOST", value_name = "[USER@]HOST")]
    pub host: Destination,
    /// The .deb, or a directory of them [default: one beside this program, else what the box's apt offers]
    #[arg(long, value_name = "PATH")]
    pub package: Option<PathBuf>,
    /// Ask for the password that sudo wants there
    #[arg(long)]
    pub ask_sudo: bool,
    /// The working copy of the site [default: the one that the current directory is in]
    #[arg(long, value_name = "DIR")]
    pub checkout: Option<PathBuf>,
    /// An age key file that opens the site's secrets, to encrypt them to the box [default: this machine's node key]
    #[arg(long, short, value_name = "FILE")]
    pub identity: Option<PathBuf>,
    /// Replace the key that the site has for a node of this name, as after a reinstall
    #[arg(long)]
    pub replace_key: bool,

    /// The site's git URL, as the box reaches it [default: the one that the box has]
    #[arg(id = "SITE", long = "site", value_name = "URL", help_heading = SOURCE)]
    pub site: Option<String>,
    /// The remote for the box's reports, or "none" [default: the site's repository]
    #[arg(id = "PUSH", long = "push", value_name = "URL", help_heading = SOURCE)]
    pub push: Option<String>,
    /// If the git server refuses the deploy key, run this here with the key on standard input and the name in $NODE
    #[arg(long, value_name = "COMMAND", help_heading = SOURCE)]
    pub authorize: Option<String>,
    /// Take the git server's host key from this file [default: your own known hosts]
    #[arg(id = "KNOWN_HOSTS", long = "git-known-hosts", value_name = "FILE", help_heading = SOURCE)]
    pub known_hosts: Option<PathBuf>,
    /// Copy this token for HTTPS to the box
    #[arg(id = "TOKEN", long = "git-token-file", value_name = "FILE", help_heading = SOURCE)]
    pub token_file: Option<PathBuf>,
    /// Copy this certificate authority to the box
    #[arg(id = "CA", long = "git-ca", value_name = "FILE", help_heading = SOURCE)]
    pub ca: Option<PathBuf>,
    /// Copy this file to the box, which then takes only commits signed by its keys
    #[arg(id = "SIGNERS", long = "allowed-signers", value_name = "FILE", help_heading = SOURCE)]
    pub allowed_signers: Option<PathBuf>,
    /// How often the box looks for a new commit [default: 60s]
    #[arg(id = "POLL", long = "poll", value_name = "TIME", value_parser = values::interval, help_heading = SOURCE)]
    pub poll: Option<std::time::Duration>,
}
