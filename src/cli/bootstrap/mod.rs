//! `bootstrap`: from a blank Debian box to a running agent that follows a site.
//!
//! Each step first looks at what is there, so a run that was cut, or that had to wait for the git server, is simply
//! repeated. The box's private keys are made on it and never leave it.

mod args;
mod checkout;
mod machine;
mod package;
mod settings;
mod summary;

use std::collections::BTreeSet;
use std::io::{IsTerminal, Seek, Write};
use std::process::Command;
use std::time::{Duration, Instant};

use serde_json::Value;

pub use self::args::Args;
use self::checkout::Checkout;
use self::machine::{EtcFile, Fetch, Machine};
use self::settings::{Asked, Settings};
use self::summary::{Source, Summary};
use super::context::Context;
use super::failure::{Failure, Result};
use super::output::{DIM, Text};
use super::remote::Ssh;
use super::secret;
use crate::api::Code;
use crate::store::keys::KEY_FILE;

/// How long the agent is watched for its first word on the site.
const FIRST_LOOK: Duration = Duration::from_secs(15);

const LIFELINE: &str = "Set `lifeline: 2m` in holdfast.yaml. A commit that cuts a box off from its git server is then \
                        taken back.";

/// `node` is the name that was typed. One from this machine's own settings is not meant for the box.
pub fn run(cx: &Context, args: Args, node: Option<&str>) -> Result {
    node.map_or(Ok(()), checkout::check_name).map_err(Failure::usage)?;
    let checkout = Checkout::find(args.checkout.as_deref())?;
    let check_site = |site: Option<&str>| checkout.as_ref().zip(site).map_or(Ok(()), |(it, site)| it.check_is_of(site));
    let asked = Asked::read(&args)?;
    check_site(args.site.as_deref()).map_err(Failure::usage)?;
    let shared = Ssh::new(args.ask_sudo)?.to(&args.host).shared()?;
    let machine = Machine(&shared.link);
    let mut summary = Summary { host: args.host.to_string(), ..Summary::default() };

    install(&machine, &args, &mut summary)?;
    let is_managed = identify(&machine, node, &mut summary)?;
    let settings = asked.settle(&machine, node)?;
    // With no --site, it is only now that the box's site is known.
    check_site(settings.site.as_deref()).map_err(Failure::failed)?;
    let known_key = checkout.as_ref().map(|checkout| checkout.key_of(&summary.node)).transpose()?.flatten();
    if known_key.as_ref().is_some_and(|known| *known != summary.key) && !args.replace_key {
        return Err(Failure::failed(format!(
            "the site has another key for the node {}, so {} was given no source\n\
             If that is another machine, name this one with --node. If this one takes its place, give --replace-key.",
            summary.node, args.host
        )));
    }
    connect_to_source(&machine, &args, settings, is_managed, &mut summary)?;
    if let Some(checkout) = &checkout {
        enrol(cx, checkout, &args, known_key, &mut summary)?;
    }
    if summary.site.is_some() && !checkout.is_some_and(|checkout| checkout.sets(&summary.node, "lifeline")) {
        summary.suggestions.push(LIFELINE.to_owned());
    }
    cx.show(&summary, |text, summary| summary.describe(text))?;
    Ok(summary.exit())
}

fn progress(doing: impl std::fmt::Display) {
    if std::io::stderr().is_terminal() {
        Text::for_stderr().line(DIM, doing).eprint();
    }
}

/// A Holdfast that is there is left as it is: an upgrade belongs in the site, where it is taken back if it fails.
fn install(machine: &Machine, args: &Args, summary: &mut Summary) -> Result<()> {
    let mut found = machine.look()?;
    if found.installed.is_none() {
        let package = match &args.package {
            Some(path) => Some(package::given(path, &args.host, &found.architecture)?),
            None => package::nearby(&found.architecture),
        };
        if package.is_none() && !found.is_offered {
            return Err(package::needed(&args.host, &found.architecture, "none is here, and its apt offers none"));
        }
        progress(format_args!("Installing Holdfast for {}", found.architecture));
        machine.install(package.as_deref())?;
        (found, summary.installed) = (machine.look()?, true);
    }
    summary.version = found.installed.ok_or_else(|| Failure::failed("apt did not install the package"))?;
    summary.architecture = found.architecture;
    Ok(())
}

