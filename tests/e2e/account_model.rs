//! The API, `status` and the page give one account of the node, and it is the one that a model of the node gives,
//! after each step of a seeded sequence. `HOLDFAST_TEST_SEED` varies the sequence.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::account::headline_on;
use crate::http::Http;
use crate::support::{Node, wait_until};

const STEPS: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    GoodSite,
    BadSite,
    InvalidSite,
    BadSiteElsewhere,
    RollBack,
    PauseOrResume,
    Drift,
    ToggleUnenforced,
    ToggleHealth,
    ToggleKey,
}

/// What an operator who saw every step would say of the node.
#[derive(Debug, Default)]
struct Model {
    newest: u64,
    /// The revisions that were applied and not left by hand, the one in force last.
    line: Vec<u64>,
    /// What each revision writes.
    versions: BTreeMap<u64, usize>,
    /// The failures that still stand, oldest first, each with its revision if it is about one.
    failures: Vec<(&'static str, Option<u64>)>,
    /// The site's own revision failed.
    site_failed: Option<u64>,
    left_by_hand: Option<u64>,
    /// A version of the site that waits for the pause to end, and whether it will apply.
    held: Option<(usize, bool)>,
    paused: bool,
    drifted: bool,
    unenforced_differs: bool,
    lacks_key: bool,
    /// The time and duration of the newest delivery, once it has been applied.
    delivered: Option<Value>,
}

impl Model {
    fn in_force(&self) -> u64 {
        *self.line.last().unwrap()
    }

    fn way_back(&self) -> Option<u64> {
        self.line.iter().rev().nth(1).copied()
    }

    fn has(&self, failure: &str) -> bool {
        self.failures.iter().any(|(situation, _)| *situation == failure)
    }

    fn end(&mut self, failure: &str) {
        self.failures.retain(|(situation, _)| *situation != failure);
    }

    fn fail(&mut self, failure: &'static str, revision: Option<u64>) {
        self.end(failure);
        self.failures.push((failure, revision));
    }

    fn send(&mut self, version: usize, applies: bool) {
        self.newest += 1;
        self.delivered = None;
        self.versions.insert(self.newest, version);
        if applies {
            self.line.push(self.newest);
            self.end("rolled-back");
        } else {
            self.fail("rolled-back", Some(self.newest));
        }
    }

    fn take_site(&mut self, version: usize, applies: bool) {
        self.send(version, applies);
        self.site_failed = (!applies).then_some(self.newest);
        self.left_by_hand = None;
    }

    /// Each situation with its revision, the leading one first.
    fn causes(&self) -> Vec<(&'static str, Option<u64>)> {
        let is_told = self.failures.contains(&("rolled-back", self.site_failed));
        let has_site_changed = self.held.is_some() || self.has("site-refused");
        let others = [
            self.lacks_key.then_some(("waiting", None)),
            self.drifted.then_some(("drifted", None)),
            self.unenforced_differs.then_some(("drifted", None)),
            self.left_by_hand.map(|left| ("rolled-back-by-hand", Some(left))),
            self.site_failed.filter(|_| !is_told && !has_site_changed).map(|failed| ("rejected", Some(failed))),
            self.held.map(|_| ("holding", None)),
        ];
        self.failures.iter().rev().copied().chain(others.into_iter().flatten()).collect()
    }

