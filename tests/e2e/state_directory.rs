//! What is done to the state directory under a running agent, and what killed commands leave in it.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use rustix::process::Signal;

use crate::http::Http;
use crate::support::{Agent, Node, Ran, wait_for, wait_until};

fn running() -> (Node, Agent) {
    let node = Node::new();
    node.write("motd", "original");
    node.declare("files: {'@HOST/motd': {content: welcome, sensitive: true}}");
    node.apply(0);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    (node, agent)
}

fn shell(node: &Node, script: &str) {
    Ran::of(std::process::Command::new("sh").args(["-ec", script]).current_dir(node.dir.path())).exits(0);
}

fn names_under(dir: &Path) -> BTreeSet<String> {
    let files = walkdir::WalkDir::new(dir).into_iter().map(Result::unwrap).filter(|it| !it.file_type().is_dir());
    files.map(|file| file.path().strip_prefix(dir).unwrap().display().to_string()).collect()
}

#[test]
fn the_agent_writes_its_state_again_says_so_and_reaches_the_next_revision() {
    let (node, agent) = running();
    node.ok(&["backup", "copy.redb"]);
    let harms = [
        ("rm state/holdfast.redb", "was deleted"),
        ("cp copy.redb other; mv other state/holdfast.redb", "holdfast.redb.found-"),
        // It is told as overwritten, or as damaged if the agent was held in a write and then finished that.
        ("cp copy.redb state/holdfast.redb", "holdfast.redb.found-"),
        ("rm state/holdfast.redb state/node.key state/control.sock", "was deleted"),
        ("rm -rf state", "was deleted"),
    ];
    for (round, (harm, told)) in harms.into_iter().enumerate() {
        // The agent is held still, or it could mend the first part of the harm before the last is done.
        agent.signal(Signal::STOP);
        shell(&node, harm);
        agent.signal(Signal::CONT);
        node.ok(&["kv", "set", &format!("key{round}"), "precious"]);
        node.run(&["status", "--check"]).exits(1).says(told).says("holdfast verify");
        assert!(Http::control(&node).get("/metrics").text().contains("holdfast_database_ok 0"));
        assert!(Http::control(&node).get("/").text().contains("The database needs attention"));

        node.declare(&format!("files: {{'@HOST/motd': {{content: round {round}, sensitive: true}}}}"));
        node.wait_for_file("motd", &format!("round {round}"));
        node.ok(&["verify"]);
        wait_until("all to be well", || node.run(&["status", "--check"]).code == Some(0));
    }
    drop(agent);

    for round in 0..harms.len() {
        assert_eq!(node.ok(&["kv", "get", &format!("key{round}")]), "precious\n");
    }
    assert_eq!(node.ok(&["history"]).matches("is whole again").count(), harms.len());
    // The original is sealed, so this needs the database and the node's key.
    node.declare("vars: {}");
    node.ok(&["apply", "site", "--replace"]);
    assert_eq!(node.read("motd").as_deref(), Some("original"));
}

#[test]
fn no_command_makes_a_second_database_while_an_agent_has_the_deleted_one_open() {
    let (node, agent) = running();
    agent.signal(Signal::STOP);
    shell(&node, "rm -rf state");
    for command in [&["kv", "set", "key", "lost"][..], &["status"], &["apply", "site"]] {
        node.run(&[command, &["--lock-wait", "50ms"]].concat()).says("has the database");
    }
    assert!(!node.state().exists());
    agent.signal(Signal::CONT);
    assert_eq!(node.status()["revision"], 1);

    fs::remove_file(node.state().join("control.sock")).unwrap();
    assert_eq!(node.status()["agent"], true);
}

#[test]
fn an_agent_whose_directory_was_moved_away_stops_when_another_has_taken_its_place() {
    let (node, mut first) = running();
    first.signal(Signal::STOP);
    shell(&node, "mv state moved");
    let _second = node.agent(&["site"]);
    first.signal(Signal::CONT);
    assert_eq!(wait_for("the first agent to stop", || first.child.try_wait().unwrap()).code(), Some(1));
    assert!(first.log().contains("another agent runs on a new one"));
    assert_eq!(node.status()["agent"], true);
    node.ok(&["verify", "moved/holdfast.redb"]);
}

#[test]
fn the_next_command_clears_what_killed_ones_left_and_nothing_else() {
    let node = Node::new();
    node.declare("files: {'@HOST/motd': {content: welcome}}");
    node.apply(0);
    node.ok(&["backup", "copy.redb"]);
    node.ok(&["restore", "copy.redb", "--force"]);
    shell(&node, "cd state; echo mine > notes; mkdir -p git/site/cache.git/objects/pack git/fleet/reports/cache.git");
    let before = names_under(&node.state());

    // A real restore is killed while it waits for its input. The other files are as their writers name them.
    let mut restore = node.command(&["restore", "-"]).stdin(std::process::Stdio::piped()).spawn().unwrap();
    wait_until("the restore to begin", || names_under(&node.state()) != before);
    restore.kill().unwrap();
    restore.wait().unwrap();
    shell(
        &node,
        "cd state; ln holdfast.redb holdfast.redb.replaced-20200101T000000Z
         touch next.lock .tmpAbC123 .holdfast-AbC123 git/fleet/reports/cache.git/shallow.lock
         (cd git/site/cache.git; touch packed-refs.new objects/pack/pack_git2_1a2b objects/pack/pack-1a2b.pack)
         cd mirror.git; touch holdfast.new objects/pack/tmp_pack refs/heads/state/test-node.lock",
    );
    node.ok(&["status"]);
    assert_eq!(names_under(&node.state()), before);

    shell(&node, "touch .holdfast-scratch-AbC123");
    node.ok(&["backup", "copy.redb"]);
    assert!(!node.dir.path().join(".holdfast-scratch-AbC123").exists());
}
