//! What the history says of each event: its cause, its file and lines, and its withheld output.

use std::fs;

use serde_json::{Value, json};

use crate::http::Http;
use crate::support::{Node, Ran, wait_until};

/// Oldest first.
fn events(node: &Node, args: &[&str]) -> Vec<Value> {
    let mut events = node.json(&[&["history"], args].concat(), 0)["events"].as_array().unwrap().clone();
    events.reverse();
    events
}

/// Each event of a resource as its `what` and its `cause`.
fn causes(node: &Node, of: &str) -> Vec<Value> {
    events(node, &[of]).iter().map(|event| json!([event["what"], event["cause"]])).collect()
}

fn diff(node: &Node, event: &Value) -> String {
    node.json(&["show", &event["seq"].to_string()], 0)["diff"].as_str().unwrap().to_owned()
}

#[test]
fn every_event_names_the_revision_the_key_or_the_drift_that_caused_it() {
    let node = Node::new();
    let site = |word: &str| {
        format!(
            "files:\n  @HOST/conf: {{content: \"{word} {{{{ kv('port') }}}} {{{{ kv('host') }}}}\", notify: [command:load]}}\n\
             commands:\n  load: {{run: 'true', on_notify: true}}\n\
             checks:\n  sane: {{run: '! grep -q bad @HOST/conf', within: 0s, timeout: 1m}}\n"
        )
    };
    node.ok(&["kv", "set", "port", "1"]);
    node.ok(&["kv", "set", "host", "a"]);
    node.declare(&site("first"));
    node.apply(0);
    node.ok(&["kv", "set", "port", "2"]);
    node.apply(0);
    let agent = node.agent(&[]);
    let loads = |count| wait_until("the command", || events(&node, &["command:load"]).len() == count);
    node.wait_ready();
    node.ok(&["kv", "set", "host", "b"]);
    loads(3);
    fs::remove_file(node.host("conf")).unwrap();
    loads(4);
    node.wait_ready();
    agent.stop();
    node.declare(&site("bad"));
    node.apply(1);

    let conf = node.expand("file:@HOST/conf");
    let (revision, key) =
        (|n| json!({"kind": "revision", "revision": n}), |name| json!({"kind": "key", "names": [name]}));
    let expected = [
        json!(["changed", revision(1)]),
        json!(["changed", key("port")]),
        json!(["changed", key("host")]),
        json!(["repaired", {"kind": "drift"}]),
        json!(["changed", revision(2)]),
        json!(["reverted", {"kind": "rollback", "revision": 2}]),
    ];
    assert_eq!(causes(&node, &conf), expected);
    let passed_on = [
        json!(["changed", revision(1)]),
        json!(["changed", {"kind": "key", "names": ["port"], "via": conf}]),
        json!(["changed", {"kind": "key", "names": ["host"], "via": conf}]),
        json!(["changed", {"kind": "drift", "via": conf}]),
        json!(["changed", revision(2)]),
    ];
    assert_eq!(causes(&node, "command:load")[..5], passed_on);
    assert!(events(&node, &[]).iter().all(|event| event["cause"]["kind"] != "unknown"));
    assert_eq!(events(&node, &["--revision", "1", "--cause", "revision", &conf]).len(), 1);
    node.run(&["history", "--cause", "key"]).exits(0).says("key port").says("key host");
    node.run(&["history", "--cause", "luck"]).exits(2).says("drift");

    let _agent = node.agent(&[]);
    node.wait_ready();
    node.ok(&["kv", "set", "port", "bad"]);
    let failures = || events(&node, &["--cause", "key"]).iter().filter(|event| event["what"] == "failed").count();
    wait_until("the value to be blamed for the check and for the file", || failures() == 2);
    assert!(causes(&node, "check:sane").contains(&json!(["failed", key("port")])));
    assert!(Http::control(&node).get("/history").text().contains("key port"));
}

#[test]
fn a_change_that_lands_on_a_retry_or_after_a_wait_is_not_called_drift() {
    let node = Node::new();
    node.declare(
        "files:\n  @HOST/late: {content: \"{{ kv('k') }}\"}\n\
         commands:\n  flaky: {run: 'test -e @HOST/ready && touch @HOST/done', creates: '@HOST/done'}\n",
    );
    node.apply(1);
    node.write("ready", "");
    node.ok(&["kv", "set", "k", "v"]);
    node.apply(0);
    assert_eq!(causes(&node, "@HOST/late"), [json!(["changed", {"kind": "key", "names": ["k"]}])]);
    let flaky = events(&node, &["command:flaky"]);
    assert!(
        flaky.len() == 3 && flaky.iter().all(|it| it["cause"] == json!({"kind": "revision", "revision": 1})),
        "{flaky:?}"
    );
}

