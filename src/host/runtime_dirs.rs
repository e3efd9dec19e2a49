//! The directories under `/run` that systemd makes for a service only while it runs.
//!
//! A program may need them just to check its configuration: `sshd -t` fails without `/run/sshd`. So they are made for
//! a service that Holdfast has yet to start. systemd gives them their owner when it starts the service.

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Result;

use super::systemd::{self, Systemd};

/// Makes those that these units lack, and tells whether there were any.
pub fn make_missing(units: &[&str]) -> bool {
    let mut made = false;
    for unit in units.iter().map(|name| systemd::full_name(name)).filter(|unit| unit.ends_with(".service")) {
        match make_for(&unit) {
            Ok(any) => made |= any,
            // Whatever needs the directory will fail and name it.
            Err(error) => tracing::debug!("cannot make the runtime directories of {unit}: {error:#}"),
        }
    }
    made
}

fn make_for(unit: &str) -> Result<bool> {
    let systemd = Systemd::connect()?;
    let names: Vec<String> = systemd.service_property(unit, "RuntimeDirectory")?.try_into()?;
    let mut made = false;
    for path in names.iter().map(|name| Path::new("/run").join(name)).filter(|path| !path.exists()) {
        let mode = systemd.service_property(unit, "RuntimeDirectoryMode")?.try_into()?;
        if let Some(parent) = path.parent() {
            DirBuilder::new().recursive(true).mode(0o755).create(parent)?;
        }
        DirBuilder::new().mode(mode).create(path)?;
        made = true;
    }
    Ok(made)
}
