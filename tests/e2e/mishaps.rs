//! A real agent meets bad revisions and mishaps that a seed draws, and must reach the good commit that follows each.
//!
//! `HOLDFAST_TEST_ROUNDS` sets how many rounds there are, and `HOLDFAST_TEST_SEED` varies them.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::Signal;

use crate::full_disk::Disk;
use crate::next_fix::has_fetched;
use crate::supervised::{Supervised, VERSION};
use crate::support::Node;

/// The rounds are shared between this many nodes, since most of a round is waiting.
const NODES: u64 = 5;

const HANG: &str = "commands: {c: {run: 'sleep 600', creates: @HOST/never}}";

/// What each bad revision adds to a good one. Lines that begin with spaces are files.
fn bad_revisions() -> Vec<(&'static str, String)> {
    let file = |name: &str, content: &str| format!("  '@HOST/{name}': {{content: '{content}'}}");
    let many = |content: &str| {
        format!("  '@HOST/big{{{{ item }}}}': {{for_each: '{{{{ range(80) | list }}}}', content: '{content}'}}")
    };
    let branches = format!("{{% if node == 0 %}}{}{{% endif %}}", "{% elif node == 1 %}x".repeat(3000));
    vec![
        ("a failing check", "checks: {c: {run: 'false', within: 0s}}".into()),
        ("a hanging command", HANG.into()),
        ("a hanging command that is kept", format!("on_failure: keep\n{HANG}")),
        ("a hanging check", "checks: {c: {run: 'false', within: 10m}}".into()),
        ("a hanging `before`", "before: sleep 600".into()),
        ("a hanging undo", "commands: {c: {run: 'false', creates: @HOST/never, undo: 'sleep 600'}}".into()),
        ("files that cannot fit", many("{{ item }}{{ \"x\" * 900000 }}")),
        ("files that fill the disk", many("{{ item }}{{ kv(\"filler\", default=\"x\") * 900000 }}")),
        (
            "a command that fills the disk",
            "commands: {c: {run: 'cat /dev/zero > @HOST/big', creates: @HOST/never, undo: 'rm -f @HOST/big'}}".into(),
        ),
        ("a panic in observing", file("panic-in-observe", "x")),
        ("a panic in applying", file("panic-in-apply", "x")),
        ("a panic in loading", file("panic-in-load", "x")),
        ("an abort in applying", file("abort-in-apply", "x")),
        ("an abort in loading", file("abort-in-load", "x")),
        ("a site that is not YAML", "]".into()),
        ("a revision for one version", format!("requires: '={VERSION}'\n{HANG}")),
        ("a template with many branches", file("branches", &branches)),
        ("a template that holds itself", file("itself", "{% set n = namespace() %}{% set n.s = n %}{{ n }}")),
    ]
}

fn site(edition: &str, more: &str) -> String {
    format!(
        "files:\n  @HOST/a: {{content: '{edition}'}}\n  @HOST/only-{edition}: {{content: x}}\n  \
         @HOST/k: {{content: \"{{{{ kv('k', default='ok') }}}}\", \
         validate: '! grep -q kill %s || kill -9 $PPID; grep -q ok %s'}}\n{more}\n"
    )
}

fn mishap(node: &Node, agent: &mut Supervised, rng: &mut Rng) -> &'static str {
    let mishap =
        rng.choice(["nothing", "kill -9", "SIGTERM", "an upgrade", "a bad value", "a value that kills"]).unwrap();
    match mishap {
        "kill -9" => agent.end(Signal::KILL),
        "SIGTERM" => agent.end(Signal::TERM),
        "an upgrade" => {
            agent.end(rng.choice([Signal::KILL, Signal::TERM]).unwrap());
            agent.change_version();
        }
        // The agent may be dead or the disk full, and then the value is not set.
        "a bad value" => drop(node.run(&["kv", "set", "k", "bad"])),
        "a value that kills" => drop(node.run(&["kv", "set", "k", "kill"])),
        _ => {}
    }
    mishap
}

/// Gives how often the agent died by itself, and the longest time from a good commit to its being in force.
fn play(mut rng: Rng, revisions: &[&(&str, String)]) -> (usize, Duration) {
    let node = Node::new();
    let _disk = Disk::shared(&node, "64m");
    let mut agent = Supervised::new(&node);
    agent.cancel_after = "500ms";
    let first = agent.push(&site("first", ""));
    agent.wait_for_commit(&first);
    let mut longest = Duration::ZERO;
    for (round, (name, more)) in revisions.iter().enumerate() {
        let bad = agent.push(&site(&format!("bad{round}"), more));
        agent.wait_until("the bad commit to be fetched", || has_fetched(&node, &bad));
        let mut mishaps = Vec::new();
        for _ in 0..rng.usize(1..=2) {
            let moment = Instant::now() + Duration::from_millis(rng.u64(..500));
            agent.wait_until("the moment of the mishap", || Instant::now() >= moment);
            mishaps.push(mishap(&node, &mut agent, &mut rng));
        }
        let story = format!("the commit after {name} and {}, in round {round}", mishaps.join(" and "));
        let good = agent.push(&site(&round.to_string(), ""));
        let pushed = Instant::now();
        agent.wait_for_status(&story, |status| status["commit"] == good && status["applying"].is_null());
        longest = longest.max(pushed.elapsed());

        let files = fs::read_dir(node.host("")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let files: BTreeMap<_, _> = files.filter_map(|name| Some((name.clone(), node.read(&name)?))).collect();
        // The agent may be trying the bad value on a temporary file.
        let files: Vec<_> = files.into_iter().filter(|(name, _)| !name.contains("holdfast")).collect();
        let expected =
            [("a".into(), round.to_string()), ("k".into(), "ok".into()), (format!("only-{round}"), "x".into())];
        assert_eq!(files, expected, "{story}");
        agent.wait_until("a good value", || node.run(&["kv", "set", "k", "ok"]).code == Some(0));
        agent.wait_for_status(&format!("readiness on {story}"), |status| status["ready"] == true);
    }
    agent.end(Signal::TERM);
    node.ok(&["verify"]);
    (agent.deaths, longest)
}

#[test]
fn after_any_bad_revision_and_mishap_the_host_ends_on_the_next_good_commit() {
    let number = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let mut rng = Rng::with_seed(number("HOLDFAST_TEST_SEED").unwrap_or(1));
    let all = bad_revisions();
    let rounds = number("HOLDFAST_TEST_ROUNDS").map_or(all.len(), |rounds| rounds as usize);
    let mut drawn: Vec<_> = all.iter().cycle().take(rounds).collect();
    rng.shuffle(&mut drawn);
    let results: Vec<_> = std::thread::scope(|scope| {
        let shares = drawn.chunks(rounds.div_ceil(NODES as usize)).map(|share| (rng.fork(), share));
        let nodes: Vec<_> = shares.map(|(rng, share)| scope.spawn(move || play(rng, share))).collect();
        nodes.into_iter().map(|node| node.join().unwrap()).collect()
    });
    let deaths: usize = results.iter().map(|(deaths, _)| deaths).sum();
    let longest = results.iter().map(|(_, longest)| longest).max().unwrap();
    println!(
        "{rounds} rounds ended on their good commit, the slowest after {longest:.1?}; the agent died {deaths} times"
    );
}
