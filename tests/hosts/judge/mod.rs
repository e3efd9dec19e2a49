//! The judge: random revisions of every kind on untidy hosts, judged by the system's own tools and none of Holdfast's.
//!
//! A round takes one host through revisions that are applied and revisions that are rolled back, and then drops
//! everything. What is applied must be in effect, after a boot too. A plan and a rollback must leave the picture as it
//! was, and the last picture must be the first but for what the docs name.
//!
//! `HOLDFAST_TEST_SEED` is the seed of the first round, and `HOLDFAST_JUDGE_ROUNDS` the number of rounds on each
//! release of Debian. A new kind needs a [`subject::Subject`] in `subjects`.

mod round;
mod subject;
mod subjects;

use std::collections::BTreeSet;
use std::process::Command;

use crate::support::{HOLDFAST, Ran};

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The sections of a site that hold resources, as the binary's JSON Schema has them.
fn registered_sections() -> BTreeSet<String> {
    let schema = Ran::of(Command::new(HOLDFAST).arg("schema")).exits(0).json();
    let keys = schema["properties"].as_object().expect("the keys of a site").iter();
    // Every resource takes `for_each`, however deep the schema of a kind with a short form has it.
    let sections = keys.filter(|(_, key)| key["additionalProperties"].to_string().contains("\"for_each\""));
    sections.map(|(name, _)| name.clone()).collect()
}

fn judge(suite: &str, first_seed: u64, rounds: u64) {
    let first_seed = setting("HOLDFAST_TEST_SEED").unwrap_or(first_seed);
    let rounds = setting("HOLDFAST_JUDGE_ROUNDS").unwrap_or(rounds);
    let subjects = subjects::all();
    let sections = registered_sections();
    let mut report = String::new();
    for seed in (first_seed..).take(rounds as usize) {
        for fault in round::play(suite, seed, &subjects, &sections) {
            report += &format!("\n== {suite}, HOLDFAST_TEST_SEED={seed}: {fault}\n");
        }
    }
    assert!(report.is_empty(), "{report}");
}

#[test]
fn applied_and_rolled_back_are_true_on_debian_12() {
    judge("bookworm", 1, 2);
}

#[test]
fn applied_and_rolled_back_are_true_on_debian_13() {
    judge("trixie", 3, 1);
}
