//! `apply --confirm`: a revision that is rolled back unless somebody confirms it.

use std::fs;

use serde_json::{Value, json};

use crate::remotes::Hub;
use crate::support::{Node, wait_until};
use crate::transactions::events;

pub fn motd(node: &Node, text: &str) -> String {
    node.expand(&format!("files:\n  '@HOST/motd': {{content: {text}}}\n"))
}

/// Writes a site beside the node's usual one.
pub fn write_site(node: &Node, directory: &str, yaml: &str) {
    let directory = node.dir.path().join(directory);
    fs::create_dir_all(&directory).unwrap();
    fs::write(directory.join("holdfast.yaml"), node.expand(yaml)).unwrap();
}

/// Returns once the agent has read its source and dealt with what it found. The agent must poll often.
pub fn let_the_agent_look(node: &Node) {
    for _ in 0..2 {
        let before = node.status()["last_fetch"].clone();
        wait_until("a fetch", || node.status()["last_fetch"] != before);
    }
}

pub fn wait_for_rollbacks(node: &Node, count: usize) {
    wait_until("the rollback", || events(node, "rolled-back").len() >= count && node.status()["applying"].is_null());
}

fn apply_other(node: &Node, within: &str, code: i32) -> Value {
    node.json(&["apply", "other", "--replace", "--confirm", within], code)
}

#[test]
fn other_revisions_wait_for_the_confirmation_and_repairs_do_not() {
    let (hub, node) = (Hub::new(), Node::new());
    let site = |text| motd(&node, text) + &node.expand("  '@HOST/steady': {content: steady}\n");
    let url = hub.text("site.git");
    hub.publish(&site("first"));
    let _agent = node.agent(&[&url, "--poll", "100ms", "--push", &url]);
    node.wait_ready();
    write_site(&node, "other", &site("other"));

    let report = apply_other(&node, "1h", 3);
    assert_eq!((&report["outcome"], &report["summary"]["changed"]), (&json!("waiting"), &json!(1)));
    let status = node.json(&["status", "--check"], 3);
    let wait = json!({"for": "confirmation", "revision": 2, "commit": null, "until": report["confirm_by"]});
    assert_eq!(status["waits"], json!([wait]));
    assert_eq!((&status["delivery"]["state"], &status["revision"]), (&json!("waiting"), &json!(1)));
    node.run(&["status"]).says("holdfast confirm");
    wait_until("the report", || hub.report("test-node").contains("state: waiting"));

    hub.publish(&site("second"));
    assert!(apply_other(&node, "1h", 3)["confirm_by"].is_null());
    node.run(&["confirm", "7"]).exits(2).says("revision 2 awaits confirmation");
    node.run(&["rollback", "7"]).exits(2).says("awaits confirmation");
    node.write("steady", "by hand");
    node.wait_for_file("steady", "steady");
    assert_eq!(node.read("motd").unwrap(), "other");

    node.run(&["confirm"]).exits(0).says("Confirmed revision 2").says("now follows");
    let status = node.json(&["status", "--check"], 0);
    assert_eq!((&status["revision"], &status["waits"]), (&json!(2), &json!([])));
    assert!(status["follows"].as_str().unwrap().ends_with("/other"));
    node.ok(&["confirm", "2"]);
    node.run(&["confirm"]).exits(2).says("revision 2 is in force");
    node.run(&["apply", "other", "--confirm", "1h"]).exits(0).says("nothing to confirm");
    node.write("motd", "by hand");
    node.wait_for_file("motd", "other");
}

#[test]
fn expiry_a_restart_and_a_rollback_each_take_it_back_and_restore_the_source() {
    let (hub, node) = (Hub::new(), Node::new());
    let url = hub.text("site.git");
    hub.publish(&(motd(&node, "first") + &node.expand("  '@HOST/dropped': {content: kept}\n")));
    let mut agent = node.agent(&[&url, "--poll", "100ms"]);
    node.wait_ready();
    write_site(&node, "other", &motd(&node, "other"));
    for (round, cause) in ["within 1s", "the agent stopped", "the agent stopped", "by hand"].into_iter().enumerate() {
        apply_other(&node, if round == 0 { "1s" } else { "1h" }, 3);
        assert!(round == 0 || (node.read("motd").unwrap() == "other" && node.read("dropped").is_none()));
        match round {
            0 => {}
            1 | 2 => {
                if round == 1 {
                    agent.stop()
                } else {
                    drop(agent)
                }
                node.run(&["confirm", "2"]).exits(2).says("revision 2 was interrupted");
                agent = node.agent(&["--poll", "100ms"]);
            }
            _ => _ = node.run(&["rollback"]).exits(0).says("Rolled back to revision 1"),
        }
        wait_for_rollbacks(&node, round + 1);
        let_the_agent_look(&node);
        assert_eq!((node.read("motd").unwrap(), node.read("dropped").unwrap()), ("first".into(), "kept".into()));
        node.run(&["confirm", "2"]).exits(2).says(cause);
        assert_eq!((&node.status()["follows"], &node.status()["waits"]), (&json!(url), &json!([])));
    }
    hub.publish(&motd(&node, "second"));
    node.wait_for_file("motd", "second");
}

#[test]
fn what_was_not_confirmed_is_not_retried_from_the_source_until_that_changes() {
    let (hub, node) = (Hub::new(), Node::new());
    let url = hub.text("site.git");
    hub.publish(&motd(&node, "first"));
    let agent = node.agent(&[&url, "--poll", "1h"]);
    node.wait_ready();
    hub.publish(&motd(&node, "second"));
    node.json(&["apply", &url, "--confirm", "1h"], 3);
    drop(agent);
    let _agent = node.agent(&[&url, "--poll", "100ms"]);
    let_the_agent_look(&node);
    assert_eq!((node.read("motd").unwrap(), &node.status()["delivery"]["state"]), ("first".into(), &json!("failed")));
    hub.publish(&motd(&node, "third"));
    node.wait_for_file("motd", "third");
}

#[test]
fn a_first_revision_is_taken_back_too_and_leaves_no_source() {
    let node = Node::new();
    write_site(&node, "other", &(motd(&node, "other") + "checks:\n  broken: {run: 'false', within: 1ms}\n"));
    node.write("motd", "original");
    assert_eq!(apply_other(&node, "2m", 2)["error"]["code"], "no-agent");
    assert!(!node.state().exists());

    let agent = node.agent(&[]);
    node.run(&["apply", "other", "--confirm", "soon"]).exits(2).says("from 1s to 24h");
    assert!(apply_other(&node, "1h", 1)["confirm_by"].is_string());
    assert_eq!(node.read("motd").unwrap(), "other");
    drop(agent);
    let _agent = node.agent(&[]);
    wait_for_rollbacks(&node, 1);
    let status = node.status();
    assert_eq!(node.read("motd").unwrap(), "original");
    assert!(status["revision"].is_null() && status["follows"].is_null(), "{status}");
}

#[test]
fn a_node_on_which_nothing_has_committed_keeps_the_site_that_it_tried_before() {
    let node = Node::new();
    write_site(&node, "own", &format!("before: 'false'\n{}", motd(&node, "own")));
    write_site(&node, "other", &motd(&node, "other"));
    node.run(&["apply", "own"]).exits(1);
    let agent = node.agent(&[]);
    apply_other(&node, "1h", 3);
    drop(agent);
    let _agent = node.agent(&[]);
    wait_for_rollbacks(&node, 1);
    assert!(node.status()["follows"].as_str().unwrap().ends_with("/own"));
}
