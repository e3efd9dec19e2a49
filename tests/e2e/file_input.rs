//! Declarations and site files that do not mean what they seem to, and rollbacks that have no room.

use crate::files::{sh, with_mounts};
use crate::support::Node;

const GIT: &str = "git -C $SITE -c user.name=t -c user.email=t@example.org";

#[test]
fn a_git_lfs_pointer_is_never_installed() {
    let node = Node::new();
    node.site_file("tree/tool", &format!("version https://git-lfs.github.com/spec/v1\noid sha256:{:064}\nsize 4\n", 0));
    node.write("tool", "real");
    for site in ["files: {@HOST/tool: {source: tree/tool}}", "directories: {@HOST: {source: tree}}"] {
        node.declare(site);
        sh(&node, &format!("{GIT} init -qb main; {GIT} add .; {GIT} commit -qm commit"));
        for source in ["site".to_owned(), format!("{}#main", node.site().display())] {
            node.run(&["apply", &source]).exits(2).says("Git LFS pointer");
        }
    }
    assert_eq!(node.read("tool").unwrap(), "real");
}

#[test]
fn modes_that_depend_on_the_umask_of_a_checkout_are_warned_of() {
    let node = Node::new();
    node.declare("directories: {@HOST/d: {source: tree}}");
    node.site_file("tree/job", "x");
    let warnings = |change: &str| {
        sh(&node, change);
        node.json(&["plan", "site"], 0)["warnings"].to_string()
    };
    assert!(!warnings("chmod 664 $SITE/tree/job").contains("checkout"));
    assert!(warnings(&format!("{GIT} init -q")).contains("tree/job is copied with the mode 0664"));
    assert!(!warnings("chmod -R u=rwX,go=rX $SITE/tree").contains("checkout"));
}

#[test]
fn a_field_that_another_leaves_without_effect_is_warned_of() {
    let node = Node::new();
    node.site_file("tree/x", "x");
    node.declare(
        "files:
  @HOST/a: {state: absent, content: x, mode: 600}
  @HOST/b: {source: tree/x, delimiters: ['[[', ']]']}
  @HOST/c: {validate: 'true'}
links: {@HOST/l: {state: absent, target: x}}
directories: {@HOST/d: {state: absent, source: tree}}
commands: {c: {run: 'false', unless: 'true', only_if: 'true'}}
",
    );
    for verb in ["plan", "apply"] {
        let warnings = node.json(&[verb, "site"], 0)["warnings"].to_string();
        for said in [
            "its `content`, `mode`",
            "of `delimiters`",
            "checks only content",
            "its `target`",
            "its `source`",
            "never runs",
        ] {
            assert!(warnings.contains(said), "{verb}: no {said:?} in {warnings}");
        }
    }
}

#[test]
fn a_plan_says_what_to_use_for_a_file_of_the_kernel() {
    let node = Node::new();
    node.declare(
        "files: {/proc/sys/net/ipv4/conf/eth0.1/forwarding: {content: x}}\nlines: {l: {path: /sys/no/such, line: x}}",
    );
    let ran = node.run(&["plan", "site", "--json"]).exits(1);
    ran.says("declare net.ipv4.conf.eth0/1.forwarding under `sysctl`").says("from a command with `unless`");
}

#[test]
fn content_that_is_written_once_is_then_left_to_others() {
    let node = Node::new();
    node.declare(
        "files: {@HOST/f: {content: \"first\\n\", once: true, mode: 600}}\nlines: {l: {path: @HOST/f, line: l}}",
    );
    let text = "apply; cat f; echo own >f; chmod 644 f; apply; cat f; stat -c %a f; rm f; apply; cat f";
    assert_eq!(sh(&node, text), "first\nl\nown\nl\n600\nfirst\nl\n");
}

/// The failing revision's last step takes all the space that is left, and the rollback does not give it back. Gives the
/// outcome, the number of files, and how many of those were overwritten in place.
fn roll_back_on_a_full_disk(setup: &str, files: &str) -> String {
    let node = Node::new();
    node.declare("kv: {key: value}");
    let fill = "checks: {fill: {run: 'cd @HOST/disk; ls -i >../inodes; cat /dev/zero >>filler', within: 0s}}";
    node.site_file("bad.yaml", &format!("kv: {{key: value}}\n{files}\n{fill}\n"));
    let text = format!(
        "mkdir disk; mount -t tmpfs -o size=1m none disk; cd disk; {setup}; sha256sum * >../sums; apply
         mv $SITE/bad.yaml $SITE/holdfast.yaml; $HOLDFAST apply $SITE --json | grep -o rolled-back
         rm filler; sha256sum * | cmp - ../sums; ls -A | wc -l; ls -i | sed 's/^ *//' | grep -cwFf - ../inodes || true"
    );
    with_mounts(&node, &text).out
}

#[test]
fn a_rollback_on_a_full_disk_restores_file_after_file_in_the_room_that_it_frees() {
    let page = |letter: &str, pages: usize| format!("{{content: \"{{{{ '{letter}' * {} }}}}\"}}", pages * 4096);
    let changed: Vec<String> = (0..8).map(|number| format!("@HOST/disk/{number}: {}", page("n", 1))).collect();
    let files = format!("files: {{{}, @HOST/disk/new: {}}}", changed.join(", "), page("n", 2));
    // The batch needs eight pages, and removing `new` frees two.
    let setup = "for i in $(seq 0 7); do echo $i >$i; done";
    assert_eq!(roll_back_on_a_full_disk(setup, &files), "rolled-back\n8\n0\n");
}

#[test]
fn a_rollback_with_no_room_at_all_overwrites_in_place() {
    let files = "files: {@HOST/disk/f: {content: new}}\nlines: {l: {path: @HOST/disk/g, line: new}}";
    assert_eq!(roll_back_on_a_full_disk("echo old >f; echo old >g", files), "rolled-back\n2\n2\n");
}
