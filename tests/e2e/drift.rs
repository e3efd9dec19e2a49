//! The agent repairs what is done to its files, by events or without them.

use rustix::process::Signal;

use crate::files::{script, sh};
use crate::support::{Agent, Node, wait_until};

const SITE: &str = "files:\n  @HOST/a/b/f: {content: ours, mode: 640}\n";
const RUN: &str = "exec $HOLDFAST run $SITE --listen 127.0.0.1:0";

/// Runs each edit in turn, and waits until `look` prints what it did at first.
#[track_caller]
fn each_is_repaired(node: &Node, look: &str, edits: &[&str]) {
    node.wait_ready();
    let converged = sh(node, look);
    for edit in edits {
        sh(node, edit);
        wait_until(&format!("the repair of {edit}"), || sh(node, &format!("({look}) || true")) == converged);
    }
}

#[test]
fn edits_of_a_file_and_of_the_way_to_it_are_repaired() {
    let node = Node::new();
    node.declare(SITE);
    let _agent = node.agent(&["site"]);
    let edits = [
        "echo saved >new; mv new a/b/f",
        "echo saved again >new; mv new a/b/f",
        "chmod 666 a/b/f",
        "mv a away",
        "echo edit >>a/b/f",
        "mv a gone; mkdir -p a/b; rm -r gone",
        "touch -r a/b/f stamp; printf mine >a/b/f; touch -c -r stamp a/b/f",
        "ln -s elsewhere new; mv new a/b/f",
    ];
    each_is_repaired(&node, "cat a/b/f; stat -c %a a/b/f", &edits);
}

#[test]
fn links_lines_purges_and_what_a_command_creates_are_watched() {
    let node = Node::new();
    node.declare(
        "directories:\n  @HOST/d: {purge: true, mode: 750}
links:\n  @HOST/d/l: {target: ../real}
lines:\n  l: {path: '@HOST/d/l', line: ours}
commands:\n  c: {run: touch @HOST/made, creates: '@HOST/made'}\n",
    );
    let _agent = node.agent(&["site"]);
    let edits = [": >real", "touch d/junk", "chmod 700 d", "rm d/l", "mv d away", "rm made"];
    each_is_repaired(&node, "ls -A d; stat -c %a d; cat d/l; ls made", &edits);
}

#[test]
fn past_the_watch_limit_the_sysctl_is_named_and_drift_is_still_repaired() {
    for limit in ["max_inotify_watches", "max_inotify_instances"] {
        let node = Node::new();
        node.declare(SITE);
        // A user namespace has limits of its own, so the machine's stay as they are.
        let text = format!("echo 0 >/proc/sys/user/{limit}; {RUN}");
        let agent = Agent::start(script(&node, &["unshare", "--map-root-user"], &text), node.dir.path());
        let sysctl = limit.replace("max_inotify", "fs.inotify.max_user");
        wait_until("the warning", || agent.log().contains(&sysctl));
        each_is_repaired(&node, "cat a/b/f", &["printf mine >a/b/f", "mv a away"]);
    }
}

#[test]
fn after_an_overflow_the_sysctl_is_named_and_the_lost_edit_is_repaired() {
    let node = Node::new();
    node.declare(SITE);
    let agent = node.agent(&["site"]);
    node.wait_ready();
    sh(&node, "touch a/b/x a/b/y");
    agent.signal(Signal::STOP);
    let stopped = format!("cut -d' ' -f3 /proc/{}/task/*/stat | sort -u", agent.child.id());
    wait_until("the agent to stop", || sh(&node, &format!("({stopped}) || true")) == "T\n");
    let queue: usize = sh(&node, "cat /proc/sys/fs/inotify/max_queued_events").trim().parse().unwrap();
    for name in ["a/b/x", "a/b/y"].into_iter().cycle().take(queue + 1) {
        rustix::fs::chmod(node.host(name), rustix::fs::Mode::RUSR).unwrap();
    }
    node.write("a/b/f", "lost");
    agent.signal(Signal::CONT);
    node.wait_for_file("a/b/f", "ours");
    wait_until("the warning", || agent.log().contains("fs.inotify.max_queued_events"));
}

#[test]
fn a_bind_mounted_file_and_a_disk_that_is_mounted_late_are_watched() {
    let node = Node::new();
    node.declare(&format!("{SITE}  @HOST/hosts: {{content: ours}}\n"));
    let text = format!("mkdir outside; touch outside/real hosts; mount --bind outside/real hosts; {RUN}");
    let agent = Agent::start(script(&node, &["unshare", "--mount"], &text), node.dir.path());
    let inside = |line: &str| format!("nsenter --mount --target {} sh -ec '{line}'", agent.child.id());
    let edits = ["echo edit >@HOST/hosts", "mount -t tmpfs none @HOST/a", "echo edit >@HOST/a/b/f"].map(inside);
    each_is_repaired(&node, &inside("cat @HOST/hosts @HOST/a/b/f"), &edits.each_ref().map(String::as_str));
}
