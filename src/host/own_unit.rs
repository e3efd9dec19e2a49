//! The systemd unit that this process is the main process of, if any.
//!
//! Restarting it in the middle of a transaction would undo that transaction, so a restart is only noted here, and the
//! agent asks for it when it has nothing under way.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;

use super::systemd::Systemd;

static RESTART_OWED: AtomicBool = AtomicBool::new(false);

pub fn name() -> Option<&'static str> {
    static NAME: LazyLock<Option<String>> = LazyLock::new(|| {
        // A child of some other service, such as cron or sshd, sits in that service's control group too.
        rustix::process::getppid().filter(|parent| parent.is_init())?;
        service_in(&std::fs::read_to_string("/proc/self/cgroup").ok()?)
    });
    NAME.as_deref()
}

/// The service that a process is in, from the text of its `/proc/PID/cgroup`.
pub fn service_in(cgroups: &str) -> Option<String> {
    let paths = cgroups.lines().filter_map(|line| line.strip_prefix("0::").or(line.split("name=systemd:").nth(1)));
    paths.filter_map(|path| path.rsplit('/').next()).find(|last| last.ends_with(".service")).map(str::to_owned)
}

pub fn owe_restart() {
    RESTART_OWED.store(true, Ordering::Relaxed);
}

/// Has systemd restart this process, if that is owed, and does not wait for it.
pub fn restart_if_owed() -> Result<()> {
    match RESTART_OWED.swap(false, Ordering::Relaxed).then(name).flatten() {
        Some(unit) => Systemd::connect()?.queue_restart(unit),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_unit_is_found_in_either_hierarchy_and_a_session_is_none() {
        assert_eq!(service_in("0::/system.slice/holdfast.service\n").unwrap(), "holdfast.service");
        assert_eq!(service_in("2:cpu:/\n1:name=systemd:/system.slice/a@b.service\n").unwrap(), "a@b.service");
        assert_eq!(service_in("0::/user.slice/user@0.service/session-1.scope\n"), None);
    }
}
