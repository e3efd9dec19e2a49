//! Tokens, browsers, TLS, the control socket, and clients that take more than their share.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use crate::http::{Http, client, column, token};
use crate::support::{Agent, Node, Ran, wait_until};

fn node() -> Node {
    let node = Node::new();
    node.declare("files:\n  '@HOST/motd': {content: declared}\n");
    node
}

/// Gives the `Set-Cookie`.
fn sign_in(http: &Http, token: &str) -> String {
    let form = http.header("content-type", "application/x-www-form-urlencoded");
    form.send("POST", "/sign-in", format!("token={token}")).is(303).header("set-cookie").to_owned()
}

#[test]
fn a_token_is_stored_hashed_and_ends_when_it_is_revoked() {
    let node = node();
    let (kept, revoked) = (token(&node, &["kept"]), token(&node, &["revoked"]));
    node.run(&["token", "create", "kept"]).exits(2).says("holdfast token revoke kept");
    node.run(&["token", "create", "two words"]).exits(2);
    let database = String::from_utf8_lossy(&fs::read(node.state().join("holdfast.redb")).unwrap()).into_owned();
    assert!(database.contains("revoked") && !database.contains(&revoked[3..]));

    let agent = node.agent(&["site"]);
    let http = Http::to(&agent);
    let mut watch = http.token(&revoked).stream("/v1/kv?watch=true");
    node.ok(&["token", "revoke", "revoked"]);
    let refused = http.token(&revoked).get("/v1/status");
    assert_eq!(refused.header("www-authenticate"), "Bearer");
    refused.fails(401, "unauthorized");
    http.header("authorization", &format!("bearer  {kept}")).send("PUT", "/v1/kv/key", "value").is(200);
    assert_eq!(watch.line(), None);
    assert_eq!(column(&Http::control(&node).json("/v1/tokens")["tokens"], "name"), ["kept"]);
    node.run(&["token", "revoke", "revoked"]).exits(1);
    assert!(!agent.log().contains(&kept));
}

#[test]
fn other_names_and_other_origins_are_refused_even_with_a_token() {
    let node = node();
    let agent = node.agent(&["site", "--allowed-hosts", "status.example"]);
    let http = Http::to(&agent).token(&token(&node, &["test"]));
    for path in ["/", "/v1/status", "/metrics"] {
        assert!(http.header("host", "other.example").get(path).fails(403, "forbidden").contains("--allowed-hosts"));
        http.header("host", "status.example").get(path).is(200);
    }
    for origin in ["http://other.example", "null", "http://127.0.0.1"] {
        http.header("origin", origin).send("PUT", "/v1/kv/key", "x").fails(403, "forbidden");
    }
    http.get("/v1/kv/key").is(404);
    let answer = http.header("origin", &agent.url).send("PUT", "/v1/kv/key", "<script>").is(200);
    assert!(!answer.headers.contains_key("access-control-allow-origin"));

    for answer in [http.get("/"), http.get("/v1/kv/key"), http.get("/v1/nothing")] {
        let policy = answer.header("content-security-policy");
        assert!(policy.contains("default-src 'none'") && !policy.contains("unsafe"), "{policy}");
        assert_eq!(answer.header("x-content-type-options"), "nosniff");
    }
    assert!(http.get("/v1/kv/key").header("content-type").starts_with("text/plain"));
}

#[test]
fn a_browser_writes_only_with_its_cookie_and_its_csrf_token() {
    let node = node();
    let agent = node.agent(&["site"]);
    let (http, full) = (Http::to(&agent), token(&node, &["full"]));
    let browser = |token: &str| {
        let cookie = sign_in(&http, token);
        assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict") && !cookie.contains(token));
        let browser = http.header("cookie", &format!("other=1; {}", cookie.split(';').next().unwrap()));
        let field = regex::Regex::new(r#"name="csrf" value="(\w+)""#).unwrap();
        let csrf = field.captures(&browser.get("/").is(200).text()).unwrap()[1].to_owned();
        (browser, csrf)
    };
    let ((first, csrf), (second, other_csrf)) = (browser(&full), browser(&full));
    first.send("PUT", "/v1/kv/key", "x").fails(403, "forbidden");
    first.header("x-csrf-token", &other_csrf).send("PUT", "/v1/kv/key", "x").fails(403, "forbidden");
    first.get("/v1/kv/key").is(404);
    first.header("x-csrf-token", &csrf).send("PUT", "/v1/kv/key", "x").is(200);
    let (reader, reader_csrf) = browser(&token(&node, &["reader", "--read-only"]));
    reader.header("x-csrf-token", &reader_csrf).send("PUT", "/v1/kv/key", "y").fails(403, "forbidden");

    let form = first.header("content-type", "application/x-www-form-urlencoded");
    form.send("POST", "/sign-out", "").is(403);
    form.send("POST", "/sign-out", format!("csrf={csrf}")).is(303);
    first.get("/v1/kv/key").is(401);
    assert_eq!(second.get("/v1/kv/key").is(200).text(), "x");
    node.ok(&["token", "revoke", "full"]);
    second.get("/v1/kv/key").is(401);
}

#[test]
fn a_listener_that_others_reach_shows_nothing_without_a_token_and_warns_without_tls() {
    let node = node();
    let agent = Agent::start(node.command(&["run", "site", "--listen", "0.0.0.0:0"]), node.dir.path());
    assert!(agent.log().contains("no TLS"), "{}", agent.log());
    node.wait_ready();
    let http = Http::to(&agent);
    http.get("/healthz").is(200);
    let reader = http.token(&token(&node, &["reader", "--read-only"]));
    for path in ["/v1/status", "/v1/resources", "/v1/history", "/v1/revisions", "/metrics", "/openapi.json"] {
        http.get(path).fails(401, "unauthorized");
        reader.get(path).is(200);
    }
    http.get("/v1/events").fails(401, "unauthorized");
    for path in ["/", "/resources", "/history", "/sign-in"] {
        let page = http.get(path).text();
        assert!(!page.contains("motd") && !page.contains("test-node"), "{path}: {page}");
    }
}

#[test]
fn tls_is_served_from_the_given_certificate() {
    let node = node();
    for name in ["own", "other"] {
        let request = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key -out {name}.pem -subj /CN=edge \
             -addext subjectAltName=DNS:edge.example,IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE"
        );
        Ran::of(Command::new("openssl").args(request.split(' ')).current_dir(node.dir.path())).exits(0);
    }
    for (key, cause) in [("other.key", "cannot use the key in"), ("own.pem", "private key"), ("absent", "absent")] {
        let ran = node.run(&["run", "--listen", "127.0.0.1:0", "--tls-cert", "own.pem", "--tls-key", key]).says(cause);
        assert_ne!(ran.code, Some(0));
    }

    let agent = node.agent(&["site", "--tls-cert", "own.pem", "--tls-key", "own.key"]);
    assert!(agent.url.starts_with("https://"));
    let trusted = reqwest::Certificate::from_pem(&fs::read(node.dir.path().join("own.pem")).unwrap()).unwrap();
    let https = Http::with_client(client().tls_certs_only([trusted]), &agent.url);
    assert_eq!(https.json("/v1/status")["node"], "test-node");
    https.header("host", "edge.example").get("/v1/status").is(200);
    https.header("host", "other.example").get("/v1/status").is(403);
    assert!(sign_in(&https, &token(&node, &["test"])).ends_with("; Secure"));
    let plain = Http::with_client(client(), &agent.url.replace("https", "http"));
    assert!(plain.request("GET", "/healthz").send().is_err());
}

