//! This boot of the host, and the next.
//!
//! A boot begins when PID 1 does, so a container that is started again has booted although its kernel has not.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;
use rustix::time::{ClockId, clock_gettime};

use super::process::Run;
use crate::model::Cancel;

/// Packages create this file when an update only takes effect after a reboot.
pub const REBOOT_REQUIRED: &str = "/run/reboot-required";

/// The same for as long as the host is up, and never again.
pub fn boot_id() -> Result<String> {
    let path = "/proc/sys/kernel/random/boot_id";
    let kernel = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    Ok(format!("{}-{}", kernel.trim(), init_started()))
}

/// When the host booted, by the clock as it is set now.
pub fn booted_at() -> Result<Timestamp> {
    let kernel_up = Duration::try_from(clock_gettime(ClockId::Boottime))?;
    let init = Duration::from_millis(init_started() * 1000 / rustix::param::clock_ticks_per_second());
    Ok(Timestamp::now().checked_sub(kernel_up.saturating_sub(init))?)
}

/// Says so if the system asks for a reboot, with the packages that did.
pub fn reboot_required() -> Option<String> {
    fs::metadata(REBOOT_REQUIRED).ok()?;
    let listed = fs::read_to_string(format!("{REBOOT_REQUIRED}.pkgs")).unwrap_or_default();
    let mut packages: Vec<_> = listed.split_whitespace().collect();
    packages.sort_unstable();
    packages.dedup();
    let why = if packages.is_empty() { String::new() } else { format!("\nfor {}", packages.join(", ")) };
    Some(format!("the system asks for a reboot{why}"))
}

/// Returns once systemd has taken the order.
pub fn reboot(cancel: &Cancel) -> Result<()> {
    let run = Run::new(["systemctl", "--no-ask-password", "--no-block", "reboot"], Duration::from_secs(60));
    run.succeed(cancel).map(drop).context("cannot reboot")
}

/// In clock ticks since the kernel started; 0 for a user from whom `hidepid` hides PID 1.
fn init_started() -> u64 {
    fs::read_to_string("/proc/1/stat").ok().and_then(|stat| start_ticks(&stat)).unwrap_or(0)
}

/// Field 22. The count starts after the command's name, which may hold spaces and brackets.
fn start_ticks(stat: &str) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(19)?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_start_time_is_found_whatever_init_is_called() {
        let stat = "1 (a) b (c) S 0 1 1 0 -1 4194560 9 8 7 6 5 4 3 2 20 0 1 0 4711 172032 3 18446744073709551615";
        assert_eq!(start_ticks(stat), Some(4711));
    }

    #[test]
    fn the_boot_is_one_and_in_the_past() {
        assert_eq!(boot_id().unwrap(), boot_id().unwrap());
        assert!(booted_at().unwrap() < Timestamp::now());
    }
}