/// Learns the node's name and key, and tells whether a revision is in force there. The key is made before the first
/// report is pushed, so that all reports are signed.
fn identify(machine: &Machine, wanted: Option<&str>, summary: &mut Summary) -> Result<bool> {
    let status = machine.ask(&["status"])?;
    let (name, is_managed) = (text_of(&status, "node")?, !status["revision"].is_null());
    if let Some(wanted) = wanted.filter(|wanted| *wanted != name && is_managed) {
        return Err(Failure::refused(format!(
            "{} is managed as the node {name} already, and as {wanted} it would drop what it holds\n\
             Leave out --node. To rename it all the same, set `node` in its /etc/holdfast/config.yaml.",
            summary.host
        )));
    }
    summary.node = wanted.map_or(name, str::to_owned);
    checkout::check_name(&summary.node).map_err(Failure::failed)?;
    summary.key = text_of(&machine.ask(&["secret", "key", "--entry"])?, "key")?;
    Ok(is_managed)
}

fn text_of(answer: &Value, field: &str) -> Result<String> {
    let text = answer[field].as_str().filter(|text| !text.is_empty() && !text.contains(char::is_control));
    text.map(str::to_owned).ok_or_else(|| Failure::failed(format!("the box's answer has no usable {field}")))
}

fn connect_to_source(
    machine: &Machine,
    args: &Args,
    settings: Settings,
    is_managed: bool,
    summary: &mut Summary,
) -> Result<()> {
    let Settings { files, site, push, is_new_site, is_new_push, deploy_key } = settings;
    summary.deploy_key = deploy_key.map(|path| machine.deploy_key(&path, &summary.node)).transpose()?;
    let (key, node) = (summary.deploy_key.clone(), summary.node.clone());
    let mut command = args.authorize.as_ref().zip(key.as_ref());
    let mut try_remote = |doing: String, is_new: bool, attempt: &dyn Fn(&[EtcFile]) -> Result<Fetch>| {
        progress(format_args!("Trying to {doing} from the box"));
        let mut outcome = attempt(&files)?;
        if let Some((command, key)) = command.take_if(|_| outcome == Fetch::KeyRefused) {
            authorize(command, key, &node)?;
            outcome = attempt(&files)?;
        }
        let why = match &outcome {
            Fetch::Reached => return Ok((outcome, None)),
            Fetch::KeyRefused => format!("The server refuses its key: {}", key.as_deref().unwrap_or_default()),
            Fetch::Failed(reason) => reason.clone(),
        };
        // A blank box has nothing to lose, and its agent goes on trying.
        if is_managed && (is_new || attempt(&[])? == Fetch::Reached) {
            return Err(Failure::failed(format!("{} cannot {doing}, so it keeps its settings\n{why}", args.host)));
        }
        Ok((outcome, Some(why)))
    };
    if let Some(site) = &site {
        (summary.source, summary.reason) =
            match try_remote(format!("fetch {site}"), is_new_site, &|files| machine.try_fetch(files, site))? {
                (Fetch::Reached, _) => (Source::Reached, None),
                (Fetch::KeyRefused, _) => (Source::KeyRefused, None),
                (Fetch::Failed(_), why) => (Source::Failed, why),
            };
    }
    if let Some(url) = push.as_ref().filter(|_| matches!(summary.source, Source::Reached | Source::None)) {
        summary.push_error =
            try_remote(format!("push to {url}"), is_new_push, &|files| machine.try_push(files, url))?.1;
    }
    progress("Starting the agent");
    machine.keep(&files)?;
    // An agent that was refused backs off for minutes, and a new one looks at once.
    let is_backing_off = || {
        let status = machine.ask(&["status"])?;
        let can_push_now = summary.push_error.is_none() && status["mirror"]["push"]["error"].is_string();
        Ok::<_, Failure>(can_push_now || !notices(&status, &["fetch"]).is_empty())
    };
    machine.start_agent(summary.source == Source::Reached && is_backing_off()?)?;
    if summary.source == Source::Reached {
        summary.warnings = first_troubles(machine)?;
    }
    (summary.site, summary.push) = (site, push);
    Ok(())
}

