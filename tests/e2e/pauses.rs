//! Several pauses at once, as when two operators work on one host.

use crate::support::Node;

fn paused_node() -> Node {
    let node = Node::new();
    node.declare("files: {'@HOST/a': {}, '@HOST/b': {}}");
    node.apply(0);
    node.ok(&["pause", "--for", "8h"]);
    node
}

#[test]
fn a_second_pause_lengthens_the_first_and_shortens_it_only_when_told_to() {
    let node = paused_node();
    let until = || node.status()["pauses"][0]["until"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    let first = until();
    node.run(&["pause"]).exits(0).says("A longer pause stays in force").says("holdfast pause --for 30m --shorten");
    assert_eq!((&node.json(&["pause"], 0)["already_longer"], until()), (&true.into(), first));
    node.ok(&["pause", "--for", "9h"]);
    assert!(until() > first);
    node.ok(&["pause", "--for", "30m", "--shorten"]);
    assert!(until() < first);
}

#[test]
fn resume_names_the_pauses_that_it_ends_and_those_that_go_on() {
    let node = paused_node();
    node.run(&["pause", "@HOST/a"]).exits(0).says("Paused file:");
    node.run(&["resume", "@HOST/b"]).says("/b to end").says("Still paused: the whole node");
    let ran = node.run(&["resume"]).says("Resumed the whole node, which was paused until").says("/a, which was paused");
    assert!(!ran.out.contains("Still"), "{}", ran.out);
}
