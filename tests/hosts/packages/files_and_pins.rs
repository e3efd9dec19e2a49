//! Packages from files, recommendations, and versions that upgrades must keep to.

use super::version;
use crate::harness::{Host, SITE};

/// Builds a package that no source has, as `/srv/files/NAME_VERSION.deb`.
fn build(host: &Host, name: &str, version: &str, control: &str) {
    host.publish(name, version, control, &[]);
    host.sh(&format!(
        "mkdir -p /srv/files {SITE}; rm /srv/debian/{name}_{version}.deb; index-debs /srv/debian
         dpkg-deb -b /tmp/{name}_{version} /srv/files/{name}_{version}.deb"
    ));
}

fn pins(host: &Host) -> String {
    host.sh("ls /etc/apt/preferences.d")
}

#[test]
fn a_package_file_is_kept_with_its_revision_and_comes_back_with_no_source() {
    let host = Host::with_servers();
    host.publish("helper", "1", "", &[]);
    ["1", "2", "3"].iter().for_each(|number| build(&host, "app", number, "Depends: helper\n"));
    host.sh(&format!(
        "cp /srv/files/app_1.deb {SITE}; systemd-run --unit files busybox httpd -f -p 127.0.0.1:8090 -h /srv/files"
    ));
    host.wait_until("curl -s http://127.0.0.1:8090");
    let from_url = |number: &str| {
        let sha256 = host.sh(&format!("sha256sum </srv/files/app_{number}.deb | cut -c-64"));
        format!("packages:\n  app: {{deb: 'http://127.0.0.1:8090/app_{number}.deb', sha256: '{sha256}'}}\n")
    };
    let from_site = "packages:\n  app: {deb: app_1.deb}\n";
    host.declare(from_site);
    host.holdfast(&["plan", SITE]).exits(0).says("will install");
    host.converge(from_site);
    assert_eq!([version(&host, "app"), version(&host, "helper")], ["1 ii", "1 ii"]);

    host.fails(&from_site.replace("  app:", "  other:")).says("the file is the package \"app\"");
    host.fails(&from_site.replace('}', &format!(", sha256: {}}}", "a".repeat(64)))).says("declared sha256");
    host.sh(&format!("dpkg-deb -Zgzip -b /tmp/app_1 {SITE}/app_1.deb"));
    host.fails(from_site).says("a version of its own");

    host.converge(&from_url("2"));
    let cut =
        "checks:\n  cut: {run: 'systemctl stop files; mv /srv/debian /srv/gone; apt-get clean; false', within: 1ms}\n";
    host.declare(&format!("{}{cut}", from_url("3")));
    let rolled_back = host.apply(1);
    assert_eq!((&rolled_back["outcome"], version(&host, "app")), (&"rolled-back".into(), "2 ii".into()));
    assert!(!rolled_back.to_string().contains("irreversible"), "{rolled_back:#}");
    host.holdfast(&["rollback"]).exits(0);
    assert_eq!(version(&host, "app"), "1 ii");

    host.sh("mv /srv/gone /srv/debian");
    host.drop_all();
    assert_eq!([version(&host, "app"), pins(&host), host.sh("ls /var/lib/holdfast/packages/supplied")], ["", "", ""]);
}

#[test]
fn each_package_decides_whether_what_it_recommends_comes_too() {
    let host = Host::new();
    for name in ["lean", "full"] {
        host.publish(&format!("{name}-extra"), "1", "", &[]);
        host.publish(name, "1", &format!("Recommends: {name}-extra\n"), &[]);
    }
    host.converge("packages:\n  full: {recommends: true}\n  lean: {recommends: false}\n");
    assert_eq!(["lean", "lean-extra", "full-extra"].map(|name| version(&host, name)), ["1 ii", "", "1 ii"]);
}

/// `upgrade` is a command that upgrades all that it may.
fn upgrades_keep_to_the_declared_version(host: &Host, upgrade: &str) {
    let upgraded = || {
        host.sh(&format!("apt-get update; {upgrade}"));
        version(host, "c++app")
    };
    let site = |version: &str| format!("packages:\n  c++app: {{version: '{version}'}}\n");
    host.publish("c++app", "1.0", "", &[]);
    host.sh("apt-get update; apt-get install -y c++app");
    host.converge(&site("1.0"));
    ["1.1", "2.0"].iter().for_each(|number| host.publish("c++app", number, "", &[]));
    assert_eq!(upgraded(), "1.0 ii");
    host.rolls_back(&site("2.0"));
    assert_eq!(upgraded(), "1.0 ii");
    host.converge(&site("1.*"));
    assert_eq!(upgraded(), "1.1 ii", "a fix within the version is let through");
    host.drop_all();
    assert_eq!([upgraded(), pins(host)], ["2.0 ii", ""]);
}

#[test]
fn apt_upgrade_keeps_to_the_declared_version() {
    upgrades_keep_to_the_declared_version(&Host::new(), "apt-get dist-upgrade -y");
}

mod long {
    use super::*;
    use crate::guest::Extras;

    #[test]
    fn unattended_upgrades_keep_to_the_declared_version() {
        let host = Host::with_extras(Extras { installed: &["unattended-upgrades"], offered: &[] });
        host.write("/etc/apt/apt.conf.d/60test", "Unattended-Upgrade::Origins-Pattern { \"site=*\"; };\n");
        upgrades_keep_to_the_declared_version(&host, "unattended-upgrade");
    }

    #[test]
    fn a_pin_is_repaired_and_spared_by_a_purge_and_does_not_hold_back_the_next_revision() {
        let host = Host::new();
        ["1", "2"].iter().for_each(|number| host.publish("lib", number, "", &[]));
        host.publish("app", "1", "Depends: lib (>= 2)\n", &[]);
        host.converge("packages:\n  lib: {version: 1}\ndirectories:\n  /etc/apt/preferences.d: {purge: true}\n");
        host.start_agent();
        host.sh("rm /etc/apt/preferences.d/*");
        host.wait_until("apt-cache policy lib | grep 'Candidate: 1'");
        host.sh("systemctl disable --now holdfast");
        host.converge("packages:\n  app:\n  lib:\n");
        assert_eq!([version(&host, "lib"), pins(&host)], ["2 ii", ""]);
    }
}
