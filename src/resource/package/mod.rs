//! A package of the host's package manager, with its version, its hold and the pin that keeps upgrades to that version.
//!
//! The undo data covers the package itself. What a change does to other packages is known only to the manager, which
//! records it and takes it back.

mod change;
mod deb;
mod runs;
mod spec;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use self::change::{difference, side_effects, with_forecast, with_pin};
use self::deb::Deb;
use self::runs::runs;
use self::spec::Spec;
use super::{
    AdoptedFields, Adopter, Adoption, Applied, Cx, Item, Kind, Need, Purpose, Relations, Step, Thing, TransactionStage,
    Undoing,
};
use crate::host::batch::{each, shared, spread};
use crate::host::packages::{Effect, Forecast, Goal, Installed, Order, Terms, backend, manager, pins};
use crate::model::{
    Cancel, Capabilities, Capability, Change, Consequence, Description, Field, FieldError, Fields, KindSchema, Shape,
    Subject,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);
/// A longer `timeout` counts as this, which a clock can still add to the present.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub struct Package;

#[derive(Debug)]
pub struct Live {
    found: Option<Installed>,
    /// The text of its pin.
    pin: Option<String>,
    /// The version of its `deb` was last supplied as another file.
    is_rebuilt: bool,
    /// Only worked out for a plan.
    forecast: Option<Forecast>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    installed: bool,
    /// The version that a change replaces or removes.
    version: Option<String>,
    /// There only if it is managed, or goes with the package.
    hold: Option<bool>,
    #[serde(default)]
    automatic: Option<bool>,
    /// The names and versions of the packages without which `version` cannot come back. Only undo data that Holdfast
    /// stored before the manager kept a record of its own has any.
    #[serde(default)]
    companions: Vec<(String, String)>,
    /// The text of its pin.
    #[serde(default)]
    pin: Option<String>,
}

