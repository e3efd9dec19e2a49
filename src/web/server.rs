//! The listeners and their connections: who gets in, how many, how slowly, and how they end.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::os::unix::net::UnixListener as StdUnixListener;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use axum::extract::Request;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tracing::{debug, warn};

use super::guard::{self, Via};
use super::hosts::Hosts;
use super::shared::Shared;
use super::socket::SocketFile;
use super::tls::Tls;
use super::webhook::Webhook;
use super::{limits, pages, routes, socket};
use crate::api::Api;

/// How long a stopping agent waits for requests in flight.
const GRACE: Duration = Duration::from_secs(5);
/// How long a command that has connected may still take to ask, once the server is stopping.
const FIRST_REQUEST: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The path of the control socket. The caller holds the database, so whatever is there is stale.
    pub socket: PathBuf,
    /// `HOST:PORT`. With none, only the control socket is served.
    pub listen: Option<String>,
    pub tls: Option<Tls>,
    /// Names that the listener answers to, beside addresses, `localhost`, the node's and the certificate's.
    pub hosts: Vec<String>,
    /// The URL that is told of failures, rollbacks and recoveries.
    pub webhook: Option<String>,
}

/// Serves on one thread of its own, and on a pool that exists only while operations block. Dropping it stops it.
pub struct Server {
    shared: Arc<Shared>,
    /// `None` once the server is stopping.
    socket: Mutex<Option<SocketFile>>,
    new_listeners: mpsc::UnboundedSender<StdUnixListener>,
    listening: Option<(&'static str, SocketAddr)>,
    thread: Option<JoinHandle<()>>,
}

struct Control {
    listener: UnixListener,
    /// One comes each time that the socket's file is made again.
    replacements: mpsc::UnboundedReceiver<StdUnixListener>,
}

struct Network {
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    via: Via,
}

impl Server {
    /// Returns once it listens.
    pub fn start(api: Arc<Api>, options: Options) -> Result<Self> {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().thread_name("api").build().context("cannot start the API")?;
        let entered = runtime.enter();
        let network = options.listen.as_ref().map(|listen| Network::bind(listen, &options, api.node())).transpose()?;
        let listening = network.as_ref().map(Network::address).transpose()?;
        let webhook = options.webhook.as_deref().map(|url| Webhook::new(api.clone(), url)).transpose()?;
        let (socket, listener) = SocketFile::bind(options.socket.clone())
            .and_then(|(socket, listener)| Ok((socket, UnixListener::from_std(listener)?)))
            .with_context(|| format!("cannot listen on {}", options.socket.display()))?;
        drop(entered);
        let (new_listeners, replacements) = mpsc::unbounded_channel();
        let control = Control { listener, replacements };

        let router = routes::router().merge(pages::router()).with_state(());
        let shared = Arc::new(Shared::new(api, listening.map_or(0, |(_, address)| address.port()), router));
        let mut server =
            Self { shared: shared.clone(), socket: Mutex::new(Some(socket)), new_listeners, listening, thread: None };
        let serve = move || {
            runtime.block_on(async {
                if let Some(webhook) = webhook {
                    tokio::spawn(webhook.run());
                }
                serve(&shared, control, network).await;
            });
            // A one-shot command stays for work that another asked for, even if that one has left.
            if shared.api.is_resident() {
                runtime.shutdown_timeout(GRACE);
            }
        };
        server.thread =
            Some(std::thread::Builder::new().name("web".into()).spawn(serve).context("cannot start the API")?);
        Ok(server)
    }

    /// `http://127.0.0.1:7470/`.
    pub fn url(&self) -> Option<String> {
        self.listening.map(|(scheme, address)| format!("{scheme}://{address}/"))
    }

    /// Makes the control socket again if its file is gone. The caller must hold the state directory.
    pub fn listen_again(&self) {
        match self.socket.lock().as_mut().map_or(Ok(None), SocketFile::bind_again) {
            Ok(None) => {}
            Ok(Some(listener)) => {
                warn!("the control socket was gone, and is back");
                let _ = self.new_listeners.send(listener);
            }
            Err(error) => debug!("cannot make the control socket again: {error}"),
        }
    }

    /// Removes the socket, ends the streams, and waits for requests in flight. A one-shot command calls it before
    /// `Agent::stop`, so that other commands' work finishes; on a signal, call `Agent::stop` first to cancel it.
    pub fn stop(self) {}
}

impl Drop for Server {
    fn drop(&mut self) {
        drop(self.socket.get_mut().take());
        self.shared.stopping.cancel();
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}

impl Network {
    fn bind(listen: &str, options: &Options, node: &str) -> Result<Self> {
        let (tls, certificate) = options.tls.as_ref().map(Tls::load).transpose()?.unzip();
        let bind = || -> io::Result<TcpListener> {
            let listener = std::net::TcpListener::bind(listen)?;
            listener.set_nonblocking(true)?;
            TcpListener::from_std(listener)
        };
        let listener = bind().with_context(|| format!("cannot listen on {listen} (choose another with --listen)"))?;
        let loopback = listener.local_addr()?.ip().to_canonical().is_loopback();
        if !loopback && tls.is_none() {
            warn!(
                "other machines can reach {listen} and it has no TLS, so tokens and contents cross the network in \
                 clear; give --tls-cert and --tls-key"
            );
        }
        let hosts = Arc::new(Hosts::new(node, &options.hosts, certificate));
        Ok(Self { listener, via: Via::Network { loopback, tls: tls.is_some(), hosts }, tls })
    }

