//! Keys in files that are otherwise somebody else's, read back with the formats' own tools.

use crate::files::sh;
use crate::support::{Node, wait_until};

const INI: &str =
    "\u{feff}# tuned by hand\r\n[mysqld]\r\nport = 3306 # why\r\n\r\n[client]\r\nport=1\r\npassword=hunter2";
pub const NOTHING: &str = "files:\n  @HOST/other:\n";
pub const FAILING_CHECK: &str = "checks:\n  never: {run: 'false', within: 1ms}\n";

pub fn declare(node: &Node, edits: &str) {
    node.declare(&format!("{NOTHING}edits:\n{edits}\n"));
}

#[test]
fn every_format_is_planned_applied_rolled_back_and_dropped() {
    let node = Node::new();
    let originals = [
        ("my.cnf", INI),
        ("app.env", "# about\nexport A=\"old\"\nGONE=1\n"),
        ("a.json", "{\n\t\"log\": {\"level\": \"info\"}\n}"),
        ("a.toml", "# top\r\n[server]\r\nhost = 'a' # why\r\n"),
        ("a.yml", "server:\n    port: 1\n\n# end\n"),
    ];
    originals.iter().for_each(|(name, text)| node.write(name, text));
    let are_original = |count| originals[..count].iter().all(|(name, text)| node.read(name).as_deref() == Some(text));
    let edits = r#"
  ini: {path: "@HOST/my.cnf", set: {mysqld: {port: 3307}, mysqldump: {quick: On}}}
  ini-too: {path: "@HOST/my.cnf", set: {mysqldump: {lock: 0}}}
  env: {path: "@HOST/app.env", set: {A: "it's $HOME"}, unset: [GONE]}
  json: {path: "@HOST/a.json", set: {log: {size: "{{ 2 * 5 }}", ratio: 0.50}, debug: false}}
  toml: {path: "@HOST/a.toml", set: {server: {host: b, tls: {ports: [1, 2]}}}}
  yaml: {path: "@HOST/a.yml", set: {server: {port: "2", open: yes, country: "no"}}}
  new: {path: "@HOST/made/new.json", set: {a: 1}}
  new-too: {path: "@HOST/made/new.json", set: {b: 1}}"#;
    node.declare(NOTHING);
    node.apply(0);

    declare(&node, &format!("{edits}\n{FAILING_CHECK}"));
    let plan =
        node.run(&["plan", "site"]).says("-mysqld.port = \"3306\"").says("+mysqld.port = \"3307\"").says("my.cnf");
    assert!(!plan.out.contains("hunter2"), "{}", plan.out);
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert!(are_original(5) && !node.host("made").exists());

    declare(&node, edits);
    let read = r#"apply; . ./app.env; echo "$A ${GONE-gone}"; jq -cS . a.json made/new.json
/usr/bin/python3 -c "import configparser, tomllib, yaml
ini = configparser.ConfigParser(inline_comment_prefixes='#'); ini.read('my.cnf', 'utf-8-sig')
print(dict(ini['mysqld']), dict(ini['mysqldump']), tomllib.load(open('a.toml', 'rb')), yaml.safe_load(open('a.yml')))""#;
    let expected = r#"it's $HOME gone
{"debug":false,"log":{"level":"info","ratio":0.5,"size":10}}
{"a":1,"b":1}
{'port': '3307'} {'quick': 'On', 'lock': '0'} {'server': {'host': 'b', 'tls': {'ports': [1, 2]}}} {'server': {'port': '2', 'open': True, 'country': 'no'}}
"#;
    assert_eq!(sh(&node, read).replace("0.50", "0.5"), expected);
    let picture = "stat -c '%n %a' . * made/*; cat my.cnf app.env a.* made/*";
    let applied = sh(&node, picture);
    assert_eq!(node.apply(0)["summary"]["changed"], 0);

    node.declare(&format!("{NOTHING}{FAILING_CHECK}"));
    assert_eq!(node.apply(1)["outcome"], "rolled-back");
    assert_eq!(sh(&node, picture), applied, "a drop is rolled back byte for byte too");

    node.declare(NOTHING);
    node.apply(0);
    assert_eq!(node.read("app.env").unwrap(), "# about\nexport A=\"old\"\n", "what was unset stays away");
    node.write("app.env", originals[1].1);
    assert!(are_original(5) && !node.host("made").exists(), "{}", sh(&node, "ls; cat my.cnf a.*"));
}

