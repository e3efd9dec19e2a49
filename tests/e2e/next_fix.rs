//! Whatever the last revision or value did, the agent reaches the next one.

use rustix::process::Signal;

use crate::supervised::{Supervised, VERSION};
use crate::support::{Node, wait_until};
use crate::transactions::{events, line, notice};

fn site(text: &str, more: &str) -> String {
    format!("files:\n  @HOST/a: {{content: {text}}}\n{more}")
}

const HANGS: &str = "commands:\n  hang: {run: 'printf x >> @HOST/runs; sleep 600', creates: @HOST/never}\n";

fn on_first_commit<'a>(node: &'a Node, more: &str, cancel_after: &'static str) -> Supervised<'a> {
    let mut agent = Supervised::new(node);
    agent.cancel_after = cancel_after;
    let first = agent.push(&site("one", more));
    agent.wait_for_commit(&first);
    agent
}

#[test]
fn a_revision_that_was_cut_is_not_run_again_once_it_is_withdrawn() {
    for signal in [Signal::TERM, Signal::KILL] {
        let node = Node::new();
        let mut agent = on_first_commit(&node, "", "1h");
        agent.push(&site("two", HANGS));
        agent.wait_until("the command", || node.read("runs").as_deref() == Some("x"));
        agent.end(signal);
        agent.hub.work("push -qf ../site.git main~:main");
        agent.wait_for_status("revision 1", |it| it["ready"] == true && it["delivery"]["state"] == "applied");
        assert_eq!([node.read("a"), node.read("runs")], [Some("one".into()), Some("x".into())]);
        node.ok(&["apply"]);
        assert_eq!(node.read("runs").as_deref(), Some("x"));
    }
}

#[test]
fn a_revision_that_was_cut_waits_for_its_source_while_the_last_one_is_enforced() {
    let node = Node::new();
    let mut agent = on_first_commit(&node, "", "1h");
    agent.push(&site("two", HANGS));
    agent.wait_until("the command", || node.read("runs").as_deref() == Some("x"));
    agent.end(Signal::TERM);
    std::fs::rename(agent.hub.path("site.git"), agent.hub.path("away")).unwrap();
    agent.wait_for_status("revision 1", |it| it["ready"] == true && it["notices"][0]["topic"] == "fetch");
    assert_eq!([node.read("a"), node.read("runs")], [Some("one".into()), Some("x".into())]);
    std::fs::rename(agent.hub.path("away"), agent.hub.path("site.git")).unwrap();
    agent.wait_until("another try", || node.read("runs").as_deref() == Some("xx"));
}

#[test]
fn revisions_that_no_longer_load_after_an_upgrade_do_not_block_the_next() {
    let node = Node::new();
    let requires = format!("requires: '={VERSION}'\n");
    let mut agent = on_first_commit(&node, &requires, "1h");
    agent.push(&site("two", &format!("{requires}{HANGS}")));
    agent.wait_until("the command", || node.read("runs").is_some());
    agent.end(Signal::KILL);
    agent.change_version();
    agent.wait_for_notice("revision 1 no longer loads");
    agent.push(&site("bad", "checks: {never: {run: 'false', within: 0s}}\n"));
    agent.wait_for_notice("was rolled back");
    assert_eq!(node.read("a").as_deref(), Some("one"));
    let fix = agent.push(&site("three", ""));
    agent.wait_for_status("the fix", |it| it["commit"] == fix && it["notices"] == serde_json::json!([]));
    assert_eq!(node.read("a").as_deref(), Some("three"));
}

