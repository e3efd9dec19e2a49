//! `render`, `vars`, `facts` and `diff`, from a machine that is none of the site's nodes.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};

use crate::remotes::{Hub, git};
use crate::secrets::{recipient, set_secret};
use crate::support::{HOLDFAST, Node, Ran};

/// Makes what the site is now the old site, `old`.
fn keep_as_old(laptop: &Node) {
    Ran::of(Command::new("cp").args(["-r", "site", "old"]).current_dir(laptop.dir.path())).exits(0);
}

/// Each group as its nodes, its outcome and its resources.
fn outline(found: &Value) -> Vec<String> {
    let list = |value: &Value| value.as_array().unwrap().clone();
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let group = |group: &Value| {
        let changes =
            list(&group["resources"]).into_iter().map(|it| format!(", {} {}", text(&it["what"]), text(&it["id"])));
        let nodes: Vec<_> = list(&group["nodes"]).iter().map(text).collect();
        format!("{}: {}{}", nodes.join(" "), text(&group["outcome"]), changes.collect::<String>())
    };
    list(&found["groups"]).iter().map(group).collect()
}

#[test]
fn render_gives_the_very_bytes_that_the_node_writes() {
    let (node, laptop) = (recipient(), Node::named("laptop"));
    node.declare(
        "vars: {port: 80}\nnodes:\n  test-node: {vars: {port: 0080}}\nfiles:\n  '@HOST/conf': {template: t.j2}\n  \
         '@HOST/blob': {source: blob}\n  '@HOST/private': {content: hush, sensitive: true}\n",
    );
    node.site_file("t.j2", "{{ node }}:{{ port }} {{ facts.kernel }} {{ kv('k', 'unset') }} {{ secret('db') }}\r\n");
    fs::write(node.site().join("blob"), b"\0\xff\n").unwrap();
    set_secret(&node, "db", "hunter2");
    node.apply(0);
    let [site, key, conf, blob] = [node.site(), node.state().join("node.key"), node.host("conf"), node.host("blob")]
        .map(|path| path.display().to_string());
    fs::write(laptop.dir.path().join("facts.json"), node.ok(&["facts"])).unwrap();
    let render = |more: &[&str]| {
        laptop.command(&[&["render", &site, "--node", "test-node", "--facts", "facts.json"], more].concat())
    };

    let exact = Ran::of(&mut render(&[&conf, "--identity", &key])).exits(0).says("the key k is taken as not set");
    assert_eq!(Some(exact.out), node.read("conf"));
    assert!(!exact.err.contains("guessed"), "{}", exact.err);
    assert_eq!(render(&[&format!("file:{blob}")]).output().unwrap().stdout, b"\0\xff\n");
    assert!(Ran::of(&mut render(&[&conf])).exits(3).says("--identity").out.ends_with(" unset <secret db>\r\n"));
    let all = Ran::of(&mut render(&[])).exits(0).says("3 resources for test-node").says("content: (sensitive)").out;
    assert!(!all.contains("hush") && !all.contains("hunter2"), "{all}");
    Ran::of(&mut render(&[&format!("{conf}f")])).says("did you mean");
    Ran::of(&mut render(&["--identity", "facts.json"])).exits(1).says("secrets/db.age cannot be opened");
    laptop.run(&["render", &site, "--node", "test-nod"]).exits(2).says("did you mean `test-node`");
    assert!(!laptop.state().exists());
}

#[test]
fn they_run_without_root_and_without_a_home() {
    let laptop = Node::new();
    laptop.declare(
        "vars: {a: 1}\nfiles:\n  /etc/motd: {content: '{{ a }}'}\ntimers:\n  tidy: {run: 'true', at: daily}\n",
    );
    Ran::of(Command::new("cp").arg(HOLDFAST).arg(laptop.dir.path())).exits(0);
    Ran::of(Command::new("chmod").args(["-R", "a+rX"]).arg(laptop.dir.path())).exits(0);
    for (line, words) in [
        ("render site --node far timer:tidy", "OnCalendar=daily"),
        ("vars site --node far", "holdfast.yaml:1"),
        ("diff site site", "*: nothing changes"),
        ("facts", "\"uid\": 65534"),
    ] {
        let mut command = Command::new(laptop.dir.path().join("holdfast"));
        Ran::of(command.args(line.split(' ')).current_dir(laptop.dir.path()).env_clear().uid(65534))
            .exits(0)
            .says(words);
    }
}

