//! A node's `key`: which secrets it opens, as the `age` program finds, and whose reports count.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::remotes::Hub;
use crate::secrets::{mode, recipient, set_secret};
use crate::support::{Node, Ran, wait_until};

/// An operator's machine with a site, and nodes whose files in it start with their keys.
struct Estate {
    laptop: Node,
    nodes: Vec<(Node, String)>,
}

impl Estate {
    fn new(names: &[&str]) -> Self {
        let enrol = |name: &&str| {
            let node = Node::named(name);
            let entry = node.ok(&["secret", "key", "--entry"]);
            (node, entry)
        };
        let estate = Self { laptop: recipient(), nodes: names.iter().map(enrol).collect() };
        names.iter().for_each(|name| estate.describe(name, ""));
        estate
    }

    fn describe(&self, name: &str, rest: &str) {
        let (node, entry) = self.nodes.iter().find(|(node, _)| node.name == name).unwrap();
        self.laptop.site_file(&format!("nodes/{name}.yaml"), &node.expand(&format!("{entry}{rest}")));
    }

    /// The nodes for which `age` opens the secret.
    fn opening(&self, secret: &str) -> String {
        let opens = |node: &&Node| {
            let mut age = Command::new("age");
            age.args(["-d", "-i"]).arg(node.state().join("node.key"));
            Ran::of(age.arg(self.laptop.site().join(format!("secrets/{secret}.age")))).code == Some(0)
        };
        assert!(opens(&&self.laptop), "the operator cannot open {secret}");
        self.nodes.iter().map(|(node, _)| node).filter(opens).map(|node| &*node.name).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn rekey(&self) -> usize {
        self.laptop.json(&["secret", "rekey", "--site", "site"], 0)["rekeyed"].as_array().unwrap().len()
    }

    #[track_caller]
    fn due(&self) -> Value {
        self.laptop.json(&["validate", "site"], 0)["rekey_due"].clone()
    }
}

#[test]
fn a_secret_is_encrypted_to_just_the_nodes_that_can_read_it() {
    let estate = Estate::new(&["db", "web"]);
    let laptop = &estate.laptop;
    laptop.declare(
        r#"node_files: nodes
vars: {role: plain, unused: "{{ secret('unused') }}"}
files:
  /by-role: {when: role == 'db', content: "{{ secret('by-role') }}"}
  /by-fact: {when: "facts.os == 'plan9'", content: "{{ secret('by-fact') }}"}
  /by-both: {when: "role == 'db' and facts.os == 'plan9'", content: "{{ secret('by-both') }}"}
  /branch: {content: "{% if kv('k', '') %}{{ secret('branch') }}{% endif %}"}
  /own: {content: "{{ secret('own/%s' | format(node)) }}"}
"#,
    );
    laptop.site_file(
        "modules/app/module.yaml",
        "params: {password: string}\nfiles:\n  /app: {template: 'app-{{ facts.arch }}.j2'}\n",
    );
    laptop.site_file("modules/app/app-vax.j2", "{{ password }} {{ secret('tls-' ~ facts.os) }}");
    estate.describe("db", "vars: {role: db}\n");
    estate.describe("web", "modules: [{use: app, vars: {password: \"{{ secret('param') }}\"}}]\n");
    let readers = [
        ("unused", ""),
        ("by-role", "db"),
        ("by-fact", "db web"),
        ("by-both", "db"),
        ("branch", "db web"),
        ("own/db", "db"),
        ("own/web", "web"),
        ("param", "web"),
        ("tls-plan9", "web"),
    ];
    for (secret, nodes) in readers {
        set_secret(laptop, secret, "hunter2");
        assert_eq!(estate.opening(secret), nodes, "{secret}");
    }
    laptop.run(&["validate", "site"]).exits(0).says("every secrets/tls-*.age is encrypted to web");
    assert_eq!((estate.due(), estate.rekey()), (json!([]), 0));

    estate.describe("db", "");
    assert_eq!(estate.due()[1], json!({"file": "secrets/by-role.age", "reason": "it is still encrypted to db"}));
    assert_eq!((estate.rekey(), estate.opening("by-role"), estate.due()), (2, String::new(), json!([])));

    // An error could hide a reader, who would then lose the secret.
    estate.describe("web", "modules: [ap]\n");
    laptop.run(&["secret", "rekey", "--site", "site"]).exits(2).says("there is no module `ap`");
    assert_eq!(estate.opening("param"), "web");
}

#[test]
fn an_error_in_the_site_gives_no_node_a_secret() {
    let estate = Estate::new(&["db", "web"]);
    let laptop = &estate.laptop;
    let declare = |more: &str| {
        let guarded = "/db: {when: role == 'db', content: \"{{ secret('db') }}\"}";
        laptop.declare(&format!("node_files: nodes\nfiles:\n  {guarded}\n  {more}\n"));
    };
    estate.describe("db", "vars: {role: db}\n");
    estate.describe("web", "vars: {role: web}\n");
    declare("/later: {content: \"{{ secret('not/yet') }}\"}");
    set_secret(laptop, "db", "hunter2");
    let is_refused = |words: &str| {
        let mut set = laptop.command(&["secret", "set", "db", "--site", "site"]);
        Ran::of(set.stdin(fs::File::open(laptop.site().join("holdfast.yaml")).unwrap())).exits(2).says(words);
        assert_eq!(estate.opening("db"), "db");
    };
    declare("/any: {content: \"{{ secret('not/yet') }}{{ secret(typo) }}\"}");
    is_refused("`typo` is not defined");
    declare("");
    // As `bootstrap` leaves a new node's file.
    estate.describe("web", "");
    laptop.run(&["secret", "rekey", "--site", "site"]).exits(2).says("`role` is not defined");
    is_refused("`role` is not defined");

    estate.describe("web", "vars: {role: web}\n");
    declare("/any: {content: \"{{ secret(kv('name')) }}\"}");
    laptop.run(&["secret", "rekey", "--site", "site"]).exits(0).says("every secrets/*.age is encrypted to db, web");
}

#[test]
fn a_node_with_a_key_waits_for_a_rekey_and_converges_after_it() {
    let estate = Estate::new(&["edge"]);
    let (laptop, edge) = (&estate.laptop, &estate.nodes[0].0);
    laptop.declare("node_files: nodes\n");
    set_secret(laptop, "db", "two\nlines");
    laptop.declare(&edge.expand(
        "node_files: nodes\nfiles:\n  '@HOST/db': {content: \"{{ secret('db') }}\"}\n  '@HOST/plain': {content: x}\n",
    ));
    let said = "a rekey of secrets/db.age is due: it is not encrypted to edge";
    laptop.run(&["validate", "site"]).exits(0).says(said).says("holdfast secret rekey");
    let site = laptop.site().display().to_string();
    edge.run(&["apply", &site]).exits(3).says("a rekey of secrets/db.age");
    assert_eq!((edge.read("db"), edge.read("plain").as_deref()), (None, Some("x")));

    edge.run(&["secret", "get", "db", "--site", &site]).exits(1).says("it is not encrypted to the key in");
    edge.run(&["secret", "rekey", "--site", &site]).exits(1).says("Nothing was changed");
    assert_eq!(estate.rekey(), 1);
    edge.ok(&["apply", &site]);
    assert_eq!(edge.read("db").as_deref(), Some("two\nlines"));
    let key = edge.state().join("node.key").display().to_string();
    assert_eq!(Node::new().ok(&["secret", "get", "db", "--site", &site, "--identity", &key]), "two\nlines");
    laptop.run(&["secret", "get", "nope", "--site", "site"]).says("there is no secret");

    // Line endings do not void the record of readers, and a file from another program does.
    for file in ["db.age", "db.readers"].map(|name| laptop.site().join("secrets").join(name)) {
        fs::write(&file, fs::read_to_string(&file).unwrap().replace('\n', "\r\n")).unwrap();
    }
    assert_eq!(estate.due(), json!([]));
    let mut age = Command::new("age");
    age.args(["-R", "secrets/recipients", "-o", "secrets/db.age", "holdfast.yaml"]).current_dir(laptop.site());
    Ran::of(&mut age).exits(0);
    assert_eq!(estate.due()[0]["file"], "secrets/db.age");
}

#[test]
fn a_key_belongs_to_one_named_node_and_a_private_one_is_refused() {
    let node = Node::new();
    let entry = node.ok(&["secret", "key", "--entry"]);
    assert_eq!(entry, node.ok(&["secret", "key", "--entry"]));
    let entry = entry.trim();
    for (site, words) in [
        (format!("nodes:\n  edge-*: {{{entry}}}\n"), "may match several"),
        (format!("{entry}\n"), "unknown field `key`"),
        (format!("nodes:\n  a: {{{}}}\n", entry.split(" ssh-").next().unwrap()), "it takes two keys"),
        (format!("nodes:\n  a: {{{}}}\n", entry.replace("AAAA", "AA")), "not an SSH public key"),
        ("nodes:\n  a: {key: AGE-SECRET-KEY-1QQ}\n".to_owned(), "treat it as leaked"),
    ] {
        node.declare(&site);
        node.run(&["validate", "site"]).exits(2).says(words);
    }
    node.declare(&format!("nodes:\n  a: {{{entry}}}\n  b: {{{entry}}}\n"));
    node.run(&["validate", "site"]).exits(0).says("a and b have the same `key`");
}

#[test]
fn for_each_goes_over_items_that_hold_secrets_and_only_their_readers_are_sensitive() {
    let node = recipient();
    node.declare(
        r#"vars:
  users:
    - {name: ann, admin: true, password: "{{ secret('ann') }}"}
    - {name: bob, admin: false, password: "is {{ secret('bob') }}"}
    - {name: cat, admin: true}
  sites: {shop: {dir: shop.d, token: "{{ secret('ann') }}"}}
files:
  '@HOST/{{ item.name }}': {for_each: "{{ users }}", content: "{{ item.password | default('none') }}"}
  '@HOST/{{ item.name }}.admin': {for_each: "{{ users | selectattr('admin') }}", content: "{{ item.name }}"}
  '@HOST/{{ item.value.dir }}': {for_each: "{{ sites }}", content: "{{ item.key }} {{ item.value.token }}"}
"#,
    );
    set_secret(&node, "ann", "ann's");
    set_secret(&node, "bob", "bob's");
    node.apply(0);
    let found = |name: &str| (node.read(name).unwrap(), mode(&node.host(name)) == 0o600);
    let wanted = [("ann's", true), ("is bob's", true), ("none", false), ("ann", false), ("shop ann's", true)];
    assert_eq!(["ann", "bob", "cat", "ann.admin", "shop.d"].map(found), wanted.map(|(text, is)| (text.to_owned(), is)));
    assert_eq!(node.read("bob.admin"), None);
}

#[test]
fn only_a_report_that_the_nodes_key_signed_opens_the_gate() {
    let (hub, estate) = (Hub::new(), Estate::new(&["canary-1", "canary-2"]));
    let [(canary, entry), (other, other_entry)] = &estate.nodes[..] else { unreachable!() };
    let (edge, url) = (Node::named("edge"), hub.text("site.git"));
    let described =
        |node: &Node, key: &str| node.expand(&format!("  {}:\n    vars: {{root: '@HOST'}}\n    {key}\n", node.name));
    let nodes = [described(canary, entry), described(other, other_entry), described(&edge, "")].concat();
    hub.publish(&format!(
        "rollout: {{waves: [[canary-*]]}}\nnodes:\n{nodes}files:\n  '{{{{ root }}}}/os': {{content: '{{{{ facts.os }}}}'}}\n"
    ));
    for node in [canary, other] {
        node.ok(&["apply", &url, "--push", &url]);
    }
    let (genuine, others) = (hub.report("canary-1"), hub.report("canary-2"));
    let facts = genuine.lines().find_map(|line| line.strip_prefix("facts: ")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(facts).unwrap(), json!({"os": canary.read("os")}));

    let (signed, signature) = genuine.rsplit_once("signature: ").unwrap();
    fs::write(hub.path("signed"), signed).unwrap();
    fs::write(hub.path("sig"), format!("-----BEGIN SSH SIGNATURE-----\n{signature}-----END SSH SIGNATURE-----\n"))
        .unwrap();
    fs::write(hub.path("signers"), format!("canary-1 {}", &entry[entry.find("ssh-ed25519").unwrap()..])).unwrap();
    let mut verify = Command::new("ssh-keygen");
    verify.args("-Y verify -f signers -I canary-1 -n holdfast-report -s sig".split(' ')).current_dir(hub.path(""));
    Ran::of(verify.stdin(fs::File::open(hub.path("signed")).unwrap())).exits(0);

    let impostor = Node::named("canary-1");
    impostor.ok(&["secret", "key"]);
    hub.bare("branch -D state/canary-1");
    impostor.run(&["apply", &url, "--push", &url]).exits(0).says("is not the node's own");
    let first = || estate.laptop.json(&["fleet", &url], 0)["nodes"][0].clone();
    for (report, why) in [
        (hub.report("canary-1"), "signed by another key"),
        (others.clone(), "names another node"),
        (others.replace("canary-2", "canary-1"), "no valid signature"),
        (genuine.replace("ready: true", "ready: false"), "no valid signature"),
        (signed.to_owned(), "no valid signature"),
    ] {
        hub.plant_report("canary-1", report.as_bytes());
        let member = first();
        assert!(member["state"] == "unreadable" && member["reason"].as_str().unwrap().contains(why), "{member}");
    }

    let _agent = edge.agent(&[&url, "--push", &url, "--poll", "200ms"]);
    wait_until("the edge to hold", || hub.report("edge").contains("no valid signature"));
    assert_eq!(edge.read("os"), None);
    hub.plant_report("canary-1", genuine.as_bytes());
    assert_eq!(first()["state"], "applied");
    wait_until("the edge to go", || edge.read("os").is_some());
}
