//! A revision commits whole or undoes itself.

use serde_json::Value;

use crate::support::{Node, wait_for, wait_until};

pub fn line<'a>(report: &'a Value, ending: &str) -> &'a Value {
    let lines = report["resources"].as_array().unwrap();
    let found = lines.iter().find(|line| line["id"].as_str().unwrap().ends_with(ending));
    found.unwrap_or_else(|| panic!("no {ending} in {report:#}"))
}

/// Oldest first.
pub fn events(node: &Node, what: &str) -> Vec<Value> {
    let history = node.json(&["history", "--limit", "1000"], 0);
    history["events"].as_array().unwrap().iter().rev().filter(|event| event["what"] == what).cloned().collect()
}

pub fn notice(node: &Node, topic: &str) -> Option<String> {
    let status = node.status();
    let found = status["notices"].as_array().unwrap().iter().find(|notice| notice["topic"] == topic);
    found.map(|notice| notice["message"].as_str().unwrap().to_owned())
}

fn guarded(config: &str) -> String {
    format!(
        "files:\n  @HOST/config: {{content: {config}}}\n  @HOST/{config}-only: {{content: x}}\n\
         checks:\n  sane: {{run: '! grep -q bad @HOST/config', within: 0s}}\n"
    )
}

#[test]
fn a_failed_check_takes_back_changes_creations_and_drops() {
    let node = Node::new();
    node.declare(&guarded("good"));
    node.apply(0);
    node.declare(&guarded("bad"));
    let report = node.apply(1);
    assert_eq!((&report["outcome"], &report["rolled_back_to"]), (&"rolled-back".into(), &1.into()));
    assert!(report["reason"].as_str().unwrap().starts_with("check:sane"), "{report}");
    assert_eq!(line(&report, "/config")["reverted"], true);
    assert_eq!(
        [node.read("config"), node.read("good-only"), node.read("bad-only")],
        [Some("good".into()), Some("x".into()), None]
    );
    let status = node.status();
    assert_eq!((&status["revision"], &status["delivery"]["state"]), (&1.into(), &"failed".into()));
    node.declare(&guarded("good"));
    assert_eq!(node.apply(0)["revision"], 1);
    assert_eq!(node.status()["delivery"]["state"], "applied");
    assert_eq!(notice(&node, "rolled-back"), None);
}

#[test]
fn a_first_revision_and_on_failure_keep_leave_what_landed() {
    let node = Node::new();
    node.declare(&guarded("bad"));
    assert_eq!(node.apply(1)["outcome"], "failed");
    assert_eq!(node.read("config").as_deref(), Some("bad"));
    node.declare(&guarded("good"));
    node.apply(0);
    node.declare(&format!("on_failure: keep\n{}", guarded("bad")));
    assert_eq!(node.apply(1)["outcome"], "failed");
    assert_eq!((node.read("config").as_deref(), &node.status()["revision"]), (Some("bad"), &3.into()));
}

#[test]
fn what_was_broken_already_in_another_module_does_not_block_a_revision() {
    let node = Node::new();
    node.site_file(
        "modules/old/module.yaml",
        "commands:\n  broken: {run: 'false', creates: @HOST/never}\nchecks:\n  down: {run: 'false', within: 0s}\n",
    );
    node.declare("modules: [old]\nfiles:\n  @HOST/a: {content: one}\n");
    node.apply(1);
    node.declare("modules: [old]\nfiles:\n  @HOST/a: {content: two}\n");
    assert_eq!(node.apply(1)["outcome"], "failed");
    assert_eq!((node.read("a").as_deref(), &node.status()["revision"]), (Some("two"), &2.into()));
}

#[test]
fn a_rollback_runs_undo_names_what_has_none_and_notifies_no_command() {
    let site = |text: &str, more: &str| {
        format!(
            "files:\n  @HOST/config: {{content: {text}, notify: [command:load]}}\n\
             commands:\n  load: {{run: 'cat @HOST/config >> @HOST/loads', on_notify: true}}\n{more}"
        )
    };
    let node = Node::new();
    node.declare(&site("1", ""));
    node.apply(0);
    let more = "  undoable: {run: 'touch @HOST/made', creates: @HOST/made, undo: 'rm @HOST/made'}\n  \
                last: {run: 'false', creates: @HOST/never}\n";
    node.declare(&site("2", more));
    assert!(line(&node.json(&["plan", "site"], 0), "command:load")["irreversible"].is_string());
    let report = node.apply(1);
    assert!(line(&report, "command:load")["irreversible"].is_string(), "{report}");
    assert_eq!(
        [node.read("made"), node.read("config"), node.read("loads")],
        [None, Some("1".into()), Some("12".into())]
    );
    node.json(&["apply"], 0);
    assert_eq!(node.read("loads").as_deref(), Some("12"));
}

