//! `run`: the agent, its signals, and what it tells systemd.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::client::{self, Signals};
use super::config::Config;
use super::failure::{Exit, Failure, Result};
use super::holder::{self, Holder, LockWait, Reservation, SOCKET};
use super::state_watch::StateWatch;
use super::transport::{self, Call};
use super::{Context, upgrade, values};
use crate::agent::{self, Agent, Resident};
use crate::model::State;
use crate::{api, web};

/// How often the agent looks at a state directory that it cannot watch, or has not been able to put right.
const LOOK_AGAIN: Duration = Duration::from_secs(1);

/// Run the agent: follow a site, repair drift as it happens, and serve the status page
///
/// SIGTERM and SIGINT stop it at once and cleanly. SIGUSR1 stops it when the work in hand is done.
#[derive(Debug, clap::Args)]
#[command(after_help = "\
Examples:
  holdfast run ./site
  holdfast run git@git.example.com:ops/site.git --push git@git.example.com:ops/site.git")]
pub struct Run {
    /// A file, a directory or a git URL [default: `site` in the config file, else the site last applied]
    #[arg(id = "SITE")]
    site: Option<String>,
    /// Take SITE although it is not the one in force and drops resources
    #[arg(long)]
    replace: bool,
}

pub fn run(cx: &Context, args: Run) -> Result {
    let config = &cx.config;
    let site = args.site.as_deref().or(config.site.as_deref()).map(values::location).transpose()?;
    let resident = Resident {
        site,
        replace: args.replace,
        poll: config.poll,
        resync: config.resync,
        cancel_after: config.cancel_after,
    };
    let node = agent::Config { resident: Some(resident), ..config.agent()? };
    let options = server_options(config, &node.state_dir)?;

    // Signals are not caught yet, so the judge can stop an agent that waits here.
    upgrade::wait_for_judge(&node.state_dir);
    let runtime = client::runtime()?;
    let mut stop = Signals::catch(&runtime)?;
    let mut retire = runtime.block_on(async { signal(SignalKind::user_defined1()) })?;
    let store = wait_for_database(config, &node.state_dir, holder::try_open)?;
    store.guard_against_harm();
    let holder = Holder::start(store, node, options)?;
    let agent = &holder.agent;
    tracing::info!("holdfast {} is running as node {}", env!("CARGO_PKG_VERSION"), agent.node());
    if let Some(url) = holder.url() {
        tracing::info!("the status page is at {url}");
    }
    notify_systemd("READY=1");

    let ending = runtime.block_on(async {
        tokio::select! {
            () = stop.next() => Ending::AtOnce,
            () = feed_watchdog(agent) => Ending::AtOnce,
            () = async { retire.recv().await; until_idle(agent).await } => Ending::WhenIdle,
            () = until_displaced(&holder) => Ending::Displaced,
        }
    });
    notify_systemd("STOPPING=1");
    holder.look_after_state_directory();
    if ending == Ending::WhenIdle {
        // The last revision may have committed so lately that its delivery is not stored yet.
        agent.delivery_changed();
    } else {
        agent.stop();
    }
    if ending == Ending::Displaced {
        return Err(Failure::failed(format!(
            "the state directory {} was moved away, and another agent runs on a new one in its place\n\
             This agent has stopped. To go on with its database, stop the other and move the directory back.",
            agent.config().state_dir.display()
        )));
    }
    drop(holder);
    tracing::info!("stopped");
    Ok(Exit::Done)
}

#[derive(PartialEq)]
enum Ending {
    AtOnce,
    WhenIdle,
    /// Another agent has taken this one's place.
    Displaced,
}

/// Keeps the state directory in its place, and returns only if another agent runs there instead.
async fn until_displaced(holder: &Holder) {
    let state_dir = &holder.agent.config().state_dir;
    loop {
        // The watch starts before the look, so that nothing falls between the two.
        let watch = StateWatch::start(state_dir);
        let holds_directory = holder.look_after_state_directory();
        if !holds_directory && an_agent_answers(state_dir).await == Some(true) {
            return;
        }
        let refuses_writes = holder.agent.store().incident().is_some_and(|incident| incident.refuses_writes);
        match watch {
            Ok(watch) if holds_directory && !refuses_writes => watch.changed().await,
            _ => tokio::time::sleep(LOOK_AGAIN).await,
        }
    }
}

