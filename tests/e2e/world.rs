//! Keys, the `kv` kind, and templates that follow values.

use std::collections::BTreeMap;
use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Agent, Node, Ran, wait_for, wait_until};

pub fn get(node: &Node, key: &str) -> Option<String> {
    let ran = node.run(&["kv", "get", key]);
    if ran.code == Some(0) { ran.out.strip_suffix('\n').map(str::to_owned) } else { ran.exits(1).code.and(None) }
}

fn version(node: &Node, key: &str) -> u64 {
    node.json(&["kv", "get", key], 0)["version"].as_u64().unwrap()
}

#[track_caller]
pub fn wait_for_delivery(node: &Node, state: &str) -> Value {
    wait_for(&format!("the delivery to be {state}"), || {
        Some(node.status()).filter(|it| it["delivery"]["state"] == state)
    })
}

/// One request on the control socket: the status, the `ETag` and the body. `None` if no whole answer comes.
pub fn request(node: &Node, line: &str, header: &str, body: &str) -> Option<(u16, String, String)> {
    let (mut socket, mut answer) = (UnixStream::connect(node.state().join("control.sock")).ok()?, String::new());
    let head = format!("{line} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {}\r\n{header}", body.len());
    write!(socket, "{}\r\n\r\n{body}", head.trim_end()).and_then(|()| socket.read_to_string(&mut answer)).ok()?;
    let (head, body) = answer.split_once("\r\n\r\n")?;
    let tag = head.lines().find_map(|line| line.strip_prefix("etag: ")).unwrap_or_default();
    Some((head.split(' ').nth(1)?.parse().ok()?, tag.to_owned(), body.to_owned()))
}

/// A command on an example, whose home is the node's managed folder.
pub fn on_example(node: &Node, args: &[&str], example: &str) -> Command {
    let mut command = node.command(args);
    command.arg(format!("{}/examples/{example}", env!("CARGO_MANIFEST_DIR"))).env("HOME", node.host(""));
    command
}

pub fn run_example(node: &Node, example: &str) -> Agent {
    Agent::start(on_example(node, &["run", "--listen", "127.0.0.1:0"], example), node.dir.path())
}

fn resource<'a>(report: &'a Value, ending: &str) -> &'a Value {
    let mut resources = report["resources"].as_array().unwrap().iter();
    resources.find(|it| it["id"].as_str().unwrap().ends_with(ending)).unwrap_or_else(|| panic!("{ending} in {report}"))
}

#[test]
fn the_kv_commands_work_alike_with_and_without_an_agent() {
    for resident in [false, true] {
        let node = Node::new();
        node.declare("");
        let _agent = resident.then(|| node.agent(&["site"]));
        assert_eq!(get(&node, "a/b c?"), None);
        node.ok(&["kv", "set", "a/b c?", ""]);
        assert_eq!(get(&node, "a/b c?").unwrap(), "");

        node.write("input", "two\r\nlines\n");
        Ran::of(node.command(&["kv", "set", "k", "-"]).stdin(fs::File::open(node.host("input")).unwrap())).exits(0);
        assert_eq!(get(&node, "k").unwrap(), "two\r\nlines\n");
        let seen = version(&node, "k").to_string();
        node.ok(&["kv", "set", "k", "-1", "--if-version", &seen]);
        node.run(&["kv", "set", "k", "lost", "--if-version", &seen]).exits(1).says("version");

        node.ok(&["kv", "set", "k", "mine", "--mapped"]);
        assert_eq!(node.ok(&["kv", "get", "k", "--of", "test-node"]), "mine\n");
        assert_eq!(node.json(&["kv", "list"], 0)["keys"].as_array().unwrap().len(), 2);
        node.ok(&["kv", "delete", "k", "--of", "test-node"]);
        node.run(&["kv", "get", "k", "--mapped"]).exits(1);
        assert_eq!(get(&node, "k").unwrap(), "-1");
        node.run(&["kv", "set", &"k".repeat(1025), "v"]).exits(2).says("1024");
    }
}

