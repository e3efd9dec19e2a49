//! Resources that read the world.

use super::*;

fn file(content: &str) -> Scratch {
    site("vars: {tls: false, name: db, live: \"{{ kv('v') }}\"}\nfiles:\n  /f: {template: t.j2}").with("t.j2", content)
}

#[test]
fn any_way_to_reach_a_function_makes_a_resource_dynamic() {
    let ways = [
        "{% if false %}{{ kv('a') }}{% endif %}",
        "{{ kv('a')[1:] }}",
        "{{ live if tls }}",
        "{% include 'u.j2' %}",
        "{% macro m() %}{{ file('/x') }}{% endmacro %}",
        "{% filter replace('a', kv('b')) %}{% endfilter %}",
    ];
    for template in ways {
        assert!(file(template).with("u.j2", "{{ kv_map('a') }}").graph().node("file:/f").fixed.is_none(), "{template}");
    }
    for template in [
        "kv('a') {# {{ kv('a') }} #}",
        "{% for file in [1] %}{{ file }}{% endfor %}",
        "{% macro secret(x) %}{% endmacro %}{{ secret(1) }}",
    ] {
        assert!(file(template).graph().node("file:/f").fixed.is_some(), "{template}");
    }
    site("vars: {output: x}\nfiles:\n  /f: {content: '{{ output }}'}").graph().gives("file:/f", &[], "x");
}

#[test]
fn a_missing_value_is_waited_for_and_all_that_are_sure_to_be_needed_are_named() {
    let graph =
        file("{{ kv('a') }}{{ file('/b') }}{{ kv('c', default='C') }}{% if kv('d', none) %}{{ live }}{% endif %}")
            .graph();
    assert_eq!(graph.waits("file:/f", &[]), ["a", "/b"]);
    assert_eq!(graph.waits("file:/f", &[("a", "")]), ["/b"]);
    graph.gives("file:/f", &[("a", "{{ 7*7 }}"), ("/b", "$(id)\n")], "{{ 7*7 }}$(id)\nC");
    assert_eq!(graph.waits("file:/f", &[("a", ""), ("/b", ""), ("d", "1")]), ["v"]);
    assert_eq!(file("{{ live | default('x') }}").graph().waits("file:/f", &[]), ["v"]);
}

#[test]
fn a_mapped_key_waits_for_enough_nodes() {
    let graph = file("{% for node, ip in kv_map('ip', min=2) | items %}{{ node }}={{ ip }} {% endfor %}").graph();
    assert_eq!(graph.waits("file:/f", &[("ip@a", "1")]), ["ip"]);
    graph.gives("file:/f", &[("ip@b", "2"), ("ip@a", "1")], "a=1 b=2 ");
    assert!(!graph.shares_keys);
    assert!(site("nodes: {'edge-*': }\nfiles:\n  /f: {content: \"{{ kv_map('a') | length }}\"}").graph().shares_keys);
}

#[test]
fn output_adds_an_edge_and_loses_one_final_newline() {
    let yaml = "files:\n  '/{{ item }}': {for_each: [v], content: \"{{ output('command:' ~ item) }}\"}\ncommands:\n  v: {run: x, creates: /x}";
    let graph = site(yaml).graph();
    assert_eq!(graph.names(&graph.node("file:/v").after), ["command:v"]);
    assert_eq!(graph.waits("file:/v", &[]), ["command:v"]);
    graph.gives("file:/v", &[("command:v", "1\n\n")], "1\n");
    file("\n{{ output('command:none') }}").fails("t.j2:2:4", &["command:none is not declared"]);
    file("{{ output(kv('which')) }}").fails("t.j2:1:4", &["must be known"]);
    file("{{ output('version') }}").fails("t.j2:1:4", &["id of a command"]);
}

