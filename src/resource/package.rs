//! A package of the host's package manager, with its version and its hold.
//!
//! No package goes as a side effect unless the site declares it absent, so that every change can be taken back.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{Applied, Cx, Item, Kind, Need, Purpose, Relations, Step, Thing, Undoing};
use crate::host::batch::each;
use crate::host::packages::{self, Goal, Installed, Order, Terms, manager, version_matches};
use crate::model::{
    Capabilities, Capability, Change, Description, Field, FieldError, Fields, KindSchema, Shape, Subject,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct Package;

#[derive(Debug)]
pub struct Spec {
    present: bool,
    version: Option<String>,
    hold: Option<bool>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Undo {
    installed: bool,
    /// The version that a change replaces or removes.
    version: Option<String>,
    /// There only if it is managed, or goes with the package.
    hold: Option<bool>,
    /// The names and versions of the packages without which `version` cannot come back.
    #[serde(default)]
    companions: Vec<(String, String)>,
}

impl Kind for Package {
    type Spec = Spec;
    type Live = Option<Installed>;
    type Undo = Undo;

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
        canonical,
        fields: &[
            Field::presence("Whether it is installed; present by default."),
            Field::new("version", Shape::Text, "The exact version, or its start followed by *."),
            Field::new("hold", Shape::Bool, "Whether upgrades leave it alone."),
        ],
    };

    fn parse(&self, _: &str, fields: &Fields) -> Result<Spec, Vec<FieldError>> {
        let present = fields.text("state") != Some("absent");
        let version = fields.text("version").map(str::trim);
        if version.is_some_and(|version| !is_version(version)) {
            let message = "write a version as `apt-cache policy` prints it, such as 1.22.1-9, or its start and a *";
            return Err(vec![FieldError::at("version", message)]);
        }
        Ok(Spec { present, version: version.map(String::from), hold: fields.bool("hold") })
    }

    fn relations(&self, name: &str, _: &Fields) -> Result<Relations, Vec<FieldError>> {
        Ok(Relations {
            watches: packages::DATABASES.iter().map(Subject::path).collect(),
            provides: vec![Thing::package(name)],
            needs: packages::SOURCES.iter().map(|place| Need::Under(place.into())).collect(),
            locks: vec!["packages".into()],
            ..Relations::default()
        })
    }

    fn observe(&self, cx: &Cx, items: &[Item<Spec>]) -> Vec<Result<Self::Live>> {
        let names: Vec<_> = items.iter().map(|item| item.name).collect();
        let patience = if cx.planning { Duration::ZERO } else { longest(items.iter()) };
        let found = manager().and_then(|manager| manager.installed(&names, patience, cx.cancel));
        let numbered: Vec<_> = items.iter().enumerate().collect();
        each(found, &numbered, |found, (index, item)| {
            Ok(found[*index].clone().filter(|found| item.spec.present || is_itself(item.name, found)))
        })
    }

    fn diff(&self, item: &Item<Spec>, live: &Self::Live) -> Result<Option<Change>> {
        let spec = item.spec;
        if let Some(found) = live
            && found.held
            && spec.hold.is_none()
            && spec.moves(found)
        {
            bail!("it is on hold; declare `hold` to let Holdfast change it, or run `apt-mark unhold {}`", found.name);
        }
        Ok(difference(spec.goal(), live.as_ref()))
    }

    fn describe(&self, _: &Item<Spec>, live: &Self::Live) -> Description {
        let Some(found) = live else { return vec![("state".into(), "absent".into())] };
        vec![
            ("state".into(), if found.whole { "present" } else { "unfinished" }.into()),
            ("version".into(), found.version.clone()),
            ("hold".into(), found.held.to_string()),
        ]
    }

    fn capture(&self, cx: &Cx, item: &Item<Spec>, live: &Self::Live, change: &mut Change) -> Result<Undo> {
        let Some(found) = live else { return Ok(Undo::default()) };
        let mut version = (found.whole && item.spec.moves(found)).then(|| found.version.clone());
        let mut companions = Vec::new();
        if version.is_some() {
            if item.spec.present {
                companions = manager()?.companions(&found.name, cx.cancel)?;
            }
            change.irreversible = unobtainable(cx, found, &companions)?;
            version = version.filter(|_| change.irreversible.is_none());
        }
        let companions = companions.into_iter().map(|other| (other.name, other.version)).collect();
        let hold = (item.spec.hold.is_some() || !item.spec.present).then_some(found.held);
        Ok(Undo { installed: true, version, hold, companions })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Spec, Self::Live>]) -> Vec<Result<Applied>> {
        let orders: Vec<_> =
            steps.iter().map(|step| Order { name: step.item.name, goal: step.item.spec.goal() }).collect();
        let results = fulfil(cx, &orders, longest(steps.iter().map(|step| &step.item)), false);
        results.into_iter().map(|result| result.map(|()| Applied::default())).collect()
    }

    /// A drop changes no version: going back to an old one could undo years of fixes.
    fn original(&self, spec: &Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        let first = first.as_ref().unwrap_or(&now);
        spec.present.then(|| Undo { installed: first.installed, hold: first.hold.or(now.hold), ..Undo::default() })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let live = manager()?.installed(&[undoing.name], Duration::ZERO, cx.cancel)?.pop().flatten();
        let Some(goal) = way_back(undoing, live.as_ref()) else { return Ok(None) };
        let mut change = difference(goal, live.as_ref());
        if let (Goal::Unneeded, Some(found), Some(change)) = (goal, &live, &mut change)
            && found.whole
        {
            if undoing.purpose == Purpose::Drop {
                change.irreversible = unobtainable(cx, found, &[])?;
            }
            let dependents = manager()?.dependents(&found.name, cx.cancel)?;
            if !dependents.is_empty() {
                change.summary = "removed unless needed".into();
                change.warnings.push(format!("it stays for as long as it is needed by {}", dependents.join(", ")));
            }
        }
        Ok(change)
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, change: &Change) -> Result<Option<Undo>> {
        let live = manager()?.installed(&[undoing.name], Duration::ZERO, cx.cancel)?.pop().flatten();
        let live = live.filter(|found| found.whole && is_itself(undoing.name, found) && change.irreversible.is_none());
        Ok(live.map(|found| Undo {
            installed: true,
            version: Some(found.version),
            hold: Some(found.held),
            companions: Vec::new(),
        }))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        let names: Vec<_> = undoings.iter().map(|undoing| undoing.name).collect();
        let found = match manager().and_then(|manager| manager.installed(&names, Duration::ZERO, cx.cancel)) {
            Ok(found) => found,
            failed => return each(failed, undoings, |_, _| Ok(())),
        };
        let goals: Vec<_> =
            undoings.iter().zip(&found).map(|(undoing, live)| way_back(undoing, live.as_ref())).collect();
        let mut orders: Vec<_> =
            names.iter().zip(&goals).filter_map(|(name, goal)| Some(Order { name, goal: (*goal)? })).collect();
        let moving = undoings
            .iter()
            .zip(&goals)
            .filter(|(_, goal)| matches!(goal, Some(Goal::Present { version: Some(_), .. })));
        for (name, version) in moving.flat_map(|(undoing, _)| &undoing.undo.companions) {
            if orders.iter().all(|order| order.name != name) {
                orders.push(Order { name, goal: Goal::Present { version: Some(version), hold: None } });
            }
        }
        let reversible = undoings.iter().any(|undoing| undoing.purpose == Purpose::Drop);
        let mut results = fulfil(cx, &orders, DEFAULT_TIMEOUT, reversible).into_iter();
        goals.iter().map(|goal| goal.and_then(|_| results.next()).unwrap_or(Ok(()))).collect()
    }

    fn sweep(&self, cx: &Cx, _: &str, _: &Undo) -> Result<()> {
        manager()?.sweep(DEFAULT_TIMEOUT, cx.cancel)
    }

    fn supported(&self) -> Result<()> {
        manager().map(drop)
    }
}

