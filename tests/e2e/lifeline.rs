//! `lifeline`, against a real sshd. A revision cuts the node off by emptying the server's authorized keys.

use std::fs;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::confirm::{let_the_agent_look, motd, wait_for_rollbacks, write_site};
use crate::remotes::{Hub, Server};
use crate::support::{Agent, Node, wait_until};
use crate::transactions::events;

struct Remote {
    server: Server,
    hub: Hub,
    node: Node,
}

impl Remote {
    fn new() -> Self {
        let hub = Hub::new();
        Self { server: hub.ssh(), hub, node: Node::new() }
    }

    fn agent(&self) -> Agent {
        self.node.agent(&self.server.args(&[&self.server.url, "--poll", "200ms"]))
    }

    /// Each try at it adds a line to `tries`, and then waits while the file `hold` exists.
    fn publish(&self, settings: &str, text: &str, cuts_off: bool) {
        let before = "before: echo >>@HOST/tries; while test -e @HOST/hold; do sleep 0.05; done";
        let cut = format!("  '{}': {{content: ''}}\n", self.hub.text("authorized_keys"));
        let site = format!("{settings}\n{before}\n{}{}", motd(&self.node, text), if cuts_off { &cut } else { "" });
        self.hub.publish(&self.node.expand(&site));
    }

    fn tries(&self) -> usize {
        self.node.read("tries").unwrap_or_default().len()
    }

    fn wait_for_notice(&self, words: &str) {
        wait_until(words, || self.node.status()["notices"].to_string().contains(words));
    }

    /// Publishes a revision, and takes the server down once the node has fetched it.
    fn publish_before_an_outage(&self, lifeline: &str, text: &str, cuts_off: bool) {
        let tries = self.tries();
        self.node.write("hold", "");
        self.publish(&format!("lifeline: {lifeline}"), text, cuts_off);
        wait_until("the revision to begin", || self.tries() > tries);
        self.server.set_down(true);
        fs::remove_file(self.node.host("hold")).unwrap();
        self.wait_for_notice("tried once more");
    }
}

#[test]
fn a_revision_that_cuts_the_node_off_is_rolled_back_even_if_it_is_the_first_or_would_be_kept() {
    let it = Remote::new();
    let node = &it.node;
    it.publish("lifeline: 2s", "cut", true);
    let report = node.json(&it.server.args(&["apply", &it.server.url]), 1);
    assert_eq!((&report["outcome"], node.read("motd")), (&json!("rolled-back"), None));
    assert!(report["reason"].as_str().unwrap().contains("could not reach its source again within 2s"), "{report}");

    it.publish("", "plain", false);
    let _agent = it.agent();
    node.wait_ready();
    node.run(&["status"]).says("lifeline: 2m");

    it.publish("lifeline: 2s\non_failure: keep\nchecks:\n  broken: {run: 'false', within: 1ms}", "kept", true);
    wait_for_rollbacks(node, 2);
    let_the_agent_look(node);
    assert_eq!((node.read("motd").unwrap(), it.tries()), ("plain".into(), 3));
    assert!(node.json(&["status", "--check"], 1)["delivery"]["reason"].as_str().unwrap().contains("`lifeline`"));

    it.publish("lifeline: 15s", "fixed", false);
    wait_until("the fix", || node.status()["revision"] == 4 && node.status()["delivery"]["state"] == "applied");
    assert_eq!(node.status()["suggestions"], json!([]));
    assert!(node.status()["delivery"]["seconds"].as_f64().unwrap() >= 1.5, "it left the network no time to settle");
}

