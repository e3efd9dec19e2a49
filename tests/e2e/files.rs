//! Files, directories, trees and links, applied once.

use std::io::{BufRead, BufReader, Write};
use std::process::Command;

use sha2::{Digest, Sha256};

use crate::support::{HOLDFAST, Node, Ran};

/// A script that runs in the managed folder and stops at its first error. In it, `apply` applies the site.
pub fn script(node: &Node, before: &[&str], text: &str) -> Command {
    let text = format!("apply() {{ \"$HOLDFAST\" apply \"$SITE\" >&2; }}\n{}", node.expand(text));
    let argv = [before, &["sh", "-ec", &text]].concat();
    let mut command = Command::new(argv[0]);
    command.args(&argv[1..]).current_dir(node.host("")).env("HOLDFAST", HOLDFAST).env("SITE", node.site());
    command.env("HOLDFAST_STATE_DIR", node.state()).env("HOLDFAST_NODE", &node.name);
    command
}

#[track_caller]
pub fn sh(node: &Node, text: &str) -> String {
    Ran::of(&mut script(node, &[], text)).exits(0).out
}

/// Runs a script whose mounts nobody else sees.
#[track_caller]
pub fn with_mounts(node: &Node, text: &str) -> Ran {
    Ran::of(&mut script(node, &["unshare", "--mount"], text)).exits(0)
}

#[test]
fn modes_are_octal_however_typed_and_defaults_ignore_the_umask() {
    let node = Node::new();
    node.declare(
        "files:
  @HOST/a: {mode: 644}
  @HOST/b: {mode: 0644}
  @HOST/new/c: {content: x}
  @HOST/secret: {content: x, sensitive: true}
",
    );
    let modes = sh(&node, "printf x >secret; umask 077; apply; stat -c %a a b new new/c secret");
    assert_eq!(modes, "644\n644\n755\n644\n600\n");
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
}

#[test]
fn a_bind_mounted_file_is_written_in_place_and_the_event_says_so() {
    let node = Node::new();
    node.declare("files: {\"@HOST/hosts\": {content: \"new\\n\"}}");
    let text = "echo old and longer >real; touch hosts; mount --bind real hosts; apply; cat real; ls -A";
    assert_eq!(with_mounts(&node, text).out, "new\nhosts\nreal\n");
    node.run(&["history", "--json"]).exits(0).says("not atomic");
}

#[test]
fn an_acl_a_capability_and_other_attributes_survive_new_content_and_its_drop() {
    let node = Node::new();
    let look = "stat -c '%a %u:%g' f; getfattr -d -m - f | sort";
    sh(&node, "echo old >f; chown 12:34 f; setfacl -m u:56:r f; setfattr -n user.a -v b f; setcap cap_net_raw+ep f");
    let before = sh(&node, look);
    for (site, content) in [("{\"@HOST/f\": {content: new}}", "new"), ("{\"@HOST/other\": {}}", "old\n")] {
        node.declare(&format!("files: {site}"));
        node.ok(&["apply", "site", "--replace"]);
        assert_eq!((node.read("f").unwrap(), sh(&node, look)), (content.into(), before.clone()));
    }
}

#[test]
fn a_full_disk_leaves_the_old_file_whole_is_named_and_converges_once_there_is_room() {
    let node = Node::new();
    // The size of a content that reads a key is not known beforehand, so the write is really tried.
    node.declare("files: {\"@HOST/disk/f\": {content: \"{{ kv('k', default='x') * 600000 }}\"}}");
    let text =
        "mkdir disk; mount -t tmpfs -o size=1m none disk; echo old >disk/f; head -c 800000 /dev/zero >disk/filler
                apply || echo exit $?; cat disk/f; ls -A disk; rm disk/filler; apply; wc -c <disk/f";
    let ran = with_mounts(&node, text).says(&node.expand("no space is left on the disk mounted at @HOST/disk"));
    assert_eq!(ran.out, "exit 1\nold\nf\nfiller\n600000\n");
}

#[test]
fn a_fifo_a_directory_or_a_device_in_the_way_is_named() {
    for (setup, named) in [("mkfifo f", "a FIFO"), ("mkdir f", "a directory"), ("mknod f c 1 3", "a device")] {
        let node = Node::new();
        node.declare("files: {\"@HOST/f\": {content: x}}");
        sh(&node, setup);
        node.run(&["apply", "site"]).exits(1).says(named);
    }
}

#[test]
fn a_link_that_another_user_placed_is_not_written_through() {
    let node = Node::new();
    sh(
        &node,
        "mkdir private home; echo safe >private/f; ln -s ../private home/dir; ln -s ../private/f home/f; chown -hR 12 home",
    );
    node.declare("files: {\"@HOST/home/f\": {content: x}}");
    node.apply(0);
    node.declare("files: {\"@HOST/home/f\": {content: x}, \"@HOST/home/dir/f\": {content: x}}");
    node.run(&["apply", "site"]).exits(1).says("another user could have placed");
    assert_eq!(sh(&node, "cat private/f home/f"), "safe\nx");
}