#[test]
fn vars_come_with_the_places_that_gave_them() {
    let laptop = Node::new();
    laptop.declare(
        "vars:\n  port: 80\n  app: {log: info, pw: \"{{ secret('db') }}\"}\n  url: 'http://{{ facts.fqdn }}:{{ port }}'\n\
         modules: [{use: web, as: shop, vars: {workers: 4}}]\nnode_files: nodes\n",
    );
    laptop.site_file("secrets/db.age", "");
    laptop.site_file("nodes/far.yaml", "vars:\n  port: 81\n  app: !merge {log: debug}\n");
    laptop.site_file(
        "modules/web/module.yaml",
        "params:\n  workers: {type: int, default: 2}\nvars:\n  port: 1\n  user: www\n",
    );
    let found = laptop.json(&["vars", "site", "--node", "far"], 0);
    let places = |places: &Value| {
        let place = |it: &Value| format!("{}:{}", it["file"].as_str().unwrap(), it["line"]);
        places.as_array().map_or_else(|| place(places), |all| all.iter().map(place).collect::<Vec<_>>().join(" "))
    };
    let row = |var: &Value| {
        json!([
            var["module"],
            var["name"],
            var["value"],
            places(&var["from"]),
            places(&var["merges"]),
            places(&var["replaces"])
        ])
    };
    assert_eq!(
        found["vars"].as_array().unwrap().iter().map(row).collect::<Value>(),
        json!([
            [null, "app", {"log": "debug", "pw": "{{ secret('db') }}"}, "nodes/far.yaml:3", "holdfast.yaml:3", ""],
            [null, "port", 81, "nodes/far.yaml:2", "", "modules/web/module.yaml:4 holdfast.yaml:2"],
            [null, "url", "http://far:81", "holdfast.yaml:4", "", ""],
            ["shop", "workers", 4, "holdfast.yaml:5", "", "modules/web/module.yaml:2"],
            ["shop", "user", "www", "modules/web/module.yaml:5", "", ""],
        ])
    );
    assert_eq!(found["guessed_facts"], json!(["fqdn"]));
}

