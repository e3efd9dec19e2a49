mod files_and_pins;
mod side_effects;

use crate::harness::{Host, SITE};

const UNIT: &str = "[Service]\nExecStart=sh -c 'cat /etc/app.conf >>/run/%N.starts; exec sleep infinity'\n\
                    [Install]\nWantedBy=multi-user.target\n";

fn version(host: &Host, package: &str) -> String {
    host.sh(&format!(
        "dpkg-query -Wf '${{Version}} ${{db:Status-Abbrev}}' {package} 2>/dev/null | grep -v '^ un' || true"
    ))
    .trim()
    .into()
}

/// A package with a unit that its `postinst` starts, as debhelper's do.
fn publish_service(host: &Host, name: &str) {
    let postinst = format!("#!/bin/sh\nsystemctl enable {name}; deb-systemd-invoke start {name}.service\n");
    host.publish(
        name,
        "1",
        "",
        &[(&format!("lib/systemd/system/{name}.service"), UNIT), ("DEBIAN/postinst", &postinst)],
    );
}

#[test]
fn virtual_names_and_architecture_suffixes_are_installed_once_and_in_one_run() {
    let host = Host::new();
    let architecture = host.sh("dpkg --print-architecture");
    host.sh("dpkg --add-architecture mipsel");
    host.publish("mailer", "1", "Provides: mail-agent, tool\n", &[]);
    host.publish("tool", "1", "", &[]);
    host.publish("native", "1", &format!("Architecture: {architecture}\n"), &[]);
    host.publish("foreign", "1", "Architecture: mipsel\n", &[]);
    let site = format!("packages:\n  mail-agent:\n  native:{architecture}:\n  foreign:mipsel:\n");
    assert_eq!(host.converge(&site)["summary"]["changed"], 3);
    assert_eq!(host.sh("grep -c '^Commandline.* install [^-]' /var/log/apt/history.log"), "1");

    host.converge(&format!("{site}  tool:\n"));
    assert_eq!(version(&host, "tool"), "1 ii", "a real package is not stood in for");
    host.drop_all();
    assert_eq!(["mailer", "native", "foreign:mipsel", "tool"].map(|name| version(&host, name)), ["", "", "", ""]);
}

#[test]
fn a_held_package_moves_only_if_the_hold_is_declared_and_rolls_back_with_no_source() {
    let host = Host::new();
    for number in ["1.9", "1.10"] {
        host.publish("app", number, "", &[("etc/app.conf", number), ("DEBIAN/conffiles", "/etc/app.conf\n")]);
    }
    host.sh("apt-get update; apt-get install -y app=1.9; apt-mark hold app; apt-get clean; echo mine >/etc/app.conf");
    host.fails("packages:\n  app: {version: 1.10}\n").says("on hold");
    host.converge("packages:\n  app: {version: 1.10, hold: true}\n");
    assert_eq!((version(&host, "app"), host.sh("cat /etc/app.conf")), ("1.10 hi".into(), "mine".into()));

    host.sh("apt-get clean");
    let check = "checks:\n  never: {run: 'mv /srv/debian /srv/gone; false', within: 1ms}\n";
    host.declare(&format!("packages:\n  app: {{version: 1.9*, hold: false}}\n{check}"));
    assert_eq!(host.apply(1)["outcome"], "rolled-back");
    assert_eq!(version(&host, "app"), "1.10 hi");

    host.sh("apt-get clean; rm /var/lib/apt/lists/*Packages*");
    host.declare("packages:\n  app: {state: absent, hold: false}\n");
    host.holdfast(&["plan", SITE]).exits(0).says("no source has version 1.10");
}

