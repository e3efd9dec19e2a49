//! `kv`: reading and writing the world.

use std::io::Read;

use hyper::Method;
use hyper::header::{ETAG, IF_MATCH, IF_NONE_MATCH};
use serde_json::json;

use super::Context;
use super::client::Client;
use super::failure::{Exit, Failure, Result};
use super::output::{self, Cell, DIM, GOOD, PLAIN, Text, WARN, cell};
use super::transport::{Call, segment};
use crate::api::{KeyEvent, KeyQuery, KeyView, KeyWritten, Keys, KeysQuery, LAST_KNOWN, MAX_PAGE};
use crate::world::MAX_VALUE_BYTES;

/// Read and write the world: the keys that templates follow
#[derive(Debug, clap::Subcommand)]
#[command(after_help = "\
Examples:
  holdfast kv set app/colour green
  holdfast kv list app/")]
pub enum Command {
    /// Print a key's value; exit with 1 if it has none
    #[command(after_help = "Examples:\n  holdfast kv get app/colour\n  holdfast kv get backend --of edge-2")]
    Get {
        key: String,
        #[command(flatten)]
        whose: Whose,
    },
    /// Set a key
    #[command(after_help = "\
Examples:
  holdfast kv set app/colour green
  holdfast kv set app/banner - < banner.txt
  holdfast kv set backend 10.0.0.7:8080 --mapped")]
    Set {
        key: String,
        /// "-" reads standard input, byte for byte
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Set this node's value of a mapped key
        #[arg(long)]
        mapped: bool,
        /// Only if the key is at this version; 0 means that it is not set
        #[arg(long, value_name = "N")]
        if_version: Option<u64>,
    },
    /// Delete a key
    #[command(after_help = "Examples:\n  holdfast kv delete app/colour\n  holdfast kv delete backend --of edge-2")]
    Delete {
        key: String,
        #[command(flatten)]
        whose: Whose,
        /// Only if the key is at this version
        #[arg(long, value_name = "N")]
        if_version: Option<u64>,
    },
    /// List keys with their versions and values
    #[command(after_help = "Examples:\n  holdfast kv list app/\n  holdfast kv list --mapped")]
    List(Range),
    /// Print changes as they happen, until interrupted
    #[command(after_help = "Example:\n  holdfast kv watch app/ --json")]
    Watch(Range),
}

#[derive(Debug, clap::Args)]
pub struct Whose {
    /// This node's value of a mapped key
    #[arg(long)]
    mapped: bool,
    /// Another node's value of a mapped key
    #[arg(long, value_name = "NODE")]
    of: Option<String>,
}

#[derive(Debug, clap::Args)]
pub struct Range {
    /// Only the keys that start with this
    prefix: Option<String>,
    /// Every node's values of mapped keys, instead of the global keys
    #[arg(long)]
    mapped: bool,
    /// Only this node's values of mapped keys
    #[arg(long, value_name = "NODE")]
    of: Option<String>,
}

impl Range {
    fn query(self) -> KeysQuery {
        let mapped = self.mapped || self.of.is_some();
        KeysQuery { prefix: self.prefix.unwrap_or_default(), mapped, of: self.of, ..Default::default() }
    }
}

pub fn run(cx: &Context, command: Command) -> Result {
    match command {
        Command::Get { key, whose } => get(cx, &key, whose),
        Command::Set { key, value, mapped, if_version } => {
            let call = on_key(Method::PUT, &key, Whose { mapped, of: None })?;
            let value = if value == "-" { standard_input()? } else { value.into_bytes() };
            write(cx, call.body(value), if_version)
        }
        Command::Delete { key, whose, if_version } => write(cx, on_key(Method::DELETE, &key, whose)?, if_version),
        Command::List(range) => list(cx, range.query()),
        Command::Watch(range) => watch(cx, KeysQuery { watch: true, ..range.query() }),
    }
}

fn on_key(method: Method, key: &str, Whose { mapped, of }: Whose) -> Result<Call> {
    if key.is_empty() {
        return Err(Failure::usage("a key cannot be empty"));
    }
    Call::new(method, format!("/v1/kv/{}", segment(key))).query(&KeyQuery { mapped: mapped || of.is_some(), of })
}