#[test]
fn a_watcher_prints_the_changes_under_its_prefix() {
    let node = Node::new();
    node.declare("");
    let _agent = node.agent(&["site"]);
    let mut command = node.command(&["kv", "watch", "app/", "--json"]);
    let mut watcher = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut remarks = BufReader::new(watcher.stderr.take().unwrap()).lines();
    assert!(remarks.any(|line| line.unwrap().contains("watching")));
    for args in [&["set", "other", "0"][..], &["set", "app/k", "1"], &["delete", "app/k"]] {
        node.ok(&[&["kv"], args].concat());
    }
    let lines = serde_json::Deserializer::from_reader(watcher.stdout.take().unwrap()).into_iter::<Value>();
    let seen: Vec<_> = lines.take(2).flatten().map(|event| json!([event["key"], event["value"]])).collect();
    watcher.kill().and_then(|()| watcher.wait()).unwrap();
    assert_eq!(seen, [json!(["app/k", "1"]), json!(["app/k", null])]);
}

#[test]
fn a_version_from_after_a_backup_is_stale_after_the_restore() {
    let node = Node::new();
    node.declare("");
    node.ok(&["kv", "set", "k", "backed up"]);
    node.ok(&["backup", "backup.redb"]);
    node.ok(&["kv", "set", "k", "lost"]);
    let stale = version(&node, "k");
    fs::remove_dir_all(node.state()).unwrap();
    node.ok(&["restore", "backup.redb"]);

    let _agent = node.agent(&["site"]);
    let (_, fresh, _) = request(&node, "PUT /v1/kv/k", "", "restored").unwrap();
    assert_eq!(request(&node, "PUT /v1/kv/k", &format!("If-Match: \"{stale}\""), "x").unwrap().0, 412);
    assert_eq!(request(&node, "GET /v1/kv/k", "", "").unwrap(), (200, fresh, "restored".into()));
}

#[test]
fn a_missing_value_holds_up_its_reader_and_what_follows_it_and_nothing_else() {
    let node = Node::new();
    node.declare(
        r#"
files:
  "@HOST/reader": {content: "{{ kv('wanted') }}"}
  "@HOST/follower": {content: "after", after: ["file:@HOST/reader"]}
  "@HOST/other": {content: "{{ kv('unset', default='fallback') }}"}
"#,
    );
    let report = node.apply(3);
    assert_eq!((&report["outcome"], &report["summary"]["waiting"]), (&json!("waiting"), &json!(2)));
    assert_eq!(resource(&report, "/reader")["waits_for"], json!(["wanted"]));
    assert_eq!(resource(&report, "/follower")["waits_for"], json!(["wanted"]));
    assert_eq!(["reader", "follower", "other"].map(|path| node.read(path)), [None, None, Some("fallback".into())]);

    node.ok(&["kv", "set", "wanted", "{{ 7*7 }} $(id)"]);
    node.apply(0);
    assert_eq!(["reader", "follower"].map(|path| node.read(path).unwrap()), ["{{ 7*7 }} $(id)", "after"]);
}

#[test]
fn a_file_ends_as_its_template_does() {
    let node = Node::new();
    node.declare("files:\n  '@HOST/{{ item }}': {for_each: [0, 1, 2], template: '{{ item }}.j2'}\nkv: {k: v}\n");
    (0..3).for_each(|ends| node.site_file(&format!("{ends}.j2"), &("{{ kv('k') }}".to_owned() + &"\n".repeat(ends))));
    node.apply(0);
    assert_eq!(["0", "1", "2"].map(|path| node.read(path).unwrap()), ["v", "v\n", "v\n\n"]);
}

