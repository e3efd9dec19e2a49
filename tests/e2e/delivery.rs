//! The verdict on a delivery, with Holdfast and with another program as the provisioner.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Node, Ran};
use crate::world::{request, run_example, wait_for_delivery};

fn declare(node: &Node, port: u16, motd: &str) {
    node.site_file("modules/web/module.yaml", "provisioner: external\nfiles:\n  '@HOST/conf': {template: conf.j2}\n");
    node.site_file("modules/web/conf.j2", "port {{ port }}\n");
    node.declare(&format!("vars: {{port: {port}}}\nmodules: [web]\nfiles:\n  '@HOST/motd': {{content: {motd}}}\n"));
}

fn inputs(node: &Node) -> Value {
    let (status, _, body) = request(node, "GET /v1/modules/web", "", "").unwrap();
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

/// Posts a report on `web`, and gives the delivery that then stands.
#[track_caller]
fn report(node: &Node, mut report: Value) -> Value {
    (report["node"], report["module"]) = (json!(node.name), json!("web"));
    let (status, _, body) = request(node, "POST /v1/reports", "", &report.to_string()).unwrap();
    assert_eq!(status, 200, "{body}");
    node.status()["delivery"].take()
}

#[track_caller]
fn send(node: &Node, port: u16, motd: &str) -> Value {
    declare(node, port, motd);
    node.ok(&["apply", "site"]);
    node.status()["delivery"].take()
}

#[test]
fn an_external_module_is_judged_by_its_reports_on_the_digest_that_was_sent() {
    let node = Node::new();
    let _agent = node.agent(&[]);
    assert_eq!(send(&node, 80, "one")["state"], "pending");
    let first = inputs(&node);
    assert_eq!((&first["vars"]["port"], &first["templates"][0]["text"]), (&json!(80), &json!("port {{ port }}\n")));
    assert_eq!((node.read("conf"), node.read("motd")), (None, Some("one".into())));
    let waiting = report(&node, json!({"status": "waiting", "waits-for": ["db/host"], "templates": first["digest"]}));
    assert_eq!((&waiting["state"], &waiting["waits_for"]), (&json!("waiting"), &json!(["db/host"])));
    assert_eq!(report(&node, json!({"status": "applied", "templates": first["digest"]}))["state"], "applied");

    assert_eq!(send(&node, 81, "one")["state"], "pending");
    let second = inputs(&node);
    let module = node.status()["modules"][0].take();
    assert_eq!((&module["wanted"], &module["templates"]), (&second["digest"], &first["digest"]));
    assert_eq!(report(&node, json!({"status": "failed", "templates": first["digest"]}))["state"], "pending");
    assert_eq!(report(&node, json!({"status": "failed", "at": "2001-01-01T00:00:00Z"}))["state"], "pending");
    assert_eq!(report(&node, json!({"status": "failed"}))["reason"], "provisioning failed (web: no reason given)");
    report(&node, json!({"status": "failed", "reason": "no room", "templates": second["digest"]}));
    assert_eq!(send(&node, 81, "two")["reason"], "provisioning failed (web: no room)");
    node.run(&["status"]).says("no room");

    assert_eq!(report(&node, json!({"status": "applied", "templates": second["digest"]}))["state"], "applied");
    assert_eq!(report(&node, json!({"status": "failed"}))["state"], "failed");
    assert_eq!(send(&node, 81, "three")["state"], "applied");
}

#[test]
fn a_malformed_report_gets_a_400_that_names_the_field() {
    let node = Node::new();
    let _agent = node.agent(&[]);
    let (status, _, body) =
        request(&node, "POST /v1/reports", "", r#"{"node": "test-node", "module": "web", "status": "ok"}"#).unwrap();
    assert!(status == 400 && body.contains("`status`"), "{status} {body}");
    assert_eq!(node.status()["modules"], json!([]));
}

#[test]
fn a_report_under_a_name_that_the_node_does_not_know_gets_a_404_and_is_not_kept() {
    let node = Node::new();
    let _agent = node.agent(&[]);
    send(&node, 80, "one");
    let post = |name: &str, module: &str, status: &str| {
        let report = json!({"node": name, "module": module, "status": status});
        let (status, _, body) = request(&node, "POST /v1/reports", "", &report.to_string()).unwrap();
        (status, body)
    };
    for (name, module, says) in
        [("test-node", "wbe", "it has web"), ("test-node", "main", "it has web"), ("other", "web", "is test-node")]
    {
        let (status, body) = post(name, module, "failed");
        assert!(status == 404 && body.contains(says), "{status} {body}");
    }
    assert_eq!(node.status()["modules"].as_array().unwrap().len(), 1);
    assert_eq!(post("test-node", "web", "applied").0, 200);
    node.declare("files:\n  '@HOST/motd': {content: one}\n");
    node.apply(0);
    assert_eq!(post("test-node", "web", "removed").0, 200);
}

#[test]
fn a_provisioner_that_never_reports_leaves_the_delivery_silent() {
    let node = Node::new();
    declare(&node, 80, "one");
    node.declare("vars: {port: 80}\nmodules: [web]\nrollout: {waves: [['*']], silent_after: 1ms}\n");
    node.apply(0);
    assert!(wait_for_delivery(&node, "silent")["delivery"]["reason"].as_str().unwrap().contains("web"));
}

#[test]
fn status_says_what_a_delivery_waits_for_how_long_it_took_and_why_it_failed() {
    let node = Node::new();
    let site = "files:\n  '@HOST/conf': {content: \"{{ kv('port') }}\"}\n";
    assert_eq!(node.status()["delivery"]["state"], "pending");
    node.declare(site);
    node.apply(3);
    let waiting = node.status();
    assert_eq!([&waiting["delivery"]["state"], &waiting["modules"][0]["status"]], ["waiting"; 2]);
    node.run(&["status"]).says("port");
    node.apply(3);
    assert_eq!(node.status()["delivery"], waiting["delivery"]);

    node.ok(&["kv", "set", "port", "80"]);
    node.apply(0);
    let applied = node.status();
    assert_eq!(applied["delivery"]["sent"], waiting["delivery"]["sent"]);
    assert!(applied["delivery"]["state"] == "applied" && applied["delivery"]["seconds"].is_number(), "{applied}");
    assert_eq!(applied["modules"][0]["wanted"], applied["modules"][0]["templates"]);

    node.declare(&format!("{site}commands:\n  broken: {{run: 'exit 7', creates: '@HOST/never'}}\n"));
    node.apply(1);
    node.ok(&["apply"]);
    let failed = node.status();
    assert_eq!([&failed["revision"], &failed["delivery"]["revision"]], [1, 2]);
    assert!(failed["delivery"]["reason"].as_str().unwrap().contains("command:broken"), "{failed}");

    node.declare("files:\n  '@HOST/conf': {content: plain}\n");
    node.apply(0);
    assert_eq!([&node.status()["delivery"]["state"], &node.status()["modules"][0]["status"]], ["applied", "removed"]);
}

#[test]
fn a_kept_revision_that_breaks_another_modules_check_is_a_failed_delivery() {
    let node = Node::new();
    node.site_file("modules/probe/module.yaml", "checks:\n  works: {run: 'grep -q good @HOST/conf', within: 1ms}\n");
    for (content, code, state) in [("good", 0, "applied"), ("bad", 1, "failed"), ("good again", 0, "applied")] {
        node.declare(&format!("on_failure: keep\nmodules: [probe]\nfiles:\n  '@HOST/conf': {{content: {content}}}\n"));
        for _ in 0..2 {
            node.apply(code);
            assert_eq!(node.status()["delivery"]["state"], state, "{content}");
        }
    }
}

#[test]
fn the_example_provisioner_reports_its_failure_and_its_success() {
    let (node, greeting) = (Node::new(), "holdfast-examples/external-provisioner/greeting");
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/external-provisioner/provision.sh");
    let provision = || Ran::of(Command::new(script).arg(node.state().join("control.sock")).arg("greeter"));
    let _agent = run_example(&node, "external-provisioner");
    node.wait_ready();
    assert_eq!(node.status()["delivery"]["state"], "pending");

    fs::create_dir(node.host(greeting)).unwrap();
    provision().exits(1);
    let reason = node.status()["delivery"]["reason"].take();
    assert!(reason.as_str().unwrap().starts_with("provisioning failed (greeter: mv: "), "{reason}");

    fs::remove_dir(node.host(greeting)).unwrap();
    provision().exits(0);
    assert_eq!(node.read(greeting).unwrap(), "Hello from test-node\n");
    wait_for_delivery(&node, "applied");
}
