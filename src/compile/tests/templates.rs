//! Vars and templates that are rendered at load.

use super::*;

#[track_caller]
fn renders(vars: &str, template: &str, text: &str) {
    let site = site(&format!("vars: {vars}\nfiles:\n  /f: {{template: t.j2}}")).with("t.j2", template);
    site.graph().gives("file:/f", &[], text);
}

#[test]
fn a_scalar_is_the_text_that_was_typed_through_a_var_too() {
    for typed in ["1.10", "no", "0644", "1e3", "true", "True", "FALSE", "0x1F", "+1", "1.5", "-0", "8080", "2026-01-02"]
    {
        let yaml = format!(
            "vars: {{a: {typed}, b: '{{{{ a }}}}'}}\nfiles:\n  /a: {{content: {typed}}}\n  /b: {{content: '{{{{ b }}}}'}}\n  /c: {{content: '<{{{{ b }}}}{{{{ [a] | join }}}}>'}}"
        );
        let graph = site(&yaml).graph();
        graph.gives("file:/a", &[], typed);
        graph.gives("file:/b", &[], typed);
        graph.gives("file:/c", &[], &format!("<{typed}{typed}>"));
    }
}

#[test]
fn numbers_and_booleans_still_compute() {
    renders("{port: 80}", "{{ port + 1 }} {{ port > 9 }}", "81 true");
    renders("{a: False}", "{% if a %}yes{% else %}{{ a }}{% endif %}", "False");
    renders("{a: True, b: [FALSE]}", "{{ a == true }} {{ b | tojson }}", "true [false]");
    renders("{a: no, b: 'it is'}", "{{ a | bool }} {{ b | quote }}", "false 'it is'");
    renders("{m: {z: 1, a: 2}}", "{% for k, v in m | items %}{{ k }}{{ v }}{% endfor %}", "z1a2");
}

#[test]
fn final_newlines_are_kept_exactly() {
    for end in ["", "\n", "\n\n", "\r\n"] {
        renders("{a: x}", &format!("{{{{ a }}}}{end}"), &format!("x{end}"));
    }
    renders("{a: x}", "\u{feff}{{ a }}", "x");
}

#[test]
fn what_a_value_holds_is_never_expanded_again() {
    renders("{a: !raw '{{ 7*7 }} $(id) <&>', b: '{{ a }}'}", "{{ b }}", "{{ 7*7 }} $(id) <&>");
    let site =
        site("files:\n  /f: {content: !raw '{{ x }}'}\n  /g: {content: '${#a} {# b #}'}\n  /h: {template: h.html}");
    let graph = site.with("h.html", "{{ '<' }}").graph();
    graph.gives("file:/f", &[], "{{ x }}");
    graph.gives("file:/g", &[], "${#a} {# b #}");
    graph.gives("file:/h", &[], "<");
}

#[test]
fn one_expression_keeps_its_type() {
    let direct = site("commands:\n  c: {run: [echo, 1.10], env: {A: b}, creates: /x}").graph();
    let yaml = "vars: {argv: [echo, 1.10], env: {A: b}, unset: }\ncommands:\n  c: {run: '{{ argv }}', env: '{{ env }}', creates: /x, cwd: '{{ unset }}'}";
    assert_eq!(site(yaml).graph().digest, direct.digest);
    site("files:\n  /f: {content: '{{ [1] }}'}").fails("holdfast.yaml:2:17", &["not a list"]);
    site("commands:\n  c: {run: '{{ [nope] }}', creates: /x}").fails("holdfast.yaml:2:12", &["undefined"]);
}

#[test]
fn node_vars_win_over_site_vars_and_those_over_a_modules() {
    let site = site("vars: {b: site, c: site, d: site}\nmodules: m\nnodes:\n  'edge-*': {vars: {c: glob, d: glob}}\n  edge-1: {vars: {d: node}}\n  other: {vars: {a: other}}")
        .with("modules/m/module.yaml", "vars: {a: mod, b: mod, all: '{{ a }} {{ b }} {{ c }} {{ d }}'}\nfiles:\n  /f: {content: '{{ all }} {{ node }}'}");
    site.graph().gives("file:/f", &[], "mod site glob node edge-1");
}

#[test]
fn a_loop_among_vars_is_an_error_even_if_unused() {
    site("vars:\n  a: '{{ b }}'\n  b: '{{ a }}'").fails("holdfast.yaml:2:3", &["a -> b -> a"]);
    renders("{l: [1], x: '{% for x in l %}{{ x }}{% endfor %}'}", "{{ x }}", "1");
}

#[test]
fn a_var_meant_for_other_nodes_is_only_an_error_where_it_is_used() {
    renders("{url: 'http://{{ host }}'}", "{% if host is defined %}{{ url }}{% endif %}.", ".");
    site("vars: {url: 'http://{{ host }}'}\nfiles:\n  /f: {content: '{{ url | default(1) }}'}")
        .fails("holdfast.yaml:1:24", &["`host` is not defined"]);
}

