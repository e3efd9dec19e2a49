//! Tables and properties of the schedule, on real graphs and a clock of the tests' own.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::job::Lane;
use super::{Effect, Job, Outcome, Schedule, Task, Value};
use crate::compile::{Graph, Ix};
use crate::engine::loaded::Loaded;
use crate::engine::records::LastGood;
use crate::engine::verdict::Verdict;
use crate::model::{Digest, Facts, RevisionNo, State, Subject, What};
use crate::source::DirTree;

const SITE: &str = "
directories: {/d: {}}
files:
  /d/a: {content: a, notify: [command:load]}
  /d/b: {content: b}
  /d/c: {content: c, after: [file:/d/b]}
  /x: {content: \"{{ kv('x') }}\", notify: [command:load]}
  /y: {content: \"{{ kv('y') }}\"}
commands:
  load: {run: 'true', on_notify: true}
  make: {run: 'true', creates: /made}
kv: {k: {value: 1}}
checks: {sane: {run: 'true'}}
";

struct Rig {
    schedule: Schedule,
    loaded: Arc<Loaded>,
    now: Instant,
}

fn loaded() -> Arc<Loaded> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("holdfast.yaml"), SITE).unwrap();
    let tree = Arc::new(DirTree::open(dir.path(), None).unwrap());
    let graph = Graph::compile(tree, "node", &Facts::default(), &BTreeMap::new());
    Loaded::new(RevisionNo(1), Arc::new(graph.unwrap_or_else(|errors| panic!("{errors}"))))
}

fn failed() -> Verdict {
    Verdict::Failed("it broke".into())
}

fn new_value(text: &str) -> Value {
    let trial = LastGood { rendered: Digest::of(text.as_bytes()), ..LastGood::default() };
    Value::New { trial: Box::new(trial), has_fallback: true }
}

impl Rig {
    /// After a first pass that found everything converged.
    fn new(loaded: &Arc<Loaded>, schedule: Schedule) -> Self {
        let mut rig = Self { schedule, loaded: loaded.clone(), now: Instant::now() };
        rig.schedule.install(loaded.clone(), None, &HashMap::new());
        let mut todo: BTreeSet<Ix> = (0..loaded.nodes.len()).collect();
        while let Some(job) = rig.schedule.claim_in_order(&mut todo, rig.now) {
            rig.settle(job, |_| ());
        }
        assert!(rig.schedule.is_settled());
        rig
    }

    fn converged() -> Self {
        Self::new(&loaded(), Schedule::default())
    }

    fn ix(&self, name: &str) -> Ix {
        self.loaded.nodes.iter().position(|node| node.id.name() == name).unwrap()
    }

    fn state(&self, name: &str) -> State {
        self.schedule.states.of(self.ix(name))
    }

    fn drift(&mut self, path: &str) {
        self.schedule.touch(&Subject::path(path), self.now);
    }

    fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.schedule.fire_timers(self.now);
    }

    /// Claims the next repair, which must be of exactly these.
    #[track_caller]
    fn claim(&mut self, names: &[&str]) -> Job {
        let job = self.schedule.claim_repairs(self.now).expect("there is a repair");
        assert_eq!(job.tasks.iter().map(|task| self.loaded.nodes[task.ix].id.name()).collect::<Vec<_>>(), names);
        job
    }

    #[track_caller]
    fn assert_no_repair(&mut self) {
        assert!(self.schedule.claim_repairs(self.now).is_none());
    }

    /// Each task is found converged, unless `change` says otherwise.
    fn outcomes(&self, job: &mut Job, mut change: impl FnMut(&mut Outcome)) -> Vec<Outcome> {
        let outcome = |task: Task| {
            let verdict = task.blocked.clone().unwrap_or(Verdict::Converged);
            let rendered = self.loaded.nodes[task.ix].fixed.clone();
            let (value, reads, renders, fold) = Default::default();
            let fold = task.nearly_contested.then_some(1).or(fold);
            let token = fastrand::u64(..);
            let mut outcome =
                Outcome { task, verdict, effect: Effect::Observed, value, rendered, reads, renders, token, fold };
            change(&mut outcome);
            let is_given_up = outcome.task.is_last_try && outcome.verdict == Verdict::Raced && outcome.is_repaired();
            outcome.fold = outcome.fold.or(is_given_up.then_some(1));
            outcome
        };
        std::mem::take(&mut job.tasks).into_iter().map(outcome).collect()
    }

    fn settle(&mut self, mut job: Job, change: impl FnMut(&mut Outcome)) {
        let mut outcomes = self.outcomes(&mut job, change);
        self.schedule.settle(&job, &mut outcomes, self.now);
    }

    #[track_caller]
    fn run(&mut self, names: &[&str], change: impl FnMut(&mut Outcome)) {
        let job = self.claim(names);
        self.settle(job, change);
    }

    #[track_caller]
    fn land_new_values(&mut self, names: &[&str]) {
        names.iter().for_each(|name| self.drift(name));
        self.run(names, |outcome| {
            outcome.effect = Effect::Landed(What::Changed);
            outcome.value = new_value("new");
        });
    }

    fn passed(&mut self) -> Vec<String> {
        self.schedule.summary().unwrap().passed.iter().map(|(id, _)| id.name().to_owned()).collect()
    }
}

