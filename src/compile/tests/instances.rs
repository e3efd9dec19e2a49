//! Params, instances, modules that need modules, and the nodes' own files.

use super::*;

const APP: &str = "modules/app/module.yaml";
const TYPED: &str = "params:
  port: {type: int, doc: where it listens}
  workers: {type: int, default: 2}
files:
  '/{{ instance }}': {content: '{{ port + 1 }} {{ workers }}'}
";

fn position(graph: &Graph, id: &str) -> Ix {
    graph.find(&id.parse().unwrap()).unwrap()
}

#[test]
fn a_param_comes_from_the_instance_or_its_default_and_never_from_a_site_var() {
    let yaml = "
vars: {workers: 9, base: 80, port: 1}
modules:
  - {use: app, as: shop, vars: {port: '{{ base }}01'}}
  - {use: app, vars: {port: '{{ port }}'}}
nodes:
  edge-1:
    vars: {base: 90}
    modules: [{use: app, as: shop, vars: {workers: 4}}]
";
    let graph = site(yaml).with(APP, TYPED).graph();
    graph.gives("file:/shop", &[], "9002 4");
    graph.gives("file:/app", &[], "2 2");
    assert_eq!(graph.modules.iter().map(|module| &*module.name).collect::<Vec<_>>(), ["shop", "app"]);
    assert_eq!((&*graph.instances["shop"].of, graph.instances["shop"].used_at.line), ("app", 4));
}

#[test]
fn a_site_var_means_the_same_in_a_module_that_has_a_param_of_a_name_that_it_uses() {
    let site = site("vars: {port: 1, url: 'x:{{ port }}'}\nmodules: [{use: app, vars: {port: 2}}]");
    site.with(APP, "params: {port: int}\nfiles: {/f: {content: '{{ url }} {{ port }}'}}").graph().gives(
        "file:/f",
        &[],
        "x:1 2",
    );
}

#[test]
fn a_missing_unknown_or_ill_typed_param_is_an_error_where_the_module_is_used() {
    let with = |entry: &str| site(&format!("vars: {{port: 1}}\nmodules:\n  - {entry}")).with(APP, TYPED);
    with("app").fails("holdfast.yaml:3:5", &["`port`", "not given"]);
    with("{use: app, vars: {port: 1, wrokers: 1}}").fails("holdfast.yaml:3:32", &["no param `wrokers`", "`workers`"]);
    for wrong in ["http", "1.5", "[1]", "~", "010"] {
        with(&format!("{{use: app, vars: {{port: {wrong}}}}}"))
            .fails("holdfast.yaml:3:23", &["`port` takes a whole number"]);
    }
    with("{use: app, vars: {port: x}}").errors()[0].related.iter().find(|it| it.file == APP && it.line == 2).unwrap();
    with("{as: shop}").fails("holdfast.yaml:3:5", &["`use`"]);
    with("{use: app, as: a/b}").fails("holdfast.yaml:3:20", &["cannot be a module's name"]);
    with("{use: app, vars: {port: 1}}\n  - {use: app, vars: {port: 2}}")
        .fails("holdfast.yaml:4:11", &["twice", "`as`"]);
    site("modules: app").with(APP, "params: {a: {default: 1}}").fails("modules/app/module.yaml:1:10", &["no `type`"]);
}

#[test]
fn each_type_takes_its_own_values() {
    let module = "
params: {s: string, b: bool, l: {type: list, default: [1]}, m: map, o: {type: string, default: ~}}
files: {/f: {content: '{{ s is string }} {{ s }} {{ b is false }} {{ l | join }} {{ m.k }} {{ o is none }}'}}
";
    let graph = site("modules: [{use: app, vars: {s: 18, b: No, l: !merge [2], m: {k: v}}}]").with(APP, module).graph();
    graph.gives("file:/f", &[], "true 18 true 12 v true");
    assert_eq!(site("modules: [{use: app, vars: {s: [], b: 1, l: a, m: []}}]").with(APP, module).errors().len(), 4);
}

#[test]
fn a_param_may_read_the_world_and_is_checked_when_it_does() {
    let graph = site("modules: [{use: app, vars: {port: \"{{ kv('p') }}\"}}]").with(APP, TYPED).graph();
    assert_eq!(graph.waits("file:/app", &[]), ["p"]);
    graph.gives("file:/app", &[("p", "7")], "8 2");
    assert!(
        matches!(graph.rendering("file:/app", &[("p", "x")]), Rendering::Failed(why) if why.contains("whole number"))
    );
}

