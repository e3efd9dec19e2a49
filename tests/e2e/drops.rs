//! What leaves the site goes back to what it was, and only when that is meant.

use crate::support::{Node, wait_for};
use crate::transactions::{events, line, notice};

const STAYS: &str = "files:\n  @HOST/stays: {content: x}\n";

#[test]
fn originals_return_creations_go_and_a_hand_edit_is_kept() {
    let node = Node::new();
    node.write("old", "original");
    node.write("unwanted", "x");
    node.declare(&format!(
        "{STAYS}  @HOST/old: {{content: managed}}\n  @HOST/d/e/new: {{content: new}}\n  @HOST/kept: {{content: k, keep: true}}\n  \
         @HOST/unwanted: {{state: absent}}\ndirectories:\n  @HOST/d:\n  @HOST/d/e:\n"
    ));
    node.apply(0);
    node.write("old", "a hand edit");
    node.declare(STAYS);
    let plan = node.json(&["plan", "site"], 0);
    assert!(line(&plan, "/old")["diff"].as_str().unwrap().contains("+original"), "{plan}");
    assert_eq!((&line(&plan, "/new")["dropped"], &line(&plan, "/d")["dropped"]), (&true.into(), &true.into()));
    assert_eq!(node.apply(0)["summary"]["changed"], plan["summary"]["changed"]);
    assert_eq!(
        [node.read("old"), node.read("kept"), node.read("unwanted")],
        [Some("original".into()), Some("k".into()), None]
    );
    assert!(!node.host("d").exists());
    let dropped = events(&node, "dropped").into_iter().find(|event| event["id"].as_str().unwrap().ends_with("/old"));
    assert!(node.ok(&["show", &dropped.unwrap()["seq"].to_string()]).contains("-a hand edit"));
}

#[test]
fn moving_a_resource_to_another_module_changes_nothing_and_keeps_its_original() {
    let node = Node::new();
    node.write("a", "original");
    node.declare(&format!("{STAYS}  @HOST/a: {{content: managed}}\n"));
    node.apply(0);
    node.site_file("modules/m/module.yaml", "files:\n  @HOST/a: {content: managed}\n");
    node.declare(&format!("modules: [m]\n{STAYS}"));
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
    node.declare(STAYS);
    node.apply(0);
    assert_eq!(node.read("a").as_deref(), Some("original"));
}

#[test]
fn a_dropped_file_notifies_what_it_used_to() {
    let load = "commands:\n  load: {run: 'printf x >> @HOST/loads', on_notify: true}\n";
    let node = Node::new();
    node.declare(&format!("{load}files:\n  @HOST/a: {{content: a, notify: [command:load]}}\n"));
    node.apply(0);
    node.declare(load);
    node.apply(0);
    assert_eq!(node.read("loads").as_deref(), Some("xx"));
}

#[test]
fn an_empty_or_foreign_site_drops_nothing_without_replace() {
    let node = Node::new();
    node.declare(STAYS);
    node.apply(0);
    node.site_file("other.yaml", "files:\n  @HOST/other: {content: x}\n");
    node.run(&["apply", "site/other.yaml"]).exits(2).says("--replace");
    assert!(!node.run(&["plan", "site/other.yaml"]).says("--replace").out.contains("To carry it out"));
    node.run(&["plan", "site/other.yaml", "--replace"]).says("To carry it out");
    node.declare("# nothing\n");
    node.run(&["apply", "site"]).exits(2).says("--replace");
    assert_eq!((node.read("stays").as_deref(), node.read("other")), (Some("x"), None));
    node.ok(&["apply", "site/other.yaml", "--replace"]);
    assert_eq!((node.read("stays"), node.read("other").as_deref()), (None, Some("x")));
}

#[test]
fn the_agent_leaves_a_half_saved_site_for_an_explicit_apply() {
    let node = Node::new();
    node.declare(&format!("{STAYS}  @HOST/second: {{content: x}}\n"));
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    node.declare(STAYS);
    assert!(wait_for("the agent to hold", || notice(&node, "holding")).contains("second"));
    node.write("second", "drift");
    node.wait_for_file("second", "x");
    node.apply(0);
    assert_eq!((node.read("second"), notice(&node, "holding")), (None, None));
}

#[test]
fn with_changes_not_allowed_everything_waits_and_lands_when_they_are() {
    let node = Node::new();
    node.declare(&format!("{STAYS}  @HOST/goes: {{content: x}}\n"));
    node.apply(0);
    let next = "files:\n  @HOST/stays: {content: y}\n";
    node.declare(&format!("changes_allowed: false\n{next}"));
    assert_eq!(node.apply(3)["summary"]["waiting"], 2);
    assert_eq!([node.read("stays"), node.read("goes")], [Some("x".into()), Some("x".into())]);
    node.declare(next);
    node.apply(0);
    assert_eq!([node.read("stays"), node.read("goes")], [Some("y".into()), None]);
}

#[test]
fn a_line_or_a_key_that_moves_leaves_nothing_behind() {
    let site = |at: &str, text: &str| {
        format!("lines:\n  l: {{path: @HOST/{at}, line: {text}}}\nkv:\n  k: {{key: {at}, value: v}}\n")
    };
    let node = Node::new();
    node.write("one", "stays\n");
    for (at, text) in [("one", "first"), ("one", "second"), ("two", "second")] {
        node.declare(&site(at, text));
        node.apply(0);
        assert!(!node.read(at).unwrap().contains(if text == "first" { "second" } else { "first" }));
    }
    assert_eq!([node.read("one"), node.read("two")], [Some("stays\n".into()), Some("second\n".into())]);
    node.run(&["kv", "get", "one"]).exits(1);
    node.declare(&(site("one", "third") + "checks:\n  never: {run: 'false', within: 0s}\n"));
    node.apply(1);
    assert_eq!([node.read("one"), node.read("two")], [Some("stays\n".into()), Some("second\n".into())]);
    assert_eq!(node.ok(&["kv", "get", "two"]), "v\n");
}

#[test]
fn a_directory_can_make_way_for_a_link_in_a_plan_too() {
    let node = Node::new();
    node.declare("directories:\n  @HOST/d:\nfiles:\n  @HOST/d/a: {content: a}\n");
    node.apply(0);
    node.declare("links:\n  @HOST/d: {target: elsewhere}\n");
    assert_eq!(node.json(&["plan", "site"], 0)["summary"]["changed"], node.apply(0)["summary"]["changed"]);
    assert!(node.host("d").is_symlink());
}

#[test]
fn an_undo_that_keeps_failing_does_not_block_later_revisions() {
    let node = Node::new();
    node.declare(STAYS);
    node.apply(0);
    let stuck = "commands:\n  s: {run: touch @HOST/d, creates: @HOST/d, undo: 'false'}\nchecks:\n  c: {run: 'false', within: 0s}\n";
    node.declare(&format!("{STAYS}{stuck}"));
    assert_eq!(node.apply(1)["outcome"], "failed");
    node.declare("files:\n  @HOST/stays: {content: next}\n");
    node.run(&["apply", "site"]).exits(1).says("in force all the same");
    assert_eq!(node.read("stays").as_deref(), Some("next"));
    assert!(notice(&node, "drops").unwrap().contains("command:s"));
}
