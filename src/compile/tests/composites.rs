//! Composite resources and trees: their parts, and what the parts take from the whole.

use super::*;

const SERVICE: &str = "file:/etc/systemd/system/holdfast-job-j.service";
const TIMER: &str = "file:/etc/systemd/system/holdfast-job-j.timer";
const ENV: &str = "file:/etc/default/holdfast-job-j";
const UNIT: &str = "service:holdfast-job-j.timer";

fn digest_of(graph: &Graph, id: &str, world: &[(&str, &str)]) -> Digest {
    match graph.rendering(id, world) {
        Rendering::Ready(rendered) => rendered.digest,
        other => panic!("{id}: {other:?}"),
    }
}

#[test]
fn the_common_fields_of_a_composite_apply_to_all_its_parts() {
    let yaml = "
timers: {j: {run: x, at: daily, after: file:/first, notify: command:c, keep: true, sensitive: true, enforce: false}}
files: {/first: , /last: {after: timer:j}, /sender: {notify: timer:j}}
commands: {c: {run: x, on_notify: true}}
";
    let graph = site(yaml).graph();
    let whole = &graph.composites[&Id::new("timer", "j")];
    assert_eq!(graph.names(&whole.parts), [SERVICE, TIMER, UNIT]);
    for part in whole.parts.iter().map(|ix| &graph.nodes[*ix]) {
        assert!(part.options.keep && !part.options.enforce && part.fixed.as_ref().unwrap().sensitive, "{}", part.id);
        assert_eq!((part.part_of.as_ref().unwrap().as_str(), part.origin.line), ("timer:j", 2));
        assert!(
            graph.names(&part.after).contains(&"file:/first") && graph.names(&part.notifies).contains(&"command:c")
        );
    }
    assert_eq!(graph.names(&graph.node("file:/last").after), [SERVICE, TIMER, UNIT]);
    assert_eq!(graph.names(&graph.node("file:/sender").notifies), [UNIT]);
    assert!(graph.names(&graph.node(SERVICE).notifies).contains(&UNIT));
    let left_out = site("timers: {j: {run: x, at: daily, when: false}}\nfiles: {/f: {after: timer:j}}").graph();
    assert_eq!(left_out.ids(), ["file:/f"]);
}

#[test]
fn a_field_that_reads_the_world_gives_the_same_parts_as_its_value_would() {
    let values = [
        ("run", "x"),
        ("at", "1 2 * * *"),
        ("user", "u"),
        ("cwd", "/c"),
        ("catch_up", "true"),
        ("jitter", "5m"),
        ("env", "v"),
    ];
    let timer = |live: &str| {
        let field = |(name, value): &(&str, &str)| {
            let value = if *name == live { format!("{{{{ kv('{name}') }}}}") } else { (*value).to_owned() };
            if *name == "env" { format!("env: {{A: \"{value}\"}}") } else { format!("{name}: \"{value}\"") }
        };
        site(&format!("timers: {{j: {{{}}}}}", values.iter().map(field).collect::<Vec<_>>().join(", "))).graph()
    };
    let fixed = timer("");
    for (live, _) in values {
        let graph = timer(live);
        for part in [ENV, SERVICE, TIMER, UNIT] {
            assert_eq!(digest_of(&graph, part, &values), digest_of(&fixed, part, &[]), "{live}: {part}");
        }
    }
    assert_eq!(timer("at").waits(TIMER, &[]), ["at"]);
    assert!(
        matches!(timer("at").rendering(TIMER, &[("at", "99 * * * *")]), Rendering::Failed(why) if why.contains("`at`"))
    );
}

