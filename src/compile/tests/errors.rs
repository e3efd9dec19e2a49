//! What is said about a site that is wrong, and what is not wrong however it looks.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn all_errors_come_in_one_run_in_the_order_of_the_site() {
    let yaml = "modules: [web, wbe]\nfiles:\n  /a: {contnet: x}\n  /b: {mode: 0999, state: absnt}\n  relative: {}\n  /c: {source: ngnix.conf}";
    let site = site(yaml).with("modules/web/module.yaml", "filez:\n").with("nginx.conf", "");
    let errors = site.errors();
    let found: Vec<_> = errors.iter().map(|error| (error.position(), error.help.clone().unwrap_or_default())).collect();
    let expected = [
        ("holdfast.yaml:1:16", "`web`"),
        ("holdfast.yaml:3:8", "`content`"),
        ("holdfast.yaml:4:14", ""),
        ("holdfast.yaml:4:27", "`absent`"),
        ("holdfast.yaml:5:3", ""),
        ("holdfast.yaml:6:16", "`nginx.conf`"),
        ("modules/web/module.yaml:1:1", "`files`"),
    ];
    assert_eq!(found.len(), expected.len(), "{found:#?}");
    for ((position, help), (wanted, word)) in found.iter().zip(expected) {
        assert!(position == wanted && help.contains(word), "{position} {help}");
    }
}

#[test]
fn errors_show_their_source_line_after_a_trip_through_json() {
    let json = serde_json::to_string(&site("files:\n  /é: {contnet: x}").compile("n").err().unwrap()).unwrap();
    let errors: Diagnostics = serde_json::from_str(&json).unwrap();
    let shown = "the site has an error at holdfast.yaml:2:8

error: unknown field `contnet` in file:/é
 --> holdfast.yaml:2:8
  |
2 |   /é: {contnet: x}
  |        ^^^^^^^
  |
  = help: did you mean `content`?";
    assert_eq!(errors.to_string(), shown);
    assert!(errors.render(true).contains('\u{1b}'));
}

#[test]
fn a_thing_said_twice_names_both_places() {
    site("files:\n  /a:\n    mode: 600\n    mode: 644").fails("holdfast.yaml:4:5", &["lines 3 and 4"]);
    let many: String = (0..30).map(|n| format!("  /f{}:\n", n % 29)).collect();
    site(&format!("files:\n{many}")).fails("holdfast.yaml:31:3", &["lines 2 and 31"]);
    site("services:\n  nginx.service:\n  nginx:").fails("holdfast.yaml:3:3", &["declared twice", "holdfast.yaml:2"]);
    site("files:\n  /a: {content: x}\nlinks:\n  /a: {target: b}")
        .fails("holdfast.yaml:4:3", &["link:/a", "file:/a", "holdfast.yaml:2"]);
    site("files:\n  /a: {content: x}\nlines:\n  l: {path: /a, line: x}").fails("holdfast.yaml:4:3", &["both claim /a"]);
}

#[test]
fn a_reference_to_nothing_suggests_what_there_is() {
    let with = |id: &str| site(&format!("files:\n  /etc/motd:\n  /b: {{after: [file:/etc/motd, '{id}']}}"));
    with("file:/etc/mtod").fails("holdfast.yaml:3:32", &["not declared", "`file:/etc/motd`"]);
    with("link:/etc/motd").fails("holdfast.yaml:3:32", &["`file:/etc/motd`"]);
    with("files:/etc/motd").fails("holdfast.yaml:3:32", &["`file`"]);
    with("/etc/motd").fails("holdfast.yaml:3:32", &["kind:name"]);
    site("files:\n  /a: {mode: 9}\n  /b: {after: file:/a}").fails("holdfast.yaml:2:14", &["octal"]);
}

#[test]
fn common_slips_in_yaml_say_what_to_do() {
    site("files:\n  /a:\n    content: {{ a }}").fails("holdfast.yaml:3:15", &["quotes"]);
    site("packages:\n  - nginx").fails("holdfast.yaml:2:3", &["no dash"]);
    site("files:\n\t/a:").fails("holdfast.yaml:2:2", &["spaces"]);
    site("files:\n  /a: {content: '{{\u{a0}node }}'}").fails("holdfast.yaml:2:17", &["no-break space"]);
    site("files:\n---\nlinks:").fails("holdfast.yaml:3:1", &["second YAML document"]);
    site("files:\n  /a: {timeout: 20}").fails("holdfast.yaml:2:17", &["unit"]);
    site("files:\n  /a:\n\0\0  /b:").fails("holdfast.yaml:3:1", &["NUL"]);
    site("").with("holdfast.yaml", b"files:\n# caf\xe9").fails("holdfast.yaml", &["UTF-8", "line 2"]);
    Scratch(tempfile::tempdir().unwrap())
        .with("holdfast.yml", "")
        .fails("holdfast.yaml", &["no holdfast.yaml", "holdfast.yml"]);
}