#[test]
fn a_secret_needs_its_file_at_load_and_the_key_only_later() {
    let site = file("{{ secret(name) }}").with("secrets/db.age", "hunter2").with("secrets/other.age", "x");
    let tree = site.tree();
    let graph = Graph::compile(tree.clone(), "n", &facts(), &BTreeMap::new()).unwrap();
    assert_eq!(
        tree.manifest().entries.into_keys().collect::<Vec<_>>(),
        ["holdfast.yaml", "secrets", "secrets/db.age", "t.j2"]
    );
    assert_eq!(graph.waits("file:/f", &[]), ["node.key"]);
    assert!(graph.gives("file:/f", &[("node.key", "")], "hunter2").sensitive);
    let site = site.with("secrets/db.age", "rotated");
    assert_ne!(site.graph().node("file:/f").declared, graph.node("file:/f").declared);
    let site = site.with("t.j2", "{{ secret(kv('which')) }}");
    site.graph().gives("file:/f", &[("node.key", ""), ("which", "other")], "x");
    site.with("t.j2", "{{ secret('bd') if tls }}").fails("t.j2:1:4", &["secrets/bd.age", "db.age"]);
}

#[test]
fn sensitivity_follows_what_is_read_and_errors_then_hold_no_value() {
    let graph = file("{{ file(kv('path')) }}").graph();
    assert!(!graph.gives("file:/f", &[("path", "/open"), ("/open", "x")], "x").sensitive);
    assert!(graph.gives("file:/f", &[("path", "/private"), ("/private", "x")], "x").sensitive);
    let failure = |value: &str| {
        let graph = site(&format!("files:\n  /f: {{content: x, mode: \"{{{{ {value} }}}}\"}}"))
            .with("secrets/s.age", "hunter2")
            .graph();
        let world = [("node.key", ""), ("/private", "hunter2"), ("k", "hunter2")];
        let Rendering::Failed(reason) = graph.rendering("file:/f", &world) else { panic!("{value} is no mode") };
        assert_eq!(reason.lines().next(), Some("the template at holdfast.yaml:2 cannot be rendered"));
        reason.contains("hunter2")
    };
    assert_eq!(["kv('k')", "secret('s')", "file('/private')"].map(failure), [true, false, false]);
}

#[test]
fn a_when_that_reads_the_world_suspends_and_never_drops() {
    let graph = site("files:\n  /f: {when: kv('on'), content: x}").graph();
    assert_eq!(graph.waits("file:/f", &[]), ["on"]);
    for no in ["false", "No", "0", ""] {
        assert!(matches!(graph.rendering("file:/f", &[("on", no)]), Rendering::Suspended), "{no}");
    }
    graph.gives("file:/f", &[("on", "1")], "x");
}

#[test]
fn the_graph_itself_may_not_read_the_world() {
    for entry in [
        "'/{{ live }}': {}",
        "/f: {after: '{{ live }}'}",
        "/f: {for_each: '{{ live }}'}",
        "/f: {source: '{{ live }}'}",
        "/f: {keep: '{{ live }}'}",
    ] {
        let errors = site(&format!("vars: {{live: \"{{{{ kv('v') }}}}\"}}\nfiles:\n  {entry}")).errors();
        assert!(errors.len() == 1 && errors[0].message.contains("cannot read the world"), "{entry}: {errors:?}");
    }
}

#[test]
fn a_dynamic_template_is_checked_at_load_as_far_as_it_can_be() {
    file("{{ live }} {{ nmae }}").fails("t.j2:1:15", &["`nmae` is not defined", "`name`"]);
    file("{% if live %}{{ facts.oss }}{% endif %}").fails("t.j2:1:17", &["`facts.oss`"]);
    file("{{ live | uper }}").fails("t.j2:1:11", &["no filter `uper`"]);
    file("{{ live }}{% include 'gone.j2' %}").fails("t.j2:1:22", &["no gone.j2"]);
    let guarded = "{% if tls and live %}{{ cert }}{% endif %}{{ extra | default(live) }}{% set a = 1 %}{{ a }}";
    file(guarded).graph().gives("file:/f", &[("v", "V")], "V1");
}
