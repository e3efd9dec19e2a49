//! Lines in files that are otherwise somebody else's.

use crate::files::sh;
use crate::support::Node;

#[test]
fn a_line_goes_on_a_line_of_its_own_and_a_drop_restores_the_bytes() {
    let node = Node::new();
    node.write("f", "first");
    node.declare("files:\n  @HOST/other:\nlines:\n  l: {path: \"@HOST/f\", line: second}\n");
    assert_eq!(sh(&node, "apply; apply; cat f"), "first\nsecond\n");
    node.declare("files:\n  @HOST/other:\n");
    assert_eq!(sh(&node, "apply; cat f"), "first");
}

#[test]
fn the_target_of_a_root_owned_link_is_edited_and_its_drift_is_not_hidden_by_the_cache() {
    let node = Node::new();
    node.declare("lines:\n  l: {path: \"@HOST/resolv.conf\", line: options edns0}\n");
    let text = "echo a >real; ln -s real resolv.conf; apply; apply; cat real; echo b >real; apply; cat real; readlink resolv.conf";
    assert_eq!(sh(&node, text), "a\noptions edns0\nb\noptions edns0\nreal\n");
}

#[test]
fn lines_of_two_modules_share_a_file_and_leave_one_at_a_time() {
    let node = Node::new();
    node.write("f", "#Port 22\r\nother\r\n");
    node.site_file(
        "modules/a/module.yaml",
        "lines:\n  port: {path: \"@HOST/f\", line: Port 2222, match: '^#?Port '}\n",
    );
    node.site_file(
        "modules/b/module.yaml",
        "files:\n  @HOST/f: {mode: 600}\nlines:\n  block:\n    path: \"@HOST/f\"\n    line: |\n      x\n      y\n",
    );
    node.declare("modules: [a, b]");
    assert_eq!(sh(&node, "apply; cat f; stat -c %a f; echo own >>f"), "Port 2222\r\nother\r\nx\r\ny\r\n600\n");
    node.declare("modules: [b]");
    assert_eq!(sh(&node, "apply; cat f"), "#Port 22\r\nother\r\nx\r\ny\r\nown\n");
}

#[test]
fn renaming_a_label_keeps_its_line() {
    let node = Node::new();
    node.write("f", "a\n");
    for label in ["old", "new"] {
        node.declare(&format!("lines:\n  {label}: {{path: \"@HOST/f\", line: b}}\n"));
        assert_eq!(sh(&node, "apply; cat f"), "a\nb\n");
    }
}

#[test]
fn a_line_cannot_share_a_file_whose_content_is_declared() {
    let node = Node::new();
    node.declare("files:\n  @HOST/f: {content: x}\nlines:\n  l: {path: \"@HOST/f\", line: y}\n");
    node.run(&["apply", "site"]).exits(2).says("line:l");
    assert_eq!(node.read("f"), None);
}

#[test]
fn lines_that_validate_alone_but_not_together_never_land() {
    let node = Node::new();
    node.write("f", "");
    let line = |text| format!("  {text}: {{path: \"@HOST/f\", line: {text}, validate: 'test $(wc -l <%s) -le 1'}}\n");
    node.declare(&format!("lines:\n{}{}", line("a"), line("b")));
    node.run(&["apply", "site"]).exits(1).says("refused");
    assert!(node.read("f").unwrap().lines().count() <= 1);
}

#[test]
fn a_match_may_name_a_script() {
    let node = Node::new();
    node.write("f", "name=abc\nname=αβγ\n");
    node.declare("lines:\n  l: {path: \"@HOST/f\", line: name=other, match: '^name=\\p{Greek}'}\n");
    assert_eq!(sh(&node, "apply; cat f"), "name=abc\nname=other\n");
}
