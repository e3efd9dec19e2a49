//! `mount`: a file system that is mounted now and, through its line in `/etc/fstab`, at boot.
//!
//! It never formats, never hides what is in a mount point and never forces an unmount.

mod adopt;
mod options;
mod spec;
#[cfg(test)]
mod tests;
mod transition;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use self::transition::{Direction, Found, Goal, Transition};
use super::{Adopter, Applied, Cx, Item, Kind, Need, Purpose, Relations, Step, Thing, Undoing, path};
use crate::host::batch::{each, shared};
use crate::host::fs;
use crate::host::mounts::fstab::{self, Fstab, Lines};
use crate::host::mounts::{Entry, Mounter};
use crate::model::{Capabilities, Change, Description, Field, FieldError, Fields, KindSchema, Merging, Shape, Subject};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(90);
/// The package with the program that mounts each of these types.
const HELPERS: [(&str, &str); 6] = [
    ("nfs", "nfs-common"),
    ("nfs4", "nfs-common"),
    ("cifs", "cifs-utils"),
    ("smb3", "cifs-utils"),
    ("fuse.sshfs", "sshfs"),
    ("ntfs-3g", "ntfs-3g"),
];

pub struct Mount;

#[derive(Debug)]
pub struct Live {
    found: Found,
    goal: Goal,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Undo {
    before: Goal,
    /// What Holdfast mounts here, so that it is known even when its line in fstab has gone.
    ours: Option<Entry>,
}

impl Kind for Mount {
    /// `None` if it is declared absent.
    type Spec = Option<Entry>;
    type Live = Live;
    type Undo = Undo;

    const ADOPTER: Option<Adopter> = Some(adopt::adopt);
    const SCHEMA: &'static KindSchema = &KindSchema {
        kind: spec::KIND,
        section: "mounts",
        about: "File systems, mounted now and at boot.",
        name_is: "the absolute path of a mount point",
        shorthand: Some("device"),
        capabilities: Capabilities::NONE,
        canonical: spec::canonical,
        fields: &[
            Field::new("device", Shape::Text, "What to mount: UUID=…, LABEL=…, a path or SERVER:/PATH."),
            Field::new("type", Shape::Text, "The file system's type, or bind. By default `mount` finds it out."),
            Field::new("options", Shape::List, "Mount options, as a list or separated by commas."),
            Field::new("state", Shape::Keyword(&["mounted", "absent"]), "Whether it is mounted, as it is by default.")
                .merging(Merging::AgreeWithDefault("mounted")),
        ],
    };

    fn parse(&self, name: &str, fields: &Fields) -> Result<Self::Spec, Vec<FieldError>> {
        spec::parse(name, fields).map_err(|error| vec![error])
    }

    /// A mount makes its own parents. Waiting for a declared one would put it after the packages that fill it.
    fn relations(&self, name: &str, fields: &Fields) -> Result<Relations, Vec<FieldError>> {
        path::fixed(fields, &["state"])?;
        let mut relations = Relations {
            watches: vec![Subject::Mounts, Subject::path(fstab::PATH)],
            provides: vec![mount_at(Path::new(name))],
            needs: vec![Need::Thing(path::holder(fstab::PATH))],
            claims: vec![path::content_claim(fstab::PATH, Some("lines"))],
            locks: vec![fstab::PATH.into()],
            ..Relations::default()
        };
        if path::is_absent(fields) {
            return Ok(relations);
        }
        // So a directory that is declared at the same path, and all that is under it, waits for the mount.
        relations.provides.push(Thing::Path(name.into()));
        let mut needed: Vec<_> = Path::new(name).ancestors().skip(1).map(mount_at).collect();
        if let Some(device) = fields.text("device").and_then(|device| spec::device_path(device.trim())) {
            needed.extend(device.ancestors().map(mount_at));
            relations.watches.extend(device.starts_with("/dev").then(|| Subject::path(&device)));
            needed.push(Thing::Path(device));
        }
        let fstype = fields.text("type").unwrap_or_default().trim();
        let helpers = HELPERS.iter().filter(|(known, _)| fstype.eq_ignore_ascii_case(known));
        needed.extend(helpers.map(|(_, package)| Thing::package(package)));
        relations.needs.extend(needed.into_iter().map(Need::Thing));
        Ok(relations)
    }

    fn observe(&self, cx: &Cx, items: &[Item<Self::Spec>]) -> Vec<Result<Live>> {
        each(Fstab::read(), items, |fstab, item| {
            let lines = fstab.lines_for(item.name);
            let texts = item.spec.iter().map(|entry| spec::boot_line(item.name, entry, fstab)).collect();
            let mut goal = Goal {
                lines: Lines { texts, position: None },
                mounted: item.spec.clone(),
                immutable: item.spec.is_some(),
                missing: 0,
            };
            let found = Found::read(&mounter(cx, item.name, item.timeout), lines, &goal, None)?;
            // A directory that has nothing to do with a mount is left as it is.
            if item.spec.is_none() && found.row.is_none() && found.lines.texts.is_empty() {
                goal = found.as_goal();
            }
            Ok(Live { found, goal })
        })
    }

