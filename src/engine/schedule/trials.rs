//! The trial of a new value.
//!
//! When a value that a resource reads has changed, the new rendering goes on the host and is on trial. It passes when
//! every receiver has taken its notification and every check has run since. If one of them fails, the rendering is
//! rejected, and the resource goes back to its last good one.

use std::collections::{BTreeMap, BTreeSet};

use super::job::{Outcome, Task, Value};
use crate::compile::Ix;
use crate::engine::loaded::Loaded;
use crate::engine::records::LastGood;
use crate::engine::verdict::Verdict;
use crate::model::Digest;

#[derive(Debug)]
enum Trial {
    /// The rendering is on the host.
    Running(Box<LastGood>),
    /// The rendering failed. The resource's next task stores that, and restores the last good one.
    Rejected {
        digest: Digest,
        reason: String,
        with_others: bool,
    },
    /// Several values were on trial when something failed, so this one is retried alone when its timer fires.
    AwaitsRetry,
    RetryDue,
}

#[derive(Default)]
pub struct Trials {
    values: BTreeMap<Ix, Trial>,
    /// Checks that have not started since the last rendering went on trial.
    checks_due: BTreeSet<Ix>,
    /// Checks whose failure was blamed on a rendering, and which therefore still count as working.
    checks_excused: BTreeSet<Ix>,
}

impl Trials {
    /// Carries everything over to a new graph. `earlier` gives the present position of each unchanged resource.
    pub fn install(&mut self, earlier: &[Option<Ix>]) {
        let mut old = std::mem::take(self);
        for (ix, at) in earlier.iter().enumerate().filter_map(|(ix, at)| Some((ix, (*at)?))) {
            self.values.extend(old.values.remove(&at).map(|trial| (ix, trial)));
            self.checks_due.extend(old.checks_due.contains(&at).then_some(ix));
            self.checks_excused.extend(old.checks_excused.contains(&at).then_some(ix));
        }
    }

    /// The resources whose rendering is on trial.
    pub fn running(&self) -> impl Iterator<Item = Ix> {
        self.values.iter().filter(|(_, trial)| matches!(trial, Trial::Running(_))).map(|(ix, _)| *ix)
    }

    pub fn is_running(&self, ix: Ix) -> bool {
        matches!(self.values.get(&ix), Some(Trial::Running(_)))
    }

    pub fn awaits_retry(&self, ix: Ix) -> bool {
        matches!(self.values.get(&ix), Some(Trial::AwaitsRetry | Trial::Rejected { with_others: true, .. }))
    }

    pub fn is_check_due(&self, ix: Ix) -> bool {
        self.checks_due.contains(&ix)
    }

    /// A resource's timer has fired. Gives `false` if its retry has to wait, because it would not be alone on trial.
    pub fn timer_fired(&mut self, ix: Ix) -> bool {
        if !matches!(self.values.get(&ix), Some(Trial::AwaitsRetry)) {
            return true;
        }
        let is_alone = !self.values.values().any(|trial| matches!(trial, Trial::Running(_) | Trial::RetryDue));
        self.values.extend(is_alone.then_some((ix, Trial::RetryDue)));
        is_alone
    }

    /// An operator has asked for every value to be tried again.
    pub fn forget_rejections(&mut self) {
        self.values.retain(|_, trial| matches!(trial, Trial::Running(_)));
    }

    /// Tells a task that is about to start what it has to do for a trial.
    pub fn hand_out(&mut self, task: &mut Task) {
        task.judges_a_value = self.checks_due.remove(&task.ix);
        let next = match self.values.remove(&task.ix) {
            Some(Trial::Rejected { digest, reason, with_others }) => {
                task.rejected = Some(Box::new((digest, reason)));
                with_others.then_some(Trial::AwaitsRetry)
            }
            Some(Trial::RetryDue) => {
                task.retry = true;
                None
            }
            other => other,
        };
        self.values.extend(next.map(|trial| (task.ix, trial)));
    }

