//! `--host` and the flags that go with it, and the rest of the command line as the other host is given it.

use std::collections::HashSet;
use std::ffi::OsString;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};

use super::destination::Destination;
use crate::cli::failure::{Failure, Result};

const HEADING: &str = "Other hosts";
const HOST: &str = "host";
const PARALLEL: &str = "parallel";
const ASK_SUDO: &str = "ask-sudo";
const NO_CONFIRM: &str = "no-confirm";

/// A jump host's sshd starts to refuse logins when more than this many are under way.
const DEFAULT_PARALLEL: u16 = 10;

/// The commands that act on a node. Their subcommands do too.
const ON_A_NODE: &[&str] = &[
    "adopt",
    "apply",
    "backup",
    "compact",
    "confirm",
    "diff",
    "facts",
    "fleet",
    "history",
    "kv",
    "pause",
    "plan",
    "restore",
    "resume",
    "rollback",
    "secret key",
    "show",
    "status",
    "token",
    "verify",
    "why",
];

fn acts_on_a_node(path: &str) -> bool {
    ON_A_NODE.iter().any(|name| path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(' ')))
}

/// Adds the flags at every level. They are not global, because clap keeps a global flag's values from one level only.
/// Where they make no sense they are hidden, and are there so that the refusal can say why.
pub fn offer(command: Command) -> Command {
    offer_under(command, "")
}

fn offer_under(command: Command, path: &str) -> Command {
    let flag = |name: &'static str, help: &'static str| {
        Arg::new(name).long(name).help(help).help_heading(HEADING).hide(!path.is_empty() && !acts_on_a_node(path))
    };
    let mut flags = vec![
        flag(HOST, "Run it on this host, through ssh; repeat it or use commas for several")
            .value_name("[USER@]HOST")
            .action(ArgAction::Append),
        flag(PARALLEL, "Work on this many hosts at a time [default: 10]")
            .value_name("N")
            .value_parser(value_parser!(u16).range(1..=200)),
        flag(ASK_SUDO, "Ask for the password that sudo wants there").action(ArgAction::SetTrue),
    ];
    if path == "apply" {
        let help = "Keep the revision without logging in again; a lock-out is then not taken back";
        flags.push(flag(NO_CONFIRM, help).action(ArgAction::SetTrue).conflicts_with("confirm"));
    }
    // `bootstrap` names its host itself.
    let command = if path == "bootstrap" { command } else { command.args(flags) };
    command.mut_subcommands(|inner| {
        let path = format!("{path} {}", inner.get_name());
        offer_under(inner, path.trim_start())
    })
}

/// A command line that names other hosts.
pub struct Request {
    /// Each once, in the order given.
    pub hosts: Vec<Destination>,
    /// The answer is a list of hosts. A comma asks for that even with one host, so that scripts get one shape.
    pub is_list: bool,
    pub parallel: usize,
    pub ask_sudo: bool,
    pub no_confirm: bool,
    pub line: Line,
}

/// What was typed, less the flags of this file.
#[derive(Clone, Default)]
pub struct Line {
    /// Such as `["kv", "set"]`.
    path: Vec<String>,
    typed: Vec<Typed>,
}

#[derive(Clone)]
struct Typed {
    id: String,
    /// How many words of the path come before it.
    depth: usize,
    /// `None` for a positional argument.
    flag: Option<String>,
    /// Empty for a switch.
    values: Vec<OsString>,
}

impl Request {
    /// `None` for a command that is to run on this machine.
    pub fn read(mut command: &Command, mut matches: &ArgMatches) -> Result<Option<Self>> {
        let (mut line, mut levels) = (Line::default(), Vec::new());
        loop {
            let own = command.get_arguments().filter(|arg| arg.get_help_heading() != Some(HEADING));
            let (global, local): (Vec<_>, Vec<_>) = own.partition(|arg| arg.is_global_set());
            line.note(&local, matches);
            levels.extend((command.get_name() != "bootstrap").then_some(matches));
            let inner = matches.subcommand().and_then(|(name, inner)| Some((command.find_subcommand(name)?, inner)));
            let Some(inner) = inner else {
                // Parsing has copied the global flags, with their values, into the innermost command.
                line.note(&global, matches);
                break;
            };
            (command, matches) = inner;
            line.path.push(command.get_name().to_owned());
        }

        let given = |id: &str| levels.iter().any(|level| matches!(level.try_get_one(id), Ok(Some(true))));
        let parallel = levels.iter().rev().find_map(|level| level.get_one::<u16>(PARALLEL)).copied();
        let named: Vec<&String> = levels.iter().filter_map(|level| level.get_many(HOST)).flatten().collect();
        if named.is_empty() {
            let stray = [(PARALLEL, parallel.is_some()), (ASK_SUDO, given(ASK_SUDO)), (NO_CONFIRM, given(NO_CONFIRM))];
            return match stray.iter().find(|(_, is_given)| *is_given) {
                Some((flag, _)) => Err(Failure::usage(format!("--{flag} goes with --host"))),
                None => Ok(None),
            };
        }
        if !acts_on_a_node(&line.name()) {
            return Err(Failure::usage(format!("`holdfast {}` does not take --host", line.name())));
        }
        let hosts = hosts(&named)?;
        Ok(Some(Self {
            is_list: hosts.len() > 1 || named.len() > 1 || named[0].contains(','),
            hosts,
            parallel: parallel.unwrap_or(DEFAULT_PARALLEL).into(),
            ask_sudo: given(ASK_SUDO),
            no_confirm: given(NO_CONFIRM),
            line,
        }))
    }
}

