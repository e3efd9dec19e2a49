//! What the routes do: keys, streams, searching, errors, metrics and the webhook.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::process::Command;

use serde_json::{Value, json};

use crate::http::{Http, column, token};
use crate::support::{Agent, Node, Ran, wait_for, wait_until};

const MOTD: &str = "files:\n  '@HOST/motd': {content: declared}\n";

fn running(site: &str) -> (Node, Agent, Http) {
    let node = Node::new();
    node.declare(site);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    let http = Http::to(&agent).token(&token(&node, &["test"]));
    (node, agent, http)
}

#[test]
fn a_key_is_written_only_at_the_version_that_is_expected() {
    let (node, _agent, http) = running(MOTD);
    let path = "/v1/kv/app/with%20space/%C3%A9";
    http.get(path).fails(404, "not-found");
    http.header("if-match", "\"7\"").send("PUT", path, "x").fails(412, "version-mismatch");
    let first = http.header("if-none-match", "*").send("PUT", path, "one\n").is(200);
    http.header("if-none-match", "*").send("PUT", path, "again").fails(412, "version-mismatch");
    let read = http.get(path).is(200);
    assert_eq!((read.text().as_str(), read.header("etag")), ("one\n", first.header("etag")));

    let stale = http.header("if-match", first.header("etag"));
    let second = stale.send("PUT", path, "").is(200);
    stale.send("PUT", path, "late").fails(412, "version-mismatch");
    stale.send("DELETE", path, "").fails(412, "version-mismatch");
    assert_eq!(node.ok(&["kv", "get", "app/with space/é"]), "\n");

    assert!(http.header("if-match", "soon").send("PUT", path, "x").fails(400, "bad-request").contains("If-Match"));
    assert!(http.send("PUT", path, [0xff]).fails(400, "bad-request").contains("UTF-8"));
    http.send("PUT", path, vec![b'x'; (1 << 20) + 1]).fails(413, "too-large");
    http.header("if-match", second.header("etag").trim_matches('"')).send("DELETE", path, "").is(200);
    http.send("DELETE", path, "").fails(404, "not-found");
}

#[test]
fn keys_are_listed_in_pages_and_mapped_ones_apart() {
    let (_node, _agent, http) = running(MOTD);
    let names: Vec<_> = (0..40).map(|n| format!("a/{n:02}")).collect();
    for name in names.iter().chain([&"b".to_owned()]) {
        http.send("PUT", &format!("/v1/kv/{name}"), "global").is(200);
    }
    let first = http.json("/v1/kv?prefix=a/&limit=35");
    let rest = http.json(&format!("/v1/kv?prefix=a/&limit=5&after={}", first["next"].as_str().unwrap()));
    assert_eq!([column(&first["keys"], "key"), column(&rest["keys"], "key")].concat(), names);
    assert_eq!(rest["next"], Value::Null);

    http.send("PUT", "/v1/kv/a/00?mapped=true", "mine").is(200);
    http.send("PUT", "/v1/kv/a/01?mapped=true", "mine").is(200);
    http.send("PUT", "/v1/kv/a/00?of=other", "theirs").fails(400, "bad-request");
    assert_eq!(http.get("/v1/kv/a/00?of=test-node").text(), "mine");
    assert_eq!(http.get("/v1/kv/a/00").text(), "global");
    let first = http.json("/v1/kv?mapped=true&limit=1");
    let rest = http.json(&format!("/v1/kv?mapped=true&after={}", first["next"].as_str().unwrap()));
    assert_eq!((column(&rest["keys"], "key"), column(&rest["keys"], "node")), (vec!["a/01"], vec!["test-node"]));
    assert_eq!(http.json("/v1/kv?of=other")["keys"], json!([]));
}

