//! Carries out the plans for a batch of units: their files' links, one reload, the jobs, and a watch on what started.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};

use super::plan::Plan;
use crate::host::batch::{each, shared};
use crate::host::podman::{self, Podman};
use crate::host::systemd::{self, Job, Systemd, Unit};
use crate::host::unit_links::{self, Links};
use crate::host::{own_unit, unit_effects};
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
    /// Other units whose links enabling or disabling this one must leave as they are.
    pub spared: Vec<String>,
    /// The site declares the link by which systemd finds the unit's file, which `systemctl disable` would remove.
    pub keeps_own_link: bool,
}

impl Task {
    pub fn new(unit: String, plan: Plan, timeout: Duration) -> Self {
        Self { unit, plan, timeout, judging: true, spared: Vec::new(), keeps_own_link: false }
    }
}

/// One result per task, with a note for its event.
pub fn carry_out(mut tasks: Vec<Result<Task>>, cancel: &Cancel) -> Vec<Result<Option<String>>> {
    let systemd = match Systemd::connect() {
        Ok(systemd) => systemd,
        failed => return each(failed, &tasks, |_, _| Ok(None)),
    };
    let notes: Vec<_> = tasks.iter_mut().map(|task| spare_own_unit(task.as_mut().ok()?)).collect();
    advance(&mut tasks, |task| link(&systemd, task, cancel));
    if tasks.iter().flatten().any(|Task { plan, .. }| plan.reload || plan.changes_links()) {
        let reloaded = systemd.reload();
        advance(&mut tasks, |_| shared(&reloaded));
    }
    advance(&mut tasks, |task| restart_busy_socket(&systemd, task, cancel));
    run_jobs(&systemd, &mut tasks, cancel);
    let started = Instant::now();
    watch_over(&mut tasks, cancel);
    tracing::debug!("watched the units for {} ms", started.elapsed().as_millis());
    advance(&mut tasks, |task| look_at_container(task, cancel));
    tasks.into_iter().zip(notes).map(|(task, note)| task.map(|_| note)).collect()
}

/// Takes the next step for each task that has not failed.
fn advance(tasks: &mut [Result<Task>], mut step: impl FnMut(&mut Task) -> Result<()>) {
    for task in tasks {
        if let Some(Err(error)) = task.as_mut().ok().map(&mut step) {
            *task = Err(error);
        }
    }
}

fn spare_own_unit(task: &mut Task) -> Option<String> {
    task.plan.job.take_if(|job| *job == Job::Restart && own_unit::name() == Some(&task.plan.id))?;
    own_unit::owe_restart();
    Some("the agent restarts when it has finished what it is doing".into())
}

fn link(systemd: &Systemd, task: &Task, cancel: &Cancel) -> Result<()> {
    let Task { unit, plan, .. } = task;
    ensure!(plan.job != Some(Job::Stop) || own_unit::name() != Some(&plan.id), "the agent will not stop itself");
    if plan.mask == Some(false) {
        systemd.unmask(unit)?;
    }
    let has_file = || {
        anyhow::Ok(systemd.file_state(&plan.id)?.is_some() || unit_links::init_script_is_enabled(&plan.id).is_some())
    };
    if plan.enable == Some(true) && plan.relink.is_none() || plan.job == Some(Job::Start) {
        let known = plan.relink.is_some() || has_file()? || systemd.unit(unit)?.load != "not-found";
        ensure!(known, "systemd has no unit {unit}; declare its package or its unit file");
    }
    match (&plan.relink, plan.enable) {
        (Some((units, wanted)), _) => unit_links::replace(&unit_links::of(units), wanted)?,
        // `systemctl disable` refuses a unit with no file, and leaves its links.
        (None, Some(false)) if !has_file()? => {
            unit_links::replace(&unit_links::of(std::slice::from_ref(&plan.id)), &Links::new())?;
        }
        (None, Some(enabled)) => set_enabled(task, enabled, cancel)?,
        (None, None) => {}
    }
    if plan.mask == Some(true) {
        systemd.mask(&plan.id, plan.runtime_mask)?;
    }
    Ok(())
}

fn set_enabled(task: &Task, enabled: bool, cancel: &Cancel) -> Result<()> {
    let id = &task.plan.id;
    let spared_links = || {
        let mut links = unit_links::of(&task.spared);
        links.extend(unit_links::own(id).filter(|_| task.keeps_own_link));
        links
    };
    let before = spared_links();
    let outcome = unit_links::set_enabled(id, enabled, task.timeout, cancel);
    unit_links::replace(&spared_links(), &before).and(outcome)
}