fn repaired(outcome: &mut Outcome) {
    outcome.effect = Effect::Landed(What::Repaired);
}

#[test]
fn each_verdict_gives_its_state_and_its_next_look() {
    let waits = || vec!["k".to_owned()];
    // The verdict, how far the work got, the state, and whether an event and a second's wait each bring a look.
    let table = [
        (Verdict::Converged, Effect::Observed, State::Converged, true, false),
        (Verdict::Suspended("off".into()), Effect::None, State::Suspended, true, false),
        (Verdict::Waiting(waits(), Vec::new()), Effect::None, State::Waiting, true, false),
        (Verdict::Unreachable(waits()), Effect::Observed, State::Waiting, true, true),
        (Verdict::Drifted("it is paused"), Effect::Observed, State::Drifted, true, false),
        (failed(), Effect::Observed, State::Failed, true, true),
        (failed(), Effect::Attempted, State::Failed, false, true),
        (Verdict::Unrecorded("full".into()), Effect::Attempted, State::Failed, false, true),
    ];
    let loaded = loaded();
    for (verdict, effect, state, on_event, on_timer) in table {
        let looks = [|rig: &mut Rig| rig.drift("/d/c"), |rig: &mut Rig| rig.wait(1)].map(|cause| {
            let mut rig = Rig::new(&loaded, Schedule::default());
            rig.drift("/d/c");
            rig.run(&["/d/c"], |outcome| (outcome.verdict, outcome.effect) = (verdict.clone(), effect));
            assert_eq!(rig.state("/d/c"), state);
            cause(&mut rig);
            rig.schedule.has_work()
        });
        assert_eq!(looks, [on_event, on_timer], "{verdict:?} after {effect:?}");
    }
}

#[test]
fn a_failure_skips_its_dependents_until_it_is_over() {
    let mut rig = Rig::converged();
    ["/d/b", "/d/c"].iter().for_each(|path| rig.drift(path));
    rig.run(&["/d/b"], |outcome| outcome.verdict = failed());
    rig.run(&["/d/c"], |_| ());
    assert_eq!(rig.state("/d/c"), State::Skipped);
    rig.wait(1);
    rig.run(&["/d/b"], repaired);
    rig.run(&["/d/c"], |_| ());
    assert_eq!(rig.state("/d/c"), State::Converged);
}

#[test]
fn a_value_passes_only_when_its_receiver_and_then_the_check_have_run() {
    let mut rig = Rig::converged();
    rig.land_new_values(&["/x"]);
    let load = rig.claim(&["load"]);
    rig.assert_no_repair();
    rig.settle(load, |_| ());
    let check = rig.claim(&["sane"]);
    assert!(check.tasks[0].judges_a_value && rig.passed().is_empty());
    rig.settle(check, |_| ());
    assert_eq!(rig.passed(), ["/x"]);
}

#[test]
fn a_failed_receiver_rejects_only_the_value_that_notified_it() {
    let mut rig = Rig::converged();
    rig.land_new_values(&["/x", "/y"]);
    rig.run(&["load"], |outcome| outcome.verdict = failed());
    let again = rig.claim(&["/x"]);
    assert!(again.tasks[0].rejected.as_ref().unwrap().1.contains("command:load failed with the new value"));
    assert!(rig.schedule.trials.is_running(rig.ix("/y")));
}

#[test]
fn values_that_a_check_rejected_together_are_retried_one_at_a_time() {
    let mut rig = Rig::converged();
    rig.land_new_values(&["/x", "/y"]);
    rig.run(&["load"], |_| ());
    rig.run(&["sane"], |outcome| outcome.verdict = failed());
    rig.run(&["/x", "/y"], |outcome| outcome.value = Value::FellBack(outcome.task.rejected.clone().unwrap().1));
    rig.run(&["sane"], |_| ());
    assert_eq!((rig.state("/x"), rig.passed().len()), (State::Failed, 0));
    rig.wait(5);
    let first = rig.schedule.claim_repairs(rig.now).unwrap();
    assert!(first.tasks.len() == 1 && first.tasks[0].retry);
}