#[test]
fn spelling_and_layout_do_not_change_what_a_site_means() {
    let clean = "links:\n  /l: {target: a}\nfiles:\n  /a:\n    content: |\n      x\n    mode: 0644\n    state: present\n    keep: true\n";
    let others = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("---\n# note\n\n{clean}...\n"),
        clean.replace("0644", "644").replace("present", "Present").replace("true", "yes"),
        "files: {'/a/': {keep: True, state: present, mode: '0o644', content: \"x\\n\", owner: }}\nlinks: {/l: {target: a}}".into(),
        "x-base: &base {mode: 600, keep: true}\nx-more: &more {state: present}\nfiles:\n  /a: {<<: [*base, *more], mode: 644, content: \"x\\n\"}\nlinks: {/l: {target: a}}".into(),
    ];
    let digest = site(clean).graph().digest;
    for other in others {
        assert_eq!(site(&other).graph().digest, digest, "{other}");
    }
    for (from, to) in [
        ("0644", "0600"),
        ("true", "false"),
        ("  x", "  y"),
        ("links:", "before: x\nlinks:"),
        ("a}", "a, after: file:/a}"),
    ] {
        assert_ne!(site(&clean.replace(from, to)).graph().digest, digest, "{to}");
    }
}

#[test]
fn an_empty_site_has_no_resources() {
    for yaml in ["", "# nothing yet\n", "---\n", "files:\nvars:\nmodules:\n"] {
        let graph = site(yaml).graph();
        assert!(graph.nodes.is_empty() && graph.modules.is_empty(), "{yaml}");
    }
}

#[test]
fn a_site_that_is_not_for_this_node_or_version_says_only_that() {
    let refusal = site("requires: '>=99'\nfuture: {}").compile("n").err().unwrap();
    assert_eq!(
        refusal.summary(),
        format!("the site requires Holdfast >=99, and this is {}", env!("CARGO_PKG_VERSION"))
    );
    assert!(site("requires: '>=0.1'").compile("n").is_ok());
    site("nodes:\n  edge-2:\n  'web-*':").fails("holdfast.yaml:1:1", &["`edge-1` matches no entry", "`edge-2`"]);
}

#[test]
fn nesting_and_aliases_have_limits() {
    let deep = site(&format!("vars:\n  a: {}{}", "[".repeat(100), "]".repeat(100)));
    assert!(deep.errors()[0].message.contains("limit of 64"));
    let bomb: String = (1..12).map(|n| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10))).collect();
    assert!(site(&format!("x-0: &a0 lol\n{bomb}")).errors()[0].message.contains("aliases expand"));
    site("x-a: &a [*a]").fails("holdfast.yaml:1:10", &["inside the value"]);
}

#[test]
fn nothing_is_read_from_outside_the_site() {
    let site = site("").with("real/a", "A");
    for (link, target) in
        [("inside", "real/a"), ("dir", "real"), ("up", "../x"), ("absolute", "/etc"), ("round", "round")]
    {
        std::os::unix::fs::symlink(target, site.0.path().join(link)).unwrap();
    }
    let site = site.with("holdfast.yaml", "files:\n  /a: {template: inside}\n  /b: {template: dir/../dir/a}");
    site.graph().gives("file:/a", &[], "A");
    site.graph().gives("file:/b", &[], "A");
    let paths = [
        ("../x", "outside"),
        ("/etc/passwd", "outside"),
        ("up", "outside"),
        ("absolute/passwd", "outside"),
        ("round", "loop"),
        ("real", "directory"),
    ];
    paths.into_iter().fold(site, |site, (path, cause)| {
        let site = site.with("holdfast.yaml", format!("files:\n  /a: {{source: {path}}}"));
        site.fails("holdfast.yaml:2:16", &[cause]);
        site
    });
}

const SAMPLE: &str = "vars: {a: [1, é], b: \"{{ kv('k') }}\"}\nnodes: {'*': {before: x}}\nrollout: {waves: [[a]], soak: 1m}\nfiles:\n  '/{{ item }}': &f\n    for_each: '{{ a }}'\n    content: |\n      {% if b %}é{{ item[0] }}{% endif %}\n    notify: [service:s]\nservices:\n  s: {state: running, when: a}\n";

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_site_loads_or_has_errors_that_can_be_shown(edits in prop::collection::vec((any::<prop::sample::Index>(), "[-\\[\\]{}%:,'\"*&!|#~ \\n\\r\\té]{0,2}"), 1..4)) {
        let mut letters: Vec<char> = SAMPLE.chars().collect();
        for (at, new) in edits {
            let at = at.index(letters.len());
            letters.splice(at..=at, new.chars());
        }
        match site(&String::from_iter(letters)).compile("n") {
            Ok(graph) => prop_assert!(graph.nodes.iter().enumerate().all(|(ix, node)| graph.find(&node.id) == Some(ix))),
            Err(errors) => prop_assert!(errors.to_string().contains("--> holdfast.yaml:"), "{errors}"),
        }
    }
}
