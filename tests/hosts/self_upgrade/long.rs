//! Every way in which an upgrade is known to go wrong, on a node that follows git.

use std::time::{Duration, Instant};

use super::releases::{PROGRAM, REAL, Repository, UNIT};
use super::{RECORD, SERVED, assert_runs, assert_settled, install, serve, site, status};
use crate::guest::Extras;
use crate::harness::{Host, SITE};
use crate::packaging::{NEW, OLD};
use crate::support::wait_until;

const SOURCE: &str = "git://127.0.0.1/site.git";
const GIT_DAEMON: &str = "[Service]
ExecStart=/usr/bin/git daemon --listen=127.0.0.1 --reuseaddr --export-all --enable=receive-pack --base-path=/srv/git
[Install]
WantedBy=multi-user.target
";
const CRASH: &str = "#!/bin/sh\nexit 1\n";

/// A script that runs `first`, and then the real program.
fn after(first: &str) -> String {
    format!("#!/bin/sh\n{first}\nexec {REAL} \"$@\"\n")
}

/// Version 1, following a repository on its loopback, to which it also reports.
fn node(repository: &Repository, within: &str) -> Host {
    let host = Host::blank_with(Extras { installed: &["git"], offered: &[] });
    host.write("/etc/systemd/system/git-daemon.service", GIT_DAEMON);
    serve(&host, repository);
    host.sh(&format!(
        "git init -q --bare -b main /srv/git/site.git; git init -q -b main {SITE}; systemctl enable -q --now git-daemon"
    ));
    commit(&host, &site("1", "first"));
    install(&host, within);
    host.sh(&format!(
        "printf 'site: {SOURCE}\\npush: {SOURCE}\\n' >>/etc/holdfast/config.yaml; systemctl restart holdfast"
    ));
    host.wait_ready();
    host
}

fn commit(host: &Host, yaml: &str) {
    host.declare(yaml);
    host.sh(&format!(
        "cd {SITE}; git add .; git -c user.name=test -c user.email=test@example.com commit -qm next
         git push -q /srv/git/site.git main"
    ));
}

/// As `Host::wait_until`, for what may take several trials.
#[track_caller]
fn wait_long(host: &Host, script: &str) {
    let started = Instant::now();
    while !host.holds(script) {
        let journal = || host.sh("journalctl --no-pager -n 80 -u holdfast -u holdfast-upgrade");
        assert!(started.elapsed() < Duration::from_secs(300), "gave up waiting for `{script}`\n{}", journal());
        std::thread::sleep(Duration::from_millis(500));
    }
}

/// Succeeds if the node's report at its source names the newest commit, and holds `text`.
fn reports(host: &Host, text: &str) -> String {
    let commit = format!("$(git -C {SITE} rev-parse HEAD)");
    format!("git -C /srv/git/site.git grep -qF --all-match -e {commit} -e '{text}' state/{}", host.name)
}

/// Waits for the node to report to its source that the newest commit has failed, and why.
#[track_caller]
fn assert_taken_back(host: &Host, why: &str) {
    wait_long(host, &reports(host, why));
    assert_runs(host, "1", "first");
    let status = status(host);
    assert_eq!(status["delivery"]["state"], "failed", "{status:#}");
    assert!(status["delivery"]["reason"].as_str().unwrap().contains(why), "{status:#}");
    let newest = host.holdfast(&["history", "--revisions", "--json"]).exits(0).json()["revisions"][0].clone();
    assert_eq!(newest["state"], "rolled-back", "{newest:#}");
}

/// The node reads its source twice more, and leaves the revision alone.
#[track_caller]
fn assert_not_retried(host: &Host) {
    let installs = || host.sh("grep -c ' upgrade holdfast' /var/log/dpkg.log");
    let before = installs();
    for _ in 0..2 {
        let fetched = status(host)["last_fetch"].clone();
        wait_until("another fetch", || status(host)["last_fetch"] != fetched);
    }
    assert_eq!(installs(), before);
}

