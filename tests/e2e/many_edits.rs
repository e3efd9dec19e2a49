//! Many edits of one file are made as one. They must give what the same edits give one by one.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::Node;

const ORIGINALS: [(&str, &str); 4] = [
    ("a.ini", "\u{feff}# top\r\n[s0]\r\nk0 = old ; why\r\nk3=old\r\nk6=old\r\n\r\n[z]\r\nlast=1"),
    ("a.json", "{\n\t\"s0\": {\"k0\": \"old\", \"k3\": 1, \"k6\": [1]},\n\t\"s1\": {}\n}"),
    ("a.toml", "# top\n[s0]\nk0 = 'old' # why\nk3 = 1\nk6 = 2\n\n[z]\nlast = 1\n"),
    ("a.yaml", "s0:\n    k0: old # why\n    k3: 1\n    k6: 2\ns1:\n# end\n"),
];
const MADE: &str = "made/a.json";

/// Eighteen edits of each file, for keys of their own in three maps. With `unsets`, some remove their key.
fn edits(rng: &mut Rng, unsets: bool) -> Value {
    let mut edits = json!({});
    for file in ORIGINALS.iter().map(|(name, _)| *name).chain([MADE]) {
        for at in 0..18 {
            let (map, key) = (format!("s{}", at % 3), format!("k{at}"));
            let mut edit = match unsets && at == 3 {
                true => json!({"unset": {map: [key]}}),
                false => json!({"set": {map: {key: format!("v{}", rng.u8(..3))}}}),
            };
            edit["path"] = json!(format!("@HOST/{file}"));
            edits[format!("{}-{at:02}", file.replace(['/', '.'], "-"))] = edit;
        }
    }
    edits
}

fn picture(node: &Node) -> Vec<Option<String>> {
    ORIGINALS.iter().map(|(name, _)| *name).chain([MADE]).map(|name| node.read(name)).collect()
}

/// The files after each revision, and how many edits it changed. Each revision is first rolled back.
fn walk(revisions: &[Value], one_by_one: bool) -> Vec<(Vec<Option<String>>, Value)> {
    let node = Node::new();
    ORIGINALS.iter().for_each(|(name, text)| node.write(name, text));
    let mut site = json!({"files": {"@HOST/other": null}});
    node.declare(&site.to_string());
    node.apply(0);
    let step = |edits: &Value| {
        site["edits"] = edits.clone();
        if one_by_one {
            site["edits"].as_object_mut().unwrap().values_mut().for_each(|edit| edit["validate"] = json!("test -e %s"));
        } else {
            let mut failing = site.clone();
            failing["checks"] = json!({"never": {"run": "false", "within": "1ms"}});
            let before = picture(&node);
            node.declare(&failing.to_string());
            assert_eq!(node.apply(1)["outcome"], "rolled-back");
            assert_eq!(picture(&node), before);
        }
        node.declare(&site.to_string());
        let changed = node.apply(0)["summary"]["changed"].clone();
        assert_eq!(node.apply(0)["summary"]["changed"], 0);
        (picture(&node), changed)
    };
    let pictures = revisions.iter().map(step).collect();
    assert!(!node.host("made").exists());
    pictures
}

#[test]
fn many_edits_give_what_they_give_one_by_one_and_roll_back_byte_for_byte() {
    let mut rng = Rng::with_seed(19);
    let first = edits(&mut rng, false);
    let second = edits(&mut rng, true);
    let mut half = second.clone();
    half.as_object_mut().unwrap().retain(|label, _| label.ends_with(['1', '2', '4', '5', '8']));
    let revisions = [first, second, half, json!({})];
    let (together, alone) = (walk(&revisions, false), walk(&revisions, true));
    for (number, (together, alone)) in together.iter().zip(&alone).enumerate() {
        assert_eq!(together, alone, "revision {number}");
    }
    assert_eq!(together[0].1, 90);
}

