//! Keys and maps that edits give up, or pass to one another, from one revision to the next.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::edits::{FAILING_CHECK, NOTHING, declare};
use crate::files::sh;
use crate::support::Node;

/// Declares an edit of `file` for each of `sets`, in a site that keeps what a failed revision has done.
fn declare_sets(node: &Node, file: &str, sets: &[&str]) {
    let edit = |(at, set)| format!("  e{at}: {{path: '@HOST/{file}', set: {set}}}\n");
    let edits: String = sets.iter().enumerate().map(edit).collect();
    node.declare(&format!("on_failure: keep\n{NOTHING}edits:\n{edits}"));
}

#[test]
fn after_a_failed_write_each_key_still_goes_back_and_is_then_left_to_others() {
    for (first, failing, next, left) in [
        (&["{A: 1, C: 1}"][..], &["{C: 1, D: 1}"][..], &["{C: 1, D: 1}"][..], "A=0\nC=1\nD=1\n"),
        (&["{A: 1, C: 1}"], &["{C: 1, D: 1}"], &[], "A=0\n"),
        (&["{B: 1, C: 1}"], &["{C: 1, A: 1}"], &["{B: 1, C: 1}"], "A=0\nB=1\nC=1\n"),
        (&["{A: 1, B: 1}", "{C: 1}"], &["{B: 2}", "{A: 1, C: 2}"], &["{B: 2}", "{C: 2}"], "A=0\nB=2\nC=2\n"),
    ] {
        let node = Node::new();
        node.write("a.env", "A=0\n");
        declare_sets(&node, "a.env", first);
        node.apply(0);
        declare_sets(&node, "a.env", failing);
        sh(&node, "chattr +i a.env; apply || failed=yes; chattr -i a.env; test $failed");
        declare_sets(&node, "a.env", next);
        assert_eq!(sh(&node, "apply; cat a.env"), left);
        assert_eq!(sh(&node, "sed -i s/A=0/A=1/ a.env; apply; grep A= a.env"), "A=1\n", "{next:?}");
        node.declare(NOTHING);
        assert_eq!(sh(&node, "apply; cat a.env"), "A=1\n", "{next:?}");
    }
}

#[test]
fn a_key_that_a_failed_write_left_goes_back_though_its_move_to_another_edit_was_rolled_back() {
    let node = Node::new();
    node.write("a.env", "A=0\n");
    declare_sets(&node, "a.env", &["{B: 1}", "{A: 1, C: 1}"]);
    node.apply(0);
    declare_sets(&node, "a.env", &["{B: 1}", "{C: 1}"]);
    sh(&node, "chattr +i a.env; apply || failed=yes; chattr -i a.env; test $failed");
    let edits = "  e0: {path: '@HOST/a.env', set: {A: 2, B: 1}}\n  e1: {path: '@HOST/a.env', set: {C: 1}}";
    declare(&node, &format!("{edits}\n{FAILING_CHECK}"));
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!(node.read("a.env").unwrap(), "A=0\nB=1\nC=1\n");
}

#[test]
fn a_map_that_one_edit_gives_up_stays_as_another_declares_it() {
    let node = Node::new();
    node.write("a.json", "{}");
    let step = |sets: &[&str]| {
        declare_sets(&node, "a.json", sets);
        sh(&node, "apply; jq -c .s a.json")
    };
    step(&["{x: 1}", "{y: 1, s: {a: 1}}"]);
    assert_eq!(step(&["{x: 1, s: {}}", "{y: 1}"]), "{}\n");
    step(&["{x: 1}", "{y: 1, s: 1}"]);
    step(&["{x: 1}", "{y: 1, s: {a: 1}}"]);
    assert_eq!(step(&["{x: 1, s: 1}", "{y: 1}"]), "1\n");
    assert_eq!(step(&[]), "null\n");
}