#[test]
fn a_program_that_crashes_hangs_dies_or_is_cut_off_is_taken_back_and_the_next_commit_is_taken() {
    let dies = after("(until test -e /var/lib/holdfast/upgrade/proof.json; do sleep 0.1; done; kill -KILL $$) &");
    let cut_off = format!("#!/bin/sh\nexec unshare -n sh -c 'ip link set lo up; exec {REAL} \"$@\"' - \"$@\"\n");
    let cases = [
        ("1.1", CRASH, "did not come up"),
        ("1.2", "#!/bin/sh\ntrap '' TERM; exec sleep infinity\n", "did not come up within 30s"),
        ("1.3", &dies, "came up and then died"),
        ("1.4", &cut_off, "cannot reach the source, and the old one can"),
    ];
    let repository = Repository::new();
    repository.add(&[&OLD, &NEW]);
    let packages = cases.map(|(version, program, _)| repository.release(version, "all", &[(PROGRAM, program)]));
    repository.add(&packages.each_ref().map(String::as_str));
    let host = node(&repository, "30s");
    for (version, _, why) in cases {
        // The old program must get by a config file that only the new one could read.
        let config = "lines:\n  new: {path: /etc/holdfast/config.yaml, line: 'of_a_later_version: 1'}\n";
        commit(&host, &format!("{}{}", site(version, "bad"), if version == "1.1" { config } else { "" }));
        assert_taken_back(&host, why);
    }
    assert_not_retried(&host);

    commit(&host, &site("2", "good"));
    wait_long(&host, &reports(&host, "state: applied"));
    assert_runs(&host, "2", "good");

    // Going back by hand is an upgrade like any other.
    host.holdfast(&["rollback"]).exits(0).says("waiting for the verdict");
    assert_runs(&host, "1", "first");
}

#[test]
fn a_package_with_a_broken_unit_or_script_is_taken_back() {
    let fails = [("DEBIAN/postinst", CRASH), ("DEBIAN/prerm", "#!/bin/sh\nsleep infinity\n"), (PROGRAM, CRASH)];
    let stops = [("DEBIAN/postinst", "#!/bin/sh\nsystemctl restart holdfast\n"), (PROGRAM, CRASH)];
    let cases: [(_, &[_], _); 5] = [
        ("1.1", &[(UNIT, "[Service]\nType=notify\n")], "has a unit that cannot be started"),
        ("1.2", &[(PROGRAM, "")], "did not come up"),
        ("1.3", &fails, "package:holdfast"),
        ("1.4", &[("DEBIAN/postinst", "#!/bin/sh\nsystemctl disable holdfast\n")], "would not start at the next boot"),
        ("1.5", &stops, "while Holdfast was being replaced"),
    ];
    let repository = Repository::new();
    for (version, changes, _) in cases {
        repository.add(&[&repository.release(version, "all", changes)]);
    }
    let host = node(&repository, "30s");
    for (version, _, why) in cases {
        commit(&host, &site(version, "bad"));
        assert_taken_back(&host, why);
    }
    assert_not_retried(&host);
}

