//! A database of every format opens whole. `tests/fixtures/make` says what each holds.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Node, Ran};
use crate::transactions::events;

#[test]
fn format_1_opens_with_its_revisions_keys_history_and_originals() {
    let (mut node, dir) = (Node::named("fixture"), Path::new("/tmp/holdfast-format-1"));
    let _ = fs::remove_dir_all(dir);
    node.dir = tempfile::Builder::new().prefix(dir.file_name().unwrap()).rand_bytes(0).tempdir_in("/tmp").unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1.redb.gz");
    let unpack = "mkdir -m700 state && zcat \"$0\" > state/holdfast.redb";
    Ran::of(Command::new("sh").args(["-c", unpack]).arg(fixture).current_dir(dir)).exits(0);

    node.ok(&["verify"]);
    let status = node.status();
    assert_eq!((&status["revision"], &status["troubled"][0]["waits_for"][0]), (&2.into(), &"later".into()));
    assert_eq!(
        [node.ok(&["kv", "get", "step"]), node.ok(&["kv", "get", "--mapped", "address"])],
        ["3\n", "192.0.2.1\n"]
    );
    assert!(node.ok(&["token", "list"]).contains("reader"));
    let replaced = events(&node, "changed").into_iter().find(|it| it["id"].as_str().unwrap().ends_with("replaced"));
    assert!(node.ok(&["show", &replaced.unwrap()["seq"].to_string()]).contains("-original"));

    node.ok(&["kv", "set", "later", "now"]);
    assert_eq!(node.json(&["apply"], 0)["revision"], 2);
    assert_eq!(node.read("replaced").as_deref(), Some("greeting = hello, second\n"));
    assert_eq!(node.read("link").unwrap().lines().count(), 100_000);
    node.ok(&["rollback"]);
    assert_eq!(node.read("replaced").as_deref(), Some("greeting = hello, first\n"));
    node.declare("");
    node.ok(&["apply", "site", "--replace"]);
    assert_eq!(node.read("replaced").as_deref(), Some("original\n"));
    assert_eq!(fs::read_dir(node.host("")).unwrap().count(), 1);
}
