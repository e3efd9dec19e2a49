//! What templates give in each dialect, what they warn of, and what they refuse.

use crate::support::{Node, Ran};

/// A site with `top` at its top, and the file `out` made from `template`.
fn site(top: &str, template: &str) -> Node {
    let node = Node::new();
    node.declare(&format!("{top}\nfiles:\n  @HOST/out: {{template: t.j2}}\n"));
    node.site_file("t.j2", template);
    node
}

#[track_caller]
fn renders(top: &str, template: &str, text: &str) -> Ran {
    let node = site(top, template);
    let ran = node.run(&["apply", "site"]).exits(0);
    assert_eq!(node.read("out").unwrap(), text, "{template}");
    ran
}

#[track_caller]
fn refuses(top: &str, template: &str, cause: &str) {
    site(top, template).run(&["validate", "site"]).exits(2).says(cause);
}

const ANSIBLE: &str = "dialect: ansible";

#[test]
fn the_default_dialect_prints_as_it_did_and_has_the_new_filters() {
    let vars = "vars: {on: yes, up: True, mode: 0644, none: , map: {b: 1, a: [true]}}";
    let template = "{% if up %}\n{{ on }} {{ up }} {{ mode }} [{{ none }}] {{ 1 < 2 }} {{ map }}\n{% endif %}\n";
    renders(vars, template, "\nyes True 0644 [] true {'b': 1, 'a': [True]}\n\n");
    let template = "{{ map.keys() | join }} {{ [up, mode] | to_json }} {{ 'a.b'.split('.') | last | b64encode }}";
    renders(vars, template, r#"ba [true, "0644"] Yg=="#);
    renders("", "#jinja2: trim_blocks: True, lstrip_blocks: \"yes\"\r\n  {% if 1 %}\na\n  {% endif %}\n", "a\n");
    refuses("", "#jinja2: trim_block: True\n", "did you mean `trim_blocks`?");
    refuses("", "#jinja2: trim_blocks: True\n\n {{ nope }}", "t.j2:3:5");
}

#[test]
fn the_nearest_dialect_wins_and_a_mode_keeps_its_digits() {
    let node = Node::new();
    let files = |name: &str| {
        format!(
            "files:\n  @HOST/{name}: {{content: '<{{{{ flag }}}}>', mode: '{{{{ mode }}}}'}}\n  \
             @HOST/{name}-default: {{content: '<{{{{ flag }}}}>', dialect: default}}\n  \
             @HOST/{name}-ansible: {{content: '<{{{{ flag }}}}>', dialect: ansible}}\n"
        )
    };
    let vars = "vars: {flag: no, usual: 0640, mode: '{{ usual | default(1) }}'}";
    node.declare(&format!("{ANSIBLE}\n{vars}\nmodules: [follows, differs]\n{}", files("main")));
    node.site_file("modules/follows/module.yaml", &files("follows"));
    node.site_file("modules/differs/module.yaml", &format!("dialect: default\n{}", files("differs")));
    node.apply(0);
    for (name, text) in [("main", "<False>"), ("follows", "<False>"), ("differs", "<no>")] {
        assert_eq!(node.read(name).unwrap(), text);
        assert_eq!(node.read(&format!("{name}-default")).unwrap(), "<no>");
        assert_eq!(node.read(&format!("{name}-ansible")).unwrap(), "<False>");
        let mode = std::os::unix::fs::MetadataExt::mode(&node.host(name).metadata().unwrap());
        assert_eq!(mode & 0o777, 0o640);
    }
}

#[test]
fn quoting_a_var_is_a_change_for_a_template_that_reads_the_world() {
    let node = site("dialect: ansible\nvars: {flag: no}", "{{ kv('k', default='') }}{{ flag }}.");
    node.apply(0);
    assert_eq!(node.read("out").unwrap(), "False.");
    node.declare("dialect: ansible\nvars: {flag: 'no'}\nfiles:\n  @HOST/out: {template: t.j2}\n");
    node.apply(0);
    assert_eq!(node.read("out").unwrap(), "no.");
}

#[test]
fn a_roles_vars_and_includes_work_as_they_do_in_ansible() {
    let node = Node::new();
    node.declare("dialect: ansible\nmodules: [role]\nvars: {ansible_managed: Mine}");
    let module = "vars: {home: \"{{ lookup('env', 'HOME') }}\"}\nfiles:\n  @HOST/out: {template: templates/etc/a.j2}";
    node.site_file("modules/role/module.yaml", module);
    node.site_file("modules/role/templates/etc/a.j2", "{{ ansible_managed }}{% include 'parts/b.j2' %}\n");
    node.site_file("modules/role/templates/parts/b.j2", "{% if ansible_selinux is defined %}{{ home }}{% endif %}!\n");
    node.run(&["apply", "site"]).exits(0).says("nothing can use the var home").says("has no `ansible_selinux`");
    assert_eq!(node.read("out").unwrap(), "Mine!\n");
}

#[test]
fn text_that_is_a_number_gives_the_right_answer_or_asks_for_int() {
    let vars = "vars: {three: '3', names: {80: web}}";
    let template = "{{ three == 3 }} {{ three != 3.0 }} {{ three > 10 }} {{ 10 >= three }} {{ 1 < three < 10 }} \
        {{ three in [3] }} {{ 3 in [three] }} {{ [three] == [3] }} {{ names['80'] }} {{ '80' in names }} \
        {{ [three, '20'] | select('gt', 10) | join }} {{ '0' * 2 }} {{ three > '10' }}";
    renders(vars, template, "true false false true true true true true web true 20 00 true");
    let arithmetic = ["+ 1", "- 1", "* 2", "/ 2", "// 2", "% 2", "** 2", "is odd", "| abs", "| round"];
    let others = ["-three", "2 * three", "[three, 10] | max", "[three, 10] | sort", "[three] | sum", "'abc' > 1"];
    for expression in arithmetic.map(|rest| format!("three {rest}")).iter().map(String::as_str).chain(others) {
        refuses(vars, &format!("{{{{ {expression} }}}}"), "`| int`");
    }
    refuses(ANSIBLE, "{{ '12' == 12 }}", "`| int`");
    renders(vars, "{{ {'a': three} == {'a': 3} }} {{ {'a': three} == {'b': 3} }}", "true false");
    for template in ["{{ [three] is subset([3]) }}", "{{ range(three) }}", "{{ 'abcd'[:three] }}"] {
        refuses(vars, template, "`| int`");
    }
    let node = site("", "{{ kv('load') > 10 }} {{ facts.os_major == facts.os_version | int }}");
    node.ok(&["kv", "set", "load", "3"]);
    node.apply(0);
    assert_eq!(node.read("out").unwrap(), "false true");
}

#[test]
fn what_is_most_likely_a_slip_is_warned_of() {
    let vars = "vars: {debug: no, quoted: 'no', users: [{admin: off}], ansible_managed: x}";
    for (template, text, warning) in [
        ("{% if debug %}a{% endif %}", "a", "t.j2:1: `debug` is the text \"no\", which counts as true"),
        ("{{ 1 if not debug | default(true) }}", "", "`debug | bool`"),
        ("{% for u in users if true and u.admin %}a{% endfor %}", "a", "`u.admin | bool`"),
        ("{{ debug == false }}", "false", "equals no boolean"),
        ("{{ facts.os_family == 'Debian' }}", "false", "never \"Debian\""),
        ("{{ facts.os in ['Ubuntu'] }}", "false", "never \"Ubuntu\""),
        ("{{ ansible_managed }}", "x", "set `dialect: ansible`"),
    ] {
        renders(vars, template, text).says(warning);
    }
    let ran = renders(vars, "{% if debug | bool or quoted %}{{ debug }}{% endif %}", "no");
    assert!(!format!("{ran:?}").contains("warning"), "{ran:?}");
}

#[test]
fn a_refusal_says_what_to_write_instead() {
    for (template, advice) in [
        ("{{ 60 | random }}", "`random(seed=node)`"),
        ("{{ [1] | shuffle }}", "`shuffle(seed=node)`"),
        ("{{ 'x' | password_hash('sha512') }}", "without a salt"),
        ("{{ lookup('file', '/x') }}", "`secret(\"name\")`"),
        ("{{ hostvars['a'].b }}", "kv_map"),
        ("{{ groups.web }}{{ kv('a') }}", "kv_map"),
        ("{{ 1 | to_jsn }}", "did you mean `to_json`?"),
        ("{{ [1] | map('basenam') }}", "did you mean `basename`?"),
        ("{{ kv('a') | select('serch', 'a') }}", "did you mean `search`?"),
        ("{{ 'a'.startwith('a') }}", "did you mean `startswith`?"),
        ("{{ 'a' | regex_replace('(?<=a)b') }}", "look-around"),
        ("{% set m = {'a': {}} %}{% set k = 'a' %}{{ m[k].b }}", "`m[k].b` is not defined"),
    ] {
        refuses("", template, advice);
        refuses(ANSIBLE, template, advice);
    }
    refuses(ANSIBLE, "{{ groups.web | default([]) }}", "kv_map");
    refuses("", "{{ ansible_facts.os_family }}", "set `dialect: ansible`");
}

#[test]
fn values_that_a_loop_nests_through_filters_are_freed_without_recursion() {
    for wrapped in ["[1] | map(attribute='x', default=ns.inner)", "ns.values()"] {
        let each = ["{% set ns.inner = ", wrapped, " %}"].concat();
        let start = "{% set ns = namespace(inner=[]) %}{% for i in range(50000) %}";
        renders("", &[start, each.as_str(), "{% endfor %}done"].concat(), "done");
    }
}

#[test]
fn going_through_a_map_pays_for_its_keys() {
    let template = "{% set m = {'a' * 9000000: 1} %}{% for i in range(12) %}{% set x = m.items() %}{% endfor %}";
    // `is upper` spends most of the budget first, and far faster than hashing the key would.
    let spend = "{% set s = 'a' * 9000000 %}{% for i in range(110) %}{% if s is upper %}{% endif %}{% endfor %}";
    refuses("", &[spend, template].concat(), "1 GiB of data");
}