#[test]
fn the_lists_are_refreshed_for_a_new_source_or_a_missing_package_and_one_bad_name_spoils_no_other() {
    let host = Host::new();
    host.publish("first", "1", "", &[]);
    host.publish("both", "1", "", &[]);
    host.converge("packages:\n  first:\n");
    host.publish("second", "1", "", &[]);
    let site = "packages:\n  first:\n  second:\n";
    host.fails(&format!("on_failure: keep\n{site}  firs.:\n")).says("Unable to locate package firs.");
    assert_eq!(version(&host, "second"), "1 ii");

    host.publish("both", "2", "", &[]);
    host.sh("mkdir /srv/extra; mv /srv/debian/both_2.deb /srv/extra; index-debs /srv/extra; cd /srv/debian; rm Packages; mkdir away; mv [!bfs]*.deb away; index-debs .");
    let source =
        "files:\n  /etc/apt/sources.list.d/extra.list: {content: \"deb [trusted=yes] copy:/srv/extra ./\\n\"}\n";
    host.converge(&format!("{site}  both:\n{source}"));
    assert_eq!(version(&host, "both"), "2 ii");
}

#[test]
fn nothing_goes_that_the_site_did_not_bring_or_declare_absent() {
    let host = Host::new();
    host.publish("lib", "1", "", &[]);
    host.publish("theirs", "1", "Depends: lib\n", &[]);
    host.publish("rival", "1", "Conflicts: theirs\n", &[]);
    host.converge("packages:\n  lib:\n  curl:\n");
    host.sh("apt-get install -y theirs");
    host.drop_all();
    host.sh("dpkg -s lib theirs curl");

    host.fails("packages:\n  lib: {state: absent}\n").says("would also remove theirs");
    host.fails("packages:\n  rival:\n").says("would also remove theirs");
    host.converge("packages:\n  rival:\n  theirs: {state: absent}\n");
    host.drop_all();
    assert_eq!(["rival", "theirs", "lib"].map(|name| version(&host, name)), ["", "", "1 ii"]);
}

