//! Whatever a template or a value holds, it is rendered or refused, and `validate` agrees with the agent.

use std::process::Command;

use crate::support::{HOLDFAST, Node, Ran, wait_until};

const SITE: &str = "files:\n  @HOST/out: {template: t.j2}\n";

/// Sets `n.v` to `start`, and then to `step` as many `times`.
fn repeated(start: &str, step: &str, times: usize) -> String {
    format!("{{% set n = namespace(v={start}) %}}{{% for i in range({times}) %}}{{% set n.v = {step} %}}{{% endfor %}}")
}

/// Each is close to a limit of nesting, and gives `ok`.
fn deep_templates() -> Vec<String> {
    let nested = repeated("1", "[n.v]", 120);
    let printed = "{% set _ = [n.v | to_nice_yaml, n.v | to_json, n.v | tojson, n.v | pprint, n.v ~ '', n.v == n.v] %}";
    vec![
        format!("{{% if not node %}}{}{{% else %}}ok{{% endif %}}", "{% elif not node %}".repeat(9900)),
        format!("{{{{ 'ok'{} }}}}", " | trim".repeat(9900)),
        format!("{{{{ {}'ok' }}}}", "not node or ".repeat(4900)),
        format!("{{{{ {}'ok' }}}}", "1 if false else ".repeat(9900)),
        format!("{{{{ 'ok' if {}node }}}}", "not not ".repeat(4900)),
        format!("{{{{ {}'ok'{} }}}}", "('' ~ ".repeat(60), ")".repeat(60)),
        format!("{}ok{}", "{% with %}".repeat(140), "{% endwith %}".repeat(140)),
        format!("{nested}{printed}ok"),
        format!("{nested}{{% macro m(d) %}}{{{{ m(d - 1) if d else 'ok' }}}}{printed}{{% endmacro %}}{{{{ m(1) }}}}"),
        "{% macro m(d) %}{{ m(d - 1) if d else 'ok' }}{% endmacro %}{{ m(60) }}".to_owned(),
        // These are only built and dropped.
        repeated("1", "[n.v]", 50_000) + "ok",
        repeated("1", "namespace(inner=n.v)", 20_000) + "ok",
        "{% set n = namespace() %}{% for i in range(20000) %}{% for x in [n.v] if 1 %}{% set n.v = loop %}{% endfor %}{% endfor %}ok"
            .to_owned(),
        repeated("[1]", "n.v[0:] | reverse", 10_000) + "{{ 'ok' if n.v | first }}",
        repeated("[]", "n.v + [i]", 6000) + "{{ 'ok' if n.v | length == 6000 }}",
        "{% set l = [] %}{% do l.append(l) %}ok".to_owned(),
    ]
}

#[test]
fn the_agent_renders_what_validate_accepts() {
    let node = Node::new();
    let mut site = "files:\n".to_owned();
    let templates = deep_templates();
    for (index, template) in templates.iter().enumerate() {
        // Reading the world puts off the rendering until a thread of the engine does it.
        node.site_file(&format!("{index}.j2"), &format!("{template}{{{{ kv('k', default='') }}}}"));
        site += &format!("  @HOST/{index}: {{template: {index}.j2}}\n");
    }
    node.declare(&site);
    node.ok(&["validate", "site"]);
    let agent = node.agent(&["site"]);
    (0..templates.len()).for_each(|index| node.wait_for_file(&index.to_string(), "ok"));
    agent.stop();
}

/// Under limits of the system that a lapse in Holdfast's own would run into.
fn validate(node: &Node) -> Ran {
    let mut command = Command::new("prlimit");
    command.args(["--cpu=60", "--as=2000000000", "--core=0", HOLDFAST, "validate"]).arg(node.site());
    Ran::of(&mut command)
}

