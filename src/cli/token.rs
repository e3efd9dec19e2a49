//! `token`: the keys to the API.

use hyper::Method;

use super::Context;
use super::client::Client;
use super::failure::Result;
use super::output::{self, DIM, PLAIN, cell, local_time};
use super::transport::{Call, segment};
use crate::api::{NewToken, TokenRequest, TokenView, Tokens};

/// Manage the tokens that open the API and the status page
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "Example:\n  holdfast token create dashboard --read-only")]
pub enum Command {
    /// Make a token and print it; it is never shown again
    #[command(after_help = "Example:\n  holdfast token create deploy > deploy.token")]
    Create {
        name: String,
        /// It may see contents and take backups, but change nothing
        #[arg(long)]
        read_only: bool,
    },
    /// List the tokens' names
    #[command(after_help = "Example:\n  holdfast token list")]
    List,
    /// End a token at once
    #[command(after_help = "Example:\n  holdfast token revoke deploy")]
    Revoke { name: String },
}

pub fn run(cx: &Context, command: Command) -> Result {
    match command {
        Command::Create { name, read_only } => {
            let call = Call::post("/v1/tokens", &TokenRequest { name, read_only })?;
            let made: NewToken = Client::writing(&cx.config)?.ask(&call)?;
            cx.show(&made, |text, made| {
                text.line(PLAIN, &made.token);
            })
        }
        Command::List => {
            let all: Tokens = Client::reading(&cx.config)?.ask(&Call::get("/v1/tokens"))?;
            let row = |token: &TokenView| {
                let access = if token.read_only { "read-only" } else { "full" };
                vec![cell(PLAIN, &token.name), cell(PLAIN, access), (DIM, local_time(token.created))]
            };
            cx.show(&all, |text, all| {
                if all.tokens.is_empty() {
                    text.hint("There are no tokens. To make one", "holdfast token create NAME");
                } else {
                    let heading = output::heading(["Name", "Access", "Created"]);
                    text.table(0, &std::iter::once(heading).chain(all.tokens.iter().map(row)).collect::<Vec<_>>());
                }
            })
        }
        Command::Revoke { name } => {
            let call = Call::new(Method::DELETE, format!("/v1/tokens/{}", segment(&name)));
            let revoked: TokenView = Client::reading(&cx.config)?.ask(&call)?;
            cx.show(&revoked, |text, revoked| {
                text.line(PLAIN, format_args!("Revoked {}.", revoked.name));
            })
        }
    }
}
