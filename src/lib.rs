//! Holdfast holds a Linux host to a declared state.
//!
//! The crate is the `holdfast` program; [`main`] is its only public item. Imports point one way, down the list of
//! folders in `docs/architecture.md`.

mod agent;
mod api;
mod cli;
mod compile;
mod engine;
mod git;
mod host;
mod inventory;
mod mirror;
mod model;
mod preview;
mod render;
mod resource;
mod site;
mod source;
mod store;
mod watch;
mod web;
mod world;

/// Runs the command line of this process and gives its exit code.
pub fn main() -> std::process::ExitCode {
    host::memory::use_one_heap();
    git::prepare_environment();
    cli::main()
}