/// Edit number N of each file unsets `kN`, sets `jN`, or sets the key that its neighbour had set.
#[test]
fn many_edits_that_remove_give_up_or_pass_on_keys_give_what_they_give_one_by_one() {
    let mut rng = Rng::with_seed(7);
    let first = edits(&mut rng, false);
    let mut mixed = || {
        let mut all = first.clone();
        for (label, edit) in all.as_object_mut().unwrap() {
            let at: usize = label.rsplit('-').next().unwrap().parse().unwrap();
            let (map, path) = (format!("s{}", at % 3), edit["path"].take());
            *edit = match (at % 3, rng.bool()) {
                (2, _) => json!({"set": {map: {format!("k{}", (at + 3) % 18): "passed on"}}}),
                (_, true) => json!({"unset": {map: [format!("k{at}")]}}),
                (_, false) => json!({"set": {map: {format!("j{at}"): "new"}}}),
            };
            edit["path"] = path;
        }
        all
    };
    let revisions = [mixed(), mixed(), first.clone(), mixed(), json!({})];
    // A key that moves stays on its line if the edits are made as one, so only the sorted lines are compared.
    let sorted = |(files, changed): (Vec<Option<String>>, Value)| {
        let words = |text: String| {
            let parts = text.split(['\n', ',', '{', '}']).map(|part| part.trim().to_owned());
            let mut parts: Vec<_> = parts.filter(|part| !part.is_empty()).collect();
            parts.sort();
            parts
        };
        (files.into_iter().map(|file| file.map(words)).collect::<Vec<_>>(), changed)
    };
    for (number, (together, alone)) in walk(&revisions, false).into_iter().zip(walk(&revisions, true)).enumerate() {
        assert_eq!(sorted(together), sorted(alone), "revision {number}");
    }
}

#[test]
fn each_of_many_edits_that_remove_a_key_has_its_own_event_when_it_is_rolled_back() {
    let node = Node::new();
    let original: String = (0..20).map(|at| format!("# about {at}\nk{at} = old{at}\n")).collect();
    node.write("a.ini", &original);
    declare(&node, &json!({}));
    node.apply(0);
    let unset = |at| (format!("e{at}"), json!({"path": "@HOST/a.ini", "unset": [format!("k{at}")]}));
    let edits: Value = (0..20).map(unset).collect();
    roll_back(&node, &edits);
    assert_eq!(node.read("a.ini").unwrap(), original);
    for at in [0, 9, 19] {
        let event = node.json(&["history", &format!("edit:e{at}")], 0)["events"][0].take();
        let shown = node.json(&["show", &event["seq"].to_string()], 0);
        let added = shown["diff"].as_str().unwrap().lines().filter(|line| line.starts_with("+k"));
        assert_eq!(added.collect::<Vec<_>>(), [format!("+k{at} = \"old{at}\"")]);
    }
}

#[test]
fn an_edit_that_fails_or_is_not_enforced_holds_up_none_of_the_others() {
    let node = Node::new();
    node.write("a.json", "{\"list\": [1], \"gone\": 1}\n");
    let mut edits = json!({
        "a-list": {"set": {"list": {"key": 1}}},
        "b-watched": {"set": {"watched": 1}, "unset": ["gone"], "enforce": false},
        "c-unset": {"unset": ["gone"]},
    });
    (0..10).for_each(|at| edits[format!("k{at}")] = json!({"set": {format!("k{at}"): at}}));
    edits.as_object_mut().unwrap().values_mut().for_each(|edit| edit["path"] = json!("@HOST/a.json"));
    node.declare(&json!({"edits": edits}).to_string());
    node.run(&["apply", "site"]).exits(1).says("is a list, which has no keys");
    let mut expected = json!({"list": [1]});
    (0..10).for_each(|at| expected[format!("k{at}")] = json!(at));
    assert_eq!(serde_json::from_str::<Value>(&node.read("a.json").unwrap()).unwrap(), expected);
}

fn declare(node: &Node, edits: &Value) {
    node.declare(&json!({"files": {"@HOST/other": null}, "edits": edits}).to_string());
}

fn roll_back(node: &Node, edits: &Value) {
    let checks = json!({"never": {"run": "false", "within": "1ms"}});
    node.declare(&json!({"files": {"@HOST/other": null}, "edits": edits, "checks": checks}).to_string());
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
}

