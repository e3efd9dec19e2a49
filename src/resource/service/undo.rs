//! How a unit was, and the way back to that.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::live::{Boot, Live, Switches};
use super::plan::{self, Plan, Spec};
use crate::host::systemd::{Job, Systemd, full_name};
use crate::host::unit_effects::States;
use crate::host::unit_links::{self, Links};
use crate::resource::{Cx, Item, Purpose, Undoing};

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    found: Switches,
    /// It was running, and was made to load files that are taken back with it.
    notified: bool,
    reloads: bool,
    /// Its main name, if the site knows it by an alias. Disabling a unit takes its aliases away.
    #[serde(default)]
    id: Option<String>,
    /// There if `enabled` is managed.
    #[serde(default)]
    enablement: Option<Enablement>,
    #[serde(default)]
    runtime_mask: bool,
    #[serde(default)]
    had_failed: bool,
    /// The other units that start or stop along with it.
    #[serde(default)]
    others: States,
}

#[derive(Debug, Serialize, Deserialize)]
struct Enablement {
    boot: Boot,
    /// The unit, and those that are enabled and disabled with it.
    units: Vec<String>,
    links: Links,
    /// It counted as disabled then, whatever its links.
    #[serde(default)]
    was_masked: bool,
}

impl Undo {
    /// `job` is what is about to be done to the unit.
    pub fn capture(item: &Item<Spec>, live: &Live, job: Option<Job>) -> Result<Self> {
        let wanted = &item.spec.wanted;
        let found = Switches {
            running: wanted.running.and(Some(live.unit.is_active())),
            enabled: wanted.enabled.and(Some(live.is_enabled())),
            masked: wanted.masked.and(Some(live.is_masked())),
        };
        let enablement = wanted.enabled.map(|_| {
            let units = unit_links::with_companions(&live.unit.id);
            Enablement { boot: live.boot, links: unit_links::of(&units), units, was_masked: live.is_masked() }
        });
        let others = match job {
            Some(job @ (Job::Start | Job::Stop)) => States::around(&Systemd::connect()?, &live.unit, job)?,
            _ => States::default(),
        };
        Ok(Self {
            found,
            notified: item.notified && live.unit.is_active(),
            reloads: item.spec.reloads,
            id: Some(live.unit.id.clone()).filter(|id| *id != full_name(item.name)),
            enablement,
            runtime_mask: live.file_state.as_deref() == Some("masked-runtime"),
            had_failed: live.unit.active == "failed",
            others,
        })
    }

    /// Each switch goes back to how it was when the site first declared it.
    pub fn original(first: Option<Self>, now: Self) -> Self {
        let now = Self { notified: true, others: States::default(), ..now };
        let Some(first) = first else { return now };
        Self {
            found: Switches {
                running: first.found.running.or(now.found.running),
                enabled: first.found.enabled.or(now.found.enabled),
                masked: first.found.masked.or(now.found.masked),
            },
            id: first.id.or(now.id),
            enablement: if first.found.enabled.is_some() { first.enablement } else { now.enablement },
            runtime_mask: if first.found.masked.is_some() { first.runtime_mask } else { now.runtime_mask },
            had_failed: first.had_failed,
            ..now
        }
    }

    /// The full name under which the unit can still be found.
    pub fn unit(&self, name: &str) -> String {
        self.id.clone().unwrap_or_else(|| full_name(name))
    }

    pub fn also_stopped(&self) -> &[String] {
        self.others.active()
    }

    /// A spec by which to notify the unit, if it runs on files that have been taken back.
    pub fn for_notifying(&self) -> Option<Spec> {
        let spec = Spec { wanted: Switches::default(), reloads: self.reloads, validate: None };
        (self.notified && self.found.running != Some(false)).then_some(spec)
    }
}

pub fn way_back(Undoing { name, undo, purpose, .. }: &Undoing<Undo>, declared: &[String]) -> Result<Plan> {
    let live = Live::read(&Systemd::connect()?, &undo.unit(name), &undo.found, declared)?;
    let mut plan = Plan { runtime_mask: undo.runtime_mask, ..plan::back(&undo.found, &live) };
    // What made it crash is still in place. It is notified once its files have been taken back too.
    if *purpose == Purpose::Rollback && live.has_crashed() {
        plan.job = plan.job.filter(|job| *job != Job::Start);
    }
    // By the time of a drop, an upgrade may have moved the unit's file. Then `systemctl` has to make new links.
    let is_usable = |it: &&Enablement| *purpose == Purpose::Rollback || unit_links::all_lead_somewhere(&it.links);
    if let Some(Enablement { boot, units, links, was_masked }) = undo.enablement.as_ref().filter(is_usable) {
        let is_due = unit_links::of(units) != *links
            && (*purpose == Purpose::Rollback || *boot != live.boot || plan.mask.is_some() || *was_masked);
        plan.relink = is_due.then(|| (units.clone(), links.clone()));
        plan.enable = undo.found.enabled.filter(|enabled| is_due && *enabled != live.is_enabled());
    }
    Ok(plan)
}

/// Clears the traces that are left once the plan of [`way_back`] is carried out.
pub fn finish(cx: &Cx, Undoing { name, undo, .. }: &Undoing<Undo>) -> Result<()> {
    if undo.found.running == Some(false) && !undo.had_failed {
        Systemd::connect()?.reset_failed(&undo.unit(name));
    }
    undo.others.put_back(cx.cancel)
}
