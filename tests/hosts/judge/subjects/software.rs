//! Packages, services and timers. A service here copies its configuration to `/run/judge`, which shows what it has loaded.

use crate::judge::subject::{Subject, declare};

pub fn subjects() -> Vec<Subject> {
    vec![package(), package_file(), packaged_service(), existing_service(), init_script(), own_service(), timer()]
}

fn package() -> Subject {
    Subject {
        name: "package",
        setup: r#"for version in 1 2; do
                    deb judge-lib $version; deb judge-app $version "Depends: judge-lib (>= $version)"
                  done
                  old_app() { dpkg -i /srv/debian/judge-{lib,app}_1.deb >/dev/null; }"#,
        starts: &[
            "true",
            "old_app; apt-mark auto judge-lib",
            "old_app; apt-mark auto judge-app judge-lib",
            "old_app; apt-mark hold judge-app",
        ],
        declarations: vec![
            declare("packages judge-app:", "test $(installed judge-app); apt-mark showmanual | grep -x judge-app"),
            // A package that was there before keeps its version when it is dropped.
            declare(
                "packages judge-app: {version: 2, hold: true}",
                "prints 2 installed judge-app; prints judge-app apt-mark showhold judge-app",
            )
            .drop_leaves(r"^package judge-(app|lib) [12] installed"),
            declare(
                "packages judge-app: {version: 1, hold: false}",
                "prints 1 installed judge-app; apt-cache policy judge-app | grep 'Candidate: 1'",
            )
            .drop_leaves(r"^package judge-(app|lib) [12] installed"),
            // What was declared absent never comes back, and what it needed is left to `apt autoremove`.
            declare("packages judge-app: {state: absent, hold: false}", "prints '' installed judge-app")
                .drop_leaves(r"^\w+ judge-(app|lib)\b"),
        ],
    }
}

fn package_file() -> Subject {
    Subject {
        name: "package file",
        setup: "deb judge-needed 1
                for version in 1 2; do
                  deb judge-advised$version 1
                  deb judge-file $version 'Depends: judge-needed' Recommends:\\ judge-advised$version
                  mv /srv/debian/judge-file_$version.deb /srv/site
                done",
        starts: &["true"],
        declarations: vec![
            // What only an earlier version asked for is left to `apt autoremove`.
            declare(
                "packages judge-file: {deb: judge-file_1.deb, recommends: false}",
                "prints 1 installed judge-file; prints 1 installed judge-needed",
            )
            .drop_leaves(r"^\w+ judge-advised2\b"),
            declare(
                "packages judge-file: {deb: judge-file_2.deb, recommends: true}",
                "prints 2 installed judge-file; prints 1 installed judge-advised2",
            ),
        ],
    }
}

fn packaged_service() -> Subject {
    // A package's configuration files stay.
    const CONFIGURATION: &str = r"^(\w+ /etc/judge/daemon\.conf |package judge-daemon 1 config-files)";
    Subject {
        name: "packaged service",
        setup: r"deb judge-helper 1
                 mkdir -p /tmp/deb/{usr/lib/systemd/system,etc/judge,DEBIAN}
                 echo shipped >/tmp/deb/etc/judge/daemon.conf; echo /etc/judge/daemon.conf >/tmp/deb/DEBIAN/conffiles
                 printf '[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n' \
                   >/tmp/deb/usr/lib/systemd/system/judge-daemon.service
                 deb judge-daemon 1 'Depends: judge-helper'",
        starts: &["true", "dpkg -i /srv/debian/judge-{helper,daemon}_1.deb >/dev/null; systemctl daemon-reload"],
        declarations: vec![
            declare("packages judge-daemon:", "prints 1 installed judge-daemon").rollback_leaves(CONFIGURATION),
            declare(
                "packages judge-daemon:
                 services judge-daemon: {state: running, enabled: true}",
                "prints active systemctl is-active judge-daemon",
            )
            .rollback_leaves(CONFIGURATION),
        ],
    }
}

