//! Declarations of one id in several modules, and vars that merge.

use super::*;

const A: &str = "modules/a/module.yaml";

fn both(first: &str, second: &str) -> Scratch {
    site(&format!("{second}\nmodules: a")).with(A, first)
}

#[test]
fn declarations_that_agree_are_one_resource_with_the_fields_and_edges_of_both() {
    let graph = both(
        "files: {/f: {content: x, sensitive: false, keep: true, after: file:/a}, /a: }",
        "files: {/f: {mode: 600, state: present, sensitive: true, after: file:/b}, /b: }",
    )
    .graph();
    let file = graph.node("file:/f");
    let whole = Fields::default()
        .with("content", Value::Body(Body::inline(*b"x")))
        .with("sensitive", Value::Bool(true))
        .with("state", Value::Text("present".into()))
        .with("mode", Value::Mode("600".parse().unwrap()));
    assert_eq!(file.fixed.as_ref().unwrap().digest, digests::of_fields(&whole));
    assert!(file.options.keep && file.fixed.as_ref().unwrap().sensitive);
    assert_eq!(graph.names(&file.after), ["file:/a", "file:/b"]);
    assert_eq!(file.modules().map(|name| &**name).collect::<Vec<_>>(), ["a", "main"]);
}

#[test]
fn a_disagreement_shows_both_places() {
    for (first, second, field) in [
        ("packages: {curl: }", "packages: {curl: {state: absent}}", "`state`"),
        ("packages: {curl: {version: 1}}", "packages: {curl: {version: 2}}", "`version`"),
        ("packages: {curl: }", "packages: {curl: {enforce: false}}", "`enforce`"),
        ("packages: {curl: }", "packages: {curl: {when: kv('a')}}", "`when`"),
        ("files: {/f: {content: \"{{ kv('a') }}\"}}", "files: {/f: {content: \"{{ kv('b') }}\"}}", "`content`"),
        ("files: {/f: {content: \"{{ kv('a') }}\"}}", "files: {/f: {content: a}}", "`content`"),
        ("files: {/f: {content: a}}", "files: {/f: {source: holdfast.yaml}}", "both give the content"),
        ("commands: {c: {run: x, creates: /a}}", "commands: {c: {run: x, creates: /a, user: u}}", "`user`"),
        ("checks: {c: {run: x, within: 1s}}", "checks: {c: {run: x}}", "`within`"),
    ] {
        let errors = both(first, second).errors();
        let [error] = &errors[..] else { panic!("{errors:#?}") };
        assert!(error.message.contains(field), "{error:#?}");
        assert_eq!([&error.file, &error.related[0].file], ["holdfast.yaml", A], "{error:#?}");
    }
}

#[test]
fn identical_declarations_merge_and_one_whose_when_is_false_does_not_count() {
    for same in [
        "packages: {curl: }",
        "commands: {c: {run: x, creates: /a}}",
        "files: {/f: {content: \"{{ kv('a') }}\", when: kv('b')}}",
        "timers: {j: {run: x, at: daily}}",
    ] {
        assert_eq!(both(same, same).graph().ids(), site(same).graph().ids(), "{same}");
    }
    let graph = both("packages: {curl: {state: absent, when: false}}", "packages: {curl: }").graph();
    assert_eq!(graph.node("package:curl").modules().count(), 1);
}

#[test]
fn a_var_tagged_merge_adds_to_the_one_that_it_would_replace() {
    let module = "vars: {app: {log: {level: info, file: f}, ports: [1]}}\nfiles: {/f: {content: '{{ app | tojson }}'}}";
    let yaml = "
modules: a
vars:
  app: !merge {log: {level: debug}, ports: [2]}
nodes:
  edge-1:
    vars:
      app: !merge {ports: [\"{{ kv('p') }}\"], log: {file: [g]}}
  other:
    vars: {app: {only: 1}}
";
    let site = site(yaml).with(A, module);
    let expected = |json: &str| {
        let graph =
            super::site(&format!("vars: {{app: {json}}}\nfiles: {{/f: {{content: '{{{{ app | tojson }}}}'}}}}"))
                .graph();
        graph.node("file:/f").fixed.as_ref().unwrap().digest
    };
    let Rendering::Ready(merged) = site.graph().rendering("file:/f", &[("p", "x")]) else { panic!() };
    assert_eq!(merged.digest, expected("{log: {level: debug, file: [g]}, ports: [1, 2, x]}"));
    assert_eq!(site.compile("other").unwrap().node("file:/f").fixed.as_ref().unwrap().digest, expected("{only: 1}"));
}

#[test]
fn a_merge_that_cannot_be_done_is_an_error() {
    both("vars: {v: [1]}", "vars: {v: !merge {a: 1}}").fails("holdfast.yaml:1:8", &["cannot add a map to a list"]);
    site("vars: {v: !merge word}").fails("holdfast.yaml:1:8", &["a map or a list"]);
    site("vars: {v: {w: !merge [1]}}").fails("holdfast.yaml:1:15", &["whole value of a var"]);
    site("files: {/f: {after: !merge []}}").fails("holdfast.yaml:1:21", &["whole value of a var"]);
    let emptied = both("vars: {v: [1]}\nfiles: {/f: {content: '{{ v | join }}'}}", "vars:\n  v: !merge\n    # - 2");
    emptied.graph().gives("file:/f", &[], "1");
}