#[test]
fn the_judging_goes_on_after_a_power_cut_at_any_stage() {
    let pause = |mark: &str| format!("test -e {mark} || {{ touch {mark}; sleep infinity; }}");
    let in_postinst = format!("#!/bin/sh\n{}\n", pause("/in-postinst"));
    let on_trial = format!("#!/bin/sh\n{}\nexit 1\n", pause("/on-trial"));
    let repository = Repository::new();
    repository.add(&[
        &repository.release("1.1", "all", &[("DEBIAN/postinst", &in_postinst), (PROGRAM, CRASH)]),
        &repository.release("1.2", "all", &[(PROGRAM, &on_trial)]),
        &repository.release("1.3", "all", &[(PROGRAM, "#!/bin/sh\ntouch /crashed; exit 1\n")]),
        &repository.release("1.4", "all", &[]),
    ]);
    let host = node(&repository, "5m");
    let in_rollback = format!("! test -e /crashed || {}", pause("/in-rollback"));
    host.write("/etc/apt/apt.conf.d/pause", &format!("DPkg::Pre-Invoke {{ \"{in_rollback}\"; }};\n"));
    for (version, mark) in [("1.1", "/in-postinst"), ("1.2", "/on-trial"), ("1.3", "/in-rollback")] {
        commit(&host, &site(version, "bad"));
        wait_long(&host, &format!("test -e {mark}"));
        host.power_cycle();
        assert_taken_back(&host, "did not come up");
    }

    // A good version is tried for half a minute, and again from the start after a reboot and after a power cut.
    commit(&host, &site("1.4", "good"));
    let proof = "/var/lib/holdfast/upgrade/proof.json";
    let is_on_trial = format!("grep -q $(systemctl show --value -p InvocationID holdfast) {proof}");
    wait_long(&host, &format!("test -e {proof}"));
    let boot = host.boot_mark();
    host.sh("systemctl --no-block reboot");
    wait_until("a reboot", || host.boot_mark() != boot);
    host.control("wait", &[]);
    wait_long(&host, &is_on_trial);
    host.power_cycle();
    wait_long(&host, &is_on_trial);
    for write in [&["kv", "set", "a", "b"][..], &["apply"], &["resume"]] {
        host.holdfast(write).exits(1).says("on trial, so nothing was changed");
    }
    host.holdfast(&["status"]).says("the new version is on trial");
    let on_trial = status(&host);
    assert_eq!((&on_trial["ready"], &on_trial["delivery"]["state"]), (&false.into(), &"pending".into()));
    assert!(!host.holds(&reports(&host, "state: applied")), "the fleet heard of the revision before the verdict");
    wait_long(&host, &reports(&host, "state: applied"));
    assert_settled(&host, "good");
    assert_eq!(host.sh("dpkg-query -Wf '${Version}' holdfast"), "1.4");
}

#[test]
fn an_upgrade_during_an_outage_of_the_source_is_taken_back_and_tried_again() {
    let outage =
        after(&format!("test -e /outage || {{ touch /outage; systemctl stop git-daemon; mv {SERVED} /away; }}"));
    let repository = Repository::new();
    repository.add(&[&repository.release("1.1", "all", &[(PROGRAM, &outage)])]);
    let host = node(&repository, "30s");
    commit(&host, &format!("lifeline: 1m\n{}", site("1.1", "good")));
    wait_long(&host, &format!("test -e /outage; test ! -e {RECORD}"));
    assert_runs(&host, "1", "first");
    host.holdfast(&["history"]).exits(0).says("gets one more try");

    host.sh(&format!("mv /away {SERVED}; systemctl start git-daemon"));
    wait_long(&host, &reports(&host, "state: applied"));
    assert_settled(&host, "good");
    assert_eq!(host.sh("dpkg-query -Wf '${Version}' holdfast"), "1.1");
}

#[test]
fn an_upgrade_from_another_source_must_reach_what_the_old_program_could_and_no_more() {
    let cut_off = format!("#!/bin/sh\nexec unshare -n sh -c 'ip link set lo up; exec {REAL} \"$@\"' - \"$@\"\n");
    let repository = Repository::new();
    repository
        .add(&[&repository.release("1.1", "all", &[(PROGRAM, &cut_off)]), &repository.release("1.2", "all", &[])]);
    let host = node(&repository, "30s");
    host.sh("git clone -q /srv/git/site.git /srv/other");
    let apply = |yaml: &str, url: &str| {
        host.write("/srv/other/holdfast.yaml", yaml);
        host.sh("git -C /srv/other -c user.name=test -c user.email=test@example.com commit -qam next");
        host.holdfast(&["apply", url])
    };
    // The other source needs no network, but the site that the agent follows after a restart does.
    apply(&site("1.1", "bad"), "file:///srv/other").exits(1).says("cannot reach the source, and the old one can");
    assert_runs(&host, "1", "first");

    host.sh("mv /srv/git/site.git /srv/git/away; ln -s /srv/other/.git /srv/git/other.git");
    let other = SOURCE.replace("site", "other");
    apply(&site("1.1", "worse"), &other).exits(1).says("cannot reach the source, and the old one can");
    assert_runs(&host, "1", "first");
    apply(&site("1.2", "good"), &other).exits(0);
    assert_settled(&host, "good");
    assert_eq!(host.sh("dpkg-query -Wf '${Version}' holdfast"), "1.2");
}