#[test]
fn a_check_that_was_failing_already_rejects_no_value() {
    let mut rig = Rig::converged();
    rig.schedule.wake(rig.ix("sane"));
    rig.run(&["sane"], |outcome| outcome.verdict = failed());
    rig.land_new_values(&["/y"]);
    rig.run(&["sane"], |outcome| outcome.verdict = failed());
    assert_eq!(rig.passed(), ["/y"]);
}

#[test]
fn a_file_that_its_slow_receiver_keeps_overwriting_is_contested_and_calm_drift_is_not() {
    for (calm_seconds, contested) in [(0, true), (60, false)] {
        let mut rig = Rig::converged();
        for _ in 0..6 {
            assert_eq!(rig.state("/d/a"), State::Converged);
            rig.wait(calm_seconds);
            rig.drift("/d/a");
            rig.run(&["/d/a"], repaired);
            let load = rig.claim(&["load"]);
            rig.now += Duration::from_secs(20);
            rig.settle(load, |_| ());
        }
        assert_eq!(rig.state("/d/a") == State::Contested, contested);
    }
}

fn undone_at_once(outcome: &mut Outcome) {
    repaired(outcome);
    outcome.verdict = Verdict::Raced;
}

/// After 21 repairs of `/d/c`, of which every other one was undone at once, the last included.
fn contested() -> Rig {
    let mut rig = Rig::converged();
    for round in 1..=21 {
        assert_eq!(rig.state("/d/c"), State::Converged);
        rig.drift("/d/c");
        let job = rig.claim(&["/d/c"]);
        assert_eq!(job.tasks[0].nearly_contested, round == 21);
        rig.settle(job, if round % 2 == 0 { repaired } else { undone_at_once });
    }
    rig
}

#[test]
fn repairs_that_are_undone_at_once_make_a_file_contested_and_keep_its_one_event() {
    let mut rig = contested();
    let lost_before_it_landed = |outcome: &mut Outcome| outcome.verdict = Verdict::Raced;
    for (rest, round) in [(1, undone_at_once as fn(&mut Outcome)), (2, lost_before_it_landed), (4, repaired)] {
        assert_eq!(rig.state("/d/c"), State::Contested);
        rig.drift("/d/c");
        rig.wait(rest - 1);
        rig.assert_no_repair();
        rig.wait(1);
        let job = rig.claim(&["/d/c"]);
        assert_eq!((job.tasks[0].fold, job.tasks[0].nearly_contested), (Some(1), false));
        rig.settle(job, round);
    }
}

#[test]
fn ten_repairs_in_a_row_that_are_undone_at_once_are_a_fight_however_slow_they_are() {
    let mut rig = Rig::converged();
    rig.drift("/d/c");
    for _ in 0..10 {
        assert_eq!(rig.state("/d/c"), State::Converged);
        rig.wait(20);
        rig.run(&["/d/c"], undone_at_once);
    }
    assert_eq!(rig.state("/d/c"), State::Contested);
    rig.assert_no_repair();
}

#[test]
fn a_pass_tries_a_contested_file_ten_times_and_never_takes_a_race_for_success() {
    let mut rig = contested();
    for attempt in 1..=10 {
        let mut job = rig.schedule.claim_in_order(&mut BTreeSet::from([rig.ix("/d/c")]), rig.now).unwrap();
        assert_eq!(job.tasks[0].is_last_try, attempt == 10);
        let mut outcomes = rig.outcomes(&mut job, undone_at_once);
        rig.schedule.settle(&job, &mut outcomes, rig.now);
        assert_eq!(outcomes[0].verdict, Verdict::Raced);
        // A repair between two tries does not start the count again.
        rig.wait(30);
        rig.run(&["/d/c"], undone_at_once);
    }
}

#[test]
fn a_failure_that_a_fight_follows_is_remembered_until_the_file_is_seen_in_order() {
    let mut rig = contested();
    rig.wait(30);
    rig.run(&["/d/c"], |outcome| outcome.verdict = failed());
    for (round, is_failing) in [(undone_at_once as fn(&mut Outcome), true), (repaired, true), (repaired, false)] {
        rig.wait(30);
        let job = rig.claim(&["/d/c"]);
        assert_eq!(job.tasks[0].failing.is_some(), is_failing);
        rig.settle(job, round);
        assert_eq!(rig.state("/d/c"), State::Contested);
    }
}

