//! A git repository with somebody who commits to it, and real servers in front of it on loopback.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Bytes;
use axum::http::request::Parts;
use axum::http::{Response, StatusCode};
use base64::Engine;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::runtime::Runtime;

use crate::support::Ran;

pub const TOKEN: &str = "tok-5e3c7a11";

/// Runs a program in `dir` that must succeed, with the words of `line` as its arguments.
#[track_caller]
fn run(dir: &Path, line: &str) -> String {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    Ran::of(command.args(&words[1..]).current_dir(dir).env("HOME", dir)).exits(0).out.trim().to_owned()
}

#[track_caller]
pub fn git(dir: &Path, args: &str) -> String {
    run(dir, &format!("git -c user.name=test -c user.email=test@localhost -c gpg.format=ssh {args}"))
}

/// The bare repository `site.git`, and a working copy that pushes its `main` there.
pub struct Hub(tempfile::TempDir);

impl Hub {
    pub fn new() -> Self {
        let hub = Self(tempfile::tempdir().unwrap());
        git(&hub.path(""), "init -q --bare -b main site.git");
        git(&hub.path(""), "init -q -b main work");
        hub
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn text(&self, path: &str) -> String {
        self.path(path).display().to_string()
    }

    #[track_caller]
    pub fn work(&self, args: &str) -> String {
        git(&self.path("work"), args)
    }

    #[track_caller]
    pub fn bare(&self, args: &str) -> String {
        git(&self.path("site.git"), args)
    }

    /// Commits and pushes `holdfast.yaml`, and gives the commit.
    pub fn publish(&self, yaml: &str) -> String {
        self.publish_with(yaml, "")
    }

    pub fn publish_with(&self, yaml: &str, commit_options: &str) -> String {
        fs::write(self.path("work/holdfast.yaml"), yaml).unwrap();
        self.work("add -A");
        self.work(&format!("commit -q --allow-empty -m site {commit_options}"));
        self.work("push -qf ../site.git main");
        self.work("rev-parse HEAD")
    }

    /// Makes the key `NAME`, and gives its public half.
    pub fn key(&self, name: &str, kind: &str) -> String {
        run(self.0.path(), &format!("ssh-keygen -q -t {kind} -N '' -C '' -f {name}"));
        fs::read_to_string(self.path(&format!("{name}.pub"))).unwrap()
    }

    /// A node's `node.yaml` as the remote has it, or nothing.
    pub fn report(&self, node: &str) -> String {
        Ran::of(
            Command::new("git").args(["show", &format!("state/{node}:node.yaml")]).current_dir(self.path("site.git")),
        )
        .out
    }

    /// Puts these bytes on `state/NODE` as its `node.yaml`, as any machine that may push could.
    pub fn plant_report(&self, node: &str, bytes: &[u8]) {
        let head = format!("commit refs/heads/state/{node}\ncommitter t <t@localhost> 1 +0000\ndata 0\n");
        let file = format!("M 100644 inline node.yaml\ndata {}\n", bytes.len());
        let mut import = Command::new("git");
        import
            .args(["-c", "pack.compression=0", "fast-import", "--quiet", "--force"])
            .current_dir(self.path("site.git"));
        let mut import = import.stdin(Stdio::piped()).spawn().unwrap();
        import.stdin.take().unwrap().write_all(&[head.as_bytes(), file.as_bytes(), bytes].concat()).unwrap();
        assert!(import.wait().unwrap().success());
    }

    /// OpenSSH's server, started for each connection so that none outlives the test. It has two host keys, and
    /// `known_hosts` holds, hashed, only the one that libssh2 would not ask for by itself.
    pub fn ssh(&self) -> Server {
        let (known, _) = (self.key("host", "ed25519"), self.key("second-host", "ecdsa"));
        fs::write(self.path("authorized_keys"), self.key("deploy", "ed25519")).unwrap();
        let dir = self.text("");
        let config = format!(
            "HostKey {dir}second-host\nHostKey {dir}host\nAuthorizedKeysFile {dir}authorized_keys\nStrictModes no\n\
             PasswordAuthentication no\nKbdInteractiveAuthentication no\nUsePAM no\nSetEnv HOME={dir}\n"
        );
        fs::write(self.path("sshd_config"), config).unwrap();
        fs::create_dir_all("/run/sshd").unwrap();
        let config = self.path("sshd_config");
        let mut server = Server::start(move |stream| {
            let config = config.clone();
            tokio::task::spawn_blocking(move || {
                let stream = stream.into_std().unwrap();
                stream.set_nonblocking(false).unwrap();
                let mut sshd = Command::new("/usr/sbin/sshd");
                sshd.args(["-i", "-q", "-f"]).arg(config).stdin(OwnedFd::from(stream.try_clone().unwrap()));
                sshd.stdout(OwnedFd::from(stream)).status().expect("sshd must be installed");
            });
        });
        fs::write(self.path("known_hosts"), format!("[127.0.0.1]:{} {known}", server.port)).unwrap();
        run(self.0.path(), "ssh-keygen -q -H -f known_hosts");
        server.url = format!("ssh://{}@127.0.0.1:{}{dir}site.git", run(self.0.path(), "id -un"), server.port);
        server.options =
            ["--git-ssh-key", &self.text("deploy"), "--git-known-hosts", &self.text("known_hosts")].map(Into::into);
        server
    }

    /// `git http-backend` behind TLS and a token.
    #[allow(deprecated, reason = "ring is the only provider that is built")]
    pub fn https(&self) -> Server {
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        run(self.0.path(), &format!("{request} -subj /CN=authority -keyout ca.key -out ca.pem"));
        let names = "-subj /CN=git -addext subjectAltName=IP:127.0.0.1,DNS:git.test -addext basicConstraints=CA:FALSE";
        run(self.0.path(), &format!("{request} {names} -CA ca.pem -CAkey ca.key -keyout tls.key -out tls.pem"));
        fs::write(self.path("token"), format!("\u{feff}{TOKEN}\r\n")).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let chain = vec![CertificateDer::from_pem_file(self.path("tls.pem")).unwrap()];
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(self.path("tls.key")).unwrap());
        let (tls, root) = (tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap())), self.path(""));
        let app = axum::Router::new().fallback(move |request: Parts, body: Bytes| {
            let root = root.clone();
            async move { tokio::task::spawn_blocking(move || backend(&root, &request, &body)).await.unwrap() }
        });
        let mut server = Server::start(move |stream| {
            let (tls, service) = (tls.clone(), hyper_util::service::TowerToHyperService::new(app.clone()));
            tokio::spawn(async move {
                let stream = hyper_util::rt::TokioIo::new(tls.accept(stream).await.ok()?);
                hyper::server::conn::http1::Builder::new().serve_connection(stream, service).await.ok()
            });
        });
        server.url = format!("https://127.0.0.1:{}/site.git", server.port);
        server.options = ["--git-token-file", &self.text("token"), "--git-ca", &self.text("ca.pem")].map(Into::into);
        server
    }
}

