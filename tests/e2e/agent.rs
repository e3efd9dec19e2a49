//! The node loop: following the site, backing off, pausing and stopping.

use std::fs;

use crate::support::{Node, wait_for, wait_until};
use crate::transactions::{events, line, notice};

const ONE_FILE: &str = "files:\n  @HOST/a: {content: right}\n";

fn troubled(node: &Node, state: &str) -> bool {
    node.status()["troubled"].as_array().unwrap().iter().any(|resource| resource["state"] == state)
}

#[test]
fn a_second_apply_is_answered_by_the_cache_and_drift_is_not() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {content: a}\n  @HOST/b: {content: b}\n");
    assert_eq!(node.apply(0)["summary"]["changed"], 2);
    for arguments in [&["apply", "site"][..], &["apply"], &["apply", "site", "--all"], &["plan", "site"]] {
        assert_eq!(node.json(arguments, 0)["summary"]["cached"], 2, "{arguments:?}");
    }
    node.write("a", "x");
    let report = node.apply(0);
    assert_eq!((&report["summary"]["changed"], &report["summary"]["cached"]), (&1.into(), &1.into()));
    assert_eq!((events(&node, "repaired").len(), &report["revision"]), (1, &1.into()));
}

#[test]
fn an_invalid_site_is_reported_while_the_stored_revision_is_enforced() {
    let node = Node::new();
    node.declare(ONE_FILE);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    node.declare("files:\n  @HOST/a: {contnet: wrong}\n");
    assert!(wait_for("the refusal", || notice(&node, "site")).contains("contnet"));
    node.write("a", "drift");
    node.wait_for_file("a", "right");
    agent.stop();
    fs::remove_dir_all(node.site()).unwrap();
    node.write("a", "drift");
    let _agent = node.agent(&[]);
    node.wait_for_file("a", "right");
    node.declare("files:\n  @HOST/a: {template: a.j2}\n");
    wait_until("the missing template", || notice(&node, "site").is_some_and(|text| text.contains("a.j2")));
    node.site_file("a.j2", "{{ node }}");
    node.wait_for_file("a", "test-node");
    wait_until("the notice to go", || notice(&node, "site").is_none());
}

#[test]
fn an_agent_with_no_site_follows_the_one_that_is_applied() {
    let node = Node::new();
    let _agent = node.agent(&[]);
    assert_eq!(node.status()["ready"], false);
    node.declare(ONE_FILE);
    assert_eq!(line(&node.apply(0), "/a")["state"], "changed");
    node.declare("files:\n  @HOST/a: {content: next}\n");
    node.wait_for_file("a", "next");
}

#[test]
fn a_slow_command_holds_up_neither_repairs_nor_the_api_nor_a_stop() {
    let node = Node::new();
    node.declare(ONE_FILE);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    node.declare(&format!(
        "{ONE_FILE}commands:\n  slow: {{run: 'touch @HOST/began; sleep 600', creates: @HOST/never}}\n"
    ));
    node.wait_for_file("began", "");
    node.write("a", "drift");
    node.wait_for_file("a", "right");
    assert_eq!((&node.status()["applying"], &node.status()["ready"]), (&2.into(), &false.into()));
    agent.stop();
}

#[test]
fn a_failure_is_retried_and_recorded_once() {
    let node = Node::new();
    node.declare("commands:\n  flaky: {run: 'printf x >> @HOST/tries; cp @HOST/go @HOST/done', creates: @HOST/done}\n");
    let _agent = node.agent(&["site"]);
    wait_until("a second try", || node.read("tries").is_some_and(|tries| tries.len() >= 2));
    node.write("go", "");
    node.wait_ready();
    wait_until("the delivery", || node.status()["delivery"]["state"] == "applied");
    let about_it = |what| events(&node, what).iter().filter(|event| event["id"] == "command:flaky").count();
    assert_eq!((about_it("failed"), about_it("recovered")), (1, 1));
}

#[test]
fn a_fight_over_a_file_backs_off_and_becomes_one_counted_event() {
    let node = Node::new();
    node.declare(&format!("{ONE_FILE}  @HOST/b: {{content: calm}}\n"));
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    let fighting = std::sync::atomic::AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let deadline = std::time::Instant::now() + std::time::Duration::from_secs(90);
            // It is quick enough to undo a repair before the agent has seen that repair in place.
            while fighting.load(std::sync::atomic::Ordering::Relaxed) && std::time::Instant::now() < deadline {
                if node.read("a").as_deref() == Some("right") {
                    node.write("a", "wrong");
                }
                std::thread::yield_now();
            }
        });
        wait_until("a folded repeat", || events(&node, "contested").first().is_some_and(|event| event["repeats"] != 0));
        wait_until("the status to tell of it", || troubled(&node, "contested"));
        fighting.store(false, std::sync::atomic::Ordering::Relaxed);
    });
    node.write("b", "drift");
    node.wait_for_file("b", "calm");
    node.wait_for_file("a", "right");
    assert_eq!(events(&node, "contested").len(), 1);
}

