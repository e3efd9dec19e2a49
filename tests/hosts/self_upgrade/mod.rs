//! A site upgrades Holdfast itself, through a repository of `packaging/repository`.

mod long;
mod releases;

use serde_json::Value;

use self::releases::{PROGRAM, REAL, Repository};
use crate::harness::{Host, SITE};
use crate::packaging::{NEW, OLD, runs_installed_binary};

const SERVED: &str = "/srv/holdfast";
const RECORD: &str = "/var/lib/holdfast/upgrade/trial.json";

/// Installs version 1, with an edited config file. A good agent passes after a tenth of `within`.
fn install(host: &Host, within: &str) {
    host.put(&*OLD, "/old.deb");
    host.sh(&format!(
        "dpkg -i /old.deb; rm /old.deb; ln /usr/bin/holdfast {REAL}
         printf 'upgrade_within: {within}\\npoll: 1s\\n' >>/etc/holdfast/config.yaml; systemctl restart holdfast"
    ));
}

fn serve(host: &Host, repository: &Repository) {
    host.put(repository.dir(), SERVED);
    host.sh(&format!("chmod -R a+rX {SERVED}; mkdir -p {SITE}; cp {SERVED}/holdfast.asc {SITE}"));
}

/// `/etc/motd` shows which revision the rest of the host is at.
fn site(version: &str, motd: &str) -> String {
    format!(
        "repositories:\n  holdfast: {{url: 'copy://{SERVED}', suites: stable, key: holdfast.asc}}\n\
         packages:\n  holdfast: {{version: '{version}', keep: true}}\n\
         files:\n  /etc/motd: {{content: '{motd}'}}\n"
    )
}

#[track_caller]
fn status(host: &Host) -> Value {
    host.holdfast(&["status", "--json"]).exits(0).json()
}

/// The trial is over and has left nothing, and the agent runs, holds the host and takes writes.
#[track_caller]
fn assert_settled(host: &Host, motd: &str) {
    host.wait_until("test ! -e /var/lib/holdfast/upgrade && ! systemctl -q is-active holdfast-upgrade");
    host.wait_ready();
    let leftovers = "find /etc/systemd /run/systemd/system /usr/bin /usr/local/bin /var/lib/holdfast \
        -name '*holdfast-upgrade*' -o -name '*.holdfast-new' -o -name '*.redb.*' -o -path '*/packages/open'
        systemctl list-units --all --no-legend 'holdfast-upgrade*'";
    assert_eq!(host.sh(leftovers), "");
    assert_eq!(host.sh("systemctl is-enabled holdfast; cat /etc/motd"), format!("enabled\n{motd}"));
    host.sh("holdfast kv set written now; echo drift >/etc/motd");
    host.wait_until(&format!("grep -qx '{motd}' /etc/motd"));
}

/// As [`assert_settled`], with dpkg's word for the version and for every file of it.
#[track_caller]
fn assert_runs(host: &Host, version: &str, motd: &str) {
    assert_settled(host, motd);
    host.wait_until(&runs_installed_binary());
    assert_eq!(host.sh("dpkg-query -Wf '${Status} ${Version}' holdfast"), format!("install ok installed {version}"));
    let changed = "dpkg --audit; dpkg --verify holdfast | grep -v /etc/holdfast/config.yaml || true";
    assert_eq!(host.sh(changed), "");
    host.sh("grep -q '^upgrade_within' /etc/holdfast/config.yaml");
}

#[test]
fn a_version_that_crashes_is_taken_back_with_no_source_of_the_old_one_and_a_good_one_stays() {
    let crash =
        format!("#!/bin/sh\necho ruined >/var/lib/holdfast/holdfast.redb; mv {SERVED} /away; echo no luck; exit 1\n");
    let repository = Repository::new();
    repository.add(&[&NEW, &repository.release("1.5", "all", &[(PROGRAM, &crash)])]);
    let host = Host::blank();
    install(&host, "30s");
    serve(&host, &repository);
    host.declare(&site("1", "first"));
    host.apply(0);
    host.sh("holdfast kv set early kept");

    // The agent would take a change to its own site by itself, so `apply` is given another.
    host.sh(&format!("cp -r {SITE} /srv/next"));
    host.write("/srv/next/holdfast.yaml", &site("1.5", "bad"));
    let result = host.holdfast(&["apply", "/srv/next", "--json"]).exits(1).json();
    assert_eq!((&result["outcome"], &result["rolled_back_to"]), (&"rolled-back".into(), &1.into()), "{result:#}");
    let reason = result["reason"].as_str().unwrap();
    assert!(reason.starts_with("the new Holdfast did not come up\n") && reason.contains("no luck"), "{reason}");
    assert_runs(&host, "1", "first");
    assert_eq!(status(&host)["last_backup"], Value::Null);

    host.sh(&format!("mv /away {SERVED}"));
    host.write("/srv/next/holdfast.yaml", &site("2", "good"));
    assert_eq!(host.holdfast(&["apply", "/srv/next", "--json"]).exits(0).json()["outcome"], "applied");
    assert_runs(&host, "2", "good");
    assert_eq!(host.sh("holdfast kv get early"), "kept");
}