#[test]
fn a_changed_key_renders_only_its_readers() {
    let node = Node::new();
    node.declare("files:\n  '@HOST/{{ item }}':\n    for_each: '{{ range(50) | list }}'\n    content: \"{{ kv('k' ~ item, default='') }}\"\n");
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    let total = |name: &str| {
        let (metrics, start) = (request(&node, "GET /metrics", "", "").unwrap().2, format!("holdfast_{name}_total "));
        let count = metrics.lines().find_map(|line| line.strip_prefix(&start)?.parse::<u64>().ok());
        count.unwrap_or_else(|| panic!("{metrics}"))
    };
    let renders = || total("renders");
    // The agent's own writes bring a second look at each file, which is counted by the time that a later drift is.
    node.replace("49", "drift");
    wait_until("the repair", || total("repairs") == 1);
    let before = renders();
    node.ok(&["kv", "set", "unread", "x"]);
    node.ok(&["kv", "set", "k7", "new"]);
    node.wait_for_file("7", "new");
    let more = wait_for("the count", || Some(renders() - before).filter(|&more| more > 0));
    assert!(more < 10, "{more} renderings");
}

#[test]
fn values_flow_from_a_command_and_a_file_through_keys_to_a_file() {
    let node = Node::new();
    node.declare(
        r#"
commands:
  greet: {run: "touch @HOST/ran; echo hello", creates: "@HOST/ran"}
kv:
  greeting: "{{ output('command:greet') }}"
  name: {mapped: true, value: "{{ file('@HOST/name') }}"}
files:
  "@HOST/out": {content: "{{ kv('greeting') }} {{ kv_map('name', min=1)[node] }}"}
  "@HOST/gated": {when: "kv('open', default='no') == 'yes'", content: "{{ kv('open') }}"}
"#,
    );
    let _agent = node.agent(&["site"]);
    for name in ["world", "again"] {
        node.write("name", name);
        node.wait_for_file("out", &format!("hello {name}"));
    }
    node.wait_ready();
    assert_eq!(node.read("gated"), None);
    node.ok(&["kv", "set", "open", "yes"]);
    node.wait_for_file("gated", "yes");
    node.ok(&["kv", "delete", "open"]);
    wait_until("the file to be suspended", || node.status()["counts"]["suspended"] == 1);
    assert_eq!(node.read("gated").unwrap(), "yes");
}

#[test]
fn the_agent_holds_keys_against_other_writers() {
    let node = Node::new();
    node.declare("kv:\n  held: 1.10\n  banned:\n  floor: {value: 5, skip_less_than: true}\n");
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    for (key, written, held) in
        [("floor", "4", Some("5")), ("floor", "10", Some("10")), ("held", "1.1", Some("1.10")), ("banned", "", None)]
    {
        node.ok(&["kv", "set", key, written]);
        wait_until(key, || get(&node, key).as_deref() == held);
    }
    assert_eq!(get(&node, "floor").unwrap(), "10");
}

#[test]
fn only_resources_that_all_skip_alike_may_share_a_key() {
    let node = Node::new();
    let skip = "skip_less_than: true";
    for (one, other, code) in [
        (skip, skip, 0),
        ("", "mapped: true", 0),
        ("", "", 2),
        (skip, "", 2),
        (skip, "skip_less_than: true, compare: string", 2),
    ] {
        node.declare(&format!("kv:\n  a: {{key: k, value: 1, {one}}}\n  b: {{key: k, value: 2, {other}}}\n"));
        node.run(&["validate", "site"]).exits(code);
    }
}

#[test]
fn a_notification_lowers_a_key_and_a_plan_does_not_use_it_up() {
    let node = Node::new();
    node.declare(
        r#"
files:
  "@HOST/reset": {content: "x", notify: [kv:step]}
kv:
  step: {value: "{{ kv('first') }}", skip_less_than: true}
"#,
    );
    node.ok(&["kv", "set", "step", "9"]);
    node.apply(3);
    node.ok(&["kv", "set", "first", "1"]);
    let before = version(&node, "step");
    for _ in 0..2 {
        assert_eq!(resource(&node.json(&["plan", "site"], 0), "kv:step")["state"], "changed");
    }
    assert_eq!(version(&node, "step"), before);
    node.apply(0);
    assert_eq!(get(&node, "step").unwrap(), "1");
    node.ok(&["kv", "set", "step", "9"]);
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
}