#[test]
fn the_control_socket_is_its_users_alone_and_goes_with_its_holder() {
    let node = node();
    node.apply(0);
    let socket = node.state().join("control.sock");
    assert!(!socket.exists());
    drop(UnixListener::bind(&socket).unwrap());
    let agent = node.agent(&[]);
    assert_eq!(socket.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(node.state().metadata().unwrap().permissions().mode() & 0o777, 0o700);

    // With every mode opened by mistake, only the check of the peer is left.
    for path in [node.dir.path(), &node.state(), &socket] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    let ask_as = |uid| {
        let mut curl = Command::new("curl");
        Ran::of(
            curl.uid(uid).args(["-qsS", "--noproxy", "*", "http://localhost/healthz", "--unix-socket"]).arg(&socket),
        )
    };
    ask_as(0).exits(0).says("ok");
    let refused = ask_as(65534);
    Ran::of(Command::new("test").uid(65534).arg("-w").arg(&socket)).exits(0);
    assert!(refused.code != Some(0) && refused.out.is_empty(), "{refused:?}");
    agent.stop();
    assert!(!socket.exists());
}

#[test]
fn a_state_directory_may_be_too_deep_for_a_socket_address() {
    let node = node();
    let deep = node.dir.path().join("d".repeat(120));
    let deep = ["--state-dir", deep.to_str().unwrap()];
    let _agent = node.agent(&[&deep[..], &["site"]].concat());
    assert_eq!(node.json(&[&deep[..], &["status"]].concat(), 0)["agent"], true);
}

#[test]
fn slow_and_many_clients_hold_up_neither_repairs_nor_commands() {
    let node = node();
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let (http, token) = (Http::to(&agent), token(&node, &["test"]));
    let begin = |request: &str| {
        let mut stream = TcpStream::connect(agent.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
        // One past the limit may be closed already.
        let _ = stream.write_all(request.as_bytes());
        stream
    };
    let rest = |mut stream: TcpStream| {
        let mut answer = Vec::new();
        let ended = stream.read_to_end(&mut answer);
        assert!(!ended.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "it was never closed");
        String::from_utf8_lossy(&answer).into_owned()
    };
    assert!(rest(begin(&format!("GET / HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(70_000)))).starts_with("HTTP/1.1 431"));

    let streams: Vec<_> = (0..32).map(|_| http.stream("/v1/events")).collect();
    http.get("/v1/events").fails(503, "unavailable");
    let privileged = http.token(&token).stream("/v1/events");
    let head = format!("HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {token}\r\n");
    let unread = begin(&format!("GET /v1/backup {head}\r\n"));
    let unfinished = begin(&format!("PUT /v1/kv/half {head}Content-Length: 10\r\n\r\nhalf"));
    let mut stalled: Vec<_> = (0..256).map(|_| begin("GET /v1/status HTTP/1.1\r\nHost: loc")).collect();
    assert_eq!(rest(begin("GET /healthz HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")), "");

    node.write("motd", "drift");
    node.wait_for_file("motd", "declared");
    node.ok(&["kv", "set", "key", "value"]);
    assert!(!rest(stalled.swap_remove(0)).contains("200 OK"));
    wait_until("room for a client", || Http::to(&agent).request("GET", "/healthz").send().is_ok());

    drop(unfinished);
    node.run(&["kv", "get", "half"]).exits(1);
    drop((streams, stalled));
    agent.stop();
    drop((privileged, unread));
}
