//! A unit as it is now.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::name;
use crate::host::systemd::{Systemd, Unit};
use crate::host::unit_files;
use crate::host::unit_links::{self, Install};

/// What is `None` is not managed.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Switches {
    pub running: Option<bool>,
    pub enabled: Option<bool>,
    pub masked: Option<bool>,
}

#[derive(Debug, Default)]
pub struct Live {
    pub unit: Unit,
    /// As systemd tells it; `None` if there is no file, or it does not matter.
    pub file_state: Option<String>,
    pub boot: Boot,
    /// It runs with a drop-in that is no longer there.
    pub lost_drop_in: bool,
    /// Its unit file or drop-ins were changed after it started.
    pub outdated: bool,
}

/// Whether a unit starts at boot, by what `systemctl enable` and `systemctl disable` would do to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Boot {
    Enabled,
    /// Either command would change it.
    Partly,
    #[default]
    Disabled,
    /// Neither would: other units, or a generator, decide.
    Fixed,
}

impl Live {
    /// `declared` holds the full names of the units whose `enabled` the site declares.
    pub fn read(systemd: &Systemd, name: &str, wanted: &Switches, declared: &[String]) -> Result<Self> {
        let is_template = name::is_template(name);
        let unit = if is_template { Unit { id: name.into(), ..Unit::default() } } else { systemd.unit(name)? };
        // This one question makes systemd search its directories, so it is only asked when the answer counts.
        let asks = is_template || wanted.enabled.is_some() || wanted.masked.is_some() || unit.load != "loaded";
        let file_state = if asks { systemd.file_state(&unit.id)? } else { None };
        let boot = match wanted.enabled {
            Some(_) => boot(systemd, &unit.id, file_state.as_deref(), declared)?,
            None => Boot::default(),
        };
        let lost_drop_in = unit.stale && unit.drop_ins.iter().any(|path| !Path::exists(path));
        let outdated = [name, &unit.id].iter().any(|name| unit_files::changed_since(name, unit.started_at));
        Ok(Self { unit, file_state, boot, lost_drop_in, outdated })
    }

    pub fn is_missing(&self) -> bool {
        self.file_state.is_none() && matches!(self.unit.load.as_str(), "not-found" | "")
    }

    pub fn is_masked(&self) -> bool {
        self.file_state.as_ref().is_some_and(|state| state.starts_with("masked"))
    }

    pub fn is_enabled(&self) -> bool {
        matches!(self.boot, Boot::Enabled | Boot::Partly)
    }

    pub fn has_crashed(&self) -> bool {
        self.unit.active == "failed" || self.awaits_restart()
    }

    /// It has crashed, and systemd is about to start it again.
    pub fn awaits_restart(&self) -> bool {
        self.unit.sub.starts_with("auto-restart")
    }
}

fn boot(systemd: &Systemd, unit: &str, file_state: Option<&str>, declared: &[String]) -> Result<Boot> {
    let plainly = |enabled| if enabled { Boot::Enabled } else { Boot::Disabled };
    let has_links = || {
        let spared = unit_links::of(&reached_and_declared(unit, declared));
        let own = unit_links::of(&[unit.to_owned()]);
        own.keys().any(|link| unit_links::is_dependency(link) && !spared.contains_key(link))
    };
    Ok(match file_state {
        Some("enabled") if !name::is_template(unit) && Install::read(unit).lacks_links(unit) => Boot::Partly,
        Some("enabled") => Boot::Enabled,
        Some("generated") => unit_links::init_script_is_enabled(unit).map_or(Boot::Fixed, plainly),
        // A unit whose file is gone may have left its links.
        None => match unit_links::init_script_is_enabled(unit) {
            Some(enabled) => plainly(enabled),
            None if has_links() => Boot::Partly,
            None => Boot::Disabled,
        },
        // It stands for the units in its `Also=`, or it is a template with enabled instances.
        Some("indirect") => {
            let mut switches = Vec::from_iter(has_links().then_some(true));
            for other in unit_links::with_companions(unit).iter().skip(1).filter(|other| !declared.contains(other)) {
                match systemd.file_state(other)?.as_deref() {
                    Some("enabled") => switches.push(true),
                    Some("disabled") => switches.push(false),
                    _ => {}
                }
            }
            match (switches.contains(&true), switches.contains(&false)) {
                (true, true) => Boot::Partly,
                (false, false) => Boot::Fixed,
                (enabled, _) => plainly(enabled),
            }
        }
        Some("static" | "transient" | "alias") => Boot::Fixed,
        Some(_) => Boot::Disabled,
    })
}

/// The other units that `systemctl enable` or `disable` of this one would reach, and that have an `enabled` of their own.
pub fn reached_and_declared(unit: &str, declared: &[String]) -> Vec<String> {
    let reached = unit_links::with_companions(unit);
    let is_reached = |other: &&String| reached.iter().any(|one| one == *other || name::is_instance_of(other, one));
    declared.iter().filter(|other| *other != unit).filter(is_reached).cloned().collect()
}