#[test]
fn content_that_does_not_validate_never_lands() {
    let node = Node::new();
    for (content, code) in [("good", 0), ("bad", 1)] {
        node.declare(&format!("files: {{\"@HOST/f\": {{content: {content}, validate: grep -q good %s}}}}"));
        node.apply(code);
        assert_eq!(sh(&node, "cat f; ls -A"), "goodf\n");
    }
}

#[test]
fn a_tree_is_copied_purged_and_taken_away_again() {
    let node = Node::new();
    node.declare(
        "directories:\n  @HOST/d: {source: tree, purge: true, owner: daemon}\nfiles:\n  @HOST/d/own: {content: x}\n",
    );
    node.site_file("tree/bin/tool", "{{ not a template }}");
    sh(
        &node,
        "chmod 755 $SITE/tree/bin $SITE/tree/bin/tool; ln -s /nowhere $SITE/tree/l; mkdir -p d/bin d/old; touch d/bin/junk d/old/junk",
    );
    node.apply(0);
    let listing = "find d -mindepth 1 -printf '%P %m %u %l\\n' | sort";
    assert_eq!(sh(&node, listing), "bin 755 daemon \nbin/tool 755 daemon \nl 777 daemon /nowhere\nown 644 root \n");
    assert_eq!(node.read("d/bin/tool").unwrap(), "{{ not a template }}");
    assert_eq!(node.apply(0)["summary"]["changed"], 0);

    node.declare("files:\n  @HOST/d/own: {content: x}\n");
    node.apply(0);
    assert_eq!(sh(&node, listing), "bin 755 root \nown 644 root \n");
}

#[test]
fn a_rollback_brings_back_what_was_purged_and_removes_the_parents_it_made() {
    let node = Node::new();
    node.declare("files:\n  @HOST/kept:\n");
    sh(&node, "apply; mkdir -p d/sub; echo mine >d/sub/f; chmod 600 d/sub/f");
    let listing = "find . -printf '%P %m %y\\n' | sort; cat d/sub/f";
    let before = sh(&node, listing);
    node.declare(
        "directories:\n  @HOST/d: {purge: true}\nfiles:\n  @HOST/kept:\n  @HOST/a/b/f:\nchecks:\n  c: {run: 'false', within: 0s}\n",
    );
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!(sh(&node, listing), before);
}

#[test]
fn an_absent_directory_goes_after_what_is_declared_absent_in_it() {
    let node = Node::new();
    node.declare(
        "directories:\n  @HOST/d: {state: absent}\n  @HOST/d/sub: {state: absent}\nfiles:\n  @HOST/d/sub/f: {state: absent}\n",
    );
    sh(&node, "mkdir -p d/sub; touch d/sub/f");
    assert_eq!(node.json(&["plan", "site"], 0)["summary"]["changed"], 3);
    assert_eq!(sh(&node, "apply; ls -A"), "");
}

#[test]
fn a_path_may_change_its_kind_from_one_revision_to_the_next() {
    let node = Node::new();
    for (site, is) in [
        ("files:\n  @HOST/p: {content: x}", "regular file\n"),
        ("links:\n  @HOST/p: {target: x}", "symbolic link\n"),
        ("directories:\n  @HOST/p:\nfiles:\n  @HOST/p/f:", "directory\n"),
        ("files:\n  @HOST/p: {content: x}", "regular file\n"),
    ] {
        node.declare(site);
        assert_eq!(sh(&node, "apply; stat -c %F p"), is);
    }
}

#[test]
fn a_url_is_checked_before_anything_is_touched_and_fetched_only_once() {
    let (node, listener) = (Node::new(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let (address, sha256) = (listener.local_addr().unwrap(), hex::encode(Sha256::digest("right")));
    let mut bodies = ["wrong", "right"].into_iter();
    // The listener stays open, so that no other test's server can take its port.
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).for_each(drop);
            write!(stream, "HTTP/1.1 200 OK\r\n\r\n{}", bodies.next().unwrap_or("gone")).unwrap();
        }
    });
    node.declare(&format!("files:\n  @HOST/a:\n  @HOST/f: {{url: 'http://{address}/f', sha256: {sha256}}}\n"));
    assert_ne!(node.run(&["apply", "site"]).says("does not have the declared sha256").code, Some(0));
    assert_eq!(sh(&node, "ls -A"), "");
    assert_eq!(sh(&node, "apply; cat f; rm f; apply; cat f"), "rightright");
}

/// `HOLDFAST_TEST_MIB=1024` tries a whole GiB.
#[test]
fn a_large_source_is_streamed() {
    let peak = |size: &str| -> u64 {
        let node = Node::new();
        node.declare("files: {\"@HOST/f\": {source: big}}");
        let text = format!(
            "head -c {size} /dev/urandom >$SITE/big; env time -o peak -f %M $HOLDFAST apply $SITE >&2; cmp f $SITE/big; cat peak"
        );
        sh(&node, &text).trim().parse().unwrap()
    };
    // Most of what a debug build has resident is its own code, so only the growth counts.
    let mib = std::env::var("HOLDFAST_TEST_MIB").unwrap_or("128".into());
    let kib = peak(&format!("{mib}M")).saturating_sub(peak("1K"));
    println!("{mib} MiB took {kib} KiB more than 1 KiB did");
    assert!(kib < 16 << 10, "{kib} KiB more are resident");
}
