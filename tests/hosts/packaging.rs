//! The Debian package, built around the binary under test: installing, crashing, upgrading and removing it.

use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use crate::harness::Host;
use crate::support::{HOLDFAST, Ran};

const MOTD: &str = "files:\n  /etc/motd: {content: held}\n";
const MAIN_PID: &str = "systemctl show --value -p MainPID holdfast";

pub fn script(name: &str) -> Command {
    Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("packaging").join(name))
}

fn build(version: &str) -> String {
    let out = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("deb-{version}"));
    let built = Ran::of(script("build").args(["--binary", HOLDFAST, "--version", version, "--out"]).arg(out));
    built.exits(0).out.trim_end().to_owned()
}

pub static OLD: LazyLock<String> = LazyLock::new(|| build("1"));
pub static NEW: LazyLock<String> = LazyLock::new(|| build("2"));

fn installed() -> Host {
    let host = Host::blank();
    host.put(&*OLD, "/old.deb");
    host.sh("dpkg -i /old.deb");
    host
}

#[track_caller]
fn assert_repairs(host: &Host) {
    host.sh("echo drift >/etc/motd");
    host.wait_until("grep -qx held /etc/motd");
}

/// The agent runs the file that is installed now, and not one that was replaced under it.
pub fn runs_installed_binary() -> String {
    format!("systemctl -q is-active holdfast && test \"$(readlink /proc/$({MAIN_PID})/exe)\" = /usr/bin/holdfast")
}

#[test]
fn the_package_starts_an_agent_that_waits_for_a_site_and_survives_crashes() {
    let host = installed();
    assert_eq!(host.sh("systemctl is-active holdfast; systemctl is-enabled holdfast"), "active\nenabled");
    host.holdfast(&["status"]).exits(0).says("Waiting for a site");
    assert!(!host.holds("systemctl -q is-active holdfast-backup.timer"));
    assert_eq!(
        host.sh("systemd-analyze verify --man=no /lib/systemd/system/holdfast* 2>&1; dpkg --verify holdfast"),
        ""
    );
    host.sh("zgrep -q apply /usr/share/man/man1/holdfast-apply.1.gz");
    host.wait_until("journalctl -qu holdfast -p info..info -o cat | grep -q '^the status page is at'");

    host.converge(MOTD);
    host.sh(&format!("kill -KILL $({MAIN_PID})"));
    assert_repairs(&host);
    host.power_cycle();
    assert_repairs(&host);

    host.sh("for _ in 1 2 3; do BACKUP_KEEP=2 /usr/libexec/holdfast/rotate-backups; done");
    assert_eq!(host.sh("ls /var/backups/holdfast"), "holdfast.1.redb\nholdfast.2.redb");
    host.sh("systemctl start holdfast-backup; holdfast verify /var/backups/holdfast/holdfast.3.redb");
}

#[test]
fn an_upgrade_keeps_the_state_and_a_removal_leaves_it_and_the_host_alone() {
    let host = installed();
    host.converge(MOTD);
    host.sh("holdfast kv set a kept; echo 'poll: 5m' >>/etc/holdfast/config.yaml");
    host.put(&*NEW, "/new.deb");
    host.sh("dpkg -i /new.deb");
    host.wait_until(&runs_installed_binary());
    assert_eq!(host.sh("holdfast kv get a; tail -n1 /etc/holdfast/config.yaml"), "kept\npoll: 5m");
    assert_repairs(&host);

    for how in ["--remove", "--purge"] {
        host.sh(&format!("dpkg {how} holdfast"));
        assert!(!host.holds("pgrep -x holdfast") && !host.holds("test -e /usr/bin/holdfast"));
        assert_eq!(host.sh("cat /etc/motd"), "held");
        host.sh("dpkg -i /new.deb; systemctl is-active holdfast; holdfast kv get a");
    }
}

#[test]
fn every_built_in_crate_has_an_accepted_licence() {
    Ran::of(&mut script("licenses")).exits(0);
    for (expression, code) in [
        ("MIT/Apache-2.0", 0),
        ("(GPL-2.0-only OR MIT) AND Apache-2.0 WITH LLVM-exception", 0),
        ("MIT AND GPL-3.0-only", 1),
        ("none", 1),
    ] {
        Ran::of(script("licenses").args(["--accepts", expression])).exits(code);
    }
}

#[test]
fn the_crate_holds_all_that_the_binary_embeds() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let mut cargo = Command::new(env!("CARGO"));
    let listed =
        Ran::of(cargo.args(["package", "--list", "--allow-dirty", "--offline"]).current_dir(root)).exits(0).out;
    for entry in ["templates", "static", "LICENSE-MIT", "LICENSE-APACHE"]
        .map(|top| root.join(top))
        .iter()
        .flat_map(walkdir::WalkDir::new)
    {
        let path = entry.unwrap().into_path();
        assert!(path.is_dir() || listed.lines().any(|line| root.join(line) == path), "{} is missing", path.display());
    }
}