#[test]
fn a_held_lock_is_waited_for_and_named_and_an_interrupted_dpkg_is_finished() {
    let host = Host::new();
    let postinst = "#!/bin/sh\ntouch /run/begun; until [ -e /root/go ]; do sleep 0.05; done\n";
    host.publish("slow", "1", "", &[("DEBIAN/postinst", postinst)]);
    host.publish("app", "1", "", &[]);
    host.publish("later", "1", "", &[]);
    let begin = "rm -f /root/go /run/begun; systemd-run dpkg -i /srv/debian/slow_1.deb; until [ -e /run/begun ]; do sleep 0.05; done";
    host.sh(begin);
    host.fails("packages:\n  app: {timeout: 300ms}\n").says("dpkg (pid").says("holds the package lock");

    host.declare("packages:\n  app:\n");
    host.sh("holdfast apply /srv/site 2>/run/apply.log & until grep -qs 'waiting for the package lock' /run/apply.log; do sleep 0.05; done
             touch /root/go; wait $!");
    assert_eq!(version(&host, "app"), "1 ii");

    host.sh(begin);
    host.power_cycle();
    host.sh("touch /root/go");
    assert_eq!(version(&host, "slow"), "1 iF");
    host.converge("packages:\n  app:\n  later:\n");
    assert_eq!(["slow", "later"].map(|name| version(&host, name)), ["1 ii", "1 ii"]);
}

#[test]
fn a_script_that_asks_a_question_fails_and_is_quoted_and_its_package_taken_back() {
    let host = Host::new();
    host.converge("packages:\n  curl:\n");
    host.publish("bad", "1", "", &[("DEBIAN/postinst", "#!/bin/sh\necho no licence for $1; read answer\n")]);
    host.fails("packages:\n  curl:\n  bad:\n").says("no licence for configure");
    assert_eq!(version(&host, "bad"), "");
    host.sh("dpkg --audit | wc -l | grep -qx 0");
}

#[test]
fn a_package_starts_no_declared_service_and_the_hosts_own_policy_still_counts() {
    let host = Host::new();
    ["app", "free", "barred"].into_iter().for_each(|name| publish_service(&host, name));
    let own_policy = "#!/bin/sh\ncase $1 in barred*) exit 101 ;; esac";
    host.write("/usr/sbin/policy-rc.d", own_policy);
    host.sh("chmod +x /usr/sbin/policy-rc.d");
    host.converge(
        "packages: {app: , free: , barred: }\nfiles:\n  /etc/app.conf: {content: \"ours\\n\"}\nservices:\n  app: {state: running}\n",
    );
    host.wait_until("test -s /run/app.starts");
    assert_eq!(host.sh("cat /run/app.starts"), "ours");
    assert_eq!(host.sh("systemctl is-active free barred || true"), "active\ninactive");
    assert_eq!(host.sh("cat /usr/sbin/policy-rc.d*"), own_policy);
}

#[test]
fn the_agent_upgrades_its_own_package_and_a_stop_does_not_cut_dpkg() {
    let host = Host::new();
    let restart = "#!/bin/sh\ndeb-systemd-invoke try-restart holdfast.service || true\n";
    let slow = "#!/bin/sh\ntouch /run/begun; until [ -e /run/go ]; do sleep 0.05; done; echo still here\n";
    for (number, postinst) in [("1", restart), ("2", restart), ("3", slow)] {
        host.publish("holdfast", number, "", &[("DEBIAN/postinst", postinst)]);
    }
    let site = |number| format!("packages:\n  holdfast: {{version: {number}}}\n");
    host.converge(&site(1));
    host.start_agent();
    let first = host.invocation("holdfast");
    host.declare(&site(2));
    crate::support::wait_until("the agent to restart", || host.invocation("holdfast") != first);
    host.wait_ready();
    assert_eq!(version(&host, "holdfast"), "2 ii");
    assert_eq!(host.sh("grep -c ' upgrade holdfast' /var/log/dpkg.log"), "1");

    host.declare(&site(3));
    host.wait_until("test -e /run/begun");
    host.sh("systemctl stop holdfast; touch /run/go");
    crate::support::wait_until("dpkg to finish", || version(&host, "holdfast") == "3 ii");
    host.sh("systemctl start holdfast");
    host.wait_until("holdfast status --json | grep -q '\"revision\": *[3-9]' && ! test -e /usr/sbin/policy-rc.d");
    host.wait_ready();
    assert_eq!(version(&host, "holdfast"), "3 ii");
}

#[test]
fn a_host_without_apt_refuses_the_site_before_touching_anything() {
    let host = Host::new();
    host.sh("rm /usr/bin/apt-get");
    host.declare("groups:\n  ops:\npackages:\n  nginx:\n");
    host.holdfast(&["apply", SITE]).exits(2).says("no apt");
    assert!(!host.holds("getent group ops"));
}

#[test]
fn packages_tied_by_exact_versions_and_dropped_ones_come_back_with_no_source() {
    let host = Host::new();
    for number in ["1", "2"] {
        host.publish("applib", number, "", &[]);
        for name in ["app", "plugin"] {
            host.publish(name, number, &format!("Depends: applib (= {number})\n"), &[]);
        }
    }
    host.publish("toollib", "1", "", &[]);
    host.publish("tool", "1", "Depends: toollib\n", &[]);
    host.sh("apt-get update; apt-get install -y app=1 applib=1 plugin=1");
    let app = |number| format!("packages:\n  app: {{version: {number}}}\n");
    host.converge(&format!("{}  tool:\n", app(1)));
    let versions = || ["app", "applib", "plugin", "tool", "toollib"].map(|name| version(&host, name));

    host.sh("apt-get clean");
    let check =
        "checks:\n  never: {run: 'dpkg-query -W plugin >/run/seen; mv /srv/debian /srv/gone; false', within: 1ms}\n";
    host.declare(&format!("{}{check}", app(2)));
    assert_eq!(host.apply(1)["outcome"], "rolled-back");
    assert_eq!(host.sh("cat /run/seen; grep -c ' remove tool' /var/log/dpkg.log"), "plugin\t2\n2");
    assert_eq!(versions(), ["1 ii"; 5]);

    host.sh("apt-get clean; mkdir /srv/debian; cp -a /srv/gone/. /srv/debian; rm /srv/debian/tool_1.deb");
    host.fails(&app(1)).says("cannot be downloaded");
    assert_eq!(versions(), ["1 ii"; 5]);
    host.sh("rm /var/lib/apt/lists/*Packages*");
    host.holdfast(&["plan", SITE]).exits(0).says("no source has version 1");
}
