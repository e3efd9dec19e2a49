//! The account of the node, in cases that it once told wrongly.

use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::http::Http;
use crate::remotes::Hub;
use crate::support::{Node, Ran, wait_for, wait_until};

const BREAKS: &str = "commands:\n  breaks: {run: 'false', unless: 'false'}\n";

fn motd(text: &str) -> String {
    format!("files:\n  @HOST/motd: {{content: \"{text}\\n\"}}\n")
}

fn apply(node: &Node, site: &str, code: i32) {
    node.declare(site);
    node.apply(code);
}

/// The tone and the words of a page's banner.
#[track_caller]
pub fn headline_on(page: &str) -> (String, String) {
    let banner = Regex::new(r#"(?s)class="verdict (\w+)".*?<h1>(.*?)</h1>"#).unwrap();
    let found = banner.captures(page).unwrap_or_else(|| panic!("no banner in {page}"));
    (found[1].to_owned(), found[2].to_owned())
}

fn messages(node: &Node) -> Vec<String> {
    let status = node.status();
    status["account"]["causes"].as_array().unwrap().iter().map(|it| it["message"].as_str().unwrap().into()).collect()
}

#[track_caller]
fn wait_for_headline(http: &Http, tone: &str, words: &str) {
    wait_until(words, || headline_on(&http.get("/").text()) == (tone.to_owned(), words.to_owned()));
}

#[test]
fn the_way_back_passes_over_a_revision_that_was_rolled_back_and_its_plan_changes_nothing() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    assert_eq!(node.status()["account"]["way_back"], Value::Null);
    node.run(&["rollback", "--plan"]).exits(2).says("no earlier revision");
    apply(&node, &motd("two"), 0);
    node.ok(&["rollback"]);
    assert_eq!(node.status()["account"]["way_back"], Value::Null);
    apply(&node, &format!("{}  @HOST/new: {{content: x}}\n", motd("three")), 0);

    let plan = node.run(&["rollback", "--plan"]).exits(0).says("-three").says("+one").says("will remove");
    plan.says("holdfast rollback 1");
    let _agent = node.agent(&[]);
    let page = Http::control(&node).get("/actions/rollback").is(200).text();
    assert!(["back to revision 1?", "-three", "+one", "will remove"].iter().all(|it| page.contains(it)), "{page}");
    assert_eq!((node.read("motd").unwrap(), node.read("new").unwrap()), ("three\n".into(), "x".into()));
}

#[test]
fn a_rollback_by_hand_after_a_failure_blames_each_revision_for_its_own_part() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    apply(&node, &motd("two"), 0);
    apply(&node, &(motd("three") + BREAKS), 1);
    node.ok(&["rollback"]);
    let printed = node.run(&["status", "--check"]).exits(0).says("test-node: Rolled back by hand to revision 1");
    printed.says("revision 2 was rolled back by hand").says("revision 3 failed earlier: command:breaks");
    assert!(!node.status().to_string().contains("3 was rolled back by hand"));

    let _agent = node.agent(&[]);
    let http = Http::control(&node);
    http.send("POST", "/actions/apply", "").is(200);
    wait_for_headline(&http, "warn", "Rolled back by hand to revision 1");
    assert_eq!(node.read("motd").unwrap(), "one\n");
}

#[test]
fn the_newest_failure_leads_whichever_site_it_came_from() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    apply(&node, &(motd("two") + BREAKS), 1);
    node.site_file("../other.yaml", &(motd("three") + &BREAKS.replace("breaks", "other")));
    node.run(&["apply", "other.yaml"]).exits(1);
    let said = messages(&node);
    assert!(said[0].starts_with("revision 3 was rolled back: command:other"), "{said:?}");
    assert!(said[1].starts_with("revision 2 failed earlier: command:breaks"), "{said:?}");
    assert!(node.status()["notices"][0]["remedy"].as_str().unwrap().contains("other.yaml"));

    apply(&node, &format!("before: 'false'\n{}", motd("four")), 1);
    node.run(&["status", "--check"]).exits(1).says("test-node: Revision 4 failed\n").says("`before` command failed");
}

#[test]
fn a_rollback_by_hand_holds_although_another_site_has_failed_before_it() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    apply(&node, &motd("two"), 0);
    node.site_file("../other.yaml", &(motd("three") + BREAKS));
    node.run(&["apply", "other.yaml"]).exits(1);
    node.ok(&["rollback"]);
    let _agent = node.agent(&[]);
    // The answer comes once the agent has looked at its site.
    Http::control(&node).send("POST", "/actions/apply", "").is(200);
    assert_eq!((node.read("motd").unwrap(), &node.status()["revision"]), ("one\n".into(), &json!(1)));
}

