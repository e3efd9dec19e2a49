//! A host that the first release managed goes on under this version. `tests/fixtures/every-kind` says what it holds.

use serde_json::Value;

use crate::harness::{Host, SITE};

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/every-kind");

/// What `steps look` prints while revision 1 or 2 is in force.
fn expected(edition: u8, shell: &str) -> String {
    format!(
        "\
fixture-old:2100:{shell}
fixture:2200:{shell}
fixture-old:2100
fixture:2200
$6$salt$secret{edition}
edition-{edition}
fixture-tool {edition} installed
fixture active enabled
fixture-extra inactive disabled
net.ipv4.ip_default_ttl = 7{edition}
7{edition}
800{edition}
800{edition}
800{edition}
lines 644
link 777 edition-{edition}
made 7{edition}0
mark 644
purged 755
purged/stray 644
replaced 644
secret 600
tree 755
tree/leaf 644
./lines:top
./lines:setting={edition}
./lines:bottom
./purged/stray:stray
./replaced:hello {edition}
./secret:secret{edition}
./tree/leaf:leaf {edition}"
    )
}

#[track_caller]
fn json(host: &Host, args: &[&str]) -> Value {
    host.holdfast(&[&["--node", "fixture", "--json"], args].concat()).exits(0).json()
}

#[test]
fn a_host_of_release_0_1_0_recovers_converges_rolls_back_and_drops() {
    let host = Host::new();
    host.put(format!("{FIXTURE}/steps"), "/usr/local/bin/steps");
    host.put(format!("{FIXTURE}/0.1.0.tar.gz"), "/srv/fixture.tar.gz");
    host.sh("steps prepare; echo stray >/opt/fixture/purged/stray");
    let unmanaged = host.sh("steps look");
    host.sh("rm /opt/fixture/purged/stray; steps unpack /srv/fixture.tar.gz");

    assert_eq!(json(&host, &["verify"])["needs_key"], true);
    let history = host.holdfast(&["--node", "fixture", "history", "--revision", "3"]).exits(0);
    history.says("rolled-back");

    // The source withdraws revision 4, whose transaction was killed. Undoing that must leave nothing else to do.
    host.sh(&format!("rm -r {SITE}; cp -a /srv/sites/2 {SITE}"));
    let applied = json(&host, &["apply", SITE]);
    assert_eq!(host.sh("steps look"), expected(2, "/bin/dash"));
    assert_eq!(applied["revision"], 2, "an unchanged site made a new revision: {applied:#}");
    // A rollback restarts the services that the revision had restarted, so that they load the files that are back.
    let changed: Vec<_> = applied["resources"].as_array().unwrap().iter().map(|resource| &resource["id"]).collect();
    // That release did not keep upgrades to a package's `version`.
    assert_eq!(changed, ["package:fixture-tool", "service:fixture"]);
    assert_eq!(applied["resources"][0]["summary"], "set its pin");
    assert!(!host.holds("test -e /run/fixture-count"), "a command ran again");

    json(&host, &["rollback"]);
    assert_eq!(host.sh("steps look"), expected(1, "/bin/bash"));

    host.declare("vars: {}\n");
    json(&host, &["apply", SITE, "--replace"]);
    assert_eq!(host.sh("steps look"), unmanaged);
    json(&host, &["verify"]);
}
