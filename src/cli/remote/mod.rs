//! `--host`: a command on other hosts, through the system's `ssh`.
//!
//! The other host runs its own `holdfast`, as root. A site, a backup or an output file that the command names is on this
//! machine; every other path, such as `--state-dir`, is that host's.

mod confirm;
mod converge;
mod destination;
mod files;
mod flags;
mod pack;
mod relay;
mod script;
mod several;
mod spool;
mod ssh;

pub use destination::Destination;
pub use flags::{Request, offer};
pub use script::Script;
pub use ssh::{Link, Ssh};

use super::context::Context;
use super::failure::{Failure, Result};

pub fn run(cx: &Context, request: &Request) -> Result {
    let (line, name) = (&request.line, request.line.name());
    let only_host = |what: &str| match request.is_list {
        true => Err(Failure::usage(format!("`holdfast {what}` takes one host at a time"))),
        false => Ok(Ssh::new(request.ask_sudo)?.to(&request.hosts[0])),
    };
    if request.hosts.len() > 1 && line.has("node") {
        return Err(Failure::usage("--node would give several hosts one name; leave it out, or name one host"));
    }
    let wants_bytes = ["before", "after", "removed"].iter().any(|id| line.has(id));
    match name.as_str() {
        "plan" | "apply" => converge::run(request, cx.json),
        "backup" => files::backup(cx, &only_host(&name)?, line),
        "restore" => files::restore(&only_host(&name)?, line),
        "show" if line.has("output") => files::show(cx, &only_host("show --output")?, line),
        "show" if wants_bytes => relay::pass_on(&only_host(&name)?, Script::holdfast().args(line.words())),
        "adopt" if line.has("module") => files::adopt(cx, &only_host("adopt --module")?, line),
        "kv watch" => relay::watch(&only_host(&name)?, request),
        "verify" if line.has("file") => Err(Failure::usage(
            "a backup on this machine is verified here; leave out --host, or leave out the file to verify the host's \
             own database",
        )),
        "diff" if !line.has("revisions") => {
            Err(Failure::usage("two sites are compared on this machine; only `diff --revisions` takes --host"))
        }
        _ => relay::run(request, cx.json),
    }
}
