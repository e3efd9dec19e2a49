//! Arguments in, text or JSON out.
//!
//! Results go to standard output, and everything else to standard error. A command that needs the database asks
//! whichever process has it, through [`client::Client`], so it works the same with or without an agent.

mod adopt;
mod args;
mod bootstrap;
mod client;
mod config;
mod config_file;
mod context;
mod converge;
mod database;
mod diff;
mod difference;
mod failure;
mod fleet;
mod history;
mod holder;
mod judge;
mod kv;
mod log;
mod module;
mod module_source;
mod nss;
mod offline;
mod output;
mod pause;
mod remote;
mod render;
mod report;
mod run;
mod secret;
mod starter;
mod state_watch;
mod status;
mod token;
mod transport;
mod upgrade;
mod validate;
mod values;
mod vars;

use std::process::ExitCode;

use clap::{ArgMatches, FromArgMatches};
use tracing::Level;

use args::{Cli, Command};
use config::Config;
use context::Context;
use failure::{Failure, Result};

pub fn main() -> ExitCode {
    if cfg!(all(target_env = "gnu", target_feature = "crt-static")) {
        nss::use_built_in_sources();
    }
    let mut command = args::command();
    let matches = command.try_get_matches_from_mut(std::env::args_os());
    let parsed = matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    let (cli, matches) = match parsed {
        Ok(parsed) => parsed,
        Err(error) => return explain_usage(&error),
    };
    let json = cli.json;
    match remote::Request::read(&command, &matches).and_then(|remote| dispatch(cli, &matches, remote)) {
        Ok(exit) => ExitCode::from(exit as u8),
        Err(failure) => {
            let code = failure.0.code.exit_code();
            context::print_failure(failure, json);
            code.into()
        }
    }
}

fn explain_usage(error: &clap::Error) -> ExitCode {
    let _ = error.print();
    if !error.use_stderr() {
        return ExitCode::SUCCESS;
    }
    if std::env::args_os().take_while(|arg| arg != "--").any(|arg| arg == "--json") {
        let message = error.render().to_string();
        let failure = Failure::usage(message.trim_start_matches("error: ").trim_end());
        let _ = output::emit_json(&crate::api::Failure { error: failure.0 });
    }
    ExitCode::from(2)
}

fn dispatch(cli: Cli, mut matches: &ArgMatches, remote: Option<remote::Request>) -> Result {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    let cx = &Context { config: Config::load(matches)?, json: cli.json };
    if let Some(request) = remote {
        return remote::run(cx, &request);
    }
    let resident = matches!(cli.command, Command::Run(_) | Command::JudgeUpgrade);
    if resident {
        crate::host::memory::release_without_delay();
    }
    // A one-shot command reports failures in its result, and logging them would say everything twice.
    log::start(resident.then_some(Level::INFO))?;
    match cli.command {
        Command::Validate(args) => validate::validate(cx, args),
        Command::Render(args) => render::render(cx, args),
        Command::Vars(args) => vars::vars(cx, args),
        Command::Facts => vars::facts(cx),
        Command::Diff(args) => diff::diff(cx, args),
        Command::Plan(args) => converge::plan(cx, args),
        Command::Apply(args) => converge::apply(cx, args),
        Command::Confirm(args) => converge::confirm(cx, args),
        Command::Rollback(args) => converge::rollback(cx, args),
        Command::Run(args) => run::run(cx, args),
        Command::JudgeUpgrade => judge::run(cx),
        Command::Status(args) => status::status(cx, args),
        Command::Kv(command) => kv::run(cx, command),
        Command::History(args) => history::history(cx, args),
        Command::Why(args) => history::why(cx, args),
        Command::Show(args) => history::show(cx, args),
        Command::Pause(args) => pause::pause(cx, args),
        Command::Resume(args) => pause::resume(cx, args),
        Command::Adopt(args) => adopt::adopt(cx, args),
        Command::Backup(args) => database::backup(cx, args),
        Command::Restore(args) => database::restore(cx, args),
        Command::Verify(args) => database::verify(cx, args),
        Command::Compact => database::compact(cx),
        Command::Token(command) => token::run(cx, command),
        Command::Fleet(args) => fleet::run(cx, args),
        Command::Bootstrap(args) => bootstrap::run(cx, args, matches.get_one::<String>("node").map(String::as_str)),
        Command::Secret(command) => secret::run(cx, command),
        Command::Init(args) => starter::init(cx, args),
        Command::Module(command) => module::run(cx, command),
        Command::Schema => starter::schema(),
        Command::Completions(args) => starter::completions(args, args::command()),
        Command::Man(args) => starter::man(args, args::command()),
    }
}
