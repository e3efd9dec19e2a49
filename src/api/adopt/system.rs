//! Adopting packages, services, users, groups and sysctls, through the readers that their kinds observe with.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::document::{Document, Fields};
use crate::host::authorized_keys::KeyFile;
use crate::host::systemd::{self, Systemd};
use crate::host::{packages, sysctl, users};
use crate::model::Cancel;

/// Debian gives people the ids from here up.
const FIRST_HUMAN_ID: u32 = 1000;

/// Reads each database once.
#[derive(Default)]
pub struct System {
    accounts: Option<users::Database>,
}

fn once<T>(slot: &mut Option<T>, read: fn() -> Result<T>) -> Result<&T> {
    let value = slot.take().map_or_else(read, Ok)?;
    Ok(slot.insert(value))
}

impl System {
    /// Only a held package is pinned, so that the site does not undo security updates.
    pub fn package(&mut self, document: &mut Document, name: &str) -> Result<()> {
        let installed = packages::manager()?.installed(&[name], Duration::ZERO, &Cancel::default())?.pop().flatten();
        let installed = installed.context("it is not installed")?;
        ensure!(installed.whole, "it is half installed; run `dpkg --configure -a` first");
        let held = installed.held.then(|| Fields::default().text("version", &installed.version).plain("hold", true));
        document.declare("package", &installed.name, held.unwrap_or_default());
        Ok(())
    }

    pub fn service(&mut self, document: &mut Document, name: &str) -> Result<()> {
        ensure!(systemd::is_running(), "systemd is not running on this host");
        let (systemd, unit_name) = (Systemd::connect()?, systemd::full_name(name));
        let (unit, file_state) = (systemd.unit(&unit_name)?, systemd.file_state(&unit_name)?);
        ensure!(unit.load != "not-found", "systemd has no such unit");
        let fields = Fields::default().plain("state", if unit.is_active() { "running" } else { "stopped" });
        let fields = match file_state.as_deref() {
            Some("enabled") => fields.plain("enabled", true),
            Some("disabled") => fields.plain("enabled", false),
            Some("masked" | "masked-runtime") if unit.is_active() => Fields::default().plain("masked", true),
            Some("masked" | "masked-runtime") => fields.plain("masked", true),
            _ => fields,
        };
        document.declare("service", name, fields);
        Ok(())
    }

    /// The user's own group comes too, so that the site can make the user on another host with the same gid.
    pub fn user(&mut self, document: &mut Document, name: &str) -> Result<()> {
        let database = once(&mut self.accounts, users::Database::read)?;
        let user = database.user(name).context("there is no such local user")?;
        let group = database.group_name(user.gid);
        let mut fields = Fields::default().plain("uid", user.uid).text("group", &group);
        fields = fields.list("groups", &Vec::from_iter(database.groups_of(name)));
        for (field, path) in [("home", user.home.to_str().unwrap_or_default()), ("shell", &user.shell)] {
            if path.starts_with('/') {
                fields = fields.text(field, path);
            }
        }
        if user.uid < FIRST_HUMAN_ID {
            fields = fields.plain("system", true);
        }
        match KeyFile::read(user).map(|file| Vec::from_iter(file.keys())) {
            Ok(keys) if keys.is_empty() => {}
            Ok(keys) => fields = fields.list("ssh_keys", &keys),
            Err(error) => document.leave_out(format_args!("the SSH keys of {name}"), format_args!("{error:#}")),
        }
        document.declare("user", name, fields);
        if group == name { self.group(document, name) } else { Ok(()) }
    }

    pub fn group(&mut self, document: &mut Document, name: &str) -> Result<()> {
        let group = once(&mut self.accounts, users::Database::read)?.group(name).context("there is no such group")?;
        let fields = Fields::default().plain("gid", group.gid);
        document.declare("group", name, if group.gid < FIRST_HUMAN_ID { fields.plain("system", true) } else { fields });
        Ok(())
    }

    pub fn sysctl(&mut self, document: &mut Document, key: &str) -> Result<()> {
        let Some(value) = sysctl::get(key)? else { bail!("this kernel has no such key") };
        let mut fields = Fields::default().text("value", &value);
        if sysctl::boot_file::BootFile::read()?.value(key) != Some(&value) {
            fields = fields.plain("at_boot", "false  # remove this line to have Holdfast set it at boot too");
        }
        document.declare("sysctl", key, fields);
        Ok(())
    }
}
