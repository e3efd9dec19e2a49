//! File systems: mounting and unmounting them, their lines in `/etc/fstab`, and the directories that they cover.

mod entry;
pub mod fstab;
pub mod point;
pub mod table;

use std::time::Duration;

use anyhow::{Context, Result};

pub use self::entry::{Entry, split_options};
use super::own_unit;
use super::process::Run;
use crate::model::Cancel;

/// Runs `mount` and `umount` for one mount point.
pub struct Mounter<'a> {
    pub path: &'a str,
    pub timeout: Duration,
    pub cancel: &'a Cancel,
}

impl Mounter<'_> {
    /// Whether the entry's device is mounted here. `mount` decides, since it knows every way to name a device.
    pub fn has_mounted(&self, entry: &Entry) -> Result<bool> {
        let argv = ["mount", "--fake", "--no-mtab", "--internal-only", "--all", "--verbose", "--fstab", "/dev/stdin"];
        let mut run = Run::new(argv, self.timeout);
        run.stdin = Some(format!("{}\n", fstab::line(self.path, &entry.unconditional(), 0)).into_bytes());
        run.env.push(("LC_ALL".into(), "C".into()));
        Ok(run.finish(self.cancel)?.stdout.ends_with(b": already mounted\n"))
    }

    pub fn mount(&self, entry: &Entry) -> Result<()> {
        let entry = entry.unconditional();
        // The process that serves a FUSE file system must outlive the agent's unit.
        let scope = ["systemd-run", "--scope", "--quiet", "--collect", "--"];
        let scope = if own_unit::name().is_some() { &scope[..] } else { &[] };
        let options = if entry.options.is_empty() { "defaults".to_owned() } else { entry.options.join(",") };
        let mount = ["mount", "-t", &entry.fstype, "-o", &options, "--source", &entry.device, "--target", self.path];
        let finished = Run::new([scope, &mount].concat(), self.timeout).finish(self.cancel)?;
        if finished.status.success() { Ok(()) } else { Err(finished.failure("it cannot be mounted: mount")) }
    }

    /// Changes the options of what is mounted.
    pub fn remount(&self, entry: &Entry) -> Result<()> {
        let options = [vec!["remount".to_owned()], entry.unconditional().options].concat().join(",");
        let argv = ["mount", "-t", &entry.fstype, "-o", &options, "--source", &entry.device, "--target", self.path];
        self.run(&argv).context("its options cannot be changed while it is mounted")
    }

    /// Fails if it is in use.
    pub fn unmount(&self) -> Result<()> {
        self.run(&["umount", "--", self.path]).context("it stays mounted; stop whatever uses it")
    }

    fn run(&self, argv: &[&str]) -> Result<()> {
        Run::new(argv.iter().copied(), self.timeout).succeed(self.cancel).map(drop)
    }
}