fn existing_service() -> Subject {
    Subject {
        name: "existing service",
        setup: r"printf '[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\nAlias=judge-alias.service\n' \
                   >/usr/lib/systemd/system/judge-old.service",
        starts: &[
            "true",
            "systemctl -q enable --now judge-old",
            "systemctl start judge-old",
            "systemctl -q mask judge-old",
        ],
        declarations: vec![
            declare(
                "services judge-old: {state: running, enabled: true, masked: false}",
                "prints active systemctl is-active judge-old; prints enabled systemctl is-enabled judge-old",
            ),
            declare(
                "services judge-old: {state: stopped, enabled: false, masked: false}",
                "prints inactive systemctl is-active judge-old; prints disabled systemctl is-enabled judge-old",
            ),
            declare("services judge-old: {state: stopped, masked: true}", "not systemctl start judge-old"),
        ],
    }
}

fn init_script() -> Subject {
    Subject {
        name: "init script",
        setup: r"printf '%s\n' '#!/bin/sh' '### BEGIN INIT INFO' '# Provides: judge-sysv' '# Default-Start: 2 3 4 5' \
                   '# Default-Stop: 0 1 6' '### END INIT INFO' >/etc/init.d/judge-sysv
                 chmod +x /etc/init.d/judge-sysv; update-rc.d judge-sysv defaults",
        starts: &["systemctl start judge-sysv", "update-rc.d judge-sysv disable"],
        declarations: vec![
            declare(
                "services judge-sysv: {state: running, enabled: true}",
                "prints active systemctl is-active judge-sysv",
            ),
            declare(
                "services judge-sysv: {state: stopped, enabled: false}",
                "prints inactive systemctl is-active judge-sysv",
            ),
        ],
    }
}

fn own_service() -> Subject {
    Subject {
        name: "own service",
        setup: r"unit() {
                   printf '%s\n' [Service] Type=oneshot RemainAfterExit=yes \
                     'ExecStart=sh -c '\''mkdir -p /run/judge; echo '$1' $$(cat /etc/judge/own.conf) >/run/judge/own'\' \
                     'ExecStop=rm /run/judge/own' [Install] WantedBy=multi-user.target
                 }
                 unit first >/srv/site/first.service; unit second >/srv/site/second.service",
        starts: &[
            "true",
            "unit hand >/etc/systemd/system/judge-own.service; echo made >/etc/judge/own.conf
             systemctl -q enable --now judge-own",
        ],
        declarations: vec![
            declare(
                "files /etc/systemd/system/judge-own.service: {source: first.service}
                 files /etc/judge/own.conf: {content: a, notify: [service:judge-own]}
                 services judge-own: {state: running, enabled: true}",
                "prints 'first a' cat /run/judge/own",
            ),
            declare(
                "files /etc/systemd/system/judge-own.service: {source: first.service}
                 files /etc/judge/own.conf: {content: b, notify: [service:judge-own]}
                 services judge-own: {state: running, enabled: true}",
                "prints 'first b' cat /run/judge/own",
            ),
            declare(
                "files /etc/systemd/system/judge-own.service: {source: second.service}
                 files /etc/judge/own.conf: {content: b, notify: [service:judge-own]}
                 services judge-own: {state: running, enabled: true, on_notify: reload}",
                "prints 'second b' cat /run/judge/own",
            ),
        ],
    }
}

fn timer() -> Subject {
    Subject {
        name: "timer",
        // Like any Debian, the host has a timer of its own, in the directory of links that Holdfast's will share.
        setup: r"printf '[Service]\nExecStart=true\n' >/usr/lib/systemd/system/judge-theirs.service
                 printf '[Timer]\nOnCalendar=2097-01-01\n[Install]\nWantedBy=timers.target\n' \
                   >/usr/lib/systemd/system/judge-theirs.timer
                 systemctl -q enable --now judge-theirs.timer",
        starts: &["true"],
        declarations: vec![
            declare(
                "timers judge-job: {run: echo one >/var/tmp/job, at: '2099-02-03 04:05'}",
                "fire judge-job 2099-02-03; prints one cat /var/tmp/job; rm /var/tmp/job",
            ),
            declare(
                "timers judge-job: {run: id -un >/var/tmp/job, at: '2098-06-07 04:05', user: daemon, catch_up: true}",
                "fire judge-job 2098-06-07; prints daemon cat /var/tmp/job; rm /var/tmp/job",
            ),
        ],
    }
}
