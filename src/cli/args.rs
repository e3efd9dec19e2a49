//! The list of commands. Each command's own arguments are beside its code.

use clap::{CommandFactory, Parser, Subcommand};

use super::config::{self, AGENT, ETCD, FLEET, GIT, GLOBAL};
use super::{adopt, converge, database, fleet, history, kv, pause, run, secret, starter, status, token, validate};
use super::{bootstrap, diff, remote, render, vars};

/// Holds a Linux host to a declared state
#[derive(Debug, Parser)]
#[command(
    name = "holdfast",
    version,
    max_term_width = 120,
    after_help = "\
Examples:
  holdfast init site      write a starter site
  holdfast plan site      see what it would change
  holdfast apply site     change it
  holdfast status         see how the node stands

Exit codes:
  0  done
  1  something failed
  2  bad usage, or an invalid or refused site; nothing was touched
  3  not converged, and nothing failed

Settings also come from HOLDFAST_ variables, such as HOLDFAST_STATE_DIR, and from /etc/holdfast/config.yaml."
)]
pub struct Cli {
    /// Print results and errors as JSON
    #[arg(long, global = true, help_heading = GLOBAL)]
    pub json: bool,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    Validate(validate::Args),
    Render(render::Args),
    Vars(vars::Args),
    /// Print this machine's facts, as --facts reads them
    #[command(after_help = "Example:\n  holdfast facts > edge-7.json")]
    Facts,
    Diff(diff::Args),
    Plan(converge::Plan),
    Apply(converge::Apply),
    Confirm(converge::Confirm),
    Run(run::Run),
    Status(status::Args),
    #[command(subcommand)]
    Kv(kv::Command),
    History(history::List),
    Why(history::Why),
    Show(history::Show),
    Rollback(converge::Rollback),
    Pause(pause::Start),
    Resume(pause::End),
    Adopt(adopt::Args),
    Backup(database::Backup),
    Restore(database::Restore),
    Verify(database::Verify),
    /// Give the database's free space back to the disk
    #[command(after_help = "Example:\n  holdfast compact")]
    Compact,
    Fleet(fleet::Args),
    Bootstrap(bootstrap::Args),
    #[command(subcommand)]
    Token(token::Command),
    #[command(subcommand)]
    Secret(secret::Command),
    Init(starter::Init),
    #[command(subcommand)]
    Module(super::module::Command),
    /// Print the JSON Schema of a site, for editors
    #[command(after_help = "Example:\n  holdfast schema > holdfast.schema.json")]
    Schema,
    Completions(starter::Completions),
    #[command(hide = true)]
    Man(starter::Man),
    /// Judge an upgrade of Holdfast itself; the agent starts this as a unit of its own
    #[command(hide = true, after_help = "Example:\n  holdfast judge-upgrade")]
    JudgeUpgrade,
}

/// The whole command line, with each setting offered by the commands that it matters to.
pub fn command() -> clap::Command {
    let settings = config::flags();
    let under = |headings: &[&str]| {
        let wanted = |arg: &&clap::Arg| arg.get_help_heading().is_some_and(|heading| headings.contains(&heading));
        settings.iter().filter(wanted).map(|arg| arg.clone().global(true)).collect::<Vec<_>>()
    };
    remote::offer(Cli::command()).args(under(&[GLOBAL])).mut_subcommands(|command| {
        let flags = under(match command.get_name() {
            "run" => &[AGENT, FLEET, GIT, ETCD],
            "plan" | "apply" | "rollback" => &[FLEET, GIT, ETCD],
            "validate" | "render" | "vars" | "diff" | "fleet" | "module" => &[GIT],
            "kv" => &[ETCD],
            _ => &[],
        });
        let is_brief = command.get_name() != "run";
        command.args(flags.into_iter().map(|flag| flag.hide_short_help(is_brief)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn every(command: &clap::Command) -> Vec<&clap::Command> {
        std::iter::once(command).chain(command.get_subcommands().flat_map(every)).collect()
    }

    #[test]
    fn every_help_has_an_example_and_every_example_parses() {
        command().debug_assert();
        for one in every(&command()) {
            let help = one.get_after_help().map(ToString::to_string).unwrap_or_default();
            let examples: Vec<_> =
                help.lines().filter_map(|line| Some(&line[line.find(" holdfast ")? + 1..])).collect();
            assert!(!examples.is_empty(), "{} has no example", one.get_name());
            assert!(one.get_about().is_some(), "{} does not say what it does", one.get_name());
            for example in examples {
                let words = shlex::split(example.split("  ").next().unwrap()).unwrap();
                let words = words.iter().take_while(|word| !["|", ">", ">>", "<"].contains(&word.as_str()));
                command().try_get_matches_from(words).unwrap_or_else(|error| panic!("{example}: {error}"));
            }
        }
    }
}