#[test]
fn an_error_in_an_instance_shows_the_line_that_uses_it() {
    for module in ["files: {/f: {mode: '{{ instance }}'}}", "links: {/l: }", "files: {/f: {after: file:/nothing}}"] {
        let errors = site("modules:\n  - {use: app, as: shop}").with(APP, module).compile("n").err().unwrap();
        let shown = errors.to_string();
        assert!(
            shown.contains("--> modules/app/module.yaml:1:") && shown.contains("2 |   - {use: app, as: shop}"),
            "{shown}"
        );
        assert!(shown.contains("in the instance `shop`"), "{shown}");
    }
    let clash = site("modules:\n  - {use: app, as: a}\n  - {use: app, as: b}")
        .with(APP, "files: {/f: {content: '{{ instance }}'}}");
    clash.fails("modules/app/module.yaml:1:23", &["two instances", "{{ instance }}"]);
    assert_eq!(clash.errors()[0].related.iter().map(|it| it.line).collect::<Vec<_>>(), [3, 2]);
}

#[test]
fn an_instance_with_a_name_has_labels_of_its_own() {
    let module = "
commands: {reload: {run: '{{ instance }}', on_notify: true}}
lines: {entry: {path: /hosts, line: '{{ instance }}', notify: [command:reload, command:global]}}
files: {'/{{ instance }}': {content: \"{{ output('command:reload') }}\"}}
";
    let yaml = "
modules: [{use: app, as: shop}, {use: app, as: blog}]
commands: {global: {run: x, on_notify: true, after: command:shop/reload}, reload: {run: x, on_notify: true}}
";
    let graph = site(yaml).with(APP, module).graph();
    assert_eq!(graph.names(&graph.node("line:blog/entry").notifies), ["command:blog/reload", "command:global"]);
    assert!(graph.names(&graph.node("command:global").after).contains(&"command:shop/reload"));
    assert_eq!(graph.names(&graph.node("file:/shop").after), ["command:shop/reload"]);
    assert_eq!(graph.waits("file:/shop", &[("command:reload", "x")]), ["command:shop/reload"]);
    graph.gives("file:/shop", &[("command:shop/reload", "S"), ("command:reload", "x")], "S");
}

#[test]
fn instances_that_read_their_own_commands_disagree() {
    let module = "files: {/f: {content: \"{{ output('command:v') }}\"}}\ncommands: {v: {run: x, on_notify: true}}";
    let clash = site("modules: [{use: app, as: a}, {use: app, as: b}]").with(APP, module);
    clash.fails("modules/app/module.yaml:1:23", &["two instances", "`content` differs"]);
}

#[test]
fn a_param_does_not_read_the_instances_command_in_place_of_the_sites() {
    let module = "params: {v: string}\ncommands: {v: {run: x, on_notify: true}}\nfiles: {/f: {content: '{{ v }}'}}";
    let reading = |id: &str| {
        let yaml = "modules: [{use: app, as: a, vars: {v: \"{{ output('ID') }}\"}}]";
        site(&(yaml.replace("ID", id) + "\ncommands: {v: {run: y, on_notify: true}}")).with(APP, module)
    };
    reading("command:v").fails("holdfast.yaml:1:36", &["its own command", "`command:a/v`"]);
    reading("command:a/v").graph().gives("file:/f", &[("command:a/v", "own"), ("command:v", "site")], "own");
}

#[test]
fn a_needed_module_is_used_once_and_applied_first() {
    let site = site("modules: [{use: app, as: a}, {use: app, as: b}]")
        .with(APP, "modules: [runtime]\nusers: {'{{ instance }}': }\npackages: {curl: }")
        .with("modules/runtime/module.yaml", "packages: {curl: }\nchecks: {up: {run: x}}");
    let graph = site.graph();
    assert_eq!(graph.ids(), ["package:curl", "check:up", "module:runtime", "user:a", "user:b"]);
    assert_eq!(graph.names(&graph.node("user:b").after), ["module:runtime"]);
    assert_eq!(graph.modules.iter().map(|module| &*module.name).collect::<Vec<_>>(), ["runtime", "a", "b"]);
}

#[test]
fn what_a_needed_module_waits_for_goes_ahead_of_it() {
    let site = site("modules: app")
        .with(APP, "modules: tools\nfiles: {/db.d/app: {notify: service:db}, /app: }\ncommands: {migrate: {run: x, creates: /m}}")
        .with("modules/tools/module.yaml", "modules: db\nfiles: {/tool: }")
        .with("modules/db/module.yaml", "services: {db: {state: running}}");
    let order =
        ["file:/db.d/app", "service:db", "module:db", "file:/tool", "module:tools", "file:/app", "command:migrate"];
    assert_eq!(site.graph().ids(), order);
}

#[test]
fn modules_may_set_and_add_to_the_params_of_what_they_need() {
    let with = |yaml: &str| {
        let app = "
params: {version: {type: int, default: 1}}
modules:
  - {use: proxy, vars: {version: '{{ version }}', sites: !merge ['{{ instance }}']}}
  - {use: proxy, as: '{{ instance }}-own', vars: {version: 5}}
";
        let proxy = "params: {version: int, sites: {type: list, default: []}}\nfiles: {'/{{ instance }}': {content: '{{ version }} {{ sites | join }}'}}";
        site(yaml).with(APP, app).with("modules/proxy/module.yaml", proxy)
    };
    let graph = with("modules: [{use: app, as: a}, {use: app, as: b}]").graph();
    graph.gives("file:/proxy", &[], "1 ab");
    graph.gives("file:/b-own", &[], "5 ");
    let differing = "modules: [{use: app, as: a}, {use: app, as: b, vars: {version: 2}}";
    with(&format!("{differing}]")).fails("modules/app/module.yaml:4:25", &["two different values"]);
    with(&format!("{differing}, {{use: proxy, vars: {{version: 3}}}}]")).graph().gives("file:/proxy", &[], "3 ab");
}

#[test]
fn after_a_module_waits_for_all_of_it_on_a_resource_and_on_an_entry() {
    let module = "files: {'/{{ instance }}': }\nservices: {'{{ instance }}': }";
    let with = |yaml: &str| site(yaml).with(APP, module);
    let graph =
        with("modules: [{use: app, as: a, after: module:b}, {use: app, as: b}]\nusers: {u: {after: module:a}}").graph();
    assert!(
        position(&graph, "service:b") < position(&graph, "file:/a")
            && position(&graph, "service:a") < position(&graph, "user:u")
    );
    assert_ne!(
        with("modules: [{use: app, as: a, after: module:b}, {use: app, as: b}]").graph().digest,
        with("modules: [{use: app, as: a}, {use: app, as: b}]").graph().digest
    );
    with("modules: [{use: app, as: a}]\nusers: {u: {after: module:app}}").fails("holdfast.yaml:2:20", &["`module:a`"]);
    with("modules: [{use: app, as: a}]\nusers: {u: {notify: module:a}}")
        .fails("holdfast.yaml:2:21", &["cannot be notified"]);
    let errors = with("modules: [{use: app, as: a, after: module:b}, {use: app, as: b, after: module:a}]").errors();
    assert!(errors[0].message.contains("cycle"), "{errors:?}");
}

#[test]
fn a_cycle_of_needs_and_too_long_a_chain_are_errors() {
    let cycle = site("modules: app").with(APP, "modules: b").with("modules/b/module.yaml", "modules: app");
    cycle.fails("modules/b/module.yaml:1:10", &["app -> b -> app"]);
    let chain = |listed: &str| {
        let module =
            |site: Scratch, n: usize| site.with(&format!("modules/m{n}/module.yaml"), format!("modules: m{}", n + 1));
        (0..70).fold(site(listed), module).with("modules/m70/module.yaml", "")
    };
    assert_eq!(chain("modules: m10").graph().modules.len(), 61);
    for listed in ["modules: m0", "modules: [m40, m0]"] {
        assert!(chain(listed).errors()[0].message.contains("limit of 64"));
    }
}

#[test]
fn the_edges_between_two_modules_grow_with_their_sum() {
    let module = "files: {'/{{ instance }}/{{ item }}': {for_each: '{{ range(100) }}'}}";
    let graph = site("modules: [{use: app, as: a}, {use: app, as: b, after: module:a}]").with(APP, module).graph();
    assert_eq!(graph.nodes.iter().map(|node| node.after.len()).sum::<usize>(), 200);
}

#[test]
fn a_nodes_file_applies_after_the_entries_and_never_refuses_another_node() {
    let with = |nodes: &str| {
        site(&format!("node_files: nodes\nvars: {{v: site}}\nfiles: {{/f: {{content: '{{{{ v }}}}'}}}}\n{nodes}"))
            .with("nodes/edge-1.yaml", "vars: {v: own}\nchanges_allowed: false")
            .with("nodes/edge-?.yaml", "vars: {v: glob}")
            .with("nodes/broken.yaml", "vars: [")
            .with("nodes/README.md", "[")
    };
    let graph = with("nodes: {'edge-*': {vars: {v: entry}}}").graph();
    graph.gives("file:/f", &[], "own");
    assert!(!graph.settings.changes_allowed);
    with("nodes: {other: }").compile("edge-2").unwrap().gives("file:/f", &[], "glob");
    with("").compile("stranger").unwrap().gives("file:/f", &[], "site");
    assert!(with("nodes: {other: }").compile("stranger").is_err());
    assert_eq!(validate(with("").tree(), &facts()).unwrap_err().0[0].file, "nodes/broken.yaml");
    assert!(site("node_files: ndoes").graph().warnings[0].contains("no ndoes"));
    site("node_files: ndoes").with("nodes/a.yaml", "").fails("holdfast.yaml:1:13", &["`nodes`"]);
}

#[test]
fn validation_checks_an_unused_module_without_values_for_its_params() {
    assert_eq!(validate(site("").with(APP, TYPED).tree(), &facts()).unwrap().warnings, ["no node uses the module app"]);
    assert!(validate(site("").with(APP, TYPED.replace("default: 2", "default: x")).tree(), &facts()).is_err());
}
