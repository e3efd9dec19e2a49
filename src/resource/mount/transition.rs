//! The way from how a mount point is to how it should be. Applying, rolling back and dropping all take it.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::options;
use crate::host::mounts::fstab::{self, Lines};
use crate::host::mounts::point::{self, Point};
use crate::host::mounts::table::{self, Row};
use crate::host::mounts::{Entry, Mounter};
use crate::model::Change;

const NOT_EMPTY: &str = "the mount point is not empty, and a mount would hide what is in it; move that away first";

/// How a mount point should be.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Goal {
    pub lines: Lines,
    pub mounted: Option<Entry>,
    pub immutable: bool,
    /// How many directories should not be there, from the mount point upwards.
    pub missing: usize,
}

#[derive(Debug)]
pub struct Found {
    pub lines: Lines,
    pub row: Option<Row>,
    /// The entry whose device is mounted, if it is one of those that were asked about.
    pub known_as: Option<Entry>,
    /// The goal's device is mounted.
    pub is_goal: bool,
    pub point: Point,
}

impl Found {
    /// `ours` is what Holdfast may have mounted here.
    pub fn read(mounter: &Mounter, lines: Lines, goal: &Goal, ours: Option<&Entry>) -> Result<Self> {
        let row = table::at(mounter.path)?;
        let point = point::read(Path::new(mounter.path), row.is_some())?;
        let is_mounted = |entry: Option<&Entry>| match entry.zip(row.as_ref()) {
            Some((entry, row)) if options::types_agree(&entry.fstype, &row.fstype) => mounter.has_mounted(entry),
            _ => Ok(false),
        };
        let is_goal = is_mounted(goal.mounted.as_ref())?;
        let listed = lines.entry();
        let known_as = if (is_goal && lines.texts == goal.lines.texts) || is_mounted(listed.as_ref())? {
            listed.or_else(|| goal.mounted.clone())
        } else if is_goal {
            let unlisted = |entry: &Entry| {
                let options = entry.options.iter().filter(|option| option.ends_with("bind")).cloned().collect();
                Entry { options, ..entry.clone() }
            };
            goal.mounted.as_ref().map(unlisted)
        } else if is_mounted(ours)? {
            ours.cloned()
        } else {
            None
        };
        Ok(Self { lines, row, known_as, is_goal, point })
    }

    /// What would mount the same again. There is none for a directory that was bound here by hand.
    fn mounted_entry(&self) -> Option<Entry> {
        let row = self.row.as_ref()?;
        let from_kernel = || {
            let options = row.options.iter().filter(|option| *option != "rw" && *option != "ro").cloned().collect();
            row.is_whole.then(|| Entry { device: row.source.clone(), fstype: row.fstype.clone(), options })
        };
        Some(options::as_mounted(self.known_as.clone().or_else(from_kernel)?, row))
    }

    /// The goal that leads back to this.
    pub fn as_goal(&self) -> Goal {
        Goal {
            lines: self.lines.clone(),
            mounted: self.mounted_entry(),
            immutable: self.point.immutable == Some(true),
            missing: self.point.missing,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    /// To what the site declares.
    Forward,
    /// To what was there before.
    Back,
}

pub struct Transition<'a> {
    found: &'a Found,
    goal: &'a Goal,
    direction: Direction,
    unmounts: bool,
    mounts: Option<&'a Entry>,
    remounts: Option<Entry>,
}

impl<'a> Transition<'a> {
    pub fn plan(found: &'a Found, goal: &'a Goal, direction: Direction) -> Result<Self> {
        let mut plan = Self { found, goal, direction, unmounts: false, mounts: None, remounts: None };
        match (&found.row, &goal.mounted) {
            (Some(row), Some(entry)) if found.is_goal => {
                ensure!(
                    direction == Direction::Back || !options::was_made_read_only(entry, row),
                    "the kernel has made it read-only, as it does after an error; see `dmesg`, and check the file system"
                );
                let replaced = found.known_as.as_ref().filter(|_| plan.changes_lines());
                plan.remounts = options::remount(entry, row, replaced);
            }
            (Some(row), Some(_)) if found.known_as.is_none() => {
                bail!("{} ({}) is mounted here, and is not in /etc/fstab; unmount it first", row.source, row.fstype)
            }
            (row, entry) => {
                // Going back leaves alone what somebody else has mounted since.
                plan.unmounts = row.is_some() && (direction == Direction::Forward || found.known_as.is_some());
                plan.mounts = entry.as_ref();
            }
        }
        ensure!(!(plan.must_be_empty() && found.point.has_entries), NOT_EMPTY);
        Ok(plan)
    }

    fn must_be_empty(&self) -> bool {
        self.mounts.is_some() && self.direction == Direction::Forward
    }

    fn changes_lines(&self) -> bool {
        self.found.lines.texts != self.goal.lines.texts
    }