    fn diff(&self, _: &Item<Self::Spec>, live: &Live) -> Result<Option<Change>> {
        Ok(live.transition()?.change())
    }

    fn describe(&self, _: &Item<Self::Spec>, Live { found, .. }: &Live) -> Description {
        let state = if found.row.is_some() { "mounted" } else { "unmounted" };
        let mut description: Description = vec![("state".into(), state.into())];
        description.extend(found.row.iter().map(|row| ("type".into(), row.fstype.clone())));
        description.push(("at_boot".into(), (!found.lines.texts.is_empty()).to_string()));
        description
    }

    fn warnings(&self, item: &Item<Self::Spec>, live: &Live) -> Vec<String> {
        let is_open = item.spec.is_some() && live.found.point.immutable.is_none();
        let warning = "the bare mount point cannot be made immutable here, so files can be written to it while nothing is mounted";
        Vec::from_iter(is_open.then(|| warning.to_owned()))
    }

    fn capture(&self, cx: &Cx, item: &Item<Self::Spec>, live: &Live, change: &mut Change) -> Result<Undo> {
        change.irreversible = live.transition()?.loss(item.name);
        let device = item.spec.as_ref().and_then(|entry| spec::device_path(&entry.device));
        if let Some(device) = device.filter(|device| cx.planning && !live.found.is_goal && !device.exists())
            && !cx.site.provides_at_or_under(&device)
        {
            change.warnings.push("its device is not there now".into());
        }
        Ok(Undo { before: live.found.as_goal(), ours: item.spec.clone() })
    }

    fn apply(&self, cx: &Cx, steps: &[Step<Self::Spec, Live>]) -> Vec<Result<Applied>> {
        with_one_reload(steps, |Step { item, live }| {
            live.transition()?.carry_out(&mounter(cx, item.name, item.timeout))?;
            Ok(Applied::default())
        })
    }

    fn original(&self, spec: &Self::Spec, first: Option<Undo>, now: Undo) -> Option<Undo> {
        spec.as_ref().map(|_| Undo { before: first.map_or(now.before, |first| first.before), ours: now.ours })
    }

    fn plan_revert(&self, cx: &Cx, undoing: &Undoing<Undo>) -> Result<Option<Change>> {
        let found = found_for(cx, undoing)?;
        let transition = Transition::plan(&found, &undoing.undo.before, Direction::Back)?;
        let irreversible = transition.loss(undoing.name).filter(|_| undoing.purpose == Purpose::Drop);
        Ok(transition.change().map(|change| Change { irreversible, ..change }))
    }

    fn capture_drop(&self, cx: &Cx, undoing: &Undoing<Undo>, _: &Change) -> Result<Option<Undo>> {
        Ok(Some(Undo { before: found_for(cx, undoing)?.as_goal(), ours: undoing.undo.before.mounted.clone() }))
    }

    fn revert(&self, cx: &Cx, undoings: &[Undoing<Undo>]) -> Vec<Result<()>> {
        with_one_reload(undoings, |undoing| {
            let found = found_for(cx, undoing)?;
            let transition = Transition::plan(&found, &undoing.undo.before, Direction::Back)?;
            transition.carry_out(&mounter(cx, undoing.name, None))
        })
    }

    fn sweep(&self, _: &Cx, _: &str, _: &Undo) -> Result<()> {
        fs::sweep(Path::new(fstab::PATH))?;
        fstab::reload()
    }
}

impl Live {
    fn transition(&self) -> Result<Transition<'_>> {
        Transition::plan(&self.found, &self.goal, Direction::Forward)
    }
}

/// Makes each change, and then has systemd read fstab, which takes longer with every mount. If that fails, so do all.
fn with_one_reload<I, T>(items: &[I], change: impl Fn(&I) -> Result<T>) -> Vec<Result<T>> {
    let results: Vec<_> = items.iter().map(change).collect();
    let reloaded = fstab::reload();
    results.into_iter().map(|result| result.and_then(|done| shared(&reloaded).map(|()| done))).collect()
}

fn mount_at(path: &Path) -> Thing {
    path::mount_at(&path.to_string_lossy())
}

fn mounter<'a>(cx: &'a Cx, path: &'a str, timeout: Option<Duration>) -> Mounter<'a> {
    Mounter { path, timeout: timeout.unwrap_or(DEFAULT_TIMEOUT), cancel: cx.cancel }
}

fn found_for(cx: &Cx, Undoing { name, undo, .. }: &Undoing<Undo>) -> Result<Found> {
    Found::read(&mounter(cx, name, None), Fstab::read()?.lines_for(name), &undo.before, undo.ours.as_ref())
}