fn server_options(config: &Config, state_dir: &Path) -> Result<web::Options> {
    let tls = match (config.tls_cert.clone(), config.tls_key.clone()) {
        (Some(cert), Some(key)) => Some(web::Tls { cert, key }),
        (None, None) => None,
        _ => return Err(Failure::usage("--tls-cert and --tls-key go together; give both or neither")),
    };
    let listen = Some(config.listen.clone()).filter(|address| !address.eq_ignore_ascii_case("none"));
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok())
    };
    if let Some(address) = listen.as_ref().filter(|address| !has_port(address)) {
        return Err(Failure::usage(format!("cannot listen on {address:?}; write HOST:PORT, such as 127.0.0.1:7470")));
    }
    let hosts = config.allowed_hosts.as_deref().map(values::list).unwrap_or_default();
    Ok(web::Options { socket: state_dir.join(SOCKET), listen, tls, hosts, webhook: config.webhook.clone() })
}

/// Repeats `open` until one-shot commands are out of the way. An agent never will be, so that is refused at once.
pub fn wait_for_database<T>(
    config: &Config,
    state_dir: &Path,
    mut open: impl FnMut(&Path) -> Result<Option<T>>,
) -> Result<T> {
    let (mut reservation, lock_wait) = (None, LockWait::new(state_dir, config.lock_wait));
    loop {
        if let Some(opened) = open(state_dir)? {
            return Ok(opened);
        }
        if client::runtime()?.block_on(an_agent_answers(state_dir)) == Some(true) {
            return Err(Failure::refused(format!(
                "an agent is already running on {}: {}\nStop it first, as with `systemctl stop holdfast`.",
                state_dir.display(),
                holder::name_of_holder(state_dir),
            )));
        }
        reservation = reservation.or_else(|| Reservation::make(state_dir));
        lock_wait.sleep()?;
    }
}

async fn an_agent_answers(state_dir: &Path) -> Option<bool> {
    let ask = async {
        let stream = transport::connect(&state_dir.join(SOCKET)).await.ok()?;
        let answer = transport::exchange(stream, Call::get("/v1/status").request().ok()?).await.ok()?;
        let body = axum::body::to_bytes(axum::body::Body::new(answer.into_body()), usize::MAX).await.ok()?;
        Some(serde_json::from_slice::<api::Status>(&body).ok()?.agent)
    };
    tokio::time::timeout(Duration::from_secs(5), ask).await.ok()?
}

/// An upgrade of Holdfast may be part of the very revision that is being applied, which must be allowed to commit.
async fn until_idle(agent: &Agent) {
    tracing::info!("stopping when the work in hand is done");
    let is_busy = |board: &crate::model::Board| {
        board.applying.is_some() || board.rows.iter().any(|row| row.state() == State::Pending)
    };
    while agent.board(is_busy).unwrap_or(false) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// Never returns. A node loop that hangs starves the watchdog, and systemd starts the agent again.
async fn feed_watchdog(agent: &std::sync::Arc<Agent>) {
    let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
    let is_ours = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
    let Some(limit) = number("WATCHDOG_USEC").filter(|micros| is_ours && *micros > 0) else {
        return std::future::pending().await;
    };
    let third = Duration::from_micros(limit) / 3;
    loop {
        tokio::time::sleep(third).await;
        let agent = agent.clone();
        if tokio::task::spawn_blocking(move || agent.is_alive(third)).await.unwrap_or(false) {
            notify_systemd("WATCHDOG=1");
        }
    }
}

pub fn notify_systemd(state: &str) {
    let Some(socket) = std::env::var_os("NOTIFY_SOCKET") else { return };
    let address = match socket.as_bytes().strip_prefix(b"@") {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&socket),
    };
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(state.as_bytes(), &address)) {
        tracing::warn!("cannot tell systemd {state}: {error}");
    }
}