impl Kind for Package {
    type Spec = Spec;
    type Live = Live;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt);
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: "package",
        section: "packages",
        about: "Packages, through apt.",
        name_is: "a package's name, with :ARCHITECTURE if need be",
        shorthand: None,
        capabilities: Capabilities {
            on_host: &[Capability::ManagesPackage, Capability::InstallsSoftware],
            ..Capabilities::NONE
        },
        canonical: |name| backend().canonical_name(name),
        fields: &[
            Field::presence("Whether it is installed; present by default."),
            Field::new("version", Shape::Text, "The exact version, or its start followed by *. Upgrades keep to it."),
            deb::DEB,
            deb::SHA256,
            Field::new("hold", Shape::Bool, "Whether upgrades leave it alone."),
            Field::new("recommends", Shape::Bool, "Whether what it recommends is installed with it."),
        ],
    };

    fn parse(&self, _: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let present = fields.text("state") != Some("absent");
        let version = fields.text("version").map(str::trim);
        if let Some(Err(advice)) = version.map(|version| backend().check_version(version)) {
            return Err(vec![FieldError::at("version", advice)]);
        }
        Ok(Spec {
            present,
            version: version.map(String::from),
            deb: Deb::parse(fields).map_err(|error| vec![error])?.filter(|_| present),
            hold: fields.bool("hold"),
            recommends: fields.bool("recommends"),
        })
    }

    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        let pin = (fields.has("version") || fields.has("deb")).then(|| Subject::path(pins::path(name)));
        Ok(Relations {
            watches: backend().databases().iter().map(Subject::path).chain(pin).collect(),
            provides: vec![Thing::package(name)],
            needs: backend().sources().iter().map(|place| Need::Under(place.into())).collect(),
            locks: vec!["packages".into()],
            ..Relations::default()
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Live>> {
        // One file that cannot be read spoils no other package.
        let identify = |item: &Item<Spec>| item.spec.identify(cx, item.name);
        let identified: Vec<_> = items.iter().map(identify).collect();
        let readable: Vec<_> =
            items.iter().zip(&identified).filter(|(_, it)| it.is_ok()).map(|(item, _)| item).collect();
        let mut lives = spread(observe(cx, &readable), readable.len()).into_iter();
        identified.into_iter().map(|it| it.and_then(|()| lives.next().context("it was not observed")?)).collect()
    }

    fn diff(&self, item: &Item<Spec>, live: &Live) -> Result<Option<Change>> {
        if let Some(found) = live.found.as_ref().filter(|found| item.spec.breaks_hold(found)) {
            bail!("it is on hold; declare `hold` to let Holdfast change it, or release the hold on {}", found.name);
        }
        if let Some(found) = live.found.as_ref().filter(|it| live.is_rebuilt && it.whole && !item.spec.moves(it)) {
            bail!("version {} is installed from another file; give the new `deb` a version of its own", found.version);
        }
        let change = difference(item.spec.goal(), live.found.as_ref());
        let change = change.map(|change| with_forecast(change, live.forecast.clone().unwrap_or_default()));
        Ok(with_pin(change, live.pin.as_deref(), item.spec.pin(item.name).as_deref()))
    }

    fn describe(&self, _: &Item<Spec>, live: &Live) -> Description {
        let Some(found) = &live.found else { return vec![("state".into(), "absent".into())] };
        let mut description: Description = vec![
            ("state".into(), if found.whole { "present" } else { "unfinished" }.into()),
            ("version".into(), found.version.clone()),
            ("hold".into(), found.held.to_string()),
        ];
        description.extend(found.automatic.then(|| ("automatic".into(), "true".into())));
        description
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        let Some(found) = &live.found else { return Ok(Undo { pin: live.pin.clone(), ..Undo::default() }) };
        let mut version = (found.whole && item.spec.moves(found)).then(|| found.version.clone());
        if version.is_some() && !manager()?.offers(found, &terms(cx, DEFAULT_TIMEOUT, false))? {
            change.irreversible.get_or_insert(format!("no source has version {} any more", found.version));
            version = None;
        }
        let hold = (item.spec.hold.is_some() || !item.spec.present).then_some(found.held);
        let (automatic, pin) = (Some(found.automatic), live.pin.clone());
        Ok(Undo { installed: true, version, hold, automatic, companions: Vec::new(), pin })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Live>]) -> Vec<Result<Applied>> {
        let items: Vec<_> = steps.iter().map(|step| &step.item).collect();
        let due =
            (0..steps.len()).filter(|at| difference(items[*at].spec.goal(), steps[*at].live.found.as_ref()).is_some());
        let mut results: Vec<Result<Vec<Effect>>> = steps.iter().map(|_| Ok(Vec::new())).collect();
        for run in runs(&items, due.collect()) {
            let fulfil = || -> Result<_> {
                let state_dir = cx.state_dir.context("packages cannot be changed without a state directory")?;
                let terms = terms(cx, longest(&items), items.iter().any(|item| item.judging));
                let (orders, terms) = run.prepare(cx, terms, state_dir)?;
                Ok(manager()?.fulfil(&orders, &terms))
            };
            for ((at, _), result) in run.items.iter().zip(spread(fulfil(), run.items.len())) {
                results[*at] = result.flatten();
            }
        }
        let finish = |(result, item): (Result<Vec<Effect>>, &Item<Spec>)| {
            let note = side_effects(&result?);
            pins::set(item.name, item.spec.pin(item.name).as_deref()).map(|()| Applied { note, output: None })
        };
        results.into_iter().zip(items).map(finish).collect()
    }

    /// A drop changes no version: going back to an old one could undo years of fixes.
    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        let first = first.as_ref().unwrap_or(&now);
        spec.present.then(|| Undo {
            installed: first.installed,
            hold: first.hold.or(now.hold),
            automatic: first.automatic.or(now.automatic),
            ..Undo::default()
        })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        Ok(plan_reverts(cx, std::slice::from_ref(undoing))?.pop().flatten())
    }

    fn plan_reverts(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<Option<Change>>> {
        spread(plan_reverts(cx, undoings), undoings.len())
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, change: &Change) -> Result<Option<Undo>> {
        let live = manager()?.installed(&[undoing.name], Duration::ZERO, cx.cancel)?.pop().flatten();
        let pin = pins::read(undoing.name)?;
        Ok(live.filter(|found| found.whole).map(|found| Undo {
            installed: true,
            version: Some(found.version).filter(|_| !found.stands_in && change.irreversible.is_none()),
            hold: Some(found.held),
            automatic: Some(found.automatic),
            companions: Vec::new(),
            pin,
        }))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let names: Vec<_> = undoings.iter().map(|undoing| undoing.name).collect();
        let is_drop = is_drop(undoings);
        let restore = || manager()?.restore(&names, &terms(cx, DEFAULT_TIMEOUT, false));
        let restored = if is_drop { Ok(()) } else { restore() };
        let found = match manager().and_then(|manager| manager.installed(&names, Duration::ZERO, cx.cancel)) {
            Ok(found) => found,
            failed => return each(failed, undoings, |_, _| Ok(())),
        };
        let goals: Vec<_> =
            undoings.iter().zip(&found).map(|(undoing, live)| way_back(undoing, live.as_ref())).collect();
        let mut orders = orders(&names, &goals);
        let moving = undoings
            .iter()
            .zip(&goals)
            .filter(|(_, goal)| matches!(goal, Some(Goal::Present { version: Some(_), .. })));
        for (name, version) in moving.flat_map(|(undoing, _)| &undoing.undo.companions) {
            if orders.iter().all(|order| order.name != name) {
                orders
                    .push(Order { name, goal: Goal::Present { version: Some(version), hold: None, automatic: None } });
            }
        }
        let mut results = fulfil(cx, &orders, DEFAULT_TIMEOUT, is_drop).into_iter();
        let own = |goal: &Option<Goal>| goal.and_then(|_| results.next()).map_or(Ok(()), |result| result.map(drop));
        let mut results: Vec<_> = goals.iter().map(own).collect();
        if restored.is_err() {
            // The failure counts against those that have left something on another package.
            let terms = terms(cx, DEFAULT_TIMEOUT, false);
            let left = manager().and_then(|manager| manager.forecast_restore(&names, &terms));
            for (position, result) in results.iter_mut().enumerate() {
                if result.is_ok() && !left.as_ref().is_ok_and(|left| left[position].effects.is_empty()) {
                    *result = shared(&restored);
                }
            }
        }
        // The pin of a package that could not be dropped stays with it.
        let pin = |(result, undoing): (Result<()>, &Undoing<Undo>)| match result {
            Err(error) if is_drop => Err(error),
            result => pins::set(undoing.name, undoing.undo.pin.as_deref()).and(result),
        };
        results.into_iter().zip(undoings).map(pin).collect()
    }

    fn sweep(&self, cx: &Cx, name: &str, _: &Undo) -> Result<()> {
        crate::host::fs::sweep(&pins::path(name))?;
        manager()?.sweep(DEFAULT_TIMEOUT, cx.cancel)
    }

    fn on_transaction(&self, cx: &Cx, stage: TransactionStage) -> Result<()> {
        let Some(state_dir) = cx.state_dir else { return Ok(()) };
        match stage {
            TransactionStage::Begun => backend().begin(state_dir, cx.cancel),
            TransactionStage::Committed => {
                supply_declared(cx, state_dir).and(backend().end(state_dir, true, cx.cancel))
            }
            TransactionStage::Undone => backend().end(state_dir, false, cx.cancel),
        }
    }

    fn supported(&self) -> Result<()> {
        manager().map(drop)
    }
}

