//! What apt does besides what it is told, judged by dpkg, apt-mark and systemctl.

use super::{publish_service, version};
use crate::harness::{Host, SITE};

const KEPT: &str = "find /var/lib/holdfast/packages -name '*.deb' -printf '%f\\n' | sort";

/// Versions, marks, holds, links to units and running units.
fn picture(host: &Host) -> String {
    host.sh("dpkg-query -Wf '${Package} ${Version} ${db:Status-Abbrev}\\n' | grep -v ' rc $'
             apt-mark showauto; echo held:; apt-mark showhold
             find /etc/systemd/system /etc/rc?.d ! -type d -printf '%p %l\\n' | sort
             systemctl list-units --type=service --state=running --plain --no-legend | cut -d' ' -f1")
}

#[track_caller]
fn leaves_no_trace(host: &Host, site: &str) {
    let before = picture(host);
    host.rolls_back(site);
    assert_eq!(picture(host), before, "{site}");
}

#[test]
fn a_rollback_takes_back_all_that_apt_did_with_no_source_and_an_emptied_cache() {
    let host = Host::new();
    for number in ["1:1.0", "1:2.0"] {
        host.publish("man", number, "", &[]);
        host.publish("lib", number, "", &[]);
    }
    host.publish("tool", "1:1.0", "Depends: man (>> 1:1.0~), man (<< 1:1.0-.), lib\n", &[]);
    host.publish("tool", "1:2.0", "Depends: man (>> 1:2.0~), man (<< 1:2.0-.), lib (>= 1:2), new\n", &[]);
    host.publish("new", "1", "", &[]);
    host.sh(r#"apt-get update; apt-get install -y tool=1:1.0 man=1:1.0 lib=1:1.0; apt-mark auto man lib; apt-mark hold tool
               echo 'DPkg::Post-Invoke { "rm -f /var/cache/apt/archives/*.deb"; };' >/etc/apt/apt.conf.d/clean; apt-get clean"#);
    host.converge("groups: {ops: }\n");
    let before = picture(&host);

    let upgrade = "packages: {tool: {version: '1:2.0', hold: false}}\n";
    host.declare(upgrade);
    let plan = host.holdfast(&["plan", SITE]).exits(0);
    plan.says("also installs new; changes the version of lib, man").says("1:1.0 -> 1:2.0");
    host.declare(&format!("{upgrade}checks: {{never: {{run: 'mv /srv/debian /srv/gone; false', within: 1ms}}}}\n"));
    assert_eq!(host.apply(1)["outcome"], "rolled-back");
    assert_eq!(picture(&host), before);
    assert_eq!(host.sh(KEPT), "");

    host.sh("mv /srv/gone /srv/debian");
    host.converge(upgrade);
    assert_eq!(host.sh("apt-mark showauto lib man new tool"), "lib\nman\nnew");
    assert_eq!(host.sh(KEPT).lines().count(), 3, "they stay for going back by hand");
    leaves_no_trace(&host, "packages: {tool: {state: absent}}\n");
    host.converge(&format!("{upgrade}groups: {{ops: }}\n"));
    assert_eq!(host.sh(KEPT), "");

    host.publish("lib", "1:3.0", "", &[]);
    host.publish("modern", "1", "Depends: lib (>= 1:3)\n", &[]);
    host.sh("cd /srv/debian; rm Packages lib_1:2.0.deb; index-debs .; apt-get update");
    host.declare("packages: {modern: , tool: {version: '1:2.0'}}\nchecks: {never: {run: 'false', within: 1ms}}\n");
    for (command, code) in [("plan", 0), ("apply", 1)] {
        host.holdfast(&[command, SITE]).exits(code).says("no source has version 1:2.0 of lib");
    }
    assert_eq!(["modern", "lib"].map(|name| version(&host, name)), ["", "1:3.0 ii"]);
}

#[test]
fn no_side_effect_goes_against_the_site_and_the_plan_shows_the_rest() {
    let host = Host::new();
    for name in ["extra", "one", "two", "barred"] {
        host.publish(name, "1", "", &[]);
    }
    host.publish("app", "1", "Recommends: extra\nDepends: one | two\n", &[]);
    host.publish("needy", "1", "Depends: extra\n", &[]);
    for number in ["1", "2"] {
        host.publish("common", number, "", &[]);
        host.publish("server", number, &format!("Depends: common (= {number})\n"), &[]);
        host.publish("plugin", number, &format!("Depends: common (= {number})\n"), &[]);
    }
    host.publish("modern", "1", "Depends: common (>= 2)\n", &[]);
    host.publish("dated", "5:24.0.7-1", "", &[]);
    host.sh("apt-get update; apt-mark hold barred");

    let site = |more: &str| format!("packages: {{app: , extra: {{state: absent}}, {more}}}\n");
    host.declare(&site("server: {version: 1}"));
    host.holdfast(&["plan", SITE]).exits(0).says("will install (also installs one)").says("also installs common");
    host.apply(0);
    assert_eq!(["extra", "one", "common"].map(|name| version(&host, name)), ["", "1 ii", "1 ii"]);
    assert_eq!(host.sh("apt-mark showauto app common one server"), "common\none");

    let refused = "needy: , modern: , barred: , dated: {version: 24.0.*}, common: {version: 1}, server: {version: 1}";
    host.fails(&site(refused))
        .says("it needs extra, which the site declares absent")
        .says("barred, which is on hold")
        .says("with its epoch, as in 5:24.0.7-1")
        .says("which the site pins at 1");

    host.sh("apt-get install -y server=2 plugin common=2; apt-mark auto common");
    host.declare(&site("server: {version: 1}, one: {state: absent}"));
    host.holdfast(&["plan", SITE]).exits(0).says("will remove (also installs two)");
    host.apply(0);
    assert_eq!(["two", "server", "plugin"].map(|name| version(&host, name)), ["1 ii"; 3]);

    leaves_no_trace(&host, &site("server: {version: 1}, common: "));
    host.converge(&site("server: {version: 1}, common: "));
    assert_eq!(host.sh("apt-mark showmanual common"), "common");
    host.converge(&site("server: {version: 1}"));
    assert_eq!(host.sh("apt-mark showauto common"), "common");
    host.declare("packages: {server: {version: 1}}\n");
    host.holdfast(&["plan", SITE]).exits(0).says("also removes two");
}

#[test]
fn packages_start_what_plain_apt_would_but_for_declared_services() {
    let host = Host::new();
    let unit = "[Service]\nExecStart=sleep infinity\n[Install]\nWantedBy=multi-user.target\n";
    for number in ["1", "2"] {
        let postinst = "#!/bin/sh\nsystemctl daemon-reload; invoke-rc.d idle restart\n";
        let files = [
            ("lib/systemd/system/idle.service", unit),
            ("etc/init.d/idle", "#!/bin/sh\n"),
            ("DEBIAN/postinst", postinst),
        ];
        host.publish("idle", number, "", &files);
    }
    let postinst = "#!/bin/sh\nsystemctl enable main side; deb-systemd-invoke start main.service side.service\n";
    let units = ["lib/systemd/system/main.service", "lib/systemd/system/side.service"];
    host.publish("pair", "1", "", &[(units[0], unit), (units[1], unit), ("DEBIAN/postinst", postinst)]);
    publish_service(&host, "app");
    host.sh("touch /etc/app.conf; apt-get update; apt-get install -y idle=1 app; systemctl stop app");

    let site = |more| format!("packages: {{idle: {{version: 2}}, pair: , {more}}}\nservices: {{main: }}\n");
    host.converge(&site(""));
    assert_eq!(host.sh("systemctl is-active idle main side || true"), "inactive\ninactive\nactive");
    leaves_no_trace(&host, &site("app: {state: absent}"));
}

#[test]
fn sshd_is_configured_before_its_first_start_and_leaves_no_links_when_it_goes() {
    let host = Host::new();
    let site = "packages: {openssh-server: }
lines:
  no-passwords:
    path: /etc/ssh/sshd_config
    line: PasswordAuthentication no
    match: '^#?PasswordAuthentication\\s'
    validate: sshd -t -f %s
    notify: [service:ssh]
services:
  ssh: {state: running, enabled: true, validate: sshd -t}
";
    host.converge("groups: {ops: }\n");
    leaves_no_trace(&host, &site.replace("{openssh-server: }", "{openssh-server: , sudo: }"));
    host.converge(site);
    let configured = "systemctl is-active ssh && sshd -T | grep -x 'passwordauthentication no'";
    host.sh(configured);

    host.sh("systemctl stop ssh; test ! -e /run/sshd; sed -i 's/^PasswordAuthentication no/PasswordAuthentication yes/' /etc/ssh/sshd_config");
    host.apply(0);
    host.sh(configured);
}

#[test]
fn a_dpkg_that_hangs_is_ended_by_its_timeout_even_once_holdfast_is_gone() {
    let host = Host::new();
    let postinst = "#!/bin/sh\n[ -e /run/begun ] || { touch /run/begun; exec sleep infinity; }\n";
    host.publish("stuck", "1", "", &[("DEBIAN/postinst", postinst)]);
    host.declare("packages: {stuck: {timeout: 15s}}\n");
    host.sh(
        "holdfast apply /srv/site & until [ -e /run/begun ]; do kill -0 $!; sleep 0.05; done; kill $!; wait $! || true
             pgrep -x dpkg",
    );
    host.converge("packages: {stuck: }\n");
    assert_eq!(version(&host, "stuck"), "1 ii");
}
