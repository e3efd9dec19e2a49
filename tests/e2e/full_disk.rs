//! A full disk under the state directory, and under a revision's files.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::remotes::Hub;
use crate::supervised::Supervised;
use crate::support::{Node, Ran, wait_for, wait_until};
use crate::transactions::{events, notice};

/// A small tmpfs, unmounted when dropped.
pub struct Disk(PathBuf);

impl Disk {
    pub fn at(path: &Path, size: &str) -> Self {
        fs::create_dir_all(path).unwrap();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={size},mode=700"), "tmpfs"]).arg(path))
            .exits(0);
        Self(path.to_owned())
    }

    /// One disk for the node's state directory and its managed folder.
    pub fn shared(node: &Node, size: &str) -> [Self; 3] {
        let disk = Self::at(&node.dir.path().join("disk"), size);
        let [state, host] = [node.state(), node.host("")].map(|place| {
            let part = disk.0.join(place.file_name().unwrap());
            [&part, &place].iter().for_each(|path| fs::create_dir_all(path).unwrap());
            Ran::of(Command::new("mount").arg("--bind").arg(part).arg(&place)).exits(0);
            Self(place)
        });
        [state, host, disk]
    }

    pub fn fill(&self) {
        let mut filler = fs::OpenOptions::new().create(true).append(true).open(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_state_disk_refuses_changes_keeps_serving_and_recovers_by_itself() {
    let node = Node::new();
    let disk = Disk::at(&node.state(), "24m");
    node.declare("files:\n  @HOST/a: {content: right}\n");
    let agent = node.agent(&["site"]);
    node.wait_ready();
    wait_until("the mirror", || node.status()["mirror"]["pending"] == 0);
    disk.fill();
    // More than the database has room for within its own file, so the edit could not be kept.
    let edit = "a hand edit\n".repeat(400_000);
    node.replace("a", &edit);
    assert!(wait_for("the notice", || notice(&node, "store")).contains("full"));
    assert_eq!((node.read("a") == Some(edit), &node.status()["revision"]), (true, &1.into()));
    disk.free();
    node.wait_for_file("a", "right");
    wait_until("the notice to go", || notice(&node, "store").is_none());
    node.declare("files:\n  @HOST/a: {content: next}\n");
    node.wait_for_file("a", "next");
    agent.stop();
    node.ok(&["verify"]);
}

#[test]
fn a_revision_that_does_not_fit_in_the_database_is_taken_once_it_does() {
    let node = Node::new();
    let disk = Disk::at(&node.state(), "48m");
    node.declare("files:\n  @HOST/a: {content: old}\n");
    let _agent = node.agent(&["site", "--poll", "100ms"]);
    node.wait_ready();
    wait_until("the mirror", || node.status()["mirror"]["pending"] == 0);
    disk.fill();
    node.site_file("large", &"x".repeat(5 << 20));
    node.declare("files:\n  @HOST/a: {content: new}\n  @HOST/b: {source: large}\n");
    assert!(wait_for("the notice", || notice(&node, "site")).contains("no space for the revision"));
    assert_eq!(node.read("a").as_deref(), Some("old"));
    disk.free();
    node.wait_for_file("a", "new");
    node.wait_ready();
}

/// Files whose size cannot be known beforehand, since they read a key.
fn growing(count: usize) -> String {
    format!(
        "  '@HOST/f{{{{ item }}}}': {{for_each: '{{{{ range({count}) | list }}}}', \
         content: '{{{{ item }}}}{{{{ kv(\"k\", default=\"x\") * 100000 }}}}'}}\n"
    )
}

fn files(node: &Node) -> usize {
    fs::read_dir(node.host("")).unwrap().count()
}

#[test]
fn a_revision_that_cannot_fit_is_refused_and_one_that_fills_the_target_is_rolled_back() {
    let node = Node::new();
    let _disk = Disk::at(&node.host(""), "1m");
    node.declare("files:\n  @HOST/a: {content: old}\n");
    node.apply(0);
    node.site_file("large", &"x".repeat(2 << 20));
    node.declare("files:\n  @HOST/a: {content: new}\n  @HOST/b: {source: large}\n");
    node.run(&["plan", "site"]).exits(0).says("no space for the revision: it needs 2.00 MiB");
    node.run(&["apply", "site"]).exits(1).says("no space for the revision");
    assert_eq!(events(&node, "changed").len(), 1);

    node.declare(&format!("files:\n  @HOST/a: {{content: new}}\n{}", growing(20)));
    let report = node.apply(1);
    assert!(report["outcome"] == "rolled-back" && report["reason"].as_str().unwrap().contains("no space"), "{report}");
    assert_eq!((node.read("a").as_deref(), files(&node)), (Some("old"), 1));
}

#[test]
fn a_revision_that_fills_the_disk_of_the_database_undoes_itself_and_gives_the_space_back() {
    let fills = "commands: {fill: {run: 'cat /dev/zero > @HOST/filler', creates: @HOST/never}}\n";
    // The command has no `undo`, so the original has to come back in the room that was set aside.
    for (more, left) in [(growing(400), 1), (fills.to_owned(), 2)] {
        let node = Node::new();
        let _disk = Disk::shared(&node, "32m");
        let original = "an original\n".repeat(400_000);
        node.write("a", &original);
        node.declare("kv: {first: yes}\n");
        node.apply(0);
        node.declare(&format!("kv: {{first: yes}}\nfiles:\n  @HOST/a: {{content: new}}\n{more}"));
        assert_eq!(node.apply(1)["outcome"], "rolled-back");
        assert_eq!((node.read("a") == Some(original), files(&node)), (true, left));
        let database = fs::metadata(node.state().join("holdfast.redb")).unwrap().blocks() * 512;
        assert!(database < 8 << 20, "the database has grown to {database} bytes");
        node.declare("kv: {first: yes}\nfiles:\n  @HOST/fix: {content: new}\n");
        node.apply(0);
    }
}

#[test]
fn a_fix_gets_in_on_a_disk_that_something_else_has_filled() {
    let node = Node::new();
    let [.., disk] = &Disk::shared(&node, "32m");
    let mut agent = Supervised::new(&node);
    let first = agent.push("files:\n  @HOST/a: {content: old}\n");
    agent.wait_for_commit(&first);
    agent.wait_for_status("the mirror", |status| status["mirror"]["pending"] == 0);
    disk.fill();
    let fix = agent.push("files:\n  @HOST/a: {content: new}\n");
    agent.wait_for_commit(&fix);
    assert_eq!(node.read("a").as_deref(), Some("new"));
}

#[test]
fn a_fix_is_fetched_onto_a_full_disk_and_passes_its_lifeline() {
    let (hub, node) = (Hub::new(), Node::new());
    let [.., disk] = &Disk::shared(&node, "32m");
    let server = hub.ssh();
    let publish = |text| hub.publish(&node.expand(&format!("lifeline: 10s\nfiles:\n  @HOST/a: {{content: {text}}}\n")));
    publish("old");
    let _agent = node.agent(&server.args(&[&server.url, "--poll", "200ms"]));
    wait_until("the mirror", || node.status()["ready"] == true && node.status()["mirror"]["pending"] == 0);
    disk.fill();
    let fix = publish("new");
    wait_until("the fix", || node.status()["commit"] == fix);
    assert_eq!(node.read("a").as_deref(), Some("new"));
}

#[test]
fn a_revision_that_failed_on_a_full_disk_is_tried_again_when_there_is_room() {
    let node = Node::new();
    let [.., disk] = &Disk::shared(&node, "48m");
    node.declare("files:\n  @HOST/a: {content: old}\n");
    let _agent = node.agent(&["site", "--poll", "100ms"]);
    node.wait_ready();
    disk.fill();
    node.declare(&format!("files:\n  @HOST/a: {{content: new}}\n{}", growing(60)));
    wait_for("the rollback", || notice(&node, "rolled-back"));
    disk.free();
    wait_until("the revision", || node.status()["revision"] == 2);
    assert_eq!(files(&node), 61);
}

#[test]
fn a_file_that_cannot_be_repaired_does_not_keep_out_the_revision_that_makes_room() {
    let node = Node::new();
    let disk = Disk::at(&node.host(""), "1m");
    let file = "on_failure: keep\nfiles:\n  @HOST/a: {content: right}\n";
    node.declare(file);
    node.apply(0);
    fs::remove_file(node.host("a")).unwrap();
    disk.fill();
    node.declare(&format!("{file}commands:\n  tidy: {{run: 'rm @HOST/filler', unless: 'test ! -e @HOST/filler'}}\n"));
    node.run(&["apply", "site"]);
    node.apply(0);
    assert_eq!(node.read("a").as_deref(), Some("right"));
}

#[test]
fn a_dropped_file_comes_back_when_the_revision_fills_the_disk() {
    let node = Node::new();
    let _disk = Disk::shared(&node, "64m");
    let large = "x".repeat(6 << 20);
    node.site_file("large", &large);
    node.declare("kv: {first: yes}\nfiles:\n  @HOST/a: {source: large}\n");
    node.apply(0);
    node.declare("kv: {first: yes}\ncommands: {fill: {run: 'cat /dev/zero > @HOST/filler', creates: @HOST/never}}\n");
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert!(node.read("a") == Some(large));
}
