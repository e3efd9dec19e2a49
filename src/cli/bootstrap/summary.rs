//! What `bootstrap` did, and what is left for the user to do.

use serde::Serialize;

use crate::cli::failure::Exit;
use crate::cli::output::{BAD, GOOD, NOTE, PLAIN, Text, WARN};
use crate::model::shell_word;

/// Whether the box can fetch its site.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Source {
    /// It has no site.
    #[default]
    None,
    Reached,
    KeyRefused,
    Failed,
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub host: String,
    pub node: String,
    pub architecture: String,
    /// Of the package on the box.
    pub version: String,
    /// This run installed it.
    pub installed: bool,
    pub site: Option<String>,
    pub push: Option<String>,
    pub source: Source,
    /// Why the source has `failed`.
    pub reason: Option<String>,
    /// Why the box cannot push its reports.
    pub push_error: Option<String>,
    /// The public half.
    pub deploy_key: Option<String>,
    /// The value of the node's `key` setting.
    pub key: String,
    /// The working copy that has the key.
    pub checkout: Option<String>,
    /// The files there that the node needs committed, by their paths from it.
    pub commit: Vec<String>,
    /// The secrets that are still to be encrypted to the node.
    pub rekey_due: Vec<String>,
    pub warnings: Vec<String>,
    pub suggestions: Vec<String>,
}

impl Summary {
    pub fn exit(&self) -> Exit {
        match self.source {
            Source::Failed => Exit::Failed,
            Source::KeyRefused => Exit::NotConverged,
            _ if self.push_error.is_some() || !self.rekey_due.is_empty() => Exit::NotConverged,
            _ => Exit::Done,
        }
    }

    pub fn describe(&self, text: &mut Text) {
        let Self { host, node, .. } = self;
        let (style, verdict) = match self.source {
            _ if self.push_error.is_some() => (WARN, "runs, but cannot push its reports"),
            Source::None => (GOOD, "runs, and waits for a site"),
            Source::Reached => (GOOD, "runs, and follows its site"),
            Source::KeyRefused => (WARN, "runs, but the git server refuses its deploy key"),
            Source::Failed => (BAD, "runs, but cannot fetch its site"),
        };
        text.line(style.bold(), format_args!("The agent of {node} {verdict}.")).gap();
        text.block(2, PLAIN, self.reason.as_deref().or(self.push_error.as_deref()).unwrap_or_default()).gap();
        let package = if self.installed { "installed now" } else { "installed already" };
        text.facts([
            ("Host", Some(host.clone())),
            ("Holdfast", Some(format!("{} for {}, {package}", self.version, self.architecture))),
            ("Site", self.site.clone()),
            ("Reports", self.push.clone()),
            ("Deploy key", self.deploy_key.clone().filter(|_| self.source != Source::KeyRefused)),
        ]);
        for warning in &self.warnings {
            text.gap().push(WARN.bold(), "warning: ").paragraph(warning);
        }
        self.next_steps(text.gap());
        for suggestion in &self.suggestions {
            text.gap().paragraph(suggestion);
        }
    }

    fn next_steps(&self, text: &mut Text) {
        if let Some(key) = self.deploy_key.as_ref().filter(|_| self.source == Source::KeyRefused) {
            let access = if self.push.is_some() { "to read the site and to push state/*" } else { "to read the site" };
            text.line(PLAIN, format_args!("On the git server, allow this key {access}:")).block(2, NOTE, key);
            text.line(PLAIN, "The agent goes on trying. Run this command again to make it try at once.").gap();
        }
        if self.push_error.is_some() {
            text.line(PLAIN, "Until the git server lets it push state/*, `fleet` and rollouts do not see this box.");
            text.line(PLAIN, "If it is not to report, give --push none.").gap();
        }
        let Some(checkout) = &self.checkout else {
            let node = &self.node;
            text.line(
                PLAIN,
                format_args!("No site is here. For secrets and signed reports, give the node {node} this:"),
            );
            text.block(2, NOTE, &format!("key: {}", self.key)).gap();
            return;
        };
        if !self.rekey_due.is_empty() {
            let command = format!("holdfast secret rekey --site {} --identity FILE", shell_word(checkout));
            text.hint(&format!("To encrypt {} to it", self.rekey_due.join(", ")), command).gap();
        }
        if !self.commit.is_empty() {
            let is_here = std::env::current_dir().is_ok_and(|here| here.as_os_str() == checkout.as_str());
            let git = if is_here { "git".to_owned() } else { format!("git -C {}", shell_word(checkout)) };
            let files: Vec<_> = self.commit.iter().map(|file| shell_word(file)).collect();
            let message = format!("Enrol {}", self.node);
            text.line(PLAIN, "To commit:").block(2, NOTE, &format!("{git} add -- {}", files.join(" ")));
            text.block(2, NOTE, &format!("{git} commit -m {} && {git} push", shell_word(&message)));
        }
    }
}