#[test]
fn an_undefined_name_is_pointed_at_with_the_nearest() {
    let yaml = "vars: {port: 1, db: {host: h}}\nfiles:\n  /f: {template: t.j2}";
    site(yaml).with("t.j2", "a\né {{ prot }}").fails("t.j2:2:6", &["`prot` is not defined", "`port`"]);
    site(yaml).with("t.j2", "{{ db.hots }}").fails("t.j2:1:4", &["`db.hots`", "`host`"]);
    site(yaml).with("t.j2", "{{ facts.hostnme }}").fails("t.j2:1:4", &["`hostname`"]);
    site(yaml)
        .with("t.j2", "{% include 'u.j2' %}")
        .with("u.j2", "\n\n{% if nope %}{% endif %}")
        .fails("u.j2:3:7", &["`nope`"]);
    site(yaml).with("t.j2", "{{ kvv('a') }}").fails("t.j2:1:4", &["no function `kvv`", "`kv`"]);
    site(yaml).with("t.j2", "{{ output }}").fails("t.j2:1:4", &["no var has that name"]);
    site("files:\n  /f:\n    content: |\n      one\n      two {{ nope }}\n").fails("holdfast.yaml:5:14", &["`nope`"]);
    site("files:\n  /f:\n    when: 1 < nope\n").fails("holdfast.yaml:3:15", &["`nope`"]);
    site(yaml).with("t.j2", "a\n{% if %}").fails("t.j2:2:7", &["malformed"]);
}

#[test]
fn templates_include_and_import_others_of_the_site() {
    let module = "vars: {parts: [a, b]}\nfiles:\n  /f: {template: t/main.j2}";
    let main = "{% from 'lib/macros.j2' import twice %}{% for part in parts %}{% include part ~ '.j2' %}{% endfor %}{{ twice(node) }}{% include 'no.j2' ignore missing %}";
    let site = site("modules: [m]").with("modules/m/module.yaml", module).with("modules/m/t/main.j2", main);
    let site = site.with("modules/m/t/a.j2", "A{{ part }}").with("modules/m/t/b.j2", "B");
    let site = site.with("lib/macros.j2", "{% macro twice(x) %}{{ x }}{{ x }}{% endmacro %}");
    site.graph().gives("file:/f", &[], "AaBedge-1edge-1");
    site.with("modules/m/t/b.j2", "{% include '../../../../x' %}")
        .fails("modules/m/t/b.j2:1:12", &["outside the site"]);
}

#[test]
fn delimiters_apply_to_content_and_nothing_else() {
    let custom = |content: &str| {
        let yaml = format!(
            "vars: {{a: x, m: 600}}\nfiles:\n  /f: {{content: {content}, mode: '{{{{ m }}}}', delimiters: ['[[', ']]']}}"
        );
        site(&yaml).graph().digest
    };
    assert_eq!(custom("'[[ a ]] {{ .Go }}'"), custom("!raw 'x {{ .Go }}'"));
    site("files:\n  /f: {content: x, delimiters: ['[[']}").fails("holdfast.yaml:2:32", &["delimiters"]);
}

#[test]
fn endless_work_is_refused() {
    let yaml = "files:\n  /f: {template: t.j2}";
    let big = "{% set s = 'x' * 1000000 %}{% for i in range(99999) %}{% set t = s ~ i %}{% endfor %}";
    assert!(site(yaml).with("t.j2", big).errors()[0].message.contains("limit of 5000000 steps"));
    assert!(site(yaml).with("t.j2", "{% include 't.j2' %}").errors()[0].message.contains("recursion"));
    let recursive = "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}";
    assert!(site(yaml).with("t.j2", recursive).errors()[0].message.contains("recursion"));
    let chain: String = (0..40).map(|n| format!("  v{n}: '{{{{ v{} }}}}'\n", n + 1)).collect();
    assert!(site(&format!("vars:\n{chain}  v40: x")).errors()[0].message.contains("limit of 32"));
}

#[test]
fn for_each_and_when_decide_what_there_is() {
    let yaml = "
vars: {names: [a, b, c], ports: {web: 80}, off: no}
files:
  '/l/{{ item }}': {for_each: '{{ names }}', when: item != 'b', content: '{{ item }}'}
  '/m/{{ item.key }}': {for_each: '{{ ports }}', content: '{{ item.value }}', after: [file:/l/b, file:/gone]}
  '/n/{{ item }}': {for_each: '{{ users }}', when: users is defined}
  /gone: {when: off, content: '{{ nothing }}'}
  /gone/: {when: [true, \"facts.os == 'arch'\"]}
";
    let graph = site(yaml).graph();
    assert_eq!(graph.ids(), ["file:/l/a", "file:/l/c", "file:/m/web"]);
    graph.gives("file:/l/c", &[], "c");
    graph.gives("file:/m/web", &[], "80");
    assert_eq!(graph.facts.keys().collect::<Vec<_>>(), ["os"]);
    site("files:\n  /f: {for_each: [1, 2]}").fails("holdfast.yaml:2:3", &["twice", "`item`"]);
    site("files:\n  /f: {for_each: names}").fails("holdfast.yaml:2:18", &["{{ names }}"]);
    site("files:\n  /f: {when: false, mode: 999}").fails("holdfast.yaml:2:27", &["octal"]);
}