fn backend(root: &Path, request: &Parts, body: &[u8]) -> Response<axum::body::Body> {
    let header = |name: &str| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    if request.uri.path().starts_with("/moved.git") {
        let elsewhere = format!("https://{}{}", header("host").replace("127.0.0.1", "localhost"), request.uri);
        let redirect = Response::builder().status(StatusCode::FOUND);
        return redirect.header("location", elsewhere.replace("moved", "site")).body(().into()).unwrap();
    }
    let login = base64::engine::general_purpose::STANDARD.encode(format!("x-access-token:{TOKEN}"));
    if header("authorization") != format!("Basic {login}") {
        let refusal =
            Response::builder().status(StatusCode::UNAUTHORIZED).header("www-authenticate", "Basic realm=git");
        return refusal.body(().into()).unwrap();
    }
    let mut git = Command::new("git");
    git.arg("http-backend").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    git.env("GIT_PROJECT_ROOT", root).env("GIT_HTTP_EXPORT_ALL", "1").env("REMOTE_USER", "node");
    git.env("REQUEST_METHOD", request.method.as_str()).env("CONTENT_TYPE", header("content-type"));
    git.env("PATH_INFO", request.uri.path()).env("QUERY_STRING", request.uri.query().unwrap_or_default());
    let mut git = git.spawn().unwrap();
    let mut input = git.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || input.write_all(body));
        git.wait_with_output().unwrap().stdout
    });
    let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
    let headers = str::from_utf8(&output[..end]).unwrap().lines().map(|line| line.split_once(": ").unwrap());
    let response = headers.fold(Response::builder(), |response, (name, value)| match name {
        "Status" => response.status(&value[..3]),
        _ => response.header(name, value),
    });
    response.body(output[end + 4..].to_vec().into()).unwrap()
}

pub struct Server {
    pub url: String,
    pub port: u16,
    /// The options with which a node can reach it.
    pub options: [String; 4],
    down: Arc<AtomicBool>,
    hang_ups: Arc<Mutex<Vec<Instant>>>,
    runtime: Option<Runtime>,
}

impl Server {
    fn start(serve: impl Fn(tokio::net::TcpStream) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        let (port, down) = (listener.local_addr().unwrap().port(), Arc::new(AtomicBool::new(false)));
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let hang_ups = Arc::new(Mutex::new(Vec::new()));
        let (is_down, noted) = (down.clone(), hang_ups.clone());
        runtime.spawn(async move {
            let listener = tokio::net::TcpListener::from_std(listener).unwrap();
            while let Ok((stream, _)) = listener.accept().await {
                if is_down.load(SeqCst) {
                    noted.lock().unwrap().push(Instant::now());
                } else {
                    serve(stream);
                }
            }
        });
        Self { url: String::new(), port, options: Default::default(), down, hang_ups, runtime: Some(runtime) }
    }

    /// While it is down, it hangs up on every connection.
    pub fn set_down(&self, down: bool) {
        self.down.store(down, SeqCst);
    }

    pub fn hang_ups_since(&self, time: Instant) -> usize {
        self.hang_ups.lock().unwrap().iter().filter(|at| **at > time).count()
    }

    /// These arguments, and the options to reach the server.
    pub fn args<'a>(&'a self, args: &[&'a str]) -> Vec<&'a str> {
        args.iter().copied().chain(self.options.iter().map(String::as_str)).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