#[test]
fn only_the_part_that_holds_a_secret_is_sensitive_and_a_live_when_suspends_them_all() {
    let yaml = "timers: {j: {run: x, at: daily, env: {A: \"{{ secret('s') }}\"}, when: kv('on')}}";
    let graph = site(yaml).with("secrets/s.age", "S").graph();
    for part in [ENV, SERVICE, TIMER, UNIT] {
        assert!(matches!(graph.rendering(part, &[("on", "no")]), Rendering::Suspended), "{part}");
        let Rendering::Ready(rendered) = graph.rendering(part, &[("on", "yes"), ("node.key", "")]) else {
            panic!("{part}")
        };
        assert_eq!(rendered.sensitive, part == ENV, "{part}");
    }
}

#[test]
fn a_change_to_a_fixed_field_is_a_change_to_the_part_that_also_reads_the_world() {
    let with =
        |user: &str| site(&format!("timers: {{j: {{run: \"{{{{ kv('k') }}}}\", at: daily, user: {user}}}}}")).graph();
    assert_ne!(with("a").node(SERVICE).declared, with("b").node(SERVICE).declared);
    assert_eq!(with("a").node(TIMER).declared, with("b").node(TIMER).declared);
}

#[test]
fn a_declaration_of_a_part_takes_its_place_and_keeps_its_edges() {
    let graph =
        site("timers: {j: {run: x, at: daily, env: {A: b}}}\nlinks: {/etc/default/holdfast-job-j: /elsewhere}").graph();
    assert!(!graph.ids().contains(&ENV));
    assert_eq!(graph.names(&graph.node("link:/etc/default/holdfast-job-j").notifies), [UNIT]);
}

#[test]
fn a_composites_errors_are_at_its_own_fields() {
    site("timers:\n  j: {run: x, at: '61 * * * *'}").fails("holdfast.yaml:2:19", &["minute", "0 to 59"]);
    site("timers:\n  j: {run: x}").fails("holdfast.yaml:2:3", &["needs `at`"]);
    site("timers:\n  j: {run: x, at: daily, user: \"a\\nExecStart=b\"}").fails("holdfast.yaml:2:32", &["one name"]);
    site("timers:\n  ../j: {run: x, at: daily}").fails("holdfast.yaml:2:3", &["a timer's name"]);
}

#[test]
fn a_trees_entry_gives_way_only_to_a_declaration_of_the_same_object() {
    let yaml = "directories: {/t: {source: tree}}\nkv: {/t/a: x}\ncommands: {/t/b: {run: x, on_notify: true}}\nlinks: {/t/c: x}";
    let graph = site(yaml).with("tree/a", "").with("tree/b", "").with("tree/c", "").graph();
    assert_eq!(graph.ids()[..4], ["directory:/t", "file:/t/a", "file:/t/b", "link:/t/c"]);
}

#[test]
fn a_trees_owner_may_read_the_world() {
    let with = |owner: &str| {
        site(&format!("directories: {{/t: {{source: tree, owner: \"{owner}\"}}}}")).with("tree/d/a", "A").graph()
    };
    let live = with("{{ kv('owner') }}");
    assert_eq!(live.waits("file:/t/d/a", &[]), ["owner"]);
    assert_eq!(digest_of(&live, "file:/t/d/a", &[("owner", "u")]), digest_of(&with("u"), "file:/t/d/a", &[]));
}

#[test]
fn nothing_can_be_declared_under_a_file() {
    let words = ["/a/b/c needs a directory", "holdfast.yaml:1"];
    site("files: {/a: ,\n  /a/b/c: }").fails("holdfast.yaml:2:3", &words);
    site("files: {/a: }\ndirectories: {/a/b/c: }").fails("holdfast.yaml:2:15", &words);
    site("lines: {l: {path: /a, line: x}}\nlinks: {/a/b/c: x}").fails("holdfast.yaml:2:9", &words);
    site("files: {/a: }\nlines: {l: {path: /a/b/c, line: x}}").fails("holdfast.yaml:2:9", &words);
    for sound in [
        "files: {/a: {state: absent}, /a/b: }",
        "files: {/a: , /a/b: {state: absent}}",
        "links: {/a: x}\nfiles: {/a/b: }",
    ] {
        assert_eq!(site(sound).graph().nodes.len(), 2);
    }
}