/// An empty value is refused, so that an unset variable never turns a command on this machine.
fn hosts(named: &[&String]) -> Result<Vec<Destination>> {
    let mut hosts = Vec::new();
    for list in named {
        let list = list.trim_start_matches('\u{feff}');
        let names: Vec<_> = list.split([',', '\n']).filter(|name| !name.trim().is_empty()).collect();
        if names.is_empty() {
            return Err(Failure::usage("--host is empty; name a host"));
        }
        for name in names {
            hosts.push(name.parse::<Destination>().map_err(Failure::usage)?);
        }
    }
    let mut seen = HashSet::new();
    hosts.retain(|host| seen.insert(host.clone()));
    Ok(hosts)
}

impl Line {
    fn note(&mut self, args: &[&Arg], matches: &ArgMatches) {
        for arg in args {
            let id = arg.get_id().as_str();
            let Ok(Some(occurrences)) = matches.try_get_raw_occurrences(id) else { continue };
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            for values in occurrences {
                let values = values.filter(|_| arg.get_action().takes_values()).map(OsString::from).collect();
                let flag = arg.get_long().map(|long| format!("--{long}"));
                self.typed.push(Typed { id: id.to_owned(), depth: self.path.len(), flag, values });
            }
        }
    }

    /// Such as `kv set`.
    pub fn name(&self) -> String {
        self.path.join(" ")
    }

    pub fn has(&self, id: &str) -> bool {
        self.typed.iter().any(|typed| typed.id == id)
    }

    pub fn value(&self, id: &str) -> Option<&OsString> {
        self.typed.iter().find(|typed| typed.id == id)?.values.first()
    }

    pub fn without(&self, id: &str) -> Self {
        let mut line = self.clone();
        line.typed.retain(|typed| typed.id != id);
        line
    }

    /// With `--NAME`, or `--NAME=VALUE`, in place of any that was typed.
    pub fn with_flag(&self, name: &str, value: Option<&str>) -> Self {
        self.with(name, Some(format!("--{name}")), value)
    }

    /// With this as the last positional argument, in place of the one of that id.
    pub fn with_argument(&self, id: &str, value: &str) -> Self {
        self.with(id, None, Some(value))
    }

    fn with(&self, id: &str, flag: Option<String>, value: Option<&str>) -> Self {
        let mut line = self.without(id);
        let values = value.into_iter().map(OsString::from).collect();
        line.typed.push(Typed { id: id.to_owned(), depth: self.path.len(), flag, values });
        line
    }

    /// Another command for the same node: only the settings that say where its database is are kept.
    pub fn sibling(&self, command: &str) -> Self {
        let kept = self.typed.iter().filter(|typed| matches!(typed.id.as_str(), "state_dir" | "lock_wait"));
        Self { path: vec![command.to_owned()], typed: kept.map(|typed| Typed { depth: 1, ..typed.clone() }).collect() }
    }

    /// The arguments for `holdfast`. They end in `--` and the positional ones, so a script may add one more.
    pub fn words(&self) -> Vec<OsString> {
        let mut words = Vec::new();
        for depth in 0..=self.path.len() {
            let here = self.typed.iter().filter(|typed| typed.depth == depth);
            let (flags, positionals): (Vec<_>, Vec<_>) = here.partition(|typed| typed.flag.is_some());
            for Typed { flag, values, .. } in flags {
                let mut flag = OsString::from(flag.as_deref().unwrap_or_default());
                if let [value] = &values[..] {
                    flag.extend(["=".as_ref(), value.as_os_str()]);
                    words.push(flag);
                } else {
                    words.extend(std::iter::once(flag).chain(values.iter().cloned()));
                }
            }
            words.extend((depth == self.path.len()).then(|| "--".into()));
            words.extend(positionals.into_iter().flat_map(|typed| typed.values.iter().cloned()));
            words.extend(self.path.get(depth).map(OsString::from));
        }
        words
    }
}
