//! Carries out the plans for a batch of units: their files' links, one reload, the jobs, and a watch on what started.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::plan::Plan;
use crate::host::batch::{each, shared};
use crate::host::own_unit;
use crate::host::systemd::{self, Job, Systemd, Unit};
use crate::model::Cancel;
use crate::resource::Raced;

/// How long a process must stay up. systemd calls most starts done before the program has read its configuration.
const PROBATION: Duration = Duration::from_secs(2);
const GLANCE: Duration = Duration::from_millis(100);

pub struct Task {
    pub unit: String,
    pub plan: Plan,
    pub timeout: Duration,
    pub judging: bool,
}

/// One result per task, with a note for its event.
pub fn carry_out(mut tasks: Vec<Result<Task>>, cancel: &Cancel) -> Vec<Result<Option<String>>> {
    let systemd = match Systemd::connect() {
        Ok(systemd) => systemd,
        failed => return each(failed, &tasks, |_, _| Ok(None)),
    };
    let notes: Vec<_> = tasks.iter_mut().map(|task| spare_own_unit(task.as_mut().ok()?)).collect();
    advance(&mut tasks, |task| link(&systemd, task));
    if tasks.iter().flatten().any(|Task { plan, .. }| plan.reload || plan.mask.is_some() || plan.enable.is_some()) {
        let reloaded = systemd.reload();
        advance(&mut tasks, |_| shared(&reloaded));
    }
    run_jobs(&systemd, &mut tasks, cancel);
    watch_over(&mut tasks, cancel);
    tasks.into_iter().zip(notes).map(|(task, note)| task.map(|_| note)).collect()
}

/// Takes the next step for each task that has not failed.
fn advance(tasks: &mut [Result<Task>], mut step: impl FnMut(&Task) -> Result<()>) {
    for task in tasks {
        if let Some(Err(error)) = task.as_ref().ok().map(&mut step) {
            *task = Err(error);
        }
    }
}

fn spare_own_unit(task: &mut Task) -> Option<String> {
    task.plan.job.take_if(|job| *job == Job::Restart && own_unit::name() == Some(&task.plan.id))?;
    own_unit::owe_restart();
    Some("the agent restarts when it has finished what it is doing".into())
}

fn link(systemd: &Systemd, Task { unit, plan, .. }: &Task) -> Result<()> {
    ensure!(plan.job != Some(Job::Stop) || own_unit::name() != Some(&plan.id), "the agent will not stop itself");
    if plan.mask == Some(false) {
        systemd.set_masked(unit, false)?;
    }
    if plan.enable == Some(true) || plan.job == Some(Job::Start) {
        let known = systemd.file_state(&plan.id)?.is_some() || systemd.unit(unit)?.load != "not-found";
        ensure!(known, "systemd has no unit {unit}; declare its package or its unit file");
    }
    if let Some(enabled) = plan.enable {
        systemd.set_enabled(&plan.id, enabled)?;
    }
    if plan.mask == Some(true) {
        systemd.set_masked(&plan.id, true)?;
    }
    Ok(())
}

fn run_jobs(systemd: &Systemd, tasks: &mut [Result<Task>], cancel: &Cancel) {
    let jobs: Vec<_> =
        tasks.iter().flatten().filter_map(|task| Some((&*task.unit, task.plan.job?, task.timeout))).collect();
    if jobs.is_empty() {
        return;
    }
    let mut outcomes = match systemd.run(&jobs, cancel) {
        Ok(outcomes) => outcomes,
        failed => each(failed, &jobs, |_, _| Ok(())),
    }
    .into_iter();
    advance(tasks, |task| {
        let verb = match task.plan.job {
            None => return Ok(()),
            Some(Job::Start) => "start",
            Some(Job::Stop) => "stop",
            Some(Job::Restart) => "restart",
            Some(Job::Reload) => "reload",
        };
        outcomes
            .next()
            .unwrap_or(Ok(()))
            .map_err(|why| with_journal(&format!("it did not {verb}: {why}"), task, cancel))
    });
}

/// Fails the tasks whose units do not last through their probation.
fn watch_over(tasks: &mut [Result<Task>], cancel: &Cancel) {
    let started = Instant::now();
    let mut invocations = HashMap::new();
    loop {
        let mut has_process = false;
        advance(tasks, |task| {
            if task.plan.job.is_none_or(|job| job == Job::Stop) {
                return Ok(());
            }
            // The job may have been the restart of the bus itself, so the connection is looked up each time.
            let unit = Systemd::connect()?.unit(&task.unit)?;
            let first_look = !invocations.contains_key(&task.unit);
            let same_run =
                *invocations.entry(task.unit.clone()).or_insert_with(|| unit.invocation.clone()) == unit.invocation;
            has_process |= unit.sub != "exited" && task.unit.ends_with(".service");
            if unit.is_active() && same_run { Ok(()) } else { fell(task, &unit, first_look, cancel) }
        });
        if !has_process || tasks.iter().all(Result::is_err) || started.elapsed() >= PROBATION || !cancel.sleep(GLANCE) {
            return;
        }
    }
}

fn fell(task: &Task, unit: &Unit, at_once: bool, cancel: &Cancel) -> Result<()> {
    // A clean stop during a repair is most likely somebody's next one, which is drift like the first.
    if !task.judging && !at_once && (unit.has_job || unit.active == "inactive") {
        bail!(Raced);
    }
    let headline = match unit.active.as_str() {
        "inactive" if at_once => {
            "it is not running after its start; a oneshot unit needs RemainAfterExit=yes, and every Condition must hold"
        }
        _ => "it started, but did not stay up",
    };
    Err(with_journal(headline, task, cancel))
}

fn with_journal(headline: &str, task: &Task, cancel: &Cancel) -> anyhow::Error {
    anyhow!("{}", format!("{headline}\n{}", systemd::journal(&task.unit, cancel)).trim_end())
}
