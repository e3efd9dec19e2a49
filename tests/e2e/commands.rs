//! Commands and checks.

use rustix::process::Signal;

use crate::files::sh;
use crate::support::{Node, wait_for, wait_until};

pub fn alive(pid: &str) -> bool {
    std::fs::read_to_string(format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "))
}

#[test]
fn guards_and_notifications_decide_what_runs_and_a_second_apply_runs_nothing() {
    let node = Node::new();
    node.declare(
        "files:
  @HOST/f: {content: x, notify: ['command:told']}
commands:
  made: {run: 'echo made >>log; touch a', cwd: '@HOST', creates: a}
  follows: {run: 'echo follows >>log; touch b', cwd: '@HOST', only_if: test -e a, unless: test -e b}
  never: {run: 'echo never >>log', cwd: '@HOST', only_if: 'false'}
  told: {run: [sh, -c, 'echo \"$0\" $WORD >>log', '$(id)'], cwd: '@HOST', env: {WORD: told}, on_notify: true}
",
    );
    node.ok(&["plan", "site"]);
    assert_eq!(sh(&node, "ls -A; apply; apply; sort log"), "$(id) told\nfollows\nmade\n");
}

#[test]
fn a_command_without_a_guard_is_refused() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'touch @HOST/f'}\n");
    node.run(&["apply", "site"]).exits(2).says("would run on every apply");
}

#[test]
fn a_command_that_its_guard_still_calls_for_has_failed() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'echo ran >>@HOST/log', unless: 'false'}\n");
    assert_eq!(node.apply(1)["summary"]["failed"], 1);
    assert_eq!(node.read("log").unwrap(), "ran\n");
}

#[test]
fn undo_runs_when_a_command_is_dropped() {
    let node = Node::new();
    node.declare("files:\n  @HOST/f:\ncommands:\n  c: {run: touch a, cwd: '@HOST', creates: a, undo: mv a undone}\n");
    node.apply(0);
    node.declare("files:\n  @HOST/f:\n");
    assert_eq!(sh(&node, "apply; ls"), "f\nundone\n");
}

#[test]
fn a_plan_shows_that_a_renamed_command_runs_again_after_its_undo() {
    let node = Node::new();
    let commands = "commands:
  made-NAME: {run: touch a, cwd: '@HOST', creates: a, undo: rm a}
  asked-NAME: {run: touch b, cwd: '@HOST', only_if: 'true', unless: test -e b, undo: rm b}
  alone-NAME: {run: touch c, cwd: '@HOST', only_if: test ! -e c, undo: rm c}
  stays-NAME: {run: touch d, cwd: '@HOST', creates: d}
  waits-NAME: {run: touch e, cwd: '@HOST', only_if: test -e flag, creates: e, undo: rm e}
";
    node.declare(&commands.replace("NAME", "old"));
    sh(&node, "touch flag; apply; rm flag");
    node.declare(&commands.replace("NAME", "new"));
    for verb in ["plan", "apply"] {
        let ran = node.run(&[verb, "site"]).says("made-new").says("asked-new").says("alone-new");
        assert!(!ran.out.contains("stays-new") && !ran.out.contains("waits-new"), "{}", ran.out);
    }
}

#[test]
fn a_timeout_fails_the_command() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'sleep 600 & wait', creates: '@HOST/f', timeout: 200ms}\n");
    node.run(&["apply", "site"]).exits(1).says("timed out after 200ms");
}

#[test]
fn a_commands_processes_end_when_holdfast_is_stopped_or_killed() {
    for signal in [Signal::TERM, Signal::KILL] {
        let node = Node::new();
        node.declare("commands:\n  c: {run: 'sleep 600 & echo $! >new; mv new pid; wait', cwd: '@HOST', creates: f}\n");
        let agent = node.agent(&["site"]);
        let pid = wait_for("the command to start", || node.read("pid"));
        assert!(alive(&pid));
        agent.signal(signal);
        wait_until("the command's child to end", || !alive(&pid));
    }
}

#[test]
fn a_command_does_not_inherit_the_agents_line_to_systemd() {
    let node = Node::new();
    node.declare("commands:\n  c: {run: 'echo ${NOTIFY_SOCKET-unset} >@HOST/f', creates: '@HOST/f'}\n");
    assert_eq!(sh(&node, "export NOTIFY_SOCKET=@HOST/socket; apply; cat f"), "unset\n");
}

#[test]
fn a_check_is_given_time_to_pass_and_is_probed_again_by_the_agent() {
    let node = Node::new();
    let probe = "echo >>@HOST/tries; test $(wc -l <@HOST/tries) -ge 3 -a ! -e @HOST/down";
    node.declare(&format!("checks:\n  c: {{run: '{probe}', within: 60s, every: 200ms}}\n"));
    node.apply(0);
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    node.write("down", "");
    wait_until("the check to fail", || node.status()["ready"] == false);
    sh(&node, "rm down");
    node.wait_ready();
}

#[test]
fn guards_are_asked_side_by_side_and_a_change_discards_their_answers() {
    let node = Node::new();
    // Neither guard answers until the other has started.
    let meets = |own: &str, other: &str| {
        format!("{{run: 'false', cwd: '@HOST', unless: 'touch {own}; until test -e {other}; do sleep 0.01; done'}}")
    };
    node.declare(&format!(
        "commands:
  first: {{run: 'false', unless: 'true'}}
  left: {}
  right: {}
  due: {{run: 'rm done; touch ran', cwd: '@HOST', unless: 'until test -e asked; do sleep 0.01; done; test -e ran'}}
  later: {{run: 'echo again >done', cwd: '@HOST', unless: 'test -e done && touch asked'}}
",
        meets("left", "right"),
        meets("right", "left")
    ));
    node.write("done", "");
    assert_eq!(node.apply(0)["summary"]["changed"], 2);
    assert_eq!(node.read("done").unwrap(), "again\n");
}

#[test]
fn a_guard_that_waits_for_an_earlier_command_does_not_hold_it_up() {
    let node = Node::new();
    node.declare(
        "commands:
  first: {run: 'false', unless: 'true'}
  start: {run: touch up, cwd: '@HOST', creates: up}
  use: {run: touch used, cwd: '@HOST', unless: 'until test -e up; do sleep 0.01; done; test -e used'}
",
    );
    assert_eq!(node.apply(0)["summary"]["changed"], 2);
}

#[test]
fn a_guard_that_calls_for_a_run_beside_others_is_asked_again_alone() {
    let node = Node::new();
    node.declare(
        "commands:
  first: {run: 'false', unless: 'true'}
  upset: {run: touch ran, cwd: '@HOST', unless: 'test -e asked || ! touch asked'}
  last: {run: 'false', unless: 'true'}
",
    );
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
    assert_eq!((node.read("asked").is_some(), node.read("ran")), (true, None));
}

#[test]
fn an_only_if_that_fails_with_an_error_beside_others_is_asked_again_alone() {
    for failure in ["exit 100", "echo the lock is taken >&2; exit 1"] {
        let node = Node::new();
        node.declare(&format!(
            "commands:
  first: {{run: 'false', unless: 'true'}}
  upset: {{run: touch ran, cwd: '@HOST', only_if: 'test -e asked || {{ touch asked; {failure}; }}; test ! -e ran'}}
  last: {{run: 'false', unless: 'true'}}
"
        ));
        assert_eq!(node.apply(0)["summary"]["changed"], 1, "{failure}");
    }
}