#[test]
fn a_rollback_by_hand_that_fails_is_named_as_one() {
    let node = Node::new();
    apply(&node, &(motd("one") + "checks:\n  old: {run: 'test ! -e @HOST/gone', within: 0s}\n"), 0);
    apply(&node, &motd("two"), 0);
    node.write("gone", "");
    node.run(&["rollback"]).exits(1);
    node.run(&["status", "--check"]).exits(1).says("test-node: The rollback to revision 1 failed").says("check:old");
    let _agent = node.agent(&["--poll", "1h"]);
    let answer = Http::control(&node).send("POST", "/actions/rollback", "revision=1").is(200).text();
    assert_eq!(headline_on(&answer), ("bad".into(), "The rollback to revision 1 failed".into()));
}

#[test]
fn what_breaks_after_a_delivery_is_not_blamed_on_the_revision() {
    let node = Node::new();
    node.declare(&(motd("ours") + "checks:\n  up: {run: 'test ! -e @HOST/down', within: 0s, every: 100ms}\n"));
    let _agent = node.agent(&["site"]);
    let http = Http::control(&node);
    wait_for_headline(&http, "good", "All is well");
    let delivered = node.status()["delivery"].clone();

    node.write("down", "");
    wait_for_headline(&http, "bad", "1 check failed");
    wait_until("the delivery to fail, which stops a rollout", || node.status()["delivery"]["state"] == "failed");
    std::fs::remove_file(node.host("down")).unwrap();
    wait_for_headline(&http, "good", "All is well");
    assert_eq!(node.status()["delivery"], delivered);

    wait_until("a contest", || {
        node.write("motd", "theirs");
        http.json("/v1/status")["counts"]["contested"] == 1
    });
    wait_for_headline(&http, "bad", "Something else keeps changing the host");
    node.run(&["status", "--check"]).exits(1).says("holdfast pause");
}

#[test]
fn apply_now_tells_of_a_newer_site_that_is_held_broken_or_rolled_back() {
    let node = Node::new();
    let extra = "  @HOST/extra: {content: x}\n";
    node.declare(&(motd("one") + extra));
    let _agent = node.agent(&["site"]);
    node.wait_ready();
    for (site, tone, headline, cause) in [
        (motd("drops"), "warn", "A newer site is not taken yet", "would drop"),
        ("files: 7\n".to_owned(), "bad", "The site was not taken", "1 error"),
        (motd("bad") + extra + BREAKS, "bad", "Revision 2 was rolled back", "command:breaks"),
        (motd("good") + extra, "good", "Revision 3 is applied", "unchanged"),
    ] {
        node.declare(&site);
        let page = Http::control(&node).send("POST", "/actions/apply", "").is(200).text();
        assert_eq!(headline_on(&page), (tone.to_owned(), headline.to_owned()));
        assert!(page.contains(cause), "{page}");
        let warnings = node.json(&["apply"], 0)["warnings"].to_string();
        assert_eq!(warnings.contains("only the stored revision was applied"), tone != "good", "{warnings}");
    }
}

#[test]
fn apply_now_gives_a_newer_revision_its_own_events_and_not_the_counts_of_the_stored_one() {
    let (hub, node) = (Hub::new(), Node::new());
    let server = hub.ssh();
    hub.publish(&node.expand(&motd("one")));
    let _agent = node.agent(&server.args(&[&server.url, "--poll", "1h"]));
    node.wait_ready();
    let http = Http::control(&node);
    for (site, banner, event) in [
        ("files: 7\n".to_owned(), "The site was not taken</h1><p>Revision 1 is in force", None),
        (motd("bad") + BREAKS, "Revision 2 was rolled back</h1><p>Revision 1 is in force", Some("breaks")),
        (motd("good"), "Revision 3 is applied</h1><p>Revision 3 is in force", Some("changed content")),
    ] {
        hub.publish(&node.expand(&site));
        let page = http.send("POST", "/actions/apply", "").is(200).text();
        let (top, counts) = page.split_once("The stored revision 1</h2>").unwrap_or_else(|| panic!("{page}"));
        assert!(top.contains(banner) && !top.contains("unchanged") && counts.contains("1 unchanged"), "{page}");
        let newer = top.split_once("The newer site</h2>").map(|(_, events)| events);
        assert_eq!(newer.is_some(), event.is_some(), "{page}");
        assert!(newer.zip(event).is_none_or(|(events, event)| events.contains(event)), "{page}");
    }
    hub.publish(&node.expand(&motd("{{ kv('greeting') }}")));
    let page = http.send("POST", "/actions/apply", "").is(200).text();
    assert!(page.contains("Waiting for a value") && page.contains("holdfast kv set greeting VALUE"), "{page}");
}