fn longest(items: &[&Item<Spec>]) -> Duration {
    items
        .iter()
        .map(|item| item.timeout.unwrap_or(DEFAULT_TIMEOUT))
        .max()
        .unwrap_or(DEFAULT_TIMEOUT)
        .min(LONGEST_TIMEOUT)
}

fn terms<'a>(cx: &'a Cx, timeout: Duration, reversible: bool) -> Terms<'a> {
    let unknown = Goal::Present { version: None, hold: None, automatic: None };
    let declared = cx.site.of_kind(Package::SCHEMA.kind).into_iter().map(|(name, resource)| {
        let spec = resource.and_then(|resource| resource.spec::<Spec>());
        Order { name, goal: spec.filter(|spec| spec.identify(cx, name).is_ok()).map_or(unknown, Spec::goal) }
    });
    Terms {
        timeout,
        cancel: cx.cancel,
        declared: declared.collect(),
        services: cx.names_with(Capability::ManagesUnit),
        state_dir: cx.state_dir,
        reversible,
        files: Vec::new(),
        recommends: None,
    }
}

/// An order for each name that has a goal.
fn orders<'a>(names: &[&'a str], goals: &[Option<Goal<'a>>]) -> Vec<Order<'a>> {
    names.iter().zip(goals).filter_map(|(name, goal)| Some(Order { name, goal: (*goal)? })).collect()
}

/// A forecast for each name that has a goal.
fn forecasts(cx: &Cx, names: &[&str], goals: &[Option<Goal>]) -> Result<Vec<Option<Forecast>>> {
    let orders = orders(names, goals);
    let forecasts = if orders.is_empty() {
        Vec::new()
    } else {
        manager()?.forecast(&orders, &terms(cx, DEFAULT_TIMEOUT, false))?
    };
    let mut forecasts = forecasts.into_iter();
    Ok(goals.iter().map(|goal| goal.and_then(|_| forecasts.next())).collect())
}

fn fulfil(cx: &Cx, orders: &[Order], timeout: Duration, reversible: bool) -> Vec<Result<Vec<Effect>>> {
    match manager() {
        Ok(manager) if !orders.is_empty() => manager.fulfil(orders, &terms(cx, timeout, reversible)),
        other => each(other, orders, |_, _| Ok(Vec::new())),
    }
}

fn observe(cx: &Cx, items: &[&Item<Spec>]) -> Result<Vec<Live>> {
    let names: Vec<_> = items.iter().map(|item| item.name).collect();
    let patience = if cx.planning { Duration::ZERO } else { longest(items) };
    let mut lives = Vec::new();
    let mut due = Vec::new();
    for (item, mut found) in items.iter().zip(manager()?.installed(&names, patience, cx.cancel)?) {
        // Another package that provides the name does not keep this one from being absent, or stand for a file.
        found.take_if(|found| found.stands_in && (!item.spec.present || item.spec.deb.is_some()));
        let is_due = difference(item.spec.goal(), found.as_ref()).is_some()
            && !found.as_ref().is_some_and(|found| item.spec.breaks_hold(found));
        due.extend((cx.planning && is_due).then_some(lives.len()));
        let file = item.spec.deb.as_ref().map(|deb| deb.identify(item.name, cx.blobs)).transpose()?;
        let is_rebuilt = file.zip(cx.state_dir).is_some_and(|(file, state_dir)| file.has_namesake(state_dir));
        lives.push(Live { found, pin: pins::read(item.name)?, is_rebuilt, forecast: None });
    }
    for run in runs(items, due) {
        let scratch = tempfile::tempdir().context("cannot make a temporary directory")?;
        let (orders, terms) = run.prepare(cx, terms(cx, DEFAULT_TIMEOUT, false), scratch.path())?;
        for ((at, _), forecast) in run.items.iter().zip(manager()?.forecast(&orders, &terms)?) {
            lives[*at].forecast = Some(forecast);
        }
    }
    Ok(lives)
}

/// A `deb` whose version was installed already has had no `apply` to write it out, and a later rollback needs it.
fn supply_declared(cx: &Cx, state_dir: &Path) -> Result<()> {
    for (name, resource) in cx.site.of_kind(Package::SCHEMA.kind) {
        let Some(deb) = resource.and_then(|resource| resource.spec::<Spec>()?.deb.as_ref()) else { continue };
        if !deb.identify(name, cx.blobs)?.has_namesake(state_dir) {
            deb.supply(name, cx.blobs, state_dir)?;
        }
    }
    Ok(())
}

fn is_drop(undoings: &[Undoing<Undo>]) -> bool {
    undoings.iter().any(|undoing| undoing.purpose == Purpose::Drop)
}

fn plan_reverts(cx: &Cx, undoings: &[Undoing<Undo>]) -> Result<Vec<Option<Change>>> {
    let names: Vec<_> = undoings.iter().map(|undoing| undoing.name).collect();
    let found = manager()?.installed(&names, Duration::ZERO, cx.cancel)?;
    let goals: Vec<_> = undoings.iter().zip(&found).map(|(undoing, live)| way_back(undoing, live.as_ref())).collect();
    let is_drop = is_drop(undoings);
    let forecasts = if is_drop {
        forecasts(cx, &names, &goals)?.into_iter().map(Option::unwrap_or_default).collect()
    } else {
        manager()?.forecast_restore(&names, &terms(cx, DEFAULT_TIMEOUT, false))?
    };
    let plan = |((goal, live), forecast): ((Option<Goal>, Option<Installed>), Forecast)| {
        let has_traces = !forecast.effects.is_empty() || forecast.irreversible.is_some();
        let own = goal.and_then(|goal| difference(goal, live.as_ref()));
        let mut change = own.or_else(|| has_traces.then(|| Change::new("left as it is")))?;
        if forecast.needed_by.is_empty() {
            let others = forecast.effects.iter().filter(|effect| effect.to.is_none()).map(|effect| &effect.name);
            let going = live.iter().filter(|_| change.removes).map(|found| &found.name).chain(others);
            change.consequences =
                going.map(|name| Consequence::Ends { verb: "removes", program: name.clone() }).collect();
            return Some(with_forecast(change, forecast));
        }
        let stays = format!("it stays for as long as it is needed by {}", forecast.needed_by.join(", "));
        change.summary = "removed unless needed".into();
        change.irreversible = (!is_drop).then(|| stays.clone());
        change.warnings.push(stays);
        Some(change)
    };
    let with_its_pin = |(change, undoing): (Option<Change>, &Undoing<Undo>)| {
        Ok(with_pin(change, pins::read(undoing.name)?.as_deref(), undoing.undo.pin.as_deref()))
    };
    goals.into_iter().zip(found).zip(forecasts).map(plan).zip(undoings).map(with_its_pin).collect()
}

/// `None` if there is nothing to take back, or nothing that can be.
fn way_back<'a>(undoing: &'a Undoing<Undo>, live: Option<&Installed>) -> Option<Goal<'a>> {
    let Undo { installed, version, hold, automatic, .. } = &undoing.undo;
    let version = version.as_deref().filter(|_| undoing.purpose == Purpose::Rollback);
    let goal = match (installed, version) {
        (false, _) => Goal::Unneeded,
        (true, None) if live.is_none_or(|found| !found.whole) => return None,
        (true, _) => Goal::Present { version, hold: *hold, automatic: *automatic },
    };
    difference(goal, live).map(|_| goal)
}

/// Only a package that is held or pinned gets a `version`, so that the site does not undo security updates.
fn adopt(name: &str, adoption: &mut Adoption) -> Result<()> {
    let installed = manager()?.installed(&[name], Duration::ZERO, &Cancel::default())?.pop().flatten();
    let installed = installed.context("it is not installed")?;
    ensure!(installed.whole, "it is half installed; finish that first, as `dpkg --configure -a` does");
    let held = installed.held.then(|| AdoptedFields::default().text("version", &installed.version).plain("hold", true));
    let pin = pins::read(&installed.name)?;
    let pinned = pin.as_deref().and_then(pins::version_in).map(|it| AdoptedFields::default().text("version", it));
    adoption.declare(Package::SCHEMA.kind, &installed.name, pinned.or(held).unwrap_or_default());
    Ok(())
}