impl Spec {
    fn goal(&self) -> Goal<'_> {
        if self.present { Goal::Present { version: self.version.as_deref(), hold: self.hold } } else { Goal::Absent }
    }

    /// It takes this version away.
    fn moves(&self, found: &Installed) -> bool {
        !self.present || self.version.as_deref().is_some_and(|version| !version_matches(version, &found.version))
    }
}

fn canonical(name: &str) -> Result<String, String> {
    let name = name.to_ascii_lowercase();
    let (bare, architecture) = name.split_once(':').unwrap_or((&name, "any"));
    // apt reads a final minus as an order to remove.
    let is_word = |word: &str, more: &str| {
        word.starts_with(|c: char| c.is_ascii_alphanumeric())
            && !word.ends_with('-')
            && word.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    if is_word(bare, "+.-_") && is_word(architecture, "-") {
        return Ok(name);
    }
    Err(format!(
        "{name:?} is not a package's name; use letters, digits, `+`, `.` and `-`, and put a version in `version`"
    ))
}

fn is_version(text: &str) -> bool {
    let stem = text.strip_suffix('*').unwrap_or(text);
    stem.starts_with(|c: char| c.is_ascii_digit())
        && !text.ends_with('-')
        && stem.chars().all(|c| c.is_ascii_alphanumeric() || ".+-~:".contains(c))
}

/// It is not another package that stands for the name.
fn is_itself(name: &str, found: &Installed) -> bool {
    found.name == name || name.split_once(':').is_some_and(|(bare, _)| found.name == bare)
}

fn longest<'a>(items: impl Iterator<Item = &'a Item<'a, Spec>>) -> Duration {
    items.map(|item| item.timeout.unwrap_or(DEFAULT_TIMEOUT)).max().unwrap_or(DEFAULT_TIMEOUT)
}

