//! A test host with the real binary in it, and a site at `/srv/site`.

use std::ops::Deref;

use serde_json::Value;

use crate::guest::{Extras, Guest};
use crate::support::{HOLDFAST, Ran, wait_for, wait_until};

pub const SITE: &str = "/srv/site";

/// What the functions in `servers` need.
pub const SERVERS: Extras =
    Extras { installed: &["podman", "runc", "iptables", "docker-registry", "busybox-static"], offered: &[] };

const AGENT_UNIT: &str = "[Service]
ExecStart=/usr/local/bin/holdfast run
[Install]
WantedBy=multi-user.target
";

pub struct Host(Guest);

impl Deref for Host {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.0
    }
}

impl Host {
    /// A host with no Holdfast on it.
    pub fn blank() -> Self {
        Self(Guest::boot())
    }

    /// A host with no Holdfast on it, and with more of Debian's packages on offer or installed.
    pub fn blank_with(extras: Extras) -> Self {
        Self(Guest::boot_with(&std::env::var("TEST_HOST_SUITE").unwrap_or_default(), extras))
    }

    pub fn new() -> Self {
        Self::blank().with_holdfast()
    }

    /// As [`Self::with_servers`], on one release of Debian whatever the environment says.
    pub fn of_suite(suite: &str) -> Self {
        Self(Guest::boot_with(suite, SERVERS)).with_holdfast()
    }

    fn with_holdfast(self) -> Self {
        self.put(HOLDFAST, "/usr/local/bin/holdfast");
        self
    }

    /// As [`Self::new`], with more of Debian's packages on offer or installed.
    pub fn with_extras(extras: Extras) -> Self {
        Self::blank_with(extras).with_holdfast()
    }

    /// A host on which [`Self::serve`] works.
    pub fn with_servers() -> Self {
        Self::with_extras(SERVERS)
    }

    /// Runs a bash script that may call the functions in `servers`.
    #[track_caller]
    pub fn serve(&self, script: &str) {
        let script = format!("{}\n{script}", include_str!("servers"));
        Ran::of(&mut self.command(&["bash", "-ec", &script])).exits(0);
    }

    /// Saves `holdfast.yaml`.
    pub fn declare(&self, yaml: &str) {
        self.write(&format!("{SITE}/holdfast.yaml"), yaml);
    }

    pub fn holdfast(&self, args: &[&str]) -> Ran {
        Ran::of(&mut self.command(&[&["holdfast"], args].concat()))
    }

    /// Applies the site, which must exit with `code`, and gives the JSON result.
    #[track_caller]
    pub fn apply(&self, code: i32) -> Value {
        self.holdfast(&["apply", SITE, "--json"]).exits(code).json()
    }

    /// Applies a site that must converge, and then again to see that nothing is left to change.
    #[track_caller]
    pub fn converge(&self, yaml: &str) -> Value {
        self.declare(yaml);
        let first = self.apply(0);
        let second = self.apply(0);
        assert_eq!(second["summary"]["changed"], 0, "a second apply changed something: {second:#}");
        first
    }

    /// Applies a site that must fail, and gives what was printed.
    #[track_caller]
    pub fn fails(&self, yaml: &str) -> Ran {
        self.declare(yaml);
        self.holdfast(&["apply", SITE]).exits(1)
    }

    /// Applies a site with a check added that fails, and sees it rolled back.
    #[track_caller]
    pub fn rolls_back(&self, yaml: &str) {
        self.declare(&format!("{yaml}checks:\n  never: {{run: 'false', within: 1ms}}\n"));
        let result = self.apply(1);
        assert_eq!(result["outcome"], "rolled-back", "{result:#}");
    }

    /// Applies a site that declares nothing.
    #[track_caller]
    pub fn drop_all(&self) {
        self.declare("vars: {}\n");
        self.holdfast(&["apply", SITE, "--replace"]).exits(0);
    }

    /// Runs the agent as `holdfast.service`, now and at boot, on the site that was applied last.
    #[track_caller]
    pub fn start_agent(&self) {
        self.write("/etc/systemd/system/holdfast.service", AGENT_UNIT);
        self.sh("systemctl enable --now holdfast");
        self.wait_ready();
    }

    /// Waits for a running agent to find everything converged.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_until("curl -sf http://127.0.0.1:7470/v1/status | grep -Eq '\"ready\": ?true'");
    }

    pub fn holds(&self, script: &str) -> bool {
        self.try_sh(script).status.success()
    }

    /// Waits for a shell script to succeed.
    #[track_caller]
    pub fn wait_until(&self, script: &str) {
        wait_until(&format!("`{script}`"), || self.holds(script));
    }

    /// Changes with each boot.
    #[track_caller]
    pub fn boot_mark(&self) -> String {
        let read = || Some(self.try_sh("cut -d' ' -f22 /proc/1/stat").stdout).filter(|mark| !mark.is_empty());
        String::from_utf8(wait_for("the host to be up", read)).unwrap()
    }

    /// Cuts the power, and boots again.
    #[track_caller]
    pub fn power_cycle(&self) {
        self.control("crash", &[]);
        self.control("up", &[]);
    }

    /// Changes each time a unit is started.
    #[track_caller]
    pub fn invocation(&self, unit: &str) -> String {
        self.sh(&format!("systemctl show --value -p InvocationID {unit}"))
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let journal = self.try_sh("journalctl --no-pager -n 30; timeout 10 holdfast status").stdout;
            eprintln!("the journal of {}:\n{}", self.name, String::from_utf8_lossy(&journal));
        }
    }
}