#[test]
fn keys_of_a_shared_world_stay_out_of_the_quick_lane_after_a_recovery() {
    let loaded = loaded();
    for (is_shared, lane) in [(false, Lane::Quick), (true, Lane::Slow)] {
        let mut schedule = Schedule::new(is_shared, HashMap::new(), HashSet::new());
        schedule.uninstall();
        let rig = Rig::new(&loaded, schedule);
        assert_eq!(rig.schedule.slots[rig.ix("k")].lane, lane);
    }
}

#[test]
fn suspects_run_alone_and_one_at_a_time() {
    let mut rig = Rig::converged();
    rig.schedule.suspects = ["file:/d/a", "file:/d/b"].map(str::to_owned).into();
    ["/d/a", "/d/b"].iter().for_each(|path| rig.drift(path));
    let first = rig.claim(&["/d/a"]);
    rig.assert_no_repair();
    rig.settle(first, |_| ());
    assert!(rig.claim(&["/d/b"]).tasks[0].is_suspect);
}

#[test]
fn whatever_happens_jobs_keep_out_of_each_others_way_and_no_drift_or_notification_is_lost() {
    let loaded = loaded();
    let nodes = &loaded.nodes;
    let mut jobs_seen = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new(&loaded, Schedule::default());
        let members: Vec<bool> = nodes.iter().map(|_| rng.usize(..6) == 0).collect();
        rig.schedule.install(loaded.clone(), Some(&members), &HashMap::new());
        let mut running: Vec<Job> = Vec::new();
        let mut needs_look = BTreeSet::new();
        for _ in 0..80 {
            match rng.usize(..5) {
                0 => {
                    let ix = rng.usize(..nodes.len());
                    nodes[ix].watches.iter().for_each(|subject| rig.schedule.touch(subject, rig.now));
                    needs_look.extend(nodes[ix].watches.first().map(|_| ix));
                }
                1 => rig.wait(rng.u64(..3)),
                2 if !running.is_empty() => {
                    rig.settle(running.swap_remove(rng.usize(..running.len())), |outcome| match rng.usize(..6) {
                        _ if outcome.task.blocked.is_some() => {}
                        0 => (outcome.verdict, outcome.effect) = (failed(), Effect::Attempted),
                        1 => outcome.verdict = Verdict::Raced,
                        2 if outcome.rendered.is_none() => outcome.value = new_value(&rng.u8(..3).to_string()),
                        2 | 3 => {
                            repaired(outcome);
                            needs_look.extend(&nodes[outcome.task.ix].notifies);
                        }
                        _ => {}
                    })
                }
                _ => {
                    let Some(job) = rig.schedule.claim_repairs(rig.now) else { continue };
                    let others: Vec<Ix> = running.iter().flat_map(|job| &job.tasks).map(|task| task.ix).collect();
                    for Task { ix, .. } in &job.tasks {
                        let is_active =
                            |other: &Ix| others.contains(other) || job.tasks.iter().any(|it| it.ix == *other);
                        let shares_lock =
                            |other: &Ix| nodes[*other].locks.iter().any(|it| nodes[*ix].locks.contains(it));
                        assert!(!members[*ix] && !others.contains(ix), "seed {seed}");
                        assert!(
                            !nodes[*ix].after.iter().any(is_active) && !others.iter().any(shares_lock),
                            "seed {seed}"
                        );
                        needs_look.remove(ix);
                    }
                    running.push(job);
                    jobs_seen += 1;
                }
            }
        }
        running.into_iter().for_each(|job| rig.settle(job, |_| ()));
        rig.schedule.end_transaction();
        for _ in 0..5 {
            rig.wait(400);
            while let Some(job) = rig.schedule.claim_repairs(rig.now) {
                rig.settle(job, |outcome| _ = needs_look.remove(&outcome.task.ix));
            }
        }
        assert!(needs_look.is_empty() && rig.schedule.is_idle() && !rig.schedule.has_work(), "seed {seed}");
        assert!(rig.schedule.states.troubled().next().is_none(), "seed {seed}");
        assert!(rig.schedule.slots.iter().all(|slot| slot.owed.is_none()), "seed {seed}");
        rig.passed();
        assert!(rig.schedule.trials.running().next().is_none(), "seed {seed}");
    }
    assert!(jobs_seen > 2000, "only {jobs_seen} jobs ran, so this proves little");
}
