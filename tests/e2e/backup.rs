//! Backup, verify, restore and compact, and what happens to a damaged database.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::http::Http;
use crate::support::{Node, Ran};

const SITE: &str = r#"
files:
  "@HOST/etc/motd": {content: "welcome\n", mode: 0640}
  "@HOST/etc/port": {content: "{{ kv('port') }}"}
  "@HOST/etc/large": {source: large.txt}
links:
  "@HOST/motd": {target: etc/motd}
"#;

fn large() -> String {
    (0..40_000).map(|line| format!("line {line}\n")).collect()
}

fn converged() -> Node {
    let node = Node::new();
    node.declare(SITE);
    node.site_file("large.txt", &large());
    node.ok(&["kv", "set", "port", "8080"]);
    node.apply(0);
    node
}

fn database(node: &Node) -> PathBuf {
    node.state().join("holdfast.redb")
}

#[test]
fn restore_then_apply_rebuilds_a_blank_host_with_the_site_gone() {
    let node = converged();
    node.ok(&["backup", "copy.redb"]);
    assert!(node.status()["last_backup"].is_string());
    for gone in [node.site(), node.state(), node.host("")] {
        fs::remove_dir_all(gone).unwrap();
    }
    node.ok(&["restore", "copy.redb"]);
    assert_eq!(node.json(&["apply"], 0)["summary"]["changed"], 4);
    assert_eq!([node.read("motd"), node.read("etc/port")], [Some("welcome\n".into()), Some("8080".into())]);
    assert!(node.read("etc/large") == Some(large()));
    assert_eq!(node.json(&["apply"], 0)["summary"]["changed"], 0);
}

#[test]
fn backup_verify_and_compact_work_while_the_agent_writes() {
    let node = converged();
    let agent = node.agent(&[]);
    node.wait_ready();
    let (http, done) = (Http::control(&node), AtomicBool::new(false));
    let count = |round: u32| {
        ["first", "second"].map(|key| http.send("PUT", &format!("/v1/kv/{key}"), round.to_string()).is(200))
    };
    count(0);
    let commands = [&["backup", "copy.redb"][..], &["compact"], &["verify"]];
    let ran = std::thread::scope(|scope| {
        scope.spawn(|| (1..).take_while(|_| !done.load(SeqCst)).for_each(|round| drop(count(round))));
        let ran = commands.map(|command| node.run(command));
        done.store(true, SeqCst);
        ran
    });
    ran.into_iter().for_each(|ran| drop(ran.exits(0)));
    node.write("etc/motd", "drift");
    node.wait_for_file("etc/motd", "welcome\n");
    agent.stop();

    node.run(&["verify", "copy.redb"]).exits(0).says("sound");
    node.ok(&["restore", "copy.redb", "--force"]);
    let [first, second] = ["first", "second"].map(|key| node.ok(&["kv", "get", key]).trim().parse::<u32>().unwrap());
    assert!(first == second || first == second + 1, "{first} and {second} were never stored together");
}

#[test]
fn a_backup_passes_through_standard_output_and_input() {
    let (node, other) = (converged(), Node::new());
    let mut backup = node.command(&["backup", "-"]).stdout(std::process::Stdio::piped()).spawn().unwrap();
    Ran::of(other.command(&["restore", "-"]).stdin(backup.stdout.take().unwrap())).exits(0);
    assert!(backup.wait().unwrap().success());
    assert_eq!(other.ok(&["kv", "get", "port"]), "8080\n");
}

