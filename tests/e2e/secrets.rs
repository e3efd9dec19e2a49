//! A secret reaches its file, and nowhere else.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use base64::Engine;
use serde_json::json;
use sha2::Digest;

use crate::http::{Http, token};
use crate::support::{Node, Ran, wait_for, wait_until};

/// A node that is the one recipient of its site's secrets.
pub fn recipient() -> Node {
    let node = Node::new();
    node.site_file("secrets/recipients", &node.ok(&["secret", "key"]));
    node
}

pub fn set_secret(node: &Node, name: &str, value: &str) -> Ran {
    let input = node.dir.path().join("input");
    fs::write(&input, value).unwrap();
    let mut command = node.command(&["secret", "set", name]);
    Ran::of(command.current_dir(node.site()).stdin(fs::File::open(input).unwrap())).exits(0)
}

/// Everything that a node has shown or stored, by where it was found.
#[derive(Default)]
pub struct Haystack(Vec<(String, Vec<u8>)>);

impl Haystack {
    pub fn add(&mut self, place: impl ToString, bytes: impl Into<Vec<u8>>) {
        self.0.push((place.to_string(), bytes.into()));
    }

    /// Runs a command for people and again for programs. Only the first run's exit is checked.
    #[track_caller]
    pub fn run(&mut self, node: &Node, args: &[&str], code: i32) {
        for ran in [node.run(args).exits(code), node.run(&[args, &["--json"]].concat())] {
            self.add(args.join(" "), ran.out + &ran.err);
        }
    }