#[test]
fn a_line_names_its_file_and_its_place_and_is_found_by_the_path_even_after_it_is_dropped() {
    let node = Node::new();
    let original: String = (1..=40).map(|n| format!("key{n} = old\n")).collect();
    node.write("app.conf", &original);
    node.write("app.ini", "a = 1\n");
    let site = "lines:\n  \
                one: {path: '@HOST/app.conf', line: 'key12 = new', match: '^key12 '}\n  \
                many: {path: '@HOST/app.conf', match: '^(key[23]0) = old', replace: '\\1 = newer', after: [line:one]}\n  \
                elsewhere: {path: '@HOST/other.conf', line: x}\n\
                edits:\n  ini: {path: '@HOST/app.ini', set: {a: 2}}\n";
    node.declare(site);
    let file = node.expand("@HOST/app.conf");
    node.run(&["plan", "site"]).exits(0).says(&format!("will replace at line 12 of {file}")).says("@@ -12 +12 @@");
    node.apply(0);
    let changes = events(&node, &[&file]);
    assert_eq!(changes.iter().map(|it| it["id"].as_str().unwrap()).collect::<Vec<_>>(), ["line:one", "line:many"]);
    let header = format!("--- {file}\n+++ {file}\n");
    assert_eq!(diff(&node, &changes[0]), format!("{header}@@ -12 +12 @@\n-key12 = old\n+key12 = new\n"));
    let hunk = |n| format!("@@ -{n} +{n} @@\n-key{n} = old\n+key{n} = newer\n");
    assert_eq!(diff(&node, &changes[1]), format!("{header}{}{}", hunk(20), hunk(30)));
    let of_keys = diff(&node, &events(&node, &["@HOST/app.ini"])[0]);
    assert!(of_keys.contains("app.ini\n@@ keys @@\n-a = "), "{of_keys}");

    let agent = node.agent(&[]);
    let http = Http::control(&node);
    let found = http.json("/v1/resources?q=app.conf");
    assert_eq!((&found["total"], &found["resources"][0]["edits"]), (&json!(2), &json!(file)));
    assert!(http.get(&format!("/history/{}", changes[0]["seq"])).text().contains("<td>12</td>"));
    agent.stop();

    node.declare("files:\n  @HOST/motd: {content: x}\n");
    node.apply(0);
    let all = events(&node, &[&file]);
    assert_eq!(
        all.iter().map(|it| it["what"].as_str().unwrap()).collect::<Vec<_>>(),
        ["changed", "changed", "dropped", "dropped"]
    );
    assert_eq!(diff(&node, &all[3]), format!("{header}@@ -12 +12 @@\n-key12 = new\n+key12 = old\n"));
    node.run(&["why", &file]).exits(1).says("Nothing declares").says("restored at line 12");
}

#[test]
fn a_purged_file_is_found_by_its_path() {
    let node = Node::new();
    fs::create_dir_all(node.host("www/old")).unwrap();
    node.write("www/old/page.html", "page");
    std::os::unix::fs::symlink("nowhere", node.host("www/link")).unwrap();
    node.declare("files:\n  @HOST/motd: {content: x}\n");
    node.apply(0);
    let purges = "files:\n  @HOST/motd: {content: x}\ndirectories:\n  @HOST/www: {purge: true}\n";
    node.declare(&format!("{purges}checks:\n  fails: {{run: 'false', within: 0s}}\n"));
    node.apply(1);
    node.declare(purges);
    node.apply(0);
    node.write("www/later", "");
    node.apply(0);
    let what = |path: &str| events(&node, &[path]).iter().map(|it| it["what"].clone()).collect::<Vec<_>>();
    for path in ["@HOST/www/old/page.html", "@HOST/www/old", "@HOST/www/link"] {
        assert_eq!(what(path), ["changed", "reverted", "changed"], "{path}");
    }
    assert_eq!(what("@HOST/www/later"), ["repaired"]);
    assert_eq!(what("@HOST/www/never"), [""; 0]);
    let _agent = node.agent(&[]);
    let found = Http::control(&node).json(&node.expand("/v1/resources?q=@HOST/www/old/page.html"));
    assert_eq!(found["resources"][0]["id"], node.expand("directory:@HOST/www"));
}