#[test]
fn keys_come_go_and_move_between_edits_and_a_drop_leaves_the_work_of_others() {
    let node = Node::new();
    node.write("a.ini", "a = 0\nb = 0\nc = 0\n");
    let step = |edits: &str| {
        declare(&node, &edits.replace("PATH", "path: '@HOST/a.ini'"));
        sh(&node, "apply; cat a.ini")
    };
    assert_eq!(step("  y: {PATH, set: {a: 1, b: 1, c: 1, s: {k: 1}}}"), "a = 1\nb = 1\nc = 1\n\n[s]\nk = 1\n");
    let moved = "  x: {PATH, set: {b: 1, s: {j: 2}}}\n  y: {PATH, set: {c: 2}}";
    assert_eq!(step(moved), "a = 0\nb = 1\nc = 2\n\n[s]\nj = 2\n");
    assert_eq!(node.apply(0)["summary"]["changed"], 0);
    node.write("a.ini", "# theirs\nc = 9\nb = 1\nd = 9\n\n[s]\nj = 2\n");
    node.declare(NOTHING);
    assert_eq!(sh(&node, "apply; cat a.ini"), "# theirs\nc = 9\nb = 0\nd = 9\n");
}

#[test]
fn a_drop_puts_repeated_keys_and_replaced_tables_back_in_their_places() {
    let node = Node::new();
    let ini = "[s]\na = 1\n[t]\n[s]\na = 2 ; why\n";
    let toml = "[[rule]]\nn = 1\n\n[last]\n";
    node.write("a.ini", ini);
    node.write("a.toml", toml);
    declare(&node, "  i: {path: '@HOST/a.ini', set: {s: {a: 3}}}\n  t: {path: '@HOST/a.toml', set: {rule: [{n: 2}]}}");
    assert_eq!(sh(&node, "apply; cat a.*"), "[s]\na = 3\n[t]\n[s]\n\nrule = [{ n = 2 }]\n[last]\n");
    node.declare(NOTHING);
    assert_eq!(sh(&node, "apply; cat a.*"), [ini, toml].concat());
}

#[test]
fn modules_share_a_file_but_not_a_key() {
    let node = Node::new();
    node.declare("modules: [a, b]");
    node.site_file("modules/a/module.yaml", "edits:\n  a: {path: '@HOST/f.yaml', set: {db: {port: 1}}}\n");
    let b = |fields: &str| {
        node.site_file("modules/b/module.yaml", &format!("edits:\n  b: {{path: '@HOST/f.yaml', {fields}}}\n"));
        node.run(&["validate", "site"])
    };
    for fields in ["set: {db: {port: 1}}", "unset: {db: [port]}", "set: {db: {port: \"{{ kv('p') }}\"}}"] {
        b(fields).exits(2).says("both claim the key db.port");
    }
    b("unset: [db]").exits(2).says("both claim the key db ");
    b("set: {a: 1}, format: json").exits(2).says("both claim the format");
    b("set: {db: {host: \"{{ kv('host') }}\"}}").exits(0);
    node.ok(&["kv", "set", "host", "h"]);
    assert_eq!(sh(&node, "apply; cat f.yaml"), "db:\n  port: 1\n  host: h\n");
}

#[test]
fn a_file_that_does_not_parse_or_validate_is_left_alone() {
    let node = Node::new();
    declare(&node, "  e: {path: '@HOST/a.json', set: {n: 5}, validate: \"jq -e '.n < .most' %s\"}");
    for (text, cause) in [("{\"most\": 9,\n\"key\": hunter2}", "line 2"), ("{\"most\": 3}", "refused")] {
        node.write("a.json", text);
        let ran = node.run(&["apply", "site"]).exits(1).says(cause);
        assert!(!ran.out.contains("hunter2") && !ran.err.contains("hunter2"));
        assert_eq!(node.read("a.json").unwrap(), text);
    }
    declare(&node, "  e: {path: '@HOST/a.json', set: {on: yes}}");
    node.run(&["validate", "site"]).exits(2).says("put it in quotes");
}

