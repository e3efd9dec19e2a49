//! A full disk under the state directory, and under a revision's files.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::support::{Node, Ran, wait_for, wait_until};
use crate::transactions::notice;

/// A small tmpfs, unmounted when dropped.
struct Disk(PathBuf);

impl Disk {
    fn at(path: &Path, size: &str) -> Self {
        fs::create_dir_all(path).unwrap();
        Ran::of(Command::new("mount").args(["-t", "tmpfs", "-o", &format!("size={size},mode=700"), "tmpfs"]).arg(path))
            .exits(0);
        Self(path.to_owned())
    }

    fn fill(&self) {
        let mut filler = fs::OpenOptions::new().create(true).append(true).open(self.0.join("filler")).unwrap();
        let error = std::io::copy(&mut std::io::repeat(1), &mut filler).unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
    }

    fn free(&self) {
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
    node.write("a", &edit);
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
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    wait_until("the mirror", || node.status()["mirror"]["pending"] == 0);
    disk.fill();
    node.site_file("large", &"x".repeat(5 << 20));
    node.declare("files:\n  @HOST/a: {content: new}\n  @HOST/b: {source: large}\n");
    wait_for("the notice", || notice(&node, "store"));
    assert_eq!(node.read("a").as_deref(), Some("old"));
    disk.free();
    node.wait_for_file("a", "new");
    node.wait_ready();
}

#[test]
fn a_revision_that_fills_the_target_is_rolled_back() {
    let node = Node::new();
    let _disk = Disk::at(&node.host(""), "1m");
    node.declare("files:\n  @HOST/a: {content: old}\n");
    node.apply(0);
    node.site_file("large", &"x".repeat(2 << 20));
    node.declare("files:\n  @HOST/a: {content: new}\n  @HOST/b: {source: large}\n");
    let report = node.apply(1);
    assert!(report["outcome"] == "rolled-back" && report["reason"].as_str().unwrap().contains("no space"), "{report}");
    assert_eq!((node.read("a").as_deref(), fs::read_dir(node.host("")).unwrap().count()), (Some("old"), 1));
}