#[test]
fn the_output_of_a_sensitive_change_is_sealed_and_only_the_control_socket_reveals_it() {
    let node = Node::new();
    // A command is sensitive if it reads a secret.
    node.site_file("secrets/recipients", &node.ok(&["secret", "key"]));
    node.write("input", "hunter2");
    let mut set = node.command(&["secret", "set", "pass", "--site", "site"]);
    node.declare("{}");
    Ran::of(set.stdin(fs::File::open(node.host("input")).unwrap())).exits(0);
    let secret = "env: {PASS: \"{{ secret('pass') }}\"}";
    let says = |word: &str| format!("printf ''s3cr%s'' et-{word}");
    let good =
        format!("commands:\n  works: {{run: '{}; touch @HOST/ran', creates: '@HOST/ran', {secret}}}\n", says("one"));
    node.declare(&good);
    node.apply(0);
    node.declare(&format!("{good}  fails: {{run: '{} >&2; false', unless: 'false', {secret}}}\n", says("two")));
    node.run(&["apply", "site"]).exits(1).says("--reveal");
    node.declare(&format!(
        "{good}files:\n  @HOST/f: {{content: x, sensitive: true, validate: '{}; false # %s'}}\n",
        "echo s3cr\"\"et-three"
    ));
    node.apply(1);

    let seq_of = |id: &str| events(&node, &[id])[0]["seq"].to_string();
    let rollback = events(&node, &["--revision", "2"]).pop().unwrap()["seq"].to_string();
    let agent = node.agent(&[]);
    let with_token = Http::to(&agent).token(node.ok(&["token", "create", "full"]).trim());
    for (seq, word) in [
        (seq_of("command:works"), "one"),
        (seq_of("command:fails"), "two"),
        (rollback, "two"),
        (seq_of("@HOST/f"), "three"),
    ] {
        let shown = node.run(&["show", &seq]).exits(0).says(&format!("holdfast show {seq} --reveal")).out;
        node.run(&["show", &seq, "--reveal"]).exits(0).says(&format!("s3cret-{word}"));
        with_token.get(&format!("/v1/history/{seq}?reveal=true")).fails(403, "forbidden");
        let others =
            [format!("/v1/history/{seq}"), format!("/history/{seq}")].map(|path| with_token.get(&path).is(200).text());
        assert!(!(shown + &others.concat()).contains("s3cret"));
    }
    let applied = events(&node, &["--revision", "1"]).pop().unwrap()["seq"].to_string();
    node.run(&["show", &applied, "--reveal"]).exits(1).says("no withheld output");
    let log = agent.log();
    agent.stop();
    let database = fs::read(node.state().join("holdfast.redb")).unwrap();
    assert!(!log.contains("s3cret") && !database.windows(6).any(|bytes| bytes == b"s3cret"));
}

#[test]
fn the_changes_of_a_revision_are_what_it_declares_differently_whatever_happened_on_the_host() {
    let node = Node::new();
    let keyed = "  @HOST/keyed: {content: \"{{ kv('k') }}\"}\n";
    node.ok(&["kv", "set", "k", "first"]);
    node.declare(&format!("files:\n{keyed}  @HOST/option: {{content: x}}\n  @HOST/text: {{content: \"old\\n\"}}\n  @HOST/gone: {{content: x}}\n"));
    node.apply(0);
    let second = |options: &str| {
        format!(
            "on_failure: keep\nchecks:\n  new: {{run: 'true'}}\nfiles:\n{keyed}  @HOST/option: {{content: x, enforce: false}}\n  \
             @HOST/text: {{content: \"private\\n\"{options}}}\n  @HOST/waits: {{content: \"{{{{ kv('unset') }}}}\"}}\n"
        )
    };
    node.declare(&second(""));
    node.apply(3);
    node.ok(&["kv", "set", "k", "second"]);
    node.apply(3);

    let listed = |difference: &Value| {
        let name = |it: &Value| it["id"].as_str().unwrap().rsplit([':', '/']).next().unwrap().to_owned();
        let all = difference["resources"].as_array().unwrap().iter();
        let mut all: Vec<_> = all.map(|it| format!("{} {}", it["what"].as_str().unwrap(), name(it))).collect();
        all.sort();
        all
    };
    let difference = node.json(&["diff", "--revisions", "1", "2"], 0);
    assert_eq!(listed(&difference), ["added new", "added waits", "changed option", "changed text", "dropped gone"]);
    assert_eq!(difference["settings"][0]["field"], "on_failure");
    node.run(&["diff", "--revisions", "1", "2"]).exits(0).says("enforce").says("-old").says("+private");
    node.run(&["diff", "--revisions", "2", "1"]).exits(0).says("+old");
    assert_eq!(listed(&node.json(&["diff", "--revisions", "0", "1"], 0)).len(), 4);
    node.run(&["diff", "--revisions", "1", "9"]).exits(1).says("no revision 9");
    node.run(&["diff", "--revisions", "1", "site"]).exits(2).says("number");

    let agent = node.agent(&[]);
    let (control, public) = (Http::control(&node), Http::to(&agent));
    assert_eq!(control.json("/v1/revisions/2/diff")["resources"], difference["resources"]);
    assert_eq!(listed(&public.json("/v1/revisions/2/diff")), listed(&difference));
    assert!(control.get("/revisions").text().contains("href=\"/revisions/2\">Its changes"));
    for (viewer, sees) in [(&control, true), (&public, false)] {
        let page = viewer.get("/revisions/2").is(200).text();
        assert!(
            ["/waits", "/option", "enforce", "check:"].iter().all(|it| page.contains(it)) && !page.contains("/keyed"),
            "{page}"
        );
        assert_eq!(page.contains("+private"), sees);
    }
    agent.stop();

    // A revision shows no more of a file than its history does once that file is sensitive.
    node.declare(&second(", sensitive: true"));
    node.apply(3);
    assert!(!node.ok(&["diff", "--revisions", "1", "2", "--json"]).contains("private"));
}
