//! Modules, settings and digests, loading again from a manifest, and validation.

use std::time::Duration;

use super::*;
use crate::model::OnFailure;
use crate::source::StoredTree;

const WEB: &str = "modules/web/module.yaml";

#[test]
fn a_nodes_settings_are_laid_over_the_sites() {
    let yaml = "
vars: {tool: sync}
before: '{{ tool }} now'
on_failure: Keep
nodes:
  'edge-*': {changes_allowed: false, reboot_after: 2026-01-02T03:04:05Z}
  core: {before: [a, b], on_failure: rollback}
rollout: {waves: [['canary-*'], core], soak: 10m}
";
    let site = site(yaml);
    let (edge, core) = (site.graph().settings, site.compile("core").unwrap().settings);
    assert_eq!(
        (edge.on_failure, edge.changes_allowed, core.on_failure, core.changes_allowed),
        (OnFailure::Keep, false, OnFailure::Rollback, true)
    );
    assert_eq!([edge.before.unwrap(), core.before.unwrap()], [vec!["sh", "-c", "sync now"], vec!["a", "b"]]);
    assert_eq!(edge.reboot_after.unwrap().as_second(), 1_767_323_045);
    let rollout = rollout_of(&*site.tree()).unwrap().unwrap();
    assert_eq!(
        (&rollout.waves, rollout.soak),
        (&vec![vec!["canary-*".to_owned()], vec!["core".to_owned()]], Duration::from_secs(600))
    );
    assert_eq!(edge.rollout, Some(rollout));
}

#[test]
fn several_modules_add_to_one_zone() {
    let with = |main: &str| {
        site(&format!("modules: web\nfirewall:\n  wan: {main}"))
            .with(WEB, "firewall:\n  wan: {allow: [80/tcp, 22/tcp], policy: drop}")
    };
    let whole = site("firewall:\n  wan: {allow: [80/tcp, 22/tcp, 53/udp], policy: drop}").graph();
    let digest = |graph: &Graph| graph.node("firewall:wan").fixed.as_ref().unwrap().digest;
    assert_eq!(digest(&with("{allow: [22/tcp, 53/udp]}").graph()), digest(&whole));
    let live = with("{allow: \"{{ kv('port') }}\"}").graph().rendering("firewall:wan", &[("port", "53/udp")]);
    assert!(matches!(live, Rendering::Ready(rendered) if rendered.digest == digest(&whole)));
    with("{policy: accept}").fails("holdfast.yaml:3:17", &["`policy`", "modules/web/module.yaml:2"]);
}

#[test]
fn a_modules_digest_is_of_its_templates_and_the_vars_that_they_use() {
    let module = |vars: &str, other: &str, template: &str| {
        let site = site(&format!("modules: web\nvars: {vars}"))
            .with(WEB, format!("files:\n  /t: {{template: t.j2}}\n  /o: {{content: {other}}}"));
        site.with("modules/web/t.j2", template).graph().modules.remove(0)
    };
    let base = module("{a: 1, b: 1}", "x", "{{ a }}");
    assert_eq!(module("{a: 1, b: 2}", "x", "{{ a }}"), base);
    let other = module("{a: 1}", "y", "{{ a }}");
    assert!(other.templates == base.templates && other.declared != base.declared);
    for changed in [module("{a: 2}", "x", "{{ a }}"), module("{a: 1}", "x", "{{a}}")] {
        assert!(changed.templates != base.templates && changed.declared != base.declared);
    }
    assert_eq!(site("files:\n  /f: {content: '{{ node }}'}").graph().modules[0].templates, None);
}

#[test]
fn an_external_modules_templates_are_handed_over_instead_of_applied() {
    let module = "provisioner: external\nvars: {port: 80, unused: 1}\ndirectories: {/d: {purge: true}}\nfiles:\n  /d/{{ item }}: {for_each: [a], template: t.j2, mode: 640}\n  /d/plain: {content: x, after: file:/d/a}";
    let site = site("modules: web").with(WEB, module).with("modules/web/t.j2", "{{ port }} {% include 'u.j2' %}");
    let graph = site.with("modules/web/u.j2", "{{ facts.os }}").graph();
    assert_eq!(graph.ids(), ["directory:/d", "file:/d/plain"]);
    assert!(graph.modules[0].external && graph.provides_at_or_under(Path::new("/d/a")));
    let template = json!({"id": "file:/d/a", "path": "/d/a", "source": "modules/web/t.j2", "text": "{{ port }} {% include 'u.j2' %}", "mode": "0640", "owner": null, "group": null, "item": "a"});
    let expected = json!({"digest": graph.modules[0].templates, "templates": [template], "includes": {"modules/web/u.j2": "{{ facts.os }}"}, "vars": {"port": 80, "facts": {"os": "debian"}}});
    assert_eq!(json!(graph.external("web")), expected);
    assert!(graph.external("main").is_none());
}