#[test]
fn a_program_that_a_file_or_a_command_replaces_is_judged_too() {
    let host = Host::new();
    host.write("/etc/holdfast/config.yaml", "upgrade_within: 30s\n");
    host.sh(&format!("cp /usr/local/bin/holdfast {REAL}"));
    host.converge("files:\n  /etc/motd: {content: first}\n");
    host.start_agent();
    let apply = |more: &str, program: &str| {
        host.write("/srv/next/program", program);
        host.write("/srv/next/holdfast.yaml", &format!("files:\n  /etc/motd: {{content: next}}\n{more}"));
        host.holdfast(&["apply", "/srv/next"])
    };
    let by_file = "  /usr/local/bin/holdfast: {source: program, mode: '0755', notify: 'service:holdfast'}\n\
                   services:\n  holdfast: {state: running}\n";
    let by_command = "commands:\n  replace:\n    run: install /srv/next/program /usr/local/bin/holdfast\n    \
                      unless: cmp /srv/next/program /usr/local/bin/holdfast\n";
    let failing = format!("{by_command}checks:\n  never: {{run: 'false', within: 1ms}}\n");
    for (more, why) in [(by_file, "did not come up"), (by_command, "did not come up"), (&failing, "check:never")] {
        apply(more, CRASH).exits(1).says(why).says("olled back");
        assert_settled(&host, "first");
        host.sh(&format!("cmp {REAL} /usr/local/bin/holdfast"));
    }

    apply(by_file, &after("true")).exits(0);
    assert_settled(&host, "next");
    assert_eq!(host.sh("readlink /proc/$(systemctl show --value -p MainPID holdfast)/exe"), REAL);
}

#[test]
fn a_package_that_a_command_installs_commits_after_its_checks_and_then_runs() {
    let host = Host::blank();
    install(&host, "30s");
    host.put(&*NEW, "/new.deb");
    host.declare(
        "files:\n  /etc/motd: {content: held}\n\
         commands:\n  upgrade: {run: 'dpkg --force-confold -i /new.deb && touch /done', creates: /done}\n\
         checks:\n  afterwards: {run: 'true', stable_for: 1s}\n",
    );
    host.holdfast(&["apply", SITE]).exits(0).says("waiting for the verdict");
    assert_runs(&host, "2", "held");
    assert!(!host.holds("holdfast history | grep -E 'reverted|failed'"));
}

#[test]
fn an_upgrade_that_hangs_in_a_script_cannot_be_judged_or_is_confirmed_ends_as_its_command_says() {
    let repository = Repository::new();
    repository.add(&[
        &repository.release("1.1", "all", &[("DEBIAN/postinst", "#!/bin/sh\nsleep infinity\n"), (PROGRAM, CRASH)]),
        &repository.release("1.2", "all", &[(PROGRAM, &after("test \"$1\" != run || exit 1"))]),
        &repository.release("1.3", "all", &[]),
    ]);
    let host = Host::blank();
    install(&host, "30s");
    serve(&host, &repository);
    host.converge(&site("1", "first"));
    host.sh(&format!("cp -r {SITE} /srv/next"));
    let apply = |yaml: &str, flags: &[&str]| {
        host.write("/srv/next/holdfast.yaml", yaml);
        host.holdfast(&[&["apply", "/srv/next"], flags].concat())
    };
    apply(&site("1.1", "bad").replace("keep: true", "keep: true, timeout: 40s"), &[])
        .exits(1)
        .says("did not finish in time");
    assert_runs(&host, "1", "first");

    // A mount in the place of the judge's directory keeps the agent from making it, as a full disk would.
    let small = "/var/lib/holdfast/upgrade";
    host.sh(&format!("mkdir {small}; mount -t tmpfs -o size=4k tmpfs {small}"));
    apply(&site("1.3", "good"), &[]).exits(1).says("the new Holdfast cannot be tried");
    host.sh(&format!("umount {small}; rmdir {small}"));
    assert_runs(&host, "1", "first");

    apply(&site("1.2", "bad"), &["--confirm", "5m"]).exits(3);
    // The installed program is the new one by now, and it is the one that waits for the verdict.
    host.holdfast(&["confirm"]).exits(1).says("did not come up");
    assert_runs(&host, "1", "first");

    apply(&site("1.3", "good"), &["--confirm", "5m"]).exits(3);
    host.holdfast(&["confirm"]).exits(0).says("waiting for the verdict");
    assert_settled(&host, "good");
}