    fn level_and_headline(&self) -> (&'static str, String) {
        let (level, headline) = match self.causes().first() {
            Some(("rolled-back", Some(failed))) => ("bad", &*format!("Revision {failed} was rolled back")),
            Some(("site-refused", _)) => ("bad", "The site was not taken"),
            Some(("failed", _)) => ("bad", "1 check failed"),
            Some(("waiting", _)) => ("warning", "Waiting for a value"),
            _ if self.paused => ("warning", "Paused"),
            Some(("drifted", _)) => ("warning", "The host has drifted"),
            Some(_) => ("warning", &*format!("Rolled back by hand to revision {}", self.in_force())),
            None => ("good", "All is well"),
        };
        (level, headline.to_owned())
    }
}

fn site(version: usize, applies: bool) -> String {
    let breaks = if applies { "" } else { "commands:\n  breaks: {run: 'false', unless: 'false'}\n" };
    format!(
        "files:\n  @HOST/conf: {{content: v{version}}}\n  @HOST/unenforced: {{content: ours, enforce: false}}\n  \
         @HOST/keyed: {{content: \"{{{{ kv('k') }}}}\"}}\n\
         checks:\n  healthy: {{run: 'test ! -e @HOST/sick', within: 0s, every: 100ms, timeout: 1m}}\n{breaks}"
    )
}

struct Run {
    node: Node,
    http: Http,
    model: Model,
    rng: Rng,
}

impl Run {
    fn step(&mut self, step: Step, version: usize) {
        let Self { node, model, .. } = self;
        match step {
            Step::GoodSite | Step::BadSite => {
                let applies = step == Step::GoodSite;
                node.declare(&site(version, applies));
                model.end("site-refused");
                if model.paused { model.held = Some((version, applies)) } else { model.take_site(version, applies) }
            }
            Step::InvalidSite => {
                node.declare(&format!("no_such_key_{version}: 1\n"));
                let is_read =
                    || self.http.json("/v1/status")["notices"].to_string().contains(&format!("key_{version}"));
                wait_until("the agent to read the site", is_read);
                model.held = None;
                model.fail("site-refused", None);
            }
            Step::BadSiteElsewhere => {
                fs::write(node.dir.path().join("other.yaml"), node.expand(&site(version, false))).unwrap();
                node.run(&["apply", "other.yaml"]).exits(if model.paused { 3 } else { 1 });
                if !model.paused {
                    model.send(version, false);
                }
            }
            Step::RollBack => self.roll_back(),
            Step::PauseOrResume => {
                model.paused ^= true;
                node.ok(&[if model.paused { "pause" } else { "resume" }]);
                model.drifted = false;
                model.held.take().into_iter().for_each(|(version, applies)| model.take_site(version, applies));
            }
            Step::Drift => {
                node.write("conf", "by hand");
                model.drifted = model.paused;
            }
            Step::ToggleUnenforced => {
                model.unenforced_differs ^= true;
                node.write("unenforced", if model.unenforced_differs { "theirs" } else { "ours" });
            }
            Step::ToggleHealth if model.has("failed") => {
                fs::remove_file(node.host("sick")).unwrap();
                model.end("failed");
            }
            Step::ToggleHealth => {
                node.write("sick", "");
                model.fail("failed", None);
            }
            Step::ToggleKey => {
                model.lacks_key ^= true;
                node.ok(if model.lacks_key { &["kv", "delete", "k"] } else { &["kv", "set", "k", "v"] });
            }
        }
    }

    /// From the page or from the command line, which must go to the same place.
    fn roll_back(&mut self) {
        let confirmation = self.http.get("/actions/rollback");
        let Some(to) = self.model.way_back().filter(|_| !self.model.paused) else {
            assert!(!confirmation.is(409).text().contains("<form class=\"card"));
            self.node.run(&["rollback"]).exits(2);
            return;
        };
        let page = confirmation.is(200).text();
        assert!(page.contains(&format!("back to revision {to}?")), "{page}");
        assert!(page.contains(&format!("+v{}<", self.model.versions[&to])), "{page}");
        if self.rng.bool() {
            self.http.send("POST", "/actions/rollback", format!("revision={to}")).is(200);
        } else {
            assert_eq!(self.node.run(&["rollback", "--json"]).json()["revision"], to);
        }
        self.model.left_by_hand = self.model.line.pop();
        self.model.delivered = None;
        self.model.end("rolled-back");
    }

    fn expected(&self) -> Value {
        let (level, headline) = self.model.level_and_headline();
        let content = format!("v{}", self.model.versions[&self.model.in_force()]);
        json!({
            "level": level, "headline": headline, "causes": self.model.causes(), "way_back": self.model.way_back(),
            "revision": self.model.in_force(), "pending": 0, "conf": if self.model.drifted { "by hand" } else { &content },
        })
    }

    fn found(&self, status: &Value) -> Value {
        let account = &status["account"];
        let causes = account["causes"].as_array().unwrap().iter().map(|it| json!([it["situation"], it["revision"]]));
        json!({
            "level": account["level"], "headline": account["headline"], "causes": causes.collect::<Vec<_>>(),
            "way_back": account["way_back"], "revision": status["revision"], "pending": status["counts"]["pending"],
            "conf": self.node.read("conf"),
        })
    }

