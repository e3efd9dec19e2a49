//! A systemd unit: whether it runs, starts at boot or is masked, and what a notification does to it.

mod carry_out;
mod name;
mod plan;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use self::carry_out::{Task, carry_out};
use self::plan::{Live, Plan, Spec, Switches};
use super::{Applied, Cx, Item, Kind, Need, Purpose, Relations, Role, Step, Thing, Undoing, program};
use crate::host::batch::each;
use crate::host::process::Run;
use crate::host::systemd::{self, Job, Systemd, Unit, full_name};
use crate::host::unit_files;
use crate::model::{
    Capabilities, Capability, Change, Description, Field, FieldError, Fields, KindSchema, Shape, Subject,
};

/// Above systemd's own default limits for a stop and a start together.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// How long a unit that somebody else is starting or stopping is given before it is judged as it is.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Service;

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    found: Switches,
    /// It was running, and was made to load files that are taken back with it.
    notified: bool,
    reloads: bool,
}

impl Kind for Service {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const ROLE: Role = Role::Process;
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "service",
        section: "services",
        about: "systemd units.",
        name_is: "a unit's name; .service may be left out",
        shorthand: None,
        capabilities: Capabilities { on_host: &[Capability::ManagesUnit], ..Capabilities::NONE },
        canonical: name::canonical,
        fields: &[
            Field::new("state", Shape::Keyword(&["running", "stopped"]), "Whether it runs now."),
            Field::new("enabled", Shape::Bool, "Whether it starts at boot."),
            Field::new("masked", Shape::Bool, "Whether nothing can start it."),
            Field::new(
                "on_notify",
                Shape::Keyword(&["restart", "reload"]),
                "What a notification does; restart by default.",
            ),
            Field::new("validate", Shape::Command, "Must succeed before the unit is started or notified."),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let running = fields.text("state").map(|state| state == "running");
        let wanted = Switches { running, enabled: fields.bool("enabled"), masked: fields.bool("masked") };
        if wanted.masked == Some(true) && (running == Some(true) || wanted.enabled == Some(true)) {
            return Err(vec![FieldError::at("masked", "a masked unit can be neither running nor enabled")]);
        }
        if running.is_some() && name::is_template(name) {
            return Err(vec![FieldError::at("state", "a template cannot run; name an instance, as in getty@tty1")]);
        }
        let mut errors = Vec::new();
        let validate = program::argv(fields, "validate", &mut errors);
        let reloads = fields.text("on_notify") == Some("reload");
        if errors.is_empty() { Ok(Spec { wanted, reloads, validate }) } else { Err(errors) }
    }

    fn relations(&self, name: &str, _: &Fields) -> Result<Relations, Vec<FieldError>> {
        let unit = full_name(name);
        let mut needs: Vec<_> = unit_files::places(&unit).into_iter().map(Need::NotifiedUnder).collect();
        needs.push(Need::Thing(Thing::package(name)));
        let provides = vec![Thing::unit(&unit)];
        Ok(Relations { watches: vec![Subject::Unit(unit.into())], provides, needs, ..Relations::default() })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        let deadline = Instant::now() + PATIENCE;
        each(Systemd::connect(), items, |systemd, item| {
            let unit = full_name(item.name);
            loop {
                let live = read(systemd, &unit, &item.spec.wanted)?;
                if !live.unit.is_moving() || Instant::now() > deadline || !cx.cancel.sleep(Duration::from_millis(20)) {
                    return Ok(live);
                }
            }
        })
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        Ok(plan(item, live)?.change(live))
    }

    fn describe(&self, item: &Item<Spec>, live: &Live) -> Description {
        let state = if live.unit.is_active() { "running" } else { "stopped" };
        let mut description: Description = vec![("state".into(), state.into())];
        if item.spec.wanted.enabled.is_some() || item.spec.wanted.masked.is_some() {
            description.push(("enabled".into(), live.file_state.clone().unwrap_or_else(|| "not-found".into())));
        }
        description
    }

