//! Commits that walk through a fleet, and `fleet` from a machine that has only the URL.

use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::remotes::{Hub, Server, git};
use crate::support::{Agent, Node, Ran, wait_until};

struct Fleet {
    agents: BTreeMap<String, Agent>,
    nodes: BTreeMap<String, Node>,
    server: Server,
    hub: Hub,
    laptop: Node,
}

impl Fleet {
    fn new(names: impl IntoIterator<Item = String>) -> Self {
        let hub = Hub::new();
        let nodes = names.into_iter().map(|name| (name.clone(), Node::named(&name))).collect();
        Self { agents: BTreeMap::new(), nodes, server: hub.https(), hub, laptop: Node::named("laptop") }
    }

    /// Every node writes the version to a file, and has a check that fails for the version `bad`.
    fn publish(&self, version: &str, rollout: &str) -> String {
        let nodes =
            self.nodes.iter().map(|(name, node)| node.expand(&format!("  {name}: {{vars: {{root: '@HOST'}}}}\n")));
        self.hub.publish(&format!(
            "rollout: {{waves: [[canary-*], [edge-*]], {rollout}}}\nnodes:\n{}\
             files:\n  '{{{{ root }}}}/version': {{content: {version}}}\n\
             checks:\n  good: {{run: 'test {version} != bad', within: 100ms, timeout: 1m}}\n",
            nodes.collect::<String>()
        ))
    }

    fn start(&mut self, name: &str) {
        let url = &self.server.url;
        self.agents
            .insert(name.to_owned(), self.nodes[name].agent(&self.server.args(&[url, "--push", url, "--poll", "2s"])));
    }

    fn stop(&mut self, name: &str) {
        self.agents.remove(name).unwrap().stop();
    }

    #[track_caller]
    fn ask(&self, args: &[&str], code: i32) -> Value {
        self.laptop.json(&self.server.args(&[&["fleet", &self.server.url], args].concat()), code)
    }

    #[track_caller]
    fn wait(&self, code: i32) -> Value {
        self.ask(&["--wait", "--timeout", "3m"], code)
    }

    /// Waits until every running node after the canaries says that it holds for this reason.
    #[track_caller]
    fn wait_holding(&self, commit: &str, words: &str) {
        for name in self.agents.keys().filter(|name| !name.starts_with("canary")) {
            wait_until(&format!("{name} to hold for {words}"), || {
                self.hub
                    .report(name)
                    .split_once("holding:")
                    .is_some_and(|(_, held)| held.contains(commit) && held.contains(words))
            });
        }
    }

    fn having(&self, version: &str) -> Vec<&str> {
        let nodes = self.nodes.values().filter(|node| node.read("version").as_deref() == Some(version));
        nodes.map(|node| node.name.as_str()).collect()
    }

    /// When the nodes of a wave last wrote their file, the first and the last.
    fn written(&self, wave: &str) -> (std::time::SystemTime, std::time::SystemTime) {
        let nodes = || self.nodes.values().filter(|node| node.name.starts_with(wave));
        let times = || nodes().map(|node| fs::metadata(node.host("version")).unwrap().modified().unwrap());
        (times().min().unwrap(), times().max().unwrap())
    }
}

fn member<'a>(survey: &'a Value, node: &str) -> &'a Value {
    survey["nodes"].as_array().unwrap().iter().find(|member| member["node"] == node).unwrap()
}

const PATIENT: &str = "soak: 1s, silent_after: 10m";