#[test]
fn rollback_and_dropping_take_back_only_what_is_ours_and_lower_nothing() {
    let node = Node::new();
    let keys = || ["plain", "made", "theirs", "rising"].map(|key| get(&node, key).unwrap_or("-".into()));
    let site = |value: u8| {
        format!(
            "kv:\n  stays: x\n  plain: {value}\n  made: {value}\n  theirs: {value}\n  rising: {{value: {value}, skip_less_than: true}}\n"
        )
    };
    node.ok(&["kv", "set", "plain", "original"]);
    node.declare(&site(1));
    node.apply(0);
    node.declare(&(site(2) + "checks:\n  fails: {run: 'false', within: 1ms}\n"));
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!(keys(), ["1", "1", "1", "2"]);

    node.ok(&["kv", "set", "theirs", "1"]);
    node.declare("kv: {stays: x}\n");
    node.apply(0);
    assert_eq!(keys(), ["original", "-", "1", "2"]);

    node.declare("kv:\n  renamed: {key: stays, value: x}\n");
    assert_eq!(node.apply(0)["summary"]["failed"], 0);
    assert_eq!(get(&node, "stays").unwrap(), "x");
}

#[test]
fn a_feedback_loop_among_keys_is_reported() {
    let node = Node::new();
    node.declare("kv:\n  a: \"{{ kv('b', default=0) | int + 1 }}\"\n  b: \"{{ kv('a', default=0) | int + 1 }}\"\n");
    assert!(node.apply(1).to_string().contains("loop"));
    let agent = node.agent(&["site"]);
    wait_until("the agent to stop the loop too", || agent.log().contains("feedback loop"));
    let status = wait_for_delivery(&node, "failed");
    assert!(status["ready"] == false && status["delivery"]["reason"].as_str().unwrap().contains("loop"), "{status}");
}

#[test]
fn a_value_that_fails_a_check_gives_way_to_the_last_good_rendering() {
    let node = Node::new();
    node.declare(
        r#"
files:
  "@HOST/conf": {content: "{{ kv('k', default='good') }}"}
checks:
  works: {run: "grep -q good @HOST/conf", within: 1ms}
"#,
    );
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    node.ok(&["kv", "set", "k", "bad"]);
    wait_until("the module to fail", || node.status()["modules"][0]["status"] == "failed");
    node.wait_for_file("conf", "good");
    node.ok(&["kv", "set", "k", "good too"]);
    node.wait_for_file("conf", "good too");
    wait_for_delivery(&node, "applied");
}

#[test]
fn the_example_file_follows_its_key_and_keeps_the_last_good_value() {
    let (node, conf) = (Node::new(), "holdfast-examples/follow-a-key/app.conf");
    let agent = run_example(&node, "follow-a-key");
    assert_eq!(wait_for_delivery(&node, "waiting")["modules"][0]["waits-for"], json!(["app/port"]));
    assert_eq!(node.read(conf), None);
    node.ok(&["kv", "set", "app/port", "8080"]);
    node.wait_for_file(conf, "port = 8080\nlog_level = info\n");
    wait_for_delivery(&node, "applied");

    node.ok(&["kv", "set", "app/port", "eighty"]);
    let reason = wait_for_delivery(&node, "failed")["delivery"]["reason"].clone();
    assert!(reason.as_str().unwrap().starts_with("provisioning failed (main: "), "{reason}");
    agent.stop();
    node.write(conf, "damaged");
    let _agent = run_example(&node, "follow-a-key");
    node.wait_for_file(conf, "port = 8080\nlog_level = info\n");
    assert_eq!(node.status()["modules"][0]["status"], "failed");

    node.ok(&["kv", "set", "app/port", "80"]);
    node.wait_for_file(conf, "port = 80\nlog_level = info\n");
    wait_for_delivery(&node, "applied");
}