    fn vet(&self, cx: &Cx, item: &Item<Spec>, live: &Live) -> Result<()> {
        let loads = plan(item, live)?.job.is_some_and(|job| job != Job::Stop);
        let Some(argv) = item.spec.validate.as_ref().filter(|_| loads) else { return Ok(()) };
        let finished =
            Run::new(argv, item.timeout.unwrap_or(DEFAULT_TIMEOUT)).finish(cx.cancel).context("`validate`")?;
        if finished.status.success() {
            Ok(())
        } else {
            Err(finished.failure("the unit was not touched, because `validate`"))
        }
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        let may_come = || has_files_in(cx, item.name) || cx.site_installs_software();
        if live.is_missing() && !change.summary.is_empty() && !may_come() {
            change.warnings.push("systemd has no such unit, and nothing in the site brings it".into());
        }
        let wanted = &item.spec.wanted;
        let found = Switches {
            running: wanted.running.and(Some(live.unit.is_active())),
            enabled: wanted.enabled.and(Some(live.is_enabled())),
            masked: wanted.masked.and(Some(live.is_masked())),
        };
        Ok(Undo { found, notified: item.notified && live.unit.is_active(), reloads: item.spec.reloads })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let task = |Step { item, live }: &Step<Spec, Live>| {
            let mut plan = plan(item, live)?;
            // systemd goes by timestamps, which say nothing after the clock has been set back.
            plan.reload |= item.notified && has_files_in(cx, item.name);
            let timeout = item.timeout.unwrap_or(DEFAULT_TIMEOUT);
            Ok(Task { unit: full_name(item.name), plan, timeout, judging: item.judging })
        };
        let results = carry_out(steps.iter().map(task).collect(), cx.cancel);
        results.into_iter().map(|result| result.map(|note| Applied { note, output: None })).collect()
    }

    fn original(&self, _: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        let first = first.map_or(now.found, |first| first.found);
        let found = Switches {
            running: first.running.or(now.found.running),
            enabled: first.enabled.or(now.found.enabled),
            masked: first.masked.or(now.found.masked),
        };
        Some(Undo { found, notified: true, ..now })
    }

    fn plan_revert(&self, _: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let (plan, live) = way_back(undoing)?;
        Ok(plan.change(&live))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let task = |undoing: &Undoing<Undo>| {
            let plan = way_back(undoing)?.0;
            Ok(Task { unit: full_name(undoing.name), plan, timeout: DEFAULT_TIMEOUT, judging: true })
        };
        carry_out(undoings.iter().map(task).collect(), cx.cancel).into_iter().map(|result| result.map(drop)).collect()
    }

    fn notify_undeclared(&self, cx: &Cx, name: &str, undo: &Undo) -> Result<()> {
        let (unit, wanted) = (full_name(name), Switches::default());
        let live = read(&Systemd::connect()?, &unit, &wanted)?;
        if !undo.notified || undo.found.running == Some(false) || live.is_missing() {
            return Ok(());
        }
        let plan = plan::forward(&Spec { wanted, reloads: undo.reloads, validate: None }, &live, true, true)?;
        carry_out(vec![Ok(Task { unit, plan, timeout: DEFAULT_TIMEOUT, judging: true })], cx.cancel).remove(0).map(drop)
    }

    fn stops_process(&self, spec: &Spec) -> bool {
        spec.wanted.running == Some(false)
    }

    fn supported(&self) -> Result<()> {
        ensure!(systemd::is_running(), "this host was not booted with systemd, which `services` needs");
        Ok(())
    }
}

fn plan(item: &Item<Spec>, live: &Live) -> Result<Plan> {
    plan::forward(item.spec, live, item.notified, item.judging)
}

fn has_files_in(cx: &Cx, name: &str) -> bool {
    unit_files::places(&full_name(name)).iter().any(|path| cx.site.provides_at_or_under(path))
}

fn read(systemd: &Systemd, name: &str, wanted: &Switches) -> Result<Live> {
    let is_template = name::is_template(name);
    let unit = if is_template { Unit { id: name.into(), ..Unit::default() } } else { systemd.unit(name)? };
    // This one question makes systemd search its directories, so it is only asked when the answer counts.
    let asks = is_template || wanted.enabled.is_some() || wanted.masked.is_some() || unit.load != "loaded";
    let file_state = if asks { systemd.file_state(&unit.id)? } else { None };
    let lost_drop_in = unit.stale && unit.drop_ins.iter().any(|path| !Path::exists(path));
    Ok(Live { unit, file_state, lost_drop_in })
}

fn way_back(undoing: &Undoing<Undo>) -> Result<(Plan, Live)> {
    let live = read(&Systemd::connect()?, &full_name(undoing.name), &undoing.undo.found)?;
    let mut plan = plan::back(&undoing.undo.found, &live);
    // What made it crash is still in place. It is notified once its files have been taken back too.
    if undoing.purpose == Purpose::Rollback && live.has_crashed() {
        plan.job = plan.job.filter(|job| *job != Job::Start);
    }
    Ok((plan, live))
}