#[test]
fn only_a_newer_commit_that_the_node_may_take_cancels_a_command_that_hangs() {
    let node = Node::new();
    let mut agent = on_first_commit(&node, "", "100ms");
    let waits = "commands:\n  slow: {run: 'touch @HOST/started; until test -e @HOST/go; do sleep 0.05; done', creates: @HOST/go}\n";
    agent.push(&site("two", waits));
    agent.wait_until("the command", || node.read("started").is_some());
    // The second fetch of each commit shows that the agent has finished with the first.
    for other in [site("two", &format!("{waits}# a comment\n")), "not: a site".to_owned(), site("two", waits)] {
        for _ in 0..2 {
            let commit = agent.push(&other);
            agent.wait_until("the fetch", || has_fetched(&node, &commit));
        }
    }
    node.write("go", "");
    agent.wait_for_status("revision 2", |status| status["revision"] == 2);
    assert_eq!(events(&node, "failed").len(), 0);

    agent.push(&site("three", HANGS));
    agent.wait_until("the command", || node.read("runs").is_some());
    let fix = agent.push(&site("four", ""));
    agent.wait_for_commit(&fix);
    assert!(events(&node, "rolled-back")[0]["summary"].as_str().unwrap().contains("a newer revision was waiting"));
}

pub fn has_fetched(node: &Node, commit: &str) -> bool {
    let mut git = std::process::Command::new("git");
    git.arg("--git-dir").arg(node.state().join("git/site/cache.git")).args(["cat-file", "-e", commit]);
    git.output().unwrap().status.success()
}

#[test]
fn an_apply_cancels_a_repair_that_hangs() {
    let node = Node::new();
    node.write("never", "");
    node.declare(&site("one", HANGS));
    let _agent = node.agent(&["site", "--cancel-after", "100ms"]);
    node.wait_ready();
    std::fs::remove_file(node.host("never")).unwrap();
    node.wait_for_file("runs", "x");
    node.declare(&site("two", ""));
    node.apply(0);
    assert_eq!(node.read("a").as_deref(), Some("two"));
}

#[test]
fn a_panic_is_the_failure_of_its_resource() {
    let node = Node::new();
    let apply = |yaml: &str| {
        node.declare(yaml);
        let mut apply = node.command(&["apply", "site", "--json"]);
        crate::support::Ran::of(apply.env("HOLDFAST_TEST_FAULTS", "1")).exits(1).json()
    };
    let first = apply(&site("one", "  @HOST/panic-in-observe: {content: x}\n"));
    assert_eq!([&line(&first, "/a")["state"], &line(&first, "-observe")["state"]], ["changed", "failed"]);
    let second = apply(&site("two", "  @HOST/panic-in-apply: {content: x}\n"));
    assert!(second["outcome"] == "rolled-back" && second["reason"].to_string().contains("internal error"), "{second}");
    assert_eq!([node.read("a"), node.read("panic-in-apply")], [Some("one".into()), None]);
    let third =
        apply(&site("three", "links: {@HOST/panic-in-revert: {target: a}}\nchecks: {c: {run: 'false', within: 0s}}\n"));
    assert!(third["outcome"] == "failed" && third["warnings"].to_string().contains("could not be reverted"), "{third}");
    assert_eq!((node.read("a").as_deref(), notice(&node, "store")), (Some("one"), None));
}

#[test]
fn a_value_that_kills_the_agent_twice_is_set_aside_until_it_changes() {
    let node = Node::new();
    let reader =
        "  @HOST/k: {content: \"{{ kv('k', default='ok') }}\", validate: '! grep -q kill %s || kill -9 $PPID'}\n";
    let mut agent = on_first_commit(&node, reader, "1h");
    node.run(&["kv", "set", "k", "kill"]);
    agent.wait_for_status("it to be set aside", |status| status["troubled"].to_string().contains("set aside"));
    assert_eq!((agent.deaths, node.read("k").as_deref()), (2, Some("ok")));
    let next = agent.push(&site("two", reader));
    agent.wait_for_commit(&next);
    node.ok(&["kv", "set", "k", "better"]);
    agent.wait_for_status("the new value", |status| status["ready"] == true);
    assert_eq!((agent.deaths, node.read("k").as_deref()), (3, Some("better")));
}

