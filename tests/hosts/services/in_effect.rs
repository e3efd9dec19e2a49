//! What is applied is in effect, and what is rolled back is as it was, judged by systemctl and the links on disk.

use super::{INSTALL, unit_file};
use crate::harness::Host;

/// It is active once started, with no process to watch.
const IDLE: &str = "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\n";
const INIT_SCRIPT: &str = "#!/bin/sh\n### BEGIN INIT INFO\n# Provides: NAME\n# Required-Start:\n# Required-Stop:\n\
                           # Default-Start: 2 3 4 5\n# Default-Stop: 0 1 6\n### END INIT INFO\n";

fn picture(host: &Host) -> String {
    host.sh("find /etc/systemd/system /run/systemd/system /etc/rc?.d ! -type d -printf '%p %l\\n' | sort
             systemctl list-units --state=active,failed --plain --no-legend 't-*' | awk '{ print $1, $3 }'")
}

fn install(host: &Host, name: &str, text: &str) {
    host.write(&format!("/lib/systemd/system/{name}"), text);
}

#[test]
fn enabled_does_what_systemctl_would_and_a_rollback_or_a_drop_puts_every_link_back() {
    let host = Host::new();
    install(&host, "t-real.service", &format!("{IDLE}{INSTALL}Alias=t-nick.service\nAlso=t-also.service\n"));
    install(&host, "t-front.service", &format!("{IDLE}[Install]\nAlso=t-back.service t-spared.service\n"));
    install(&host, "t-user.service", &format!("{IDLE}[Unit]\nRequires=t-real.service\n"));
    install(&host, "t-broken.service", "[Service]\nType=oneshot\nExecStart=false\n");
    install(&host, "t-rival.service", &format!("{IDLE}[Unit]\nConflicts=t-user.service\nWants=t-back.service\n"));
    for name in ["t-also", "t-back", "t-spared", "t-masked", "t-moved"] {
        install(&host, &format!("{name}.service"), &format!("{IDLE}{INSTALL}"));
    }
    for name in ["t-old", "t-real"] {
        host.write(&format!("/etc/init.d/{name}"), &INIT_SCRIPT.replace("NAME", name));
        host.sh(&format!("chmod +x /etc/init.d/{name}; update-rc.d {name} defaults"));
    }
    host.sh("systemctl enable t-real; systemctl add-wants timers.target t-real t-moved; systemctl disable t-also
             systemctl mask --runtime t-masked; systemctl start t-user
             ln -s /lib/systemd/system/t-gone.service /etc/systemd/system/multi-user.target.wants/");
    host.converge("groups: {ops: }\n");
    let first = picture(&host);

    let site = "services:
  t-nick: {enabled: false, state: stopped}
  t-old: {enabled: false}
  t-front: {enabled: true}
  t-spared: {enabled: false}
  t-masked: {enabled: true, masked: false}
  t-moved: {enabled: true}
";
    host.rolls_back(&format!("{site}  t-gone: {{enabled: false}}\n"));
    assert_eq!(picture(&host), first);
    host.rolls_back("services: {t-real: {masked: true, enabled: false, state: stopped}}\n");
    assert_eq!(picture(&host), first);
    host.fails("services: {t-rival: {state: running}, t-broken: {state: running}}\n");
    assert_eq!(picture(&host), first);
    host.fails("services: {t-nick: {enabled: false, state: running}}\n").says("declare it as t-real.service");

    host.sh("systemctl stop t-user");
    let first = picture(&host);
    host.converge(site);
    assert_eq!(
        host.sh("systemctl is-enabled t-real t-old t-back t-spared t-masked | xargs; cd /etc/rc2.d; echo *t-*"),
        "disabled disabled enabled disabled enabled\nK01t-old K01t-real"
    );
    host.sh("test -L /etc/systemd/system/multi-user.target.wants/t-moved.service");
    host.drop_all();
    assert_eq!(picture(&host), first);
    host.converge("services: {t-real: {masked: true}}\n");
    host.converge("services: {t-real: {masked: false, enabled: false}}\n");
    host.drop_all();
    assert_eq!(picture(&host), first, "the links were there under the mask");

    host.converge("services: {t-gone: {enabled: false}}\n");
    assert!(!picture(&host).contains("t-gone"));
}

#[test]
fn a_changed_unit_file_takes_effect_whatever_kind_of_unit_it_is() {
    let host = Host::new();
    let site = |number: u32, job: &str| {
        let files = [
            ("t-job.service", format!("[Service]\nType=oneshot\nExecStart=/bin/{job}\n")),
            ("t-tick.service", format!("[Service]\nType=oneshot\nExecStart=sh -c 'echo {number} >/run/ticked'\n")),
            ("t-tick.timer", "[Timer]\nOnCalendar=yearly\n".to_owned()),
            ("t-web.service", "[Service]\nExecStart=sleep infinity\nExecReload=true\n".to_owned()),
            ("t-web.service.d/limits.conf", format!("[Service]\nLimitNOFILE={number}\n")),
            ("t-door.socket", format!("[Socket]\nListenStream=/run/door-{number}\n")),
            ("t-door.service", "[Service]\nExecStart=sleep infinity\n".to_owned()),
        ];
        let files: String = files.iter().map(|(name, text)| unit_file(name, text)).collect();
        format!(
            "files:\n{files}services:\n  t-job:\n  t-tick.timer: {{state: running}}\n  t-door.socket: {{state: running}}\n  \
             t-web: {{state: running, on_notify: reload}}\n"
        )
    };
    let in_effect = || {
        host.sh("systemctl start t-tick; cat /run/ticked
                 awk '/open files/ { print $4 }' /proc/$(systemctl show t-web --value -p MainPID)/limits
                 ss -Hxl | grep -o 'door-[0-9]*'; systemctl is-active t-door")
    };
    host.converge(&site(1000, "false"));
    host.sh("systemctl start t-door; ! systemctl start t-job");
    host.converge(&site(2000, "true"));
    assert_eq!(in_effect(), "2000\n2000\ndoor-2000\nactive");
    assert!(!host.holds("systemctl is-failed t-job"));
    host.rolls_back(&site(3000, "true"));
    assert_eq!(in_effect(), "2000\n2000\ndoor-2000\nactive");
}

#[test]
fn a_user_goes_together_with_its_service_and_both_come_back() {
    let host = Host::new();
    host.write(
        "/etc/systemd/system/t-app.service",
        &format!("[Service]\nUser=app\nExecStart=sleep infinity\n{INSTALL}"),
    );
    host.sh("useradd -r app; systemctl enable --now t-app");
    host.converge("groups: {ops: }\n");
    let first = picture(&host);
    let site = "users: {app: {state: absent}}\nfiles: {/etc/systemd/system/t-app.service: {state: absent}}\n\
                services: {t-app: {state: stopped, enabled: false}}\n";
    host.rolls_back(site);
    assert_eq!(picture(&host), first);
    host.sh("pgrep -u app");
    host.converge(site);
    assert!(!host.holds("id app") && !picture(&host).contains("t-app"), "{}", picture(&host));
}

#[test]
fn a_service_whose_drop_is_rolled_back_runs_on_the_sites_files_again() {
    let host = Host::new();
    install(&host, "t-app.service", &format!("{IDLE}ExecStart=cp /etc/app.conf /run/loaded\n"));
    host.sh("echo old >/etc/app.conf; systemctl start t-app");
    host.converge(
        "groups: {ops: }\nfiles: {/etc/app.conf: {content: new, notify: [service:t-app]}}\nservices: {t-app: }\n",
    );
    host.rolls_back("groups: {ops: }\n");
    assert_eq!(host.sh("cat /run/loaded"), "new");
}