#[test]
fn the_agent_repairs_a_key_and_leaves_the_others() {
    let node = Node::new();
    declare(&node, "  e: {path: '@HOST/a.toml', set: {port: 1}, unset: [debug]}");
    let agent = node.agent(&["site"]);
    node.wait_for_file("a.toml", "port = 1\n");
    sh(&node, "printf 'debug = true\\nport = 2 # mine\\nother = 3\\n' >new; mv new a.toml");
    node.wait_for_file("a.toml", "port = 1 # mine\nother = 3\n");
    sh(&node, "echo '[broken' >>a.toml");
    wait_until("the failure to show", || node.run(&["status"]).out.contains("line 3"));
    sh(&node, "echo 'port = 5' >new; mv new a.toml");
    node.wait_for_file("a.toml", "port = 1\n");
    agent.stop();
}

#[test]
fn no_value_of_a_sensitive_file_is_shown_or_stored_in_clear() {
    for site in [
        "edits:\n  e: {path: '@HOST/a.env', set: {KEY: new}, sensitive: true}\n",
        "files:\n  @HOST/a.env: {sensitive: true}\nedits:\n  e: {path: '@HOST/a.env', set: {KEY: new}}\n",
    ] {
        let node = Node::new();
        node.write("a.env", "KEY=hunter2\nOTHER=hunter3\n");
        node.declare(site);
        let mut shown = node.run(&["plan", "site"]).says("(sensitive)").out + &node.ok(&["apply", "site"]);
        node.declare(NOTHING);
        shown += &node.ok(&["apply", "site"]);
        shown += &node.ok(&["history", "--json"]);
        assert_eq!(node.read("a.env").unwrap(), "KEY=hunter2\nOTHER=hunter3\n");
        assert!(!shown.contains("hunter"), "{shown}");
        assert_eq!(sh(&node, "grep -rl hunter \"$HOLDFAST_STATE_DIR\" || true"), "");
    }
}

#[test]
fn an_edit_that_would_undo_a_line_or_an_edit_through_a_link_fails_and_names_it() {
    let node = Node::new();
    node.write("real.ini", "b = 0\n");
    std::os::unix::fs::symlink("real.ini", node.host("link.ini")).unwrap();
    let site = |other: &str, key: &str| format!("edits:\n{other}  own: {{path: @HOST/real.ini, set: {{{key}: 2}}}}\n");
    let line = "lines:\n  rival: {path: @HOST/real.ini, line: a = 1, match: '^a '}\n";
    node.declare(&(site("", "b") + line));
    node.apply(0);
    node.declare(&(site("", "a") + line));
    node.run(&["apply", "site"]).exits(1).says("this edit and line:rival would undo each other");
    node.declare(&site("  rival: {path: @HOST/link.ini, set: {c: 1}}\n", "c"));
    node.run(&["apply", "site"]).exits(1).says("would undo each other");
    assert_eq!(node.read("real.ini").unwrap(), "b = 2\na = 1\n");
}

#[test]
fn a_key_that_leaves_a_sensitive_edit_for_a_new_one_takes_its_original_and_shows_no_secret() {
    let node = Node::new();
    node.write("a.env", "KEY=first\n");
    declare(&node, "  z: {path: '@HOST/a.env', set: {KEY: hunter2, OTHER: x}, sensitive: true}");
    node.apply(0);
    declare(&node, "  a: {path: '@HOST/a.env', set: {KEY: plain}}\n  z: {path: '@HOST/a.env', set: {OTHER: x}}");
    let shown = node.run(&["plan", "site"]).out + &node.ok(&["apply", "site"]);
    assert!(!shown.contains("hunter2"), "{shown}");
    node.declare(NOTHING);
    assert_eq!(sh(&node, "apply; cat a.env"), "KEY=first\n");
}