#[test]
fn twenty_agents_in_three_waves() {
    let waves = [("canary", 2), ("edge", 6), ("rest", 12)];
    let names: Vec<_> =
        waves.iter().flat_map(|(wave, count)| (1..=*count).map(move |index| format!("{wave}-{index}"))).collect();
    let mut fleet = Fleet::new(names.clone());
    fleet.publish("first", PATIENT);
    for name in &names {
        fleet.start(name);
    }
    wait_until("every node to join", || fleet.hub.bare("branch --list state/*").lines().count() == 20);
    fleet.wait(0);

    // A good commit walks, one wave after another.
    let good = fleet.publish("good", PATIENT);
    let survey = fleet.wait(0);
    assert_eq!(fleet.having("good").len(), 20);
    assert!(
        names.iter().all(|name| member(&survey, name)["commit"] == good && member(&survey, name)["state"] == "applied")
    );
    assert_eq!(["canary-1", "edge-1", "rest-1"].map(|name| member(&survey, name)["wave"].clone()), [1, 2, 3]);
    assert!(fleet.written("canary").1 < fleet.written("edge").0 && fleet.written("edge").1 < fleet.written("rest").0);

    // A bad one rolls back on the canaries and reaches nobody else. One node is away from here on.
    fleet.stop("rest-12");
    let untouched = (fleet.written("edge"), fleet.written("rest"));
    let bad = fleet.publish("bad", PATIENT);
    assert!(fleet.wait(1)["reason"].as_str().unwrap().contains("check:good"));
    fleet.wait_holding(&bad, "of wave 1 failed");
    wait_until("both canaries to fail", || {
        ["canary-1", "canary-2"].iter().all(|name| fleet.hub.report(name).contains("state: failed"))
    });
    let survey = fleet.ask(&[], 0);
    assert_eq!([&member(&survey, "canary-2")["state"], &member(&survey, "canary-2")["commit"]], ["failed", &good]);
    assert_eq!(member(&survey, "edge-1")["state"], "waiting");
    fleet.nodes["rest-1"].run(&["status"]).says("of wave 1 failed");
    assert_eq!((fleet.having("good").len(), (fleet.written("edge"), fleet.written("rest"))), (20, untouched));

    // A fix then walks.
    fleet.publish("fixed", PATIENT);
    wait_until("the fix to walk", || fleet.having("fixed").len() == 19);

    // A dead canary stops the walk.
    fleet.stop("canary-2");
    let stuck = fleet.publish("stuck", "soak: 1s, silent_after: 3s");
    wait_until("the live canary", || {
        fleet.hub.report("canary-1").contains(&format!("state: applied\n  commit: {stuck}"))
    });
    fleet.wait_holding(&stuck, "canary-2 of wave 1 is silent");
    assert_eq!(member(&fleet.wait(1), "canary-2")["state"], "silent");
    assert_eq!(fleet.having("stuck"), ["canary-1"]);

    // Once it is retired the walk goes on, and the node that was away for three commits takes only the newest.
    fleet.laptop.ok(&fleet.server.args(&["fleet", "forget", "canary-2", &fleet.server.url]));
    wait_until("the walk to go on", || fleet.having("stuck").len() == 18);
    assert_eq!(fleet.having("good"), ["rest-12"]);
    let before = fleet.nodes["rest-12"].status()["revision"].as_u64().unwrap();
    fleet.start("rest-12");
    wait_until("the node to catch up", || fleet.ask(&[], 0)["outcome"] == "applied");
    assert_eq!((fleet.having("stuck").len(), &fleet.nodes["rest-12"].status()["revision"]), (19, &(before + 1).into()));
    fleet.hub.bare("fsck --strict");
    assert!(!fleet.laptop.state().exists());
}

#[test]
fn commits_walk_that_change_nothing_or_that_revert_and_an_invalid_one_stops_the_walk() {
    let mut fleet = Fleet::new(["canary-1", "edge-1"].map(String::from));
    let first = fleet.publish("first", "soak: 0s");
    fleet.start("edge-1");
    fleet.wait_holding(&first, "has no member");
    fleet.start("canary-1");
    fleet.wait(0);

    let same = fleet.publish("first", "soak: 0s");
    assert_eq!(member(&fleet.wait(0), "edge-1")["commit"], same);
    fleet.publish("bad", "soak: 0s");
    fleet.wait(1);
    let reverted = fleet.publish("first", "soak: 0s");
    assert_eq!(member(&fleet.wait(0), "canary-1")["commit"], reverted);

    let invalid = fleet.publish("[", "soak: 0s");
    let survey = fleet.wait(1);
    assert!(survey["reason"].as_str().unwrap().contains("error") && member(&survey, "edge-1")["commit"] == reverted);
    let refusal = format!("state: failed\n  commit: {invalid}");
    wait_until("the refusal", || fleet.hub.report("canary-1").contains(&refusal));
    assert_eq!(fleet.having("first").len(), 2);
}

#[test]
fn drift_during_the_soak_leaves_a_canary_applied_and_a_later_failure_stops_the_walk() {
    let mut fleet = Fleet::new(["canary-1", "edge-1"].map(String::from));
    fleet.publish("first", "soak: 0s");
    fleet.start("canary-1");
    fleet.start("edge-1");
    wait_until("both to have the first commit", || fleet.having("first").len() == 2);
    fleet.wait(0);
    let commit = fleet.publish("second", "soak: 1h");
    fleet.wait_holding(&commit, "soak");

    let canary = &fleet.nodes["canary-1"];
    canary.ok(&["pause"]);
    canary.write("version", "by hand");
    wait_until("the report of the drift", || fleet.hub.report("canary-1").contains("ready: false"));
    assert_eq!(member(&fleet.ask(&[], 0), "canary-1")["state"], "applied");

    fs::remove_file(canary.host("version")).unwrap();
    fs::create_dir_all(canary.host("version/in-the-way")).unwrap();
    canary.ok(&["resume"]);
    fleet.wait_holding(&commit, "canary-1 of wave 1 failed");
    assert_eq!(fleet.having("first"), ["edge-1"]);
}