#[test]
fn the_example_state_machine_stops_for_approval_and_runs_each_step_once() {
    let node = Node::new();
    let read = |name: &str| node.read(&format!("holdfast-examples/state-machine/{name}")).unwrap();
    let apply = || Ran::of(&mut on_example(&node, &["apply", "--json"], "state-machine")).exits(0).json();
    apply();
    assert_eq!([read("step"), read("log")], ["2\n", "backed up\n"]);
    node.ok(&["kv", "set", "migration/step", "3"]);
    apply();
    assert_eq!([read("step"), read("log")], ["4\n", "backed up\nmigrated\n"]);
    assert_eq!(apply()["summary"]["changed"], 0);
}

#[test]
fn a_kill_among_writers_loses_no_acknowledged_write_and_lowers_no_counter() {
    let node = Node::new();
    // The resource chases the writers' counter from behind, so a write of its own that raced would lower the key.
    node.declare("kv:\n  counter: {value: \"{{ kv('floor', default=0) }}\", skip_less_than: true}\n");
    // Otherwise a slow agent may be killed each time before it has made the counter.
    node.apply(0);
    let (mut acknowledged, highest) = (BTreeMap::new(), AtomicU64::new(0));
    for round in 0..4 {
        let (agent, writes, stop) = (node.agent(&["site"]), AtomicU64::new(0), AtomicBool::new(false));
        for (key, value) in &acknowledged {
            assert_eq!(request(&node, &format!("GET /v1/kv/{key}"), "", "").map(|it| it.2).as_ref(), Some(value));
        }
        let count = || {
            let floor = highest.load(SeqCst);
            let (_, tag, body) = request(&node, "GET /v1/kv/counter", "", "").filter(|it| it.0 == 200)?;
            let seen: u64 = body.parse().ok()?;
            assert!(seen >= floor, "the counter went from {floor} to {seen}");
            request(&node, "PUT /v1/kv/floor", "", &(seen + 1).to_string())?;
            let status = request(&node, "PUT /v1/kv/counter", &format!("If-Match: {tag}"), &(seen + 2).to_string())?.0;
            Some(highest.fetch_max(if status == 200 { seen + 2 } else { seen }, SeqCst))
        };
        let write = |writer: usize| {
            let mut mine = Vec::new();
            for number in (0..).take_while(|_| !stop.load(SeqCst)) {
                let (key, value) = (format!("{round}/{writer}/{number}"), format!("value {number}"));
                if request(&node, &format!("PUT /v1/kv/{key}"), "", &value).is_some_and(|it| it.0 == 200) {
                    mine.push((key, value));
                }
                count();
                writes.fetch_add(1, SeqCst);
            }
            mine
        };
        std::thread::scope(|scope| {
            let writers: Vec<_> = (0..6).map(|writer| scope.spawn(move || write(writer))).collect();
            while writes.load(SeqCst) < 40 + round * 7 && !writers.iter().any(|writer| writer.is_finished()) {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            agent.signal(Signal::KILL);
            stop.store(true, SeqCst);
            acknowledged.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
        });
    }
    let listed = node.json(&["kv", "list"], 0);
    let stored =
        |key: &str| listed["keys"].as_array().unwrap().iter().find(|it| it["key"] == key).map(|it| &it["value"]);
    assert!(acknowledged.len() >= 160 && acknowledged.iter().all(|(key, value)| stored(key) == Some(&json!(value))));
    let counter: u64 = get(&node, "counter").unwrap().parse().unwrap();
    assert!(counter >= highest.load(SeqCst) && counter > 0);
}