    /// Starts, withdraws or rejects trials as this outcome calls for, and adds to `woken` whoever must then run.
    pub fn settle(&mut self, loaded: &Loaded, outcome: &Outcome, woken: &mut Vec<Ix>) {
        let ix = outcome.task.ix;
        let was_excused = self.checks_excused.remove(&ix);
        match (&outcome.verdict, &outcome.value) {
            (Verdict::Failed(reason), value) => {
                if let Value::Refused(digest) = *value {
                    self.values.insert(ix, Trial::Rejected { digest, reason: reason.clone(), with_others: false });
                    woken.push(ix);
                }
                self.blame(loaded, &outcome.task, was_excused, reason, woken);
            }
            (Verdict::Converged, Value::New { trial, .. }) => self.start(loaded, ix, trial, woken),
            (Verdict::Converged, _) => {
                // The value was withdrawn before it was judged, so the next verdict says nothing about it.
                let in_place = outcome.rendered.as_ref().map(|rendered| rendered.digest);
                if matches!(self.values.get(&ix), Some(Trial::Running(trial)) if Some(trial.rendered) != in_place) {
                    self.values.remove(&ix);
                }
            }
            _ => {}
        }
    }

    fn start(&mut self, loaded: &Loaded, ix: Ix, trial: &LastGood, woken: &mut Vec<Ix>) {
        match self.values.get(&ix) {
            Some(Trial::Running(running)) if **running == *trial => {}
            Some(Trial::Rejected { digest, .. }) if *digest == trial.rendered => {}
            _ => {
                self.values.insert(ix, Trial::Running(Box::new(trial.clone())));
                self.checks_due.extend(&loaded.checks);
                woken.extend(&loaded.checks);
            }
        }
    }

    /// Rejects the renderings that a failure speaks against: those that notified the failed resource, or all of them
    /// if it is a check that had been working.
    fn blame(&mut self, loaded: &Loaded, failed: &Task, was_excused: bool, reason: &str, woken: &mut Vec<Ix>) {
        let is_working_check = loaded.is_check(failed.ix) && (failed.failing.is_none() || was_excused);
        // A rendering landed while the check ran, so only its next run is about all that are on trial.
        let is_outdated = self.checks_due.contains(&failed.ix);
        let is_to_blame =
            |ix: &Ix| (is_working_check && !is_outdated) || loaded.nodes[*ix].notifies.contains(&failed.ix);
        let blamed: Vec<Ix> = self.running().filter(is_to_blame).collect();
        for ix in &blamed {
            let Some(Trial::Running(trial)) = self.values.remove(ix) else { continue };
            let reason = format!("{} failed with the new value: {reason}", loaded.nodes[failed.ix].id);
            self.values.insert(*ix, Trial::Rejected { digest: trial.rendered, reason, with_others: blamed.len() > 1 });
            woken.extend([*ix, failed.ix]);
        }
        if is_working_check && !blamed.is_empty() {
            self.checks_due.insert(failed.ix);
        }
        if is_working_check && (self.checks_due.contains(&failed.ix) || (failed.judges_a_value && was_excused)) {
            self.checks_excused.insert(failed.ix);
        }
    }

    /// Ends the trials that have passed, unless a check has yet to run. No check may be running.
    pub fn take_passed(&mut self, is_delivered: impl Fn(Ix) -> bool) -> Vec<(Ix, LastGood)> {
        let all_checked = self.checks_due.is_empty();
        let has_passed =
            |ix: &Ix, trial: &mut Trial| all_checked && matches!(trial, Trial::Running(_)) && is_delivered(*ix);
        let passed = self.values.extract_if(.., has_passed);
        passed
            .filter_map(|(ix, trial)| if let Trial::Running(good) = trial { Some((ix, *good)) } else { None })
            .collect()
    }
}
