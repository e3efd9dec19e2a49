//! `mirror.git` as the binary leaves it, and its pushes to real servers.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::remotes::{Hub, git};
use crate::support::{Node, wait_until};

const SITE: &str = "files:\n  '@HOST/a': {content: the first text}\n  '@HOST/b': {content: the second text}\n";

fn mirror(node: &Node, args: &str) -> String {
    git(&node.state().join("mirror.git"), args)
}

fn commits_about(node: &Node, name: &str) -> usize {
    let id = format!("file:{}", node.host(name).display());
    mirror(node, "log --format=%s").lines().filter(|subject| subject.contains(&id)).count()
}

#[test]
fn apply_returns_with_the_state_as_found_and_a_commit_for_each_change_and_then_commits_nothing() {
    let node = Node::new();
    node.write("a", "what was there");
    node.declare(SITE);
    node.apply(0);

    mirror(&node, "fsck --strict");
    assert_eq!(mirror(&node, "symbolic-ref HEAD"), "refs/heads/state/test-node");
    assert_eq!(mirror(&node, "log --reverse --format=%s").lines().next(), Some("State as found"));
    assert_eq!((commits_about(&node, "a"), commits_about(&node, "b")), (1, 1));
    let report = mirror(&node, "show HEAD:node.yaml");
    assert!(["revision: 1", "ready: true", "state: applied"].iter().all(|line| report.contains(line)), "{report}");
    let log = mirror(&node, "log -p");
    assert!(!log.contains("first text") && !log.contains("what was there"), "{log}");

    let tip = mirror(&node, "rev-parse HEAD");
    node.apply(0);
    assert_eq!(mirror(&node, "rev-parse HEAD"), tip);
}

#[test]
fn a_repair_commits_the_drift_and_its_undoing() {
    let node = Node::new();
    node.declare(SITE);
    node.apply(0);
    let declared = mirror(&node, "rev-parse HEAD:modules");
    let _agent = node.agent(&["site"]);
    node.wait_ready();

    fs::write(node.host("edit"), "by hand").and_then(|()| fs::rename(node.host("edit"), node.host("a"))).unwrap();
    wait_until("the repair's commit", || commits_about(&node, "a") == 2);
    let repair = mirror(&node, "log -1 --format=%H --grep=repaired");
    assert_eq!(mirror(&node, &format!("rev-parse {repair}:modules")), declared);
    assert_ne!(mirror(&node, &format!("rev-parse {repair}~:modules")), declared);
}

#[test]
fn a_large_apply_commits_per_module_and_a_dropped_resource_leaves_the_mirror() {
    let node = Node::new();
    node.declare("files:\n  '@HOST/{{ item }}': {content: x, for_each: '{{ range(700) | list }}'}\n");
    node.apply(0);
    assert_eq!(mirror(&node, "log --format=%s --grep=^Module.main"), "Module main: 700 changes");

    node.declare(SITE);
    node.apply(0);
    assert_eq!(mirror(&node, "grep -h ^file: HEAD").lines().count(), 2);
    mirror(&node, "fsck --strict");
}

#[test]
fn a_deleted_mirror_comes_back_and_one_that_cannot_be_written_delays_nothing() {
    let node = Node::new();
    node.declare(SITE);
    node.apply(0);
    let (state, path) = (mirror(&node, "rev-parse HEAD:modules"), node.state().join("mirror.git"));
    fs::remove_dir_all(&path).unwrap();
    node.apply(0);
    assert_eq!(mirror(&node, "rev-parse HEAD:modules"), state);

    // Not even root can write to an immutable directory.
    fs::remove_dir_all(&path).unwrap();
    fs::create_dir(&path).unwrap();
    let dir = fs::File::open(&path).unwrap();
    let flags = rustix::fs::ioctl_getflags(&dir).unwrap();
    rustix::fs::ioctl_setflags(&dir, flags | rustix::fs::IFlags::IMMUTABLE).unwrap();
    node.write("a", "drift");
    let ran = node.run(&["apply", "site"]);
    rustix::fs::ioctl_setflags(&dir, flags).unwrap();
    ran.exits(0).says("cannot write the mirror");
    assert_eq!(node.read("a").unwrap(), "the first text");

    node.apply(0);
    assert_eq!(commits_about(&node, "a"), 1);
    mirror(&node, "fsck --strict");
}

fn push_error(node: &Node) -> String {
    node.status()["mirror"]["push"]["error"].as_str().unwrap_or_default().to_owned()
}

#[track_caller]
fn wait_pushed(node: &Node, hub: &Hub) {
    wait_until("the remote to have the mirror's tip", || {
        let status = node.status();
        let tip = hub.bare("for-each-ref --format=%(objectname)");
        let is_idle = status["mirror"]["pending"] == 0 && status["mirror"]["push"]["behind"] == false;
        status["ready"] == true && is_idle && !tip.is_empty() && mirror(node, "rev-parse HEAD") == tip
    });
}

#[test]
fn a_push_that_the_server_refuses_is_noticed_and_tried_again() {
    let (hub, node) = (Hub::new(), Node::new());
    let (server, hook) = (hub.ssh(), hub.path("site.git/hooks/pre-receive"));
    fs::write(&hook, "#!/bin/sh\necho closed for the day >&2\nexit 1\n").unwrap();
    fs::set_permissions(&hook, fs::Permissions::from_mode(0o755)).unwrap();
    node.declare(SITE);
    let _agent = node.agent(&server.args(&["site", "--push", &server.url]));

    wait_until("the refusal", || push_error(&node).contains("closed for the day"));
    assert!(push_error(&node).lines().next().unwrap().ends_with("(pre-receive hook declined)"));
    fs::remove_file(hook).unwrap();
    wait_pushed(&node, &hub);
    assert_eq!(hub.bare("for-each-ref --format=%(refname)"), "refs/heads/state/test-node");
}

#[test]
fn a_node_that_lost_its_mirror_or_its_whole_state_goes_on_from_the_remotes_tip() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    hub.bare("config receive.denyNonFastForwards true");
    hub.bare("config receive.fsckObjects true");
    node.declare(SITE);
    let mut commits = 0;
    for lost in [None, Some(node.state().join("mirror.git")), Some(node.state())] {
        lost.map(fs::remove_dir_all).transpose().unwrap();
        node.write("a", "drift");
        node.apply(0);
        let agent = node.agent(&server.args(&["site", "--push", &server.url]));
        wait_pushed(&node, &hub);
        agent.stop();
        let now = hub.bare("rev-list --count state/test-node").parse().unwrap();
        assert!(now > std::mem::replace(&mut commits, now));
        mirror(&node, "fsck --strict");
    }
    hub.bare("fsck --strict");
}

#[test]
fn a_second_machine_with_one_name_says_so_until_the_first_is_forgotten() {
    let (hub, first, second) = (Hub::new(), Node::new(), Node::new());
    let server = hub.ssh();
    let args = server.args(&["site", "--push", &server.url]);
    first.declare(SITE);
    let agent = first.agent(&args);
    wait_pushed(&first, &hub);
    agent.stop();
    let tip = hub.bare("rev-parse state/test-node");

    second.declare(SITE);
    let _agent = second.agent(&args);
    wait_until("the clash", || push_error(&second).contains("two machines are named test-node"));
    second.run(&["status"]).says("two machines");
    assert_eq!(hub.bare("rev-parse state/test-node"), tip);

    second.ok(&["fleet", "forget", "test-node"]);
    wait_pushed(&second, &hub);
}