/// What the command prints goes to standard error, which keeps `--json` one value.
fn authorize(command: &str, key: &str, node: &str) -> Result<()> {
    let mut input = tempfile::tempfile()?;
    writeln!(input, "{key}")?;
    input.rewind()?;
    let mut shell = Command::new("sh");
    let status = shell.args(["-c", command]).env("NODE", node).stdin(input).stdout(std::io::stderr()).status()?;
    match status.success() {
        true => Ok(()),
        false => Err(Failure::failed(format!("the --authorize command failed ({status}) for this key:\n{key}"))),
    }
}

fn notices(status: &Value, topics: &[&str]) -> Vec<String> {
    let all = status["notices"].as_array().into_iter().flatten();
    let wanted = all.filter(|notice| topics.iter().any(|topic| notice["topic"] == *topic));
    wanted.filter_map(|notice| notice["message"].as_str().map(str::to_owned)).collect()
}

/// What the agent has against its site so far. A first revision may take long, and is not waited for.
fn first_troubles(machine: &Machine) -> Result<Vec<String>> {
    let deadline = Instant::now() + FIRST_LOOK;
    loop {
        let status = match machine.ask(&["status"]) {
            Ok(status) => status,
            // The first revision may be one that closes this way in, and the box must still be enrolled.
            Err(Failure(error)) => return Ok(vec![format!("the agent's status is not known: {}", error.message)]),
        };
        let mut troubles = notices(&status, &["fetch", "site", "holding", "failed", "rolled-back", "store"]);
        troubles.extend(status["mirror"]["push"]["error"].as_str().map(str::to_owned));
        let has_begun = !status["revision"].is_null() || !status["applying"].is_null();
        if has_begun || !troubles.is_empty() || Instant::now() >= deadline {
            return Ok(troubles);
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn enrol(
    cx: &Context,
    checkout: &Checkout,
    args: &Args,
    known_key: Option<String>,
    summary: &mut Summary,
) -> Result<()> {
    let mut changed = match known_key {
        Some(known) if known == summary.key => Vec::new(),
        _ => checkout.write_key(&summary.node, &summary.key)?,
    };
    // The box and the working copy have been changed, so this must not end in the exit code of a refusal.
    let not_rekeyed = |Failure(error): Failure| {
        Failure::failed(format!(
            "the agent runs on {}, but the secrets were not rekeyed; mend this, and run the command again\n{}",
            args.host, error.message
        ))
    };
    let identity = args.identity.clone().map_or_else(|| cx.config.state_dir().map(|dir| dir.join(KEY_FILE)), Ok);
    match identity.and_then(|identity| secret::rekey_site(&checkout.dir, &identity)) {
        Ok(rekeyed) => changed.extend(rekeyed),
        // This machine's own key may well not be one that opens them. An error in the site could hide which are due.
        Err(Failure(error)) if args.identity.is_none() && error.code != Code::InvalidSite => {
            summary.rekey_due = secret::rekey_due(&checkout.dir).map_err(not_rekeyed)?;
        }
        Err(failure) => return Err(not_rekeyed(failure)),
    }
    let from_checkout =
        |file: &std::path::PathBuf| file.strip_prefix(&checkout.dir).unwrap_or(file).display().to_string();
    let mut commit: BTreeSet<_> = changed.iter().map(from_checkout).collect();
    commit.extend(checkout.uncommitted(&summary.node));
    summary.commit = commit.into_iter().collect();
    summary.checkout = Some(checkout.dir.display().to_string());
    Ok(())
}