#[test]
fn a_notification_outlives_a_failure_and_is_delivered_once_for_all_its_senders() {
    let node = Node::new();
    node.declare(
        "files:\n  @HOST/a: {content: a, notify: [command:restart]}\n  @HOST/b: {content: b, notify: [command:restart]}\n\
         commands:\n  prepare: {run: 'cp @HOST/go @HOST/ready', creates: @HOST/ready}\n  \
         restart: {run: 'printf x >> @HOST/restarts', on_notify: true, after: [command:prepare]}\n",
    );
    assert_eq!(line(&node.apply(1), "command:restart")["state"], "skipped");
    node.write("go", "");
    node.apply(0);
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
    assert_eq!(node.read("restarts").as_deref(), Some("x"));
}

#[test]
fn before_runs_once_per_attempt_and_its_failure_touches_nothing() {
    let node = Node::new();
    node.declare("before: 'printf x >> @HOST/befores; test -e @HOST/allow'\nfiles:\n  @HOST/a: {content: a}\n");
    node.ok(&["plan", "site"]);
    node.run(&["apply", "site"]).exits(1).says("before");
    assert_eq!((node.read("a"), &node.status()["delivery"]["state"]), (None, &"failed".into()));
    node.write("allow", "");
    node.apply(0);
    node.write("a", "drift");
    node.apply(0);
    assert_eq!(node.read("befores").as_deref(), Some("xx"));
}

#[test]
fn the_agent_leaves_a_rolled_back_revision_alone_until_the_site_changes() {
    let site = |text: &str| {
        format!(
            "before: 'printf x >> @HOST/attempts'\nfiles:\n  @HOST/config: {{content: {text}}}\nchecks:\n  sane: {{run: '! grep -q bad @HOST/config', within: 0s}}\n"
        )
    };
    let node = Node::new();
    node.declare(&site("good"));
    let agent = node.agent(&["site", "--poll", "50ms"]);
    node.wait_ready();
    node.declare(&site("bad"));
    wait_for("the rollback", || notice(&node, "rolled-back"));
    agent.stop();
    node.write("config", "drift");
    let _agent = node.agent(&["site", "--poll", "50ms"]);
    node.wait_for_file("config", "good");
    node.declare(&site("mended"));
    node.wait_for_file("config", "mended");
    assert_eq!(node.read("attempts").as_deref(), Some("xxx"));
}

#[test]
fn a_rollback_by_hand_sticks_until_the_site_changes() {
    let node = Node::new();
    node.run(&["rollback"]).exits(2);
    for text in ["one", "two", "three"] {
        node.declare(&format!("files:\n  @HOST/a: {{content: {text}}}\n"));
        node.apply(0);
    }
    assert_eq!(node.json(&["rollback"], 0)["revision"], 2);
    node.run(&["rollback", "9"]).exits(2).says("9");
    let _agent = node.agent(&["site", "--poll", "50ms"]);
    node.ok(&["rollback", "1"]);
    node.write("a", "drift");
    node.wait_for_file("a", "one");
    assert!(notice(&node, "rolled-back").unwrap().contains("revision 3"));
    node.declare("files:\n  @HOST/a: {content: four}\n");
    node.wait_for_file("a", "four");
    wait_until("the revision to commit", || node.status()["revision"] == 4);
    assert_eq!(events(&node, "changed").len(), 6);
}

#[test]
fn a_revision_that_kills_the_agent_twice_is_rolled_back() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {content: old}\n");
    node.apply(0);
    node.declare("files:\n  @HOST/a: {content: new}\ncommands:\n  hang: {run: 'printf x >> @HOST/tries; sleep 600', creates: @HOST/never}\n");
    // A clean stop does not count against the revision.
    for (tries, killed) in [("x", false), ("xx", true), ("xxx", true)] {
        let agent = node.agent(&["site"]);
        node.wait_for_file("tries", tries);
        if killed { drop(agent) } else { agent.stop() }
    }
    let _agent = node.agent(&["site"]);
    assert!(wait_for("the rollback", || notice(&node, "rolled-back")).contains("interrupted twice"));
    wait_until("the first revision", || node.status()["ready"] == true && node.read("a").as_deref() == Some("old"));
    assert_eq!(node.read("tries").as_deref(), Some("xxx"));
}

const FAILS: &str = "checks:\n  never: {run: 'false', within: 0s}\n";