fn standard_input() -> Result<Vec<u8>> {
    let mut value = Vec::new();
    std::io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?;
    if value.len() > MAX_VALUE_BYTES {
        return Err(Failure::usage(format!("the value is too large; the limit is {MAX_VALUE_BYTES} bytes")));
    }
    Ok(value)
}

fn get(cx: &Context, key: &str, whose: Whose) -> Result {
    let mut client = Client::reading(&cx.config)?;
    let answer = client.send(&on_key(Method::GET, key, whose)?)?;
    let tag = answer.response.headers().get(ETAG).and_then(|tag| tag.to_str().ok());
    let version = tag.and_then(|tag| tag.trim_matches('"').parse::<u64>().ok());
    let is_last_known = answer.response.headers().contains_key(LAST_KNOWN);
    let value = String::from_utf8(client.rest(answer)?).map_err(Failure::failed)?;
    drop(client);
    warn_if_last_known(is_last_known);
    if cx.json {
        output::emit_json(&json!({"key": key, "value": value, "version": version}))?;
    } else {
        output::emit_raw((value + "\n").as_bytes())?;
    }
    Ok(Exit::Done)
}

fn warn_if_last_known(is_last_known: bool) {
    if is_last_known {
        output::warn("etcd cannot be reached, so this is what the node last knew; `holdfast status` gives the cause");
    }
}

fn write(cx: &Context, call: Call, if_version: Option<u64>) -> Result {
    let call = match if_version {
        None => call,
        Some(0) => call.header(IF_NONE_MATCH, "*"),
        Some(version) => call.header(IF_MATCH, format!("\"{version}\"")),
    };
    let written: KeyWritten = Client::writing(&cx.config)?.ask(&call)?;
    cx.show(&written, |_, _| {})
}

fn list(cx: &Context, mut query: KeysQuery) -> Result {
    let mut client = Client::reading(&cx.config)?;
    let mut all = Keys { keys: Vec::new(), next: None, last_known: false };
    query.limit = Some(MAX_PAGE);
    loop {
        let page: Keys = client.ask(&Call::get("/v1/kv").query(&query)?)?;
        all.keys.extend(page.keys);
        all.last_known |= page.last_known;
        query.after = page.next;
        if query.after.is_none() {
            break;
        }
    }
    drop(client);
    warn_if_last_known(all.last_known);
    cx.show(&all, |text, all| {
        text.table(0, &all.keys.iter().map(cells).collect::<Vec<_>>());
    })
}

fn cells(key: &KeyView) -> Vec<Cell> {
    let (node, value) = (key.node.clone().unwrap_or_default(), key.value.clone().unwrap_or_default());
    vec![cell(PLAIN, &key.key), (PLAIN, node), (DIM, format!("v{}", key.version)), (PLAIN, value)]
}

fn watch(cx: &Context, query: KeysQuery) -> Result {
    let mut client = Client::writing(&cx.config)?;
    match follow(cx, &mut client, &Call::get("/v1/kv").query(&query)?) {
        Err(_) if client.was_interrupted() => Ok(Exit::Done),
        other => other,
    }
}

/// The stream ends whenever the database changes hands, and changes made in that moment are not in the next one.
fn follow(cx: &Context, client: &mut Client, call: &Call) -> Result {
    let mut answer = client.send(call)?;
    output::remark("watching; interrupt to stop");
    loop {
        let event = match client.line_while_held(&mut answer)? {
            Some(event) => event,
            None => {
                answer = client.send(call)?;
                KeyEvent::Missed
            }
        };
        if !print_event(cx, &event)? {
            return Ok(Exit::Done);
        }
    }
}

fn print_event(cx: &Context, event: &KeyEvent) -> Result<bool> {
    if cx.json {
        return output::emit_json(event);
    }
    let row = match event {
        KeyEvent::Set(key) => [vec![cell(GOOD, "set")], cells(key)].concat(),
        KeyEvent::Deleted(key) => [vec![cell(WARN, "deleted")], cells(key)].concat(),
        KeyEvent::Missed => vec![cell(WARN, "missed"), cell(PLAIN, "any key may have changed; list them again")],
    };
    Text::new().table(0, &[row]).print()
}