#[test]
fn a_refused_restore_leaves_the_live_file_alone() {
    let node = converged();
    node.ok(&["backup", "copy.redb"]);
    let (whole, live) = (fs::read(node.dir.path().join("copy.redb")).unwrap(), fs::read(database(&node)).unwrap());
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for bytes in [&[][..], &whole[..whole.len() / 2], &flipped, large().as_bytes()] {
        fs::write(node.dir.path().join("bad.redb"), bytes).unwrap();
        node.run(&["verify", "bad.redb"]).exits(1).says("bad.redb is damaged");
        node.run(&["restore", "bad.redb", "--force"]).exits(2).says("bad.redb is damaged");
    }
    node.run(&["restore", "missing.redb", "--force"]).exits(2).says("missing.redb");
    node.run(&["restore", "copy.redb"]).exits(2).says("--force");
    assert!(fs::read(database(&node)).unwrap() == live);

    let _agent = node.agent(&[]);
    let refused = node.run(&["restore", "copy.redb", "--force"]).says("agent");
    assert_ne!(refused.code, Some(0));
}

#[test]
fn a_damaged_database_is_reported_drops_nothing_and_is_cured_by_a_restore() {
    let node = converged();
    node.ok(&["backup", "copy.redb"]);
    let mut zeroed = fs::read(database(&node)).unwrap();
    zeroed[4096..].fill(0);
    node.declare("files: {'@HOST/other': {content: x}}");
    for bytes in [Vec::new(), zeroed] {
        fs::write(database(&node), &bytes).unwrap();
        for command in [&["apply", "site"][..], &["status"], &["verify"], &["run", "--listen", "127.0.0.1:0"]] {
            node.run(command).exits(1).says("is damaged").says("holdfast restore");
        }
        assert!(fs::read(database(&node)).unwrap() == bytes);
        assert_eq!([node.read("etc/motd"), node.read("other")], [Some("welcome\n".into()), None]);
    }
    let replaced = node.json(&["restore", "copy.redb"], 0)["replaced"].clone();
    assert!(fs::exists(replaced.as_str().unwrap()).unwrap());
    assert_eq!(node.json(&["apply"], 0)["summary"]["changed"], 0);
}

#[test]
fn no_version_is_issued_twice_however_often_one_backup_is_restored() {
    let node = Node::new();
    let set = |value: &str| node.json(&["kv", "set", "key", value], 0)["version"].as_u64().unwrap();
    let mut issued = vec![set("in the backup")];
    node.ok(&["backup", "copy.redb"]);
    for lose_the_file in [false, false, true] {
        let stale = set("after the backup");
        if lose_the_file {
            fs::remove_file(database(&node)).unwrap();
        }
        node.ok(&["restore", "copy.redb", "--force"]);
        issued.extend([stale, set("after the restore")]);
        node.run(&["kv", "set", "key", "late", "--if-version", &stale.to_string()]).exits(1);
    }
    assert_eq!(issued.iter().collect::<std::collections::BTreeSet<_>>().len(), issued.len(), "{issued:?}");
}

#[test]
fn a_node_whose_key_is_lost_waits_until_it_is_given_a_new_one() {
    let node = Node::new();
    node.declare(r#"files: {"@HOST/password": {content: "{{ secret('db') }}"}}"#);
    let set_secret = |key: &str| {
        node.site_file("secrets/recipients", key);
        fs::write(node.dir.path().join("clear"), "hunter2").unwrap();
        let clear = fs::File::open(node.dir.path().join("clear")).unwrap();
        Ran::of(node.command(&["secret", "set", "db"]).current_dir(node.site()).stdin(clear)).exits(0);
    };
    set_secret(&node.ok(&["secret", "key"]));
    node.apply(0);
    node.run(&["secret", "key", "--new"]).exits(2);
    node.run(&["backup", "copy.redb"]).exits(0).says("node.key");
    fs::remove_dir_all(node.state()).unwrap();
    fs::remove_file(node.host("password")).unwrap();

    node.run(&["restore", "copy.redb"]).exits(0).says("node.key");
    node.run(&["apply"]).exits(3);
    node.run(&["secret", "key"]).exits(1).says("--new");
    set_secret(&node.ok(&["secret", "key", "--new"]));
    node.apply(0);
    assert_eq!(node.read("password").as_deref(), Some("hunter2"));
    node.ok(&["verify"]);
}