#[test]
fn a_file_that_changes_under_every_repair_fails_and_the_history_says_so() {
    let node = Node::new();
    let meddle = "test ! -e @HOST/meddle || printf x >> @HOST/a; true %s";
    node.declare(&format!("files:\n  @HOST/a: {{content: right, validate: '{meddle}'}}\n"));
    node.apply(0);
    node.write("meddle", "");
    node.write("a", "");
    node.run(&["apply"]).exits(1).says("something else changes it");
    assert_eq!(node.read("a").as_deref(), Some("xxxxxxxxxx"));
    fs::remove_file(node.host("meddle")).unwrap();
    node.apply(0);
    assert_eq!(["failed", "recovered"].map(|what| events(&node, what).len()), [1, 1]);
}

#[test]
fn a_repair_that_holds_at_the_tenth_try_is_an_ordinary_one() {
    let node = Node::new();
    let meddle = "test ! -e @HOST/a || grep -q xxxxxxxxx @HOST/a || printf x >> @HOST/a; true %s";
    node.declare(&format!("files:\n  @HOST/a: {{content: right, validate: '{meddle}'}}\n"));
    node.apply(0);
    node.write("a", "");
    node.apply(0);
    assert_eq!(["repaired", "contested"].map(|what| events(&node, what).len()), [1, 0]);
    node.ok(&["status", "--check"]);
}

#[test]
fn a_resync_finds_what_no_event_told_of() {
    let node = Node::new();
    node.declare(ONE_FILE);
    node.apply(0);
    let elsewhere = node.dir.path().join("hard-link");
    fs::hard_link(node.host("a"), &elsewhere).unwrap();
    let _agent = node.agent(&["site", "--resync", "200ms"]);
    node.wait_ready();
    fs::write(elsewhere, "drift").unwrap();
    node.wait_for_file("a", "right");
}

#[test]
fn a_pause_leaves_drift_and_new_revisions_until_it_ends() {
    let node = Node::new();
    node.declare(&format!("{ONE_FILE}  @HOST/b: {{content: b}}\n"));
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    node.run(&["pause", "file:@HOST/typo", "--for", "1h"]).exits(1).says("typo");
    node.ok(&["pause", "file:@HOST/a", "--for", "1h"]);
    node.write("a", "by hand");
    node.write("b", "drift");
    node.wait_for_file("b", "b");
    wait_until("the drift to be reported", || troubled(&node, "drifted"));
    assert_eq!(node.read("a").as_deref(), Some("by hand"));
    node.ok(&["resume"]);
    node.wait_for_file("a", "right");

    node.ok(&["pause", "--for", "1h"]);
    node.declare(&format!("{ONE_FILE}  @HOST/b: {{content: next}}\n"));
    wait_for("the agent to hold", || notice(&node, "holding"));
    node.run(&["apply", "site"]).exits(3).says("paused");
    assert_eq!(node.read("b").as_deref(), Some("b"));
    node.ok(&["pause", "--for", "300ms", "--shorten"]);
    node.wait_for_file("b", "next");
}

#[test]
fn what_is_not_enforced_is_reported_and_never_touched() {
    let node = Node::new();
    node.write("a", "right");
    node.declare("files:\n  @HOST/a: {content: right, enforce: false}\n  @HOST/b: {content: b}\n");
    node.apply(0);
    node.write("a", "by hand");
    assert!(line(&node.apply(3), "/a")["diff"].as_str().unwrap().contains("-by hand"));
    node.declare("files:\n  @HOST/b: {content: b}\n");
    node.apply(0);
    assert_eq!(node.read("a").as_deref(), Some("by hand"));
}

#[test]
fn checks_that_hang_and_a_revision_that_waits_for_them_hold_up_no_repair() {
    let check = |name| {
        format!(
            "  c{name}: {{run: 'test -e @HOST/hang || exit 0; printf x >> @HOST/hung; sleep 600', every: 1s, timeout: 10m}}\n"
        )
    };
    let site = format!(
        "files:\n  @HOST/a: {{content: right, validate: true %s}}\nchecks:\n{}",
        (0..5).map(check).collect::<String>()
    );
    let node = Node::new();
    node.declare(&site);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    node.write("hang", "");
    node.wait_for_file("hung", "xxxx");
    node.declare(&format!("{site}links:\n  @HOST/l: {{target: a}}\n"));
    wait_until("the revision", || node.status()["applying"] == 2);
    node.write("a", "drift");
    node.wait_for_file("a", "right");
    agent.stop();
}