#[test]
fn what_is_said_of_a_rejected_site_lasts_only_while_the_site_is_the_same() {
    let node = Node::new();
    let site = |text| motd(text) + "  @HOST/extra: {content: x}\n";
    apply(&node, &site("one"), 0);
    apply(&node, &site("two"), 0);
    node.ok(&["rollback"]);
    let _agent = node.agent(&[]);
    let status_with = |site: &str, news: &str| {
        node.declare(site);
        wait_for(news, || Some(node.ok(&["status"])).filter(|printed| printed.contains(news)))
    };
    let changed = [(motd("held"), "would drop"), ("files: 7\n".to_owned(), "1 error")];
    for (newer, news) in &changed {
        assert!(status_with(&site("two"), "not taken again until the site changes").contains("to take it again"));
        let printed = status_with(newer, news);
        assert!(printed.contains("revision 2 was rolled back by hand\n") && !printed.contains("again"), "{printed}");
    }
    status_with(&(site("bad") + BREAKS), "try again with");
    for (newer, news) in &changed {
        let printed = status_with(newer, news);
        assert!(printed.contains("revision 3 was rolled back") && !printed.contains("try again with"), "{printed}");
    }
    let printed = status_with(&format!("before: 'false'\n{}", site("four")), "Revision 4 failed");
    assert!(!printed.contains("revision 3"), "{printed}");
}

#[test]
fn a_failure_is_not_hidden_by_a_revision_that_is_being_applied_or_awaits_confirmation() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    let _agent = node.agent(&[]);
    let http = Http::control(&node);
    let is_bad = |headline: &str| {
        wait_for_headline(&http, "bad", headline);
        node.run(&["status", "--check"]).exits(1).says(headline);
    };
    node.declare("files: 7\n");
    is_bad("The site was not taken");
    let slow = "commands:\n  slow: {run: 'until test -e @HOST/go; do sleep 0.05; done', unless: 'test -e @HOST/go', timeout: 2m}\n";
    node.site_file("../other.yaml", &(motd("two") + slow));
    std::thread::scope(|scope| {
        scope.spawn(|| node.run(&["apply", "other.yaml", "--confirm", "10m"]).exits(3));
        is_bad("Applying revision 2, and the site was not taken");
        node.write("go", "");
    });
    is_bad("Revision 2 awaits confirmation, and the site was not taken");
    node.ok(&["confirm"]);
    wait_for_headline(&http, "good", "All is well");
}

#[test]
fn a_rollback_during_a_pause_is_refused_unless_the_pause_is_of_something_else() {
    let node = Node::new();
    let other = "  @HOST/other: {content: x}\n";
    apply(&node, &(motd("one") + other), 0);
    apply(&node, &(motd("two") + other), 0);
    let _agent = node.agent(&[]);
    node.ok(&["pause"]);
    node.run(&["rollback"]).exits(2).says("not made, now or later");
    let http = Http::control(&node);
    for answer in [http.get("/actions/rollback"), http.send("POST", "/actions/rollback", "revision=1")] {
        assert!(answer.is(409).text().contains("not made, now or later"));
    }
    node.ok(&["resume"]);
    assert_eq!(node.status()["revision"], 2);
    node.ok(&["pause", "@HOST/other"]);
    node.run(&["rollback"]).exits(0);
    assert_eq!(node.read("motd").unwrap(), "one\n");
}

#[test]
fn drift_during_a_pause_leaves_the_delivery_and_its_metric_as_they_were() {
    let node = Node::new();
    node.site_file("motd.j2", "ours\n");
    node.declare(
        "rollout: {waves: [[test-node]], silent_after: 1s}\n\
         files:\n  @HOST/motd: {template: motd.j2}\n  @HOST/plain: {content: ours}\n",
    );
    let _agent = node.agent(&["site"]);
    let http = Http::control(&node);
    let delivery = || {
        let (status, metrics) = (http.json("/v1/status"), http.get("/metrics").text());
        let metrics: Vec<_> = metrics.lines().filter(|line| line.starts_with("holdfast_delivery")).collect();
        json!([status["delivery"], status["modules"], metrics])
    };
    wait_for_headline(&http, "good", "All is well");
    let delivered = delivery();
    let sent: jiff::Timestamp = delivered[0]["sent"].as_str().unwrap().parse().unwrap();
    node.ok(&["pause"]);
    node.write("motd", "theirs");
    node.write("plain", "theirs");
    wait_until("the drift", || http.json("/v1/status")["counts"]["drifted"] == 2);
    wait_until("`silent_after` to pass", || jiff::Timestamp::now().duration_since(sent).as_secs() >= 1);
    // An apply returns only when the reports are stored.
    node.run(&["apply"]).exits(3);
    assert_eq!(delivery(), delivered);
    node.ok(&["resume"]);
    node.run(&["apply"]).exits(0);
    assert_eq!(delivery(), delivered);
}

