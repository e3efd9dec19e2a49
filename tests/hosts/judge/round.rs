//! One host's way from untidy, through revisions, back to where it began.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use regex::RegexSet;

use super::subject::{Declaration, Subject};
use crate::harness::{Host, SITE};
use crate::support::Ran;

const PICTURE: &str = include_str!("picture");
const PRELUDE: &str = concat!(include_str!("prelude"), include_str!("../servers"));
/// A public key, which sites have as `key` and the scripts that prepare a host as `$KEY`.
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";
const FAILING_CHECK: &str = "never: {run: 'false', within: 1ms}";

type Picture = BTreeSet<String>;
/// One declaration for each of some subjects.
type Revision<'a> = Vec<(&'a Subject, &'a Declaration)>;

struct Round<'a> {
    host: Host,
    rng: Rng,
    subjects: &'a [Subject],
    /// Patterns for what the docs allow to differ from the first picture at the end.
    lasting: Vec<&'static str>,
    /// The sections that have been applied, and those that have been rolled back.
    applied: BTreeSet<String>,
    rolled_back: BTreeSet<String>,
    /// What has been done so far, for whoever reads a fault.
    story: String,
    faults: Vec<String>,
}

/// Gives the faults that it finds. Every one of `sections` must take part.
pub fn play<'a>(suite: &str, seed: u64, subjects: &'a [Subject], sections: &BTreeSet<String>) -> Vec<String> {
    let mut round = Round {
        host: Host::of_suite(suite),
        rng: Rng::with_seed(seed),
        subjects,
        lasting: Vec::new(),
        applied: BTreeSet::new(),
        rolled_back: BTreeSet::new(),
        story: String::new(),
        faults: Vec::new(),
    };
    // A boot loses what was only started or set by hand. So either a round has no boot, or its first picture follows one.
    let boot_after = (seed % 2 == 1).then(|| round.rng.usize(..2));
    round.make_untidy();
    if boot_after.is_some() {
        round.host.power_cycle();
    }
    let first = round.picture();
    // The first revision has nothing to be rolled back to.
    round.host.drop_all();

    for turn in 0..2 {
        let draw = |round: &mut Round<'a>| if turn == 0 { round.draw_every_kind(sections) } else { round.draw(0.6) };
        let failing = draw(&mut round);
        let before = round.roll_back(&failing);
        let revision = draw(&mut round);
        round.plan(&revision, &before);
        if round.apply(&revision) && boot_after == Some(turn) {
            round.boot(&revision);
        }
    }
    round.drop_all(&first);

    if round.faults.is_empty() {
        assert_eq!(&round.applied, sections, "every kind must be applied; add a subject for the missing one");
        assert_eq!(&round.rolled_back, sections, "every kind must be rolled back");
    } else {
        round.faults.push(format!("the round was:\n{}", round.story));
    }
    round.faults
}

fn sections<'a>(revision: &'a Revision) -> impl Iterator<Item = String> + 'a {
    revision.iter().flat_map(|(_, declaration)| declaration.entries()).map(|(section, _)| section.to_owned())
}

fn site(revision: &Revision, extra_check: Option<&'static str>) -> String {
    let mut sections: BTreeMap<_, String> = BTreeMap::new();
    let entries = revision.iter().flat_map(|(_, declaration)| declaration.entries());
    for (section, entry) in entries.chain(extra_check.map(|check| ("checks", check))) {
        sections.entry(section).or_default().push_str(&format!("  {entry}\n"));
    }
    sections
        .iter()
        .fold(format!("vars: {{key: {KEY}}}\n"), |text, (section, entries)| format!("{text}{section}:\n{entries}"))
}

impl<'a> Round<'a> {
    /// Runs a script that must succeed.
    fn bash(&self, script: &str) -> String {
        Ran::of(&mut self.host.command(&["bash", "-c", script])).exits(0).out
    }

    fn picture(&self) -> Picture {
        self.bash(PICTURE).lines().map(String::from).collect()
    }

    fn make_untidy(&mut self) {
        let mut starts = String::new();
        for subject in self.subjects {
            let start = self.rng.choice(subject.starts).expect("a subject has a start");
            starts += &format!("{start}\n");
            self.story += &format!("{} starts with: {start}\n", subject.name);
        }
        let setups: String = self.subjects.iter().map(|subject| format!("{}\n", subject.setup)).collect();
        self.bash(&format!(
            "{PRELUDE}\nset -e; KEY='{KEY}'; mkdir -p /etc/judge {SITE}\n{setups}
             index-debs /srv/debian; apt-get -qq update; systemctl daemon-reload\n{starts}"
        ));
    }