#[test]
fn a_watcher_hears_of_its_prefix_and_is_told_when_it_falls_behind() {
    let (node, agent, http) = running(MOTD);
    let mut watch = Http::control(&node).stream("/v1/kv?prefix=app/&watch=true");
    for (method, path) in [("PUT", "other"), ("PUT", "app/a?mapped=true"), ("PUT", "app/a"), ("DELETE", "app/a")] {
        http.send(method, &format!("/v1/kv/{path}"), "1").is(200);
    }
    let heard = json!([watch.line(), watch.line()]);
    assert_eq!((column(&heard, "event"), column(&heard, "key")), (vec!["set", "deleted"], vec!["app/a"; 2]));
    assert_eq!((&heard[0]["value"], &heard[0]["node"]), (&json!("1"), &Value::Null));

    for _ in 0..56 {
        http.send("PUT", "/v1/kv/app/big", vec![b'x'; 1 << 18]).is(200);
    }
    while watch.line().unwrap()["event"] != "missed" {}

    let mut quiet = http.stream("/v1/kv?prefix=quiet&watch=true");
    drop(watch);
    agent.stop();
    assert_eq!(quiet.line(), None);
}

#[test]
fn the_event_stream_resumes_where_it_was_left() {
    let (node, agent, http) = running(MOTD);
    let mut events = Http::to(&agent).stream("/v1/events");
    assert_eq!(events.event("status", |_| true).1["ready"], true);
    node.write("motd", "first");
    let (id, first) = events.event("history", |_| true);
    assert_eq!((&first["what"], first["seq"].to_string()), (&json!("repaired"), id.clone()));
    http.send("POST", "/v1/pause", r#"{"for": "1h"}"#).is(200);
    events.event("status", |status| status["pauses"] != json!([]));
    drop(events);

    http.send("POST", "/v1/resume", "").is(200);
    let mut events = http.header("last-event-id", &id).stream("/v1/events");
    assert_eq!(events.event("history", |_| true).1["what"], "paused");
    assert_eq!(events.event("history", |_| true).1["what"], "resumed");
}

#[test]
fn resources_are_searched_filtered_and_found_by_path() {
    let node = Node::new();
    node.site_file("tree/sub/copied", "x");
    node.write("shared", "");
    node.declare(
        "directories:
  '@HOST/tree': {source: tree}
  '@HOST/purged': {purge: true}
files:
  '@HOST/File-{{ item }}': {for_each: [1, 2, 3], content: x}
  '@HOST/waits': {content: \"{{ kv('absent') }}\"}
lines:
  one: {path: '@HOST/shared', line: a}
  two: {path: '@HOST/shared', line: b}
",
    );
    node.apply(3);
    let agent = node.agent(&[]);
    let http = Http::to(&agent);
    wait_until("the first pass", || http.json("/v1/status")["counts"]["pending"] == 0);
    let get = |path: &str| http.json(&node.expand(path));
    let id = |id: &str| node.expand(id);

    let page = get("/v1/resources?q=host/file-&offset=1&limit=1");
    assert_eq!(column(&page["resources"], "id"), [id("file:@HOST/File-2")]);
    assert_eq!((&page["total"], &page["next"], &page["kinds"]["line"]), (&json!(3), &json!(2), &json!(2)));
    let waiting = get("/v1/resources?kind=file&state=waiting&module=main");
    assert_eq!((&waiting["resources"][0]["waits_for"], &waiting["total"]), (&json!(["absent"]), &json!(1)));
    assert_eq!(get("/v1/resources?module=other")["total"], 0);
    assert_eq!(get("/v1/resources/line:two")["origin"], json!({"file": "holdfast.yaml", "line": 9}));

    assert_eq!(column(&get("/v1/why?of=@HOST//shared")["resources"], "id"), ["line:one", "line:two"]);
    let copied = get("/v1/why?of=@HOST/tree/sub/copied");
    assert_eq!(column(&copied["resources"][0]["history"], "what"), ["changed"]);
    assert_eq!(copied["covered_by"]["id"], id("directory:@HOST/tree"));
    let stray = get("/v1/why?of=@HOST/purged/a/b");
    assert_eq!((&stray["resources"], &stray["covered_by"]["id"]), (&json!([]), &json!(id("directory:@HOST/purged"))));
    assert_eq!(get("/v1/why?of=@HOST/nothing")["covered_by"], Value::Null);

    let all = get("/v1/history?what=changed");
    let mut paged = Vec::new();
    let mut page = get("/v1/history?what=changed&limit=2");
    while let Some(next) = page["next"].as_u64() {
        paged.append(page["events"].as_array_mut().unwrap());
        page = get(&format!("/v1/history?what=changed&limit=2&before={next}"));
    }
    paged.append(page["events"].as_array_mut().unwrap());
    assert!(paged.len() > 4);
    assert_eq!(json!(paged), all["events"]);
}

#[test]
fn overwritten_bytes_and_the_database_can_be_downloaded() {
    let (node, _agent, http) = running(MOTD);
    let edit: Vec<u8> = (0..400_000_u32).map(|n| (n % 251) as u8).collect();
    node.replace("motd", &edit);
    let seq = wait_for("the repair", || http.json("/v1/history?what=repaired")["events"][0]["seq"].as_u64());
    assert_eq!(http.json(&format!("/v1/history/{seq}"))["before"]["bytes"], edit.len());
    assert!(http.get(&format!("/v1/history/{seq}/content")).is(200).body == edit);
    assert_eq!(http.get(&format!("/v1/history/{seq}/content?after=true")).is(200).text(), "declared");
    http.get(&format!("/v1/history/{seq}/content?path=/elsewhere")).fails(404, "not-found");

    assert_eq!(http.json("/v1/status")["last_backup"], Value::Null);
    fs::write(node.dir.path().join("copy.redb"), http.get("/v1/backup").is(200).body).unwrap();
    assert!(http.json("/v1/status")["last_backup"].is_string());
    node.ok(&["verify", "copy.redb"]);
}

#[test]
fn every_refusal_has_the_one_shape_and_names_its_cause() {
    let (node, _agent, http) = running(MOTD);
    http.get("/v1/nothing").fails(404, "not-found");
    let wrong_method = http.send("POST", "/v1/status", "");
    assert!(wrong_method.header("allow").contains("GET"));
    wrong_method.fails(405, "method-not-allowed");
    for (method, path, body, cause) in [
        ("GET", "/v1/resources?state=sleepy", "", "sleepy"),
        ("GET", "/v1/resources?limti=1", "", "limti"),
        ("GET", "/v1/history?limit=-1", "", "limit"),
        ("GET", "/v1/history/first", "", "first"),
        ("GET", "/v1/why?of=motd", "", "kind:name"),
        ("GET", "/v1/why?of=fiel:/motd", "", "fiel"),
        ("POST", "/v1/pause", "", "`for`"),
        ("POST", "/v1/pause", r#"{"for": "a while"}"#, "a while"),
        ("POST", "/v1/apply", r#"{"all": "yes"}"#, "all"),
        ("POST", "/v1/apply", "{} {}", "trailing"),
        ("POST", "/v1/reports", r#"{"node": "n", "module": "m", "status": "fine"}"#, "status"),
    ] {
        let message = http.send(method, path, body).fails(400, "bad-request");
        assert!(message.contains(cause), "{path}: {message}");
    }
    http.send("POST", "/v1/rollback", r#"{"revision": 99}"#).fails(409, "refused");

    node.site_file("bad.yaml", "files:\n  /x: {mdoe: 644}\n");
    let request = json!({"site": node.site().join("bad.yaml")}).to_string();
    let invalid = Http::control(&node).send("POST", "/v1/plan", request);
    assert_eq!(invalid.json()["error"]["diagnostics"][0]["line"], 2);
    invalid.fails(422, "invalid-site");
}

#[test]
fn an_apply_tells_its_progress_and_goes_on_when_its_client_leaves() {
    let node = Node::new();
    let agent = node.agent(&[]);
    node.declare("commands:\n  slow: {run: 'until [ -e @HOST/go ]; do sleep 0.05; done; touch @HOST/done', creates: '@HOST/done'}\n");
    let body = json!({"site": node.site()}).to_string();
    let mut client = UnixStream::connect(node.state().join("control.sock")).unwrap();
    let head = "POST /v1/apply HTTP/1.1\r\nHost: localhost\r\nAccept: application/x-ndjson";
    write!(client, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    assert!(BufReader::new(client).lines().any(|line| line.unwrap().starts_with(r#"{"progress":"#)));

    node.write("go", "");
    wait_until("the revision", || Http::to(&agent).json("/v1/status")["delivery"]["state"] == "applied");
    assert!(node.host("done").exists());
    let again = Http::control(&node).header("accept", "application/x-ndjson").send("POST", "/v1/apply", "").is(200);
    let last: Value = serde_json::from_str(again.text().lines().last().unwrap()).unwrap();
    assert_eq!(last["report"]["outcome"], "applied");
}

#[test]
fn metrics_follow_the_node_and_pass_promtool() {
    let (node, agent, http) = running(MOTD);
    http.get("/v1/backup").is(200);
    node.write("motd", "drift");
    let wanted = [
        "holdfast_ready 1",
        "holdfast_repairs_total 1",
        "holdfast_repair_duration_seconds_count 1",
        "holdfast_resources{state=\"converged\"} 1",
        "holdfast_resources{state=\"failed\"} 0",
        "holdfast_delivery_state{state=\"applied\"} 1",
        "holdfast_cache_hits_total ",
        "holdfast_last_backup_age_seconds ",
    ];
    let scrape = || Http::to(&agent).get("/metrics").is(200).text();
    let text = wait_for("the metrics", || Some(scrape()).filter(|text| wanted[..4].iter().all(|it| text.contains(it))));
    for line in wanted {
        assert!(text.contains(&format!("\n{line}")), "no {line} in:\n{text}");
    }
    node.write("metrics", &text);
    let mut promtool = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/promtool"));
    Ran::of(promtool.args(["check", "metrics"]).stdin(fs::File::open(node.host("metrics")).unwrap())).exits(0);
}

/// Takes one call, answers it with `status`, and gives its body.
fn take_call(receiver: &TcpListener, status: u16) -> Value {
    let (stream, _) = wait_for("a call of the webhook", || receiver.accept().ok());
    let mut reader = BufReader::new(&stream);
    let head: Vec<_> = reader.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "POST /hook/private-part HTTP/1.1");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
    let body = serde_json::from_reader(reader.take(length)).unwrap();
    write!(&stream, "HTTP/1.1 {status} Whatever\r\ncontent-length: 0\r\n\r\n").unwrap();
    body
}

#[test]
fn the_webhook_hears_of_trouble_through_refusals_and_restarts() {
    let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
    receiver.set_nonblocking(true).unwrap();
    let url = format!("http://{}/hook/private-part", receiver.local_addr().unwrap());
    let node = Node::new();
    node.declare(MOTD);
    node.apply(0);
    let agent = node.agent(&["--webhook", &url]);
    node.wait_ready();

    let (obstacle, motd) = (node.host("obstacle"), node.host("motd"));
    Ran::of(Command::new("mkfifo").arg(&obstacle)).exits(0);
    fs::rename(obstacle, &motd).unwrap();
    let refused = take_call(&receiver, 503);
    assert_eq!((&refused["node"], &refused["events"][0]["what"]), (&json!("test-node"), &json!("failed")));
    assert!(refused["text"].as_str().unwrap().contains("/motd"));
    assert_eq!(take_call(&receiver, 200)["events"][0], refused["events"][0]);
    fs::remove_file(motd).unwrap();
    while !column(&take_call(&receiver, 200)["events"], "what").contains(&"recovered") {}
    assert!(agent.log().contains("503") && !agent.log().contains("private-part"), "{}", agent.log());
    agent.stop();

    node.declare("files:\n  '@HOST/motd': {content: next, validate: 'echo private-output; false %s'}\n");
    node.apply(1);
    let _agent = node.agent(&["--webhook", &url]);
    let missed = take_call(&receiver, 200);
    assert!(column(&missed["events"], "what").contains(&"rolled-back"), "{missed}");
    assert!(missed["events"][0]["seq"].as_u64() > refused["events"][0]["seq"].as_u64());
    assert!(!missed.to_string().contains("private-output"), "{missed}");
}
