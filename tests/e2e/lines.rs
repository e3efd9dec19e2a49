//! Lines in files that are otherwise somebody else's.

use crate::files::sh;
use crate::http::Http;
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

#[test]
fn the_plan_of_an_edited_line_counts_it_once_and_has_the_line_numbers_that_the_change_then_has() {
    let node = Node::new();
    node.write("f", "a\nb\n");
    for port in [1, 2] {
        node.declare(&format!("lines:\n  port: {{path: '@HOST/f', line: port={port}}}\n"));
        assert_eq!(node.apply(0)["summary"]["changed"], 1);
    }
    let plan = node.json(&["rollback", "--plan"], 0);
    let summaries: Vec<_> = plan["resources"].as_array().unwrap().iter().map(|line| line["summary"].clone()).collect();
    assert_eq!(summaries, ["removed", "added"].map(|verb| node.expand(&format!("{verb} at line 3 of @HOST/f"))));
    assert_eq!((&plan["summary"]["changed"], &plan["summary"]["unchanged"]), (&1.into(), &0.into()));

    let _agent = node.agent(&[]);
    let page = Http::control(&node).get("/actions/rollback").is(200).text();
    assert!(page.contains("It changes 1 resource,") && page.contains("will add at line 3"), "{page}");
    let done = node.json(&["rollback"], 0);
    assert_eq!((&done["resources"], &done["summary"]), (&plan["resources"], &plan["summary"]));
    assert_eq!(node.read("f").unwrap(), "a\nb\nport=1\n");

    node.run(&["apply", "site", "--confirm", "10m"]).exits(3).says("1 changed");
    node.run(&["rollback", "--plan"]).exits(0).says("1 to change");
}

#[test]
fn a_plan_does_not_replace_a_line_that_a_drop_has_taken_away_by_then() {
    let node = Node::new();
    node.write("f", "a\n");
    node.declare("lines:\n  old: {path: '@HOST/f', line: port=1}\n");
    node.apply(0);
    node.write("f", "port=1\na\n");
    node.declare("lines:\n  new: {path: '@HOST/f', line: port=2, match: ^port=}\n");
    node.run(&["plan", "site"]).exits(0).says("will remove at line 1").says("will add at line 2").says("2 to change");
    node.run(&["apply", "site"]).exits(0).says("removed at line 1").says("added at line 2").says("2 changed");
}

#[test]
fn lines_that_come_and_go_together_each_have_their_own_number() {
    let node = Node::new();
    node.write("f", "gone\na\n");
    node.declare("files:\n  @HOST/other:\n");
    node.apply(0);
    node.declare(
        "files:\n  @HOST/other:\nlines:\n  gone: {path: '@HOST/f', line: gone, state: absent}\n  \
         b: {path: '@HOST/f', line: b}\n  c: {path: '@HOST/f', line: c}\nchecks:\n  never: {run: 'false', within: 0s}\n",
    );
    node.run(&["plan", "site"]).says("remove at line 1 ").says("add at line 2 ").says("add at line 3 ");
    let printed = node.run(&["apply", "site"]).exits(1).out;
    for (made, undone, at) in [("removed", "restored", 1), ("added", "removed", 2), ("added", "removed", 3)] {
        let row = node.expand(&format!("{made} at line {at} of @HOST/f, then {undone} at line {at} "));
        assert!(printed.contains(&row), "{printed}");
    }
}

#[test]
fn lines_that_reach_one_file_through_a_linked_directory_come_and_go_together() {
    let node = Node::new();
    sh(&node, "mkdir real; ln -s real link; echo x >real/a");
    let other = "files:\n  @HOST/other:\n";
    node.declare(&format!(
        "{other}lines:\n  a: {{path: @HOST/link/a, line: a}}\n  b: {{path: @HOST/real/a, line: b}}\n"
    ));
    assert_eq!(node.apply(0)["summary"]["changed"], 3);
    assert_eq!(node.read("real/a").unwrap(), "x\na\nb\n");
    node.declare(other);
    assert_eq!(node.apply(0)["summary"]["changed"], 2);
    assert_eq!(node.read("real/a").unwrap(), "x\n");
}