    /// Every route that a full token reads, every change in every form, and every page that a link leads to.
    pub fn add_served(&mut self, node: &Node, http: &Http) {
        let routes = "/ /metrics /v1/status /v1/resources /v1/history?limit=1000 /v1/revisions /v1/kv /v1/backup";
        let mut queue: Vec<_> = routes.split(' ').map(str::to_owned).collect();
        for event in http.json("/v1/history?limit=1000")["events"].as_array().unwrap() {
            let seq = event["seq"].to_string();
            queue.extend(["", "/content", "/content?after=true"].map(|rest| format!("/v1/history/{seq}{rest}")));
            let ran = node.run(&["show", &seq]).exits(0);
            self.add(format!("show {seq}"), ran.out + &ran.err);
        }
        let (link, mut seen) = (regex::Regex::new(r##"href="(/[^"#]*)"##).unwrap(), BTreeSet::new());
        while let Some(path) = queue.pop() {
            // Filters combine without end, and show no more than the pages that they filter.
            if path.matches('=').count() < 2 && !path.starts_with("/v1/events") && seen.insert(path.clone()) {
                let answer = http.get(&path);
                assert!(answer.status < 500, "{path}: {}", answer.text());
                if path != "/v1/backup" {
                    queue.extend(link.captures_iter(&answer.text()).map(|found| found[1].to_owned()));
                }
                self.add(path, answer.body);
            }
        }
    }

    /// The state directory's bytes, the mirror's objects unpacked, and the site.
    fn add_stored(&mut self, node: &Node) {
        for file in [node.state(), node.site()].iter().flat_map(walkdir::WalkDir::new).map(Result::unwrap) {
            if file.file_type().is_file() {
                self.add(file.path().display(), fs::read(file.path()).unwrap());
            }
        }
        let mut git = Command::new("git");
        git.arg("--git-dir").arg(node.state().join("mirror.git")).args(["cat-file", "--batch-all-objects", "--batch"]);
        self.add("the mirror's objects", Ran::of(&mut git).exits(0).out);
    }

    pub fn places_of(&self, needles: &[Vec<u8>]) -> Vec<&str> {
        let escaped = |needle: &Vec<u8>| needle.iter().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
        let any = needles.iter().map(escaped).collect::<Vec<_>>().join("|");
        let any = regex::bytes::Regex::new(&format!("(?-u){any}")).unwrap();
        self.0.iter().filter(|(_, bytes)| any.is_match(bytes)).map(|(place, _)| place.as_str()).collect()
    }

    /// Not in clear, not in base64, and not as a digest that a guess could be tried against.
    #[track_caller]
    pub fn never_holds(&self, texts: &[&str]) {
        let mut needles = Vec::new();
        for text in texts {
            needles.extend([text.as_bytes().to_vec(), base64::prelude::BASE64_STANDARD_NO_PAD.encode(text).into()]);
            for digest in [blake3::hash(text.as_bytes()).as_bytes().to_vec(), sha2::Sha256::digest(text).to_vec()] {
                needles.extend([hex::encode(&digest[..6]).into(), digest]);
            }
        }
        if !self.places_of(&needles).is_empty() {
            let found = needles.chunks(6).zip(texts).flat_map(|(forms, text)| {
                forms.chunks(1).enumerate().map(move |(form, needle)| (text, form, self.places_of(needle)))
            });
            panic!("found: {:#?}", found.filter(|found| !found.2.is_empty()).collect::<Vec<_>>());
        }
    }

    /// Shows that the search works, on something that is meant to be seen.
    #[track_caller]
    pub fn holds(&self, text: &str, places: &[&str]) {
        let found = self.places_of(&[text.into()]);
        for place in places {
            assert!(found.iter().any(|found| found.ends_with(place)), "{text} is not in {place}, only in {found:?}");
        }
    }
}

pub fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn a_planted_secret_is_found_nowhere_after_a_change_drift_a_failure_and_a_rollback() {
    let [original, first, second, third, by_hand] =
        ["kept-okapi-8301", "first-quokka-5417", "second-tapir-9926", "third-numbat-3058", "typed-ibex-7745"];
    let file = |secret: &str| format!("password={secret}\n");
    let site = |extra: &str| {
        let content = r#"content: "password={{ secret('db') }}\n""#;
        format!("files:\n  '@HOST/app.conf': {{{content}{extra}}}\n  '@HOST/plain': {{content: plain-to-see}}\n")
    };
    let (node, mut hay) = (recipient(), Haystack::default());
    node.write("app.conf", &file(original));
    node.declare(&site(""));
    set_secret(&node, "db", first);
    hay.run(&node, &["validate", "site"], 0);
    hay.run(&node, &["plan", "site"], 0);
    hay.run(&node, &["apply", "site"], 0);
    assert_eq!((node.read("app.conf"), mode(&node.host("app.conf"))), (Some(file(first)), 0o600));

    let mut run = node.command(&["run", "site", "--listen", "127.0.0.1:0"]);
    run.env("HOLDFAST_LOG", "holdfast=trace");
    let agent = crate::support::Agent::start(run, node.dir.path());
    let http = Http::to(&agent).token(&token(&node, &["test"]));
    set_secret(&node, "db", second);
    hay.run(&node, &["plan", "site"], 0);
    hay.run(&node, &["apply", "site"], 0);
    assert_eq!(node.read("app.conf"), Some(file(second)));

    fs::write(node.dir.path().join("edit"), file(by_hand)).unwrap();
    fs::rename(node.dir.path().join("edit"), node.host("app.conf")).unwrap();
    let repair = wait_for("the repair", || http.json("/v1/history?what=repaired")["events"][0]["seq"].as_u64());
    let overwritten = format!("/v1/history/{repair}/content");
    http.get(&overwritten).fails(403, "forbidden");
    assert_eq!(Http::control(&node).get(&overwritten).is(200).text(), file(by_hand));

    node.declare(&site(r#", validate: "sh -c 'tee @HOST/printed < $0; cat $0 >&2; false' %s""#));
    wait_until("the validation to be taken up", || node.status()["delivery"]["revision"].as_u64() > Some(2));
    set_secret(&node, "db", third);
    hay.run(&node, &["apply", "site"], 1);
    assert_eq!(node.read("app.conf"), Some(file(second)));
    assert_eq!(node.read("printed"), Some(file(third)));
    hay.run(&node, &["status"], 0);
    hay.add_served(&node, &http);

    node.declare(&(site("") + "checks:\n  prints: {run: 'echo unhappy; cat @HOST/app.conf; false', within: 1ms}\n"));
    hay.run(&node, &["apply", "site"], 1);
    assert_eq!(node.read("app.conf"), Some(file(second)));
    hay.run(&node, &["rollback", "1"], 0);
    assert_eq!(node.read("app.conf"), Some(file(first)));

    for args in [&["status"][..], &["history"], &["why", "@HOST/app.conf"]] {
        hay.run(&node, args, 0);
    }
    hay.add_served(&node, &http);
    hay.add("the log", agent.log());
    agent.stop();
    node.run(&["backup", "backup.redb"]).exits(0).says("node.key");
    hay.add("backup.redb", fs::read(node.dir.path().join("backup.redb")).unwrap());
    hay.add_stored(&node);

    hay.holds("plain-to-see", &["plan site", "holdfast.redb", "backup.redb", "/v1/backup"]);
    hay.holds("app.conf", &["the log", "the mirror's objects", "/resources"]);
    hay.holds("unhappy", &["apply site", "/v1/history?limit=1000"]);
    let secrets = [original, first, second, third, by_hand];
    let files = secrets.map(file);
    hay.never_holds(&secrets.into_iter().chain(files.iter().map(String::as_str)).collect::<Vec<_>>());
}

#[test]
fn sensitivity_follows_files_and_outputs() {
    let (secret, local, node) = ("followed-gecko-6172", "local-heron-4410", recipient());
    set_secret(&node, "db", secret);
    node.write("input", local);
    node.declare(
        r#"files:
  '@HOST/first': {content: "a {{ secret('db') }}"}
  '@HOST/input': {sensitive: true}
  '@HOST/copy': {content: "b {{ file('@HOST/first') | upper }}"}
  '@HOST/local-copy': {content: "c {{ file('@HOST/input') }}"}
  '@HOST/from-output': {content: "d {{ output('command:derive') }}"}
commands:
  derive:
    run: 'echo "$PASSWORD" | rev; touch @HOST/derived'
    env: {PASSWORD: "{{ secret('db') }}"}
    creates: '@HOST/derived'
"#,
    );
    let mut hay = Haystack::default();
    hay.run(&node, &["plan", "site"], 0);
    hay.run(&node, &["apply", "site"], 0);
    let (upper, reversed) = (secret.to_uppercase(), secret.chars().rev().collect::<String>());
    let contents = [format!("b A {upper}"), format!("c {local}"), format!("d {reversed}")];
    for (name, content) in ["copy", "local-copy", "from-output"].into_iter().zip(&contents) {
        assert_eq!((node.read(name).as_ref(), mode(&node.host(name))), (Some(content), 0o600), "{name}");
        node.write(name, &format!("{content} edited"));
    }
    hay.run(&node, &["plan", "site"], 0);
    hay.run(&node, &["apply", "site"], 0);
    let agent = node.agent(&[]);
    node.wait_ready();
    hay.add_served(&node, &Http::to(&agent).token(&token(&node, &["test"])));
    agent.stop();
    hay.add_stored(&node);
    hay.holds("from-output", &["holdfast.redb", "the mirror's objects"]);
    hay.never_holds(&[secret, local, &upper, &reversed, &contents[0], &contents[1], &contents[2]]);
}

#[test]
fn a_secret_is_not_shown_by_the_change_that_retires_it() {
    let (secret, original, node) = ("retired-lemur-2286", "kept-stoat-1193", recipient());
    set_secret(&node, "db", secret);
    node.write("rewritten", original);
    node.declare(
        r#"files:
  '@HOST/{{ item }}': {for_each: [rewritten, removed, linked, later], content: "{{ secret('db') }}", mode: 0644}
  '@HOST/waits': {content: "{{ kv(secret('db')) }}"}
links:
  '@HOST/link': {target: "/{{ secret('db') }}"}
"#,
    );
    let mut hay = Haystack::default();
    hay.run(&node, &["apply", "site"], 3);
    let links = "links:\n  '@HOST/link': {target: /plain}\n  '@HOST/linked': {target: /plain}\n";
    let site = |rewritten: &str, later: &str| {
        format!("{links}files:\n  '@HOST/removed': {{state: absent}}\n  '@HOST/later': {later}\n{rewritten}")
    };
    for site in [
        site("  '@HOST/rewritten': {content: first-plain}\n", "{mode: 0640}"),
        site("  '@HOST/rewritten': {content: second-plain}\n", "{content: plain}"),
        site("", "{content: plain}"),
    ] {
        node.declare(&site);
        hay.run(&node, &["plan", "site"], 0);
        hay.run(&node, &["apply", "site"], 0);
    }
    assert_eq!(mode(&node.host("later")), 0o640);
    assert_eq!((node.read("rewritten").as_deref(), node.read("removed")), (Some(original), None));
    let agent = node.agent(&[]);
    hay.add_served(&node, &Http::to(&agent).token(&token(&node, &["test"])));
    agent.stop();
    hay.add_stored(&node);
    hay.holds("-first-plain", &["plan site"]);
    hay.never_holds(&[secret, original]);
}

#[test]
fn the_age_program_and_holdfast_open_each_others_files() {
    let node = recipient();
    let age = |program: &str, args: &[&str]| Ran::of(Command::new(program).args(args).current_dir(node.dir.path()));
    set_secret(&node, "ours", "two\nlines\n");
    assert_eq!(age("age", &["-d", "-i", "state/node.key", "site/secrets/ours.age"]).exits(0).out, "two\nlines\n");
    assert_eq!(mode(&node.state().join("node.key")), 0o600);

    node.write("clear", "theirs");
    age("age", &["-R", "site/secrets/recipients", "-o", "site/secrets/theirs.age", "host/clear"]).exits(0);
    node.declare("files:\n  '@HOST/both': {content: \"{{ secret('ours') }}{{ secret('theirs') }}\"}\n");
    node.apply(0);
    assert_eq!(node.read("both").unwrap(), "two\nlines\ntheirs");

    age("age-keygen", &["-o", "operator.key"]).exits(0);
    let open = |key| age("age", &["-d", "-i", key, "site/secrets/theirs.age"]);
    open("operator.key").exits(1);
    node.site_file("secrets/recipients", &age("age-keygen", &["-y", "operator.key"]).out);
    Ran::of(node.command(&["secret", "rekey"]).current_dir(node.site())).exits(0);
    assert_eq!(open("operator.key").exits(0).out, "theirs");
    open("state/node.key").exits(1);
}

#[test]
fn without_the_key_a_resource_waits_and_the_rest_converges() {
    let node = recipient();
    set_secret(&node, "db", "needs-a-key");
    node.declare("files:\n  '@HOST/secret': {content: \"{{ secret('db') }}\"}\n  '@HOST/plain': {content: plain}\n");
    let (key, away) = (node.state().join("node.key"), node.dir.path().join("node.key"));
    fs::rename(&key, &away).unwrap();
    node.ok(&["validate", "site"]);
    let report = node.apply(3);
    let waiting = report["resources"].as_array().unwrap().iter().find(|line| line["state"] == "waiting").unwrap();
    assert_eq!(waiting["waits_for"], json!(["node.key"]));
    assert_eq!((node.read("secret"), node.read("plain")), (None, Some("plain".to_owned())));

    let _agent = node.agent(&[]);
    wait_until("the agent to wait", || node.status()["counts"]["waiting"] == 1);
    fs::rename(away, key).unwrap();
    node.wait_for_file("secret", "needs-a-key");
}

#[test]
fn a_secret_that_the_node_cannot_open_is_named_with_the_cause_and_the_way_out() {
    let node = Node::new();
    node.site_file("secrets/recipients", &Node::new().ok(&["secret", "key"]));
    set_secret(&node, "db", "hunter2");
    node.declare(r#"files: {"@HOST/password": {content: "{{ secret('db') }}"}}"#);
    let key = node.ok(&["secret", "key"]);
    for command in ["plan", "apply"] {
        let ran = node.run(&[command, "site"]).exits(1);
        ran.says("secrets/db.age cannot be opened: it is not encrypted to this node").says(key.trim()).says("rekey");
    }
    node.site_file("secrets/db.age", "hunter2");
    let ran = node.run(&["apply", "site"]).exits(1).says("secrets/db.age cannot be opened: it is not an age file");
    assert!(!(ran.out + &ran.err).contains("hunter2"));
}
