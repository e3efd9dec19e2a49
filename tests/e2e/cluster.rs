//! Real etcd on loopback, and a proxy that can cut a node off from it. The world's unit tests use this file too.
#![allow(dead_code, reason = "each of the two test programs uses a part")]

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use base64::Engine;
use serde_json::{Value, json};

/// A loopback address that no other test uses, so that a port on it stays free while its member is down.
fn own_address() -> Ipv4Addr {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let [.., high, low] = std::process::id().to_be_bytes();
    Ipv4Addr::new(127, high | 0x80, low, NEXT.fetch_add(1, SeqCst))
}

pub fn base64(text: &str) -> String {
    base64::engine::general_purpose::STANDARD.encode(text)
}

pub struct Cluster {
    dir: tempfile::TempDir,
    members: Vec<Member>,
    tls: bool,
    /// Members are started with `--config-file`, and this is the end of that file.
    config: Option<&'static str>,
}

struct Member {
    client: SocketAddr,
    peer: SocketAddr,
    process: Option<Child>,
}

impl Cluster {
    pub fn of(members: usize) -> Self {
        Self::new(members, false)
    }

    /// One member that wants a client certificate. `ca.pem`, `client.pem` and `client.key` are in [`Self::file`].
    pub fn with_tls() -> Self {
        Self::new(1, true)
    }

    fn new(members: usize, tls: bool) -> Self {
        let address = own_address();
        let ports: Vec<_> = (0..members * 2).map(|_| TcpListener::bind((address, 0)).unwrap()).collect();
        let ports: Vec<_> = ports.into_iter().map(|port| port.local_addr().unwrap()).collect();
        let members = ports.chunks(2).map(|pair| Member { client: pair[0], peer: pair[1], process: None }).collect();
        let mut cluster = Self { dir: tempfile::tempdir().unwrap(), members, tls, config: None };
        if tls {
            cluster.issue_certificates(address);
        }
        cluster.start_all();
        cluster
    }

