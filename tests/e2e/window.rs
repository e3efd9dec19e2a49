//! `window`, with the agent's clock and time zone set from outside.

use std::fs;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::confirm::{let_the_agent_look, motd};
use crate::remotes::Hub;
use crate::support::{Agent, Node, wait_until};

/// Five and a half hours ahead of UTC.
const ZONE: &str = "IST-5:30";

/// A daily window of an hour that opens in about two, and that opening.
fn later_today() -> (String, Timestamp) {
    let opens = Timestamp::from_second((Timestamp::now().as_second() / 60 + 120) * 60).unwrap();
    let zone = jiff::tz::TimeZone::posix(ZONE).unwrap();
    let local = |at: Timestamp| at.to_zoned_datetime(zone.clone()).strftime("%H:%M").to_string();
    (format!("window: '{}..{}'\n", local(opens), local(opens + SignedDuration::from_hours(1))), opens)
}

fn set_clock(node: &Node, offset: &str) {
    fs::write(node.dir.path().join("offset.new"), offset).unwrap();
    fs::rename(node.dir.path().join("offset.new"), node.dir.path().join("offset")).unwrap();
}

fn start(node: &Node, url: &str) -> Agent {
    set_clock(node, "+0");
    let mut command = node.command(&["run", url, "--push", url, "--listen", "127.0.0.1:0", "--poll", "100ms"]);
    command.env("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1").env("TZ", ZONE);
    command.env("FAKETIME_TIMESTAMP_FILE", node.dir.path().join("offset"));
    command.env("FAKETIME_NO_CACHE", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    Agent::start(command, node.dir.path())
}

#[test]
fn only_a_new_revision_that_the_agent_takes_by_itself_waits_for_the_window() {
    let (hub, node) = (Hub::new(), Node::new());
    let (url, (window, opens)) = (hub.text("site.git"), later_today());
    let publish = |settings: &str, text| hub.publish(&(settings.to_owned() + &motd(&node, text)));
    let wait_for_hold = |commit: String| {
        let wait = json!([{"for": "window", "revision": null, "commit": commit, "until": opens}]);
        wait_until("the hold", || node.status()["waits"] == wait);
    };
    publish(&window, "first");
    let _agent = start(&node, &url);
    node.wait_for_file("motd", "first");
    let same = publish(&format!("# a comment\n{window}"), "first");
    wait_until("a commit that changes nothing", || node.status()["commit"] == same);

    wait_for_hold(publish(&window, "second"));
    node.run(&["status"]).says("waits for the window").says(":00 IST");
    node.write("motd", "by hand");
    node.wait_for_file("motd", "first");
    wait_until("the report", || hub.report("test-node").contains("opens:"));
    let member = &Node::named("laptop").json(&["fleet", &url], 0)["nodes"][0];
    assert_eq!((&member["state"], &member["until"]), (&json!("waiting"), &json!(opens)));
    node.ok(&["apply", &url]);
    assert_eq!((node.read("motd").unwrap(), &node.status()["waits"]), ("second".into(), &json!([])));
    node.ok(&["rollback"]);
    assert_eq!(node.read("motd").unwrap(), "first");

    wait_for_hold(publish(&window, "third"));
    publish("window: ''\n", "lifted");
    node.wait_for_file("motd", "lifted");

    wait_for_hold(publish(&window, "in-time"));
    set_clock(&node, "+130m");
    node.wait_for_file("motd", "in-time");
    set_clock(&node, "+5h");
    publish(&window, "no-clock");
    let_the_agent_look(&node);
    assert_eq!(node.read("motd").unwrap(), "in-time");
    set_clock(&node, "-18250d");
    node.wait_for_file("motd", "no-clock");
}

#[test]
fn a_later_wave_does_not_leave_behind_a_node_that_waits_for_its_window() {
    let (hub, node) = (Hub::new(), Node::new());
    let url = hub.text("site.git");
    let rollout = "rollout: {waves: [[canary-*]], silent_after: 1ms, max_silent: 1}\n";
    let commit = hub.publish(&(rollout.to_owned() + &motd(&node, "first")));
    let applied = format!("node: canary-1\ndelivery: {{state: applied, commit: '{commit}'}}\n");
    hub.plant_report("canary-1", applied.as_bytes());
    let hold_until = |opens: Timestamp| {
        let holding = format!("holding: {{commit: '{commit}', reason: closed, opens: '{opens}'}}");
        hub.plant_report("canary-2", format!("node: canary-2\ndelivery: {{state: applied}}\n{holding}\n").as_bytes());
    };
    hold_until(later_today().1);
    let _agent = start(&node, &url);
    let_the_agent_look(&node);
    let_the_agent_look(&node);
    node.run(&["status"]).says("waiting for canary-2");
    assert_eq!(node.read("motd"), None);
    set_clock(&node, "+3h");
    node.wait_for_file("motd", "first");
}

#[test]
fn a_bad_window_or_lifeline_is_an_error_in_the_site() {
    let node = Node::new();
    for (setting, words) in [
        ("window: Mon-Fri 02:00..04:00", "is not a day"),
        ("nodes:\n  a: {window: '02:00..25:00'}", "is not a time of day"),
        ("lifeline: 20ms", "at least 1s"),
        ("lifeline: 2", "a duration with a unit"),
    ] {
        node.declare(&format!("{setting}\n"));
        node.run(&["validate", "site"]).exits(2).says(words);
    }
}