    /// Declares about this share of the subjects, in any order.
    fn draw(&mut self, share: f64) -> Revision<'a> {
        let mut revision = Vec::new();
        for subject in self.subjects {
            if self.rng.f64() < share {
                revision.extend(self.rng.choice(&subject.declarations).map(|declaration| (subject, declaration)));
            }
        }
        self.rng.shuffle(&mut revision);
        revision
    }

    /// Declares every subject. Some declarations stand in for another kind, so it may take a few draws to have all.
    fn draw_every_kind(&mut self, wanted: &BTreeSet<String>) -> Revision<'a> {
        let has_all = |revision: &Revision| sections(revision).collect::<BTreeSet<_>>() == *wanted;
        (0..100).map(|_| self.draw(1.0)).find(has_all).expect("a subject for every kind; add the missing one")
    }

    fn run(&mut self, verb: &str, yaml: &str) -> Ran {
        self.host.declare(yaml);
        self.host.holdfast(&[verb, SITE, "--replace", "--json"])
    }

    /// Gives the picture that is left.
    fn roll_back(&mut self, revision: &Revision) -> Picture {
        let yaml = site(revision, Some(FAILING_CHECK));
        self.story += &format!("-- rolled back:\n{yaml}");
        let before = self.picture();
        let ran = self.run("apply", &yaml);
        let report = ran.json();
        let by_the_check = report["reason"].as_str().is_some_and(|reason| reason.contains("check:never"));
        if report["outcome"] != "rolled-back" || !by_the_check {
            self.fault("a revision was not rolled back by its check", &trouble(&ran));
        }
        let named: Vec<_> = revision.iter().flat_map(|(_, declaration)| declaration.rollback_leaves.clone()).collect();
        let after = self.picture();
        self.compare("a rollback left a trace", &before, &after, &named);
        self.lasting.extend(named);
        self.rolled_back.extend(sections(revision));
        after
    }

    fn plan(&mut self, revision: &Revision, before: &Picture) {
        let ran = self.run("plan", &site(revision, None));
        if ran.code != Some(0) {
            self.fault("a plan failed", &trouble(&ran));
        }
        self.compare("a plan changed the host", before, &self.picture(), &[]);
    }

    /// Tells whether the revision is in force.
    fn apply(&mut self, revision: &Revision) -> bool {
        let yaml = site(revision, None);
        self.story += &format!("-- applied:\n{yaml}");
        let ran = self.run("apply", &yaml);
        self.lasting.extend(revision.iter().flat_map(|(_, declaration)| &declaration.drop_leaves));
        if ran.code != Some(0) {
            self.fault("a revision failed", &trouble(&ran));
            return false;
        }
        self.prove("reported as applied, but not in effect", revision, |declaration| declaration.proof);
        let again = self.run("apply", &yaml);
        if again.code != Some(0) || again.json()["summary"]["changed"] != 0 {
            self.fault("a second apply found work", &again.out);
        }
        self.applied.extend(sections(revision));
        true
    }

    fn boot(&mut self, revision: &Revision) {
        self.story += "-- booted, and applied again\n";
        self.host.power_cycle();
        self.prove("not in effect after a boot", revision, |declaration| declaration.proof_after_boot);
        let ran = self.run("apply", &site(revision, None));
        if ran.code != Some(0) {
            self.fault("an apply after a boot failed", &trouble(&ran));
        }
    }

    fn drop_all(&mut self, first: &Picture) {
        let ran = self.run("apply", &site(&Vec::new(), None));
        if ran.code != Some(0) {
            self.fault("dropping everything failed", &trouble(&ran));
        }
        self.compare("dropping everything left a trace", first, &self.picture(), &self.lasting.clone());
    }

    fn prove(&mut self, what: &str, revision: &Revision, proof: fn(&Declaration) -> &'static str) {
        let mut script = format!("{PRELUDE}\n");
        for (subject, declaration) in revision {
            // Under `||` or `if`, bash would ignore `set -e`.
            script += &format!(
                "said=$(exec 2>&1; set -e; trap 'echo \"failed: $BASH_COMMAND\"' ERR\n{}\n)\n",
                proof(declaration)
            );
            script += &format!("[[ $? == 0 ]] || echo \"{}: $said\"\n", subject.name);
        }
        let failures = self.bash(&script);
        if !failures.is_empty() {
            self.fault(what, &failures);
        }
    }

    fn compare(&mut self, what: &str, before: &Picture, after: &Picture, named: &[&str]) {
        let named = RegexSet::new(named).unwrap();
        let differing = before.symmetric_difference(after).filter(|line| !named.is_match(line));
        let lines: String =
            differing.map(|line| format!("{} {line}\n", if before.contains(line) { '-' } else { '+' })).collect();
        if !lines.is_empty() {
            self.fault(what, &lines);
        }
    }

    fn fault(&mut self, what: &str, detail: &str) {
        self.faults.push(format!("{what}:\n{detail}"));
        self.story += &format!("-- FAULT: {what}\n");
    }
}

/// What a report says went wrong.
fn trouble(ran: &Ran) -> String {
    let report = ran.json();
    let failed = report["resources"].as_array().into_iter().flatten().filter(|line| line["state"] == "failed");
    let failed: String = failed.map(|line| format!("{}: {}\n", line["id"], line["reason"])).collect();
    let whole = if report["outcome"].is_null() { &ran.out } else { "" };
    format!("{}, {}\n{failed}warnings: {}\n{whole}{}", report["outcome"], report["reason"], report["warnings"], ran.err)
}
