//! Sites that come from git: over SSH and HTTPS, signed, in bundles, and through outages.

use std::fs;
use std::net::TcpListener;

use crate::remotes::{Hub, TOKEN};
use crate::support::{Node, Ran, wait_until};

fn site(node: &Node, text: &str) -> String {
    node.expand(&format!("files:\n  '@HOST/motd': {{content: {text}}}\n"))
}

#[track_caller]
fn wait_for_notice(node: &Node, words: &str) {
    wait_until(words, || node.status()["notices"].to_string().contains(words));
}

#[test]
fn a_site_comes_over_ssh_only_from_a_known_host_and_with_no_home_too() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.ssh();
    let commit = hub.publish(&site(&node, "hello"));
    let (key, known) = (hub.text("deploy"), hub.text("known_hosts"));
    let apply = |key: &str, known: &str| {
        Ran::of(
            node.command(&["apply", &server.url, "--git-ssh-key", key, "--git-known-hosts", known]).env_remove("HOME"),
        )
    };

    fs::write(hub.path("empty"), "").unwrap();
    apply(&key, &hub.text("empty")).exits(1).says("is unknown").says("SHA256:");
    fs::write(hub.path("stale"), format!("[127.0.0.1]:{} {}", server.port, hub.key("stranger", "ed25519"))).unwrap();
    apply(&key, &hub.text("stale")).exits(1).says("has changed");
    apply(&hub.text("stranger"), &known).exits(1).says("refused the SSH key");
    apply(&hub.text("missing"), &known).exits(1).says("cannot read the SSH key");
    assert_eq!(node.read("motd"), None);

    apply(&key, &known).exits(0);
    assert_eq!((node.read("motd").unwrap(), &node.status()["commit"]), ("hello".to_owned(), &commit.into()));
}

#[test]
fn with_no_options_ssh_uses_the_key_and_the_known_hosts_in_the_home_directory() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.ssh();
    hub.publish(&site(&node, "hello"));
    fs::create_dir_all(hub.path("home/.ssh")).unwrap();
    fs::copy(hub.path("deploy"), hub.path("home/.ssh/id_ed25519")).unwrap();
    fs::copy(hub.path("known_hosts"), hub.path("home/.ssh/known_hosts")).unwrap();

    Ran::of(node.command(&["validate", &server.url]).env("HOME", hub.path("home")).env_remove("SSH_AUTH_SOCK"))
        .exits(0);
    assert!(!node.state().exists());
}

#[test]
fn a_site_comes_over_https_only_with_a_trusted_certificate_and_the_token_is_never_shown() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    hub.publish(&site(&node, "hello"));
    let (url, token, ca, wrong) = (&server.url, hub.text("token"), hub.text("ca.pem"), hub.text("wrong"));
    fs::write(&wrong, format!("{TOKEN}-stale")).unwrap();
    let (misnamed, in_url) = (url.replace("127.0.0.1", "localhost"), url.replace("//", &format!("//me:{TOKEN}@")));

    let moved = url.replace("site.git", "moved.git");
    for (args, code, words) in [
        (vec!["apply", url, "--git-token-file", &token], 1, "--git-ca"),
        (server.args(&["apply", &misnamed]), 1, "certificate"),
        (server.args(&["apply", &moved]), 1, "redirect"),
        (vec!["apply", url, "--git-ca", &ca], 1, "--git-token-file"),
        (vec!["apply", url, "--git-ca", &ca, "--git-token-file", &wrong], 1, "refused the token"),
        (vec!["apply", &in_url, "--git-ca", &ca], 2, "--git-token-file"),
        (server.args(&["apply", url]), 0, "motd"),
    ] {
        assert_eq!(node.read("motd"), None);
        let ran = Ran::of(node.command(&args).env_remove("HOME")).exits(code).says(words);
        assert!(!format!("{ran:?}").contains(TOKEN));
    }
    for file in walkdir::WalkDir::new(node.state()).into_iter().map(Result::unwrap) {
        assert!(!String::from_utf8_lossy(&fs::read(file.path()).unwrap_or_default()).contains(TOKEN));
    }
}

#[test]
fn a_tag_and_a_directory_choose_the_site_in_a_repository_that_another_user_owns() {
    let (hub, node) = (Hub::new(), Node::new());
    fs::create_dir(hub.path("work/edge")).unwrap();
    for text in ["tagged", "newer"] {
        fs::write(hub.path("work/edge/holdfast.yaml"), site(&node, text)).unwrap();
        hub.publish("not: a site");
        hub.work(&format!("tag -am release {text}"));
    }
    hub.work("push -q --tags ../site.git");
    let server = hub.https();
    node.ok(&server.args(&["apply", &format!("{}#tagged:edge", server.url)]));
    assert_eq!(node.read("motd").unwrap(), "tagged");

    std::os::unix::fs::chown(hub.path("site.git"), Some(4242), None).unwrap();
    node.ok(&["apply", &hub.text("site.git#:edge")]);
    assert_eq!(node.read("motd").unwrap(), "newer");
}

#[test]
fn a_force_push_is_followed_and_the_fetch_route_needs_a_token_and_acts_at_once() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    hub.publish(&site(&node, "first"));
    let agent = node.agent(&server.args(&[&server.url, "--poll", "1h"]));
    node.wait_for_file("motd", "first");

    let commit = hub.publish_with(&site(&node, "rewritten"), "--amend");
    let token = node.ok(&["token", "create", "deploy"]);
    let post = |token: &str| {
        let mut curl = std::process::Command::new("curl");
        curl.args(["-sX", "POST", "-o", "/dev/null", "-w", "%{http_code}", "--oauth2-bearer", token]);
        Ran::of(curl.arg(format!("{}/v1/fetch", agent.url))).out
    };
    assert_eq!((post("wrong"), post(token.trim())), ("401".to_owned(), "202".to_owned()));
    wait_until("the new commit", || node.status()["commit"] == commit);
    assert_eq!(node.read("motd").unwrap(), "rewritten");
}

