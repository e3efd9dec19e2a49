//! The power is cut at every step of a transaction, of its rollback and of the recovery. Whatever was not synced is
//! lost, on the host and in the database. The next start must leave the host wholly on one revision.

use std::fs;

use fastrand::Rng;

use super::{Host, Object, Scratch, read_host, site_of, write_host};
use crate::host::fs::power_cut::{Disk, Power};
use crate::model::RevisionNo;
use crate::store::Store;

struct Scenario {
    originals: Host,
    first: Host,
    second: Host,
    second_fails: bool,
}

fn file(text: &str, mode: u32) -> Object {
    Object::File { text: text.to_owned(), mode }
}

impl Scenario {
    /// Each name is in any of the three hosts or not, so that all sorts of creation, change and drop occur.
    fn new(seed: u64, second_fails: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let [originals, first, second] = ["original", "first", "second"].map(|text| {
            let mut host = Host::from([("config".to_owned(), file(text, 0o644))]);
            for name in ["a", "b", "c", "d", "e", "f", "g"] {
                host.extend(rng.bool().then(|| (name.to_owned(), file(text, [0o600, 0o644][rng.usize(..2)]))));
            }
            host.extend(rng.bool().then(|| ("link".to_owned(), Object::Link(text.to_owned()))));
            host.insert(text.to_owned(), Object::Directory { mode: 0o750 });
            host.insert(format!("{text}/inside"), file(text, 0o640));
            host
        });
        Self { originals, first, second, second_fails }
    }

    /// What the host must hold with this revision in force.
    fn model(&self, revision: RevisionNo) -> Host {
        let declared = if revision == RevisionNo(1) { &self.first } else { &self.second };
        self.originals.clone().into_iter().chain(declared.clone()).collect()
    }

    fn declare(&self, node: &Scratch, host: &Host, fails: bool) {
        let (mut site, config) = (site_of(&node.path("host"), host), node.path("host/config"));
        site["files"][config.to_str().unwrap()]["notify"] = "command:load".into();
        site["commands"]["load"] = serde_json::json!({"run": ["cp", config, node.path("loaded")], "on_notify": true});
        if fails {
            site["checks"]["never"] = serde_json::json!({"run": ["false"], "within": "0s"});
        }
        node.declare(&site);
    }

    fn on_first_revision(&self) -> Scratch {
        let node = Scratch::new();
        write_host(&node.path("host"), &self.originals);
        self.declare(&node, &self.first, false);
        let agent = node.start(Store::open(&node.path("state")).unwrap()).unwrap();
        node.apply(&agent, true).unwrap();
        assert_eq!(read_host(&node.path("host")), self.model(RevisionNo(1)));
        self.declare(&node, &self.second, self.second_fails);
        node
    }

    /// Applies with the power cut after `steps`, and tells whether it came to that.
    fn cut(&self, node: &Scratch, site: bool, steps: u64) -> bool {
        let power = Power::default();
        let (disk, supply) = (Disk::new(&node.path("host"), &power), power.clone());
        let store = Store::open_with_power(&node.path("state"), move || supply.step()).unwrap();
        let agent = node.start(store).unwrap();
        power.cut_after(steps);
        let _ = node.apply(&agent, site);
        let was_cut = power.is_cut();
        power.cut_after(0);
        drop(agent);
        disk.reboot(steps % 3 * steps);
        let whole = |name: &String, object: &Object| {
            let text = |object: &Object| if let Object::File { text, .. } = object { Some(text.clone()) } else { None };
            [&self.originals, &self.first, &self.second]
                .iter()
                .any(|host| host.get(name).map(text) == Some(text(object)))
        };
        let torn =
            read_host(&node.path("host")).into_iter().find(|(name, it)| !name.contains("holdfast") && !whole(name, it));
        assert_eq!(torn, None, "half written after a cut at step {steps}");
        was_cut
    }

    fn check_next_start(&self, node: &Scratch, cuts: &[u64]) -> RevisionNo {
        let agent = node.start(Store::open(&node.path("state")).unwrap()).unwrap();
        node.apply(&agent, false).unwrap();
        let revision = agent.node.engine.revisions.head().unwrap().revision.unwrap();
        assert_eq!(read_host(&node.path("host")), self.model(revision), "cut at {cuts:?}");
        assert!(!self.second_fails || revision == RevisionNo(1), "a bad revision stayed, cut at {cuts:?}");
        if revision != RevisionNo(1) {
            assert_eq!(
                fs::read_to_string(node.path("loaded")).unwrap(),
                "second",
                "a lost notification, cut at {cuts:?}"
            );
        }
        // Originals have come through too: dropping everything brings back the host as it was found.
        node.declare(&serde_json::json!({}));
        node.apply(&agent, true).unwrap();
        assert_eq!(read_host(&node.path("host")), self.originals, "cut at {cuts:?}");
        revision
    }

    /// Gives how many steps there were, and how many cuts ended on the second revision.
    fn cut_at_every_step(&self) -> (u64, usize) {
        let mut on_second = 0;
        for step in 0.. {
            let node = self.on_first_revision();
            let was_cut = self.cut(&node, true, step);
            on_second += usize::from(self.check_next_start(&node, &[step]) != RevisionNo(1));
            if !was_cut {
                return (step, on_second);
            }
        }
        unreachable!()
    }
}

fn seed() -> u64 {
    std::env::var("HOLDFAST_TEST_SEED").map_or(1, |seed| seed.parse().unwrap())
}

#[test]
fn a_power_cut_at_any_step_of_a_transaction_leaves_one_whole_revision() {
    let (steps, on_second) = Scenario::new(seed(), false).cut_at_every_step();
    assert!(steps > 20 && on_second > 15, "{steps} steps, of which {on_second} led to the new revision");
}

#[test]
fn a_power_cut_at_any_step_of_a_rollback_leaves_the_previous_revision() {
    let (steps, _) = Scenario::new(seed() + 1, true).cut_at_every_step();
    assert!(steps > 40, "only {steps} steps");
}

#[test]
fn a_second_cut_at_any_step_of_the_recovery_still_leaves_one_whole_revision() {
    let scenario = Scenario::new(seed() + 2, false);
    let half_done = |step: &u64| {
        let node = scenario.on_first_revision();
        scenario.cut(&node, true, *step);
        read_host(&node.path("host")).get("config") == scenario.second.get("config")
    };
    let first = (0..).step_by(4).find(half_done).unwrap();
    for second in 0.. {
        let node = scenario.on_first_revision();
        assert!(scenario.cut(&node, true, first));
        let was_cut = scenario.cut(&node, false, second);
        scenario.check_next_start(&node, &[first, second]);
        if !was_cut {
            return assert!(second > 30, "only {second} steps");
        }
    }
}
