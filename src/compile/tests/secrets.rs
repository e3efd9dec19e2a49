//! Which secrets a node can read, and `for_each` over values that read the world.

use super::*;
use crate::resource::schemas;
use crate::site::{Faults, Site};

impl Scratch {
    fn secret_names(&self) -> String {
        let (tree, mut faults) = (self.tree(), Faults::default());
        let mut site = Site::read(&*tree, schemas(), None, &mut faults).unwrap();
        let names = site.secret_names(&site.select("edge-1", None), &mut faults);
        faults.verdict(&*tree, Some(())).unwrap();
        names.keys().map(ToString::to_string).collect::<Vec<_>>().join(" ")
    }
}

const VARS: &str = r#"vars:
  role: web
  names: {debian: d, ubuntu: u}
  by_os: "os-{{ facts.os }}"
  app: {name: shop, arch: "{{ facts.arch }}"}
  both: {a: "{{ secret('a') }}", b: "{{ secret('b') }}"}
  users: [{name: ann, pw: "{{ secret('ann') }}", os: debian}, {name: bob, pw: "{{ secret('bob') }}", os: "{{ facts.os }}"}]
"#;

#[test]
fn the_secrets_of_every_branch_and_every_fact_are_found_and_no_others() {
    for (fields, names) in [
        (r#"content: "{{ secret('a') if facts.os == 'x' else secret('b') }}""#, "a b"),
        (r#"content: "{% if role == 'db' %}{{ secret('a') }}{% endif %}""#, "a"),
        (r#"content: "{{ secret('a' if facts.cpus else 'b') }}""#, "a b"),
        (r#"content: "{{ secret(names[facts.os]) }}""#, "d u"),
        (r#"content: "{{ secret(by_os) }}""#, "os-*"),
        (r#"content: "{% set n = facts.os ~ '-key' %}{{ secret(n) }}""#, "*-key"),
        (r#"content: "{{ secret(kv('which')) }}""#, "*"),
        (r#"content: "{{ secret((node ~ '-' ~ role) | upper) }}""#, "EDGE-1-WEB"),
        (r#"content: "{{ secret(app.name) }}""#, "shop"),
        (r#"content: "{% for role in ['x', 'y'] %}{{ secret(role | upper) }}{% endfor %}""#, "*"),
        // A var is rendered whole, so the node needs both.
        (r#"content: "{{ both.a }}""#, "a b"),
        (r#"content: "{{ secret(ansible_distribution ~ '-x') }}", dialect: ansible"#, "*-x"),
        (r#"content: "<< secret('a') >> {{ secret('b') }}", delimiters: ['<<', '>>']"#, "a"),
        (r#"content: "{% include 'part-' ~ facts.os %}""#, "one two"),
        (r#"template: "part-{{ facts.os }}""#, "one two"),
        (r#"template: "{{ 'part-1' if facts.os else 'other' }}""#, "one other"),
        (r#"owner: "{{ secret('a') }}", when: "node == 'edge-2'""#, ""),
        (r#"owner: "{{ secret('a') }}", when: [facts.os, "role in ['db']"]"#, ""),
        (r#"owner: "{{ secret('a') }}", when: "role in ['db'] and facts.os""#, ""),
        (r#"owner: "{{ secret('a') }}", when: "facts.os == 'x' and role in ['db']""#, ""),
        (r#"owner: "{{ secret('a') }}", when: "{{ kv('k') and (facts.os or facts.arch) and not role }}""#, ""),
        (r#"owner: "{{ secret('a') }}", when: "facts.os == 'x' and rol == 'db'""#, ""),
        (r#"owner: "{{ secret('a') }}", when: "facts.os == 'x' and names.debain == 'd'""#, ""),
        (r#"owner: "{{ secret('a') }}", when: "facts.os == 'x' and role | int > 1""#, ""),
        (r#"owner: "{{ secret('a') }}", when: [facts.os, "rol == 'db'"]"#, ""),
        (r#"owner: "{{ secret('a') }}", when: "facts.os and rol is not defined""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.os and (facts.arch or rol)""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.os and names[facts.os] and app.arch""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.os and role == 'web'""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.os or facts.arch and role == 'db'""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "not (facts.os and role == 'db')""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "true if facts.os else facts.arch and false""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.os == 'x and false and y'""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.os or role == 'db'""#, "a"),
        (r#"owner: "{{ secret('a') }}", when: "facts.interfaces.wlan0 is defined""#, "a"),
        (r#"when: "secret('a') == 'x'""#, "a"),
        (r#"for_each: "{{ users }}", content: "{{ item.name }}""#, ""),
        (r#"for_each: "{{ users }}", content: "{{ item.pw }}", when: "item.name == 'bob'""#, "bob"),
        (r#"for_each: "{{ users }}", content: "{{ item.pw }}", when: "item.os == 'ubuntu'""#, "bob"),
        (r#"for_each: "{{ users | selectattr('os', 'eq', 'ubuntu') }}", content: "{{ item.pw }}""#, "ann bob"),
        (r#"for_each: "{{ facts.interfaces }}", content: "{{ secret('wg-' ~ item.key) }}""#, "wg-*"),
    ] {
        let site = site(&format!("{VARS}files:\n  /f: {{{fields}}}"))
            .with("part-1", "{{ secret('one') }}")
            .with("part-2", "{{ secret('two') }}")
            .with("other", "{{ secret('other') }}");
        assert_eq!(site.secret_names(), names, "{fields}");
    }
}

#[test]
fn an_instance_that_is_named_after_a_fact_still_has_its_secrets() {
    let site = site("modules: [{use: app, as: '{{ facts.os }}'}]")
        .with("modules/app/module.yaml", r#"files: {/f: {content: "{{ secret('db-' ~ instance) }}"}}"#);
    assert_eq!(site.secret_names(), "db-*");
}

fn over(each: &str, rest: &str) -> Scratch {
    let users = r#"users: [{name: a, pw: "{{ kv('a') }}"}, {name: b, pw: "{{ kv('b') }}"}]"#;
    site(&format!("vars:\n  {users}\nfiles:\n  '/{{{{ item.name }}}}': {{for_each: \"{{{{ {each} }}}}\", {rest}}}"))
}

#[test]
fn an_item_waits_only_for_its_own_values() {
    for each in [
        "users",
        "users + []",
        "users | default([]) | list | reverse",
        "users | selectattr('pw', 'defined') | sort(attribute='name')",
        "[users] | flatten | map('combine', {'more': 1})",
    ] {
        let graph = over(each, "content: '{{ item.pw }}'").graph();
        graph.gives("file:/a", &[("a", "A")], "A");
        assert_eq!(graph.waits("file:/b", &[("a", "A")]), ["b"], "{each}");
    }
    over("users", "content: '{{ item | tojson }}'").graph().gives(
        "file:/a",
        &[("a", "A")],
        r#"{"name": "a", "pw": "A"}"#,
    );
    assert!(over("users", "content: '{{ item.name }}'").graph().node("file:/a").fixed.is_some());
}

#[test]
fn the_items_and_their_names_may_not_depend_on_such_a_value() {
    for each in [
        "users | selectattr('pw')",
        "users | selectattr('pw', 'eq', 'x')",
        "users | selectattr('pw', 'string')",
        "users | sort(attribute='pw')",
        "users | unique(attribute='pw')",
        "users if users[0].pw != '' else []",
        "users if 'x' in users | map(attribute='pw') else []",
        "users | tojson | from_json",
    ] {
        let errors = over(each, "content: x").errors();
        assert!(errors.len() == 1 && errors[0].message.contains("cannot read the world"), "{each}: {errors:?}");
    }
    let named = site("files:\n  '/{{ item.pw }}': {for_each: [{pw: \"{{ kv('a') }}\"}]}");
    assert!(named.errors()[0].message.contains("a name must be known"));
}

#[test]
fn a_param_and_a_merged_var_may_hold_such_values_too() {
    let site = site(
        r#"vars: {users: [{name: a, pw: "{{ kv('a') }}"}]}
nodes: {edge-1: {vars: {users: !merge [{name: b, pw: fixed}]}}}
modules: [{use: app, vars: {accounts: "{{ users }}"}}]"#,
    );
    let module =
        "params: {accounts: list}\nfiles: {'/{{ item.name }}': {for_each: '{{ accounts }}', content: '{{ item.pw }}'}}";
    let graph = site.with("modules/app/module.yaml", module).graph();
    graph.gives("file:/a", &[("a", "A")], "A");
    graph.gives("file:/b", &[], "fixed");
}

#[test]
fn a_part_of_a_param_that_reads_the_world_is_checked_when_it_is_rendered() {
    let module = r#"params:
  apps: {type: map, each: {type: map, fields: {port: {type: int, min: 1}, os: {type: string, default: any}, key: string}}}
files:
  "/{{ item.key }}": {for_each: "{{ apps }}", content: "{{ item.value.port + 1 }}"}
  "/{{ item.key }}.key": {for_each: "{{ apps }}", content: "{{ secret(item.value.key) }}"}
"#;
    let site =
        site(r#"modules: [{use: app, vars: {apps: {a: {port: "{{ kv('p') }}", os: "{{ facts.os }}", key: k}}}}]"#)
            .with("modules/app/module.yaml", module)
            .with("secrets/k.age", "");
    let graph = site.graph();
    graph.gives("file:/a", &[("p", "80")], "81");
    assert!(matches!(graph.rendering("file:/a", &[("p", "0")]), Rendering::Failed(why) if why.contains("at least 1")));
    assert_eq!(site.secret_names(), "k");
}
