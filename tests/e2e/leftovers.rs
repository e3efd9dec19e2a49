//! What Holdfast makes on the way to a resource: who owns it, and that it goes with the last resource in it.

use crate::files::sh;
use crate::support::Node;

const FAILING: &str = "checks: {never: {run: 'false', within: 0s}}\n";
const PICTURE: &str = "find . -printf '%p %y %m %U %l\\n' | sort; find . -type f | sort | xargs -r cat";

#[track_caller]
fn take(node: &Node, site: &str, code: i32) {
    node.declare(&format!("kv: {{key: value}}\n{site}\n"));
    node.apply(code);
}

const A: &str = "files: {@HOST/p/q/a: {content: a}}";
const B: &str = "files: {@HOST/p/q/b: {content: b}}";
const L: &str = "lines: {l: {path: @HOST/p/f, line: l}}";
const M: &str = "lines: {m: {path: @HOST/p/f, line: m}}";

/// Each is a run of revisions.
const RUNS: &[&[&str]] = &[
    &[A, "files: {@HOST/p/q/a: {content: a}, @HOST/p/q/b: {content: b}}", B],
    &[A, B, "files: {@HOST/p/q/b: {state: absent}}"],
    &[A, "links: {@HOST/p/q/a: {target: x}}"],
    &[A, "files: {@HOST/p: {content: p}}"],
    &[A, "links: {@HOST/p/q: {target: x}}"],
    &[A, "lines: {l: {path: @HOST/p, line: l}}", "directories: {@HOST/p: {}}"],
    &[A, "files: {@HOST/p/q/a: {content: a}}\ndirectories: {@HOST/p/q: {mode: 700}}", "directories: {@HOST/p/q: {}}"],
    &["directories: {@HOST/p: {}}\nfiles: {@HOST/p/q/a: {content: a}}", A],
    &["links: {@HOST/p/q/l: {target: x}}", "links: {@HOST/p/q/l: {target: x}}\nfiles: {@HOST/p/q/a: {}}"],
    &[L, "lines: {l: {path: @HOST/p/f, line: l}, m: {path: @HOST/p/f, line: m}}", M],
    &[L, "lines: {l: {path: @HOST/p/f, line: l, state: absent}}"],
    &[L, M, "files: {@HOST/p/f: {content: f}}"],
    &[L, "lines: {renamed: {path: @HOST/p/f, line: l}}"],
    &[L, "lines: {l: {path: @HOST/p/f, line: l}}\nfiles: {@HOST/p/f: {mode: 600}}", "files: {@HOST/p/f: {mode: 600}}"],
];

#[test]
fn every_revision_can_be_planned_and_nothing_outlives_the_last_drop() {
    for run in RUNS {
        println!("{run:?}");
        let node = Node::new();
        for site in *run {
            node.declare(&format!("kv: {{key: value}}\n{site}\n"));
            node.ok(&["plan", "site"]);
            node.apply(0);
        }
        take(&node, "", 0);
        assert_eq!(sh(&node, "find . -mindepth 1"), "");
    }
}

#[test]
fn a_drop_that_is_rolled_back_brings_back_what_was_made_and_can_be_done_again() {
    for run in [[A, B], [L, M]] {
        let node = Node::new();
        run.iter().for_each(|site| take(&node, site, 0));
        let before = sh(&node, &format!("chmod -R o= p; chown -R 12 p; {PICTURE}"));
        take(&node, FAILING, 1);
        assert_eq!(sh(&node, PICTURE), before);
        take(&node, "", 0);
        assert_eq!(sh(&node, "find . -mindepth 1"), "");
    }
}

#[test]
fn a_directory_that_somebody_else_made_or_filled_stays() {
    let node = Node::new();
    take(&node, A, 0);
    take(&node, B, 0);
    sh(&node, "mv p/q old; mkdir p/q; mv old/b p/q; rmdir old");
    take(&node, "", 0);
    assert_eq!(sh(&node, "find . -mindepth 1"), "./p\n./p/q\n");

    take(&node, "files: {@HOST/new/a: {}}", 0);
    node.write("new/mine", "");
    take(&node, "", 0);
    assert_eq!(sh(&node, "ls new"), "mine\n");
}

#[test]
fn a_failed_revision_that_drops_a_line_leaves_the_file_byte_for_byte() {
    let deny = "deny: {path: @HOST/f, line: deny all, match: ^deny}";
    for (allow, text) in [("", "head"), (", match: ^allow", "head\r\n"), (", match: ^allow", "allow x\nmid\ndeny x\n")]
    {
        let node = Node::new();
        node.write("f", text);
        take(&node, &format!("lines: {{allow: {{path: @HOST/f, line: allow admin{allow}}}, {deny}}}"), 0);
        let before = sh(&node, "echo by hand >>f; cat f");
        take(&node, &format!("lines: {{{deny}}}\n{FAILING}"), 1);
        assert_eq!(node.read("f").unwrap(), before);
    }
}

#[test]
fn a_parent_that_is_made_for_a_users_file_in_that_users_directory_is_the_users() {
    let node = Node::new();
    sh(&node, "mkdir theirs; chown 12:34 theirs");
    take(&node, "files: {@HOST/theirs/a/b/f: {owner: 12}, @HOST/theirs/c/f: {}, @HOST/d/f: {owner: 12}}", 0);
    assert_eq!(
        sh(&node, "stat -c '%u:%g %a' theirs/a theirs/a/b theirs/c d"),
        "12:34 755\n12:34 755\n0:0 755\n0:0 755\n"
    );
}
