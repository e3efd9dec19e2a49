//! Sites as the commands take them: errors, templates, `init` and `schema`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::support::{Node, Ran};

#[test]
fn an_invalid_site_shows_every_error_and_touches_nothing() {
    let node = Node::new();
    node.declare("files:\n  @HOST/good: {content: x}\n  @HOST/a:\n    contnet: x\n  @HOST/b:\n    template: b.j2\n");
    node.site_file("b.j2", "first\n{{ nod }}\n");
    for command in ["validate", "plan", "apply"] {
        let ran = node.run(&[command, "site"]).exits(2);
        let ran = ran.says("holdfast.yaml:4:5").says("4 |     contnet: x").says("did you mean `content`?");
        ran.says("b.j2:2:4").says("did you mean `node`?");
    }
    assert_eq!(fs::read_dir(node.host("")).unwrap().count(), 0);
}

#[test]
fn modules_nodes_vars_and_templates_reach_the_host_as_typed() {
    let node = Node::named("edge-1");
    node.declare("\u{feff}vars: {version: 1.10}\r\nnodes:\r\n  'edge-*': {modules: [app], vars: {names: [a, b]}}\r\n");
    let module = "files:\n  '@HOST/{{ item }}':\n    for_each: '{{ names }}'\n    when: item != 'b'\n    template: t.j2\n    mode: 640\n";
    node.site_file("modules/app/module.yaml", module);
    node.site_file("modules/app/t.j2", "{{ node }} {{ item }} {{ version }} {{ facts.arch }}\n\n");
    node.apply(0);
    assert_eq!(node.read("a").unwrap(), format!("edge-1 a 1.10 {}\n\n", std::env::consts::ARCH));
    assert_eq!(fs::metadata(node.host("a")).unwrap().permissions().mode() & 0o7777, 0o640);
    assert_eq!(node.read("b"), None);
}

#[test]
fn a_site_may_be_one_file_with_others_beside_it() {
    let node = Node::new();
    node.site_file("box.yml", "files:\n  @HOST/a: {source: a.txt}\n");
    node.site_file("a.txt", "{{ untouched }}");
    node.ok(&["apply", "site/box.yml"]);
    assert_eq!(node.read("a").unwrap(), "{{ untouched }}");
}

#[test]
fn a_site_for_other_nodes_or_versions_is_refused_with_the_reason() {
    let node = Node::new();
    node.declare("nodes: {other: }\nfiles:\n  @HOST/a: {content: x}\n");
    node.ok(&["validate", "site"]);
    node.run(&["apply", "site"]).exits(2).says("`test-node` matches no entry");
    node.declare("requires: '>=99'\nfiles:\n  @HOST/a: {content: x}\n");
    node.run(&["apply", "site"]).exits(2).says("requires Holdfast >=99");
    assert_eq!(node.read("a"), None);
}

#[test]
fn the_starter_site_applies_and_keeps_to_its_own_folder() {
    let node = Node::new();
    node.ok(&["init", "site"]);
    Ran::of(node.command(&["apply", "site"]).env("HOME", node.host(""))).exits(0);
    assert!(node.read("holdfast-hello/hello.txt").unwrap().starts_with("Hello from test-node"));
    assert_eq!(fs::read_dir(node.host("")).unwrap().count(), 1);
    assert_eq!(fs::read_to_string(node.site().join("holdfast.schema.json")).unwrap(), node.ok(&["schema"]));
}

#[test]
fn the_schema_names_exactly_the_fields_that_the_parser_knows() {
    let node = Node::new();
    let schema = node.run(&["schema"]).exits(0).json();
    let sections = schema["properties"]
        .as_object()
        .unwrap()
        .iter()
        .filter(|(name, _)| !["nodes", "params"].contains(&name.as_str()));
    let mut checked = 0;
    for (section, about) in sections.filter(|(_, about)| about["additionalProperties"].is_object()) {
        let resource = &about["additionalProperties"];
        let fields = resource.get("properties").unwrap_or(&resource["anyOf"][0]["properties"]).as_object().unwrap();
        node.declare(&format!("{section}:\n  /x: {{zzzzzzzz: 1}}\n"));
        let said = node.run(&["validate", "site"]).exits(2).err;
        let listed = said.lines().find_map(|line| line.split_once("these are known: ")).unwrap().1;
        let mut known: Vec<_> = listed.split(", ").collect();
        let mut described: Vec<_> = fields.keys().collect();
        known.sort_unstable();
        described.sort_unstable();
        assert_eq!(known, described, "{section}");
        checked += 1;
    }
    assert!(checked >= 14, "only {checked} sections were found");
}