/// `edits` and eight more, which set keys of their own to `value`.
fn among_eight(file: &str, value: u8, mut edits: Value) -> Value {
    (0..8).for_each(|at| edits[format!("p{at}")] = json!({"set": {format!("p{at}"): value}}));
    edits.as_object_mut().unwrap().values_mut().for_each(|edit| edit["path"] = json!(format!("@HOST/{file}")));
    edits
}

#[test]
fn a_rollback_is_exact_when_two_of_many_edits_give_up_a_map_that_had_replaced_a_value() {
    let node = Node::new();
    node.write("a.yaml", "s:\nport: 80 # why\nz: 1\n");
    declare(&node, &among_eight("a.yaml", 1, json!({"a": {"set": {"s": {"a": 1}}}, "b": {"set": {"s": {"b": 1}}}})));
    node.apply(0);
    let before = node.read("a.yaml");
    roll_back(&node, &among_eight("a.yaml", 2, json!({"a": {"unset": ["port"]}, "b": {"set": {"j": 1}}})));
    assert_eq!(node.read("a.yaml"), before);
}

#[test]
fn one_of_many_edits_that_leaves_a_map_empty_again_is_shown_and_rolled_back() {
    let node = Node::new();
    node.write("a.yaml", "s: {}\nport: 80 # why\nz: 1\n");
    declare(&node, &among_eight("a.yaml", 1, json!({"a": {"set": {"s": {"k": 1}}}})));
    node.apply(0);
    let before = node.read("a.yaml");
    roll_back(&node, &among_eight("a.yaml", 2, json!({"a": {"unset": ["absent"]}, "b": {"unset": ["port"]}})));
    assert_eq!(node.read("a.yaml"), before);
    node.run(&["plan", "site"]).says("-s.k = 1");
}

#[test]
fn a_rollback_of_many_edits_is_exact_beside_a_repair_of_their_file() {
    let node = Node::new();
    let original = "gone = old ; why\nmine = 1\nend = 1\n";
    node.write("a.ini", original);
    let mine = json!({"path": "@HOST/a.ini", "set": {"mine": 1}});
    declare(&node, &json!({"a": mine}));
    node.apply(0);
    node.write("a.ini", &original.replace("mine = 1", "mine = 2"));
    roll_back(&node, &among_eight("a.ini", 1, json!({"a": mine, "b": {"unset": ["gone"]}})));
    assert_eq!(node.read("a.ini").unwrap(), original);
}

#[test]
fn the_original_of_an_edit_that_was_sensitive_is_neither_kept_in_clear_by_many_others_nor_lost() {
    for is_taken_over in [false, true] {
        let node = Node::new();
        node.write("a.json", "{\"k\": \"hunter2\"}\n");
        for (value, sensitive) in [(1, true), (2, false)] {
            let a = json!({"set": {"k": "x", "j": 1}, "sensitive": sensitive});
            declare(&node, &among_eight("a.json", value, json!({"a": a})));
            node.apply(0);
        }
        let mut edits = among_eight("a.json", 3, json!({"a": {"set": {"j": 1}}}));
        let mut site = json!({"files": {"@HOST/other": null}});
        if is_taken_over {
            edits["p7"]["set"]["k"] = json!("new");
        } else {
            let database = node.state().join("holdfast.redb");
            let run = format!("test -e {0} && ! grep -q 'hunte[r]2' {0}", database.display());
            site["checks"] = json!({"sealed": {"run": run, "within": "1ms"}});
        }
        site["edits"] = edits;
        node.declare(&site.to_string());
        node.apply(0);
        declare(&node, &json!({}));
        node.apply(0);
        assert_eq!(node.read("a.json").unwrap(), "{\"k\": \"hunter2\"}\n");
    }
}

fn setting(keys: Value) -> Value {
    json!({"path": "@HOST/a.json", "set": keys})
}

#[test]
fn a_key_that_leaves_an_edit_goes_back_beside_one_that_is_not_enforced() {
    for watched in [json!({"other": 1}), json!({"k": "taken over"})] {
        let node = Node::new();
        node.write("a.json", "{\"k\": \"old\"}\n");
        declare(&node, &json!({"b": setting(json!({"k": "new", "j": 1}))}));
        node.apply(0);
        let watching = json!({"path": "@HOST/a.json", "set": watched, "enforce": false});
        declare(&node, &json!({"a": watching, "b": setting(json!({"j": 1}))}));
        assert_eq!(node.apply(3)["summary"]["changed"], 1);
        assert_eq!(node.read("a.json").unwrap(), "{\"k\": \"old\", \"j\": 1}\n");
    }
}

