//! Which of a node's causes leads, and the words for it. All of it is pure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use indicatif::HumanCount;

use super::{Account, Cause, Level, Situation, Status, causes};
use crate::model::{RevisionNo, State};

/// What the stored revisions add to a status.
#[derive(Default)]
pub(super) struct Past {
    /// Revisions that are not in force, because they failed or were rolled back.
    pub setbacks: Vec<Cause>,
    /// The revision in force failed, and what had landed was kept.
    pub was_kept: bool,
    pub way_back: Option<RevisionNo>,
}

impl Account {
    pub(super) fn of(status: &Status, past: Past) -> Self {
        let causes = in_order(causes::gather(status, past.setbacks));
        let situation = leading(status, &causes);
        let counts = status.counts;
        let in_trouble = counts.total - counts.converged - counts.suspended - counts.pending;
        let kept = if past.was_kept { " although it failed" } else { "" };
        let failure = causes.iter().find(|cause| cause.level == Level::Bad);
        let mut headline = phrase(situation, status, causes.iter().find(|cause| cause.situation == situation));
        // A revision that is not committed yet leads, and must not hide a failure.
        if let Some(failure) = failure.filter(|_| situation.level() < Level::Bad) {
            headline = format!("{headline}, and {}", phrase(failure.situation, status, Some(failure)));
        }
        headline[..1].make_ascii_uppercase();
        Self {
            level: failure.map_or(situation.level(), |failure| failure.level),
            situation,
            headline,
            detail: match (status.applying, status.revision) {
                (Some(revision), _) => format!("Revision {revision} is not committed yet, and {}.", resources(status)),
                (None, Some(revision)) => format!("Revision {revision} is in force{kept}, and {}.", resources(status)),
                (None, None) => "No revision is in force.".to_owned(),
            },
            more: in_trouble.saturating_sub(causes.iter().filter(|cause| cause.id.is_some()).count()),
            causes,
            way_back: past.way_back,
        }
    }
}

impl Status {
    /// An agent of an earlier version gives no account, so one is made from the rest of its status.
    pub fn with_account(mut self) -> Self {
        if self.account.headline.is_empty() {
            self.account = Account::of(&self, Past::default());
        }
        self
    }
}

/// Causes of one situation stay together, in the order given.
fn in_order(mut causes: Vec<Cause>) -> Vec<Cause> {
    let mut newest = BTreeMap::new();
    for cause in causes.iter().filter(|cause| cause.level == Level::Bad) {
        let since = newest.entry(cause.situation).or_insert(cause.since);
        *since = cause.since.max(*since);
    }
    causes.sort_by_key(|cause| {
        (cause.situation.min(Situation::Applying), Reverse(newest.get(&cause.situation).copied()), cause.situation)
    });
    causes
}

fn leading(status: &Status, causes: &[Cause]) -> Situation {
    let is_settled = status.ready && status.delivery.state == "applied";
    let states = [
        (Situation::Applying, status.applying.is_some()),
        (Situation::NoSite, status.revision.is_none()),
        (Situation::Paused, status.pauses.iter().any(|pause| pause.id.is_none())),
        (Situation::Converging, !is_settled),
        (Situation::Note, !status.pauses.is_empty()),
    ];
    let holding = states.into_iter().filter_map(|(situation, holds)| holds.then_some(situation));
    holding.chain(causes.first().map(|cause| cause.situation)).min().unwrap_or(Situation::Well)
}

/// `cause` is the first one of that situation, if it has any.
fn phrase(situation: Situation, status: &Status, cause: Option<&Cause>) -> String {
    let revision = |number: Option<RevisionNo>| number.map_or("a revision".to_owned(), |it| format!("revision {it}"));
    let its_revision = revision(cause.and_then(|cause| cause.revision).or(status.revision));
    let is_earlier = cause.is_some_and(|cause| cause.revision.is_some() && cause.revision < status.revision);
    let failed_checks = status.checks.iter().filter(|check| check.state == State::Failed).count();
    match situation {
        Situation::Database => "the database needs attention".into(),
        Situation::AwaitsConfirmation => format!("{its_revision} awaits confirmation"),
        Situation::AwaitsLifeline => format!("{its_revision} waits until the node reaches its source"),
        Situation::AwaitsWindow => "a newer site waits for the window".into(),
        Situation::Applying => format!("applying {}", revision(status.applying)),
        Situation::RolledBack | Situation::RevisionFailed if is_earlier => {
            format!("the rollback to {its_revision} failed")
        }
        Situation::RolledBack => format!("{} was rolled back", revision(status.delivery.revision)),
        Situation::RevisionFailed => format!("{its_revision} failed"),
        Situation::SiteRefused => "the site was not taken".into(),
        Situation::Failed if failed_checks == status.counts.failed => {
            format!("{} failed", count(failed_checks, "check"))
        }
        Situation::Failed => format!("{} failed", count(status.counts.failed, "resource")),
        Situation::Contested => "something else keeps changing the host".into(),
        Situation::ProvisionerFailed => "a provisioner failed".into(),
        Situation::JobFailed => "a scheduled job failed".into(),
        Situation::DeliveryFailed => format!("the delivery of {its_revision} failed"),
        Situation::NoSite => "waiting for a site".into(),
        Situation::Skipped => format!("{} skipped", count(status.counts.skipped, "resource")),
        Situation::Waiting => "waiting for a value".into(),
        Situation::Paused => "paused".into(),
        Situation::Drifted => "the host has drifted".into(),
        Situation::RolledBackByHand => format!("rolled back by hand to {}", revision(status.revision)),
        Situation::Rejected => "the site is not in force".into(),
        Situation::Holding => "a newer site is not taken yet".into(),
        Situation::AwaitsProvisioner => "waiting for a provisioner".into(),
        Situation::Undelivered => format!("{its_revision} is overdue"),
        Situation::Undropped => "something that left the site is still on the host".into(),
        Situation::FetchFailed => "the site cannot be fetched".into(),
        Situation::EtcdUnreachable => "out of touch with etcd".into(),
        Situation::MirrorFailed => "the git mirror is behind".into(),
        Situation::PushFailed => "the node's report cannot be pushed".into(),
        Situation::Converging => "converging".into(),
        Situation::Note => "converged, with something to note".into(),
        Situation::Well => "all is well".to_owned(),
    }
}

fn count(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number as u64), if number == 1 { "" } else { "s" })
}

fn resources(status: &Status) -> String {
    let (total, well) = (status.counts.total, status.counts.converged + status.counts.suspended);
    match (total, well) {
        (0, _) => "it declares nothing".to_owned(),
        (1, 1) => "its one resource is as declared".to_owned(),
        (1, _) => "its one resource is not as declared".to_owned(),
        _ if well == total => format!("all {} are as declared", count(total, "resource")),
        (_, 1) => format!("1 of {} is as declared", count(total, "resource")),
        _ => format!("{} of {} are as declared", HumanCount(well as u64), count(total, "resource")),
    }
}
