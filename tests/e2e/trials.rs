//! Values that come in quick succession, and which of them counts as the last good one.

use std::fs;

use crate::support::{Agent, Node, wait_until};
use crate::transactions::events;

/// Its command and its check each stand still while the file of their name is there.
fn following_a_key(node: &Node) -> Agent {
    let gate = |name: &str| format!("printf x >> @HOST/{name}s; while test -e @HOST/{name}; do sleep 0.02; done");
    node.ok(&["kv", "set", "k", "ok"]);
    node.declare(&format!(
        "files:\n  @HOST/a: {{content: \"{{{{ kv('k') }}}}\", notify: [command:load]}}\n\
         commands:\n  load: {{run: '{}', on_notify: true}}\n\
         checks:\n  sane: {{run: '{}; grep -q ok @HOST/a', within: 0s, timeout: 5m}}\n",
        gate("load"),
        gate("check")
    ));
    node.apply(0);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    agent
}

/// Sets `first`, and then `second` while the command or the check is at work on the first.
fn set_during(node: &Node, gate: &str, first: &str, second: &str) {
    let runs = node.read(&format!("{gate}s"));
    node.write(gate, "");
    node.ok(&["kv", "set", "k", first]);
    wait_until("it to run", || node.read(&format!("{gate}s")) != runs);
    node.ok(&["kv", "set", "k", second]);
    if gate == "load" {
        node.wait_for_file("a", second);
    }
    fs::remove_file(node.host(gate)).unwrap();
}

fn wait_for_the_last_good(node: &Node, changes: usize) {
    let fell_back =
        || node.status()["troubled"].as_array().unwrap().iter().map(|it| it["id"].to_string()).collect::<String>();
    let of_the_file = || events(node, "changed").iter().filter(|it| it["id"].as_str().unwrap().ends_with("/a")).count();
    wait_until("the last good rendering", || {
        of_the_file() >= changes && fell_back().ends_with("/a\"") && node.read("a").as_deref() == Some("ok")
    });
}

#[test]
fn a_second_bad_value_is_taken_back_like_the_first_and_a_restart_does_not_try_it_again() {
    let node = Node::new();
    let agent = following_a_key(&node);
    set_during(&node, "check", "bad", "worse");
    wait_for_the_last_good(&node, 4);
    wait_until("its notification", || events(&node, "changed").last().unwrap()["id"] == "command:load");
    agent.stop();
    let changes = events(&node, "changed").len();
    let _agent = node.agent(&["site"]);
    wait_for_the_last_good(&node, 4);
    assert_eq!(events(&node, "changed").len(), changes);
}

#[test]
fn a_value_that_was_withdrawn_before_it_was_judged_does_not_become_good() {
    let node = Node::new();
    let _agent = following_a_key(&node);
    let checks = node.read("checks");
    set_during(&node, "load", "bad", "ok");
    wait_until("the check", || node.read("checks") != checks);
    node.ok(&["kv", "set", "k", "bad"]);
    wait_for_the_last_good(&node, 5);
}

#[test]
fn a_value_that_was_condemned_beside_a_bad_one_is_heard_again() {
    let node = Node::new();
    let follows = |key: &str| format!("  @HOST/{key}: {{content: \"{{{{ kv('{key}', default='ok') }}}}\"}}\n");
    node.declare(&format!(
        "files:\n{}{}checks:\n  c: {{run: grep -q ok @HOST/b, within: 0s}}\n",
        follows("a"),
        follows("b")
    ));
    node.apply(0);
    node.ok(&["kv", "set", "a", "innocent"]);
    node.ok(&["kv", "set", "b", "bad"]);
    let _agent = node.agent(&["site"]);
    wait_until("only the bad one to be refused", || {
        let troubled = node.status()["troubled"].as_array().unwrap().clone();
        troubled.len() == 1 && troubled[0]["id"].as_str().unwrap().ends_with("/b") && troubled[0]["state"] == "failed"
    });
    node.wait_for_file("a", "innocent");
    node.wait_for_file("b", "ok");
}