fn applied(node: &str, commit: &str) -> Vec<u8> {
    format!("node: {node}\ncommit: {commit}\ndelivery: {{state: applied, commit: {commit}}}\n").into_bytes()
}

#[test]
fn a_malformed_or_huge_report_marks_its_node_and_no_other() {
    let fleet = Fleet::new(["edge-1".to_owned()]);
    let commit = fleet.publish("first", PATIENT);
    let mut noise = vec![0; 34 << 20];
    blake3::Hasher::new().finalize_xof().fill(&mut noise);
    let reports = [
        ("canary-1", applied("canary-1", &commit), ""),
        ("edge-binary", vec![0xff, 0], "not text"),
        ("edge-broken", b"a: [b".to_vec(), "malformed"),
        ("edge-huge", noise, "too large to fetch"),
        ("edge-large", vec![b'#'; 1 << 20], "larger than"),
        ("edge-liar", applied("canary-1", &commit), "another node"),
    ];
    fleet.hub.bare("config pack.compression 0");
    for (node, bytes, _) in &reports {
        fleet.hub.plant_report(node, bytes);
    }
    let packed = [commit.as_bytes(), b" refs/heads/state/not-utf8-\xff\n"].concat();
    fs::write(fleet.hub.path("site.git/packed-refs"), packed).unwrap();

    let survey = fleet.ask(&[], 0);
    assert_eq!(member(&survey, "canary-1")["state"], "applied");
    for (node, _, words) in &reports[1..] {
        let member = member(&survey, node);
        assert!(member["state"] == "unreadable" && member["reason"].as_str().unwrap().contains(words), "{member}");
    }
    let local = fleet.laptop.json(&["fleet", &fleet.hub.text("site.git")], 0);
    assert_eq!(
        [&member(&local, "canary-1")["state"], &member(&local, "edge-huge")["state"]],
        ["applied", "unreadable"]
    );
}

#[test]
fn a_gate_fetches_only_the_tips_of_the_earlier_waves() {
    let mut fleet = Fleet::new(["edge-1".to_owned()]);
    let old = fleet.publish("old", "soak: 0s");
    let commit = fleet.publish("new", "soak: 0s");
    for node in ["canary-1", "edge-2", "rest-1"] {
        fleet.hub.plant_report(node, &applied(node, &old));
    }
    fleet.start("edge-1");
    fleet.wait_holding(&commit, "waiting for canary-1 of wave 1");
    let route = format!("{}/v1/fleet", fleet.agents["edge-1"].url);
    let page = Ran::of(Command::new("curl").args(["-s", &route])).json();
    assert_eq!(member(&page, "edge-1")["state"], "waiting");
    fleet.hub.plant_report("canary-1", &applied("canary-1", &commit));
    fleet.nodes["edge-1"].wait_for_file("version", "new");

    let cached =
        git(&fleet.nodes["edge-1"].state().join("git/gate/cache.git"), "cat-file --batch-all-objects --batch-check");
    let has = |node: &str| cached.contains(&fleet.hub.bare(&format!("rev-parse state/{node}")));
    assert_eq!(["canary-1", "edge-1", "edge-2", "rest-1"].map(has), [true, false, false, false]);
}

#[test]
fn a_fleet_waits_for_a_new_node_that_is_still_in_its_first_revision() {
    let (hub, old, new) = (Hub::new(), Node::named("old"), Node::named("new"));
    let url = hub.text("site.git");
    let slow = "{when: node == 'new', run: 'until test -e @HOST/go; do sleep 0.05; done', creates: '@HOST/go'}";
    hub.publish(&new.expand(&format!("commands:\n  slow: {slow}\n")));
    old.ok(&["apply", &url, "--push", &url]);
    let _agent = new.agent(&[&url, "--push", &url]);
    wait_until("a first report", || !hub.report("new").is_empty());
    old.run(&["fleet", &url, "--wait", "--timeout", "100ms"]).exits(3).says("new is pending");
    new.write("go", "");
    old.run(&["fleet", &url, "--wait", "--timeout", "1m"]).exits(0).says("applied on 2 nodes");
}