#[test]
fn a_file_that_is_not_enforced_is_listed_as_drifted() {
    let node = Node::new();
    node.write("motd", "ours");
    apply(&node, "files:\n  @HOST/motd: {content: ours, enforce: false}\n", 0);
    node.write("motd", "theirs");
    for args in [&["plan"][..], &["apply"], &["status"]] {
        let printed = node.run(args).says("1 drifted").out;
        assert!(!printed.contains("waiting"), "{printed}");
    }
    let report = node.json(&["apply"], 3);
    assert_eq!(
        (&report["resources"][0]["state"], &report["resources"][0]["drifted"]),
        (&json!("waiting"), &json!(true))
    );
    let _agent = node.agent(&[]);
    let page = Http::control(&node).send("POST", "/actions/apply", "").text();
    assert!(page.contains("1 drifted") && !page.contains("waiting"), "{page}");

    apply(&node, "files:\n  @HOST/motd: {content: ours, enforce: false}\n  @HOST/new: {content: x}\n", 3);
    let answer = Http::control(&node).send("POST", "/actions/rollback", "revision=1").is(200).text();
    assert_eq!(headline_on(&answer), ("warn".into(), "Rolled back to revision 1".into()));
}

#[test]
fn one_rollback_is_one_failure_and_each_count_of_the_chart_links_to_as_many_events() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    apply(&node, &(motd("two") + BREAKS), 1);
    let _agent = node.agent(&[]);
    let http = Http::control(&node);
    let legend = Regex::new(r#"href="(/history\?counted=\w+)">(\d+) (\w+)"#).unwrap();
    let counts = || {
        let page = http.get("/").text();
        let count = |found: regex::Captures| {
            assert_eq!(http.get(&found[1]).text().matches("<tr id=\"event-").count().to_string(), found[2]);
            format!("{} {}", &found[2], &found[3])
        };
        legend.captures_iter(&page).map(count).collect::<Vec<_>>()
    };
    assert_eq!(counts(), ["4 changes", "0 repairs", "1 failure"]);
    // No resource fails here, so the revision's own failure is the one that counts.
    node.site_file("../other.yaml", &format!("before: 'false'\n{}", motd("three")));
    node.run(&["apply", "other.yaml"]).exits(1);
    node.write("motd", "theirs");
    wait_for("the repair", || http.json("/v1/history?what=repaired")["events"][0]["seq"].as_u64());
    assert_eq!(counts()[2], "2 failures");
}

#[test]
fn a_revision_that_awaits_confirmation_leads_and_taking_it_back_is_no_failure() {
    let node = Node::new();
    apply(&node, &motd("one"), 0);
    let _agent = node.agent(&[]);
    let http = Http::control(&node);
    node.site_file("../other.yaml", &(motd("two") + "  @HOST/new: {content: x}\n"));
    node.run(&["apply", "other.yaml", "--confirm", "10m"]).exits(3);
    node.run(&["status", "--check"])
        .exits(3)
        .says("test-node: Revision 2 awaits confirmation")
        .says("holdfast confirm");
    wait_for_headline(&http, "warn", "Revision 2 awaits confirmation");
    let answer = http.send("POST", "/actions/apply", "").text();
    assert_eq!(headline_on(&answer).1, "Revision 2 awaits confirmation");

    assert_eq!(node.status()["account"]["way_back"], 1);
    let page = http.get("/actions/rollback").is(200).text();
    assert!(page.contains("back to revision 1?") && page.contains("will take back: created"), "{page}");
    let answer = http.send("POST", "/actions/rollback", "revision=1").is(200).text();
    assert_eq!(headline_on(&answer), ("good".into(), "Rolled back to revision 1".into()));
    assert_eq!((node.read("motd").unwrap(), node.read("new")), ("one\n".into(), None));
    wait_for_headline(&http, "warn", "Rolled back by hand to revision 1");
}

#[test]
fn a_site_that_waits_for_the_window_says_so() {
    let node = Node::new();
    let in_six_hours = Ran::of(Command::new("date").args(["-d", "6 hours", "+%H"])).out.trim().to_owned();
    let window = format!("window: \"{in_six_hours}:00..{in_six_hours}:30\"\n");
    apply(&node, &(window.clone() + &motd("one")), 0);
    let _agent = node.agent(&[]);
    node.declare(&(window + &motd("two")));
    wait_for_headline(&Http::control(&node), "info", "A newer site waits for the window");
    node.run(&["status"]).says("test-node: A newer site waits for the window").says(&format!("{in_six_hours}:00"));

    node.run(&["apply", "site", "--confirm", "10m"]).exits(3);
    let printed = node.run(&["status"]).says("Revision 2 awaits confirmation").out;
    assert!(!printed.contains("window"), "{printed}");
    let http = Http::control(&node);
    assert!(http.get("/revisions").text().contains("not confirmed"));
    assert_eq!(node.json(&["why", "@HOST/motd"], 0)["resources"][0]["revision"], 2);
}