#[test]
fn a_drop_removes_an_empty_map_that_a_later_revision_added() {
    let node = Node::new();
    node.write("a.json", r#"{"s": {"a": 0}}"#);
    for sets in [&["{x: 1}"][..], &["{x: 1, s: {b: {}}}"], &[]] {
        declare_sets(&node, "a.json", sets);
        node.apply(0);
    }
    assert_eq!(node.read("a.json").unwrap(), r#"{"s": {"a": 0}}"#);
}

#[test]
fn a_key_is_not_forgotten_when_the_edit_that_was_to_replace_its_map_fails() {
    let node = Node::new();
    node.write("a.json", r#"{"s": {}}"#);
    declare_sets(&node, "a.json", &["{x: 1}", "{y: 1, s: {a: 1}}"]);
    node.apply(0);
    declare_sets(&node, "a.json", &["{x: 1, s: 1}", "{y: 1}"]);
    sh(&node, "chattr +i a.json; apply || failed=yes; chattr -i a.json; test $failed");
    node.declare(NOTHING);
    assert_eq!(sh(&node, "apply; jq -c . a.json"), "{\"s\":{}}\n");
}

#[test]
fn a_key_that_is_given_up_does_not_come_back_with_a_map_that_another_edit_replaced() {
    let node = Node::new();
    node.write("a.json", r#"{"s": {"a": 0}}"#);
    for sets in [&["{x: 1}", "{y: 1, s: {a: 1, b: {c: 1}}}"][..], &["{x: 1, s: 1}", "{y: 1}"], &[]] {
        declare_sets(&node, "a.json", sets);
        node.apply(0);
    }
    assert_eq!(sh(&node, "jq -c . a.json"), "{\"s\":{\"a\":0}}\n");
}

/// What two edits set. At most one of them gives `s` a value, or else they share the keys in it.
fn draw_sets(rng: &mut Rng) -> [Value; 2] {
    let mut sets = [json!({"x": rng.u8(1..3)}), json!({"y": rng.u8(1..3)})];
    let values = [json!(0), json!(1), json!({}), json!({"q": 1})];
    match rng.u8(..6) {
        0 => {}
        1 => sets[rng.usize(..2)]["s"] = values[rng.usize(..3)].clone(),
        _ => {
            for key in ["a", "b"] {
                if rng.u8(..10) < 7 {
                    sets[rng.usize(..2)]["s"][key] = values[rng.usize(..4)].clone();
                }
            }
        }
    }
    sets
}

fn holds(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Object(_), Value::Object(wanted)) => wanted.iter().all(|(key, wanted)| holds(&found[key], wanted)),
        _ => found == wanted,
    }
}

/// `HOLDFAST_TEST_ROUNDS` sets how many histories there are, and `HOLDFAST_TEST_SEED` varies them.
#[test]
fn after_any_revisions_and_failed_writes_the_keys_hold_and_a_drop_gives_the_first_values() {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let mut rng = Rng::with_seed(number("HOLDFAST_TEST_SEED").unwrap_or(1));
    let originals = [json!({"z": 0}), json!({"s": 5}), json!({"s": {}}), json!({"s": {"a": {"q": 0}}})];
    for original in originals.iter().cycle().take(number("HOLDFAST_TEST_ROUNDS").unwrap_or(12) as usize) {
        let node = Node::new();
        node.write("a.json", &original.to_string());
        let found = || serde_json::from_str::<Value>(&node.read("a.json").unwrap()).unwrap();
        let mut history = vec![original.to_string()];
        for _ in 0..5 {
            let (sets, fails) = (draw_sets(&mut rng), rng.u8(..4) == 0);
            history.push(format!("{} and {}{}", sets[0], sets[1], if fails { ", which fails" } else { "" }));
            declare_sets(&node, "a.json", &[&sets[0].to_string(), &sets[1].to_string()]);
            sh(&node, if fails { "chattr +i a.json; apply || true; chattr -i a.json" } else { "apply" });
            assert!(fails || sets.iter().all(|set| holds(&found(), set)), "{} after {history:#?}", found());
        }
        node.declare(NOTHING);
        node.apply(0);
        assert_eq!(found(), *original, "{history:#?}");
    }
}