#[test]
fn another_machines_interface_is_guessed_and_said_to_be() {
    let laptop = Node::new();
    let with =
        |fields: &str| laptop.declare(&format!("vars: {{lan: lan7}}\nnodes: {{far: }}\nfiles:\n  /f: {{{fields}}}\n"));
    for fields in [
        "content: '{{ facts.interfaces.wlan9[0] }}'",
        "content: '{% set all = facts.interfaces %}{{ all[lan] | first if all.keys() }}'",
        "content: '{{ ansible_wlan9.ipv4.address }}', dialect: ansible",
        "content: '{{ ansible_facts[lan].ipv4.address }}', dialect: ansible",
    ] {
        with(fields);
        laptop.run(&["validate", "site"]).exits(0).says("Facts that were guessed").says("interfaces");
        assert_eq!(
            laptop.run(&["render", "site", "--node", "far", "/f"]).exits(0).says("were guessed").out,
            "192.0.2.1"
        );
    }
    for fields in
        ["content: \"{{ facts.addresses | select('eq', '10.9.9.9') | first }}\"", "template: '{{ facts.os }}.j2'"]
    {
        with(fields);
        laptop.run(&["validate", "site"]).exits(0).says("with facts that were guessed");
    }
    for mistake in
        ["{{ facts.interfaces.wlan9[0] }}{{ lna }}", "{{ facts.interface.wlan9 }}", "{{ facts.default_ipv4.adress }}"]
    {
        with(&format!("content: '{mistake}'"));
        laptop.run(&["validate", "site"]).exits(2).says("is not defined");
    }

    with("content: '{{ facts.interfaces.wlan9[0] }} {{ facts.os_version == \"12\" }}'");
    let render = |facts: &str| {
        fs::write(laptop.dir.path().join("far.yaml"), facts).unwrap();
        laptop.run(&["render", "site", "--node", "far", "/f", "--facts", "far.yaml"])
    };
    let ran = render("\u{feff}interfaces: {wlan9: [10.0.0.9]}\r\nos_version: 12\r\n").exits(0);
    assert_eq!((&*ran.out, &*ran.err), ("10.0.0.9 true", ""));
    render("interfaces: {eth0: [10.0.0.9]}").exits(2).says("is not defined");
    render("interface: {}").exits(2).says("did you mean `interfaces`");
    render("[").exits(2).says("far.yaml:");
    render("interfaces: wlan9").exits(2).says("the fact `interfaces` must be of the same type as {");
    with("content: '{{ facts.os_version }}'");
    assert_eq!(render(r#"{"os_version": 24.10}"#).exits(0).out, "24.10");
}

#[test]
fn facts_come_from_reports_at_the_remote_or_in_a_working_copy() {
    let (hub, laptop, node) = (Hub::new(), Node::new(), Node::named("edge-1"));
    let site = |extra: &str| {
        node.expand(&format!(
            "nodes: {{edge-*: }}\nfiles:\n  '@HOST/f': {{content: '{{{{ facts.kernel }}}}{extra}'}}\n"
        ))
    };
    let url = hub.text("site.git");
    hub.publish(&site(""));
    // The second run finds everything in its cache and loads no graph, and must not forget the facts.
    for _ in 0..2 {
        node.ok(&["apply", &url, "--push", &url]);
    }
    let kernel = node.read("f").unwrap();
    assert!(hub.report("edge-1").contains(&format!("\nfacts: {}\n", json!({"kernel": kernel}))));
    hub.plant_report("edge-2", hub.report("edge-1").replace("edge-1", "edge-2").replace(&kernel, "2.6").as_bytes());
    let path = node.host("f").display().to_string();
    let ran = laptop.run(&["render", &url, "--node", "edge-2", &path]).exits(0);
    assert_eq!((&*ran.out, &*ran.err), ("2.6", ""));

    git(laptop.dir.path(), &format!("clone -q {url} site"));
    laptop.declare(&site(" {{ facts.cpus }}"));
    let found = laptop.json(&["diff", "HEAD", "site"], 0);
    assert_eq!(outline(&found), ["edge-1", "edge-2"].map(|node| format!("{node}: changed, changed file:{path}")));
    assert!(found["groups"][1]["resources"][0]["fields"][0]["diff"].as_str().unwrap().contains("-2.6\n"));
    assert_eq!(found["guessed_facts"], json!({"cpus": ["edge-1", "edge-2"]}));
    assert_eq!(laptop.json(&["diff", &url, "site"], 0)["groups"], found["groups"]);
    laptop.run(&["diff", "HEAD~7", "site"]).exits(2).says("nor is it a commit");
}

#[test]
fn diff_groups_nodes_of_equal_outcome_and_puts_drops_first() {
    let laptop = Node::new();
    let site = |workers: u32, more: &str| {
        format!(
            "vars: {{workers: {workers}}}\nnodes:\n  web-*: {{modules: [web]}}\n  web-1:\n  web-2: {{vars: {{rack: 2}}}}\n  \
             pinned: {{modules: [web], vars: {{workers: 1}}}}\n{more}"
        )
    };
    let web = "files:\n  /app: {content: \"{{ node }}\\nworkers {{ workers }}\\n\"}\n";
    laptop.declare(&site(2, "  db: {modules: [db]}\n  gone:\n  broken:\n"));
    laptop.site_file("modules/web/module.yaml", web);
    laptop.site_file(
        "modules/db/module.yaml",
        "files:\n  /a: {mode: 644}\n  /z: {content: z}\n  /same: {content: same}\n",
    );
    keep_as_old(&laptop);
    laptop.declare(&site(4, "  db: {modules: [db], on_failure: keep, window: sat..sun 2:00..4:00, lifeline: 90s}\n  new: {modules: [web]}\n  broken: {modules: [no]}\n"));
    laptop.site_file("modules/db/module.yaml", "files:\n  /a: {mode: 600}\n  /b: {}\n  /same: {source: same}\n");
    laptop.site_file("modules/db/same", "same");

    let found = laptop.json(&["diff", "old", "site"], 2);
    let wanted = [
        "broken: invalid",
        "gone: leaves",
        "db: changed, dropped file:/z, changed file:/a, added file:/b",
        "web-1 web-2 web-*: changed, changed file:/app",
        "new: joins, added file:/app",
        "pinned: unchanged",
    ];
    assert_eq!(outline(&found), wanted);
    let text = laptop.run(&["diff", "old", "site"]).exits(2).out;
    let parts = [
        "Refused by 2 nodes",
        "file:/z on db",
        "no module `no`",
        "lifeline: 1m 30s",
        "on_failure: rollback -> keep",
        "window: Sat,Sun 02:00..04:00",
        "mode: 0644 -> 0600",
        "-workers 2",
    ];
    assert!(parts.map(|part| text.find(part).unwrap_or_else(|| panic!("no {part} in {text}"))).is_sorted(), "{text}");
    assert_eq!(
        outline(&laptop.json(&["diff", "old", "site", "--node", "web-9"], 0)),
        ["web-9: changed, changed file:/app"]
    );
    assert!(outline(&laptop.json(&["diff", "site", "old"], 0)).contains(&"broken: unknown".to_owned()));
    laptop.run(&["diff", "old", "site", "--node", "nobody"]).exits(2).says("neither site");
    laptop.declare("files: [");
    laptop.run(&["diff", "old", "site"]).exits(2).says("The new site, site, is not valid");
}

#[test]
fn diff_shows_that_a_module_gets_another_provisioner() {
    let laptop = Node::new();
    let files = "files: {/f: {content: '{{ 1 }}'}}\n";
    laptop.declare("modules: [app]\n");
    laptop.site_file("modules/app/module.yaml", files);
    keep_as_old(&laptop);
    laptop.site_file("modules/app/module.yaml", &format!("provisioner: external\n{files}"));
    laptop.run(&["diff", "old", "site"]).exits(0).says("provisioner of module:app: external");
    laptop.run(&["diff", "site", "old"]).exits(0).says("provisioner of module:app: external -> (none)");
}

#[test]
fn work_that_is_shared_gives_each_node_what_it_gets_alone() {
    let laptop = Node::new();
    let site = |word: &str| {
        format!(
            "node_files: nodes\nvars: {{role: a, own: '{{{{ node }}}}'}}\nfiles:\n  /role: {{content: '{word} {{{{ role }}}}'}}\n  \
             /os: {{when: role == 'b', content: '{word} {{{{ facts.os }}}}'}}\n"
        )
    };
    fs::create_dir(laptop.dir.path().join("facts")).unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    for index in 0..12 {
        let vars =
            random.choice(["", "own: x", "own: x, role: b", "own: x, role: b", "own: x, role: '{{ node }}'"]).unwrap();
        laptop.site_file(&format!("nodes/n{index}.yaml"), &format!("vars: {{{vars}}}\n"));
        let facts = random.choice(["{}", "{os: plan9}", "{os: minix}"]).unwrap();
        fs::write(laptop.dir.path().join(format!("facts/n{index}.yaml")), facts).unwrap();
    }
    laptop.declare(&site("old"));
    keep_as_old(&laptop);
    laptop.declare(&site("new"));
    let diff = |more: &[&str]| laptop.json(&[&["diff", "old", "site", "--facts", "facts"], more].concat(), 0);
    let together = diff(&[]);
    let groups = together["groups"].as_array().unwrap();
    assert!((3..12).contains(&groups.len()), "{together}");
    for group in groups {
        for node in group["nodes"].as_array().unwrap() {
            let alone = diff(&["--node", node.as_str().unwrap()]);
            assert_eq!(alone["groups"][0]["resources"], group["resources"], "{node}");
            let is_guessed =
                |found: &Value| found["guessed_facts"]["os"].as_array().is_some_and(|it| it.contains(node));
            assert_eq!(is_guessed(&alone), is_guessed(&together), "{node}");
        }
    }
}

#[test]
fn diff_shows_no_secret_and_misses_no_change_behind_the_world() {
    let laptop = recipient();
    let site = |version: &str, moved: &str| {
        format!(
            r#"vars: {{hidden: {version}}}
files:
  /conf: {{content: "{version}\npw={{{{ secret('db') }}}}\n"}}
  /private: {{content: private-{version}, sensitive: true}}
  /moved: {{content: "{moved}"}}
  /rotated: {{content: "{{{{ secret('rotated') }}}}"}}
  /branch: {{content: "{{% if kv('k', '') %}}{version}{{% endif %}}"}}
  /var: {{content: "{{% if kv('k', '') %}}{{{{ hidden }}}}{{% endif %}}"}}
  /when: {{when: "kv('{version}')"}}
  /shared: {{sensitive: true}}
lines:
  token: {{path: /shared, line: private-{version}}}
users:
  ann: {{password_hash: $6$salt$private{version}}}
"#
        )
    };
    laptop.declare(&site("one", "private-clear"));
    ["db", "rotated"].iter().for_each(|name| drop(set_secret(&laptop, name, "private-first")));
    keep_as_old(&laptop);
    laptop.declare(&site("two", "{{ secret('db') }}"));
    set_secret(&laptop, "rotated", "private-second");
    for form in [&[][..], &["--json"], &["--markdown"]] {
        let ran = laptop.run(&[&["diff", "old", "site"], form].concat()).exits(0).says("pw=<secret db>");
        let ran = ran
            .says("the secret rotated is changed or rekeyed")
            .says("%}two{%")
            .says("a var, a secret")
            .says("kv('two')");
        assert!(!["private-", "privateone", "privatetwo"].iter().any(|it| ran.out.contains(it)), "{}", ran.out);
    }
    assert_eq!(laptop.json(&["diff", "old", "site"], 0)["groups"][0]["resources"].as_array().unwrap().len(), 9);
}

#[test]
fn a_sites_text_stays_text_in_markdown_which_fits_a_comment() {
    let laptop = Node::new();
    laptop.declare("nodes: {'@all': }\n");
    keep_as_old(&laptop);
    laptop.declare("nodes: {'@all': }\nfiles:\n  '/a``b <img> #1': {content: \"````\\n# [x](y)\\r```\\n\"}\n");
    assert_eq!(
        laptop.ok(&["diff", "old", "site", "--markdown"]),
        "### From `old` to `site`\n\nChanges for 1 node.\n\n#### `@all`: 1 added\n\n\
         - added ``` file:/a``b <img> #1 ``` in `main`\n\n\
         `````diff\ncontent:\n@@ -0,0 +1,2 @@\n+````\n+# [x](y)\\r```\n`````\n"
    );
    let many = "'/{{ item }}': {for_each: '{{ range(300) }}', content: '{{ \"x\" * 300 }}'}";
    laptop.declare(&format!("nodes: {{'@all': }}\nfiles:\n  {many}\n"));
    let brief =
        laptop.run(&["diff", "old", "site", "--markdown"]).exits(0).says("`file:/299`").says("left out, for length");
    assert!(brief.out.len() < 65_536);
}