    /// Waits until the API says what the model does, and then holds the command line and the page to the same.
    fn compare(&mut self) -> String {
        let (expected, mut status, mut last) = (self.expected(), Value::Null, Value::Null);
        wait_until(&format!("{expected}"), || {
            status = self.http.json("/v1/status");
            let found = self.found(&status);
            if found != last {
                println!("  {found}");
            }
            last = found;
            last == expected
        });
        let (account, model) = (&status["account"], &self.model);
        let (level, headline) = model.level_and_headline();
        let printed = self.node.run(&["status", "--check"]);
        assert_eq!(printed.out.lines().next().unwrap(), format!("test-node: {headline}"));
        let is_settled = !(model.lacks_key || model.drifted || model.unenforced_differs);
        let codes: &[i32] = match level {
            "bad" => &[1],
            "good" => &[0],
            _ if is_settled => &[0, 3],
            _ => &[3],
        };
        assert!(codes.contains(&printed.code.unwrap()), "{printed:?}");

        let page = self.http.get("/").text();
        let tone = if level == "warning" { "warn" } else { level };
        assert_eq!(headline_on(&page), (tone.to_owned(), headline));
        assert_eq!(page.contains("href=\"/actions/rollback\""), model.way_back().is_some());
        assert_eq!(printed.out.contains("Way back"), model.way_back().is_some());
        // Each cause, up to its first character that a page would mark up, comes in the same order in both.
        for text in [&printed.out, &page] {
            let mut rest = &text[..];
            for cause in account["causes"].as_array().unwrap() {
                // A failing check words its reason anew at each probe.
                let words =
                    cause["id"].as_str().and_then(|id| id.rsplit([':', '/']).next()).or(cause["message"].as_str());
                let words = words.unwrap().split(['`', '\'', '"', '\n', '<']).next().unwrap();
                rest = rest.split_once(words).unwrap_or_else(|| panic!("no {words:?} in its place in:\n{text}")).1;
            }
        }
        self.compare_delivery(&status["delivery"]);
        account["situation"].as_str().unwrap().to_owned()
    }

    fn compare_delivery(&mut self, delivery: &Value) {
        let model = &mut self.model;
        if model.has("rolled-back") {
            assert_eq!((&delivery["state"], &delivery["revision"]), (&json!("failed"), &json!(model.newest)));
        } else if delivery["state"] == "applied" {
            let times = json!([delivery["at"], delivery["seconds"]]);
            assert_eq!(*model.delivered.get_or_insert(times.clone()), times, "the delivery's time has moved");
        } else if model.delivered.is_some() && !model.has("failed") && !model.lacks_key {
            wait_until("drift to leave the delivery alone", || {
                self.http.json("/v1/status")["delivery"]["state"] == "applied"
            });
        }
    }
}

#[test]
fn the_api_the_command_line_and_the_page_agree_with_a_model() {
    use Step::*;
    let seed = std::env::var("HOLDFAST_TEST_SEED").ok().map(|seed| seed.parse().unwrap());
    let node = Node::new();
    node.ok(&["kv", "set", "k", "v"]);
    node.write("unenforced", "ours");
    node.declare(&site(0, true));
    let _agent = node.agent(&["site"]);
    let mut model = Model::default();
    model.take_site(0, true);
    let mut run = Run { http: Http::control(&node), node, model, rng: Rng::with_seed(seed.unwrap_or(1)) };
    let mut seen = BTreeSet::from([run.compare()]);
    // The sequences that were once told wrongly come first, then each situation alone. Every later step is drawn.
    let known = [GoodSite, RollBack, GoodSite, RollBack, GoodSite, BadSite, BadSiteElsewhere, RollBack];
    let alone = [InvalidSite, GoodSite, ToggleKey, ToggleKey, ToggleHealth, ToggleHealth, ToggleUnenforced];
    let known = [&known[..], &alone, &[ToggleUnenforced, PauseOrResume, Drift]].concat();
    let drawn = [GoodSite, GoodSite, GoodSite, BadSite, InvalidSite, BadSiteElsewhere, RollBack, RollBack, Drift];
    let toggles = [PauseOrResume, ToggleUnenforced, ToggleHealth, ToggleKey];
    for version in 1..=STEPS {
        // What is switched on is soon switched off again, or the worst of it would hide all the rest.
        let model = &run.model;
        let is_on = [model.paused, model.unenforced_differs, model.has("failed"), model.lacks_key];
        let on = toggles.iter().zip(is_on).filter(|(_, is_on)| *is_on).flat_map(|(step, _)| [*step; 3]);
        let choices: Vec<Step> = drawn.into_iter().chain(toggles).chain([PauseOrResume]).chain(on).collect();
        let step = known.get(version - 1).copied().unwrap_or_else(|| run.rng.choice(choices).unwrap());
        println!("{version}: {step:?}");
        run.step(step, version);
        seen.insert(run.compare());
    }
    let all = ["drifted", "failed", "paused", "rolled-back", "rolled-back-by-hand", "site-refused", "waiting", "well"];
    assert!(seen.iter().eq(all), "the sequence leads with {seen:?}");
}