fn difference(goal: Goal, live: Option<&Installed>) -> Option<Change> {
    let had = live.map(|found| &found.version);
    let Goal::Present { version, hold } = goal else {
        return live.map(|_| Change::removal().delta("version", had, None::<&str>));
    };
    let mut change = Change::default();
    if version.is_some_and(|version| had.is_none_or(|had| !version_matches(version, had))) {
        change = change.delta("version", had, version);
    }
    let moved = !change.deltas.is_empty();
    if hold.is_some_and(|hold| hold != live.is_some_and(|found| found.held)) {
        change = change.delta("hold", live.map(|found| found.held), hold);
    }
    let summary = match live {
        None => "installed",
        Some(found) if !found.whole => "finished installing",
        Some(_) if moved => "changed version",
        Some(_) if change.deltas.is_empty() => return None,
        Some(_) if hold == Some(true) => "held",
        Some(_) => "released from hold",
    };
    Some(Change { summary: summary.into(), ..change })
}

/// `None` if there is nothing to take back, or nothing that can be.
fn way_back<'a>(undoing: &'a Undoing<Undo>, live: Option<&Installed>) -> Option<Goal<'a>> {
    let Undo { installed, version, hold, .. } = &undoing.undo;
    let version = version.as_deref().filter(|_| undoing.purpose == Purpose::Rollback);
    let goal = match (installed, version) {
        (false, _) => Goal::Unneeded,
        (true, None) if live.is_none_or(|found| !found.whole) => return None,
        (true, _) => Goal::Present { version, hold: *hold },
    };
    difference(goal, live).map(|_| goal)
}

/// Why this version could not be installed again, if it could not.
fn unobtainable(cx: &Cx, found: &Installed, companions: &[Installed]) -> Result<Option<String>> {
    if !manager()?.offers(found, cx.cancel)? {
        return Ok(Some(format!("no source has version {} any more", found.version)));
    }
    for other in companions {
        if !manager()?.offers(other, cx.cancel)? {
            return Ok(Some(format!("no source has version {} of {} any more", other.version, other.name)));
        }
    }
    Ok(None)
}

fn fulfil(cx: &Cx, orders: &[Order], timeout: Duration, reversible: bool) -> Vec<Result<()>> {
    let manager = match manager() {
        Ok(manager) if !orders.is_empty() => manager,
        other => return each(other, orders, |_, _| Ok(())),
    };
    let (mut staying, mut leaving) = (Vec::new(), Vec::new());
    for (name, resource) in cx.site.of_kind(Package::SCHEMA.kind) {
        let absent = resource.and_then(|resource| resource.spec::<Spec>()).is_some_and(|spec| !spec.present);
        if absent { leaving.push(name) } else { staying.push(name) }
    }
    let services = cx.names_with(Capability::ManagesUnit);
    manager.fulfil(orders, &Terms { timeout, cancel: cx.cancel, staying, leaving, services, reversible })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_never_an_option_a_pattern_a_file_or_an_order_to_remove() {
        for name in ["g++", "libc6:i386", "python3.11", "0ad"] {
            assert_eq!(canonical(name).unwrap(), name);
        }
        assert_eq!(canonical("NGINX").unwrap(), "nginx");
        for name in ["", "-y", "ssh-", "ssh:amd64-", "a*", "~i", "./a.deb", "a=1", "a/sid", "a b", "a\nb", "a'", "a:"] {
            assert!(canonical(name).is_err(), "{name:?}");
        }
    }

    #[test]
    fn a_version_is_exact_or_a_start() {
        assert!(["1.10", "1:2.3~rc1+deb12u1-9", "1.22.*", "1.2-*"].into_iter().all(is_version));
        assert!(!["", "latest", "*", "1-", ">=1", "1 2", "1*2"].into_iter().any(is_version));
        assert!(version_matches("1.22.*", "1.22.1-9") && version_matches("0:1.0", "1.0"));
        assert!(!version_matches("1.1", "1.10") && !version_matches("1.0", "1:1.0"));
    }
}