#[test]
fn edits_that_reach_one_file_through_links_to_its_directory_each_make_their_own_change() {
    let node = Node::new();
    let original = "{\"k\": \"old\"}\n";
    std::fs::create_dir(node.host("real")).unwrap();
    node.write("real/a.json", original);
    std::os::unix::fs::symlink("real", node.host("link")).unwrap();
    declare(&node, &json!({}));
    node.apply(0);
    let mut edits = json!({});
    for at in 0..17 {
        let path = if at == 8 { "@HOST/link/a.json" } else { "@HOST/real/a.json" };
        edits[format!("e{at:02}")] = json!({"path": path, "set": {"s": {format!("k{at}"): at}}});
    }
    let checks = json!({"never": {"run": "false", "within": "1ms"}});
    node.declare(&json!({"files": {"@HOST/other": null}, "edits": edits, "checks": checks}).to_string());
    assert_eq!(node.apply(1)["summary"]["changed"], 17);
    assert_eq!(node.read("real/a.json").unwrap(), original);

    edits["e08"]["set"]["k"] = json!("new");
    declare(&node, &edits);
    node.apply(0);
    edits["e08"]["set"] = json!({"s": {"k8": 8}});
    edits["e00"]["set"]["s"]["k0"] = json!("changed");
    declare(&node, &edits);
    assert_eq!(node.apply(0)["summary"]["changed"], 2);
    assert!(node.read("real/a.json").unwrap().contains("\"old\""));

    edits["e08"]["set"]["s"]["k0"] = json!("rival");
    declare(&node, &edits);
    node.run(&["apply", "site"]).exits(1).says("this edit and edit:e00 would undo each other");
    declare(&node, &json!({}));
    node.apply(0);
    assert_eq!(node.read("real/a.json").unwrap(), original);
}

#[test]
fn a_plan_shows_an_edit_that_sets_again_what_a_drop_takes_back() {
    let node = Node::new();
    node.write("a.json", "{\"k\": \"old\"}\n");
    declare(&node, &json!({"first": setting(json!({"k": "new"}))}));
    node.apply(0);
    declare(&node, &json!({"second": setting(json!({"k": "new"}))}));
    assert_eq!(node.json(&["plan", "site"], 0)["summary"]["changed"], 2);
    assert_eq!(node.apply(0)["summary"]["changed"], 2);
}

#[test]
fn a_value_that_gives_way_to_a_shared_map_is_shown_once_and_comes_back() {
    let node = Node::new();
    node.write("a.json", "{\"s\": 5}\n");
    let edits = (0..16).map(|at| (format!("e{at}"), setting(json!({"s": {format!("k{at}"): at}}))));
    declare(&node, &edits.collect());
    assert_eq!(node.ok(&["apply", "site", "--diff"]).matches("-s = 5").count(), 1);
    declare(&node, &json!({}));
    node.apply(0);
    assert_eq!(node.read("a.json").unwrap(), "{\"s\": 5}\n");
}

#[test]
fn a_secret_that_an_edit_gives_up_is_not_kept_by_those_that_make_a_map_in_its_place() {
    let node = Node::new();
    node.write("a.json", "{\"k\": \"old\"}\n");
    declare(&node, &json!({"a": {"path": "@HOST/a.json", "set": {"k": "hunter2", "j": 1}, "sensitive": true}}));
    node.apply(0);
    let mut edits = json!({"a": setting(json!({"j": 1})), "b": setting(json!({"k": {"b": 1}}))});
    edits["c"] = setting(json!({"k": {"c": 1}}));
    declare(&node, &edits);
    node.apply(0);
    declare(&node, &json!({"c": edits["c"]}));
    node.apply(0);
    declare(&node, &json!({}));
    node.apply(0);
    assert_eq!(node.read("a.json").unwrap(), "{\"k\": \"old\"}\n");
}