    fn changes_immutable(&self) -> bool {
        self.found.point.immutable == Some(!self.goal.immutable)
    }

    fn ends_unmounted(&self) -> bool {
        self.mounts.is_none() && (self.unmounts || self.found.row.is_none())
    }

    pub fn change(&self) -> Option<Change> {
        let Self { found, goal, .. } = self;
        let mut change = Change::new(match (self.unmounts, self.mounts) {
            (true, Some(_)) => "changed the device",
            (false, Some(_)) => "mounted",
            (true, None) => "unmounted",
            _ if self.remounts.is_some() => "remounted",
            _ if self.changes_lines() => "changed its line in /etc/fstab",
            _ if self.changes_immutable() => "changed the bare mount point",
            _ => return None,
        });
        change.removes = self.unmounts && self.mounts.is_none();
        if self.unmounts || self.mounts.is_some() {
            let device = found.known_as.as_ref().map(|entry| &entry.device);
            let device = device.or(found.row.as_ref().map(|row| &row.source));
            change = change.delta("device", device, self.mounts.map(|entry| &entry.device));
        }
        if let (Some(_), Some(row), Some(entry)) = (&self.remounts, &found.row, &goal.mounted) {
            let now = [&row.flags[..], row.options.get(1..).unwrap_or_default()].concat().join(",");
            change = change.delta("options", Some(now), Some(entry.options.join(",")));
            let besides_size = |entry| options::own_options(entry).into_iter().filter(|it| !it.starts_with("size="));
            if found.known_as.as_ref().is_some_and(|old| besides_size(old).ne(besides_size(entry))) {
                let warning = "an option that the file system ignores in a remount takes effect at the next boot";
                change.warnings.push(warning.into());
            }
        }
        if self.changes_lines() {
            let shown = |lines: &Lines| (!lines.texts.is_empty()).then(|| lines.texts.join("; "));
            change = change.delta("fstab", shown(&found.lines), shown(&goal.lines));
        }
        if self.changes_immutable() && self.mounts.is_none() && !self.unmounts {
            change = change.delta("immutable", Some(!goal.immutable), Some(goal.immutable));
        }
        Some(change)
    }

    /// What the unmount, if there is one, loses for good.
    pub fn loss(&self, path: &str) -> Option<String> {
        let row = self.found.row.as_ref().filter(|_| self.unmounts)?;
        let Some(entry) = self.found.mounted_entry() else {
            return Some("it was bound here by hand, so Holdfast cannot mount it again".into());
        };
        let is_in_memory = matches!(&*row.fstype, "tmpfs" | "ramfs") && !entry.is_bind();
        let has_files = || std::fs::read_dir(path).is_ok_and(|mut names| names.next().is_some());
        (is_in_memory && has_files()).then(|| format!("the files in this {} are lost when it is unmounted", row.fstype))
    }

    /// The caller must call [`fstab::reload`] afterwards.
    pub fn carry_out(&self, mounter: &Mounter) -> Result<()> {
        let path = Path::new(mounter.path);
        if self.mounts.is_some() && self.found.point.missing > 0 {
            point::make(path)?;
        }
        // First, so that nothing is written there between an unmount and a mount, or after a mount that failed.
        if self.goal.immutable {
            point::set_immutable(path, self.found.row.is_some(), true)?;
        }
        ensure!(!(self.must_be_empty() && point::read(path, self.found.row.is_some())?.has_entries), NOT_EMPTY);
        if self.unmounts {
            mounter.unmount()?;
        }
        if let Some(entry) = &self.remounts {
            mounter.remount(entry)?;
        }
        fstab::set(mounter.path, &self.goal.lines)?;
        // systemd unmounts whatever it still believes to be on a device that has gone.
        if self.mounts.is_some() && !self.found.lines.texts.is_empty() {
            fstab::reload()?;
        }
        if let Some(entry) = self.mounts
            && let Err(error) = mounter.mount(entry)
        {
            return Err(self.after_failed_mount(mounter, error));
        }
        if !self.goal.immutable {
            point::set_immutable(path, !self.ends_unmounted(), false)?;
        }
        if self.ends_unmounted() { point::remove(path, self.goal.missing) } else { Ok(()) }
    }

    /// A declaration that has never worked must not take the place of one that does.
    fn after_failed_mount(&self, mounter: &Mounter, error: anyhow::Error) -> anyhow::Error {
        if self.direction == Direction::Back {
            return error;
        }
        let remount_old = |()| self.found.mounted_entry().map_or(Ok(()), |old| mounter.mount(&old));
        match fstab::set(mounter.path, &self.found.lines).and_then(|()| fstab::reload()).and_then(remount_old) {
            Ok(()) => error,
            Err(also) => anyhow::anyhow!("{error:#}\nWhat was there before is not back either: {also:#}"),
        }
    }
}