#[test]
fn with_signers_an_unsigned_commit_is_refused_and_a_rewritten_one_waits_for_apply() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    fs::write(hub.path("signers"), format!("ops {}", hub.key("ops", "ed25519"))).unwrap();
    hub.key("stranger", "ed25519");
    let (url, signers) = (&server.url, hub.text("signers"));
    hub.publish_with(&site(&node, "first"), "-S../ops");
    let _agent = node.agent(&server.args(&[url, "--poll", "200ms", "--allowed-signers", &signers, "--push", url]));
    node.wait_for_file("motd", "first");

    for (options, words) in [("", "is not signed"), ("-S../stranger", "does not allow")] {
        let commit = hub.publish_with(&site(&node, "refused"), options);
        wait_for_notice(&node, words);
        wait_until("the report", || hub.report("test-node").contains(&format!("state: failed\n  commit: {commit}")));
        node.run(&["apply", url]).exits(2).says(words);
        assert_eq!(node.read("motd").unwrap(), "first");
    }
    let commit = hub.publish_with(&site(&node, "second"), "-S../ops");
    wait_until("the signed commit", || node.status()["commit"] == commit);

    hub.publish_with(&site(&node, "rewritten"), "--amend -S../ops");
    wait_for_notice(&node, "does not descend");
    assert_eq!(node.read("motd").unwrap(), "second");
    node.ok(&["apply", url]);
    assert_eq!(node.read("motd").unwrap(), "rewritten");
}

#[test]
fn a_bundle_on_a_stick_updates_a_box_under_the_same_rule() {
    let (hub, node) = (Hub::new(), Node::new());
    fs::write(hub.path("signers"), hub.key("ops", "ed25519")).unwrap();
    let (bundle, signers) = (hub.text("stick/site.bundle"), hub.text("signers"));
    let plug_in = |range: &str| {
        fs::create_dir_all(hub.path("stick")).unwrap();
        hub.work(&format!("bundle create -q {bundle} {range}"));
    };
    let _agent = node.agent(&[&bundle, "--poll", "200ms", "--allowed-signers", &signers]);
    wait_for_notice(&node, "cannot read the bundle");

    hub.publish_with(&site(&node, "first"), "-S../ops");
    plug_in("main");
    node.wait_for_file("motd", "first");
    hub.publish(&site(&node, "unsigned"));
    plug_in("main~1..main");
    wait_for_notice(&node, "is not signed");
    assert_eq!(node.read("motd").unwrap(), "first");
    hub.publish_with(&site(&node, "second"), "-S../ops");
    plug_in("main~2..main");
    node.wait_for_file("motd", "second");
}

#[test]
fn while_the_remote_is_down_the_stored_revision_is_enforced_and_the_reports_arrive_afterwards() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    hub.publish(&site(&node, "first"));
    let args = server.args(&[&server.url, "--poll", "200ms", "--push", &server.url]);
    let agent = node.agent(&args);
    wait_until("the first report", || hub.report("test-node").contains("state: applied"));
    agent.stop();

    server.set_down(true);
    node.write("motd", "drift before the boot");
    let _agent = node.agent(&args);
    node.wait_for_file("motd", "first");
    wait_for_notice(&node, "cannot be fetched");
    wait_until("a failed push", || node.status()["mirror"]["push"]["error"].is_string());
    let commit = hub.publish(&site(&node, "second"));

    server.set_down(false);
    wait_until("the new report", || hub.report("test-node").contains(&format!("state: applied\n  commit: {commit}")));
    assert!(hub.bare("log --format=%s state/test-node").contains("(repaired)"));
    assert_eq!(node.status()["notices"], serde_json::json!([]));
}

#[test]
fn a_remote_that_never_answers_holds_up_neither_repairs_nor_the_mirror_nor_a_stop() {
    let node = Node::new();
    node.declare(&site(&node, "stored"));
    node.apply(0);
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/site.git", mute.local_addr().unwrap());
    let agent = node.agent(&[&url, "--push", &url]);
    let waiting = [mute.accept().unwrap().0, mute.accept().unwrap().0];

    node.write("motd", "drift");
    node.wait_for_file("motd", "stored");
    let log = || crate::remotes::git(&node.state().join("mirror.git"), "log --format=%s");
    wait_until("the repair's commit", || log().contains("(repaired)"));
    let status = node.status();
    assert!(status["mirror"]["push"]["error"].is_null() && status["notices"] == serde_json::json!([]), "{status}");
    agent.stop();
    drop(waiting);
}

#[test]
fn a_rollback_by_hand_is_reported_and_the_signers_still_count_with_the_agent_stopped() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.https();
    fs::write(hub.path("signers"), hub.key("ops", "ed25519")).unwrap();
    let (url, signers) = (&server.url, hub.text("signers"));
    hub.publish_with(&site(&node, "first"), "-S../ops");
    let agent = node.agent(&server.args(&[url, "--poll", "200ms", "--allowed-signers", &signers, "--push", url]));
    node.wait_for_file("motd", "first");
    hub.publish_with(&site(&node, "second"), "-S../ops");
    node.wait_for_file("motd", "second");
    node.ok(&["rollback"]);
    wait_until("the report", || hub.report("test-node").contains("rolled back by hand"));
    agent.stop();
    hub.publish(&site(&node, "unsigned"));
    node.run(&server.args(&["apply", url])).exits(2).says("is not signed");
}