#[test]
fn what_passes_a_limit_is_refused() {
    let circle = "{% set n = namespace() %}{% set n.v = n %}".to_owned();
    let deep = repeated("1", "[n.v]", 200);
    let doubled = repeated("'x' * 1000000", "[n.v, n.v]", 60);
    let mut templates = vec![
        format!("{{% if 1 %}}{}{{% endif %}}", "{% elif 1 %}".repeat(11_000)),
        format!("{{{{ node{} }}}}", " ~ node".repeat(11_000)),
        format!("{{{{ node{} }}}}", ".a".repeat(11_000)),
        format!("{{{{ {}1 }}}}", "-".repeat(11_000)),
        format!("{{{{ {}1{} }}}}", "[".repeat(1000), "]".repeat(1000)),
        format!("{{% set {}a{} = 1 %}}", "(".repeat(11_000), ",)".repeat(11_000)),
        repeated("[1]", "n.v + n.v", 100),
        "{% block b %}{{ self.b() }}{% endblock %}".to_owned(),
        "{% include 't.j2' %}".to_owned(),
        "{% set s = 'x' * 50000000 %}{% for i in range(99999) %}{{ s in {} }}{% endfor %}".to_owned(),
        "{% set l = [] %}{% do l.append(l) %}{{ l }}".to_owned(),
    ];
    for value in [&circle, &deep, &doubled] {
        for usage in ["n.v", "n.v ~ ''", "n.v | tojson", "[n.v] == [n.v]", "{n.v: 1}", "{}[n.v]", "[n.v] | sort"] {
            templates.push(format!("{value}{{{{ {usage} }}}}"));
        }
    }
    let huge = [
        "[1] | tojson(indent=N)",
        "[1] | to_nice_json(indent=N)",
        "'a\\nb' | indent(N)",
        "'a' | center(N)",
        "'a'.zfill(N)",
        "'a' * N",
        "[1] * N",
        "'%Nd' % 1",
        "'{:N}'.format(1)",
        "[1] | batch(N, 0)",
        "[1] | slice(N)",
        "'a' | comment(prefix='#' * 1000000, prefix_count=N)",
        "range(N)",
        "range(9999) | permutations",
        "range(9999) | product(repeat=N)",
        "(',' * 60000000).split(',')",
        "('a' * 1000000).replace('a', 'b' * 1000000)",
        "('a' * 1000000) | regex_replace('a', 'b' * 1000000)",
        "('a' * 1000000) is search('(a{99}){99}b')",
        "'a' is search('((a{999}){999}){999}')",
        "'a' | password_hash(salt='s', rounds=N)",
        "('[' * 1000) | from_json",
        "('[' * 1000) | from_yaml",
        "'a' | map(*['map'] * 99999)",
    ];
    templates.extend(huge.map(|expression| format!("{{{{ {} }}}}", expression.replace('N', "1000000000000"))));
    let node = Node::new();
    node.declare(SITE);
    for template in templates {
        node.site_file("t.j2", &template);
        let ran = validate(&node);
        let cause = ran.err.lines().next().unwrap_or_default();
        let shown = &template[template.len().saturating_sub(150)..];
        assert_eq!(ran.code, Some(2), "{shown}: {cause}");
        assert!(["limit", "too large", "too many"].iter().any(|word| cause.contains(word)), "{shown}: {cause}");
    }
}

#[test]
fn a_long_chain_of_vars_that_read_the_world_is_refused() {
    let node = Node::new();
    let chain: String = (1..1000).map(|n| format!("  v{n}: '{{{{ v{} }}}}'\n", n - 1)).collect();
    node.declare(&format!("vars:\n  v0: \"{{{{ kv('k') }}}}\"\n{chain}"));
    validate(&node).exits(2).says("past the limit of");
}

#[test]
fn a_value_that_passes_a_limit_fails_its_resource_until_a_good_one_comes() {
    let node = Node::new();
    node.declare(SITE);
    node.site_file("t.j2", "{{ [1] | tojson(indent=kv('indent') | int) }}");
    node.ok(&["kv", "set", "indent", "1"]);
    let agent = node.agent(&["site"]);
    node.wait_for_file("out", "[\n 1\n]");
    node.ok(&["kv", "set", "indent", "10000000000"]);
    wait_until("the resource to fail", || node.status()["ready"] == false);
    node.ok(&["kv", "set", "indent", "2"]);
    node.wait_for_file("out", "[\n  1\n]");
    agent.stop();
}