#[test]
fn a_rollback_brings_back_dropped_files_that_the_previous_revision_could_not_rebuild() {
    let node = Node::new();
    node.ok(&["kv", "set", "k", "value"]);
    node.declare("files:\n  @HOST/data: {mode: 600}\n  @HOST/k: {content: \"{{ kv('k') }}\"}\n");
    node.apply(0);
    node.write("data", "precious");
    node.ok(&["kv", "delete", "k"]);
    node.declare(FAILS);
    assert_eq!(line(&node.apply(1), "/data")["reverted"], true);
    assert_eq!([node.read("data"), node.read("k")], [Some("precious".into()), Some("value".into())]);
}

#[test]
fn a_revision_waits_while_a_resource_that_it_changes_is_paused() {
    let node = Node::new();
    node.declare(&guarded("good"));
    node.apply(0);
    node.ok(&["pause", "file:@HOST/config", "--for", "1h"]);
    node.declare(&guarded("bad"));
    node.run(&["apply", "site"]).exits(3).says("paused");
    node.ok(&["resume"]);
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
}

#[test]
fn a_revision_whose_own_key_fails_a_validation_is_rolled_back() {
    let site = |value: &str| {
        format!(
            "kv:\n  k: {{value: {value}}}\nfiles:\n  @HOST/a: {{content: \"{{{{ kv('k') }}}}\", validate: grep -q ok %s}}\n"
        )
    };
    let node = Node::new();
    node.declare(&site("ok"));
    node.apply(0);
    node.declare(&site("bad"));
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!((node.ok(&["kv", "get", "k"]), node.read("a")), ("ok\n".into(), Some("ok".into())));
}

#[test]
fn a_rollback_returns_to_what_was_replaced_and_not_to_what_was_left() {
    let node = Node::new();
    for step in ["one", "two", "rollback", "three", "rollback"] {
        if step == "rollback" {
            node.ok(&["rollback"]);
            assert_eq!(node.read("a").as_deref(), Some("one"));
        } else {
            node.declare(&format!("files:\n  @HOST/a: {{content: {step}}}\n"));
            node.apply(0);
        }
    }
}

#[test]
fn a_rollback_takes_back_a_command_s_output() {
    let site = |n: u8| {
        format!(
            "files:\n  @HOST/a: {{content: \"{{{{ output('command:g') }}}}\"}}\n\
             commands:\n  g: {{run: 'echo {n}; touch @HOST/g{n}', creates: @HOST/g{n}, undo: rm @HOST/g{n}}}\n"
        )
    };
    let node = Node::new();
    node.declare(&site(1));
    node.apply(0);
    node.declare(&(site(2) + FAILS));
    node.apply(1);
    assert_eq!((node.read("a").as_deref(), &node.status()["ready"]), (Some("1"), &true.into()));
}

#[test]
fn a_file_that_a_later_command_overwrites_is_put_right_in_the_same_apply() {
    let node = Node::new();
    node.declare(
        "files:\n  @HOST/a: {content: a}\ncommands:\n  c: {run: 'echo z > @HOST/a; touch @HOST/c', creates: @HOST/c}\n",
    );
    node.apply(0);
    assert_eq!(node.read("a").as_deref(), Some("a"));
}

#[test]
fn a_plan_names_the_readers_of_what_it_changes() {
    let site =
        |value: u8| format!("kv:\n  k: {{value: {value}}}\nfiles:\n  @HOST/a: {{content: \"{{{{ kv('k') }}}}\"}}\n");
    let node = Node::new();
    node.declare(&site(1));
    node.apply(0);
    node.declare(&site(2));
    node.run(&["plan", "site"]).exits(0).says("/a is planned with the present value of k");
}

#[test]
fn files_that_are_written_in_several_batches_at_once_notify_once_and_are_taken_back_whole() {
    const FILES: usize = 2_100;
    let node = Node::new();
    let site = |files: usize, check: &str| {
        let file =
            |index| format!("  @HOST/made/d{}/f{index}: {{content: '{index}', notify: command:told}}\n", index % 7);
        let rest = format!(
            "commands:\n  told: {{run: 'echo >>@HOST/told', on_notify: true}}\nchecks:\n  c: {{run: '{check}', within: 0s}}\n"
        );
        node.declare(&format!("files:\n  @HOST/stays:\n{}{rest}", (0..files).map(file).collect::<String>()));
    };
    site(0, "true");
    node.apply(0);
    site(FILES, "false");
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert!(!node.host("made").exists());

    node.write("told", "");
    site(FILES, "true");
    assert_eq!(node.apply(0)["summary"]["changed"], FILES + 1);
    assert!((0..FILES).all(|index| node.read(&format!("made/d{}/f{index}", index % 7)) == Some(index.to_string())));
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
    assert_eq!(node.read("told").unwrap(), "\n");

    site(0, "true");
    node.apply(0);
    assert!(!node.host("made").exists());
}
