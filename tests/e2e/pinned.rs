//! Sites that are applied and not followed: `--no-follow`, and a copy that was sent from another machine.

use std::fs;

use serde_json::{Value, json};

use crate::confirm::{let_the_agent_look, motd, wait_for_rollbacks, write_site};
use crate::remotes::Hub;
use crate::support::{Node, Ran, wait_until};

/// As `--host` does it: from a directory of its own that is gone afterwards.
fn send(node: &Node, verb: &str, yaml: &str, options: &[&str]) -> Ran {
    let copy = tempfile::tempdir_in(node.dir.path()).unwrap();
    fs::write(copy.path().join("holdfast.yaml"), node.expand(yaml)).unwrap();
    fs::write(copy.path().join("payload"), "sent").unwrap();
    node.run(&[&[verb, copy.path().to_str().unwrap(), "--sent", "--json"], options].concat())
}

const SENT: &str = "files:\n  '@HOST/motd': {source: payload}\n";
const SENT_WITH_MORE: &str = "files:\n  '@HOST/motd': {source: payload}\n  '@HOST/more': {content: more}\n";

#[test]
fn a_sent_site_holds_until_the_node_s_own_source_has_a_new_commit() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    let start = || node.agent(&server.args(&[&server.url, "--poll", "100ms"]));
    hub.publish(&motd(&node, "first"));
    let agent = start();
    node.wait_ready();

    server.set_down(true);
    send(&node, "apply", SENT_WITH_MORE, &["--confirm", "1h"]).exits(3);
    assert!(node.json(&["confirm", "2"], 0)["follows"].is_null());
    assert_eq!(send(&node, "plan", SENT, &[]).exits(0).json()["warnings"], json!([]));
    send(&node, "apply", SENT, &[]).exits(0);
    assert_eq!(node.read("more"), None);
    send(&node, "apply", SENT_WITH_MORE, &["--confirm", "1s"]).exits(3);
    wait_for_rollbacks(&node, 1);
    send(&node, "apply", SENT_WITH_MORE, &[]).exits(0);

    agent.stop();
    fs::remove_file(node.host("motd")).unwrap();
    server.set_down(false);
    let _agent = start();
    let_the_agent_look(&node);
    node.ok(&["apply"]);
    let_the_agent_look(&node);
    let status = node.json(&["status", "--check"], 0);
    assert_eq!((&status["site"], &status["follows"]), (&json!("(sent)"), &json!(server.url)));
    node.run(&["status"]).says("until the node's own source has a new commit");
    assert_eq!(node.read("motd").unwrap(), "sent");

    let commit = hub.publish(&motd(&node, "first"));
    wait_until("the new commit", || node.status()["commit"] == commit);
    assert_eq!((node.read("motd").unwrap(), node.read("more")), ("first".into(), None));
    assert_eq!(node.status()["site"], server.url);
}

#[test]
fn a_node_with_no_source_takes_one_sent_site_after_another_and_guards_it_from_others() {
    let node = Node::new();
    send(&node, "apply", SENT_WITH_MORE, &[]).exits(0);
    let _agent = node.agent(&[]);
    node.wait_ready();
    assert_eq!((&node.status()["follows"], &node.status()["notices"]), (&Value::Null, &json!([])));
    node.declare(&motd(&node, "local"));
    node.run(&["apply", "site"]).exits(2).says("--replace");
    send(&node, "apply", SENT, &[]).exits(0);
    send(&node, "apply", "{}", &[]).exits(2).says("--replace");
    assert_eq!((node.read("motd").unwrap(), node.read("more")), ("sent".into(), None));
}

#[test]
fn a_node_with_allowed_signers_refuses_a_sent_site_with_or_without_its_agent() {
    let (hub, node) = (Hub::new(), Node::new());
    fs::write(hub.path("signers"), hub.key("ops", "ed25519")).unwrap();
    let agent = node.agent(&["--allowed-signers", &hub.text("signers")]);
    let refuses = || ["plan", "apply"].map(|verb| send(&node, verb, SENT, &[]).exits(2).says("allowed signers"));
    refuses();
    agent.stop();
    refuses();
    assert_eq!(node.read("motd"), None);
}

#[test]
fn apply_says_that_the_agent_follows_a_directory_unless_it_is_told_not_to() {
    let node = Node::new();
    node.declare(&motd(&node, "first"));
    assert!(node.apply(0)["follows"].is_null());
    let agent = node.agent(&[]);
    node.run(&["apply", "site"]).exits(0).says("The agent now follows").says("--no-follow");
    node.declare(&motd(&node, "live"));
    node.wait_for_file("motd", "live");

    assert!(!node.ok(&["apply", "site", "--no-follow"]).contains("follows"));
    assert!(node.status()["follows"].is_null());
    node.declare(&motd(&node, "draft"));
    agent.stop();
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    node.run(&["status"]).says("was applied with --no-follow");
    assert_eq!(node.json(&["plan", "site"], 0)["summary"]["changed"], 1);
    assert_eq!(node.apply(0)["follows"], node.site().to_str().unwrap());

    write_site(&node, "other", &motd(&node, "other"));
    node.ok(&["apply", "other", "--no-follow"]);
    wait_until("the hold", || node.status()["notices"].to_string().contains("until the node's own source changes"));
    assert_eq!(node.read("motd").unwrap(), "other");
    node.declare(&motd(&node, "back"));
    node.wait_for_file("motd", "back");
}