#[test]
fn a_download_is_asked_for_and_then_stands_in_for_its_address() {
    let sha256 = "ab".repeat(32);
    let site = site(&format!("files:\n  /f: {{url: 'https://example.com/f', sha256: {}}}", sha256.to_uppercase()));
    let missing = site.graph().missing;
    assert_eq!((missing.len(), &missing[0].sha256, &*missing[0].url), (1, &sha256, "https://example.com/f"));
    let fetched = Graph::compile(site.tree(), "n", &facts(), &[(sha256, Content::of(b"x"))].into()).unwrap();
    assert!(fetched.missing.is_empty());
}

#[test]
fn the_manifest_and_the_named_facts_load_the_same_graph_again() {
    let module = "directories: {/t: {source: ../../tree}}\nfiles: {/f: {template: link.j2}}";
    let site = site("nodes: {edge-1: {modules: web}, other: {modules: db}}")
        .with(WEB, module)
        .with("modules/db/module.yaml", "");
    let site = site
        .with("real.j2", "{{ facts.os }}{% include kv_off ~ '.j2' if kv_off is defined else 'i.j2' %}")
        .with("i.j2", "{{ secret(kv('k')) }}");
    let site = site.with("secrets/s.age", "S").with("tree/a-b", "").with("tree/a/b", "");
    std::os::unix::fs::symlink("../../real.j2", site.0.path().join("modules/web/link.j2")).unwrap();
    let tree = site.tree();
    let first = Graph::compile(tree.clone(), "edge-1", &facts(), &BTreeMap::new()).unwrap();
    assert!(!tree.manifest().entries.contains_key("modules/db"));
    let stored = Arc::new(StoredTree::new(tree.manifest(), tree));
    drop(site);
    let again = Graph::compile(stored, "edge-1", &first.facts, &BTreeMap::new()).unwrap();
    assert_eq!((again.digest, again.ids()), (first.digest, first.ids()));
    again.gives("file:/f", &[("k", "s"), ("node.key", "")], "debianS");
}

#[test]
fn validation_covers_every_node_and_every_module() {
    let site = site("nodes:\n  'edge-*': {modules: web, vars: {port: 1}}\n  core: {modules: web}")
        .with(WEB, "files:\n  /f: {content: '{{ port }}'}");
    let site = site.with("modules/spare/module.yaml", "files:\n  /g: {mdoe: 1}");
    assert!(site.compile("edge-1").is_ok());
    let errors = validate(site.tree(), &facts()).unwrap_err().0;
    assert_eq!(
        errors.iter().map(Diagnostic::position).collect::<Vec<_>>(),
        ["modules/spare/module.yaml:2:8", "modules/web/module.yaml:2:21"]
    );
    assert!(errors[1].help.as_ref().unwrap().contains("the node core"));
}

#[test]
fn what_is_only_wrong_for_an_imagined_node_is_a_warning() {
    let yaml = "vars: {ips: {web-1: a}}\nnodes:\n  'web-*': {modules: web}\n  'db-*': {modules: db}\n  db-1: {vars: {size: 1}}";
    let site = site(yaml)
        .with(WEB, "files:\n  /f: {content: '{{ ips[node] }}'}")
        .with("modules/db/module.yaml", "files:\n  /f: {content: '{{ size }}'}");
    let found = validate(site.with("modules/spare/module.yaml", "files:\n  /f: {content: '{{ x }}'}").tree(), &facts())
        .unwrap();
    assert_eq!(found.warnings.len(), 4, "{:#?}", found.warnings);
    assert_eq!((&*found.nodes[2].pattern, found.nodes[2].resources), ("db-1", 1));
    assert!(validate(super::site("files:\n  /f: {content: '{{ node }}{{ node_port }}'}").tree(), &facts()).is_err());
}