#[test]
fn a_revision_commits_if_the_source_returns_in_time_and_is_rolled_back_if_the_agent_dies_first() {
    let it = Remote::new();
    let node = &it.node;
    it.publish("", "first", false);
    let agent = it.agent();
    node.wait_ready();
    let key = fs::read(it.hub.path("authorized_keys")).unwrap();
    let wait_for_the_wait = || wait_until("the wait", || node.status()["waits"][0]["for"] == "lifeline");

    it.publish("lifeline: 1h", "cut", true);
    wait_for_the_wait();
    assert_eq!((node.read("motd").unwrap(), &node.status()["delivery"]["state"]), ("cut".into(), &json!("waiting")));
    drop(agent);
    let _agent = it.agent();
    let_the_agent_look(node);
    assert_eq!((node.read("motd").unwrap(), it.tries()), ("first".into(), 2));
    assert_eq!(fs::read(it.hub.path("authorized_keys")).unwrap(), key);
    assert_eq!(events(node, "rolled-back").len(), 1);

    node.write("hold", "");
    it.publish("lifeline: 1h", "late", false);
    wait_until("the revision to begin", || it.tries() == 3);
    it.server.set_down(true);
    fs::remove_file(node.host("hold")).unwrap();
    wait_for_the_wait();
    it.server.set_down(false);
    node.wait_ready();
    assert_eq!((node.read("motd").unwrap(), &node.status()["waits"]), ("late".into(), &json!([])));
}

#[test]
fn a_revision_that_met_an_outage_is_tried_once_more_even_after_a_restart() {
    let it = Remote::new();
    it.publish("", "first", false);
    let agent = it.agent();
    it.node.wait_ready();
    it.publish_before_an_outage("10s", "innocent", false);
    assert_eq!(it.node.read("motd").unwrap(), "first");
    agent.stop();
    let _agent = it.agent();
    it.server.set_down(false);
    wait_until("the second try", || it.node.status()["delivery"]["state"] == "applied");
    assert_eq!((it.node.read("motd").unwrap(), it.tries()), ("innocent".into(), 3));
}

#[test]
fn there_is_no_third_try() {
    let it = Remote::new();
    let node = &it.node;
    it.publish("", "first", false);
    let _agent = it.agent();
    node.wait_ready();
    it.publish_before_an_outage("3s", "guilty", true);
    node.write("hold", "");
    it.server.set_down(false);
    wait_until("the second try", || it.tries() == 3);
    it.server.set_down(true);
    fs::remove_file(node.host("hold")).unwrap();
    wait_for_rollbacks(node, 2);
    // What is tested is that nothing comes of a second outage that is longer than the lifeline.
    it.wait_for_notice("cannot be fetched");
    let period_ends = Instant::now() + Duration::from_secs(3);
    wait_until("a look after the period", || it.server.hang_ups_since(period_ends) > 0);
    it.server.set_down(false);
    let_the_agent_look(node);
    assert_eq!((node.read("motd").unwrap(), it.tries()), ("first".into(), 3));
}

#[test]
fn a_revision_that_stops_the_agent_once_it_has_landed_is_not_tried_for_ever() {
    let it = Remote::new();
    let node = &it.node;
    it.publish("", "first", false);
    let mut agent = it.agent();
    node.wait_ready();
    it.publish("lifeline: 1h", "stops", true);
    let is_rolled_back = || !events(node, "rolled-back").is_empty();
    let mut tries = 1;
    loop {
        wait_until("another try or the rollback", || it.tries() > tries || is_rolled_back());
        if is_rolled_back() {
            break;
        }
        tries = it.tries();
        assert!(tries < 10, "it is tried again after every stop");
        node.wait_for_file("motd", "stops");
        // As a reboot that a command has queued does, the stop comes soon after the last change.
        std::thread::sleep(Duration::from_millis(500));
        agent.stop();
        agent = it.agent();
    }
    node.wait_for_file("motd", "first");
}

#[test]
fn a_rollback_is_remembered_even_if_the_source_has_moved_since_the_last_commit() {
    let it = Remote::new();
    let node = &it.node;
    write_site(node, "old", &motd(node, "first"));
    node.ok(&["apply", "old"]);
    write_site(node, "old", &(motd(node, "broken") + "checks:\n  broken: {run: 'false', within: 1ms}\n"));
    node.run(&["apply", "old"]).exits(1);

    it.publish("lifeline: 2s", "cut", true);
    let agent = it.agent();
    wait_for_rollbacks(node, 2);
    let_the_agent_look(node);
    agent.stop();
    let _agent = it.agent();
    let_the_agent_look(node);
    assert_eq!((node.read("motd").unwrap(), it.tries()), ("first".into(), 1));
}
