//! The calendar clock jumps under a running agent, through libfaketime.

use std::fs;
use std::io::Write;

use crate::support::{Agent, Node, wait_until};
use crate::transactions::events;

#[test]
fn resyncs_timers_and_the_order_of_history_survive_a_clock_that_jumps() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {content: right}\n");
    let (offset, elsewhere) = (node.dir.path().join("offset"), node.dir.path().join("hard-link"));
    let set_clock = |to: &str| {
        fs::write(offset.with_extension("new"), to).unwrap();
        fs::rename(offset.with_extension("new"), &offset).unwrap();
    };
    set_clock("+0");
    let mut command = node.command(&["run", "site", "--listen", "127.0.0.1:0", "--resync", "200ms"]);
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("FAKETIME_TIMESTAMP_FILE", &offset);
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    let agent = Agent::start(command, node.dir.path());
    node.wait_ready();
    for (round, jump) in ["-1h", "+5y", "-50y"].into_iter().enumerate() {
        set_clock(jump);
        node.ok(&["pause", "--for", "200ms"]);
        // A write through another name raises no event, so only a resync finds it.
        fs::hard_link(node.host("a"), &elsewhere).unwrap();
        // One write, with no truncation before it, so that a resync cannot find half of the edit.
        fs::File::options().append(true).open(&elsewhere).unwrap().write_all(jump.as_bytes()).unwrap();
        node.wait_for_file("a", "right");
        fs::remove_file(&elsewhere).unwrap();
        // The repair is recorded after it is made, and the next jump must not come between.
        wait_until("the repair's event", || events(&node, "repaired").len() > round);
    }
    let repairs = events(&node, "repaired");
    assert_eq!(repairs.len(), 3);
    let at: Vec<jiff::Timestamp> = repairs.iter().map(|event| event["at"].as_str().unwrap().parse().unwrap()).collect();
    assert!(at[2] < at[0] && at[0] < at[1], "the clock did not jump, or history is in its order: {at:?}");
    assert!(node.ok(&["show", &repairs[2]["seq"].to_string()]).contains("-right-50y"));
    agent.stop();
}