    fn address(&self) -> io::Result<(&'static str, SocketAddr)> {
        Ok((if self.tls.is_some() { "https" } else { "http" }, self.listener.local_addr()?))
    }
}

async fn serve(shared: &Arc<Shared>, control: Control, network: Option<Network>) {
    let all = async {
        tokio::join!(accept_commands(shared, control), async {
            if let Some(network) = network {
                accept_clients(shared, network).await;
            }
        })
    };
    let grace_is_over = async {
        shared.stopping.cancelled().await;
        sleep(GRACE).await;
    };
    tokio::select! {
        _ = all => {}
        () = grace_is_over, if shared.api.is_resident() => {}
    }
}

async fn accept_commands(shared: &Arc<Shared>, Control { mut listener, mut replacements }: Control) {
    let mut open = JoinSet::new();
    let admit = |open: &mut JoinSet<()>, stream: UnixStream| {
        if stream.peer_cred().is_ok_and(|peer| socket::admits(peer.uid())) {
            open.spawn(serve_connection(shared.clone(), Via::Control, stream));
        }
    };
    loop {
        tokio::select! {
            () = shared.stopping.cancelled() => break,
            Some(_) = open.join_next() => {}
            Some(replacement) = replacements.recv() => match UnixListener::from_std(replacement) {
                Ok(replacement) => listener = replacement,
                Err(error) => warn!("cannot listen on the new control socket: {error}"),
            },
            accepted = listener.accept() => match accepted {
                Ok((stream, _)) => admit(&mut open, stream),
                Err(error) => pause_after(error).await,
            },
        }
    }
    // The socket's name is gone, so no more can come; those that got in before are still answered.
    if let Ok(listener) = listener.into_std() {
        while let Ok((stream, _)) = listener.accept() {
            if let Ok(stream) = stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream)) {
                admit(&mut open, stream);
            }
        }
    }
    while open.join_next().await.is_some() {}
}

async fn accept_clients(shared: &Arc<Shared>, network: Network) {
    let places = Arc::new(Semaphore::new(limits::CONNECTIONS));
    let mut open = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            () = shared.stopping.cancelled() => break,
            Some(_) = open.join_next() => continue,
            accepted = network.listener.accept() => accepted,
        };
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok((stream, _)), Ok(place)) => {
                let client = client(shared.clone(), network.via.clone(), network.tls.clone(), stream);
                open.spawn(async move {
                    if let Err(error) = client.await {
                        debug!("a connection failed: {error}");
                    }
                    drop(place);
                });
            }
            (Ok((_, peer)), Err(_)) => debug!("turned {peer} away: {} connections are open", limits::CONNECTIONS),
            (Err(error), _) => pause_after(error).await,
        }
    }
    drop(network);
    while open.join_next().await.is_some() {}
}

/// An `accept` that failed for want of descriptors would fail again at once.
async fn pause_after(error: io::Error) {
    warn!("cannot accept a connection: {error}");
    sleep(Duration::from_millis(250)).await;
}

async fn client(shared: Arc<Shared>, via: Via, tls: Option<TlsAcceptor>, stream: TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // The kernel ends a connection whose peer stops reading, or vanishes during a quiet stream.
    sockopt::set_tcp_user_timeout(&stream, limits::STALL.as_millis() as u32)?;
    sockopt::set_tcp_keepidle(&stream, limits::STALL)?;
    sockopt::set_socket_keepalive(&stream, true)?;
    match tls {
        None => serve_connection(shared, via, stream).await,
        Some(tls) => {
            let shaken = shared.stopping.run_until_cancelled(timeout(limits::HEAD_TIME, tls.accept(stream))).await;
            if let Some(stream) = shaken {
                serve_connection(shared, via, stream??).await;
            }
        }
    }
    Ok(())
}

/// Answers the requests of one connection until it closes, or the server stops and its request is answered.
async fn serve_connection(shared: Arc<Shared>, via: Via, stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) {
    let asked = AtomicBool::new(false);
    let service = service_fn(|request: Request<hyper::body::Incoming>| {
        asked.store(true, Ordering::Relaxed);
        let answer = guard::answer(shared.clone(), via.clone(), request.map(Body::new));
        async { Ok::<_, Infallible>(answer.await) }
    });
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).max_header_size(limits::HEAD_BYTES);
    http.header_read_timeout(if matches!(via, Via::Control) { limits::STALL } else { limits::HEAD_TIME });
    let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service));
    let stopping = async {
        shared.stopping.cancelled().await;
        let deadline = tokio::time::Instant::now() + FIRST_REQUEST;
        while matches!(via, Via::Control) && !asked.load(Ordering::Relaxed) && tokio::time::Instant::now() < deadline {
            sleep(Duration::from_millis(2)).await;
        }
    };
    let ended = tokio::select! {
        biased;
        ended = connection.as_mut() => ended,
        () = stopping => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = ended {
        debug!("a connection ended: {error}");
    }
}
