//! The kinds that change the whole system, held to the contract inside test hosts.
//!
//! Each test boots a guest, copies this test program in and has it run that same test there.

#[path = "../../tests/hosts/guest.rs"]
mod guest;

use std::process::Command;

use self::guest::Guest;
use super::contract::{Bench, Case, Declared};

const PROGRAM_IN_GUEST: &str = "/usr/local/bin/holdfast-unit-tests";

fn in_guest(prepare: impl FnOnce(&Guest), test: impl FnOnce()) {
    let program = std::env::current_exe().unwrap();
    if program.as_os_str() == PROGRAM_IN_GUEST {
        return test();
    }
    let guest = Guest::boot();
    guest.put(program, PROGRAM_IN_GUEST);
    prepare(&guest);
    let name = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let report = guest.sh(&format!("{PROGRAM_IN_GUEST} --exact {name}"));
    assert!(report.contains(" 1 passed"), "{name} did not run in the guest:\n{report}");
}

fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).output().unwrap();
    assert!(output.status.success(), "`{script}`: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// `state` and `drift` are shell scripts.
fn verify(kind: &str, name: &str, fields: &[(&str, &str)], state: &str, drift: &str, drop_restores: bool) {
    let (state, drift) = (|| sh(state), || drop(sh(drift)));
    let declared = Declared::new(kind, name, fields);
    Bench::default().verify(&Case { declared, state: &state, drift: &drift, drop_restores });
}

#[test]
fn groups_keep_the_contract() {
    let prepare = |guest: &Guest| drop(guest.sh("groupadd -g 700 old; usermod -aG old daemon"));
    in_guest(prepare, || {
        let state = "sort /etc/group";
        verify("group", "ops", &[("system", "true")], state, "groupdel ops", true);
        verify("group", "old", &[("gid", "701")], state, "groupmod -g 702 old", true);
        verify("group", "old", &[("state", "absent")], state, "groupadd old", false);
    });
}

#[test]
fn users_keep_the_contract() {
    let prepare = |guest: &Guest| drop(guest.sh("useradd -m -c Old -G adm -p '$6$old' old"));
    in_guest(prepare, || {
        let state = "sort /etc/passwd /etc/group; cut -d: -f1,2 /etc/shadow | sort; cat /home/*/.ssh/* || true";
        let key = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA a";
        let new = [("groups", "adm,sudo"), ("password_hash", "$6$new"), ("ssh_keys", key)];
        verify("user", "ann", &new, state, "echo 'ssh-rsa BBBB b' >>/home/ann/.ssh/authorized_keys", true);
        verify("user", "daemonic", &[("system", "true")], state, "userdel daemonic", true);
        let changed =
            [("uid", "2000"), ("group", "users"), ("groups", ""), ("shell", "/bin/bash"), ("home", "/srv/old")];
        verify("user", "old", &changed, state, "usermod -aG sudo old", true);
        verify("user", "old", &[("password_hash", "$6$new")], state, "usermod -L old", false);
        verify("user", "old", &[("state", "absent")], state, "useradd old", false);
    });
}

#[test]
fn packages_keep_the_contract() {
    let prepare = |guest: &Guest| {
        guest.publish("base", "1", "", &[]);
        guest.publish("new", "1", "Depends: base\n", &[]);
        guest.publish("old", "1", "", &[]);
        guest.publish("old", "2", "", &[]);
        guest.sh("apt-get update; apt-get install -y old=1");
    };
    in_guest(prepare, || {
        let state =
            "dpkg-query -Wf '${Package} ${Version} ${Status}\n' | grep -E '^(base|new|old) .* installed' || true";
        verify("package", "new", &[], state, "dpkg -r new", true);
        verify("package", "old", &[("hold", "true")], state, "apt-mark unhold old", true);
        verify("package", "old", &[("version", "2")], state, "dpkg -i /srv/debian/old_1.deb", false);
        verify("package", "old", &[("state", "absent")], state, "dpkg -i /srv/debian/old_1.deb", false);
    });
}

#[test]
fn sysctls_keep_the_contract() {
    in_guest(
        |_| (),
        || {
            let state = "sysctl net.ipv4.ip_local_port_range; cat /etc/sysctl.d/*";
            let drift = "sysctl net.ipv4.ip_local_port_range='3000 4000'";
            verify("sysctl", "net.ipv4.ip_local_port_range", &[("value", "20000 30000")], state, drift, true);
        },
    );
}

#[test]
fn zones_keep_the_contract() {
    in_guest(
        |_| (),
        || {
            let state = "nft list ruleset; find /etc/holdfast* /etc/systemd/system 2>/dev/null | sort";
            let zone = [("policy", "drop"), ("allow", "22/tcp,1-99/tcp"), ("sources", "10.0.0.0/8,10.1.0.0/16,::1")];
            verify("firewall", "lan", &zone, state, "nft insert rule inet holdfast zone_lan accept", true);
            let zone = [("policy", "accept"), ("masquerade", "true")];
            verify("firewall", "rest", &zone, state, "rm /etc/systemd/system/holdfast-firewall.service", true);
        },
    );
}

#[test]
fn services_keep_the_contract() {
    let unit = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n[Install]\nWantedBy=multi-user.target\n";
    in_guest(
        |guest| guest.write("/lib/systemd/system/app.service", unit),
        || {
            let state = "systemctl is-active app || true; systemctl is-enabled app || true";
            verify("service", "app", &[("state", "running"), ("enabled", "true")], state, "systemctl stop app", true);
            sh("systemctl enable --now app");
            verify(
                "service",
                "app",
                &[("state", "stopped"), ("enabled", "false")],
                state,
                "systemctl enable app",
                true,
            );
            verify("service", "app", &[("state", "stopped"), ("masked", "true")], state, "systemctl unmask app", true);
        },
    );
}