    fn issue_certificates(&self, address: Ipv4Addr) {
        let issue = |name: &str, subject: &str, more: &str| {
            let line = format!(
                "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem \
                 -subj {subject} {more}"
            );
            let done = Command::new("openssl").args(line.split_whitespace()).current_dir(&self.dir).output().unwrap();
            assert!(done.status.success(), "{done:?}");
        };
        let leaf = "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE";
        issue("ca", "/CN=authority", "");
        issue("other-ca", "/CN=stranger", "");
        issue("server", "/O=etcd", &format!("{leaf} -addext subjectAltName=IP:{address}"));
        issue("client", "/O=node", leaf);
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn url(&self, member: usize) -> String {
        format!("{}://{}", if self.tls { "https" } else { "http" }, self.members[member].client)
    }

    pub fn urls(&self) -> Vec<String> {
        (0..self.members.len()).map(|member| self.url(member)).collect()
    }

    pub fn proxy(&self, member: usize) -> Proxy {
        Proxy::to(self.members[member].client)
    }

    /// Starts those that are down, and returns once each of them serves reads.
    pub fn start_all(&mut self) {
        let down: Vec<_> = (0..self.members.len()).filter(|&at| self.members[at].process.is_none()).collect();
        down.iter().for_each(|&member| self.spawn(member));
        let deadline = Instant::now() + Duration::from_secs(90);
        for member in down {
            while self.try_call(member, "kv/range", &json!({"key": base64("?")})).is_none() {
                assert!(Instant::now() < deadline, "{:?}", fs::read_to_string(self.file(&format!("{member}.log"))));
                std::thread::sleep(Duration::from_millis(50));
            }
        }
    }

    fn spawn(&mut self, member: usize) {
        let peers: Vec<_> =
            self.members.iter().enumerate().map(|(at, it)| format!("m{at}=http://{}", it.peer)).collect();
        let (peers, client, peer) = (peers.join(","), self.url(member), self.members[member].peer);
        let mut line = format!(
            "--name m{member} --data-dir data{member} --initial-cluster {peers} --logger zap --bcrypt-cost 4 \
             --listen-client-urls {client} --advertise-client-urls {client} \
             --listen-peer-urls http://{peer} --initial-advertise-peer-urls http://{peer}"
        );
        if self.tls {
            line += " --cert-file server.pem --key-file server.key --trusted-ca-file ca.pem --client-cert-auth";
        }
        if let Some(more) = self.config {
            let options = line.split("--").filter_map(|option| option.trim().split_once(' '));
            let options: String = options.map(|(name, value)| format!("{name}: {value}\n")).collect();
            fs::write(self.file("etcd.yml"), options + more).unwrap();
            line = "--config-file etcd.yml".into();
        }
        let log = File::create(self.file(&format!("{member}.log"))).unwrap();
        let mut etcd = Command::new("etcd");
        etcd.args(line.split_whitespace()).current_dir(&self.dir).stdout(log.try_clone().unwrap()).stderr(log);
        self.members[member].process = Some(etcd.spawn().expect("etcd, from the package etcd-server"));
    }

    /// Starts a cluster of one again from a configuration file that ends in `more`. It does not wait for it.
    pub fn restart_with_config_file(&mut self, more: &'static str) {
        self.kill_all();
        self.config = Some(more);
        self.spawn(0);
    }

    pub fn kill(&mut self, member: usize) {
        if let Some(mut process) = self.members[member].process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    pub fn kill_all(&mut self) {
        (0..self.members.len()).for_each(|member| self.kill(member));
    }

    /// Replaces a cluster of one with an empty one at the same address.
    pub fn wipe(&mut self) {
        self.kill_all();
        fs::remove_dir_all(self.file("data0")).unwrap();
        self.start_all();
    }

    fn try_call(&self, member: usize, route: &str, body: &Value) -> Option<Value> {
        let mut curl = Command::new("curl");
        curl.current_dir(&self.dir).args(["-sf", "--noproxy", "*", "--max-time", "30", "-d", &body.to_string()]);
        if self.tls {
            curl.args(["--cacert", "ca.pem", "--cert", "client.pem", "--key", "client.key"]);
        }
        serde_json::from_slice(&curl.arg(format!("{}/v3/{route}", self.url(member))).output().unwrap().stdout).ok()
    }

    /// A request to the first member's gateway, which must succeed.
    #[track_caller]
    pub fn call(&self, route: &str, body: Value) -> Value {
        self.try_call(0, route, &body).unwrap_or_else(|| panic!("etcd refused {route}"))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill_all();
    }
}

/// Forwards connections to one member. It cuts them the way networks do: silently, and for good.
pub struct Proxy {
    address: SocketAddr,
    rules: Arc<Rules>,
}

#[derive(Default)]
struct Rules {
    partitioned: AtomicBool,
    closed: AtomicBool,
    /// Connections, and apart from them watches, are numbered as they come. Those under a cut carry nothing any more.
    accepted: AtomicU32,
    cut: AtomicU32,
    watches: AtomicU32,
    watch_cut: AtomicU32,
    /// How many more transactions get the answer of an overloaded member.
    busy_for: AtomicU32,
}

impl Proxy {
    fn to(member: SocketAddr) -> Self {
        let listener = TcpListener::bind((own_address(), 0)).unwrap();
        let proxy = Self { address: listener.local_addr().unwrap(), rules: Arc::default() };
        let rules = proxy.rules.clone();
        std::thread::spawn(move || {
            for near in listener.incoming().flatten().take_while(|_| !rules.closed.load(SeqCst)) {
                let Ok(far) = TcpStream::connect(member) else { continue };
                let (number, watch) = (rules.accepted.fetch_add(1, SeqCst), Arc::new(AtomicU32::new(u32::MAX)));
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let (rules, watch) = (rules.clone(), watch.clone());
                    std::thread::spawn(move || rules.pump(number, &watch, from, to));
                }
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn partition(&self) {
        self.rules.partitioned.store(true, SeqCst);
    }

    /// New connections work again.
    pub fn heal(&self) {
        self.rules.cut.store(self.rules.accepted.load(SeqCst), SeqCst);
        self.rules.partitioned.store(false, SeqCst);
    }

    /// Answers the next transactions as etcd does when it is 5,000 entries behind, which a test cannot bring about.
    pub fn be_busy_for(&self, transactions: u32) {
        self.rules.busy_for.store(transactions, SeqCst);
    }

    /// Cuts the watches that are open, and nothing else.
    pub fn cut_watches(&self) {
        self.rules.watch_cut.store(self.rules.watches.load(SeqCst), SeqCst);
    }
}

impl Rules {
    fn pump(&self, number: u32, watch: &AtomicU32, mut from: TcpStream, mut to: TcpStream) {
        let _ = to.set_nodelay(true);
        let mut buffer = [0; 16 * 1024];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            let cut = self.partitioned.load(SeqCst)
                || number < self.cut.load(SeqCst)
                || watch.load(SeqCst) < self.watch_cut.load(SeqCst);
            if buffer.starts_with(b"POST /v3/watch") {
                watch.store(self.watches.fetch_add(1, SeqCst), SeqCst);
            }
            if buffer.starts_with(b"POST /v3/kv/txn")
                && self.busy_for.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok()
            {
                let body = json!({"code": 8, "message": "etcdserver: too many requests"}).to_string();
                let head = format!("429 Too Many Requests\r\nConnection: close\r\nContent-Length: {}", body.len());
                let _ = from.write_all(format!("HTTP/1.1 {head}\r\n\r\n{body}").as_bytes());
                let _ = std::io::copy(&mut from, &mut std::io::sink());
                break;
            }
            if !cut && to.write_all(&buffer[..len]).is_err() {
                break;
            }
        }
        let _ = to.shutdown(Shutdown::Both);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.rules.closed.store(true, SeqCst);
        let _ = TcpStream::connect(self.address);
    }
}
