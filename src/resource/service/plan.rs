//! What is to be done to a unit. Pure.

use anyhow::{Result, ensure};

use super::live::{Boot, Live, Switches};
use crate::host::systemd::Job;
use crate::host::unit_links::Links;
use crate::model::Change;

#[derive(Debug)]
pub struct Spec {
    pub wanted: Switches,
    pub reloads: bool,
    pub validate: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// The unit's main name, which is the only one that can be enabled.
    pub id: String,
    pub mask: Option<bool>,
    /// The mask is to last only until the next boot.
    pub runtime_mask: bool,
    pub enable: Option<bool>,
    /// Some units, and all the links to them that there are to be. A revert sets them itself, in place of `enable`.
    pub relink: Option<(Vec<String>, Links)>,
    /// systemd reads its unit files again first.
    pub reload: bool,
    pub job: Option<Job>,
    /// It need not stay active after the job, as a oneshot unit does not.
    pub may_finish: bool,
}

pub fn forward(spec: &Spec, live: &Live, notified: bool, judging: bool) -> Result<Plan> {
    let Switches { running, enabled, masked } = spec.wanted;
    let to_be_used = running == Some(true) && !live.unit.is_active() || enabled == Some(true);
    ensure!(
        !(to_be_used && live.is_masked() && masked.is_none()),
        "it is masked; declare `masked: false` to undo that"
    );
    let mut plan = switch(&spec.wanted, live);
    // A drop-in that has left the site is no longer there to send its notification.
    let notified = notified || (judging && live.lost_drop_in);
    if notified && plan.job.is_none() && running != Some(false) && !masked.unwrap_or(live.is_masked()) {
        plan.job = match live.unit.is_active() {
            // A reload leaves the process with the limits, environment and command line that it was started with.
            true if spec.reloads && live.unit.can_reload && !live.outdated && !live.lost_drop_in => Some(Job::Reload),
            true => Some(Job::Restart),
            false => live.has_crashed().then_some(Job::Restart),
        };
        plan.may_finish = running.is_none() && live.has_crashed();
    }
    // systemd may get there first, with the files that it read before, and then a start would do nothing.
    if plan.job == Some(Job::Start) && live.awaits_restart() && (notified || live.unit.stale || live.outdated) {
        plan.job = Some(Job::Restart);
    }
    plan.reload = (live.unit.stale || live.is_missing()) && plan.is_something() || live.unit.stale && notified;
    Ok(plan)
}

/// A unit that has gone or been masked since is not brought back.
pub fn back(before: &Switches, live: &Live) -> Plan {
    let mut plan = switch(before, live);
    if live.is_missing() || before.masked.unwrap_or(live.is_masked()) {
        plan.enable = plan.enable.filter(|enable| !enable);
        plan.job = plan.job.filter(|job| *job == Job::Stop);
    }
    plan.reload = live.unit.stale && plan.is_something();
    plan
}

fn switch(wanted: &Switches, live: &Live) -> Plan {
    let job = match wanted.running {
        Some(true) if !live.unit.is_active() => Some(Job::Start),
        Some(false) if !live.unit.is_down() => Some(Job::Stop),
        _ => None,
    };
    let mask = wanted.masked.filter(|masked| *masked != live.is_masked());
    // A mask hides whether the unit is enabled.
    let differs = |enabled: bool| match live.boot {
        Boot::Enabled => !enabled,
        Boot::Disabled => enabled,
        Boot::Partly => true,
        Boot::Fixed => false,
    };
    let enable = wanted.enabled.filter(|enabled| mask == Some(false) || differs(*enabled));
    Plan { id: live.unit.id.clone(), mask, enable, job, ..Plan::default() }
}

impl Plan {
    fn is_something(&self) -> bool {
        self.changes_links() || self.job.is_some()
    }

    pub fn changes_links(&self) -> bool {
        self.mask.is_some() || self.enable.is_some() || self.relink.is_some()
    }

    pub fn change(&self) -> Option<Change> {
        let mut change = Change::default();
        let mut words = Vec::new();
        if let Some(masked) = self.mask {
            words.push(if masked { "masked" } else { "unmasked" });
            change = change.delta("masked", Some(!masked), Some(masked));
        }
        if let Some(enabled) = self.enable {
            words.push(if enabled { "enabled" } else { "disabled" });
            change = change.delta("enabled", Some(!enabled), Some(enabled));
        } else if self.relink.is_some() {
            words.push("had its links put back");
        }
        let (word, states) = match self.job {
            Some(Job::Start) => (Some("started"), Some(("stopped", "running"))),
            Some(Job::Stop) => (Some("stopped"), Some(("running", "stopped"))),
            Some(Job::Restart) => (Some("restarted"), None),
            Some(Job::Reload) => (Some("reloaded"), None),
            None => ((self.reload && words.is_empty()).then_some("had systemd read its files again"), None),
        };
        words.extend(word);
        if let Some((from, to)) = states {
            change = change.delta("state", Some(from), Some(to));
        }
        (!words.is_empty()).then(|| Change { summary: words.join(" and "), ..change })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::systemd::Unit;

    fn live(active: &str, file_state: &str) -> Live {
        let unit = Unit { load: "loaded".into(), active: active.into(), can_reload: true, ..Unit::default() };
        Live { unit, file_state: Some(file_state.into()), ..Live::default() }
    }

    #[test]
    fn a_unit_that_systemd_is_about_to_start_on_its_old_files_is_restarted() {
        let wanted = Switches { running: Some(true), ..Switches::default() };
        let (spec, mut looping) = (Spec { wanted, reloads: true, validate: None }, live("activating", "enabled"));
        looping.unit.sub = "auto-restart".into();
        let job = |notified| forward(&spec, &looping, notified, false).unwrap().job;
        assert_eq!((job(true), job(false)), (Some(Job::Restart), Some(Job::Start)));
    }

    fn spec(running: Option<bool>, enabled: Option<bool>) -> Spec {
        Spec { wanted: Switches { running, enabled, masked: None }, reloads: false, validate: None }
    }

    #[test]
    fn a_notification_restarts_only_what_runs_or_has_crashed() {
        for (running, active, job) in [
            (Some(true), "active", Some(Job::Restart)),
            (Some(true), "inactive", Some(Job::Start)),
            (Some(false), "active", Some(Job::Stop)),
            (Some(false), "inactive", None),
            (Some(false), "failed", None),
            (None, "active", Some(Job::Restart)),
            (None, "inactive", None),
            (None, "failed", Some(Job::Restart)),
        ] {
            let plan = forward(&spec(running, None), &live(active, "enabled"), true, true).unwrap();
            assert_eq!(plan.job, job, "{running:?} {active}");
        }
    }

    #[test]
    fn a_unit_is_enabled_or_disabled_whenever_systemctl_would_change_it() {
        for (boot, enables, disables) in [
            (Boot::Enabled, false, true),
            (Boot::Partly, true, true),
            (Boot::Disabled, true, false),
            (Boot::Fixed, false, false),
        ] {
            let live = Live { boot, ..live("active", "indirect") };
            let acts = |enabled| forward(&spec(None, Some(enabled)), &live, false, true).unwrap().enable.is_some();
            assert_eq!((acts(true), acts(false)), (enables, disables), "{boot:?}");
        }
    }

    #[test]
    fn a_mask_that_the_site_does_not_mention_is_not_lifted() {
        let error = forward(&spec(Some(true), None), &live("inactive", "masked"), false, true).unwrap_err();
        assert!(error.to_string().contains("masked: false"));
    }
}
