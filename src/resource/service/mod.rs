//! A systemd unit: whether it runs, starts at boot or is masked, and what a notification does to it.

mod carry_out;
mod live;
mod name;
mod plan;
mod undo;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use self::carry_out::{Task, carry_out};
use self::live::{Boot, Live, Switches};
use self::plan::{Plan, Spec};
use self::undo::Undo;
use super::{
    AdoptedFields, Adopter, Adoption, Applied, Cx, Item, Kind, Need, Relations, Role, Step, Thing, Undoing, program,
};
use crate::host::batch::each;
use crate::host::process::Run;
use crate::host::systemd::{self, Job, Systemd, full_name};
use crate::host::{runtime_dirs, unit_files, unit_links};
use crate::model::{
    Capabilities, Capability, Change, Consequence, Description, Field, FieldError, Fields, KindSchema, Shape, Subject,
};

/// Above systemd's own default limits for a stop and a start together.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// How long a unit that somebody else is starting or stopping is given before it is judged as it is.
const PATIENCE: Duration = Duration::from_secs(10);

pub struct Service;

impl Kind for Service {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const ROLE: Role = Role::Process;
    const ADOPTER: Option<Adopter> = Some(adopt);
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
        let declared =
            if items.iter().any(|item| item.spec.wanted.enabled.is_some()) { switched(cx) } else { Vec::new() };
        each(Systemd::connect(), items, |systemd, item| {
            ensure!(!cx.cancel.is_cancelled(), "the work was cancelled");
            let unit = full_name(item.name);
            loop {
                let live = Live::read(systemd, &unit, &item.spec.wanted, &declared)?;
                if !live.unit.is_moving() || Instant::now() > deadline || !cx.cancel.sleep(Duration::from_millis(20)) {
                    return Ok(live);
                }
            }
        })
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        Ok(plan(item, live)?.change())
    }

    fn describe(&self, item: &Item<Spec>, live: &Live) -> Description {
        let state = if live.unit.is_active() { "running" } else { "stopped" };
        let mut description: Description = vec![("state".into(), state.into())];
        if item.spec.wanted.enabled.is_some() || item.spec.wanted.masked.is_some() {
            let state = match (live.file_state.as_deref(), live.boot) {
                (Some("generated" | "indirect"), Boot::Enabled) => "enabled",
                (state, _) => state.unwrap_or("not-found"),
            };
            description.push(("enabled".into(), state.into()));
        }
        description
    }

    fn warnings(&self, item: &Item<Spec>, live: &Live) -> Vec<String> {
        let cannot = item.spec.wanted.enabled == Some(false) && live.boot == Boot::Fixed;
        let warning = "it cannot be disabled, since other units decide whether it starts; `masked: true` keeps it off";
        Vec::from_iter(cannot.then(|| warning.to_owned()))
    }

    fn vet(&self, cx: &Cx, item: &Item<Spec>, live: &Live) -> Result<()> {
        let loads = plan(item, live)?.job.is_some_and(|job| job != Job::Stop);
        let Some(argv) = item.spec.validate.as_ref().filter(|_| loads) else { return Ok(()) };
        runtime_dirs::make_missing(&[item.name]);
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
        let plan = plan(item, live)?;
        let unit = full_name(item.name);
        let loses_name = plan.enable == Some(false) && unit != plan.id && unit_links::own(&unit).is_some();
        ensure!(
            !(loses_name && item.spec.wanted.running == Some(true)),
            "disabling {0} takes its alias {unit} away; declare it as {0}",
            plan.id
        );
        let job = plan.job;
        // A plan has not changed the files yet, so it cannot tell.
        if cx.planning && job == Some(Job::Reload) && has_files_in(cx, item.name) {
            change.summary.push_str(" (a restart, if its unit files change)");
        }
        let undo = Undo::capture(item, live, job)?;
        if !undo.also_stopped().is_empty() {
            change.warnings.push(format!("systemd also stops {}", undo.also_stopped().join(", ")));
        }
        Ok(undo)
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let task = |Step { item, live }: &Step<Spec, Live>| {
            let mut task = task(cx, item.name, plan(item, live)?, item.timeout.unwrap_or(DEFAULT_TIMEOUT));
            task.judging = item.judging;
            Ok(task)
        };
        let results = carry_out(steps.iter().map(task).collect(), cx.cancel);
        results.into_iter().map(|result| result.map(|note| Applied { note, output: None })).collect()
    }

    fn original(&self, _: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        Some(Undo::original(first, now))
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let plan = undo::way_back(undoing, &switched(cx))?;
        let stops = (plan.job == Some(Job::Stop)).then_some("stops");
        let disables = (plan.enable == Some(false) || plan.mask == Some(true)).then_some("disables");
        let consequences =
            Vec::from_iter(stops.or(disables).map(|verb| Consequence::Ends { verb, program: plan.id.clone() }));
        Ok(plan.change().map(|change| Change { consequences, ..change }))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let declared = switched(cx);
        let task = |undoing: &Undoing<Undo>| {
            Ok(task(cx, &undoing.undo.unit(undoing.name), undo::way_back(undoing, &declared)?, DEFAULT_TIMEOUT))
        };
        let results = carry_out(undoings.iter().map(task).collect(), cx.cancel);
        results
            .into_iter()
            .zip(undoings)
            .map(|(result, undoing)| result.and_then(|_| undo::finish(cx, undoing)))
            .collect()
    }

    fn notify_undeclared(&self, cx: &Cx, name: &str, undo: &Undo) -> Result<()> {
        let Some(spec) = undo.for_notifying() else { return Ok(()) };
        let unit = undo.unit(name);
        let live = Live::read(&Systemd::connect()?, &unit, &spec.wanted, &[])?;
        if live.is_missing() {
            return Ok(());
        }
        let task = Task::new(unit, plan::forward(&spec, &live, true, true)?, DEFAULT_TIMEOUT);
        carry_out(vec![Ok(task)], cx.cancel).remove(0).map(drop)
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

fn task(cx: &Cx, name: &str, plan: Plan, timeout: Duration) -> Task {
    let mut task = Task::new(full_name(name), plan, timeout);
    if task.plan.enable.is_some() {
        task.spared = live::reached_and_declared(&task.plan.id, &switched(cx));
        task.keeps_own_link = cx.site.provides_at_or_under(&unit_links::own_path(&task.plan.id));
    }
    task
}

/// The full names of the units whose `enabled` the site declares.
fn switched(cx: &Cx) -> Vec<String> {
    let declared = cx.site.of_kind(Service::SCHEMA.kind).into_iter();
    let specs = declared.filter_map(|(name, resource)| Some((name, resource?.spec::<Spec>()?)));
    specs.filter(|(_, spec)| spec.wanted.enabled.is_some()).map(|(name, _)| full_name(name)).collect()
}

fn has_files_in(cx: &Cx, name: &str) -> bool {
    unit_files::places(&full_name(name)).iter().any(|path| cx.site.provides_at_or_under(path))
}

/// `enabled` is left out where declaring it would change a link.
fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    ensure!(systemd::is_running(), "systemd is not running on this host");
    let all = Switches { running: Some(true), enabled: Some(true), masked: Some(true) };
    let live = Live::read(&Systemd::connect()?, &full_name(name), &all, &[])?;
    ensure!(!live.is_missing(), "systemd has no such unit");
    let mut fields = AdoptedFields::default();
    // A site cannot ask for a masked unit to run, nor for a template to run or stop.
    if !(live.is_masked() && live.unit.is_active() || name::is_template(name)) {
        fields = fields.plain("state", if live.unit.is_active() { "running" } else { "stopped" });
    }
    if live.is_masked() {
        fields = fields.plain("masked", true);
    } else if matches!(live.boot, Boot::Enabled | Boot::Disabled) {
        fields = fields.plain("enabled", live.is_enabled());
    }
    adoption.declare(Service::SCHEMA.kind, name, fields);
    Ok(())
}