/// systemd refuses to start a socket whose service is running, so that service is stopped meanwhile. It could not take
/// over the new socket anyway. The services that a socket starts for each connection are left alone.
fn restart_busy_socket(systemd: &Systemd, task: &mut Task, cancel: &Cancel) -> Result<()> {
    let id = &task.plan.id;
    if task.plan.job != Some(Job::Restart) || !id.ends_with(".socket") {
        return Ok(());
    }
    let mut services = systemd.unit(id)?.triggers;
    services.retain(|service| {
        service.contains('@') == id.contains('@')
            && own_unit::name() != Some(service)
            && systemd.unit(service).is_ok_and(|service| service.is_active())
    });
    if services.is_empty() {
        return Ok(());
    }
    let restarted = unit_effects::run(&services, Job::Stop, cancel)
        .and_then(|()| unit_effects::run(std::slice::from_ref(id), Job::Restart, cancel));
    let resumed = unit_effects::run(&services, Job::Start, cancel);
    restarted.and(resumed).map_err(|why| with_journal(&format!("{why:#}"), task, cancel))?;
    task.plan.job = Some(Job::Start);
    Ok(())
}

fn run_jobs(systemd: &Systemd, tasks: &mut [Result<Task>], cancel: &Cancel) {
    let jobs: Vec<_> =
        tasks.iter().flatten().filter_map(|task| Some((&*task.plan.id, task.plan.job?, task.timeout))).collect();
    if jobs.is_empty() {
        return;
    }
    let mut outcomes = match systemd.run(&jobs, cancel) {
        Ok(outcomes) => outcomes,
        failed => each(failed, &jobs, |_, _| Ok(())),
    }
    .into_iter();
    advance(tasks, |task| {
        let Some(verb) = task.plan.job.map(Job::verb) else { return Ok(()) };
        outcomes
            .next()
            .unwrap_or(Ok(()))
            .map_err(|why| with_journal(&format!("it did not {verb}: {why}"), task, cancel))
    });
}

/// Fails the tasks whose units do not last through their probation.
fn watch_over(tasks: &mut [Result<Task>], cancel: &Cancel) {
    let mut invocations = HashMap::new();
    let mut first_seen: Option<Instant> = None;
    loop {
        // The whole probation lies between two looks, however late either of them comes.
        let is_last_look = first_seen.is_some_and(|at| at.elapsed() >= PROBATION);
        let mut has_process = false;
        advance(tasks, |task| {
            if task.plan.job.is_none_or(|job| job == Job::Stop) {
                return Ok(());
            }
            // The job may have been the restart of the bus itself, so the connection is looked up each time.
            let unit = Systemd::connect()?.unit(&task.plan.id)?;
            let first_look = !invocations.contains_key(&task.unit);
            let same_run =
                *invocations.entry(task.unit.clone()).or_insert_with(|| unit.invocation.clone()) == unit.invocation;
            has_process |= unit.is_active() && unit.sub != "exited" && task.unit.ends_with(".service");
            let has_finished = task.plan.may_finish && unit.active == "inactive";
            if unit.is_active() && same_run || has_finished { Ok(()) } else { fell(task, &unit, first_look, cancel) }
        });
        first_seen.get_or_insert_with(Instant::now);
        if !has_process || tasks.iter().all(Result::is_err) || is_last_look || !cancel.sleep(GLANCE) {
            return;
        }
    }
}

/// The unit of a container that has ended stays active while podman clears up, which may outlast the probation.
fn look_at_container(task: &Task, cancel: &Cancel) -> Result<()> {
    let name = task.plan.id.strip_prefix(podman::UNIT_PREFIX).and_then(|rest| rest.strip_suffix(".service"));
    let Some(name) = name.filter(|_| task.plan.job.is_some_and(|job| job != Job::Stop)) else { return Ok(()) };
    if (Podman { timeout: task.timeout, cancel }).is_running(name)? {
        return Ok(());
    }
    fell(task, &Systemd::connect()?.unit(&task.plan.id)?, false, cancel)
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
    anyhow!("{}", format!("{headline}\n{}", systemd::journal(&task.plan.id, cancel)).trim_end())
}