#[test]
fn a_site_or_an_undo_that_kills_the_agent_twice_is_set_aside() {
    let node = Node::new();
    let mut agent = on_first_commit(&node, "", "1h");
    agent.push(&site("two", "  @HOST/abort-in-load: {}\n"));
    agent.wait_for_notice("set aside");
    assert_eq!(agent.deaths, 2);
    let kills = "commands: {c: {run: 'false', creates: @HOST/never, undo: 'kill -9 $PPID; sleep 5'}}\n";
    agent.push(&site("three", kills));
    agent.wait_for_notice("could not be reverted: it is set aside");
    agent.push(&site("four", "links: {@HOST/abort-in-revert: {target: a}}\nchecks: {c: {run: 'false', within: 0s}}\n"));
    agent.wait_for_notice("abort-in-revert could not be reverted: it is set aside");
    assert_eq!(agent.deaths, 6);
    let fix = agent.push(&site("five", "links: {@HOST/abort-in-revert: {target: a}}\n"));
    agent.wait_for_commit(&fix);
    assert_eq!(node.read("a").as_deref(), Some("five"));
}

#[test]
fn a_rollback_takes_back_the_first_output_of_a_command_that_stays() {
    let node = Node::new();
    let site = |text: &str, more: &str| {
        format!(
            "files:\n  @HOST/a: {{content: {text}, notify: [command:say]}}\n  \
             @HOST/said: {{content: \"{{{{ output('command:say') }}}}\"}}\n\
             commands:\n  say: {{run: 'echo word', on_notify: true}}\n{more}"
        )
    };
    node.write("a", "one");
    node.declare(&site("one", ""));
    node.apply(3);
    node.declare(&site("two", "checks: {c: {run: 'false', within: 0s}}\n"));
    node.apply(1);
    assert_eq!(line(&node.json(&["apply"], 3), "/said")["waits_for"][0], "command:say");
}

#[test]
fn a_slow_fight_between_a_file_and_its_notified_command_is_contested() {
    let node = Node::new();
    node.declare(
        "files:\n  @HOST/a: {content: ours, notify: [command:load]}\n\
         commands:\n  load: {run: 'sleep 0.6; printf theirs > @HOST/a', on_notify: true}\n",
    );
    let _agent = node.agent(&["site"]);
    wait_until("the fight to be seen", || node.status()["troubled"][0]["state"] == "contested");
    assert_eq!(events(&node, "contested").len(), 1);
}

#[test]
fn a_before_that_kills_the_agent_twice_is_set_aside() {
    let node = Node::new();
    let mut agent = on_first_commit(&node, "", "1h");
    agent.push(&site("two", "before: 'kill -9 $PPID; sleep 5'\n"));
    agent.wait_for_status("it to be set aside", |status| status["delivery"].to_string().contains("set aside"));
    assert_eq!((agent.deaths, node.read("a").as_deref()), (2, Some("one")));
}

#[test]
fn each_revision_that_kills_the_agent_is_given_up_while_none_is_in_force() {
    let node = Node::new();
    let mut agent = Supervised::new(&node);
    for (revision, text) in [(1, "one"), (2, "two")] {
        agent.push(&site(text, "commands: {c: {run: 'kill -9 $PPID; sleep 5', creates: @HOST/never}}\n"));
        agent.wait_for_notice(&format!("revision {revision} was rolled back"));
    }
    assert_eq!(agent.deaths, 4);
}

#[test]
fn a_revision_that_keeps_stopping_the_agent_is_put_off_and_not_failed() {
    let node = Node::new();
    node.declare("files:\n  @HOST/a: {content: old}\n");
    node.apply(0);
    let command = "printf x >>@HOST/tries; until test -e @HOST/go; do sleep 0.05; done";
    node.declare(&format!(
        "files:\n  @HOST/a: {{content: new}}\ncommands:\n  stop: {{run: '{command}; touch @HOST/done', creates: @HOST/done}}\n"
    ));
    for tries in ["x", "xx", "xxx", "xxxx"] {
        let agent = node.agent(&["site"]);
        node.wait_for_file("tries", tries);
        agent.stop();
    }
    let _agent = node.agent(&["site"]);
    wait_until("the wait", || node.status()["notices"].to_string().contains("was stopped 4 times"));
    assert_eq!([node.read("a"), node.read("tries")], [Some("old".into()), Some("xxxx".into())]);
    node.write("go", "");
    assert_eq!(node.apply(0)["outcome"], "applied");
    assert_eq!((node.read("a").as_deref(), &node.status()["notices"]), (Some("new"), &serde_json::json!([])));
}
