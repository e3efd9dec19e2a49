//! Params with limits and parts.

use super::*;

const APP: &str = "modules/app/module.yaml";
const MODULE: &str = "params:
  sites:
    type: map
    default: {}
    match: '[a-z]+'
    max: 2
    each:
      type: map
      fields:
        port: {type: int, default: 80, min: 1, max: 65535}
        names: {type: list, default: [x], min: 1, each: {type: string, match: 'x|y+'}}
        tls: {type: bool, default: null}
  owner: {type: map, default: null, fields: {name: string}}
files:
  /out: {content: '{% for n, s in sites.items() %}{{ n }} {{ s.port + 1 }} {{ s.names | join }} {{ s.tls }};{% endfor %}'}
";

fn given(vars: &str) -> Scratch {
    site(&format!("modules:\n  - {{use: app, vars: {{{vars}}}}}")).with(APP, MODULE)
}

#[test]
fn the_parts_of_a_param_get_their_types_and_defaults() {
    let graph = given("sites: {b: {port: '8', names: [yy, x], tls: no}, a: }").graph();
    graph.gives("file:/out", &[], "b 9 yyx false;a 81 x ;");
    let graph = given("sites: {a: {port: '{{ kv(\"port\") }}'}}").graph();
    graph.gives("file:/out", &[("port", "4")], "a 5 x ;");
}

#[test]
fn a_part_that_breaks_its_rule_is_an_error_at_the_entry_that_names_the_part() {
    for (vars, why) in [
        ("sites: {a: {port: 0}}", "`sites.a.port` takes at least 1, not \"0\""),
        ("sites: {a: {port: 65536}}", "takes at most 65535"),
        ("sites: {a: {prot: 1}}", "`sites.a` has no field `prot`; did you mean `port`?"),
        ("sites: {a: {names: [x, xy]}}", "`sites.a.names[1]` takes text that matches `x|y+`"),
        ("sites: {a: {names: [\"x\\n\"]}}", "takes text that matches"),
        ("sites: {a: {names: []}}", "has 0 entries, and takes at least 1"),
        ("sites: {a: , b: , c: }", "has 3 entries, and takes at most 2"),
        ("sites: {A: }", "takes names that match `[a-z]+`"),
        ("sites: {a: 1}", "`sites.a` takes a map"),
        ("owner: {}", "`owner` needs the field `name`"),
    ] {
        given(vars).fails("holdfast.yaml:2:23", &[why]);
    }
}

#[test]
fn a_rule_that_cannot_hold_is_an_error_in_the_module() {
    for (rule, why) in [
        ("{type: string, default: a, match: 'a)|(b'}", "is not valid"),
        ("{type: string, default: a, min: 1}", "`min` means nothing"),
        ("{type: list, default: [], each: {type: int, default: 1}}", "cannot have a `default`"),
        ("{type: map, default: {}, fields: {a: {type: int, default: x}}}", "`p.a` takes a whole number"),
        ("{type: map, default: {}, fields: {a: {doc: x}}}", "`p.a` has no `type`"),
    ] {
        let errors = site("modules: [app]").with(APP, format!("params:\n  p: {rule}")).errors();
        assert!(errors.len() == 1 && errors[0].message.contains(why), "{rule}: {errors:?}");
    }
}
